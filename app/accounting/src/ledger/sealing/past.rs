//! Tells whether new copies change the ledger before some time, and from when.
//!
//! Nearly all that a watch delivers is about the present. This must be quick for that, and may err
//! only on the side of a change.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slicebook_model::cluster::{
    BatchSource, FactSelection, Facts, GpuInventory, Node, ObjectMeta, Observed, PodEnding,
    ResourceClaim, Symbol,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use super::lifetimes::has_same_devices;
use super::pod_evidence::{PodEvidence, is_unknown};
use super::pod_groups::sighting;
use super::thinning::{Sighting, lifetime};

use crate::ledger::Ledger;
use crate::ledger::claims::ClaimIndex;
use crate::ledger::pod::{self, has_same_content, pod_at};
use crate::note::DataProblem;
use crate::price::{NodeDescription, PriceSettings, Pricer};
use crate::share::GpuSupply;

/// What new copies say of the time before the head.
#[derive(Default)]
pub(crate) struct PastChange {
    /// The earliest time at which the ledger may differ now.
    pub since: Option<Timestamp>,
    /// A namespace's first labels also go to the pods that ran before it was seen.
    pub new_namespaces: Vec<Text>,
}

/// `after` is `before` with more copies. The past ends at `head_start`.
pub(crate) fn past_change(before: &Facts, after: &Facts, head_start: Timestamp) -> PastChange {
    let mut search = Search {
        before,
        after,
        head_start,
        with_new_evidence: BTreeSet::new(),
        updated_nodes: HashSet::default(),
        change: PastChange::default(),
    };
    search.origins();
    search.pods();
    search.nodes();
    search.devices();

    search.namespaces();
    search.claims();
    search.pending_pods();
    search.evidence();
    search.change
}

struct Search<'a> {
    before: &'a Facts,
    after: &'a Facts,
    head_start: Timestamp,
    /// The nodes of which something is known for the first time.
    with_new_evidence: BTreeSet<&'a Text>,
    /// The nodes that have a new copy, or new pods that tell what they are.
    updated_nodes: HashSet<Symbol>,
    change: PastChange,
}

/// All that a pod's later copies can change of its earlier rows and notes.
#[derive(PartialEq)]
struct PodPast {
    span: Span,
    node: Symbol,
    seen_by: [bool; BatchSource::ALL.len()],
    has_estimated_end: bool,
    terminating_since: Option<Timestamp>,
    has_ended_with_claims: bool,
}

/// The copies of one object, as they were and as they are now.
struct Update<'a, T> {
    known: Vec<&'a Observed<T>>,
    new: Vec<&'a Observed<T>>,
}

/// The objects that have copies beyond the first `known_count`.
fn updates<'a, T, K: std::hash::Hash + Eq>(
    copies: &'a [Observed<T>],
    known_count: usize,
    key: impl Fn(&'a Observed<T>) -> K,
) -> Vec<Update<'a, T>> {
    let mut updates: HashMap<K, Update<T>> = HashMap::default();
    for copy in &copies[known_count..] {
        updates
            .entry(key(copy))
            .or_insert(Update { known: Vec::new(), new: Vec::new() })
            .new
            .push(copy);
    }
    if !updates.is_empty() {
        for copy in &copies[..known_count] {
            if let Some(update) = updates.get_mut(&key(copy)) {
                update.known.push(copy);
            }
        }
    }
    updates.into_values().collect()
}

impl<'a, T> Update<'a, T> {
    fn all(&self) -> Vec<&'a Observed<T>> {
        [&self.known[..], &self.new].concat()
    }
}

