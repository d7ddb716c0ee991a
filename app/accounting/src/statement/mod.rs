//! Month end: each team's statement, closing a month, and reconciling a cloud bill.
//!
//! A closed month is stored and never changes. If its costs change later, the next open month
//! carries the difference as an adjustment.

mod adjustments;
mod charges;
mod close;
mod compute;
mod month;
mod reconcile;
mod settlement;
mod spec;
mod upgrade;
mod view;

use slicebook_model::time::Timestamp;

pub use self::close::close;
pub use self::month::{is_month_title, month_after};
pub use self::reconcile::{LoadedBill, Reconciliation, UnmatchedCosts, reconciliation};
use self::settlement::Settlement;
use self::spec::StatementSpec;
pub use self::upgrade::upgraded_months;
pub use self::view::{
    Adjustment, CostChange, Statement, StatementHeader, StatementRow, Statements, Subtotal,
};
use crate::cost_model::CostModel;
use crate::report::{Query, ReportError, ResolvedQuery, Scope};

const CHANGES_UNKNOWN: &str = "Later changes are not known, since its data or some prices are \
                               gone, or the currency has changed.";

/// The statements of the month that a query names, for every team in scope.
/// `team` is the one that the caller asks about, if there is one.
pub fn statements(
    model: &CostModel,
    scope: &Scope,
    query: &Query,
    team: Option<&str>,
    now: Timestamp,
) -> Result<Statements, ReportError> {
    let spec = StatementSpec::new(model, scope, query, team, now)?;
    let resolved = ResolvedQuery::new(model, spec.compute_scope, &spec.query, now)?;
    let mut settlement = Settlement::default();
    let mut month = match spec.closed {
        Some(closed) => {
            let mut month = closed.clone();
            match adjustments::changes_since_closing(model, closed, now)? {
                Some(changes) => settlement = Settlement::new(model, closed, changes),
                None => month.remarks.push(CHANGES_UNKNOWN.into()),
            }
            month
        }
        None => compute::open_month(&resolved, spec.earlier)?,
    };
    if let Some(reason) = spec.not_charged_because {
        month.remarks.push(reason.into());
    }
    if let Some(teams) = &spec.visible_teams {
        month.accounts.retain(|account| teams.contains(&account.team));
        settlement.keep_only(teams);
    }
    let is_charged = spec.not_charged_because.is_none();
    Ok(view::statements(&resolved, scope, month, &settlement, is_charged))
}
