//! Who held and who used a node's devices, as periods and without samples. It is small enough to keep for good.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::false_zero::FalseZeros;
use super::{
    CollectorError, ContainerAllocation, DeviceId, GpuMetric, GpuProcess, NodeUsage, ProcessOwner,
    Reading, SourceCoverage, Spanned, join,
};
use crate::cluster::PhysicalGpu;
use crate::text::Text;
use crate::time::{MINUTE, Span, Timestamp};

/// More than NVIDIA's daemons keep on a device, and less than a CUDA context.
pub const LOADED_FROM_MIB: u32 = 256;
pub const IDLE_BELOW_PERMILLE: u32 = 10;
pub const DOMINANT_FROM_PERMILLE: u32 = 800;
/// Shorter pauses are a part of working.
const IDLE_SECONDS_MIN: Timestamp = 10 * MINUTE;

/// By cluster and node.
pub type Traces = BTreeMap<(Text, Text), Arc<Trace>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub covered: Vec<Span>,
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
    /// Devices on which hardly a kernel ran.
    pub idle: Vec<Spanned<DeviceId>>,
    #[serde(rename = "hogs")]
    pub dominant_pods: Vec<Spanned<DominantPod>>,
}

/// A pod that took most of the memory, or of the SMs, of a device that several held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DominantPod {
    pub device: DeviceId,
    pub uid: Text,
    pub gauge: GpuMetric,
}

/// The times of the values that pass, in order and joined.
pub fn spans_where<T>(all: &[Spanned<T>], passes: impl Fn(&T) -> bool) -> Vec<Span> {
    Span::union(all.iter().filter(|each| passes(&each.value)).map(|each| each.span))
}

