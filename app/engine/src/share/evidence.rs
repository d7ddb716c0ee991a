//! What a node's labels, annotations and ResourceSlices say about its GPUs.

use serde::Deserialize;

use crate::cluster::{Card, Device, HAMI_REGISTER, Inventory, NVIDIA_PREFIX, Node, Resources};
use crate::gpu::{self, Model};
use crate::price::{GpuModel, Machine};
use crate::text::Text;

pub const GKE_PARTITION: &str = "cloud.google.com/gke-gpu-partition-size";
const GKE_ACCELERATOR: &str = "cloud.google.com/gke-accelerator";
const AKS_ACCELERATOR: &str = "kubernetes.azure.com/accelerator";
const GKE_CLIENTS: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";
const CLOUD_NAME_LABELS: [&str; 3] =
    ["karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name", "karpenter.azure.com/sku-gpu-name"];
const CLOUD_MEMORY_LABELS: [&str; 2] =
    ["karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory"];

/// The labels outside `nvidia.com/` that say what cards a node has.
pub fn label_keys() -> impl Iterator<Item = &'static str> {
    let of_counts = super::cards::CLOUD_COUNT_LABELS.into_iter().flat_map(|(count, maker)| [count, maker]);
    [GKE_PARTITION, GKE_CLIENTS, AKS_ACCELERATOR]
        .into_iter()
        .chain(CLOUD_NAME_LABELS)
        .chain(CLOUD_MEMORY_LABELS)
        .chain(of_counts)
}

#[derive(Clone)]
pub struct Evidence<'a> {
    pub node: &'a Node,
    /// What its ResourceSlices list, with each device's pool.
    pub devices: Vec<(&'a Text, &'a Device)>,
    pub hami: Vec<HamiCard>,
    pub inventory: Option<&'a Inventory>,
}

#[derive(Clone, Deserialize)]
pub struct HamiCard {
    #[serde(default, rename = "devmem")]
    memory_mib: u64,
    #[serde(default, rename = "type")]
    product: Text,
}

/// HAMi lists cards as JSON, or before 2.5 as `uuid,slots,MiB,cores,type,…:` for each.
fn hami_cards(register: &str) -> Vec<HamiCard> {
    let card = |entry: &str| match *entry.split(',').collect::<Vec<_>>() {
        [_, _, memory, _, product, ..] => {
            Some(HamiCard { memory_mib: memory.parse().unwrap_or(0), product: product.into() })
        }
        _ => None,
    };
    serde_json::from_str(register).unwrap_or_else(|_| register.split(':').filter_map(card).collect())
}

/// A whole number of some resource.
pub fn count(resources: &Resources, name: &str) -> u64 {
    resources.get(name).map_or(0, |thousandths| thousandths.div_ceil(1000))
}

impl<'a> Evidence<'a> {
    pub fn new(node: &'a Node, devices: Vec<(&'a Text, &'a Device)>, inventory: Option<&'a Inventory>) -> Self {
        let hami = node.meta.annotations.get(HAMI_REGISTER).map(|register| hami_cards(register)).unwrap_or_default();
        Self { node, devices, hami, inventory }
    }

    /// A feature-discovery label, named without its prefix.
    pub fn nvidia(&self, key: &str) -> Option<&'a str> {
        self.node.meta.label(&format!("{NVIDIA_PREFIX}{key}"))
    }

    pub fn nvidia_positive(&self, key: &str) -> Option<u64> {
        self.positive(&format!("{NVIDIA_PREFIX}{key}"))
    }

    pub fn positive(&self, label: &str) -> Option<u64> {
        self.node.meta.label(label)?.parse::<u32>().ok().filter(|&number| number > 0).map(u64::from)
    }

    pub fn has_feature_discovery(&self) -> bool {
        ["gpu.product", "gpu.count", "gpu.memory", "gpu.replicas"].iter().any(|key| self.nvidia(key).is_some())
    }

    /// The profile in a single-strategy node's product label, or `INVALID`.
    pub fn product_profile(&self) -> Option<&'a str> {
        gpu::mig_suffix(self.nvidia("gpu.product")?)
    }

    /// As the driver shows them.
    pub fn cards(&self) -> &'a [Card] {
        self.inventory.map_or(&[], |inventory| &inventory.cards)
    }

    /// The one profile of the driver's MIG devices, if there are as many of them as `fits` wants.
    pub fn verified_profile(&self, fits: impl Fn(u64) -> bool) -> Option<&'a str> {
        self.inventory?.uniform_layout().filter(|&(_, devices)| fits(devices)).map(|(profile, _)| profile)
    }

    pub fn gke_clients(&self) -> u64 {
        self.positive(GKE_CLIENTS).unwrap_or(1)
    }

    pub fn shows_nvidia(&self) -> bool {
        let meta = &self.node.meta;
        let by_label = meta.labels.iter().any(|(key, value)| key.starts_with(NVIDIA_PREFIX) && value != "false");
        by_label
            || meta.label(GKE_ACCELERATOR).is_some_and(|name| name.starts_with("nvidia"))
            || meta.label(AKS_ACCELERATOR) == Some("nvidia")
            || self.node.capacity.keys().any(|name| name.starts_with(NVIDIA_PREFIX))
    }

    /// The memory of one card, by the node's own word.
    fn stated_mib(&self) -> Option<u64> {
        let labelled = self.nvidia_positive("gpu.memory").filter(|_| self.product_profile().is_none());
        let cloud = || CLOUD_MEMORY_LABELS.iter().find_map(|label| self.positive(label));
        labelled.or_else(cloud).or_else(|| self.hami.first().map(|card| card.memory_mib).filter(|&mib| mib > 0))
    }

    pub fn card_mib(&self, model: Option<&Model>) -> Option<u64> {
        self.stated_mib().or(model.map(|model| model.memory_mib().into()))
    }

    /// The first source that names exactly one known model, else the first name as it is written.
    pub fn model(&self, machine: &Machine) -> Option<GpuModel> {
        let from_driver = [
            self.nvidia("gpu.product"),
            self.cards().iter().find_map(|card| card.product.as_deref()),
            self.devices.iter().find_map(|(_, device)| device.product.as_deref()),
            self.hami.first().map(|card| card.product.trim_start_matches("NVIDIA-")),
            self.node.meta.label(GKE_ACCELERATOR),
        ];
        let listed = machine.listed().and_then(|listed| listed.cards).map(|(model, _)| model.name);
        let from_cloud = CLOUD_NAME_LABELS.map(|label| self.node.meta.label(label));
        let mut names = from_driver
            .into_iter()
            .chain([listed])
            .chain(from_cloud)
            .flatten()
            .filter(|name| !name.is_empty())
            .peekable();
        let first = *names.peek()?;
        let only = |name| match *self.narrowed(gpu::candidates(name)) {
            [model] => Some(GpuModel::known(model)),
            _ => None,
        };
        Some(
            names
                .find_map(only)
                .unwrap_or_else(|| GpuModel { name: gpu::plain_name(first).replace(' ', "-").into(), known: None }),
        )
    }

    /// Of several models, those whose memory is within a tenth of what the node states.
    fn narrowed(&self, mut models: Vec<&'static Model>) -> Vec<&'static Model> {
        if let (Some(mib), 2..) = (self.stated_mib(), models.len()) {
            models.retain(|model| u64::from(model.memory_mib()).abs_diff(mib) <= mib / 10);
        }
        models
    }
}
