//! What the GPUs in a finding cost, at today's prices.

use std::ops::AddAssign;

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span};
use slicebook_model::units::{CostCategory, CostFigures, Share};

use crate::tracker::{BudgetStatus, Finding, Rule};

/// The money at stake in a finding, in the reporting currency. `None` where nothing has a price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CostAtStake {
    /// The cost per hour when it was last seen.
    pub hourly: Option<f64>,
    /// The cost from first to last seen.
    pub cost: Option<f64>,
    /// The GPU-hours that `cost` leaves out.
    pub unpriced_gpu_hours: f64,
}

/// GPU-hours, and the cost of those that have a price.
#[derive(Clone, Copy, Default)]
struct PricedHours {
    hours: f64,
    priced_hours: f64,
    cost: f64,
}

impl PricedHours {
    /// The same mix of prices for another number of hours.
    fn scaled_to(self, hours: f64) -> PricedHours {
        let factor = if self.hours > 0.0 { hours / self.hours } else { 0.0 };
        PricedHours { hours, priced_hours: self.priced_hours * factor, cost: self.cost * factor }
    }

    fn known_cost(self) -> Option<f64> {
        (self.priced_hours > 0.0).then_some(self.cost)
    }
}

impl AddAssign for PricedHours {
    fn add_assign(&mut self, other: PricedHours) {
        self.hours += other.hours;
        self.priced_hours += other.priced_hours;
        self.cost += other.cost;
    }
}

/// The ledger indexes of a node's periods with GPUs, or without a node those of its whole cluster.
pub(super) fn period_indexes(
    cost_model: &CostModel,
    cluster: &Text,
    node: Option<&Text>,
) -> Vec<usize> {
    let compare = |period: &NodePeriod| {
        let by_cluster = period.machine.cluster.cmp(cluster);
        match node {
            Some(node) => by_cluster.then_with(|| period.machine.node.cmp(node)),
            None => by_cluster,
        }
    };
    let periods = cost_model.node_periods();
    let start = periods.partition_point(|period| compare(period).is_lt());
    let end = periods.partition_point(|period| compare(period).is_le());
    (start..end).filter(|&index| periods[index].has_gpus()).collect()
}

/// One GPU-hour at the price of the period that is nearest to `span`.
fn nearest_price(cost_model: &CostModel, indexes: &[usize], span: Span) -> Option<CostFigures> {
    let nearest = indexes.iter().copied().min_by_key(|&index| {
        let period = cost_model.node_periods()[index].span;
        (period.start - span.end).max(span.start - period.end)
    })?;
    let rate = cost_model.cost_curves()[nearest].step_at(span.start).rate(CostCategory::Gpu);
    Some(CostFigures::at(rate, Share::ONE, HOUR))
}

/// The mix of GPU prices on a node during `span`, or without a node in its whole cluster.
fn price_mix(
    cost_model: &CostModel,
    cluster: &Text,
    node: Option<&Text>,
    span: Span,
) -> PricedHours {
    let indexes = period_indexes(cost_model, cluster, node);
    let mut figures = CostFigures::default();
    for &index in &indexes {
        if let Some(overlap) = cost_model.node_periods()[index].span.overlap(span)
            && let Some(meter) = cost_model.cost_curves()[index].meter(CostCategory::Gpu)
        {
            figures += meter.read(Share::ONE, overlap);
        }
    }
    // A finding can lie outside the known periods, as while a cluster is not reporting.
    if figures.is_zero() {
        figures = nearest_price(cost_model, &indexes, span).unwrap_or_default();
    }
    let gpu_hour = CostFigures::GPU_HOUR as f64;
    PricedHours {
        hours: figures.gpu_time as f64 / gpu_hour,
        priced_hours: (figures.gpu_time - figures.unpriced_time) as f64 / gpu_hour,
        cost: cost_model.scale().cost(figures),
    }
}

impl Finding {
    /// `budgets` are those of the last inspection.
    pub fn at_stake(&self, cost_model: &CostModel, budgets: &[BudgetStatus]) -> CostAtStake {
        // Only a budget's finding has no cluster.
        let Some(cluster) = &self.detection.cluster else {
            return CostAtStake { cost: self.budget_excess(budgets), ..CostAtStake::default() };
        };
        if self.detection.rule.spec().is_risk {
            return CostAtStake::default();
        }
        let so_far = self.cost_so_far(cost_model, cluster);
        CostAtStake {
            hourly: self.latest_hour(cost_model, cluster).known_cost(),
            cost: so_far.known_cost(),
            unpriced_gpu_hours: (so_far.hours - so_far.priced_hours).max(0.0),
        }
    }

    /// One hour of its GPUs, at the prices of when it was last seen.
    fn latest_hour(&self, cost_model: &CostModel, cluster: &Text) -> PricedHours {
        let detection = &self.detection;
        let last_second = Span::new(detection.span.end - 1, detection.span.end);
        let mut total = PricedHours::default();
        for affected in &detection.stakes {
            let mix = price_mix(cost_model, cluster, Some(&affected.node), last_second);
            total += mix.scaled_to(affected.gpus);
        }
        // Where no nodes are kept, its own node or its cluster stands for them.
        if detection.stakes.is_empty() {
            total = price_mix(cost_model, cluster, detection.node.as_ref(), last_second);
        }
        total.scaled_to(detection.gpus)
    }

    fn cost_so_far(&self, cost_model: &CostModel, cluster: &Text) -> PricedHours {
        let mut total = PricedHours::default();
        for affected in &self.stakes {
            let mix = price_mix(cost_model, cluster, Some(&affected.node), affected.span);
            total += mix.scaled_to(affected.gpu_hours());
        }
        if self.stakes.is_empty() {
            total =
                price_mix(cost_model, cluster, self.detection.node.as_ref(), self.detection.span);
        }
        total.scaled_to(self.gpu_hours)
    }

    /// By how much its budget is exceeded, while the finding is open.
    fn budget_excess(&self, budgets: &[BudgetStatus]) -> Option<f64> {
        if self.resolved.is_some() {
            return None;
        }
        let status = budgets.iter().find(|status| status.budget.name == self.detection.subject)?;
        let spend =
            if self.detection.rule == Rule::OverBudget { status.spent? } else { status.forecast? };
        Some((spend - status.budget.amount).max(0.0))
    }
}
