//! The scenario: some workloads, the fleet that they have today, and the fleet planned for them.
//!
//! These types are also the format of links and files. A new field needs a default, and a renamed
//! one must keep its stored name through `serde(rename)`.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::price::CapacityType;
pub use slicebook_analysis::efficiency::Assumptions;
use slicebook_model::cluster::is_default;
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::Timestamp;

use crate::allocation::{CurrentAllocation, SoftwareSharing, WHOLE_PROFILE};
use crate::geometry::{GpuGeometry, MigLayout};

/// Compute, speed, rates and fractions of a GPU are counted in millionths.
pub const MILLION: u64 = 1_000_000;

named_enum! {
    /// NVIDIA's MIG strategy: no MIG, one profile on the whole node, or any layout on each GPU.
    #[derive(Default)]
    MigStrategy { #[default] None = "none", Single = "single", Mixed = "mixed" }
}

named_enum! {
    /// How a node is paid for, which decides what removing it saves.
    #[derive(Default)]
    Billing {
        /// Removing it saves its price.
        #[default]
        Rented = "rented",
        /// Removing it saves nothing: today's nodes are owned or committed.
        Owned = "owned",
        /// Removing it saves its price in the hours in which it would have run.
        Autoscaled = "autoscaled",
    }
}

/// A what-if: workloads, today's fleet, and a planned fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Scenario {
    pub currency: Text,
    /// Where the scenario is from, and what was left out.
    pub remarks: Vec<String>,
    pub synthetic: bool,
    pub workloads: Arc<Vec<PlanWorkload>>,
    pub today: Arc<PlanFleet>,
    /// Its node types begin with today's, in the same order.
    pub plan: PlanFleet,
    #[serde(rename = "allow")]
    pub allowed_moves: AllowedMoves,
    pub history: Option<Arc<PodHistory>>,
    pub assumptions: Assumptions,
    pub schedule: ScalingSchedule,
}

/// The settings of fleets that scale with demand.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScalingSchedule {
    /// The time until a new or repartitioned node takes pods.
    pub startup_minutes: u32,
    /// An hour in UTC.
    pub day_starts: u32,
    /// An hour in UTC.
    pub day_ends: u32,
}

impl Default for ScalingSchedule {
    fn default() -> Self {
        ScalingSchedule { startup_minutes: 10, day_starts: 8, day_ends: 20 }
    }
}

/// The node types that can be had, and some nodes of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanFleet {
    pub types: Vec<PlanNodeType>,
    // The steps of an undo history share their unchanged nodes.
    pub nodes: Vec<Arc<PlanNode>>,
}

/// A kind of node: a pool of a cluster, or an offer from a sheet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanNodeType {
    pub name: Text,
    /// The GPU model.
    #[serde(rename = "model")]
    #[schemars(with = "String")]
    pub geometry: &'static GpuGeometry,
    pub gpus: u32,
    /// What DaemonSets leave for workloads. Without a value there is no limit.
    pub cpu_milli: Option<u64>,
    pub ram_mib: Option<u64>,
    /// The price of a node-hour.
    pub hourly: Option<Decimal>,
    /// The fraction of the price that is not for CPU and RAM.
    #[serde(rename = "gpu_part")]
    pub gpu_price_fraction: Decimal,
    pub max_nodes: Option<u32>,
    /// The compute of one GPU, in millionths of the unit in which workloads give theirs.
    pub speed: u64,
    pub billing: Billing,
    pub cluster: Option<Text>,
    pub capacity_type: CapacityType,
    pub karpenter_pool: Option<Text>,
    /// The workloads' `constraints` that its labels and taints do not meet, in ascending order.
    #[serde(rename = "refuses", default, skip_serializing_if = "is_default")]
    pub unmet_constraints: Vec<u32>,
}

