//! One node's samples over a period, as they are delivered, stored and served.
//!
//! These types are a stored format and a part of the API. A new field needs a default, and stored
//! names must not change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reading::Reading;
use super::snapshot::{
    CollectorError, ContainerAllocation, DeviceId, GpuProcess, NodeSnapshot, SourceCoverage,
};
use super::spanned::{Spanned, all_during, clip, coalesce, spans};
use crate::cluster::PhysicalGpu;
use crate::time::{Span, Timestamp};

/// The samples of one device, or of one process on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SampleSeries {
    pub device: DeviceId,
    /// Set for one process's part of the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// In order of time.
    pub samples: Vec<(Timestamp, Reading)>,
}

/// One node's snapshots over a period, with what stayed the same written once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeUsage {
    /// The physical GPUs.
    pub cards: Vec<Spanned<PhysicalGpu>>,
    /// The devices that were allocated to containers.
    pub holders: Vec<Spanned<ContainerAllocation>>,
    pub processes: Vec<Spanned<GpuProcess>>,
    /// What the collector could not read.
    pub troubles: Vec<Spanned<CollectorError>>,
    /// What the collector read in full.
    pub sights: Vec<Spanned<SourceCoverage>>,
    pub series: Vec<SampleSeries>,
}

impl NodeUsage {
    /// A snapshot that was read at the start of `span`, and stands for all of it.
    pub fn from_snapshot(span: Span, snapshot: NodeSnapshot) -> NodeUsage {
        let mut series = Vec::new();
        for (device, reading) in snapshot.readings {
            // A device's blank reading is kept, or the one before it would be taken to continue.
            if reading != Reading::default() || !is_partitioned_gpu(&device, &snapshot.gpus) {
                series.push(SampleSeries {
                    device,
                    pid: None,
                    samples: vec![(span.start, reading)],
                });
            }
        }
        for (process, reading) in &snapshot.processes {
            if *reading != Reading::default() {
                series.push(SampleSeries {
                    device: process.device.clone(),
                    pid: Some(process.pid),
                    samples: vec![(span.start, *reading)],
                });
            }
        }
        NodeUsage {
            cards: all_during(span, snapshot.gpus),
            holders: all_during(span, snapshot.allocations),
            processes: all_during(span, snapshot.processes.into_iter().map(|(process, _)| process)),
            troubles: all_during(span, snapshot.errors),
            sights: all_during(span, snapshot.coverage),
            series,
        }
    }

    /// Joins parts of one node's usage, in any order. A repeated sample counts once.
    pub fn merged(parts: impl IntoIterator<Item = NodeUsage>) -> NodeUsage {
        let mut merged = NodeUsage::default();
        let mut samples: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for part in parts {
            merged.cards.extend(part.cards);
            merged.holders.extend(part.holders);
            merged.processes.extend(part.processes);
            merged.troubles.extend(part.troubles);
            merged.sights.extend(part.sights);
            for series in part.series {
                samples.entry((series.device, series.pid)).or_default().extend(series.samples);
            }
        }
        coalesce(&mut merged.cards);
        coalesce(&mut merged.holders);
        coalesce(&mut merged.processes);
        coalesce(&mut merged.troubles);
        coalesce(&mut merged.sights);
        for ((device, pid), mut samples) in samples {
            samples.sort();
            samples.dedup_by_key(|&mut (time, _)| time);
            merged.series.push(SampleSeries { device, pid, samples });
        }
        merged
    }

    /// The part that lies within `window`.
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

    /// What a node's collector read, and what Prometheus has for the times when it did not.
    pub fn merged_preferring_collected(
        collected: Vec<(Span, NodeUsage)>,
        backfilled: Vec<(Span, NodeUsage)>,
    ) -> NodeUsage {
        let collected_spans = Span::union(collected.iter().map(|&(span, _)| span));
        let mut parts: Vec<NodeUsage> = collected.into_iter().map(|(_, usage)| usage).collect();
        for (span, usage) in backfilled {
            for gap in span.minus(&collected_spans) {
                parts.push(usage.within(gap));
            }
        }
        NodeUsage::merged(parts)
    }

    /// The series of whole devices, without those of processes.
    pub(crate) fn device_series(&self) -> impl Iterator<Item = &SampleSeries> {
        self.series.iter().filter(|series| series.pid.is_none())
    }

    /// The periods of everything but the samples.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        spans(&self.cards)
            .chain(spans(&self.holders))
            .chain(spans(&self.processes))
            .chain(spans(&self.troubles))
            .chain(spans(&self.sights))
    }

    pub fn sample_count(&self) -> usize {
        self.series.iter().map(|series| series.samples.len()).sum()
    }
}

fn is_partitioned_gpu(device: &DeviceId, gpus: &[PhysicalGpu]) -> bool {
    device.instance.is_none() && gpus.iter().any(|gpu| gpu.uuid == device.card && gpu.has_mig_on)
}
