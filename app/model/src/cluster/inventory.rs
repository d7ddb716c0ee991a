//! A node's cards as its driver shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::text::Text;

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct GpuInventory {
    pub node: Text,
    #[serde(rename = "cards")]
    pub gpus: Vec<PhysicalGpu>,
}

/// One that cannot be read is still billed, and so is listed, with a name in place of its UUID.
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
    /// Of its compute instances, which share its memory.
    pub uuids: Vec<Text>,
}

/// In memory slices.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct MigPlacement {
    pub start: u32,
    pub size: u32,
}

const UNREADABLE: &str = "unreadable-";

impl PhysicalGpu {
    pub fn unreadable(index: u32) -> PhysicalGpu {
        PhysicalGpu { uuid: format!("{UNREADABLE}{index}").into(), ..PhysicalGpu::default() }
    }

    pub fn is_unreadable(&self) -> bool {
        self.uuid.starts_with(UNREADABLE)
    }

    /// What people call it or one of its instances, such as "GPU 3 · 1g.10gb #9".
    pub fn display_name(&self, instance: Option<u32>) -> String {
        let own = self
            .minor
            .map_or_else(|| self.uuid.chars().take(12).collect(), |minor| format!("GPU {minor}"));
        match instance {
            Some(id) => {
                format!(
                    "{own} · {} #{id}",
                    self.instance(id).and_then(|own| own.profile.as_deref()).unwrap_or("MIG")
                )
            }
            None => own,
        }
    }

    pub fn instance(&self, id: u32) -> Option<&MigInstance> {
        self.instances.iter().find(|instance| instance.id == id)
    }
}

impl GpuInventory {
    pub fn instances(&self) -> impl Iterator<Item = &MigInstance> {
        self.gpus.iter().flat_map(|card| &card.instances)
    }

    /// The profile and the number of its MIG devices, if every card is cut and all alike.
    pub fn uniform_layout(&self) -> Option<(&str, u64)> {
        let profile = self.instances().next()?.profile.as_deref()?;
        let is_uniform = self.gpus.iter().all(|card| !card.instances.is_empty())
            && self.instances().all(|instance| instance.profile.as_deref() == Some(profile));
        is_uniform.then(|| {
            (profile, self.instances().map(|instance| instance.uuids.len().max(1) as u64).sum())
        })
    }
}
