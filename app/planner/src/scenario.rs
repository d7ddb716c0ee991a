//! A what-if: some workloads, the fleet that they have today, and the one that is planned for them.
//!
//! These types are also the format of links and files. A new field needs a default, and none may be renamed.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GpuGeometry;
use slicebook_accounting::price::CapacityType;
pub use slicebook_analysis::efficiency::Assumptions;
use slicebook_model::cluster::is_default;
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::Timestamp;

/// Compute, speed, rates and parts of a card are counted in millionths.
pub const MILLION: u64 = 1_000_000;
/// The profile of an unpartitioned card.
pub const WHOLE_PROFILE: &str = "whole";
/// The profile of a pod's part of a card that is shared in software.
pub const SHARED_PROFILE: &str = "shared";

named_enum! {
    #[derive(Default)]
    MigStrategy { #[default] None = "none", Single = "single", Mixed = "mixed" }
}

named_enum! {
    /// What a node that is no longer needed saves.
    #[derive(Default)]
    Billing {
        /// Its price.
        #[default]
        Rented = "rented",
        /// Nothing: today's nodes are owned or committed.
        Owned = "owned",
        /// Its price in the hours in which it would have run.
        Autoscaled = "autoscaled",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Scenario {
    pub currency: Text,
    /// Where it is from, and what was left out.
    pub remarks: Vec<String>,
    pub synthetic: bool,
    pub workloads: Arc<Vec<PlanWorkload>>,
    pub today: Arc<PlanFleet>,
    /// Its types begin with today's, in the same order.
    pub plan: PlanFleet,
    #[serde(rename = "allow")]
    pub allowed_moves: AllowedMoves,
    pub history: Option<Arc<PodHistory>>,
    pub assumptions: Assumptions,
    pub schedule: ScalingSchedule,
}

/// For fleets that follow the demand through time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScalingSchedule {
    /// Until a new or newly laid out node takes pods.
    pub startup_minutes: u32,
    /// Hours in UTC.
    pub day_starts: u32,
    pub day_ends: u32,
}

impl Default for ScalingSchedule {
    fn default() -> Self {
        ScalingSchedule { startup_minutes: 10, day_starts: 8, day_ends: 20 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanFleet {
    pub types: Vec<PlanNodeType>,
    /// Shared between the steps of an undo history.
    pub nodes: Vec<Arc<PlanNode>>,
}

/// An offer, or a pool of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanNodeType {
    pub name: Text,
    #[schemars(with = "String")]
    #[serde(rename = "model")]
    pub geometry: &'static GpuGeometry,
    pub gpus: u32,
    /// What is left for workloads. `None` is no limit.
    pub cpu_milli: Option<u64>,
    pub ram_mib: Option<u64>,
    pub hourly: Option<Decimal>,
    /// The part of the price that is not for CPU and RAM.
    #[serde(rename = "gpu_part")]
    pub gpu_price_fraction: Decimal,
    pub max_nodes: Option<u32>,
    pub speed: u64,
    pub billing: Billing,
    pub cluster: Option<Text>,
    pub capacity_type: CapacityType,
    pub karpenter_pool: Option<Text>,
    /// The workloads' [constraints](Workload::constraints) that its labels and taints do not meet.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "refuses")]
    pub unmet_constraints: Vec<u32>,
}

impl PlanNodeType {
    pub(super) const USUAL_GPU_PART: Decimal = Decimal::from_parts(95, 0, 0, false, 2);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanNode {
    pub name: Text,
    /// Its place among the fleet's types.
    #[serde(rename = "kind")]
    pub type_index: usize,
    pub strategy: MigStrategy,
    /// Each card's devices, in order of start.
    #[serde(rename = "cards")]
    pub gpus: Vec<Vec<PlanDevice>>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_pinned: bool,
    /// How it shares its cards other than by plain MIG. Its devices are then its pods' parts.
    #[serde(skip_serializing_if = "is_default")]
    pub sharing: Option<Text>,
    /// The recorded hours in which an autoscaler would have removed it.
    #[serde(skip_serializing_if = "is_default")]
    pub hours_off: u32,
    /// It takes no further pods.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cordoned: bool,
    /// It is pinned for a reason of the cluster's: a pod on it, or the node itself, cannot be replaced.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "is_tied")]
    pub is_irreplaceable: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "others")]
    pub non_gpu_pods: NonGpuPods,
}

/// A node's pods without GPUs, apart from those of DaemonSets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NonGpuPods {
    pub pods: u32,
    pub cpu_milli: u64,
    pub ram_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanDevice {
    pub profile: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub start: u32,
    /// Of a [`SHARED_PROFILE`] card.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "part")]
    pub fraction: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanWorkload {
    pub name: Text,
    pub team: Option<Text>,
    /// Its team's on the other pages.
    #[serde(skip_serializing_if = "is_default")]
    pub colour: Option<u8>,
    pub replicas: u64,
    /// In place of replicas: what all its devices must serve together, and what each profile serves.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<u64>,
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
    /// The percent of a slice's compute that it loses. Only a need that was measured on a whole card has any.
    #[serde(skip_serializing_if = "is_default")]
    pub mig_overhead: u32,
    /// It is still part of today, but no longer of the plan.
    #[serde(skip_serializing_if = "is_default")]
    pub is_removed: bool,
    /// The number of its selector, affinity and tolerations, or 0 for none.
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: u32,
    /// What a replica holds today.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "holds")]
    pub allocation: Option<Text>,
    /// How many, where that is several whole cards.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "holds_cards")]
    pub allocated_gpus: u32,
    /// Its needs are only what it holds.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unmeasured: bool,
    /// What its measured needs rest on, or why its samples did not give any.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Option<String>,
    // Where it must stay, unless the scenario allows otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub capacity_type: Option<CapacityType>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub model: Option<&'static GpuGeometry>,
}

/// What workloads may change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AllowedMoves {
    pub model: bool,
    pub capacity_type: bool,
    pub cluster: bool,
}

/// The pods that ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodHistory {
    pub start: Timestamp,
    pub seconds: u32,
    /// Each one's workload, the seconds since the one before arrived, and the seconds that it stayed.
    pub pods: Vec<(usize, u32, u32)>,
    pub recorded: Option<RecordedOutcome>,
}

/// What really happened in a history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecordedOutcome {
    /// Of the nodes that are planned.
    pub cost: Decimal,
    /// The workload and seconds of each pod that had to wait for its node.
    pub waits: Vec<(usize, u32)>,
}

impl PlanWorkload {
    /// Replicas, or its rate.
    pub fn demand(&self) -> u64 {
        self.rate.unwrap_or(self.replicas)
    }

    pub(super) fn demand_mut(&mut self) -> &mut u64 {
        self.rate.as_mut().unwrap_or(&mut self.replicas)
    }

    /// Whether it runs on a card that is shared in software. Only then is it set up for such a node.
    pub fn is_on_shared_gpu(&self) -> bool {
        self.allocation.as_ref().is_some_and(|held| held.ends_with(SHARED_PROFILE))
    }

    pub(super) fn is_measured_on_whole_cards(&self) -> bool {
        !self.is_unmeasured
            && self.evidence.is_some()
            && self.allocation.as_deref() == Some(WHOLE_PROFILE)
    }

    pub fn devices_per_replica(&self) -> u32 {
        self.whole_gpus.max(1)
    }
}

impl PodHistory {
    pub fn hours(&self) -> u32 {
        self.seconds.div_ceil(3600).max(1)
    }
}

impl PlanDevice {
    pub fn whole() -> PlanDevice {
        PlanDevice { profile: WHOLE_PROFILE.into(), ..PlanDevice::default() }
    }

    pub fn instance(geometry: &GpuGeometry, (cut, start): (usize, u32)) -> PlanDevice {
        PlanDevice { profile: geometry.profiles[cut].name.into(), start, ..PlanDevice::default() }
    }
}

impl PlanNode {
    pub fn unpartitioned(name: Text, kind: usize, gpus: u32) -> PlanNode {
        PlanNode {
            name,
            type_index: kind,
            gpus: vec![vec![PlanDevice::whole()]; gpus as usize],
            ..PlanNode::default()
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = &PlanDevice> + Clone {
        self.gpus.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.devices().all(|device| device.workload.is_none())
    }

    /// Whether going from one to the other leaves the cards alone.
    pub fn has_same_layout(&self, other: &PlanNode) -> bool {
        let is_same = |(a, b): (&Vec<PlanDevice>, &Vec<PlanDevice>)| {
            a.iter()
                .map(|device| (&device.profile, device.start))
                .eq(b.iter().map(|device| (&device.profile, device.start)))
        };
        (self.type_index, self.strategy, &self.sharing, self.gpus.len())
            == (other.type_index, other.strategy, &other.sharing, other.gpus.len())
            && (self.sharing.is_some() || self.gpus.iter().zip(&other.gpus).all(is_same))
    }
}

impl PlanFleet {
    /// The number of nodes of each of `types` types.
    pub fn node_counts(&self, types: usize) -> Vec<u32> {
        let mut counts = vec![0; types];
        for node in self.nodes.iter() {
            counts[node.type_index] += 1;
        }
        counts
    }
}

impl Scenario {
    /// For each type, the nodes that are paid for whether they are used or not.
    pub fn committed_node_counts(&self) -> Vec<u32> {
        let today = self.today.node_counts(self.plan.types.len());
        self.plan
            .types
            .iter()
            .zip(today)
            .map(|(kind, nodes)| if kind.billing == Billing::Owned { nodes } else { 0 })
            .collect()
    }

    pub fn has_prices(&self) -> bool {
        self.plan.types.iter().any(|kind| kind.hourly.is_some())
    }

    /// The plan with its pinned nodes alone.
    pub(super) fn with_only_pinned(&self) -> Scenario {
        let mut scenario = self.clone();
        scenario.plan.nodes.retain(|node| node.is_pinned);
        scenario
    }

    /// What the plan's priced nodes cost while all of them run.
    pub fn hourly_cost_at_full_size(&self) -> Decimal {
        let counts = self
            .plan
            .node_counts(self.plan.types.len())
            .into_iter()
            .zip(self.committed_node_counts());
        self.plan
            .types
            .iter()
            .zip(counts)
            .filter_map(|(kind, (used, paid))| Some(kind.hourly? * Decimal::from(used.max(paid))))
            .sum()
    }

    /// Today's nodes of a type that the plan has dropped, and could use again.
    pub(super) fn dropped_nodes(&self, kind: usize) -> Vec<Arc<PlanNode>> {
        let planned = self.plan.nodes.iter().filter(|node| node.type_index == kind);
        let taken: foldhash::HashSet<&Text> = planned.map(|node| &node.name).collect();
        let is_free = |node: &&Arc<PlanNode>| {
            node.type_index == kind && !node.is_cordoned && !taken.contains(&node.name)
        };
        self.today.nodes.iter().filter(is_free).cloned().collect()
    }

    /// Names for further nodes of a type: today's that the plan has dropped, and then new ones.
    pub(super) fn unused_names(&self, kind: usize) -> impl Iterator<Item = Text> + use<> {
        self.dropped_nodes(kind)
            .into_iter()
            .map(|node| node.name.clone())
            .chain(self.new_names(kind))
    }

    pub(super) fn new_names(&self, kind: usize) -> impl Iterator<Item = Text> + use<> {
        let cluster = |node: &PlanNode| &self.plan.types[node.type_index].cluster;
        let neighbours =
            self.plan.nodes.iter().filter(|node| *cluster(node) == self.plan.types[kind].cluster);
        let taken: foldhash::HashSet<Text> = neighbours.map(|node| node.name.clone()).collect();
        let stem = self.plan.types[kind].name.clone();
        let fresh = (1..).map(move |number| format!("{stem} (new {number})").into());
        fresh.filter(move |name| !taken.contains(name))
    }
}
