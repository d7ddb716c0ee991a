//! Reads a bill's parts line by line, and keeps only the instances' hours.

use std::collections::BTreeMap;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::HashMap;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::format::{Field, Header, Line, all_headings};
use super::{Bill, COST_SCALE, Run};
use crate::sheet::{self, Habits};
use crate::text::{Text, excerpt, thousands};
use crate::time::{DAY, Second};

/// About 320 MB of memory: a month of 27,000 instances by the hour.
const INSTANCE_LINES_MAX: usize = 20_000_000;
const INSTANCES_MAX: usize = 2_000_000;
const BILLS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 512;
/// The header is looked for in this much, and no line may be longer.
const LINE_BYTES_MAX: usize = 1 << 20;
/// A month has 744 hours, so nearly every time has been read before.
const TIMES_KEPT_MAX: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum BillError {
    #[error("it is not a FOCUS export or an AWS Cost and Usage Report, in CSV, gzip or Parquet.")]
    NotABill,
    #[error("it lacks the columns {0}. Export it with them, and with resource ids.")]
    MissingColumns(String),
    #[error("row {row}: {cause}")]
    Row { row: u64, cause: String },
    #[error("it cannot be read: {0}. Download it again.")]
    Damaged(String),
    #[error("the bill has no line for an instance's hours. Export it with resource ids.")]
    NoInstances,
}

#[derive(Default)]
struct Gathered {
    currency: Text,
    lines: u64,
    invoiced: Decimal,
    /// Each line's start, end and cost.
    instances: HashMap<Text, Vec<(u32, u32, i64)>>,
}

#[derive(Default)]
pub struct BillReader {
    /// By account and the start of the billing period.
    bills: BTreeMap<(Text, Second), Gathered>,
    times: HashMap<Text, Second>,
    instance_lines: usize,
    instances: usize,
}

/// Fails once it has given more than a line may hold. An open quote would otherwise take in the whole file.
struct Rationed<R> {
    source: R,
    left: usize,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.left = self.left.checked_sub(count).ok_or_else(|| std::io::Error::other("a row is longer than 1 MiB"))?;
        Ok(count)
    }
}

