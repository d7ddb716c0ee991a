//! Judges a server by its request queue and its GPU utilization together. Either alone misleads.

use slicebook_model::text::named_enum;
use slicebook_model::usage::serving::ServingTraffic;

use crate::efficiency::sums::Mean;

/// The GPU utilization from which a server counts as busy.
const BUSY_FROM: f64 = 0.7;
/// The bins of the batch histogram for sizes 1 to 3. Bin 0 is the time without a batch.
const SMALL_BATCH_BINS: std::ops::Range<usize> = 1..3;
/// With this fraction of its time in small batches, a server would gain from batching.
pub const BATCHING_HELPS_FROM: f64 = 0.25;

named_enum! {
    /// What an inference server's queue and GPU utilization say about its capacity.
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
        matches!(self, Self::NeedsCapacity | Self::BottleneckedElsewhere)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::NeedsCapacity => "Needs capacity",
            Self::NeedsBatching => "Needs batching or consolidation",
            Self::KeepsUp => "Keeps up",
            Self::BottleneckedElsewhere => "Bottleneck outside the GPU",
            Self::Underused => "Underused",
            Self::Unknown => "No verdict",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::NeedsCapacity => "It is busy, and requests queue up. Add replicas.",
            Self::NeedsBatching => {
                "It is busy with an empty queue, on small batches. \
                 Fewer replicas could serve the same requests."
            }
            Self::KeepsUp => "It is busy on full batches, and nothing waits.",
            Self::BottleneckedElsewhere => {
                "Requests queue while the GPU is not busy. \
                 Look at the KV cache, the batch limit and the CPU."
            }
            Self::Underused => "It is seldom busy, and nothing waits.",
            Self::Unknown => "Its queue and its GPU utilization are not both known.",
        }
    }
}

pub fn total_traffic<'a>(columns: impl IntoIterator<Item = &'a ServingTraffic>) -> ServingTraffic {
    let mut total = ServingTraffic::default();
    for column in columns {
        total.add_scaled(column, 1.0);
    }
    total
}

pub fn mean_queue(traffic: &ServingTraffic) -> Option<f64> {
    Mean { sum: traffic.queue_sum, weight: traffic.queue_seconds }.value()
}

fn seconds_with_a_batch(traffic: &ServingTraffic) -> f64 {
    traffic.batches[1..].iter().sum()
}

/// The mean batch size, over the time in which there was a batch.
pub fn mean_batch(traffic: &ServingTraffic) -> Option<f64> {
    Mean { sum: traffic.batch_sum, weight: seconds_with_a_batch(traffic) }.value()
}

/// The fraction of the time with a batch in which it was of three or fewer.
pub fn small_batch_fraction(traffic: &ServingTraffic) -> Option<f64> {
    let small_seconds = traffic.batches[SMALL_BATCH_BINS].iter().sum();
    Mean { sum: small_seconds, weight: seconds_with_a_batch(traffic) }.value()
}

/// A request waits on average, and some wait for a fifth of the time, so it is not one burst.
fn has_persistent_queue(traffic: &ServingTraffic) -> bool {
    mean_queue(traffic) >= Some(1.0) && traffic.queued_seconds * 5.0 >= traffic.queue_seconds
}

/// Whether the queue in the last third of the columns is well above that in the first third.
pub fn queue_grows<'a>(columns: impl IntoIterator<Item = &'a ServingTraffic>) -> bool {
    let known: Vec<&ServingTraffic> =
        columns.into_iter().filter(|column| column.queue_seconds > 0.0).collect();
    let third = known.len() / 3;
    let first = total_traffic(known[..third].iter().copied());
    let last = total_traffic(known[known.len() - third..].iter().copied());
    let Some(first_queue) = mean_queue(&first) else { return false };
    has_persistent_queue(&last) && mean_queue(&last) >= Some(1.5 * first_queue + 0.5)
}

/// `traffic` and `utilization` are on the same timeline.
pub fn verdict(traffic: &[ServingTraffic], utilization: &[Mean]) -> QueueVerdict {
    let mut measured = ServingTraffic::default();
    let mut busy_columns = Vec::new();
    for (column, utilization) in traffic.iter().zip(utilization) {
        let Some(utilization) = utilization.value() else { continue };
        measured.add_scaled(column, 1.0);
        if utilization >= BUSY_FROM {
            busy_columns.push(column);
        }
    }
    if measured.queue_seconds == 0.0 {
        return QueueVerdict::Unknown;
    }

    let busy = total_traffic(busy_columns.iter().copied());
    let busy_fraction = busy.queue_seconds / measured.queue_seconds;
    if busy_fraction >= 0.02 && (has_persistent_queue(&busy) || queue_grows(busy_columns)) {
        QueueVerdict::NeedsCapacity
    } else if mean_queue(&measured) >= Some(1.0) {
        QueueVerdict::BottleneckedElsewhere
    } else if busy_fraction < 0.25 {
        QueueVerdict::Underused
    } else if small_batch_fraction(&busy).is_none_or(|small| small >= BATCHING_HELPS_FROM) {
        QueueVerdict::NeedsBatching
    } else {
        QueueVerdict::KeepsUp
    }
}
