//! What a collector reads of one node at one time: devices, allocations and processes.
//!
//! The serialized types are a stored format and a part of the API. A new field needs a default, and
//! stored names must not change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reading::Reading;
use crate::cluster::PhysicalGpu;
use crate::text::{Text, named_enum};

/// All that was read of one node at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSnapshot {
    pub gpus: Vec<PhysicalGpu>,
    pub readings: BTreeMap<DeviceId, Reading>,
    pub allocations: Vec<ContainerAllocation>,
    /// Each with its memory and its SM activity.
    pub processes: Vec<(GpuProcess, Reading)>,
    pub errors: Vec<CollectorError>,
    pub coverage: Vec<SourceCoverage>,
}

/// A physical GPU, or one of its MIG GPU instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct DeviceId {
    /// The physical GPU's UUID.
    pub card: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<u32>,
}

/// A device that the kubelet has allocated to a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ContainerAllocation {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
    /// Missing if the kubelet's name matches no device that the driver shows.
    pub device: Option<DeviceId>,
    /// The kubelet's name for the device.
    pub granted: Option<Text>,
}

/// A process that has a context on a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GpuProcess {
    pub device: DeviceId,
    pub pid: u32,
    /// The program's short name. Its arguments are not kept, since they can contain secrets.
    pub name: Option<Text>,
    pub owner: ProcessOwner,
}

/// Where a process runs, according to its cgroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessOwner {
    Pod { uid: Text, container_id: Option<Text> },
    Host,
    Unknown,
}

/// Something that a collector could not read, so that its absence is not taken for a zero.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CollectorError {
    /// What could not be read.
    pub part: String,
    pub cause: String,
    pub remedy: String,
}

named_enum! {
    /// Something that a collector read in full, so that what it does not list was not there.
    SourceCoverage {
        /// The driver's GPUs and their MIG instances.
        Gpus = "cards",
        /// The devices that the kubelet has allocated to pods.
        Allocations = "grants",
        /// Every GPU's processes, with their pods.
        Processes = "processes",
    }
}
