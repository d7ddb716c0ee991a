//! Lists every route. Both the router and the OpenAPI document are built from this list.

use axum::Json;
use axum::http::Method;
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::price::PriceEdit;
use slicebook_accounting::report::CostReport;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, Statements};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_analysis::findings::listing::{BudgetList, FindingList};
use slicebook_analysis::findings::{BudgetEdit, FindingOverrideEdit};
use slicebook_api::auth::{AccessToken, NewToken, Session};
use slicebook_api::change_log::ChangeLogEntry;
use slicebook_api::links::{NewLink, NewStatementLinks, ShareLink};
use slicebook_api::saved_reports::{NewSavedReport, SavedReport};
use slicebook_api::{
    AuditLog, Charges, DataSources, EfficiencyPage, Endpoint, FindingsPage, FleetView, Overview,
    Ownership, PriceList, Suggestions,
};
use slicebook_collector::wire::{self, IngestReceipt};
use slicebook_model::usage::NodeUsage;
use slicebook_planner::Scenario;

use super::auth::RequiredRole::{Admin, Collector, Public, Viewer, WholeFleet};
use super::parameters::described;
use super::revocations::revoke;
use super::route::{Payload, Route};
use super::{
    api, bills, change_log, closings, ingest, links, metrics, openapi, saved_reports, session,
    tokens,
};
use crate::store::CredentialKind;

pub fn all() -> Vec<Route> {
    let mut routes = Vec::from(Endpoint::ALL.map(endpoint_route));
    routes.extend(edit_routes());
    routes.extend(month_end_routes());
    routes.extend(link_routes());
    routes.extend(saved_report_routes());
    routes.extend(access_routes());
    routes.extend(session_routes());
    routes.extend(collector_routes());
    routes.extend(service_routes());
    routes
}

fn endpoint_route(endpoint: Endpoint) -> Route {
    let role = if endpoint.needs_unrestricted_scope() { WholeFleet } else { Viewer };
    Route::new(Method::GET, endpoint.name(), role, api::read)
        .summary(endpoint_summary(endpoint))
        .parameters(&described(&endpoint.parameters()))
        .returns(endpoint_response(endpoint))
}

fn endpoint_summary(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Overview => "What data there is, and the view to open on",
        Endpoint::Report => "Costs, by group and bin",
        Endpoint::ReportCsv => "The report as CSV",
        Endpoint::ReportHtml => "The report with its chart, as one file",
        Endpoint::FocusCsv => "Each node's charges, split among pods and idle, as FOCUS",
        Endpoint::Dashboard => "All that the report page shows",
        Endpoint::Suggestions => "The values of a dimension",
        Endpoint::Charges => "The arithmetic behind a figure",
        Endpoint::Efficiency => "What allocated GPUs did, where the money went, and token costs",
        Endpoint::EfficiencyCsv => "The efficiency rows as CSV",
        Endpoint::EfficiencyHtml => "The efficiency report with its charts, as one file",
        Endpoint::EfficiencyPage => "All that the efficiency page shows",
        Endpoint::Findings => "Findings, and each node's state",
        Endpoint::FindingsCsv => "A line for each finding",
        Endpoint::FindingsPage => "All that the Findings page shows",
        Endpoint::Budgets => "Each budget, with what is spent and forecast",
        Endpoint::Audit => "Which pods a device was allocated to, and who used it",
        Endpoint::AuditCsv => "The audit as CSV",
        Endpoint::Fleet => "The nodes, their devices and the pods that those are allocated to",
        Endpoint::Scenario => "The fleet and its demand, for the planner",
        Endpoint::Sources => "The clusters and their collectors",
        Endpoint::Prices => "Each node type's price",
        Endpoint::PricesCsv => "Your price rows, as a price file",
        Endpoint::Ownership => "The ownership rules",
        Endpoint::Statements => "A month's statements, or with `team` one with its rows",
        Endpoint::StatementsCsv => "A line for each team",
        Endpoint::StatementHtml => "One team's statement, as one file",
        Endpoint::Reconciliation => "A month's bill beside what was allocated",
    }
}

