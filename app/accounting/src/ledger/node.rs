//! Each node's life, from all the copies of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::timeline::Timeline;
use crate::note::{DataProblem, ProblemOccurrence};
use crate::share::SliceDevice;
use slicebook_model::accelerator;
use slicebook_model::cluster::{
    BatchSource, Facts, GpuInventory, Node, Observed, Origin, ResourceSlice,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

type Copies<'a> = Vec<&'a Observed<Arc<Node>>>;

pub struct NodeLife<'a> {
    pub cluster: &'a Text,
    pub name: &'a Text,
    pub span: Span,
    pub versions: Timeline<&'a Arc<Node>>,
    /// The periods for which its pods are known.
    pub observed: Vec<Span>,
    /// For each source, the periods in which it alone says which pods were here.
    pub ruled: [Vec<Span>; BatchSource::ALL.len()],
    /// When it was asked to go, if files do not show it gone.
    pub terminating: Option<Timestamp>,
    /// It went while the watch was away, and ends when it was last seen.
    pub has_estimated_end: bool,
    created: Option<Timestamp>,
    slices: Vec<(Span, &'a ResourceSlice)>,
    /// Its collector's inventories, with the time of the first.
    measured: Option<(Timestamp, Timeline<&'a GpuInventory>)>,
    backfilled: Option<Timeline<&'a GpuInventory>>,
}

/// In order of cluster, name and time. Lives of one name never overlap.
pub fn lives<'a>(
    facts: &'a Facts,
    watched: &BTreeMap<Text, Vec<Span>>,
    telling_of_pods: &HashSet<Origin>,
) -> Vec<NodeLife<'a>> {
    let life = |copies: Copies<'a>| {
        let watched = watched.get(facts.cluster(copies[0].origin));
        life(facts, copies, watched.map_or(&[], Vec::as_slice), telling_of_pods)
    };
    let mut lives: Vec<NodeLife> = by_identity(facts).into_values().map(life).collect();
    lives.sort_by_key(|life| (life.cluster, life.name, life.created.unwrap_or(life.span.start)));
    for next in 1..lives.len() {
        if (lives[next - 1].cluster, lives[next - 1].name)
            == (lives[next].cluster, lives[next].name)
        {
            lives[next - 1].span.end = lives[next - 1].span.end.min(lives[next].span.start);
        }
    }
    lives.retain(|life| life.span.seconds() > 0);
    add_slices(facts, &mut lives);
    add_inventories(facts, &mut lives);
    lives
}

/// Prometheus knows no UID of a node, so its copies join those of the same name and creation.
/// Where it lacks the creation too, they join the namesake that was made last before them.
fn by_identity(facts: &Facts) -> BTreeMap<u128, Copies<'_>> {
    let identity = |seen: &Observed<Arc<Node>>| facts.identity(seen.origin, &seen.object.meta);
    let mut births: HashMap<_, BTreeMap<Timestamp, (bool, u128)>> = HashMap::default();
    for seen in &facts.nodes {
        let meta = &seen.object.meta;
        if let Some(created) = meta.created {
            let namesakes = births.entry((facts.cluster(seen.origin), &meta.name)).or_default();
            let own = (meta.uid.is_empty(), identity(seen));
            namesakes.entry(created).and_modify(|least| *least = own.min(*least)).or_insert(own);
        }
    }
    let mut copies: BTreeMap<u128, Copies> = BTreeMap::new();
    for seen in &facts.nodes {
        let meta = &seen.object.meta;
        let namesakes =
            births.get(&(facts.cluster(seen.origin), &meta.name)).filter(|_| meta.uid.is_empty());
        let namesake = namesakes.and_then(|all| {
            all.range(..=meta.created.unwrap_or(facts.observed_span(seen).start)).next_back()
        });
        copies
            .entry(namesake.map_or_else(|| identity(seen), |(_, &(_, identity))| identity))
            .or_default()
            .push(seen);
    }
    copies
}

