//! Which node types and sizes of device a workload fits.

use crate::allocation::{SHARED_PROFILE, WHOLE_PROFILE};
use crate::geometry::{GpuGeometry, PROFILES_MAX};
use crate::scenario::{
    AllowedMoves, MILLION, NonGpuPods, PlanDevice, PlanNode, PlanNodeType, PlanWorkload,
};

/// A size of device on one GPU model: the index of a MIG profile, [`Self::WHOLE`] or
/// [`Self::SHARED`]. The number also indexes arrays of [`Self::COUNT`] entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceSize(pub usize);

impl DeviceSize {
    /// An unpartitioned GPU.
    pub const WHOLE: DeviceSize = DeviceSize(PROFILES_MAX);
    /// A fraction of a GPU that is shared in software.
    pub const SHARED: DeviceSize = DeviceSize(PROFILES_MAX + 1);
    pub const COUNT: usize = PROFILES_MAX + 2;

    /// Every size that any model can have.
    pub(crate) fn all() -> impl Iterator<Item = DeviceSize> {
        (0..DeviceSize::COUNT).map(DeviceSize)
    }

    pub fn is_mig(self) -> bool {
        self.0 < PROFILES_MAX
    }
}

/// An amount of a node's CPU and RAM.
#[derive(Clone, Copy, Default)]
pub struct HostResources {
    pub cpu_milli: u64,
    pub ram_mib: u64,
}

impl HostResources {
    pub const UNLIMITED: HostResources = HostResources { cpu_milli: u64::MAX, ram_mib: u64::MAX };

    pub fn fits_in(self, capacity: HostResources) -> bool {
        self.cpu_milli <= capacity.cpu_milli && self.ram_mib <= capacity.ram_mib
    }

    /// Adds the requests of so many replicas.
    pub fn add_replicas(&mut self, workload: &PlanWorkload, replicas: u64) {
        self.cpu_milli += workload.cpu_milli * replicas;
        self.ram_mib += workload.ram_mib * replicas;
    }
}

impl GpuGeometry {
    /// `None` for a profile that this model lacks.
    pub fn size(&self, device: &PlanDevice) -> Option<DeviceSize> {
        match device.profile.as_str() {
            WHOLE_PROFILE => Some(DeviceSize::WHOLE),
            SHARED_PROFILE => Some(DeviceSize::SHARED),
            name => self.profile_index(name).map(DeviceSize),
        }
    }

    /// The MIG profiles from the smallest up, and then the whole GPU.
    pub fn sizes(&self) -> impl Iterator<Item = DeviceSize> + use<> {
        (0..self.profiles.len()).map(DeviceSize).chain([DeviceSize::WHOLE])
    }

    /// The profile of a device of this size.
    pub fn size_name(&self, size: DeviceSize) -> &'static str {
        match self.profiles.get(size.0) {
            Some(profile) => profile.name,
            None if size == DeviceSize::SHARED => SHARED_PROFILE,
            None => WHOLE_PROFILE,
        }
    }

    /// The usable memory of a device of this size.
    pub fn mib(&self, size: DeviceSize) -> u64 {
        self.profiles.get(size.0).map_or(self.model.memory_mib(), |profile| profile.mib).into()
    }

    /// A device's fraction of the GPU's compute, in millionths rounded down.
    pub fn compute(&self, size: DeviceSize) -> u64 {
        let Some(profile) = self.profiles.get(size.0) else { return MILLION };
        MILLION * u64::from(profile.compute_slices) / u64::from(self.model.compute_slices)
    }

    /// How many devices of each size a node of this model has.
    pub(crate) fn device_counts(&self, node: &PlanNode) -> [u32; DeviceSize::COUNT] {
        let mut counts = [0; DeviceSize::COUNT];
        for size in node.devices().filter_map(|device| self.size(device)) {
            counts[size.0] += 1;
        }
        counts
    }
}

impl PlanNodeType {
    /// Whether a replica may run on this type, and an empty node has the GPUs, CPU and RAM for it.
    pub fn admits(&self, workload: &PlanWorkload, moves: AllowedMoves) -> bool {
        workload.whole_gpus <= self.gpus
            && self.cpu_milli.is_none_or(|cpu_milli| workload.cpu_milli <= cpu_milli)
            && self.ram_mib.is_none_or(|ram_mib| workload.ram_mib <= ram_mib)
            && self.matches_cluster(workload, moves)
            && self.matches_capacity_type(workload, moves)
            && self.matches_model(workload, moves)
            && self.meets_constraints(workload)
    }

    pub(crate) fn matches_cluster(&self, workload: &PlanWorkload, moves: AllowedMoves) -> bool {
        moves.cluster || workload.cluster.is_none() || workload.cluster == self.cluster
    }

    pub(crate) fn matches_capacity_type(
        &self,
        workload: &PlanWorkload,
        moves: AllowedMoves,
    ) -> bool {
        moves.capacity_type
            || workload.capacity_type.is_none_or(|wanted| wanted == self.capacity_type)
    }

    pub(crate) fn matches_model(&self, workload: &PlanWorkload, moves: AllowedMoves) -> bool {
        moves.model || workload.model.is_none_or(|wanted| wanted == self.geometry)
    }

    pub(crate) fn meets_constraints(&self, workload: &PlanWorkload) -> bool {
        self.unmet_constraints.binary_search(&workload.constraints).is_err()
    }

    /// The CPU and RAM that a node has left for pods with GPUs.
    pub(crate) fn host_capacity(&self, non_gpu_pods: NonGpuPods) -> HostResources {
        let NonGpuPods { cpu_milli, ram_mib, .. } = non_gpu_pods;
        HostResources {
            cpu_milli: self.cpu_milli.map_or(u64::MAX, |total| total.saturating_sub(cpu_milli)),
            ram_mib: self.ram_mib.map_or(u64::MAX, |total| total.saturating_sub(ram_mib)),
        }
    }

    /// How much of the workload's demand one replica serves on such a device: 1, or its throughput.
    /// `None` if it does not fit.
    pub fn demand_served(&self, workload: &PlanWorkload, size: DeviceSize) -> Option<u64> {
        let is_allowed = match size {
            DeviceSize::WHOLE => true,
            DeviceSize::SHARED => workload.whole_gpus == 0,
            _ => workload.whole_gpus == 0 && !workload.avoids_mig,
        };
        if !is_allowed || workload.gpu_mib > self.geometry.mib(size) {
            return None;
        }
        let overhead = if size.is_mig() { workload.mig_overhead } else { 0 };
        let usable_compute = self.geometry.compute(size) * u64::from(100 - overhead) / 100;
        if workload.compute * MILLION > usable_compute * self.speed {
            return None;
        }
        if workload.rate.is_none() {
            return Some(1);
        }
        workload.throughput.get(self.geometry.size_name(size)).copied().filter(|&rate| rate > 0)
    }

    /// Whether a replica fits such a device.
    pub(crate) fn fits(&self, workload: &PlanWorkload, size: DeviceSize) -> bool {
        self.demand_served(workload, size).is_some()
    }

    /// The millionths of a shared GPU that a replica takes.
    pub fn fraction_needed(&self, workload: &PlanWorkload) -> u64 {
        let of_memory = workload.gpu_mib * MILLION / self.geometry.mib(DeviceSize::WHOLE);
        let of_compute = workload.compute * MILLION / self.speed;
        of_memory.max(of_compute).max(1)
    }
}
