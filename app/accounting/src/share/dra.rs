//! Dynamic Resource Allocation: devices listed in ResourceSlices, and claims on them.

use std::collections::{BTreeMap, BTreeSet};

use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::DeviceOffer;
use super::{GpuGrant, GpuSupply, NodeEvidence, vendor};
use crate::price::list;
use slicebook_model::accelerator::{self, nvidia::MigDeviceName};
use slicebook_model::cluster::{AllocatedDevice, DraDevice};
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::text::Text;
use slicebook_model::units::Share;

/// The capacities by which several claims can share a device. Of any other, a claim consumes all by default.
const SHARED_BY: [&str; 4] = ["memory", "shares", "cores", "millicores"];
/// AMD's driver can list a card with all its memory, and hand out this.
const PARTITIONS: &str = "partitions";
const PRODUCT_ATTRIBUTES: [&str; 5] =
    ["productName", "model", "accelerator", "tpuGen", "deviceType"];

/// A device in one of a node's ResourceSlices.
#[derive(Clone, Copy, PartialEq)]
pub struct SliceDevice<'a> {
    pub driver: &'a Text,
    pub pool: &'a Text,
    pub device: &'a DraDevice,
}

impl<'a> SliceDevice<'a> {
    pub fn product(&self) -> Option<&'a str> {
        // One for passthrough has the PCI database's name, which is not the driver's.
        let named = PRODUCT_ATTRIBUTES
            .iter()
            .find_map(|key| self.device.attribute(key))
            .filter(|_| !self.is_vfio());
        named.or_else(|| {
            Some(list::instance_type(self.device.attribute("instanceType")?)?.gpus?.0.name)
        })
    }

    fn is_vfio(&self) -> bool {
        self.device.name.starts_with("gpu-vfio-")
    }

    fn is_virtual_function(&self) -> bool {
        self.device.attribute("type") == Some("vf") || self.device.attribute("isVF") == Some("true")
    }

    /// Neuron's driver can hand out all of a node's chips as one device.
    fn is_whole_node(&self) -> bool {
        self.device.attribute("resourceType") == Some("neuron_node")
    }

    /// The UUIDs and PCI addresses of its card.
    fn card_names(&self) -> Vec<&'a str> {
        let keys = accelerator::driver(self.driver)
            .rule()
            .into_iter()
            .flat_map(|rule| &rule.gpu_id_attributes);
        keys.filter_map(|key| self.device.attribute(key)).collect()
    }

    /// A card's virtual functions name no parent, but they are on its PCI bus.
    fn bus(&self) -> Option<&'a str> {
        self.card_names().into_iter().find_map(|address| Some(address.rsplit_once(':')?.0))
    }
}

/// A node's devices by card. A slice can list a card whole, in every possible cut and for passthrough, so devices overcount.
fn cards<'a>(evidence: &NodeEvidence<'a>) -> Vec<Vec<SliceDevice<'a>>> {
    let functions = evidence.devices.iter().filter(|listed| listed.is_virtual_function());
    let shared_buses: BTreeSet<&str> = functions.filter_map(SliceDevice::bus).collect();
    let has_others = evidence.devices.iter().any(|listed| !listed.is_vfio());
    let mut cards: Vec<Vec<SliceDevice>> = Vec::new();
    let mut places: BTreeMap<&str, usize> = BTreeMap::new();
    // Those with the most names first, since they join the ones that have only a UUID or only an address.
    let mut devices: Vec<_> =
        evidence.devices.iter().map(|listed| (listed.card_names(), *listed)).collect();
    devices.sort_by_key(|(names, _)| std::cmp::Reverse(names.len()));
    for (mut names, listed) in devices {
        // Without an address, a device for passthrough cannot be told from the same card's other one.
        if listed.is_whole_node() || (listed.is_vfio() && listed.bus().is_none() && has_others) {
            continue;
        }
        names.extend(listed.bus().filter(|bus| shared_buses.contains(bus)));
        if names.is_empty() && listed.device.name.starts_with("gpu-") {
            names.extend(listed.device.name.split("-mig-").next());
        }
        let place = names.iter().find_map(|name| places.get(name).copied()).unwrap_or(cards.len());
        places.extend(names.into_iter().map(|name| (name, place)));
        cards.resize(cards.len().max(place + 1), Vec::new());
        cards[place].push(listed);
    }
    cards
}

pub(super) fn card_count(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    (cards(evidence).len() as u64).div_ceil(vendor::pci_devices_per_card(model))
}

