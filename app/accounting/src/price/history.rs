//! A node's prices over time, with their running totals. Alike nodes share one history.

use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, HourlyRate};

use super::quote::PriceQuote;
use crate::note::DataProblem;

/// A span in which a node has one price, or lacks one for one reason.
#[derive(Clone)]
pub struct PriceStep {
    /// It can reach beyond the life of any one node.
    pub(super) span: Span,
    pub quote: Result<PriceQuote, DataProblem>,
}

/// Consecutive price steps, and at least one.
pub(crate) struct PriceHistory {
    pub(super) steps: Vec<PriceStep>,
    // A bill makes a step of every hour, so what a scan reads is kept apart, in compact arrays.
    starts: Vec<u32>,
    /// For each cost category, one for each step.
    accruals: [Vec<Accrual>; 3],
    origin_runs: Vec<OriginRun>,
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

impl PriceHistory {
    /// From consecutive spans and their prices.
    pub(crate) fn new(
        quotes: impl IntoIterator<Item = (Span, Result<PriceQuote, DataProblem>)>,
    ) -> PriceHistory {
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
        PriceHistory {
            starts: steps.iter().map(|step| step.span.start as u32).collect(),
            accruals: CostCategory::ALL.map(|category| accruals(&steps, category)),
            origin_runs: origin_runs(&steps),
            steps,
        }
    }

    #[inline]
    pub(super) fn step_index_at(&self, time: Timestamp) -> usize {
        let time = time.max(0) as u32;
        // Where the steps are hours, as a bill's are, this guess saves the search.
        let guess = match self.starts.get(1) {
            Some(&second_start) => 1 + time.saturating_sub(second_start) as usize / HOUR as usize,
            None => 0,
        };
        match self.starts.get(guess..guess + 2) {
            Some(&[start, end]) if (start..end).contains(&time) => guess,
            _ => self.starts.partition_point(|&start| start <= time).saturating_sub(1),
        }
    }

    /// The sum of rate × seconds before `time`.
    #[inline]
    pub(super) fn accrued_at(&self, category: CostCategory, time: Timestamp) -> u128 {
        let step = self.step_index_at(time);
        let accrual = self.accruals[category as usize][step];
        let seconds = time - Timestamp::from(self.starts[step]);
        accrual.before + u128::from(accrual.rate) * seconds as u128
    }

    /// The parts of `window` whose prices have one origin, each with one of those prices.
    pub(super) fn origins_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (Span, &Result<PriceQuote, DataProblem>)> {
        let first = self.origin_runs.partition_point(|run| run.span.end <= window.start);
        self.origin_runs[first..].iter().map_while(move |run| {
            Some((run.span.overlap(window)?, &self.steps[run.first_step].quote))
        })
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
