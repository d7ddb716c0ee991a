//! Summarizes what an inference server did over some time: tokens, batches, queue and latencies.
//!
//! These types are a part of the stored formats of deliveries and rollups, so neither the names nor
//! the order of their fields may change.

use serde::{Deserialize, Serialize};

use crate::text::{Text, named_enum};
use crate::time::Timestamp;
use crate::usage::track::{
    BucketSummary, FINEST_BUCKET, Track, TrackSubject, identity, lies_within_one,
};

/// Batches of none, 1, 2 to 3, 4 to 7 and so on, up to 64 and more.
pub const BATCH_BINS: usize = 8;
pub(super) const LATENCY_BUCKETS_MAX: usize = 64;
pub(super) const NAME_BYTES_MAX: usize = 253;

named_enum! {
    /// The inference servers whose metrics Slicebook knows.
    InferenceRuntime { Vllm = "vllm", Sglang = "sglang", Tgi = "tgi", Triton = "triton" }
}

impl InferenceRuntime {
    pub fn title(self) -> &'static str {
        match self {
            InferenceRuntime::Vllm => "vLLM",
            InferenceRuntime::Sglang => "SGLang",
            InferenceRuntime::Tgi => "TGI",
            InferenceRuntime::Triton => "Triton",
        }
    }
}

/// One served model in one pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InferenceServer {
    pub namespace: Text,
    pub pod: Text,
    /// Empty where the server does not name it.
    pub model: Text,
    pub runtime: InferenceRuntime,
    /// The upper bounds of its latency buckets in milliseconds, without the last, which has none.
    pub bounds: Vec<u32>,
}

impl TrackSubject for InferenceServer {
    fn identities(&self) -> Vec<u64> {
        vec![identity((&self.namespace, &self.pod, &self.model))]
    }
}

/// What a server did over some time, in figures that add up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServingTraffic {
    /// Generated tokens. Those of prompts are not counted.
    pub tokens: f64,
    /// The seconds at each size of batch.
    pub batches: [f64; BATCH_BINS],
    /// Batch size × seconds.
    pub batch_sum: f64,
    /// The seconds in which the queue's length was known.
    pub queue_seconds: f64,
    /// The seconds in which the queue was not empty.
    pub queued_seconds: f64,
    /// Queue length × seconds.
    pub queue_sum: f64,
    /// The highest use of the KV cache, from 0 to 1.
    pub cache_peak: Option<f64>,
    /// The requests in each latency bucket.
    pub latencies: Vec<f64>,
}

impl ServingTraffic {
    /// The traffic of a batch size, queue length and cache use that lasted for some seconds.
    pub fn from_gauges(
        batch: Option<f64>,
        waiting: Option<f64>,
        cache: Option<f64>,
        seconds: f64,
    ) -> ServingTraffic {
        let cache_peak = cache.map(|fraction| fraction.min(1.0));
        let mut traffic = ServingTraffic { cache_peak, ..ServingTraffic::default() };
        if let Some(batch) = batch {
            let bin =
                if batch > 0.0 { 1 + (batch.round() as u64).max(1).ilog2() as usize } else { 0 };
            traffic.batches[bin.min(BATCH_BINS - 1)] = seconds;
            traffic.batch_sum = batch * seconds;
        }
        if let Some(waiting) = waiting {
            traffic.queue_seconds = seconds;
            traffic.queue_sum = waiting * seconds;
            traffic.queued_seconds = if waiting > 0.0 { seconds } else { 0.0 };
        }
        traffic
    }

    /// Adds `other` times `factor`, except its latencies, which mean nothing without their bounds.
    #[inline]
    pub fn add_scaled(&mut self, other: &ServingTraffic, factor: f64) {
        self.tokens += other.tokens * factor;
        for (seconds, added) in self.batches.iter_mut().zip(other.batches) {
            *seconds += added * factor;
        }
        self.batch_sum += other.batch_sum * factor;
        self.queue_seconds += other.queue_seconds * factor;
        self.queued_seconds += other.queued_seconds * factor;
        self.queue_sum += other.queue_sum * factor;
        if let Some(added) = other.cache_peak {
            self.cache_peak = Some(self.cache_peak.map_or(added, |peak| peak.max(added)));
        }
    }

    fn is_valid(&self) -> bool {
        let scalars =
            [self.tokens, self.batch_sum, self.queue_seconds, self.queued_seconds, self.queue_sum];
        let mut values =
            scalars.iter().chain(&self.batches).chain(&self.cache_peak).chain(&self.latencies);
        self.latencies.len() <= LATENCY_BUCKETS_MAX + 1
            && values.all(|value| (0.0..1e30).contains(value))
    }
}

impl BucketSummary for ServingTraffic {
    fn absorb(&mut self, later: &ServingTraffic, _is_finest: bool) {
        self.add_scaled(later, 1.0);
        self.latencies.resize(self.latencies.len().max(later.latencies.len()), 0.0);
        for (count, added) in self.latencies.iter_mut().zip(&later.latencies) {
            *count += added;
        }
    }

    fn part(&self, fraction: f64) -> ServingTraffic {
        let latencies = self.latencies.iter().map(|count| count * fraction).collect();
        let mut part = ServingTraffic { latencies, ..ServingTraffic::default() };
        part.add_scaled(self, fraction);
        part
    }
}

impl Track<InferenceServer, ServingTraffic> {
    /// Whether a collector could have made this track by the time `latest`.
    pub(crate) fn is_valid(&self, latest: Timestamp) -> bool {
        let InferenceServer { namespace, pod, model, bounds, .. } = &self.subject;
        let has_valid_buckets = self.buckets.iter().all(|bucket| {
            let span = bucket.span();
            span.start < span.end
                && span.end <= latest
                && lies_within_one(span, FINEST_BUCKET)
                && bucket.figures.is_valid()
        });
        [namespace, pod, model].iter().all(|name| name.len() <= NAME_BYTES_MAX)
            && bounds.len() <= LATENCY_BUCKETS_MAX
            && bounds.is_sorted()
            && has_valid_buckets
            && self.buckets.is_sorted_by(|earlier, later| earlier.span().end <= later.span().start)
    }
}
