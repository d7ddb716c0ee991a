//! What inference servers' series mean, whether they are scraped or come from Prometheus.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::exposition::{self, METRIC_NAME_LABEL};
use super::track::{BucketSummary, FINEST_BUCKET, Track, TrackSubject, identity};
use crate::cluster::Labels;
use crate::text::{Text, named_enum};
use crate::time::{HOUR, Span, Timestamp};

/// Batches of none, 1, 2 to 3, 4 to 7 and so on, up to 64 and more.
pub const BATCH_BINS: usize = 8;
const BUCKETS_MAX: usize = 64;
const NAME_BYTES_MAX: usize = 253;
const MODELS_MAX: usize = 100;
/// Of one model's counters, which are remembered while they are away.
const SERIES_MAX: usize = 10_000;
/// No counter comes near this, and sums of such still hold whole tokens.
const VALUE_MAX: f64 = 1e15;

named_enum! {
    InferenceRuntime { Vllm = "vllm", Sglang = "sglang", Tgi = "tgi", Triton = "triton" }
}

impl InferenceRuntime {
    pub fn title(self) -> &'static str {
        ["vLLM", "SGLang", "TGI", "Triton"][self as usize]
    }
}

/// Counters come before gauges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Meaning {
    Generated,
    Inferences,
    Executions,
    LatencyBucket,
    Running,
    Waiting,
    Cache,
}

/// Some relays write `_` for the colon.
const METRICS: [(&str, InferenceRuntime, Meaning); 18] = [
    ("vllm:generation_tokens_total", InferenceRuntime::Vllm, Meaning::Generated),
    ("vllm:e2e_request_latency_seconds_bucket", InferenceRuntime::Vllm, Meaning::LatencyBucket),
    ("vllm:num_requests_running", InferenceRuntime::Vllm, Meaning::Running),
    ("vllm:num_requests_waiting", InferenceRuntime::Vllm, Meaning::Waiting),
    ("vllm:kv_cache_usage_perc", InferenceRuntime::Vllm, Meaning::Cache),
    ("vllm:gpu_cache_usage_perc", InferenceRuntime::Vllm, Meaning::Cache),
    ("sglang:generation_tokens_total", InferenceRuntime::Sglang, Meaning::Generated),
    ("sglang:e2e_request_latency_seconds_bucket", InferenceRuntime::Sglang, Meaning::LatencyBucket),
    ("sglang:num_running_reqs", InferenceRuntime::Sglang, Meaning::Running),
    ("sglang:num_queue_reqs", InferenceRuntime::Sglang, Meaning::Waiting),
    ("sglang:token_usage", InferenceRuntime::Sglang, Meaning::Cache),
    ("tgi_request_generated_tokens_sum", InferenceRuntime::Tgi, Meaning::Generated),
    ("tgi_request_duration_bucket", InferenceRuntime::Tgi, Meaning::LatencyBucket),
    ("tgi_batch_current_size", InferenceRuntime::Tgi, Meaning::Running),
    ("tgi_queue_size", InferenceRuntime::Tgi, Meaning::Waiting),
    ("nv_inference_count", InferenceRuntime::Triton, Meaning::Inferences),
    ("nv_inference_exec_count", InferenceRuntime::Triton, Meaning::Executions),
    ("nv_inference_pending_request_count", InferenceRuntime::Triton, Meaning::Waiting),
];

/// A regular expression for the names of the metrics that are read.
pub fn name_pattern() -> String {
    METRICS.map(|(name, ..)| name.replace(':', "[:_]")).join("|")
}

fn metric(name: &str) -> Option<(InferenceRuntime, Meaning)> {
    let is_named = |known: &str| {
        known.len() == name.len()
            && known.bytes().zip(name.bytes()).all(|(a, b)| a == b || (a, b) == (b':', b'_'))
    };
    METRICS
        .iter()
        .find(|metric| is_named(metric.0))
        .map(|&(_, runtime, meaning)| (runtime, meaning))
}

/// One model in one pod.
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

