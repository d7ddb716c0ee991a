//! Dynamic Resource Allocation: the sizes of devices in ResourceSlices, and of claims on them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::accelerator::nvidia::MigDeviceName;
use slicebook_model::cluster::{AllocatedDevice, DraDevice};
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::units::Share;

use super::evidence::NodeEvidence;
use super::grant::GpuGrant;
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::slice_device::SliceDevice;
use super::supply::{DeviceOffer, GpuSupply};
use super::vendor;

/// The capacities by which several claims can share a device. Of any other capacity, a claim
/// consumes all by default.
const SHAREABLE_CAPACITIES: [&str; 4] = ["memory", "shares", "cores", "millicores"];
/// AMD's driver can list a GPU with all its memory, and hand out this capacity.
const PARTITIONS_CAPACITY: &str = "partitions";

/// A node's devices, grouped by physical GPU. A slice can list one GPU whole, in every possible
/// partition and for passthrough, so there can be many more devices than GPUs.
fn devices_by_gpu<'a>(evidence: &NodeEvidence<'a>) -> Vec<Vec<SliceDevice<'a>>> {
    let virtual_functions = evidence.devices.iter().filter(|device| device.is_virtual_function());
    let shared_buses: BTreeSet<&str> = virtual_functions.filter_map(SliceDevice::pci_bus).collect();
    let is_all_passthrough = evidence.devices.iter().all(SliceDevice::is_passthrough);
    // Those with the most ids come first, since they link those with only a UUID or an address.
    let mut devices: Vec<_> =
        evidence.devices.iter().map(|device| (device.gpu_ids(), *device)).collect();
    devices.sort_by_key(|(ids, _)| Reverse(ids.len()));

    let mut gpus: Vec<Vec<SliceDevice>> = Vec::new();
    let mut index_by_id: BTreeMap<&str, usize> = BTreeMap::new();
    for (mut ids, listed) in devices {
        let bus = listed.pci_bus();
        // Without an address, a passthrough device cannot be matched to its GPU's other device.
        if listed.is_whole_node()
            || (listed.is_passthrough() && bus.is_none() && !is_all_passthrough)
        {
            continue;
        }
        if let Some(bus) = bus
            && shared_buses.contains(bus)
        {
            ids.push(bus);
        }
        if ids.is_empty() && listed.device.name.starts_with("gpu-") {
            ids.extend(listed.device.name.split("-mig-").next());
        }
        let index = ids.iter().find_map(|id| index_by_id.get(id).copied()).unwrap_or(gpus.len());
        if index == gpus.len() {
            gpus.push(Vec::new());
        }
        gpus[index].push(listed);
        for id in ids {
            index_by_id.insert(id, index);
        }
    }
    gpus
}

/// The physical GPUs that a node's ResourceSlices list.
pub(super) fn gpu_count(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    (devices_by_gpu(evidence).len() as u64).div_ceil(vendor::pci_devices_per_gpu(model))
}

/// What a device is, if it is less than a GPU. `siblings` are all the devices of that GPU.
fn partition_offer(
    supply: &GpuSupply,
    listed: &SliceDevice,
    siblings: &[SliceDevice],
) -> Option<DeviceOffer> {
    if let Some(profile) = listed.device.attribute("profile") {
        return supply.mig_offer(profile, false);
    }
    if let Some(offer) = vendor::slice_partition(supply.model, listed.device) {
        return Some(offer);
    }
    if !listed.is_virtual_function() {
        return None;
    }
    let functions = siblings.iter().filter(|sibling| sibling.is_virtual_function()).count();
    Some(DeviceOffer::equal_part(supply.whole_gpu(), functions as u64, None))
}

/// The partitions of one GPU of size `gpu`. `None` if it is listed whole, or with more partitions
/// than fit, since it is then partitioned on demand.
fn static_partitions(
    supply: &GpuSupply,
    devices: &[SliceDevice],
    gpu: Share,
) -> Option<Vec<DeviceOffer>> {
    let offers: Vec<DeviceOffer> = devices
        .iter()
        .map(|listed| partition_offer(supply, listed, devices))
        .collect::<Option<_>>()?;
    let total: Share = offers.iter().map(|offer| offer.device_share).sum();
    (total <= gpu + Share::ROUNDING_SLACK).then_some(offers)
}

