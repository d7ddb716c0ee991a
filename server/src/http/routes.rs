//! Every route, with what it needs and what it carries. The router and the OpenAPI document both follow from this list.

use super::parameters::described;
use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::price::PriceEdit;
use slicebook_accounting::report::CostReport;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, Statements};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_analysis::findings::listing::{BudgetList, FindingList};
use slicebook_analysis::findings::{BudgetEdit, FindingOverrideEdit};
use slicebook_api::office::{
    AccessToken, ChangeLogEntry, NewLink, NewSavedReport, NewStatementLinks, NewToken, SavedReport,
    Session, ShareLink,
};
use slicebook_api::{
    AuditLog, Charges, DataSources, EfficiencyPage, Endpoint, FindingsPage, FleetView, Overview,
    Ownership, PriceList, Suggestions,
};
use slicebook_collector::wire::{self, IngestReceipt};
use slicebook_model::usage::NodeUsage;
use slicebook_planner::Scenario;

use super::access::RequiredRole::{self, Admin, Collector, Nothing, Viewer, WholeFleet};
use super::{AppState, api, ingest, links, month_end, office, openapi, rates, session};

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
    pub need: RequiredRole,
    pub summary: &'static str,
    /// Each with its meaning.
    pub parameters: Vec<(&'static str, &'static str)>,
    pub takes: Payload,
    pub gives: Payload,
    pub handler: MethodRouter<Arc<AppState>>,
}

const TEXT: Payload = Payload::Other("text/plain");
const HTML: Payload = Payload::Other("text/html");
const CSV: Payload = Payload::Other("text/csv");

fn json<T: JsonSchema>() -> Payload {
    Payload::Json(SchemaGenerator::subschema_for::<T>)
}

