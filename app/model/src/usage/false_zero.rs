//! Detects activity that reads zero but is really unknown.
//!
//! A zero leads to advice to release a GPU, so the other signals must agree with it.

use std::collections::BTreeMap;

use super::node_usage::{NodeUsage, SampleSeries};
use super::reading::{GpuMetric, Reading};
use super::snapshot::DeviceId;
use crate::cluster::PhysicalGpu;
use crate::gpu;
use crate::time::{MINUTE, Seconds, Span, Timestamp};

const ACTIVITIES: [GpuMetric; 4] =
    [GpuMetric::Utilization, GpuMetric::Sm, GpuMetric::Tensor, GpuMetric::Bandwidth];
/// Two counters' windows differ, so less than this in one contradicts no zero in the other.
const BUSY_FROM_PERMILLE: u32 = 50;
/// Power lags behind work that comes in bursts. Dropping the zeros of shorter pauses would make
/// such work seem always busy.
const STUCK_AFTER: Seconds = 5 * MINUTE;

impl Reading {
    fn without_activity(mut self) -> Reading {
        for metric in ACTIVITIES {
            self[metric] = None;
        }
        self
    }

    /// Drops the profiling counters if they are all zero while the driver's own reading shows work.
    /// They are known to stick like that.
    pub fn unless_stuck(self, from_driver: Reading) -> Reading {
        let counters = [GpuMetric::Utilization, GpuMetric::Sm, GpuMetric::Tensor];
        let are_all_zero = counters.iter().all(|&metric| self[metric].unwrap_or(0) == 0);
        // Work with no use for tensor cores leaves that one counter at zero.
        let is_conclusive = self[GpuMetric::Utilization].is_some() || self[GpuMetric::Sm].is_some();
        let is_busy = from_driver[GpuMetric::Utilization] >= Some(BUSY_FROM_PERMILLE);
        if are_all_zero && is_conclusive && is_busy { self.without_activity() } else { self }
    }

    /// The utilization, unless it is a zero that SM or tensor activity contradicts.
    #[inline]
    pub fn utilization(self) -> Option<u32> {
        let is_busy = self[GpuMetric::Sm].max(self[GpuMetric::Tensor]) >= Some(BUSY_FROM_PERMILLE);
        match self[GpuMetric::Utilization] {
            Some(0) if is_busy => None,
            utilization => utilization,
        }
    }
}

/// The times in which a GPU drew the power of work while none of its devices showed any.
pub(super) struct FalseZeros<'a> {
    spans_by_uuid: BTreeMap<&'a str, Vec<Span>>,
}

impl<'a> FalseZeros<'a> {
    pub fn of(usage: &'a NodeUsage) -> FalseZeros<'a> {
        let mut series_by_uuid: BTreeMap<&str, Vec<&SampleSeries>> = BTreeMap::new();
        for series in usage.device_series() {
            series_by_uuid.entry(&series.device.card).or_default().push(series);
        }
        let mut spans_by_uuid = BTreeMap::new();
        for (uuid, devices) in series_by_uuid {
            let Some(board) = devices.iter().find(|series| series.device.instance.is_none()) else {
                continue;
            };
            let gpu = usage.cards.iter().map(|gpu| &gpu.value).find(|gpu| gpu.uuid == uuid);
            spans_by_uuid.insert(uuid, contradicted_spans(board, &devices, busy_watts(gpu)));
        }
        FalseZeros { spans_by_uuid }
    }

    /// A sample without its activity, if that is a false zero.
    pub fn corrected(&self, device: &DeviceId, time: Timestamp, reading: Reading) -> Reading {
        let Some(spans) = self.spans_by_uuid.get(device.card.as_str()) else {
            return reading;
        };
        match spans.get(spans.partition_point(|span| span.end <= time)) {
            Some(span) if span.contains(time) => reading.without_activity(),
            _ => reading,
        }
    }
}

/// Well above what a GPU draws with a model loaded and no work, which grows with its memory.
fn busy_watts(gpu: Option<&PhysicalGpu>) -> u32 {
    let model = gpu.and_then(|gpu| gpu::matching_models(gpu.product.as_deref()?).pop());
    if model.is_some_and(|model| model.nominal_gb >= 180) { 450 } else { 250 }
}

/// `devices` has the board's series and its instances'.
fn contradicted_spans(
    board: &SampleSeries,
    devices: &[&SampleSeries],
    busy_watts: u32,
) -> Vec<Span> {
    let is_suspect = |&(time, reading): &(Timestamp, Reading)| {
        reading[GpuMetric::Power] >= Some(busy_watts)
            && devices.iter().filter_map(|series| utilization_at(series, time)).max() == Some(0)
    };
    let mut spans = Vec::new();
    for run in board.samples.chunk_by(|a, b| is_suspect(a) == is_suspect(b)) {
        let (start, _) = run[0];
        let (last, _) = run[run.len() - 1];
        let span = Span::new(start, last + 1);
        // A delivery can be shorter than the threshold. It is judged again once it is merged.
        let is_lasting = span.seconds() > STUCK_AFTER || run.len() == board.samples.len();
        if is_lasting && is_suspect(&run[0]) {
            spans.push(span);
        }
    }
    spans
}

fn utilization_at(series: &SampleSeries, time: Timestamp) -> Option<u32> {
    let index = series.samples.binary_search_by_key(&time, |&(time, _)| time).ok()?;
    let (_, reading) = series.samples[index];
    reading[GpuMetric::Utilization]
}
