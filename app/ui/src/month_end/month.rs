//! Builds a month's query and reads a statement's amount due, for the Month end pages.

use slicebook_accounting::statement::{Statement, Statements};
use slicebook_render::Address;

/// The query for a month such as `2026-11`.
pub fn month_query(month: &str) -> Address {
    format!("month={month}").parse().unwrap_or_default()
}

/// The query that gives these statements, with every default filled in.
pub fn resolved_query(statements: &Statements) -> Address {
    statements.query.parse().unwrap_or_default()
}

/// What a team owes, with adjustments where there can be any.
pub fn amount_due(statement: &Statement) -> &str {
    &statement.due.as_ref().unwrap_or(&statement.charged.cost).shown
}

pub fn has_unpriced_hours(statement: &Statement) -> bool {
    statement.charged.unpriced_gpu_hours.value > 0.0
}
