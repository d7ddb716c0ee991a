//! A queue read beside kernel activity. Either alone misleads.

use super::sums::Mean;
use slicebook_model::text::named_enum;
use slicebook_model::usage::serving::Traffic;

const BUSY_FROM: f64 = 0.7;
/// Batches of up to three are the first two sizes after none.
const SMALL_BATCHES: std::ops::Range<usize> = 1..3;
/// With this part of its time in small batches, a server would gain from batching.
pub const BATCHING_HELPS_FROM: f64 = 0.25;

named_enum! {
    Verdict {
        NeedsCapacity = "needs_capacity",
        NeedsBatching = "needs_batching",
        KeepsUp = "keeps_up",
        HeldUp = "held_up",
        Underused = "underused",
        Unknown = "unknown",
    }
}

impl Verdict {
    pub fn has_a_queue(self) -> bool {
        matches!(self, Verdict::NeedsCapacity | Verdict::HeldUp)
    }

    /// Its title and its reason.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Verdict::NeedsCapacity => ("Needs capacity", "It is busy, and requests queue up. Add replicas."),
            Verdict::NeedsBatching => (
                "Needs batching or consolidation",
                "It is busy with an empty queue, on small batches. Fewer replicas could serve the same requests.",
            ),
            Verdict::KeepsUp => ("Keeps up", "It is busy on full batches, and nothing waits."),
            Verdict::HeldUp => (
                "Held up elsewhere",
                "Requests queue while the GPU is not busy. Look at the KV cache, the batch limit and the CPU.",
            ),
            Verdict::Underused => ("Underused", "It is seldom busy, and nothing waits."),
            Verdict::Unknown => ("No verdict", "Its queue and its kernel activity are not both known."),
        }
    }
}

pub fn total<'a>(columns: impl IntoIterator<Item = &'a Traffic>) -> Traffic {
    let mut total = Traffic::default();
    columns.into_iter().for_each(|column| total.add(column, 1.0));
    total
}

pub fn mean_queue(traffic: &Traffic) -> Option<f64> {
    Mean { sum: traffic.queue_sum, weight: traffic.queue_seconds }.value()
}

/// Of the time in which there was a batch.
pub fn mean_batch(traffic: &Traffic) -> Option<f64> {
    Mean { sum: traffic.batch_sum, weight: traffic.batches[1..].iter().sum() }.value()
}

/// The part of that time in which it was of three or fewer.
pub fn small_batches(traffic: &Traffic) -> Option<f64> {
    Mean { sum: traffic.batches[SMALL_BATCHES].iter().sum(), weight: traffic.batches[1..].iter().sum() }.value()
}

fn stands(traffic: &Traffic) -> bool {
    mean_queue(traffic) >= Some(1.0) && traffic.queued_seconds * 5.0 >= traffic.queue_seconds
}

/// Whether the queue in the last third of the columns is well above that in the first.
pub fn grows<'a>(columns: impl IntoIterator<Item = &'a Traffic>) -> bool {
    let known: Vec<&Traffic> = columns.into_iter().filter(|column| column.queue_seconds > 0.0).collect();
    let third = known.len() / 3;
    let [first, last] = [&known[..third], &known[known.len() - third..]].map(|part| total(part.iter().copied()));
    stands(&last) && mean_queue(&first).is_some_and(|first| mean_queue(&last) >= Some(1.5 * first + 0.5))
}

pub fn verdict(columns: &[Traffic], kernel: &[Mean]) -> Verdict {
    let known = || columns.iter().zip(kernel).filter_map(|(column, kernel)| Some((column, kernel.value()?)));
    let busy_columns = || known().filter(|&(_, kernel)| kernel >= BUSY_FROM).map(|(column, _)| column);
    let (all, busy) = (total(known().map(|(column, _)| column)), total(busy_columns()));
    let busy_part = busy.queue_seconds / all.queue_seconds;
    match () {
        () if all.queue_seconds == 0.0 => Verdict::Unknown,
        () if busy_part >= 0.02 && (stands(&busy) || grows(busy_columns())) => Verdict::NeedsCapacity,
        () if mean_queue(&all) >= Some(1.0) => Verdict::HeldUp,
        () if busy_part < 0.25 => Verdict::Underused,
        () if small_batches(&busy).is_none_or(|part| part >= BATCHING_HELPS_FROM) => Verdict::NeedsBatching,
        () => Verdict::KeepsUp,
    }
}
