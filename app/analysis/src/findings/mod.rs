//! Compares what the device plugin registered, what the scheduler placed and what the hardware did.
//!
//! ```text
//! books + traces ─► scene ─► rules ─► signs ─► register ─► findings
//! ```

mod at_stake;
pub mod audit;
mod budget;
mod host;
mod inspection;
pub mod listing;
mod mark;
mod options;
mod rules;
mod scene;

pub use at_stake::AtStake;
pub use budget::BudgetEdit;
pub use budget::outlooks;
pub use mark::MarkEdit;
pub use options::{FindingsOptions, Part, Showing};

pub use crate::register::{
    Device, Finding, News, NodeState, Outlook, Register, Rule, Severity, Sign, Spec, Suspect, Verdict,
};
use slicebook_accounting::books::Books;
use slicebook_model::time::{DAY, HOUR, Second, Span};

/// How much of each node's trace the rules need, beyond what is new to them.
pub const LOOK_BACK: Second = HOUR;
/// How far back a tenant's, a node's and a budget's usual behaviour is taken from.
pub const BASELINE: Second = 7 * DAY;

/// From when an inspection needs measurements.
pub fn measured_from(books: &Books) -> Second {
    books.covered().map_or(Span::ALWAYS.end, |covered| covered.end - BASELINE)
}
