//! Findings: compares what the device plugin registered, what the scheduler placed and what the
//! hardware did, and checks budgets.
//!
//! ```text
//! cost model + traces ─► rule context ─► rules ─► detections ─► tracker ─► listing
//! ```
//!
//! To add a rule, name it in `tracker::Rule`, describe it in `tracker::rule_spec`, and list its
//! check in `rules`.

mod at_stake;
pub mod audit;
mod budget;
mod budget_edit;
mod form_number;
mod inspection;
pub mod listing;
mod node_context;
mod node_detection;
mod node_integrity;
mod options;
mod overrides;
mod resolution;
mod rule_context;
mod rules;
mod windows;

pub use at_stake::CostAtStake;
pub use budget::budget_statuses;
pub use budget_edit::BudgetEdit;
pub use options::{FindingStateFilter, FindingsOptions, FindingsTab};
pub use overrides::FindingOverrideEdit;
pub use windows::{BASELINE_PERIOD, TRACE_LOOK_BACK, measured_from};

pub use crate::tracker::{
    BudgetStatus, Detection, Finding, FindingDevice, FindingNotification, FindingPod,
    FindingTracker, NodeIntegrity, NodeState, Rule, RuleSpec, Severity,
};
