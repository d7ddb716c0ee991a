//! Running sums of GPU activity and its cost, weighted by share and time, and the rows they become.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::units::{CostFigures, CurrencyScale};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{DeviceActivity, TimeIntegral};

use super::options::HeatmapMetric;

/// One metric of a group of pods, with how much of their time it was measured for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Utilization {
    /// From 0 to 1, over the time in which it is known. `null` is unknown, never zero.
    pub value: Option<f64>,
    /// The fraction of the GPU-hours in which it is known.
    pub coverage: f64,
}

/// The allocation and utilization of a group of pods.
///
/// A cost is `null` where nothing has a price, or nothing was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EfficiencyRow {
    pub group: Vec<Text>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    /// Used ÷ allocated GPU memory.
    pub memory: Utilization,
    /// Cost × (1 − memory), over the time in which memory is known.
    pub memory_idle_cost: Option<f64>,
    /// GPU utilization. It only means that some kernel ran.
    pub kernel: Utilization,
    pub sm: Utilization,
    pub tensor: Utilization,
    pub bandwidth: Utilization,
    /// GPU utilization minus tensor activity, over the samples that have both.
    pub gap: Utilization,
    pub gap_cost: Option<f64>,
}

impl EfficiencyRow {
    /// Each metric, in the order in which pages show them.
    pub fn measures(&self) -> [(HeatmapMetric, Utilization); 5] {
        HeatmapMetric::SHOWN.map(|metric| (metric, self.metric(metric)))
    }

    fn metric(&self, metric: HeatmapMetric) -> Utilization {
        match metric {
            HeatmapMetric::Memory => self.memory,
            HeatmapMetric::Kernel => self.kernel,
            HeatmapMetric::Sm => self.sm,
            HeatmapMetric::Tensor => self.tensor,
            HeatmapMetric::Bandwidth => self.bandwidth,
        }
    }
}

/// How allocated GPU time was spent. Time that falls in none of these was not measured.
#[derive(Clone, Copy)]
pub enum TimeUse {
    /// Nothing in memory, and no kernel.
    NotStarted,
    /// Something in memory, but no kernel for minutes on end.
    LoadedIdle,
    /// The gaps between kernels of a workload that has work.
    SparseRequests,
    SharingOverhead,
    /// Busy, without tensor cores or memory bandwidth.
    LightKernels,
    /// Busy, but tensor or bandwidth activity was not measured.
    Unclassified,
    Useful,
}

impl TimeUse {
    pub const COUNT: usize = TimeUse::Useful as usize + 1;
    /// The time in which a workload had no work.
    pub const IDLE: &[TimeUse] = &[TimeUse::NotStarted, TimeUse::LoadedIdle];
    /// The time in which it had work.
    pub const ACTIVE: &[TimeUse] = &[
        TimeUse::SparseRequests,
        TimeUse::SharingOverhead,
        TimeUse::LightKernels,
        TimeUse::Unclassified,
        TimeUse::Useful,
    ];
    /// The time in which a kernel ran.
    pub const BUSY: &[TimeUse] =
        &[TimeUse::SharingOverhead, TimeUse::LightKernels, TimeUse::Unclassified, TimeUse::Useful];
    /// The busy time whose kind of work is known.
    pub const CLASSIFIED: &[TimeUse] =
        &[TimeUse::SharingOverhead, TimeUse::LightKernels, TimeUse::Useful];
}

/// Some GPU time and what it cost.
#[derive(Clone, Copy, Default)]
pub struct TimeAndCost {
    pub gpu_seconds: f64,
    pub cost: f64,
}

impl TimeAndCost {
    pub fn scaled(self, factor: f64) -> TimeAndCost {
        TimeAndCost { gpu_seconds: self.gpu_seconds * factor, cost: self.cost * factor }
    }
}

impl AddAssign for TimeAndCost {
    fn add_assign(&mut self, other: TimeAndCost) {
        self.gpu_seconds += other.gpu_seconds;
        self.cost += other.cost;
    }
}

/// A weighted mean that is being accumulated.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub sum: f64,
    pub weight: f64,
}

impl Mean {
    #[inline]
    pub fn add(&mut self, integral: TimeIntegral, factor: f64) {
        self.sum += f64::from(integral.sum) * factor;
        self.weight += f64::from(integral.seconds) * factor;
    }

    pub fn merge(&mut self, other: Mean) {
        self.sum += other.sum;
        self.weight += other.weight;
    }

