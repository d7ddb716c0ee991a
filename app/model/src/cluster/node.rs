//! What is kept of a node.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use super::meta::{ObjectMeta, Resources, is_default};
use crate::accelerator::is_extended_resource;
use crate::text::Text;
use crate::time::Timestamp;

/// One version of a Kubernetes node.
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
    /// Only those that keep pods away, so none with `PreferNoSchedule`.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// The latest heartbeat, which dates a dump. It is not stored.
    #[serde(skip)]
    pub heartbeat: Option<Timestamp>,
    /// It is from a batch of format 1, which kept only NVIDIA's extended resources.
    #[serde(skip)]
    pub lacks_resources: bool,
}

/// One node, in every source. Prometheus knows no UIDs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId {
    cluster: Text,
    name: Text,
    created: Option<Timestamp>,
}

impl NodeId {
    pub fn new(cluster: &Text, node: &ObjectMeta) -> NodeId {
        NodeId { cluster: cluster.clone(), name: node.name.clone(), created: node.created }
    }
}

/// A node's taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

impl Node {
    /// Whether two copies differ in nothing but what a heartbeat changes.
    pub fn says_the_same(&self, other: &Node) -> bool {
        let Node {
            meta,
            provider_id,
            cordoned,
            unready_since,
            capacity,
            allocatable,
            taints,
            heartbeat: _,
            lacks_resources,
        } = self;
        meta.says_the_same(&other.meta)
            && (meta.deleted, meta.deletion_pending)
                == (other.meta.deleted, other.meta.deletion_pending)
            && (provider_id, cordoned, unready_since)
                == (&other.provider_id, &other.cordoned, &other.unready_since)
            && (capacity, allocatable, taints)
                == (&other.capacity, &other.allocatable, &other.taints)
            && *lacks_resources == other.lacks_resources
    }

    /// The extended resources of which it has any.
    pub fn advertised_resources(&self) -> impl Iterator<Item = &Text> {
        self.capacity
            .iter()
            .filter(|&(name, &amount)| amount > 0 && is_extended_resource(name))
            .map(|(name, _)| name)
    }
}
