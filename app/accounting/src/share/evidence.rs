//! What a node's labels, annotations, resources and ResourceSlices say about its accelerators.

use std::collections::BTreeSet;

use super::registry::DeviceRegistry;
use super::{AcceleratorSelection, SliceDevice, labels, vendor};
use crate::price::{NodeDescription, NodeGpuModel};
use slicebook_model::accelerator::{LabelMeaning, ResourceRule, ResourceUnit, nvidia};
use slicebook_model::cluster::{GpuInventory, Node, PhysicalGpu, Resources};
use slicebook_model::gpu::{self, AcceleratorModel, VgpuType};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

#[derive(Clone)]
pub struct NodeEvidence<'a> {
    pub node: &'a Node,
    pub selection: AcceleratorSelection,
    /// What its ResourceSlices list of its accelerator.
    pub devices: Vec<SliceDevice<'a>>,
    pub registry: Option<DeviceRegistry>,
    pub inventory: Option<&'a GpuInventory>,
    /// The inventory is dcgm-exporter's, which may show only some cards.
    pub is_exporter_inventory: bool,
}

/// A resource that counts on a node. Amounts are in thousandths.
#[derive(Clone, Copy)]
pub struct AdvertisedResource<'a> {
    pub name: &'a Text,
    pub rule: ResourceRule,
    pub capacity: u64,
    pub allocatable: u64,
}

/// A whole number of some resource.
pub fn whole_units(resources: &Resources, name: &str) -> u64 {
    resources.get(name).map_or(0, |thousandths| thousandths.div_ceil(1000))
}

impl<'a> NodeEvidence<'a> {
    /// Without an inventory.
    pub fn new(
        node: &'a Node,
        selection: AcceleratorSelection,
        mut devices: Vec<SliceDevice<'a>>,
    ) -> Self {
        devices.retain(|listed| selection.counts_driver(listed.driver));
        let register = DeviceRegistry::of(&node.meta.annotations, selection.known_vendor());
        Self {
            node,
            selection,
            devices,
            registry: register,
            inventory: None,
            is_exporter_inventory: false,
        }
    }

    /// For reading NVIDIA's labels, and nothing else.
    pub fn of_labels(node: &'a Node) -> Self {
        let selection = AcceleratorSelection::of_vendor(Some(nvidia::VENDOR));
        Self {
            node,
            selection,
            devices: Vec::new(),
            registry: None,
            inventory: None,
            is_exporter_inventory: false,
        }
    }

