//! The options of an efficiency request, apart from its period, filter and grouping.

use slicebook_model::text::named_enum;
use slicebook_model::units::steps_to_decimal;

/// In tenths. Continuous batching usually gives two to three times the throughput, and this is the
/// cautious end.
const DEFAULT_BATCHING_GAIN: u16 = 20;
const DEFAULT_HEADROOM_PERCENT: u16 = 15;

named_enum! {
    /// The metric that the heatmap draws. The order is that of the sampled GPU metrics.
    #[derive(Default)]
    HeatmapMetric {
        Memory = "memory",
        #[default]
        Kernel = "kernel",
        Sm = "sm",
        Tensor = "tensor",
        Bandwidth = "bandwidth",
    }
}

impl HeatmapMetric {
    /// The order in which pages show them.
    pub const SHOWN: [HeatmapMetric; 5] =
        [Self::Kernel, Self::Sm, Self::Tensor, Self::Bandwidth, Self::Memory];
}

/// What a request chose. `None` stands for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EfficiencyOptions {
    /// The most rows that each list may have.
    pub rows: Option<usize>,
    pub gauge: Option<HeatmapMetric>,
    /// In tenths.
    pub batching_gain: Option<u16>,
    /// In percent.
    pub headroom: Option<u16>,
}

impl EfficiencyOptions {
    /// The factor by which continuous batching is assumed to raise throughput.
    pub fn batching_gain(&self) -> f64 {
        f64::from(self.batching_gain.unwrap_or(DEFAULT_BATCHING_GAIN)) / 10.0
    }

    /// That factor as an exact decimal, such as "2.5".
    pub fn batching_gain_in_words(&self) -> String {
        steps_to_decimal(self.batching_gain.unwrap_or(DEFAULT_BATCHING_GAIN).into(), 10).to_string()
    }

    /// The percent that rightsizing adds to a workload's peak memory.
    pub fn headroom(&self) -> u16 {
        self.headroom.unwrap_or(DEFAULT_HEADROOM_PERCENT)
    }
}
