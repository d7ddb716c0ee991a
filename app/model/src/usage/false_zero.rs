//! Activity that reads zero and means unknown. A zero leads to advice to release a GPU, so other signals must agree.

use std::collections::BTreeMap;

use super::{DeviceId, Gauge, Reading, Series, Usage};
use crate::cluster::Card;
use crate::gpu;
use crate::time::{MINUTE, Second, Span};

const ACTIVITIES: [Gauge; 4] = [Gauge::Kernel, Gauge::Sm, Gauge::Tensor, Gauge::Bandwidth];
/// Two counters' windows differ, so a little in one contradicts no zero in the other.
const BUSY_FROM_PERMILLE: u32 = 50;
/// Power lags behind work that comes in bursts. Dropping those zeros would make it seem to be always busy.
const STUCK_AFTER: Second = 5 * MINUTE;

impl Reading {
    fn without_activity(mut self) -> Reading {
        ACTIVITIES.into_iter().for_each(|gauge| self[gauge] = None);
        self
    }

    /// The profiling counters can stick at zero, all together, while the driver's own `utilisation` goes on.
    pub fn unless_stuck(self, utilisation: Reading) -> Reading {
        let is_zero = [Gauge::Kernel, Gauge::Sm, Gauge::Tensor].iter().all(|&gauge| self[gauge].unwrap_or(0) == 0);
        // Work with no use for tensor cores leaves that one counter at zero.
        let is_telling = self[Gauge::Kernel].is_some() || self[Gauge::Sm].is_some();
        let is_stuck = is_zero && is_telling && utilisation[Gauge::Kernel] >= Some(BUSY_FROM_PERMILLE);
        if is_stuck { self.without_activity() } else { self }
    }

    /// No multiprocessor works unless a kernel runs.
    pub(crate) fn kernel(self) -> Option<u32> {
        let is_contradicted = self[Gauge::Sm].max(self[Gauge::Tensor]) >= Some(BUSY_FROM_PERMILLE);
        self[Gauge::Kernel].filter(|&permille| permille > 0 || !is_contradicted)
    }
}

/// Well above what a card draws with a model loaded and no work, which grows with its memory.
fn busy_watts(card: Option<&Card>) -> u32 {
    let model = card.and_then(|card| gpu::candidates(card.product.as_deref()?).pop());
    if model.is_some_and(|model| model.nominal_gb >= 180) { 450 } else { 250 }
}

/// For each card, the times in which it drew the power of work while none of its devices showed any.
pub(super) struct FalseZeros<'a>(BTreeMap<&'a str, Vec<Span>>);

impl<'a> FalseZeros<'a> {
    pub fn of(usage: &'a Usage) -> FalseZeros<'a> {
        let mut cards: BTreeMap<&str, Vec<&Series>> = BTreeMap::new();
        for series in usage.series.iter().filter(|series| series.pid.is_none()) {
            cards.entry(&series.device.card).or_default().push(series);
        }
        let of_card = |(uuid, all): (&'a str, Vec<&Series>)| {
            let card = usage.cards.iter().map(|card| &card.value).find(|card| card.uuid == uuid);
            let board = all.iter().find(|series| series.device.instance.is_none())?;
            Some((uuid, contradicted(board, &all, busy_watts(card))))
        };
        FalseZeros(cards.into_iter().filter_map(of_card).collect())
    }

    /// A sample without what is not believed.
    pub fn believed(&self, device: &DeviceId, time: Second, reading: Reading) -> Reading {
        let spans = self.0.get(device.card.as_str()).map_or(&[][..], Vec::as_slice);
        let next = spans.get(spans.partition_point(|span| span.end <= time));
        if next.is_some_and(|span| span.contains(time)) { reading.without_activity() } else { reading }
    }
}

/// `all` is the board's series and its instances'.
fn contradicted(board: &Series, all: &[&Series], busy_watts: u32) -> Vec<Span> {
    let kernel_at = |series: &&Series, time| {
        let place = series.samples.binary_search_by_key(&time, |&(time, _)| time).ok()?;
        series.samples[place].1[Gauge::Kernel]
    };
    let is_suspect = |&(time, reading): &(Second, Reading)| {
        reading[Gauge::Power] >= Some(busy_watts)
            && all.iter().filter_map(|series| kernel_at(series, time)).max() == Some(0)
    };
    let runs = board.samples.chunk_by(|a, b| is_suspect(a) == is_suspect(b)).filter(|run| is_suspect(&run[0]));
    let lasting = runs.filter_map(|run| {
        let span = Span::new(run[0].0, run[run.len() - 1].0 + 1);
        // A delivery that is shorter than that is judged again once it has been merged with others.
        (span.seconds() > STUCK_AFTER || run.len() == board.samples.len()).then_some(span)
    });
    lasting.collect()
}
