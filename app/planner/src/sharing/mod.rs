//! Compares the ways to share GPUs: whole GPUs, MIG, time-slicing, MPS and better batching.
//!
//! Each way changes the workloads' needs, and the same solver then buys the nodes.

mod bundle;
mod recommendation;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::thousands;

use crate::comparison::UNPRICED;
use crate::error::PlanError;
use crate::scenario::{MigStrategy, PlanWorkload, Scenario, is_gpu_allocated};
use crate::solve::{SearchEffort, solve};
use recommendation::{SharingOutcome, recommend};

/// The cheapest fleet for one way to share GPUs, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharingComparisonRow {
    /// The GPUs in use.
    pub gpus: String,
    pub nodes: String,
    pub monthly: String,
    pub is_all_placed: bool,
    /// Why to choose it. Exactly one row has this.
    pub recommendation: Option<String>,
}

impl Scenario {
    /// A row each for whole GPUs, MIG, time-slicing, MPS, and better batching on whole GPUs.
    /// Pinned nodes stay in all of them.
    pub fn compare_sharing(&self) -> Result<[SharingComparisonRow; 5], PlanError> {
        self.assumptions.checked().map_err(PlanError)?;
        let base = Baseline::new(self)?;
        let outcomes = [
            solved_outcome(base.scenario.clone(), MigStrategy::None, SearchEffort::COST)?,
            solved_outcome(base.scenario.clone(), MigStrategy::Mixed, SearchEffort::COST)?,
            base.with_software_sharing(self.assumptions.time_slicing_overhead)?,
            base.with_software_sharing(self.assumptions.mps_overhead)?,
            base.with_batching(self.assumptions.batching_gain)?,
        ];
        let (method, reason) = recommend(&outcomes);
        let mut rows = outcomes.each_ref().map(SharingComparisonRow::new);
        rows[method as usize].recommendation = Some(reason);
        Ok(rows)
    }
}

impl SharingComparisonRow {
    fn new(outcome: &SharingOutcome) -> Self {
        let totals = &outcome.totals;
        let money = MoneyFormat::of(&totals.currency);
        let monthly = if totals.is_unpriced() {
            UNPRICED.into()
        } else {
            money.amount(money.round(totals.total()), false).cost
        };
        SharingComparisonRow {
            gpus: thousands(outcome.gpus_in_use as u128),
            nodes: thousands(totals.nodes as u128),
            monthly,
            is_all_placed: outcome.unplaced_replicas == 0,
            recommendation: None,
        }
    }
}

/// A scenario with only its pinned nodes, and each workload split in two.
struct Baseline {
    scenario: Scenario,
    /// The demand that the pinned nodes serve.
    pinned_workloads: Vec<PlanWorkload>,
    /// The demand that may be shared in another way.
    movable_workloads: Vec<PlanWorkload>,
}

impl Baseline {
    fn new(scenario: &Scenario) -> Result<Baseline, PlanError> {
        let scenario = Scenario { history: None, ..scenario.with_only_pinned_nodes() };
        let mut pinned_workloads = scenario.workloads.to_vec();
        let mut movable_workloads = scenario.workloads.to_vec();
        for (index, unserved) in scenario.verify_plan()?.into_iter().enumerate() {
            *pinned_workloads[index].demand_mut() -= unserved;
            *movable_workloads[index].demand_mut() = unserved;
        }
        Ok(Baseline { scenario, pinned_workloads, movable_workloads })
    }

    /// Solves for whole GPUs, with these workloads in place of the movable ones.
    fn with_workloads(&self, movable: &[PlanWorkload]) -> Result<SharingOutcome, PlanError> {
        let workloads = Arc::new([&self.pinned_workloads, movable].concat());
        let scenario = Scenario { workloads, ..self.scenario.clone() };
        solved_outcome(scenario, MigStrategy::None, SearchEffort::BRIEF)
    }

    /// Which GPUs to fill shows only once whole nodes have been bought, so each size is tried.
    fn with_software_sharing(&self, overhead_percent: u32) -> Result<SharingOutcome, PlanError> {
        let outcome_preferring = |size| {
            let workloads = &self.movable_workloads;
            self.with_workloads(&bundle::bundle_replicas(
                &self.scenario,
                workloads,
                overhead_percent,
                size,
            ))
        };
        let mut best = outcome_preferring(None)?;
        for size in bundle::alternative_gpu_sizes(&self.scenario) {
            let outcome = outcome_preferring(Some(size))?;
            if outcome.is_better_than(&best) {
                best = outcome;
            }
        }
        Ok(best)
    }

    fn with_batching(&self, gain_percent: u32) -> Result<SharingOutcome, PlanError> {
        let mut workloads = self.movable_workloads.clone();
        for demand in workloads.iter_mut().map(PlanWorkload::demand_mut) {
            *demand = (*demand * 100).div_ceil(u64::from(100 + gain_percent));
        }
        self.with_workloads(&workloads)
    }
}

fn solved_outcome(
    mut scenario: Scenario,
    strategy: MigStrategy,
    effort: SearchEffort,
) -> Result<SharingOutcome, PlanError> {
    scenario.plan.nodes = solve(&scenario, strategy, effort)?.nodes;
    let gpus = scenario.plan.nodes.iter().flat_map(|node| &node.gpus);
    Ok(SharingOutcome {
        unplaced_replicas: scenario.unplaced_replicas(),
        totals: scenario.plan_totals_at_full_size(),
        gpus_in_use: gpus.filter(|gpu| is_gpu_allocated(gpu)).count(),
    })
}