/// What a listed device is, if it is less than the card whose devices are `siblings`.
fn part(supply: &GpuSupply, listed: &SliceDevice, siblings: &[SliceDevice]) -> Option<DeviceOffer> {
    if let Some(profile) = listed.device.attribute("profile") {
        return supply.mig_offer(profile, false);
    }
    if let Some(part) = vendor::listed_partition(supply.model, listed.device) {
        return Some(DeviceOffer {
            device_share: part.share,
            replicas: 1,
            profile: part.profile,
            explanation: part.explanation,
        });
    }
    let functions = siblings.iter().filter(|sibling| sibling.is_virtual_function()).count() as u64;
    listed.is_virtual_function().then(|| GpuSupply::equal_part(supply.whole_gpu(), functions, None))
}

pub(super) fn describe(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    supply.sharing = SharingMode::new(DeviceLayout::Dra);
    let cards = cards(evidence);
    // It may be listed only as a whole node.
    if cards.is_empty() {
        supply.allocatable = supply.gpus;
    }
    let each = supply.whole_gpu().scale(1, vendor::pci_devices_per_card(supply.model));
    for devices in cards {
        let cuts: Option<Vec<_>> =
            devices.iter().map(|listed| part(supply, listed, &devices)).collect();
        // A card that is listed whole, or with more cuts than it holds, is cut on demand.
        let fixed = cuts.filter(|cuts| {
            cuts.iter().map(|cut| cut.device_share).sum::<Share>() <= each + Share::ROUNDING_SLACK
        });
        let offers = fixed.unwrap_or_else(|| vec![supply.whole_gpu_offer()]);
        let offered: Share = offers.iter().map(|offer| offer.device_share).sum();
        for offer in offers.iter() {
            supply.add_devices(offer, 1);
        }
        supply.allocatable = supply.allocatable + offered;
        supply.unpartitioned = (supply.unpartitioned + (each - offered)).min(supply.gpus);
    }
    // Cards that no slice lists are billed too.
    let unlisted =
        (supply.gpus - supply.in_devices() - supply.unpartitioned - Share::ROUNDING_SLACK)
            .whole_gpus();
    if unlisted > 0 {
        supply.add_devices(&supply.whole_gpu_offer(), unlisted);
    }
}

fn listed_offer(supply: &GpuSupply, evidence: &NodeEvidence, listed: &SliceDevice) -> DeviceOffer {
    if listed.is_whole_node() {
        return DeviceOffer {
            device_share: supply.gpus,
            replicas: 1,
            profile: None,
            explanation: "all of the node's chips".into(),
        };
    }
    let is_sibling =
        |other: &&SliceDevice| listed.is_virtual_function() && other.bus() == listed.bus();
    let siblings: Vec<SliceDevice> = evidence.devices.iter().filter(is_sibling).copied().collect();
    part(supply, listed, &siblings).unwrap_or_else(|| supply.whole_gpu_offer())
}

/// The part of a device that one of several claims on it has.
fn consumed_part(device: &DraDevice, whole: Share, allocated: &AllocatedDevice) -> Option<Share> {
    let part = |name: &&str| {
        let capacity = *device.capacity.get(*name)?;
        Some(whole.scale(capacity.min(*allocated.consumed.get(*name)?), capacity))
    };
    part(&PARTITIONS).or_else(|| SHARED_BY.iter().filter_map(part).max())
}

/// What one allocated device is, and whether a slice lists it.
pub fn claimed_grant(
    supply: &GpuSupply,
    evidence: &NodeEvidence,
    allocated: &AllocatedDevice,
) -> (GpuGrant, bool) {
    let is_meant = |listed: &&SliceDevice| {
        *listed.driver == allocated.driver
            && *listed.pool == allocated.pool
            && listed.device.name == allocated.device
    };
    let listed = evidence.devices.iter().find(is_meant);
    let by_name = || {
        supply.mig_offer(&MigDeviceName::parse(&allocated.device)?.profile(supply.model)?, false)
    };
    let offer = match listed {
        Some(listed) => listed_offer(supply, evidence, listed),
        None => by_name().unwrap_or_else(|| supply.whole_gpu_offer()),
    };
    let share = listed
        .and_then(|listed| consumed_part(listed.device, offer.device_share, allocated))
        .unwrap_or(offer.device_share);
    let of = if share < offer.device_share { "its consumed part of " } else { "" };
    let why = format!("A claim on {}, which is {of}{}", allocated.device, offer.explanation);
    (GpuGrant { share, profile: offer.profile, explanation: why }, listed.is_some())
}
