//! Recognises nodes for which no machine is billed: virtual nodes, and stopped machines.

use super::node::Node;
use crate::time::Timestamp;

/// The cloud controller sets this on an unready node, once the cloud says that it is shut down.
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The keys and values of the labels that mark a virtual node. An empty value matches any.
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
    /// Whether it stands for a service or another cluster, which runs its pods and bills for them.
    pub fn is_virtual(&self) -> bool {
        let has_virtual_label = VIRTUAL_LABELS.iter().any(|&(key, wanted)| {
            self.meta.label(key).is_some_and(|value| wanted.is_empty() || value == wanted)
        });
        has_virtual_label
            || self.taints.iter().any(|taint| VIRTUAL_TAINTS.contains(&taint.key.as_str()))
    }

    /// The taint has no time, so the machine is taken to have stopped when it ceased to be ready.
    pub fn is_stopped_at(&self, time: Timestamp) -> bool {
        self.unready_since.is_some_and(|since| since <= time)
            && self.taints.iter().any(|taint| taint.key == SHUTDOWN_TAINT)
    }
}
