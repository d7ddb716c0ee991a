//! Each node's life, from all the copies of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::timeline::Timeline;
use crate::cluster::{Device, Facts, Node, Seen, Slice};
use crate::text::Text;
use crate::time::{Second, Span};

pub struct NodeLife<'a> {
    pub cluster: &'a Text,
    pub name: &'a Text,
    pub span: Span,
    pub versions: Timeline<&'a Arc<Node>>,
    /// The periods for which its pods are known.
    pub observed: Vec<Span>,
    /// When it was asked to go, if it was not seen to have gone.
    pub terminating: Option<Second>,
    created: Option<Second>,
    slices: Vec<(Span, &'a Slice)>,
}

/// In order of cluster, name and time. Lives of one name never overlap.
pub fn lives(facts: &Facts) -> Vec<NodeLife<'_>> {
    let mut copies: BTreeMap<u128, Vec<&Seen<Arc<Node>>>> = BTreeMap::new();
    for seen in &facts.nodes {
        copies.entry(facts.identity(seen.origin, &seen.object.meta)).or_default().push(seen);
    }
    let mut lives: Vec<NodeLife> = copies.into_values().map(|copies| life(facts, copies)).collect();
    lives.sort_by_key(|life| (life.cluster, life.name, life.created));
    for next in 1..lives.len() {
        if (lives[next - 1].cluster, lives[next - 1].name) == (lives[next].cluster, lives[next].name) {
            lives[next - 1].span.end = lives[next - 1].span.end.min(lives[next].span.start);
        }
    }
    lives.retain(|life| life.span.seconds() > 0);

    let mut slices: BTreeMap<(&Text, &Text), Vec<(Span, &Slice)>> = BTreeMap::new();
    for Seen { origin, object: slice } in &facts.slices {
        let mut seen = facts.covered(*origin);
        seen.end =
            slice.meta.gone().filter(|_| facts.snapshot_hour().is_none()).map_or(seen.end, |gone| gone.min(seen.end));
        slices.entry((facts.cluster(*origin), &slice.node)).or_default().push((seen, slice));
    }
    for life in &mut lives {
        life.slices = slices.get(&(life.cluster, life.name)).cloned().unwrap_or_default();
        life.slices
            .sort_by_key(|&(_, slice)| std::cmp::Reverse((slice.generation, slice.meta.resource_version, slice)));
    }
    lives
}

fn life<'a>(facts: &'a Facts, mut copies: Vec<&'a Seen<Arc<Node>>>) -> NodeLife<'a> {
    copies.sort_by_key(|seen| (seen.object.meta.gone().is_some(), seen.object.meta.resource_version, &seen.object));
    let last = copies[copies.len() - 1];
    let meta = &last.object.meta;
    let seen: Vec<_> = copies.iter().map(|seen| (facts.covered(seen.origin), &seen.object)).collect();
    let hull = seen.iter().fold(seen[0].0, |hull, &(span, _)| hull.hull(span));
    let history = Span::new(meta.created.unwrap_or(hull.start), meta.gone().unwrap_or(hull.end));
    NodeLife {
        cluster: facts.cluster(last.origin),
        name: &meta.name,
        span: facts.snapshot_hour().unwrap_or(history),
        versions: Timeline::of(&seen, |a, b| a == b),
        observed: Span::union(seen.iter().map(|&(span, _)| span)),
        terminating: meta.deleted.filter(|_| meta.lingering && facts.snapshot_hour().is_none()),
        created: meta.created,
        slices: Vec::new(),
    }
}

impl<'a> NodeLife<'a> {
    /// The times at which its labels, devices or coverage can change.
    pub fn changes(&self) -> impl Iterator<Item = Second> {
        let spans = self.observed.iter().chain(self.slices.iter().map(|(seen, _)| seen));
        self.versions.changes().chain(spans.flat_map(|span| [span.start, span.end]))
    }

    /// What the newest generation of each pool lists, with the pool's name.
    pub fn devices_at(&self, time: Second) -> Vec<(&'a Text, &'a Device)> {
        let mut generations = BTreeMap::new();
        let mut devices = BTreeMap::new();
        for &(_, slice) in self.slices.iter().filter(|(seen, _)| seen.contains(time)) {
            if *generations.entry(&slice.pool).or_insert(slice.generation) == slice.generation {
                for device in &slice.devices {
                    devices.entry((&slice.pool, &device.name)).or_insert(device);
                }
            }
        }
        devices.into_iter().map(|((pool, _), device)| (pool, device)).collect()
    }
}
