//! Picks the copies that the ledger of one span is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slicebook_model::cluster::{
    BatchSource, FactSelection, Facts, GpuInventory, Node, NodeId, ObjectMeta, Observed, Origin,
    Pod, ResourceClaim, ResourceSlice, Symbol,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use super::pod_evidence::PodEvidence;
use super::pod_groups::{PodGroup, PodGroups};
use super::thinning::{Comparison, Sighting, is_same_node_evidence, lifetime, reaches, thinned};
use crate::ledger::{node, pending, pod::pod_at};

/// A node takes about as much memory as this many pods.
pub(crate) const NODE_WEIGHT: usize = 50;

/// All copies of one object.
struct Group<'a, T> {
    lifetime: Span,
    copies: Vec<&'a Observed<T>>,
}

/// The objects in one cluster's facts, each with the time in which it matters.
pub(crate) struct Lifetimes<'a> {
    facts: &'a Facts,
    pods: PodGroups<'a>,
    /// By identity, the life of the node that a pod is evidence about.
    evidence: HashMap<u128, Span>,
    /// The names of those nodes.
    nodes_with_evidence: HashSet<Symbol>,
    pod_evidence: PodEvidence,
    pending_pods: Vec<Group<'a, Arc<Pod>>>,
    nodes: Vec<Group<'a, Arc<Node>>>,
    namespaces: Vec<Group<'a, ObjectMeta>>,
    slices: Vec<Group<'a, ResourceSlice>>,
    claims: Vec<Group<'a, ResourceClaim>>,
}

/// The copies that one span needs, in two parts that can be read apart.
pub(crate) struct SpanSelection<'a> {
    /// Enough to tell the node periods, without their rows.
    pub nodes: FactSelection<'a>,
    pub pods: FactSelection<'a>,
    /// The pods' namespaces of which no copy is known.
    pub unknown_namespaces: Vec<Text>,
    /// For each node whose GPUs nothing counts, the most that its pods needed in the span.
    pub peak_gpus: BTreeMap<NodeId, u64>,
}

/// What the selected pods refer to.
#[derive(Default)]
struct References {
    /// By the name of a node, the hull of the lifetimes of its pods.
    nodes: HashMap<Symbol, Span>,
    namespaces: HashSet<Symbol>,
    /// Namespaces and names.
    claims: HashSet<(Symbol, Symbol)>,
    /// Filled only if there are claims.
    pods: HashSet<u128>,
}

/// The identities of the objects whose end a later copy can bring forward.
pub(crate) fn identities(facts: &Facts) -> HashSet<u128> {
    let mut identities: HashSet<u128> = facts.pods.iter().map(|pod| pod.identity).collect();
    identities
        .extend(facts.pending_pods.iter().map(|it| facts.identity(it.origin, &it.object.meta)));
    identities.extend(facts.nodes.iter().map(|it| facts.identity(it.origin, &it.object.meta)));
    identities.extend(facts.slices.iter().map(|it| facts.identity(it.origin, &it.object.meta)));
    identities
}

fn by_identity<'a, T>(
    facts: &Facts,
    copies: &'a [Observed<T>],
    meta: fn(&T) -> &ObjectMeta,
) -> BTreeMap<u128, Group<'a, T>> {
    let mut grouped: BTreeMap<u128, Vec<&Observed<T>>> = BTreeMap::new();
    for copy in copies {
        grouped.entry(facts.identity(copy.origin, meta(&copy.object))).or_default().push(copy);
    }
    let with_lifetime =
        |copies: Vec<&'a Observed<T>>| Group { lifetime: lifetime(facts, &copies, meta), copies };
    grouped.into_iter().map(|(identity, copies)| (identity, with_lifetime(copies))).collect()
}