/// One node of a fleet, with the devices on its GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanNode {
    pub name: Text,
    /// Its index among the fleet's types.
    #[serde(rename = "kind")]
    pub type_index: usize,
    pub strategy: MigStrategy,
    /// Each GPU's devices, in order of start.
    #[serde(rename = "cards")]
    pub gpus: Vec<Vec<PlanDevice>>,
    /// The solver and edits leave it as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub is_pinned: bool,
    /// How it shares its GPUs other than by plain MIG. Its devices are then its pods' fractions.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub sharing: Option<SoftwareSharing>,
    /// The recorded hours in which an autoscaler would have removed it.
    #[serde(skip_serializing_if = "is_default")]
    pub hours_off: u32,
    /// It takes no further pods.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cordoned: bool,
    /// The cluster is why it is pinned: a pod cannot leave it, or no other node can take its place.
    #[serde(rename = "is_tied", skip_serializing_if = "is_default")]
    pub is_irreplaceable: bool,
    #[serde(rename = "others", skip_serializing_if = "is_default")]
    pub non_gpu_pods: NonGpuPods,
}

/// A node's pods without GPUs and their requests, apart from those of DaemonSets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NonGpuPods {
    pub pods: u32,
    pub cpu_milli: u64,
    pub ram_mib: u64,
}

/// What a pod can be allocated: a whole GPU, a MIG instance, or a fraction of a shared GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanDevice {
    /// A MIG profile, `whole` or `shared`.
    pub profile: Text,
    /// Where a MIG instance starts in the GPU's memory.
    #[serde(skip_serializing_if = "is_default")]
    pub start: u32,
    /// Its millionths of a shared GPU.
    #[serde(rename = "part", skip_serializing_if = "is_default")]
    pub fraction: u64,
    /// The index of the workload that it is allocated to.
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<usize>,
}

/// A set of alike replicas, and what each one needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanWorkload {
    pub name: Text,
    pub team: Option<Text>,
    /// Its team's colour on the other pages.
    #[serde(skip_serializing_if = "is_default")]
    pub colour: Option<u8>,
    pub replicas: u64,
    /// In place of replicas: what all its devices must serve together.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<u64>,
    /// The rate that one device of each profile serves.
    #[serde(skip_serializing_if = "is_default")]
    pub throughput: BTreeMap<Text, u64>,

    // What each replica needs.
    pub gpu_mib: u64,
    pub compute: u64,
    pub whole_gpus: u32,
    pub cpu_milli: u64,
    pub ram_mib: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub avoids_mig: bool,
    /// The percent of a MIG instance's compute that it loses, if it was measured on a whole GPU.
    #[serde(skip_serializing_if = "is_default")]
    pub mig_overhead: u32,

    /// It is still part of today, but no longer of the plan.
    #[serde(skip_serializing_if = "is_default")]
    pub is_removed: bool,
    /// The number that stands for its selector, affinity and tolerations, or 0 for none.
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: u32,
    /// What a replica is allocated today.
    #[serde(rename = "holds", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub allocation: Option<CurrentAllocation>,
    /// How many GPUs that is, where it is several whole ones.
    #[serde(rename = "holds_cards", skip_serializing_if = "is_default")]
    pub allocated_gpus: u32,
    /// Its needs are only a copy of its allocation.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unmeasured: bool,
    /// What its measured needs rest on, or why its samples did not give any.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Option<String>,

    // Where it must stay, unless the scenario allows it to move.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub capacity_type: Option<CapacityType>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub model: Option<&'static GpuGeometry>,
}

/// Whether workloads may move to another GPU model, capacity type or cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AllowedMoves {
    pub model: bool,
    pub capacity_type: bool,
    pub cluster: bool,
}

/// The pods that ran in a period, for replaying them against a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodHistory {
    pub start: Timestamp,
    pub seconds: u32,
    /// Each one's workload, the seconds since the one before arrived, and the seconds that it ran.
    #[schemars(with = "Vec<(usize, u32, u32)>")]
    pub pods: Vec<RecordedPod>,
    pub recorded: Option<RecordedOutcome>,
}

/// One pod of a history. It is stored as an array, which keeps links short.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(usize, u32, u32)", into = "(usize, u32, u32)")]
pub struct RecordedPod {
    pub workload: usize,
    pub seconds_after_previous: u32,
    pub seconds: u32,
}

impl From<(usize, u32, u32)> for RecordedPod {
    fn from((workload, seconds_after_previous, seconds): (usize, u32, u32)) -> Self {
        RecordedPod { workload, seconds_after_previous, seconds }
    }
}

impl From<RecordedPod> for (usize, u32, u32) {
    fn from(pod: RecordedPod) -> Self {
        (pod.workload, pod.seconds_after_previous, pod.seconds)
    }
}

