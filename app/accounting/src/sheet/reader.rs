//! Finds a sheet's delimiter and header, and goes through its rows.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::encoding::{BinaryFormat, decode};
use slicebook_model::text::{alphanumeric_lowercase, did_you_mean, excerpt, from_spreadsheet_text};

use super::cell::NumberFormat;
use super::row_limit::{ROW_BYTES_MAX, RowLimitedReader};
use super::{date, number};

/// The size limit of a sheet that is read whole, such as a price file.
pub const SHEET_BYTES_MAX: usize = 8 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for in this many lines, since a title may be above it.
const TITLE_LINES_MAX: usize = 30;
/// Columns for people, which are ignored. Any other unknown column is refused, since ignoring a
/// misspelled `region` would apply its rows to every region.
const REMARK_COLUMNS: [&str; 8] =
    ["note", "notes", "comment", "comments", "description", "remark", "remarks", "source"];
const FREE_TEXT_COLUMNS: [&str; 3] = ["name", "workload", "team"];
/// The date columns of the sheets that [`read`] is for.
const DATE_COLUMNS: [&str; 2] = ["from", "to"];

/// Why a file cannot be read as rows under a header.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SheetStructureError {
    #[error(
        "the sheet is larger than the limit of {} MiB. Keep only the rows that are needed.",
        .0 >> 20
    )]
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
        "line {line}: `{cell}` is under no column. If it is the end of a number with a decimal \
         comma, put the number in quotes."
    )]
    StrayCell { line: u64, cell: String },
}

/// All the rows of a small sheet.
pub struct ParsedSheet {
    /// Each row's line number, and its filled cells by the index of their column's name.
    pub lines: Vec<(u64, BTreeMap<usize, String>)>,
    pub number_format: NumberFormat,
}

/// Reads a small sheet whole. `names` are the columns that it may have, and `example` is a header
/// to show if it has none.
pub fn read(
    bytes: &[u8],
    names: &[&'static str],
    example: &'static str,
    is_number: impl Fn(&str) -> bool,
) -> Result<ParsedSheet, SheetStructureError> {
    let reader = SheetReader::open(bytes, SHEET_BYTES_MAX, names, example)?;
    let mut lines = Vec::new();
    reader.visit_rows(|line, cells| {
        let filled = cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        lines.push((line, filled.map(|(index, &cell)| (index, cell.to_owned())).collect()));
        Ok::<(), SheetStructureError>(())
    })?;
    let number_format = reader.number_format(is_number, |name| DATE_COLUMNS.contains(&name))?;
    Ok(ParsedSheet { lines, number_format })
}

/// How many of `names` are in the header of a file that begins with `bytes`.
pub fn count_known_columns(bytes: &[u8], names: &[&str]) -> usize {
    find_header(&decode(bytes), names).map_or(0, |header| header.known_columns)
}

/// Spreadsheets use semicolons exactly where the comma is the decimal mark.
pub(crate) fn usual_decimal_mark(delimiter: u8) -> char {
    if delimiter == b';' { ',' } else { '.' }
}

/// A sheet whose header has been found, and whose rows can be visited without being kept.
pub struct SheetReader<'a> {
    text: Cow<'a, str>,
    names: &'a [&'static str],
    delimiter: u8,
    header: csv::StringRecord,
    /// For each of the sheet's columns, its index in `names`. `None` for one that is ignored.
    name_indexes: Vec<Option<usize>>,
}

