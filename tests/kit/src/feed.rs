//! Feeds collectors' deliveries to a cost model and a finding tracker, as a server does.

use std::collections::BTreeMap;
use std::sync::Arc;

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::findings::{FindingTracker, TRACE_LOOK_BACK};
use slicebook_model::cluster::{
    Batch, BatchSource, Facts, GpuInventory, MigInstance, Observation, PhysicalGpu, WatchPosition,
    read_item,
};
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
use slicebook_model::usage::rollup::{Measurements, Rollup};
use slicebook_model::usage::trace::{Trace, Traces};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, GpuProcess, NodeSnapshot, NodeUsage, ProcessOwner,
    Reading, SourceCoverage, device_id,
};

use crate::Object;

pub const CLUSTER: &str = "default";
pub const GPU_MIB: u32 = 81_920;

/// What a node's collector reads at one time. Devices go by the kubelet's names: `GPU-0`,
/// `GPU-0::2` or `MIG-0-1`.
#[derive(Clone)]
pub struct NodeSample(pub NodeSnapshot);

impl NodeSample {
    /// Empty and idle GPUs, each partitioned into these profiles.
    pub fn of(gpus: u32, profiles: &[&str]) -> NodeSample {
        let gpu = |minor| {
            let instance = |(id, profile): (u32, &&str)| MigInstance {
                id,
                profile: Some((*profile).into()),
                uuids: vec![format!("MIG-{minor}-{id}").into()],
                ..MigInstance::default()
            };
            PhysicalGpu {
                uuid: format!("GPU-{minor}").into(),
                minor: Some(minor),
                memory_mib: Some(GPU_MIB),
                has_mig_on: !profiles.is_empty(),
                instances: (0..).zip(profiles).map(instance).collect(),
                ..PhysicalGpu::default()
            }
        };
        let sample = NodeSample(NodeSnapshot {
            gpus: (0..gpus).map(gpu).collect(),
            coverage: SourceCoverage::ALL.into(),
            ..NodeSnapshot::default()
        });
        sample.names().iter().fold(sample, |sample, name| sample.reads(name, 0, 0))
    }

    pub fn names(&self) -> Vec<String> {
        let of = |gpu: &PhysicalGpu| {
            if gpu.has_mig_on {
                gpu.instances.iter().map(|instance| instance.uuids[0].to_string()).collect()
            } else {
                vec![gpu.uuid.to_string()]
            }
        };
        self.0.gpus.iter().flat_map(of).collect()
    }

    fn device(&self, name: &str) -> DeviceId {
        device_id::resolve(name, &self.0.gpus).expect("the node has that device")
    }

    pub fn reads(mut self, name: &str, memory_mib: u32, kernel_percent: u32) -> NodeSample {
        let reading =
            Reading([Some(memory_mib), Some(kernel_percent * 10), None, None, None, None]);
        self.0.readings.insert(self.device(name), reading);
        self
    }

    pub fn allocated(mut self, name: &str, path: &str) -> NodeSample {
        let (namespace, pod) = path.split_once('/').expect("namespace/name");
        let device = device_id::resolve(name, &self.0.gpus);
        self.0.allocations.push(ContainerAllocation {
            namespace: namespace.into(),
            pod: pod.into(),
            container: "main".into(),
            device,
            granted: Some(name.into()),
        });
        self
    }

    pub fn process(mut self, name: &str, program: &str, owner: ProcessOwner) -> NodeSample {
        let pid = format!("{owner:?}{program}")
            .bytes()
            .fold(0, |pid, byte| (pid * 31 + u32::from(byte)) % 4_000_000);
        self.0.processes.push((
            GpuProcess { device: self.device(name), pid, name: Some(program.into()), owner },
            Reading::default(),
        ));
        self
    }

    /// By a pod of [`crate::pod`].
    pub fn used(self, name: &str, path: &str) -> NodeSample {
        self.process(
            name,
            "python",
            ProcessOwner::Pod { uid: format!("Pod-{path}").into(), container_id: None },
        )
    }

    /// Allocated, used and busy.
    pub fn works(self, name: &str, path: &str) -> NodeSample {
        self.allocated(name, path).used(name, path).reads(name, 20_000, 70)
    }

    /// Of the process that was added last.
    pub fn taking(mut self, gauge: GpuMetric, amount: u32) -> NodeSample {
        self.0.processes.last_mut().expect("a process").1[gauge] = Some(amount);
        self
    }

    pub fn without(mut self, source: SourceCoverage) -> NodeSample {
        self.0.coverage.retain(|&own| own != source);
        match source {
            SourceCoverage::Gpus => {
                self.0 = NodeSnapshot {
                    coverage: vec![SourceCoverage::Allocations],
                    ..NodeSnapshot::default()
                }
            }
            SourceCoverage::Allocations => self.0.allocations.clear(),
            SourceCoverage::Processes => self.0.processes.clear(),
        }
        self
    }
}

