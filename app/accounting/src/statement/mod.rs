//! Month end: each team's statement, a closed month's adjustments, and the bill beside what was allocated.

mod draw;
mod form;
mod reconcile;
mod settlement;
mod upgrade;
mod view;

pub use reconcile::{LoadedBill, Reconciliation, Unmatched, reconciliation};
pub use settlement::month_after;
pub use upgrade::upgraded_months;
pub use view::{Adjustment, MonthHead, Movement, Statement, StatementRow, Statements, Subtotal, is_month_title};

use crate::books::Books;
use crate::report::{Inquiry, Query, ReportError, Scope};
use crate::terms::Month;
use form::Form;
use settlement::Settlement;
use slicebook_model::time::Second;

/// The month that a query names, for every team in scope.
pub fn statements(
    books: &Books,
    scope: &Scope,
    query: &Query,
    team: Option<&str>,
    now: Second,
) -> Result<Statements, ReportError> {
    let form = Form::of(books, scope, query, team, now)?;
    let inquiry = Inquiry::new(books, form.drawn_in, &form.query, now)?;
    let (mut month, settlement) = match form.closed {
        Some(closed) => {
            let changes = draw::since_closing(books, closed, now)?;
            (closed.clone(), changes.map(|changes| Settlement::of(books, closed, changes)))
        }
        None => (draw::month(&inquiry, form.earlier)?, Some(Settlement::default())),
    };
    let unknown = "Later changes are not known, since its data or some prices are gone, or the currency has changed.";
    month.remarks.extend(settlement.is_none().then(|| unknown.into()));
    month.remarks.extend(form.unlike_the_charge.map(String::from));
    let mut settlement = settlement.unwrap_or_default();
    if let Some(teams) = &form.teams {
        month.accounts.retain(|account| teams.contains(&account.team));
        settlement.keep_only(teams);
    }
    Ok(view::statements(&inquiry, scope, month, &settlement, form.unlike_the_charge.is_none()))
}

/// The month as it is to be frozen.
pub fn close(books: &Books, query: &Query, now: Second, by: &str) -> Result<Month, ReportError> {
    let form = Form::of(books, &Scope::Everything, query, None, now)?;
    let inquiry = Inquiry::new(books, &Scope::Everything, &form.query, now)?;
    if form.closed.is_some() || form.unlike_the_charge.is_some() {
        return Err(refusal("that month is closed already."));
    }
    if inquiry.period.window.end > now {
        return Err(refusal("that month has not ended yet, so it cannot be closed."));
    }
    for other in books.terms().closed.iter() {
        if other.query.parse::<Query>()?.tz != form.query.tz {
            return Err(refusal(&format!(
                "{} was closed in another time zone, so some hours would be charged twice or never.",
                other.name
            )));
        }
    }
    if let Some(last) = form.earlier.last().filter(|last| !draw::is_alike(last, &form.query))
        && draw::unsettled(books, last, now)?.is_some_and(|open| !open.is_empty())
    {
        return Err(refusal(&format!(
            "the changes to {} would never be settled. Close this month with the same teams and filter as that one.",
            last.name
        )));
    }
    let month = draw::month(&inquiry, form.earlier)?;
    if month.accounts.is_empty() {
        return Err(refusal("nothing was billed in that month, so there is nothing to close."));
    }
    Ok(Month { closed: Some((now, by.into())), ..month })
}

fn refusal(cause: &str) -> ReportError {
    ReportError::Month(cause.into())
}