impl<'a> SheetReader<'a> {
    /// `names` are the columns that it may have, and `example` is a header to show if it has none.
    pub fn open(
        bytes: &'a [u8],
        bytes_max: usize,
        names: &'a [&'static str],
        example: &'static str,
    ) -> Result<Self, SheetStructureError> {
        if bytes.len() > bytes_max {
            return Err(SheetStructureError::TooLarge(bytes_max));
        }
        if BinaryFormat::sniff(bytes).is_some() {
            return Err(SheetStructureError::Packed);
        }
        let text = decode(bytes);
        let Some(FoundHeader { delimiter, row, .. }) = find_header(&text, names) else {
            return Err(SheetStructureError::NoHeader(example));
        };
        let name_indexes = name_indexes(&row, names)?;
        Ok(SheetReader { text, names, delimiter, header: row.cells, name_indexes })
    }

    /// Calls `visit` for each row that has a value, with its line number and a cell for each name.
    pub fn visit_rows<E: From<SheetStructureError>>(
        &self,
        mut visit: impl FnMut(u64, &[&str]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut is_below_header = false;
        for row in rows(&self.text, self.delimiter) {
            let SheetRow { line, cells } = row?;
            if cells == self.header {
                is_below_header = true;
            } else if is_below_header && !self.is_comment(&cells) {
                let values = self.values_by_name(line, &cells)?;
                if values.iter().any(|value| !value.is_empty()) {
                    visit(line, &values)?;
                }
            }
        }
        Ok(())
    }

    fn values_by_name<'r>(
        &self,
        line: u64,
        cells: &'r csv::StringRecord,
    ) -> Result<Vec<&'r str>, SheetStructureError> {
        let mut values = vec![""; self.names.len()];
        for (column, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            if self.header.get(column).is_none_or(str::is_empty) {
                return Err(SheetStructureError::StrayCell { line, cell: excerpt(cell) });
            }
            if let Some(index) = self.name_indexes[column] {
                values[index] = from_spreadsheet_text(cell);
            }
        }
        Ok(values)
    }

    /// A note or a name may well begin with `#`, as `#4711 contract` does. Any other first cell
    /// that does begins a comment.
    fn is_comment(&self, cells: &csv::StringRecord) -> bool {
        if !cells[0].starts_with('#') {
            return false;
        }
        let is_free_text = !self.header[0].is_empty()
            && self.name_indexes[0]
                .is_none_or(|index| FREE_TEXT_COLUMNS.contains(&self.names[index]));
        let is_full_row =
            cells.len() == self.header.len() && cells.iter().skip(1).any(|cell| !cell.is_empty());
        !(is_free_text && is_full_row)
    }

    /// What the cells agree on. `is_number` and `is_date` are asked about the names of columns.
    pub fn number_format(
        &self,
        is_number: impl Fn(&str) -> bool,
        is_date: impl Fn(&str) -> bool,
    ) -> Result<NumberFormat, SheetStructureError> {
        let indexes = 0..self.names.len();
        let numbers: Vec<usize> =
            indexes.clone().filter(|&index| is_number(self.names[index])).collect();
        let dates: Vec<usize> = indexes.filter(|&index| is_date(self.names[index])).collect();
        let mut decimal_marks = BTreeSet::new();
        let mut date_orders = BTreeSet::new();
        self.visit_rows(|_, cells| {
            for &index in &numbers {
                if cells[index].contains(['.', ',']) {
                    decimal_marks.extend(number::decimal_mark(cells[index]));
                }
            }
            for &index in &dates {
                date_orders.extend(date::day_first(cells[index]));
            }
            Ok(())
        })?;
        Ok(NumberFormat {
            decimal_mark: only_member(decimal_marks),
            day_first: only_member(date_orders),
            usual_mark: Some(usual_decimal_mark(self.delimiter)),
        })
    }
}

fn only_member<T: Ord>(mut set: BTreeSet<T>) -> Option<T> {
    if set.len() == 1 { set.pop_first() } else { None }
}

struct SheetRow {
    line: u64,
    cells: csv::StringRecord,
}

/// The rows that are not blank. It must not be resumed after an error.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Result<SheetRow, SheetStructureError>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(RowLimitedReader::new(text.as_bytes()));
    std::iter::from_fn(move || {
        let mut cells = csv::StringRecord::new();
        while cells.as_slice().is_empty() {
            let line = reader.position().line();
            match reader.read_record(&mut cells) {
                Ok(true) => reader.get_mut().start_next_row(),
                Ok(false) => return None,
                // Flexible records from valid text can fail in no other way.
                Err(_) => return Some(Err(SheetStructureError::LongRow(line))),
            }
        }
        Some(Ok(SheetRow { line: line_number(text, &cells), cells }))
    })
}

/// The position that `csv` gives a record is that of any blank lines before it.
fn line_number(text: &str, record: &csv::StringRecord) -> u64 {
    let Some(position) = record.position() else { return 1 };
    let rest = &text.as_bytes()[position.byte() as usize..];
    let line_breaks = rest.iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
    position.line() + line_breaks.filter(|&&byte| byte == b'\n').count() as u64
}

/// The row near the top of a sheet that has the most known headings, under any delimiter.
pub(crate) struct FoundHeader {
    pub delimiter: u8,
    known_columns: usize,
    row: SheetRow,
}

/// `None` if no row has any of `names`. Of equally good ones, the first is taken.
pub(crate) fn find_header(text: &str, names: &[&str]) -> Option<FoundHeader> {
    let top = &text[..text.floor_char_boundary(ROW_BYTES_MAX)];
    let mut best: Option<FoundHeader> = None;
    for delimiter in DELIMITERS {
        let rows = rows(top, delimiter).map_while(Result::ok);
        for row in rows.filter(|row| !row.cells[0].starts_with('#')).take(TITLE_LINES_MAX) {
            let known_columns =
                row.cells.iter().filter_map(|heading| name_index(heading, names)).count();
            if known_columns > best.as_ref().map_or(0, |best| best.known_columns) {
                best = Some(FoundHeader { delimiter, known_columns, row });
            }
        }
    }
    best
}

/// Ignores case and punctuation.
fn name_index(heading: &str, names: &[&str]) -> Option<usize> {
    let heading = alphanumeric_lowercase(heading);
    names.iter().position(|name| alphanumeric_lowercase(name) == heading)
}

fn name_indexes(
    header: &SheetRow,
    names: &[&'static str],
) -> Result<Vec<Option<usize>>, SheetStructureError> {
    let line = header.line;
    let mut indexes = Vec::new();
    for heading in &header.cells {
        let is_ignored = heading.is_empty()
            || REMARK_COLUMNS.contains(&alphanumeric_lowercase(heading).as_str());
        match name_index(heading, names) {
            Some(index) if indexes.contains(&Some(index)) => {
                return Err(SheetStructureError::RepeatedColumn { line, name: names[index] });
            }
            None if !is_ignored => {
                let hint = did_you_mean(heading, names);
                return Err(SheetStructureError::UnknownColumn {
                    line,
                    name: excerpt(heading),
                    hint,
                });
            }
            index => indexes.push(index),
        }
    }
    Ok(indexes)
}
