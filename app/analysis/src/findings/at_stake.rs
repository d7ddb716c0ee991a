//! What a finding's GPUs cost, at today's prices.

use std::ops::Range;

use super::{BudgetStatus, Finding, Rule};
use crate::tracker::AffectedGpus;
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span};
use slicebook_model::units::{CostCategory, CostFigures, Share};

/// In the books' currency. `None` where nothing of it has a price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CostAtStake {
    /// As it was last seen.
    pub hourly: Option<f64>,
    /// From first to last seen.
    pub cost: Option<f64>,
    /// What `cost` leaves out.
    pub unpriced_gpu_hours: f64,
}

/// GPU-hours, and the cost of those that have a price.
#[derive(Clone, Copy, Default)]
struct Priced {
    hours: f64,
    priced_hours: f64,
    cost: f64,
}

impl Priced {
    /// The same mix of prices for so many hours.
    fn stretched_to(self, hours: f64) -> Priced {
        let factor = if self.hours > 0.0 { hours / self.hours } else { 0.0 };
        Priced { hours, priced_hours: self.priced_hours * factor, cost: self.cost * factor }
    }

    fn known_cost(self) -> Option<f64> {
        (self.priced_hours > 0.0).then_some(self.cost)
    }
}

impl std::iter::Sum for Priced {
    fn sum<I: Iterator<Item = Priced>>(parts: I) -> Priced {
        parts.fold(Priced::default(), |sum, part| Priced {
            hours: sum.hours + part.hours,
            priced_hours: sum.priced_hours + part.priced_hours,
            cost: sum.cost + part.cost,
        })
    }
}

/// The places in the ledger of a node's sites, or without a node of its whole cluster's.
pub(super) fn sites_of(
    cost_model: &CostModel,
    cluster: &Text,
    node: Option<&Text>,
) -> Range<usize> {
    let node_periods = cost_model.node_periods();
    let order = |node_period: &slicebook_accounting::ledger::NodePeriod| {
        let machine = &node_period.machine;
        machine.cluster.cmp(cluster).then_with(|| machine.node.cmp(node.unwrap_or(&machine.node)))
    };
    node_periods.partition_point(|node_period| order(node_period).is_lt())
        ..node_periods.partition_point(|node_period| order(node_period).is_le())
}

/// What the cards of some sites cost in `span`. Outside their time, as while a watch is silent, the nearest price holds.
fn cards(cost_model: &CostModel, places: Range<usize>, span: Span) -> Priced {
    let node_periods = cost_model.node_periods();
    let read = |place: usize, span| {
        Some(cost_model.cost_curves()[place].meter(CostCategory::Gpu)?.read(Share::ONE, span))
    };
    let within: CostFigures = places
        .clone()
        .filter_map(|place| read(place, node_periods[place].span.overlap(span)?))
        .sum();
    let nearest = || {
        let distance = |own: Span| (own.start - span.end).max(span.start - own.end);
        let place = places.clone().min_by_key(|&place| distance(node_periods[place].span))?;
        let rate = cost_model.cost_curves()[place].step_at(span.start).rate(CostCategory::Gpu);
        Some(CostFigures::at(rate, Share::ONE, HOUR))
    };
    let figures = if within.is_zero() { nearest().unwrap_or_default() } else { within };
    let hours = |time: u128| time as f64 / CostFigures::GPU_HOUR as f64;
    Priced {
        hours: hours(figures.gpu_time),
        priced_hours: hours(figures.gpu_time - figures.unpriced_time),
        cost: cost_model.scale().cost(figures),
    }
}

impl Finding {
    /// `budgets` are those of the last inspection.
    pub fn at_stake(&self, cost_model: &CostModel, budgets: &[BudgetStatus]) -> CostAtStake {
        let sign = &self.detection;
        let Some(cluster) = &sign.cluster else {
            return CostAtStake { cost: self.excess(budgets), ..CostAtStake::default() };
        };
        if sign.rule.spec().is_risk {
            return CostAtStake::default();
        }
        let on = |node: Option<&Text>, span| {
            cards(cost_model, sites_of(cost_model, cluster, node), span)
        };
        // Where no nodes are kept, its own node or its cluster stands for them.
        let price = |stakes: &[AffectedGpus],
                     of_stake: &dyn Fn(&AffectedGpus) -> (Span, f64),
                     span| match stakes {
            [] => on(sign.node.as_ref(), span),
            _ => {
                let parts = stakes.iter().map(|stake| (stake, of_stake(stake)));
                parts
                    .map(|(stake, (span, hours))| on(Some(&stake.node), span).stretched_to(hours))
                    .sum()
            }
        };
        let last_second = Span::new(sign.span.end - 1, sign.span.end);
        let one_hour = price(&sign.stakes, &|stake| (last_second, stake.gpus), last_second)
            .stretched_to(sign.gpus);
        let so_far = price(&self.stakes, &|stake| (stake.span, stake.gpu_hours()), sign.span);
        let so_far = so_far.stretched_to(self.gpu_hours);
        CostAtStake {
            hourly: one_hour.known_cost(),
            cost: so_far.known_cost(),
            unpriced_gpu_hours: (so_far.hours - so_far.priced_hours).max(0.0),
        }
    }

    /// By how much its budget is exceeded, for as long as that lasts.
    fn excess(&self, budgets: &[BudgetStatus]) -> Option<f64> {
        let outlook = budgets.iter().find(|outlook| {
            outlook.budget.name == self.detection.subject && self.resolved.is_none()
        })?;
        let figure =
            if self.detection.rule == Rule::OverBudget { outlook.spent } else { outlook.forecast };
        Some((figure? - outlook.budget.amount).max(0.0))
    }
}
