//! What one device did over some time: sums, peaks and a distribution, from which no sample is needed.

use serde::{Deserialize, Serialize};

use super::track::{BucketSummary, TrackSubject, identity};
use super::{GpuMetric, Reading};
use crate::text::Text;
use crate::time::Timestamp;

/// A CUDA context alone takes more, and an empty MIG instance shows less.
const NOTHING_LOADED_MIB: u32 = 100;
pub const WHOLE_GPU_SLICES: u32 = 7;
pub const UTILIZATION_BINS: usize = 10;

/// A device while the same pods held it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceAssignment {
    /// Its card's UUID.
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

/// What a seat stands for. A sheet knows only of pods, and with a `gpu` column of their devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AssignmentScope {
    #[default]
    Device,
    DeviceOfPod,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AssignedPod {
    pub namespace: Text,
    pub pod: Text,
    /// This device's compute slices, and those of all that the pod holds.
    #[serde(rename = "part")]
    pub compute_slices: (u32, u32),
}

impl TrackSubject for DeviceAssignment {
    fn identities(&self) -> Vec<u64> {
        let pods = self.pods.iter().map(|tenant| identity((&tenant.namespace, &tenant.pod)));
        pods.chain([identity((&self.gpu_uuid, self.instance))]).collect()
    }
}

/// A value times seconds, and the seconds in which it was known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeIntegral {
    pub sum: f32,
    pub seconds: f32,
}

impl TimeIntegral {
    fn of(value: Option<f32>, seconds: f32) -> TimeIntegral {
        value
            .map_or(TimeIntegral::default(), |value| TimeIntegral { sum: value * seconds, seconds })
    }
}

/// Activities run from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceActivity {
    /// In the order of [`GpuMetric::ALL`], up to power. Memory is in MiB.
    pub gauges: [TimeIntegral; 5],
    /// Kernel less tensor activity, of the samples that have both.
    #[serde(rename = "gap")]
    pub non_tensor: TimeIntegral,
    /// The busy seconds of samples that have tensor and bandwidth activity too, and the useful ones of those.
    #[serde(rename = "judged")]
    pub classified_seconds: f32,
    #[serde(rename = "useful")]
    pub useful_seconds: f32,
    /// Seconds with nothing in memory and no kernel.
    #[serde(rename = "unstarted")]
    pub empty_seconds: f32,
    /// Seconds with something in memory, within five minutes in which no kernel ran at all.
    #[serde(rename = "parked")]
    pub loaded_idle_seconds: f32,
    /// The seconds at each tenth of kernel activity. The first is up to and including 10%.
    #[serde(rename = "kernel_tenths")]
    pub utilization_histogram: [f32; UTILIZATION_BINS],
    pub memory_peak_mib: u32,
    /// The device's own. Zero if its source does not tell.
    pub memory_mib: u32,
}

impl DeviceActivity {
    pub fn of(mut reading: Reading, memory_mib: Option<u32>, seconds: Timestamp) -> DeviceActivity {
        reading[GpuMetric::Utilization] = reading.utilization();
        let seconds = seconds as f32;
        let used = reading[GpuMetric::MemoryUsed];
        let [kernel, sm, tensor, bandwidth] =
            [GpuMetric::Utilization, GpuMetric::Sm, GpuMetric::Tensor, GpuMetric::Bandwidth]
                .map(|gauge| reading[gauge].map(|permille| permille.min(1000) as f32 / 1000.0));
        let mut activity = DeviceActivity {
            gauges: [used.map(|mib| mib as f32), kernel, sm, tensor, bandwidth]
                .map(|value| TimeIntegral::of(value, seconds)),
            non_tensor: TimeIntegral::of(
                kernel.zip(tensor).map(|(kernel, tensor)| (kernel - tensor).max(0.0)),
                seconds,
            ),
            memory_peak_mib: used.unwrap_or(0),
            memory_mib: memory_mib.unwrap_or(0),
            ..DeviceActivity::default()
        };
        if let (Some(kernel), Some(tensor), Some(bandwidth)) = (kernel, tensor, bandwidth) {
            activity.classified_seconds = kernel * seconds;
            activity.useful_seconds = tensor.max(bandwidth).min(kernel) * seconds;
        }
        match (reading[GpuMetric::Utilization], used) {
            (Some(0), Some(..NOTHING_LOADED_MIB)) => activity.empty_seconds = seconds,
            (Some(0), Some(_)) => activity.loaded_idle_seconds = seconds,
            _ => {}
        }
        if let Some(permille) = reading[GpuMetric::Utilization] {
            activity.utilization_histogram
                [(permille.saturating_sub(1) as usize / 100).min(UTILIZATION_BINS - 1)] = seconds;
        }
        activity
    }

    pub fn gauge(&self, gauge: GpuMetric) -> TimeIntegral {
        self.gauges[gauge as usize]
    }

    /// Adds a multiple of another, whenever that was.
    #[inline]
    pub fn add_scaled(&mut self, other: &DeviceActivity, times: f32) {
        for (own, other) in self
            .gauges
            .iter_mut()
            .zip(&other.gauges)
            .chain([(&mut self.non_tensor, &other.non_tensor)])
        {
            own.sum += other.sum * times;
            own.seconds += other.seconds * times;
        }
        self.classified_seconds += other.classified_seconds * times;
        self.useful_seconds += other.useful_seconds * times;
        self.empty_seconds += other.empty_seconds * times;
        self.loaded_idle_seconds += other.loaded_idle_seconds * times;
        for (own, other) in self.utilization_histogram.iter_mut().zip(other.utilization_histogram) {
            *own += other * times;
        }
        self.memory_peak_mib = self.memory_peak_mib.max(other.memory_peak_mib);
        self.memory_mib = self.memory_mib.max(other.memory_mib);
    }
}

impl BucketSummary for DeviceActivity {
    fn absorb(&mut self, later: &DeviceActivity, is_fine: bool) {
        self.add_scaled(later, 1.0);
        if is_fine && self.gauge(GpuMetric::Utilization).sum > 0.0 {
            self.loaded_idle_seconds = 0.0;
        }
    }

    fn part(&self, fraction: f64) -> DeviceActivity {
        let mut part = DeviceActivity::default();
        part.add_scaled(self, fraction as f32);
        part
    }
}
