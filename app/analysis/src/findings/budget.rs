//! Monthly budgets, and where each is heading.

use schemars::JsonSchema;
use serde::Deserialize;

use super::overrides::Number;
use super::{BASELINE_PERIOD, BudgetStatus, Detection, Rule};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::scan::{Scan, ScanGroup};
use slicebook_accounting::report::{
    Bin, Dimension, Filter, KnownValues, Query, RangePreset, ResolvedQuery, Scope,
};
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{DAY, HOUR, MONTH_HOURS, Span, Timestamp, Zone};
use slicebook_model::units::IdleReason;

const BUDGETS_MAX: usize = 200;
const NAME_CHARACTERS_MAX: usize = 100;
const AMOUNT_MAX: f64 = 4e12;
/// With less than this observed, a forecast raises no finding.
const FORECAST_FROM: Timestamp = DAY;
/// A forecast must fall to this part of its budget before its finding resolves.
const FORECAST_CLEARS_AT: f64 = 0.97;

named_enum! {
    #[derive(Default)]
    Deed { #[default] Set = "set", Remove = "remove" }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetEdit {
    #[serde(default)]
    action: Deed,
    /// It changes the budget of that name, which keeps what is left out here.
    name: Text,
    filter: Option<String>,
    /// In the books' currency.
    amount: Option<Number>,
    idle: Option<IdleTreatment>,
}

impl BudgetEdit {
    /// The budget that it changes.
    pub fn target<'a>(&self, budgets: &'a [Budget]) -> Option<&'a Budget> {
        budgets.iter().find(|budget| budget.name == self.name.trim())
    }

    /// The budgets after it, and what it did in words.
    pub fn apply(
        &self,
        budgets: &[Budget],
        currency: &str,
    ) -> Result<(Vec<Budget>, String), String> {
        let name = self.name.trim();
        let old = self.target(budgets);
        let mut rest: Vec<Budget> =
            budgets.iter().filter(|budget| budget.name != name).cloned().collect();
        if self.action == Deed::Remove {
            let unknown = format!("no budget is called `{}`.", excerpt(name));
            return if rest.len() < budgets.len() {
                Ok((rest, format!("Removed the budget {name}")))
            } else {
                Err(unknown)
            };
        }
        if !(1..=NAME_CHARACTERS_MAX).contains(&name.chars().count())
            || name.contains(char::is_control)
        {
            return Err("name: a budget's name has 1 to 100 characters, on one line.".into());
        }
        let filter =
            self.filter.as_deref().or(old.map(|old| old.filter.as_str())).unwrap_or_default();
        let filter =
            filter.parse::<Filter>().map_err(|error| format!("filter: {error}"))?.to_string();
        let idle = self.idle.or(old.map(|old| old.idle)).unwrap_or_default();
        let refusal = "amount: write a number above 0, without separators, such as 12000.";
        let amount = Number::within(&self.amount, AMOUNT_MAX, refusal)?.ok_or(refusal)?;
        let words = format!(
            "Set the budget {name} to {} a month, for {}",
            MoneyFormat::of(currency).estimate(amount),
            if filter.is_empty() { "everything" } else { &filter }
        );
        rest.push(Budget { name: name.into(), filter, amount, currency: currency.into(), idle });
        rest.sort_by(|a, b| a.name.cmp(&b.name));
        if rest.len() > BUDGETS_MAX {
            Err("there are already 200 budgets. Remove some.".into())
        } else {
            Ok((rest, words))
        }
    }
}

pub fn budget_statuses(cost_model: &CostModel, now: Timestamp) -> Vec<BudgetStatus> {
    cost_model.settings().budgets.iter().map(|budget| outlook(cost_model, budget, now)).collect()
}

/// Points out the conditions that match nothing. That takes a scan of all history, so inspections leave it out.
pub(super) fn with_unmatched(
    mut outlooks: Vec<BudgetStatus>,
    cost_model: &CostModel,
    now: Timestamp,
) -> Vec<BudgetStatus> {
    let mut known = KnownValues::new(cost_model, now);
    for outlook in &mut outlooks {
        let filter = outlook.budget.filter.parse::<Filter>().unwrap_or_default();
        // A budget that spends on its one condition plainly matches.
        let is_simple = matches!(&filter.conditions()[..], [only] if only.matcher.values().is_none_or(|all| all.len() == 1));
        if !is_simple || outlook.forecast.is_none_or(|forecast| forecast == 0.0) {
            outlook.remarks.extend(known.unmatched_warning(&filter));
        }
    }
    outlooks
}

fn outlook(cost_model: &CostModel, budget: &Budget, now: Timestamp) -> BudgetStatus {
    let mut outlook = BudgetStatus {
        budget: budget.clone(),
        month: Zone::UTC.format(now, "%Y-%m").into(),
        spent: None,
        forecast: None,
        remarks: Vec::new(),
        report: String::new(),
        revision: Budget::revision(Some(budget)),
        is_firm: false,
    };
    if let Err(cause) = outlook.work_out(cost_model, now) {
        outlook.remarks.push(cause);
    }
    outlook
}

