//! What some held GPU time did, weighted by share and time, and what that cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_model::text::Text;
use slicebook_model::units::{CostFigures, CurrencyScale};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{DeviceActivity, TimeIntegral};

/// What became of held time. What these leave is unknown.
#[derive(Clone, Copy)]
pub enum Fate {
    Unstarted,
    Parked,
    Sparse,
    Sharing,
    Light,
    /// Busy, with work of an unknown kind.
    Unjudged,
    Useful,
}

pub const FATES: usize = Fate::Useful as usize + 1;

/// A mean that is being gathered.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub sum: f64,
    pub weight: f64,
}

impl Mean {
    #[inline]
    pub fn add(&mut self, integral: TimeIntegral, times: f64) {
        self.sum += f64::from(integral.sum) * times;
        self.weight += f64::from(integral.seconds) * times;
    }

    pub fn join(&mut self, other: Mean) {
        self.sum += other.sum;
        self.weight += other.weight;
    }

    pub fn value(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

/// How a device's seconds count for one pod.
#[derive(Clone, Copy)]
pub struct Weight {
    /// The physical GPUs that the pod pays for on it.
    pub gpus: f64,
    /// The price of one GPU-second.
    pub rate: f64,
    /// The part of the device's memory that its pods hold. `None` if some of those may not be known.
    pub allocated: Option<f64>,
    /// The device's memory, for sources that do not tell it.
    pub memory_mib: Option<u32>,
    /// The part of its busy time that is taken to be lost to sharing.
    pub overhead: f64,
}

#[derive(Clone, Default)]
pub struct Sums {
    pub held: CostFigures,
    /// Weighted by GPU-seconds, in the order of [`GpuMetric::ALL`]. Memory is used ÷ allocated.
    gauges: [Mean; 5],
    gap: Mean,
    pub gap_cost: f64,
    memory_idle_cost: f64,
    /// Each one's GPU-seconds and cost.
    pub fates: [[f64; 2]; FATES],
}

/// Used ÷ allocated memory. `None` where the device's size is not known.
pub fn memory_efficiency(
    activity: &DeviceActivity,
    memory_mib: Option<u32>,
    allocated: f64,
) -> Option<TimeIntegral> {
    let total = Some(activity.memory_mib).filter(|&mib| mib > 0).or(memory_mib)?;
    let TimeIntegral { sum, seconds } = activity.gauge(GpuMetric::MemoryUsed);
    Some(TimeIntegral { sum: (sum / (total as f32 * allocated as f32)).min(seconds), seconds })
}

pub fn hours_of(figures: CostFigures) -> f64 {
    figures.gpu_time as f64 / CostFigures::GPU_HOUR as f64
}

/// To six decimals, beyond which sums of samples hold only noise.
pub fn tidy(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl Sums {
    pub fn measure(&mut self, activity: &DeviceActivity, weight: Weight) {
        let money = weight.gpus * weight.rate;
        if let Some(memory) =
            weight.allocated.and_then(|part| memory_efficiency(activity, weight.memory_mib, part))
        {
            self.gauges[0].add(memory, weight.gpus);
            self.memory_idle_cost += f64::from(memory.seconds - memory.sum) * money;
        }
        for (mean, own) in self.gauges.iter_mut().zip(activity.gauges).skip(1) {
            mean.add(own, weight.gpus);
        }
        self.gap.add(activity.non_tensor, weight.gpus);
        self.gap_cost += f64::from(activity.non_tensor.sum) * money;

        let kernel = activity.gauge(GpuMetric::Utilization);
        let [known, busy, unstarted, parked, judged, useful] = [
            kernel.seconds,
            kernel.sum,
            activity.empty_seconds,
            activity.loaded_idle_seconds,
            activity.classified_seconds,
            activity.useful_seconds,
        ]
        .map(f64::from);
        let sharing = (judged * weight.overhead).min(judged - useful);
        let sparse = known - busy - unstarted - parked;
        let seconds =
            [unstarted, parked, sparse, sharing, judged - useful - sharing, busy - judged, useful];
        // Single precision leaves crumbs where parts cancel.
        for (fate, seconds) in
            self.fates.iter_mut().zip(seconds).filter(|&(_, seconds)| seconds > known * 1e-5)
        {
            fate[0] += seconds * weight.gpus;
            fate[1] += seconds * money;
        }
    }

    pub fn join(&mut self, other: &Sums) {
        self.held += other.held;
        for (own, other) in self.gauges.iter_mut().zip(other.gauges) {
            own.join(other);
        }
        self.gap.join(other.gap);
        self.gap_cost += other.gap_cost;
        self.memory_idle_cost += other.memory_idle_cost;
        for (own, other) in self.fates.as_flattened_mut().iter_mut().zip(other.fates.as_flattened())
        {
            *own += other;
        }
    }

    /// By cost, or by GPU-seconds.
    pub fn of(&self, fate: Fate, by_cost: bool) -> f64 {
        self.fates[fate as usize][usize::from(by_cost)]
    }

    pub fn is_priced(&self) -> bool {
        self.held.unpriced_time < self.held.gpu_time
    }

    /// The cost, or the GPU-seconds, in which a kernel ran but no tensor core.
    pub fn gap_size(&self) -> (f64, f64) {
        (self.gap_cost, self.gap.sum)
    }

    pub fn mean(&self, gauge: GpuMetric) -> Mean {
        self.gauges[gauge as usize]
    }

    pub fn measure_of(&self, gauge: GpuMetric) -> Utilization {
        self.shown(self.mean(gauge))
    }

    fn shown(&self, mean: Mean) -> Utilization {
        let held = hours_of(self.held) * 3600.0;
        Utilization {
            value: mean.value().map(tidy),
            coverage: tidy((mean.weight / held.max(1e-9)).min(1.0)),
        }
    }

    pub fn row(&self, group: Vec<Text>, scale: CurrencyScale) -> EfficiencyRow {
        let [memory, kernel, sm, tensor, bandwidth] = self.gauges.map(|mean| self.shown(mean));
        let money = |amount: f64, known: Utilization| {
            (self.is_priced() && known.value.is_some()).then(|| tidy(amount))
        };
        EfficiencyRow {
            group,
            gpu_hours: tidy(hours_of(self.held)),
            cost: self.is_priced().then(|| tidy(scale.cost(self.held))),
            memory_idle_cost: money(self.memory_idle_cost, memory),
            gap_cost: money(self.gap_cost, self.shown(self.gap)),
            memory,
            kernel,
            sm,
            tensor,
            bandwidth,
            gap: self.shown(self.gap),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Utilization {
    /// From 0 to 1, over the time in which it is known. `null` is unknown, never zero.
    pub value: Option<f64>,
    /// The part of the GPU-hours in which it is known.
    pub coverage: f64,
}

/// What pods held. A cost is `null` where nothing has a price, or nothing was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EfficiencyRow {
    pub group: Vec<Text>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    /// Used ÷ allocated, of the devices that were held.
    pub memory: Utilization,
    /// Cost × (1 − memory), of the time in which memory is known.
    pub memory_idle_cost: Option<f64>,
    pub kernel: Utilization,
    pub sm: Utilization,
    pub tensor: Utilization,
    pub bandwidth: Utilization,
    /// Kernel less tensor activity, of the samples that have both.
    pub gap: Utilization,
    pub gap_cost: Option<f64>,
}

impl EfficiencyRow {
    /// In the order in which they are shown.
    pub fn measures(&self) -> [(super::HeatmapMetric, Utilization); 5] {
        let measures = [self.memory, self.kernel, self.sm, self.tensor, self.bandwidth];
        super::HeatmapMetric::SHOWN.map(|shade| (shade, measures[shade as usize]))
    }
}