/// What a server did over some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServingTraffic {
    /// Generated ones.
    pub tokens: f64,
    /// The seconds at each size of batch, and the sum of size × seconds.
    pub batches: [f64; BATCH_BINS],
    pub batch_sum: f64,
    /// The seconds in which the queue was known, those in which it was not empty, and the sum of length × seconds.
    pub queue_seconds: f64,
    pub queued_seconds: f64,
    pub queue_sum: f64,
    /// Of the KV cache, from 0 to 1.
    pub cache_peak: Option<f64>,
    /// The requests in each latency bucket.
    pub latencies: Vec<f64>,
}

impl ServingTraffic {
    /// Of gauges that stood so for some seconds.
    pub fn from_gauges(
        batch: Option<f64>,
        waiting: Option<f64>,
        cache: Option<f64>,
        seconds: f64,
    ) -> ServingTraffic {
        let mut traffic = ServingTraffic {
            cache_peak: cache.map(|part| part.min(1.0)),
            ..ServingTraffic::default()
        };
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

    /// Adds a multiple of another, but for its latencies, which mean nothing without their bounds.
    pub fn add_scaled(&mut self, other: &ServingTraffic, times: f64) {
        self.tokens += other.tokens * times;
        for (own, other) in self.batches.iter_mut().zip(other.batches) {
            *own += other * times;
        }
        self.batch_sum += other.batch_sum * times;
        self.queue_seconds += other.queue_seconds * times;
        self.queued_seconds += other.queued_seconds * times;
        self.queue_sum += other.queue_sum * times;
        self.cache_peak = self.cache_peak.into_iter().chain(other.cache_peak).reduce(f64::max);
    }

    fn is_sound(&self) -> bool {
        let singles =
            [self.tokens, self.batch_sum, self.queue_seconds, self.queued_seconds, self.queue_sum];
        let mut all =
            singles.iter().chain(&self.batches).chain(&self.cache_peak).chain(&self.latencies);
        self.latencies.len() <= BUCKETS_MAX + 1 && all.all(|value| (0.0..1e30).contains(value))
    }
}

impl Track<InferenceServer, ServingTraffic> {
    /// Whether a [`ScrapeTracker`] could have made it by some time.
    pub fn is_sound(&self, latest: Timestamp) -> bool {
        let InferenceServer { namespace, pod, model, bounds, .. } = &self.subject;
        let is_fine = |span: Span| {
            span.start < span.end
                && span.end <= latest
                && span.start / FINEST_BUCKET == (span.end - 1) / FINEST_BUCKET
        };
        [namespace, pod, model].iter().all(|name| name.len() <= NAME_BYTES_MAX)
            && bounds.len() <= BUCKETS_MAX
            && bounds.is_sorted()
            && self
                .buckets
                .iter()
                .all(|stretch| is_fine(stretch.span()) && stretch.figures.is_sound())
            && self.buckets.is_sorted_by(|earlier, later| earlier.span().end <= later.span().start)
    }
}

impl BucketSummary for ServingTraffic {
    fn absorb(&mut self, later: &ServingTraffic, _: bool) {
        self.add_scaled(later, 1.0);
        self.latencies.resize(self.latencies.len().max(later.latencies.len()), 0.0);
        for (own, later) in self.latencies.iter_mut().zip(&later.latencies) {
            *own += later;
        }
    }

