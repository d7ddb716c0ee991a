//! A node's cumulative cost over time.
//!
//! A cost is share × (curve(end) − curve(start)). A pod that runs for a year is therefore one
//! ledger row, and a change of prices replaces only the curves.

use std::ops::RangeInclusive;
use std::sync::Arc;

use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, HourlyRate, Share};

use super::history::{PriceHistory, PriceStep};
use super::quote::PriceQuote;
use crate::note::DataProblem;

/// The prices of one node period: its part of a history that alike nodes share. Cheap to clone.
#[derive(Clone)]
pub struct CostCurve {
    span: Span,
    gpus: Share,
    history: Arc<PriceHistory>,
    /// The indexes of the history's steps that overlap `span`.
    step_indexes: RangeInclusive<usize>,
    /// By cost category, whether there is anything to report.
    is_metered: [bool; 3],
    has_unpriced: bool,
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

impl CostCurve {
    /// `history` covers at least `span`, in which the node has `gpus`.
    pub(crate) fn new(history: Arc<PriceHistory>, span: Span, gpus: Share) -> CostCurve {
        let is_metered = CostCategory::ALL.map(|category| match category {
            // GPUs have hours to report even where they cost nothing.
            CostCategory::Gpu => gpus > Share::ZERO,
            _ => history.accrued_at(category, span.end) > history.accrued_at(category, span.start),
        });
        let has_unpriced = history.origins_in(span).any(|(_, quote)| quote.is_err());
        let step_indexes = history.step_index_at(span.start)..=history.step_index_at(span.end - 1);
        CostCurve { span, gpus, history, step_indexes, is_metered, has_unpriced }
    }

    /// The step at `time`, or else the nearest one.
    #[inline]
    pub fn step_at(&self, time: Timestamp) -> &PriceStep {
        let index = self.history.step_index_at(time);
        &self.history.steps[index.clamp(*self.step_indexes.start(), *self.step_indexes.end())]
    }

    /// The steps in order of time, each with its part of `window`.
    pub fn steps_in(&self, window: Span) -> impl DoubleEndedIterator<Item = (Span, &PriceStep)> {
        let window = window.clamped(self.span);
        let first = self.history.step_index_at(window.start);
        let last = self.history.step_index_at(window.end);
        let steps = self.history.steps[first..=last].iter();
        steps.filter_map(move |step| Some((step.span.overlap(window)?, step)))
    }

    /// Whether the price never changes.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.step_indexes.start() == self.step_indexes.end()
    }

    /// Whether the node lacks a price at any time.
    pub fn has_unpriced(&self) -> bool {
        self.has_unpriced
    }

    /// Whether the node has any GPU-hours or any cost. If not, it is in no row of any report.
    pub fn is_counted(&self) -> bool {
        self.is_metered.contains(&true)
    }

    /// The parts of `window` whose prices have one origin, each with one price of that origin.
    pub(crate) fn origins_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (Span, &Result<PriceQuote, DataProblem>)> {
        self.history.origins_in(window.clamped(self.span))
    }

    /// `None` for CPU or RAM that never costs anything, and for the GPUs of a node that has none.
    #[inline]
    pub fn meter(&self, category: CostCategory) -> Option<CostMeter<'_>> {
        if !self.is_metered[category as usize] {
            return None;
        }
        let flat =
            self.is_flat().then(|| self.history.steps[*self.step_indexes.start()].meter(category));
        Some(CostMeter { curve: self, category, flat })
    }

    /// Approximately what the whole node costs, in the units of a [`HourlyRate`].
    pub(crate) fn approximate_total(&self) -> f64 {
        let [gpu, cpu, ram] =
            CostCategory::ALL.map(|category| self.rise(category, self.span) as f64);
        let gpus = self.gpus.0 as f64 / Share::ONE.0 as f64;
        (gpus * gpu + cpu + ram) / HOUR as f64
    }

    /// About the memory that it takes, with its share of its history.
    pub(crate) fn bytes(&self) -> usize {
        let history_bytes = (self.history.steps.len() + 2) * 2 * size_of::<PriceStep>();
        size_of::<CostCurve>() + history_bytes / Arc::strong_count(&self.history)
    }

    /// The sum of rate × seconds in `span`.
    #[inline]
    fn rise(&self, category: CostCategory, span: Span) -> u128 {
        self.history.accrued_at(category, span.end) - self.history.accrued_at(category, span.start)
    }
}

impl PriceStep {
    #[inline(always)]
    pub(crate) fn meter(&self, category: CostCategory) -> FlatCostMeter {
        FlatCostMeter { rate: self.rate(category), category }
    }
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
        let cost = u128::from(share.0) * self.curve.rise(self.category, span);
        let unpriced_time =
            if self.curve.has_unpriced { self.unpriced_time(share, span) } else { 0 };
        for_category(self.category, CostFigures { gpu_time, cost, unpriced_time })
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
