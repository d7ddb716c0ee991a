//! Reduces a node's samples to periods: which pods were allocated each device, and which used it.
//!
//! A trace is small enough to keep for good. These types are a stored format. A new field needs a
//! default, and stored names must not change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::false_zero::FalseZeros;
use super::node_usage::{NodeUsage, SampleSeries};
use super::reading::{GpuMetric, Reading};
use super::snapshot::{
    CollectorError, ContainerAllocation, DeviceId, GpuProcess, ProcessOwner, SourceCoverage,
};
use super::spanned::{Spanned, coalesce, remove_ended};
use crate::cluster::PhysicalGpu;
use crate::text::Text;
use crate::time::{MINUTE, Seconds, Span, Timestamp};

/// More than NVIDIA's daemons keep on a device, and less than a CUDA context.
pub const LOADED_FROM_MIB: u32 = 256;
/// A device is idle while its utilization is below this.
pub const IDLE_BELOW_PERMILLE: u32 = 10;
/// The part of a shared device from which one pod is a [`DominantPod`].
pub const DOMINANT_FROM_PERMILLE: u32 = 800;
/// Shorter pauses are a part of working.
const IDLE_SECONDS_MIN: Seconds = 10 * MINUTE;

/// All traces, by cluster and node.
pub type Traces = BTreeMap<(Text, Text), Arc<Trace>>;

/// What happened on one node's devices, as periods and without samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    /// The periods for which there is any data.
    pub covered: Vec<Span>,
    /// What the collector read in full, and when.
    #[serde(rename = "sights")]
    pub coverage: Vec<Spanned<SourceCoverage>>,
    #[serde(rename = "troubles")]
    pub errors: Vec<Spanned<CollectorError>>,
    #[serde(rename = "cards")]
    pub gpus: Vec<Spanned<PhysicalGpu>>,
    #[serde(rename = "holders")]
    pub allocations: Vec<Spanned<ContainerAllocation>>,
    pub processes: Vec<Spanned<GpuProcess>>,
    /// Devices with something in their memory.
    pub loaded: Vec<Spanned<DeviceId>>,
    /// Devices with next to no utilization.
    pub idle: Vec<Spanned<DeviceId>>,
    #[serde(rename = "hogs")]
    pub dominant_pods: Vec<Spanned<DominantPod>>,
}

/// A pod that took most of the memory, or of the SMs, of a device that several pods shared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DominantPod {
    pub device: DeviceId,
    pub uid: Text,
    pub gauge: GpuMetric,
}

/// The times at which any value matches, in order and joined.
pub fn spans_where<T>(list: &[Spanned<T>], matches: impl Fn(&T) -> bool) -> Vec<Span> {
    Span::union(list.iter().filter(|entry| matches(&entry.value)).map(|entry| entry.span))
}

/// The period that each sample of a node stands for: from its own time to the next sample's.
struct SamplePeriods(Vec<Span>);

impl SamplePeriods {
    fn new(covered: Span, usage: &NodeUsage) -> SamplePeriods {
        let sample_times =
            usage.series.iter().flat_map(|series| &series.samples).map(|&(time, _)| time);
        let coverage_ends = usage.sights.iter().map(|coverage| coverage.span.end);
        SamplePeriods(covered.cut(sample_times.chain(coverage_ends)))
    }

    fn starting_at(&self, time: Timestamp) -> Option<Span> {
        self.0.get(self.0.partition_point(|period| period.start < time)).copied()
    }

    /// The joined periods of the samples that match.
    fn matching(
        &self,
        series: &SampleSeries,
        matches: impl Fn(Timestamp, Reading) -> bool,
    ) -> Vec<Spanned<DeviceId>> {
        let samples = series.samples.iter().filter(|&&(time, reading)| matches(time, reading));
        let spans = Span::union(samples.filter_map(|&(time, _)| self.starting_at(time)));
        spans.into_iter().map(|span| Spanned { span, value: series.device.clone() }).collect()
    }
}

impl Trace {
    /// The trace of a node's usage during `covered`.
    pub fn of(covered: Span, usage: &NodeUsage) -> Trace {
        let mut trace = Trace {
            covered: Span::union([covered]),
            coverage: usage.sights.clone(),
            errors: usage.troubles.clone(),
            gpus: usage.cards.clone(),
            allocations: usage.holders.clone(),
            processes: usage.processes.clone(),
            ..Trace::default()
        };
        // Only a collector's samples follow each other without a gap, and only it has coverage.
        if !usage.sights.is_empty() {
            let periods = SamplePeriods::new(covered, usage);
            trace.add_loaded_and_idle(usage, &periods);
            trace.add_dominant_pods(usage, &periods);
        }
        trace.normalize();
        trace
    }

    fn add_loaded_and_idle(&mut self, usage: &NodeUsage, periods: &SamplePeriods) {
        let false_zeros = FalseZeros::of(usage);
        for series in usage.device_series() {
            self.loaded.extend(periods.matching(series, |_, reading| {
                reading[GpuMetric::MemoryUsed] >= Some(LOADED_FROM_MIB)
            }));
            self.idle.extend(periods.matching(series, |time, reading| {
                let utilization =
                    false_zeros.corrected(&series.device, time, reading).utilization();
                utilization.is_some_and(|permille| permille < IDLE_BELOW_PERMILLE)
            }));
        }
    }

