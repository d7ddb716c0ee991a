//! The kinds of object that Slicebook keeps of a cluster.
//!
//! This is a stored format, so stored names must not change.

use serde::{Deserialize, Serialize};

use super::dra::{ResourceClaim, ResourceSlice};
use super::inventory::GpuInventory;
use super::meta::ObjectMeta;
use super::node::Node;
use super::pod::Pod;
use super::termination::PodTermination;
use crate::time::Timestamp;

/// One version of an object, reduced to the fields that accounting needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterObject {
    Node(Node),
    /// A pod that is bound to a node.
    Pod(Pod),
    Namespace(ObjectMeta),
    Slice(ResourceSlice),
    Claim(ResourceClaim),
    /// A pod that wants an accelerator and has no node.
    Waiting(Pod),
    /// From a node's collector, not from Kubernetes.
    Inventory(GpuInventory),
}

impl ClusterObject {
    pub fn meta_mut(&mut self) -> Option<&mut ObjectMeta> {
        match self {
            ClusterObject::Node(node) => Some(&mut node.meta),
            ClusterObject::Pod(pod) | ClusterObject::Waiting(pod) => Some(&mut pod.meta),
            ClusterObject::Namespace(meta) => Some(meta),
            ClusterObject::Slice(slice) => Some(&mut slice.meta),
            ClusterObject::Claim(claim) => Some(&mut claim.meta),
            ClusterObject::Inventory(_) => None,
        }
    }

    /// Every timestamp that the ledger takes from it.
    pub fn times(&self) -> impl Iterator<Item = Timestamp> + use<> {
        let times = match self {
            ClusterObject::Node(node) => {
                [node.meta.created, node.meta.deleted, node.unready_since, None]
            }
            ClusterObject::Pod(pod) | ClusterObject::Waiting(pod) => {
                let finished = pod.finish.as_ref().and_then(PodTermination::time);
                [pod.meta.created, pod.meta.deleted, pod.scheduled, finished]
            }
            ClusterObject::Namespace(meta)
            | ClusterObject::Slice(ResourceSlice { meta, .. })
            | ClusterObject::Claim(ResourceClaim { meta, .. }) => {
                [meta.created, meta.deleted, None, None]
            }
            ClusterObject::Inventory(_) => [None; 4],
        };
        times.into_iter().flatten()
    }
}
