//! Every route, with what it needs and what it carries. The router and the OpenAPI document both follow from this list.

use super::parameters::described;
use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::price::PriceEdit;
use slicebook_accounting::report::Report;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, Statements};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_analysis::findings::listing::{Budgets, Findings};
use slicebook_analysis::findings::{BudgetEdit, MarkEdit};
use slicebook_api::office::{
    Link, NewLink, NewSavedReport, NewStatementLinks, NewToken, Record, SavedReport, Session, Token,
};
use slicebook_api::{
    Audit, Charges, EfficiencyPage, FindingsPage, Fleet, Overview, Ownership, PriceList, Sources, Suggestions, Topic,
};
use slicebook_collector::wire::{self, Receipt};
use slicebook_model::usage::Usage;
use slicebook_planner::Scenario;

use super::access::Need::{self, Admin, Collector, Nothing, Viewer, WholeFleet};
use super::{Server, api, ingest, links, month_end, office, openapi, rates, session};

#[derive(Clone, Copy)]
pub enum Payload {
    Empty,
    Redirect,
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// Of this media type.
    Other(&'static str),
}

pub struct Route {
    pub method: Method,
    pub path: String,
    pub need: Need,
    pub summary: &'static str,
    /// Each with its meaning.
    pub parameters: Vec<(&'static str, &'static str)>,
    pub takes: Payload,
    pub gives: Payload,
    pub handler: MethodRouter<Arc<Server>>,
}

const TEXT: Payload = Payload::Other("text/plain");
const HTML: Payload = Payload::Other("text/html");
const CSV: Payload = Payload::Other("text/csv");

fn json<T: JsonSchema>() -> Payload {
    Payload::Json(SchemaGenerator::subschema_for::<T>)
}

/// `line` is a method and a path, which is within the API unless it begins with a slash.
fn route<T: 'static>(line: &str, need: Need, handler: impl Handler<T, Arc<Server>>, summary: &'static str) -> Route {
    let (method, path) = line.split_once(' ').expect("a method and a path");
    let method: Method = method.parse().expect("a method");
    let handler = on(MethodFilter::try_from(method.clone()).expect("a usual method"), handler);
    let path = if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") };
    Route { method, path, need, summary, parameters: Vec::new(), takes: Payload::Empty, gives: Payload::Empty, handler }
}

impl Route {
    fn with(self, parameters: &[(&'static str, &'static str)]) -> Route {
        Route { parameters: parameters.to_vec(), ..self }
    }

    fn takes(self, takes: Payload) -> Route {
        Route { takes, ..self }
    }

    fn gives(self, gives: Payload) -> Route {
        Route { gives, ..self }
    }
}

/// The parameters that say which month is closed, and in what form.
const CLOSING: &[&str] = &["range", "from", "to", "month", "tz", "filter", "group_by", "share_idle"];

fn of_topic(topic: Topic) -> Route {
    let (gives, summary) = match topic {
        Topic::Overview => (json::<Overview>(), "What the books hold, and the view to open on"),
        Topic::Report => (json::<Report>(), "Costs, by group and bin"),
        Topic::ReportCsv => (CSV, "The report as CSV"),
        Topic::ReportHtml => (HTML, "The report with its chart, as one file"),
        Topic::FocusCsv => (CSV, "Each node's charges, split among pods and idle, as FOCUS"),
        Topic::Dashboard => (json::<Dashboard>(), "All that the report page shows"),
        Topic::Suggestions => (json::<Suggestions>(), "The values of a dimension"),
        Topic::Charges => (json::<Charges>(), "The arithmetic behind a figure"),
        Topic::Efficiency => (json::<Efficiency>(), "What held GPUs did, where the money went, and what tokens cost"),
        Topic::EfficiencyCsv => (CSV, "Its rows as CSV"),
        Topic::EfficiencyHtml => (HTML, "The same with its pictures, as one file"),
        Topic::EfficiencyPage => (json::<EfficiencyPage>(), "All that the efficiency page shows"),
        Topic::Findings => (json::<Findings>(), "Findings, and each node's state"),
        Topic::FindingsCsv => (CSV, "A line for each finding"),
        Topic::FindingsPage => (json::<FindingsPage>(), "All that the Findings page shows"),
        Topic::Budgets => (json::<Budgets>(), "Each budget, with what is spent and forecast"),
        Topic::Audit => (json::<Audit>(), "Who held and who used a device"),
        Topic::AuditCsv => (CSV, "The same as CSV"),
        Topic::Fleet => (json::<Fleet>(), "The nodes, their devices and who holds them"),
        Topic::Scenario => (json::<Scenario>(), "The fleet and its demand, for the planner"),
        Topic::Sources => (json::<Sources>(), "The clusters and their collectors"),
        Topic::Prices => (json::<PriceList>(), "Each node type's price"),
        Topic::PricesCsv => (CSV, "Your price rows, as a price file"),
        Topic::Ownership => (json::<Ownership>(), "The ownership rules"),
        Topic::Statements => (json::<Statements>(), "A month's statements, or with `team` one with its rows"),
        Topic::StatementsCsv => (CSV, "A line for each team"),
        Topic::StatementHtml => (HTML, "One team's statement, as one file"),
        Topic::Reconciliation => (json::<Reconciliation>(), "A month's bill beside what was allocated"),
    };
    let need = if topic.is_of_the_whole_fleet() { WholeFleet } else { Viewer };
    route(&format!("GET {}", topic.name()), need, api::ask, summary).with(&described(&topic.parameters())).gives(gives)
}

