//! The resources that NVIDIA's device plugin does not offer: other devices, amounts of all the cards, and slots.

use std::collections::BTreeMap;

use super::evidence::{AdvertisedResource, whole_units};
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::DeviceOffer;
use super::{GpuSupply, NodeEvidence, vendor};
use slicebook_model::accelerator::{ResourceUnit, nvidia};
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::units::Share;

/// So much of a resource, in thousandths, is so many cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DivisibleResource {
    pub capacity: u64,
    pub gpus: Share,
}

impl DivisibleResource {
    pub fn share(self, thousandths: u64) -> Share {
        self.gpus.scale(thousandths, self.capacity)
    }

    /// In whole units.
    pub fn units_per_gpu(self, card: Share) -> u64 {
        (u128::from(self.capacity) * u128::from(card.0) / u128::from(self.gpus.0.max(1)) / 1000)
            as u64
    }
}

/// The cards that some devices would be, if none were a replica.
fn cards_of(
    evidence: &NodeEvidence,
    model: Option<&AcceleratorModel>,
    resources: &[AdvertisedResource],
) -> u64 {
    let cards = |resource: &AdvertisedResource| {
        let partition = vendor::partition(evidence, model, resource.name);
        partition.map_or(Share::ONE, |partition| partition.share).scale(resource.capacity, 1000)
    };
    (resources.iter().map(cards).sum::<Share>() - Share::ROUNDING_SLACK).whole_gpus()
}

/// A node's device resources. One of which nothing is allocatable is unhealthy, or left from before a repartition.
struct Devices<'a> {
    standing: Vec<AdvertisedResource<'a>>,
    /// The cards of those that are taken for leftovers, unless they are just the cards that are allocatable now.
    doubtful_cards: u64,
}

impl<'a> Devices<'a> {
    fn of(evidence: &NodeEvidence<'a>, model: Option<&AcceleratorModel>) -> Devices<'a> {
        let all = evidence.advertised(ResourceUnit::Device);
        let (live, withdrawn): (Vec<_>, Vec<_>) =
            all.iter().partition(|resource| resource.allocatable > 0);
        let live_cards =
            cards_of(evidence, model, &live) + whole_units(&evidence.node.allocatable, nvidia::GPU);
        match cards_of(evidence, model, &withdrawn) {
            // An earlier layout cannot have had more cards.
            cards if cards > live_cards => Devices { standing: all, doubtful_cards: 0 },
            cards => Devices {
                standing: live,
                doubtful_cards: if cards == live_cards { 0 } else { cards },
            },
        }
    }
}

pub fn cards_of_devices(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    cards_of(evidence, model, &Devices::of(evidence, model).standing)
}

/// Those that [`cards_of_devices`] leaves out, and that may be there all the same.
pub fn doubtful_cards(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    Devices::of(evidence, model).doubtful_cards
}

/// The cards that a resource spans, if one card has a known number of its units.
fn spanned(
    evidence: &NodeEvidence,
    model: Option<&AcceleratorModel>,
    resource: &AdvertisedResource,
) -> Option<u64> {
    let per_card = vendor::per_card(evidence, model, resource.name, resource.rule)?;
    Some(resource.capacity.div_ceil(per_card * 1000))
}

/// Zero if no amount tells.
pub fn cards_of_amounts(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    let mut amounts = evidence.advertised(ResourceUnit::Amount);
    // Cores can be scaled beyond what there is, so they count only where nothing lists the cards.
    if evidence.registry.is_none() && !evidence.has_feature_discovery() {
        amounts.extend(evidence.advertised(ResourceUnit::Cores));
    }
    amounts.iter().filter_map(|resource| spanned(evidence, model, resource)).max().unwrap_or(0)
}

impl NodeEvidence<'_> {
    pub fn has_other_resources(&self) -> bool {
        let mut units = ResourceUnit::ALL.into_iter().filter(|&unit| unit != ResourceUnit::Plugin);
        units.any(|unit| !self.advertised(unit).is_empty())
    }
}

impl GpuSupply {
    pub(super) fn add_other_resources(&mut self, evidence: &NodeEvidence) {
        let mut slots = evidence.advertised(ResourceUnit::Slot);
        if evidence.registry.is_some() && slots.is_empty() {
            // HAMi offers its slots under the name that whole cards would have.
            slots.extend(
                evidence
                    .advertised(ResourceUnit::Plugin)
                    .into_iter()
                    .chain(evidence.advertised(ResourceUnit::Device)),
            );
            slots.retain(|resource| !resource.name.starts_with(nvidia::MIG_PREFIX));
        } else {
            self.add_device_resources(evidence);
        }
        let registered = evidence.registry.as_ref().map(|register| register.scheme);
        if let Some(scheme) = registered.or(slots.first().map(|resource| resource.rule.scheme)) {
            self.add_slots(evidence, scheme, &slots);
        }
        self.add_amounts(evidence);
    }

