//! Findings over time: each opens once, follows its detections, and resolves when seen to be over.
//!
//! Rules remember nothing. They produce [`Detection`]s, and only the [`FindingTracker`] turns
//! those into [`Finding`]s.

mod affected_gpus;
mod detection;
mod finding;
mod finding_tracker;
mod rule;
mod rule_spec;
mod status;

pub use affected_gpus::AffectedGpus;
pub use detection::{Detection, FindingDevice, FindingPod};
pub use finding::{Finding, FindingNotification};
pub use finding_tracker::FindingTracker;
pub use rule::{Rule, Severity};
pub use rule_spec::RuleSpec;
pub(crate) use rule_spec::{EditableSetting, RequiredEvidence};
pub use status::{BudgetStatus, NodeIntegrity, NodeState};