impl Trace {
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
        // Only a collector's samples follow each other without a hole, and it alone has sights.
        if !usage.sights.is_empty() {
            let samples =
                usage.series.iter().flat_map(|series| &series.samples).map(|&(time, _)| time);
            let moments =
                covered.cut(samples.chain(usage.sights.iter().map(|sight| sight.span.end)));
            let moment =
                |time| moments.get(moments.partition_point(|moment| moment.start < time)).copied();
            trace.add_devices(usage, &moment);
            trace.add_hogs(usage, &moment);
        }
        trace.tidy();
        trace
    }

    fn add_devices(&mut self, usage: &NodeUsage, moment: &impl Fn(Timestamp) -> Option<Span>) {
        let false_zeros = FalseZeros::of(usage);
        for series in usage.series.iter().filter(|series| series.pid.is_none()) {
            let periods = |passes: fn(Reading) -> bool| {
                let believed = |&&(time, reading): &&_| {
                    passes(false_zeros.believed(&series.device, time, reading))
                };
                let spans = Span::union(
                    series.samples.iter().filter(believed).filter_map(|&(time, _)| moment(time)),
                );
                spans.into_iter().map(|span| Spanned { span, value: series.device.clone() })
            };
            self.loaded
                .extend(periods(|reading| reading[GpuMetric::MemoryUsed] >= Some(LOADED_FROM_MIB)));
            self.idle.extend(periods(|reading| {
                reading.utilization().is_some_and(|permille| permille < IDLE_BELOW_PERMILLE)
            }));
        }
    }

    fn add_hogs(&mut self, usage: &NodeUsage, moment: &impl Fn(Timestamp) -> Option<Span>) {
        let mut pods: BTreeMap<&DeviceId, BTreeSet<_>> = BTreeMap::new();
        for ContainerAllocation { namespace, pod, device, .. } in
            usage.holders.iter().map(|holder| &holder.value)
        {
            device
                .iter()
                .for_each(|device| _ = pods.entry(device).or_default().insert((namespace, pod)));
        }
        let mut owners: BTreeMap<_, Vec<(Span, &Text)>> = BTreeMap::new();
        for Spanned { span, value: process } in &usage.processes {
            if let (ProcessOwner::Pod { uid, .. }, Some(2..)) =
                (&process.owner, pods.get(&process.device).map(BTreeSet::len))
            {
                owners.entry((&process.device, Some(process.pid))).or_default().push((*span, uid));
            }
        }
        let mut sums: BTreeMap<(&DeviceId, &Text, GpuMetric, Timestamp), u64> = BTreeMap::new();
        for series in &usage.series {
            for &(span, uid) in owners.get(&(&series.device, series.pid)).into_iter().flatten() {
                for &(time, reading) in
                    series.samples.iter().filter(|&&(time, _)| span.contains(time))
                {
                    for gauge in [GpuMetric::MemoryUsed, GpuMetric::Sm] {
                        *sums.entry((&series.device, uid, gauge, time)).or_default() +=
                            u64::from(reading[gauge].unwrap_or(0));
                    }
                }
            }
        }
        for ((device, uid, gauge, time), sum) in sums {
            let whole =
                if gauge == GpuMetric::Sm { Some(1000) } else { self.memory_mib(device, time) };
            if whole.is_some_and(|whole| {
                sum > 0 && sum * 1000 >= u64::from(whole) * u64::from(DOMINANT_FROM_PERMILLE)
            }) {
                let value = DominantPod { device: device.clone(), uid: uid.clone(), gauge };
                self.dominant_pods.extend(moment(time).map(|span| Spanned { span, value }));
            }
        }
    }

    /// A device's card as it was at a time, or else at another.
    pub fn gpu(&self, device: &DeviceId, time: Timestamp) -> Option<&PhysicalGpu> {
        let own = self.gpus.iter().filter(|card| card.value.uuid == device.card);
        own.max_by_key(|card| (card.span.contains(time), card.span.end)).map(|card| &card.value)
    }

    fn memory_mib(&self, device: &DeviceId, time: Timestamp) -> Option<u32> {
        let card = self.gpu(device, time)?;
        device.instance.map_or(card.memory_mib, |id| card.instance(id)?.memory_mib)
    }

    /// Whatever their order. What is repeated counts once.
    pub fn merged(parts: impl IntoIterator<Item = Trace>) -> Trace {
        let mut all = Trace::default();
        for part in parts {
            all.covered.extend(part.covered);
            all.coverage.extend(part.coverage);
            all.errors.extend(part.errors);
            all.gpus.extend(part.gpus);
            all.allocations.extend(part.allocations);
            all.processes.extend(part.processes);
            all.loaded.extend(part.loaded);
            all.idle.extend(part.idle);
            all.dominant_pods.extend(part.dominant_pods);
        }
        all.tidy();
        all
    }

    fn tidy(&mut self) {
        self.covered = Span::union(self.covered.drain(..));
        join(&mut self.coverage);
        join(&mut self.errors);
        join(&mut self.gpus);
        join(&mut self.allocations);
        join(&mut self.processes);
        join(&mut self.loaded);
        join(&mut self.idle);
        join(&mut self.dominant_pods);
        let may_go_on = |span: Span| {
            self.covered.iter().any(|own| own.start == span.start || own.end == span.end)
        };
        self.idle.retain(|idle| idle.span.seconds() >= IDLE_SECONDS_MIN || may_go_on(idle.span));
    }

    /// Drops what had ended by a time. What goes on keeps its start.
    pub fn forget_before(&mut self, time: Timestamp) {
        fn forget<T>(all: &mut Vec<Spanned<T>>, time: Timestamp) {
            all.retain(|each| each.span.end > time);
        }
        self.covered = Span::new(time, Span::ALWAYS.end).within(&self.covered);
        forget(&mut self.coverage, time);
        forget(&mut self.errors, time);
        forget(&mut self.gpus, time);
        forget(&mut self.allocations, time);
        forget(&mut self.processes, time);
        forget(&mut self.loaded, time);
        forget(&mut self.idle, time);
        forget(&mut self.dominant_pods, time);
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.covered.last().map(|span| span.end)
    }
}
