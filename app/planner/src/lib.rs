//! The planner: what another MIG layout or another fleet would cost, and whether everything fits.
//!
//! A [`Scenario`] is a plain value: workloads, today's fleet and a planned fleet. Everything here
//! is a function of a scenario, and the same scenario always gives the same result.
//!
//! Each module uses only those in its own row or above.
//!
//! | Modules | Job |
//! |---|---|
//! | `geometry`, `scenario`, `allocation`, `fit` | GPUs, nodes and workloads, and what fits where |
//! | `validate`, `cells` | Check what comes from outside |
//! | `capacity`, `placement` | Put replicas on a given fleet, as a scheduler would |
//! | `restarts`, `unplaced`, `totals`, `comparison` | What a plan costs and disrupts |
//! | `replay` | Run the recorded pods against a plan |
//! | `edit`, `sheets`, `link` | Change, import and save a scenario |
//! | `solve` | Find the cheapest fleet |
//! | `advice`, `sharing`, `scaling`, `report` | Questions that the solver answers |
//! | `export` | The files and commands that carry a plan out |
//! | `from_fleet` | Make a scenario from a real fleet |

mod advice;
mod allocation;
mod capacity;
mod cells;
mod comparison;
mod edit;
mod error;
mod export;
mod fit;
mod from_fleet;
mod geometry;
mod link;
mod peak;
mod placement;
mod replay;
mod report;
mod restarts;
mod scaling;
mod scenario;
mod sharing;
mod sheets;
mod solve;
mod totals;
mod unplaced;
mod validate;

pub use advice::{SmallerProfileOption, smaller_profiles, verdict_on_mig};
pub use allocation::{CurrentAllocation, SHARED_PROFILE, SoftwareSharing, WHOLE_PROFILE};
pub use cells::{NODE_TYPE_COLUMNS, RowCells, WORKLOAD_COLUMNS};
pub use comparison::{ComparedFigure, FigureChange, PlanComparison};
pub use edit::{CopyTarget, GpuEdit, PlanEdit};
pub use error::PlanError;
pub use export::{ExportFile, ExportStep, PlanExport};
pub use fit::DeviceSize;
pub use from_fleet::{DemandOptions, scenario_from_fleet};
pub use geometry::{GpuGeometry, MigLayout, PlannableProfile};
pub use link::SCENARIO_BYTES_MAX;
pub use replay::{Replay, ReplayOutcome, WaitSummary, WorkloadWaits};
pub use report::PlanReport;
pub use scaling::ScalingOption;
pub use scenario::*;
pub use sharing::SharingComparisonRow;
pub use sheets::SheetKind;
pub use solve::{PlanSearch, SearchEffort, Solution, solve};
pub use unplaced::UnplacedWorkload;
