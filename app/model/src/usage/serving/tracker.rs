//! Turns one pod's consecutive scrapes into the traffic between them, across restarts.

use std::collections::BTreeMap;

use super::scrape::{MODELS_MAX, MetricKind, ModelKey, ModelValues, Scrape, SeriesKey};
use super::traffic::{InferenceServer, LATENCY_BUCKETS_MAX, ServingTraffic};
use crate::text::Text;
use crate::time::{HOUR, Seconds, Span, Timestamp};
use crate::usage::track::{FINEST_BUCKET, Track};

/// How many of one model's counters are remembered while scrapes lack them.
const REMEMBERED_COUNTERS_MAX: usize = 10_000;
/// The bound of the last latency bucket, `+Inf`.
const UNBOUNDED: u32 = u32::MAX;

/// Follows the scrapes of one pod.
pub struct ScrapeTracker {
    namespace: Text,
    pod: Text,
    /// A scrape that lacks a model changes nothing about it.
    latest: BTreeMap<ModelKey, LatestValues>,
    tracks: Vec<Track<InferenceServer, ServingTraffic>>,
}

struct LatestValues {
    time: Timestamp,
    values: ModelValues,
}

impl ScrapeTracker {
    pub fn new(namespace: &str, pod: &str) -> ScrapeTracker {
        ScrapeTracker {
            namespace: namespace.into(),
            pod: pod.into(),
            latest: BTreeMap::new(),
            tracks: Vec::new(),
        }
    }

    /// Records the traffic since each model's previous scrape, if that was within the last hour.
    pub fn observe(&mut self, time: Timestamp, scrape: Scrape) {
        self.latest.retain(|_, latest| (time - latest.time).abs() <= HOUR);
        for (model, mut values) in scrape.models {
            let is_full = self.latest.len() >= MODELS_MAX;
            match self.latest.get_mut(&model) {
                Some(previous) if previous.time >= time => continue,
                Some(previous) => {
                    let span = Span::new(previous.time, time);
                    follow_relabelled_counters(&mut previous.values, &values);
                    let change = ScrapeChange::new(&previous.values, &mut values);
                    let (bounds, traffic) = change.bounds_and_traffic(span.seconds());
                    self.track_for(&model, bounds).push(span, traffic);
                }
                None if is_full => continue,
                None => {}
            }
            self.latest.insert(model, LatestValues { time, values });
        }
    }

    fn track_for(
        &mut self,
        model: &ModelKey,
        bounds: Vec<u32>,
    ) -> &mut Track<InferenceServer, ServingTraffic> {
        let server = InferenceServer {
            namespace: self.namespace.clone(),
            pod: self.pod.clone(),
            model: model.name.clone(),
            runtime: model.runtime,
            bounds,
        };
        let existing = self.tracks.iter().position(|track| track.subject == server);
        let index = existing.unwrap_or(self.tracks.len());
        if existing.is_none() {
            self.tracks.push(Track::new(server));
        }
        &mut self.tracks[index]
    }

    /// Takes the traffic that has been recorded since the last call.
    pub fn take(&mut self) -> Vec<Track<InferenceServer, ServingTraffic>> {
        std::mem::take(&mut self.tracks)
    }
}

fn counters(values: &ModelValues) -> impl Iterator<Item = (&SeriesKey, &f64)> {
    values.iter().filter(|(key, _)| !key.kind.is_gauge())
}

fn counters_missing_from(values: &ModelValues, other: &ModelValues) -> Vec<SeriesKey> {
    counters(values).map(|(key, _)| *key).filter(|key| !other.contains_key(key)).collect()
}

fn is_same_kind(a: &SeriesKey, b: &SeriesKey) -> bool {
    a.kind == b.kind && a.bound == b.bound
}

/// A counter that disappears as another of its kind appears has only had its labels changed, since
/// Prometheus copies a pod's. Where there are several, they are paired in order of size.
fn follow_relabelled_counters(earlier: &mut ModelValues, later: &ModelValues) {
    let disappeared = counters_missing_from(earlier, later);
    let appeared = counters_missing_from(later, earlier);
    for group in disappeared.chunk_by(is_same_kind) {
        let old_keys = largest_first(group.to_vec(), earlier);
        let new_keys = appeared.iter().copied().filter(|key| is_same_kind(key, &group[0]));
        let new_keys = largest_first(new_keys.collect(), later);
        for (old_key, new_key) in old_keys.into_iter().zip(new_keys) {
            if let Some(value) = earlier.remove(&old_key) {
                earlier.insert(new_key, value);
            }
        }
    }
}