impl<'a> Lifetimes<'a> {
    pub fn new(facts: &'a Facts) -> Lifetimes<'a> {
        let mut pending_pods = by_identity(facts, &facts.pending_pods, |pod| &pod.meta);
        for wait in pending::pending_pods(facts) {
            let copy = &facts.pending_pods[wait.waiting_index];
            if let Some(group) =
                pending_pods.get_mut(&facts.identity(copy.origin, &copy.object.meta))
            {
                group.lifetime.start = wait.span.start;
            }
        }
        for pod in facts.pods.iter() {
            if let Some(group) = pending_pods.get_mut(&pod.identity)
                && let Some(bound) = pod.bound()
            {
                group.lifetime.end = bound.max(group.lifetime.start);
            }
        }
        let waits = pending_pods.iter().map(|(&identity, group)| (identity, group.lifetime.start));

        let mut evidence: HashMap<u128, Span> = HashMap::default();
        let mut nodes_with_evidence = HashSet::default();
        let pod_evidence = PodEvidence::of(facts);
        for pod in &pod_evidence.pods {
            nodes_with_evidence.extend(facts.symbols.get(&pod.node));
            let life = evidence.entry(pod.identity).or_insert(pod.node_life);
            *life = life.hull(pod.node_life);
        }
        let nodes = node::copies_by_identity(facts)
            .into_values()
            .map(|copies| Group { lifetime: lifetime(facts, &copies, |node| &node.meta), copies });
        Lifetimes {
            facts,
            pods: PodGroups::new(facts, &waits.collect()),
            evidence,
            nodes_with_evidence,
            pod_evidence,
            pending_pods: pending_pods.into_values().collect(),
            nodes: nodes.collect(),
            namespaces: by_identity(facts, &facts.namespaces, |meta| meta).into_values().collect(),
            slices: by_identity(facts, &facts.slices, |slice| &slice.meta).into_values().collect(),
            claims: by_identity(facts, &facts.claims, |claim| &claim.meta).into_values().collect(),
        }
    }

    /// When each pod and node began, with about how many pods' worth of memory it takes.
    pub fn births(&self) -> impl Iterator<Item = (Timestamp, usize)> {
        let pods = self.pods.groups.iter().map(|pod| (pod.lifetime.start, 1));
        pods.chain(self.nodes.iter().map(|node| {
            let distinct: HashSet<_> =
                node.copies.iter().map(|it| Arc::as_ptr(&it.object)).collect();
            (node.lifetime.start, distinct.len() * NODE_WEIGHT)
        }))
    }

    /// The pods that are evidence about their nodes, with those nodes, and when the first was created.
    pub fn select_evidence(&self) -> Option<(FactSelection<'a>, Timestamp)> {
        let since = self.evidence.values().map(|life| life.start).min()?;
        let mut selection = FactSelection::default();
        for group in &self.pods.groups {
            if self.evidence.contains_key(&pod_at(self.facts, group.last_copy).identity) {
                self.pods.add_copies(group, Span::ALWAYS, &mut selection.pods);
            }
        }
        let has_evidence = |name: &Text| {
            self.facts.symbols.get(name).is_some_and(|it| self.nodes_with_evidence.contains(&it))
        };
        selection.nodes =
            self.facts.nodes.iter().filter(|it| has_evidence(&it.object.meta.name)).collect();
        selection.origins = self.facts.origins().collect();
        Some((selection, since))
    }

    /// The objects with the identities in `also` are taken even if they do not reach the span.
    pub fn select(&self, span: Span, also: &HashSet<u128>) -> SpanSelection<'a> {
        let facts = self.facts;
        let mut nodes = FactSelection::default();
        let mut pods = FactSelection::default();
        let mut references = References::default();
        let has_exceptions = !also.is_empty() || !self.evidence.is_empty();
        for group in &self.pods.groups {
            let is_in_span = reaches(group.lifetime, span);
            if !is_in_span && !has_exceptions {
                continue;
            }
            let identity = pod_at(facts, group.last_copy).identity;
            if self.evidence.get(&identity).is_some_and(|&node| reaches(node, span)) {
                self.pods.add_copies(group, span, &mut nodes.pods);
            } else if is_in_span || also.contains(&identity) {
                self.pods.add_copies(group, span, &mut pods.pods);
            } else {
                continue;
            }
            references.add(facts, group);
        }
        for group in &self.pending_pods {
            if self.is_needed(group, span, also, |pod| &pod.meta) {
                let is_same = |a: &Arc<Pod>, b: &Arc<Pod>| {
                    is_same_version(&a.meta, &b.meta) && a.finish == b.finish
                };
                pods.pending_pods.extend(self.thin(&group.copies, span, is_same, is_same));
            }
        }

        let node_lives = self.select_nodes(span, also, &references, &mut nodes);
        nodes.slices = self.select_slices(span, also, &node_lives);
        nodes.inventories = self.select_inventories(span, &node_lives);
        nodes.claims = self.select_claims(span, &references);
        pods.namespaces = self.select_namespaces(span, &references);
        nodes.origins = self.select_origins(span, &nodes);

        let known: HashSet<&str> =
            pods.namespaces.iter().map(|it| it.object.name.as_str()).collect();
        let names = references.namespaces.iter().map(|&name| facts.text(name));
        let mut unknown_namespaces: Vec<Text> =
            names.filter(|name| !known.contains(name)).map(Text::from).collect();
        unknown_namespaces.sort_unstable();
        SpanSelection {
            nodes,
            pods,
            unknown_namespaces,
            peak_gpus: self.pod_evidence.peak_gpus(span),
        }
    }