fn life<'a>(
    facts: &'a Facts,
    mut copies: Copies<'a>,
    watched: &[Span],
    telling_of_pods: &HashSet<Origin>,
) -> NodeLife<'a> {
    copies.sort_by_key(|seen| {
        let meta = &seen.object.meta;
        let age = (seen.during.start, meta.resource_version, facts.format(seen.origin));
        (facts.source(seen.origin), meta.removed_at().is_some(), age, &seen.object)
    });
    let last = copies
        .iter()
        .rfind(|seen| seen.object.meta.removed_at().is_some())
        .unwrap_or(&copies[copies.len() - 1]);
    let meta = &last.object.meta;
    let seen: Vec<_> =
        copies.iter().map(|seen| (facts.observed_span(seen), &seen.object)).collect();
    let hull = seen.iter().fold(seen[0].0, |hull, &(span, _)| hull.hull(span));

    // A watch sees every node, so it also speaks for those that it lacks.
    let mut ruled = BatchSource::ALL.map(|_| Vec::new());
    let mut taken = Vec::new();
    let mut last_seen = hull.start;
    for source in BatchSource::ALL.into_iter().rev() {
        let own = || copies.iter().filter(|seen| facts.source(seen.origin) == source);
        let sighted = Span::union(own().map(|seen| facts.observed_span(seen)));
        last_seen = sighted
            .iter()
            .flat_map(|span| span.minus(&taken))
            .map(|span| span.end)
            .fold(last_seen, Timestamp::max);
        let covered = match source {
            BatchSource::Watch => watched.to_vec(),
            _ => Span::union(
                own()
                    .filter(|seen| telling_of_pods.contains(&seen.origin))
                    .map(|seen| facts.covered(seen.origin)),
            ),
        };
        ruled[source as usize] = covered.iter().flat_map(|span| span.minus(&taken)).collect();
        taken = Span::union(taken.into_iter().chain(covered));
    }
    let created = meta.created.or_else(|| copies.iter().find_map(|seen| seen.object.meta.created));
    let history = Span::new(created.unwrap_or(hull.start), meta.removed_at().unwrap_or(last_seen));
    let source = facts.source(last.origin);
    NodeLife {
        cluster: facts.cluster(last.origin),
        name: &meta.name,
        span: facts.snapshot_hour().unwrap_or(history),
        versions: Timeline::of(&seen, |a, b| a == b),
        observed: Span::union(copies.iter().map(|seen| facts.covered(seen.origin))),
        ruled,
        terminating: meta.deleted.filter(|_| {
            meta.deletion_pending && source == BatchSource::Files && facts.snapshot_hour().is_none()
        }),
        has_estimated_end: source == BatchSource::Watch
            && meta.removed_at().is_none()
            && goes_on(watched, history.end),
        created,
        slices: Vec::new(),
        measured: None,
        backfilled: None,
    }
}

/// Whether anything after `time` was observed.
pub fn goes_on(covered: &[Span], time: Timestamp) -> bool {
    covered.last().is_some_and(|last| time < last.end)
}

fn add_slices<'a>(facts: &'a Facts, lives: &mut [NodeLife<'a>]) {
    let identity = |seen: &Observed<ResourceSlice>| facts.identity(seen.origin, &seen.object.meta);
    let mut gone: HashMap<u128, Timestamp> = HashMap::default();
    for seen in facts.slices.iter().filter(|_| facts.snapshot_hour().is_none()) {
        if let Some(time) = seen.object.meta.removed_at() {
            gone.entry(identity(seen))
                .and_modify(|known| *known = time.min(*known))
                .or_insert(time);
        }
    }
    let mut slices: BTreeMap<(&Text, &Text), Vec<_>> = BTreeMap::new();
    for seen in &facts.slices {
        let mut span = facts.observed_span(seen);
        span.end = gone.get(&identity(seen)).map_or(span.end, |&gone| gone.min(span.end));
        slices
            .entry((facts.cluster(seen.origin), &seen.object.node))
            .or_default()
            .push((span, seen));
    }
    for own in slices.values_mut() {
        own.sort_by_key(|&(_, Observed { origin, object: slice, .. })| {
            Reverse((slice.generation, slice.meta.resource_version, facts.format(*origin), slice))
        });
    }
    for life in lives {
        let own = slices.get(&(life.cluster, life.name)).into_iter().flatten();
        life.slices = own.map(|&(span, seen)| (span, &seen.object)).collect();
    }
}

/// Flags for devices that may be accelerators, but that several nodes can reach.
pub fn nodeless_devices(facts: &Facts) -> impl Iterator<Item = ProblemOccurrence> {
    let is_left_out = |seen: &&Observed<ResourceSlice>| {
        let ResourceSlice { node, driver, devices, .. } = &seen.object;
        node.is_empty() && !devices.is_empty() && !accelerator::driver(driver).is_not_accelerator()
    };
    facts.slices.iter().filter(is_left_out).map(|seen| ProblemOccurrence {
        problem: DataProblem::NodelessDevices { driver: seen.object.driver.clone() },
        subject: seen.object.pool.clone(),
        span: facts.observed_span(seen),
    })
}

