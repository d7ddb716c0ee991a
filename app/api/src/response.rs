//! What an endpoint answers with.

use serde::Serialize;
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::report::CostReport;
use slicebook_accounting::statement::{Reconciliation, Statements};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_analysis::findings::listing::{BudgetList, FindingList};
use slicebook_planner::Scenario;

use crate::audit::AuditLog;
use crate::charges::Charges;
use crate::efficiency::EfficiencyPage;
use crate::findings_page::FindingsPage;
use crate::fleet::FleetView;
use crate::overview::Overview;
use crate::ownership::Ownership;
use crate::prices::PriceList;
use crate::sources::DataSources;
use crate::suggest::Suggestions;

/// The answer to one request.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum ApiResponse {
    Overview(Overview),
    Report(CostReport),
    Csv(String),
    Dashboard(Box<Dashboard>),
    Suggestions(Suggestions),
    Charges(Charges),
    Efficiency(Box<Efficiency>),
    EfficiencyPage(Box<EfficiencyPage>),
    Findings(FindingList),
    FindingsPage(FindingsPage),
    Budgets(BudgetList),
    Audit(AuditLog),
    Fleet(FleetView),
    Scenario(Box<Scenario>),
    Sources(DataSources),
    Prices(PriceList),
    Html(String),
    Ownership(Ownership),
    Statements(Box<Statements>),
    Reconciliation(Box<Reconciliation>),
}

impl ApiResponse {
    /// The response's body, in its endpoint's media type.
    pub fn into_body(self) -> String {
        match self {
            ApiResponse::Csv(text) | ApiResponse::Html(text) => text,
            other => serde_json::to_string(&other).expect("responses have only text keys"),
        }
    }
}
