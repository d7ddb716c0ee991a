//! The parts of Kubernetes objects that accounting needs, close to their source.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GpuInventory, Pod, PodTermination, ResourceClaim, ResourceSlice, Taint};
use crate::accelerator::is_extended_resource;
use crate::text::Text;
use crate::time::Timestamp;

pub type Labels = BTreeMap<Text, Text>;
/// Quantities by resource name, in thousandths.
pub type Resources = BTreeMap<Text, u64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterObject {
    Node(Node),
    Pod(Pod),
    Namespace(ObjectMeta),
    Slice(ResourceSlice),
    Claim(ResourceClaim),
    /// A pod that wants an accelerator and has no node.
    Waiting(Pod),
    Inventory(GpuInventory),
}

impl ClusterObject {
    pub fn meta_mut(&mut self) -> Option<&mut ObjectMeta> {
        match self {
            ClusterObject::Pod(Pod { meta, .. })
            | ClusterObject::Waiting(Pod { meta, .. })
            | ClusterObject::Namespace(meta) => Some(meta),
            ClusterObject::Node(Node { meta, .. })
            | ClusterObject::Slice(ResourceSlice { meta, .. })
            | ClusterObject::Claim(ResourceClaim { meta, .. }) => Some(meta),
            ClusterObject::Inventory(_) => None,
        }
    }

    /// Every time that the ledger takes from it.
    pub(crate) fn times(&self) -> impl Iterator<Item = Timestamp> + use<> {
        let (meta, own) = match self {
            ClusterObject::Node(node) => (Some(&node.meta), [node.unready_since, None]),
            ClusterObject::Pod(pod) | ClusterObject::Waiting(pod) => (
                Some(&pod.meta),
                [pod.scheduled, pod.finish.as_ref().and_then(PodTermination::time)],
            ),
            ClusterObject::Namespace(meta)
            | ClusterObject::Slice(ResourceSlice { meta, .. })
            | ClusterObject::Claim(ResourceClaim { meta, .. }) => (Some(meta), [None; 2]),
            ClusterObject::Inventory(_) => (None, [None; 2]),
        };
        meta.map_or([None; 2], |meta| [meta.created, meta.deleted]).into_iter().chain(own).flatten()
    }
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectMeta {
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Text,
    pub uid: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: u64,
    pub created: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: Option<Timestamp>,
    /// Finalizers or a grace period were left, so `deleted` is a wish and not yet a fact.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "lingering")]
    pub deletion_pending: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Only those that ask for or list accelerators: others can hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
}

impl ObjectMeta {
    /// When the object ceased to exist, if it has.
    pub fn removed_at(&self) -> Option<Timestamp> {
        self.deleted.filter(|_| !self.deletion_pending)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(Text::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub meta: ObjectMeta,
    pub provider_id: Option<Text>,
    pub cordoned: bool,
    /// Set while the Ready condition is not true. Zero if it does not say since when.
    pub unready_since: Option<Timestamp>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Those that keep pods away.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// It dates a dump, and is not stored.
    #[serde(skip)]
    pub heartbeat: Option<Timestamp>,
    /// It is from a batch of format 1, which has no other vendor's resources than NVIDIA's.
    #[serde(skip)]
    pub lacks_resources: bool,
}

impl Node {
    /// The extended resources of which it has any.
    pub fn advertised_resources(&self) -> impl Iterator<Item = &Text> {
        let extended = self
            .capacity
            .iter()
            .filter(|&(name, &amount)| amount > 0 && is_extended_resource(name));
        extended.map(|(name, _)| name)
    }
}
