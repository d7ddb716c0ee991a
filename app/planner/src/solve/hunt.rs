//! The search for the cheapest packing of one problem.
//!
//! The integer program alone settles most problems at once. Where its first try does not, it takes turns with a
//! program of whole covers if there are rates, and with the filling of single nodes if CPU or RAM can run out.

use super::SearchEffort;
use super::branch::Tree;
use super::covers::Covers;
use super::fill::Filler;
use super::model::{Model, Rates, can_run_out};
use super::pack::{self, Packing};
use super::problem::{HOST, Problem};
use super::simplex::{Program, Simplex, Verdict};

/// A larger tableau would take too long a step. Such a problem gets its bound from prices alone.
const CELLS_MAX: usize = 4_000_000;
const COVERING_CELLS_MAX: usize = 1_000_000;
const COVERING_ROUNDS: usize = 8;
/// Filling gets this many times the effort of the program.
const FILLING_SHARE: u64 = 8;

/// A program, and the search of it.
struct Branching {
    model: Model,
    tree: Tree,
}

impl Branching {
    fn new(
        problem: &Problem,
        (model, program): (Model, Program),
        to_beat: f64,
    ) -> Option<Branching> {
        let step = problem.cost_step() as f64 / model.unit;
        (program.cells() <= CELLS_MAX)
            .then(|| Branching { tree: Tree::new(program, step, to_beat / model.unit), model })
    }
}

pub struct Hunt {
    pub problem: Problem,
    pub best: Option<Packing>,
    /// The score to beat.
    to_beat: f64,
    /// Its bound holds for every plan.
    exact: Option<Branching>,
    /// It knows only some covers, so it finds plans and proves nothing.
    covering: Option<Branching>,
    filler: Option<Filler>,
    turns: u64,
    other_effort: u64,
    /// The effort at which the best was found.
    improved_at: u64,
}

impl Hunt {
    /// It looks only for scores below `to_beat`.
    pub fn new(problem: Problem, to_beat: Option<u64>) -> Hunt {
        let to_beat = to_beat.map_or(f64::INFINITY, |score| score as f64);
        let model = (!problem.needs.is_empty()).then(|| Model::new(&problem, Rates::Summed(&[])));
        let exact = model.and_then(|model| Branching::new(&problem, model, to_beat));
        let best = None;
        let covering = None;
        let filler = None;
        Hunt {
            problem,
            best,
            to_beat,
            exact,
            covering,
            filler,
            turns: 0,
            other_effort: 0,
            improved_at: 0,
        }
    }

    pub fn effort(&self) -> u64 {
        self.program_effort() + self.filler.as_ref().map_or(0, Filler::effort)
    }

    fn program_effort(&self) -> u64 {
        self.other_effort
            + self.exact.iter().chain(&self.covering).map(|own| own.tree.effort()).sum::<u64>()
    }

    /// No plan has a lower score. `None` once it is proven that none beats the best.
    pub fn lower_bound(&self) -> Option<f64> {
        let of_tree = match &self.exact {
            Some(Branching { model, tree }) => tree.lower_bound()? * model.unit,
            None => 0.0,
        };
        let bound = of_tree.max(self.filler.as_ref().map_or(0.0, |filler| filler.bound));
        let step = self.problem.cost_step() as f64;
        Some((bound / step - 1e-3).ceil() * step).filter(|&bound| bound < self.to_beat)
    }

    /// Whether more effort could find nothing.
    pub fn is_exhausted(&self) -> bool {
        let has_work = self.turns < 2
            || self.filler.is_some()
            || self.exact.iter().any(|own| !own.tree.is_exhausted());
        self.turns > 0 && (self.lower_bound().is_none() || !has_work)
    }

    /// Most of the effort goes only to a search that is far from its bound, or is still finding better plans.
    pub fn is_spent(&self, effort: SearchEffort) -> bool {
        let is_filling =
            self.turns < 2 || self.filler.as_ref().is_some_and(|filler| !filler.has_plan());
        // Without filling, a small gap is mostly that of the bound, and more effort seldom closes it.
        let near = if self.filler.is_some() { 1.01 } else { 1.05 };
        let is_far = self.lower_bound().is_some_and(|bound| self.to_beat > bound * near);
        let allowed =
            (3 * self.improved_at).clamp(effort.steps / if is_far { 1 } else { 5 }, effort.steps);
        self.is_exhausted() || (self.effort() >= allowed && !is_filling)
    }

