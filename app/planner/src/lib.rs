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
pub use cells::{NODE_TYPE_COLUMNS, RowCells, WORKLOAD_COLUMNS};
pub use edit::{CopyTarget, GpuEdit, PlanEdit};
pub use export::{ExportFile, ExportStep, PlanExport};
pub use fit::DeviceSize;
pub use geometry::{GpuGeometry, MigLayout, PlannableProfile};
pub use link::SCENARIO_BYTES_MAX;
pub use outcome::{ComparedFigure, PlanComparison, UnplacedWorkload};
pub use replay::{Replay, ReplayOutcome, ScalingOption, WaitSummary, WorkloadWaits};
pub use report::PlanReport;
pub use scenario::*;
pub use sheets::SheetKind;
pub use solve::{PlanSearch, SearchEffort, Solution, solve};
pub use survey::{SurveyOptions, scenario_from_fleet};
pub use ways::SharingComparisonRow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);