impl BudgetStatus {
    /// Puts a budget that was set in another currency into that of the books.
    fn convert(&mut self, cost_model: &CostModel, now: Timestamp) -> Result<(), String> {
        let budget = &mut self.budget;
        let currency = cost_model.prices().currency();
        if budget.currency == currency {
            return Ok(());
        }
        let rate = cost_model
            .prices()
            .exchange_rate(&budget.currency, now)
            .and_then(|rate| f64::try_from(rate).ok());
        let rate = rate.ok_or_else(|| {
            format!(
                "It is in {}, but the books are now in {currency}. Set it again.",
                budget.currency
            )
        })?;
        self.remarks.push(format!(
            "Set as {}, and converted at {rate}.",
            MoneyFormat::of(&budget.currency).estimate(budget.amount)
        ));
        budget.amount *= rate;
        budget.currency = currency.into();
        Ok(())
    }

    fn work_out(&mut self, cost_model: &CostModel, now: Timestamp) -> Result<(), String> {
        let budget = &self.budget;
        let filter = budget.filter.parse::<Filter>().map_err(|error| error.to_string())?;
        let range = (!cost_model.is_snapshot()).then_some(RangePreset::MonthToDate);
        let query = Query {
            range,
            filter,
            share_idle: budget.idle == IdleTreatment::Shared,
            ..Query::default()
        };
        self.report = query.to_string();
        self.convert(cost_model, now)?;
        let resolved_query = ResolvedQuery::new(cost_model, &Scope::Everything, &query, now)
            .map_err(|error| error.to_string())?;
        let mut has_unpriced = false;
        // Each cluster's cost, and whether that is of a time in which its pods are not known.
        let mut costs = |window: Span| {
            let scanned = Scan {
                window,
                ..resolved_query.scan(&[Dimension::Cluster, Dimension::IdleReason])
            }
            .run()
            .map_err(|error| error.to_string())?;
            let cost = |group: &ScanGroup| {
                let figures = group.series.total();
                has_unpriced |= figures.unpriced_time > 0;
                (
                    Text::from(group.values[0]),
                    group.values[1] == IdleReason::Unobserved.name(),
                    cost_model.scale().cost(figures),
                )
            };
            Ok::<_, String>(scanned.groups.iter().map(cost).collect::<Vec<_>>())
        };
        let total =
            |costs: Vec<(Text, bool, f64)>| costs.iter().fold(0.0, |sum, cost| sum + cost.2);
        if cost_model.is_snapshot() {
            self.forecast =
                Some(total(costs(resolved_query.period.window)?) * f64::from(MONTH_HOURS));
            self.is_firm = true;
            self.remarks
                .push("A dump tells nothing of what was spent, so the forecast is 730 hours at its run rate.".into());
        } else {
            let month = resolved_query.period.bin_at(Bin::Month, now);
            let coverage = cost_model.coverage();
            let ends =
                coverage.values().filter_map(|covered| Some(month.within(covered).last()?.end));
            let end = ends.max().ok_or("Nothing of this month has been observed.")?;
            let so_far = Span::new(month.start, end);
            let week = Span::new(end - BASELINE_PERIOD, end);
            let observed = |cluster: &Text, span: Span| {
                span.within(&coverage[cluster]).iter().map(|span| span.seconds()).sum::<Timestamp>()
            };
            // A cluster that has not been seen for a day may be gone.
            let recent = costs(week)?.into_iter().filter(|(cluster, is_blind, _)| {
                !is_blind && observed(cluster, Span::new(end - DAY, end)) > 0
            });
            let rate = recent
                .fold(0.0, |sum, (cluster, _, cost)| sum + cost / observed(&cluster, week) as f64);
            let spending = costs(so_far)?;
            if spending
                .iter()
                .any(|(cluster, ..)| so_far.seconds() - observed(cluster, so_far) > HOUR)
            {
                self.remarks.push(
                    "Part of this month was not observed, so more may have been spent.".into(),
                );
            }
            let spent = total(spending);
            (self.spent, self.forecast) =
                (Some(spent), Some(spent + rate * (month.end - end) as f64));
            self.is_firm = coverage.keys().any(|cluster| observed(cluster, week) >= FORECAST_FROM);
        }
        self.remarks.extend(
            has_unpriced.then(|| "Some of its GPU-hours have no price, and are left out.".into()),
        );
        Ok(())
    }

    pub(super) fn sign(&self, cost_model: &CostModel, now: Timestamp) -> Option<Detection> {
        let Budget { name, amount, currency, .. } = &self.budget;
        let forecast = self.forecast?;
        let money = MoneyFormat::of(currency);
        let [limit, heading] = [*amount, forecast].map(|amount| money.estimate(amount));
        let (rule, figure, summary) = match self.spent.filter(|spent| spent > amount) {
            Some(spent) => (
                Rule::OverBudget,
                spent,
                format!(
                    "{name} has spent {} of its {limit} for {}, and is heading for {heading}.",
                    money.estimate(spent),
                    self.month
                ),
            ),
            None if forecast > amount * FORECAST_CLEARS_AT => (
                Rule::BudgetForecast,
                forecast,
                format!(
                    "{name} is heading for {heading} in {}, against a budget of {limit}.",
                    self.month
                ),
            ),
            None => return None,
        };
        // Not the clock's, since files are inspected anew for each request, and their findings must keep their ids.
        let time = cost_model
            .snapshot_hour()
            .map_or(cost_model.observed_span()?.end.min(now), |hour| hour.start);
        let sign = Detection::new(rule, Span::new(time, time), summary).with_subject(name.clone());
        Some(
            sign.with_past_threshold(
                figure > *amount && (self.is_firm || rule == Rule::OverBudget),
            ),
        )
    }
}
