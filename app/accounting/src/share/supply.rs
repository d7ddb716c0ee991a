//! The devices that a node offers, and the share of a card that each one is.

use std::collections::BTreeMap;

use super::register::Register;
use super::resources::Amount;
use super::{Evidence, Selection, cards, dra, mig};
use crate::note::Problem;
use crate::price::Machine;
use slicebook_model::accelerator::{Unit, nvidia};
use slicebook_model::gpu::{Model, Shape};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

pub(super) const WHOLE_GPUS: &str = "Whole GPUs";

/// What one unit of a resource is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    /// One physical device, before replicas.
    pub device: Share,
    pub replicas: u64,
    pub profile: Option<Text>,
    /// Why it is that much, to follow "each is".
    pub why: String,
}

/// Physical devices of one size, for drawing a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Devices {
    pub profile: Option<Text>,
    pub size: Share,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Supply {
    pub cards: Share,
    /// "A whole GPU", which on a fractional instance or for a vGPU is that fraction.
    whole: Share,
    pub selection: Selection,
    pub model: Option<&'static Model>,
    pub card_mib: Option<u64>,
    /// The profile that every device has, under the single strategy and on GKE.
    pub profile: Option<Text>,
    /// The scheme by which pods ask for any part of a card that they like, such as HAMi.
    pub scheme: Option<&'static str>,
    pub register: Option<Register>,
    /// How it shares its cards, in words.
    pub mode: String,
    /// By resource name.
    pub offers: BTreeMap<Text, Offer>,
    pub amounts: BTreeMap<Text, Amount>,
    pub devices: Vec<Devices>,
    /// What the scheduler can hand out.
    pub allocatable: Share,
    /// What the layout leaves outside every device.
    pub unpartitioned: Share,
    pub problems: Vec<Problem>,
}

impl Offer {
    pub fn unit(&self) -> Share {
        self.device.scale(1, self.replicas)
    }
}

impl Supply {
    pub fn of(evidence: &Evidence, machine: &Machine, cards: Share) -> Supply {
        let model = machine.known_model();
        let mut supply = Supply {
            cards,
            whole: cards.scale(1, vgpus(evidence, cards)).min(Share::ONE),
            selection: evidence.selection.clone(),
            model,
            card_mib: evidence.card_mib(model),
            profile: None,
            scheme: None,
            register: evidence.register.clone(),
            mode: if evidence.vgpu().is_some() { "vGPUs" } else { WHOLE_GPUS }.into(),
            offers: BTreeMap::new(),
            amounts: BTreeMap::new(),
            devices: Vec::new(),
            allocatable: Share::ZERO,
            unpartitioned: Share::ZERO,
            problems: Vec::new(),
        };
        let layout = mig::layout(evidence, model, Some(supply.whole_count()));
        let mig_on_but_uncut =
            evidence.nvidia("mig.strategy") == Some("mixed") && evidence.nvidia("gpu.replicas") == Some("0");
        let has_plugin = evidence.selection.is_nvidia()
            && (!evidence.advertised(Unit::Plugin).is_empty() || !evidence.has_other_resources());
        if !layout.is_empty() || mig_on_but_uncut {
            supply.add_mixed(evidence, &layout);
        } else if !evidence.devices.is_empty() {
            dra::describe(&mut supply, evidence);
        } else if has_plugin && evidence.register.is_none() {
            supply.add_uniform(evidence);
        }
        supply.add_other_resources(evidence);
        if supply.devices.is_empty() && supply.unpartitioned == Share::ZERO {
            supply.add_devices(&supply.whole_offer(), supply.whole_count());
        }
        let mut profiles = supply.devices.iter().filter_map(|devices| Shape::of(model, devices.profile.as_ref()?));
        if profiles.any(|shape| shape.memory.is_none()) {
            let model = machine.model_name().unwrap_or("an unnamed model").into();
            supply.problems.push(Problem::UnknownMigModel { model });
        }
        supply.allocatable = supply.allocatable.min(cards - supply.unpartitioned);
        supply
    }

    pub fn whole(&self) -> Share {
        self.whole
    }

    /// How many GPUs its driver would show.
    pub fn whole_count(&self) -> u64 {
        self.cards.0.div_ceil(self.whole.0.max(1))
    }

    pub fn whole_offer(&self) -> Offer {
        let why = match self.whole {
            Share::ONE => "a whole card".into(),
            part => format!("this instance's {part} of a card"),
        };
        Offer { device: self.whole, replicas: 1, profile: None, why }
    }

    /// What a pod's resource is here, even if the node no longer offers it.
    pub fn offer(&self, resource: &str) -> Option<Offer> {
        if let Some(offer) = self.offers.get(resource) {
            return Some(offer.clone());
        }
        match resource.trim_end_matches(nvidia::SHARED_SUFFIX).strip_prefix(nvidia::MIG_PREFIX) {
            Some(profile) => self.mig_offer(profile, false),
            None => Some(self.whole_offer()),
        }
    }

    pub(super) fn add_devices(&mut self, offer: &Offer, count: u64) {
        self.devices.push(Devices { profile: offer.profile.clone(), size: offer.device, count });
    }

    /// All that is in some device so far.
    pub(super) fn in_devices(&self) -> Share {
        self.devices.iter().map(|devices| devices.size.scale(devices.count, 1)).sum()
    }

    /// One of so many equal devices that `cards` are shared out as.
    pub(super) fn equal_part(cards: Share, devices: u64, profile: Option<&str>) -> Offer {
        let words = if cards == Share::ONE { "1 card".into() } else { format!("{cards} cards") };
        Offer {
            device: super::equal_share(cards, devices),
            replicas: 1,
            profile: profile.map(Text::from),
            why: format!("{words} ÷ {devices} devices"),
        }
    }
}

/// How many vGPUs a virtual machine has. One for any other node.
fn vgpus(evidence: &Evidence, cards: Share) -> u64 {
    let Some(vgpu) = evidence.vgpu() else { return 1 };
    let by_size = || Some(cards.0.div_ceil(vgpu.share()?.0));
    cards::labelled(evidence).map(|(count, _)| count).or_else(by_size).unwrap_or(1)
}
