//! Compares what the device plugin registered, what the scheduler placed and what the hardware did.
//!
//! ```text
//! books + traces ─► scene ─► rules ─► signs ─► register ─► findings
//! ```

mod at_stake;
pub mod audit;
mod budget;
mod inspection;
pub mod listing;
mod node_context;
mod options;
mod overrides;
mod rule_context;
mod rules;

pub use at_stake::CostAtStake;
pub use budget::BudgetEdit;
pub use budget::budget_statuses;
pub use options::{FindingStateFilter, FindingsOptions, FindingsTab};
pub use overrides::FindingOverrideEdit;

pub use crate::tracker::{
    BudgetStatus, Detection, Finding, FindingDevice, FindingNotification, FindingPod,
    FindingTracker, NodeIntegrity, NodeState, Rule, RuleSpec, Severity,
};
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};

/// How much of each node's trace the rules need, beyond what is new to them.
pub const TRACE_LOOK_BACK: Timestamp = HOUR;
/// How far back a tenant's, a node's and a budget's usual behaviour is taken from.
pub const BASELINE_PERIOD: Timestamp = 7 * DAY;

/// From when an inspection needs measurements.
pub fn measured_from(cost_model: &CostModel) -> Timestamp {
    cost_model.observed_span().map_or(Span::ALWAYS.end, |covered| covered.end - BASELINE_PERIOD)
}
