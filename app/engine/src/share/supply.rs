//! The devices that a node offers, and the share of a card that each one is.

use std::collections::{BTreeMap, BTreeSet};

use super::dra;
use super::evidence::{Evidence, GKE_PARTITION, count};
use crate::cluster::{GPU, MIG_PREFIX, NVIDIA_PREFIX};
use crate::gpu::{Model, Shape};
use crate::note::Problem;
use crate::price::Machine;
use crate::text::Text;
use crate::units::Share;

pub const SHARED_SUFFIX: &str = ".shared";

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
    pub model: Option<&'static Model>,
    pub card_mib: Option<u64>,
    /// The profile that every device has, under the single strategy and on GKE.
    pub profile: Option<Text>,
    pub is_hami: bool,
    /// How it shares its cards, in words.
    pub mode: String,
    /// By resource name.
    pub offers: BTreeMap<Text, Offer>,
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

/// A mixed node's MIG devices of one profile.
struct Cut<'a> {
    profile: &'a str,
    shape: Shape,
    count: u64,
    replicas: u64,
}

/// Counts come from labels, else from allocatable: capacity goes stale after a repartition.
fn layout<'a>(evidence: &Evidence<'a>, model: Option<&Model>) -> Vec<Cut<'a>> {
    let node = evidence.node;
    let labelled = node.meta.labels.keys().filter_map(|key| key.strip_prefix(MIG_PREFIX)?.strip_suffix(".count"));
    let offered =
        node.allocatable.keys().filter_map(|name| Some(name.strip_prefix(MIG_PREFIX)?.trim_end_matches(SHARED_SUFFIX)));
    let profiles: BTreeSet<&str> = labelled.chain(offered).collect();
    let cut = |profile: &'a str| {
        let resource = format!("{MIG_PREFIX}{profile}");
        let labelled = evidence.positive(&format!("{resource}.replicas"));
        let replicas = labelled.or_else(|| counted_replicas(evidence, profile)).unwrap_or(1);
        let allocatable = match count(&node.allocatable, &format!("{resource}{SHARED_SUFFIX}")) {
            0 => count(&node.allocatable, &resource).div_ceil(replicas),
            renamed => renamed.div_ceil(replicas) + count(&node.allocatable, &resource),
        };
        let count =
            node.meta.label(&format!("{resource}.count")).and_then(|count| count.parse().ok()).unwrap_or(allocatable);
        (count > 0).then_some(Cut { profile, shape: Shape::of(model, profile)?, count, replicas })
    };
    profiles.into_iter().filter_map(cut).collect()
}

/// Without labels, how many times the node offers each instance that its driver shows.
fn counted_replicas(evidence: &Evidence, profile: &str) -> Option<u64> {
    let inventory = evidence.inventory.filter(|_| !evidence.has_feature_discovery())?;
    let is_alike = |name: &Text| name.replace('+', ".") == profile;
    let instances =
        inventory.instances().filter(|instance| instance.profile.as_ref().is_some_and(is_alike)).count() as u64;
    let offered =
        ["", SHARED_SUFFIX].map(|ending| count(&evidence.node.allocatable, &format!("{MIG_PREFIX}{profile}{ending}")));
    let offered = offered.into_iter().max()?;
    // An inventory from before a repartition would make the new devices look like replicas.
    let is_current = inventory.instances().filter_map(|instance| instance.profile.as_ref()).all(|name| {
        let resource = format!("{MIG_PREFIX}{}", name.replace('+', "."));
        count(&evidence.node.allocatable, &resource) + count(&evidence.node.allocatable, &(resource + SHARED_SUFFIX))
            > 0
    });
    offered.checked_div(instances).filter(|&replicas| is_current && replicas > 1 && replicas * instances == offered)
}

