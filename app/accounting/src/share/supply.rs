//! The devices that a node offers, and the share of a card that each one is.

use std::collections::BTreeMap;

use super::registry::DeviceRegistry;
use super::resources::DivisibleResource;
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::{AcceleratorSelection, NodeEvidence, dra, gpu_count, mig};
use crate::note::DataProblem;
use crate::price::NodeDescription;
use slicebook_model::accelerator::{ResourceUnit, nvidia};
use slicebook_model::gpu::{AcceleratorModel, MigShape};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

/// What one unit of a resource is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceOffer {
    /// One physical device, before replicas.
    pub device_share: Share,
    pub replicas: u64,
    pub profile: Option<Text>,
    /// Why it is that much, to follow "each is".
    pub explanation: String,
}

/// Physical devices of one size, for drawing a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceGroup {
    pub profile: Option<Text>,
    pub size: Share,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuSupply {
    pub gpus: Share,
    /// "A whole GPU", which on a fractional instance or for a vGPU is that fraction.
    whole_gpu: Share,
    pub selection: AcceleratorSelection,
    pub model: Option<&'static AcceleratorModel>,
    pub gpu_memory_mib: Option<u64>,
    /// The profile that every device has, under the single strategy and on GKE.
    pub profile: Option<Text>,
    /// The scheme by which pods ask for any part of a card that they like, such as HAMi.
    pub scheme: Option<&'static str>,
    pub registry: Option<DeviceRegistry>,
    /// How it shares its cards, in words.
    pub mode: String,
    pub sharing: SharingMode,
    /// By resource name.
    pub offers: BTreeMap<Text, DeviceOffer>,
    pub divisible_resources: BTreeMap<Text, DivisibleResource>,
    pub devices: Vec<DeviceGroup>,
    /// What the scheduler can hand out.
    pub allocatable: Share,
    /// What the layout leaves outside every device.
    pub unpartitioned: Share,
    pub problems: Vec<DataProblem>,
}

impl DeviceOffer {
    pub fn unit_share(&self) -> Share {
        self.device_share.scale(1, self.replicas)
    }
}

impl GpuSupply {
    pub fn of(evidence: &NodeEvidence, machine: &NodeDescription, cards: Share) -> GpuSupply {
        let model = machine.known_model();
        let mut supply = GpuSupply {
            gpus: cards,
            whole_gpu: cards.scale(1, vgpus(evidence, cards)).min(Share::ONE),
            selection: evidence.selection.clone(),
            model,
            gpu_memory_mib: evidence.gpu_memory_mib(model),
            profile: None,
            scheme: None,
            registry: evidence.registry.clone(),
            mode: String::new(),
            sharing: SharingMode::new(if evidence.vgpu().is_some() {
                DeviceLayout::Vgpus
            } else {
                DeviceLayout::WholeGpus
            }),
            offers: BTreeMap::new(),
            divisible_resources: BTreeMap::new(),
            devices: Vec::new(),
            allocatable: Share::ZERO,
            unpartitioned: Share::ZERO,
            problems: Vec::new(),
        };
        let layout = mig::layout(evidence, model, Some(supply.whole_gpu_count()));
        let mig_on_but_uncut = evidence.nvidia_label("mig.strategy") == Some("mixed")
            && evidence.nvidia_label("gpu.replicas") == Some("0");
        let has_plugin = evidence.selection.is_nvidia()
            && (!evidence.advertised(ResourceUnit::Plugin).is_empty()
                || !evidence.has_other_resources());
        if !layout.is_empty() || mig_on_but_uncut {
            supply.add_mixed(evidence, &layout);
        } else if !evidence.devices.is_empty() {
            dra::describe(&mut supply, evidence);
        } else if has_plugin && evidence.registry.is_none() {
            supply.add_uniform(evidence);
        }
        supply.add_other_resources(evidence);
        if supply.devices.is_empty() && supply.unpartitioned == Share::ZERO {
            supply.add_devices(&supply.whole_gpu_offer(), supply.whole_gpu_count());
        }
        let mut profiles = supply
            .devices
            .iter()
            .filter_map(|devices| MigShape::of(model, devices.profile.as_ref()?));
        if profiles.any(|shape| shape.memory.is_none()) {
            let model = machine.model_name().unwrap_or("an unnamed model").into();
            supply.problems.push(DataProblem::UnknownMigModel { model });
        }
        supply.allocatable = supply.allocatable.min(cards - supply.unpartitioned);
        supply.mode = supply.sharing.to_string();
        supply
    }

    pub fn whole_gpu(&self) -> Share {
        self.whole_gpu
    }

    /// How many GPUs its driver would show.
    pub fn whole_gpu_count(&self) -> u64 {
        self.gpus.0.div_ceil(self.whole_gpu.0.max(1))
    }

    pub fn whole_gpu_offer(&self) -> DeviceOffer {
        let why = match self.whole_gpu {
            Share::ONE => "a whole card".into(),
            part => format!("this instance's {part} of a card"),
        };
        DeviceOffer { device_share: self.whole_gpu, replicas: 1, profile: None, explanation: why }
    }

    /// What a pod's resource is here, even if the node no longer offers it.
    pub fn offer(&self, resource: &str) -> Option<DeviceOffer> {
        if let Some(offer) = self.offers.get(resource) {
            return Some(offer.clone());
        }
        match resource.trim_end_matches(nvidia::SHARED_SUFFIX).strip_prefix(nvidia::MIG_PREFIX) {
            Some(profile) => self.mig_offer(profile, false),
            None => Some(self.whole_gpu_offer()),
        }
    }

    pub(super) fn add_devices(&mut self, offer: &DeviceOffer, count: u64) {
        self.devices.push(DeviceGroup {
            profile: offer.profile.clone(),
            size: offer.device_share,
            count,
        });
    }

    /// All that is in some device so far.
    pub(super) fn in_devices(&self) -> Share {
        self.devices.iter().map(|devices| devices.size.scale(devices.count, 1)).sum()
    }

    /// One of so many equal devices that `cards` are shared out as.
    pub(super) fn equal_part(cards: Share, devices: u64, profile: Option<&str>) -> DeviceOffer {
        let words = if cards == Share::ONE { "1 card".into() } else { format!("{cards} cards") };
        DeviceOffer {
            device_share: super::equal_share(cards, devices),
            replicas: 1,
            profile: profile.map(Text::from),
            explanation: format!("{words} ÷ {devices} devices"),
        }
    }
}

/// How many vGPUs a virtual machine has. One for any other node.
fn vgpus(evidence: &NodeEvidence, cards: Share) -> u64 {
    let Some(vgpu) = evidence.vgpu() else { return 1 };
    let by_size = || Some(cards.0.div_ceil(vgpu.share()?.0));
    gpu_count::labelled(evidence).map(|(count, _)| count).or_else(by_size).unwrap_or(1)
}
