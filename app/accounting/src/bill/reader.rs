//! Reads a bill's parts line by line, and keeps only the instances' hours.

use std::collections::BTreeMap;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::HashMap;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::format::{BillHeader, Field, Line, Meaning, all_headings};
use super::{COST_SCALE, CloudBill, Run, UnassignedCost, decimal};
use crate::sheet::{self, NumberFormat, RowLimitedReader};
use slicebook_model::text::{Text, excerpt, thousands};
use slicebook_model::time::{DAY, Timestamp, Zone};

/// About 640 MB of memory: a month of 27,000 instances by the hour.
const INSTANCE_LINES_MAX: usize = 20_000_000;
const INSTANCES_MAX: usize = 2_000_000;
const BILLS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 512;
/// The header is looked for in this much.
const HEAD_BYTES: u64 = 128 << 10;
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
    #[error(
        "part {0} repeats the lines of an earlier one, which would be counted twice. Give each part once, from one version of the bill."
    )]
    RepeatedPart(u32),
}

#[derive(Default)]
struct Gathered {
    currency: Text,
    lines: u64,
    invoiced: Decimal,
    left_out: BTreeMap<UnassignedCost, Decimal>,
    instances: HashMap<Text, Vec<Entry>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    start: u32,
    end: u32,
    /// Then `cost` is its list cost.
    is_covered: bool,
    cost: i128,
    part: u32,
}

#[derive(Default)]
pub struct BillReader {
    /// By account and the start of the billing period.
    bills: BTreeMap<(Text, Timestamp), Gathered>,
    times: HashMap<Text, Timestamp>,
    instance_lines: usize,
    instances: usize,
    parts: u32,
}

/// Shows `visit` each line below the header with its number, for as long as that wants more.
/// `proven` is what is known of the file's habits.
fn visit_lines(
    source: io::Result<impl Read>,
    proven: NumberFormat,
    mut visit: impl FnMut(u64, &Line) -> Result<bool, BillError>,
) -> Result<(), BillError> {
    let damaged = |error: &dyn std::fmt::Display| BillError::Damaged(error.to_string());
    let source = source.map_err(|error| damaged(&error))?;
    let mut text =
        DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| damaged(&error))?;
    let (_, delimiter, _) = sheet::header(&String::from_utf8_lossy(&head), &all_headings())
        .ok_or(BillError::NotABill)?;
    let habits =
        NumberFormat { usual_mark: Some(if delimiter == b';' { ',' } else { '.' }), ..proven };
    let source = RowLimitedReader::new(head.as_slice().chain(text));
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(source);
    let mut record = csv::ByteRecord::new();
    let mut header = None;
    let mut row = 0;
    while reader.read_byte_record(&mut record).map_err(|error| damaged(&error))? {
        reader.get_mut().renew();
        row += 1;
        let cell = |place: usize| {
            record.get(place).and_then(|cell| str::from_utf8(cell).ok()).unwrap_or_default()
        };
        match &header {
            _ if record.as_slice().trim_ascii().is_empty() => {}
            None => match BillHeader::of((0..record.len()).map(cell)) {
                Err(BillError::NotABill) => {}
                found => header = Some((found?, record.len())),
            },
            Some((_, width))
                if record.len() < *width
                    || record.iter().skip(*width).any(|cell| !cell.is_empty()) =>
            {
                let cause = format!(
                    "it has {} cells, and the header {width}. The file may be cut short.",
                    record.len()
                );
                return Err(BillError::Row { row, cause });
            }
            Some((header, _)) if !visit(row, &Line::new(header, habits, cell))? => break,
            Some(_) => {}
        }
    }
    header.map(drop).ok_or(BillError::NotABill)
}

impl BillReader {
    /// Call it before each file.
    pub fn begin_part(&mut self) {
        self.parts += 1;
    }

    /// `open` gives the file from its start. The cell that settles `983.125` or `02/11/2026` can be far below it,
    /// so a first pass reads up to there. That is mostly one line.
    pub fn read_csv<R: Read>(
        &mut self,
        mut open: impl FnMut() -> io::Result<R>,
    ) -> Result<(), BillError> {
        let mut proven = NumberFormat::default();
        visit_lines(open(), proven, |_, line| Ok(!line.settles(&mut proven)))?;
        // The same text can be another day in a part with other habits.
        self.times.clear();
        visit_lines(open(), proven, |row, line| self.add(row, line).map(|()| true))
    }