    pub fn take_turn(&mut self) {
        self.turns += 1;
        if self.turns == 2 {
            self.call_for_help();
        }
        let has_branches = self.exact.iter().any(|own| !own.tree.is_exhausted());
        let share = if has_branches { FILLING_SHARE * self.program_effort() } else { u64::MAX };
        if let Some(filler) =
            self.filler.as_mut().filter(|filler| !filler.has_plan() || filler.effort() < share)
        {
            if filler.step(&self.problem) && (filler.score(&self.problem) as f64) < self.to_beat {
                let packing = filler.packing(&self.problem);
                self.offer(packing);
            }
            return;
        }
        let exact_effort = self.exact.as_ref().map_or(0, |own| own.tree.effort());
        let covering = self.covering.as_mut().filter(|own| !own.tree.is_exhausted());
        let covering = covering.filter(|own| own.tree.effort() <= 2 * exact_effort);
        let mut found = None;
        if let Some(Branching { model, tree }) = covering.or(self.exact.as_mut()) {
            tree.plunge(|values| {
                let (nodes, items) = model.read(&self.problem, values);
                let packing = found.insert(pack::pack(&self.problem, &nodes, items));
                self.problem.score(packing.cost, packing.unplaced) as f64 / model.unit
            });
        }
        if let Some(packing) = found {
            self.offer(packing);
        }
    }

    /// Makes sure that there is some plan.
    pub fn settle_for_any(&mut self) {
        if self.best.is_none() {
            self.offer(pack::greedy(&self.problem));
        }
    }

    fn offer(&mut self, packing: Packing) {
        self.other_effort += packing.effort;
        let score = |packing: &Packing| self.problem.score(packing.cost, packing.unplaced);
        if self.best.as_ref().is_none_or(|best| score(&packing) < score(best)) {
            self.to_beat = self.to_beat.min(score(&packing) as f64);
            for Branching { model, tree } in self.exact.iter_mut().chain(&mut self.covering) {
                tree.best = tree.best.min(self.to_beat / model.unit);
            }
            (self.best, self.improved_at) = (Some(packing), self.effort());
        }
    }

    fn call_for_help(&mut self) {
        self.settle_for_any();
        if self.exact.is_some() && self.problem.needs.iter().any(|need| need.has_rate) {
            self.find_covers();
        }
        if self.exact.is_none() || (0..HOST).any(|dimension| can_run_out(&self.problem, dimension))
        {
            self.filler =
                self.best.as_ref().map(|best| Filler::new(&self.problem, best.items.clone()));
        }
    }

    /// Column generation: each round adds the covers that are cheapest at the last program's prices.
    fn find_covers(&mut self) {
        let problem = &self.problem;
        let mut covers = vec![Covers::default(); problem.needs.len()];
        let (mut model, mut program) = Model::new(problem, Rates::Summed(&[]));
        for _ in 0..COVERING_ROUNDS {
            if program.cells() > COVERING_CELLS_MAX {
                break;
            }
            let mut simplex = Simplex::new(program);
            let is_solved = matches!(simplex.solve(f64::INFINITY), Verdict::Solved(_));
            let mut has_news = false;
            for (need, tiers) in model.tiers(problem, &simplex).into_iter().filter(|_| is_solved) {
                let (is_new, effort) = covers[need].extend(&tiers, problem.needs[need].amount);
                has_news |= is_new;
                self.other_effort += effort;
            }
            self.other_effort += simplex.effort;
            (model, program) = Model::new(problem, Rates::Covered(&covers));
            if !has_news {
                break;
            }
        }
        if covers.iter().any(|own| !own.known.is_empty()) {
            self.covering =
                Branching::new(problem, Model::new(problem, Rates::Covered(&covers)), self.to_beat);
            self.exact =
                Branching::new(problem, Model::new(problem, Rates::Summed(&covers)), self.to_beat);
        }
    }
}
