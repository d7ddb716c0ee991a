//! The defaults that savings and plans use where nothing was measured.

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Assumed overheads, gains and utilization, all in percent.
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

impl Assumptions {
    /// Refuses figures that are out of range.
    pub fn checked(self) -> Result<Assumptions, String> {
        let overheads = [self.mig_overhead, self.time_slicing_overhead, self.mps_overhead];
        let is_in_range = overheads.into_iter().all(|percent| percent < 100)
            && self.batching_gain <= 1000
            && self.utilisation <= 100
            && (1..=100).contains(&self.target_utilisation);
        if !is_in_range {
            return Err("an overhead must be below 100%, a gain at most 1,000%, \
                        and a utilization from 1 to 100%."
                .into());
        }
        Ok(self)
    }

    /// "16 GPUs at 30% fit in 6.9 (so 7) at 70%, saving 9."
    pub fn capacity_sentence(&self, gpus: u64) -> String {
        let current = self.utilisation;
        let target = self.target_utilisation;
        let exact = Decimal::from(gpus) * Decimal::from(current) / Decimal::from(target.max(1));
        let whole = exact.ceil();
        let rounded = if whole == exact { String::new() } else { format!(" (so {whole})") };
        let saved = Decimal::from(gpus) - whole;
        let effect = if saved < Decimal::ZERO {
            format!("which takes {} more", -saved)
        } else {
            format!("saving {saved}")
        };
        let needed = exact.round_dp(1).normalize();
        format!("{gpus} GPUs at {current}% fit in {needed}{rounded} at {target}%, {effect}.")
    }
}
