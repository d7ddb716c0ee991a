//! A dense dual simplex for small programs whose bounds change thousands of times.
//!
//! Every variable is bounded, so any basis stays dual feasible and a search can jump between its nodes
//! without copying anything. Nothing that it proves rests on the tableau: bounds and infeasibility are
//! worked out again from the program's own rows.

const FEASIBLE_WITHIN: f64 = 1e-7;
const PIVOT_MIN: f64 = 1e-8;
const NEGLIGIBLE: f64 = 1e-12;
/// Most costs are zero, and without a nudge the ratio test would tie for ever.
const NUDGE: f64 = 1e-8;
/// Rounding errors gather in the tableau, so after this many pivots it is made anew.
const PIVOTS_PER_START: u32 = 20_000;

/// Minimises the cost of whole numbers from zero up, within the rows' ranges.
#[derive(Default)]
pub struct Program {
    pub columns: Vec<Column>,
    rows: Vec<Row>,
}

pub struct Column {
    pub cost: f64,
    pub most: f64,
    /// Lower ranks are decided first, and within a rank those of more weight.
    pub rank: u8,
    pub weight: f64,
}

struct Row {
    terms: Vec<(usize, f64)>,
    range: [f64; 2],
}

impl Program {
    pub fn column(&mut self, column: Column) -> usize {
        self.columns.push(column);
        self.columns.len() - 1
    }

