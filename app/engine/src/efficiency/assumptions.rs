//! What savings and plans assume where nothing was measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Assumptions {
    pub mig_overhead: u32,
    pub time_slicing_overhead: u32,
    pub mps_overhead: u32,
    pub batching_gain: u32,
    pub utilisation: u32,
    pub target_utilisation: u32,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            mig_overhead: 9,
            time_slicing_overhead: 10,
            mps_overhead: 10,
            batching_gain: 30,
            utilisation: 30,
            target_utilisation: 70,
        }
    }
}
