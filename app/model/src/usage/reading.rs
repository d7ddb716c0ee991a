//! The metrics that are read from a GPU, and one sample of them.
//!
//! These types are a stored format, so stored names and the metrics' order must not change.

use std::ops::{Index, IndexMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::named_enum;

named_enum! {
    /// Something that is measured of a device. Activities are in thousandths of the device that
    /// they are read from, so a busy 1g slice reads 1000.
    GpuMetric {
        MemoryUsed = "memory_used_mib",
        /// The part of the time in which any kernel ran.
        Utilization = "kernel_permille",
        Sm = "sm_permille",
        Tensor = "tensor_permille",
        Bandwidth = "bandwidth_permille",
        /// Of the whole board, so never of a MIG instance.
        Power = "power_watts",
    }
}

impl GpuMetric {
    /// Rounds an amount in the metric's unit. `None` for what no hardware reads, such as DCGM's
    /// blank markers.
    pub fn checked(self, amount: f64) -> Option<u32> {
        let (maximum, plausible) = match self {
            GpuMetric::MemoryUsed => (1e7, 1e7),
            GpuMetric::Power => (1e5, 1e5),
            // Counters over short times overshoot a little.
            GpuMetric::Utilization | GpuMetric::Sm | GpuMetric::Tensor | GpuMetric::Bandwidth => {
                (1000.0, 1100.0)
            }
        };
        (0.0..=plausible).contains(&amount).then(|| amount.min(maximum).round() as u32)
    }
}

/// One sample of each metric, in the order of [`GpuMetric::ALL`]. What is not known is `None`,
/// never zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Reading(pub [Option<u32>; GpuMetric::ALL.len()]);

impl Index<GpuMetric> for Reading {
    type Output = Option<u32>;

    #[inline]
    fn index(&self, metric: GpuMetric) -> &Option<u32> {
        &self.0[metric as usize]
    }
}

impl IndexMut<GpuMetric> for Reading {
    #[inline]
    fn index_mut(&mut self, metric: GpuMetric) -> &mut Option<u32> {
        &mut self.0[metric as usize]
    }
}

impl Reading {
    /// Fills in from `other` the metrics that it lacks.
    pub fn or(self, other: Reading) -> Reading {
        Reading(GpuMetric::ALL.map(|metric| self[metric].or(other[metric])))
    }
}
