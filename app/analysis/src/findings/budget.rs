//! Each monthly budget's spend and forecast, and the detection of one that is exceeded.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::scan::Scan;
use slicebook_accounting::report::{
    Bin, Dimension, Filter, KnownValues, Query, RangePreset, ResolvedQuery, Scope,
};
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, MONTH_HOURS, Seconds, Span, Timestamp, Zone};
use slicebook_model::units::IdleReason;

use super::windows::BASELINE_PERIOD;
use crate::tracker::{BudgetStatus, Detection, Rule};

/// With less observed time than this, a forecast opens no finding.
const FORECAST_OBSERVED_MIN: Seconds = DAY;
/// A forecast must fall to this fraction of its budget before its finding resolves.
const FORECAST_RESOLVES_AT: f64 = 0.97;

/// The status of every budget in the month of `now`.
pub fn budget_statuses(cost_model: &CostModel, now: Timestamp) -> Vec<BudgetStatus> {
    let budgets = &cost_model.settings().budgets;
    budgets.iter().map(|budget| budget_status(cost_model, budget, now)).collect()
}

/// Adds a remark to each budget whose filter names a value that nothing has.
///
/// That takes a scan of all history, so inspections leave it out.
pub(super) fn add_filter_warnings(
    statuses: &mut [BudgetStatus],
    cost_model: &CostModel,
    now: Timestamp,
) {
    let mut known_values = KnownValues::new(cost_model, now);
    for status in statuses {
        let filter: Filter = status.budget.filter.parse().unwrap_or_default();
        let has_spend = status.forecast.is_some_and(|forecast| forecast != 0.0);
        let plainly_matches = has_spend && names_one_value(&filter);
        if !plainly_matches {
            status.remarks.extend(known_values.unmatched_warning(&filter));
        }
    }
}

fn names_one_value(filter: &Filter) -> bool {
    let [condition] = filter.conditions()[..] else { return false };
    condition.matcher.values().is_none_or(|values| values.len() == 1)
}

fn budget_status(cost_model: &CostModel, budget: &Budget, now: Timestamp) -> BudgetStatus {
    let mut status = BudgetStatus {
        budget: budget.clone(),
        month: Zone::UTC.format(now, "%Y-%m").into(),
        spent: None,
        forecast: None,
        remarks: Vec::new(),
        report: String::new(),
        revision: Budget::revision(Some(budget)),
        is_forecast_reliable: false,
    };
    if let Err(cause) = status.calculate(cost_model, now) {
        status.remarks.push(cause);
    }
    status
}

/// Part of one cluster's cost.
struct ClusterCost {
    cluster: Text,
    /// It is from a time in which the cluster's pods are not known.
    is_unobserved: bool,
    cost: f64,
    has_unpriced: bool,
}

fn cluster_costs(resolved: &ResolvedQuery, window: Span) -> Result<Vec<ClusterCost>, String> {
    let dimensions = [Dimension::Cluster, Dimension::IdleReason];
    let scan = Scan { window, ..resolved.scan(&dimensions) };
    let mut costs = Vec::new();
    for group in scan.run().map_err(|error| error.to_string())?.groups {
        let figures = group.series.total();
        costs.push(ClusterCost {
            cluster: group.values[0].clone(),
            is_unobserved: group.idle_reason() == Some(IdleReason::Unobserved),
            cost: resolved.model.scale().cost(figures),
            has_unpriced: figures.unpriced_time > 0,
        });
    }
    Ok(costs)
}

fn total_cost(costs: &[ClusterCost]) -> f64 {
    // `sum` would make an empty list cost −0.
    costs.iter().fold(0.0, |total, part| total + part.cost)
}

fn observed_seconds(cost_model: &CostModel, cluster: &Text, span: Span) -> Seconds {
    span.within(&cost_model.full_coverage()[cluster]).into_iter().map(Span::seconds).sum()
}

/// The cost per observed second in `week`.
fn run_rate(cost_model: &CostModel, costs: &[ClusterCost], week: Span) -> f64 {
    let last_day = Span::new(week.end - DAY, week.end);
    let mut rate = 0.0;
    for part in costs.iter().filter(|part| !part.is_unobserved) {
        // A cluster that has not been seen for a day may be gone.
        if observed_seconds(cost_model, &part.cluster, last_day) > 0 {
            rate += part.cost / observed_seconds(cost_model, &part.cluster, week) as f64;
        }
    }
    rate
}

impl BudgetStatus {
    /// Fills in the figures. The error is a remark that says why they are not known.
    fn calculate(&mut self, cost_model: &CostModel, now: Timestamp) -> Result<(), String> {
        let query = Query {
            range: if cost_model.is_snapshot() { None } else { Some(RangePreset::MonthToDate) },
            filter: self.budget.filter.parse::<Filter>().map_err(|error| error.to_string())?,
            share_idle: self.budget.idle == IdleTreatment::Shared,
            ..Query::default()
        };
        self.report = query.to_string();
        self.convert_currency(cost_model, now)?;
        let resolved = ResolvedQuery::new(cost_model, &Scope::Everything, &query, now)
            .map_err(|error| error.to_string())?;
        if cost_model.is_snapshot() {
            self.forecast_from_dump(&resolved)
        } else {
            self.forecast_from_history(&resolved, now)
        }
    }