    pub fn row(&mut self, mut terms: Vec<(usize, f64)>, [least, most]: [f64; 2]) {
        terms.retain(|&(_, factor)| factor != 0.0);
        let reach = |sign: f64| {
            terms
                .iter()
                .map(|&(column, factor)| (sign * factor).max(0.0) * self.columns[column].most)
                .sum::<f64>()
        };
        let lowest = -reach(-1.0);
        let highest = reach(1.0);
        if least > lowest || most < highest {
            let scale =
                terms.iter().map(|&(_, factor)| factor.abs()).fold(f64::MIN_POSITIVE, f64::max);
            for (_, factor) in terms.iter_mut() {
                *factor /= scale;
            }
            self.rows.push(Row {
                terms,
                range: [least.max(lowest - scale) / scale, most.min(highest + scale) / scale],
            });
        }
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn cells(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

pub enum Verdict {
    /// The values are optimal, and nothing within the bounds costs less than this.
    Solved(f64),
    /// Nothing within the bounds is feasible and below the cutoff.
    Hopeless,
    Unknown,
}

/// The variables are the columns, then each row's sum.
pub struct Simplex {
    pub program: Program,
    pub bounds: Vec<[f64; 2]>,
    pub values: Vec<f64>,
    /// Roughly the multiplications so far: a clock that runs alike on every machine.
    pub effort: u64,
    /// Each basic variable as a sum of the others.
    tableau: Vec<f64>,
    reduced_costs: Vec<f64>,
    basic: Vec<usize>,
    nonbasic: Vec<usize>,
    pivots: u32,
}

impl Simplex {
    pub fn new(program: Program) -> Simplex {
        let columns = program.columns.iter().map(|column| [0.0, column.most]);
        let bounds = columns.chain(program.rows.iter().map(|row| row.range)).collect();
        let (values, tableau, reduced_costs, basic, nonbasic) = Default::default();
        Simplex {
            program,
            bounds,
            values,
            effort: 0,
            tableau,
            reduced_costs,
            basic,
            nonbasic,
            pivots: u32::MAX,
        }
    }

    fn width(&self) -> usize {
        self.program.columns.len()
    }

    fn start(&mut self) {
        let width = self.width();
        let mut random = fastrand::Rng::with_seed(1);
        self.tableau = vec![0.0; self.program.cells()];
        for (line, row) in self.tableau.chunks_exact_mut(width).zip(&self.program.rows) {
            for &(column, factor) in row.terms.iter() {
                line[column] += factor;
            }
        }
        let nudged = |column: &Column| column.cost + NUDGE * (1.0 + column.weight + random.f64());
        self.reduced_costs = self.program.columns.iter().map(nudged).collect();
        self.nonbasic = (0..width).collect();
        self.basic = (width..self.bounds.len()).collect();
        self.values = vec![0.0; self.bounds.len()];
        self.pivots = 0;
    }

    pub fn solve(&mut self, cutoff: f64) -> Verdict {
        if self.pivots >= PIVOTS_PER_START {
            self.start();
        }
        match self.iterate(cutoff) {
            Verdict::Unknown => self.start(),
            verdict => return verdict,
        }
        self.iterate(cutoff)
    }

    fn iterate(&mut self, cutoff: f64) -> Verdict {
        let width = self.width();
        for place in 0..width {
            let variable = self.nonbasic[place];
            let target =
                self.bounds[variable][usize::from(self.reduced_costs[place] < -NEGLIGIBLE)];
            self.shift(place, target - self.values[variable]);
        }
        for _ in 0..50 * self.basic.len() + 100 {
            let Some((line, target)) = self.most_violated() else {
                let bound = self.lagrangian(1.0, &self.reduced_costs, None);
                return if bound > cutoff { Verdict::Hopeless } else { Verdict::Solved(bound) };
            };
            let gap = target - self.values[self.basic[line]];
            let factors = &self.tableau[line * width..][..width];
            let Some(place) = self.entering(factors, gap.signum()) else {
                let ray: Vec<f64> = factors.iter().map(|factor| -gap.signum() * factor).collect();
                let excess = self.lagrangian(0.0, &ray, Some((self.basic[line], gap.signum())));
                return if excess > FEASIBLE_WITHIN / 10.0 {
                    Verdict::Hopeless
                } else {
                    Verdict::Unknown
                };
            };
            self.shift(place, gap / factors[place]);
            self.values[self.basic[line]] = target;
            self.pivot(line, place);
            let cost: f64 = self
                .program
                .columns
                .iter()
                .zip(&self.values)
                .map(|(column, value)| column.cost * value)
                .sum();
            if cost > cutoff && self.lagrangian(1.0, &self.reduced_costs, None) > cutoff {
                return Verdict::Hopeless;
            }
        }
        Verdict::Unknown
    }

    /// What one more of each column would cost through the rows from `first` on, after a solve.
    pub fn prices(&self, first: usize) -> Vec<f64> {
        let mut prices: Vec<f64> = self.program.columns.iter().map(|column| column.cost).collect();
        for (variable, multiplier) in self.nonbasic.iter().zip(&self.reduced_costs) {
            if let Some(row) = variable.checked_sub(self.width()).filter(|&row| row >= first) {
                for &(column, factor) in self.program.rows[row].terms.iter() {
                    prices[column] -= multiplier * factor;
                }
            }
        }
        prices
    }

    /// Moves a nonbasic variable, and the basic ones with it.
    fn shift(&mut self, place: usize, by: f64) {
        if by != 0.0 {
            self.values[self.nonbasic[place]] += by;
            let factors = self.tableau.iter().skip(place).step_by(self.nonbasic.len());
            for (&variable, factor) in self.basic.iter().zip(factors) {
                self.values[variable] += factor * by;
            }
            self.effort += 4 * self.basic.len() as u64;
        }
    }

    /// The line of the basic variable that is furthest out of bounds, and the bound that it must reach.
    fn most_violated(&self) -> Option<(usize, f64)> {
        let violations = self.basic.iter().enumerate().map(|(line, &variable)| {
            let value = self.values[variable];
            let [least, most] = self.bounds[variable];
            ((least - value).max(value - most), line, if value < least { least } else { most })
        });
        let worst = violations
            .filter(|violation| violation.0 > FEASIBLE_WITHIN)
            .max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((worst.1, worst.2))
    }

    /// The nonbasic variable that moves a line in a direction at the least cost.
    fn entering(&self, factors: &[f64], direction: f64) -> Option<usize> {
        let mut best = (f64::INFINITY, None);
        for (place, &factor) in
            factors.iter().enumerate().filter(|(_, factor)| factor.abs() > PIVOT_MIN)
        {
            let value = self.values[self.nonbasic[place]];
            let [least, most] = self.bounds[self.nonbasic[place]];
            let has_room = if direction * factor > 0.0 { most - value } else { value - least }
                > FEASIBLE_WITHIN;
            // The small addend makes ties go to the larger, and so safer, factor.
            let ratio = (self.reduced_costs[place].abs() + NEGLIGIBLE / 10.0) / factor.abs();
            if has_room && ratio < best.0 {
                best = (ratio, Some(place));
            }
        }
        best.1
    }

    fn pivot(&mut self, line: usize, place: usize) {
        let width = self.width();
        let own = &mut self.tableau[line * width..][..width];
        let inverse = 1.0 / std::mem::replace(&mut own[place], -1.0);
        for factor in own.iter_mut() {
            *factor = if factor.abs() < NEGLIGIBLE { 0.0 } else { *factor * -inverse };
        }
        let (before, rest) = self.tableau.split_at_mut(line * width);
        let (own, after) = rest.split_at_mut(width);
        let others = before.chunks_exact_mut(width).chain(after.chunks_exact_mut(width));
        for (index, other) in [&mut self.reduced_costs[..]].into_iter().chain(others).enumerate() {
            let factor = std::mem::take(&mut other[place]);
            if factor.abs() >= NEGLIGIBLE || index == 0 {
                for (other, own) in other.iter_mut().zip(&*own) {
                    *other += factor * own;
                }
                self.effort += width as u64;
            }
        }
        std::mem::swap(&mut self.basic[line], &mut self.nonbasic[place]);
        self.effort += 20 * self.bounds.len() as u64;
        self.pivots += 1;
    }

    /// The least, within the bounds, of `cost_weight` × cost + Σ multiplier × (a row's sum − its terms).
    /// That is a valid bound for any multipliers. They are read off the nonbasic rows, and one more variable.
    fn lagrangian(
        &self,
        cost_weight: f64,
        of_nonbasic: &[f64],
        further: Option<(usize, f64)>,
    ) -> f64 {
        let mut factors: Vec<f64> =
            self.program.columns.iter().map(|column| cost_weight * column.cost).collect();
        factors.resize(self.bounds.len(), 0.0);
        for (variable, multiplier) in
            self.nonbasic.iter().copied().zip(of_nonbasic.iter().copied()).chain(further)
        {
            if let Some(row) = variable.checked_sub(self.width()) {
                factors[variable] = multiplier;
                for &(column, factor) in self.program.rows[row].terms.iter() {
                    factors[column] -= multiplier * factor;
                }
            }
        }
        factors
            .iter()
            .zip(&self.bounds)
            .map(|(factor, [least, most])| (factor * least).min(factor * most))
            .sum()
    }
}
