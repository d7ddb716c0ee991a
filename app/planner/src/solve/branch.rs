//! Branch and bound that settles the numbers of nodes first, since only they cost anything.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::simplex::{Program, Simplex, Verdict};

const WHOLE_WITHIN: f64 = 1e-5;
const NOISE: f64 = 1e-4;

/// A part of the search that is still to do.
struct Open {
    bound: f64,
    narrowed: Vec<(usize, [f64; 2])>,
}

/// The lowest bound is the greatest, and among equals the deepest.
impl Ord for Open {
    fn cmp(&self, other: &Open) -> Ordering {
        other.bound.total_cmp(&self.bound).then(self.narrowed.len().cmp(&other.narrowed.len()))
    }
}

impl PartialOrd for Open {
    fn partial_cmp(&self, other: &Open) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Open {
    fn eq(&self, other: &Open) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Open {}

pub struct Tree {
    simplex: Simplex,
    /// Choices of fleet, and choices within one. They take turns, so that one hard fleet cannot hold up the rest.
    open: [BinaryHeap<Open>; 2],
    turn: usize,
    /// Every cost is a multiple of this.
    step: f64,
    /// The cost to beat.
    pub best: f64,
    /// The least cost in the parts that were given up undecided.
    undecided: f64,
}

impl Tree {
    pub fn new(program: Program, step: f64, best: f64) -> Tree {
        let root = Open { bound: 0.0, narrowed: Vec::new() };
        Tree {
            simplex: Simplex::new(program),
            open: [[root].into(), BinaryHeap::new()],
            turn: 1,
            step,
            best,
            undecided: f64::INFINITY,
        }
    }

    pub fn effort(&self) -> u64 {
        self.simplex.effort
    }

    fn cutoff(&self) -> f64 {
        self.best - self.step + (self.step / 2.0).min(1e-6)
    }

    /// Bounds that differ only by noise are made equal, so that among them the search goes deep.
    fn coarse(&self, bound: f64) -> f64 {
        if self.step >= NOISE {
            (bound / self.step - 1e-6).ceil() * self.step
        } else {
            (bound / NOISE).floor() * NOISE
        }
    }

    fn least_open(&self) -> f64 {
        self.open.iter().filter_map(|open| Some(open.peek()?.bound)).fold(f64::INFINITY, f64::min)
    }

    pub fn is_exhausted(&self) -> bool {
        self.least_open() == f64::INFINITY || self.least_open() > self.cutoff()
    }

    /// Nothing costs less. `None` once it is proven that nothing beats the best.
    pub fn lower_bound(&self) -> Option<f64> {
        Some(self.least_open().min(self.undecided)).filter(|&bound| bound <= self.cutoff())
    }

    /// Follows one path down to its end. `realise` is given whole numbers, and returns what they really cost.
    pub fn plunge(&mut self, mut realise: impl FnMut(&[f64]) -> f64) {
        let is_worthy =
            |turn: &usize| self.open[*turn].peek().is_some_and(|open| open.bound <= self.cutoff());
        let Some(turn) = [1 - self.turn, self.turn].into_iter().find(is_worthy) else { return };
        let Some(mut here) = self.open[turn].pop() else { return };
        self.turn = turn;
        let Simplex { program, bounds, .. } = &mut self.simplex;
        for (bounds, column) in bounds.iter_mut().zip(&program.columns) {
            *bounds = [0.0, column.most];
        }
        for &(column, narrowed) in here.narrowed.iter() {
            bounds[column] = narrowed;
        }
        let costed: Vec<usize> = (0..program.columns.len())
            .filter(|&column| program.columns[column].cost > 0.0)
            .collect();
        loop {
            match self.simplex.solve(self.cutoff()) {
                Verdict::Hopeless => return,
                Verdict::Unknown => return self.undecided = self.undecided.min(here.bound),
                Verdict::Solved(bound) => here.bound = here.bound.max(self.coarse(bound)),
            }
            let doubtful = self.most_in_doubt();
            if doubtful.is_none_or(|column| self.simplex.program.columns[column].rank > 0) {
                // The fleet is whole. Setting smaller ones aside makes its cost an exact bound, whatever the noise.
                let mut cost = 0.0;
                for &column in &costed {
                    let floor = (self.simplex.values[column] + WHOLE_WITHIN).floor();
                    self.split(&mut here, column, floor, true);
                    cost += self.simplex.program.columns[column].cost * floor;
                }
                here.bound = here.bound.max(cost);
            }
            if here.bound > self.cutoff() {
                return;
            }
            let Some(column) = doubtful else { break };
            let value = self.simplex.values[column];
            let goes_up = self.simplex.program.columns[column].rank == 0 || value.fract() >= 0.5;
            self.split(&mut here, column, value.ceil(), goes_up);
        }
        let values: Vec<f64> = self.simplex.values.iter().map(|value| value.round()).collect();
        self.best = self.best.min(realise(&values));
        if here.bound <= self.cutoff() {
            // It did not pack. That proves nothing, but a larger fleet may.
            self.undecided = self.undecided.min(here.bound);
            for &column in costed.iter() {
                self.split(&mut here, column, values[column] + 1.0, false);
            }
        }
    }

    fn most_in_doubt(&self) -> Option<usize> {
        let columns = self.simplex.program.columns.iter().zip(&self.simplex.values).enumerate();
        let doubts = columns.filter_map(|(index, (column, value))| {
            let doubt = (value - value.round()).abs();
            (doubt > WHOLE_WITHIN).then_some((column.rank, -column.weight * (doubt + 0.2), index))
        });
        doubts.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., index)| index)
    }

    /// Goes on with a column at `edge` or above, or else below it, and leaves the other side open.
    fn split(&mut self, here: &mut Open, column: usize, edge: f64, goes_up: bool) {
        let [least, most] = self.simplex.bounds[column];
        let sides = [[least, edge - 1.0], [edge, most]];
        let taken = sides[usize::from(goes_up)];
        let left = sides[usize::from(!goes_up)];
        if left[0] <= left[1] {
            let narrowed = [&here.narrowed[..], &[(column, left)]].concat();
            self.simplex.effort += 8 * narrowed.len() as u64;
            self.open[usize::from(self.simplex.program.columns[column].rank > 0)]
                .push(Open { bound: here.bound, narrowed });
            here.narrowed.push((column, taken));
            self.simplex.bounds[column] = taken;
        }
    }
}
