//! Why a request is not answered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::report::ReportError;
use slicebook_planner::PlanError;

/// Why a request was refused.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("{0}")]
    UnknownEndpoint(String),
    #[error("{0}")]
    BadEdit(String),
    #[error("this shows the whole fleet, which is outside what you may see.")]
    OutOfScope,
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    Plan(#[from] PlanError),
}

impl AnswerError {
    /// Whether the data could not be read, which is no fault of the request.
    pub fn is_internal(&self) -> bool {
        matches!(self, AnswerError::Report(ReportError::Segment(_)))
    }
}

/// The JSON body of every error response.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: String,
}
