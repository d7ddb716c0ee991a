//! A dense dual simplex for small linear programs whose bounds change thousands of times.
//!
//! Every variable is bounded, so any basis stays dual feasible, and a search can jump between its
//! branches without copying anything. No proof rests on the tableau: bounds and infeasibility are
//! derived again from the program's own rows.

const FEASIBILITY_TOLERANCE: f64 = 1e-7;
const PIVOT_MIN: f64 = 1e-8;
const NEGLIGIBLE: f64 = 1e-12;
/// Most costs are zero, and without perturbing them the ratio test would tie for ever.
const PERTURBATION: f64 = 1e-8;
/// Rounding errors gather in the tableau, so it is rebuilt after this many pivots.
const PIVOTS_PER_REBUILD: u32 = 20_000;

/// An integer program: minimize the cost of the columns, with each row's sum in its range.
#[derive(Default)]
pub struct Program {
    pub columns: Vec<Column>,
    rows: Vec<Row>,
}

/// A variable that takes whole numbers from zero to `max`.
#[derive(Clone, Copy)]
pub struct Column {
    pub cost: f64,
    pub max: f64,
    pub rank: Rank,
    /// Within a rank, heavier columns are branched on first.
    pub weight: f64,
}

/// What a column counts, in the order in which the search branches on them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Nodes,
    NodesInGroup,
    Devices,
    Replicas,
}

/// A column and its coefficient.
pub type Term = (usize, f64);

struct Row {
    terms: Vec<Term>,
    range: Interval,
}

/// The values from `min` to `max`, both included.
#[derive(Clone, Copy)]
pub struct Interval {
    pub min: f64,
    pub max: f64,
}

impl Interval {
    pub fn at_least(min: f64) -> Interval {
        Interval { min, max: f64::INFINITY }
    }

    pub fn at_most(max: f64) -> Interval {
        Interval { min: f64::NEG_INFINITY, max }
    }

    pub fn exactly(value: f64) -> Interval {
        Interval { min: value, max: value }
    }
}

impl Column {
    fn range(&self) -> Interval {
        Interval { min: 0.0, max: self.max }
    }
}

impl Program {
    /// Returns the column's index.
    pub fn add_column(&mut self, column: Column) -> usize {
        self.columns.push(column);
        self.columns.len() - 1
    }

    /// Adds a row, scaled so that its largest coefficient is 1. One that always holds is left out.
    pub fn add_row(&mut self, mut terms: Vec<Term>, range: Interval) {
        terms.retain(|&(_, coefficient)| coefficient != 0.0);
        let lowest = -self.largest_sum(&terms, -1.0);
        let highest = self.largest_sum(&terms, 1.0);
        if range.min > lowest || range.max < highest {
            let magnitudes = terms.iter().map(|&(_, coefficient)| coefficient.abs());
            let scale = magnitudes.fold(f64::MIN_POSITIVE, f64::max);
            for (_, coefficient) in &mut terms {
                *coefficient /= scale;
            }
            let min = range.min.max(lowest - scale) / scale;
            let max = range.max.min(highest + scale) / scale;
            self.rows.push(Row { terms, range: Interval { min, max } });
        }
    }

