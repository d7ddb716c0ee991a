//! Reads the lines of a usage file into one series of samples for each pod and GPU.

use rust_decimal::prelude::ToPrimitive;
use slicebook_accounting::price::looks_like_price_file;
use slicebook_accounting::sheet::{self, CellError, NumberFormat, SheetReader};
use slicebook_model::text::{Text, excerpt};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_model::usage::{GpuMetric, Reading};

use super::error::{EXAMPLE_HEADER, UsageCsvError};
use crate::efficiency::keys::OrderedMap;

/// The size of the largest file that is read.
pub const BYTES_MAX: usize = 512 << 20;

const COLUMNS: [&str; 12] = [
    "time",
    "timestamp",
    "unix_seconds",
    "namespace",
    "pod",
    "gpu",
    "memory_used_mib",
    "gpu_util_percent",
    "sm_percent",
    "tensor_percent",
    "bandwidth_percent",
    "memory_total_mib",
];
// Indexes into `COLUMNS`.
const TIME_COLUMNS: std::ops::Range<usize> = 0..3;
const NAMESPACE_COLUMN: usize = 3;
const POD_COLUMN: usize = 4;
const GPU_COLUMN: usize = 5;
/// In the order of [`GpuMetric::ALL`], with the total memory in the place of power.
const METRIC_COLUMNS: std::ops::Range<usize> = 6..12;

/// What tools write for a value that they could not read.
const BLANKS: [&str; 7] = ["", "n/a", "[n/a]", "nan", "null", "-", "[not supported]"];
/// The least of the numbers that DCGM writes for the same.
const DCGM_BLANK_MIN: f64 = 2_147_483_632.0;

/// Whose samples a line has. `namespace` and `gpu` are empty if the file leaves them out.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SeriesKey {
    pub namespace: Text,
    pub pod: Text,
    pub gpu: Text,
}

/// One line of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sample {
    pub time: Timestamp,
    /// The device's total memory is in the place of power.
    pub reading: Reading,
}

impl Sample {
    pub fn total_memory_mib(&self) -> Option<u32> {
        self.reading[GpuMetric::Power]
    }
}

pub(super) type AllSeries = OrderedMap<SeriesKey, Vec<Sample>>;

/// Whether a file that starts with `head` is a usage file.
pub fn is_usage_csv(head: &[u8]) -> bool {
    sheet::count_known_columns(head, &COLUMNS) >= 3
}

/// Whether a file that was given as usage is more likely a price file.
pub fn looks_like_prices(head: &[u8]) -> bool {
    sheet::count_known_columns(head, &COLUMNS) == 0 && looks_like_price_file(".txt", head)
}

/// Unix time in seconds or milliseconds, from 2001 to 2033. Any fraction is dropped.
fn parse_unix_time(cell: &str) -> Option<Timestamp> {
    if !cell.starts_with('1') {
        return None;
    }
    match cell.split(['.', ',']).next()?.parse().ok()? {
        seconds @ 1_000_000_000..2_000_000_000 => Some(seconds),
        milliseconds @ 1_000_000_000_000..2_000_000_000_000 => Some(milliseconds / 1000),
        _ => None,
    }
}

fn parse_time(cell: &str, format: NumberFormat, zone: &Zone) -> Result<Timestamp, CellError> {
    match parse_unix_time(cell) {
        Some(time) => Ok(time),
        None => sheet::timestamp(cell, format, zone),
    }
}

fn parse_amount(cell: &str, is_memory: bool, format: NumberFormat) -> Result<f64, CellError> {
    // Most cells are plain whole numbers, which are far quicker to read.
    if let Ok(whole) = cell.parse::<u64>() {
        return Ok(whole as f64);
    }
    let number = if is_memory {
        sheet::number(cell.to_lowercase().trim_end_matches("mib"), format)?
    } else {
        sheet::percent(cell, format)?
    };
    Ok(number.to_f64().unwrap_or(-1.0))
}

/// A metric in MiB or per mille. `None` if it is blank.
fn parse_metric(cell: &str, column: &str, format: NumberFormat) -> Result<Option<u32>, String> {
    if BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(cell)) {
        return Ok(None);
    }
    let is_memory = column.ends_with("mib");
    let amount = parse_amount(cell, is_memory, format).map_err(|error| error.to_string())?;
    let value = if is_memory {
        GpuMetric::MemoryUsed.checked(amount)
    } else {
        GpuMetric::Utilization.checked(amount * 10.0)
    };
    if value.is_none() && amount < DCGM_BLANK_MIN {
        let unit = if is_memory { "MiB" } else { "percent, from 0 to 100" };
        return Err(format!("`{}` cannot be {column}, which is in {unit}.", excerpt(cell)));
    }
    Ok(value)
}

fn parse_sample(cells: &[&str], format: NumberFormat, zone: &Zone) -> Result<Sample, String> {
    let Some(time) = cells[TIME_COLUMNS].iter().find(|cell| !cell.is_empty()) else {
        return Err("it has no `time`.".into());
    };
    let time = parse_time(time, format, zone).map_err(|error| error.to_string())?;
    if cells[POD_COLUMN].is_empty() {
        return Err("it names no `pod`.".into());
    }
    let mut reading = Reading::default();
    for (value, column) in reading.0.iter_mut().zip(METRIC_COLUMNS) {
        *value = parse_metric(cells[column], COLUMNS[column], format)?;
    }
    Ok(Sample { time, reading })
}

/// Appends the lines of one file. Times without an offset are in `zone`.
pub(super) fn read_file(
    bytes: &[u8],
    zone: &Zone,
    series: &mut AllSeries,
) -> Result<(), UsageCsvError> {
    let reader = SheetReader::open(bytes, BYTES_MAX, &COLUMNS, EXAMPLE_HEADER)?;
    let format = reader.number_format(
        |name| COLUMNS[METRIC_COLUMNS].contains(&name),
        |name| COLUMNS[TIME_COLUMNS].contains(&name),
    )?;
    reader.visit_rows(|line, cells| {
        let sample = parse_sample(cells, format, zone)
            .map_err(|cause| UsageCsvError::Line { line, cause })?;
        let key = SeriesKey {
            namespace: cells[NAMESPACE_COLUMN].into(),
            pod: cells[POD_COLUMN].into(),
            gpu: cells[GPU_COLUMN].into(),
        };
        // A line without values is kept, or the sample before it would be taken to go on.
        series.entry(key).or_default().push(sample);
        Ok(())
    })
}
