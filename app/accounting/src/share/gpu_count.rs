//! Counts the physical GPUs that a node is billed for. Each source is incomplete at times, so they
//! are weighed against each other.

use slicebook_model::accelerator::{LabelMeaning, ResourceUnit, nvidia};
use slicebook_model::cluster::Resources;
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;
use slicebook_model::units::Share;

use super::evidence::{NodeEvidence, whole_units};
use super::{dra, labels, mig, resources, vendor};
use crate::note::DataProblem;
use crate::price::NodeDescription;

/// Hardly any machine has more GPUs, so more devices than this are partitions or replicas.
const PLAUSIBLE_GPUS_MAX: u64 = 16;
/// HAMi's default for each GPU. Feature discovery knows nothing of HAMi, and reports no sharing.
const HAMI_SLOTS: u64 = 10;

/// How far a count can be trusted, from least to most. It yields to a more trusted count from
/// another time of the node's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CountConfidence {
    /// dcgm-exporter's GPUs, with no capacity to say whether those are all.
    Exported,
    /// Capacity counts MIG devices and replicas as GPUs while the labels are missing.
    Capacity,
    /// From a list that can omit GPUs.
    LowerBound,
    Firm,
}

/// A number of physical GPUs, and where it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GpuCount {
    pub gpus: Share,
    /// For people to read, such as "its instance type".
    pub source: &'static str,
    pub confidence: CountConfidence,
}

/// The best count of a node's GPUs, and whatever speaks against it.
#[derive(Clone, Default)]
pub(crate) struct GpuCountEstimate {
    pub count: Option<GpuCount>,
    pub problems: Vec<DataProblem>,
}

impl GpuCount {
    /// Of a node without accelerators.
    pub const NONE: GpuCount = GpuCount {
        gpus: Share::ZERO,
        source: "its lack of accelerators",
        confidence: CountConfidence::Firm,
    };

    /// The problem that another source says otherwise.
    pub fn disagreement(self, other: GpuCount) -> DataProblem {
        DataProblem::GpuCountsDisagree { counted: self.describe(), other: other.describe() }
    }

    fn describe(self) -> Text {
        format!("{} by {}", self.gpus, self.source).into()
    }
}

impl GpuCountEstimate {
    /// `stated` is the `gpus` of a price row, which overrides all evidence.
    pub fn of(evidence: &NodeEvidence, machine: &NodeDescription, stated: Option<Share>) -> Self {
        if let Some(gpus) = stated {
            let count =
                GpuCount { gpus, source: "your price row", confidence: CountConfidence::Firm };
            return Self { count: Some(count), problems: Vec::new() };
        }
        let of_instance_type = evidence.instance_type_gpus(machine).map(|(_, gpus)| gpus);
        let counts =
            DeviceCounts::of(evidence, machine, of_instance_type.map_or(0, Share::whole_gpus));
        let Some(chosen) = counts.choose(evidence) else { return Self::default() };
        let mut problems = counts.problems(chosen, evidence, machine);

        let gpus = match (of_instance_type, evidence.vgpu().map(|vgpu| vgpu.share())) {
            (Some(gpus), _) => gpus,
            (None, Some(Some(vgpu_share))) => vgpu_share.scale(chosen.devices, 1),
            (None, Some(None)) => {
                problems.push(DataProblem::UnknownVgpu);
                Share::ONE.scale(chosen.devices, 1)
            }
            (None, None) => Share::ONE.scale(chosen.devices, 1),
        };
        Self { count: Some(GpuCount { gpus, ..chosen.as_gpus() }), problems }
    }
}

/// What one source counts: physical GPUs, or vGPUs in a virtual machine.
#[derive(Clone, Copy)]
struct DeviceCount {
    devices: u64,
    source: &'static str,
    confidence: CountConfidence,
}

impl DeviceCount {
    /// `None` for zero, which means that the source does not know.
    fn new(devices: u64, source: &'static str, confidence: CountConfidence) -> Option<Self> {
        (devices > 0).then_some(DeviceCount { devices, source, confidence })
    }

    fn as_gpus(self) -> GpuCount {
        let gpus = Share::from_gpus(self.devices);
        GpuCount { gpus, source: self.source, confidence: self.confidence }
    }
}

