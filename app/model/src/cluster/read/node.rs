//! Converts a node from the API's shape.

use super::field::{List, Map, Quantities, Scalar, api_structs};
use super::metadata::{Condition, Metadata};
use crate::cluster::{ClusterObject, Node, Taint};
use crate::text::Text;

api_structs! {
    struct NodeSpec {
        #[serde(rename = "providerID")]
        provider_id: Option<Text>,
        unschedulable: Option<bool>,
        taints: List<TaintOrToleration>,
    }
    struct TaintOrToleration { key: Scalar, operator: Scalar, value: Scalar, effect: Scalar }
    struct NodeStatus {
        capacity: Map<Quantities>,
        allocatable: Option<Map<Quantities>>,
        conditions: List<Condition>,
    }
}

pub fn node(metadata: Metadata, spec: NodeSpec, status: NodeStatus) -> ClusterObject {
    let conditions = status.conditions.unwrap_or_default();
    let unready =
        conditions.iter().find(|condition| condition.r#type == "Ready" && !condition.is_true());
    let taints = spec.taints.into_iter().flatten().map(TaintOrToleration::into_taint);
    let Map(capacity) = status.capacity;
    ClusterObject::Node(Node {
        meta: metadata.into_meta(),
        provider_id: spec.provider_id,
        cordoned: spec.unschedulable == Some(true),
        unready_since: unready.map(|condition| condition.last_transition_time.0.unwrap_or(0)),
        // The API server's default for allocatable is the capacity.
        allocatable: status
            .allocatable
            .map_or_else(|| capacity.clone(), |Map(allocatable)| allocatable),
        capacity,
        taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").collect(),
        heartbeat: conditions.iter().filter_map(|condition| condition.last_heartbeat_time.0).max(),
        lacks_resources: false,
    })
}

impl TaintOrToleration {
    pub fn into_taint(self) -> Taint {
        Taint { key: self.key.0, value: self.value.0, effect: self.effect.0 }
    }
}
