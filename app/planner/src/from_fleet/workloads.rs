//! Groups real pods into a scenario's workloads. Without measurements, each needs what it is
//! allocated.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use slicebook_accounting::display::COLOURS;
use slicebook_accounting::report::shown_owners;
use slicebook_analysis::efficiency::MeasuredNeeds;
use slicebook_model::cluster::Symbol;
use slicebook_model::time::{Span, Timestamp};

use super::constraints::ConstraintIndex;
use super::plannable_node::{Home, PlannableNode, PodDevices, instant, thousandths_to_mib};
use crate::allocation::CurrentAllocation;
use crate::fit::DeviceSize;
use crate::peak::moment_at_percentile;
use crate::scenario::{MILLION, PlanWorkload};
use crate::totals::NO_TEAM;

/// Beyond this many workloads, those that are only in the history are merged by team and needs.
const NAMED_WORKLOADS_MAX: usize = 300;

/// What one replica is allocated, and where it may run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ReplicaShape<'a> {
    home: Home<'a>,
    size: DeviceSize,
    whole_gpus: u64,
    compute: u64,
    cpu_milli: u64,
    ram_mib: u64,
    constraints: u32,
}

/// Replicas with the same key are one workload.
#[derive(PartialEq, Eq, Hash)]
struct WorkloadKey<'a> {
    namespace: Symbol,
    name: Symbol,
    /// 0 for no team.
    team_code: usize,
    shape: ReplicaShape<'a>,
}

/// One replica on a real node.
#[derive(Clone, Copy)]
pub struct ObservedReplica {
    /// The collector numbers workloads as it meets them.
    pub workload_number: usize,
    pub size: DeviceSize,
    pub span: Span,
    pub pod_version: u32,
}

/// The workloads in order of name.
pub struct CollectedWorkloads {
    pub workloads: Vec<PlanWorkload>,
    /// The index in `workloads` of each number that the collector gave out.
    pub index_by_number: Vec<usize>,
}

/// Makes a workload for each new kind of replica that it is asked about.
pub struct WorkloadCollector<'a> {
    needs: &'a MeasuredNeeds<'a>,
    constraints: &'a ConstraintIndex<'a>,
    workloads: IndexMap<WorkloadKey<'a>, PlanWorkload, RandomState>,
}

impl<'a> WorkloadCollector<'a> {
    pub fn new(needs: &'a MeasuredNeeds<'a>, constraints: &'a ConstraintIndex<'a>) -> Self {
        WorkloadCollector { needs, constraints, workloads: IndexMap::default() }
    }

