//! Rebuilds history from Prometheus, in chunks that are each stored whole, so that it can be stopped and resumed.

mod devices;
mod inference;
mod missing_metrics;
mod names;
mod nodes;
mod pods;
mod prometheus;
mod series;
mod terminations;

use std::collections::BTreeSet;

use anyhow::Result;
use slicebook_accounting::price::PriceSettings;
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, Observation};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};
use tokio::task::block_in_place;

use crate::store::{FactBlock, Store, UsageBlock};
use missing_metrics::MissingMetrics;
use names::NameRestorer;
pub use prometheus::PrometheusOptions;
use prometheus::{PrometheusClient, TooLarge};
use series::{PrometheusSeries, ScrapeInterval, scrapes, without_targets_label};

const CHUNK_USUAL: Timestamp = 6 * HOUR;
const CHUNK_LEAST: Timestamp = 5 * 60;
/// Read on both sides of a chunk, to know what goes on across its edges.
pub const MARGIN: Timestamp = 5 * 60;
/// What is left is CPU, memory and the extended resources.
const RESOURCES: &str =
    r#"resource!~"pods|storage|ephemeral_storage|hugepages_.*|attachable_volumes_.*""#;

fn as_time(value: f64) -> Option<Timestamp> {
    Some(value as Timestamp).filter(|&time| time > 0 && Span::ALWAYS.contains(time))
}

pub struct Backfill {
    prometheus: PrometheusClient,
    names: NameRestorer,
    cluster: Text,
    pub missing_metrics: MissingMetrics,
    /// What this run has stored.
    pub stored_periods: Vec<Span>,
}

/// What reading one chunk needs.
struct Chunk<'a> {
    prometheus: &'a PrometheusClient,
    names: &'a NameRestorer,
    /// With its margins.
    window: Span,
    interval: ScrapeInterval,
}

impl Chunk<'_> {
    fn samples(&self, name: &str, matchers: &str) -> Result<Vec<PrometheusSeries>> {
        self.prometheus.samples(name, matchers, self.window)
    }

    fn peaks(&self, name: &str, matchers: &str) -> Result<Vec<PrometheusSeries>> {
        self.prometheus.peaks(name, matchers, self.window)
    }
}

impl Backfill {
    pub async fn new(
        options: &PrometheusOptions,
        url: &str,
        cluster: Text,
        store: &Store,
        prices: &PriceSettings,
    ) -> Result<Backfill> {
        let prometheus = options.connect(url)?;
        let facts = store.load_facts().await?;
        let stored_keys: BTreeSet<&str> =
            facts.label_keys().chain(facts.node_label_keys()).collect();
        let spot_keys = prices.spot_labels().iter().map(|label| label.key.as_str());
        let keys = stored_keys
            .into_iter()
            .chain(spot_keys)
            .chain(options.label.iter().map(|key| key.trim()));
        let stored_resources: BTreeSet<&str> = facts.resource_names().collect();
        let priced_resources =
            prices.rows().iter().filter_map(|row| row.selector.resource.as_deref());
        let names = NameRestorer::new(keys, priced_resources.chain(stored_resources));
        Ok(Backfill {
            prometheus,
            names,
            cluster,
            missing_metrics: MissingMetrics::default(),
            stored_periods: Vec::new(),
        })
    }

    /// Tells `advance` of each second that is done with.
    pub async fn run(
        &mut self,
        store: &Store,
        period: Span,
        advance: impl Fn(Timestamp),
    ) -> Result<()> {
        let mut from = period.start;
        let mut length = CHUNK_USUAL;
        while from < period.end {
            let span = Span::new(from, (from + length).min(period.end));
            match block_in_place(|| self.read(span)) {
                Err(error) if error.is::<TooLarge>() && span.seconds() > CHUNK_LEAST => {
                    length = span.seconds() / 2
                }
                read => {
                    let (batches, usage) = read?;
                    store
                        .write(
                            &batches.iter().map(FactBlock::from_batch).collect::<Vec<_>>(),
                            usage,
                            None,
                        )
                        .await?;
                    self.stored_periods.extend(batches.iter().map(|batch| batch.covered));
                    advance(span.seconds());
                    from = span.end;
                }
            }
        }
        Ok(())
    }

    /// A batch for each part of `span` in which both nodes and pods were scraped.
    fn read(&mut self, span: Span) -> Result<(Vec<Batch>, Vec<UsageBlock>)> {
        let window = Span::new(span.start - MARGIN, span.end + MARGIN);
        let node_infos = self.prometheus.samples("kube_node_info", "", window)?;
        let Some(interval) = ScrapeInterval::of(&node_infos) else { return Ok(Default::default()) };
        nodes::refuse_several_clusters(&node_infos)?;
        let chunk = Chunk { prometheus: &self.prometheus, names: &self.names, window, interval };
        let pod_infos = without_targets_label(chunk.samples("kube_pod_info", "")?, "node");
        let missing = [&node_infos, &pod_infos]
            .into_iter()
            .flat_map(|infos| span.minus(&interval.unbroken(&scrapes(infos))));
        let periods = span.minus(&Span::union(missing));
        if periods.is_empty() {
            return Ok(Default::default());
        }
        let sightings =
            [chunk.nodes(&node_infos)?, chunk.namespaces()?, chunk.pods(&pod_infos)?].concat();
        let (devices, has_strays) = chunk.devices(&node_infos, &pod_infos, &sightings, span)?;
        let (servers, has_stray_servers) = chunk.servers()?;
        self.missing_metrics.has_stray_servers |= has_stray_servers;
        for sighting in sightings.iter() {
            self.missing_metrics.see(&sighting.object);
        }
        self.missing_metrics.has_devices |= !devices.is_empty();
        self.missing_metrics.has_stray_devices |= has_strays;

        let inventories = devices.iter().flat_map(|each| &each.inventories);
        let servers = servers.without_spans(&Span::ALWAYS.minus(&periods));
        let mut batches = Vec::new();
        let mut usage =
            vec![UsageBlock::from_rollup(&self.cluster, "", BatchSource::Prometheus, servers)];
        for covered in periods {
            let own = sightings
                .iter()
                .chain(inventories.clone())
                .filter(|sighting| bears_on(sighting, covered));
            batches.push(Batch {
                observations: own.cloned().collect(),
                ..Batch::new(&self.cluster, BatchSource::Prometheus, covered)
            });
            for each in &devices {
                usage.push(UsageBlock::from_samples(
                    &self.cluster,
                    &each.node,
                    BatchSource::Prometheus,
                    covered,
                    each.usage.within(covered),
                )?);
            }
        }
        Ok((batches, usage))
    }
}

/// An object can begin before its first scrape, and a pod can end long before its last.
fn bears_on(Observation { during, object }: &Observation, covered: Span) -> bool {
    let (start, end) = match object {
        ClusterObject::Pod(pod) => {
            (pod.scheduled, pod.finish.as_ref().and_then(|finish| finish.time()))
        }
        ClusterObject::Node(node) => (node.meta.created, None),
        _ => (None, None),
    };
    let start = start.filter(|&start| start >= covered.start).unwrap_or(during.start);
    start.min(during.start) < covered.end
        && end.unwrap_or(during.end).min(during.end) > covered.start
}
