//! The planner's error type.

/// Why a scenario, a sheet or an edit was refused, in words for the user.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);
