//! NVIDIA's names, and those that are made from a product's and so are in no table.

use super::{ResourceRule, ResourceUnit};
use crate::gpu::{self, AcceleratorModel, MigProfile, MigShape, VgpuType};

pub const VENDOR: &str = "nvidia";
pub const PREFIX: &str = "nvidia.com/";
pub const GPU: &str = "nvidia.com/gpu";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
/// The device plugin may add it to the name of a resource that has replicas.
pub const SHARED_SUFFIX: &str = ".shared";
pub const DRIVER: &str = "gpu.nvidia.com";

/// A name that begins with one of these is a GPU's, even if the model is not known.
const BRANDS: [&str; 5] = ["rtx", "gtx", "geforce", "quadro", "tesla"];

/// A resource as pages name it. Other vendors' keep their domains, which tell them apart.
pub fn short_name(resource: &str) -> &str {
    resource.trim_start_matches(PREFIX)
}

/// Whether the kubelet's ids for a resource name cards or MIG instances, as those of memory or of slots do not.
pub fn is_device_resource(resource: &str) -> bool {
    let rule = super::resource(resource).rule();
    rule.is_some_and(|rule| {
        rule.vendor == Some(VENDOR)
            && matches!(rule.unit, ResourceUnit::Plugin | ResourceUnit::Device)
    })
}

/// An admin may give MIG devices a name that does not tell their size, such as `mig-small`.
pub(super) fn is_sizeless_mig(resource: &str) -> bool {
    resource.strip_prefix(MIG_PREFIX).is_some_and(|profile| MigShape::of(None, profile).is_none())
}

/// The product in a resource's name: `a100` of `nvidia.com/a100`, and `A100_SXM4_40GB` of `nvidia.com/GA100_A100_SXM4_40GB`.
pub fn product_in_resource_name(resource: &str) -> Option<&str> {
    let name = resource.strip_prefix(PREFIX)?.trim_end_matches(SHARED_SUFFIX);
    if let Some((chip, product)) = name.split_once('_')
        && is_chip(chip)
    {
        return Some(product);
    }
    let is_branded = BRANDS.iter().any(|brand| name.to_ascii_lowercase().starts_with(brand));
    (is_chip(name)
        || is_branded
        || VgpuType::named(name).is_some()
        || !gpu::matching_models(name).is_empty())
    .then_some(name)
}

/// KubeVirt's plugin begins a name with the chip's, as the PCI database has it: `GA100`, `TU104GL`.
fn is_chip(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'G', b'A'..=b'Z', b'1' | b'2', b'0'..=b'9', b'0'..=b'9', ..]
            | [b'T', b'U', b'1', b'0'..=b'9', b'0'..=b'9', ..]
            | [b'A', b'D', b'1', b'0'..=b'9', b'0'..=b'9', ..]
    )
}

/// The network operator uses the same prefix, so any other name stays unknown.
pub(super) fn named_by_product(resource: &str) -> Option<ResourceRule> {
    let product = product_in_resource_name(resource)?;
    let is_passed_through = is_chip(&resource[PREFIX.len()..]);
    let (scheme, per_card) = match VgpuType::named(product) {
        Some(_) => ("vGPUs", None),
        None if is_passed_through => ("Passthrough", Some(1)),
        None => ("", None),
    };
    Some(ResourceRule {
        vendor: Some(VENDOR),
        scheme,
        unit: ResourceUnit::Device,
        units_per_gpu: per_card,
    })
}

/// What the DRA driver's name for a MIG device says.
pub struct MigDeviceName<'a> {
    /// Its card's number in `/dev`.
    pub minor: &'a str,
    /// Its first memory slice.
    pub start: u32,
    size: MigSize<'a>,
}

enum MigSize<'a> {
    /// Without its dot: `1g5gb`.
    Profile(&'a str),
    ProfileId {
        id: u32,
        memory_slices: u32,
    },
}

impl MigDeviceName<'_> {
    /// Up to v25.8.1 a name is `gpu-MINOR-mig-ID-START-SIZE`, and since then `gpu-MINOR-mig-PROFILE-ID-START`.
    pub fn parse(name: &str) -> Option<MigDeviceName<'_>> {
        let (minor, cut) = name.strip_prefix("gpu-")?.split_once("-mig-")?;
        let (rest, last) = cut.rsplit_once('-')?;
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

    pub fn profile(&self, model: Option<&AcceleratorModel>) -> Option<String> {
        let (id, memory_slices) = match self.size {
            MigSize::Profile(name) => return Some(name.replacen('g', "g.", 1)),
            MigSize::ProfileId { id, memory_slices } => (id, memory_slices),
        };
        let model = model?;
        // Only boards with seven compute slices have two profiles of one size, which NVML's ids tell apart.
        let compute_slices = match (model.compute_slices, id) {
            (7, 15) => Some(1),
            (7, 14) => Some(2),
            (7, 9) => Some(3),
            (7, 5) => Some(4),
            _ => None,
        };
        let is_meant = |profile: &&MigProfile| {
            profile.placement_size == Some(memory_slices)
                && compute_slices.is_none_or(|own| own == profile.compute_slices)
        };
        model.profiles.iter().find(is_meant).map(|profile| profile.name.into())
    }
}
