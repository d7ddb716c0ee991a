//! A queue read beside kernel activity. Either alone misleads.

use super::sums::Mean;
use slicebook_model::text::named_enum;
use slicebook_model::usage::serving::ServingTraffic;

const BUSY_FROM: f64 = 0.7;
/// Batches of up to three are the first two sizes after none.
const SMALL_BATCHES: std::ops::Range<usize> = 1..3;
/// With this part of its time in small batches, a server would gain from batching.
pub const BATCHING_HELPS_FROM: f64 = 0.25;

named_enum! {
    QueueVerdict {
        NeedsCapacity = "needs_capacity",
        NeedsBatching = "needs_batching",
        KeepsUp = "keeps_up",
        BottleneckedElsewhere = "held_up",
        Underused = "underused",
        Unknown = "unknown",
    }
}

impl QueueVerdict {
    pub fn has_a_queue(self) -> bool {
        matches!(self, QueueVerdict::NeedsCapacity | QueueVerdict::BottleneckedElsewhere)
    }

    /// Its title and its reason.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            QueueVerdict::NeedsCapacity => {
                ("Needs capacity", "It is busy, and requests queue up. Add replicas.")
            }
            QueueVerdict::NeedsBatching => (
                "Needs batching or consolidation",
                "It is busy with an empty queue, on small batches. Fewer replicas could serve the same requests.",
            ),
            QueueVerdict::KeepsUp => ("Keeps up", "It is busy on full batches, and nothing waits."),
            QueueVerdict::BottleneckedElsewhere => (
                "Held up elsewhere",
                "Requests queue while the GPU is not busy. Look at the KV cache, the batch limit and the CPU.",
            ),
            QueueVerdict::Underused => ("Underused", "It is seldom busy, and nothing waits."),
            QueueVerdict::Unknown => {
                ("No verdict", "Its queue and its kernel activity are not both known.")
            }
        }
    }
}

pub fn total<'a>(columns: impl IntoIterator<Item = &'a ServingTraffic>) -> ServingTraffic {
    let mut total = ServingTraffic::default();
    for column in columns {
        total.add_scaled(column, 1.0);
    }
    total
}

pub fn mean_queue(traffic: &ServingTraffic) -> Option<f64> {
    Mean { sum: traffic.queue_sum, weight: traffic.queue_seconds }.value()
}

/// Of the time in which there was a batch.
pub fn mean_batch(traffic: &ServingTraffic) -> Option<f64> {
    Mean { sum: traffic.batch_sum, weight: traffic.batches[1..].iter().sum() }.value()
}

/// The part of that time in which it was of three or fewer.
pub fn small_batches(traffic: &ServingTraffic) -> Option<f64> {
    Mean {
        sum: traffic.batches[SMALL_BATCHES].iter().sum(),
        weight: traffic.batches[1..].iter().sum(),
    }
    .value()
}

fn stands(traffic: &ServingTraffic) -> bool {
    mean_queue(traffic) >= Some(1.0) && traffic.queued_seconds * 5.0 >= traffic.queue_seconds
}

/// Whether the queue in the last third of the columns is well above that in the first.
pub fn grows<'a>(columns: impl IntoIterator<Item = &'a ServingTraffic>) -> bool {
    let known: Vec<&ServingTraffic> =
        columns.into_iter().filter(|column| column.queue_seconds > 0.0).collect();
    let third = known.len() / 3;
    let [first, last] =
        [&known[..third], &known[known.len() - third..]].map(|part| total(part.iter().copied()));
    stands(&last)
        && mean_queue(&first).is_some_and(|first| mean_queue(&last) >= Some(1.5 * first + 0.5))
}

pub fn verdict(columns: &[ServingTraffic], kernel: &[Mean]) -> QueueVerdict {
    let known = || {
        columns.iter().zip(kernel).filter_map(|(column, kernel)| Some((column, kernel.value()?)))
    };
    let busy_columns =
        || known().filter(|&(_, kernel)| kernel >= BUSY_FROM).map(|(column, _)| column);
    let all = total(known().map(|(column, _)| column));
    let busy = total(busy_columns());
    let busy_part = busy.queue_seconds / all.queue_seconds;
    match () {
        () if all.queue_seconds == 0.0 => QueueVerdict::Unknown,
        () if busy_part >= 0.02 && (stands(&busy) || grows(busy_columns())) => {
            QueueVerdict::NeedsCapacity
        }
        () if mean_queue(&all) >= Some(1.0) => QueueVerdict::BottleneckedElsewhere,
        () if busy_part < 0.25 => QueueVerdict::Underused,
        () if small_batches(&busy).is_none_or(|part| part >= BATCHING_HELPS_FROM) => {
            QueueVerdict::NeedsBatching
        }
        () => QueueVerdict::KeepsUp,
    }
}
