//! Summarizes what one device did over some time, in sums, peaks and a histogram.
//!
//! These types are a part of the rollup's stored format, in which the order of fields matters.

use serde::{Deserialize, Serialize};

use super::reading::{GpuMetric, Reading};
use super::track::{BucketSummary, TrackSubject, identity};
use crate::text::Text;
use crate::time::Seconds;

/// A CUDA context alone takes more, and an empty MIG instance shows less.
const EMPTY_BELOW_MIB: u32 = 100;
/// The compute slices that a GPU without MIG counts as.
pub const WHOLE_GPU_SLICES: u32 = 7;
/// The bins of [`DeviceActivity::utilization_histogram`].
pub const UTILIZATION_BINS: usize = 10;

/// A device together with the pods that it was allocated to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceAssignment {
    #[serde(rename = "card")]
    pub gpu_uuid: Text,
    pub instance: Option<u32>,
    /// What people call it, such as "GPU 3 · 1g.10gb #9".
    pub name: Text,
    #[serde(rename = "extent")]
    pub scope: AssignmentScope,
    #[serde(rename = "tenants")]
    pub pods: Vec<AssignedPod>,
}

/// What an assignment's measurements are of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AssignmentScope {
    /// A device that the driver reported.
    #[default]
    Device,
    /// One of a pod's devices, from a usage sheet with a `gpu` column.
    DeviceOfPod,
    /// All of a pod's devices, from a usage sheet without that column.
    Pod,
}

/// A pod that a device was allocated to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AssignedPod {
    pub namespace: Text,
    pub pod: Text,
    /// This device's part of the pod's compute slices, as numerator and denominator.
    #[serde(rename = "part")]
    pub compute_slices: (u32, u32),
}

impl TrackSubject for DeviceAssignment {
    fn identities(&self) -> Vec<u64> {
        let pods = self.pods.iter().map(|pod| identity((&pod.namespace, &pod.pod)));
        pods.chain([identity((&self.gpu_uuid, self.instance))]).collect()
    }
}

/// A value times seconds, and the seconds in which it was known. Their quotient is its mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeIntegral {
    pub sum: f32,
    pub seconds: f32,
}

impl TimeIntegral {
    fn new(value: Option<f32>, seconds: f32) -> TimeIntegral {
        match value {
            Some(value) => TimeIntegral { sum: value * seconds, seconds },
            None => TimeIntegral::default(),
        }
    }

    #[inline]
    fn add_scaled(&mut self, other: &TimeIntegral, factor: f32) {
        self.sum += other.sum * factor;
        self.seconds += other.seconds * factor;
    }
}

/// What a device did over some time, in figures that add up. Activities run from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceActivity {
    /// In the order of [`GpuMetric::ALL`], without power. Memory is in MiB.
    pub gauges: [TimeIntegral; 5],
    /// Utilization less tensor activity, in the samples that have both.
    #[serde(rename = "gap")]
    pub non_tensor: TimeIntegral,
    /// The busy seconds of the samples that have tensor and bandwidth activity too.
    #[serde(rename = "judged")]
    pub classified_seconds: f32,
    /// The part of `classified_seconds` in which tensor cores or memory were at work.
    #[serde(rename = "useful")]
    pub useful_seconds: f32,
    /// Seconds with nothing in memory and no kernel.
    #[serde(rename = "unstarted")]
    pub empty_seconds: f32,
    /// Seconds with something in memory, within five minutes in which no kernel ran at all.
    #[serde(rename = "parked")]
    pub loaded_idle_seconds: f32,
    /// The seconds at each tenth of utilization. The first bin is up to and including 10%.
    #[serde(rename = "kernel_tenths")]
    pub utilization_histogram: [f32; UTILIZATION_BINS],
    pub memory_peak_mib: u32,
    /// The device's capacity. Zero if the source does not report it.
    pub memory_mib: u32,
}

impl DeviceActivity {
    /// The activity of one sample that stands for some seconds.
    pub fn of(reading: Reading, memory_mib: Option<u32>, seconds: Seconds) -> DeviceActivity {
        let seconds = seconds as f32;
        let used_mib = reading[GpuMetric::MemoryUsed];
        let utilization_permille = reading.utilization();
        let utilization = utilization_permille.map(fraction);
        let sm = reading[GpuMetric::Sm].map(fraction);
        let tensor = reading[GpuMetric::Tensor].map(fraction);
        let bandwidth = reading[GpuMetric::Bandwidth].map(fraction);
        let values = [used_mib.map(|mib| mib as f32), utilization, sm, tensor, bandwidth];
        let mut activity = DeviceActivity {
            gauges: values.map(|value| TimeIntegral::new(value, seconds)),
            memory_peak_mib: used_mib.unwrap_or(0),
            memory_mib: memory_mib.unwrap_or(0),
            ..DeviceActivity::default()
        };
        if let (Some(utilization), Some(tensor)) = (utilization, tensor) {
            activity.non_tensor = TimeIntegral::new(Some((utilization - tensor).max(0.0)), seconds);
            if let Some(bandwidth) = bandwidth {
                activity.classified_seconds = utilization * seconds;
                activity.useful_seconds = tensor.max(bandwidth).min(utilization) * seconds;
            }
        }
        match (utilization_permille, used_mib) {
            (Some(0), Some(..EMPTY_BELOW_MIB)) => activity.empty_seconds = seconds,
            (Some(0), Some(_)) => activity.loaded_idle_seconds = seconds,
            _ => {}
        }
        if let Some(permille) = utilization_permille {
            let bin = (permille.saturating_sub(1) as usize / 100).min(UTILIZATION_BINS - 1);
            activity.utilization_histogram[bin] = seconds;
        }
        activity
    }

    /// For any metric but power.
    #[inline]
    pub fn gauge(&self, metric: GpuMetric) -> TimeIntegral {
        self.gauges[metric as usize]
    }

    /// Adds `other` times `factor`. Peaks are not scaled.
    #[inline]
    pub fn add_scaled(&mut self, other: &DeviceActivity, factor: f32) {
        for (integral, added) in self.gauges.iter_mut().zip(&other.gauges) {
            integral.add_scaled(added, factor);
        }
        self.non_tensor.add_scaled(&other.non_tensor, factor);
        self.classified_seconds += other.classified_seconds * factor;
        self.useful_seconds += other.useful_seconds * factor;
        self.empty_seconds += other.empty_seconds * factor;
        self.loaded_idle_seconds += other.loaded_idle_seconds * factor;
        for (seconds, added) in
            self.utilization_histogram.iter_mut().zip(other.utilization_histogram)
        {
            *seconds += added * factor;
        }
        self.memory_peak_mib = self.memory_peak_mib.max(other.memory_peak_mib);
        self.memory_mib = self.memory_mib.max(other.memory_mib);
    }
}

fn fraction(permille: u32) -> f32 {
    permille.min(1000) as f32 / 1000.0
}

impl BucketSummary for DeviceActivity {
    #[inline]
    fn absorb(&mut self, later: &DeviceActivity, is_finest: bool) {
        self.add_scaled(later, 1.0);
        // A pause between kernels is a part of working.
        if is_finest && self.gauge(GpuMetric::Utilization).sum > 0.0 {
            self.loaded_idle_seconds = 0.0;
        }
    }

    #[inline]
    fn part(&self, fraction: f64) -> DeviceActivity {
        let mut part = DeviceActivity::default();
        part.add_scaled(self, fraction as f32);
        part
    }
}