/// What every source counts on one node.
struct DeviceCounts {
    /// The first of these is believed.
    exact: Vec<DeviceCount>,
    /// Each can omit GPUs.
    lists: Vec<DeviceCount>,
    /// From a divisible resource that has a known number of units in each healthy GPU.
    amounts: Option<DeviceCount>,
    label: Option<DeviceCount>,
    capacity: Option<DeviceCount>,
}

impl DeviceCounts {
    fn of(evidence: &NodeEvidence, machine: &NodeDescription, of_instance_type: u64) -> Self {
        use CountConfidence::{Exported, Firm, LowerBound};
        let model = machine.known_model();
        let cloud_labels = evidence.label_values(LabelMeaning::CloudCount);
        let of_cloud = cloud_labels.into_iter().find_map(labels::positive).unwrap_or(0);
        let in_inventory = evidence.inventory_gpus().len() as u64;
        let of_exporter = if evidence.is_exporter_inventory { in_inventory } else { 0 };
        let of_driver = if evidence.is_exporter_inventory { 0 } else { in_inventory };
        let registered = evidence.registered_gpus().len() as u64;
        let of_amounts = resources::gpus_by_amounts(evidence, model);
        let exact = [
            DeviceCount::new(of_instance_type, "its instance type", Firm),
            DeviceCount::new(of_cloud, "the cloud's label", Firm),
            DeviceCount::new(of_driver, "its driver's inventory", Firm),
        ];
        let lists = [
            DeviceCount::new(of_exporter, "dcgm-exporter", Exported),
            DeviceCount::new(dra::gpu_count(evidence, model), "its ResourceSlices", LowerBound),
            DeviceCount::new(registered, "its scheduler's register", LowerBound),
        ];
        DeviceCounts {
            exact: exact.into_iter().flatten().collect(),
            lists: lists.into_iter().flatten().collect(),
            amounts: DeviceCount::new(of_amounts, "its capacity", LowerBound),
            label: by_label(evidence, machine),
            capacity: by_capacity(evidence, machine),
        }
    }

    fn largest_lower_bound(&self) -> Option<DeviceCount> {
        let bounds = self.lists.iter().copied().chain(self.amounts).chain(self.label);
        bounds.max_by_key(|count| (count.devices, count.confidence))
    }

    /// Whether the capacity shows GPUs that the label does not count, with no other source to ask.
    fn has_unlabelled_gpus(&self, evidence: &NodeEvidence) -> bool {
        let (Some(capacity), Some(label)) = (self.capacity, self.label) else { return false };
        capacity.devices > label.devices
            && self.exact.is_empty()
            && self.lists.is_empty()
            && label_hides_other_models(evidence, label.devices, capacity.devices)
    }

    fn choose(&self, evidence: &NodeEvidence) -> Option<DeviceCount> {
        if let Some(&first) = self.exact.first() {
            return Some(first);
        }
        let Some(bound) = self.largest_lower_bound() else { return self.capacity };
        let Some(capacity) = self.capacity else { return Some(bound) };
        if self.has_unlabelled_gpus(evidence) {
            return Some(DeviceCount { confidence: CountConfidence::Firm, ..capacity });
        }
        // Beside a list alone, a larger capacity means omitted GPUs as long as that is plausible.
        let has_only_lists = self.label.is_none() && self.amounts.is_none();
        if has_only_lists && (bound.devices + 1..=PLAUSIBLE_GPUS_MAX).contains(&capacity.devices) {
            return Some(capacity);
        }
        // An exporter that omits a GPU and a capacity that counts replicas would not agree.
        if bound.confidence == CountConfidence::Exported && bound.devices == capacity.devices {
            return Some(DeviceCount { confidence: CountConfidence::Firm, ..bound });
        }
        Some(DeviceCount { confidence: bound.confidence.max(capacity.confidence), ..bound })
    }

