//! The confirmations that close a month and reopen it.

use slicebook_accounting::report::NONE;
use slicebook_accounting::statement::Statements;

use super::month::{amount_due, has_unpriced_hours};
use crate::parts::Confirmation;

pub fn close_month(statements: &Statements) -> Confirmation {
    let mut text = format!(
        "The statements of {} are frozen at {}",
        statements.head.title,
        amount_due(&statements.total)
    );
    if has_unpriced_hours(&statements.total) {
        text += ", which leaves out some hours that have no price";
    }
    if let Some(unowned) = statements.teams.iter().find(|statement| statement.team == NONE) {
        text += &format!(". {} of that has no owner", amount_due(unowned));
    }
    text += ". Any later change to them becomes an adjustment in the next open month.";
    Confirmation {
        title: "Close this month?",
        text,
        button_label: "Close it",
        path: format!("closings?{}", statements.query),
        is_deletion: false,
        revision: statements.revision.clone(),
    }
}

pub fn reopen_month(statements: &Statements) -> Confirmation {
    Confirmation {
        title: "Reopen this month?",
        text: format!(
            "The frozen statements of {} are discarded, and its figures follow the data again. \
             Frozen links keep theirs.",
            statements.head.title
        ),
        button_label: "Reopen it",
        path: format!("closings/{}", statements.head.month),
        is_deletion: true,
        revision: statements.revision.clone(),
    }
}
