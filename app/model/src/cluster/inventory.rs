//! A node's physical GPUs and MIG instances, as its driver reports them.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::meta::is_default;
use crate::text::Text;

const UNREADABLE_PREFIX: &str = "unreadable-";

/// All the physical GPUs of one node.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct GpuInventory {
    pub node: Text,
    #[serde(rename = "cards")]
    pub gpus: Vec<PhysicalGpu>,
}

/// One physical GPU. One that cannot be read is still paid for, so it is listed with a
/// placeholder for its UUID.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct PhysicalGpu {
    pub uuid: Text,
    pub product: Option<Text>,
    /// The number in `/dev/nvidia0`.
    pub minor: Option<u32>,
    pub memory_mib: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_mig_on: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Vec<MigInstance>,
}

/// A MIG GPU instance.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct MigInstance {
    pub id: u32,
    pub profile: Option<Text>,
    pub memory_mib: Option<u32>,
    pub placement: Option<MigPlacement>,
    /// The UUIDs of its compute instances, which share its memory.
    pub uuids: Vec<Text>,
}

/// Where a MIG instance lies on its GPU, in memory slices.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct MigPlacement {
    pub start: u32,
    pub size: u32,
}

impl PhysicalGpu {
    /// A placeholder for the GPU that the driver lists at `index` but cannot read.
    pub fn unreadable(index: u32) -> PhysicalGpu {
        PhysicalGpu { uuid: format!("{UNREADABLE_PREFIX}{index}").into(), ..PhysicalGpu::default() }
    }

    pub fn is_unreadable(&self) -> bool {
        self.uuid.starts_with(UNREADABLE_PREFIX)
    }

    /// What people call it or one of its instances, such as "GPU 3 · 1g.10gb #9".
    /// The ids of stored findings are hashed from this text, so it must not change.
    pub fn display_name(&self, instance: Option<u32>) -> String {
        let gpu_name = match self.minor {
            Some(minor) => format!("GPU {minor}"),
            None => self.uuid.chars().take(12).collect(),
        };
        let Some(id) = instance else {
            return gpu_name;
        };
        let profile = self.instance(id).and_then(|instance| instance.profile.as_deref());
        format!("{gpu_name} · {} #{id}", profile.unwrap_or("MIG"))
    }

    pub fn instance(&self, id: u32) -> Option<&MigInstance> {
        self.instances.iter().find(|instance| instance.id == id)
    }
}

impl GpuInventory {
    pub fn instances(&self) -> impl Iterator<Item = &MigInstance> {
        self.gpus.iter().flat_map(|gpu| &gpu.instances)
    }

    /// The profile and the number of MIG devices, if every GPU is partitioned into one profile.
    pub fn uniform_layout(&self) -> Option<(&str, u64)> {
        let profile = self.instances().next()?.profile.as_deref()?;
        let is_uniform = self.gpus.iter().all(|gpu| !gpu.instances.is_empty())
            && self.instances().all(|instance| instance.profile.as_deref() == Some(profile));
        if !is_uniform {
            return None;
        }
        let devices = self.instances().map(|instance| instance.uuids.len().max(1) as u64).sum();
        Some((profile, devices))
    }
}
