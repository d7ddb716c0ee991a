//! What one device did over some time: sums, peaks and a distribution, from which no sample is needed.

use serde::{Deserialize, Serialize};

use super::track::{Subject, Summary, identity};
use super::{Gauge, Reading};
use crate::text::Text;
use crate::time::Second;

/// A CUDA context alone takes more, and an empty MIG instance shows less.
const NOTHING_LOADED_MIB: u32 = 100;
pub const WHOLE_SLICES: u32 = 7;
pub const TENTHS: usize = 10;

/// A device while the same pods held it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    /// Its card's UUID.
    pub card: Text,
    pub instance: Option<u32>,
    /// What people call it, such as "GPU 3 · 1g.10gb #9".
    pub name: Text,
    pub extent: Extent,
    pub tenants: Vec<Tenant>,
}

/// What a seat stands for. A sheet knows only of pods, and with a `gpu` column of their devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Extent {
    #[default]
    Device,
    DeviceOfPod,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tenant {
    pub namespace: Text,
    pub pod: Text,
    /// This device's compute slices, and those of all that the pod holds.
    pub part: (u32, u32),
}

impl Subject for Seat {
    fn identities(&self) -> Vec<u64> {
        let pods = self.tenants.iter().map(|tenant| identity((&tenant.namespace, &tenant.pod)));
        pods.chain([identity((&self.card, self.instance))]).collect()
    }
}

/// A value times seconds, and the seconds in which it was known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Integral {
    pub sum: f32,
    pub seconds: f32,
}

impl Integral {
    fn of(value: Option<f32>, seconds: f32) -> Integral {
        value.map_or(Integral::default(), |value| Integral { sum: value * seconds, seconds })
    }
}

/// Activities run from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// In the order of [`Gauge::ALL`], up to power. Memory is in MiB.
    pub gauges: [Integral; 5],
    /// Kernel less tensor activity, of the samples that have both.
    pub gap: Integral,
    /// The busy seconds of samples that have tensor and bandwidth activity too, and the useful ones of those.
    pub judged: f32,
    pub useful: f32,
    /// Seconds with nothing in memory and no kernel.
    pub unstarted: f32,
    /// Seconds with something in memory, within five minutes in which no kernel ran at all.
    pub parked: f32,
    /// The seconds at each tenth of kernel activity. The first is up to and including 10%.
    pub kernel_tenths: [f32; TENTHS],
    pub memory_peak_mib: u32,
    /// The device's own. Zero if its source does not tell.
    pub memory_mib: u32,
}

impl Activity {
    pub fn of(mut reading: Reading, memory_mib: Option<u32>, seconds: Second) -> Activity {
        reading[Gauge::Kernel] = reading.kernel();
        let (seconds, used) = (seconds as f32, reading[Gauge::MemoryUsed]);
        let [kernel, sm, tensor, bandwidth] = [Gauge::Kernel, Gauge::Sm, Gauge::Tensor, Gauge::Bandwidth]
            .map(|gauge| reading[gauge].map(|permille| permille.min(1000) as f32 / 1000.0));
        let mut activity = Activity {
            gauges: [used.map(|mib| mib as f32), kernel, sm, tensor, bandwidth]
                .map(|value| Integral::of(value, seconds)),
            gap: Integral::of(kernel.zip(tensor).map(|(kernel, tensor)| (kernel - tensor).max(0.0)), seconds),
            memory_peak_mib: used.unwrap_or(0),
            memory_mib: memory_mib.unwrap_or(0),
            ..Activity::default()
        };
        if let (Some(kernel), Some(tensor), Some(bandwidth)) = (kernel, tensor, bandwidth) {
            (activity.judged, activity.useful) = (kernel * seconds, tensor.max(bandwidth).min(kernel) * seconds);
        }
        match (reading[Gauge::Kernel], used) {
            (Some(0), Some(..NOTHING_LOADED_MIB)) => activity.unstarted = seconds,
            (Some(0), Some(_)) => activity.parked = seconds,
            _ => {}
        }
        if let Some(permille) = reading[Gauge::Kernel] {
            activity.kernel_tenths[(permille.saturating_sub(1) as usize / 100).min(TENTHS - 1)] = seconds;
        }
        activity
    }

    pub fn gauge(&self, gauge: Gauge) -> Integral {
        self.gauges[gauge as usize]
    }

    /// Adds a multiple of another, whenever that was.
    #[inline]
    pub fn add(&mut self, other: &Activity, times: f32) {
        for (own, other) in self.gauges.iter_mut().zip(&other.gauges).chain([(&mut self.gap, &other.gap)]) {
            own.sum += other.sum * times;
            own.seconds += other.seconds * times;
        }
        self.judged += other.judged * times;
        self.useful += other.useful * times;
        self.unstarted += other.unstarted * times;
        self.parked += other.parked * times;
        self.kernel_tenths.iter_mut().zip(other.kernel_tenths).for_each(|(own, other)| *own += other * times);
        self.memory_peak_mib = self.memory_peak_mib.max(other.memory_peak_mib);
        self.memory_mib = self.memory_mib.max(other.memory_mib);
    }
}

impl Summary for Activity {
    fn absorb(&mut self, later: &Activity, is_fine: bool) {
        self.add(later, 1.0);
        if is_fine && self.gauge(Gauge::Kernel).sum > 0.0 {
            self.parked = 0.0;
        }
    }

    fn part(&self, fraction: f64) -> Activity {
        let mut part = Activity::default();
        part.add(self, fraction as f32);
        part
    }
}