/// What a history really cost, and how long its pods really waited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecordedOutcome {
    /// Of the nodes that are in the scenario.
    pub cost: Decimal,
    /// The workload and seconds of each pod that had to wait for its node.
    pub waits: Vec<(usize, u32)>,
}

impl PlanNodeType {
    pub(crate) const DEFAULT_GPU_PRICE_FRACTION: Decimal = Decimal::from_parts(95, 0, 0, false, 2);

    pub(crate) fn has_same_hardware(&self, other: &PlanNodeType) -> bool {
        self.geometry == other.geometry && self.gpus == other.gpus
    }
}

impl PlanWorkload {
    /// Its replicas, or its rate.
    pub fn demand(&self) -> u64 {
        self.rate.unwrap_or(self.replicas)
    }

    pub(crate) fn demand_mut(&mut self) -> &mut u64 {
        self.rate.as_mut().unwrap_or(&mut self.replicas)
    }

    /// Whether it runs on a GPU that is shared in software. Only then is it set up for such a node.
    pub fn is_on_shared_gpu(&self) -> bool {
        matches!(self.allocation, Some(CurrentAllocation::SharedGpu(_)))
    }

    pub(crate) fn is_measured_on_whole_gpus(&self) -> bool {
        !self.is_unmeasured
            && self.evidence.is_some()
            && matches!(self.allocation, Some(CurrentAllocation::WholeGpu))
    }

    pub fn devices_per_replica(&self) -> u32 {
        self.whole_gpus.max(1)
    }
}

impl PodHistory {
    /// Its length in hours, rounded up.
    pub fn hours(&self) -> u32 {
        self.seconds.div_ceil(3600).max(1)
    }
}

impl PlanDevice {
    /// An unallocated whole GPU.
    pub fn whole() -> PlanDevice {
        PlanDevice { profile: WHOLE_PROFILE.into(), ..PlanDevice::default() }
    }

    /// An unallocated MIG instance.
    pub fn instance(geometry: &GpuGeometry, (profile, start): (usize, u32)) -> PlanDevice {
        let profile = geometry.profiles[profile].name.into();
        PlanDevice { profile, start, ..PlanDevice::default() }
    }

    /// The unallocated MIG instances of one GPU.
    pub(crate) fn instances(geometry: &GpuGeometry, layout: MigLayout) -> Vec<PlanDevice> {
        layout.into_iter().map(|placement| PlanDevice::instance(geometry, placement)).collect()
    }
}

/// Whether two GPUs have the same devices, whatever those are allocated to.
pub(crate) fn is_same_gpu_layout(gpu: &[PlanDevice], other: &[PlanDevice]) -> bool {
    gpu.len() == other.len()
        && gpu.iter().zip(other).all(|(a, b)| a.profile == b.profile && a.start == b.start)
}

pub(crate) fn is_gpu_allocated(gpu: &[PlanDevice]) -> bool {
    gpu.iter().any(|device| device.workload.is_some())
}

impl PlanNode {
    /// An empty node of whole GPUs.
    pub fn unpartitioned(name: Text, type_index: usize, gpus: u32) -> PlanNode {
        let gpus = vec![vec![PlanDevice::whole()]; gpus as usize];
        PlanNode { name, type_index, gpus, ..PlanNode::default() }
    }

    pub fn devices(&self) -> impl Iterator<Item = &PlanDevice> + Clone {
        self.gpus.iter().flatten()
    }

    /// The workload of each allocated device.
    pub(crate) fn device_workloads(&self) -> impl Iterator<Item = usize> {
        self.devices().filter_map(|device| device.workload)
    }

    /// Whether none of its devices is allocated.
    pub fn is_empty(&self) -> bool {
        self.device_workloads().next().is_none()
    }

    /// Whether it has devices, and all of one profile.
    pub(crate) fn has_one_profile(&self) -> bool {
        let Some(first) = self.devices().next() else { return false };
        self.devices().all(|device| device.profile == first.profile)
    }

    /// Whether one node can become the other without repartitioning any GPU.
    pub fn has_same_layout(&self, other: &PlanNode) -> bool {
        let mut gpus = self.gpus.iter().zip(&other.gpus);
        self.type_index == other.type_index
            && self.strategy == other.strategy
            && self.sharing == other.sharing
            && self.gpus.len() == other.gpus.len()
            && (self.sharing.is_some() || gpus.all(|(a, b)| is_same_gpu_layout(a, b)))
    }
}

