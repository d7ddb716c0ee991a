//! Advice drawn from solved plans: whether MIG helps, and what a smaller profile would save.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::counted;

use crate::cells::RowCells;
use crate::comparison::{FigureChange, compare_total_costs};
use crate::edit::PlanEdit;
use crate::error::PlanError;
use crate::fit::DeviceSize;
use crate::geometry::GpuGeometry;
use crate::scenario::{AllowedMoves, Billing, MigStrategy, PlanNodeType, PlanWorkload, Scenario};
use crate::solve::{SearchEffort, Solution, solve};
use crate::totals::FleetTotals;

impl Scenario {
    /// This scenario with the nodes of a solved plan.
    pub fn with_solution(&self, solution: &Solution) -> Scenario {
        let mut scenario = self.clone();
        scenario.plan.nodes.clone_from(&solution.nodes);
        scenario.with_replicas_placed()
    }

    /// Less is better: the unplaced replicas, the cost of a month, the restarts, and the nodes.
    pub fn ranking(&self) -> (u64, u128, usize, usize) {
        let cost = self.plan_totals().total().cost;
        (self.unplaced_replicas(), cost, self.restarts(), self.plan.nodes.len())
    }
}

/// Why a workload gains nothing from MIG. Verdicts list them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MigObstacle {
    FitsNoNodeType,
    NoGpuWithMig,
    NeedsWholeGpus,
    Unmeasured,
    NeedsMoreMemory,
    NeedsMoreCompute,
}

impl MigObstacle {
    /// `None` if the workload fits an instance that is smaller than a whole GPU.
    fn of(scenario: &Scenario, workload: &PlanWorkload) -> Option<MigObstacle> {
        let mig_types: Vec<&PlanNodeType> = scenario
            .plan
            .types
            .iter()
            .filter(|node_type| node_type.geometry.has_mig())
            .filter(|node_type| node_type.admits(workload, scenario.allowed_moves))
            .collect();
        if fits_a_slice(&mig_types, workload) {
            return None;
        }
        Some(if scenario.check_some_type_fits(workload, MigStrategy::Mixed).is_err() {
            MigObstacle::FitsNoNodeType
        } else if mig_types.is_empty() {
            MigObstacle::NoGpuWithMig
        } else if workload.avoids_mig || workload.whole_gpus > 0 {
            MigObstacle::NeedsWholeGpus
        } else if workload.is_unmeasured {
            MigObstacle::Unmeasured
        } else if fits_a_slice(&mig_types, &PlanWorkload { gpu_mib: 0, ..workload.clone() }) {
            MigObstacle::NeedsMoreMemory
        } else {
            MigObstacle::NeedsMoreCompute
        })
    }

    /// Completes "workloads that …".
    fn description(self) -> &'static str {
        match self {
            MigObstacle::FitsNoNodeType => "fit no node type at all",
            MigObstacle::NoGpuWithMig => "can run only on GPUs without MIG",
            MigObstacle::NeedsWholeGpus => "must have whole GPUs",
            MigObstacle::Unmeasured => "are allocated a whole GPU and are not measured",
            MigObstacle::NeedsMoreMemory => "need more memory than any slice has",
            MigObstacle::NeedsMoreCompute => "need more compute than any slice has",
        }
    }
}

/// The MIG profiles that are smaller than the whole GPU, from the smallest up.
fn slice_sizes(geometry: &GpuGeometry) -> impl Iterator<Item = DeviceSize> {
    geometry.sizes().filter(|&size| geometry.compute(size) < geometry.compute(DeviceSize::WHOLE))
}

fn fits_a_slice(types: &[&PlanNodeType], workload: &PlanWorkload) -> bool {
    types
        .iter()
        .any(|node_type| slice_sizes(node_type.geometry).any(|size| node_type.fits(workload, size)))
}

/// A sentence on whether MIG beats whole GPUs and, if it does not, why.
pub fn verdict_on_mig(scenario: &Scenario, whole: &Solution, mixed: &Solution) -> String {
    let whole = scenario.with_solution(whole);
    let mixed = scenario.with_solution(mixed);
    mig_benefit(&whole, &mixed).unwrap_or_else(|| why_mig_does_not_help(scenario, &whole, &mixed))
}

fn mig_benefit(whole: &Scenario, mixed: &Scenario) -> Option<String> {
    // Two searches may also differ by chance, which is no benefit of MIG.
    if mixed.plan.nodes.iter().all(|node| node.is_pinned || node.strategy == MigStrategy::None) {
        return None;
    }
    let more_placed = whole.unplaced_replicas().saturating_sub(mixed.unplaced_replicas());
    if more_placed > 0 {
        let replicas = counted(more_placed as usize, "replica");
        return Some(format!("MIG helps: on whole GPUs, {replicas} more would not fit."));
    }
    let before = whole.plan_totals_at_full_size();
    let after = mixed.plan_totals_at_full_size();
    if after.total().cost < before.total().cost {
        let money = MoneyFormat::of(&mixed.currency);
        let change = money.change(money.round(after.total()), money.round(before.total()), false);
        let mut nodes = whole.plan.nodes.iter().chain(&mixed.plan.nodes);
        let basis =
            if nodes.any(|node| node.hours_off > 0) { ", with every node running" } else { "" };
        return Some(format!(
            "MIG helps: {} a month ({}) against whole GPUs{basis}.",
            change.difference, change.percent
        ));
    }
    if after.unpriced_nodes < before.unpriced_nodes && after.gpus < before.gpus {
        let gpus = counted((before.gpus - after.gpus) as usize, "GPU");
        return Some(format!(
            "MIG helps: it needs {gpus} fewer than whole GPUs. \
             Without a price, the saving is not known."
        ));
    }
    None
}