    fn add_dominant_pods(&mut self, usage: &NodeUsage, periods: &SamplePeriods) {
        for (PodSample { device, uid, metric, time }, used) in usage_of_sharing_pods(usage) {
            let capacity =
                if metric == GpuMetric::Sm { Some(1000) } else { self.memory_mib(device, time) };
            let Some(capacity) = capacity else {
                continue;
            };
            let is_dominant =
                used > 0 && used * 1000 >= u64::from(capacity) * u64::from(DOMINANT_FROM_PERMILLE);
            if is_dominant && let Some(span) = periods.starting_at(time) {
                let value = DominantPod { device: device.clone(), uid: uid.clone(), gauge: metric };
                self.dominant_pods.push(Spanned { span, value });
            }
        }
    }

    /// A device's physical GPU as it was at `time`, or else as it was last seen.
    pub fn gpu(&self, device: &DeviceId, time: Timestamp) -> Option<&PhysicalGpu> {
        let versions = self.gpus.iter().filter(|gpu| gpu.value.uuid == device.card);
        versions.max_by_key(|gpu| (gpu.span.contains(time), gpu.span.end)).map(|gpu| &gpu.value)
    }

    fn memory_mib(&self, device: &DeviceId, time: Timestamp) -> Option<u32> {
        let gpu = self.gpu(device, time)?;
        match device.instance {
            Some(id) => gpu.instance(id)?.memory_mib,
            None => gpu.memory_mib,
        }
    }

    /// Joins parts of one node's trace, in any order. What is repeated counts once.
    pub fn merged(parts: impl IntoIterator<Item = Trace>) -> Trace {
        let mut merged = Trace::default();
        for part in parts {
            merged.covered.extend(part.covered);
            merged.coverage.extend(part.coverage);
            merged.errors.extend(part.errors);
            merged.gpus.extend(part.gpus);
            merged.allocations.extend(part.allocations);
            merged.processes.extend(part.processes);
            merged.loaded.extend(part.loaded);
            merged.idle.extend(part.idle);
            merged.dominant_pods.extend(part.dominant_pods);
        }
        merged.normalize();
        merged
    }

    /// Joins periods that touch, and drops short pauses.
    fn normalize(&mut self) {
        self.covered = Span::union(self.covered.drain(..));
        coalesce(&mut self.coverage);
        coalesce(&mut self.errors);
        coalesce(&mut self.gpus);
        coalesce(&mut self.allocations);
        coalesce(&mut self.processes);
        coalesce(&mut self.loaded);
        coalesce(&mut self.idle);
        coalesce(&mut self.dominant_pods);
        self.idle.retain(|Spanned { span, .. }| {
            // A pause at an edge of the data may turn out longer once more is merged in.
            span.seconds() >= IDLE_SECONDS_MIN
                || self
                    .covered
                    .iter()
                    .any(|covered| covered.start == span.start || covered.end == span.end)
        });
    }

    /// Drops what had ended by `time`. What continues keeps its start.
    pub fn forget_before(&mut self, time: Timestamp) {
        self.covered = Span::new(time, Span::ALWAYS.end).within(&self.covered);
        remove_ended(&mut self.coverage, time);
        remove_ended(&mut self.errors, time);
        remove_ended(&mut self.gpus, time);
        remove_ended(&mut self.allocations, time);
        remove_ended(&mut self.processes, time);
        remove_ended(&mut self.loaded, time);
        remove_ended(&mut self.idle, time);
        remove_ended(&mut self.dominant_pods, time);
    }

    /// The end of its data.
    pub fn end(&self) -> Option<Timestamp> {
        self.covered.last().map(|span| span.end)
    }
}

/// One metric of one pod on one device at one time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PodSample<'a> {
    device: &'a DeviceId,
    uid: &'a Text,
    metric: GpuMetric,
    time: Timestamp,
}

/// The memory and SM activity of each pod on a shared device, summed over its processes.
fn usage_of_sharing_pods(usage: &NodeUsage) -> BTreeMap<PodSample<'_>, u64> {
    let shared = shared_devices(usage);
    let mut pods_by_process: BTreeMap<_, Vec<(Span, &Text)>> = BTreeMap::new();
    for Spanned { span, value: process } in &usage.processes {
        if let ProcessOwner::Pod { uid, .. } = &process.owner
            && shared.contains(&process.device)
        {
            let key = (&process.device, Some(process.pid));
            pods_by_process.entry(key).or_default().push((*span, uid));
        }
    }
    let mut sums = BTreeMap::new();
    for SampleSeries { device, pid, samples } in &usage.series {
        for &(span, uid) in pods_by_process.get(&(device, *pid)).into_iter().flatten() {
            for &(time, reading) in samples.iter().filter(|&&(time, _)| span.contains(time)) {
                for metric in [GpuMetric::MemoryUsed, GpuMetric::Sm] {
                    let sum = sums.entry(PodSample { device, uid, metric, time }).or_default();
                    *sum += u64::from(reading[metric].unwrap_or(0));
                }
            }
        }
    }
    sums
}

/// The devices that were allocated to more than one pod.
fn shared_devices(usage: &NodeUsage) -> BTreeSet<&DeviceId> {
    let mut pods_by_device: BTreeMap<&DeviceId, BTreeSet<_>> = BTreeMap::new();
    for Spanned { value: allocation, .. } in &usage.holders {
        if let Some(device) = &allocation.device {
            pods_by_device
                .entry(device)
                .or_default()
                .insert((&allocation.namespace, &allocation.pod));
        }
    }
    pods_by_device
        .into_iter()
        .filter(|(_, pods)| pods.len() > 1)
        .map(|(device, _)| device)
        .collect()
}