    /// One row of a file whose cells are not text, written out with decimal points and RFC 3339 times.
    pub fn read_row<'a>(
        &mut self,
        row: u64,
        header: &'a BillHeader,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<(), BillError> {
        self.add(row, &Line::new(header, NumberFormat::OF_FORMS, cell))
    }

    fn add(&mut self, row: u64, line: &Line) -> Result<(), BillError> {
        if line.repeats_the_header() {
            Ok(())
        } else {
            self.gather(line).map_err(|cause| BillError::Row { row, cause })
        }
    }

    fn time(&mut self, line: &Line, field: Field) -> Result<Timestamp, String> {
        let text = line.text(field);
        if let Some(&time) = self.times.get(text) {
            return Ok(time);
        }
        let time = sheet::timestamp(text.trim_end_matches(" UTC"), line.habits, &Zone::UTC)
            .map_err(|error| line.fault(field, error))?;
        if self.times.len() < TIMES_KEPT_MAX {
            self.times.insert(text.into(), time);
        }
        Ok(time)
    }

    fn gather(&mut self, line: &Line) -> Result<(), String> {
        let account = line.text(Field::Account);
        let currency = line.text(Field::Currency);
        if !sheet::is_currency_code(currency) {
            return Err(line.fault(
                Field::Currency,
                format_args!("`{}` is not a currency code.", excerpt(currency)),
            ));
        }
        if !(1..=NAME_BYTES_MAX).contains(&account.len()) {
            return Err(line.fault(Field::Account, "it must have 1 to 512 bytes."));
        }
        let period = self.time(line, Field::Period)?;
        let meaning = line.meaning()?;
        let span = match meaning {
            Meaning::Hours(..) | Meaning::Covered(..) => {
                [self.time(line, Field::Start)?, self.time(line, Field::End)?]
            }
            Meaning::LeftOut(..) | Meaning::Other => [0, 1],
        };
        if !(1..=366 * DAY).contains(&(span[1] - span[0])) {
            return Err(line.fault(Field::End, "it must be after the start, by at most a year."));
        }
        let bill = self.bills.entry((account.into(), period)).or_insert_with(|| Gathered {
            currency: currency.to_uppercase().into(),
            ..Gathered::default()
        });
        if !bill.currency.eq_ignore_ascii_case(currency) {
            return Err(line.fault(
                Field::Currency,
                format_args!("earlier lines of this bill are in {}.", bill.currency),
            ));
        }
        (bill.lines, bill.invoiced) = (bill.lines + 1, bill.invoiced + line.invoiced()?);
        let is_covered = matches!(meaning, Meaning::Covered(..));
        match meaning {
            Meaning::Hours(instance, cost) | Meaning::Covered(instance, cost)
                if instance.len() <= NAME_BYTES_MAX =>
            {
                let cost = (cost * Decimal::from(10_i64.pow(COST_SCALE)))
                    .round()
                    .to_i128()
                    .expect("amounts are limited");
                let lines = bill.instances.entry(instance).or_default();
                self.instances += usize::from(lines.is_empty());
                self.instance_lines += 1;
                lines.push(Entry {
                    start: span[0] as u32,
                    end: span[1] as u32,
                    is_covered,
                    cost,
                    part: self.parts,
                });
            }
            Meaning::LeftOut(why, cost) => *bill.left_out.entry(why).or_default() += cost,
            _ => {}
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

    pub fn finish(mut self) -> Result<Vec<CloudBill>, BillError> {
        // Two lines can be alike by chance, but not most of a part's.
        let mut balance: BTreeMap<u32, i64> = BTreeMap::new();
        for lines in self.bills.values_mut().flat_map(|bill| bill.instances.values_mut()) {
            lines.sort_unstable();
            for alike in lines
                .chunk_by(|a, b| (a.start, a.end, a.cost) == (b.start, b.end, b.cost))
                .filter(|alike| alike[0].cost != 0)
            {
                for line in alike.iter() {
                    *balance.entry(line.part).or_default() +=
                        if line.part == alike[0].part { -1 } else { 1 }
                }
            }
        }
        if let Some((&part, _)) = balance.iter().find(|&(_, &repeats)| repeats > 0) {
            return Err(BillError::RepeatedPart(part));
        }
        let bill = |(
            (account, period_start),
            Gathered { currency, lines, invoiced, mut left_out, instances },
        )| {
            let instances = instances
                .into_iter()
                .map(|(instance, lines)| (instance, runs(&lines, &mut left_out)))
                .collect();
            left_out.retain(|_, cost: &mut Decimal| !cost.is_zero());
            CloudBill {
                account,
                period_start,
                currency,
                lines,
                invoiced: invoiced.normalize(),
                left_out,
                instances,
            }
        };
        if self.instances == 0 {
            Err(BillError::NoInstances)
        } else {
            Ok(self.bills.into_iter().map(bill).collect())
        }
    }
}

fn runs(lines: &[Entry], left_out: &mut BTreeMap<UnassignedCost, Decimal>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    // An hour has several lines where its parts are billed apart, or a Savings Plan covers only some of it.
    for same in lines.chunk_by(|a, b| (a.start, a.end) == (b.start, b.end)) {
        let [cost, covered] = [false, true].map(|is_covered| {
            same.iter()
                .filter(|line| line.is_covered == is_covered)
                .map(|line| line.cost)
                .sum::<i128>()
        });
        let start = same[0].start;
        let length = same[0].end - same[0].start;
        match runs.last_mut() {
            // Its cores alone, with the GPU under a commitment that is billed elsewhere, would make it nearly free.
            _ if covered > cost.abs() => {
                *left_out.entry(UnassignedCost::PaidElsewhere).or_default() += decimal(cost)
            }
            Some(last) if (last.span().end, last.1, last.3) == (start.into(), length, cost) => {
                last.2 += 1
            }
            _ => runs.push(Run(start, length, 1, cost)),
        }
    }
    runs
}
