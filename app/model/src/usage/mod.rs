//! What GPUs did: readings, and who held and used each device. It explains charges, and never changes one.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

pub mod activity;
pub mod dcgm;
pub mod device_id;
pub mod exposition;
mod false_zero;
pub mod rollup;
pub mod serving;
pub mod trace;
pub mod track;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::PhysicalGpu;
use crate::text::{Text, named_enum};
use crate::time::{Span, Timestamp};

named_enum! {
    /// Activities are in thousandths of the device that they are read from: a busy 1g slice reads 1000.
    GpuMetric {
        MemoryUsed = "memory_used_mib",
        /// The time in which any kernel ran, which is what "GPU utilisation" means.
        Utilization = "kernel_permille",
        Sm = "sm_permille",
        Tensor = "tensor_permille",
        Bandwidth = "bandwidth_permille",
        /// Of the whole board, so never of an instance.
        Power = "power_watts",
    }
}

impl GpuMetric {
    /// An amount in the gauge's unit. `None` for what no hardware reads, such as DCGM's blank markers.
    pub fn checked(self, amount: f64) -> Option<u32> {
        // Counters over short times overshoot a little.
        let (most, believable) = match self {
            GpuMetric::MemoryUsed => (1e7, 1e7),
            GpuMetric::Power => (1e5, 1e5),
            _ => (1000.0, 1100.0),
        };
        (0.0..=believable).contains(&amount).then(|| amount.min(most).round() as u32)
    }
}

/// In the order of [`GpuMetric::ALL`]. What is not known is `None`, never zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Reading(pub [Option<u32>; GpuMetric::ALL.len()]);

impl Index<GpuMetric> for Reading {
    type Output = Option<u32>;
    fn index(&self, gauge: GpuMetric) -> &Option<u32> {
        &self.0[gauge as usize]
    }
}

impl IndexMut<GpuMetric> for Reading {
    fn index_mut(&mut self, gauge: GpuMetric) -> &mut Option<u32> {
        &mut self.0[gauge as usize]
    }
}

impl Reading {
    /// With what it lacks taken from `other`.
    pub fn or(self, other: Reading) -> Reading {
        Reading(GpuMetric::ALL.map(|gauge| self[gauge].or(other[gauge])))
    }
}

/// A card by its UUID, or one of its MIG GPU instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct DeviceId {
    pub card: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<u32>,
}

/// A container that was given a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ContainerAllocation {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
    /// `None` if the kubelet's name for it matches no device that the driver shows.
    pub device: Option<DeviceId>,
    /// The kubelet's name for it.
    pub granted: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GpuProcess {
    pub device: DeviceId,
    pub pid: u32,
    /// The program's short name. Its arguments can hold secrets.
    pub name: Option<Text>,
    pub owner: ProcessOwner,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessOwner {
    Pod { uid: Text, container_id: Option<Text> },
    Host,
    Unknown,
}

/// Something that a collector could not read, so that its silence on that is not taken for a zero.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CollectorError {
    pub part: String,
    pub cause: String,
    pub remedy: String,
}

named_enum! {
    /// What a collector read in full, so that what it does not list was not there.
    SourceCoverage {
        /// The driver's cards and their instances.
        Gpus = "cards",
        /// The devices that the kubelet has given to pods.
        Allocations = "grants",
        /// Every card's processes, with their pods.
        Processes = "processes",
    }
}

/// All that was read of one node at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSnapshot {
    pub gpus: Vec<PhysicalGpu>,
    pub readings: BTreeMap<DeviceId, Reading>,
    pub allocations: Vec<ContainerAllocation>,
    /// Each with its memory and its SM activity.
    pub processes: Vec<(GpuProcess, Reading)>,
    pub errors: Vec<CollectorError>,
    pub coverage: Vec<SourceCoverage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spanned<T> {
    pub span: Span,
    pub value: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SampleSeries {
    pub device: DeviceId,
    /// Set for one process's part of the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// In order of time.
    pub samples: Vec<(Timestamp, Reading)>,
}

/// One node's moments, with what stayed the same written once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeUsage {
    pub cards: Vec<Spanned<PhysicalGpu>>,
    pub holders: Vec<Spanned<ContainerAllocation>>,
    pub processes: Vec<Spanned<GpuProcess>>,
    pub troubles: Vec<Spanned<CollectorError>>,
    pub sights: Vec<Spanned<SourceCoverage>>,
    pub series: Vec<SampleSeries>,
}

fn lasting<T>(span: Span, values: impl IntoIterator<Item = T>) -> Vec<Spanned<T>> {
    values.into_iter().map(|value| Spanned { span, value }).collect()
}

