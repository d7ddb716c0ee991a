//! What a node's labels, annotations, resources and ResourceSlices say about its accelerators.

use std::collections::BTreeSet;

use slicebook_model::accelerator::{LabelMeaning, ResourceRule, ResourceUnit, nvidia};
use slicebook_model::cluster::{GpuInventory, Node, PhysicalGpu, Resources};
use slicebook_model::gpu::{self, AcceleratorModel, VgpuType};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

use super::ascend_name::AscendName;
use super::labels;
use super::registry::{DeviceRegistry, RegisteredGpu};
use super::selection::AcceleratorSelection;
use super::slice_device::SliceDevice;
use crate::price::{NodeDescription, NodeGpuModel};

pub(super) const GKE_CLIENTS: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";

/// Everything that is known about one node's accelerators at one time.
#[derive(Clone)]
pub struct NodeEvidence<'a> {
    pub(crate) node: &'a Node,
    pub(crate) selection: AcceleratorSelection,
    /// What its ResourceSlices list of its accelerator.
    pub(crate) devices: Vec<SliceDevice<'a>>,
    pub(crate) registry: Option<DeviceRegistry>,
    pub(crate) inventory: Option<&'a GpuInventory>,
    /// The inventory is dcgm-exporter's, which may show only some GPUs.
    pub(crate) is_exporter_inventory: bool,
}

/// A resource that counts on a node. Amounts are in thousandths.
#[derive(Clone, Copy)]
pub(super) struct AdvertisedResource<'a> {
    pub name: &'a Text,
    pub rule: ResourceRule,
    pub capacity: u64,
    pub allocatable: u64,
}

/// The number of devices that a vendor's own label gives.
pub(super) struct CountLabel {
    pub count: u64,
    pub key: &'static str,
}

/// The amount of a resource, rounded up to whole units. Zero if it is missing.
pub fn whole_units(resources: &Resources, name: &str) -> u64 {
    resources.get(name).map_or(0, |thousandths| thousandths.div_ceil(1000))
}

impl<'a> NodeEvidence<'a> {
    /// Without an inventory.
    pub(crate) fn new(
        node: &'a Node,
        selection: AcceleratorSelection,
        mut devices: Vec<SliceDevice<'a>>,
    ) -> Self {
        devices.retain(|listed| selection.counts_driver(listed.driver));
        let registry = DeviceRegistry::of(&node.meta.annotations, selection.known_vendor());
        Self { node, selection, devices, registry, inventory: None, is_exporter_inventory: false }
    }

    /// For reading NVIDIA's labels, and nothing else.
    pub fn of_labels(node: &'a Node) -> Self {
        Self {
            node,
            selection: AcceleratorSelection::of_vendor(Some(nvidia::VENDOR)),
            devices: Vec::new(),
            registry: None,
            inventory: None,
            is_exporter_inventory: false,
        }
    }

