//! Walks through a period in chunks. Each is stored whole, so a backfill can stop and resume.

use std::collections::BTreeSet;

use anyhow::Result;
use slicebook_accounting::price::PriceSettings;
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, Observation};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds, Span};
use tokio::task::block_in_place;

use super::chunk::{Chunk, MARGIN};
use super::missing_metrics::MissingMetrics;
use super::names::NameRestorer;
use super::nodes::refuse_several_clusters;
use super::prometheus::{PrometheusClient, PrometheusOptions, TooLarge};
use super::scrape_interval::ScrapeInterval;
use super::series::{PrometheusSeries, scrape_times, without_target_label};
use crate::cost_model_cache::{PriceOverrides, load_cost_model};
use crate::store::{FactBlock, Store, UsageBlock};

/// A chunk that is too large for Prometheus is halved, down to `CHUNK_MIN`.
const CHUNK_DEFAULT: Seconds = 6 * HOUR;
const CHUNK_MIN: Seconds = 5 * 60;

/// One import from Prometheus into one cluster.
pub struct Backfill {
    prometheus: PrometheusClient,
    names: NameRestorer,
    cluster: Text,
    pub missing_metrics: MissingMetrics,
    /// What this run has stored so far.
    pub stored_periods: Vec<Span>,
}

/// What one chunk adds to the database.
#[derive(Default)]
struct ChunkData {
    batches: Vec<Batch>,
    usage: Vec<UsageBlock>,
}

impl Backfill {
    /// The stored facts and the prices tell how labels and resources are really spelled.
    pub async fn new(
        options: &PrometheusOptions,
        url: &str,
        cluster: Text,
        store: &Store,
        prices: &PriceSettings,
    ) -> Result<Backfill> {
        let prometheus = options.connect(url)?;
        let stored = load_cost_model(store, &PriceOverrides::default()).await?;
        let node_keys = stored.node_label_keys().map(|(key, _)| key.as_str());
        let stored_keys: BTreeSet<&str> = stored.label_key_names().chain(node_keys).collect();
        let spot_keys = prices.spot_labels().iter().map(|label| label.key.as_str());
        let priced_keys = spot_keys.chain(prices.node_label_keys());
        let given_keys = options.label.iter().map(|key| key.trim());
        let stored_resources = stored.resource_names();
        let priced_resources =
            prices.rows().iter().filter_map(|row| row.selector.resource.as_deref());
        let names = NameRestorer::new(
            stored_keys.into_iter().chain(priced_keys).chain(given_keys),
            priced_resources.chain(stored_resources),
        );
        Ok(Backfill {
            prometheus,
            names,
            cluster,
            missing_metrics: MissingMetrics::default(),
            stored_periods: Vec::new(),
        })
    }

    /// Calls `on_progress` with the length of each chunk that is finished.
    pub async fn run(
        &mut self,
        store: &Store,
        period: Span,
        on_progress: impl Fn(Seconds),
    ) -> Result<()> {
        let mut start = period.start;
        let mut chunk_length = CHUNK_DEFAULT;
        while start < period.end {
            let span = Span::new(start, (start + chunk_length).min(period.end));
            let data = match block_in_place(|| self.read_chunk(span)) {
                Err(error) if error.is::<TooLarge>() && span.seconds() > CHUNK_MIN => {
                    chunk_length = span.seconds() / 2;
                    continue;
                }
                result => result?,
            };
            let blocks: Vec<FactBlock> = data.batches.iter().map(FactBlock::from_batch).collect();
            store.write(&blocks, data.usage, None).await?;
            self.stored_periods.extend(data.batches.iter().map(|batch| batch.covered));
            on_progress(span.seconds());
            start = span.end;
        }
        Ok(())
    }

    /// Makes a batch for each part of `span` in which both nodes and pods were scraped.
    fn read_chunk(&mut self, span: Span) -> Result<ChunkData> {
        let window = Span::new(span.start - MARGIN, span.end + MARGIN);
        let node_infos = self.prometheus.samples("kube_node_info", "", window)?;
        let Some(interval) = ScrapeInterval::of(&node_infos) else {
            return Ok(ChunkData::default());
        };
        refuse_several_clusters(&node_infos)?;
        let chunk = Chunk { prometheus: &self.prometheus, names: &self.names, window, interval };
        let pod_infos = without_target_label(chunk.samples("kube_pod_info", "")?, "node");
        let mut unscraped = unscraped_periods(span, &node_infos, interval);
        unscraped.extend(unscraped_periods(span, &pod_infos, interval));
        let periods = span.minus(&Span::union(unscraped));
        if periods.is_empty() {
            return Ok(ChunkData::default());
        }

        let mut observations = chunk.nodes(&node_infos)?;
        observations.extend(chunk.namespaces()?);
        observations.extend(chunk.pods(&pod_infos)?);
        let devices = chunk.devices(&node_infos, &pod_infos, &observations, span)?;
        let inference = chunk.inference()?;

        for observation in &observations {
            self.missing_metrics.observe(&observation.object);
        }
        self.missing_metrics.has_dcgm_series |= !devices.nodes.is_empty();
        self.missing_metrics.has_dcgm_series_without_node |= devices.has_series_without_node;
        self.missing_metrics.has_inference_series_without_pod |= inference.has_series_without_pod;

        let cluster = &self.cluster;
        let source = BatchSource::Prometheus;
        let mut data = ChunkData::default();
        let inference_rollup = inference.rollup.without_spans(&Span::ALWAYS.minus(&periods));
        data.usage.push(UsageBlock::from_rollup(cluster, "", source, inference_rollup));
        for covered in periods {
            let inventories = devices.nodes.iter().flat_map(|node| &node.inventories);
            let relevant = observations
                .iter()
                .chain(inventories)
                .filter(|observation| is_relevant(observation, covered));
            data.batches.push(Batch {
                observations: relevant.cloned().collect(),
                ..Batch::new(cluster, source, covered)
            });
            for node in &devices.nodes {
                let usage = node.usage.within(covered);
                data.usage
                    .push(UsageBlock::from_samples(cluster, &node.node, source, covered, usage)?);
            }
        }
        Ok(data)
    }
}

fn unscraped_periods(
    span: Span,
    series: &[PrometheusSeries],
    interval: ScrapeInterval,
) -> Vec<Span> {
    span.minus(&interval.continuous_periods(&scrape_times(series)))
}

/// Whether the object existed in `covered`. It can begin before its first scrape, and a pod can end
/// long before its last.
fn is_relevant(Observation { during, object }: &Observation, covered: Span) -> bool {
    let mut start = during.start;
    let mut end = during.end;
    let began = match object {
        ClusterObject::Pod(pod) => pod.scheduled,
        ClusterObject::Node(node) => node.meta.created,
        _ => None,
    };
    if let Some(began) = began
        && began >= covered.start
    {
        start = start.min(began);
    }
    if let ClusterObject::Pod(pod) = object
        && let Some(ended) = pod.finish.as_ref().and_then(|finish| finish.time())
    {
        end = end.min(ended);
    }
    start < covered.end && end > covered.start
}
