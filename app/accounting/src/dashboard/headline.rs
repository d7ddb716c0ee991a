//! The Report page's headline: the total cost, and its split into allocated and idle.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::units::{CostFigures, IdleReason};

use super::format::FigureFormat;
use crate::display::{
    AmountChange, DisplayAmount, MoneyFormat, RoundedFigures, fraction, percents,
};
use crate::report::scan::ScanGroup;

/// The totals at the top of a report. `held` and `idle` add up to `billed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Headline {
    /// The total cost.
    pub billed: HeadlineFigure,
    /// The part that was allocated to pods.
    pub held: HeadlineFigure,
    pub idle: HeadlineFigure,
    /// The parts of `idle`, for the reasons that occur.
    pub reasons: Vec<(IdleReason, HeadlineFigure)>,
}

/// One amount in the headline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeadlineFigure {
    pub amount: DisplayAmount,
    /// Of the total.
    pub percent: String,
    pub fraction: f64,
    pub change: Option<AmountChange>,
}

/// One period's groups and their totals, rounded so that the parts add up to the whole.
pub(super) struct PeriodCosts {
    /// Their last dimension is the idle reason.
    pub groups: Vec<ScanGroup>,
    pub total: RoundedFigures,
    pub allocated: RoundedFigures,
    pub idle: RoundedFigures,
    idle_by_reason: Vec<RoundedFigures>,
}

impl PeriodCosts {
    pub fn new(groups: Vec<ScanGroup>, money: &MoneyFormat) -> Self {
        let mut allocated = CostFigures::default();
        let mut by_reason = [CostFigures::default(); IdleReason::ALL.len()];
        for group in &groups {
            match group.idle_reason() {
                Some(reason) => by_reason[reason as usize] += group.series.total(),
                None => allocated += group.series.total(),
            }
        }
        let exact = [allocated, by_reason.into_iter().sum()];
        let total = money.round(exact.into_iter().sum());
        let [allocated, idle] = money.split_in_two(total, exact);
        let idle_by_reason = money.split(idle, &by_reason);
        PeriodCosts { groups, total, allocated, idle, idle_by_reason }
    }

    pub fn headline(&self, previous: Option<&PeriodCosts>, format: &FigureFormat) -> Headline {
        let billed = self.figure(self.total, previous.map(|it| it.total), format);
        let held = self.figure(self.allocated, previous.map(|it| it.allocated), format);
        let mut idle = self.figure(self.idle, previous.map(|it| it.idle), format);
        // Taken from the same rounding as the allocated part, so that the two make 100%.
        idle.percent = self.percent_and_rest(self.allocated, format).remove(1);

        let mut reasons = Vec::new();
        for (reason, &part) in IdleReason::ALL.into_iter().zip(&self.idle_by_reason) {
            if !part.exact.is_zero() {
                let previous_part = previous.map(|it| it.idle_by_reason[reason as usize]);
                reasons.push((reason, self.figure(part, previous_part, format)));
            }
        }
        Headline { billed, held, idle, reasons }
    }

    fn figure(
        &self,
        part: RoundedFigures,
        previous: Option<RoundedFigures>,
        format: &FigureFormat,
    ) -> HeadlineFigure {
        HeadlineFigure {
            amount: format.amount(part),
            percent: self.percent_and_rest(part, format).remove(0),
            fraction: fraction(format.measure(part.exact), format.measure(self.total.exact)),
            change: previous.map(|previous| format.change(part, previous)),
        }
    }

    fn percent_and_rest(&self, part: RoundedFigures, format: &FigureFormat) -> Vec<String> {
        let part = format.measure(part.exact);
        percents(&[part, format.measure(self.total.exact) - part])
    }
}
