//! Gathers every observed version of every object in memory.
//!
//! Which version counts is decided when the ledger is built, so neither order nor repetition
//! matters here.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt, HashSet};
use indexmap::IndexSet;
use xxhash_rust::xxh3::xxh3_128;

use super::batch::{Batch, BatchSource, Observation};
use super::chunks::Chunks;
use super::compact_pod::{CompactPod, EndPrecision, PodDemand, PodEnding};
use super::dra::{ResourceClaim, ResourceSlice};
use super::inventory::GpuInventory;
use super::meta::ObjectMeta;
use super::node::{Node, NodeId};
use super::object::ClusterObject;
use super::origin::{Origin, OriginDetails, Origins};
use super::pod::Pod;
use super::symbols::{Symbol, Symbols};
use crate::text::Text;
use crate::time::{HOUR, Span, Timestamp};

const NIL_UUID: &str = "00000000-0000-0000-0000-000000000000";

/// Why objects cannot be added to the facts.
#[derive(Debug, thiserror::Error)]
pub enum FactsError {
    #[error(
        "node {node} belongs to cluster `{first}`, so it cannot also be in `{second}`: it would \
         be billed twice. Use the cluster name `{first}`."
    )]
    NodeInTwoClusters { node: Text, first: Text, second: Text },
    #[error("a cluster name must have 1 to 100 characters, and no control characters")]
    BadClusterName,
}

/// Checks a cluster's name, and returns it as it is stored.
pub fn cluster_name(name: &str) -> Result<Text, FactsError> {
    let trimmed = name.trim();
    if !(1..=100).contains(&trimmed.chars().count()) || name.contains(char::is_control) {
        return Err(FactsError::BadClusterName);
    }
    Ok(trimmed.into())
}

/// Accepts only the lower-case form with dashes, which [`Facts::uid`] can restore exactly.
fn parse_uuid(uid: &str) -> Option<u128> {
    if uid.len() != NIL_UUID.len() {
        return None;
    }
    let mut number = 0;
    for (byte, template) in uid.bytes().zip(NIL_UUID.bytes()) {
        match (byte, template) {
            (b'-', b'-') => {}
            (b'0'..=b'9' | b'a'..=b'f', b'0') => {
                number = number << 4 | u128::from(char::from(byte).to_digit(16)?);
            }
            _ => return None,
        }
    }
    Some(number)
}

/// One version of an object, with where and when it was seen.
#[derive(Clone)]
pub struct Observed<T> {
    pub origin: Origin,
    /// Not yet limited to its origin's period. [`Facts::observed_span`] does that.
    pub during: Span,
    pub object: T,
}

/// The range of the times in one origin's objects, from which an undated dump's period follows.
#[derive(Clone, Copy, Default)]
struct EventTimes {
    /// The earliest start or end of a node or pod.
    first_event: Option<Timestamp>,
    /// A node's heartbeat and a pending pod's creation count too.
    latest_activity: Option<Timestamp>,
}

/// Everything that has been observed in any cluster. Clones share most of their memory.
#[derive(Clone)]
pub struct Facts {
    /// The hour that a snapshot stands for. `None` for history.
    snapshot: Option<Span>,
    event_times: HashMap<Origin, EventTimes>,
    pub(super) origins: Origins,
    /// The index in `nodes` of the latest copy of each node, by UID.
    latest_nodes: HashMap<Text, usize>,
    pub(super) pod_labels: Chunks<(Symbol, Symbol)>,
    pub(super) pod_claims: Chunks<Symbol>,
    pub symbols: Symbols,
    /// Indexed by [`CompactPod::demand`].
    pub demands: IndexSet<PodDemand, RandomState>,
    pub pods: Chunks<CompactPod>,
    pub nodes: Vec<Observed<Arc<Node>>>,
    pub namespaces: Vec<Observed<ObjectMeta>>,
    pub slices: Vec<Observed<ResourceSlice>>,
    pub claims: Vec<Observed<ResourceClaim>>,
    /// Pods that want an accelerator and have no node.
    pub pending_pods: Vec<Observed<Arc<Pod>>>,
    pub inventories: Vec<Observed<GpuInventory>>,
    /// For nodes whose GPUs nothing counts, the most that their pods have needed at once. It is
    /// given where these facts are a part of a history, and so lack some of those pods.
    pub peak_gpus: BTreeMap<NodeId, u64>,
}

