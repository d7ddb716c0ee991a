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

pub use advice::{SmallerProfileOption, smaller_profiles, verdict_on_mig};
pub use cells::{RowCells, NODE_TYPE_COLUMNS, WORKLOAD_COLUMNS};
pub use edit::{GpuEdit, PlanEdit, CopyTarget};
pub use export::{PlanExport, ExportFile, ExportStep};
pub use fit::DeviceSize;
pub use geometry::{PlannableProfile, GpuGeometry, MigLayout};
pub use link::SCENARIO_BYTES_MAX;
pub use outcome::{ComparedFigure, PlanComparison, UnplacedWorkload};
pub use replay::{ScalingOption, Replay, ReplayOutcome, WorkloadWaits, WaitSummary};
pub use report::PlanReport;
pub use scenario::*;
pub use sheets::SheetKind;
pub use solve::{SearchEffort, PlanSearch, Solution, solve};
pub use survey::{SurveyOptions, scenario_from_fleet};
pub use ways::SharingComparisonRow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);
