//! Reads dates and times as spreadsheets write them.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime, Time};
use slicebook_model::text::excerpt;
use slicebook_model::time::{DAY, Span, Timestamp, Zone};

use super::cell::{CellError, NumberFormat};

/// The years 2000 to 2099 in Excel's count of days, which a date becomes when it loses its format.
const EXCEL_DAYS: RangeInclusive<i64> = 36_526..=73_050;
const EXCEL_DAY_OF_UNIX_EPOCH: i64 = 25_569;

const DAY_FIRST_PATTERNS: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST_PATTERNS: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const UNAMBIGUOUS_PATTERNS: [&str; 11] = [
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
];
const TIME_PATTERNS: [&str; 4] = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// The first two numbers of a date such as `02/11/2026`, which are day and month in either order.
pub(crate) fn leading_day_and_month(cell: &str) -> Option<(u8, u8)> {
    let mut parts = cell.split(['/', '-']);
    let first = parts.next()?;
    let second = parts.next()?;
    if first.len() > 2 || second.len() > 2 {
        return None;
    }
    Some((first.parse().ok()?, second.parse().ok()?))
}

/// Whether a date's day comes before its month, if the date proves either.
pub(crate) fn day_first(cell: &str) -> Option<bool> {
    match leading_day_and_month(cell)? {
        (13.., ..=12) => Some(true),
        (..=12, 13..) => Some(false),
        _ => None,
    }
}

/// A date or a time, in `zone` unless it has an offset.
pub fn timestamp(cell: &str, format: NumberFormat, zone: &Zone) -> Result<Timestamp, CellError> {
    let zone = if cell.ends_with("UTC") { &Zone::UTC } else { zone };
    let time = earliest_timestamp(cell, format, zone)?;
    if cell.contains(':') && zone.is_repeated(time) {
        // A time with an offset means the same in every zone.
        let has_offset = earliest_timestamp(cell, format, &Zone::UTC) == Ok(time);
        if !has_offset {
            return Err(CellError::RepeatedTime(excerpt(cell)));
        }
    }
    Ok(time)
}

/// A local time that came twice, when the clocks went back, is read as the first.
fn earliest_timestamp(
    cell: &str,
    format: NumberFormat,
    zone: &Zone,
) -> Result<Timestamp, CellError> {
    if let Ok(day) = cell.parse::<i64>()
        && EXCEL_DAYS.contains(&day)
    {
        let date = Zone::UTC.local((day - EXCEL_DAY_OF_UNIX_EPOCH) * DAY).date();
        return Ok(zone.midnight(date));
    }
    if let Ok(time) = zone.parse(cell) {
        return Ok(time);
    }
    let patterns = numeric_patterns(cell, format)?.iter().chain(&UNAMBIGUOUS_PATTERNS);
    let (date, time) = split_time(cell).ok_or_else(|| CellError::NotADate(excerpt(cell)))?;
    for year in ["%Y", "%y"] {
        for pattern in patterns.clone() {
            let Ok(date) = Date::strptime(pattern.replace("%Y", year), date) else { continue };
            let timestamp = zone.instant(DateTime::from_parts(date, time));
            if Span::ALWAYS.contains(timestamp) {
                return Ok(timestamp);
            }
        }
    }
    Err(CellError::NotADate(excerpt(cell)))
}

/// The patterns for a date that begins with its day and month in numbers.
fn numeric_patterns(
    cell: &str,
    format: NumberFormat,
) -> Result<&'static [&'static str], CellError> {
    let Some((first, second)) = leading_day_and_month(cell) else { return Ok(&[]) };
    match day_first(cell).or(format.day_first) {
        None if first != second => Err(CellError::AmbiguousDate(excerpt(cell))),
        None | Some(true) => Ok(&DAY_FIRST_PATTERNS),
        Some(false) => Ok(&MONTH_FIRST_PATTERNS),
    }
}

/// A cell's date as text, and its time of day, which is midnight if it has none.
fn split_time(cell: &str) -> Option<(&str, Time)> {
    let Some(colon) = cell.find(':') else { return Some((cell, Time::midnight())) };
    let separator = cell[..colon].rfind([' ', 'T'])?;
    let date = cell[..separator].trim_end_matches(',');
    let time = cell[separator + 1..].trim_end_matches("UTC").trim();
    let time = TIME_PATTERNS.iter().find_map(|pattern| Time::strptime(pattern, time).ok())?;
    Some((date, time))
}
