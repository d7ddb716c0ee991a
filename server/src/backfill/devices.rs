//! Cards, their layouts and their use from dcgm-exporter's series.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use slicebook_model::cluster::{Card, Inventory, Object, Sighting};
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::usage::Usage;
use slicebook_model::usage::dcgm::{self, Field, PREFIX};

use super::Chunk;
use super::series::{Interval, Series, grouped};

pub struct Devices {
    pub node: Text,
    /// Its layouts, in order of time.
    pub inventories: Vec<Sighting>,
    pub usage: Usage,
}

/// Every name and address that leads to one node: its own, its exporter's and its other pods'.
fn aliases<'a>(node_infos: &'a [Series], pod_infos: &'a [Series]) -> BTreeMap<&'a str, &'a str> {
    let exporters = pod_infos.iter().filter(|info| info.label("pod").contains("dcgm"));
    let of_pods =
        exporters.flat_map(|info| ["pod", "pod_ip", "host_ip"].map(|key| (info.label(key), info.label("node"))));
    let of_nodes =
        node_infos.iter().flat_map(|info| ["node", "internal_ip"].map(|key| (info.label(key), info.label("node"))));
    of_pods.chain(of_nodes).filter(|(alias, node)| !alias.is_empty() && !node.is_empty()).collect()
}

impl Chunk<'_> {
    /// Also returns whether some series belong to no known node.
    pub fn devices(
        &self,
        node_infos: &[Series],
        pod_infos: &[Series],
        sightings: &[Sighting],
        span: Span,
    ) -> Result<(Vec<Devices>, bool)> {
        let mut all = Vec::new();
        for name in dcgm::field_names() {
            all.extend(self.prometheus.samples(&format!("{PREFIX}{name}"), "", span)?);
        }
        let aliases = aliases(node_infos, pod_infos);
        let node = |series: &Series| {
            let names = ["node", "kubernetes_node", "Hostname", "hostname", "pod", "instance"]
                .into_iter()
                .filter_map(|key| series.labels.get(key));
            names
                .map(|name| name.rsplit_once(':').map_or(name.as_str(), |(host, _)| host))
                .find_map(|name| aliases.get(name).copied())
        };
        let mut births: BTreeMap<&str, BTreeSet<Second>> = BTreeMap::new();
        for sighting in sightings {
            if let Object::Node(node) = &sighting.object {
                births.entry(&node.meta.name).or_default().extend(node.meta.created);
            }
        }
        let by_node = grouped(&all, node);
        let has_strays = by_node.contains_key(&None);
        Ok((
            by_node
                .into_iter()
                .filter_map(|(node, own)| {
                    Some(devices(node?, &own, &births.remove(node?).unwrap_or_default(), self.interval))
                })
                .collect(),
            has_strays,
        ))
    }
}

fn devices(node: &str, all: &[&Series], births: &BTreeSet<Second>, otherwise: Interval) -> Devices {
    let interval = Interval::of(all.iter().copied()).unwrap_or(otherwise);
    let fields: Vec<(Field, &Series)> =
        all.iter().filter_map(|&series| Some((Field::of(&series.labels)?, series))).collect();
    let times = interval.scrapes(all);
    let mut layouts: Vec<(Second, Vec<Card>)> = Vec::new();
    let mut moments = Vec::new();
    for (place, &time) in times.iter().enumerate() {
        let mut moment =
            dcgm::moment(fields.iter().filter_map(|(field, series)| Some((field, interval.value_at(series, time)?))));
        // Sums of used and free memory waver by a MiB, which is no new layout.
        match layouts.last() {
            Some((_, cards)) if without_memory(cards) == without_memory(&moment.cards) => {
                moment.cards.clone_from(cards)
            }
            _ => layouts.push((time, moment.cards.clone())),
        }
        let next = times.get(place + 1).copied().filter(|&next| interval.bridges(time, next));
        moments.push(Usage::of(Span::new(time, next.unwrap_or(time + interval.0)), moment));
    }
    let lives = layouts.chunk_by(|earlier, later| births.range(earlier.0 + 1..=later.0).next().is_none());
    let inventory = |(time, cards)| Sighting::since(time, Object::Inventory(Inventory { node: node.into(), cards }));
    Devices {
        node: node.into(),
        inventories: lives.flat_map(completed).map(inventory).collect(),
        usage: Usage::merged(moments),
    }
}

/// One machine's layouts, each with as many cards as it ever showed at once. A card that a scrape lacks is still billed.
fn completed(layouts: &[(Second, Vec<Card>)]) -> impl Iterator<Item = (Second, Vec<Card>)> {
    let fullest = layouts.iter().map(|(_, cards)| &cards[..]).max_by_key(|cards| cards.len()).unwrap_or_default();
    layouts.iter().map(move |(time, cards)| {
        let lacking = fullest.iter().filter(|card| cards.iter().all(|own| own.uuid != card.uuid));
        let lacking = lacking.map(|card| Card { uuid: card.uuid.clone(), ..Card::default() });
        let mut cards: Vec<Card> = without_memory(cards).into_iter().chain(lacking).take(fullest.len()).collect();
        cards.sort_unstable();
        (*time, cards)
    })
}

fn without_memory(cards: &[Card]) -> Vec<Card> {
    let mut cards = cards.to_vec();
    for card in &mut cards {
        card.memory_mib = None;
        card.instances.iter_mut().for_each(|instance| instance.memory_mib = None);
    }
    cards
}

#[cfg(test)]
mod tests {
    use slicebook_model::usage::exposition::NAME;

    use super::*;

    #[test]
    fn replaced_cards_and_machines_are_not_added_up() {
        let card = |uuid: &str, scrapes: std::ops::Range<i64>| Series {
            labels: [(NAME, "DCGM_FI_DEV_GPU_UTIL"), ("UUID", uuid)]
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            samples: scrapes.map(|scrape| (scrape * 60, 1.0)).collect(),
        };
        let all = [card("a", 0..10), card("b", 0..4), card("c", 6..10), card("d", 20..30)];
        let found = devices("n1", &all.each_ref(), &[0, 1100].into(), Interval(60)).inventories;
        let count =
            |each: &Sighting| if let Object::Inventory(inventory) = &each.object { inventory.cards.len() } else { 0 };
        assert_eq!(found.iter().map(count).collect::<Vec<_>>(), [2, 2, 2, 1]);
    }
}
