//! Reads the files of a bill line by line, and keeps only the instances' hours.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Read};
use std::ops::ControlFlow;

use foldhash::HashMap;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use slicebook_model::encoding::decoding_reader;
use slicebook_model::text::{Text, excerpt, thousands};
use slicebook_model::time::{DAY, Span, Timestamp, Zone};

use super::cloud_bill::{COST_DECIMALS, CloudBill, LineRun, UnassignedCost, cost_to_decimal};
use super::columns::{BillField, BillHeader, known_headings};
use super::error::BillError;
use super::line::{BillLine, LineMeaning};
use crate::sheet::{self, NumberFormat, RowLimitedReader};

/// About 640 MB of memory: a month of 27,000 instances by the hour.
const INSTANCE_LINES_MAX: usize = 20_000_000;
const INSTANCES_MAX: usize = 2_000_000;
const BILLS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 512;
/// The header is looked for in this much of a file.
const HEAD_BYTES: u64 = 128 << 10;
/// A month has 744 hours, so nearly every time has been parsed before.
const CACHED_TIMES_MAX: usize = 10_000;

/// Collects the lines of one or more files, called parts, into bills.
#[derive(Default)]
pub struct BillReader {
    /// By account and the start of the billing period.
    bills: BTreeMap<(Text, Timestamp), PartialBill>,
    parsed_times: HashMap<Text, Timestamp>,
    instance_line_count: usize,
    instance_count: usize,
    /// Counted from 1.
    current_part: u32,
}

/// A [`CloudBill`] while its lines are being read.
#[derive(Default)]
struct PartialBill {
    currency: Text,
    lines: u64,
    invoiced: Decimal,
    unassigned: BTreeMap<UnassignedCost, Decimal>,
    instances: HashMap<Text, Vec<InstanceLine>>,
}

/// One line for an instance's hours.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InstanceLine {
    start: u32,
    end: u32,
    /// The bill shows the hours as free, and `cost` is their list cost.
    is_covered: bool,
    cost: i128,
    part: u32,
}

impl BillReader {
    /// Call it before each file.
    pub fn begin_part(&mut self) {
        self.current_part += 1;
    }

