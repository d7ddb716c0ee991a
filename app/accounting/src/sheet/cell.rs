//! Numbers and dates as spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};
use rust_decimal::Decimal;

use slicebook_model::text::{Text, excerpt};
use slicebook_model::time::{DAY, Span, Timestamp, Zone};

/// A sign that several currencies share stands for itself, until the row or the books say which it is.
const CURRENCY_SIGNS: [(&str, &str); 8] = [
    ("US$", "USD"),
    ("€", "EUR"),
    ("£", "GBP"),
    ("₹", "INR"),
    ("₩", "KRW"),
    ("$", "$"),
    ("¥", "¥"),
    ("￥", "¥"),
];

/// Those that are written with `$`.
const DOLLARS: [&str; 12] =
    ["USD", "AUD", "CAD", "HKD", "NZD", "SGD", "TWD", "MXN", "ARS", "CLP", "COP", "UYU"];

/// What is written with a number.
#[derive(Clone, Debug, PartialEq)]
pub enum CellUnit {
    Percent,
    /// A code, or `$` or `¥`.
    Currency(Text),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CellError {
    #[error("`{0}` is not a number. Write one such as 2.80 or 2,80.")]
    NotANumber(String),
    #[error(
        "`{0}` could be a decimal or thousands. Add a zero for a decimal, or drop the mark for thousands."
    )]
    AmbiguousNumber(String),
    #[error("`{0}` is not {1}.")]
    WrongUnit(String, &'static str),
    #[error("`{0}` is not a date. Write it as 2026-11-02, or 2026-11-02T12:00:00Z.")]
    NotADate(String),
    #[error(
        "`{0}` could be day first or month first. Write it as year-month-day, such as 2026-11-02."
    )]
    AmbiguousDate(String),
    #[error(
        "`{0}` came twice, when the clocks went back. Write times with their offset, or in UTC."
    )]
    RepeatedTime(String),
}

/// A sheet's habits, as far as its unambiguous cells show them.
#[derive(Clone, Copy, Debug, Default)]
pub struct NumberFormat {
    pub decimal_mark: Option<char>,
    pub day_first: Option<bool>,
    /// The mark that is decimal in a cell such as `1.234` when no other cell settles it.
    pub usual_mark: Option<char>,
}

impl NumberFormat {
    pub const OF_FORMS: NumberFormat =
        NumberFormat { decimal_mark: None, day_first: None, usual_mark: Some('.') };
}

/// The one answer that all the cells with an opinion give.
pub fn unanimous<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    opinions.next().filter(|first| opinions.all(|other| other == *first))
}

/// A cell's digits and marks, and its unit.
fn split_unit(cell: &str) -> (String, Option<CellUnit>) {
    let in_number = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',' | '-' | '+');
    let (Some(start), Some(end)) = (cell.find(in_number), cell.rfind(in_number)) else {
        return (cell.into(), None);
    };
    let around = format!("{}{}", cell[..start].trim(), cell[end + 1..].trim());
    let unit = match CURRENCY_SIGNS.iter().find(|(sign, _)| *sign == around) {
        Some((_, code)) => Some(CellUnit::Currency(Text::from(*code))),
        None if is_currency_code(&around) => Some(CellUnit::Currency(around.to_uppercase().into())),
        None if around == "%" => Some(CellUnit::Percent),
        None if around.is_empty() => None,
        None => return (cell.into(), None),
    };
    let digits: String = cell[start..=end]
        .chars()
        .filter(|c| !c.is_whitespace() && !matches!(c, '\'' | '’'))
        .collect();
    (digits, unit)
}

