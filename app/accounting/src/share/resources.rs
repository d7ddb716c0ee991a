//! Resources from anything but NVIDIA's device plugin: other devices, slots and divisible amounts.

use std::collections::BTreeMap;

use slicebook_model::accelerator::{ResourceUnit, nvidia};
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::units::Share;

use super::evidence::{AdvertisedResource, NodeEvidence, whole_units};
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::{DeviceOffer, DivisibleResource, GpuSupply};
use super::vendor;

/// A node's device resources. One of which nothing is allocatable is either unhealthy, or left over
/// from before a repartition.
struct DeviceResources<'a> {
    /// Without the leftovers.
    current: Vec<AdvertisedResource<'a>>,
    /// The GPUs of the leftovers, unless those are just the GPUs that are allocatable now.
    doubtful_gpus: u64,
}

impl<'a> DeviceResources<'a> {
    fn of(evidence: &NodeEvidence<'a>, model: Option<&AcceleratorModel>) -> Self {
        let advertised = evidence.advertised(ResourceUnit::Device);
        let (live, withdrawn): (Vec<_>, Vec<_>) =
            advertised.iter().partition(|resource| resource.allocatable > 0);
        let live_gpus = nominal_gpus(evidence, model, &live)
            + whole_units(&evidence.node.allocatable, nvidia::GPU);
        let withdrawn_gpus = nominal_gpus(evidence, model, &withdrawn);
        // An earlier layout cannot have had more GPUs, so these are unhealthy.
        if withdrawn_gpus > live_gpus {
            return DeviceResources { current: advertised, doubtful_gpus: 0 };
        }
        let doubtful_gpus = if withdrawn_gpus == live_gpus { 0 } else { withdrawn_gpus };
        DeviceResources { current: live, doubtful_gpus }
    }
}

/// The GPUs that some device resources would be, if none of their units were a replica.
fn nominal_gpus(
    evidence: &NodeEvidence,
    model: Option<&AcceleratorModel>,
    resources: &[AdvertisedResource],
) -> u64 {
    let shares = resources.iter().map(|resource| {
        let partition = vendor::partition(evidence, model, resource.name);
        partition.map_or(Share::ONE, |offer| offer.device_share).scale(resource.capacity, 1000)
    });
    (shares.sum::<Share>() - Share::ROUNDING_SLACK).whole_gpus()
}

/// The GPUs that a node's device resources come to.
pub(super) fn gpus_by_devices(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    nominal_gpus(evidence, model, &DeviceResources::of(evidence, model).current)
}

/// The GPUs that [`gpus_by_devices`] leaves out, and that may be there all the same.
pub(super) fn doubtful_gpus(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    DeviceResources::of(evidence, model).doubtful_gpus
}

/// The GPUs that a node's divisible resources come to. Zero if none of them says.
pub(super) fn gpus_by_amounts(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    let mut resources = evidence.advertised(ResourceUnit::Amount);
    // Cores can be scaled beyond what there is, so they count only where nothing lists the GPUs.
    if evidence.registry.is_none() && !evidence.has_feature_discovery() {
        resources.extend(evidence.advertised(ResourceUnit::Cores));
    }
    spanned_gpus(evidence, model, &resources).unwrap_or(0)
}

/// The most GPUs that any of the resources spans, of those whose units per GPU are known.
fn spanned_gpus(
    evidence: &NodeEvidence,
    model: Option<&AcceleratorModel>,
    resources: &[AdvertisedResource],
) -> Option<u64> {
    let gpus = resources.iter().filter_map(|resource| {
        let per_gpu = vendor::units_per_gpu(evidence, model, resource.name, resource.rule)?;
        Some(resource.capacity.div_ceil(per_gpu * 1000))
    });
    gpus.max()
}

/// Adds whatever a node offers beside NVIDIA's device plugin and DRA.
pub(super) fn add_other_resources(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    let mut slots = evidence.advertised(ResourceUnit::Slot);
    if evidence.registry.is_some() && slots.is_empty() {
        // HAMi offers its slots under the name that whole GPUs would have.
        slots.extend(evidence.advertised(ResourceUnit::Plugin));
        slots.extend(evidence.advertised(ResourceUnit::Device));
        slots.retain(|resource| !resource.name.starts_with(nvidia::MIG_PREFIX));
    } else {
        add_device_resources(supply, evidence);
    }
    let registered_scheme = evidence.registry.as_ref().map(|registry| registry.scheme);
    if let Some(scheme) = registered_scheme.or(slots.first().map(|slot| slot.rule.scheme)) {
        add_slots(supply, evidence, scheme, &slots);
    }
    add_divisible_resources(supply, evidence);
}