impl Facts {
    /// Empty facts, for what happened during the periods that they will cover.
    pub fn history() -> Self {
        Self {
            snapshot: None,
            event_times: HashMap::new(),
            origins: Origins::default(),
            latest_nodes: HashMap::new(),
            pod_labels: Chunks::new(),
            pod_claims: Chunks::new(),
            symbols: Symbols::new(),
            demands: IndexSet::default(),
            pods: Chunks::new(),
            nodes: Vec::new(),
            namespaces: Vec::new(),
            slices: Vec::new(),
            claims: Vec::new(),
            pending_pods: Vec::new(),
            inventories: Vec::new(),
            peak_gpus: BTreeMap::new(),
        }
    }

    /// Empty facts, for clusters as they stand. They give a run rate: the hour from `now`.
    pub fn snapshot(now: Timestamp) -> Self {
        Self { snapshot: Some(Span::new(now, now + HOUR)), ..Self::history() }
    }

    /// The hour that these facts stand for, if they are a snapshot.
    pub fn snapshot_hour(&self) -> Option<Span> {
        self.snapshot
    }

    /// A dump does not say when it was made, but that was no earlier than this.
    pub fn latest_activity(&self) -> Option<Timestamp> {
        self.event_times.values().filter_map(|times| times.latest_activity).max()
    }

    /// Declares that files cover a period of a cluster. A snapshot always covers its own hour.
    /// [`Span::ALWAYS`] means from the objects' first event to their latest activity.
    pub fn origin(&mut self, cluster: &str, covered: Span) -> Result<Origin, FactsError> {
        let details = OriginDetails {
            cluster: cluster_name(cluster)?,
            source: BatchSource::Files,
            covered: self.snapshot.unwrap_or(covered),
            format: Batch::FORMAT,
        };
        Ok(self.origins.add_standalone(details))
    }

    pub fn add_batch(&mut self, batch: Batch) -> Result<(), FactsError> {
        let details = OriginDetails {
            cluster: cluster_name(&batch.cluster)?,
            source: batch.source,
            covered: self.snapshot.unwrap_or(batch.covered),
            format: batch.format,
        };
        let origin = match batch.watch_position {
            Some(position) => self.origins.add_to_watch(details, position),
            None => self.origins.add_standalone(details),
        };
        for object in batch.objects {
            self.add(origin, object)?;
        }
        for observation in batch.observations {
            self.add_observation(origin, observation)?;
        }
        Ok(())
    }

    /// Adds a version of an object that is valid for the whole of its origin's period.
    pub fn add(&mut self, origin: Origin, object: ClusterObject) -> Result<(), FactsError> {
        self.add_observation(origin, Observation { during: Span::ALWAYS, object })
    }

    fn add_observation(
        &mut self,
        origin: Origin,
        observation: Observation,
    ) -> Result<(), FactsError> {
        let Observation { during, object } = observation;
        match object {
            ClusterObject::Node(mut node) => {
                node.lacks_resources = self.format(origin) == 1;
                self.check_cluster_of_node(origin, &node.meta)?;
                self.record_times(
                    origin,
                    [node.meta.created, node.meta.removed_at()],
                    node.heartbeat,
                );
                self.add_node(Observed { origin, during, object: Arc::new(node) });
            }
            ClusterObject::Pod(pod) => self.add_pod(origin, during, pod),
            ClusterObject::Namespace(object) => {
                self.add_namespace(Observed { origin, during, object })
            }
            ClusterObject::Slice(object) => self.slices.push(Observed { origin, during, object }),
            ClusterObject::Claim(object) => self.claims.push(Observed { origin, during, object }),
            ClusterObject::Waiting(pod) => {
                self.record_times(origin, [None; 2], pod.meta.created);
                self.pending_pods.push(Observed { origin, during, object: Arc::new(pod) });
            }
            ClusterObject::Inventory(object) => {
                self.inventories.push(Observed { origin, during, object })
            }
        }
        Ok(())
    }

