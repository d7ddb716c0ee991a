//! A node's cumulative cost over time.
//!
//! A cost is share × (curve(end) − curve(start)). A pod that runs for a year is therefore one
//! ledger row, and a change of prices replaces only the curves.

use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, HourlyRate, Share};

use super::quote::PriceQuote;
use crate::note::DataProblem;

/// A span in which a node has one price, or lacks one for one reason.
pub struct PriceStep {
    pub span: Span,
    pub quote: Result<PriceQuote, DataProblem>,
}

/// The prices of one node period, and their running totals.
pub struct CostCurve {
    /// Consecutive, and at least one.
    pub steps: Vec<PriceStep>,
    // A bill makes a step of every hour, so what a scan reads is kept apart, in compact arrays.
    starts: Vec<u32>,
    /// For each cost category, one for each step.
    accruals: [Vec<Accrual>; 3],
    origin_runs: Vec<OriginRun>,
    has_unpriced: bool,
}

/// The cost of one category in one step.
#[derive(Clone, Copy)]
struct Accrual {
    /// The sum of rate × seconds over all earlier steps.
    before: u128,
    rate: u64,
}

/// Consecutive steps whose prices have one origin, or that lack a price for the same reason.
struct OriginRun {
    span: Span,
    first_step: usize,
}

/// Turns a share that is allocated for a span into figures, for one node and category.
#[derive(Clone, Copy)]
pub struct CostMeter<'a> {
    curve: &'a CostCurve,
    category: CostCategory,
    /// Set where the price never changes, as on most nodes.
    flat: Option<FlatCostMeter>,
}

/// The meter of a price that never changes, for which only the length of an allocation matters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FlatCostMeter {
    /// `None` if there is no price.
    rate: Option<HourlyRate>,
    category: CostCategory,
}

impl PriceStep {
    /// `None` if there is no price.
    #[inline]
    pub fn rate(&self, category: CostCategory) -> Option<HourlyRate> {
        self.quote.as_ref().ok().map(|quote| quote.rates[category as usize])
    }

    fn has_same_origin(&self, other: &PriceStep) -> bool {
        match (&self.quote, &other.quote) {
            (Ok(a), Ok(b)) => a.origin == b.origin && a.spot_at_any_price == b.spot_at_any_price,
            (a, b) => a == b,
        }
    }
}

impl CostCurve {
    /// From consecutive spans and their prices.
    pub(crate) fn new(
        quotes: impl IntoIterator<Item = (Span, Result<PriceQuote, DataProblem>)>,
    ) -> CostCurve {
        let mut steps: Vec<PriceStep> = Vec::new();
        for (span, mut quote) in quotes {
            if let Some(last) = steps.last_mut() {
                if last.quote == quote {
                    last.span.end = span.end;
                    continue;
                }
                // The thousands of steps from one bill share one copy of their texts.
                if let (Ok(last), Ok(quote)) = (&last.quote, &mut quote)
                    && last.explanation == quote.explanation
                {
                    quote.origin = last.origin.clone();
                    quote.explanation = last.explanation.clone();
                }
            }
            steps.push(PriceStep { span, quote });
        }
        steps.shrink_to_fit();
        CostCurve {
            starts: steps.iter().map(|step| step.span.start as u32).collect(),
            accruals: CostCategory::ALL.map(|category| accruals(&steps, category)),
            origin_runs: origin_runs(&steps),
            has_unpriced: steps.iter().any(|step| step.quote.is_err()),
            steps,
        }
    }

    #[inline]
    fn step_index_at(&self, time: Timestamp) -> usize {
        let time = time.max(0) as u32;
        // Where the steps are a bill's hours, this guess saves the search.
        let guess = match self.starts.get(1) {
            Some(&second_start) => 1 + time.saturating_sub(second_start) as usize / HOUR as usize,
            None => 0,
        };
        match self.starts.get(guess..guess + 2) {
            Some(&[start, end]) if (start..end).contains(&time) => guess,
            _ => self.starts.partition_point(|&start| start <= time).saturating_sub(1),
        }
    }

