//! The search within one independent set of node types: first for the least cost, and then for the
//! fewest restarts at that cost.

use std::cmp::Reverse;
use std::sync::Arc;

use super::cost_search::CostSearch;
use super::effort::SearchEffort;
use super::packing::Packing;
use super::problem::{Demand, Problem};
use crate::placement::{place_on_unpinned_nodes, placed_replicas};
use crate::scenario::{MigStrategy, PlanFleet, PlanNode, Scenario};

// Each attempt at keeping some of today's nodes is a small search of its own.
const KEEPING_ATTEMPTS_MAX: usize = 40;
const STEPS_PER_KEEPING_ATTEMPT: u64 = 10_000_000;

/// The part of a search that concerns one independent set of node types.
pub struct Subproblem {
    types: Vec<usize>,
    pinned: PlanFleet,
    search: CostSearch,
    effort: SearchEffort,
    /// The sets of today's nodes that it will still try to keep, the next one last.
    /// `None` while the search for the least cost goes on.
    sets_to_keep: Option<Vec<Vec<Arc<PlanNode>>>>,
    keeping_attempts: usize,
    plan_with_kept_nodes: Option<PlanWithKeptNodes>,
}

/// A plan that costs no more than the cheapest one found, and leaves some of today's nodes alone.
struct PlanWithKeptNodes {
    /// Includes the pinned nodes.
    kept: PlanFleet,
    new: Vec<PlanNode>,
}

/// The nodes of a subproblem's best plan.
pub struct SolvedNodes {
    /// These stay as they are today.
    pub kept: Vec<Arc<PlanNode>>,
    /// These have a new layout, and no name yet.
    pub new: Vec<PlanNode>,
}

