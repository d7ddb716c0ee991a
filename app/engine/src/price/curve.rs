//! A node's cumulative cost over time. A cost is share × (curve(end) − curve(start)), so a pod
//! that runs for a year is one row, and repricing only replaces curves.

use super::Quote;
use crate::note::Problem;
use crate::time::{Second, Span};
use crate::units::{Category, Figures, Rate, Share};

/// A stretch at one price.
pub struct Step {
    pub span: Span,
    pub quote: Result<Quote, Problem>,
    /// Rate × seconds of each category before this step.
    accrued: [u128; 3],
    unpriced_seconds: Second,
}

pub struct Curve {
    pub steps: Vec<Step>,
}

/// Turns a share held for a span into figures, for one node and category.
#[derive(Clone, Copy)]
pub struct Meter<'a> {
    curve: &'a Curve,
    category: Category,
    /// Set where the price never changes, as on most nodes. The inner `None` is no price.
    flat: Option<Option<Rate>>,
}

impl Step {
    pub fn rate(&self, category: Category) -> Option<Rate> {
        self.quote.as_ref().ok().map(|quote| quote.rates[category as usize])
    }

    /// Rate × seconds, and unpriced seconds, from the curve's start to `time`.
    fn reading(&self, category: Category, time: Second) -> (u128, Second) {
        let (accrued, elapsed) = (self.accrued[category as usize], time - self.span.start);
        match self.rate(category) {
            Some(rate) => (accrued + u128::from(rate.0) * elapsed as u128, self.unpriced_seconds),
            None => (accrued, self.unpriced_seconds + elapsed),
        }
    }
}

impl Curve {
    /// From consecutive spans and their prices.
    pub fn new(quotes: impl IntoIterator<Item = (Span, Result<Quote, Problem>)>) -> Curve {
        let mut steps: Vec<Step> = Vec::new();
        for (span, mut quote) in quotes {
            match steps.last_mut() {
                Some(last) if last.quote == quote => last.span.end = span.end,
                Some(last) => {
                    // A bill can give every hour a step of its own.
                    if let (Ok(earlier), Ok(quote)) = (&last.quote, &mut quote)
                        && earlier.source == quote.source
                    {
                        (quote.origin, quote.source) = (earlier.origin.clone(), earlier.source.clone());
                    }
                    let readings = Category::ALL.map(|category| last.reading(category, span.start));
                    steps.push(Step {
                        span,
                        quote,
                        accrued: readings.map(|(accrued, _)| accrued),
                        unpriced_seconds: readings[0].1,
                    });
                }
                None => steps.push(Step { span, quote, accrued: [0; 3], unpriced_seconds: 0 }),
            }
        }
        Curve { steps }
    }

    pub fn step_at(&self, time: Second) -> &Step {
        &self.steps[self.steps.partition_point(|step| step.span.start <= time).saturating_sub(1)]
    }

    /// `None` for a category in which this node has nothing to report.
    pub fn meter(&self, category: Category) -> Option<Meter<'_>> {
        let costs = |step: &Step| step.rate(category).is_some_and(|rate| rate.0 > 0);
        let flat = (self.steps.len() == 1).then(|| self.steps[0].rate(category));
        (category == Category::Gpu || self.steps.iter().any(costs)).then_some(Meter { curve: self, category, flat })
    }
}

impl Meter<'_> {
    #[inline(always)]
    pub fn read(&self, share: Share, span: Span) -> Figures {
        let time = Figures::time(share, span.end - span.start);
        let (cost, unpriced_time) = match self.flat {
            Some(Some(rate)) => (time * u128::from(rate.0), 0),
            Some(None) => (0, time),
            None => self.across_steps(share, span),
        };
        if self.category == Category::Gpu {
            Figures { gpu_time: time, cost, unpriced_time }
        } else {
            Figures { cost, ..Figures::default() }
        }
    }

    fn across_steps(&self, share: Share, span: Span) -> (u128, u128) {
        let [start, end] = [span.start, span.end].map(|time| self.curve.step_at(time).reading(self.category, time));
        (u128::from(share.0) * (end.0 - start.0), Figures::time(share, end.1 - start.1))
    }
}
