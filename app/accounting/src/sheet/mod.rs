//! CSV as spreadsheets really save it.

mod cell;
mod row_limit;

use std::collections::{BTreeMap, BTreeSet};

pub use cell::{CellError, NumberFormat};
pub use cell::{
    CellUnit, currency_can_mean, day_and_month_in_some_order, day_first, decimal_mark,
    is_currency_code, money, number, number_with_unit, percent, timestamp,
};
pub(crate) use row_limit::{ROW_BYTES_MAX, RowLimitedReader};

use slicebook_model::text::{alphanumeric_lowercase, did_you_mean, excerpt, from_spreadsheet_text};

pub const SHEET_BYTES_MAX: usize = 8 << 20;
/// The header is looked for in this many lines, below any title.
const TITLE_LINES_MAX: usize = 30;
/// Columns for people. Any other unknown one is refused: ignoring a misspelt `region` would widen its rows.
const REMARK_COLUMNS: [&str; 8] =
    ["note", "notes", "comment", "comments", "description", "remark", "remarks", "source"];
const FREE_TEXT_COLUMNS: [&str; 3] = ["name", "workload", "team"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SheetStructureError {
    #[error("the sheet is larger than the limit of {} MiB. Keep only the rows that are needed.", .0 >> 20)]
    TooLarge(usize),
    #[error("line {0}: the row is longer than 1 MiB. Check the file's quotes and line breaks.")]
    LongRow(u64),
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

pub struct ParsedSheet {
    /// Each row's line number, and its cells by their column's place among the names.
    pub lines: Vec<(u64, BTreeMap<usize, String>)>,
    pub number_format: NumberFormat,
}

fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(bytes, true);
    detector.guess(None, true).decode(bytes).0
}

fn column(heading: &str, names: &[&str]) -> Option<usize> {
    let heading = alphanumeric_lowercase(heading);
    names.iter().position(|name| alphanumeric_lowercase(name) == heading)
}

type Record = (u64, csv::StringRecord);

/// The rows that hold anything, with their line numbers. It ends after a failure.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Record, SheetStructureError>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(RowLimitedReader::new(text.as_bytes()));
    std::iter::from_fn(move || {
        let mut record = csv::StringRecord::new();
        while record.as_slice().is_empty() {
            let line = reader.position().line();
            match reader.read_record(&mut record) {
                Ok(true) => reader.get_mut().renew(),
                Ok(false) => return None,
                // Flexible records from valid text can fail in no other way.
                Err(_) => return Some(Err(SheetStructureError::LongRow(line))),
            }
        }
        // A record's position is that of any blank lines before it.
        let (line, byte) = record
            .position()
            .map_or((1, 0), |position| (position.line(), position.byte() as usize));
        let blank = text.as_bytes()[byte..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
        Some(Ok((line + blank.filter(|&&byte| byte == b'\n').count() as u64, record)))
    })
}

/// The most known headings in any row near the top, the delimiter that yields them, and that row.
pub(crate) fn header(text: &str, names: &[&str]) -> Option<(usize, u8, Record)> {
    let top = &text[..text.floor_char_boundary(ROW_BYTES_MAX)];
    let headers = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
        let known = move |record: Record| {
            (
                record.1.iter().filter_map(|heading| column(heading, names)).count(),
                delimiter,
                record,
            )
        };
        let rows = records(top, delimiter)
            .map_while(Result::ok)
            .filter(|(_, record)| !record[0].starts_with('#'));
        rows.take(TITLE_LINES_MAX).map(known)
    });
    headers.filter(|&(known, ..)| known > 0).min_by_key(|&(known, ..)| std::cmp::Reverse(known))
}

pub fn count_known_columns(bytes: &[u8], names: &[&str]) -> usize {
    header(&decode(bytes), names).map_or(0, |(known, ..)| known)
}

/// A sheet whose header has been found, and whose lines can be gone through without being kept.
pub struct SheetReader<'a> {
    text: std::borrow::Cow<'a, str>,
    names: &'a [&'static str],
    delimiter: u8,
    header: csv::StringRecord,
    columns: Vec<Option<usize>>,
}