fn join<T: Ord>(all: &mut Vec<Spanned<T>>) {
    all.sort_by(|a, b| (&a.value, a.span).cmp(&(&b.value, b.span)));
    all.dedup_by(|later, earlier| {
        let goes_on = later.value == earlier.value && later.span.start <= earlier.span.end;
        if goes_on {
            earlier.span = earlier.span.hull(later.span);
        }
        goes_on
    });
}

fn clip<T: Clone>(all: &[Spanned<T>], window: Span) -> Vec<Spanned<T>> {
    all.iter()
        .filter_map(|each| {
            Some(Spanned { span: each.span.overlap(window)?, value: each.value.clone() })
        })
        .collect()
}

impl NodeUsage {
    /// A moment that was read at the start of `span`, and stands for all of it.
    pub fn from_snapshot(span: Span, moment: NodeSnapshot) -> NodeUsage {
        let of_processes = moment
            .processes
            .iter()
            .map(|(process, reading)| (process.device.clone(), Some(process.pid), *reading));
        let of_devices =
            moment.readings.into_iter().map(|(device, reading)| (device, None, reading));
        let is_cut = |device: &DeviceId| {
            device.instance.is_none()
                && moment.gpus.iter().any(|card| card.uuid == device.card && card.has_mig_on)
        };
        // A device's blank reading is kept, or the one before it would be taken to go on.
        let known = of_devices.chain(of_processes).filter(|(device, pid, reading)| {
            *reading != Reading::default() || (pid.is_none() && !is_cut(device))
        });
        NodeUsage {
            series: known
                .map(|(device, pid, reading)| SampleSeries {
                    device,
                    pid,
                    samples: vec![(span.start, reading)],
                })
                .collect(),
            cards: lasting(span, moment.gpus),
            holders: lasting(span, moment.allocations),
            processes: lasting(span, moment.processes.into_iter().map(|(process, _)| process)),
            troubles: lasting(span, moment.errors),
            sights: lasting(span, moment.coverage),
        }
    }

    /// Parts of one node's usage as one, whatever their order. A repeated sample counts once.
    pub fn merged(parts: impl IntoIterator<Item = NodeUsage>) -> NodeUsage {
        let mut all = NodeUsage::default();
        let mut samples: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for part in parts {
            all.cards.extend(part.cards);
            all.holders.extend(part.holders);
            all.processes.extend(part.processes);
            all.troubles.extend(part.troubles);
            all.sights.extend(part.sights);
            for series in part.series {
                samples.entry((series.device, series.pid)).or_default().extend(series.samples);
            }
        }
        join(&mut all.cards);
        join(&mut all.holders);
        join(&mut all.processes);
        join(&mut all.troubles);
        join(&mut all.sights);
        for ((device, pid), mut samples) in samples {
            samples.sort();
            samples.dedup_by_key(|&mut (time, _)| time);
            all.series.push(SampleSeries { device, pid, samples });
        }
        all
    }

    pub fn within(&self, window: Span) -> NodeUsage {
        let series = self.series.iter().map(|series| SampleSeries {
            device: series.device.clone(),
            pid: series.pid,
            samples: series
                .samples
                .iter()
                .filter(|(time, _)| window.contains(*time))
                .copied()
                .collect(),
        });
        NodeUsage {
            cards: clip(&self.cards, window),
            holders: clip(&self.holders, window),
            processes: clip(&self.processes, window),
            troubles: clip(&self.troubles, window),
            sights: clip(&self.sights, window),
            series: series.filter(|series| !series.samples.is_empty()).collect(),
        }
    }

    /// What a node's collector read, and what Prometheus holds for the times when it did not.
    pub fn merged_preferring_collected(
        collected: Vec<(Span, NodeUsage)>,
        backfilled: Vec<(Span, NodeUsage)>,
    ) -> NodeUsage {
        let taken = Span::union(collected.iter().map(|&(span, _)| span));
        let rest = backfilled.iter().flat_map(|(span, usage)| {
            span.minus(&taken).into_iter().map(|free| usage.within(free))
        });
        NodeUsage::merged(collected.into_iter().map(|(_, usage)| usage).chain(rest))
    }

    /// Of all that lasted.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        fn of<T>(all: &[Spanned<T>]) -> impl Iterator<Item = Span> {
            all.iter().map(|each| each.span)
        }
        of(&self.cards)
            .chain(of(&self.holders))
            .chain(of(&self.processes))
            .chain(of(&self.troubles))
            .chain(of(&self.sights))
    }

    pub fn sample_count(&self) -> usize {
        self.series.iter().map(|series| series.samples.len()).sum()
    }
}