    /// `events` can move either end of an origin's period, and `activity` only the later one.
    fn record_times(
        &mut self,
        origin: Origin,
        events: [Option<Timestamp>; 2],
        activity: Option<Timestamp>,
    ) {
        let times = self.event_times.entry(origin).or_default();
        for event in events.into_iter().flatten() {
            times.first_event = Some(times.first_event.map_or(event, |first| first.min(event)));
            times.latest_activity = times.latest_activity.max(Some(event));
        }
        times.latest_activity = times.latest_activity.max(activity);
    }

    /// A node takes kilobytes, and a watch lists it again and again. So a copy shares the object of
    /// the one before it, if it says the same.
    pub(super) fn add_node(&mut self, mut copy: Observed<Arc<Node>>) {
        let meta = &copy.object.meta;
        self.symbols.get_or_intern(&meta.name);
        if let Some(latest) = self.latest_nodes.insert(meta.uid.clone(), self.nodes.len()) {
            let latest = &self.nodes[latest];
            // Only a watch orders its copies by time, and so can do without their resource versions.
            let is_watched = self.source(copy.origin) == BatchSource::Watch;
            if latest.object == copy.object
                || (is_watched && latest.object.says_the_same(&copy.object))
            {
                copy.object = latest.object.clone();
            }
        }
        self.nodes.push(copy);
    }

    pub(super) fn add_namespace(&mut self, copy: Observed<ObjectMeta>) {
        for (key, value) in &copy.object.labels {
            self.symbols.get_or_intern(key);
            self.symbols.get_or_intern(value);
        }
        self.symbols.get_or_intern(&copy.object.name);
        self.namespaces.push(copy);
    }

    fn check_cluster_of_node(&self, origin: Origin, node: &ObjectMeta) -> Result<(), FactsError> {
        let Some(&known) = self.latest_nodes.get(&node.uid) else { return Ok(()) };
        let first = self.cluster(self.nodes[known].origin);
        let second = self.cluster(origin);
        if first != second && !node.uid.is_empty() {
            return Err(FactsError::NodeInTwoClusters {
                node: node.name.clone(),
                first: first.clone(),
                second: second.clone(),
            });
        }
        Ok(())
    }

    fn add_pod(&mut self, origin: Origin, during: Span, mut pod: Pod) {
        self.origins.with_pods.insert(origin);
        let identity = self.identity(origin, &pod.meta);
        let bound = pod.scheduled.or(pod.meta.created);
        let ending = PodEnding::of(&pod, bound);
        self.record_times(origin, [bound, ending.time()], None);
        let waited = match (pod.meta.created, bound) {
            (Some(created), Some(bound)) => u32::try_from(bound - created).unwrap_or(0),
            _ => 0,
        };
        let (demand, _) = self.demands.insert_full(PodDemand::take_from(&mut pod));

        let mut intern = |text: &str| self.symbols.get_or_intern(text);
        let labels = pod.meta.labels.iter().map(|(key, value)| (intern(key), intern(value)));
        let labels = self.pod_labels.push_run(labels);
        let compact = CompactPod {
            identity,
            has_uuid: parse_uuid(&pod.meta.uid).is_some(),
            origin,
            resource_version: pod.meta.resource_version,
            workload: intern(pod.workload()),
            name: intern(&pod.meta.name),
            namespace: intern(&pod.meta.namespace),
            node: intern(&pod.node),
            bound: bound.map(|time| time as u32),
            waited,
            ending: ending.map(|time| time as u32),
            precision: EndPrecision::of(&pod, bound),
            stall: pod.stall,
            gone: pod.meta.removed_at().and_then(|time| NonZeroU32::new(time as u32)),
            demand: demand as u32,
            claims: self.pod_claims.push_run(pod.claims.iter().map(|claim| intern(claim))),
            labels,
            valid_from: during.start as u32,
            valid_until: during.end as u32,
        };
        self.pods.push_run([compact]);
    }

    /// Identifies an object by its cluster and UID. A manifest written by hand has no UID, and is
    /// identified by its name and creation time.
    pub fn identity(&self, origin: Origin, meta: &ObjectMeta) -> u128 {
        if meta.uid.is_empty() {
            let stand_in = format!("{}/{}/{:?}", meta.namespace, meta.name, meta.created);
            return self.identity_of_uid(origin, &stand_in);
        }
        self.identity_of_uid(origin, &meta.uid)
    }