fn add_device_resources(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    let resources = DeviceResources::of(evidence, supply.model).current;
    let Some(first) = resources.first() else { return };
    let mut nominal_offers = Vec::new();
    let mut nominal_total = Share::ZERO;
    for resource in &resources {
        let partition = vendor::partition(evidence, supply.model, resource.name);
        let offer = partition.unwrap_or_else(|| supply.whole_gpu_offer());
        nominal_total = nominal_total + offer.device_share.scale(resource.capacity, 1000);
        nominal_offers.push(offer);
    }

    // These resources have the GPUs that the device plugin or the DRA driver leaves. If it leaves
    // none, they are an alias for the same GPUs.
    let is_only_provider = supply.allocatable == Share::ZERO;
    let taken = supply.gpus.min(Share::from_gpus(supply.allocatable.whole_gpus()));
    let is_alias = !is_only_provider && taken == supply.gpus;
    let available = if is_alias { supply.gpus } else { supply.gpus - taken };
    let has_replicas = nominal_total > available + Share::ROUNDING_SLACK;
    let has_partitions = nominal_offers.iter().any(|offer| offer.device_share < supply.whole_gpu());
    if is_only_provider {
        supply.devices.clear();
        if has_replicas {
            supply.sharing = SharingMode::new(DeviceLayout::Shared);
        } else if !first.rule.scheme.is_empty() {
            supply.sharing = SharingMode::new(DeviceLayout::Scheme(first.rule.scheme));
        } else if nominal_offers.iter().any(|offer| offer.profile.is_some()) {
            supply.sharing = SharingMode::new(DeviceLayout::Partitions);
        }
    }

    // A node without device groups is later given its whole GPUs as one group.
    let joins_other_devices = !is_only_provider && !is_alias && !supply.devices.is_empty();
    let is_partitioned = joins_other_devices || (is_only_provider && has_partitions);
    let needs_device_groups = is_partitioned || (is_only_provider && has_replicas);
    for (resource, mut offer) in resources.iter().zip(nominal_offers) {
        let count = resource.capacity.div_ceil(1000);
        if has_replicas {
            let gpus = available.scale(offer.device_share.scale(count, 1).0, nominal_total.0);
            offer = DeviceOffer::equal_part(gpus, count, offer.profile.as_deref());
        }
        supply.allocatable =
            supply.allocatable + offer.device_share.scale(resource.allocatable, 1000);
        if needs_device_groups {
            supply.add_devices(&offer, count);
        }
        supply.offers.insert(resource.name.clone(), offer);
    }
    if is_partitioned {
        supply.unpartitioned = supply.gpus - supply.share_in_devices();
    }
}

fn add_slots(
    supply: &mut GpuSupply,
    evidence: &NodeEvidence,
    scheme: &'static str,
    slots: &[AdvertisedResource],
) {
    supply.scheme = Some(scheme);
    if supply.devices.is_empty() {
        supply.sharing = SharingMode::new(DeviceLayout::Scheme(scheme));
    }
    for slot in slots {
        let healthy = supply.gpus.scale(slot.allocatable, slot.capacity);
        supply.allocatable = supply.allocatable.max(healthy);
    }
    for unit in [ResourceUnit::Memory, ResourceUnit::Cores] {
        for resource in evidence.advertised(unit) {
            let divisible = DivisibleResource { capacity: resource.capacity, gpus: supply.gpus };
            supply.divisible_resources.insert(resource.name.clone(), divisible);
        }
    }
}

fn add_divisible_resources(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    let mut by_scheme: BTreeMap<&'static str, Vec<AdvertisedResource>> = BTreeMap::new();
    for resource in evidence.advertised(ResourceUnit::Amount) {
        by_scheme.entry(resource.rule.scheme).or_default().push(resource);
    }
    for (scheme, resources) in by_scheme {
        // Some schemes leave unhealthy GPUs out of their capacity. That must not make a unit
        // larger.
        let gpus = match spanned_gpus(evidence, supply.model, &resources) {
            Some(count) => supply.whole_gpu().scale(count, 1).min(supply.gpus),
            None => supply.gpus,
        };
        let mut healthy = gpus;
        for resource in resources {
            let divisible = DivisibleResource { capacity: resource.capacity, gpus };
            healthy = healthy.min(divisible.share(resource.allocatable));
            supply.divisible_resources.insert(resource.name.clone(), divisible);
        }
        supply.allocatable = supply.allocatable.max(healthy);
        supply.scheme = Some(scheme);
        supply.sharing = SharingMode::new(DeviceLayout::Scheme(scheme));
    }
}