pub struct Feed {
    facts: Facts,
    part: u32,
    gpus: BTreeMap<String, Vec<PhysicalGpu>>,
    traces: Traces,
    measurements: Arc<Measurements>,
    pub settings: Settings,
    pub tracker: FindingTracker,
}

impl Default for Feed {
    /// A GPU of the usual node costs 3.50 an hour.
    fn default() -> Feed {
        let rows = read_price_file(b"instance_type,gpu_hourly\nbox,3.50").expect("a sound sheet");
        Feed {
            facts: Facts::history(),
            part: 0,
            gpus: BTreeMap::new(),
            traces: Traces::new(),
            measurements: Arc::default(),
            settings: PriceSettings::default()
                .edited(&PriceEdit::Add(rows))
                .expect("dollars")
                .into(),
            tracker: FindingTracker::default(),
        }
    }
}

impl Feed {
    /// The watch's next part. Each object comes with the time since which it has been so.
    pub fn watch<'a>(
        &mut self,
        covered: Span,
        objects: impl IntoIterator<Item = &'a (Timestamp, Object)>,
    ) {
        let observation = |(since, object): &(Timestamp, Object)| {
            Observation::since(
                *since,
                read_item(&object.0, "List").expect("an object").expect("one that is kept"),
            )
        };
        let link = Some(WatchPosition {
            run: 1,
            first: self.part,
            last: self.part,
            lists_everything: self.part == 0,
        });
        let batch = Batch {
            watch_position: link,
            observations: objects.into_iter().map(observation).collect(),
            ..Batch::new(CLUSTER, BatchSource::Watch, covered)
        };
        self.facts.add_batch(batch).expect("one cluster");
        self.part += 1;
    }

    /// Samples that follow each other.
    pub fn deliver(&mut self, node: &str, samples: Vec<(Span, NodeSample)>) {
        let Some(covered) = samples.iter().map(|(span, _)| *span).reduce(Span::hull) else {
            return;
        };
        for (span, NodeSample(moment)) in
            samples.iter().filter(|(_, sample)| sample.0.coverage.contains(&SourceCoverage::Gpus))
        {
            if self.gpus.insert(node.into(), moment.gpus.clone()).as_ref() != Some(&moment.gpus) {
                let inventory = slicebook_model::cluster::ClusterObject::Inventory(GpuInventory {
                    node: node.into(),
                    gpus: moment.gpus.clone(),
                });
                let batch = Batch {
                    observations: vec![Observation::since(span.start, inventory)],
                    ..Batch::new(CLUSTER, BatchSource::Node, Span::new(0, 0))
                };
                self.facts.add_batch(batch).expect("one cluster");
            }
        }
        let usage = NodeUsage::merged(
            samples.into_iter().map(|(span, sample)| NodeUsage::from_snapshot(span, sample.0)),
        );
        let trace = self.traces.entry((CLUSTER.into(), node.into())).or_default();
        *trace = Trace::merged([
            Arc::unwrap_or_clone(std::mem::take(trace)),
            Trace::of(covered, &usage),
        ])
        .into();
        self.measure(node, Rollup::from_usage(&usage));
    }

    /// Filed by the hour, and coarsened after its day.
    pub fn measure(&mut self, node: &str, rollup: Rollup) {
        let all = Arc::make_mut(&mut self.measurements);
        let latest = Rollup::merged([
            Arc::unwrap_or_clone(std::mem::take(&mut all.node_mut(CLUSTER, node).latest)),
            rollup,
        ]);
        match latest.hull().filter(|hull| hull.start / HOUR != hull.end / HOUR) {
            Some(hull) => {
                all.add(CLUSTER, node, latest);
                let earlier =
                    all.node_mut(CLUSTER, node).days.range_mut(hull.start / DAY..hull.end / DAY);
                for (_, day) in earlier {
                    *day = Rollup::clone(day).coarsened(HOUR).into();
                }
            }
            None => all.node_mut(CLUSTER, node).latest = latest.into(),
        }
    }

    pub fn cost_model(&self) -> CostModel {
        let cost_model =
            CostModel::open(self.facts.clone(), self.settings.clone(), Provenance::Database)
                .expect("within the limits");
        cost_model
            .with_measurements(self.measurements.clone())
            .with_traces(self.traces.clone().into())
    }

    pub fn inspect(&mut self, now: Timestamp) -> CostModel {
        let cost_model = self.cost_model();
        self.tracker.inspect(&cost_model, now);
        cost_model
    }

    /// As a server does after each inspection.
    pub fn forget(&mut self, watched_until: Timestamp) {
        for trace in self.traces.values_mut() {
            let judged = trace.end().unwrap_or(0).min(watched_until);
            Arc::make_mut(trace).forget_before(judged - TRACE_LOOK_BACK);
        }
    }
}
