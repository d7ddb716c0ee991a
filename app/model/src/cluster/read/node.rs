//! The API's shape of a node, and what is kept of it.

use super::field::{List, Map, Quantities, Scalar, api};
use super::metadata::{Condition, Metadata};
use crate::cluster::{ClusterObject, Node, Taint};
use crate::text::Text;

api! {
    struct NodeSpec { #[serde(rename = "providerID")] provider_id: Option<Text>, unschedulable: Option<bool>, taints: List<Blemish> }
    // A taint, or a toleration of one.
    struct Blemish { key: Scalar, operator: Scalar, value: Scalar, effect: Scalar }
    struct NodeStatus { capacity: Map<Quantities>, allocatable: Option<Map<Quantities>>, conditions: List<Condition> }
}

pub fn node(metadata: Metadata, spec: NodeSpec, status: NodeStatus) -> ClusterObject {
    let unready = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.r#type == "Ready" && !condition.is_true());
    ClusterObject::Node(Node {
        meta: metadata.keep(),
        provider_id: spec.provider_id,
        cordoned: spec.unschedulable == Some(true),
        unready_since: unready.map(|condition| condition.last_transition_time.0.unwrap_or(0)),
        // The API server's default for allocatable is the capacity.
        allocatable: status
            .allocatable
            .map_or_else(|| status.capacity.0.clone(), |allocatable| allocatable.0),
        capacity: status.capacity.0,
        taints: spec
            .taints
            .into_iter()
            .flatten()
            .map(Blemish::taint)
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect(),
        heartbeat: status
            .conditions
            .iter()
            .flatten()
            .filter_map(|condition| condition.last_heartbeat_time.0)
            .max(),
        lacks_resources: false,
    })
}

impl Blemish {
    pub fn taint(self) -> Taint {
        Taint { key: self.key.0, value: self.value.0, effect: self.effect.0 }
    }
}