/// The cards' worth of compute and of memory that so many of each shape use. Memory is zero if any of it is unknown.
fn usage(layout: impl Iterator<Item = (Shape, u64)> + Clone) -> (Share, Share) {
    let used = |count, (slices, of): (u64, u64)| Share::ONE.scale(slices, of).scale(count, 1);
    let memory: Option<Share> = layout.clone().map(|(shape, count)| Some(used(count, shape.memory?))).sum();
    (layout.map(|(shape, count)| used(count, shape.compute)).sum(), memory.unwrap_or_default())
}

fn shapes(layout: &[Cut]) -> impl Iterator<Item = (Shape, u64)> + Clone {
    layout.iter().map(|cut| (cut.shape, cut.count))
}

/// Whether a mixed node's devices are charged by their memory slices: so where its layout uses more of those.
pub fn is_memory_bound(layout: impl Iterator<Item = (Shape, u64)> + Clone) -> bool {
    let (compute, memory) = usage(layout);
    memory > compute
}

/// The slices by which a MIG device is charged, those of the card, and their kind.
pub fn charged_slices(shape: Shape, by_memory: bool) -> ((u64, u64), &'static str) {
    shape.memory.filter(|_| by_memory).map_or((shape.compute, "compute"), |memory| (memory, "memory"))
}

/// One of a node's equal devices, as under the single strategy.
pub fn equal_share(cards: Share, devices: u64) -> Share {
    cards.scale(1, devices)
}

/// The fewest cards that can hold a mixed node's MIG devices.
pub fn cut_cards(evidence: &Evidence, model: Option<&Model>) -> u64 {
    let (compute, memory) = usage(shapes(&layout(evidence, model)));
    compute.max(memory).whole_cards()
}

impl Supply {
    pub fn of(evidence: &Evidence, machine: &Machine, cards: Share) -> Supply {
        let model = machine.known_model();
        let mut supply = Supply {
            cards,
            model,
            card_mib: evidence.card_mib(model),
            profile: None,
            is_hami: !evidence.hami.is_empty(),
            mode: "Whole GPUs".into(),
            offers: BTreeMap::new(),
            devices: Vec::new(),
            allocatable: Share::ZERO,
            unpartitioned: Share::ZERO,
            problems: Vec::new(),
        };
        let layout = layout(evidence, model);
        let mig_on_but_uncut =
            evidence.nvidia("mig.strategy") == Some("mixed") && evidence.nvidia("gpu.replicas") == Some("0");
        if !layout.is_empty() || mig_on_but_uncut {
            supply.add_mixed(evidence, &layout);
        } else if !evidence.devices.is_empty() {
            dra::describe(&mut supply, evidence);
        } else {
            supply.add_uniform(evidence);
        }
        let mut profiles = supply.devices.iter().filter_map(|devices| Shape::of(model, devices.profile.as_ref()?));
        if profiles.any(|shape| shape.memory.is_none()) {
            supply
                .problems
                .push(Problem::UnknownMigModel { model: machine.model_name().unwrap_or("an unnamed model").into() });
        }
        supply.allocatable = supply.allocatable.min(cards - supply.unpartitioned);
        supply
    }

    /// "A whole GPU", which on a fractional instance is that fraction.
    pub fn whole(&self) -> Share {
        self.cards.min(Share::ONE)
    }

    pub fn whole_offer(&self) -> Offer {
        let why = if self.whole() == Share::ONE {
            "a whole card".into()
        } else {
            format!("this instance's {} of a card", self.whole())
        };
        Offer { device: self.whole(), replicas: 1, profile: None, why }
    }

    /// A MIG device by its compute slices, or by its memory slices where those run out first.
    pub fn mig_offer(&self, profile: &str, by_memory: bool) -> Option<Offer> {
        let shape = Shape::of(self.model, profile)?;
        let ((slices, of), kind) = charged_slices(shape, by_memory);
        let name = self.model.and_then(|model| model.profile(profile)).map_or(profile, |known| known.name);
        Some(Offer {
            device: self.whole().scale(slices, of),
            replicas: 1,
            profile: Some(name.into()),
            why: format!("{slices} of the card's {of} {kind} slices"),
        })
    }