impl BillReader {
    pub fn read_csv(&mut self, source: impl Read) -> Result<(), BillError> {
        let damaged = |error: &dyn std::fmt::Display| BillError::Damaged(error.to_string());
        let (mut text, mut head) =
            (DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source), Vec::new());
        text.by_ref().take(LINE_BYTES_MAX as u64 / 8).read_to_end(&mut head).map_err(|error| damaged(&error))?;
        let (_, delimiter, _) =
            sheet::header(&String::from_utf8_lossy(&head), &all_headings()).ok_or(BillError::NotABill)?;
        let habits = Habits { usual_mark: Some(if delimiter == b';' { ',' } else { '.' }), ..Habits::default() };
        let source = Rationed { source: head.as_slice().chain(text), left: LINE_BYTES_MAX };
        let mut reader =
            csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source);
        let (mut record, mut header, mut row) = (csv::ByteRecord::new(), None, 0);
        while reader.read_byte_record(&mut record).map_err(|error| damaged(&error))? {
            (reader.get_mut().left, row) = (LINE_BYTES_MAX, row + 1);
            let cell = |place: usize| record.get(place).and_then(|cell| str::from_utf8(cell).ok()).unwrap_or_default();
            match &header {
                _ if record.as_slice().trim_ascii().is_empty() => {}
                None => match Header::of((0..record.len()).map(cell)) {
                    Err(BillError::NotABill) => {}
                    found => header = Some((found?, record.len())),
                },
                Some((_, width))
                    if record.len() < *width || record.iter().skip(*width).any(|cell| !cell.is_empty()) =>
                {
                    let cause =
                        format!("it has {} cells, and the header {width}. The file may be cut short.", record.len());
                    return Err(BillError::Row { row, cause });
                }
                Some((header, _)) => self.add(row, &Line::new(header, habits, cell))?,
            }
        }
        header.map(drop).ok_or(BillError::NotABill)
    }

    /// One row of a file whose cells are not text, written out with decimal points and RFC 3339 times.
    pub fn read_row<'a>(
        &mut self,
        row: u64,
        header: &'a Header,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<(), BillError> {
        self.add(row, &Line::new(header, Habits::OF_FORMS, cell))
    }

    fn add(&mut self, row: u64, line: &Line) -> Result<(), BillError> {
        if line.repeats_the_header() {
            Ok(())
        } else {
            self.gather(line).map_err(|cause| BillError::Row { row, cause })
        }
    }

    fn time(&mut self, line: &Line, field: Field) -> Result<Second, String> {
        let text = line.text(field);
        if let Some(&time) = self.times.get(text) {
            return Ok(time);
        }
        let time = sheet::instant(text, line.habits).map_err(|error| line.fault(field, error))?;
        if self.times.len() < TIMES_KEPT_MAX {
            self.times.insert(text.into(), time);
        }
        Ok(time)
    }

    fn gather(&mut self, line: &Line) -> Result<(), String> {
        let (account, currency) = (line.text(Field::Account), line.text(Field::Currency));
        if !sheet::is_currency_code(currency) {
            return Err(line.fault(Field::Currency, format_args!("`{}` is not a currency code.", excerpt(currency))));
        }
        if !(1..=NAME_BYTES_MAX).contains(&account.len()) {
            return Err(line.fault(Field::Account, "it must have 1 to 512 bytes."));
        }
        let (period, hours) = (self.time(line, Field::Period)?, line.instance_hours()?);
        let span = match hours {
            Some(_) => [self.time(line, Field::Start)?, self.time(line, Field::End)?],
            None => [0, 1],
        };
        if !(1..=366 * DAY).contains(&(span[1] - span[0])) {
            return Err(line.fault(Field::End, "it must be after the start, by at most a year."));
        }
        let bill = self
            .bills
            .entry((account.into(), period))
            .or_insert_with(|| Gathered { currency: currency.to_uppercase().into(), ..Gathered::default() });
        if !bill.currency.eq_ignore_ascii_case(currency) {
            return Err(
                line.fault(Field::Currency, format_args!("earlier lines of this bill are in {}.", bill.currency))
            );
        }
        (bill.lines, bill.invoiced) = (bill.lines + 1, bill.invoiced + line.invoiced()?);
        if let Some((instance, cost)) = hours.filter(|(instance, _)| instance.len() <= NAME_BYTES_MAX) {
            let cost = (cost * Decimal::from(10_i64.pow(COST_SCALE))).round().to_i64().expect("amounts are limited");
            let lines = bill.instances.entry(instance).or_default();
            self.instances += usize::from(lines.is_empty());
            self.instance_lines += 1;
            lines.push((span[0] as u32, span[1] as u32, cost));
        }
        let limits = [
            (self.instance_lines, INSTANCE_LINES_MAX, "lines for instances' hours"),
            (self.instances, INSTANCES_MAX, "instances"),
            (self.bills.len(), BILLS_MAX, "accounts and periods"),
        ];
        limits.into_iter().find(|(count, most, _)| count > most).map_or(Ok(()), |(_, most, what)| {
            Err(format!(
                "there are more than {} {what}. Export only the GPU accounts, a month at a time.",
                thousands(most as u128)
            ))
        })
    }

    pub fn finish(self) -> Result<Vec<Bill>, BillError> {
        let bill = |((account, period_start), Gathered { currency, lines, invoiced, instances })| {
            let instances = instances.into_iter().map(|(instance, lines)| (instance, runs(lines))).collect();
            Bill { account, period_start, currency, lines, invoiced: invoiced.normalize(), instances }
        };
        if self.instances == 0 { Err(BillError::NoInstances) } else { Ok(self.bills.into_iter().map(bill).collect()) }
    }
}

fn runs(mut lines: Vec<(u32, u32, i64)>) -> Vec<Run> {
    lines.sort_unstable();
    let mut runs: Vec<Run> = Vec::new();
    // A Savings Plan may cover a part of an hour, which then has two lines.
    for same in lines.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let (start, length, cost) =
            (same[0].0, same[0].1 - same[0].0, same.iter().map(|line| line.2).fold(0, i64::saturating_add));
        match runs.last_mut() {
            Some(last) if (last.span().end, last.1, last.3) == (start.into(), length, cost) => last.2 += 1,
            _ => runs.push(Run(start, length, 1, cost)),
        }
    }
    runs
}