    fn is_needed<T>(
        &self,
        group: &Group<T>,
        span: Span,
        also: &HashSet<u128>,
        meta: fn(&T) -> &ObjectMeta,
    ) -> bool {
        let identity = |copy: &&Observed<T>| self.facts.identity(copy.origin, meta(&copy.object));
        reaches(group.lifetime, span)
            || (!also.is_empty() && group.copies.iter().any(|copy| also.contains(&identity(copy))))
    }

    fn thin<T>(
        &self,
        copies: &[&'a Observed<T>],
        span: Span,
        is_equal: impl Fn(&T, &T) -> bool,
        is_same_evidence: impl Fn(&T, &T) -> bool,
    ) -> Vec<&'a Observed<T>> {
        let comparison: Comparison<&Observed<T>> = Comparison {
            is_equal: &|a, b| is_equal(&a.object, &b.object),
            is_same_evidence: &|a, b| is_same_evidence(&a.object, &b.object),
        };
        let sighted = copies.iter().map(|&copy| (Sighting::of(self.facts, copy), copy));
        thinned(self.facts, sighted.collect(), span, &comparison)
    }

    /// Returns, by name, the hull of the lifetimes of the nodes that it took.
    fn select_nodes(
        &self,
        span: Span,
        also: &HashSet<u128>,
        references: &References,
        selection: &mut FactSelection<'a>,
    ) -> HashMap<&'a Text, Span> {
        let mut lives: HashMap<&Text, Span> = HashMap::default();
        for group in &self.nodes {
            let name = &group.copies[0].object.meta.name;
            // Which node a pod is on depends on every node of that name since it was bound.
            let symbol = self.facts.symbols.get(name);
            let of_pods = symbol.and_then(|name| references.nodes.get(&name));
            let hosts_pods = of_pods.is_some_and(|&pods| reaches(group.lifetime, pods));
            if hosts_pods || self.is_needed(group, span, also, |node| &node.meta) {
                // A pod is evidence only for a time in which its node is known to have been observed.
                let has_evidence = symbol.is_some_and(|it| self.nodes_with_evidence.contains(&it));
                let span = if has_evidence { Span::ALWAYS } else { span };
                selection.nodes.extend(
                    self.thin(&group.copies, span, Arc::eq, |a, b| is_same_node_evidence(a, b)),
                );
                let life = lives.entry(name).or_insert(group.lifetime);
                *life = life.hull(group.lifetime);
            }
        }
        lives
    }

    fn select_slices(
        &self,
        span: Span,
        also: &HashSet<u128>,
        node_lives: &HashMap<&Text, Span>,
    ) -> Vec<&'a Observed<ResourceSlice>> {
        let mut selected = Vec::new();
        // A driver that restarts publishes the same devices anew, and once is evidence enough.
        let mut evidence: HashMap<&Text, Vec<&ResourceSlice>> = HashMap::default();
        let mut groups = Vec::from_iter(&self.slices);
        groups.sort_by_key(|group| group.lifetime);
        for group in groups {
            let slice = &group.copies[group.copies.len() - 1].object;
            let is_of_node =
                node_lives.get(&slice.node).is_some_and(|&life| reaches(group.lifetime, life));
            let known = evidence.entry(&slice.node).or_default();
            let is_new_evidence =
                is_of_node && !known.iter().any(|known| has_same_devices(known, slice));
            if is_new_evidence {
                known.push(slice);
            }
            if is_new_evidence || self.is_needed(group, span, also, |slice| &slice.meta) {
                let is_same_evidence = |a: &ResourceSlice, b: &ResourceSlice| {
                    has_same_devices(a, b) && is_same_version(&a.meta, &b.meta)
                };
                let is_equal = |a: &ResourceSlice, b: &ResourceSlice| {
                    is_same_evidence(a, b) && a.generation == b.generation
                };
                selected.extend(self.thin(&group.copies, span, is_equal, is_same_evidence));
            }
        }
        selected
    }

    fn select_inventories(
        &self,
        span: Span,
        node_lives: &HashMap<&Text, Span>,
    ) -> Vec<&'a Observed<GpuInventory>> {
        // Of the nodes that had one name, each has its own first and last inventory.
        let mut births: HashMap<&Text, Vec<Timestamp>> = HashMap::default();
        for node in &self.nodes {
            births.entry(&node.copies[0].object.meta.name).or_default().push(node.lifetime.start);
        }
        let mut by_node: BTreeMap<(&Text, Option<Timestamp>), Vec<&Observed<GpuInventory>>> =
            BTreeMap::new();
        for copy in &self.facts.inventories {
            let name = &copy.object.node;
            let taken = Span::new(copy.during.start, copy.during.start);
            let is_of_node = node_lives
                .get(name)
                .is_some_and(|&life| reaches(life, taken) || life.start == taken.start);
            if is_of_node || reaches(taken, span) {
                let earlier =
                    births.get(name).into_iter().flatten().filter(|&&birth| birth <= taken.start);
                by_node.entry((name, earlier.copied().max())).or_default().push(copy);
            }
        }
        by_node
            .values()
            .flat_map(|copies| self.thin(copies, span, GpuInventory::eq, GpuInventory::eq))
            .collect()
    }

    fn select_claims(
        &self,
        span: Span,
        references: &References,
    ) -> Vec<&'a Observed<ResourceClaim>> {
        let facts = self.facts;
        let is_for_selected_pod = |copy: &Observed<ResourceClaim>| {
            copy.object
                .pods
                .iter()
                .any(|uid| references.pods.contains(&facts.identity_of_uid(copy.origin, uid)))
        };
        let mut selected = Vec::new();
        for group in &self.claims {
            let meta = &group.copies[0].object.meta;
            let name = facts.symbols.get(&meta.namespace).zip(facts.symbols.get(&meta.name));
            let (mut reserved, others): (Vec<_>, Vec<_>) =
                group.copies.iter().copied().partition(|copy| is_for_selected_pod(copy));
            let is_named = name.is_some_and(|name| references.claims.contains(&name));
            if reserved.is_empty() && !is_named && !reaches(group.lifetime, span) {
                continue;
            }
            let is_same_evidence = |a: &ResourceClaim, b: &ResourceClaim| {
                a.allocation == b.allocation
                    && a.pods.is_empty() == b.pods.is_empty()
                    && is_same_version(&a.meta, &b.meta)
            };
            selected.extend(self.thin(&others, span, ResourceClaim::eq, is_same_evidence));
            reserved = self.thin(&reserved, span, ResourceClaim::eq, |a, b| {
                is_same_evidence(a, b) && a.pods == b.pods
            });
            selected.extend(reserved);
        }
        selected
    }

    fn select_namespaces(
        &self,
        span: Span,
        references: &References,
    ) -> Vec<&'a Observed<ObjectMeta>> {
        let mut by_name: BTreeMap<&Text, Vec<&Observed<ObjectMeta>>> = BTreeMap::new();
        for group in &self.namespaces {
            let name = &group.copies[0].object.name;
            let has_pods =
                self.facts.symbols.get(name).is_some_and(|it| references.namespaces.contains(&it));
            if has_pods || reaches(group.lifetime, span) {
                by_name.entry(name).or_default().extend(&group.copies);
            }
        }
        let is_same_evidence = |a: &ObjectMeta, b: &ObjectMeta| {
            a.labels == b.labels && a.deleted.is_some() == b.deleted.is_some()
        };
        by_name
            .values()
            .flat_map(|copies| self.thin(copies, span, ObjectMeta::eq, is_same_evidence))
            .collect()
    }

    /// Those of the span, and the watches that decide when its nodes and pods were last seen.
    fn select_origins(&self, span: Span, selection: &FactSelection) -> Vec<Origin> {
        let facts = self.facts;
        let is_watch = |origin: Origin| facts.source(origin) == BatchSource::Watch;
        let unwatched = selection.nodes.iter().filter(|copy| !is_watch(copy.origin));
        let seen_otherwise = Span::union(unwatched.map(|copy| facts.observed_span(copy)));
        let counted_watches =
            facts.origins().filter(|&it| is_watch(it) && facts.covered(it).seconds() > 0);
        let latest_watch = counted_watches.max_by_key(|&origin| facts.covered(origin).end);

        let mut origins = Vec::new();
        for origin in facts.origins() {
            let covered = facts.covered(origin);
            let overrules = is_watch(origin) && !covered.within(&seen_otherwise).is_empty();
            if reaches(facts.stated_period(origin), span)
                || overrules
                || Some(origin) == latest_watch
            {
                origins.push(origin);
            }
        }
        origins
    }
}

impl References {
    fn add(&mut self, facts: &Facts, group: &PodGroup) {
        let pod = pod_at(facts, group.last_copy);
        let on_node = self.nodes.entry(pod.node).or_insert(group.lifetime);
        *on_node = on_node.hull(group.lifetime);
        self.namespaces.insert(pod.namespace);
        if !facts.claims.is_empty() {
            self.pods.insert(pod.identity);
            self.claims.extend(facts.claim_names(pod).iter().map(|&name| (pod.namespace, name)));
        }
    }
}

fn is_same_version(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    a.says_the_same(b) && (a.deleted, a.deletion_pending) == (b.deleted, b.deletion_pending)
}

pub(super) fn has_same_devices(a: &ResourceSlice, b: &ResourceSlice) -> bool {
    (&a.driver, &a.pool, &a.devices) == (&b.driver, &b.pool, &b.devices)
}
