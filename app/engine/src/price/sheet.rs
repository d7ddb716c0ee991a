//! Price files, as spreadsheets really save them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::cell::{self, Habits};
use super::row::RowKey;
use super::{Column, Price, PriceRow, RowError, Selector};
use crate::gpu::squash;
use crate::text::{as_spreadsheet_text, excerpt, from_spreadsheet_text, hint};

pub const SHEET_BYTES_MAX: usize = 8 << 20;
/// The header is looked for in this many lines, below any title.
const TITLE_LINES_MAX: usize = 30;
/// Columns for people. Any other unknown one is refused: ignoring a misspelt `region` would widen its rows.
const REMARK_COLUMNS: [&str; 8] =
    ["note", "notes", "comment", "comments", "description", "remark", "remarks", "source"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SheetError {
    #[error("the price file is larger than the limit of {} MiB. Price by instance type rather than by node.", SHEET_BYTES_MAX >> 20)]
    TooLarge,
    #[error("this is a workbook or a compressed file. Save the sheet as CSV.")]
    Packed,
    #[error("no header was found. A price file is CSV with a header such as `instance_type,node_hourly`.")]
    NoHeader,
    #[error("line {line}: there is no column `{name}`. {hint}")]
    UnknownColumn { line: u64, name: String, hint: String },
    #[error("line {line}: the column `{name}` appears twice. Keep one.")]
    RepeatedColumn { line: u64, name: &'static str },
    #[error(
        "line {line}: `{cell}` is under no column. If it is the end of a number with a decimal comma, put the number in quotes."
    )]
    StrayCell { line: u64, cell: String },
    #[error("line {line}: {error}")]
    Row { line: u64, error: RowError },
    #[error(
        "line {line} contradicts line {earlier}: they are for the same nodes from the same time. Keep one, or give the newer a `from` date."
    )]
    Contradiction { line: u64, earlier: u64 },
    #[error(
        "line {line} looks like the total of the rows above, but would price every node. Remove it, or move it up if that is meant."
    )]
    Total { line: u64 },
}

pub fn is_sheet_name(name: &str) -> bool {
    [".csv", ".tsv"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// Whether a file is a price file, from its name and its first bytes. Excel saves "Unicode text" as `.txt`.
pub fn looks_like_sheet(name: &str, head: &[u8]) -> bool {
    is_sheet_name(name) || (name.to_lowercase().ends_with(".txt") && delimiter(&decode(head)).is_some())
}

fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(bytes, true);
    detector.guess(None, true).decode(bytes).0
}

fn column(heading: &str) -> Option<Column> {
    let heading = squash(heading);
    Column::ALL.into_iter().find(|column| squash(column.name()) == heading)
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

/// The delimiter that yields the most known headings, and the number of records above them.
fn delimiter(text: &str) -> Option<(u8, usize)> {
    let headers = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
        let known = move |(above, (_, record)): (usize, (u64, csv::StringRecord))| {
            (record.iter().filter_map(column).count(), delimiter, above)
        };
        records(text, delimiter).take(TITLE_LINES_MAX).enumerate().map(known)
    });
    let best = headers.filter(|&(known, ..)| known > 0).min_by_key(|&(known, ..)| std::cmp::Reverse(known));
    best.map(|(_, delimiter, above)| (delimiter, above))
}

