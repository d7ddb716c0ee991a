//! Every copy of every object seen so far. Which copy counts is settled when the ledger is built,
//! so neither order nor repetition matters.

use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt, HashSet};
use indexmap::IndexSet;
use xxhash_rust::xxh3::xxh3_128;

use super::chunks::Chunks;
use super::origin::{Origin, Origins, View};
use super::symbols::{Symbol, Symbols};
use super::{
    Batch, BatchSource, ClusterObject, CompactPod, EndPrecision, GpuInventory, Node, ObjectMeta,
    Observation, Pod, PodDemand, PodEnding, ResourceClaim, ResourceSlice,
};
use crate::text::Text;
use crate::time::{HOUR, Span, Timestamp};

pub const RESERVATION_NAMESPACES: [&str; 2] = ["kai-resource-reservation", "runai-reservation"];

#[derive(Debug, thiserror::Error)]
pub enum FactsError {
    #[error(
        "node {node} belongs to cluster `{first}`, so it cannot also be in `{second}`: it would be billed twice. Use the cluster name `{first}`."
    )]
    NodeInTwoClusters { node: Text, first: Text, second: Text },
    #[error("a cluster name must have 1 to 100 characters, and no control characters")]
    BadClusterName,
}

const NIL_UUID: &str = "00000000-0000-0000-0000-000000000000";

fn uuid(uid: &str) -> Option<u128> {
    let digit = |number: u128, (byte, nil): (u8, u8)| match (byte, nil) {
        (b'-', b'-') => Some(number),
        (b'0'..=b'9' | b'a'..=b'f', b'0') => {
            Some(number << 4 | u128::from(char::from(byte).to_digit(16)?))
        }
        _ => None,
    };
    uid.bytes().zip(NIL_UUID.bytes()).try_fold(0, digit).filter(|_| uid.len() == NIL_UUID.len())
}

/// A name as it is stored.
pub fn cluster_name(name: &str) -> Result<Text, FactsError> {
    let is_sound =
        (1..=100).contains(&name.trim().chars().count()) && !name.contains(char::is_control);
    is_sound.then(|| name.trim().into()).ok_or(FactsError::BadClusterName)
}

#[derive(Clone)]
pub struct Observed<T> {
    pub origin: Origin,
    /// As its sighting says, before that is cut to its origin's period.
    pub during: Span,
    pub object: T,
}

/// What one origin's objects tell of time.
#[derive(Clone, Copy, Default)]
struct Life {
    first_event: Option<Timestamp>,
    /// A node's heartbeat and a waiting pod's creation count too.
    last_sign: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Facts {
    /// The hour that a snapshot stands for. `None` for history.
    snapshot: Option<Span>,
    lives: HashMap<Origin, Life>,
    origins: Origins,
    node_clusters: HashMap<Text, Origin>,
    pod_labels: Chunks<(Symbol, Symbol)>,
    pod_claims: Chunks<Symbol>,
    pub symbols: Symbols,
    pub demands: IndexSet<PodDemand, RandomState>,
    pub pods: Chunks<CompactPod>,
    pub nodes: Vec<Observed<Arc<Node>>>,
    pub namespaces: Vec<Observed<ObjectMeta>>,
    pub slices: Vec<Observed<ResourceSlice>>,
    pub claims: Vec<Observed<ResourceClaim>>,
    pub pending_pods: Vec<Observed<Arc<Pod>>>,
    pub inventories: Vec<Observed<GpuInventory>>,
}

impl Facts {
    /// Facts that tell what happened during the periods that they cover.
    pub fn history() -> Self {
        Self {
            snapshot: None,
            lives: HashMap::new(),
            origins: Origins::default(),
            node_clusters: HashMap::new(),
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
        }
    }

    /// Facts that show clusters as they stand, and so give a run rate: the hour from `now`.
    pub fn snapshot(now: Timestamp) -> Self {
        Self { snapshot: Some(Span::new(now, now + HOUR)), ..Self::history() }
    }

    /// The hour that these facts stand for, if they are a snapshot.
    pub fn snapshot_hour(&self) -> Option<Span> {
        self.snapshot
    }

    /// A dump does not say when it was made, but that was no earlier than this.
    pub fn latest_activity(&self) -> Option<Timestamp> {
        self.lives.values().filter_map(|life| life.last_sign).max()
    }

    /// Declares that files tell of `covered` in `cluster`. A snapshot always covers its own hour.
    /// [`Span::ALWAYS`] means as far as the objects tell: from their first event to their last sign of life.
    pub fn origin(&mut self, cluster: &str, covered: Span) -> Result<Origin, FactsError> {
        let covered = self.snapshot.unwrap_or(covered);
        Ok(self.origins.whole(View {
            cluster: cluster_name(cluster)?,
            source: BatchSource::Files,
            covered,
            format: Batch::FORMAT,
        }))
    }

