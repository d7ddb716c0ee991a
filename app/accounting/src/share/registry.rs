//! Parses the annotations in which HAMi and Volcano list a node's GPUs, and what they gave a pod.

use serde::Deserialize;
use slicebook_model::accelerator::{self, AnnotationMeaning};
use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;

const MIG_MODE: &str = "mig";

/// The GPUs that HAMi or Volcano has registered in a node's annotation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRegistry {
    pub scheme: &'static str,
    /// Never empty.
    pub gpus: Vec<RegisteredGpu>,
}

/// One GPU in a registry. Its memory and cores are what may be handed out, which a scaling factor
/// can make more than it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct RegisteredGpu {
    pub id: Text,
    /// In the unit of requests, which is MiB unless Volcano has a memory factor.
    #[serde(rename = "devmem")]
    pub memory: u64,
    /// Zero where the registry does not say.
    #[serde(rename = "devcore")]
    pub cores: u64,
    #[serde(rename = "type")]
    pub product: Text,
    mode: Text,
}

/// What one container got on one GPU.
pub(super) struct AllocatedSlot<'a> {
    pub gpu_id: &'a str,
    pub memory: u64,
    pub cores: u64,
}

impl DeviceRegistry {
    /// From a node's annotations, if one of them is a registry of `vendor`'s devices.
    pub(super) fn of(annotations: &Labels, vendor: Option<&str>) -> Option<DeviceRegistry> {
        annotations.iter().rev().find_map(|(key, text)| {
            let rule = accelerator::annotation(key)?;
            if rule.meaning != AnnotationMeaning::Register || Some(rule.vendor) != vendor {
                return None;
            }
            // HAMi writes JSON since 2.8.
            let gpus: Vec<RegisteredGpu> = if text.trim_start().starts_with('[') {
                serde_json::from_str(text).ok()?
            } else {
                text.split(':').filter_map(RegisteredGpu::parse).collect()
            };
            (!gpus.is_empty()).then_some(DeviceRegistry { scheme: rule.scheme, gpus })
        })
    }

    pub(super) fn gpu(&self, id: &str) -> Option<&RegisteredGpu> {
        self.gpus.iter().find(|gpu| gpu.id == id)
    }
}

impl RegisteredGpu {
    /// From `id,slots,memory,[cores,]product,…[,mode]`. The fields vary with scheme and version.
    fn parse(entry: &str) -> Option<RegisteredGpu> {
        let fields: Vec<&str> = entry.split(',').collect();
        let [id, _slots, memory, fourth, fifth, ..] = fields[..] else { return None };
        let (cores, product) = match fourth.parse() {
            Ok(cores) => (cores, fifth),
            Err(_) => (0, fourth),
        };
        Some(RegisteredGpu {
            id: id.into(),
            memory: memory.parse().unwrap_or(0),
            cores,
            product: product.into(),
            mode: fields[fields.len() - 1].into(),
        })
    }

    /// Each request then gets a MIG instance that is made for it.
    pub fn is_in_mig_mode(&self) -> bool {
        self.mode == MIG_MODE
    }
}

impl AllocatedSlot<'_> {
    /// From `gpu,vendor,memory,cores`. In MIG mode the instance follows the GPU, as in
    /// `GPU-…[1-0]`.
    fn parse(entry: &str) -> Option<AllocatedSlot<'_>> {
        let fields: Vec<&str> = entry.split(',').collect();
        let [gpu, _vendor, memory, cores, ..] = fields[..] else { return None };
        Some(AllocatedSlot {
            gpu_id: gpu.split('[').next()?,
            memory: memory.parse().ok()?,
            cores: cores.parse().ok()?,
        })
    }
}

/// Each container's slots, as the scheduler noted them in a pod's annotations. Empty if it did not.
pub(super) fn allocated_slots(annotations: &Labels) -> Vec<Vec<AllocatedSlot<'_>>> {
    let allocation = annotations.iter().rfind(|(key, _)| {
        accelerator::annotation(key)
            .is_some_and(|rule| rule.meaning == AnnotationMeaning::Allocation)
    });
    let Some((_, text)) = allocation else { return Vec::new() };
    text.split_terminator(';')
        .map(|container| container.split(':').filter_map(AllocatedSlot::parse).collect())
        .collect()
}
