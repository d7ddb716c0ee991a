//! Inference economics: cost per token, queues, batches and latency of the scraped servers.

mod analysis;
mod latency;
mod queue;
mod serving_workload;
mod setup_change;
mod token_cost;

pub use analysis::{Inference, InferenceAnalysis, ServedBy, analyze};
pub use latency::LatencyPercentile;
pub use queue::{BATCHING_HELPS_FROM, QueueVerdict};
pub use serving_workload::ServingWorkload;
pub use setup_change::{SetupChange, SetupPerformance};
pub use token_cost::{ModelTokenCost, NodeGroupTokenCost, TokenCost};
