//! A node's GPU allocations, and the lookup from a sampled device to the allocations on it.

use foldhash::HashMap;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::price::CostCurve;
use slicebook_model::cluster::{CompactPod, Facts, Symbol};
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostFigures, Share};
use slicebook_model::usage::activity::{AssignedPod, AssignmentScope, DeviceAssignment};

use super::assumptions::Assumptions;
use super::usage_evidence::{DeviceKind, MeasuredActivity};

/// A ledger row that has GPUs, cut to the query's window.
pub struct GpuAllocation<'a> {
    pub node_period: &'a NodePeriod,
    pub curve: &'a CostCurve,
    pub span: Span,
    pub pod: &'a CompactPod,
    pub pod_version: u32,
    pub share: Share,
    pub profile: Option<&'a Text>,
    /// The size of one of its devices.
    pub device_share: Share,
    /// The sum of all the shares that its pod has at the time.
    pub pod_share: Share,
    /// `None` if it fails the filter.
    pub counts_towards: Option<TotalsIndex>,
    /// Its index among the server members, if it may be part of an inference server.
    pub server_member: Option<usize>,
    pub figures: CostFigures,
    pub measured: Option<Box<MeasuredActivity>>,
}

/// Where in the scan's totals an allocation is added.
#[derive(Clone, Copy)]
pub struct TotalsIndex {
    pub group: u128,
    pub workload: usize,
}

impl<'a> GpuAllocation<'a> {
    fn model(&self) -> Option<&'static AcceleratorModel> {
        self.node_period.machine.known_model()
    }

    /// The memory of one of its devices.
    pub fn memory_mib(&self) -> Option<u32> {
        if let Some(profile) = self.profile {
            return self.model()?.profile(profile)?.usable_mib;
        }
        match self.node_period.supply.gpu_memory_mib {
            Some(mib) => Some(mib as u32),
            None => self.model().map(AcceleratorModel::memory_mib),
        }
    }

    /// The kind of its device, if its pod has exactly one whole device.
    pub fn sole_device(&self) -> Option<DeviceKind<'a>> {
        let is_one_device = self.share.0.abs_diff(self.device_share.0) < self.device_share.0 / 1000;
        if !is_one_device || self.share != self.pod_share {
            return None;
        }
        Some(DeviceKind { model: self.model()?, profile: self.profile })
    }

    pub fn is_part_of_a_device(&self) -> bool {
        self.share.to_f64() < self.device_share.to_f64() * 0.999
    }

    /// The physical GPUs that it pays for on one of its pod's devices.
    fn gpus_on(&self, device: &DeviceAssignment, pod: &AssignedPod) -> f64 {
        let (slices, total_slices) = pod.compute_slices;
        let fraction = f64::from(slices) / f64::from(total_slices.max(1));
        let fraction_max = if device.scope == AssignmentScope::Pod {
            1.0
        } else {
            self.device_share.to_f64() / self.pod_share.to_f64()
        };
        self.share.to_f64() * fraction.min(fraction_max)
    }

    /// The fraction of busy time that is lost to sharing. The planner assumes the same.
    pub fn sharing_overhead(&self, device: &DeviceAssignment) -> f64 {
        let assumptions = Assumptions::default();
        let is_shared = device.pods.len() > 1;
        let percent = if is_shared && self.node_period.supply.sharing.uses_mps() {
            assumptions.mps_overhead
        } else if is_shared {
            assumptions.time_slicing_overhead
        } else if self.profile.is_some() {
            assumptions.mig_overhead
        } else {
            0
        };
        f64::from(percent) / 100.0
    }
}

/// Sorts the allocations of one node period by pod, and sets their `pod_share`.
pub fn sum_pod_shares(allocations: &mut [GpuAllocation]) {
    allocations.sort_by_key(|allocation| allocation.pod_version);
    for of_pod in allocations.chunk_by_mut(|a, b| a.pod_version == b.pod_version) {
        if of_pod.len() == 1 {
            continue;
        }
        for index in 0..of_pod.len() {
            let start = of_pod[index].span.start;
            let concurrent = of_pod.iter().filter(|other| other.span.contains(start));
            of_pod[index].pod_share = concurrent.map(|other| other.share).sum();
        }
    }
}

/// An allocation's part of one sampled device.
#[derive(Clone, Copy)]
pub struct DeviceUser {
    /// An index into the node's allocations.
    pub allocation: usize,
    /// The physical GPUs that it pays for on the device.
    pub gpus: f64,
}

/// The indexes of a node's allocations, by namespace and pod name, which is all that samples give.
pub struct AllocationsByPod<'a> {
    facts: &'a Facts,
    indexes: HashMap<(Symbol, Symbol), Vec<usize>>,
}

impl<'a> AllocationsByPod<'a> {
    pub fn new(facts: &'a Facts, allocations: &[GpuAllocation]) -> AllocationsByPod<'a> {
        let mut indexes: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, allocation) in allocations.iter().enumerate() {
            indexes.entry((allocation.pod.namespace, allocation.pod.name)).or_default().push(index);
        }
        AllocationsByPod { facts, indexes }
    }

    fn of_pod(&self, pod: &AssignedPod) -> Option<&Vec<usize>> {
        let namespace = self.facts.symbols.get(&pod.namespace)?;
        let name = self.facts.symbols.get(&pod.pod)?;
        self.indexes.get(&(namespace, name))
    }

    /// The allocations that a device's pods had during `span`.
    pub fn users_of(
        &self,
        device: &DeviceAssignment,
        span: Span,
        allocations: &[GpuAllocation],
    ) -> Vec<DeviceUser> {
        let mut users = Vec::new();
        for pod in &device.pods {
            let Some(indexes) = self.of_pod(pod) else { continue };
            for &index in indexes {
                let allocation = &allocations[index];
                if allocation.span.overlap(span).is_some() {
                    let gpus = allocation.gpus_on(device, pod);
                    users.push(DeviceUser { allocation: index, gpus });
                }
            }
        }
        users
    }
}
