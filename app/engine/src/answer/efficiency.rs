//! Efficiency for programs, for the page and as a document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Request, Topic, scope_of_document};
use crate::books::Books;
use crate::dashboard::{Dates, bins, dates};
use crate::document::{self, Document};
use crate::efficiency::{self, Efficiency};
use crate::report::labels::only_gpus;
use crate::report::{Filter, Inquiry, Period, Preset, Query, ReportError, Scope};
use crate::time::{HOUR, Second, rfc3339};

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
fn of_gpus(books: &Books, query: &Query) -> Query {
    let last_hour = books.covered().filter(|_| query.range == Some(Preset::Now) && !books.is_snapshot());
    let query = last_hour.map_or(query.clone(), |covered| {
        query.between([(covered.end - HOUR).max(covered.start), covered.end].map(|time| rfc3339(time).into()))
    });
    Query { filter: Filter::all([query.filter.clone(), only_gpus()]), share_idle: false, bin: None, ..query }
}

/// From when a request needs measurements. `None` if it needs none.
pub fn measured_from(books: &Books, Request { topic, query }: &Request, now: Second) -> Option<Second> {
    use Topic::*;
    let needs_any = matches!(topic, Efficiency | EfficiencyCsv | EfficiencyHtml | EfficiencyPage)
        || (*topic == Scenario && query.measured);
    needs_any.then(|| Some(Period::of(&of_gpus(books, query), books, now).ok()?.window.start))?
}

pub fn figures(books: &Books, scope: &Scope, query: &Query, now: Second) -> Result<Efficiency, ReportError> {
    efficiency::efficiency(&Inquiry::new(books, scope, &of_gpus(books, query), now)?)
}

pub fn page(books: &Books, scope: &Scope, query: &Query, now: Second) -> Result<EfficiencyPage, ReportError> {
    let figures = figures(books, scope, &Query { rows: query.rows.or(Some(PAGE_ROWS)), ..query.clone() }, now)?;
    let dated = Query { filter: query.filter.clone(), ..of_gpus(books, query) };
    let inquiry = Inquiry::new(books, scope, &dated, now)?;
    Ok(EfficiencyPage {
        dates: dates(&inquiry, bins(&inquiry), None, None),
        is_measured: figures.is_measured(),
        html: document::efficiency_body(&figures, Some(query)).0,
    })
}

pub fn efficiency_document(books: &Books, scope: &Scope, query: &Query, now: Second) -> Result<Document, ReportError> {
    let own = scope_of_document(scope, query);
    let shown = Query { rows: query.rows.or(Some(DOCUMENT_ROWS)), ..of_gpus(books, query) };
    let inquiry = Inquiry::new(books, &own, &shown, now)?;
    let when = format!("{} ({})", inquiry.period.describe(inquiry.period.window), inquiry.period.zone.name());
    Ok(document::efficiency(&efficiency::efficiency(&inquiry)?, when, &query.filter))
}
