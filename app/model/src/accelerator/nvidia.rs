//! The names that NVIDIA's device plugin and DRA driver give to resources and devices.

pub use super::nvidia_product::{
    MIG_PREFIX, PREFIX, SHARED_SUFFIX, VENDOR, product_in_resource_name,
};
use super::rules::ResourceUnit;
use crate::gpu::AcceleratorModel;

pub const GPU: &str = "nvidia.com/gpu";
pub const DRIVER: &str = "gpu.nvidia.com";

/// A resource as pages name it. Other vendors' resources keep the domain that tells them apart.
pub fn short_name(resource: &str) -> &str {
    resource.trim_start_matches(PREFIX)
}

/// Whether the kubelet's ids for a resource name GPUs or MIG instances, and not memory or slots.
pub fn is_device_resource(resource: &str) -> bool {
    let Some(rule) = super::resource(resource).rule() else {
        return false;
    };
    rule.vendor == Some(VENDOR) && matches!(rule.unit, ResourceUnit::Plugin | ResourceUnit::Device)
}

/// The parts of the DRA driver's name for a MIG device.
pub struct MigDeviceName<'a> {
    /// The number of its physical GPU in `/dev`.
    pub minor: &'a str,
    /// Its first memory slice.
    pub start: u32,
    size: MigSize<'a>,
}

enum MigSize<'a> {
    /// A profile's name without its dot: `1g5gb`.
    Profile(&'a str),
    /// NVML's id of the profile.
    ProfileId { id: u32, memory_slices: u32 },
}

impl MigDeviceName<'_> {
    /// Up to v25.8.1 a name is `gpu-MINOR-mig-ID-START-SIZE`, and since then
    /// `gpu-MINOR-mig-PROFILE-ID-START`.
    pub fn parse(name: &str) -> Option<MigDeviceName<'_>> {
        let (minor, partition) = name.strip_prefix("gpu-")?.split_once("-mig-")?;
        let (rest, last) = partition.rsplit_once('-')?;
        let (first, middle) = rest.rsplit_once('-')?;
        let last = last.parse().ok()?;
        Some(match first.parse() {
            Ok(id) => MigDeviceName {
                minor,
                start: middle.parse().ok()?,
                size: MigSize::ProfileId { id, memory_slices: last },
            },
            Err(_) => MigDeviceName { minor, start: last, size: MigSize::Profile(first) },
        })
    }

    /// The name of its MIG profile. The older form of name tells it only with the GPU's model.
    pub fn profile(&self, model: Option<&AcceleratorModel>) -> Option<String> {
        let (id, memory_slices) = match self.size {
            MigSize::Profile(name) => return Some(name.replacen('g', "g.", 1)),
            MigSize::ProfileId { id, memory_slices } => (id, memory_slices),
        };
        let model = model?;
        // Only boards with seven compute slices have two profiles of one size, which NVML's ids
        // tell apart.
        let compute_slices = match (model.compute_slices, id) {
            (7, 15) => Some(1),
            (7, 14) => Some(2),
            (7, 9) => Some(3),
            (7, 5) => Some(4),
            _ => None,
        };
        let profile = model.profiles.iter().find(|profile| {
            profile.placement_size == Some(memory_slices)
                && compute_slices.is_none_or(|slices| slices == profile.compute_slices)
        })?;
        Some(profile.name.into())
    }
}
