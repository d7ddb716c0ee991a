//! GPUs, their MIG layouts and their usage, from dcgm-exporter's series.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use slicebook_model::cluster::{ClusterObject, GpuInventory, Observation, PhysicalGpu};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::dcgm::DcgmSeries;
use slicebook_model::usage::{NodeUsage, dcgm};

use super::chunk::Chunk;
use super::scrape_interval::ScrapeInterval;
use super::series::{PrometheusSeries, group_by};

/// The labels that may lead from a dcgm-exporter series to its node, the most reliable first.
const NODE_LABELS: [&str; 6] =
    ["node", "kubernetes_node", "Hostname", "hostname", "pod", "instance"];

/// What dcgm-exporter reported in one chunk.
pub struct ChunkDevices {
    pub nodes: Vec<NodeDevices>,
    pub has_series_without_node: bool,
}

/// What dcgm-exporter reported of one node.
pub struct NodeDevices {
    pub node: Text,
    /// Its layouts, in order of time.
    pub inventories: Vec<Observation>,
    pub usage: NodeUsage,
}

/// A node's GPUs and their MIG instances, from one scrape until they change.
struct Layout {
    since: Timestamp,
    gpus: Vec<PhysicalGpu>,
}

impl Chunk<'_> {
    /// `span` is the chunk without its margins.
    pub fn devices(
        &self,
        node_infos: &[PrometheusSeries],
        pod_infos: &[PrometheusSeries],
        observations: &[Observation],
        span: Span,
    ) -> Result<ChunkDevices> {
        let mut dcgm_series = Vec::new();
        for field in dcgm::field_names() {
            dcgm_series.extend(self.prometheus.samples(
                &format!("{}{field}", dcgm::PREFIX),
                "",
                span,
            )?);
        }
        let aliases = node_aliases(node_infos, pod_infos);
        let mut creation_times = node_creation_times(observations);
        let mut devices = ChunkDevices { nodes: Vec::new(), has_series_without_node: false };
        for (node, series) in group_by(&dcgm_series, |series| find_node(series, &aliases)) {
            let Some(node) = node else {
                devices.has_series_without_node = true;
                continue;
            };
            let created = creation_times.remove(node).unwrap_or_default();
            devices.nodes.push(node_devices(node, &series, &created, self.interval));
        }
        Ok(devices)
    }
}

/// Maps the names and addresses of nodes, and of their dcgm-exporter pods, to the nodes' names.
fn node_aliases<'a>(
    node_infos: &'a [PrometheusSeries],
    pod_infos: &'a [PrometheusSeries],
) -> BTreeMap<&'a str, &'a str> {
    let mut aliases = BTreeMap::new();
    for info in pod_infos {
        if info.label("pod").contains("dcgm") {
            add_aliases(&mut aliases, info, &["pod", "pod_ip", "host_ip"]);
        }
    }
    for info in node_infos {
        add_aliases(&mut aliases, info, &["node", "internal_ip"]);
    }
    aliases
}

fn add_aliases<'a>(
    aliases: &mut BTreeMap<&'a str, &'a str>,
    info: &'a PrometheusSeries,
    keys: &[&str],
) {
    let node = info.label("node");
    for key in keys {
        let alias = info.label(key);
        if !alias.is_empty() && !node.is_empty() {
            aliases.insert(alias, node);
        }
    }
}

fn find_node<'a>(series: &PrometheusSeries, aliases: &BTreeMap<&str, &'a str>) -> Option<&'a str> {
    NODE_LABELS.into_iter().find_map(|key| {
        let value = series.labels.get(key)?.as_str();
        let without_port = value.rsplit_once(':').map_or(value, |(host, _)| host);
        aliases.get(without_port).copied()
    })
}

/// A name has several creation times if its machine was replaced.
fn node_creation_times(observations: &[Observation]) -> BTreeMap<&str, BTreeSet<Timestamp>> {
    let mut times: BTreeMap<&str, BTreeSet<Timestamp>> = BTreeMap::new();
    for observation in observations {
        if let ClusterObject::Node(node) = &observation.object {
            times.entry(&node.meta.name).or_default().extend(node.meta.created);
        }
    }
    times
}

