//! Month end: each team's statement, a closed month's adjustments, and the bill beside what was allocated.

mod compute;
mod reconcile;
mod settlement;
mod spec;
mod upgrade;
mod view;

pub use reconcile::{LoadedBill, Reconciliation, UnmatchedCosts, reconciliation};
pub use settlement::month_after;
pub use upgrade::upgraded_months;
pub use view::{
    Adjustment, CostChange, Statement, StatementHeader, StatementRow, Statements, Subtotal,
    is_month_title,
};

use crate::cost_model::CostModel;
use crate::report::{Query, ReportError, ResolvedQuery, Scope};
use crate::settings::MonthlyCharges;
use settlement::Settlement;
use slicebook_model::time::Timestamp;
use spec::StatementSpec;

/// The month that a query names, for every team in scope.
pub fn statements(
    cost_model: &CostModel,
    scope: &Scope,
    query: &Query,
    team: Option<&str>,
    now: Timestamp,
) -> Result<Statements, ReportError> {
    let form = StatementSpec::of(cost_model, scope, query, team, now)?;
    let resolved_query = ResolvedQuery::new(cost_model, form.drawn_in, &form.query, now)?;
    let (mut month, settlement) = match form.closed {
        Some(closed) => {
            let changes = compute::changes_since_closing(cost_model, closed, now)?;
            (closed.clone(), changes.map(|changes| Settlement::of(cost_model, closed, changes)))
        }
        None => (compute::month(&resolved_query, form.earlier)?, Some(Settlement::default())),
    };
    let unknown = "Later changes are not known, since its data or some prices are gone, or the currency has changed.";
    month.remarks.extend(settlement.is_none().then(|| unknown.into()));
    month.remarks.extend(form.unlike_the_charge.map(String::from));
    let mut settlement = settlement.unwrap_or_default();
    if let Some(teams) = &form.teams {
        month.accounts.retain(|account| teams.contains(&account.team));
        settlement.keep_only(teams);
    }
    Ok(view::statements(
        &resolved_query,
        scope,
        month,
        &settlement,
        form.unlike_the_charge.is_none(),
    ))
}

/// The month as it is to be frozen.
pub fn close(
    cost_model: &CostModel,
    query: &Query,
    now: Timestamp,
    by: &str,
) -> Result<MonthlyCharges, ReportError> {
    let form = StatementSpec::of(cost_model, &Scope::Everything, query, None, now)?;
    let resolved_query = ResolvedQuery::new(cost_model, &Scope::Everything, &form.query, now)?;
    if form.closed.is_some() || form.unlike_the_charge.is_some() {
        return Err(refusal("that month is closed already."));
    }
    if resolved_query.period.window.end > now {
        return Err(refusal("that month has not ended yet, so it cannot be closed."));
    }
    for other in cost_model.settings().closed_months.iter() {
        if other.query.parse::<Query>()?.tz != form.query.tz {
            return Err(refusal(&format!(
                "{} was closed in another time zone, so some hours would be charged twice or never.",
                other.name
            )));
        }
    }
    if let Some(last) =
        form.earlier.last().filter(|last| !compute::has_same_teams(last, &form.query))
        && compute::unsettled_changes(cost_model, last, now)?.is_some_and(|open| !open.is_empty())
    {
        return Err(refusal(&format!(
            "the changes to {} would never be settled. Close this month with the same teams and filter as that one.",
            last.name
        )));
    }
    let month = compute::month(&resolved_query, form.earlier)?;
    if month.accounts.is_empty() {
        return Err(refusal("nothing was billed in that month, so there is nothing to close."));
    }
    Ok(MonthlyCharges { closed: Some((now, by.into())), ..month })
}

fn refusal(cause: &str) -> ReportError {
    ReportError::Month(cause.into())
}
