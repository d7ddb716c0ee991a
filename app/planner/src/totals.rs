//! What a fleet costs in a month, and who is charged for it. Shares, rates and rounding are the
//! same as in reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_accounting::share::{charged_slices, equal_share, is_memory_bound};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, MONTH_HOURS};
use slicebook_model::units::{CostFigures, CurrencyScale, HourlyRate, Share};

use crate::fit::DeviceSize;
use crate::scenario::{
    MILLION, MigStrategy, PlanFleet, PlanNode, PlanNodeType, Scenario, is_gpu_allocated,
};

const MONTH_SECONDS: i64 = MONTH_HOURS as i64 * HOUR;
/// Stands for the team of a workload that has none.
pub const NO_TEAM: &str = "No team";

/// A fleet's figures for a month. Shared pages embed them, so the stored names must not change.
#[derive(Default, Serialize, Deserialize)]
pub struct FleetTotals {
    pub currency: Text,
    pub nodes: usize,
    pub gpus: u64,
    /// The allocated GPUs, in the steps of a [`Share`].
    #[serde(rename = "held")]
    pub allocated: u128,
    /// The parts of partitioned GPUs that are in no MIG instance, likewise.
    pub stranded: u128,
    pub unpriced_nodes: usize,
    /// Owned nodes that are still paid for, but are no longer in the plan.
    pub freed_nodes: usize,
    #[serde(rename = "empty_cards")]
    pub empty_gpus: usize,
    pub has_autoscaled: bool,
    pub teams: BTreeMap<Text, CostFigures>,
    #[serde(rename = "gpu_bill")]
    pub gpu_cost: CostFigures,
    /// Of CPU and RAM.
    #[serde(rename = "host_bill")]
    pub host_cost: CostFigures,
}

/// A node type's price, split into the rate of one GPU and that of all its CPU and RAM.
struct NodeRates {
    gpu: Option<HourlyRate>,
    host: HourlyRate,
    /// By profile.
    shapes: Vec<MigShape>,
}

impl NodeRates {
    fn of(node_type: &PlanNodeType, scale: CurrencyScale) -> NodeRates {
        let geometry = node_type.geometry;
        let shapes = geometry
            .profiles
            .iter()
            .filter_map(|profile| MigShape::of(Some(geometry.model), profile.name))
            .collect();
        let Some(hourly) = node_type.hourly else {
            return NodeRates { gpu: None, host: HourlyRate::default(), shapes };
        };
        let gpu_price = hourly * node_type.gpu_price_fraction / Decimal::from(node_type.gpus);
        let host_price = hourly * (Decimal::ONE - node_type.gpu_price_fraction);
        NodeRates {
            gpu: scale.rate(gpu_price),
            host: scale.rate(host_price).unwrap_or_default(),
            shapes,
        }
    }
}

/// The share of a GPU that each size of device is charged as, on one node.
fn charged_shares(
    node: &PlanNode,
    node_type: &PlanNodeType,
    shapes: &[MigShape],
) -> [Share; DeviceSize::COUNT] {
    let counts = node_type.geometry.device_counts(node).map(u64::from);
    let by_memory = is_memory_bound(shapes.iter().copied().zip(counts));
    let mut shares = [Share::ONE; DeviceSize::COUNT];
    for (profile, &shape) in shapes.iter().enumerate() {
        shares[profile] = if node.strategy == MigStrategy::Single {
            equal_share(Share::from_gpus(node_type.gpus.into()), counts[profile])
        } else {
            let ((slices, all_slices), _) = charged_slices(shape, by_memory);
            Share::ONE.scale(slices, all_slices)
        };
    }
    shares
}