    /// Adds the replicas on one home's nodes to the demand, and returns the moments at which it was
    /// taken. A layout cannot turn one size of device into another overnight, so each size has its
    /// own moment.
    pub fn count_demand(
        &mut self,
        nodes: &[PlannableNode<'a>],
        window: Span,
        percentile: Option<u8>,
    ) -> [Timestamp; DeviceSize::COUNT] {
        let mut moments = [nodes[0].last_observed; DeviceSize::COUNT];
        if let Some(percentile) = percentile {
            for (moment, allocations) in moments.iter_mut().zip(allocations_by_size(nodes, window))
            {
                *moment = moment_at_percentile(allocations.into_iter(), window, percentile)
                    .unwrap_or(*moment);
            }
        }
        for (size, moment) in DeviceSize::all().zip(moments) {
            for node in nodes {
                for replica in self.replicas_in(node, instant(moment)) {
                    if replica.size == size {
                        self.workloads[replica.workload_number].replicas += 1;
                    }
                }
            }
        }
        moments
    }

    /// The replicas on a node at one time, the largest first.
    pub fn replicas_at(
        &mut self,
        node: &PlannableNode<'a>,
        time: Timestamp,
    ) -> Vec<ObservedReplica> {
        let mut replicas = self.replicas_in(node, instant(time));
        replicas.sort_by_key(|replica| Reverse(self.workloads[replica.workload_number].compute));
        replicas
    }

    /// The replicas on a node at any time in a window.
    pub fn replicas_in(&mut self, node: &PlannableNode<'a>, window: Span) -> Vec<ObservedReplica> {
        let mut replicas = Vec::new();
        for of_pod in node.pod_devices(window).chunk_by(PodDevices::is_of_same_pod) {
            let pod_replicas = of_pod.iter().map(|devices| devices.replicas).sum();
            for devices in of_pod {
                let replica = ObservedReplica {
                    workload_number: self.workload_number(node, devices, pod_replicas),
                    size: devices.size,
                    span: devices.span,
                    pod_version: devices.pod_version,
                };
                replicas.extend(std::iter::repeat_n(replica, devices.replicas as usize));
            }
        }
        replicas
    }

    /// A pod's CPU and RAM are divided among all its `pod_replicas`.
    fn workload_number(
        &mut self,
        node: &PlannableNode<'a>,
        devices: &PodDevices,
        pod_replicas: u64,
    ) -> usize {
        let pod = node.cost_model.pod(devices.pod_version);
        let requests = &node.cost_model.pod_demand(devices.pod_version).requests;
        let owner = shown_owners(node.cost_model).owner_of(devices.pod_version);
        let key = WorkloadKey {
            namespace: pod.namespace,
            name: pod.workload,
            team_code: owner.map_or(0, |(_, code)| code),
            shape: ReplicaShape {
                home: node.home(),
                size: devices.size,
                whole_gpus: devices.whole_gpus,
                compute: devices.compute(node.geometry),
                cpu_milli: requests.effective("cpu") / pod_replicas,
                ram_mib: thousandths_to_mib(requests.effective("memory") / pod_replicas),
                constraints: self.constraints.number_of(node, devices.pod_version),
            },
        };
        if let Some(number) = self.workloads.get_index_of(&key) {
            return number;
        }
        let mut workload = unmeasured_workload(node, &key, devices);
        if let Some((team, code)) = owner {
            workload.team = Some(team.into());
            let code = node.cost_model.colour_code(team, code);
            workload.colour = Some(((code + COLOURS - 1) % COLOURS) as u8);
        }
        let has_one_exclusive_device =
            pod_replicas == 1 && devices.whole_gpus == 0 && devices.size != DeviceSize::SHARED;
        if has_one_exclusive_device {
            self.apply_measured_need(&mut workload, node, &key);
        } else if !self.needs.is_empty() {
            let why = "It shares its device or has several, so it keeps its allocation.";
            workload.evidence = Some(why.into());
        }
        let (number, _) = self.workloads.insert_full(key, workload);
        number
    }

    /// A workload never needs more than it is allocated, since it ran on that.
    fn apply_measured_need(
        &self,
        workload: &mut PlanWorkload,
        node: &PlannableNode<'a>,
        key: &WorkloadKey,
    ) {
        let size = key.shape.size;
        let profile = size.is_mig().then(|| node.geometry.size_name(size));
        let cluster = &node.period.machine.cluster;
        match self.needs.get(&(cluster, key.namespace, key.name, node.geometry.model.name, profile))
        {
            Some(Ok(need)) => {
                // The addend keeps a float just below a whole number from being cut down.
                let compute = (need.compute * MILLION as f64 + 1e-3) as u64;
                workload.compute = workload.compute.min(compute);
                workload.gpu_mib = workload.gpu_mib.min(need.gpu_mib.into());
                workload.is_unmeasured = false;
                workload.evidence = Some(need.evidence.clone());
            }
            Some(Err(why_unmeasured)) => workload.evidence = Some(why_unmeasured.clone()),
            None => {}
        }
    }

    pub fn finish(self) -> CollectedWorkloads {
        let merges_past_jobs = self.workloads.len() > NAMED_WORKLOADS_MAX;
        let mut index_by_number = vec![0; self.workloads.len()];
        let mut merged: BTreeMap<_, (PlanWorkload, Vec<usize>)> = BTreeMap::new();
        for (number, (key, mut workload)) in self.workloads.into_iter().enumerate() {
            if merges_past_jobs && workload.replicas == 0 {
                let team = workload.team.as_deref().unwrap_or(NO_TEAM);
                workload.name = format!("{team}: other jobs").into();
                workload.evidence = None;
            }
            let needs = (workload.gpu_mib, workload.compute);
            let merge_key = (workload.name.clone(), workload.team.clone(), key.shape, needs);
            let (_, numbers) = merged.entry(merge_key).or_insert((workload, Vec::new()));
            numbers.push(number);
        }
        let mut workloads = Vec::new();
        for (workload, numbers) in merged.into_values() {
            for number in numbers {
                index_by_number[number] = workloads.len();
            }
            workloads.push(workload);
        }
        number_namesakes(&mut workloads);
        CollectedWorkloads { workloads, index_by_number }
    }
}

/// For each size of device: the millionths of a GPU in each allocation, and its span.
fn allocations_by_size(
    nodes: &[PlannableNode],
    window: Span,
) -> [Vec<(i64, Span)>; DeviceSize::COUNT] {
    let mut by_size: [Vec<_>; DeviceSize::COUNT] = Default::default();
    for node in nodes {
        for devices in node.pod_devices(window) {
            let count = devices.replicas * devices.whole_gpus.max(1);
            let amount = devices.compute(node.geometry) * count;
            by_size[devices.size.0].push((amount as i64, devices.span));
        }
    }
    by_size
}

/// A workload that needs what it is allocated, as yet without a team or replicas.
fn unmeasured_workload(
    node: &PlannableNode,
    key: &WorkloadKey,
    devices: &PodDevices,
) -> PlanWorkload {
    let ReplicaShape { size, whole_gpus, compute, cpu_milli, ram_mib, constraints, .. } = key.shape;
    let geometry = node.geometry;
    let allocation = match size {
        DeviceSize::SHARED => CurrentAllocation::shared_gpu(devices.share),
        DeviceSize::WHOLE if whole_gpus > 1 => CurrentAllocation::several_whole_gpus(whole_gpus),
        DeviceSize::WHOLE => CurrentAllocation::WholeGpu,
        _ => CurrentAllocation::MigInstance(geometry.size_name(size).into()),
    };
    let memory_fraction = if size == DeviceSize::SHARED { compute } else { MILLION };
    let facts = node.cost_model.facts();
    let machine = &node.period.machine;
    PlanWorkload {
        name: format!("{}/{}", facts.text(key.namespace), facts.text(key.name)).into(),
        gpu_mib: geometry.mib(size) * memory_fraction / MILLION,
        compute,
        whole_gpus: whole_gpus as u32,
        cpu_milli,
        ram_mib,
        allocation: Some(allocation),
        allocated_gpus: whole_gpus as u32,
        is_unmeasured: true,
        constraints,
        cluster: Some(machine.cluster.clone()),
        capacity_type: Some(machine.capacity_type),
        model: Some(geometry),
        ..PlanWorkload::default()
    }
}

/// Neighbours with the same name become "name #1", "name #2" and so on.
fn number_namesakes(workloads: &mut [PlanWorkload]) {
    for namesakes in workloads.chunk_by_mut(|a, b| a.name == b.name) {
        if namesakes.len() > 1 {
            for (workload, number) in namesakes.iter_mut().zip(1..) {
                workload.name = format!("{} #{number}", workload.name).into();
            }
        }
    }
}
