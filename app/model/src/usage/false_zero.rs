//! Activity that reads zero and means unknown. A zero leads to advice to release a GPU, so other signals must agree.

use std::collections::BTreeMap;

use super::{DeviceId, GpuMetric, NodeUsage, Reading, SampleSeries};
use crate::cluster::PhysicalGpu;
use crate::gpu;
use crate::time::{MINUTE, Span, Timestamp};

const ACTIVITIES: [GpuMetric; 4] =
    [GpuMetric::Utilization, GpuMetric::Sm, GpuMetric::Tensor, GpuMetric::Bandwidth];
/// Two counters' windows differ, so a little in one contradicts no zero in the other.
const BUSY_FROM_PERMILLE: u32 = 50;
/// Power lags behind work that comes in bursts. Dropping those zeros would make it seem to be always busy.
const STUCK_AFTER: Timestamp = 5 * MINUTE;

impl Reading {
    fn without_activity(mut self) -> Reading {
        for gauge in ACTIVITIES {
            self[gauge] = None;
        }
        self
    }

    /// The profiling counters can stick at zero, all together, while the driver's own `utilisation` goes on.
    pub fn unless_stuck(self, utilisation: Reading) -> Reading {
        let is_zero = [GpuMetric::Utilization, GpuMetric::Sm, GpuMetric::Tensor]
            .iter()
            .all(|&gauge| self[gauge].unwrap_or(0) == 0);
        // Work with no use for tensor cores leaves that one counter at zero.
        let is_telling = self[GpuMetric::Utilization].is_some() || self[GpuMetric::Sm].is_some();
        let is_stuck = is_zero
            && is_telling
            && utilisation[GpuMetric::Utilization] >= Some(BUSY_FROM_PERMILLE);
        if is_stuck { self.without_activity() } else { self }
    }

    /// No multiprocessor works unless a kernel runs.
    pub(crate) fn utilization(self) -> Option<u32> {
        let is_contradicted =
            self[GpuMetric::Sm].max(self[GpuMetric::Tensor]) >= Some(BUSY_FROM_PERMILLE);
        self[GpuMetric::Utilization].filter(|&permille| permille > 0 || !is_contradicted)
    }
}

/// Well above what a card draws with a model loaded and no work, which grows with its memory.
fn busy_watts(card: Option<&PhysicalGpu>) -> u32 {
    let model = card.and_then(|card| gpu::matching_models(card.product.as_deref()?).pop());
    if model.is_some_and(|model| model.nominal_gb >= 180) { 450 } else { 250 }
}

/// For each card, the times in which it drew the power of work while none of its devices showed any.
pub(super) struct FalseZeros<'a>(BTreeMap<&'a str, Vec<Span>>);

impl<'a> FalseZeros<'a> {
    pub fn of(usage: &'a NodeUsage) -> FalseZeros<'a> {
        let mut cards: BTreeMap<&str, Vec<&SampleSeries>> = BTreeMap::new();
        for series in usage.series.iter().filter(|series| series.pid.is_none()) {
            cards.entry(&series.device.card).or_default().push(series);
        }
        let of_card = |(uuid, all): (&'a str, Vec<&SampleSeries>)| {
            let card = usage.cards.iter().map(|card| &card.value).find(|card| card.uuid == uuid);
            let board = all.iter().find(|series| series.device.instance.is_none())?;
            Some((uuid, contradicted(board, &all, busy_watts(card))))
        };
        FalseZeros(cards.into_iter().filter_map(of_card).collect())
    }

    /// A sample without what is not believed.
    pub fn believed(&self, device: &DeviceId, time: Timestamp, reading: Reading) -> Reading {
        let spans = self.0.get(device.card.as_str()).map_or(&[][..], Vec::as_slice);
        let next = spans.get(spans.partition_point(|span| span.end <= time));
        if next.is_some_and(|span| span.contains(time)) {
            reading.without_activity()
        } else {
            reading
        }
    }
}

/// `all` is the board's series and its instances'.
fn contradicted(board: &SampleSeries, all: &[&SampleSeries], busy_watts: u32) -> Vec<Span> {
    let kernel_at = |series: &&SampleSeries, time| {
        let place = series.samples.binary_search_by_key(&time, |&(time, _)| time).ok()?;
        series.samples[place].1[GpuMetric::Utilization]
    };
    let is_suspect = |&(time, reading): &(Timestamp, Reading)| {
        reading[GpuMetric::Power] >= Some(busy_watts)
            && all.iter().filter_map(|series| kernel_at(series, time)).max() == Some(0)
    };
    let runs = board
        .samples
        .chunk_by(|a, b| is_suspect(a) == is_suspect(b))
        .filter(|run| is_suspect(&run[0]));
    let lasting = runs.filter_map(|run| {
        let span = Span::new(run[0].0, run[run.len() - 1].0 + 1);
        // A delivery that is shorter than that is judged again once it has been merged with others.
        (span.seconds() > STUCK_AFTER || run.len() == board.samples.len()).then_some(span)
    });
    lasting.collect()
}
