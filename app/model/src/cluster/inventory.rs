//! A node's cards as its driver shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Inventory {
    pub node: Text,
    pub cards: Vec<Card>,
}

/// One that cannot be read is still billed, and so is listed, with a name in place of its UUID.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Card {
    pub uuid: Text,
    pub product: Option<Text>,
    /// The number in `/dev/nvidia0`.
    pub minor: Option<u32>,
    pub memory_mib: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_mig_on: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Vec<Instance>,
}

/// A MIG GPU instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Instance {
    pub id: u32,
    pub profile: Option<Text>,
    pub memory_mib: Option<u32>,
    pub placement: Option<Placement>,
    /// Of its compute instances, which share its memory.
    pub uuids: Vec<Text>,
}

/// In memory slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub start: u32,
    pub size: u32,
}

const UNREADABLE: &str = "unreadable-";

impl Card {
    pub fn unreadable(index: u32) -> Card {
        Card { uuid: format!("{UNREADABLE}{index}").into(), ..Card::default() }
    }

    pub fn is_unreadable(&self) -> bool {
        self.uuid.starts_with(UNREADABLE)
    }

    /// What people call it or one of its instances, such as "GPU 3 · 1g.10gb #9".
    pub fn title(&self, instance: Option<u32>) -> String {
        let own = self.minor.map_or_else(|| self.uuid.chars().take(12).collect(), |minor| format!("GPU {minor}"));
        match instance {
            Some(id) => {
                format!("{own} · {} #{id}", self.instance(id).and_then(|own| own.profile.as_deref()).unwrap_or("MIG"))
            }
            None => own,
        }
    }

    pub fn instance(&self, id: u32) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == id)
    }
}

impl Inventory {
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.cards.iter().flat_map(|card| &card.instances)
    }

    /// The profile and the number of its MIG devices, if every card is cut and all alike.
    pub fn uniform_layout(&self) -> Option<(&str, u64)> {
        let profile = self.instances().next()?.profile.as_deref()?;
        let is_uniform = self.cards.iter().all(|card| !card.instances.is_empty())
            && self.instances().all(|instance| instance.profile.as_deref() == Some(profile));
        is_uniform.then(|| (profile, self.instances().map(|instance| instance.uuids.len().max(1) as u64).sum()))
    }
}
