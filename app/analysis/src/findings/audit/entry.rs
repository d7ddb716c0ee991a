//! One line of an audit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::Span;

use crate::tracker::{FindingDevice, FindingPod};

named_enum! {
    /// The component that an entry comes from.
    AuditSource { Plugin = "plugin", Scheduler = "scheduler", Hardware = "hardware" }
}

named_enum! {
    /// What an entry records.
    AuditEvent {
        /// The node advertised these devices.
        Advertised = "advertised",
        /// The kubelet allocated the device to the pod.
        Allocated = "held",
        /// The scheduler put the pod on the node.
        Placed = "placed",
        /// The driver showed these devices.
        Present = "present",
        /// A process had the device open.
        Used = "used",
        /// The same, and the device is known not to have been allocated to it.
        UsedWithoutAllocation = "used_without_grant",
        /// Something was in the device's memory.
        Loaded = "loaded",
        /// The device's GPU utilization was below 1%.
        Idle = "idle",
        /// Nothing is known from this source.
        Unobserved = "unobserved",
    }
}

/// Something that one source recorded about a node or a device, over some time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[serde(skip, default = "empty_span")]
    pub span: Span,
    pub from: String,
    pub to: String,
    pub cluster: Text,
    pub node: Text,
    pub view: AuditSource,
    pub event: AuditEvent,
    pub device: Option<FindingDevice>,
    pub namespace: Option<Text>,
    pub pod: Option<Text>,
    pub pod_uid: Option<Text>,
    pub owner: Option<Text>,
    pub pid: Option<u32>,
    /// The process's name, the container and the kubelet's name for the device, or what was
    /// allocated or advertised.
    pub detail: String,
}

fn empty_span() -> Span {
    Span::new(0, 0)
}

impl AuditEntry {
    pub(super) fn set_pod(&mut self, pod: FindingPod) {
        self.namespace = Some(pod.namespace);
        self.pod = Some(pod.name);
        self.pod_uid = Some(pod.uid);
        self.owner = pod.owner;
    }
}
