//! Merges all observed copies of each node into one life, with its ResourceSlices and inventories.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slicebook_model::accelerator;
use slicebook_model::cluster::{
    BatchSource, Facts, GpuInventory, Node, Observed, Origin, ResourceSlice,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use super::timeline::Timeline;
use crate::note::{DataProblem, ProblemOccurrence};
use crate::share::SliceDevice;

type NodeCopy<'a> = &'a Observed<Arc<Node>>;
/// A cluster, and a node's name in it.
type NodeName<'a> = (&'a Text, &'a Text);
/// Spans for each data source, indexed by the source.
type SpansBySource = [Vec<Span>; BatchSource::ALL.len()];

/// One node from its creation to its deletion.
pub(super) struct NodeLife<'a> {
    pub cluster: &'a Text,
    pub name: &'a Text,
    pub span: Span,
    pub versions: Timeline<&'a Arc<Node>>,
    /// The periods for which its pods are known.
    pub observed: Vec<Span>,
    /// For each source, the periods in which it alone says which pods were here.
    pub authoritative: SpansBySource,
    /// When it was asked to go, if files do not show it gone.
    pub terminating_since: Option<Timestamp>,
    /// It went while the watch was down, and ends when it was last seen.
    pub has_estimated_end: bool,
    created: Option<Timestamp>,
    /// The newest first, each with the period in which it was observed.
    slices: Vec<(Span, &'a ResourceSlice)>,
    collector_inventories: Option<InventoryHistory<'a>>,
    exporter_inventories: Option<InventoryHistory<'a>>,
}

/// One source's inventories of one node.
struct InventoryHistory<'a> {
    first_taken: Timestamp,
    timeline: Timeline<&'a GpuInventory>,
}

/// In order of cluster, name and time. Lives of one name never overlap.
pub(super) fn lives<'a>(
    facts: &'a Facts,
    watched: &BTreeMap<Text, Vec<Span>>,
    origins_with_pods: &HashSet<Origin>,
) -> Vec<NodeLife<'a>> {
    let mut lives = Vec::new();
    for copies in copies_by_identity(facts).into_values() {
        let watched = watched.get(facts.cluster(copies[0].origin)).map_or(&[][..], Vec::as_slice);
        lives.push(life(facts, copies, watched, origins_with_pods));
    }
    lives.sort_by_key(|life| (life.cluster, life.name, life.created.unwrap_or(life.span.start)));
    for index in 1..lives.len() {
        let (earlier, later) = lives.split_at_mut(index);
        let previous = &mut earlier[index - 1];
        let next = &later[0];
        if previous.cluster == next.cluster && previous.name == next.name {
            previous.span.end = previous.span.end.min(next.span.start);
        }
    }
    lives.retain(|life| life.span.seconds() > 0);
    add_slices(facts, &mut lives);
    add_inventories(facts, &mut lives);
    lives
}

/// A candidate for the identity of a node. The least wins, so one with a UID comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IdentityCandidate {
    lacks_uid: bool,
    identity: u128,
}

/// Prometheus knows no UID of a node, so its copies join those of the same name and creation time.
/// Where it lacks that time too, they join the node of that name that was created last before them.
pub(super) fn copies_by_identity(facts: &Facts) -> BTreeMap<u128, Vec<NodeCopy<'_>>> {
    let mut creations: HashMap<NodeName, BTreeMap<Timestamp, IdentityCandidate>> =
        HashMap::default();
    for copy in &facts.nodes {
        let meta = &copy.object.meta;
        let Some(created) = meta.created else { continue };
        let identity = facts.identity(copy.origin, meta);
        let candidate = IdentityCandidate { lacks_uid: meta.uid.is_empty(), identity };
        let by_time = creations.entry((facts.cluster(copy.origin), &meta.name)).or_default();
        let best = by_time.entry(created).or_insert(candidate);
        *best = candidate.min(*best);
    }
    let mut copies: BTreeMap<u128, Vec<NodeCopy>> = BTreeMap::new();
    for copy in &facts.nodes {
        let meta = &copy.object.meta;
        let mut identity = facts.identity(copy.origin, meta);
        if meta.uid.is_empty()
            && let Some(by_time) = creations.get(&(facts.cluster(copy.origin), &meta.name))
        {
            let created_by = meta.created.unwrap_or(facts.observed_span(copy).start);
            if let Some((_, candidate)) = by_time.range(..=created_by).next_back() {
                identity = candidate.identity;
            }
        }
        copies.entry(identity).or_default().push(copy);
    }
    copies
}