pub fn is_currency_code(text: &str) -> bool {
    text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The decimal mark that a cell proves, if it does.
pub fn decimal_mark(cell: &str) -> Option<char> {
    let (digits, _) = split_unit(cell);
    let last = digits.rfind(['.', ','])?;
    let whole = &digits[..last];
    let mark = char::from(digits.as_bytes()[last]);
    let fraction = &digits[last + 1..];
    if whole.contains(mark) {
        return Some(other_mark(mark));
    }
    let could_be_thousands = fraction.len() == 3
        && (1..=3).contains(&whole.len())
        && !whole.starts_with('0')
        && !whole.contains(other_mark(mark));
    (!could_be_thousands).then_some(mark)
}

fn other_mark(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// A number without a unit.
pub fn number(cell: &str, habits: NumberFormat) -> Result<Decimal, CellError> {
    match number_with_unit(cell, habits)? {
        (value, None) => Ok(value),
        _ => Err(CellError::WrongUnit(excerpt(cell), "a plain number")),
    }
}

/// So many hundredths, with or without the sign.
pub fn percent(cell: &str, habits: NumberFormat) -> Result<Decimal, CellError> {
    match number_with_unit(cell, habits)? {
        (value, None | Some(CellUnit::Percent)) => Ok(value),
        _ => Err(CellError::WrongUnit(excerpt(cell), "a percentage")),
    }
}

/// An amount, and the currency written with it.
pub fn money(cell: &str, habits: NumberFormat) -> Result<(Decimal, Option<Text>), CellError> {
    match number_with_unit(cell, habits)? {
        (value, None) => Ok((value, None)),
        (value, Some(CellUnit::Currency(currency))) => Ok((value, Some(currency))),
        (_, Some(CellUnit::Percent)) => {
            Err(CellError::WrongUnit(excerpt(cell), "an amount of money"))
        }
    }
}

/// Whether a currency as [`money`] gives it can be the one of this code.
pub fn currency_can_mean(written: &str, code: &str) -> bool {
    match written {
        "$" => DOLLARS.contains(&code),
        "¥" => ["JPY", "CNY"].contains(&code),
        _ => written == code,
    }
}

pub fn number_with_unit(
    cell: &str,
    habits: NumberFormat,
) -> Result<(Decimal, Option<CellUnit>), CellError> {
    let (digits, unit) = split_unit(cell);
    let unreadable = || CellError::NotANumber(excerpt(cell));
    let mark = match (
        digits.chars().rfind(|c| matches!(c, '.' | ',')),
        decimal_mark(cell).or(habits.decimal_mark),
    ) {
        (None, _) => '.',
        (_, Some(mark)) => mark,
        (written, None) => written
            .filter(|_| written == habits.usual_mark)
            .ok_or_else(|| CellError::AmbiguousNumber(excerpt(cell)))?,
    };
    let whole = digits.split(mark).next().unwrap_or_default();
    // `1.2.3` is a slip, not twelve and a bit in groups. The last group has three digits in India too.
    if whole.rsplit_once(other_mark(mark)).is_some_and(|(_, group)| group.len() != 3) {
        return Err(unreadable());
    }
    let plain = digits.replace(other_mark(mark), "").replace(mark, ".");
    let value = plain
        .parse::<Decimal>()
        .or_else(|_| Decimal::from_scientific(&plain))
        .map_err(|_| unreadable())?;
    Ok((value.normalize(), unit))
}

/// The first two numbers of a date such as `02/11/2026`.
pub fn day_and_month_in_some_order(cell: &str) -> Option<(u8, u8)> {
    let mut parts =
        cell.split(['/', '-']).map(|part| part.parse().ok().filter(|_| part.len() <= 2));
    parts.next()?.zip(parts.next()?)
}

/// Whether a date proves that its day comes first.
pub fn day_first(cell: &str) -> Option<bool> {
    day_and_month_in_some_order(cell)
        .filter(|(a, b)| (*a > 12) != (*b > 12))
        .map(|(first, _)| first > 12)
}

/// A date or time, in `zone` unless it has an offset.
pub fn timestamp(cell: &str, habits: NumberFormat, zone: &Zone) -> Result<Timestamp, CellError> {
    let zone = if cell.ends_with("UTC") { &Zone::UTC } else { zone };
    let time = first_instant(cell, habits, zone)?;
    // A time with an offset means the same in every zone.
    if cell.contains(':')
        && zone.is_repeated(time)
        && first_instant(cell, habits, &Zone::UTC) != Ok(time)
    {
        return Err(CellError::RepeatedTime(excerpt(cell)));
    }
    Ok(time)
}

fn first_instant(cell: &str, habits: NumberFormat, zone: &Zone) -> Result<Timestamp, CellError> {
    // Excel's count of days, which a date becomes when its cell loses its format.
    if let Ok(serial @ 36_526..=73_050) = cell.parse::<i64>() {
        return Ok(zone.midnight(Zone::UTC.local((serial - 25_569) * DAY).date()));
    }
    if let Ok(time) = zone.parse(cell) {
        return Ok(time);
    }
    let numeric: &[&str] =
        match (day_and_month_in_some_order(cell), day_first(cell).or(habits.day_first)) {
            (None, _) => &[],
            (Some((a, b)), None) if a != b => return Err(CellError::AmbiguousDate(excerpt(cell))),
            (_, Some(false)) => &["%m/%d/%Y", "%m-%d-%Y"],
            _ => &["%d/%m/%Y", "%d-%m-%Y"],
        };
    const PLAIN: [&str; 11] = [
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
    let (date, time) = split_time(cell).ok_or_else(|| CellError::NotADate(excerpt(cell)))?;
    let read = |pattern: &str| {
        let local = DateTime::from_parts(Date::strptime(pattern, date).ok()?, time);
        Some(zone.instant(local)).filter(|&time| Span::ALWAYS.contains(time))
    };
    let patterns = || numeric.iter().chain(&PLAIN);
    let found = patterns()
        .find_map(|pattern| read(pattern))
        .or_else(|| patterns().find_map(|pattern| read(&pattern.replace("%Y", "%y"))));
    found.ok_or_else(|| CellError::NotADate(excerpt(cell)))
}

fn split_time(cell: &str) -> Option<(&str, Time)> {
    let Some(colon) = cell.find(':') else { return Some((cell, Time::midnight())) };
    let (date, time) = cell.split_at(cell[..colon].rfind([' ', 'T'])?);
    let time = time[1..].trim_end_matches("UTC").trim();
    let read = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
        .iter()
        .find_map(|pattern| Time::strptime(pattern, time).ok());
    Some((date.trim_end_matches(','), read?))
}
