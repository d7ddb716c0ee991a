//! The search for the cheapest packing of one problem.
//!
//! The integer program alone solves most problems in its first turn. Where it does not, it takes
//! turns with a program of covers if there are rates, and with the node filler if CPU or RAM can
//! run out. They share the best plan.

use super::branch::BranchAndBound;
use super::covers::Covers;
use super::effort::SearchEffort;
use super::fill::NodeFiller;
use super::formulation::{Formulation, RateRows};
use super::pack;
use super::packing::Packing;
use super::problem::{HOST_DIMENSIONS, Problem};
use super::simplex::{LpResult, Simplex};

/// One step on a larger tableau would take too long. Shadow prices alone bound such a problem.
const TABLEAU_SIZE_MAX: usize = 4_000_000;
const COVERING_TABLEAU_SIZE_MAX: usize = 1_000_000;
const COVERING_ROUNDS: usize = 8;
/// The node filler gets this many times the effort of the programs.
const FILLER_EFFORT_RATIO: u64 = 8;
/// The turn in which the other methods join the integer program.
const OTHER_METHODS_TURN: u64 = 2;

/// An integer program and the search of it.
struct ProgramSearch {
    formulation: Formulation,
    tree: BranchAndBound,
}

impl ProgramSearch {
    /// `None` if the program is too large.
    fn new(problem: &Problem, rate_rows: RateRows, score_to_beat: f64) -> Option<ProgramSearch> {
        let (formulation, program) = Formulation::new(problem, rate_rows);
        if program.tableau_size() > TABLEAU_SIZE_MAX {
            return None;
        }
        let cost_step = problem.cost_step() as f64 / formulation.cost_unit;
        let tree = BranchAndBound::new(program, cost_step, score_to_beat / formulation.cost_unit);
        Some(ProgramSearch { formulation, tree })
    }

    /// Follows one branch. If that ends in a solution, returns its packing onto individual nodes.
    fn dive(&mut self, problem: &Problem) -> Option<Packing> {
        let mut found = None;
        self.tree.dive(|values| {
            let nodes = self.formulation.nodes_by_group(values);
            let replicas = self.formulation.replicas(problem, values);
            let packing = found.insert(pack::pack(problem, &nodes, replicas));
            packing.score(problem) as f64 / self.formulation.cost_unit
        });
        found
    }
}

/// Minimizes one problem's score, a turn at a time.
pub struct CostSearch {
    pub problem: Problem,
    pub best: Option<Packing>,
    score_to_beat: f64,
    /// Its bound holds for every plan.
    exact: Option<ProgramSearch>,
    /// It knows only some covers, so it finds plans and proves nothing.
    covering: Option<ProgramSearch>,
    filler: Option<NodeFiller>,
    turns: u64,
    /// The effort of packing and of finding covers.
    other_effort: u64,
    effort_at_last_improvement: u64,
}

impl CostSearch {
    /// It looks only for scores below `score_to_beat`.
    pub fn new(problem: Problem, score_to_beat: Option<u64>) -> CostSearch {
        let score_to_beat = score_to_beat.map_or(f64::INFINITY, |score| score as f64);
        let exact = if problem.demands.is_empty() {
            None
        } else {
            ProgramSearch::new(&problem, RateRows::Summed(&[]), score_to_beat)
        };
        CostSearch {
            problem,
            best: None,
            score_to_beat,
            exact,
            covering: None,
            filler: None,
            turns: 0,
            other_effort: 0,
            effort_at_last_improvement: 0,
        }
    }

    /// The steps of work so far.
    pub fn effort(&self) -> u64 {
        self.program_effort() + self.filler.as_ref().map_or(0, NodeFiller::effort)
    }

    fn program_effort(&self) -> u64 {
        let searches = self.exact.iter().chain(&self.covering);
        self.other_effort + searches.map(|search| search.tree.effort()).sum::<u64>()
    }

    /// No plan has a lower score. `None` once it is proven that none beats the best.
    pub fn lower_bound(&self) -> Option<f64> {
        let program_bound = match &self.exact {
            Some(exact) => exact.tree.lower_bound()? * exact.formulation.cost_unit,
            None => 0.0,
        };
        let filler_bound = self.filler.as_ref().map_or(0.0, |filler| filler.lower_bound);
        let cost_step = self.problem.cost_step() as f64;
        let bound = (program_bound.max(filler_bound) / cost_step - 1e-3).ceil() * cost_step;
        (bound < self.score_to_beat).then_some(bound)
    }

    fn has_open_branches(&self) -> bool {
        self.exact.as_ref().is_some_and(|exact| !exact.tree.is_exhausted())
    }

    /// Whether more effort could find nothing.
    pub fn is_exhausted(&self) -> bool {
        let has_work =
            self.turns < OTHER_METHODS_TURN || self.filler.is_some() || self.has_open_branches();
        self.turns > 0 && (self.lower_bound().is_none() || !has_work)
    }