    pub fn add_batch(&mut self, batch: Batch) -> Result<(), FactsError> {
        let covered = self.snapshot.unwrap_or(batch.covered);
        let view = View {
            cluster: cluster_name(&batch.cluster)?,
            source: batch.source,
            covered,
            format: batch.format,
        };
        let origin = match batch.watch_position {
            Some(link) => self.origins.linked(view, link),
            None => self.origins.whole(view),
        };
        batch.objects.into_iter().try_for_each(|object| self.add(origin, object))?;
        batch.observations.into_iter().try_for_each(|sighting| self.add_sighting(origin, sighting))
    }

    pub fn add(&mut self, origin: Origin, object: ClusterObject) -> Result<(), FactsError> {
        self.add_sighting(origin, Observation { during: Span::ALWAYS, object })
    }

    fn add_sighting(
        &mut self,
        origin: Origin,
        Observation { during, object }: Observation,
    ) -> Result<(), FactsError> {
        match object {
            ClusterObject::Node(mut node) => {
                node.lacks_resources = self.format(origin) == 1;
                self.claim_node(origin, &node.meta)?;
                self.note_times(
                    origin,
                    [node.meta.created, node.meta.removed_at()],
                    node.heartbeat,
                );
                self.symbols.get_or_intern(&node.meta.name);
                self.nodes.push(Observed { origin, during, object: Arc::new(node) });
            }
            ClusterObject::Pod(pod) => self.add_pod(origin, during, pod),
            ClusterObject::Namespace(meta) => {
                for text in
                    meta.labels.iter().flat_map(|(key, value)| [key, value]).chain([&meta.name])
                {
                    self.symbols.get_or_intern(text);
                }
                self.namespaces.push(Observed { origin, during, object: meta });
            }
            ClusterObject::Slice(object) => self.slices.push(Observed { origin, during, object }),
            ClusterObject::Claim(object) => self.claims.push(Observed { origin, during, object }),
            ClusterObject::Waiting(pod) => {
                self.note_times(origin, [None; 2], pod.meta.created);
                self.pending_pods.push(Observed { origin, during, object: Arc::new(pod) });
            }
            ClusterObject::Inventory(object) => {
                self.inventories.push(Observed { origin, during, object })
            }
        }
        Ok(())
    }

    fn note_times(
        &mut self,
        origin: Origin,
        events: [Option<Timestamp>; 2],
        sign: Option<Timestamp>,
    ) {
        let life = self.lives.entry(origin).or_default();
        life.first_event = events.into_iter().chain([life.first_event]).flatten().min();
        life.last_sign = events.into_iter().chain([sign, life.last_sign]).flatten().max();
    }

    fn claim_node(&mut self, origin: Origin, node: &ObjectMeta) -> Result<(), FactsError> {
        let first = *self.node_clusters.entry(node.uid.clone()).or_insert(origin);
        let first = self.cluster(first).clone();
        let second = self.cluster(origin).clone();
        if first != second && !node.uid.is_empty() {
            return Err(FactsError::NodeInTwoClusters { node: node.name.clone(), first, second });
        }
        Ok(())
    }

    fn add_pod(&mut self, origin: Origin, during: Span, pod: Pod) {
        let is_of = |kinds: &[&str]| {
            pod.controller.as_ref().is_some_and(|owner| kinds.contains(&owner.kind.as_str()))
        };
        let is_on_every_node = is_of(&["DaemonSet", "Node"]);
        let is_service = is_on_every_node
            || is_of(&["ReplicaSet", "Deployment", "StatefulSet", "ReplicationController"]);
        let gone = pod.meta.removed_at().and_then(|time| NonZeroU32::new(time as u32));
        let identity = self.identity(origin, &pod.meta);
        let bound = pod.scheduled.or(pod.meta.created);
        let ending = match (&pod.finish, pod.meta.deleted) {
            (Some(finish), _) => {
                // Its deletion says nothing: a pod that was rejected at once can be cleaned up days later.
                let finished = finish.time().or(bound).unwrap_or(0);
                PodEnding::Finished(finished.min(pod.meta.removed_at().unwrap_or(finished)))
            }
            (None, Some(deleted)) if pod.meta.deletion_pending => PodEnding::Terminating(deleted),
            (None, Some(deleted)) => PodEnding::Deleted(deleted),
            (None, None) => PodEnding::Running,
        };
        let precision = EndPrecision::of(&pod, bound);
        self.note_times(origin, [bound, ending.time()], None);
        let mut intern = |text: &str| self.symbols.get_or_intern(text);
        let labels = self
            .pod_labels
            .push_run(pod.meta.labels.iter().map(|(key, value)| (intern(key), intern(value))));
        let workload = intern(pod.workload());
        let demand = PodDemand {
            reserves_for_others: RESERVATION_NAMESPACES.contains(&pod.meta.namespace.as_str())
                && !pod.reserves_for_unknown_pods,
            is_on_every_node,
            is_service,
            host_access: pod.host_access,
            wants_accelerator: pod.wants_accelerator(),
            annotations: pod
                .honoured_annotations()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            requests: pod.requests,
            constraints: pod.constraints,
        };
        let waited = pod
            .meta
            .created
            .zip(bound)
            .and_then(|(created, bound)| u32::try_from(bound - created).ok());
        self.pods.push_run([CompactPod {
            identity,
            waited: waited.unwrap_or(0),
            has_uuid: uuid(&pod.meta.uid).is_some(),
            origin,
            resource_version: pod.meta.resource_version,
            name: intern(&pod.meta.name),
            namespace: intern(&pod.meta.namespace),
            node: intern(&pod.node),
            workload,
            bound: bound.map(|time| time as u32),
            ending: ending.map(|time| time as u32),
            precision,
            stall: pod.stall,
            gone,
            demand: self.demands.insert_full(demand).0 as u32,
            claims: self.pod_claims.push_run(pod.claims.iter().map(|claim| intern(claim))),
            labels,
            during: [during.start as u32, during.end as u32],
        }]);
    }

