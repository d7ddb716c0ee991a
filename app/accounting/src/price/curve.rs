//! A node's cumulative cost over time. A cost is share × (curve(end) − curve(start)), so a pod
//! that runs for a year is one row, and repricing only replaces curves.

use super::PriceQuote;
use crate::note::DataProblem;
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, HourlyRate, Share};

/// A stretch at one price.
pub struct PriceStep {
    pub span: Span,
    pub quote: Result<PriceQuote, DataProblem>,
}

/// A bill gives each hour a step, so what a scan reads of them lies apart, in small arrays.
pub struct CostCurve {
    pub steps: Vec<PriceStep>,
    starts: Vec<u32>,
    /// For each category and step, rate × seconds before it, and its rate.
    accrued: [Vec<(u128, u64)>; 3],
    /// Consecutive steps whose prices have one origin, or that lack one for the same reason: their period and the first of them.
    stretches: Vec<(Span, usize)>,
    has_unpriced: bool,
}

/// Turns a share held for a span into figures, for one node and category.
#[derive(Clone, Copy)]
pub struct CostMeter<'a> {
    curve: &'a CostCurve,
    category: CostCategory,
    /// Set where the price never changes, as on most nodes. The inner `None` is no price.
    flat: Option<Option<HourlyRate>>,
}

/// The meter of a price that never changes, for which it does not matter when something was held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FlatCostMeter {
    rate: Option<HourlyRate>,
    category: CostCategory,
}

impl FlatCostMeter {
    /// `time` is share × seconds.
    #[inline(always)]
    pub fn read(self, time: u128) -> CostFigures {
        in_category(self.category, CostFigures::of_time(self.rate, time))
    }
}

/// CPU and RAM have a cost, but no GPU time.
#[inline(always)]
fn in_category(category: CostCategory, figures: CostFigures) -> CostFigures {
    if category == CostCategory::Gpu {
        figures
    } else {
        CostFigures { cost: figures.cost, ..CostFigures::default() }
    }
}

impl PriceStep {
    pub fn rate(&self, category: CostCategory) -> Option<HourlyRate> {
        self.quote.as_ref().ok().map(|quote| quote.rates[category as usize])
    }

    fn has_the_origin_of(&self, other: &PriceStep) -> bool {
        match (&self.quote, &other.quote) {
            (Ok(a), Ok(b)) => (&a.origin, a.spot_at_any_price) == (&b.origin, b.spot_at_any_price),
            (a, b) => a == b,
        }
    }
}

impl CostCurve {
    /// From consecutive spans and their prices.
    pub fn new(
        quotes: impl IntoIterator<Item = (Span, Result<PriceQuote, DataProblem>)>,
    ) -> CostCurve {
        let mut steps: Vec<PriceStep> = Vec::new();
        for (span, mut quote) in quotes {
            match (steps.last_mut(), &mut quote) {
                (Some(last), quote) if last.quote == *quote => {
                    last.span.end = span.end;
                    continue;
                }
                (Some(PriceStep { quote: Ok(last), .. }), Ok(quote))
                    if last.explanation == quote.explanation =>
                {
                    quote.origin = last.origin.clone();
                    quote.explanation = last.explanation.clone();
                }
                _ => {}
            }
            steps.push(PriceStep { span, quote });
        }
        steps.shrink_to_fit();
        let accrued = CostCategory::ALL.map(|category| {
            let mut sum = 0;
            let add = |step: &PriceStep| {
                let before = sum;
                let rate = step.rate(category).unwrap_or_default().0;
                sum += u128::from(rate) * step.span.seconds() as u128;
                (before, rate)
            };
            steps.iter().map(add).collect()
        });
        let mut first = 0;
        let stretch = |alike: &[PriceStep]| {
            first += alike.len();
            (alike[0].span.hull(alike[alike.len() - 1].span), first - alike.len())
        };
        CostCurve {
            starts: steps.iter().map(|step| step.span.start as u32).collect(),
            accrued,
            stretches: steps.chunk_by(PriceStep::has_the_origin_of).map(stretch).collect(),
            has_unpriced: steps.iter().any(|step| step.quote.is_err()),
            steps,
        }
    }

    #[inline]
    fn place_at(&self, time: Timestamp) -> usize {
        let time = time.max(0) as u32;
        // Right at once where the steps are a bill's hours.
        let guess = self
            .starts
            .get(1)
            .map_or(0, |&second| 1 + time.saturating_sub(second) as usize / HOUR as usize);
        match self.starts.get(guess..guess + 2) {
            Some(&[start, end]) if (start..end).contains(&time) => guess,
            _ => self.starts.partition_point(|&start| start <= time).saturating_sub(1),
        }
    }

    pub fn step_at(&self, time: Timestamp) -> &PriceStep {
        &self.steps[self.place_at(time)]
    }

    /// The parts of `window` that have one origin, each with one of its prices.
    pub fn origins_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (Span, &Result<PriceQuote, DataProblem>)> {
        self.stretches.iter().filter_map(move |&(span, first)| {
            Some((span.overlap(window)?, &self.steps[first].quote))
        })
    }

    /// `None` for a category in which this node has nothing to report.
    pub fn meter(&self, category: CostCategory) -> Option<CostMeter<'_>> {
        let costs = self.accrued[category as usize].last().is_some_and(|&last| last != (0, 0));
        let flat = (self.steps.len() == 1).then(|| self.steps[0].rate(category));
        (category == CostCategory::Gpu || costs).then_some(CostMeter {
            curve: self,
            category,
            flat,
        })
    }
}

impl CostMeter<'_> {
    /// `None` if the price changes.
    #[inline(always)]
    pub fn flat(&self) -> Option<FlatCostMeter> {
        self.flat.map(|rate| FlatCostMeter { rate, category: self.category })
    }

    #[inline(always)]
    pub fn read(&self, share: Share, span: Span) -> CostFigures {
        let time = CostFigures::time(share, span.end - span.start);
        match self.flat() {
            Some(flat) => flat.read(time),
            None => {
                let (cost, unpriced_time) = self.across_steps(share, span);
                in_category(self.category, CostFigures { gpu_time: time, cost, unpriced_time })
            }
        }
    }

    fn across_steps(&self, share: Share, span: Span) -> (u128, u128) {
        let curve = self.curve;
        let accrued = &self.curve.accrued[self.category as usize];
        let reading = |time: Timestamp| {
            let place = curve.place_at(time);
            accrued[place].0
                + u128::from(accrued[place].1)
                    * (time - Timestamp::from(curve.starts[place])) as u128
        };
        let unpriced = || {
            curve
                .origins_in(span)
                .filter(|(_, quote)| quote.is_err())
                .map(|(part, _)| part.seconds())
                .sum()
        };
        (
            u128::from(share.0) * (reading(span.end) - reading(span.start)),
            if curve.has_unpriced { CostFigures::time(share, unpriced()) } else { 0 },
        )
    }
}