/// `line` is a method and a path, which is within the API unless it begins with a slash.
fn route<T: 'static>(
    line: &str,
    need: RequiredRole,
    handler: impl Handler<T, Arc<AppState>>,
    summary: &'static str,
) -> Route {
    let (method, path) = line.split_once(' ').expect("a method and a path");
    let method: Method = method.parse().expect("a method");
    let handler = on(MethodFilter::try_from(method.clone()).expect("a usual method"), handler);
    let path = if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") };
    Route {
        method,
        path,
        need,
        summary,
        parameters: Vec::new(),
        takes: Payload::Empty,
        gives: Payload::Empty,
        handler,
    }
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
const CLOSING: &[&str] =
    &["range", "from", "to", "month", "tz", "filter", "group_by", "share_idle"];

fn of_topic(endpoint: Endpoint) -> Route {
    let (gives, summary) = match endpoint {
        Endpoint::Overview => (json::<Overview>(), "What the books hold, and the view to open on"),
        Endpoint::Report => (json::<CostReport>(), "Costs, by group and bin"),
        Endpoint::ReportCsv => (CSV, "The report as CSV"),
        Endpoint::ReportHtml => (HTML, "The report with its chart, as one file"),
        Endpoint::FocusCsv => (CSV, "Each node's charges, split among pods and idle, as FOCUS"),
        Endpoint::Dashboard => (json::<Dashboard>(), "All that the report page shows"),
        Endpoint::Suggestions => (json::<Suggestions>(), "The values of a dimension"),
        Endpoint::Charges => (json::<Charges>(), "The arithmetic behind a figure"),
        Endpoint::Efficiency => {
            (json::<Efficiency>(), "What held GPUs did, where the money went, and what tokens cost")
        }
        Endpoint::EfficiencyCsv => (CSV, "Its rows as CSV"),
        Endpoint::EfficiencyHtml => (HTML, "The same with its pictures, as one file"),
        Endpoint::EfficiencyPage => {
            (json::<EfficiencyPage>(), "All that the efficiency page shows")
        }
        Endpoint::Findings => (json::<FindingList>(), "Findings, and each node's state"),
        Endpoint::FindingsCsv => (CSV, "A line for each finding"),
        Endpoint::FindingsPage => (json::<FindingsPage>(), "All that the Findings page shows"),
        Endpoint::Budgets => (json::<BudgetList>(), "Each budget, with what is spent and forecast"),
        Endpoint::Audit => (json::<AuditLog>(), "Who held and who used a device"),
        Endpoint::AuditCsv => (CSV, "The same as CSV"),
        Endpoint::Fleet => (json::<FleetView>(), "The nodes, their devices and who holds them"),
        Endpoint::Scenario => (json::<Scenario>(), "The fleet and its demand, for the planner"),
        Endpoint::Sources => (json::<DataSources>(), "The clusters and their collectors"),
        Endpoint::Prices => (json::<PriceList>(), "Each node type's price"),
        Endpoint::PricesCsv => (CSV, "Your price rows, as a price file"),
        Endpoint::Ownership => (json::<Ownership>(), "The ownership rules"),
        Endpoint::Statements => {
            (json::<Statements>(), "A month's statements, or with `team` one with its rows")
        }
        Endpoint::StatementsCsv => (CSV, "A line for each team"),
        Endpoint::StatementHtml => (HTML, "One team's statement, as one file"),
        Endpoint::Reconciliation => {
            (json::<Reconciliation>(), "A month's bill beside what was allocated")
        }
    };
    let need = if endpoint.needs_unrestricted_scope() { WholeFleet } else { Viewer };
    route(&format!("GET {}", endpoint.name()), need, api::ask, summary)
        .with(&described(&endpoint.parameters()))
        .gives(gives)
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
        route("POST findings", Admin, api::edit, "Acknowledge or mute a finding, or take that back").takes(json::<FindingOverrideEdit>()),
        route("POST budgets", Admin, api::edit, "Set or remove a budget").takes(json::<BudgetEdit>()),
        route("GET pulse", Viewer, api::pulse, "A text that changes whenever answers may have").gives(TEXT),
        route("GET usage", WholeFleet, api::usage, "One node's samples").with(node_day).gives(json::<NodeUsage>()),

        route("GET bills", WholeFleet, month_end::bills, "The bills that are loaded").gives(json::<Vec<LoadedBill>>()),
        route("POST bills", Admin, month_end::load_bill, "Load all the parts of a bill, and say what they replace")
            .takes(Payload::Other("multipart/form-data")).gives(json::<Vec<String>>()),
        route("DELETE bills", Admin, month_end::remove_bill, "Remove a bill").with(bill),
        route("POST closings", Admin, month_end::close, "Close a month").with(&described(CLOSING)),
        route("DELETE closings/{month}", Admin, month_end::reopen, "Reopen a month"),

        route("GET links", Admin, links::list, "The links, without their secrets").gives(json::<Vec<ShareLink>>()),
        route("POST links", Admin, links::create, "Make a link").takes(json::<NewLink>()).gives(json::<ShareLink>()),
        route("DELETE links/{id}", Admin, links::revoke, "Revoke a link"),
        route("POST link-preview", Admin, links::preview, "The page that a link would show").takes(json::<NewLink>()).gives(HTML),
        route("POST statement-links", Admin, links::create_for_teams, "Make a frozen link for each team")
            .takes(json::<NewStatementLinks>()).gives(json::<Vec<ShareLink>>()),
        route("GET /s/{secret}", Nothing, links::visit, "A link's page. Its failures are pages too").gives(HTML),

        route("GET saved-reports", Viewer, office::saved_reports, "The saved reports").gives(json::<Vec<SavedReport>>()),
        route("POST saved-reports", Viewer, office::save_report, "Save a report").takes(json::<NewSavedReport>()),
        route("DELETE saved-reports/{id}", Viewer, office::delete_report, "Delete a saved report"),
        route("GET tokens", Admin, office::tokens, "The tokens, without their secrets").gives(json::<Vec<AccessToken>>()),
        route("POST tokens", Admin, office::create_token, "Make a token").takes(json::<NewToken>()).gives(json::<AccessToken>()),
        route("DELETE tokens/{id}", Admin, office::revoke_token, "Revoke a token"),
        route("GET changes", Admin, office::changes, "The latest 200 changes")
            .with(&[("before", "Only those with a lower number")]).gives(json::<Vec<ChangeLogEntry>>()),

        route("GET session", Nothing, session::show, "Who is asking").gives(json::<Session>()),
        route("POST session", Nothing, session::with_token, "Trade a token for a session's cookie").takes(TEXT),
        route("DELETE session", Nothing, session::end, "Sign out"),
        route("GET sign-in", Nothing, session::begin, "Go to the OpenID provider")
            .with(&[("back", "The query string of the page to come back to")]).gives(Payload::Redirect),
        route("GET callback", Nothing, session::finish, "Come back from the provider").with(callback).gives(Payload::Redirect),

        route(&format!("GET {}", wire::PATH), Collector, ingest::greet, "Try a collector's token").gives(json::<IngestReceipt>()),
        route(&format!("POST {}", wire::PATH), Collector, ingest::deliver, "Deliver a collector's batch")
            .takes(Payload::Other("application/zstd")).gives(json::<IngestReceipt>()),
        route("GET openapi.json", Nothing, openapi::serve, "This document").gives(json::<serde_json::Value>()),
        route("GET /healthz", Nothing, async || "ok\n", "Whether the server runs").gives(TEXT),
        route("GET /metrics", Nothing, rates::metrics, "Its counters and, with a token, the run rate by namespace and findings")
            .gives(Payload::Other("application/openmetrics-text")),
    ];
    Endpoint::ALL.into_iter().map(of_topic).chain(others).collect()
}
