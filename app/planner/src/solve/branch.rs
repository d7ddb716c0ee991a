//! Branch and bound over an integer program. It decides the numbers of nodes first, since only
//! they cost anything.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::simplex::{Interval, LpResult, Program, Rank, Simplex};

/// A value this close to a whole number counts as one.
const INTEGER_TOLERANCE: f64 = 1e-5;
/// Bounds that differ by less may differ only by rounding errors.
const NOISE: f64 = 1e-4;

// The two queues of open branches.
const FLEET_QUEUE: usize = 0;
const WITHIN_FLEET_QUEUE: usize = 1;

/// A part of the search space.
struct Branch {
    /// Nothing in it costs less.
    bound: f64,
    /// The columns whose ranges were narrowed on the way here. Later entries override earlier ones.
    narrowed: Vec<(usize, Interval)>,
}

/// The greatest is the one to search next: the lowest bound, and among equals the deepest.
impl Ord for Branch {
    fn cmp(&self, other: &Branch) -> Ordering {
        other.bound.total_cmp(&self.bound).then(self.narrowed.len().cmp(&other.narrowed.len()))
    }
}

impl PartialOrd for Branch {
    fn partial_cmp(&self, other: &Branch) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Branch {
    fn eq(&self, other: &Branch) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Branch {}

/// Which side of a split the search follows first.
#[derive(Clone, Copy)]
enum Side {
    Below,
    AtOrAbove,
}

/// The state of the search of one program.
pub struct BranchAndBound {
    simplex: Simplex,
    /// Branches on the numbers of nodes, and branches within one fleet. The queues take turns, so
    /// that one hard fleet cannot hold up the rest.
    queues: [BinaryHeap<Branch>; 2],
    last_queue: usize,
    /// Every cost is a multiple of this.
    cost_step: f64,
    /// The cost to beat.
    pub best_cost: f64,
    /// The least bound of the branches that were given up without a proof.
    least_abandoned: f64,
}

impl BranchAndBound {
    pub fn new(program: Program, cost_step: f64, best_cost: f64) -> BranchAndBound {
        let root = Branch { bound: 0.0, narrowed: Vec::new() };
        BranchAndBound {
            simplex: Simplex::new(program),
            queues: [[root].into(), BinaryHeap::new()],
            last_queue: WITHIN_FLEET_QUEUE,
            cost_step,
            best_cost,
            least_abandoned: f64::INFINITY,
        }
    }

    pub fn effort(&self) -> u64 {
        self.simplex.effort
    }

    /// A branch whose bound is above this cannot beat the best cost.
    fn cutoff(&self) -> f64 {
        self.best_cost - self.cost_step + (self.cost_step / 2.0).min(1e-6)
    }

    /// Makes bounds equal that differ only by noise, so that among them the search goes deep.
    fn rounded_bound(&self, bound: f64) -> f64 {
        if self.cost_step >= NOISE {
            (bound / self.cost_step - 1e-6).ceil() * self.cost_step
        } else {
            (bound / NOISE).floor() * NOISE
        }
    }

    fn least_open_bound(&self) -> f64 {
        let heads = self.queues.iter().filter_map(BinaryHeap::peek);
        heads.map(|branch| branch.bound).fold(f64::INFINITY, f64::min)
    }

    /// Whether no open branch can beat the best cost.
    pub fn is_exhausted(&self) -> bool {
        let bound = self.least_open_bound();
        bound == f64::INFINITY || bound > self.cutoff()
    }

    /// Nothing costs less. `None` once it is proven that nothing beats the best cost.
    pub fn lower_bound(&self) -> Option<f64> {
        let bound = self.least_open_bound().min(self.least_abandoned);
        (bound <= self.cutoff()).then_some(bound)
    }

    /// Follows the next branch down to a solution in whole numbers, or until it cannot beat the
    /// best cost. `real_cost` is given the solution, and returns its cost on individual nodes.
    pub fn dive(&mut self, mut real_cost: impl FnMut(&[f64]) -> f64) {
        let Some(mut branch) = self.next_branch() else { return };
        self.simplex.set_column_bounds(&branch.narrowed);
        let columns = &self.simplex.program.columns;
        let priced_columns: Vec<usize> =
            (0..columns.len()).filter(|&column| columns[column].cost > 0.0).collect();
        loop {
            match self.simplex.solve(self.cutoff()) {
                LpResult::Pruned => return,
                LpResult::Unknown => {
                    self.abandon(&branch);
                    return;
                }
                LpResult::Solved(bound) => {
                    branch.bound = branch.bound.max(self.rounded_bound(bound))
                }
            }
            let fractional = self.column_to_branch_on();
            if fractional.is_none_or(|column| self.rank(column) != Rank::Nodes) {
                self.exclude_smaller_fleets(&mut branch, &priced_columns);
            }
            if branch.bound > self.cutoff() {
                return;
            }
            let Some(column) = fractional else { break };
            let value = self.simplex.values[column];
            let rounds_up = self.rank(column) == Rank::Nodes || value.fract() >= 0.5;
            let side = if rounds_up { Side::AtOrAbove } else { Side::Below };
            self.split(&mut branch, column, value.ceil(), side);
        }
        let values: Vec<f64> = self.simplex.values.iter().map(|value| value.round()).collect();
        self.best_cost = self.best_cost.min(real_cost(&values));
        if branch.bound <= self.cutoff() {
            // It did not pack. That proves nothing, but a larger fleet may pack.
            self.abandon(&branch);
            for &column in &priced_columns {
                self.split(&mut branch, column, values[column] + 1.0, Side::Below);
            }
        }
    }

    fn rank(&self, column: usize) -> Rank {
        self.simplex.program.columns[column].rank
    }

    fn next_branch(&mut self) -> Option<Branch> {
        for queue in [1 - self.last_queue, self.last_queue] {
            if self.queues[queue].peek().is_some_and(|branch| branch.bound <= self.cutoff()) {
                self.last_queue = queue;
                return self.queues[queue].pop();
            }
        }
        None
    }

    fn abandon(&mut self, branch: &Branch) {
        self.least_abandoned = self.least_abandoned.min(branch.bound);
    }

    /// Once the numbers of nodes are whole, leaving smaller fleets to other branches makes this
    /// fleet's cost an exact bound, whatever the noise.
    fn exclude_smaller_fleets(&mut self, branch: &mut Branch, priced_columns: &[usize]) {
        let mut cost = 0.0;
        for &column in priced_columns {
            let floor = (self.simplex.values[column] + INTEGER_TOLERANCE).floor();
            self.split(branch, column, floor, Side::AtOrAbove);
            cost += self.simplex.program.columns[column].cost * floor;
        }
        branch.bound = branch.bound.max(cost);
    }

    /// Of the fractional columns of the lowest rank, the heaviest and most fractional.
    fn column_to_branch_on(&self) -> Option<usize> {
        let columns = self.simplex.program.columns.iter().zip(&self.simplex.values).enumerate();
        let fractional = columns.filter_map(|(index, (column, value))| {
            let distance = (value - value.round()).abs();
            let order = -column.weight * (distance + 0.2);
            (distance > INTEGER_TOLERANCE).then_some((column.rank, order, index))
        });
        let (.., index) = fractional.min_by(|(rank, order, _), (other_rank, other_order, _)| {
            rank.cmp(other_rank).then(order.total_cmp(other_order))
        })?;
        Some(index)
    }

    /// Narrows a column to one side of `threshold`, and queues the other side as a new branch.
    fn split(&mut self, branch: &mut Branch, column: usize, threshold: f64, side: Side) {
        let range = self.simplex.bounds[column];
        let below = Interval { max: threshold - 1.0, ..range };
        let above = Interval { min: threshold, ..range };
        let (followed, queued) = match side {
            Side::Below => (below, above),
            Side::AtOrAbove => (above, below),
        };
        if queued.min <= queued.max {
            let narrowed = [&branch.narrowed[..], &[(column, queued)]].concat();
            self.simplex.effort += 8 * narrowed.len() as u64;
            let queue =
                if self.rank(column) == Rank::Nodes { FLEET_QUEUE } else { WITHIN_FLEET_QUEUE };
            self.queues[queue].push(Branch { bound: branch.bound, narrowed });
            branch.narrowed.push((column, followed));
            self.simplex.bounds[column] = followed;
        }
    }
}