impl Search<'_> {
    fn record(&mut self, time: Timestamp) {
        if time < self.head_start && self.change.since.is_none_or(|since| time < since) {
            self.change.since = Some(time);
        }
    }

    /// Whether a new copy is valid in the past, and is no known one again. A watch repeats a copy,
    /// with its old time, in each listing and when the object ends.
    fn has_late_copy<T>(&self, update: &Update<T>, is_same: impl Fn(&T, &T) -> bool) -> bool {
        update.new.iter().any(|copy| {
            let is_repeated = |known: &&Observed<T>| {
                (known.origin, known.during) == (copy.origin, copy.during)
                    && is_same(&known.object, &copy.object)
            };
            Sighting::of(self.after, copy).start() < self.head_start
                && !update.known.iter().any(is_repeated)
        })
    }

    /// Whether an object has begun or ended in the past at another time than was known.
    fn has_moved<T>(&self, update: &Update<T>, meta: fn(&T) -> &ObjectMeta) -> bool {
        let past = Span::new(Span::ALWAYS.start, self.head_start);
        let now = lifetime(self.after, &update.all(), meta).overlap(past);
        if update.known.is_empty() {
            return now.is_some();
        }
        now != lifetime(self.before, &update.known, meta).overlap(past)
    }

    fn record_birth<T>(&mut self, update: &Update<T>, meta: fn(&T) -> &ObjectMeta) {
        self.record(lifetime(self.after, &update.all(), meta).start);
        for copy in &update.new {
            self.record(Sighting::of(self.after, copy).start());
        }
    }

    fn origins(&mut self) {
        let Search { before, after, .. } = *self;
        let known_count = before.origins().count();
        for (index, origin) in after.origins().enumerate() {
            let covered = after.covered(origin);
            // A node's collector sends its inventory in a batch that covers no time.
            if after.stated_period(origin).seconds() == 0
                && after.source(origin) != BatchSource::Watch
            {
                continue;
            }
            if index >= known_count || before.has_pod_data(origin) != after.has_pod_data(origin) {
                self.record(covered.start);
            } else if before.covered(origin).start != covered.start {
                self.record(covered.start.min(before.covered(origin).start));
            } else if before.covered(origin) != covered {
                // What was last seen then may have had a note that its end is estimated.
                self.record(before.covered(origin).end - 1);
            } else if before.stated_period(origin) != after.stated_period(origin) {
                self.record(before.stated_period(origin).end);
            }
        }
        // What a watch saw last is known to have gone only once it is back.
        if let Some(end) = watched_until(before)
            && watched_until(after) != Some(end)
        {
            self.record(end - 1);
        }
    }

    fn pods(&mut self) {
        let Search { before, after, .. } = *self;
        let known_count = before.pods.next_index() as u32;
        let mut copies_by_identity: HashMap<u128, Vec<u32>> = HashMap::default();
        let mut gpu_nodes: HashSet<Symbol> = HashSet::default();
        for index in known_count..after.pods.next_index() as u32 {
            let pod = pod_at(after, index);
            copies_by_identity.entry(pod.identity).or_default();
            if after.demands[pod.demand as usize].wants_accelerator {
                gpu_nodes.insert(pod.node);
            }
        }
        if copies_by_identity.is_empty() {
            return;
        }
        for (pod, index) in after.pods.iter().zip(0..) {
            if let Some(copies) = copies_by_identity.get_mut(&pod.identity) {
                copies.push(index);
            }
        }
        let evidence = PodEvidence::of(&only_nodes(after, &gpu_nodes));
        self.updated_nodes
            .extend(evidence.pods.iter().filter_map(|it| after.symbols.get(&it.node)));
        for copies in copies_by_identity.values() {
            let starts = copies.iter().map(|&index| {
                pod_at(after, index).bound().unwrap_or(sighting(after, index).seen.start)
            });
            let start = starts.min().unwrap_or(self.head_start);
            let (known, new) =
                copies.split_at(copies.partition_point(|&index| index < known_count));

            if start < self.head_start
                && (known.is_empty()
                    || self.has_late_pod_copy(known, new)
                    || self.past_of_pod(before, known) != self.past_of_pod(after, copies))
            {
                self.record(start);
            }
        }
    }

    fn has_late_pod_copy(&self, known: &[u32], new: &[u32]) -> bool {
        let facts = self.after;
        new.iter().any(|&index| {
            let copy = pod_at(facts, index);
            let is_repeated = |&known: &u32| {
                let known = pod_at(facts, known);
                (known.origin, known.during()) == (copy.origin, copy.during())
                    && has_same_content(facts, known, copy)
            };
            sighting(facts, index).start() < self.head_start && !known.iter().any(is_repeated)
        })
    }

    fn past_of_pod(&self, facts: &Facts, copies: &[u32]) -> Option<PodPast> {
        let life = pod::life(facts, copies)?;
        let past = Span::new(Span::ALWAYS.start, self.head_start);
        let last = pod_at(facts, life.last_copy);
        let has_estimated_end = life.has_estimated_end && life.span.end <= past.end;
        let terminating_since = match last.ending() {
            PodEnding::Terminating(since) if facts.source(last.origin) == BatchSource::Files => {
                Some(since)
            }
            _ => None,
        };
        // A claim that is reserved for nobody counts for a pod only while that runs.
        let has_ended_with_claims = last.has_claims()
            && facts.source(last.origin) != BatchSource::Watch
            && last.ending().time().is_some();
        Some(PodPast {
            span: life.span.overlap(past)?,
            node: last.node,
            seen_by: life.seen_by,
            has_estimated_end,
            terminating_since: terminating_since.filter(|&since| since < past.end),
            has_ended_with_claims,
        })
    }

    fn nodes(&mut self) {
        let after = self.after;
        let key =
            |copy: &Observed<Arc<Node>>| (copy.object.meta.name.clone(), copy.object.meta.created);
        for update in updates(&after.nodes, self.before.nodes.len(), key) {
            if lifetime(after, &update.all(), |node| &node.meta).start >= self.head_start {
                continue;
            }
            let is_same = |a: &Arc<Node>, b: &Arc<Node>| {
                Arc::ptr_eq(a, b) || without_deletion(a).says_the_same(&without_deletion(b))
            };
            let is_known_object = |new: &&Observed<Arc<Node>>| {
                update.known.iter().any(|it| Arc::ptr_eq(&it.object, &new.object))
            };
            let has_new_evidence = !update.new.iter().all(is_known_object)
                && !hardware_evidence(after, &update.new)
                    .is_subset(&hardware_evidence(after, &update.known));
            let is_repeated = |new: &&Observed<Arc<Node>>| {
                update.known.iter().any(|it| {
                    (it.origin, it.during) == (new.origin, new.during)
                        && Arc::ptr_eq(&it.object, &new.object)
                })
            };
            if !update.new.iter().all(is_repeated) {
                self.updated_nodes.extend(after.symbols.get(&update.new[0].object.meta.name));
            }
            if has_new_evidence {
                self.with_new_evidence.insert(&update.new[0].object.meta.name);
            }
            if self.has_late_copy(&update, is_same) || self.has_moved(&update, |node| &node.meta) {
                self.record_birth(&update, |node| &node.meta);
            }
        }
    }

    /// A node's first devices of some kind also tell what it had before.
    fn devices(&mut self) {
        let Search { before, after, .. } = *self;

        for update in updates(&after.slices, before.slices.len(), |it| {
            after.identity(it.origin, &it.object.meta)
        }) {
            if self.has_late_copy(&update, |a, b| {
                has_same_devices(a, b) && a.generation == b.generation
            }) || self.has_moved(&update, |slice| &slice.meta)
            {
                self.record_birth(&update, |slice| &slice.meta);
            }
        }
        for update in updates(&after.slices, before.slices.len(), |it| &it.object.node) {
            let is_known = |new: &&Observed<_>| {
                update.known.iter().any(|it| has_same_devices(&it.object, &new.object))
            };
            if !update.new.iter().all(is_known) {
                self.with_new_evidence.insert(&update.new[0].object.node);
            }
        }
        for update in updates(&after.inventories, before.inventories.len(), |it| {
            (&it.object.node, after.source(it.origin))
        }) {
            let products = |copy: &&Observed<GpuInventory>| {
                Vec::from_iter(copy.object.gpus.iter().map(|gpu| gpu.product.clone()))
            };
            let known: BTreeSet<_> = update.known.iter().map(products).collect();
            let is_late = self.has_late_copy(&update, |a, b| a == b);
            if is_late || !update.new.iter().all(|copy| known.contains(&products(copy))) {
                self.with_new_evidence.insert(&update.new[0].object.node);
            }
            if is_late {
                for copy in &update.new {
                    self.record(copy.during.start);
                }
            }
        }
    }

    /// New evidence counts for a node's whole life, but mostly says what was known anyway.
    fn evidence(&mut self) {
        let Search { before, after, head_start, .. } = *self;
        let is_old = |copy: &&Observed<Arc<Node>>| {
            let meta = &copy.object.meta;
            // Any change to the past can also change which of a node's evidence counts.
            let may_differ = self.change.since.is_some()
                || self.with_new_evidence.contains(&meta.name)
                || after.symbols.get(&meta.name).is_some_and(|it| self.updated_nodes.contains(&it));
            may_differ && meta.created.is_none_or(|it| it < head_start)
        };
        let copies: Vec<_> = after.nodes.iter().filter(is_old).collect();
        if copies.is_empty() {
            return;
        }
        let names: HashSet<Symbol> =
            copies.iter().filter_map(|it| after.symbols.get(&it.object.meta.name)).collect();
        let prices = PriceSettings::default();
        let [known, now] = [before, after]
            .map(|facts| Ledger::build(&only_nodes(facts, &names), &Pricer::new(&prices), &[]));
        let known = past_periods(&known, head_start);
        let now = past_periods(&now, head_start);
        for copy in copies {
            let node = &copy.object;
            // A price row can make accelerators of these, and then other evidence counts.
            let has_unknown = self.with_new_evidence.contains(&node.meta.name)
                && node.advertised_resources().any(|name| is_unknown(name));
            if has_unknown || known.get(&node.meta.name) != now.get(&node.meta.name) {
                self.record(node.meta.created.unwrap_or(after.observed_span(copy).start));
            }
        }
    }

    fn namespaces(&mut self) {
        for update in
            updates(&self.after.namespaces, self.before.namespaces.len(), |it| &it.object.name)
        {
            if update.known.is_empty() {
                self.change.new_namespaces.push(update.new[0].object.name.clone());
            }
            // The first copy also stands for all time before it.
            if self.has_late_copy(&update, |a, b| a.labels == b.labels) {
                self.record(Span::ALWAYS.start);
            }
        }
    }

    fn claims(&mut self) {
        let Search { before, after, .. } = *self;
        let updates = updates(&after.claims, before.claims.len(), |it| {
            after.identity(it.origin, &it.object.meta)
        });
        if updates.is_empty() {
            return;
        }
        for update in &updates {
            let is_same = |a: &ResourceClaim, b: &ResourceClaim| {
                (&a.allocation, &a.pods) == (&b.allocation, &b.pods)
            };
            if update.known.is_empty() || self.has_late_copy(update, is_same) {
                self.record_birth(update, |claim| &claim.meta);
            }
        }
        let known_index = ClaimIndex::new(before);
        let index = ClaimIndex::new(after);
        for pod in before.pods.iter() {
            if let Some(bound) = pod.bound()
                && bound < self.head_start
                && known_index.of_pod(pod) != index.of_pod(pod)
            {
                self.record(bound);
            }
        }
    }

    fn pending_pods(&mut self) {
        let Search { before, after, .. } = *self;
        for update in updates(&after.pending_pods, before.pending_pods.len(), |it| {
            after.identity(it.origin, &it.object.meta)
        }) {
            if self.has_moved(&update, |pod| &pod.meta) {
                self.record_birth(&update, |pod| &pod.meta);
            }
        }
    }
}

