//! Cards, their layouts and their use from dcgm-exporter's series.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use slicebook_engine::cluster::{Card, Inventory, Object, Sighting};
use slicebook_engine::text::Text;
use slicebook_engine::time::{Second, Span};
use slicebook_engine::usage::Usage;
use slicebook_engine::usage::dcgm::{self, Field, PREFIX};

use super::Chunk;
use super::series::{Interval, Series, grouped, scrapes};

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
    pub fn devices(&self, node_infos: &[Series], pod_infos: &[Series], span: Span) -> Result<(Vec<Devices>, bool)> {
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
        let by_node = grouped(&all, node);
        let has_strays = by_node.contains_key(&None);
        Ok((
            by_node.into_iter().filter_map(|(node, own)| Some(devices(node?, &own, self.interval))).collect(),
            has_strays,
        ))
    }
}

fn devices(node: &str, all: &[&Series], otherwise: Interval) -> Devices {
    let interval = Interval::of(all.iter().copied()).unwrap_or(otherwise);
    let fields: Vec<(Field, &Series)> =
        all.iter().filter_map(|&series| Some((Field::of(&series.labels)?, series))).collect();
    let mut times = scrapes(all.iter().copied());
    // Replicas of Prometheus each scrape the same values.
    times.dedup_by(|later, earlier| (*later - *earlier) * 4 < interval.0 * 3);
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
    // A card that one scrape lacks is still billed.
    let uuids: BTreeSet<Text> = layouts.iter().flat_map(|(_, cards)| cards).map(|card| card.uuid.clone()).collect();
    let inventory = |(time, cards): (Second, Vec<Card>)| {
        let card = |uuid: &Text| {
            cards
                .iter()
                .find(|card| card.uuid == *uuid)
                .cloned()
                .unwrap_or(Card { uuid: uuid.clone(), ..Card::default() })
        };
        Sighting::since(
            time,
            Object::Inventory(Inventory {
                node: node.into(),
                cards: without_memory(&uuids.iter().map(card).collect::<Vec<_>>()),
            }),
        )
    };
    Devices {
        node: node.into(),
        inventories: layouts.into_iter().map(inventory).collect(),
        usage: Usage::merged(moments),
    }
}

fn without_memory(cards: &[Card]) -> Vec<Card> {
    let mut cards = cards.to_vec();
    for card in &mut cards {
        card.memory_mib = None;
        card.instances.iter_mut().for_each(|instance| instance.memory_mib = None);
    }
    cards
}