    /// The most that `sign` × the sum of the terms can be.
    fn largest_sum(&self, terms: &[Term], sign: f64) -> f64 {
        terms
            .iter()
            .map(|&(column, coefficient)| (sign * coefficient).max(0.0) * self.columns[column].max)
            .sum()
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn tableau_size(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// What solving the linear relaxation found.
pub enum LpResult {
    /// The values are optimal, and nothing within the bounds costs less than this.
    Solved(f64),
    /// Nothing within the bounds is both feasible and below the cutoff.
    Pruned,
    Unknown,
}

/// Solves a program's linear relaxation. Its variables are the columns, and then each row's sum.
pub struct Simplex {
    pub program: Program,
    /// By variable.
    pub bounds: Vec<Interval>,
    /// By variable.
    pub values: Vec<f64>,
    /// Roughly the multiplications so far: a clock that runs alike on every machine.
    pub effort: u64,
    /// A line for each basic variable, which gives it as a sum of the nonbasic ones.
    tableau: Vec<f64>,
    /// By position in a line.
    reduced_costs: Vec<f64>,
    /// The variable of each line.
    basic: Vec<usize>,
    /// The variable at each position in a line.
    nonbasic: Vec<usize>,
    pivots_since_rebuild: u32,
}

/// A basic variable that is out of its bounds.
struct Violation {
    line: usize,
    distance: f64,
    /// The bound that it must reach.
    target: f64,
}

impl Simplex {
    pub fn new(program: Program) -> Simplex {
        let column_ranges = program.columns.iter().map(Column::range);
        let bounds = column_ranges.chain(program.rows.iter().map(|row| row.range)).collect();
        Simplex {
            program,
            bounds,
            values: Vec::new(),
            effort: 0,
            tableau: Vec::new(),
            reduced_costs: Vec::new(),
            basic: Vec::new(),
            nonbasic: Vec::new(),
            // The first solve builds the tableau.
            pivots_since_rebuild: u32::MAX,
        }
    }

    /// Gives these columns narrower bounds, and all others their full range.
    pub fn set_column_bounds(&mut self, narrowed: &[(usize, Interval)]) {
        for (bounds, column) in self.bounds.iter_mut().zip(&self.program.columns) {
            *bounds = column.range();
        }
        for &(column, range) in narrowed {
            self.bounds[column] = range;
        }
    }

    /// Stops early once it is proven that the cost is above `cutoff`.
    pub fn solve(&mut self, cutoff: f64) -> LpResult {
        if self.pivots_since_rebuild >= PIVOTS_PER_REBUILD {
            self.rebuild_tableau();
        }
        match self.iterate(cutoff) {
            LpResult::Unknown => {
                self.rebuild_tableau();
                self.iterate(cutoff)
            }
            result => result,
        }
    }

    /// After a solve: what one more of each column would cost through the rows from `first_row` on.
    pub fn column_prices(&self, first_row: usize) -> Vec<f64> {
        let mut prices: Vec<f64> = self.program.columns.iter().map(|column| column.cost).collect();
        for (variable, multiplier) in self.nonbasic.iter().zip(&self.reduced_costs) {
            if let Some(row) = variable.checked_sub(self.width())
                && row >= first_row
            {
                for &(column, coefficient) in &self.program.rows[row].terms {
                    prices[column] -= multiplier * coefficient;
                }
            }
        }
        prices
    }

    fn width(&self) -> usize {
        self.program.columns.len()
    }

    fn rebuild_tableau(&mut self) {
        let width = self.width();
        self.tableau = vec![0.0; self.program.tableau_size()];
        for (line, row) in self.tableau.chunks_exact_mut(width).zip(&self.program.rows) {
            for &(column, coefficient) in &row.terms {
                line[column] += coefficient;
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        self.reduced_costs = self
            .program
            .columns
            .iter()
            .map(|column| column.cost + PERTURBATION * (1.0 + column.weight + random.f64()))
            .collect();
        self.nonbasic = (0..width).collect();
        self.basic = (width..self.bounds.len()).collect();
        self.values = vec![0.0; self.bounds.len()];
        self.pivots_since_rebuild = 0;
    }

    fn iterate(&mut self, cutoff: f64) -> LpResult {
        let width = self.width();
        // Each nonbasic variable goes to its cheaper bound, which makes the basis dual feasible.
        for position in 0..width {
            let variable = self.nonbasic[position];
            let Interval { min, max } = self.bounds[variable];
            let target = if self.reduced_costs[position] < -NEGLIGIBLE { max } else { min };
            self.shift(position, target - self.values[variable]);
        }
        for _ in 0..50 * self.basic.len() + 100 {
            let Some(Violation { line, target, .. }) = self.worst_violation() else {
                let bound = self.cost_bound();
                return if bound > cutoff { LpResult::Pruned } else { LpResult::Solved(bound) };
            };
            let gap = target - self.values[self.basic[line]];
            let factors = &self.tableau[line * width..][..width];
            let Some(position) = self.entering_position(factors, gap.signum()) else {
                let is_proven = self.proves_infeasible(self.basic[line], factors, gap.signum());
                return if is_proven { LpResult::Pruned } else { LpResult::Unknown };
            };
            self.shift(position, gap / factors[position]);
            self.values[self.basic[line]] = target;
            self.pivot(line, position);
            if self.cost() > cutoff && self.cost_bound() > cutoff {
                return LpResult::Pruned;
            }
        }
        LpResult::Unknown
    }

    fn cost(&self) -> f64 {
        let columns = self.program.columns.iter().zip(&self.values);
        columns.map(|(column, value)| column.cost * value).sum()
    }

    /// Nothing within the bounds costs less.
    fn cost_bound(&self) -> f64 {
        self.lagrangian_bound(1.0, &self.reduced_costs, None)
    }

    /// Whether the program's rows confirm that a basic variable cannot move far enough.
    fn proves_infeasible(&self, variable: usize, factors: &[f64], direction: f64) -> bool {
        let ray: Vec<f64> = factors.iter().map(|factor| -direction * factor).collect();
        self.lagrangian_bound(0.0, &ray, Some((variable, direction))) > FEASIBILITY_TOLERANCE / 10.0
    }

    /// Moves a nonbasic variable, and the basic ones with it.
    fn shift(&mut self, position: usize, distance: f64) {
        if distance == 0.0 {
            return;
        }
        self.values[self.nonbasic[position]] += distance;
        let factors = self.tableau.iter().skip(position).step_by(self.nonbasic.len());
        for (&variable, factor) in self.basic.iter().zip(factors) {
            self.values[variable] += factor * distance;
        }
        self.effort += 4 * self.basic.len() as u64;
    }

    fn worst_violation(&self) -> Option<Violation> {
        let violations = self.basic.iter().enumerate().map(|(line, &variable)| {
            let value = self.values[variable];
            let Interval { min, max } = self.bounds[variable];
            let target = if value < min { min } else { max };
            Violation { line, distance: (min - value).max(value - max), target }
        });
        violations
            .filter(|violation| violation.distance > FEASIBILITY_TOLERANCE)
            .max_by(|a, b| a.distance.total_cmp(&b.distance))
    }

    /// The ratio test: the nonbasic variable that moves a line in a direction at the least cost.
    fn entering_position(&self, factors: &[f64], direction: f64) -> Option<usize> {
        let mut least_ratio = f64::INFINITY;
        let mut entering = None;
        let usable = factors.iter().enumerate().filter(|(_, factor)| factor.abs() > PIVOT_MIN);
        for (position, &factor) in usable {
            let value = self.values[self.nonbasic[position]];
            let Interval { min, max } = self.bounds[self.nonbasic[position]];
            let slack = if direction * factor > 0.0 { max - value } else { value - min };
            // The small addend makes ties go to the larger, and so safer, factor.
            let ratio = (self.reduced_costs[position].abs() + NEGLIGIBLE / 10.0) / factor.abs();
            if slack > FEASIBILITY_TOLERANCE && ratio < least_ratio {
                least_ratio = ratio;
                entering = Some(position);
            }
        }
        entering
    }

    /// Swaps a line's basic variable with the nonbasic one at a position.
    fn pivot(&mut self, line: usize, position: usize) {
        let width = self.width();
        let (before, rest) = self.tableau.split_at_mut(line * width);
        let (pivot_line, after) = rest.split_at_mut(width);
        let inverse = 1.0 / std::mem::replace(&mut pivot_line[position], -1.0);
        for factor in pivot_line.iter_mut() {
            *factor = if factor.abs() < NEGLIGIBLE { 0.0 } else { *factor * -inverse };
        }
        let cost_factor = std::mem::take(&mut self.reduced_costs[position]);
        add_multiple(&mut self.reduced_costs, pivot_line, cost_factor);
        self.effort += width as u64;
        for other_line in before.chunks_exact_mut(width).chain(after.chunks_exact_mut(width)) {
            let factor = std::mem::take(&mut other_line[position]);
            if factor.abs() >= NEGLIGIBLE {
                add_multiple(other_line, pivot_line, factor);
                self.effort += width as u64;
            }
        }
        std::mem::swap(&mut self.basic[line], &mut self.nonbasic[position]);
        self.effort += 20 * self.bounds.len() as u64;
        self.pivots_since_rebuild += 1;
    }

    /// The least, within the bounds, of `cost_weight` × cost + Σ multiplier × (a row's sum − its
    /// terms). That is a valid bound for any multipliers. Those of the nonbasic variables are given
    /// by position, and `basic_multiplier` may give one more variable's.
    fn lagrangian_bound(
        &self,
        cost_weight: f64,
        nonbasic_multipliers: &[f64],
        basic_multiplier: Option<(usize, f64)>,
    ) -> f64 {
        let mut factors: Vec<f64> =
            self.program.columns.iter().map(|column| cost_weight * column.cost).collect();
        factors.resize(self.bounds.len(), 0.0);
        let multipliers = self.nonbasic.iter().copied().zip(nonbasic_multipliers.iter().copied());
        for (variable, multiplier) in multipliers.chain(basic_multiplier) {
            let Some(row) = variable.checked_sub(self.width()) else { continue };
            factors[variable] = multiplier;
            for &(column, coefficient) in &self.program.rows[row].terms {
                factors[column] -= multiplier * coefficient;
            }
        }
        factors
            .iter()
            .zip(&self.bounds)
            .map(|(factor, bounds)| (factor * bounds.min).min(factor * bounds.max))
            .sum()
    }
}

fn add_multiple(target: &mut [f64], source: &[f64], factor: f64) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}