impl<'a> SheetReader<'a> {
    /// `example` is a header to show where there is none.
    pub fn open(
        bytes: &'a [u8],
        limit: usize,
        names: &'a [&'static str],
        example: &'static str,
    ) -> Result<Self, SheetStructureError> {
        match bytes {
            _ if bytes.len() > limit => return Err(SheetStructureError::TooLarge(limit)),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] | [0x1f, 0x8b, ..] => {
                return Err(SheetStructureError::Packed);
            }
            _ => {}
        }
        let text = decode(bytes);
        let (_, delimiter, (header_line, header)) =
            header(&text, names).ok_or(SheetStructureError::NoHeader(example))?;
        Ok(SheetReader {
            columns: columns(header_line, &header, names)?,
            text,
            names,
            delimiter,
            header,
        })
    }

    /// A note or a name may well begin with `#`, as `#4711 contract` does. Any other cell that does begins a comment.
    fn is_comment(&self, record: &csv::StringRecord) -> bool {
        let is_free_text =
            self.columns[0].is_none_or(|column| FREE_TEXT_COLUMNS.contains(&self.names[column]));
        let has_cells = || {
            record.len() == self.header.len() && record.iter().skip(1).any(|cell| !cell.is_empty())
        };
        record[0].starts_with('#') && !(is_free_text && !self.header[0].is_empty() && has_cells())
    }

    /// Each line that holds anything, with its number and a cell for each of the names.
    pub fn visit_rows<E: From<SheetStructureError>>(
        &self,
        mut visit: impl FnMut(u64, &[&str]) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_above = |record: &Result<Record, SheetStructureError>| matches!(record, Ok((_, own)) if *own != self.header);
        for record in records(&self.text, self.delimiter).skip_while(is_above) {
            let (line, record) = record?;
            if record == self.header || self.is_comment(&record) {
                continue;
            }
            let mut cells = vec![""; self.names.len()];
            for (index, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
                if self.header.get(index).is_none_or(str::is_empty) {
                    return Err(SheetStructureError::StrayCell { line, cell: excerpt(cell) }.into());
                }
                if let Some(column) = self.columns[index] {
                    cells[column] = from_spreadsheet_text(cell);
                }
            }
            if cells.iter().any(|cell| !cell.is_empty()) {
                visit(line, &cells)?;
            }
        }
        Ok(())
    }

    pub fn number_format(
        &self,
        is_number: impl Fn(&str) -> bool,
        is_date: impl Fn(&str) -> bool,
    ) -> Result<NumberFormat, SheetStructureError> {
        let kinds: Vec<[bool; 2]> =
            self.names.iter().map(|name| [is_number(name), is_date(name)]).collect();
        let mut marks = BTreeSet::new();
        let mut orders = BTreeSet::new();
        self.visit_rows(|_, cells| {
            for (cell, &[is_number, is_date]) in cells.iter().zip(&kinds) {
                marks.extend(
                    (is_number && cell.contains(['.', ',']))
                        .then(|| cell::decimal_mark(cell))
                        .flatten(),
                );
                orders.extend(is_date.then(|| cell::day_first(cell)).flatten());
            }
            Ok(())
        })?;
        Ok(NumberFormat {
            decimal_mark: cell::unanimous(marks.into_iter()),
            day_first: cell::unanimous(orders.into_iter()),
            // Spreadsheets turn to semicolons exactly where the comma is the decimal mark.
            usual_mark: Some(if self.delimiter == b';' { ',' } else { '.' }),
        })
    }
}

/// A small sheet, whole.
pub fn read(
    bytes: &[u8],
    names: &[&'static str],
    example: &'static str,
    is_number: impl Fn(&str) -> bool,
) -> Result<ParsedSheet, SheetStructureError> {
    let table = SheetReader::open(bytes, SHEET_BYTES_MAX, names, example)?;
    let mut lines = Vec::new();
    table.visit_rows(|line, cells| {
        let filled = cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        lines.push((line, filled.map(|(column, &cell)| (column, cell.to_owned())).collect()));
        Ok::<(), SheetStructureError>(())
    })?;
    Ok(ParsedSheet { lines, number_format: table.number_format(is_number, |name| name == "from")? })
}

fn columns(
    line: u64,
    header: &csv::StringRecord,
    names: &[&'static str],
) -> Result<Vec<Option<usize>>, SheetStructureError> {
    let mut columns = Vec::new();
    for heading in header {
        match column(heading, names) {
            Some(known) if columns.contains(&Some(known)) => {
                return Err(SheetStructureError::RepeatedColumn { line, name: names[known] });
            }
            None if !heading.is_empty()
                && !REMARK_COLUMNS.contains(&alphanumeric_lowercase(heading).as_str()) =>
            {
                return Err(SheetStructureError::UnknownColumn {
                    line,
                    name: excerpt(heading),
                    hint: did_you_mean(heading, names),
                });
            }
            found => columns.push(found),
        }
    }
    Ok(columns)
}