/// What the ledger says of a node at one time, beside its pods.
#[derive(PartialEq)]
struct NodePast<'a> {
    span: Span,
    machine: &'a NodeDescription,
    /// `None` where the number of GPUs is that of the pods' peak, which is kept apart.
    supply: Option<&'a GpuSupply>,
    gpu_count_source: &'a str,
    provider_id: Option<&'a Text>,
    problems: BTreeSet<&'a DataProblem>,
}

/// By the name of a node.
fn past_periods(ledger: &Ledger, head_start: Timestamp) -> HashMap<&Text, Vec<NodePast<'_>>> {
    let past = Span::new(Span::ALWAYS.start, head_start);
    let mut periods: HashMap<&Text, Vec<NodePast>> = HashMap::default();
    for (period, provider_id) in ledger.node_periods.iter().zip(ledger.provider_ids()) {
        let Some(span) = period.span.overlap(past) else { continue };
        let problems = period.problems.iter().filter(|it| it.span.overlap(past).is_some());
        periods.entry(&period.machine.node).or_default().push(NodePast {
            span,
            machine: &period.machine,
            supply: (!period.has_unknown_gpu_count()).then_some(&period.supply),
            gpu_count_source: period.gpu_count_source,
            provider_id,
            problems: problems.map(|it| &it.problem).collect(),
        });
    }
    periods
}

