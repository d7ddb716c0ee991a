//! Reads numbers as spreadsheets write them, with either decimal mark, groups of digits and units.

use rust_decimal::Decimal;
use slicebook_model::text::{Text, excerpt};

use super::cell::{CellError, NumberFormat};

/// Signs and their codes. A sign that several currencies share stands for itself, until the row or
/// the reporting currency says which it is.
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

/// The currencies that are written with `$`.
const DOLLARS: [&str; 12] =
    ["USD", "AUD", "CAD", "HKD", "NZD", "SGD", "TWD", "MXN", "ARS", "CLP", "COP", "UYU"];

/// What is written beside a number.
#[derive(Clone, Debug, PartialEq)]
pub enum CellUnit {
    Percent,
    /// A code, or `$` or `¥`.
    Currency(Text),
}

/// A number without a unit.
pub fn number(cell: &str, format: NumberFormat) -> Result<Decimal, CellError> {
    match number_with_unit(cell, format)? {
        (value, None) => Ok(value),
        _ => Err(CellError::WrongUnit(excerpt(cell), "a plain number")),
    }
}

/// A number of percent, with or without the sign.
pub fn percent(cell: &str, format: NumberFormat) -> Result<Decimal, CellError> {
    match number_with_unit(cell, format)? {
        (value, None | Some(CellUnit::Percent)) => Ok(value),
        _ => Err(CellError::WrongUnit(excerpt(cell), "a percentage")),
    }
}

/// An amount, and any currency that is written with it.
pub fn money(cell: &str, format: NumberFormat) -> Result<(Decimal, Option<Text>), CellError> {
    match number_with_unit(cell, format)? {
        (value, None) => Ok((value, None)),
        (value, Some(CellUnit::Currency(currency))) => Ok((value, Some(currency))),
        (_, Some(CellUnit::Percent)) => {
            Err(CellError::WrongUnit(excerpt(cell), "an amount of money"))
        }
    }
}

/// A number, and any unit that is written with it.
pub fn number_with_unit(
    cell: &str,
    format: NumberFormat,
) -> Result<(Decimal, Option<CellUnit>), CellError> {
    let (digits, unit) = split_unit(cell);
    let mark = match digits.chars().rfind(|&character| is_mark(character)) {
        None => '.',
        Some(written) => match decimal_mark(cell).or(format.decimal_mark) {
            Some(proven) => proven,
            None if format.usual_mark == Some(written) => written,
            None => return Err(CellError::AmbiguousNumber(excerpt(cell))),
        },
    };
    let group_mark = other_mark(mark);
    let integer_part = digits.split(mark).next().unwrap_or_default();
    // `1.2.3` is a typing error, not a grouped number. The last group has three digits in India
    // too.
    if integer_part.rsplit_once(group_mark).is_some_and(|(_, group)| group.len() != 3) {
        return Err(CellError::NotANumber(excerpt(cell)));
    }
    let plain = digits.replace(group_mark, "").replace(mark, ".");
    match plain.parse::<Decimal>().or_else(|_| Decimal::from_scientific(&plain)) {
        Ok(value) => Ok((value.normalize(), unit)),
        Err(_) => Err(CellError::NotANumber(excerpt(cell))),
    }
}

/// The decimal mark that a cell proves, if it does.
pub(crate) fn decimal_mark(cell: &str) -> Option<char> {
    let (digits, _) = split_unit(cell);
    let last_mark = digits.chars().rfind(|&character| is_mark(character))?;
    let (before, after) = digits.rsplit_once(last_mark)?;
    // A number has only one decimal mark.
    if before.contains(last_mark) {
        return Some(other_mark(last_mark));
    }
    let could_be_thousands = after.len() == 3
        && (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && !before.contains(other_mark(last_mark));
    if could_be_thousands { None } else { Some(last_mark) }
}

pub(crate) fn is_currency_code(text: &str) -> bool {
    text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Whether a currency as [`money`] gives it can be the one of `code`.
pub(crate) fn currency_can_mean(written: &str, code: &str) -> bool {
    match written {
        "$" => DOLLARS.contains(&code),
        "¥" => ["JPY", "CNY"].contains(&code),
        _ => written == code,
    }
}

fn is_mark(character: char) -> bool {
    matches!(character, '.' | ',')
}

fn other_mark(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn is_part_of_number(character: char) -> bool {
    character.is_ascii_digit() || is_mark(character) || matches!(character, '-' | '+')
}

/// A cell's digits and marks, and its unit. A cell with any other text is returned whole.
fn split_unit(cell: &str) -> (String, Option<CellUnit>) {
    let (Some(first), Some(last)) = (cell.find(is_part_of_number), cell.rfind(is_part_of_number))
    else {
        return (cell.into(), None);
    };
    let unit_text = format!("{}{}", cell[..first].trim(), cell[last + 1..].trim());
    let unit = parse_unit(&unit_text);
    if unit.is_none() && !unit_text.is_empty() {
        return (cell.into(), None);
    }
    let mut digits = cell[first..=last].to_owned();
    // Spaces and apostrophes only ever group digits.
    digits.retain(|character| !character.is_whitespace() && !matches!(character, '\'' | '’'));
    (digits, unit)
}

fn parse_unit(text: &str) -> Option<CellUnit> {
    if let Some(&(_, code)) = CURRENCY_SIGNS.iter().find(|&&(sign, _)| sign == text) {
        Some(CellUnit::Currency(code.into()))
    } else if is_currency_code(text) {
        Some(CellUnit::Currency(text.to_uppercase().into()))
    } else if text == "%" {
        Some(CellUnit::Percent)
    } else {
        None
    }
}