impl FleetTotals {
    /// The totals of one of a scenario's fleets.
    pub fn of(scenario: &Scenario, fleet: &PlanFleet) -> FleetTotals {
        let mut totals =
            FleetTotals { currency: scenario.currency.clone(), ..FleetTotals::default() };
        let scale = CurrencyScale::of(&scenario.currency);
        let rates: Vec<NodeRates> =
            fleet.types.iter().map(|node_type| NodeRates::of(node_type, scale)).collect();
        let history_hours =
            i64::from(scenario.history.as_ref().map_or(1, |history| history.hours()));
        let mut by_workload = vec![CostFigures::default(); scenario.workloads.len()];
        for node in &fleet.nodes {
            let running_hours = (history_hours - i64::from(node.hours_off)).max(0);
            let seconds = MONTH_SECONDS * running_hours / history_hours;
            let node_type = fleet.type_of(node);
            totals.add_node(node, node_type, &rates[node.type_index], seconds, &mut by_workload);
        }

        let counts = fleet.node_counts(fleet.types.len());
        for (index, (used, committed)) in
            counts.into_iter().zip(scenario.committed_node_counts()).enumerate()
        {
            for _ in used..committed {
                totals.add_node_cost(&fleet.types[index], &rates[index], MONTH_SECONDS);
                totals.freed_nodes += 1;
            }
        }

        for (workload, figures) in scenario.workloads.iter().zip(by_workload) {
            if !figures.is_zero() {
                let team = workload.team.clone().unwrap_or(NO_TEAM.into());
                *totals.teams.entry(team).or_default() += figures;
            }
        }
        totals
    }

    /// Adds a node that runs for so many seconds, and charges its devices to their workloads.
    fn add_node(
        &mut self,
        node: &PlanNode,
        node_type: &PlanNodeType,
        rates: &NodeRates,
        seconds: i64,
        by_workload: &mut [CostFigures],
    ) {
        let gpus = Share::from_gpus(node_type.gpus.into());
        let shares = charged_shares(node, node_type, &rates.shapes);
        let mut in_devices = Share::ZERO;
        let mut allocated = Share::ZERO;
        for device in node.devices() {
            let share = match node_type.geometry.size(device) {
                Some(DeviceSize::SHARED) => Share::ONE.scale(device.fraction, MILLION),
                Some(size) => shares[size.0],
                None => continue,
            };
            in_devices = in_devices + share;
            if let Some(workload) = device.workload {
                let share = share.min(gpus - allocated);
                allocated = allocated + share;
                by_workload[workload] += CostFigures::at(rates.gpu, share, seconds);
            }
        }
        self.add_node_cost(node_type, rates, seconds);
        self.nodes += 1;
        self.gpus += u64::from(node_type.gpus);
        self.allocated += u128::from(allocated.0);
        if node.sharing.is_none() {
            self.stranded += u128::from((gpus - in_devices).0);
        }
        self.empty_gpus += node.gpus.iter().filter(|gpu| !is_gpu_allocated(gpu)).count();
        self.has_autoscaled |= node.hours_off > 0;
    }

    fn add_node_cost(&mut self, node_type: &PlanNodeType, rates: &NodeRates, seconds: i64) {
        self.gpu_cost +=
            CostFigures::at(rates.gpu, Share::from_gpus(node_type.gpus.into()), seconds);
        self.host_cost.cost += CostFigures::at(Some(rates.host), Share::ONE, seconds).cost;
        self.unpriced_nodes += usize::from(rates.gpu.is_none());
    }

    pub fn total(&self) -> CostFigures {
        [self.gpu_cost, self.host_cost].into_iter().sum()
    }

    /// Whether its cost is zero only for want of prices.
    pub fn is_unpriced(&self) -> bool {
        self.unpriced_nodes > 0 && self.total().cost == 0
    }
}

impl Scenario {
    pub(crate) fn plan_totals(&self) -> FleetTotals {
        FleetTotals::of(self, &self.plan)
    }

    /// The plan's totals with every node running, which is the cost that the solver minimizes.
    pub(crate) fn plan_totals_at_full_size(&self) -> FleetTotals {
        let mut fleet = self.plan.clone();
        for node in fleet.nodes.iter_mut().filter(|node| node.hours_off > 0) {
            Arc::make_mut(node).hours_off = 0;
        }
        FleetTotals::of(self, &fleet)
    }
}
