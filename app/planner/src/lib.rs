//! What another MIG layout, or another fleet, would cost and whether it would fit.

mod advice;
mod cells;
mod check;
mod edit;
mod export;
mod fit;
mod geometry;
mod link;
mod outcome;
mod replay;
mod report;
mod room;
mod scenario;
mod settle;
mod sheets;
mod solve;
mod survey;
mod ways;

pub use advice::{Smaller, smaller_profiles, verdict_on_mig};
pub use cells::{Cells, TYPE_COLUMNS, WORKLOAD_COLUMNS};
pub use edit::{CardEdit, Edit, Reach};
pub use export::{Export, ExportFile, Step};
pub use fit::Size;
pub use geometry::{Cut, Geometry, Layout};
pub use link::SCENARIO_BYTES_MAX;
pub use outcome::{Compared, Comparison, Misfit};
pub use replay::{OverTime, Replay, Replayed, Waiter, Waits};
pub use report::PlanReport;
pub use scenario::*;
pub use sheets::SheetKind;
pub use solve::{Effort, Search, Solved, solve};
pub use survey::{SurveyOptions, survey};
pub use ways::Way;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);
