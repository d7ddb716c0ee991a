//! The annotations in which HAMi and Volcano list a node's cards, and what they gave a pod.

use serde::Deserialize;

use slicebook_model::accelerator::{self, AnnotationMeaning};
use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;

const MIG_MODE: &str = "mig";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRegistry {
    pub scheme: &'static str,
    pub gpus: Vec<RegisteredGpu>,
}

/// Its memory and cores are what may be handed out, which a scaling factor can make more than it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct RegisteredGpu {
    pub id: Text,
    /// In the unit of requests, which is MiB unless Volcano has a memory factor.
    #[serde(rename = "devmem")]
    pub memory: u64,
    /// Zero where the register does not say.
    #[serde(rename = "devcore")]
    pub cores: u64,
    #[serde(rename = "type")]
    pub product: Text,
    mode: Text,
}

/// What one container got on one card.
pub struct Slot<'a> {
    pub card: &'a str,
    pub memory: u64,
    pub cores: u64,
}

impl RegisteredGpu {
    /// From `id,slots,memory,[cores,]product,…[,mode]`. Which fields there are depends on the scheme and its version.
    fn parse(entry: &str) -> Option<RegisteredGpu> {
        let fields: Vec<&str> = entry.split(',').collect();
        let [id, _, memory, fourth, fifth, ..] = fields[..] else { return None };
        let (cores, product) = match fourth.parse() {
            Ok(cores) => (cores, fifth),
            Err(_) => (0, fourth),
        };
        let mode = fields[fields.len() - 1].into();
        Some(RegisteredGpu {
            id: id.into(),
            memory: memory.parse().unwrap_or(0),
            cores,
            product: product.into(),
            mode,
        })
    }

    /// Each request then gets a MIG instance that is made for it.
    pub fn is_in_mig_mode(&self) -> bool {
        self.mode == MIG_MODE
    }
}

impl DeviceRegistry {
    pub fn of(annotations: &Labels, vendor: Option<&str>) -> Option<DeviceRegistry> {
        annotations.iter().rev().find_map(|(key, text)| {
            let rule = accelerator::annotation(key)?;
            if rule.meaning != AnnotationMeaning::Register || Some(rule.vendor) != vendor {
                return None;
            }
            // HAMi writes JSON since 2.8.
            let cards: Vec<RegisteredGpu> = if text.trim_start().starts_with('[') {
                serde_json::from_str(text).ok()?
            } else {
                text.split(':').filter_map(RegisteredGpu::parse).collect()
            };
            (!cards.is_empty()).then_some(DeviceRegistry { scheme: rule.scheme, gpus: cards })
        })
    }

    pub fn gpu(&self, id: &str) -> Option<&RegisteredGpu> {
        self.gpus.iter().find(|card| card.id == id)
    }
}

/// From `card,vendor,memory,cores`. In MIG mode the card is followed by its instance's place, as in `GPU-…[1-0]`.
fn slot(entry: &str) -> Option<Slot<'_>> {
    let [card, _, memory, cores, ..] = entry.split(',').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Slot {
        card: card.split('[').next()?,
        memory: memory.parse().ok()?,
        cores: cores.parse().ok()?,
    })
}

/// Each container's slots, as the scheduler noted them on the pod. Empty if it did not.
pub fn allocation(annotations: &Labels) -> Vec<Vec<Slot<'_>>> {
    let is_allocation = |key: &str| {
        accelerator::annotation(key)
            .is_some_and(|rule| rule.meaning == AnnotationMeaning::Allocation)
    };
    let Some((_, text)) = annotations.iter().rfind(|(key, _)| is_allocation(key)) else {
        return Vec::new();
    };
    text.split_terminator(';')
        .map(|container| container.split(':').filter_map(slot).collect())
        .collect()
}