/// An inventory names its node only, so it belongs to the one that was alive when it was taken.
fn add_inventories<'a>(facts: &'a Facts, lives: &mut [NodeLife<'a>]) {
    let mut by_node: HashMap<(&Text, &Text), Vec<&Observed<GpuInventory>>> = HashMap::default();
    for seen in &facts.inventories {
        by_node.entry((facts.cluster(seen.origin), &seen.object.node)).or_default().push(seen);
    }
    for life in lives {
        let namesakes = by_node.get(&(life.cluster, life.name)).into_iter().flatten();
        let of = |source| {
            let own = namesakes.clone().filter(|seen| {
                facts.source(seen.origin) == source && life.span.contains(seen.during.start)
            });
            let mut own: Vec<_> = own.map(|seen| (seen.during, &seen.object)).collect();
            own.sort_unstable();
            Some((own.first()?.0.start, Timeline::of(&own, |a, b| a == b)))
        };
        life.measured = of(BatchSource::Node);
        life.backfilled = of(BatchSource::Prometheus).map(|(_, timeline)| timeline);
    }
}

impl<'a> NodeLife<'a> {
    /// The times at which its labels, devices or coverage can change.
    pub fn changes(&self) -> impl Iterator<Item = Timestamp> {
        let spans = self.observed.iter().chain(self.slices.iter().map(|(seen, _)| seen));
        let measured =
            self.measured.iter().flat_map(|(since, timeline)| timeline.changes().chain([*since]));
        let of_cards = measured.chain(self.backfilled.iter().flat_map(Timeline::changes));
        self.versions.changes().chain(of_cards).chain(spans.flat_map(|span| [span.start, span.end]))
    }

    pub fn has_inventory(&self) -> bool {
        let timelines = self.measured.iter().map(|(_, timeline)| timeline).chain(&self.backfilled);
        timelines.flat_map(Timeline::values).any(|inventory| !inventory.gpus.is_empty())
    }

    /// With whether it is an exporter's. That may show only some cards, and counts only while Prometheus alone knows the node.
    pub fn inventory_at(&self, time: Timestamp) -> (Option<&'a GpuInventory>, bool) {
        let is_only_scraped = self.versions.at(time).meta.uid.is_empty()
            && self.measured.as_ref().is_none_or(|(since, _)| time < *since);
        match self.backfilled.as_ref().filter(|_| is_only_scraped) {
            Some(exported) => (Some(exported.at(time)), true),
            None => (self.measured.as_ref().map(|(_, timeline)| timeline.at(time)), false),
        }
    }

    /// What the newest generation of each pool lists.
    pub fn devices_at(&self, time: Timestamp) -> Vec<SliceDevice<'a>> {
        let mut generations = BTreeMap::new();
        let mut devices = BTreeMap::new();
        for &(_, ResourceSlice { driver, pool, generation, devices: listed, .. }) in
            self.slices.iter().filter(|(seen, _)| seen.contains(time))
        {
            if *generations.entry((driver, pool)).or_insert(generation) == generation {
                for device in listed {
                    devices.entry((driver, pool, &device.name)).or_insert(SliceDevice {
                        driver,
                        pool,
                        device,
                    });
                }
            }
        }
        devices.into_values().collect()
    }

    fn drivers(&self, during: Span) -> impl Iterator<Item = &'a Text> {
        let slices = self.slices.iter().filter(move |(seen, slice)| {
            seen.overlap(during).is_some() && !slice.devices.is_empty()
        });
        slices.map(|(_, slice)| &slice.driver)
    }

    /// The extended resources and DRA drivers that it has at one time.
    pub fn advertised_at(&self, time: Timestamp) -> BTreeSet<&'a Text> {
        self.versions
            .at(time)
            .advertised_resources()
            .chain(self.drivers(Span::new(time, time + 1)))
            .collect()
    }

    /// Those that it has at any time.
    pub fn advertised(&self) -> Vec<Text> {
        let resources = self.versions.values().flat_map(|node| node.advertised_resources());
        let all: BTreeSet<&Text> = resources.chain(self.drivers(self.span)).collect();
        all.into_iter().cloned().collect()
    }
}