fn node_devices(
    node: &str,
    series: &[&PrometheusSeries],
    creation_times: &BTreeSet<Timestamp>,
    default_interval: ScrapeInterval,
) -> NodeDevices {
    let interval = ScrapeInterval::of(series.iter().copied()).unwrap_or(default_interval);
    let fields: Vec<(DcgmSeries, &PrometheusSeries)> = series
        .iter()
        .filter_map(|&series| Some((DcgmSeries::of(&series.labels)?, series)))
        .collect();
    let times = interval.distinct_scrapes(series);
    let mut layouts: Vec<Layout> = Vec::new();
    let mut usage = Vec::new();
    for (index, &time) in times.iter().enumerate() {
        let values = fields
            .iter()
            .filter_map(|(field, series)| Some((field, interval.value_at(series, time)?)));
        let mut snapshot = dcgm::snapshot(values);
        // The sum of used and free memory wavers by a MiB, which is no new layout.
        match layouts.last() {
            Some(last) if without_memory(&last.gpus) == without_memory(&snapshot.gpus) => {
                snapshot.gpus.clone_from(&last.gpus)
            }
            _ => layouts.push(Layout { since: time, gpus: snapshot.gpus.clone() }),
        }
        let end = match times.get(index + 1) {
            Some(&next) if interval.is_continuous(time, next) => next,
            _ => time + interval.seconds,
        };
        usage.push(NodeUsage::from_snapshot(Span::new(time, end), snapshot));
    }
    let machines = layouts.chunk_by(|earlier, later| {
        creation_times.range(earlier.since + 1..=later.since).next().is_none()
    });
    NodeDevices {
        node: node.into(),
        inventories: machines.flat_map(|layouts| inventories(node, layouts)).collect(),
        usage: NodeUsage::merged(usage),
    }
}

/// One machine's layouts, each padded to the most GPUs that it ever showed at once. A GPU that one
/// scrape misses is still paid for.
fn inventories(node: &str, layouts: &[Layout]) -> Vec<Observation> {
    let fullest = layouts
        .iter()
        .map(|layout| &layout.gpus[..])
        .max_by_key(|gpus| gpus.len())
        .unwrap_or_default();
    let mut observations = Vec::new();
    for layout in layouts {
        let mut gpus = without_memory(&layout.gpus);
        for known in fullest {
            if layout.gpus.iter().all(|gpu| gpu.uuid != known.uuid) {
                gpus.push(PhysicalGpu { uuid: known.uuid.clone(), ..PhysicalGpu::default() });
            }
        }
        gpus.truncate(fullest.len());
        gpus.sort_unstable();
        let inventory = GpuInventory { node: node.into(), gpus };
        observations.push(Observation::since(layout.since, ClusterObject::Inventory(inventory)));
    }
    observations
}

fn without_memory(gpus: &[PhysicalGpu]) -> Vec<PhysicalGpu> {
    let mut gpus = gpus.to_vec();
    for gpu in &mut gpus {
        gpu.memory_mib = None;
        for instance in &mut gpu.instances {
            instance.memory_mib = None;
        }
    }
    gpus
}

#[cfg(test)]
mod tests {
    use slicebook_model::usage::exposition::METRIC_NAME_LABEL;

    use super::*;

    fn gpu_series(uuid: &str, minutes: std::ops::Range<i64>) -> PrometheusSeries {
        let labels = [(METRIC_NAME_LABEL, "DCGM_FI_DEV_GPU_UTIL"), ("UUID", uuid)];
        PrometheusSeries {
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            samples: minutes.map(|minute| (minute * 60, 1.0)).collect(),
        }
    }

    fn gpu_count(observation: &Observation) -> usize {
        match &observation.object {
            ClusterObject::Inventory(inventory) => inventory.gpus.len(),
            _ => 0,
        }
    }

    #[test]
    fn replaced_gpus_and_machines_are_not_added_up() {
        let series = [
            gpu_series("a", 0..10),
            gpu_series("b", 0..4),
            gpu_series("c", 6..10),
            gpu_series("d", 20..30),
        ];
        let interval = ScrapeInterval { seconds: 60 };
        let devices = node_devices("n1", &series.each_ref(), &[0, 1100].into(), interval);
        assert_eq!(devices.inventories.iter().map(gpu_count).collect::<Vec<_>>(), [2, 2, 2, 1]);
    }
}