impl PlanFleet {
    /// The number of nodes of each type. `type_count` may include types that only a plan has.
    pub fn node_counts(&self, type_count: usize) -> Vec<u32> {
        let mut counts = vec![0; type_count];
        for node in &self.nodes {
            counts[node.type_index] += 1;
        }
        counts
    }

    pub(crate) fn type_of(&self, node: &PlanNode) -> &PlanNodeType {
        &self.types[node.type_index]
    }

    pub(crate) fn gpu_count(&self) -> usize {
        self.nodes.iter().map(|node| node.gpus.len()).sum()
    }
}

impl Scenario {
    /// For each type, the nodes that are paid for whether they are used or not.
    pub fn committed_node_counts(&self) -> Vec<u32> {
        let mut counts = self.today.node_counts(self.plan.types.len());
        for (count, node_type) in counts.iter_mut().zip(&self.plan.types) {
            if node_type.billing != Billing::Owned {
                *count = 0;
            }
        }
        counts
    }

    /// Whether any node type has a price.
    pub fn has_prices(&self) -> bool {
        self.plan.types.iter().any(|node_type| node_type.hourly.is_some())
    }

    /// What the plan's priced nodes cost in an hour in which all of them run.
    pub fn hourly_cost_at_full_size(&self) -> Decimal {
        let planned = self.plan.node_counts(self.plan.types.len());
        let committed = self.committed_node_counts();
        let mut cost = Decimal::ZERO;
        for (index, node_type) in self.plan.types.iter().enumerate() {
            if let Some(hourly) = node_type.hourly {
                cost += hourly * Decimal::from(planned[index].max(committed[index]));
            }
        }
        cost
    }

    /// Whether the plan leaves the GPUs of one of today's node types as they are.
    pub(crate) fn has_same_hardware_as_today(&self, type_index: usize) -> bool {
        self.today.types[type_index].has_same_hardware(&self.plan.types[type_index])
    }

    pub(crate) fn with_only_pinned_nodes(&self) -> Scenario {
        let mut scenario = self.clone();
        scenario.plan.nodes.retain(|node| node.is_pinned);
        scenario
    }

    /// Gives MIG's overhead to the workloads that were measured on whole GPUs.
    pub(crate) fn apply_mig_overhead(&mut self) {
        for workload in Arc::make_mut(&mut self.workloads) {
            if workload.is_measured_on_whole_gpus() {
                workload.mig_overhead = self.assumptions.mig_overhead;
            }
        }
    }

    /// Today's nodes of a type that the plan has dropped, and could use again.
    pub(crate) fn dropped_nodes(&self, type_index: usize) -> Vec<Arc<PlanNode>> {
        let planned_names: foldhash::HashSet<&Text> = self
            .plan
            .nodes
            .iter()
            .filter(|node| node.type_index == type_index)
            .map(|node| &node.name)
            .collect();
        self.today
            .nodes
            .iter()
            .filter(|node| node.type_index == type_index && !node.is_cordoned)
            .filter(|node| !planned_names.contains(&node.name))
            .cloned()
            .collect()
    }

    /// Names for further nodes of a type: today's that the plan has dropped, and then new ones.
    pub(crate) fn unused_node_names(
        &self,
        type_index: usize,
    ) -> impl Iterator<Item = Text> + use<> {
        let dropped = self.dropped_nodes(type_index).into_iter().map(|node| node.name.clone());
        dropped.chain(self.new_node_names(type_index))
    }

    /// Endless names such as "pool (new 1)", which no planned node of that cluster has.
    pub(crate) fn new_node_names(&self, type_index: usize) -> impl Iterator<Item = Text> + use<> {
        let node_type = &self.plan.types[type_index];
        let taken: foldhash::HashSet<Text> = self
            .plan
            .nodes
            .iter()
            .filter(|node| self.plan.type_of(node).cluster == node_type.cluster)
            .map(|node| node.name.clone())
            .collect();
        let type_name = node_type.name.clone();
        (1..)
            .map(move |number| format!("{type_name} (new {number})").into())
            .filter(move |name| !taken.contains(name))
    }
}
