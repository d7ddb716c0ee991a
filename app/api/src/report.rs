//! Reports for the page and as a document.

use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::dashboard::{self, Dashboard, DashboardOptions, Dates, LineKind};
use slicebook_accounting::report::labels::{only_gpus, run_rate};
use slicebook_accounting::report::{Filter, Inquiry, Preset, Query, ReportError, Scope};
use slicebook_model::time::Second;
use slicebook_render::{self as render, Address, Document};

use crate::request::DashboardRequest;

const DOCUMENT_ROWS: usize = 100;

/// A query against the history or, for the run rate, against its last moment.
pub(crate) fn inquiry<'a>(
    books: &'a Books,
    scope: &'a Scope,
    query: &'a Query,
    now: Second,
) -> Result<Inquiry<'a>, ReportError> {
    Inquiry::new(if query.range == Some(Preset::Now) { run_rate(books) } else { books }, scope, query, now)
}

/// Nothing in a document comes from outside its own filter, so it can go to anyone who may see that.
pub(crate) fn scope_of_document(scope: &Scope, query: &Query) -> Scope {
    match scope {
        Scope::Everything if query.filter == only_gpus() || query.filter == Filter::default() => Scope::Everything,
        Scope::Everything => Scope::Confined(Filter::default()),
        confined => confined.clone(),
    }
}

/// Adds a page's own choices to the query string that keeps its figures.
pub(crate) fn keep_choices(dates: &mut Option<Dates>, address: Address) -> Result<(), ReportError> {
    if let Some(dates) = dates {
        dates.fixed = Address { costs: dates.fixed.parse()?, ..address }.to_string();
    }
    Ok(())
}

/// All that the report page shows.
pub(crate) fn dashboard(
    books: &Books,
    scope: &Scope,
    request: &DashboardRequest,
    now: Second,
) -> Result<Dashboard, ReportError> {
    let inquiry = inquiry(books, scope, &request.costs, now)?;
    let mut dashboard = dashboard::dashboard(&inquiry, request.options)?;
    keep_choices(&mut dashboard.dates, request.address())?;
    Ok(dashboard)
}

/// A report with its chart.
pub fn report_document(
    books: &Books,
    scope: &Scope,
    request: &DashboardRequest,
    now: Second,
) -> Result<Document, ReportError> {
    let scope = scope_of_document(scope, &request.costs);
    let options = DashboardOptions { rows: request.options.rows.or(Some(DOCUMENT_ROWS)), ..request.options };
    let inquiry = inquiry(books, &scope, &request.costs, now)?;
    let dashboard = dashboard::dashboard(&inquiry, options)?;
    // The sharer checks the page, so the CSV must name nothing that the page does not.
    let shows_every_row = dashboard.breakdown.lines.iter().all(|line| matches!(line.kind, LineKind::Group(_)));
    let csv = if shows_every_row { inquiry.csv().ok() } else { None };
    Ok(render::report(&dashboard, &request.address(), csv, books.provenance == Provenance::Demo))
}