    /// Cluster + UID. A manifest written by hand has no UID, and goes by its name and creation.
    pub fn identity(&self, origin: Origin, meta: &ObjectMeta) -> u128 {
        if meta.uid.is_empty() {
            return self.identity_of_uid(
                origin,
                &format!("{}/{}/{:?}", meta.namespace, meta.name, meta.created),
            );
        }
        self.identity_of_uid(origin, &meta.uid)
    }

    /// A UUID is only masked, so that it can be told again without being kept twice.
    pub fn identity_of_uid(&self, origin: Origin, uid: &str) -> u128 {
        uuid(uid).unwrap_or_else(|| xxh3_128(uid.as_bytes()))
            ^ xxh3_128(self.cluster(origin).as_bytes()).rotate_left(1)
    }

    /// A pod's UID or, where that is no UUID, a number that stands for it.
    pub fn uid(&self, pod: &CompactPod) -> String {
        let digits = format!("{:032x}", pod.identity ^ self.identity_of_uid(pod.origin, NIL_UUID));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        groups.join(if pod.has_uuid { "-" } else { "" })
    }

    pub fn cluster(&self, origin: Origin) -> &Text {
        &self.origins.view(origin).cluster
    }

    pub fn source(&self, origin: Origin) -> BatchSource {
        self.origins.view(origin).source
    }

    /// Of two copies that are otherwise alike, the one in the later format knows more.
    pub fn format(&self, origin: Origin) -> u32 {
        self.origins.view(origin).format
    }

    /// The period for which a copy holds.
    pub fn observed_span<T>(&self, seen: &Observed<T>) -> Span {
        seen.during.clamped(self.covered(seen.origin))
    }

    pub fn covered(&self, origin: Origin) -> Span {
        let stated = self.origins.view(origin).covered;
        let has_start = stated.start != Span::ALWAYS.start;
        let has_end = stated.end != Span::ALWAYS.end;
        if self.source(origin) != BatchSource::Files || (has_start && has_end) {
            return stated;
        }
        let life = self.lives.get(&origin).copied().unwrap_or_default();
        let end = if has_end { stated.end } else { life.last_sign.unwrap_or(0) };
        Span::new(if has_start { stated.start } else { life.first_event.unwrap_or(end) }, end)
    }

    pub fn coverage(&self) -> impl Iterator<Item = (&Text, BatchSource, Span)> {
        self.origins
            .all()
            .map(|origin| (self.cluster(origin), self.source(origin), self.covered(origin)))
    }

    /// Only files can have been made without pods. Other sources would have seen any.
    pub fn origins_with_pod_data(&self) -> HashSet<Origin> {
        let mut with_pods: Vec<Origin> = self.pods.iter().map(|pod| pod.origin).collect();
        with_pods.dedup();
        self.origins
            .all()
            .filter(|&origin| self.source(origin) != BatchSource::Files)
            .chain(with_pods)
            .collect()
    }

    pub fn labels(&self, pod: &CompactPod) -> &[(Symbol, Symbol)] {
        self.pod_labels.run(&pod.labels)
    }

    pub fn claim_names(&self, pod: &CompactPod) -> &[Symbol] {
        self.pod_claims.run(&pod.claims)
    }

    /// Every key that a pod or namespace has.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let of_pods: HashSet<Symbol> = self.pod_labels.iter().map(|&(key, _)| key).collect();
        let of_namespaces = self.namespaces.iter().flat_map(|seen| seen.object.labels.keys());
        of_pods.into_iter().map(|key| self.text(key)).chain(of_namespaces.map(Text::as_str))
    }

    /// With repeats.
    pub fn node_label_keys(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|seen| seen.object.meta.labels.keys()).map(Text::as_str)
    }

    /// Of nodes, with repeats.
    pub fn resource_names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|seen| seen.object.advertised_resources()).map(Text::as_str)
    }

    pub fn text(&self, symbol: Symbol) -> &str {
        self.symbols.resolve(symbol)
    }
}