#[rustfmt::skip]
pub fn all() -> Vec<Route> {
    let node_day = &[("cluster", "Its cluster"), ("node", "Its name"), ("from", "A date or time"), ("to", "At most a day later")];
    let bill = &[("account", "As the list of bills gives it"), ("period", "The billing period's first day")];
    let callback = &[("code", "From the provider"), ("state", "From the provider")];
    let others = [
        route("POST prices", Admin, api::edit, "Apply one edit to the prices").takes(json::<PriceEdit>()),
        route("POST prices.csv", Admin, api::edit, "Add a price file's rows").takes(CSV),
        route("POST ownership", Admin, api::edit, "Replace the ownership rules").takes(json::<Ownership>()),
        route("POST findings", Admin, api::edit, "Acknowledge or mute a finding, or take that back").takes(json::<MarkEdit>()),
        route("POST budgets", Admin, api::edit, "Set or remove a budget").takes(json::<BudgetEdit>()),
        route("GET pulse", Viewer, api::pulse, "A text that changes whenever answers may have").gives(TEXT),
        route("GET usage", WholeFleet, api::usage, "One node's samples").with(node_day).gives(json::<Usage>()),

        route("GET bills", WholeFleet, month_end::bills, "The bills that are loaded").gives(json::<Vec<LoadedBill>>()),
        route("POST bills", Admin, month_end::load_bill, "Load all the parts of a bill, and say what they replace")
            .takes(Payload::Other("multipart/form-data")).gives(json::<Vec<String>>()),
        route("DELETE bills", Admin, month_end::remove_bill, "Remove a bill").with(bill),
        route("POST closings", Admin, month_end::close, "Close a month").with(&described(CLOSING)),
        route("DELETE closings/{month}", Admin, month_end::reopen, "Reopen a month"),

        route("GET links", Admin, links::list, "The links, without their secrets").gives(json::<Vec<Link>>()),
        route("POST links", Admin, links::create, "Make a link").takes(json::<NewLink>()).gives(json::<Link>()),
        route("DELETE links/{id}", Admin, links::revoke, "Revoke a link"),
        route("POST link-preview", Admin, links::preview, "The page that a link would show").takes(json::<NewLink>()).gives(HTML),
        route("POST statement-links", Admin, links::create_for_teams, "Make a frozen link for each team")
            .takes(json::<NewStatementLinks>()).gives(json::<Vec<Link>>()),
        route("GET /s/{secret}", Nothing, links::visit, "A link's page. Its failures are pages too").gives(HTML),

        route("GET saved-reports", Viewer, office::saved_reports, "The saved reports").gives(json::<Vec<SavedReport>>()),
        route("POST saved-reports", Viewer, office::save_report, "Save a report").takes(json::<NewSavedReport>()),
        route("DELETE saved-reports/{id}", Viewer, office::delete_report, "Delete a saved report"),
        route("GET tokens", Admin, office::tokens, "The tokens, without their secrets").gives(json::<Vec<Token>>()),
        route("POST tokens", Admin, office::create_token, "Make a token").takes(json::<NewToken>()).gives(json::<Token>()),
        route("DELETE tokens/{id}", Admin, office::revoke_token, "Revoke a token"),
        route("GET changes", Admin, office::changes, "The latest 200 changes")
            .with(&[("before", "Only those with a lower number")]).gives(json::<Vec<Record>>()),

        route("GET session", Nothing, session::show, "Who is asking").gives(json::<Session>()),
        route("POST session", Nothing, session::with_token, "Trade a token for a session's cookie").takes(TEXT),
        route("DELETE session", Nothing, session::end, "Sign out"),
        route("GET sign-in", Nothing, session::begin, "Go to the OpenID provider")
            .with(&[("back", "The query string of the page to come back to")]).gives(Payload::Redirect),
        route("GET callback", Nothing, session::finish, "Come back from the provider").with(callback).gives(Payload::Redirect),

        route(&format!("GET {}", wire::PATH), Collector, ingest::greet, "Try a collector's token").gives(json::<Receipt>()),
        route(&format!("POST {}", wire::PATH), Collector, ingest::deliver, "Deliver a collector's batch")
            .takes(Payload::Other("application/zstd")).gives(json::<Receipt>()),
        route("GET openapi.json", Nothing, openapi::serve, "This document").gives(json::<serde_json::Value>()),
        route("GET /healthz", Nothing, async || "ok\n", "Whether the server runs").gives(TEXT),
        route("GET /metrics", Nothing, rates::metrics, "Its counters and, with a token, the run rate by namespace and findings")
            .gives(Payload::Other("application/openmetrics-text")),
    ];
    Topic::ALL.into_iter().map(of_topic).chain(others).collect()
}
