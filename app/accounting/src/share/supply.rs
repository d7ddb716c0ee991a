//! The devices that a node offers, and the share of a physical GPU that each one is.

use std::collections::BTreeMap;

use slicebook_model::accelerator::nvidia;
use slicebook_model::gpu::{AcceleratorModel, MigShape};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

use super::mig_slices::charged_slices;
use super::registry::DeviceRegistry;
use super::selection::AcceleratorSelection;
use super::sharing_mode::SharingMode;
use crate::note::DataProblem;

/// A node's physical GPUs, and the devices and resources as which it offers them to pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuSupply {
    /// The physical GPUs that the node is billed for.
    pub gpus: Share,
    pub(super) whole_gpu: Share,
    pub selection: AcceleratorSelection,
    pub model: Option<&'static AcceleratorModel>,
    pub gpu_memory_mib: Option<u64>,
    /// The MIG profile that every device has, under the single strategy and on GKE.
    pub profile: Option<Text>,
    /// The scheme, such as HAMi, by which pods request any part of a GPU that they like.
    pub scheme: Option<&'static str>,
    pub registry: Option<DeviceRegistry>,
    pub sharing: SharingMode,
    /// By resource name.
    pub offers: BTreeMap<Text, DeviceOffer>,
    /// By resource name.
    pub divisible_resources: BTreeMap<Text, DivisibleResource>,
    pub devices: Vec<DeviceGroup>,
    /// What the scheduler can hand out.
    pub allocatable: Share,
    /// What the layout leaves outside every device.
    pub unpartitioned: Share,
    pub problems: Vec<DataProblem>,
}

/// What one unit of a resource is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceOffer {
    /// The share of one device, before replicas.
    pub device_share: Share,
    pub replicas: u64,
    pub profile: Option<Text>,
    /// Why it is that much, worded to follow "each is".
    pub explanation: String,
}

/// Devices of one size, for drawing a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceGroup {
    pub profile: Option<Text>,
    pub size: Share,
    pub count: u64,
}

/// A resource, such as GPU memory, of which a pod can request any amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DivisibleResource {
    /// In thousandths.
    pub capacity: u64,
    /// The GPUs that its whole capacity stands for.
    pub gpus: Share,
}

/// The share of one of a node's equal devices, as under the single MIG strategy.
#[inline]
pub fn equal_share(gpus: Share, devices: u64) -> Share {
    gpus.scale(1, devices)
}

impl DeviceOffer {
    /// A device that has no replicas.
    pub(super) fn unshared(
        device_share: Share,
        profile: Option<Text>,
        explanation: String,
    ) -> Self {
        DeviceOffer { device_share, replicas: 1, profile, explanation }
    }

    /// One of so many equal devices that `gpus` are divided into.
    pub(super) fn equal_part(gpus: Share, devices: u64, profile: Option<&str>) -> Self {
        let noun = if gpus == Share::ONE { "GPU" } else { "GPUs" };
        let explanation = format!("{gpus} {noun} ÷ {devices} devices");
        DeviceOffer::unshared(equal_share(gpus, devices), profile.map(Text::from), explanation)
    }

    /// The share of one replica, which is what a pod gets for each unit that it requests.
    pub fn unit_share(&self) -> Share {
        self.device_share.scale(1, self.replicas)
    }
}

impl DivisibleResource {
    /// The GPUs that an amount of it stands for.
    pub fn share(self, thousandths: u64) -> Share {
        self.gpus.scale(thousandths, self.capacity)
    }

    /// Its whole units in one GPU of the given size.
    pub fn units_per_gpu(self, gpu: Share) -> u64 {
        let thousandths =
            u128::from(self.capacity) * u128::from(gpu.0) / u128::from(self.gpus.0.max(1));
        (thousandths / 1000) as u64
    }
}

impl GpuSupply {
    /// What the node calls one GPU. On a fractional instance, or for a vGPU, that is a fraction.
    #[inline]
    pub fn whole_gpu(&self) -> Share {
        self.whole_gpu
    }

    /// How many GPUs its driver would show.
    pub fn whole_gpu_count(&self) -> u64 {
        self.gpus.0.div_ceil(self.whole_gpu.0.max(1))
    }

    pub(crate) fn whole_gpu_offer(&self) -> DeviceOffer {
        let explanation = match self.whole_gpu {
            Share::ONE => "a whole GPU".into(),
            part => format!("this instance's {part} of a GPU"),
        };
        DeviceOffer::unshared(self.whole_gpu, None, explanation)
    }

    /// A MIG device, sized by its compute slices, or by its memory slices if `by_memory`.
    pub(crate) fn mig_offer(&self, profile: &str, by_memory: bool) -> Option<DeviceOffer> {
        let shape = MigShape::of(self.model, profile)?;
        let ((slices, total), kind) = charged_slices(shape, by_memory);
        let known = self.model.and_then(|model| model.nearest_profile(profile));
        let name = known.map_or(profile, |known| known.name);
        let is_compute_instance = profile.contains("c.");
        let explanation = if by_memory && is_compute_instance {
            format!("{} of the GPU's memory", Share::ONE.scale(slices, total))
        } else {
            format!("{slices} of the GPU's {total} {kind} slices")
        };
        Some(DeviceOffer::unshared(
            self.whole_gpu.scale(slices, total),
            Some(name.into()),
            explanation,
        ))
    }

    /// What one unit of a pod's resource is here, even if the node no longer offers it.
    pub fn offer(&self, resource: &str) -> Option<DeviceOffer> {
        if let Some(offer) = self.offers.get(resource) {
            return Some(offer.clone());
        }
        match resource.trim_end_matches(nvidia::SHARED_SUFFIX).strip_prefix(nvidia::MIG_PREFIX) {
            Some(profile) => self.mig_offer(profile, false),
            None => Some(self.whole_gpu_offer()),
        }
    }

    /// Whether nothing says what a unit of any resource is.
    pub(crate) fn offers_nothing(&self) -> bool {
        self.offers.is_empty() && self.divisible_resources.is_empty() && self.registry.is_none()
    }

    pub(super) fn add_devices(&mut self, offer: &DeviceOffer, count: u64) {
        let profile = offer.profile.clone();
        self.devices.push(DeviceGroup { profile, size: offer.device_share, count });
    }

    /// The sum of the devices that have been added so far.
    pub(super) fn share_in_devices(&self) -> Share {
        self.devices.iter().map(|group| group.size.scale(group.count, 1)).sum()
    }
}