    /// Only a search that is far from its bound, or still improving, gets all of the effort.
    pub fn should_stop(&self, limit: SearchEffort) -> bool {
        let is_starting = self.turns < OTHER_METHODS_TURN
            || self.filler.as_ref().is_some_and(|filler| !filler.has_plan());
        // Without the filler, a small gap is mostly the bound's, and more effort seldom closes it.
        let tolerance = if self.filler.is_some() { 1.01 } else { 1.05 };
        let is_far = self.lower_bound().is_some_and(|bound| self.score_to_beat > bound * tolerance);
        let least_steps = if is_far { limit.steps } else { limit.steps / 5 };
        let steps = (3 * self.effort_at_last_improvement).clamp(least_steps, limit.steps);
        self.is_exhausted() || (self.effort() >= steps && !is_starting)
    }

    /// Lets the method whose turn it is do a little work.
    pub fn take_turn(&mut self) {
        self.turns += 1;
        if self.turns == OTHER_METHODS_TURN {
            self.start_other_methods();
        }
        let found = if self.is_fillers_turn() { self.step_filler() } else { self.dive() };
        if let Some(packing) = found {
            self.keep_if_better(packing);
        }
    }

    fn is_fillers_turn(&self) -> bool {
        let Some(filler) = &self.filler else { return false };
        !filler.has_plan()
            || !self.has_open_branches()
            || filler.effort() < FILLER_EFFORT_RATIO * self.program_effort()
    }

    fn step_filler(&mut self) -> Option<Packing> {
        let filler = self.filler.as_mut()?;
        if filler.step(&self.problem) && (filler.score(&self.problem) as f64) < self.score_to_beat {
            Some(filler.packing(&self.problem))
        } else {
            None
        }
    }

    /// The covering program gets up to twice the effort of the exact one.
    fn dive(&mut self) -> Option<Packing> {
        let exact_effort = self.exact.as_ref().map_or(0, |exact| exact.tree.effort());
        if let Some(covering) = &mut self.covering
            && !covering.tree.is_exhausted()
            && covering.tree.effort() <= 2 * exact_effort
        {
            return covering.dive(&self.problem);
        }
        self.exact.as_mut()?.dive(&self.problem)
    }

    /// Falls back to a greedy plan if none has been found yet.
    pub fn ensure_plan(&mut self) {
        if self.best.is_none() {
            self.keep_if_better(pack::greedy(&self.problem));
        }
    }

    fn keep_if_better(&mut self, packing: Packing) {
        self.other_effort += packing.effort;
        let score = packing.score(&self.problem);
        if self.best.as_ref().is_some_and(|best| best.score(&self.problem) <= score) {
            return;
        }
        self.score_to_beat = self.score_to_beat.min(score as f64);
        for ProgramSearch { formulation, tree } in self.exact.iter_mut().chain(&mut self.covering) {
            tree.best_cost = tree.best_cost.min(self.score_to_beat / formulation.cost_unit);
        }
        self.best = Some(packing);
        self.effort_at_last_improvement = self.effort();
    }

    fn start_other_methods(&mut self) {
        self.ensure_plan();
        if self.exact.is_some() && self.problem.demands.iter().any(|demand| demand.has_rate) {
            self.start_covering();
        }
        let needs_filler = self.exact.is_none()
            || (0..HOST_DIMENSIONS).any(|dimension| self.problem.can_run_out(dimension));
        if needs_filler && let Some(best) = &self.best {
            self.filler = Some(NodeFiller::new(&self.problem, best.replicas.clone()));
        }
    }

    /// Starts the covering program, and restarts the exact one with the covers' price floors.
    fn start_covering(&mut self) {
        let covers = self.generate_covers();
        if covers.iter().any(|covers| !covers.known.is_empty()) {
            let to_beat = self.score_to_beat;
            self.covering = ProgramSearch::new(&self.problem, RateRows::Covered(&covers), to_beat);
            self.exact = ProgramSearch::new(&self.problem, RateRows::Summed(&covers), to_beat);
        }
    }

    /// Column generation: each round adds the covers that are cheapest at the last round's prices.
    fn generate_covers(&mut self) -> Vec<Covers> {
        let problem = &self.problem;
        let mut covers = vec![Covers::default(); problem.demands.len()];
        let (mut formulation, mut program) = Formulation::new(problem, RateRows::Summed(&[]));
        for _ in 0..COVERING_ROUNDS {
            if program.tableau_size() > COVERING_TABLEAU_SIZE_MAX {
                break;
            }
            let mut simplex = Simplex::new(program);
            let mut has_new_cover = false;
            if let LpResult::Solved(_) = simplex.solve(f64::INFINITY) {
                for (demand, tiers) in formulation.priced_tiers(problem, &simplex) {
                    let rate = problem.demands[demand].amount;
                    has_new_cover |=
                        covers[demand].add_cheapest(&tiers, rate, &mut self.other_effort);
                }
            }
            self.other_effort += simplex.effort;
            if !has_new_cover {
                break;
            }
            (formulation, program) = Formulation::new(problem, RateRows::Covered(&covers));
        }
        covers
    }
}