impl Subproblem {
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        types: Vec<usize>,
        unserved: &[u64],
        effort: SearchEffort,
    ) -> Subproblem {
        let pinned_nodes = scenario
            .plan
            .nodes
            .iter()
            .filter(|node| node.is_pinned && types.contains(&node.type_index))
            .cloned()
            .collect();
        let pinned = PlanFleet { types: scenario.plan.types.clone(), nodes: pinned_nodes };
        let problem = Problem::new(scenario, strategy, &types, &pinned, unserved);
        Subproblem {
            types,
            pinned,
            search: CostSearch::new(problem, None),
            effort,
            sets_to_keep: None,
            keeping_attempts: 0,
            plan_with_kept_nodes: None,
        }
    }

    pub fn is_done(&self) -> bool {
        let Some(sets) = &self.sets_to_keep else { return false };
        sets.is_empty() || self.keeping_attempts >= KEEPING_ATTEMPTS_MAX
    }

    /// Does about so many steps of work. There is always a plan afterwards.
    pub fn advance(&mut self, scenario: &Scenario, strategy: MigStrategy, steps: u64) {
        if self.sets_to_keep.is_some() {
            self.try_keeping_next_set(scenario, strategy);
            return;
        }
        let pause_at = self.search.effort() + steps;
        while !self.search.should_stop(self.effort) && self.search.effort() < pause_at {
            self.search.take_turn();
        }
        self.search.ensure_plan();
        if self.search.should_stop(self.effort) {
            let nodes = self.nodes_worth_keeping(scenario, strategy);
            let tries_keeping = self.effort.avoids_restarts && !nodes.is_empty();
            self.sets_to_keep = Some(if tries_keeping { vec![nodes] } else { Vec::new() });
        }
    }

    /// Today's nodes that the strategy allows, those with the most pods that still fit first.
    fn nodes_worth_keeping(
        &self,
        scenario: &Scenario,
        strategy: MigStrategy,
    ) -> Vec<Arc<PlanNode>> {
        let mut nodes = scenario.today.nodes.clone();
        nodes.retain(|node| {
            self.types.contains(&node.type_index)
                && scenario.has_same_hardware_as_today(node.type_index)
                && node.sharing.is_none()
                && !node.is_cordoned
                && node.strategy <= strategy
                && !node.is_empty()
                && self.pinned.nodes.iter().all(|pinned| pinned.name != node.name)
        });
        nodes.sort_by_cached_key(|node| Reverse(replicas_that_still_fit(scenario, node)));
        nodes
    }

    /// Keeps the next set of nodes if the plan then costs no more. Otherwise queues its halves.
    fn try_keeping_next_set(&mut self, scenario: &Scenario, strategy: MigStrategy) {
        let Some(mut nodes) = self.sets_to_keep.as_mut().and_then(Vec::pop) else { return };
        self.keeping_attempts += 1;
        let mut kept = match &self.plan_with_kept_nodes {
            Some(plan) => plan.kept.clone(),
            None => self.pinned.clone(),
        };
        kept.nodes.extend(nodes.iter().cloned());
        if let Some(new) = self.solve_beside(&kept, scenario, strategy) {
            self.plan_with_kept_nodes = Some(PlanWithKeptNodes { kept, new });
        } else if nodes.len() > 1 {
            let second_half = nodes.split_off(nodes.len() / 2);
            self.sets_to_keep.get_or_insert_default().extend([second_half, nodes]);
        }
    }

    /// The further nodes that make `kept` a plan as good as the best. `None` if none are found.
    fn solve_beside(
        &self,
        kept: &PlanFleet,
        scenario: &Scenario,
        strategy: MigStrategy,
    ) -> Option<Vec<PlanNode>> {
        let best = self.search.best.as_ref()?;
        let budget = best.cost.checked_sub(self.cost_of_keeping(kept)?)?;
        // Placing on a copy only tells what is unserved. Replicas really move in at the end, so
        // that none takes the device of a replica whose node is kept later.
        let unserved =
            place_on_unpinned_nodes(&mut kept.clone(), &scenario.workloads, scenario.allowed_moves);
        let problem = Problem::new(scenario, strategy, &self.types, kept, &unserved);

        // A workload whose node types are used up is not in the new problem, but stays unplaced.
        let left_out: u64 = self
            .search
            .problem
            .demands
            .iter()
            .filter(|demand| !has_workload(&problem.demands, demand.workload))
            .map(|demand| unserved[demand.workload])
            .sum();
        let max_unplaced = best.unplaced.checked_sub(left_out)?;
        let cost_step = problem.cost_step();
        let cost_to_beat = budget / cost_step * cost_step + cost_step;
        let score_to_beat = cost_to_beat.checked_add(max_unplaced.checked_mul(problem.penalty)?)?;

        let mut search = CostSearch::new(problem, Some(score_to_beat));
        let is_as_good = |found: &Packing| found.cost <= budget && found.unplaced <= max_unplaced;
        while !search.best.as_ref().is_some_and(is_as_good)
            && !search.is_exhausted()
            && search.effort() < STEPS_PER_KEEPING_ATTEMPT
        {
            search.take_turn();
        }
        search.ensure_plan();
        let packing = search.best.filter(is_as_good)?;
        Some(packing.to_plan_nodes(&search.problem, &scenario.workloads))
    }

    /// The cost of the kept nodes that are not pinned. `None` if they exceed a type's limit.
    fn cost_of_keeping(&self, kept: &PlanFleet) -> Option<u64> {
        let pinned_counts = self.pinned.node_counts(kept.types.len());
        let kept_counts = kept.node_counts(kept.types.len());
        let offers = &self.search.problem.offers;
        let mut cost = 0;
        for &type_index in &self.types {
            let nodes = u64::from(kept_counts[type_index] - pinned_counts[type_index]);
            if nodes == 0 {
                continue;
            }
            let offer = offers.iter().find(|offer| offer.type_index == type_index)?;
            if offer.max_nodes.is_some_and(|limit| nodes > limit) {
                return None;
            }
            cost += offer.cost(nodes);
        }
        Some(cost)
    }

    pub fn best_nodes(&self, scenario: &Scenario) -> SolvedNodes {
        let Some(plan) = &self.plan_with_kept_nodes else {
            let new = match &self.search.best {
                Some(best) => best.to_plan_nodes(&self.search.problem, &scenario.workloads),
                None => Vec::new(),
            };
            return SolvedNodes { kept: self.pinned.nodes.clone(), new };
        };
        let mut kept = plan.kept.clone();
        place_on_unpinned_nodes(&mut kept, &scenario.workloads, scenario.allowed_moves);
        kept.nodes.retain(|node| node.is_pinned || !node.is_empty());
        SolvedNodes { kept: kept.nodes, new: plan.new.clone() }
    }

    /// By how many millionths an hour a plan might still be cheaper. `None` if provably none is.
    pub fn gap(&self) -> Option<u64> {
        let problem = &self.search.problem;
        if problem.demands.is_empty() {
            return None;
        }
        let best = self.search.best.as_ref()?;
        let gap = best.score(problem) as f64 - self.search.lower_bound()?;
        Some(gap.min(best.cost as f64) as u64)
    }
}

fn has_workload(demands: &[Demand], workload: usize) -> bool {
    demands.binary_search_by_key(&workload, |demand| demand.workload).is_ok()
}

/// How many of the replicas on one of today's nodes fit their devices with their planned needs.
fn replicas_that_still_fit(scenario: &Scenario, node: &PlanNode) -> usize {
    let node_type = &scenario.plan.types[node.type_index];
    placed_replicas(0, node, node_type, &scenario.workloads)
        .into_iter()
        .filter(|replica| node_type.fits(&scenario.workloads[replica.workload], replica.slot.size))
        .count()
}