fn endpoint_response(endpoint: Endpoint) -> Payload {
    match endpoint {
        Endpoint::Overview => Payload::json::<Overview>(),
        Endpoint::Report => Payload::json::<CostReport>(),
        Endpoint::Dashboard => Payload::json::<Dashboard>(),
        Endpoint::Suggestions => Payload::json::<Suggestions>(),
        Endpoint::Charges => Payload::json::<Charges>(),
        Endpoint::Efficiency => Payload::json::<Efficiency>(),
        Endpoint::EfficiencyPage => Payload::json::<EfficiencyPage>(),
        Endpoint::Findings => Payload::json::<FindingList>(),
        Endpoint::FindingsPage => Payload::json::<FindingsPage>(),
        Endpoint::Budgets => Payload::json::<BudgetList>(),
        Endpoint::Audit => Payload::json::<AuditLog>(),
        Endpoint::Fleet => Payload::json::<FleetView>(),
        Endpoint::Scenario => Payload::json::<Scenario>(),
        Endpoint::Sources => Payload::json::<DataSources>(),
        Endpoint::Prices => Payload::json::<PriceList>(),
        Endpoint::Ownership => Payload::json::<Ownership>(),
        Endpoint::Statements => Payload::json::<Statements>(),
        Endpoint::Reconciliation => Payload::json::<Reconciliation>(),
        Endpoint::ReportCsv
        | Endpoint::FocusCsv
        | Endpoint::EfficiencyCsv
        | Endpoint::FindingsCsv
        | Endpoint::AuditCsv
        | Endpoint::PricesCsv
        | Endpoint::StatementsCsv => Payload::CSV,
        Endpoint::ReportHtml | Endpoint::EfficiencyHtml | Endpoint::StatementHtml => Payload::HTML,
    }
}

fn edit_routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "prices", Admin, api::edit)
            .summary("Apply one edit to the prices")
            .accepts(Payload::json::<PriceEdit>()),
        Route::new(Method::POST, "prices.csv", Admin, api::edit)
            .summary("Add a price file's rows")
            .accepts(Payload::CSV),
        Route::new(Method::POST, "ownership", Admin, api::edit)
            .summary("Replace the ownership rules")
            .accepts(Payload::json::<Ownership>()),
        Route::new(Method::POST, "findings", Admin, api::edit)
            .summary("Acknowledge or mute a finding, or undo that")
            .accepts(Payload::json::<FindingOverrideEdit>()),
        Route::new(Method::POST, "budgets", Admin, api::edit)
            .summary("Set or remove a budget")
            .accepts(Payload::json::<BudgetEdit>()),
    ]
}

fn month_end_routes() -> Vec<Route> {
    let closing = ["range", "from", "to", "month", "tz", "filter", "group_by", "share_idle"];
    vec![
        Route::new(Method::GET, "bills", WholeFleet, bills::list)
            .summary("The bills that are loaded")
            .returns(Payload::json::<Vec<LoadedBill>>()),
        Route::new(Method::POST, "bills", Admin, bills::load)
            .summary("Load all the parts of a bill, and say what they replace")
            .accepts(Payload::Other("multipart/form-data"))
            .returns(Payload::json::<Vec<String>>()),
        Route::new(Method::DELETE, "bills", Admin, bills::remove)
            .summary("Remove a bill")
            .parameters(&[
                ("account", "As the list of bills gives it"),
                ("period", "The billing period's first day"),
            ]),
        Route::new(Method::POST, "closings", Admin, closings::close)
            .summary("Close a month")
            .parameters(&described(&closing)),
        Route::new(Method::DELETE, "closings/{month}", Admin, closings::reopen)
            .summary("Reopen a month"),
    ]
}