    /// Reads a CSV file twice, and calls `open` each time to get it from its start.
    ///
    /// The cell that shows how to read `983.125` or `02/11/2026` can be far below them, so the
    /// first pass reads up to there. That is mostly one line.
    pub fn read_csv<R: Read>(
        &mut self,
        mut open: impl FnMut() -> io::Result<R>,
    ) -> Result<(), BillError> {
        let mut format = NumberFormat::default();
        visit_csv_lines(open().map_err(damaged)?, format, |_, line| {
            let is_known = line.refine_format(&mut format);
            Ok(if is_known { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        // The same text can be another day in a part that has another format.
        self.parsed_times.clear();
        visit_csv_lines(open().map_err(damaged)?, format, |row, line| {
            self.add_line(row, line)?;
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Reads one row of a typed file, such as Parquet. `cell` gives the column of an index as text,
    /// with decimal points and RFC 3339 times.
    pub fn read_row<'a>(
        &mut self,
        row: u64,
        header: &'a BillHeader,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<(), BillError> {
        self.add_line(row, &BillLine::new(header, NumberFormat::OF_FORMS, cell))
    }

    /// One bill for each account and billing period.
    pub fn finish(mut self) -> Result<Vec<CloudBill>, BillError> {
        for lines in self.bills.values_mut().flat_map(|bill| bill.instances.values_mut()) {
            lines.sort_unstable();
        }
        if let Some(part) = self.repeated_part() {
            return Err(BillError::RepeatedPart(part));
        }
        if self.instance_count == 0 {
            return Err(BillError::NoInstances);
        }
        let bills = self.bills.into_iter();
        Ok(bills
            .map(|((account, period_start), bill)| bill.finish(account, period_start))
            .collect())
    }

    fn add_line(&mut self, row: u64, line: &BillLine) -> Result<(), BillError> {
        if line.repeats_the_header() {
            return Ok(());
        }
        let at_row = |cause| BillError::Row { row, cause };
        self.add_to_its_bill(line).map_err(at_row)?;
        self.check_limits().map_err(at_row)
    }

    fn add_to_its_bill(&mut self, line: &BillLine) -> Result<(), String> {
        let account = line.text(BillField::Account);
        let currency = line.text(BillField::Currency);
        if !sheet::is_currency_code(currency) {
            let cause = format!("`{}` is not a currency code.", excerpt(currency));
            return Err(line.error(BillField::Currency, cause));
        }
        if !(1..=NAME_BYTES_MAX).contains(&account.len()) {
            return Err(line.error(BillField::Account, "it must have 1 to 512 bytes."));
        }
        let period_start = self.time(line, BillField::Period)?;
        let meaning = line.meaning()?;
        let span = match meaning {
            LineMeaning::Hours(_) => Some(self.charge_period(line)?),
            LineMeaning::Unassigned(..) | LineMeaning::Other => None,
        };

        let bill = self.bills.entry((account.into(), period_start)).or_default();
        if bill.lines == 0 {
            bill.currency = currency.to_uppercase().into();
        }
        if !bill.currency.eq_ignore_ascii_case(currency) {
            let cause = format!("earlier lines of this bill are in {}.", bill.currency);
            return Err(line.error(BillField::Currency, cause));
        }
        bill.invoiced += line.invoiced()?;
        bill.lines += 1;
        match (meaning, span) {
            (LineMeaning::Hours(hours), Some(span)) if hours.instance.len() <= NAME_BYTES_MAX => {
                let cost = (hours.cost * Decimal::from(10_i64.pow(COST_DECIMALS))).round();
                let lines = bill.instances.entry(hours.instance).or_default();
                if lines.is_empty() {
                    self.instance_count += 1;
                }
                self.instance_line_count += 1;
                lines.push(InstanceLine {
                    start: span.start as u32,
                    end: span.end as u32,
                    is_covered: hours.is_covered,
                    cost: cost.to_i128().expect("amounts are limited"),
                    part: self.current_part,
                });
            }
            (LineMeaning::Unassigned(kind, cost), _) => {
                *bill.unassigned.entry(kind).or_default() += cost
            }
            _ => {}
        }
        Ok(())
    }

    fn charge_period(&mut self, line: &BillLine) -> Result<Span, String> {
        let start = self.time(line, BillField::Start)?;
        let end = self.time(line, BillField::End)?;
        if !(1..=366 * DAY).contains(&(end - start)) {
            return Err(
                line.error(BillField::End, "it must be after the start, by at most a year.")
            );
        }
        Ok(Span::new(start, end))
    }

    fn time(&mut self, line: &BillLine, field: BillField) -> Result<Timestamp, String> {
        let text = line.text(field);
        if let Some(&time) = self.parsed_times.get(text) {
            return Ok(time);
        }
        let time = sheet::timestamp(text.trim_end_matches(" UTC"), line.number_format, &Zone::UTC)
            .map_err(|error| line.error(field, error))?;
        if self.parsed_times.len() < CACHED_TIMES_MAX {
            self.parsed_times.insert(text.into(), time);
        }
        Ok(time)
    }

    fn check_limits(&self) -> Result<(), String> {
        check_limit(self.instance_line_count, INSTANCE_LINES_MAX, "lines for instances' hours")?;
        check_limit(self.instance_count, INSTANCES_MAX, "instances")?;
        check_limit(self.bills.len(), BILLS_MAX, "accounts and periods")
    }

    /// The first part of which most lines repeat those of an earlier part. Two lines can be equal
    /// by chance, but not most. Each instance's lines must be sorted.
    fn repeated_part(&self) -> Option<u32> {
        let mut repeated_less_new: BTreeMap<u32, i64> = BTreeMap::new();
        for lines in self.bills.values().flat_map(|bill| bill.instances.values()) {
            for equal in lines.chunk_by(|a, b| a.has_same_hours(b) && a.cost == b.cost) {
                let first = equal[0];
                if first.cost == 0 {
                    continue;
                }
                for line in equal {
                    let is_repeat = line.part != first.part;
                    *repeated_less_new.entry(line.part).or_default() +=
                        if is_repeat { 1 } else { -1 };
                }
            }
        }
        let (part, _) = repeated_less_new.into_iter().find(|&(_, excess)| excess > 0)?;
        Some(part)
    }
}

fn check_limit(count: usize, max: usize, what: &str) -> Result<(), String> {
    if count > max {
        return Err(format!(
            "there are more than {} {what}. Export only the GPU accounts, a month at a time.",
            thousands(max as u128)
        ));
    }
    Ok(())
}

impl InstanceLine {
    fn has_same_hours(&self, other: &InstanceLine) -> bool {
        self.start == other.start && self.end == other.end
    }
}

impl PartialBill {
    /// Each instance's lines must be sorted.
    fn finish(self, account: Text, period_start: Timestamp) -> CloudBill {
        let mut left_out = self.unassigned;
        let mut instances = BTreeMap::new();
        for (instance, lines) in self.instances {
            instances.insert(instance, line_runs(&lines, &mut left_out));
        }
        left_out.retain(|_, cost| !cost.is_zero());
        CloudBill {
            account,
            period_start,
            currency: self.currency,
            lines: self.lines,
            invoiced: self.invoiced.normalize(),
            left_out,
            instances,
        }
    }
}

/// Compresses one instance's sorted lines. Hours that are paid for elsewhere go to `unassigned`.
fn line_runs(
    lines: &[InstanceLine],
    unassigned: &mut BTreeMap<UnassignedCost, Decimal>,
) -> Vec<LineRun> {
    let mut runs: Vec<LineRun> = Vec::new();
    // An hour has several lines where its parts are billed apart, or a Savings Plan covers only
    // some.
    for same_hours in lines.chunk_by(InstanceLine::has_same_hours) {
        let mut cost = 0_i128;
        let mut covered = 0_i128;
        for line in same_hours {
            if line.is_covered {
                covered += line.cost;
            } else {
                cost += line.cost;
            }
        }
        // With its GPU under a commitment on another bill, its cores alone would make it seem free.
        if covered > cost.abs() {
            *unassigned.entry(UnassignedCost::PaidElsewhere).or_default() += cost_to_decimal(cost);
            continue;
        }
        let InstanceLine { start, end, .. } = same_hours[0];
        if let Some(last) = runs.last_mut()
            && last.span().end == Timestamp::from(start)
            && last.seconds_each == end - start
            && last.cost_each == cost
        {
            last.count += 1;
        } else {
            runs.push(LineRun { start, seconds_each: end - start, count: 1, cost_each: cost });
        }
    }
    runs
}

fn damaged(error: impl Display) -> BillError {
    BillError::Damaged(error.to_string())
}

/// Calls `visit` with each line below the header and its row number, until that breaks.
/// `known_format` is what the file's cells are known to prove.
fn visit_csv_lines(
    source: impl Read,
    known_format: NumberFormat,
    mut visit: impl FnMut(u64, &BillLine) -> Result<ControlFlow<()>, BillError>,
) -> Result<(), BillError> {
    let mut text = decoding_reader(source);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(damaged)?;
    let found = sheet::find_header(&String::from_utf8_lossy(&head), &known_headings());
    let delimiter = found.ok_or(BillError::NotABill)?.delimiter;
    let format =
        NumberFormat { usual_mark: Some(sheet::usual_decimal_mark(delimiter)), ..known_format };
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(RowLimitedReader::new(head.as_slice().chain(text)));

    let mut record = csv::ByteRecord::new();
    let mut header = None;
    let mut width = 0;
    let mut row = 0;
    while reader.read_byte_record(&mut record).map_err(damaged)? {
        reader.get_mut().start_next_row();
        row += 1;
        if record.as_slice().trim_ascii().is_empty() {
            continue;
        }
        let cell = |index| {
            record.get(index).and_then(|cell| str::from_utf8(cell).ok()).unwrap_or_default()
        };
        let Some(header) = &header else {
            width = record.len();
            match BillHeader::of((0..width).map(cell)) {
                // A title above the header.
                Err(BillError::NotABill) => {}
                found => header = Some(found?),
            }
            continue;
        };
        if record.len() < width || record.iter().skip(width).any(|cell| !cell.is_empty()) {
            let cells = record.len();
            let cause =
                format!("it has {cells} cells, and the header {width}. The file may be cut short.");
            return Err(BillError::Row { row, cause });
        }
        if visit(row, &BillLine::new(header, format, cell))?.is_break() {
            break;
        }
    }
    if header.is_none() {
        return Err(BillError::NotABill);
    }
    Ok(())
}
