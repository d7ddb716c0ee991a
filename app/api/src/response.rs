//! What an endpoint answers with.

use serde::Serialize;
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::report::Report;
use slicebook_accounting::statement::{Reconciliation, Statements};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_analysis::findings::listing::{Budgets, Findings};
use slicebook_planner::Scenario;

use crate::audit::Audit;
use crate::charges::Charges;
use crate::efficiency::EfficiencyPage;
use crate::findings_page::FindingsPage;
use crate::fleet::Fleet;
use crate::overview::{Overview, Ownership};
use crate::prices::PriceList;
use crate::sources::Sources;
use crate::suggest::Suggestions;

/// The answer to one request.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Response {
    Overview(Overview),
    Report(Report),
    Csv(String),
    Dashboard(Box<Dashboard>),
    Suggestions(Suggestions),
    Charges(Charges),
    Efficiency(Box<Efficiency>),
    EfficiencyPage(Box<EfficiencyPage>),
    Findings(Findings),
    FindingsPage(FindingsPage),
    Budgets(Budgets),
    Audit(Audit),
    Fleet(Fleet),
    Scenario(Box<Scenario>),
    Sources(Sources),
    Prices(PriceList),
    Html(String),
    Ownership(Ownership),
    Statements(Box<Statements>),
    Reconciliation(Box<Reconciliation>),
}

impl Response {
    /// Of its topic's media type.
    pub fn into_body(self) -> String {
        match self {
            Response::Csv(text) | Response::Html(text) => text,
            other => serde_json::to_string(&other).expect("responses have only text keys"),
        }
    }
}