fn largest_first(mut keys: Vec<SeriesKey>, values: &ModelValues) -> Vec<SeriesKey> {
    keys.sort_by(|a, b| values[b].total_cmp(&values[a]));
    keys
}

/// One model's values in two consecutive scrapes.
struct ScrapeChange<'a> {
    /// `None` after a restart, when every counter has risen from zero.
    earlier: Option<&'a ModelValues>,
    later: &'a ModelValues,
}

impl<'a> ScrapeChange<'a> {
    /// Also copies into `later` the counters that it lacks, so that they do not come back as new.
    fn new(earlier: &'a ModelValues, later: &'a mut ModelValues) -> Self {
        // A restart resets them all, although a busy one may already have passed its old value.
        let has_restarted = counters(later)
            .any(|(key, value)| earlier.get(key).is_some_and(|before| value < before));
        if has_restarted {
            return ScrapeChange { earlier: None, later };
        }
        for (key, value) in counters(earlier).take(REMEMBERED_COUNTERS_MAX) {
            later.entry(*key).or_insert(*value);
        }
        ScrapeChange { earlier: Some(earlier), later }
    }

    fn series(&self, kind: MetricKind) -> impl Iterator<Item = (&SeriesKey, &f64)> {
        let first = SeriesKey { kind, bound: 0, labels_hash: 0 };
        let last = SeriesKey { kind, bound: u32::MAX, labels_hash: u64::MAX };
        self.later.range(first..=last)
    }

    fn increase(&self, key: &SeriesKey, value: f64) -> f64 {
        value - self.earlier.and_then(|earlier| earlier.get(key)).unwrap_or(&0.0)
    }

    fn total_increase(&self, kind: MetricKind) -> Option<f64> {
        self.series(kind).map(|(key, &value)| self.increase(key, value)).reduce(|a, b| a + b)
    }

    fn gauges(&self, kind: MetricKind) -> impl Iterator<Item = f64> {
        self.series(kind).map(|(_, &value)| value)
    }

    /// Triton counts inferences and executions. The others report each engine's running requests.
    fn batch_size(&self) -> Option<f64> {
        if let Some(inferences) = self.total_increase(MetricKind::Inferences)
            && let Some(executions) = self.total_increase(MetricKind::Executions)
        {
            return Some(inferences / executions.max(1.0));
        }
        let running = self.gauges(MetricKind::Running).reduce(|a, b| a + b)?;
        let busy_engines = self.gauges(MetricKind::Running).filter(|&count| count > 0.0).count();
        Some(running / busy_engines.max(1) as f64)
    }

    /// The traffic between the scrapes, and the bounds of its latency buckets.
    fn bounds_and_traffic(&self, seconds: Seconds) -> (Vec<u32>, ServingTraffic) {
        // Counters cover all the time between two scrapes, but gauges only an instant.
        let gauge_seconds = if seconds <= FINEST_BUCKET { seconds as f64 } else { 0.0 };
        let waiting = self.gauges(MetricKind::Waiting).reduce(|a, b| a + b);
        let cache = self.gauges(MetricKind::CacheUsage).reduce(f64::max);
        let mut traffic =
            ServingTraffic::from_gauges(self.batch_size(), waiting, cache, gauge_seconds);
        traffic.tokens = self.total_increase(MetricKind::GeneratedTokens).unwrap_or(0.0);

        let mut cumulative_counts: BTreeMap<u32, f64> = BTreeMap::new();
        for (key, &value) in self.series(MetricKind::LatencyBucket) {
            *cumulative_counts.entry(key.bound).or_default() += self.increase(key, value);
        }
        if !cumulative_counts.contains_key(&UNBOUNDED)
            || cumulative_counts.len() > LATENCY_BUCKETS_MAX
        {
            return (Vec::new(), traffic);
        }
        let mut below = 0.0;
        for &up_to in cumulative_counts.values() {
            traffic.latencies.push((up_to - below).max(0.0));
            below = up_to.max(below);
        }
        let bounds = cumulative_counts.into_keys().filter(|&bound| bound != UNBOUNDED).collect();
        (bounds, traffic)
    }
}