fn life<'a>(
    facts: &'a Facts,
    mut copies: Vec<NodeCopy<'a>>,
    watched: &[Span],
    origins_with_pods: &HashSet<Origin>,
) -> NodeLife<'a> {
    // The most trusted comes last.
    copies.sort_by_key(|copy| {
        let meta = &copy.object.meta;
        let age = (copy.during.start, meta.resource_version, facts.format(copy.origin));
        (facts.source(copy.origin), meta.removed_at().is_some(), age, &copy.object)
    });
    let removed = copies.iter().rfind(|copy| copy.object.meta.removed_at().is_some());
    let last = removed.unwrap_or(&copies[copies.len() - 1]);
    let meta = &last.object.meta;
    let source = facts.source(last.origin);

    let versions: Vec<(Span, &Arc<Node>)> =
        copies.iter().map(|copy| (facts.observed_span(copy), &copy.object)).collect();
    let first_seen = versions.iter().fold(versions[0].0, |hull, &(span, _)| hull.hull(span)).start;
    let authority = authority(facts, &copies, watched, origins_with_pods, first_seen);
    let created = meta.created.or_else(|| copies.iter().find_map(|copy| copy.object.meta.created));
    let end = meta.removed_at().unwrap_or(authority.last_seen);
    let history = Span::new(created.unwrap_or(first_seen), end);

    let is_terminating =
        meta.deletion_pending && source == BatchSource::Files && facts.snapshot_hour().is_none();
    NodeLife {
        cluster: facts.cluster(last.origin),
        name: &meta.name,
        span: facts.snapshot_hour().unwrap_or(history),
        versions: Timeline::of(&versions, |a, b| a == b),
        observed: Span::union(copies.iter().map(|copy| facts.covered(copy.origin))),
        authoritative: authority.spans,
        terminating_since: if is_terminating { meta.deleted } else { None },
        has_estimated_end: source == BatchSource::Watch
            && meta.removed_at().is_none()
            && continues_after(watched, history.end),
        created,
        slices: Vec::new(),
        collector_inventories: None,
        exporter_inventories: None,
    }
}

/// Which source is believed about one node, and when.
struct Authority {
    spans: SpansBySource,
    /// The last time that a source saw the node while no better source covered it.
    last_seen: Timestamp,
}

fn authority(
    facts: &Facts,
    copies: &[NodeCopy],
    watched: &[Span],
    origins_with_pods: &HashSet<Origin>,
    first_seen: Timestamp,
) -> Authority {
    let mut authority = Authority { spans: Default::default(), last_seen: first_seen };
    let mut covered_by_better = Vec::new();
    for source in BatchSource::ALL.into_iter().rev() {
        let copies = copies.iter().filter(|copy| facts.source(copy.origin) == source);
        let seen = Span::union(copies.clone().map(|copy| facts.observed_span(copy)));
        for span in seen.iter().flat_map(|span| span.minus(&covered_by_better)) {
            authority.last_seen = authority.last_seen.max(span.end);
        }
        // A watch sees every node, so it also speaks for those that it lacks.
        let covered = if source == BatchSource::Watch {
            watched.to_vec()
        } else {
            let with_pods = copies.filter(|copy| origins_with_pods.contains(&copy.origin));
            Span::union(with_pods.map(|copy| facts.covered(copy.origin)))
        };
        authority.spans[source as usize] =
            covered.iter().flat_map(|span| span.minus(&covered_by_better)).collect();
        covered_by_better = Span::union(covered_by_better.into_iter().chain(covered));
    }
    authority
}

/// Whether `covered`, which is in order of time, includes anything after `time`.
pub(super) fn continues_after(covered: &[Span], time: Timestamp) -> bool {
    covered.last().is_some_and(|last| time < last.end)
}

/// When each ResourceSlice was first seen to be gone, by its identity. Empty for a snapshot.
fn slice_removals(facts: &Facts) -> HashMap<u128, Timestamp> {
    let mut removals = HashMap::default();
    if facts.snapshot_hour().is_some() {
        return removals;
    }
    for copy in &facts.slices {
        if let Some(time) = copy.object.meta.removed_at() {
            let identity = facts.identity(copy.origin, &copy.object.meta);
            let earliest = removals.entry(identity).or_insert(time);
            *earliest = time.min(*earliest);
        }
    }
    removals
}

fn add_slices<'a>(facts: &'a Facts, lives: &mut [NodeLife<'a>]) {
    let removals = slice_removals(facts);
    let mut by_node: BTreeMap<NodeName, Vec<(Span, &Observed<ResourceSlice>)>> = BTreeMap::new();
    for copy in &facts.slices {
        let mut span = facts.observed_span(copy);
        if let Some(&removed) = removals.get(&facts.identity(copy.origin, &copy.object.meta)) {
            span.end = span.end.min(removed);
        }
        let node = (facts.cluster(copy.origin), &copy.object.node);
        by_node.entry(node).or_default().push((span, copy));
    }
    for copies in by_node.values_mut() {
        copies.sort_by_key(|&(_, Observed { origin, object: slice, .. })| {
            Reverse((slice.generation, slice.meta.resource_version, facts.format(*origin), slice))
        });
    }
    for life in lives {
        if let Some(copies) = by_node.get(&(life.cluster, life.name)) {
            life.slices = copies.iter().map(|&(span, copy)| (span, &copy.object)).collect();
        }
    }
}

