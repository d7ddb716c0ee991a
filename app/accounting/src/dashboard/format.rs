//! How one view measures, ranks and writes its figures.

use slicebook_model::units::CostFigures;

use super::options::{ChartMetric, DashboardOptions};
use crate::display::{AmountChange, DisplayAmount, MoneyFormat, RoundedFigures};
use crate::report::ResolvedQuery;

/// The currency, metric and options of one view.
pub struct FigureFormat {
    pub money: MoneyFormat,
    pub metric: ChartMetric,
    pub is_run_rate: bool,
    pub options: DashboardOptions,
}

impl FigureFormat {
    /// Unless the options choose a metric, it is cost, or GPU-hours if `total` has no price.
    pub fn of(
        resolved: &ResolvedQuery,
        options: DashboardOptions,
        total: CostFigures,
    ) -> FigureFormat {
        let has_no_price = total.cost == 0 && total.gpu_time > 0;
        let default_metric = if has_no_price { ChartMetric::GpuHours } else { ChartMetric::Cost };
        FigureFormat {
            money: MoneyFormat::of(resolved.model.prices().currency()),
            metric: options.metric.unwrap_or(default_metric),
            is_run_rate: resolved.model.is_snapshot(),
            options,
        }
    }

    /// The figure that the metric names.
    pub fn measure(&self, figures: CostFigures) -> u128 {
        match self.metric {
            ChartMetric::Cost => figures.cost,
            ChartMetric::GpuHours => figures.gpu_time,
        }
    }

    /// A sort key that is larger for what should come first.
    pub fn rank(&self, figures: CostFigures) -> (u128, u128) {
        (self.measure(figures), figures.gpu_time)
    }

    pub fn amount(&self, rounded: RoundedFigures) -> DisplayAmount {
        self.money.amount(rounded, self.is_run_rate)
    }

    /// The text of the figure that the metric names.
    pub(super) fn text(&self, rounded: RoundedFigures) -> String {
        let amount = self.amount(rounded);
        match self.metric {
            ChartMetric::Cost => amount.cost,
            ChartMetric::GpuHours => amount.gpu_hours,
        }
    }

    pub(super) fn change(&self, current: RoundedFigures, previous: RoundedFigures) -> AmountChange {
        self.money.change(current, previous, self.metric == ChartMetric::GpuHours)
    }
}
