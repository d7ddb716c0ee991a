//! Dynamic Resource Allocation: devices listed in ResourceSlices, and claims on them.

use std::collections::BTreeMap;

use super::{Evidence, Grant, Supply};
use crate::cluster::{Allocated, Device};
use crate::units::Share;

/// A node's devices by card. A slice can list every possible cut of a card, so devices overcount.
pub(super) fn cards<'a>(evidence: &Evidence<'a>) -> BTreeMap<&'a str, Vec<&'a Device>> {
    let mut cards: BTreeMap<&str, Vec<&Device>> = BTreeMap::new();
    for (_, device) in &evidence.devices {
        let by_name = device.name.split_once("-mig-").map_or(device.name.as_str(), |(card, _)| card);
        cards.entry(device.card.as_deref().unwrap_or(by_name)).or_default().push(device);
    }
    cards
}

pub(super) fn describe(supply: &mut Supply, evidence: &Evidence) {
    supply.mode = "DRA".into();
    for devices in cards(evidence).into_values() {
        let cuts: Option<Vec<_>> =
            devices.iter().map(|device| supply.mig_offer(device.mig_profile.as_ref()?, false)).collect();
        // A card that is listed whole, or with more cuts than it holds, is cut on demand.
        let fixed = cuts.filter(|cuts| cuts.iter().map(|cut| cut.device).sum::<Share>() <= supply.whole());
        let offers = fixed.unwrap_or_else(|| vec![supply.whole_offer()]);
        let offered: Share = offers.iter().map(|offer| offer.device).sum();
        offers.iter().for_each(|offer| supply.add_devices(offer, 1));
        supply.allocatable = supply.allocatable + offered;
        supply.unpartitioned = (supply.unpartitioned + (supply.whole() - offered)).min(supply.cards);
    }
}

/// What one allocated device is, and whether a slice lists it.
pub fn claimed(supply: &Supply, evidence: &Evidence, allocated: &Allocated) -> (Grant, bool) {
    let listed =
        evidence.devices.iter().find(|(pool, device)| **pool == allocated.pool && device.name == allocated.device);
    let listed = listed.map(|(_, device)| device);
    // The driver names a MIG device like `gpu-0-mig-1g5gb-19-6`.
    let named = || Some(allocated.device.split_once("-mig-")?.1.split('-').next()?.replacen('g', "g.", 1).into());
    let profile = listed.map_or_else(named, |device| device.mig_profile.clone());
    let offer = profile.and_then(|profile| supply.mig_offer(&profile, false)).unwrap_or_else(|| supply.whole_offer());
    let part = |(name, &amount)| {
        let capacity = *listed?.capacity.get(name)?;
        Some(offer.device.scale(capacity.min(amount), capacity))
    };
    let share = allocated.consumed.iter().filter_map(part).max().unwrap_or(offer.device);
    let of = if share < offer.device { "its consumed part of " } else { "" };
    let why = format!("A claim on {}, which is {of}{}", allocated.device, offer.why);
    (Grant { share, profile: offer.profile, why }, listed.is_some())
}
