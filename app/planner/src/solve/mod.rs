//! Finds the cheapest fleet for a scenario's workloads, a little at a time, so that it can be watched and stopped.

mod branch;
mod covers;
mod fill;
mod hunt;
mod model;
mod pack;
mod part;
mod prices;
mod problem;
mod simplex;

use std::collections::VecDeque;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::PlanError;
use super::scenario::{MILLION, MigStrategy, PlanNode, Scenario};
use super::settle::host_load;
use part::Part;
use slicebook_model::units::steps_to_decimal;

/// How long to search, in steps of work that are the same on every machine, and so give the same plan.
#[derive(Clone, Copy)]
pub struct SearchEffort {
    steps: u64,
    avoids_restarts: bool,
}

impl SearchEffort {
    /// About a second at the most. Nearly every plan is proven long before.
    pub const FULL: SearchEffort = SearchEffort { steps: 3_000_000_000, avoids_restarts: true };
    /// The same search for the cost, without the one for the fewest restarts.
    pub const COST: SearchEffort = SearchEffort { avoids_restarts: false, ..SearchEffort::FULL };
    /// For a question that takes many plans, and only their costs.
    pub const BRIEF: SearchEffort = SearchEffort { steps: 500_000_000, avoids_restarts: false };
    /// The same, but it stays close to today.
    pub const BRIEF_KEEPING: SearchEffort =
        SearchEffort { avoids_restarts: true, ..SearchEffort::BRIEF };
    const STEP: u64 = 100_000_000;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Solution {
    pub strategy: MigStrategy,
    pub nodes: Vec<Arc<PlanNode>>,
    /// With every node running.
    pub hourly: Decimal,
    /// No plan that keeps the pinned nodes and places as much costs less.
    pub lower_bound: Decimal,
    pub is_optimal: bool,
    /// The search has ended.
    pub is_final: bool,
}

pub struct PlanSearch {
    scenario: Scenario,
    strategy: MigStrategy,
    parts: Vec<Part>,
}

impl PlanSearch {
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        effort: SearchEffort,
    ) -> Result<PlanSearch, PlanError> {
        let scenario = scenario.with_only_pinned();
        let left = scenario.verify_plan()?;
        let sets = problem::independent_sets(&scenario).into_iter();
        let parts =
            sets.map(|kinds| Part::new(&scenario, strategy, kinds, &left, effort)).collect();
        Ok(PlanSearch { scenario, strategy, parts })
    }

    /// Searches for a few hundredths of a second. Returns whether there is more to do.
    pub fn advance(&mut self) -> bool {
        let busy = self.parts.iter_mut().filter(|part| !part.is_done());
        for part in busy {
            part.advance(&self.scenario, self.strategy, SearchEffort::STEP);
        }
        !self.is_final()
    }

    fn is_final(&self) -> bool {
        self.parts.iter().all(Part::is_done)
    }

    /// The best plan so far, rechecked.
    pub fn best(&self) -> Result<Solution, PlanError> {
        let (kept, new): (Vec<_>, Vec<_>) =
            self.parts.iter().map(|part| part.nodes(&self.scenario)).unzip();
        let mut planned = self.scenario.clone();
        planned.plan.nodes = kept.concat();
        let mut new: Vec<PlanNode> = new.into_iter().flatten().collect();
        new.sort_by_key(|node| node.type_index);
        for alike in new.chunk_by_mut(|a, b| a.type_index == b.type_index) {
            planned.add_named(alike);
        }
        planned.plan.nodes.sort_by_key(|node| node.type_index);
        planned.verify_plan().map_err(|fault| {
            PlanError(format!(
                "the plan failed its recheck, which is a fault in Slicebook: {fault}"
            ))
        })?;
        let hourly = planned.hourly_cost_at_full_size();
        let gaps = self.parts.iter().filter_map(Part::gap).collect::<Vec<_>>();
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
}

impl Scenario {
    /// Adds nodes of one type to the plan. Each is one of today's, if one is free that has the CPU and RAM for it.
    fn add_named(&mut self, nodes: &mut [PlanNode]) {
        let kind = self.plan.types[nodes[0].type_index].clone();
        let mut dropped = VecDeque::from(self.dropped_nodes(nodes[0].type_index));
        let mut names = self.new_names(nodes[0].type_index);
        for mut node in nodes.iter_mut().map(std::mem::take) {
            let [cpu, ram] = host_load(&node, &kind, &self.workloads);
            let has_room = |real: &Arc<PlanNode>| matches!(kind.room_beside(real.non_gpu_pods), [a, b] if cpu <= a && ram <= b);
            match dropped.iter().position(has_room).and_then(|place| dropped.remove(place)) {
                Some(real) => {
                    (node.name, node.non_gpu_pods) = (real.name.clone(), real.non_gpu_pods)
                }
                None => node.name = names.next().unwrap_or_default(),
            }
            self.plan.nodes.push(Arc::new(node));
        }
    }
}

pub fn solve(
    scenario: &Scenario,
    strategy: MigStrategy,
    effort: SearchEffort,
) -> Result<Solution, PlanError> {
    let mut search = PlanSearch::new(scenario, strategy, effort)?;
    while search.advance() {}
    search.best()
}
