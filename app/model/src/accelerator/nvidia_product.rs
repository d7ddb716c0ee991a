//! Recognises NVIDIA resources that are named after a product, which no table can list.

use super::rules::{ResourceRule, ResourceUnit};
use crate::gpu::{self, MigShape, VgpuType};

pub const VENDOR: &str = "nvidia";
pub const PREFIX: &str = "nvidia.com/";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
/// The device plugin may append this to the name of a resource that has replicas.
pub const SHARED_SUFFIX: &str = ".shared";

/// A name that begins with one of these is a GPU's, even if the model is not known.
const BRANDS: [&str; 5] = ["rtx", "gtx", "geforce", "quadro", "tesla"];

/// An admin may give MIG devices a name that does not tell their size, such as `mig-small`.
pub(super) fn is_mig_of_unknown_size(resource: &str) -> bool {
    resource.strip_prefix(MIG_PREFIX).is_some_and(|profile| MigShape::of(None, profile).is_none())
}

/// The product in a resource's name: `a100` in `nvidia.com/a100`, and `A100_SXM4_40GB` in
/// `nvidia.com/GA100_A100_SXM4_40GB`.
pub fn product_in_resource_name(resource: &str) -> Option<&str> {
    let name = resource.strip_prefix(PREFIX)?.trim_end_matches(SHARED_SUFFIX);
    if let Some((chip, product)) = name.split_once('_')
        && starts_with_chip_name(chip)
    {
        return Some(product);
    }
    let is_product = starts_with_chip_name(name)
        || BRANDS.iter().any(|brand| name.to_ascii_lowercase().starts_with(brand))
        || VgpuType::named(name).is_some()
        || !gpu::matching_models(name).is_empty();
    is_product.then_some(name)
}

/// KubeVirt's plugin begins a name with the chip's, from the PCI database: `GA100`, `TU104GL`.
fn starts_with_chip_name(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'G', b'A'..=b'Z', b'1' | b'2', b'0'..=b'9', b'0'..=b'9', ..]
            | [b'T', b'U', b'1', b'0'..=b'9', b'0'..=b'9', ..]
            | [b'A', b'D', b'1', b'0'..=b'9', b'0'..=b'9', ..]
    )
}

/// `None` unless the name has a product in it, since the network operator uses the same prefix.
pub(super) fn rule_from_product_name(resource: &str) -> Option<ResourceRule> {
    let product = product_in_resource_name(resource)?;
    let is_passed_through = starts_with_chip_name(&resource[PREFIX.len()..]);
    let (scheme, units_per_gpu) = match VgpuType::named(product) {
        Some(_) => ("vGPUs", None),
        None if is_passed_through => ("Passthrough", Some(1)),
        None => ("", None),
    };
    Some(ResourceRule { vendor: Some(VENDOR), scheme, unit: ResourceUnit::Device, units_per_gpu })
}
