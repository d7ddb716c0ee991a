//! Renders the page that a shared link shows, either frozen or live.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{RangePreset, Scope};
use slicebook_accounting::statement::is_month_title;
use slicebook_api::links::LinkSubject;
use slicebook_api::{
    ApiRequest, Endpoint, RequestUrl, efficiency_document, report_document, statement_document,
};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_planner::Scenario;
use slicebook_render::{Document, LinkCover};

use super::error::{HttpError, bad_request};
use super::extract::parse_address;

const LAST_MONTH: &str = "last month";

/// The request whose answer a link shows. A plan comes whole, and needs no data.
pub fn request_for(subject: &LinkSubject) -> Option<ApiRequest> {
    let (endpoint, query) = match subject {
        LinkSubject::Report(query) => (Endpoint::ReportHtml, query),
        LinkSubject::Efficiency(query) => (Endpoint::EfficiencyHtml, query),
        LinkSubject::Statement(query) => (Endpoint::StatementHtml, query),
        LinkSubject::Plan(_) => return None,
    };
    let address = parse_address(query).ok()?;
    Some(ApiRequest::from(&RequestUrl { endpoint, address }))
}

/// The document of a subject. Only admins make links, so its own filter is all that confines it.
pub fn document(
    cost_model: &CostModel,
    subject: &LinkSubject,
    now: Timestamp,
) -> Result<Document, HttpError> {
    let scope = &Scope::Everything;
    match subject {
        LinkSubject::Report(query) => {
            let address = &parse_address(query)?;
            report_document(cost_model, scope, &address.into(), now).map_err(bad_request)
        }
        LinkSubject::Efficiency(query) => {
            let address = &parse_address(query)?;
            efficiency_document(cost_model, scope, &address.into(), now).map_err(bad_request)
        }
        LinkSubject::Statement(query) => {
            let address = &parse_address(query)?;
            statement_document(cost_model, scope, &address.into(), now).map_err(bad_request)
        }
        LinkSubject::Plan(file) => {
            let scenario = Scenario::from_file(file.as_bytes()).map_err(bad_request)?;
            Ok(slicebook_render::plan(&scenario))
        }
    }
}

pub fn frozen_html(document: &Document, title: &str, expires: Option<Timestamp>) -> String {
    html(document, title, format!("Frozen on {}", format_day(crate::now())), expires)
}

pub fn live_html(document: &Document, title: &str, expires: Option<Timestamp>) -> String {
    // A statement's default title names its month, and must move on with the figures.
    let is_default_title = default_title_stem(title, document).is_some();
    let title = if is_default_title { &document.title } else { title };
    html(document, title, "Live: these figures follow the data".into(), expires)
}

fn html(
    document: &Document,
    title: &str,
    mut freshness: String,
    expires: Option<Timestamp>,
) -> String {
    if let Some(expires) = expires {
        freshness += &format!(". This link ends on {}", format_day(expires));
    }
    document.to_html(Some(LinkCover { title, freshness: &freshness }))
}

fn format_day(time: Timestamp) -> String {
    Zone::UTC.format(time, "%-d %b %Y")
}

/// The title under which a live link is listed. One to last month's statement says "last month" in
/// place of the month in which it was made.
pub fn live_title(
    title: &str,
    subject: &LinkSubject,
    document: &Document,
) -> Result<String, HttpError> {
    if let LinkSubject::Statement(query) = subject
        && parse_address(query)?.costs.range == Some(RangePreset::LastMonth)
        && let Some(stem) = default_title_stem(title, document)
    {
        return Ok(format!("{stem} for {LAST_MONTH}"));
    }
    Ok(title.to_owned())
}

/// What comes before " for MONTH", if `title` is the document's own but for the month.
fn default_title_stem<'a>(title: &'a str, document: &Document) -> Option<&'a str> {
    let (stem, month) = title.rsplit_once(" for ")?;
    let (document_stem, _) = document.title.rsplit_once(" for ")?;
    let is_month = month == LAST_MONTH || is_month_title(month);
    (is_month && stem == document_stem).then_some(stem)
}
