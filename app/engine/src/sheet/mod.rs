//! CSV as spreadsheets really save it.

mod cell;

use std::collections::BTreeMap;

pub use cell::{CellError, Habits};
pub(crate) use cell::{instant, is_currency_code, number};

use crate::gpu::squash;
use crate::text::{excerpt, from_spreadsheet_text, hint};

pub const SHEET_BYTES_MAX: usize = 8 << 20;
/// The header is looked for in this many lines, below any title.
const TITLE_LINES_MAX: usize = 30;
/// Columns for people. Any other unknown one is refused: ignoring a misspelt `region` would widen its rows.
const REMARK_COLUMNS: [&str; 8] =
    ["note", "notes", "comment", "comments", "description", "remark", "remarks", "source"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ShapeError {
    #[error("the sheet is larger than the limit of {} MiB. Keep only the rows that are needed.", SHEET_BYTES_MAX >> 20)]
    TooLarge,
    #[error("this is a workbook or a compressed file. Save the sheet as CSV.")]
    Packed,
    #[error("no header was found. It should be CSV with a header such as `{0}`.")]
    NoHeader(&'static str),
    #[error("line {line}: there is no column `{name}`. {hint}")]
    UnknownColumn { line: u64, name: String, hint: String },
    #[error("line {line}: the column `{name}` appears twice. Keep one.")]
    RepeatedColumn { line: u64, name: &'static str },
    #[error(
        "line {line}: `{cell}` is under no column. If it is the end of a number with a decimal comma, put the number in quotes."
    )]
    StrayCell { line: u64, cell: String },
}

pub(crate) struct Sheet {
    /// Each row's line number, and its cells by their column's place among the names.
    pub lines: Vec<(u64, BTreeMap<usize, String>)>,
    pub habits: Habits,
}

fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(bytes, true);
    detector.guess(None, true).decode(bytes).0
}

fn column(heading: &str, names: &[&str]) -> Option<usize> {
    let heading = squash(heading);
    names.iter().position(|name| squash(name) == heading)
}

/// The rows that hold anything, with their line numbers.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    // Flexible records from valid text cannot fail.
    reader.into_records().flatten().filter(|record| !record.as_slice().is_empty() && !record[0].starts_with('#')).map(
        |record| {
            // A record's position is that of any blank lines before it.
            let (line, byte) = record.position().map_or((1, 0), |position| (position.line(), position.byte() as usize));
            let blank = text.as_bytes()[byte..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
            (line + blank.filter(|&&byte| byte == b'\n').count() as u64, record)
        },
    )
}

/// The most known headings in any row, the delimiter that yields them, and the number of records above.
pub(crate) fn header(text: &str, names: &[&str]) -> Option<(usize, u8, usize)> {
    let headers = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
        let known = move |(above, (_, record)): (usize, (u64, csv::StringRecord))| {
            (record.iter().filter_map(|heading| column(heading, names)).count(), delimiter, above)
        };
        records(text, delimiter).take(TITLE_LINES_MAX).enumerate().map(known)
    });
    headers.filter(|&(known, ..)| known > 0).min_by_key(|&(known, ..)| std::cmp::Reverse(known))
}

pub(crate) fn known_columns(bytes: &[u8], names: &[&str]) -> usize {
    header(&decode(bytes), names).map_or(0, |(known, ..)| known)
}

/// `example` is a header to show where there is none.
pub(crate) fn read(
    bytes: &[u8],
    names: &[&'static str],
    example: &'static str,
    is_number: impl Fn(&str) -> bool,
) -> Result<Sheet, ShapeError> {
    match bytes {
        _ if bytes.len() > SHEET_BYTES_MAX => return Err(ShapeError::TooLarge),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] | [0x1f, 0x8b, ..] => return Err(ShapeError::Packed),
        _ => {}
    }
    let text = decode(bytes);
    let (_, delimiter, above) = header(&text, names).ok_or(ShapeError::NoHeader(example))?;
    let mut records = records(&text, delimiter).skip(above);
    let (header_line, header) = records.next().ok_or(ShapeError::NoHeader(example))?;
    let columns = columns(header_line, &header, names)?;

    let mut lines = Vec::new();
    for (line, record) in records.filter(|(_, record)| *record != header) {
        let mut cells = BTreeMap::new();
        for (index, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            if header.get(index).is_none_or(str::is_empty) {
                return Err(ShapeError::StrayCell { line, cell: excerpt(cell) });
            }
            cells.extend(columns[index].map(|column| (column, from_spreadsheet_text(cell).to_owned())));
        }
        lines.extend((!cells.is_empty()).then_some((line, cells)));
    }

    let has_numbers: Vec<bool> = names.iter().map(|name| is_number(name)).collect();
    let all_cells = || lines.iter().flat_map(|(_, cells)| cells);
    let numbers = all_cells().filter(|(column, _)| has_numbers[**column]);
    let dates = all_cells().filter(|(column, _)| names[**column] == "from");
    let habits = Habits {
        decimal_mark: cell::unanimous(numbers.filter_map(|(_, cell)| cell::decimal_mark(cell))),
        day_first: cell::unanimous(dates.filter_map(|(_, cell)| cell::day_first(cell))),
        // Spreadsheets turn to semicolons exactly where the comma is the decimal mark.
        usual_mark: Some(if delimiter == b';' { ',' } else { '.' }),
    };
    Ok(Sheet { lines, habits })
}

fn columns(line: u64, header: &csv::StringRecord, names: &[&'static str]) -> Result<Vec<Option<usize>>, ShapeError> {
    let mut columns = Vec::new();
    for heading in header {
        match column(heading, names) {
            Some(known) if columns.contains(&Some(known)) => {
                return Err(ShapeError::RepeatedColumn { line, name: names[known] });
            }
            None if !heading.is_empty() && !REMARK_COLUMNS.contains(&squash(heading).as_str()) => {
                return Err(ShapeError::UnknownColumn { line, name: excerpt(heading), hint: hint(heading, names) });
            }
            found => columns.push(found),
        }
    }
    Ok(columns)
}