    /// Converts a budget that was set in another currency than the reporting one.
    fn convert_currency(&mut self, cost_model: &CostModel, now: Timestamp) -> Result<(), String> {
        let prices = cost_model.prices();
        let currency = prices.currency();
        let budget = &mut self.budget;
        if budget.currency == currency {
            return Ok(());
        }
        let rate = prices.exchange_rate(&budget.currency, now);
        let Some(rate) = rate.and_then(|rate| f64::try_from(rate).ok()) else {
            return Err(format!(
                "It is in {}, but the currency is now {currency}. Set it again.",
                budget.currency
            ));
        };
        let original = MoneyFormat::of(&budget.currency).estimate(budget.amount);
        self.remarks.push(format!("Set as {original}, and converted at {rate}."));
        budget.amount *= rate;
        budget.currency = currency.into();
        Ok(())
    }

    fn forecast_from_dump(&mut self, resolved: &ResolvedQuery) -> Result<(), String> {
        let hourly = cluster_costs(resolved, resolved.period.window)?;
        self.forecast = Some(total_cost(&hourly) * f64::from(MONTH_HOURS));
        self.is_forecast_reliable = true;
        self.remarks.push(
            "A dump does not show what was spent, so the forecast is 730 hours at its run rate."
                .into(),
        );
        self.remark_on_unpriced(&hourly);
        Ok(())
    }

    fn forecast_from_history(
        &mut self,
        resolved: &ResolvedQuery,
        now: Timestamp,
    ) -> Result<(), String> {
        let cost_model = resolved.model;
        let coverage = cost_model.coverage();
        let month = resolved.period.bin_at(Bin::Month, now);
        let ends = coverage.values().filter_map(|spans| Some(month.within(spans).last()?.end));
        let end = ends.max().ok_or("Nothing of this month has been observed.")?;
        let month_to_date = Span::new(month.start, end);
        let week = Span::new(end - BASELINE_PERIOD, end);
        let week_costs = cluster_costs(resolved, week)?;
        let month_costs = cluster_costs(resolved, month_to_date)?;

        let spent = total_cost(&month_costs);
        let rest_of_month = run_rate(cost_model, &week_costs, week) * (month.end - end) as f64;
        self.spent = Some(spent);
        self.forecast = Some(spent + rest_of_month);
        self.is_forecast_reliable = coverage
            .keys()
            .any(|cluster| observed_seconds(cost_model, cluster, week) >= FORECAST_OBSERVED_MIN);

        let has_gap = month_costs.iter().any(|part| {
            month_to_date.seconds() - observed_seconds(cost_model, &part.cluster, month_to_date)
                > HOUR
        });
        if has_gap {
            let remark = "Part of this month was not observed, so more may have been spent.";
            self.remarks.push(remark.into());
        }
        self.remark_on_unpriced(week_costs.iter().chain(&month_costs));
        Ok(())
    }

    fn remark_on_unpriced<'a>(&mut self, costs: impl IntoIterator<Item = &'a ClusterCost>) {
        if costs.into_iter().any(|part| part.has_unpriced) {
            self.remarks.push("Some of its GPU-hours have no price, and are left out.".into());
        }
    }

    /// A detection if the budget is exceeded, or forecast to be.
    pub(super) fn detection(&self, cost_model: &CostModel, now: Timestamp) -> Option<Detection> {
        let Budget { name, amount, currency, .. } = &self.budget;
        let month = &self.month;
        let forecast = self.forecast?;
        let money = MoneyFormat::of(currency);
        let shown_budget = money.estimate(*amount);
        let shown_forecast = money.estimate(forecast);
        // Not `now`: files are inspected anew for each request, and findings must keep their ids.
        let time = cost_model.observed_span()?.end.min(now);
        let time = cost_model.snapshot_hour().map_or(time, |hour| hour.start);
        let span = Span::new(time, time);

        let detection = if let Some(spent) = self.spent
            && spent > *amount
        {
            let summary = format!(
                "{name} has spent {} of its {shown_budget} for {month}, \
                 and is heading for {shown_forecast}.",
                money.estimate(spent)
            );
            Detection::new(Rule::OverBudget, span, summary).with_past_threshold(true)
        } else if forecast > amount * FORECAST_RESOLVES_AT {
            let summary = format!(
                "{name} is heading for {shown_forecast} in {month}, \
                 against a budget of {shown_budget}."
            );
            Detection::new(Rule::BudgetForecast, span, summary)
                .with_past_threshold(forecast > *amount && self.is_forecast_reliable)
        } else {
            return None;
        };
        Some(detection.with_subject(name.clone()))
    }
}
