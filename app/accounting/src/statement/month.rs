//! Calendar months: which one a query means, and how they are named.

use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Span, Timestamp, Zone};

use crate::cost_model::CostModel;
use crate::report::{Bin, Query, RangePreset, ReportError, ReportPeriod};

pub fn month_error(cause: &str) -> ReportError {
    ReportError::Month(cause.into())
}

/// Such as "2026-11".
pub fn month_name(period: &ReportPeriod, time: Timestamp) -> Text {
    period.zone.format(time, "%Y-%m").into()
}

fn month_start(name: &str) -> Option<Timestamp> {
    Zone::UTC.parse(&format!("{name}-01")).ok()
}

/// "2026-12" for "2026-11".
pub fn month_after(name: &str) -> String {
    month_start(name).map(|start| Zone::UTC.format(start + 31 * DAY, "%Y-%m")).unwrap_or_default()
}

/// "November 2026" for "2026-11".
pub fn month_title(name: &str) -> String {
    month_start(name).map_or(name.into(), |start| Zone::UTC.format(start, "%B %Y"))
}

/// Whether a text is such as "November 2026".
pub fn is_month_title(text: &str) -> bool {
    jiff::civil::Date::strptime("%d %B %Y", format!("01 {text}")).is_ok()
}

/// The month that a query means, with its calendar. Without dates that is last month or, if last
/// month has no data, the latest that has.
pub fn calendar_month(
    model: &CostModel,
    query: &Query,
    now: Timestamp,
) -> Result<(ReportPeriod, Span), ReportError> {
    if model.is_snapshot() {
        return Err(month_error("a run rate has no months. Statements need history."));
    }
    if query.from.is_none() && query.to.is_none() && query.range.is_none() {
        let period = ReportPeriod::resolve(&query.over(RangePreset::LastMonth), model, now)?;
        let time = match model.observed_span() {
            Some(observed) if observed.overlap(period.window).is_none() => observed.end - 1,
            _ => period.window.start,
        };
        let month = period.bin_at(Bin::Month, time);
        return Ok((period, month));
    }
    let period = ReportPeriod::resolve(query, model, now)?;
    let month = period.bin_at(Bin::Month, period.window.start);
    if month != period.window && query.range != Some(RangePreset::MonthToDate) {
        return Err(month_error("a statement is for one calendar month, such as month=2026-11."));
    }
    Ok((period, month))
}