    /// The resources of one unit that it has any of.
    pub fn advertised(&self, unit: ResourceUnit) -> Vec<AdvertisedResource<'a>> {
        let node = self.node;
        let advertised = |name: &'a Text| {
            let rule = self.selection.rule(name).filter(|rule| rule.unit == unit)?;
            let allocatable = node.allocatable.get(name).copied().unwrap_or(0);
            Some(AdvertisedResource { name, rule, capacity: node.capacity[name], allocatable })
        };
        node.advertised_resources().filter_map(advertised).collect()
    }

    /// The values of its labels of one meaning, the strongest first.
    pub fn label_values(&self, meaning: LabelMeaning) -> Vec<&'a str> {
        match self.selection.known_vendor() {
            Some(vendor) => labels::values(&self.node.meta.labels, meaning, Some(vendor)),
            None => Vec::new(),
        }
    }

    /// A feature-discovery label, named without its prefix.
    pub fn nvidia_label(&self, key: &str) -> Option<&'a str> {
        self.node
            .meta
            .label(&format!("{}{key}", nvidia::PREFIX))
            .filter(|_| self.selection.is_nvidia())
    }

    pub fn nvidia_label_number(&self, key: &str) -> Option<u64> {
        labels::positive(self.nvidia_label(key)?)
    }

    pub fn label_number(&self, label: &str) -> Option<u64> {
        labels::positive(self.node.meta.label(label)?)
    }

    pub fn has_feature_discovery(&self) -> bool {
        ["gpu.product", "gpu.count", "gpu.memory", "gpu.replicas"]
            .iter()
            .any(|key| self.nvidia_label(key).is_some())
    }

    /// The profile in a single-strategy node's product label, or `INVALID`.
    pub fn product_profile(&self) -> Option<&'a str> {
        // A MIG-backed vGPU is one device, whose name already tells its size.
        gpu::mig_suffix(self.nvidia_label("gpu.product")?).filter(|_| self.vgpu().is_none())
    }

    /// The profile into which GKE or AMD's driver has cut every card.
    pub fn partition(&self) -> Option<&'a str> {
        self.label_values(LabelMeaning::Partition).first().copied()
    }

    /// As the driver shows them.
    pub fn inventory_gpus(&self) -> &'a [PhysicalGpu] {
        self.inventory
            .filter(|_| self.selection.is_nvidia())
            .map_or(&[], |inventory| &inventory.gpus)
    }

    /// The one profile of the driver's MIG devices, and how many of them a card has.
    pub fn inventory_mig_layout(&self) -> Option<(&'a str, u64)> {
        let (profile, devices) =
            self.inventory.filter(|_| self.selection.is_nvidia())?.uniform_layout()?;
        Some((profile, devices.div_ceil(self.inventory_gpus().len() as u64)))
    }

    /// The one profile of the driver's MIG devices, if there are as many of them as `fits` wants.
    pub fn verified_profile(&self, fits: impl Fn(u64) -> bool) -> Option<&'a str> {
        self.inventory?
            .uniform_layout()
            .filter(|&(_, devices)| fits(devices))
            .map(|(profile, _)| profile)
    }

    /// The type of its devices, if it is a virtual machine that was given parts of cards.
    pub fn vgpu(&self) -> Option<VgpuType> {
        let shown = || self.inventory_gpus().iter().find_map(|card| card.product.as_deref());
        let registered = || Some(self.registry.as_ref()?.gpus[0].product.as_str());
        let name = self.nvidia_label("gpu.product").or_else(shown).or_else(registered)?;
        VgpuType::named(name).or_else(|| VgpuType::named(name.strip_prefix("NVIDIA-")?))
    }

    /// The memory of one card, by the node's labels.
    fn labelled_mib(&self) -> Option<u64> {
        let discovered =
            self.nvidia_label_number("gpu.memory").filter(|_| self.product_profile().is_none());
        let mib = |value: &str| labels::positive(value.trim_end_matches("MiB"));
        discovered.or_else(|| self.label_values(LabelMeaning::Memory).into_iter().find_map(mib))
    }

    /// A register's memory may be scaled, and so comes last.
    fn registered_mib(&self) -> Option<u64> {
        Some(self.registry.as_ref()?.gpus[0].memory).filter(|&mib| mib > 0)
    }

    pub fn gpu_memory_mib(&self, model: Option<&AcceleratorModel>) -> Option<u64> {
        self.labelled_mib()
            .or(model.map(|model| model.memory_mib().into()))
            .or(self.registered_mib())
    }

    /// For each source that lists single cards or names resources by product, the products that it shows.
    fn products(&self) -> [Vec<&str>; 4] {
        let registered = self.registry.iter().flat_map(|register| &register.gpus);
        let devices = self.advertised(ResourceUnit::Device);
        [
            self.inventory_gpus().iter().filter_map(|card| card.product.as_deref()).collect(),
            self.devices.iter().filter_map(SliceDevice::product).collect(),
            registered.map(|card| card.product.trim_start_matches("NVIDIA-")).collect(),
            devices.iter().filter_map(|resource| vendor::product(resource.name)).collect(),
        ]
    }

    pub fn shows_several_models(&self) -> bool {
        let model =
            |name| self.recognised(name).unwrap_or_else(|| NodeGpuModel::unknown(name)).name;
        self.products().into_iter().any(|names| {
            let distinct: BTreeSet<&str> = names.into_iter().collect();
            distinct.into_iter().map(model).collect::<BTreeSet<_>>().len() > 1
        })
    }

    /// The model and the cards of its instance type, unless a price row has made something else its accelerator.
    pub fn instance_type_gpus(
        &self,
        machine: &NodeDescription,
    ) -> Option<(&'static AcceleratorModel, Share)> {
        machine
            .listed_instance_type()?
            .gpus
            .filter(|(model, _)| Some(model.vendor) == self.selection.known_vendor())
    }

    /// The first source that names exactly one known model, else the first name as it is written.
    pub fn model(&self, machine: &NodeDescription) -> Option<NodeGpuModel> {
        let mut names = self.label_values(LabelMeaning::Model);
        let products = self.products();
        names.extend(products.iter().filter_map(|names| names.first()));
        names.extend(self.instance_type_gpus(machine).map(|(model, _)| model.name));
        names.extend(self.label_values(LabelMeaning::CloudModel));
        names.retain(|name| !name.is_empty());
        let first = names.first()?;
        Some(
            names
                .iter()
                .find_map(|name| self.recognised(name))
                .unwrap_or_else(|| NodeGpuModel::unknown(first)),
        )
    }

    fn recognised(&self, name: &str) -> Option<NodeGpuModel> {
        if let Some(board) = VgpuType::named(name).and_then(|vgpu| vgpu.board) {
            let vgpu_type = Some(gpu::base_product_name(name).into());
            return Some(NodeGpuModel {
                name: board.model_name.into(),
                known: board.model(),
                vgpu_type,
            });
        }
        let mut models = gpu::matching_models(name);
        models.retain(|model| Some(model.vendor) == self.selection.known_vendor());
        // Of several, those whose memory is within a tenth of what the node states.
        if let (Some(mib), 2..) = (self.labelled_mib().or(self.registered_mib()), models.len()) {
            models.retain(|model| u64::from(model.memory_mib()).abs_diff(mib) <= mib / 10);
        }
        match models[..] {
            [model] => Some(NodeGpuModel::known(model)),
            _ => None,
        }
    }
}