    pub fn value(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

/// How one device's activity counts towards one pod.
#[derive(Clone, Copy)]
pub struct Attribution {
    /// The physical GPUs that the pod pays for on the device.
    pub gpus: f64,
    pub price_per_gpu_second: f64,
    /// The fraction of the device's memory that is allocated to pods.
    /// `None` if some of those pods may not be known.
    pub allocated_fraction: Option<f64>,
    /// The device's memory, for sources that do not report it.
    pub memory_mib: Option<u32>,
    /// The fraction of its busy time that is assumed to be lost to sharing.
    pub sharing_overhead: f64,
}

/// The allocated GPU time of some pods, and the activity that was measured in it.
#[derive(Clone, Default)]
pub struct ActivitySums {
    pub allocated: CostFigures,
    /// Weighted by GPU-seconds, in the order of [`GpuMetric::ALL`]. Memory is used ÷ allocated.
    metrics: [Mean; 5],
    /// GPU utilization minus tensor activity.
    gap: Mean,
    gap_cost: f64,
    memory_idle_cost: f64,
    /// Indexed by [`TimeUse`].
    pub time_uses: [TimeAndCost; TimeUse::COUNT],
}

/// Used ÷ allocated memory. `None` where the device's size is not known.
pub fn memory_efficiency(
    activity: &DeviceActivity,
    fallback_memory_mib: Option<u32>,
    allocated_fraction: f64,
) -> Option<TimeIntegral> {
    let total_mib =
        if activity.memory_mib > 0 { activity.memory_mib } else { fallback_memory_mib? };
    let allocated_mib = total_mib as f32 * allocated_fraction as f32;
    let TimeIntegral { sum, seconds } = activity.gauge(GpuMetric::MemoryUsed);
    Some(TimeIntegral { sum: (sum / allocated_mib).min(seconds), seconds })
}

pub fn gpu_hours(figures: CostFigures) -> f64 {
    figures.gpu_time as f64 / CostFigures::GPU_HOUR as f64
}

/// Rounds to six decimals. Beyond those, sums of samples are only noise.
pub fn round_figure(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

/// A device's measured seconds, indexed by [`TimeUse`].
fn seconds_by_use(activity: &DeviceActivity, sharing_overhead: f64) -> [f64; TimeUse::COUNT] {
    let utilization = activity.gauge(GpuMetric::Utilization);
    let measured = f64::from(utilization.seconds);
    let busy = f64::from(utilization.sum);
    let not_started = f64::from(activity.empty_seconds);
    let loaded_idle = f64::from(activity.loaded_idle_seconds);
    let classified = f64::from(activity.classified_seconds);
    let useful = f64::from(activity.useful_seconds);

    let sparse = measured - busy - not_started - loaded_idle;
    let sharing = (classified * sharing_overhead).min(classified - useful);
    let light = classified - useful - sharing;
    let unclassified = busy - classified;
    [not_started, loaded_idle, sparse, sharing, light, unclassified, useful]
}

impl ActivitySums {
    pub fn add_activity(&mut self, activity: &DeviceActivity, attribution: Attribution) {
        let gpus = attribution.gpus;
        let cost_per_second = gpus * attribution.price_per_gpu_second;
        let memory = attribution
            .allocated_fraction
            .and_then(|fraction| memory_efficiency(activity, attribution.memory_mib, fraction));
        if let Some(memory) = memory {
            self.metrics[GpuMetric::MemoryUsed as usize].add(memory, gpus);
            self.memory_idle_cost += f64::from(memory.seconds - memory.sum) * cost_per_second;
        }
        // Memory comes first, and was added above.
        for (mean, integral) in self.metrics.iter_mut().zip(activity.gauges).skip(1) {
            mean.add(integral, gpus);
        }
        self.gap.add(activity.non_tensor, gpus);
        self.gap_cost += f64::from(activity.non_tensor.sum) * cost_per_second;

        // Single precision leaves small remainders where parts should cancel.
        let noise = f64::from(activity.gauge(GpuMetric::Utilization).seconds) * 1e-5;
        let seconds_by_use = seconds_by_use(activity, attribution.sharing_overhead);
        for (total, seconds) in self.time_uses.iter_mut().zip(seconds_by_use) {
            if seconds > noise {
                total.gpu_seconds += seconds * gpus;
                total.cost += seconds * cost_per_second;
            }
        }
    }

    pub fn merge(&mut self, other: &ActivitySums) {
        self.allocated += other.allocated;
        for (mean, other_mean) in self.metrics.iter_mut().zip(other.metrics) {
            mean.merge(other_mean);
        }
        self.gap.merge(other.gap);
        self.gap_cost += other.gap_cost;
        self.memory_idle_cost += other.memory_idle_cost;
        for (total, other_total) in self.time_uses.iter_mut().zip(other.time_uses) {
            *total += other_total;
        }
    }

    /// The time that was spent in any of these ways.
    pub fn time_in(&self, uses: &[TimeUse]) -> TimeAndCost {
        let mut total = TimeAndCost::default();
        for &time_use in uses {
            total += self.time_uses[time_use as usize];
        }
        total
    }

    /// Whether any of the allocated time has a price.
    pub fn is_priced(&self) -> bool {
        self.allocated.unpriced_time < self.allocated.gpu_time
    }

    /// The time in which a kernel ran but no tensor core did.
    pub fn tensor_gap(&self) -> TimeAndCost {
        TimeAndCost { gpu_seconds: self.gap.sum, cost: self.gap_cost }
    }

    pub fn mean(&self, metric: GpuMetric) -> Mean {
        self.metrics[metric as usize]
    }

    pub fn utilization(&self, metric: GpuMetric) -> Utilization {
        self.with_coverage(self.mean(metric))
    }

    fn with_coverage(&self, mean: Mean) -> Utilization {
        let allocated_seconds = gpu_hours(self.allocated) * 3600.0;
        let coverage = (mean.weight / allocated_seconds.max(1e-9)).min(1.0);
        Utilization { value: mean.value().map(round_figure), coverage: round_figure(coverage) }
    }

    /// A cost that follows from a metric is unknown unless both the price and the metric are known.
    fn cost_if_known(&self, cost: f64, metric: Utilization) -> Option<f64> {
        (self.is_priced() && metric.value.is_some()).then(|| round_figure(cost))
    }

    pub fn to_row(&self, group: Vec<Text>, scale: CurrencyScale) -> EfficiencyRow {
        let [memory, kernel, sm, tensor, bandwidth] =
            self.metrics.map(|mean| self.with_coverage(mean));
        let gap = self.with_coverage(self.gap);
        EfficiencyRow {
            group,
            gpu_hours: round_figure(gpu_hours(self.allocated)),
            cost: self.is_priced().then(|| round_figure(scale.cost(self.allocated))),
            memory,
            memory_idle_cost: self.cost_if_known(self.memory_idle_cost, memory),
            kernel,
            sm,
            tensor,
            bandwidth,
            gap,
            gap_cost: self.cost_if_known(self.gap_cost, gap),
        }
    }
}
