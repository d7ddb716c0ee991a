//! Node objects behind which no machine is billed.

use super::Node;
use crate::time::Timestamp;

/// The cloud's controller sets it on a node that is not ready, once the cloud says that its machine is shut down.
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// An empty value stands for any.
pub const VIRTUAL_LABELS: [(&str, &str); 8] = [
    ("type", "virtual-kubelet"),
    ("virtual-kubelet.io/provider", ""),
    ("liqo.io/type", "virtual-node"),
    ("virtual-node.interlink/type", ""),
    ("bursting.cci.io/node-type", "virtual-kubelet"),
    ("node-role.kubernetes.io/virtual-node", ""),
    ("node.kubernetes.io/instance-type", "eklet"),
    ("node.kubernetes.io/instance-type", "virtual-node"),
];
const VIRTUAL_TAINTS: [&str; 5] = [
    "virtual-kubelet.io/provider",
    "virtual-node.liqo.io/not-allowed",
    "virtual-node.interlink/no-schedule",
    "eks.tke.cloud.tencent.com/eklet",
    "vci.vke.volcengine.com/node-type",
];

impl Node {
    /// It stands for a service or another cluster, which runs its pods and bills for them.
    pub fn is_virtual(&self) -> bool {
        let has_label = |&(key, wanted): &(&str, &str)| {
            self.meta.label(key).is_some_and(|value| wanted.is_empty() || value == wanted)
        };
        VIRTUAL_LABELS.iter().any(has_label)
            || self.taints.iter().any(|taint| VIRTUAL_TAINTS.contains(&taint.key.as_str()))
    }

    /// The taint has no time, so the machine is taken to have stopped when it ceased to be ready.
    pub fn is_stopped_at(&self, time: Timestamp) -> bool {
        self.unready_since.is_some_and(|since| since <= time)
            && self.taints.iter().any(|taint| taint.key == SHUTDOWN_TAINT)
    }
}
