//! The summary of one workload's inference servers: queue, batches, latency and setup changes.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::serving::{BATCH_BINS, InferenceRuntime, ServingTraffic};

use super::latency::{LatencyHistogram, LatencyPercentile};
use super::queue::{self, QueueVerdict};
use super::setup_change::{SetupChange, SetupPeriod, setup_changes};
use super::token_cost::TokenSums;
use crate::efficiency::keys::WorkloadKey;
use crate::efficiency::sums::{Utilization, gpu_hours, round_figure};
use crate::efficiency::timeline::Timeline;
use crate::efficiency::totals::WorkloadTotals;

/// A workload whose pods are inference servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServingWorkload {
    pub cluster: Text,
    pub namespace: Text,
    pub workload: Text,
    pub runtime: InferenceRuntime,
    pub models: Vec<Text>,
    /// The mean number, over the time in which there was any.
    pub replicas: f64,
    pub verdict: QueueVerdict,
    /// GPU utilization.
    pub kernel: Utilization,
    /// The mean queue of one replica.
    pub mean_queue: Option<f64>,
    pub queue_grows: bool,
    pub mean_batch: Option<f64>,
    /// The fraction of its active time with batches of three or fewer.
    pub small_batches: Option<f64>,
    pub kv_cache_peak: Option<f64>,
    pub p99: Option<LatencyPercentile>,
    /// The fraction of its GPU-hours in which it was scraped.
    pub coverage: f64,
    /// For each column of the heatmap, the percent of the time at batch sizes of none, 1, 2 to 3,
    /// and so on up to 64 and more.
    pub batches: Vec<Option<[u8; BATCH_BINS]>>,
    /// For each column of the heatmap.
    pub queues: Vec<Option<f64>>,
    /// For each column of the heatmap.
    pub costs_per_million_tokens: Vec<Option<f64>>,
    pub changes: Vec<SetupChange>,
}

/// Running sums over one workload's servers.
pub struct ServingSums<'a> {
    pub runtime: InferenceRuntime,
    pub models: BTreeSet<&'a str>,
    pub tokens: TokenSums,
    /// On the heatmap's timeline.
    pub traffic_by_column: Vec<ServingTraffic>,
    /// On the heatmap's timeline. Only tokens and cost are filled in.
    pub tokens_by_column: Vec<TokenSums>,
    pub hourly_traffic: Vec<ServingTraffic>,
    /// Of the workload's own pods, without workers that belong to other workloads.
    pub own_scraped_gpu_hours: f64,
    /// When each replica ran.
    pub replica_spans: Vec<Span>,
    pub setup_periods: Vec<SetupPeriod>,
}

impl<'a> ServingSums<'a> {
    pub fn new(runtime: InferenceRuntime, timeline: &Timeline) -> ServingSums<'a> {
        ServingSums {
            runtime,
            models: BTreeSet::new(),
            tokens: TokenSums::default(),
            traffic_by_column: vec![ServingTraffic::default(); timeline.columns],
            tokens_by_column: vec![TokenSums::default(); timeline.columns],
            hourly_traffic: vec![ServingTraffic::default(); timeline.hourly().columns],
            own_scraped_gpu_hours: 0.0,
            replica_spans: Vec::new(),
            setup_periods: Vec::new(),
        }
    }

    fn mean_replicas(&self) -> f64 {
        let running = Span::union(self.replica_spans.iter().copied());
        round_figure(total_seconds(&self.replica_spans) / total_seconds(&running))
    }

    fn p99(&self) -> Option<LatencyPercentile> {
        let mut latencies = LatencyHistogram::default();
        for period in &self.setup_periods {
            latencies.merge(&period.latencies);
        }
        latencies.p99()
    }

    /// `workload` is `None` where only the servers' workers pass the filter.
    pub fn summarize(
        self,
        key: WorkloadKey,
        workload: Option<&WorkloadTotals>,
        facts: &Facts,
    ) -> ServingWorkload {
        let mut utilization = self.tokens.gpu_utilization();
        let mut coverage = self.tokens.scrape_coverage();
        let mut verdict = QueueVerdict::Unknown;
        if let Some(workload) = workload {
            let allocated_hours = gpu_hours(workload.sums.allocated);
            utilization = workload.sums.utilization(GpuMetric::Utilization);
            coverage = round_figure((self.own_scraped_gpu_hours / allocated_hours).min(1.0));
            verdict = queue::verdict(&self.hourly_traffic, &workload.hourly_utilization);
        }
        let columns = &self.traffic_by_column;
        let traffic = queue::total_traffic(columns);
        let costs = self.tokens_by_column.iter().map(TokenSums::cost_per_million_tokens);
        ServingWorkload {
            cluster: key.cluster.clone(),
            namespace: facts.text(key.namespace).into(),
            workload: facts.text(key.name).into(),
            runtime: self.runtime,
            models: self.models.iter().copied().map(Text::from).collect(),
            replicas: self.mean_replicas(),
            verdict,
            kernel: utilization,
            mean_queue: queue::mean_queue(&traffic).map(round_figure),
            queue_grows: queue::queue_grows(columns),
            mean_batch: queue::mean_batch(&traffic).map(round_figure),
            small_batches: queue::small_batch_fraction(&traffic).map(round_figure),
            kv_cache_peak: traffic.cache_peak.map(round_figure),
            p99: self.p99(),
            coverage,
            batches: columns.iter().map(batch_percents).collect(),
            queues: columns.iter().map(rounded_queue).collect(),
            costs_per_million_tokens: costs.collect(),
            changes: setup_changes(self.setup_periods),
        }
    }
}

fn total_seconds(spans: &[Span]) -> f64 {
    spans.iter().map(|span| span.seconds() as f64).sum()
}

fn batch_percents(traffic: &ServingTraffic) -> Option<[u8; BATCH_BINS]> {
    let total: f64 = traffic.batches.iter().sum();
    (total > 0.0).then(|| traffic.batches.map(|seconds| (seconds / total * 100.0).round() as u8))
}

fn rounded_queue(traffic: &ServingTraffic) -> Option<f64> {
    queue::mean_queue(traffic).map(|mean| (mean * 100.0).round() / 100.0)
}
