//! Recognises the metrics of vLLM, SGLang, TGI and Triton, and gathers one scrape's values.

use std::collections::BTreeMap;

use super::traffic::InferenceRuntime::{self, Sglang, Tgi, Triton, Vllm};
use super::traffic::NAME_BYTES_MAX;
use crate::cluster::Labels;
use crate::text::Text;
use crate::usage::exposition::{self, METRIC_NAME_LABEL};
use crate::usage::track::identity;

/// In one pod.
pub(super) const MODELS_MAX: usize = 100;
/// No counter comes near this, and sums of such values still count whole tokens.
const VALUE_MAX: f64 = 1e15;

/// What a metric measures, whichever runtime reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MetricKind {
    GeneratedTokens,
    Inferences,
    Executions,
    LatencyBucket,
    Running,
    Waiting,
    CacheUsage,
}

impl MetricKind {
    pub fn is_gauge(self) -> bool {
        matches!(self, MetricKind::Running | MetricKind::Waiting | MetricKind::CacheUsage)
    }
}

const METRICS: [(&str, InferenceRuntime, MetricKind); 18] = [
    ("vllm:generation_tokens_total", Vllm, MetricKind::GeneratedTokens),
    ("vllm:e2e_request_latency_seconds_bucket", Vllm, MetricKind::LatencyBucket),
    ("vllm:num_requests_running", Vllm, MetricKind::Running),
    ("vllm:num_requests_waiting", Vllm, MetricKind::Waiting),
    ("vllm:kv_cache_usage_perc", Vllm, MetricKind::CacheUsage),
    ("vllm:gpu_cache_usage_perc", Vllm, MetricKind::CacheUsage),
    ("sglang:generation_tokens_total", Sglang, MetricKind::GeneratedTokens),
    ("sglang:e2e_request_latency_seconds_bucket", Sglang, MetricKind::LatencyBucket),
    ("sglang:num_running_reqs", Sglang, MetricKind::Running),
    ("sglang:num_queue_reqs", Sglang, MetricKind::Waiting),
    ("sglang:token_usage", Sglang, MetricKind::CacheUsage),
    ("tgi_request_generated_tokens_sum", Tgi, MetricKind::GeneratedTokens),
    ("tgi_request_duration_bucket", Tgi, MetricKind::LatencyBucket),
    ("tgi_batch_current_size", Tgi, MetricKind::Running),
    ("tgi_queue_size", Tgi, MetricKind::Waiting),
    ("nv_inference_count", Triton, MetricKind::Inferences),
    ("nv_inference_exec_count", Triton, MetricKind::Executions),
    ("nv_inference_pending_request_count", Triton, MetricKind::Waiting),
];

/// A regular expression for the names of the metrics that are read.
pub fn name_pattern() -> String {
    METRICS.map(|(name, ..)| name.replace(':', "[:_]")).join("|")
}

fn find_metric(name: &str) -> Option<(InferenceRuntime, MetricKind)> {
    let &(_, runtime, kind) = METRICS.iter().find(|(known, ..)| is_same_metric(known, name))?;
    Some((runtime, kind))
}

/// Some relays write `_` for the colon.
fn is_same_metric(known: &str, name: &str) -> bool {
    known.len() == name.len()
        && known.bytes().zip(name.bytes()).all(|(a, b)| a == b || (a, b) == (b':', b'_'))
}

/// A served model within one pod.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ModelKey {
    pub runtime: InferenceRuntime,
    pub name: Text,
}

/// Identifies a series among those of one model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeriesKey {
    pub kind: MetricKind,
    /// A latency bucket's upper bound in milliseconds, where `+Inf` is `u32::MAX`. Otherwise zero.
    pub bound: u32,
    /// A hash of the labels that tell it from other series of its kind.
    pub labels_hash: u64,
}

/// One model's values at one time.
pub(super) type ModelValues = BTreeMap<SeriesKey, f64>;

/// What the labels of one series say. They are parsed once for all of its samples.
#[derive(Clone)]
pub struct ServingSeries {
    model: ModelKey,
    key: SeriesKey,
}

impl ServingSeries {
    /// `None` for a series that is not read.
    pub fn of(labels: &Labels) -> Option<ServingSeries> {
        let (runtime, kind) = find_metric(labels.get(METRIC_NAME_LABEL)?)?;
        let label = |key: &str| labels.get(key).map(Text::as_str);
        let model = match runtime {
            // Within Triton, vLLM takes that server's label.
            Vllm | Sglang => label("model_name").or(label("model")),
            Triton => label("model"),
            Tgi => None,
        };
        let model = model.unwrap_or_default();
        let name = model[..model.floor_char_boundary(NAME_BYTES_MAX)].into();
        let bound = match kind {
            MetricKind::LatencyBucket => {
                (label("le")?.parse::<f64>().ok()? * 1000.0).round() as u32
            }
            _ => 0,
        };
        // Counters add up over all their labels. Ranks repeat a gauge, so only its engines are told
        // apart.
        let labels_hash = if kind.is_gauge() {
            let version = if runtime == Triton { label("version") } else { None };
            identity([label("engine"), label("dp_rank"), version])
        } else {
            identity(labels.iter().filter(|(key, _)| *key != METRIC_NAME_LABEL).collect::<Vec<_>>())
        };
        Some(ServingSeries {
            model: ModelKey { runtime, name },
            key: SeriesKey { kind, bound, labels_hash },
        })
    }
}

/// One pod's values at one time.
#[derive(Clone, Default)]
pub struct Scrape {
    pub(super) models: BTreeMap<ModelKey, ModelValues>,
}

impl Scrape {
    /// Of a series that is repeated, the largest value counts.
    pub fn of<'a>(values: impl IntoIterator<Item = (&'a ServingSeries, f64)>) -> Scrape {
        let mut models: BTreeMap<ModelKey, ModelValues> = BTreeMap::new();
        for (series, value) in values {
            let has_room = models.len() < MODELS_MAX || models.contains_key(&series.model);
            if has_room && (0.0..VALUE_MAX).contains(&value) {
                let entry = models.entry(series.model.clone()).or_default().entry(series.key);
                entry.and_modify(|known| *known = known.max(value)).or_insert(value);
            }
        }
        // A model that vLLM serves within Triton is reported by both, and vLLM knows more.
        let vllm_models: Vec<Text> = models
            .keys()
            .filter(|model| model.runtime == Vllm)
            .map(|model| model.name.clone())
            .collect();
        models.retain(|model, _| model.runtime != Triton || !vllm_models.contains(&model.name));
        Scrape { models }
    }

    /// Reads a server's `/metrics` page.
    pub fn of_page(page: &str) -> Scrape {
        let samples: Vec<(ServingSeries, f64)> =
            exposition::samples(page, |name| find_metric(name).is_some())
                .filter_map(|(labels, value)| Some((ServingSeries::of(&labels)?, value)))
                .collect();
        Scrape::of(samples.iter().map(|(series, value)| (series, *value)))
    }

    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }
}
