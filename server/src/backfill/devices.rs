//! Cards, their layouts and their use from dcgm-exporter's series.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use slicebook_model::cluster::{ClusterObject, GpuInventory, Observation, PhysicalGpu};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::dcgm::{self, DcgmSeries, PREFIX};

use super::Chunk;
use super::series::{PrometheusSeries, ScrapeInterval, grouped};

pub struct NodeDevices {
    pub node: Text,
    /// Its layouts, in order of time.
    pub inventories: Vec<Observation>,
    pub usage: NodeUsage,
}

/// Every name and address that leads to one node: its own, its exporter's and its other pods'.
fn aliases<'a>(
    node_infos: &'a [PrometheusSeries],
    pod_infos: &'a [PrometheusSeries],
) -> BTreeMap<&'a str, &'a str> {
    let exporters = pod_infos.iter().filter(|info| info.label("pod").contains("dcgm"));
    let of_pods = exporters.flat_map(|info| {
        ["pod", "pod_ip", "host_ip"].map(|key| (info.label(key), info.label("node")))
    });
    let of_nodes = node_infos
        .iter()
        .flat_map(|info| ["node", "internal_ip"].map(|key| (info.label(key), info.label("node"))));
    of_pods.chain(of_nodes).filter(|(alias, node)| !alias.is_empty() && !node.is_empty()).collect()
}

impl Chunk<'_> {
    /// Also returns whether some series belong to no known node.
    pub fn devices(
        &self,
        node_infos: &[PrometheusSeries],
        pod_infos: &[PrometheusSeries],
        sightings: &[Observation],
        span: Span,
    ) -> Result<(Vec<NodeDevices>, bool)> {
        let mut all = Vec::new();
        for name in dcgm::field_names() {
            all.extend(self.prometheus.samples(&format!("{PREFIX}{name}"), "", span)?);
        }
        let aliases = aliases(node_infos, pod_infos);
        let node = |series: &PrometheusSeries| {
            let names = ["node", "kubernetes_node", "Hostname", "hostname", "pod", "instance"]
                .into_iter()
                .filter_map(|key| series.labels.get(key));
            names
                .map(|name| name.rsplit_once(':').map_or(name.as_str(), |(host, _)| host))
                .find_map(|name| aliases.get(name).copied())
        };
        let mut births: BTreeMap<&str, BTreeSet<Timestamp>> = BTreeMap::new();
        for sighting in sightings {
            if let ClusterObject::Node(node) = &sighting.object {
                births.entry(&node.meta.name).or_default().extend(node.meta.created);
            }
        }
        let by_node = grouped(&all, node);
        let has_strays = by_node.contains_key(&None);
        Ok((
            by_node
                .into_iter()
                .filter_map(|(node, own)| {
                    Some(devices(
                        node?,
                        &own,
                        &births.remove(node?).unwrap_or_default(),
                        self.interval,
                    ))
                })
                .collect(),
            has_strays,
        ))
    }
}

fn devices(
    node: &str,
    all: &[&PrometheusSeries],
    births: &BTreeSet<Timestamp>,
    otherwise: ScrapeInterval,
) -> NodeDevices {
    let interval = ScrapeInterval::of(all.iter().copied()).unwrap_or(otherwise);
    let fields: Vec<(DcgmSeries, &PrometheusSeries)> =
        all.iter().filter_map(|&series| Some((DcgmSeries::of(&series.labels)?, series))).collect();
    let times = interval.scrapes(all);
    let mut layouts: Vec<(Timestamp, Vec<PhysicalGpu>)> = Vec::new();
    let mut moments = Vec::new();
    for (place, &time) in times.iter().enumerate() {
        let mut moment = dcgm::snapshot(
            fields
                .iter()
                .filter_map(|(field, series)| Some((field, interval.value_at(series, time)?))),
        );
        // Sums of used and free memory waver by a MiB, which is no new layout.
        match layouts.last() {
            Some((_, cards)) if without_memory(cards) == without_memory(&moment.gpus) => {
                moment.gpus.clone_from(cards)
            }
            _ => layouts.push((time, moment.gpus.clone())),
        }
        let next = times.get(place + 1).copied().filter(|&next| interval.bridges(time, next));
        moments.push(NodeUsage::from_snapshot(
            Span::new(time, next.unwrap_or(time + interval.0)),
            moment,
        ));
    }
    let lives =
        layouts.chunk_by(|earlier, later| births.range(earlier.0 + 1..=later.0).next().is_none());
    let inventory = |(time, cards)| {
        Observation::since(
            time,
            ClusterObject::Inventory(GpuInventory { node: node.into(), gpus: cards }),
        )
    };
    NodeDevices {
        node: node.into(),
        inventories: lives.flat_map(completed).map(inventory).collect(),
        usage: NodeUsage::merged(moments),
    }
}

/// One machine's layouts, each with as many cards as it ever showed at once. A card that a scrape lacks is still billed.
fn completed(
    layouts: &[(Timestamp, Vec<PhysicalGpu>)],
) -> impl Iterator<Item = (Timestamp, Vec<PhysicalGpu>)> {
    let fullest = layouts
        .iter()
        .map(|(_, cards)| &cards[..])
        .max_by_key(|cards| cards.len())
        .unwrap_or_default();
    layouts.iter().map(move |(time, cards)| {
        let lacking = fullest.iter().filter(|card| cards.iter().all(|own| own.uuid != card.uuid));
        let lacking =
            lacking.map(|card| PhysicalGpu { uuid: card.uuid.clone(), ..PhysicalGpu::default() });
        let mut cards: Vec<PhysicalGpu> =
            without_memory(cards).into_iter().chain(lacking).take(fullest.len()).collect();
        cards.sort_unstable();
        (*time, cards)
    })
}

fn without_memory(cards: &[PhysicalGpu]) -> Vec<PhysicalGpu> {
    let mut cards = cards.to_vec();
    for card in &mut cards {
        card.memory_mib = None;
        for instance in card.instances.iter_mut() {
            instance.memory_mib = None;
        }
    }
    cards
}

#[cfg(test)]
mod tests {
    use slicebook_model::usage::exposition::METRIC_NAME_LABEL;

    use super::*;

    #[test]
    fn replaced_cards_and_machines_are_not_added_up() {
        let card = |uuid: &str, scrapes: std::ops::Range<i64>| PrometheusSeries {
            labels: [(METRIC_NAME_LABEL, "DCGM_FI_DEV_GPU_UTIL"), ("UUID", uuid)]
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            samples: scrapes.map(|scrape| (scrape * 60, 1.0)).collect(),
        };
        let all = [card("a", 0..10), card("b", 0..4), card("c", 6..10), card("d", 20..30)];
        let found =
            devices("n1", &all.each_ref(), &[0, 1100].into(), ScrapeInterval(60)).inventories;
        let count = |each: &Observation| {
            if let ClusterObject::Inventory(inventory) = &each.object {
                inventory.gpus.len()
            } else {
                0
            }
        };
        assert_eq!(found.iter().map(count).collect::<Vec<_>>(), [2, 2, 2, 1]);
    }
}