/// The problems for devices that may be accelerators, but that belong to no single node.
pub(super) fn nodeless_devices(facts: &Facts) -> Vec<ProblemOccurrence> {
    let mut problems = Vec::new();
    for copy in &facts.slices {
        let slice = &copy.object;
        if slice.node.is_empty()
            && !slice.devices.is_empty()
            && !accelerator::driver(&slice.driver).is_not_accelerator()
        {
            problems.push(ProblemOccurrence {
                problem: DataProblem::NodelessDevices { driver: slice.driver.clone() },
                subject: slice.pool.clone(),
                span: facts.observed_span(copy),
            });
        }
    }
    problems
}

fn add_inventories<'a>(facts: &'a Facts, lives: &mut [NodeLife<'a>]) {
    let mut by_node: HashMap<NodeName, Vec<&Observed<GpuInventory>>> = HashMap::default();
    for copy in &facts.inventories {
        by_node.entry((facts.cluster(copy.origin), &copy.object.node)).or_default().push(copy);
    }
    for life in lives {
        let Some(copies) = by_node.get(&(life.cluster, life.name)) else { continue };
        life.collector_inventories = inventory_history(facts, copies, BatchSource::Node, life.span);
        life.exporter_inventories =
            inventory_history(facts, copies, BatchSource::Prometheus, life.span);
    }
}

/// An inventory has only its node's name, so it belongs to the life in which it was taken.
fn inventory_history<'a>(
    facts: &Facts,
    copies: &[&'a Observed<GpuInventory>],
    source: BatchSource,
    life: Span,
) -> Option<InventoryHistory<'a>> {
    let mut inventories: Vec<(Span, &GpuInventory)> = copies
        .iter()
        .filter(|copy| facts.source(copy.origin) == source && life.contains(copy.during.start))
        .map(|copy| (copy.during, &copy.object))
        .collect();
    inventories.sort_unstable();
    let (first, _) = inventories.first()?;
    let timeline = Timeline::of(&inventories, |a, b| a == b);
    Some(InventoryHistory { first_taken: first.start, timeline })
}

impl<'a> NodeLife<'a> {
    /// The times at which its labels, devices or coverage can change, in no order.
    pub fn changes(&self) -> Vec<Timestamp> {
        let mut times: Vec<Timestamp> = self.versions.changes().collect();
        if let Some(history) = &self.collector_inventories {
            times.push(history.first_taken);
            times.extend(history.timeline.changes());
        }
        if let Some(history) = &self.exporter_inventories {
            times.extend(history.timeline.changes());
        }
        for span in self.observed.iter().chain(self.slices.iter().map(|(span, _)| span)) {
            times.extend([span.start, span.end]);
        }
        times
    }

    /// Whether any inventory of it shows a GPU.
    pub fn has_inventory(&self) -> bool {
        let histories = self.collector_inventories.iter().chain(&self.exporter_inventories);
        let mut inventories = histories.flat_map(|history| history.timeline.values());
        inventories.any(|inventory| !inventory.gpus.is_empty())
    }

    pub fn collector_inventory_at(&self, time: Timestamp) -> Option<&'a GpuInventory> {
        Some(self.collector_inventories.as_ref()?.timeline.at(time))
    }

    /// dcgm-exporter may show only some GPUs, so its inventory counts only while Prometheus is the
    /// one source that knows the node.
    pub fn exporter_inventory_at(&self, time: Timestamp) -> Option<&'a GpuInventory> {
        let has_uid = !self.versions.at(time).meta.uid.is_empty();
        let has_collector =
            self.collector_inventories.as_ref().is_some_and(|history| history.first_taken <= time);
        if has_uid || has_collector {
            return None;
        }
        Some(self.exporter_inventories.as_ref()?.timeline.at(time))
    }

    /// The devices that the newest generation of each pool lists.
    pub fn devices_at(&self, time: Timestamp) -> Vec<SliceDevice<'a>> {
        let mut newest_generations = BTreeMap::new();
        let mut devices = BTreeMap::new();
        for &(_, slice) in self.slices.iter().filter(|(span, _)| span.contains(time)) {
            let ResourceSlice { driver, pool, generation, .. } = slice;
            if *newest_generations.entry((driver, pool)).or_insert(generation) != generation {
                continue;
            }
            for device in &slice.devices {
                let key = (driver, pool, &device.name);
                devices.entry(key).or_insert(SliceDevice { driver, pool, device });
            }
        }
        devices.into_values().collect()
    }

    /// The DRA drivers that list any device in `window`.
    fn drivers(&self, window: Span) -> impl Iterator<Item = &'a Text> {
        self.slices
            .iter()
            .filter(move |(span, slice)| {
                span.overlap(window).is_some() && !slice.devices.is_empty()
            })
            .map(|(_, slice)| &slice.driver)
    }

    /// The extended resources and DRA drivers that it has at one time.
    pub fn advertised_at(&self, time: Timestamp) -> BTreeSet<&'a Text> {
        let resources = self.versions.at(time).advertised_resources();
        resources.chain(self.drivers(Span::new(time, time + 1))).collect()
    }

    /// The extended resources and DRA drivers that it has at any time.
    pub fn advertised(&self) -> Vec<Text> {
        let resources = self.versions.values().flat_map(|node| node.advertised_resources());
        let names: BTreeSet<&Text> = resources.chain(self.drivers(self.span)).collect();
        names.into_iter().cloned().collect()
    }
}