    /// What a pod's resource is here, even if the node no longer offers it.
    pub fn offer(&self, resource: &str) -> Option<Offer> {
        let unlisted = || match resource.trim_end_matches(SHARED_SUFFIX) {
            GPU => Some(self.whole_offer()),
            other => self.mig_offer(other.strip_prefix(MIG_PREFIX)?, false),
        };
        self.offers.get(resource).cloned().or_else(unlisted)
    }

    /// Offers a resource under its plain name, and under `.shared` where the plugin renames replicas.
    fn add_offer(&mut self, evidence: &Evidence, resource: &str, offer: Offer, replicas: u64) {
        let renamed = format!("{resource}{SHARED_SUFFIX}");
        let mut shared = Offer { replicas, ..offer.clone() };
        if replicas > 1 {
            let label = format!("{}.sharing-strategy", resource.trim_start_matches(NVIDIA_PREFIX));
            let strategy = if evidence.nvidia(&label) == Some("mps") { "MPS" } else { "time-slicing" };
            shared.why = format!("one of {replicas} {strategy} replicas of {}", offer.why);
            if !self.mode.contains(strategy) {
                self.mode = format!("{}, {strategy} ×{replicas}", self.mode);
            }
        }
        let plain = if count(&evidence.node.capacity, &renamed) > 0 { offer } else { shared.clone() };
        for (name, offer) in [(resource, plain), (&renamed, shared)] {
            self.allocatable = self.allocatable + offer.unit().scale(count(&evidence.node.allocatable, name), 1);
            self.offers.insert(name.into(), offer);
        }
    }

    pub(super) fn add_devices(&mut self, offer: &Offer, count: u64) {
        self.devices.push(Devices { profile: offer.profile.clone(), size: offer.device, count });
    }

    fn add_mixed(&mut self, evidence: &Evidence, layout: &[Cut]) {
        self.mode = "MIG mixed".into();
        let (compute, memory) = usage(shapes(layout));
        for cut in layout {
            let Some(offer) = self.mig_offer(cut.profile, is_memory_bound(shapes(layout))) else { continue };
            self.add_devices(&offer, cut.count);
            self.add_offer(evidence, &format!("{MIG_PREFIX}{}", cut.profile), offer, cut.replicas);
        }
        let replicas = evidence.nvidia_positive("gpu.replicas");
        let uncut = self.cards.whole_cards().saturating_sub(compute.max(memory).whole_cards());
        let whole_cards = match advertised(evidence).div_ceil(replicas.unwrap_or(1)) {
            // The labels say that some cards are whole, so a capacity of zero is a stopped plugin.
            0 if replicas.is_some() && self.allocatable == Share::ZERO => uncut,
            advertised => advertised.min(uncut),
        };
        if whole_cards > 0 {
            self.add_devices(&self.whole_offer(), whole_cards);
            self.add_offer(evidence, GPU, self.whole_offer(), replicas.unwrap_or(1));
        }
        self.unpartitioned = self.cards - self.devices.iter().map(|devices| devices.size.scale(devices.count, 1)).sum();
    }