    /// The resources of one unit that the node has any of.
    pub(super) fn advertised(&self, unit: ResourceUnit) -> Vec<AdvertisedResource<'a>> {
        let mut resources = Vec::new();
        for name in self.node.advertised_resources() {
            if let Some(rule) = self.selection.rule(name)
                && rule.unit == unit
            {
                let capacity = self.node.capacity[name];
                let allocatable = self.node.allocatable.get(name).copied().unwrap_or(0);
                resources.push(AdvertisedResource { name, rule, capacity, allocatable });
            }
        }
        resources
    }

    /// Whether it advertises any accelerator resource that is not from NVIDIA's device plugin.
    pub fn has_other_resources(&self) -> bool {
        let mut units = ResourceUnit::ALL.into_iter().filter(|&unit| unit != ResourceUnit::Plugin);
        units.any(|unit| !self.advertised(unit).is_empty())
    }

    /// The values of its labels of one meaning, the most trusted first.
    pub(crate) fn label_values(&self, meaning: LabelMeaning) -> Vec<&'a str> {
        match self.selection.known_vendor() {
            Some(vendor) => labels::values(&self.node.meta.labels, meaning, Some(vendor)),
            None => Vec::new(),
        }
    }

    /// A label of NVIDIA's GPU feature discovery, named without `nvidia.com/`.
    pub fn nvidia_label(&self, key: &str) -> Option<&'a str> {
        if !self.selection.is_nvidia() {
            return None;
        }
        self.node.meta.label(&format!("{}{key}", nvidia::PREFIX))
    }

    /// As [`Self::nvidia_label`], if its value is a positive number.
    pub(crate) fn nvidia_label_number(&self, key: &str) -> Option<u64> {
        labels::positive(self.nvidia_label(key)?)
    }

    /// Any label's value, if that is a positive number.
    pub fn label_number(&self, key: &str) -> Option<u64> {
        labels::positive(self.node.meta.label(key)?)
    }

    pub fn has_feature_discovery(&self) -> bool {
        let keys = ["gpu.product", "gpu.count", "gpu.memory", "gpu.replicas"];
        keys.iter().any(|key| self.nvidia_label(key).is_some())
    }

    /// How many pods GKE lets share one device.
    pub fn gke_clients(&self) -> u64 {
        self.label_number(GKE_CLIENTS).unwrap_or(1)
    }

    /// From a label that has a number, or else from one that lists the devices.
    pub(super) fn count_label(&self) -> Option<CountLabel> {
        self.sum_of_labels(LabelMeaning::Count, labels::positive)
            .or_else(|| self.sum_of_labels(LabelMeaning::GpuList, labels::list_length))
    }

    /// By the first rule that fits. One whose key has a `*` stands for a label for each model.
    fn sum_of_labels(
        &self,
        meaning: LabelMeaning,
        parse: fn(&str) -> Option<u64>,
    ) -> Option<CountLabel> {
        let vendor = self.selection.known_vendor()?;
        labels::rules(meaning, Some(vendor)).find_map(|rule| {
            let counts = labels::matching(&self.node.meta.labels, rule).filter_map(parse);
            Some(CountLabel { count: counts.reduce(u64::saturating_add)?, key: rule.key })
        })
    }

    /// The MIG profile in a single-strategy node's product label, or `INVALID`.
    pub(crate) fn product_profile(&self) -> Option<&'a str> {
        let profile = gpu::mig_suffix(self.nvidia_label("gpu.product")?)?;
        // A MIG-backed vGPU is one device, whose name already gives its size.
        self.vgpu().is_none().then_some(profile)
    }

    /// The profile into which GKE or AMD's driver has partitioned every GPU.
    pub fn partition(&self) -> Option<&'a str> {
        self.label_values(LabelMeaning::Partition).first().copied()
    }

    /// Only NVIDIA's driver gives an inventory, so it says nothing of another vendor's devices.
    fn nvidia_inventory(&self) -> Option<&'a GpuInventory> {
        if self.selection.is_nvidia() { self.inventory } else { None }
    }

    /// The GPUs as the driver shows them.
    pub(super) fn inventory_gpus(&self) -> &'a [PhysicalGpu] {
        self.nvidia_inventory().map_or(&[], |inventory| &inventory.gpus)
    }

    /// The MIG devices on each GPU, if all that the driver shows have one profile.
    pub(super) fn inventory_mig_devices_per_gpu(&self) -> Option<u64> {
        let inventory = self.nvidia_inventory()?;
        let (_, devices) = inventory.uniform_layout()?;
        Some(devices.div_ceil(inventory.gpus.len() as u64))
    }

    /// The one profile of the driver's MIG devices, if their number passes `is_expected`.
    pub(super) fn verified_profile(&self, is_expected: impl Fn(u64) -> bool) -> Option<&'a str> {
        let (profile, devices) = self.inventory?.uniform_layout()?;
        is_expected(devices).then_some(profile)
    }

    /// The GPUs that HAMi or Volcano list.
    pub(super) fn registered_gpus(&self) -> &[RegisteredGpu] {
        self.registry.as_ref().map_or(&[], |registry| &registry.gpus)
    }

    /// The type of its devices, if it is a virtual machine that was given parts of GPUs.
    pub fn vgpu(&self) -> Option<VgpuType> {
        let name = self
            .nvidia_label("gpu.product")
            .or_else(|| self.inventory_gpus().iter().find_map(|gpu| gpu.product.as_deref()))
            .or_else(|| Some(self.registered_gpus().first()?.product.as_str()))?;
        VgpuType::named(name).or_else(|| VgpuType::named(name.strip_prefix("NVIDIA-")?))
    }

    /// The memory of one physical GPU, by the node's labels.
    fn labelled_memory_mib(&self) -> Option<u64> {
        // Under the single MIG strategy this label is the memory of one MIG device.
        if let Some(mib) = self.nvidia_label_number("gpu.memory")
            && self.product_profile().is_none()
        {
            return Some(mib);
        }
        let values = self.label_values(LabelMeaning::Memory);
        values.into_iter().find_map(|value| labels::positive(value.trim_end_matches("MiB")))
    }

    fn registered_memory_mib(&self) -> Option<u64> {
        let mib = self.registered_gpus().first()?.memory;
        (mib > 0).then_some(mib)
    }

    /// The memory of one physical GPU. A registry's figure may be scaled, and so comes last.
    pub fn gpu_memory_mib(&self, model: Option<&AcceleratorModel>) -> Option<u64> {
        self.labelled_memory_mib()
            .or(model.map(|model| model.memory_mib().into()))
            .or(self.registered_memory_mib())
    }

    /// The product names from each source that lists single GPUs or names resources by product.
    fn products_by_source(&self) -> [Vec<&str>; 4] {
        let registered = self.registered_gpus().iter();
        let resources = self.advertised(ResourceUnit::Device);
        [
            self.inventory_gpus().iter().filter_map(|gpu| gpu.product.as_deref()).collect(),
            self.devices.iter().filter_map(SliceDevice::product).collect(),
            registered.map(|gpu| gpu.product.trim_start_matches("NVIDIA-")).collect(),
            resources.iter().filter_map(|resource| product_in_name(resource.name)).collect(),
        ]
    }

    /// Whether any one source shows more than one model.
    pub(super) fn shows_several_models(&self) -> bool {
        self.products_by_source().into_iter().any(|products| {
            let products: BTreeSet<&str> = products.into_iter().collect();
            let models: BTreeSet<Text> = products
                .into_iter()
                .map(|name| {
                    self.recognised(name).unwrap_or_else(|| NodeGpuModel::unknown(name)).name
                })
                .collect();
            models.len() > 1
        })
    }

    /// The model and the GPUs of its instance type, unless a price row has made something else its
    /// accelerator.
    pub(super) fn instance_type_gpus(
        &self,
        machine: &NodeDescription,
    ) -> Option<(&'static AcceleratorModel, Share)> {
        let (model, gpus) = machine.listed_instance_type()?.gpus?;
        (Some(model.vendor) == self.selection.known_vendor()).then_some((model, gpus))
    }

    /// By the first source that names exactly one known model, or else the first name as written.
    pub(crate) fn model(&self, machine: &NodeDescription) -> Option<NodeGpuModel> {
        let mut names = self.label_values(LabelMeaning::Model);
        let products = self.products_by_source();
        names.extend(products.iter().filter_map(|names| names.first()));
        names.extend(self.instance_type_gpus(machine).map(|(model, _)| model.name));
        names.extend(self.label_values(LabelMeaning::CloudModel));
        names.retain(|name| !name.is_empty());
        let first = names.first()?;
        let recognised = names.iter().find_map(|name| self.recognised(name));
        Some(recognised.unwrap_or_else(|| NodeGpuModel::unknown(first)))
    }

    fn recognised(&self, name: &str) -> Option<NodeGpuModel> {
        if let Some(board) = VgpuType::named(name).and_then(|vgpu| vgpu.board) {
            return Some(NodeGpuModel {
                name: board.model_name.into(),
                known: board.model(),
                vgpu_type: Some(gpu::base_product_name(name).into()),
            });
        }
        let mut models = gpu::matching_models(name);
        models.retain(|model| Some(model.vendor) == self.selection.known_vendor());
        // Of several, keep those whose memory is within a tenth of what the node states.
        if models.len() > 1
            && let Some(mib) = self.labelled_memory_mib().or(self.registered_memory_mib())
        {
            models.retain(|model| u64::from(model.memory_mib()).abs_diff(mib) <= mib / 10);
        }
        match models[..] {
            [model] => Some(NodeGpuModel::known(model)),
            _ => None,
        }
    }
}

/// The product that a resource is named after.
fn product_in_name(resource: &str) -> Option<&str> {
    nvidia::product_in_resource_name(resource).or_else(|| Some(AscendName::parse(resource)?.chip))
}