fn why_mig_does_not_help(scenario: &Scenario, whole: &Scenario, mixed: &Scenario) -> String {
    let mut workloads_by_obstacle: BTreeMap<MigObstacle, usize> = BTreeMap::new();
    let mut some_fit_a_slice = false;
    for workload in scenario.workloads.iter().filter(|workload| workload.demand() > 0) {
        match MigObstacle::of(scenario, workload) {
            Some(obstacle) => *workloads_by_obstacle.entry(obstacle).or_default() += 1,
            None => some_fit_a_slice = true,
        }
    }
    if let Some(&unmeasured) = workloads_by_obstacle.get(&MigObstacle::Unmeasured) {
        return format!(
            "Whether MIG helps is not known, for want of measurements of {} on whole GPUs. \
             Try a size under Workloads › If smaller, or bring their needs from usage or a sheet.",
            counted(unmeasured, "workload")
        );
    }
    let mut causes = Vec::new();
    if some_fit_a_slice {
        causes.push(why_slices_save_nothing(scenario, whole, mixed).to_owned());
    }
    for (obstacle, count) in workloads_by_obstacle {
        causes.push(format!("workloads that {}: {count}", obstacle.description()));
    }
    if causes.is_empty() {
        causes.push("nothing needs a GPU".into());
    }
    format!("MIG does not help here: {}.", causes.join("; "))
}

fn why_slices_save_nothing(
    scenario: &Scenario,
    whole: &Scenario,
    mixed: &Scenario,
) -> &'static str {
    let mut without_host_limits = scenario.clone();
    for node_type in &mut without_host_limits.plan.types {
        node_type.cpu_milli = None;
        node_type.ram_mib = None;
    }
    let is_bound_by_host = solve(&without_host_limits, MigStrategy::Mixed, SearchEffort::BRIEF)
        .is_ok_and(|solution| solution.hourly < mixed.hourly_cost_at_full_size());
    if is_bound_by_host {
        "the nodes run out of CPU or RAM before they run out of slices"
    } else if whole.plan.nodes.iter().all(|node| whole.plan.type_of(node).billing == Billing::Owned)
    {
        "the nodes are owned or committed, so freeing one saves nothing"
    } else {
        "slices would free less than a whole node"
    }
}

/// What would follow if a workload fitted a smaller profile, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SmallerProfileOption {
    pub profile: String,
    /// The change in a month's cost of the cheapest mixed fleet, for a table's cell.
    pub change: String,
    /// [`FigureChange::Unchanged`] where no whole node is saved.
    pub difference: FigureChange,
    pub gpus_freed: String,
    /// The workload with that profile's memory and compute as its needs.
    pub cells: RowCells,
}

/// Solves again for each MIG profile that is too small for one workload today.
pub fn smaller_profiles(
    scenario: &Scenario,
    workload_index: usize,
) -> Result<Vec<SmallerProfileOption>, PlanError> {
    let Some(workload) = scenario.workloads.get(workload_index) else {
        return Err(PlanError("there is no such workload.".into()));
    };
    if workload.rate.is_some() || workload.whole_gpus > 1 {
        return Ok(Vec::new());
    }
    let Some(node_type) = scenario.plan.types.iter().find(|node_type| {
        node_type.admits(workload, AllowedMoves::default()) && node_type.geometry.has_mig()
    }) else {
        return Ok(Vec::new());
    };
    let geometry = node_type.geometry;
    let smallest_fit = geometry.sizes().find(|&size| node_type.fits(workload, size));
    let current_size = smallest_fit.unwrap_or(DeviceSize::WHOLE);
    let before = cheapest_mixed_fleet(scenario, workload_index)?;

    let mut options = Vec::new();
    for size in slice_sizes(geometry).filter(|&size| size < current_size) {
        let shrunk = PlanWorkload {
            gpu_mib: geometry.mib(size),
            compute: geometry.compute(size),
            whole_gpus: 0,
            avoids_mig: false,
            ..workload.clone()
        };
        let cells = shrunk.cells();
        let edited = scenario.edited(PlanEdit::SetWorkload(Some(workload_index), cells.clone()))?;
        let cost = compare_total_costs(&before, &cheapest_mixed_fleet(&edited, workload_index)?);
        let freed_by_each =
            (gpu_fraction(geometry, current_size) - gpu_fraction(geometry, size)).max(0.0);
        let gpus_freed = freed_by_each * workload.replicas as f64;
        options.push(SmallerProfileOption {
            profile: geometry.size_name(size).into(),
            change: cost.change,
            difference: cost.difference,
            gpus_freed: ((gpus_freed * 10.0).round() / 10.0).to_string(),
            cells,
        });
    }
    Ok(options)
}

/// The workload's own nodes are replanned even if they are pinned, or nothing could change.
fn cheapest_mixed_fleet(scenario: &Scenario, workload: usize) -> Result<FleetTotals, PlanError> {
    let mut scenario = scenario.clone();
    scenario.plan.nodes.retain(|node| node.device_workloads().all(|other| other != workload));
    let solution = solve(&scenario, MigStrategy::Mixed, SearchEffort::BRIEF)?;
    Ok(scenario.with_solution(&solution).plan_totals())
}

fn gpu_fraction(geometry: &GpuGeometry, size: DeviceSize) -> f64 {
    geometry.model.profile_fraction(geometry.model.profile(geometry.size_name(size)))
}