    fn add_device_resources(&mut self, evidence: &NodeEvidence) {
        let resources = Devices::of(evidence, self.model).standing;
        let nominal = |resource: &AdvertisedResource| match vendor::partition(
            evidence,
            self.model,
            resource.name,
        ) {
            Some(part) => DeviceOffer {
                device_share: part.share,
                replicas: 1,
                profile: part.profile,
                explanation: part.explanation,
            },
            None => self.whole_gpu_offer(),
        };
        let offers: Vec<DeviceOffer> = resources.iter().map(nominal).collect();
        let total: Share = resources
            .iter()
            .zip(&offers)
            .map(|(each, offer)| offer.device_share.scale(each.capacity, 1000))
            .sum();
        let Some(first) = resources.first() else { return };

        // They have the cards that the device plugin or the DRA driver leaves, or are another name for the same ones.
        let is_alone = self.allocatable == Share::ZERO;
        let taken = self.gpus.min(Share::from_gpus(self.allocatable.whole_gpus()));
        let is_other_name = !is_alone && taken == self.gpus;
        let room = if is_other_name { self.gpus } else { self.gpus - taken };
        let has_replicas = total > room + Share::ROUNDING_SLACK;
        let has_partitions = offers.iter().any(|offer| offer.device_share < self.whole_gpu());
        if is_alone {
            self.devices.clear();
            self.sharing = match first.rule.scheme {
                _ if has_replicas => SharingMode::new(DeviceLayout::Shared),
                "" if offers.iter().any(|offer| offer.profile.is_some()) => {
                    SharingMode::new(DeviceLayout::Partitions)
                }
                "" => self.sharing.clone(),
                scheme => SharingMode::new(DeviceLayout::Scheme(scheme)),
            };
        }
        let is_drawn = !is_other_name && (is_alone || !self.devices.is_empty());
        for (resource, nominal) in resources.iter().zip(offers) {
            let count = resource.capacity.div_ceil(1000);
            let own_room = room.scale(nominal.device_share.scale(count, 1).0, total.0);
            let offer = if has_replicas {
                GpuSupply::equal_part(own_room, count, nominal.profile.as_deref())
            } else {
                nominal
            };
            self.allocatable =
                self.allocatable + offer.device_share.scale(resource.allocatable, 1000);
            if is_drawn && (has_replicas || has_partitions || !is_alone) {
                self.add_devices(&offer, count);
            }
            self.offers.insert(resource.name.clone(), offer);
        }
        if is_drawn && (has_partitions || !is_alone) {
            self.unpartitioned = self.gpus - self.in_devices();
        }
    }

    fn add_slots(
        &mut self,
        evidence: &NodeEvidence,
        scheme: &'static str,
        slots: &[AdvertisedResource],
    ) {
        self.scheme = Some(scheme);
        if self.devices.is_empty() {
            self.sharing = SharingMode::new(DeviceLayout::Scheme(scheme));
        }
        let healthy = slots
            .iter()
            .map(|resource| self.gpus.scale(resource.allocatable, resource.capacity))
            .max();
        self.allocatable = self.allocatable.max(healthy.unwrap_or_default());
        for resource in evidence
            .advertised(ResourceUnit::Memory)
            .into_iter()
            .chain(evidence.advertised(ResourceUnit::Cores))
        {
            self.divisible_resources.insert(
                resource.name.clone(),
                DivisibleResource { capacity: resource.capacity, gpus: self.gpus },
            );
        }
    }

    fn add_amounts(&mut self, evidence: &NodeEvidence) {
        let mut schemes: BTreeMap<&'static str, Vec<AdvertisedResource>> = BTreeMap::new();
        for resource in evidence.advertised(ResourceUnit::Amount) {
            schemes.entry(resource.rule.scheme).or_default().push(resource);
        }
        for (scheme, resources) in schemes {
            // Some schemes leave unhealthy cards out of their capacity, which must not make the others' parts larger.
            let spanned = resources
                .iter()
                .filter_map(|resource| spanned(evidence, self.model, resource))
                .max();
            let cards =
                spanned.map_or(self.gpus, |count| self.whole_gpu().scale(count, 1).min(self.gpus));
            let mut healthy = cards;
            for resource in resources {
                let amount = DivisibleResource { capacity: resource.capacity, gpus: cards };
                healthy = healthy.min(amount.share(resource.allocatable));
                self.divisible_resources.insert(resource.name.clone(), amount);
            }
            self.allocatable = self.allocatable.max(healthy);
            (self.scheme, self.sharing) =
                (Some(scheme), SharingMode::new(DeviceLayout::Scheme(scheme)));
        }
    }
}
