//! GPU efficiency: how much of the allocated GPU time did useful work, and what the rest cost.
//!
//! It explains charges and never changes one. It reads rollups, never raw samples.
//!
//! ```text
//! ledger + rollups ─► scan ─► totals ─┬─► rows, heatmap, cost flow ─┬─► report
//!                                     └─► inference ─► savings ─────┘
//! ```

mod assumptions;
mod cost_flow;
mod csv;
mod gpu_allocation;
mod heatmap;
mod inference;
mod inference_server;
mod keys;
mod notes;
mod options;
mod report;
mod rightsizing;
mod saving;
mod scan;
mod sums;
mod timeline;
mod totals;
pub mod usage_csv;
mod usage_evidence;

pub use assumptions::Assumptions;
pub use cost_flow::{FlowStep, FlowStepKind, FlowStepName};
pub use heatmap::{Heatmap, HeatmapBand};
pub use inference::{
    Inference, LatencyPercentile, ModelTokenCost, NodeGroupTokenCost, QueueVerdict,
    ServingWorkload, SetupChange, SetupPerformance, TokenCost,
};
pub use options::{EfficiencyOptions, HeatmapMetric};
pub use report::{Efficiency, efficiency};
pub use rightsizing::{MeasuredNeed, MeasuredNeedKey, MeasuredNeeds, measured_needs};
pub use saving::{Advice, Remedy, Saving};
pub use sums::{EfficiencyRow, Utilization};
