//! The choices and assumptions that efficiency figures can be asked for with.

use slicebook_model::text::named_enum;
use slicebook_model::units::steps_to_decimal;

/// In tenths: the cautious end of the two to three times the throughput that continuous batching
/// usually gives.
const USUAL_BATCHING_GAIN: u16 = 20;
const USUAL_HEADROOM_PERCENT: u16 = 15;

named_enum! {
    /// What the heatmap draws, in the order of the gauges.
    #[derive(Default)]
    HeatmapMetric { Memory = "memory", #[default] Kernel = "kernel", Sm = "sm", Tensor = "tensor", Bandwidth = "bandwidth" }
}

/// What was chosen. `None` is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EfficiencyOptions {
    /// How many rows each list has at the most.
    pub rows: Option<usize>,
    pub gauge: Option<HeatmapMetric>,
    /// In tenths.
    pub batching_gain: Option<u16>,
    /// In percent.
    pub headroom: Option<u16>,
}

impl EfficiencyOptions {
    /// How many times the throughput continuous batching is taken to give.
    pub fn batching_gain(&self) -> f64 {
        f64::from(self.batching_gain.unwrap_or(USUAL_BATCHING_GAIN)) / 10.0
    }

    pub fn batching_gain_in_words(&self) -> String {
        steps_to_decimal(self.batching_gain.unwrap_or(USUAL_BATCHING_GAIN).into(), 10).to_string()
    }

    /// The percent that is added to a memory peak.
    pub fn headroom(&self) -> u16 {
        self.headroom.unwrap_or(USUAL_HEADROOM_PERCENT)
    }
}

impl HeatmapMetric {
    /// In the order in which they are shown.
    pub const SHOWN: [HeatmapMetric; 5] = [
        HeatmapMetric::Kernel,
        HeatmapMetric::Sm,
        HeatmapMetric::Tensor,
        HeatmapMetric::Bandwidth,
        HeatmapMetric::Memory,
    ];
}
