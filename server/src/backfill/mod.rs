//! Rebuilds history from Prometheus, in chunks that are each stored whole, so that it can be stopped and resumed.

mod devices;
mod ends;
mod lacks;
mod names;
mod nodes;
mod pods;
mod prometheus;
mod series;
mod servers;

use std::collections::BTreeSet;

use anyhow::Result;
use slicebook_accounting::price::Prices;
use slicebook_model::cluster::{Batch, Object, Sighting, Source};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Second, Span};
use tokio::task::block_in_place;

use crate::store::{Block, Store, UsageBlock};
use lacks::Lacks;
use names::Names;
pub use prometheus::Options;
use prometheus::{Prometheus, TooLarge};
use series::{Interval, Series, scrapes, without_targets_label};

const CHUNK_USUAL: Second = 6 * HOUR;
const CHUNK_LEAST: Second = 5 * 60;
/// Read on both sides of a chunk, to know what goes on across its edges.
pub const MARGIN: Second = 5 * 60;
/// What is left is CPU, memory and the extended resources.
const RESOURCES: &str = r#"resource!~"pods|storage|ephemeral_storage|hugepages_.*|attachable_volumes_.*""#;

fn as_time(value: f64) -> Option<Second> {
    Some(value as Second).filter(|&time| time > 0 && Span::ALWAYS.contains(time))
}

pub struct Backfill {
    prometheus: Prometheus,
    names: Names,
    cluster: Text,
    pub lacks: Lacks,
    /// What this run has stored.
    pub stored: Vec<Span>,
}

/// What reading one chunk needs.
struct Chunk<'a> {
    prometheus: &'a Prometheus,
    names: &'a Names,
    /// With its margins.
    window: Span,
    interval: Interval,
}

impl Chunk<'_> {
    fn samples(&self, name: &str, matchers: &str) -> Result<Vec<Series>> {
        self.prometheus.samples(name, matchers, self.window)
    }

    fn peaks(&self, name: &str, matchers: &str) -> Result<Vec<Series>> {
        self.prometheus.peaks(name, matchers, self.window)
    }
}

impl Backfill {
    pub async fn new(options: &Options, url: &str, cluster: Text, store: &Store, prices: &Prices) -> Result<Backfill> {
        let (prometheus, facts) = (options.connect(url)?, store.facts().await?);
        let stored_keys: BTreeSet<&str> = facts.label_keys().chain(facts.node_label_keys()).collect();
        let spot_keys = prices.spot_labels().iter().map(|label| label.key.as_str());
        let keys = stored_keys.into_iter().chain(spot_keys).chain(options.label.iter().map(|key| key.trim()));
        let stored_resources: BTreeSet<&str> = facts.resource_names().collect();
        let priced_resources = prices.rows().iter().filter_map(|row| row.selector.resource.as_deref());
        let names = Names::new(keys, priced_resources.chain(stored_resources));
        Ok(Backfill { prometheus, names, cluster, lacks: Lacks::default(), stored: Vec::new() })
    }

    /// Tells `advance` of each second that is done with.
    pub async fn run(&mut self, store: &Store, period: Span, advance: impl Fn(Second)) -> Result<()> {
        let (mut from, mut length) = (period.start, CHUNK_USUAL);
        while from < period.end {
            let span = Span::new(from, (from + length).min(period.end));
            match block_in_place(|| self.read(span)) {
                Err(error) if error.is::<TooLarge>() && span.seconds() > CHUNK_LEAST => length = span.seconds() / 2,
                read => {
                    let (batches, usage) = read?;
                    store.write(&batches.iter().map(Block::of).collect::<Vec<_>>(), usage, None).await?;
                    self.stored.extend(batches.iter().map(|batch| batch.covered));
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
        let Some(interval) = Interval::of(&node_infos) else { return Ok(Default::default()) };
        nodes::refuse_several_clusters(&node_infos)?;
        let chunk = Chunk { prometheus: &self.prometheus, names: &self.names, window, interval };
        let pod_infos = without_targets_label(chunk.samples("kube_pod_info", "")?, "node");
        let missing =
            [&node_infos, &pod_infos].into_iter().flat_map(|infos| span.minus(&interval.unbroken(&scrapes(infos))));
        let periods = span.minus(&Span::union(missing));
        if periods.is_empty() {
            return Ok(Default::default());
        }
        let sightings = [chunk.nodes(&node_infos)?, chunk.namespaces()?, chunk.pods(&pod_infos)?].concat();
        let (devices, has_strays) = chunk.devices(&node_infos, &pod_infos, &sightings, span)?;
        let (servers, has_stray_servers) = chunk.servers()?;
        self.lacks.has_stray_servers |= has_stray_servers;
        sightings.iter().for_each(|sighting| self.lacks.see(&sighting.object));
        self.lacks.has_devices |= !devices.is_empty();
        self.lacks.has_stray_devices |= has_strays;

        let inventories = devices.iter().flat_map(|each| &each.inventories);
        let servers = servers.without(&Span::ALWAYS.minus(&periods));
        let (mut batches, mut usage) =
            (Vec::new(), vec![UsageBlock::of_digest(&self.cluster, "", Source::Prometheus, servers)]);
        for covered in periods {
            let own = sightings.iter().chain(inventories.clone()).filter(|sighting| bears_on(sighting, covered));
            batches.push(Batch {
                sightings: own.cloned().collect(),
                ..Batch::new(&self.cluster, Source::Prometheus, covered)
            });
            for each in &devices {
                usage.push(UsageBlock::of(
                    &self.cluster,
                    &each.node,
                    Source::Prometheus,
                    covered,
                    each.usage.within(covered),
                )?);
            }
        }
        Ok((batches, usage))
    }
}

/// An object can begin before its first scrape, and a pod can end long before its last.
fn bears_on(Sighting { during, object }: &Sighting, covered: Span) -> bool {
    let (start, end) = match object {
        Object::Pod(pod) => (pod.scheduled, pod.finish.as_ref().and_then(|finish| finish.time())),
        Object::Node(node) => (node.meta.created, None),
        _ => (None, None),
    };
    let start = start.filter(|&start| start >= covered.start).unwrap_or(during.start);
    start.min(during.start) < covered.end && end.unwrap_or(during.end).min(during.end) > covered.start
}