fn link_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "links", Admin, links::list)
            .summary("The links, without their secrets")
            .returns(Payload::json::<Vec<ShareLink>>()),
        Route::new(Method::POST, "links", Admin, links::create)
            .summary("Make a link")
            .accepts(Payload::json::<NewLink>())
            .returns(Payload::json::<ShareLink>()),
        Route::new(Method::DELETE, "links/{id}", Admin, |state, caller, id| {
            revoke(CredentialKind::Link, state, caller, id)
        })
        .summary("Revoke a link"),
        Route::new(Method::POST, "link-preview", Admin, links::preview)
            .summary("The page that a link would show")
            .accepts(Payload::json::<NewLink>())
            .returns(Payload::HTML),
        Route::new(Method::POST, "statement-links", Admin, links::create_for_teams)
            .summary("Make a frozen link for each team")
            .accepts(Payload::json::<NewStatementLinks>())
            .returns(Payload::json::<Vec<ShareLink>>()),
        Route::new(Method::GET, "/s/{secret}", Public, links::visit)
            .summary("A link's page. Its failures are pages too")
            .returns(Payload::HTML),
    ]
}

fn saved_report_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "saved-reports", Viewer, saved_reports::list)
            .summary("The saved reports")
            .returns(Payload::json::<Vec<SavedReport>>()),
        Route::new(Method::POST, "saved-reports", Viewer, saved_reports::save)
            .summary("Save a report")
            .accepts(Payload::json::<NewSavedReport>()),
        Route::new(Method::DELETE, "saved-reports/{id}", Viewer, saved_reports::delete)
            .summary("Delete a saved report"),
    ]
}

fn access_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "tokens", Admin, tokens::list)
            .summary("The tokens, without their secrets")
            .returns(Payload::json::<Vec<AccessToken>>()),
        Route::new(Method::POST, "tokens", Admin, tokens::create)
            .summary("Make a token")
            .accepts(Payload::json::<NewToken>())
            .returns(Payload::json::<AccessToken>()),
        Route::new(Method::DELETE, "tokens/{id}", Admin, |state, caller, id| {
            revoke(CredentialKind::Token, state, caller, id)
        })
        .summary("Revoke a token"),
        Route::new(Method::GET, "changes", Admin, change_log::list)
            .summary("The latest 200 changes")
            .parameters(&[("before", "Only those with a lower number")])
            .returns(Payload::json::<Vec<ChangeLogEntry>>()),
    ]
}

fn session_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "session", Public, session::show)
            .summary("Who is asking")
            .returns(Payload::json::<Session>()),
        Route::new(Method::POST, "session", Public, session::sign_in_with_token)
            .summary("Trade a token for a session's cookie")
            .accepts(Payload::TEXT),
        Route::new(Method::DELETE, "session", Public, session::sign_out).summary("Sign out"),
        Route::new(Method::GET, "sign-in", Public, session::begin_oidc)
            .summary("Go to the OpenID provider")
            .parameters(&[("back", "The query string of the page to come back to")])
            .returns(Payload::Redirect),
        Route::new(Method::GET, "callback", Public, session::finish_oidc)
            .summary("Come back from the provider")
            .parameters(&[("code", "From the provider"), ("state", "From the provider")])
            .returns(Payload::Redirect),
    ]
}

fn collector_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, wire::PATH, Collector, ingest::check_token)
            .summary("Try a collector's token")
            .returns(Payload::json::<IngestReceipt>()),
        Route::new(Method::POST, wire::PATH, Collector, ingest::deliver)
            .summary("Deliver a collector's batch")
            .accepts(Payload::Other("application/zstd"))
            .returns(Payload::json::<IngestReceipt>()),
        Route::new(Method::GET, "usage", WholeFleet, api::usage)
            .summary("One node's samples")
            .parameters(&[
                ("cluster", "Its cluster"),
                ("node", "Its name"),
                ("from", "A date or time"),
                ("to", "At most a day later"),
            ])
            .returns(Payload::json::<NodeUsage>()),
    ]
}

fn service_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "pulse", Viewer, api::pulse)
            .summary("A text that changes whenever answers may have")
            .returns(Payload::TEXT),
        Route::new(Method::GET, "openapi.json", Public, async || Json(openapi::document(&all())))
            .summary("This document")
            .returns(Payload::json::<serde_json::Value>()),
        Route::new(Method::GET, "/healthz", Public, async || "ok\n")
            .summary("Whether the server runs")
            .returns(Payload::TEXT),
        Route::new(Method::GET, "/metrics", Public, metrics::serve)
            .summary("Its counters and, with a token, the run rate by namespace and findings")
            .returns(Payload::Other("application/openmetrics-text")),
    ]
}
