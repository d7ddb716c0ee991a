//! Efficiency for programs, for the page and as a document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{keep_choices, scope_of_document};
use crate::request::EfficiencyRequest;
use slicebook_accounting::books::Books;
pub use slicebook_accounting::dashboard::{Dates, bins, dates};
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Filter, Inquiry, Preset, Query, ReportError, Scope};
use slicebook_analysis::efficiency::{self, Efficiency, EfficiencyOptions};
use slicebook_model::time::{HOUR, Second, rfc3339};
use slicebook_render::{self as document, Document};

const PAGE_ROWS: usize = 10;
const DOCUMENT_ROWS: usize = 25;

/// It comes drawn, so that a page needs no code for its many pictures, and looks just as a link does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EfficiencyPage {
    pub dates: Option<Dates>,
    pub is_measured: bool,
    pub html: String,
}

/// Of GPUs alone, with idle apart. A run rate has no samples, so the last hour stands for it.
pub(crate) fn of_gpus(books: &Books, query: &Query) -> Query {
    let last_hour = books.covered().filter(|_| query.range == Some(Preset::Now) && !books.is_snapshot());
    let query = last_hour.map_or(query.clone(), |covered| {
        query.between([(covered.end - HOUR).max(covered.start), covered.end].map(|time| rfc3339(time).into()))
    });
    Query { filter: Filter::all([query.filter.clone(), only_gpus()]), share_idle: false, bin: None, ..query }
}

pub fn figures(
    books: &Books,
    scope: &Scope,
    costs: &Query,
    options: EfficiencyOptions,
    now: Second,
) -> Result<Efficiency, ReportError> {
    efficiency::efficiency(&Inquiry::new(books, scope, &of_gpus(books, costs), now)?, options)
}

pub fn page(
    books: &Books,
    scope: &Scope,
    request: &EfficiencyRequest,
    now: Second,
) -> Result<EfficiencyPage, ReportError> {
    let options = EfficiencyOptions { rows: request.options.rows.or(Some(PAGE_ROWS)), ..request.options };
    let figures = figures(books, scope, &request.costs, options, now)?;
    let dated = Query { filter: request.costs.filter.clone(), ..of_gpus(books, &request.costs) };
    let inquiry = Inquiry::new(books, scope, &dated, now)?;
    let mut dates = dates(&inquiry, bins(&inquiry), None, None);
    keep_choices(&mut dates, request.address())?;
    Ok(EfficiencyPage {
        dates,
        is_measured: figures.is_measured(),
        html: document::efficiency_body(&figures, Some(&request.address())).0,
    })
}

pub fn efficiency_document(
    books: &Books,
    scope: &Scope,
    request: &EfficiencyRequest,
    now: Second,
) -> Result<Document, ReportError> {
    let scope = scope_of_document(scope, &request.costs);
    let options = EfficiencyOptions { rows: request.options.rows.or(Some(DOCUMENT_ROWS)), ..request.options };
    let costs = of_gpus(books, &request.costs);
    let inquiry = Inquiry::new(books, &scope, &costs, now)?;
    let when = format!("{} ({})", inquiry.period.describe(inquiry.period.window), inquiry.period.zone.name());
    Ok(document::efficiency(&efficiency::efficiency(&inquiry, options)?, when, &request.costs.filter))
}
