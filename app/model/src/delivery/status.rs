//! What a server remembers of each collector, for the Sources page.

use serde::{Deserialize, Serialize};

use super::format::{Delivery, DeliveryGap};
use crate::cluster::{MigInstance, PhysicalGpu};
use crate::text::Text;
use crate::time::{DAY, MINUTE, Seconds, Span, Timestamp};
use crate::usage::{CollectorError, DeviceId, GpuMetric, NodeUsage, Reading};

/// A collector reports at least once a minute, and counts as silent after this long.
pub const SILENT_AFTER: Seconds = 3 * MINUTE;
/// How far back a server lists its collectors and their coverage.
pub const COLLECTOR_HISTORY: Seconds = 7 * DAY;

/// A collector that a server has heard from.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownCollector {
    pub cluster: Text,
    /// Empty for a cluster's watch.
    pub node: Text,
    /// By the server's clock.
    pub last_seen: Timestamp,
    pub status: CollectorStatus,
    /// Why its latest delivery was refused, if it was.
    pub refusal: Option<String>,
    pub covered: Vec<Span>,
    pub gaps: Vec<DeliveryGap>,
}

/// What a collector's latest delivery said. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectorStatus {
    pub version: Text,
    #[serde(rename = "troubles")]
    pub errors: Vec<CollectorError>,
    #[serde(rename = "cards")]
    pub gpus: Vec<GpuStatus>,
}

/// The latest readings of one physical GPU, summed over its MIG instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuStatus {
    pub product: Option<Text>,
    pub instances: usize,
    pub memory_mib: Option<u32>,
    pub memory_used_mib: Option<u32>,
    /// GPU utilization in thousandths. Instances are weighted by their compute slices.
    pub kernel_permille: Option<u32>,
}

impl Delivery {
    /// The collector's state at the end of this delivery's period.
    pub fn status(&self) -> CollectorStatus {
        let end = self.content.covered.end;
        let last_second = Span::new(end - 1, end);
        let mut gpus = Vec::new();
        if let Some(usage) = &self.content.usage {
            for gpu in &usage.cards {
                if gpu.span.overlap(last_second).is_some() {
                    gpus.push(GpuStatus::new(&gpu.value, usage));
                }
            }
        }
        CollectorStatus { version: self.version.clone(), errors: self.content.errors.clone(), gpus }
    }
}

/// The latest reading of a whole GPU or of one of its instances.
struct WeightedReading {
    weight: u64,
    reading: Reading,
}

impl GpuStatus {
    fn new(gpu: &PhysicalGpu, usage: &NodeUsage) -> GpuStatus {
        let mut parts = Vec::new();
        if gpu.instances.is_empty() {
            parts.push(WeightedReading { weight: 1, reading: latest_reading(usage, gpu, None) });
        }
        for instance in &gpu.instances {
            if let Some(slices) = compute_slices(instance) {
                let reading = latest_reading(usage, gpu, Some(instance.id));
                parts.push(WeightedReading { weight: slices.into(), reading });
            }
        }
        GpuStatus {
            product: gpu.product.clone(),
            instances: gpu.instances.len(),
            memory_mib: gpu.memory_mib,
            memory_used_mib: total_memory_used(&parts),
            kernel_permille: mean_utilization(&parts),
        }
    }
}

/// An instance without a compute instance has no profile, and can do nothing.
fn compute_slices(instance: &MigInstance) -> Option<u8> {
    instance.profile.as_ref()?.split('g').next()?.parse().ok()
}

fn latest_reading(usage: &NodeUsage, gpu: &PhysicalGpu, instance: Option<u32>) -> Reading {
    let device = DeviceId { card: gpu.uuid.clone(), instance };
    let series = usage.device_series().find(|series| series.device == device);
    let sample = series.and_then(|series| series.samples.last());
    sample.map_or(Reading::default(), |&(_, reading)| reading)
}

/// Unknown if any part's is.
fn total_memory_used(parts: &[WeightedReading]) -> Option<u32> {
    if parts.is_empty() {
        return None;
    }
    let mut total = 0_u32;
    for part in parts {
        total = total.checked_add(part.reading[GpuMetric::MemoryUsed]?)?;
    }
    Some(total)
}

/// Unknown if any part's is.
fn mean_utilization(parts: &[WeightedReading]) -> Option<u32> {
    let mut weighted_sum = 0;
    let mut total_weight = 0;
    for WeightedReading { weight, reading } in parts {
        weighted_sum += weight * u64::from(reading[GpuMetric::Utilization]?);
        total_weight += weight;
    }
    weighted_sum.checked_div(total_weight)?.try_into().ok()
}