    /// A UUID is masked and not hashed, so that it can be restored without being kept twice.
    pub fn identity_of_uid(&self, origin: Origin, uid: &str) -> u128 {
        let number = parse_uuid(uid).unwrap_or_else(|| xxh3_128(uid.as_bytes()));
        let cluster_mask = xxh3_128(self.cluster(origin).as_bytes()).rotate_left(1);
        number ^ cluster_mask
    }

    /// A pod's UID or, where that is no UUID, its hash.
    pub fn uid(&self, pod: &CompactPod) -> String {
        let cluster_mask = self.identity_of_uid(pod.origin, NIL_UUID);
        let digits = format!("{:032x}", pod.identity ^ cluster_mask);
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        groups.join(if pod.has_uuid { "-" } else { "" })
    }

    #[inline]
    pub fn cluster(&self, origin: Origin) -> &Text {
        &self.origins.details(origin).cluster
    }

    #[inline]
    pub fn source(&self, origin: Origin) -> BatchSource {
        self.origins.details(origin).source
    }

    /// Of two versions that are otherwise alike, the one in the later batch format knows more.
    #[inline]
    pub fn format(&self, origin: Origin) -> u32 {
        self.origins.details(origin).format
    }

    /// The period for which a version is valid.
    pub fn observed_span<T>(&self, observed: &Observed<T>) -> Span {
        observed.during.clamped(self.covered(observed.origin))
    }

    /// The period of an origin. For files, an end that was not stated follows from the objects.
    #[inline]
    pub fn covered(&self, origin: Origin) -> Span {
        let stated = self.origins.details(origin).covered;
        let has_start = stated.start != Span::ALWAYS.start;
        let has_end = stated.end != Span::ALWAYS.end;
        if self.source(origin) != BatchSource::Files || (has_start && has_end) {
            return stated;
        }
        let times = self.event_times.get(&origin).copied().unwrap_or_default();
        let end = if has_end { stated.end } else { times.latest_activity.unwrap_or(0) };
        let start = if has_start { stated.start } else { times.first_event.unwrap_or(end) };
        Span::new(start, end)
    }

    /// Like [`Facts::covered`], but also for a watch that has not listed every object yet.
    pub fn stated_period(&self, origin: Origin) -> Span {
        self.origins.chain_period(origin).unwrap_or_else(|| self.covered(origin))
    }

    /// The cluster, source and period of every origin.
    pub fn coverage(&self) -> impl Iterator<Item = (&Text, BatchSource, Span)> {
        self.origins
            .all()
            .map(|origin| (self.cluster(origin), self.source(origin), self.covered(origin)))
    }

    pub fn origins(&self) -> impl Iterator<Item = Origin> + use<> {
        self.origins.all()
    }

    /// Only files can have been made without pods. Other sources would have seen any.
    pub fn has_pod_data(&self, origin: Origin) -> bool {
        self.source(origin) != BatchSource::Files || self.origins.with_pods.contains(&origin)
    }

    /// The origins for which [`Facts::has_pod_data`] holds.
    pub fn origins_with_pod_data(&self) -> HashSet<Origin> {
        self.origins().filter(|&origin| self.has_pod_data(origin)).collect()
    }

    /// A pod's labels, as keys and values.
    #[inline]
    pub fn labels(&self, pod: &CompactPod) -> &[(Symbol, Symbol)] {
        self.pod_labels.run(&pod.labels)
    }

    /// The names of a pod's ResourceClaims.
    #[inline]
    pub fn claim_names(&self, pod: &CompactPod) -> &[Symbol] {
        self.pod_claims.run(&pod.claims)
    }

    /// Every label key of a pod or namespace, with repeats.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let pod_keys: HashSet<Symbol> = self.pod_labels.iter().map(|&(key, _)| key).collect();
        let namespace_keys =
            self.namespaces.iter().flat_map(|namespace| namespace.object.labels.keys());
        pod_keys.into_iter().map(|key| self.text(key)).chain(namespace_keys.map(Text::as_str))
    }

    /// Every extended resource that a node advertises, with repeats.
    pub fn resource_names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|node| node.object.advertised_resources()).map(Text::as_str)
    }

    #[inline]
    pub fn text(&self, symbol: Symbol) -> &str {
        self.symbols.resolve(symbol)
    }
}
