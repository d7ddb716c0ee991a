//! What was measured of a workload's pods that each had one device to themselves.
//!
//! Rightsizing rests on this.

use slicebook_model::gpu::{AcceleratorModel, MigProfile};
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Span};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{DeviceActivity, UTILIZATION_BINS};

use super::sums::{ActivitySums, TimeAndCost, TimeUse};

const PERCENTILE: f64 = 0.95;
/// With less active time than this, a workload counts as having done no work.
const ACTIVE_SECONDS_MIN: f64 = 60.0;

/// A whole GPU of some model, or one of its MIG profiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceKind<'a> {
    pub model: &'static AcceleratorModel,
    pub profile: Option<&'a Text>,
}

/// How large a device is.
pub struct DeviceSize {
    pub memory_mib: u32,
    /// Its fraction of the physical GPU's compute.
    pub compute: f64,
}

/// A MIG profile's fraction of the physical GPU's compute.
pub fn compute_fraction(model: &AcceleratorModel, profile: &MigProfile) -> f64 {
    f64::from(profile.compute_slices) / f64::from(model.compute_slices)
}

impl DeviceKind<'_> {
    pub fn mig_profile(&self) -> Option<&'static MigProfile> {
        self.model.profile(self.profile?)
    }

    /// `None` for a profile that the model's table does not describe.
    pub fn size(&self) -> Option<DeviceSize> {
        if self.profile.is_none() {
            return Some(DeviceSize { memory_mib: self.model.memory_mib(), compute: 1.0 });
        }
        let profile = self.mig_profile()?;
        let compute = compute_fraction(self.model, profile);
        Some(DeviceSize { memory_mib: profile.usable_mib?, compute })
    }
}

/// The activity that was measured during one allocation.
#[derive(Default)]
pub struct MeasuredActivity {
    /// Weighted by the pod's share, and priced.
    pub sums: ActivitySums,
    /// As the devices reported it.
    pub device: DeviceActivity,
}

/// One workload's measurements on one kind of device.
#[derive(Clone, Default)]
pub struct UsageEvidence {
    /// The allocations that have any measurement.
    measured_spans: Vec<Span>,
    allocated_seconds: f64,
    /// The seconds in which both memory and GPU utilization were known.
    pub measured_seconds: f64,
    pub peak_memory_mib: u32,
    /// The seconds at each tenth of GPU utilization, while it had work.
    utilization_histogram: [f64; UTILIZATION_BINS],
    /// The time in which it had work.
    pub active: TimeAndCost,
}

impl UsageEvidence {
    pub fn add_allocation(&mut self, span: Span, measured: Option<&MeasuredActivity>) {
        self.allocated_seconds += span.seconds() as f64;
        let Some(MeasuredActivity { sums, device }) = measured else { return };

        let mut histogram = device.utilization_histogram.map(f64::from);
        let idle_seconds = f64::from(device.empty_seconds + device.loaded_idle_seconds);
        histogram[0] = (histogram[0] - idle_seconds).max(0.0);
        let utilization_seconds = device.gauge(GpuMetric::Utilization).seconds;
        let memory_seconds = device.gauge(GpuMetric::MemoryUsed).seconds;
        self.merge(&UsageEvidence {
            measured_spans: vec![span],
            allocated_seconds: 0.0,
            measured_seconds: utilization_seconds.min(memory_seconds).into(),
            peak_memory_mib: device.memory_peak_mib,
            utilization_histogram: histogram,
            active: sums.time_in(TimeUse::ACTIVE),
        });
    }

    pub fn merge(&mut self, other: &UsageEvidence) {
        self.measured_spans.extend(&other.measured_spans);
        self.allocated_seconds += other.allocated_seconds;
        self.measured_seconds += other.measured_seconds;
        self.peak_memory_mib = self.peak_memory_mib.max(other.peak_memory_mib);
        for (bin, seconds) in self.utilization_histogram.iter_mut().zip(other.utilization_histogram)
        {
            *bin += seconds;
        }
        self.active += other.active;
    }

    /// The fraction of the allocated time that was measured.
    pub fn coverage(&self) -> f64 {
        (self.measured_seconds / self.allocated_seconds).min(1.0)
    }

    /// The measured time, with replicas that ran side by side counted once.
    pub fn wall_clock_seconds(&self) -> Seconds {
        let spans = Span::union(self.measured_spans.iter().copied());
        let elapsed: Seconds = spans.into_iter().map(Span::seconds).sum();
        elapsed.min(self.measured_seconds.round() as Seconds)
    }

    /// The 95th percentile of GPU utilization, rounded up to a tenth. `None` if it never had work.
    pub fn p95_utilization(&self) -> Option<f64> {
        let total: f64 = self.utilization_histogram.iter().sum();
        if total < ACTIVE_SECONDS_MIN {
            return None;
        }
        let mut cumulative = 0.0;
        for (tenth, seconds) in self.utilization_histogram.iter().enumerate() {
            cumulative += seconds;
            if cumulative >= total * PERCENTILE {
                return Some((tenth + 1) as f64 / UTILIZATION_BINS as f64);
            }
        }
        None
    }
}