    /// What speaks against the chosen count.
    fn problems(
        &self,
        chosen: DeviceCount,
        evidence: &NodeEvidence,
        machine: &NodeDescription,
    ) -> Vec<DataProblem> {
        let has_several_models =
            evidence.shows_several_models() || self.has_unlabelled_gpus(evidence);
        // The labels of MIG devices give only the fewest GPUs that can hold them.
        let label_may_be_low = has_several_models || mig_devices_per_gpu(evidence, machine) > 1;
        let label = self.label.filter(|label| label.devices > chosen.devices || !label_may_be_low);
        // Amounts fall when GPUs are unhealthy, which shows as idle.
        let amounts = self.amounts.filter(|amounts| amounts.devices > chosen.devices);
        let mut others = self.exact.iter().chain(&self.lists).chain(&label).chain(&amounts);

        let mut problems = Vec::new();
        if let Some(other) = others.find(|other| other.devices != chosen.devices) {
            problems.push(chosen.as_gpus().disagreement(other.as_gpus()));
        }
        if has_several_models {
            problems.push(DataProblem::SeveralModels);
        }
        let is_only_by_capacity = self.exact.is_empty() && self.largest_lower_bound().is_none();
        if !is_only_by_capacity {
            return problems;
        }
        if chosen.devices > PLAUSIBLE_GPUS_MAX {
            problems.push(DataProblem::ImplausibleGpuCount);
        }
        let doubtful = resources::doubtful_gpus(evidence, machine.known_model());
        if doubtful > 0 {
            let source = "its capacity with the resources of which nothing is allocatable";
            let other = DeviceCount { devices: chosen.devices + doubtful, source, ..chosen };
            problems.push(chosen.as_gpus().disagreement(other.as_gpus()));
        }
        problems
    }
}

/// How many of the devices called `nvidia.com/gpu` one physical GPU is partitioned into.
fn mig_devices_per_gpu(evidence: &NodeEvidence, machine: &NodeDescription) -> u64 {
    if let Some(profile) = evidence.product_profile().or(evidence.partition())
        && let Some(shape) = MigShape::of(machine.known_model(), profile)
    {
        return shape.max_per_gpu;
    }
    let may_be_single_strategy = !evidence.has_feature_discovery()
        || evidence.nvidia_label("mig.strategy") == Some("single");
    if may_be_single_strategy { evidence.inventory_mig_devices_per_gpu().unwrap_or(1) } else { 1 }
}

fn by_label(evidence: &NodeEvidence, machine: &NodeDescription) -> Option<DeviceCount> {
    let label = evidence.count_label()?;
    let per_gpu =
        mig_devices_per_gpu(evidence, machine) * vendor::pci_devices_per_gpu(machine.known_model());
    let source = if label.key.starts_with(nvidia::GPU) {
        "its nvidia.com/gpu.count label"
    } else {
        "its vendor's label"
    };
    DeviceCount::new(label.count.div_ceil(per_gpu), source, CountConfidence::Firm)
}

/// The GPUs that `nvidia.com/gpu` in `amounts` would be, if none of it were an unlabelled replica.
fn plugin_gpus(evidence: &NodeEvidence, machine: &NodeDescription, amounts: &Resources) -> u64 {
    if !evidence.selection.is_nvidia() {
        return 0;
    }
    let per_gpu = mig_devices_per_gpu(evidence, machine) * evidence.gke_clients();
    whole_units(amounts, nvidia::GPU).div_ceil(per_gpu)
}

fn by_capacity(evidence: &NodeEvidence, machine: &NodeDescription) -> Option<DeviceCount> {
    // With HAMi or Volcano, the capacity counts slots.
    if evidence.registry.is_some() {
        return None;
    }
    let model = machine.known_model();
    let of_plugin = plugin_gpus(evidence, machine, &evidence.node.capacity);
    let mut others = resources::gpus_by_devices(evidence, model);
    // Partitioned GPUs offer no `nvidia.com/gpu`, but they are billed too.
    if of_plugin > 0 || evidence.is_exporter_inventory {
        others += mig::partitioned_gpus(evidence, model);
    }
    // A withdrawn resource keeps its capacity for a while, though its GPUs have another name now.
    let is_withdrawn = plugin_gpus(evidence, machine, &evidence.node.allocatable) == 0;
    let gpus = if is_withdrawn { of_plugin.max(others) } else { of_plugin + others };
    DeviceCount::new(gpus, "its capacity", CountConfidence::Capacity)
}

/// Feature discovery counts only one of several models. Any other excess of capacity over its label
/// is replicas, or stale.
fn label_hides_other_models(evidence: &NodeEvidence, labelled: u64, capacity: u64) -> bool {
    let is_unshared = evidence.nvidia_label("gpu.sharing-strategy") == Some("none")
        && evidence.product_profile().is_none()
        && evidence.advertised(ResourceUnit::Device).is_empty()
        && whole_units(&evidence.node.allocatable, nvidia::GPU) > labelled
        && capacity <= PLAUSIBLE_GPUS_MAX
        && capacity < labelled * HAMI_SLOTS;
    is_unshared || evidence.shows_several_models()
}