    fn part(&self, fraction: f64) -> ServingTraffic {
        let mut part = ServingTraffic {
            latencies: self.latencies.iter().map(|count| count * fraction).collect(),
            ..ServingTraffic::default()
        };
        part.add_scaled(self, fraction);
        part
    }
}

/// One series, understood.
#[derive(Clone)]
pub struct ServingSeries {
    model: (InferenceRuntime, Text),
    meaning: Meaning,
    /// In milliseconds, for a latency bucket.
    bound: u32,
    /// Counters add up over all their labels. Ranks repeat a gauge, so only its engines are told apart.
    part: u64,
}

impl ServingSeries {
    /// `None` for a series that is not read.
    pub fn of(labels: &Labels) -> Option<ServingSeries> {
        let (runtime, meaning) = metric(labels.get(METRIC_NAME_LABEL)?)?;
        let label = |key: &str| labels.get(key).map(Text::as_str);
        let model = match runtime {
            // Within Triton, vLLM takes that server's label.
            InferenceRuntime::Vllm | InferenceRuntime::Sglang => {
                label("model_name").or(label("model"))
            }
            InferenceRuntime::Triton => label("model"),
            InferenceRuntime::Tgi => None,
        };
        let model = model.unwrap_or_default();
        let bound = match meaning {
            Meaning::LatencyBucket => (label("le")?.parse::<f64>().ok()? * 1000.0).round() as u32,
            _ => 0,
        };
        let part = match meaning {
            Meaning::Running | Meaning::Waiting | Meaning::Cache => identity([
                label("engine"),
                label("dp_rank"),
                label("version").filter(|_| runtime == InferenceRuntime::Triton),
            ]),
            _ => identity(
                labels.iter().filter(|(key, _)| *key != METRIC_NAME_LABEL).collect::<Vec<_>>(),
            ),
        };
        Some(ServingSeries {
            model: (runtime, model[..model.floor_char_boundary(NAME_BYTES_MAX)].into()),
            meaning,
            bound,
            part,
        })
    }
}

/// A field's meaning, bound and part.
type Key = (Meaning, u32, u64);
type Values = BTreeMap<Key, f64>;

/// One pod's series at one time.
#[derive(Clone, Default)]
pub struct Scrape(BTreeMap<(InferenceRuntime, Text), Values>);

impl Scrape {
    pub fn of<'a>(values: impl IntoIterator<Item = (&'a ServingSeries, f64)>) -> Scrape {
        let mut models: BTreeMap<(InferenceRuntime, Text), Values> = BTreeMap::new();
        for (field, value) in
            values.into_iter().filter(|(_, value)| (0.0..VALUE_MAX).contains(value))
        {
            if models.len() < MODELS_MAX || models.contains_key(&field.model) {
                let place = models.entry(field.model.clone()).or_default().entry((
                    field.meaning,
                    field.bound,
                    field.part,
                ));
                place.and_modify(|known| *known = known.max(value)).or_insert(value);
            }
        }
        let within_triton: Vec<Text> = models
            .keys()
            .filter(|key| key.0 == InferenceRuntime::Vllm)
            .map(|key| key.1.clone())
            .collect();
        models.retain(|(runtime, model), _| {
            *runtime != InferenceRuntime::Triton || !within_triton.contains(model)
        });
        Scrape(models)
    }

    /// A server's `/metrics` page.
    pub fn of_page(page: &str) -> Scrape {
        let samples = exposition::samples(page, |name| metric(name).is_some());
        let fields: Vec<(ServingSeries, f64)> = samples
            .filter_map(|(labels, value)| Some((ServingSeries::of(&labels)?, value)))
            .collect();
        Scrape::of(fields.iter().map(|(field, value)| (field, *value)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Turns one pod's scrapes into what happened between them.
pub struct ScrapeTracker {
    namespace: Text,
    pod: Text,
    /// Each model's latest values. A scrape that lacks a model changes nothing about it.
    last: BTreeMap<(InferenceRuntime, Text), (Timestamp, Values)>,
    tracks: Vec<Track<InferenceServer, ServingTraffic>>,
}

impl ScrapeTracker {
    pub fn new(namespace: &str, pod: &str) -> ScrapeTracker {
        ScrapeTracker {
            namespace: namespace.into(),
            pod: pod.into(),
            last: BTreeMap::new(),
            tracks: Vec::new(),
        }
    }

    pub fn observe(&mut self, time: Timestamp, scrape: Scrape) {
        self.last.retain(|_, (then, _)| (time - *then).abs() <= HOUR);
        for ((runtime, model), mut values) in scrape.0 {
            let key = (runtime, model.clone());
            let is_full = self.last.len() >= MODELS_MAX;
            match self.last.get_mut(&key) {
                Some((then, _)) if *then >= time => continue,
                Some((then, earlier)) => {
                    let span = Span::new(*then, time);
                    follow_labels(earlier, &values);
                    let (bounds, traffic) = between(earlier, &mut values, span.seconds());
                    let server = InferenceServer {
                        namespace: self.namespace.clone(),
                        pod: self.pod.clone(),
                        model,
                        runtime,
                        bounds,
                    };
                    let place = self
                        .tracks
                        .iter()
                        .position(|track| track.subject == server)
                        .unwrap_or(self.tracks.len());
                    self.tracks.extend((place == self.tracks.len()).then(|| Track::new(server)));
                    self.tracks[place].push(span, traffic);
                }
                None if is_full => continue,
                None => {}
            }
            self.last.insert(key, (time, values));
        }
    }

    /// What has happened since the last call.
    pub fn take(&mut self) -> Vec<Track<InferenceServer, ServingTraffic>> {
        std::mem::take(&mut self.tracks)
    }
}

fn counters(values: &Values) -> impl Iterator<Item = (&Key, &f64)> {
    values.range(..(Meaning::Running, 0, 0))
}

/// A counter that goes as another of its kind comes has only had its labels changed, as Prometheus copies a pod's.
fn follow_labels(earlier: &mut Values, later: &Values) {
    let gone: Vec<Key> =
        counters(earlier).map(|(key, _)| *key).filter(|key| !later.contains_key(key)).collect();
    let come: Vec<Key> =
        counters(later).map(|(key, _)| *key).filter(|key| !earlier.contains_key(key)).collect();
    let by_size = |keys: &[Key], kind: Key, values: &Values| {
        let mut alike: Vec<Key> =
            keys.iter().copied().filter(|key| (key.0, key.1) == (kind.0, kind.1)).collect();
        alike.sort_by(|a, b| values[b].total_cmp(&values[a]));
        alike
    };
    for alike in gone.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        for (old, new) in
            by_size(alike, alike[0], earlier).into_iter().zip(by_size(&come, alike[0], later))
        {
            let value = earlier.remove(&old);
            earlier.extend(value.map(|value| (new, value)));
        }
    }
}

/// Also carries the counters that `later` lacks over into it, so that they do not come back as new.
fn between(earlier: &Values, later: &mut Values, seconds: Timestamp) -> (Vec<u32>, ServingTraffic) {
    // A restart resets them all, although a busy one may already have passed its old value.
    let has_restarted =
        counters(later).any(|(key, value)| earlier.get(key).is_some_and(|before| value < before));
    for (key, value) in counters(earlier).filter(|_| !has_restarted).take(SERIES_MAX) {
        later.entry(*key).or_insert(*value);
    }
    let of = |meaning| later.range((meaning, 0, 0)..=(meaning, u32::MAX, u64::MAX));
    let rise = |(key, value): (_, &f64)| {
        value - earlier.get(key).filter(|_| !has_restarted).unwrap_or(&0.0)
    };
    let total = |meaning| of(meaning).map(rise).reduce(|a, b| a + b);
    let gauge = |meaning| of(meaning).map(|(_, &value)| value).collect::<Vec<f64>>();
    let sum = |values: &[f64]| values.iter().copied().reduce(|a, b| a + b);

    let running = gauge(Meaning::Running);
    let batch = match total(Meaning::Inferences).zip(total(Meaning::Executions)) {
        Some((inferences, executions)) => Some(inferences / executions.max(1.0)),
        None => sum(&running)
            .map(|all| all / running.iter().filter(|&&count| count > 0.0).count().max(1) as f64),
    };
    // Counters tell of all the time between two scrapes, and gauges only of a moment.
    let standing = if seconds <= FINEST_BUCKET { seconds as f64 } else { 0.0 };
    let cache = gauge(Meaning::Cache).into_iter().reduce(f64::max);
    let mut traffic =
        ServingTraffic::from_gauges(batch, sum(&gauge(Meaning::Waiting)), cache, standing);
    traffic.tokens = total(Meaning::Generated).unwrap_or(0.0);

    let mut buckets: BTreeMap<u32, f64> = BTreeMap::new();
    for entry in of(Meaning::LatencyBucket) {
        *buckets.entry(entry.0.1).or_default() += rise(entry);
    }
    if !buckets.contains_key(&u32::MAX) || buckets.len() > BUCKETS_MAX {
        return (Vec::new(), traffic);
    }
    let counts = buckets.values().scan(0.0, |below: &mut f64, &up_to| {
        Some((up_to - std::mem::replace(below, up_to.max(*below))).max(0.0))
    });
    traffic.latencies = counts.collect();
    (buckets.into_keys().filter(|&bound| bound != u32::MAX).collect(), traffic)
}
