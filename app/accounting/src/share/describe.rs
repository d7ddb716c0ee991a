//! Builds a node's [`GpuSupply`], choosing among the ways in which it can offer GPUs.

use std::collections::BTreeMap;

use slicebook_model::accelerator::ResourceUnit;
use slicebook_model::gpu::MigShape;
use slicebook_model::units::Share;

use super::evidence::NodeEvidence;
use super::selection::AcceleratorSelection;
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::GpuSupply;
use super::{dra, mig, plugin, resources};
use crate::note::DataProblem;
use crate::price::NodeDescription;

impl GpuSupply {
    /// The supply of a node that is billed for `gpus`.
    pub(crate) fn of(evidence: &NodeEvidence, machine: &NodeDescription, gpus: Share) -> GpuSupply {
        if gpus == Share::ZERO {
            return GpuSupply::none();
        }
        let mut supply = GpuSupply::without_devices(evidence, machine, gpus);
        let mig_devices = mig::mixed_layout(evidence, supply.model, Some(supply.whole_gpu_count()));
        let is_mig_enabled_but_empty = evidence.nvidia_label("mig.strategy") == Some("mixed")
            && evidence.nvidia_label("gpu.replicas") == Some("0");
        if !mig_devices.is_empty() || is_mig_enabled_but_empty {
            mig::add_mixed(&mut supply, evidence, &mig_devices);
        } else if !evidence.devices.is_empty() {
            dra::add_slice_devices(&mut supply, evidence);
        } else if uses_nvidia_plugin(evidence) {
            plugin::add_uniform(&mut supply, evidence);
        }
        resources::add_other_resources(&mut supply, evidence);

        if supply.devices.is_empty() && supply.unpartitioned == Share::ZERO {
            supply.add_devices(&supply.whole_gpu_offer(), supply.whole_gpu_count());
        }
        if supply.has_guessed_mig_shapes() {
            let model = machine.model_name().unwrap_or("an unnamed model").into();
            supply.problems.push(DataProblem::UnknownMigModel { model });
        }
        supply.allocatable = supply.allocatable.min(gpus - supply.unpartitioned);
        supply
    }

    /// The supply of a node without accelerators, on which no request is for a GPU.
    fn none() -> GpuSupply {
        GpuSupply {
            gpus: Share::ZERO,
            whole_gpu: Share::ZERO,
            selection: AcceleratorSelection::default(),
            model: None,
            gpu_memory_mib: None,
            profile: None,
            scheme: None,
            registry: None,
            sharing: SharingMode::new(DeviceLayout::WholeGpus),
            offers: BTreeMap::new(),
            divisible_resources: BTreeMap::new(),
            devices: Vec::new(),
            allocatable: Share::ZERO,
            unpartitioned: Share::ZERO,
            problems: Vec::new(),
        }
    }

    fn without_devices(evidence: &NodeEvidence, machine: &NodeDescription, gpus: Share) -> Self {
        let model = machine.known_model();
        let layout =
            if evidence.vgpu().is_some() { DeviceLayout::Vgpus } else { DeviceLayout::WholeGpus };
        GpuSupply {
            gpus,
            whole_gpu: gpus.scale(1, vgpu_count(evidence, gpus)).min(Share::ONE),
            selection: evidence.selection.clone(),
            model,
            gpu_memory_mib: evidence.gpu_memory_mib(model),
            registry: evidence.registry.clone(),
            sharing: SharingMode::new(layout),
            ..GpuSupply::none()
        }
    }

    /// Whether the size of any MIG device is known only from its profile's name.
    fn has_guessed_mig_shapes(&self) -> bool {
        self.devices
            .iter()
            .filter_map(|group| MigShape::of(self.model, group.profile.as_ref()?))
            .any(|shape| shape.memory.is_none())
    }
}

/// An NVIDIA node that advertises nothing is taken to have a plugin that has stopped.
fn uses_nvidia_plugin(evidence: &NodeEvidence) -> bool {
    evidence.selection.is_nvidia()
        && evidence.registry.is_none()
        && (!evidence.advertised(ResourceUnit::Plugin).is_empty()
            || !evidence.has_other_resources())
}

/// How many vGPUs a virtual machine has. One for any other node.
fn vgpu_count(evidence: &NodeEvidence, gpus: Share) -> u64 {
    let Some(vgpu) = evidence.vgpu() else { return 1 };
    match evidence.count_label() {
        Some(label) => label.count,
        None => vgpu.share().map_or(1, |each| gpus.0.div_ceil(each.0)),
    }
}