pub fn read_sheet(bytes: &[u8]) -> Result<Vec<PriceRow>, SheetError> {
    match bytes {
        _ if bytes.len() > SHEET_BYTES_MAX => return Err(SheetError::TooLarge),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] | [0x1f, 0x8b, ..] => return Err(SheetError::Packed),
        _ => {}
    }
    let text = decode(bytes);
    let (delimiter, above) = delimiter(&text).ok_or(SheetError::NoHeader)?;
    let mut records = records(&text, delimiter).skip(above);
    let (header_line, header) = records.next().ok_or(SheetError::NoHeader)?;
    let columns = columns(header_line, &header)?;

    let mut lines = Vec::new();
    for (line, record) in records.filter(|(_, record)| *record != header) {
        let mut cells = BTreeMap::new();
        for (index, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            if header.get(index).is_none_or(str::is_empty) {
                return Err(SheetError::StrayCell { line, cell: excerpt(cell) });
            }
            cells.extend(columns[index].map(|column| (column, from_spreadsheet_text(cell).to_owned())));
        }
        lines.extend((!cells.is_empty()).then_some((line, cells)));
    }

    let all_cells = || lines.iter().flat_map(|(_, cells)| cells);
    let habits = Habits {
        decimal_mark: cell::unanimous(
            all_cells().filter(|(column, _)| column.is_number()).filter_map(|(_, cell)| cell::decimal_mark(cell)),
        ),
        day_first: cell::unanimous(
            all_cells().filter(|(column, _)| **column == Column::From).filter_map(|(_, cell)| cell::day_first(cell)),
        ),
        // Spreadsheets turn to semicolons exactly where the comma is the decimal mark.
        usual_mark: Some(if delimiter == b';' { ',' } else { '.' }),
    };
    let rows = lines.iter().map(|(line, cells)| match PriceRow::from_cells(cells, habits) {
        Ok(row) => Ok((*line, row)),
        Err(error) => Err(SheetError::Row { line: *line, error }),
    });
    let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
    total_line(&rows).map_or_else(|| without_repeats(rows), |line| Err(SheetError::Total { line }))
}

/// A sum without a caption would be the price of every node.
fn total_line(rows: &[(u64, PriceRow)]) -> Option<u64> {
    let ((line, last), above) = rows.split_last()?;
    let (column, amount) = last.price.filter(|_| last.selector == Selector::default() && last.from.is_none())?.cell();
    let parts: Vec<_> =
        above.iter().filter_map(|(_, row)| row.price).map(Price::cell).filter(|part| part.0 == column).collect();
    (parts.len() > 1 && !amount.is_zero() && amount == parts.iter().map(|part| part.1).sum()).then_some(*line)
}

fn columns(line: u64, header: &csv::StringRecord) -> Result<Vec<Option<Column>>, SheetError> {
    let mut columns = Vec::new();
    for heading in header {
        match column(heading) {
            Some(known) if columns.contains(&Some(known)) => {
                return Err(SheetError::RepeatedColumn { line, name: known.name() });
            }
            None if !heading.is_empty() && !REMARK_COLUMNS.contains(&squash(heading).as_str()) => {
                return Err(SheetError::UnknownColumn {
                    line,
                    name: excerpt(heading),
                    hint: hint(heading, &Column::NAMES),
                });
            }
            found => columns.push(found),
        }
    }
    Ok(columns)
}

/// Joins rows for the same nodes and time, unless they disagree.
fn without_repeats(rows: Vec<(u64, PriceRow)>) -> Result<Vec<PriceRow>, SheetError> {
    let mut by_key: BTreeMap<RowKey, (u64, PriceRow)> = BTreeMap::new();
    for (line, row) in rows {
        match by_key.entry(row.key()) {
            Entry::Vacant(place) => drop(place.insert((line, row))),
            Entry::Occupied(mut place) => {
                let (earlier, first) = place.get_mut();
                let prices_differ =
                    first.price.zip(row.price).is_some_and(|(a, b)| a != b || first.currency != row.currency);
                if prices_differ || first.gpus.zip(row.gpus).is_some_and(|(a, b)| a != b) {
                    return Err(SheetError::Contradiction { line, earlier: *earlier });
                }
                first.update(row);
            }
        }
    }
    Ok(by_key.into_values().map(|(_, row)| row).collect())
}

/// Rows as a price file that reads back the same.
pub fn write_sheet(rows: &[PriceRow]) -> String {
    let line = |row: &PriceRow| {
        let cells = row.cells();
        Column::ALL
            .map(|column| cells.get(&column).map(|cell| as_spreadsheet_text(cell).into_owned()).unwrap_or_default())
    };
    crate::text::to_csv([Column::NAMES.map(String::from)].into_iter().chain(rows.iter().map(line)))
}