    /// A node whose devices are all alike, and all called `gpu`.
    fn add_uniform(&mut self, evidence: &Evidence) {
        let advertised = advertised(evidence);
        let gke_profile = evidence.node.meta.label(GKE_PARTITION);
        let outnumber_cards = |devices: u64| self.cards < Share::cards(devices) && devices > 1;
        if self.is_hami {
            self.mode = "HAMi".into();
            self.allocatable = self.cards.scale(count(&evidence.node.allocatable, GPU), advertised).min(self.cards);
        } else if evidence.product_profile() == Some("INVALID") {
            self.mode = "MIG single, invalid".into();
            self.problems.push(Problem::InvalidMig);
        } else if gke_profile.is_some() || evidence.gke_clients() > 1 || !evidence.has_feature_discovery() {
            // GKE's labels say what a device is even while the plugin advertises none.
            let partitions =
                gke_profile.and_then(|profile| Shape::of(self.model, profile)).map_or(1, |shape| shape.max_per_card);
            let expected = self.cards.whole_cards() * partitions * evidence.gke_clients();
            let devices =
                if gke_profile.is_some() || evidence.gke_clients() > 1 { advertised.max(expected) } else { advertised };
            if outnumber_cards(devices) && devices > self.cards.whole_cards() {
                let verified = evidence.verified_profile(|instances| devices.is_multiple_of(instances));
                self.mode = match (gke_profile, evidence.gke_clients()) {
                    (None, 1) if verified.is_some() => "MIG single".into(),
                    (None, 1) => "Shared".into(),
                    (None, clients) => format!("GKE sharing ×{clients}"),
                    (Some(_), 1) => "GKE partitions".into(),
                    (Some(_), clients) => format!("GKE partitions, shared ×{clients}"),
                };
                let offer = self.equal_part(devices, gke_profile.or(verified));
                self.add_devices(&offer, devices);
                self.add_offer(evidence, GPU, offer, 1);
            } else if devices > 0 {
                self.add_offer(evidence, GPU, self.whole_offer(), 1);
            }
        } else {
            self.add_discovered(evidence, advertised);
        }
        self.profile = self.devices.first().and_then(|devices| devices.profile.clone());
        if self.devices.is_empty() {
            self.add_devices(&self.whole_offer(), self.cards.whole_cards());
        }
    }

    /// Whole cards or single-strategy MIG, as feature discovery describes them.
    fn add_discovered(&mut self, evidence: &Evidence, advertised: u64) {
        let replicas = evidence.nvidia_positive("gpu.replicas").unwrap_or(1);
        let labelled = evidence.nvidia_positive("gpu.count");
        let is_single = evidence.nvidia("mig.strategy") == Some("single");
        let devices = labelled.unwrap_or(advertised.div_ceil(replicas));
        let verified = evidence.verified_profile(|instances| instances == devices);
        let profile = evidence.product_profile().or(verified);
        let is_cut = devices > self.cards.whole_cards();
        let doubts = [
            ("mig.strategy", is_single),
            ("gpu.count", labelled.is_some()),
            ("gpu.memory", evidence.nvidia_positive("gpu.memory").is_some()),
        ];
        let mut offer = Offer { profile: profile.map(Text::from), ..self.whole_offer() };
        if profile.is_some() || (is_single && is_cut) {
            self.mode = "MIG single".into();
            match doubts.iter().find(|(_, sound)| !sound && verified.is_none()) {
                Some((label, _)) => {
                    self.problems.push(Problem::UnverifiedMig { label: format!("{NVIDIA_PREFIX}{label}").into() });
                    offer.why = format!("counted as {}, since the label {label} is missing or invalid", offer.why);
                }
                None if is_cut => offer = self.equal_part(devices, profile),
                None => {}
            }
            self.add_devices(&offer, devices);
        } else if replicas == 1 && advertised > self.cards.whole_cards() {
            self.problems.push(Problem::UnknownReplicas);
        }
        self.add_offer(evidence, GPU, offer, replicas);
    }

    fn equal_part(&self, devices: u64, profile: Option<&str>) -> Offer {
        let cards = if self.cards == Share::ONE { "1 card".into() } else { format!("{} cards", self.cards) };
        Offer {
            device: equal_share(self.cards, devices),
            replicas: 1,
            profile: profile.map(Text::from),
            why: format!("{cards} ÷ {devices} devices"),
        }
    }
}

/// The node's capacity of `gpu`, under either name.
fn advertised(evidence: &Evidence) -> u64 {
    let replicas = evidence.nvidia_positive("gpu.replicas").unwrap_or(1);
    let plain = count(&evidence.node.capacity, GPU);
    match count(&evidence.node.capacity, &format!("{GPU}{SHARED_SUFFIX}")) {
        0 => plain,
        renamed => renamed.saturating_add(plain.saturating_mul(replicas)),
    }
}