fn watched_until(facts: &Facts) -> Option<Timestamp> {
    let watched = facts
        .coverage()
        .filter(|&(_, source, span)| source == BatchSource::Watch && span.seconds() > 0);
    watched.map(|(_, _, span)| span.end).max()
}

fn without_deletion(node: &Node) -> Node {
    let meta = ObjectMeta { deleted: None, deletion_pending: false, ..node.meta.clone() };
    Node { meta, ..node.clone() }
}

/// One thing that a copy of a node says. Once it is known, it can hold for the node's whole life.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HardwareEvidence<'a> {
    Source(BatchSource),
    Label(&'a Text, &'a Text),

    Annotation(&'a Text, &'a Text),
    Capacity(&'a Text, u64),
    ProviderId,
    Terminating,
}

fn hardware_evidence<'a>(
    facts: &Facts,
    copies: &[&'a Observed<Arc<Node>>],
) -> BTreeSet<HardwareEvidence<'a>> {
    let mut evidence = BTreeSet::new();
    for copy in copies {
        let node = &*copy.object;
        evidence.insert(HardwareEvidence::Source(facts.source(copy.origin)));
        for (key, value) in &node.meta.labels {
            evidence.insert(HardwareEvidence::Label(key, value));
        }
        evidence.extend(
            node.meta
                .annotations
                .iter()
                .map(|(key, value)| HardwareEvidence::Annotation(key, value)),
        );
        evidence.extend(
            node.advertised_resources()
                .map(|name| HardwareEvidence::Capacity(name, node.capacity[name])),
        );
        if node.provider_id.is_some() {
            evidence.insert(HardwareEvidence::ProviderId);
        }
        if node.meta.deletion_pending && facts.source(copy.origin) == BatchSource::Files {
            evidence.insert(HardwareEvidence::Terminating);
        }
    }
    evidence
}

/// The facts of some nodes alone.
fn only_nodes(facts: &Facts, names: &HashSet<Symbol>) -> Facts {
    let is_chosen = |name: &str| facts.symbols.get(name).is_some_and(|name| names.contains(&name));
    let selection = FactSelection {
        origins: facts.origins().collect(),
        pods: facts.pods.iter().filter(|pod| names.contains(&pod.node)).collect(),
        nodes: facts.nodes.iter().filter(|it| is_chosen(&it.object.meta.name)).collect(),
        slices: facts.slices.iter().filter(|it| is_chosen(&it.object.node)).collect(),
        inventories: facts.inventories.iter().filter(|it| is_chosen(&it.object.node)).collect(),
        claims: facts.claims.iter().collect(),
        ..FactSelection::default()
    };
    let mut chosen = Facts::history();
    chosen.add_extract(facts.extract(&selection), &|_| true);
    chosen
}