    /// The step at `time`, or else the nearest one.
    #[inline]
    pub fn step_at(&self, time: Timestamp) -> &PriceStep {
        &self.steps[self.step_index_at(time)]
    }

    /// The parts of `window` whose prices have one origin, each with the first of those prices.
    pub(crate) fn origins_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (Span, &Result<PriceQuote, DataProblem>)> {
        self.origin_runs.iter().filter_map(move |run| {
            Some((run.span.overlap(window)?, &self.steps[run.first_step].quote))
        })
    }

    /// `None` for CPU or RAM that never costs anything. GPUs have hours to report even then.
    #[inline]
    pub fn meter(&self, category: CostCategory) -> Option<CostMeter<'_>> {
        let last = self.accruals[category as usize].last();
        let has_cost = last.is_some_and(|last| last.before > 0 || last.rate > 0);
        if !has_cost && category != CostCategory::Gpu {
            return None;
        }
        let flat = match &self.steps[..] {
            [only] => Some(FlatCostMeter { rate: only.rate(category), category }),
            _ => None,
        };
        Some(CostMeter { curve: self, category, flat })
    }
}

fn accruals(steps: &[PriceStep], category: CostCategory) -> Vec<Accrual> {
    let mut accruals = Vec::with_capacity(steps.len());
    let mut before = 0;
    for step in steps {
        let rate = step.rate(category).unwrap_or_default().0;
        accruals.push(Accrual { before, rate });
        before += u128::from(rate) * step.span.seconds() as u128;
    }
    accruals
}

fn origin_runs(steps: &[PriceStep]) -> Vec<OriginRun> {
    let mut runs = Vec::new();
    let mut first_step = 0;
    for run in steps.chunk_by(PriceStep::has_same_origin) {
        runs.push(OriginRun { span: run[0].span.hull(run[run.len() - 1].span), first_step });
        first_step += run.len();
    }
    runs
}

impl FlatCostMeter {
    /// `time` is share × seconds.
    #[inline(always)]
    pub fn read(self, time: u128) -> CostFigures {
        for_category(self.category, CostFigures::of_time(self.rate, time))
    }
}

impl CostMeter<'_> {
    /// `None` if the price changes.
    #[inline(always)]
    pub fn flat(&self) -> Option<FlatCostMeter> {
        self.flat
    }

    #[inline(always)]
    pub fn read(&self, share: Share, span: Span) -> CostFigures {
        let gpu_time = CostFigures::time(share, span.end - span.start);
        if let Some(flat) = self.flat {
            return flat.read(gpu_time);
        }
        let cost = self.cost_across_steps(share, span);
        let unpriced_time =
            if self.curve.has_unpriced { self.unpriced_time(share, span) } else { 0 };
        for_category(self.category, CostFigures { gpu_time, cost, unpriced_time })
    }

    fn cost_across_steps(&self, share: Share, span: Span) -> u128 {
        u128::from(share.0) * (self.accrued_at(span.end) - self.accrued_at(span.start))
    }

    /// The sum of rate × seconds before `time`.
    #[inline]
    fn accrued_at(&self, time: Timestamp) -> u128 {
        let step = self.curve.step_index_at(time);
        let accrual = self.curve.accruals[self.category as usize][step];
        let seconds = time - Timestamp::from(self.curve.starts[step]);
        accrual.before + u128::from(accrual.rate) * seconds as u128
    }

    fn unpriced_time(&self, share: Share, span: Span) -> u128 {
        let unpriced = self.curve.origins_in(span).filter(|(_, quote)| quote.is_err());
        CostFigures::time(share, unpriced.map(|(part, _)| part.seconds()).sum())
    }
}

/// CPU and RAM have a cost, but no GPU time.
#[inline(always)]
fn for_category(category: CostCategory, figures: CostFigures) -> CostFigures {
    if category == CostCategory::Gpu {
        figures
    } else {
        CostFigures { cost: figures.cost, ..CostFigures::default() }
    }
}
