//! Closes a month, which freezes what each team is charged for it.

use slicebook_model::time::Timestamp;

use super::adjustments::{has_same_teams, unsettled_changes};
use super::compute;
use super::month::month_error;
use super::spec::StatementSpec;
use crate::cost_model::CostModel;
use crate::report::{Query, ReportError, ResolvedQuery, Scope};
use crate::settings::MonthlyCharges;

/// The month that a query names, as it is to be stored. `by` is who closes it.
pub fn close(
    model: &CostModel,
    query: &Query,
    now: Timestamp,
    by: &str,
) -> Result<MonthlyCharges, ReportError> {
    let spec = StatementSpec::new(model, &Scope::Everything, query, None, now)?;
    let resolved = ResolvedQuery::new(model, &Scope::Everything, &spec.query, now)?;
    if spec.closed.is_some() || spec.not_charged_because.is_some() {
        return Err(month_error("that month is closed already."));
    }
    if resolved.period.window.end > now {
        return Err(month_error("that month has not ended yet, so it cannot be closed."));
    }
    for other in model.settings().closed_months.iter() {
        if other.query.parse::<Query>()?.tz != spec.query.tz {
            return Err(month_error(&format!(
                "{} was closed in another time zone, so some hours would be charged twice or \
                 never.",
                other.name
            )));
        }
    }
    if let Some(previous) = spec.earlier.last()
        && !has_same_teams(previous, &spec.query)
        && unsettled_changes(model, previous, now)?.is_some_and(|changes| !changes.is_empty())
    {
        return Err(month_error(&format!(
            "the changes to {} would never be settled. \
             Close this month with the same teams and filter as that one.",
            previous.name
        )));
    }
    let month = compute::open_month(&resolved, spec.earlier)?;
    if month.accounts.is_empty() {
        return Err(month_error("nothing was billed in that month, so there is nothing to close."));
    }
    Ok(MonthlyCharges { closed: Some((now, by.into())), ..month })
}
