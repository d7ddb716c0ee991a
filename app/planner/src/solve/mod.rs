//! The solver: finds the cheapest fleet for a scenario's workloads. It works in short steps, so
//! that a page can show its progress and cancel it.
//!
//! Each file uses only those below it.
//!
//! | File | Job |
//! |---|---|
//! | `subproblem` | One independent set of node types: least cost, then fewest restarts |
//! | `cost_search` | Lets the methods below take turns, and keeps their best plan |
//! | `fill`, `shadow_prices` | Local search and a lower bound, where CPU or RAM can run out |
//! | `formulation`, `covers` | The problem as an integer program |
//! | `branch`, `simplex` | Solve integer and linear programs |
//! | `pack`, `packing` | Put replicas on individual nodes |
//! | `problem`, `effort` | What there is to decide, and how long to search |
//!
//! The same input always gives the same plan: work is counted in steps, not in time, and random
//! numbers have fixed seeds.

mod branch;
mod cost_search;
mod covers;
mod effort;
mod fill;
mod formulation;
mod pack;
mod packing;
mod problem;
mod shadow_prices;
mod simplex;
mod subproblem;

use std::collections::VecDeque;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::units::steps_to_decimal;

use crate::error::PlanError;
use crate::placement::host_requests;
use crate::scenario::{MILLION, MigStrategy, PlanNode, Scenario};
pub use effort::SearchEffort;
use subproblem::Subproblem;

/// The steps of work that each subproblem gets in one call of [`PlanSearch::advance`].
const STEPS_PER_ADVANCE: u64 = 100_000_000;

/// The best fleet that a search has found, and how far from the optimum it can be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Solution {
    pub strategy: MigStrategy,
    pub nodes: Vec<Arc<PlanNode>>,
    /// The cost of an hour with every node running.
    pub hourly: Decimal,
    /// No plan that keeps the pinned nodes and places as many replicas costs less.
    pub lower_bound: Decimal,
    pub is_optimal: bool,
    /// The search has ended.
    pub is_final: bool,
}

/// A search for the cheapest fleet, which the caller advances step by step.
pub struct PlanSearch {
    /// Its plan has only the pinned nodes.
    scenario: Scenario,
    strategy: MigStrategy,
    subproblems: Vec<Subproblem>,
}

/// Runs a search to its end.
pub fn solve(
    scenario: &Scenario,
    strategy: MigStrategy,
    effort: SearchEffort,
) -> Result<Solution, PlanError> {
    let mut search = PlanSearch::new(scenario, strategy, effort)?;
    while search.advance() {}
    search.best()
}

impl PlanSearch {
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        effort: SearchEffort,
    ) -> Result<PlanSearch, PlanError> {
        let scenario = scenario.with_only_pinned_nodes();
        let unserved = scenario.verify_plan()?;
        let subproblems = problem::independent_type_sets(&scenario)
            .into_iter()
            .map(|types| Subproblem::new(&scenario, strategy, types, &unserved, effort))
            .collect();
        Ok(PlanSearch { scenario, strategy, subproblems })
    }

    /// Searches for a few hundredths of a second. Returns whether there is more to do.
    pub fn advance(&mut self) -> bool {
        for subproblem in &mut self.subproblems {
            if !subproblem.is_done() {
                subproblem.advance(&self.scenario, self.strategy, STEPS_PER_ADVANCE);
            }
        }
        !self.is_final()
    }

    fn is_final(&self) -> bool {
        self.subproblems.iter().all(Subproblem::is_done)
    }

    /// The best plan so far, verified independently of the solver.
    pub fn best(&self) -> Result<Solution, PlanError> {
        let planned = self.best_scenario();
        planned.verify_plan().map_err(|fault| {
            PlanError(format!(
                "the plan failed its recheck, which is a fault in Slicebook: {fault}"
            ))
        })?;
        let hourly = planned.hourly_cost_at_full_size();
        let gaps: Vec<u64> = self.subproblems.iter().filter_map(Subproblem::gap).collect();
        // Without any price there is no cheapest plan, only one of few GPUs.
        let has_prices = planned.plan.nodes.is_empty() || planned.has_prices();
        Ok(Solution {
            strategy: self.strategy,
            nodes: planned.plan.nodes,
            hourly,
            lower_bound: (hourly - steps_to_decimal(gaps.iter().sum(), MILLION)).max(Decimal::ZERO),
            is_optimal: gaps.is_empty() && has_prices,
            is_final: self.is_final(),
        })
    }

    /// The scenario with every subproblem's nodes, named and in order of type.
    fn best_scenario(&self) -> Scenario {
        let mut planned = self.scenario.clone();
        planned.plan.nodes.clear();
        let mut new_nodes = Vec::new();
        for subproblem in &self.subproblems {
            let nodes = subproblem.best_nodes(&self.scenario);
            planned.plan.nodes.extend(nodes.kept);
            new_nodes.extend(nodes.new);
        }
        new_nodes.sort_by_key(|node| node.type_index);
        for same_type in new_nodes.chunk_by_mut(|a, b| a.type_index == b.type_index) {
            name_and_add_nodes(&mut planned, same_type);
        }
        planned.plan.nodes.sort_by_key(|node| node.type_index);
        planned
    }
}

/// Moves nodes of one type into the plan. Each becomes one of today's nodes, if an unused one has
/// the CPU and RAM for it, and otherwise gets a new name.
fn name_and_add_nodes(scenario: &mut Scenario, nodes: &mut [PlanNode]) {
    let type_index = nodes[0].type_index;
    let node_type = scenario.plan.types[type_index].clone();
    let mut unused_nodes = VecDeque::from(scenario.dropped_nodes(type_index));
    let mut new_names = scenario.new_node_names(type_index);
    for mut node in nodes.iter_mut().map(std::mem::take) {
        let requests = host_requests(&node, &node_type, &scenario.workloads);
        let reusable = unused_nodes
            .iter()
            .position(|unused| requests.fits_in(node_type.host_capacity(unused.non_gpu_pods)));
        match reusable.and_then(|index| unused_nodes.remove(index)) {
            Some(existing) => {
                node.name = existing.name.clone();
                node.non_gpu_pods = existing.non_gpu_pods;
            }
            None => node.name = new_names.next().unwrap_or_default(),
        }
        scenario.plan.nodes.push(Arc::new(node));
    }
}