/// Describes a node whose devices are in ResourceSlices.
pub(super) fn add_slice_devices(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    supply.sharing = SharingMode::new(DeviceLayout::Dra);
    let gpus = devices_by_gpu(evidence);
    // It may be listed only as a whole node.
    if gpus.is_empty() {
        supply.allocatable = supply.gpus;
    }
    let gpu = supply.whole_gpu().scale(1, vendor::pci_devices_per_gpu(supply.model));
    for devices in gpus {
        let offers = static_partitions(supply, &devices, gpu)
            .unwrap_or_else(|| vec![supply.whole_gpu_offer()]);
        for offer in &offers {
            supply.add_devices(offer, 1);
        }
        let offered: Share = offers.iter().map(|offer| offer.device_share).sum();
        supply.allocatable = supply.allocatable + offered;
        supply.unpartitioned = (supply.unpartitioned + (gpu - offered)).min(supply.gpus);
    }
    // GPUs that no slice lists are billed too.
    let unlisted = supply.gpus - supply.share_in_devices() - supply.unpartitioned;
    let unlisted_gpus = (unlisted - Share::ROUNDING_SLACK).whole_gpus();
    if unlisted_gpus > 0 {
        supply.add_devices(&supply.whole_gpu_offer(), unlisted_gpus);
    }
}

fn listed_offer(supply: &GpuSupply, evidence: &NodeEvidence, listed: &SliceDevice) -> DeviceOffer {
    if listed.is_whole_node() {
        return DeviceOffer::unshared(supply.gpus, None, "all of the node's chips".into());
    }
    let mut siblings = Vec::new();
    if listed.is_virtual_function() {
        let bus = listed.pci_bus();
        siblings.extend(evidence.devices.iter().filter(|other| other.pci_bus() == bus));
    }
    partition_offer(supply, listed, &siblings).unwrap_or_else(|| supply.whole_gpu_offer())
}

/// For a device that no slice lists, the MIG profile that its name shows.
fn offer_by_name(supply: &GpuSupply, device_name: &str) -> Option<DeviceOffer> {
    let profile = MigDeviceName::parse(device_name)?.profile(supply.model)?;
    supply.mig_offer(&profile, false)
}

/// The part of a device of size `whole` that one of several claims on it has.
fn consumed_share(device: &DraDevice, whole: Share, allocated: &AllocatedDevice) -> Option<Share> {
    let by_capacity = |name: &str| {
        let capacity = *device.capacity.get(name)?;
        let consumed = *allocated.consumed.get(name)?;
        Some(whole.scale(consumed.min(capacity), capacity))
    };
    by_capacity(PARTITIONS_CAPACITY)
        .or_else(|| SHAREABLE_CAPACITIES.into_iter().filter_map(by_capacity).max())
}

/// What a claim has of one device.
pub(crate) struct ClaimedGrant {
    pub grant: GpuGrant,
    /// Otherwise the device's size is guessed from its name.
    pub is_in_slice: bool,
}

pub(crate) fn claimed_grant(
    supply: &GpuSupply,
    evidence: &NodeEvidence,
    allocated: &AllocatedDevice,
) -> ClaimedGrant {
    let listed = evidence.devices.iter().find(|listed| {
        *listed.driver == allocated.driver
            && *listed.pool == allocated.pool
            && listed.device.name == allocated.device
    });
    let offer = match listed {
        Some(listed) => listed_offer(supply, evidence, listed),
        None => {
            offer_by_name(supply, &allocated.device).unwrap_or_else(|| supply.whole_gpu_offer())
        }
    };
    let consumed =
        listed.and_then(|listed| consumed_share(listed.device, offer.device_share, allocated));
    let share = consumed.unwrap_or(offer.device_share);
    let part = if share < offer.device_share { "its consumed part of " } else { "" };
    let explanation =
        format!("A claim on {}, which is {part}{}", allocated.device, offer.explanation);
    let grant = GpuGrant { share, profile: offer.profile, explanation };
    ClaimedGrant { grant, is_in_slice: listed.is_some() }
}
