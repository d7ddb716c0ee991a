//! The cost report: as the Report page, and as a document.

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::dashboard::{self, Dashboard, DashboardOptions, LineKind, ReportDates};
use slicebook_accounting::report::labels::{only_gpus, run_rate};
use slicebook_accounting::report::{Filter, Query, RangePreset, ReportError, ResolvedQuery, Scope};
use slicebook_model::time::Timestamp;
use slicebook_render::{self as render, Address, Document};

use crate::request::DashboardRequest;

const DOCUMENT_ROWS: usize = 100;

/// A query against the history or, for the run rate, against its last moment.
pub(crate) fn resolved_query<'a>(
    cost_model: &'a CostModel,
    scope: &'a Scope,
    query: &'a Query,
    now: Timestamp,
) -> Result<ResolvedQuery<'a>, ReportError> {
    let model =
        if query.range == Some(RangePreset::Now) { run_rate(cost_model) } else { cost_model };
    ResolvedQuery::new(model, scope, query, now)
}

/// The scope in which a document is made. Its notes must tell nothing from outside its filter, so
/// that it can go to anyone who may see that.
pub(crate) fn scope_of_document(scope: &Scope, query: &Query) -> Scope {
    match scope {
        Scope::Everything if query.filter == only_gpus() || query.filter == Filter::default() => {
            Scope::Everything
        }
        Scope::Everything => Scope::Confined(Filter::default()),
        confined => confined.clone(),
    }
}

/// Adds a page's own choices to the query string that keeps its figures.
pub(crate) fn keep_choices(
    dates: &mut Option<ReportDates>,
    address: Address,
) -> Result<(), ReportError> {
    if let Some(dates) = dates {
        dates.fixed = Address { costs: dates.fixed.parse()?, ..address }.to_string();
    }
    Ok(())
}

/// Everything that the Report page shows.
pub(crate) fn dashboard(
    cost_model: &CostModel,
    scope: &Scope,
    request: &DashboardRequest,
    now: Timestamp,
) -> Result<Dashboard, ReportError> {
    let resolved_query = resolved_query(cost_model, scope, &request.costs, now)?;
    let mut dashboard = dashboard::dashboard(&resolved_query, request.options)?;
    keep_choices(&mut dashboard.dates, request.address())?;
    Ok(dashboard)
}

/// A report with its chart, as one HTML file.
pub fn report_document(
    cost_model: &CostModel,
    scope: &Scope,
    request: &DashboardRequest,
    now: Timestamp,
) -> Result<Document, ReportError> {
    let scope = scope_of_document(scope, &request.costs);
    let options =
        DashboardOptions { rows: request.options.rows.or(Some(DOCUMENT_ROWS)), ..request.options };
    let resolved_query = resolved_query(cost_model, &scope, &request.costs, now)?;
    let dashboard = dashboard::dashboard(&resolved_query, options)?;
    // The sharer checks the page, so the CSV must name nothing that the page does not.
    let shows_every_row =
        dashboard.breakdown.lines.iter().all(|line| matches!(line.kind, LineKind::Group(_)));
    let csv = if shows_every_row { resolved_query.csv().ok() } else { None };
    let is_demo = cost_model.provenance == Provenance::Demo;
    Ok(render::report(&dashboard, &request.address(), csv, is_demo))
}
