//! The search within one set of node types: first for the least cost, then for the fewest restarts at that cost.

use std::sync::Arc;

use super::SearchEffort;
use super::hunt::Hunt;
use super::pack::Packing;
use super::problem::Problem;
use crate::scenario::{MigStrategy, PlanFleet, PlanNode, Scenario};
use crate::settle::{replicas, settle_unpinned};

/// Each try at keeping some of today's nodes is a small search of its own.
const KEEPING_TRIES: usize = 40;
const KEEPING_EFFORT: u64 = 10_000_000;

pub struct Part {
    kinds: Vec<usize>,
    pinned: PlanFleet,
    hunt: Hunt,
    effort: SearchEffort,
    /// Today's nodes that stay as they are, and the others that go with them.
    kept: Option<(PlanFleet, Vec<PlanNode>)>,
    /// Sets of today's nodes that are still to be tried, the next one last. `None` while the cost is sought.
    to_try: Option<Vec<Vec<Arc<PlanNode>>>>,
    tries: usize,
}

impl Part {
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        kinds: Vec<usize>,
        left: &[u64],
        effort: SearchEffort,
    ) -> Part {
        let own = scenario
            .plan
            .nodes
            .iter()
            .filter(|node| node.is_pinned && kinds.contains(&node.type_index));
        let pinned =
            PlanFleet { types: scenario.plan.types.clone(), nodes: own.cloned().collect() };
        let hunt = Hunt::new(Problem::new(scenario, strategy, &kinds, &pinned, left), None);
        Part { kinds, pinned, hunt, effort, kept: None, to_try: None, tries: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.to_try.as_ref().is_some_and(|sets| sets.is_empty() || self.tries >= KEEPING_TRIES)
    }

    /// Does about so much work, and has a plan afterwards.
    pub fn advance(&mut self, scenario: &Scenario, strategy: MigStrategy, effort: u64) {
        if self.to_try.is_some() {
            return self.try_keeping(scenario, strategy);
        }
        let until = self.hunt.effort() + effort;
        while !self.hunt.is_spent(self.effort) && self.hunt.effort() < until {
            self.hunt.take_turn();
        }
        self.hunt.settle_for_any();
        if self.hunt.is_spent(self.effort) {
            self.to_try = Some(
                Some(self.candidates(scenario, strategy))
                    .into_iter()
                    .filter(|nodes| self.effort.avoids_restarts && !nodes.is_empty())
                    .collect(),
            );
        }
    }

    /// Today's nodes that the strategy allows, those with the most pods that still fit first.
    fn candidates(&self, scenario: &Scenario, strategy: MigStrategy) -> Vec<Arc<PlanNode>> {
        let is_candidate = |node: &&Arc<PlanNode>| {
            let then = &scenario.today.types[node.type_index];
            let now = &scenario.plan.types[node.type_index];
            self.kinds.contains(&node.type_index)
                && (then.geometry, then.gpus) == (now.geometry, now.gpus)
                && node.sharing.is_none()
                && !node.is_cordoned
                && node.strategy <= strategy
                && !node.is_empty()
                && self.pinned.nodes.iter().all(|pinned| pinned.name != node.name)
        };
        let mut nodes: Vec<Arc<PlanNode>> =
            scenario.today.nodes.iter().filter(is_candidate).cloned().collect();
        nodes.sort_by_cached_key(|node| {
            let kind = &scenario.plan.types[node.type_index];
            let pods = replicas(0, node, kind, &scenario.workloads).into_iter();
            std::cmp::Reverse(
                pods.filter(|&(workload, seat)| {
                    kind.demand_served(&scenario.workloads[workload], seat.size).is_some()
                })
                .count(),
            )
        });
        nodes
    }

    /// Keeps the next set of nodes if the rest can then be had at no more cost. Otherwise tries its halves.
    fn try_keeping(&mut self, scenario: &Scenario, strategy: MigStrategy) {
        let (Some(sets), Some(best)) = (&mut self.to_try, &self.hunt.best) else { return };
        let Some(mut nodes) = sets.pop() else { return };
        self.tries += 1;
        let mut kept = self.kept.as_ref().map_or(&self.pinned, |(kept, _)| kept).clone();
        kept.nodes.extend(nodes.iter().cloned());
        // The settled fleet only tells what is left. Replicas move in at the end, so that none takes another's seat.
        let left = settle_unpinned(&mut kept.clone(), &scenario.workloads, scenario.allowed_moves);
        let before = self.pinned.node_counts(kept.types.len());
        let after = kept.node_counts(kept.types.len());
        let added = |kind: usize| u64::from(after[kind] - before[kind]);
        let offers = &self.hunt.problem.offers;
        let is_allowed = self.kinds.iter().all(|&kind| {
            offers
                .iter()
                .find(|offer| offer.kind == kind)
                .map_or(Some(0), |offer| offer.most)
                .is_none_or(|most| added(kind) <= most)
        });
        let spent: u64 = offers.iter().map(|offer| offer.cost(added(offer.kind))).sum();
        let rest = best.cost.checked_sub(spent).filter(|_| is_allowed).and_then(|budget| {
            let problem = Problem::new(scenario, strategy, &self.kinds, &kept, &left);
            let is_lost = |need: &super::problem::Need| {
                left[need.workload] > 0
                    && problem
                        .needs
                        .binary_search_by_key(&need.workload, |own| own.workload)
                        .is_err()
            };
            let lost: u64 = self
                .hunt
                .problem
                .needs
                .iter()
                .filter(|need| is_lost(need))
                .map(|need| left[need.workload])
                .sum();
            let spare = best.unplaced.checked_sub(lost)?;
            let step = problem.cost_step();
            let to_beat =
                (budget / step * step + step).checked_add(spare.checked_mul(problem.penalty)?)?;
            let mut hunt = Hunt::new(problem, Some(to_beat));
            let will_do = |packing: &Packing| packing.cost <= budget && packing.unplaced <= spare;
            while !hunt.best.as_ref().is_some_and(will_do)
                && !hunt.is_exhausted()
                && hunt.effort() < KEEPING_EFFORT
            {
                hunt.take_turn();
            }
            hunt.settle_for_any();
            Some(hunt.best.filter(will_do)?.nodes(&hunt.problem, &scenario.workloads))
        });
        match rest {
            Some(rest) => self.kept = Some((kept, rest)),
            None if nodes.len() > 1 => sets.extend([nodes.split_off(nodes.len() / 2), nodes]),
            None => {}
        }
    }

    /// The nodes that stay as they are, and those that are laid out anew.
    pub fn nodes(&self, scenario: &Scenario) -> (Vec<Arc<PlanNode>>, Vec<PlanNode>) {
        let Some((mut kept, rest)) = self.kept.clone() else {
            let nodes = self
                .hunt
                .best
                .as_ref()
                .map(|best| best.nodes(&self.hunt.problem, &scenario.workloads));
            return (self.pinned.nodes.clone(), nodes.unwrap_or_default());
        };
        settle_unpinned(&mut kept, &scenario.workloads, scenario.allowed_moves);
        kept.nodes.retain(|node| node.is_pinned || !node.is_empty());
        (kept.nodes, rest)
    }

    /// By how many millionths an hour a plan might still be cheaper. `None` if it is proven that none is.
    pub fn gap(&self) -> Option<u64> {
        let best = self.hunt.best.as_ref().filter(|_| !self.hunt.problem.needs.is_empty())?;
        let problem = &self.hunt.problem;
        let gap = problem.score(best.cost, best.unplaced) as f64 - self.hunt.lower_bound()?;
        Some(gap.min(best.cost as f64) as u64)
    }
}
