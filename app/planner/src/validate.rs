//! Checks that a scenario is well formed, and that its plan really fits. The checks use only
//! integers, and share no code with the solver's search.

use rust_decimal::Decimal;
use slicebook_model::text::{excerpt, thousands};
use slicebook_model::time::Span;

use crate::error::PlanError;
use crate::fit::{DeviceSize, HostResources};
use crate::geometry::GpuGeometry;
use crate::scenario::{
    MILLION, MigStrategy, PlanDevice, PlanFleet, PlanNode, PlanNodeType, PlanWorkload, PodHistory,
    ScalingSchedule, Scenario,
};

pub const WORKLOADS_MAX: u64 = 20_000;
pub const DEVICES_MAX: u64 = 100_000;
pub const NODE_TYPES_MAX: u64 = 500;
pub const GPUS_PER_NODE_MAX: u64 = 72;
pub const PODS_MAX: usize = 100_000;
pub const HISTORY_SECONDS_MAX: u32 = 400 * 86_400;
/// For cores, GiB, speed and the like. It keeps every product within 64 bits.
pub const AMOUNT_MAX: u64 = 100_000;
pub const RATE_MAX: u64 = 1_000_000_000;
pub const HOURLY_MAX: u64 = 10_000_000;

fn require(condition: bool, message: &str) -> Result<(), PlanError> {
    if condition { Ok(()) } else { Err(PlanError(message.into())) }
}

pub fn require_at_most(count: u64, limit: u64, what: &str) -> Result<(), PlanError> {
    if count > limit {
        let limit = thousands(limit.into());
        return Err(PlanError(format!("a plan can have at most {limit} {what}.")));
    }
    Ok(())
}

impl ScalingSchedule {
    pub(crate) fn validate(&self) -> Result<(), PlanError> {
        let is_in_range = self.startup_minutes <= 240
            && self.day_starts.max(self.day_ends) < 24
            && self.day_starts != self.day_ends;
        require(
            is_in_range,
            "a node's start-up takes at most 240 minutes, \
             and day starts and ends at different hours from 0 to 23.",
        )
    }
}

impl GpuGeometry {
    /// Why an instance of a profile cannot start there, beside these devices. `None` if it can.
    pub fn placement_conflict(
        &self,
        devices: &[PlanDevice],
        profile: usize,
        start: u32,
    ) -> Option<String> {
        let new = &self.profiles[profile];
        if !new.starts.contains(&start) {
            let starts: Vec<String> = new.starts.iter().map(u32::to_string).collect();
            return Some(format!(
                "on the {} a {} can start only at {}, not at {start}.",
                self.model.name,
                new.name,
                starts.join(", ")
            ));
        }
        let overlapping = devices.iter().find(|device| {
            let Some(index) = self.profile_index(&device.profile) else { return false };
            self.profiles[index].mask(device.start) & new.mask(start) != 0
        })?;
        Some(format!(
            "a {} at {start} would overlap the {} at {}. Remove or move that first.",
            new.name, overlapping.profile, overlapping.start
        ))
    }
}

impl PlanWorkload {
    /// The most devices that it could take.
    fn max_devices(&self) -> u64 {
        let replicas = match self.rate {
            None => self.replicas,
            Some(rate) => {
                let slowest = self.throughput.values().copied().filter(|&rate| rate > 0).min();
                slowest.map_or(0, |slowest| rate.div_ceil(slowest))
            }
        };
        replicas.saturating_mul(self.devices_per_replica().into())
    }

    fn is_in_range(&self) -> bool {
        let mut rates = self.rate.iter().chain(self.throughput.values());
        self.gpu_mib.max(self.ram_mib).max(self.cpu_milli) <= AMOUNT_MAX * 1024
            && self.compute <= AMOUNT_MAX * MILLION
            && u64::from(self.whole_gpus) <= AMOUNT_MAX
            && self.mig_overhead < 100
            && rates.all(|&rate| rate <= RATE_MAX * MILLION)
    }
}

impl PlanNodeType {
    fn is_in_range(&self) -> bool {
        (1..=GPUS_PER_NODE_MAX).contains(&u64::from(self.gpus))
            && (1..=AMOUNT_MAX * MILLION).contains(&self.speed)
            && self.cpu_milli.max(self.ram_mib).is_none_or(|amount| amount <= AMOUNT_MAX * 1024)
            && (Decimal::ZERO..=Decimal::ONE).contains(&self.gpu_price_fraction)
            && self.hourly.is_none_or(|price| (Decimal::ZERO..=HOURLY_MAX.into()).contains(&price))
    }
}

impl PlanFleet {
    fn validate(&self, workload_count: usize) -> Result<(), PlanError> {
        require_at_most(self.types.len() as u64, NODE_TYPES_MAX, "node types")?;
        require_at_most(self.gpu_count() as u64, DEVICES_MAX * 2, "GPUs")?;
        let is_in_range = self.types.iter().all(PlanNodeType::is_in_range);
        require(is_in_range, "a node type's figures are out of range.")?;
        for node in &self.nodes {
            self.validate_node(node, workload_count)
                .map_err(|cause| PlanError(format!("node {}: {cause}", excerpt(&node.name))))?;
        }
        Ok(())
    }

    fn validate_node(&self, node: &PlanNode, workload_count: usize) -> Result<(), String> {
        let node_type = self.types.get(node.type_index).ok_or("it has no type.")?;
        if node.gpus.len() != node_type.gpus as usize
            || node.device_workloads().any(|workload| workload >= workload_count)
        {
            return Err("its GPUs or workloads are not those of the scenario.".into());
        }
        for gpu in &node.gpus {
            validate_gpu(gpu, node, node_type.geometry)?;
        }
        if node.strategy == MigStrategy::Single && !node.has_one_profile() {
            return Err("the single strategy needs one profile.".into());
        }
        Ok(())
    }
}

fn validate_gpu(gpu: &[PlanDevice], node: &PlanNode, geometry: &GpuGeometry) -> Result<(), String> {
    for (index, device) in gpu.iter().enumerate() {
        match (geometry.size(device), &node.sharing) {
            (Some(DeviceSize::SHARED), Some(_)) if device.fraction <= MILLION => {}
            (Some(DeviceSize::WHOLE), None) if gpu.len() == 1 => {}
            (Some(size), None) if size.is_mig() && node.strategy != MigStrategy::None => {
                if let Some(conflict) =
                    geometry.placement_conflict(&gpu[..index], size.0, device.start)
                {
                    return Err(conflict);
                }
            }
            _ => return Err(format!("it cannot have a device `{}`.", excerpt(&device.profile))),
        }
    }
    Ok(())
}

impl PodHistory {
    fn is_in_range(&self, workload_count: usize) -> bool {
        let mut arrival = 0;
        for pod in &self.pods {
            arrival += u64::from(pod.seconds_after_previous);
            let end = arrival + u64::from(pod.seconds);
            if pod.workload >= workload_count || pod.seconds == 0 || end > u64::from(self.seconds) {
                return false;
            }
        }
        let mut waits = self.recorded.iter().flat_map(|recorded| &recorded.waits);
        waits.all(|&(workload, _)| workload < workload_count)
            && Span::ALWAYS.contains(self.start)
            && (1..=HISTORY_SECONDS_MAX).contains(&self.seconds)
    }
}

impl Scenario {
    /// Checks the limits that an edit or a sheet can exceed.
    pub(crate) fn validate_size(&self) -> Result<(), PlanError> {
        require_at_most(self.workloads.len() as u64, WORKLOADS_MAX, "workloads")?;
        require_at_most(self.plan.types.len() as u64, NODE_TYPES_MAX, "node types")?;
        let devices = self.workloads.iter().map(PlanWorkload::max_devices);
        require_at_most(devices.fold(0, u64::saturating_add), DEVICES_MAX, "devices in demand")
    }

    /// Must pass before anything is computed from a scenario that came from outside.
    pub fn validate(&self) -> Result<(), PlanError> {
        self.validate_size()?;
        let is_in_range = self.workloads.iter().all(PlanWorkload::is_in_range);
        require(is_in_range, "a workload's figures are out of range.")?;
        let has_todays_types = self.today.types.len() <= self.plan.types.len();
        require(has_todays_types, "the plan lacks some of today's node types.")?;
        self.schedule.validate()?;
        if let Some(history) = &self.history {
            require_at_most(history.pods.len() as u64, PODS_MAX as u64, "recorded pods")?;
            require(
                history.is_in_range(self.workloads.len()),
                "its recorded pods are out of range.",
            )?;
        }
        self.today.validate(self.workloads.len())?;
        self.plan.validate(self.workloads.len())
    }

    /// Checks that every replica of the plan fits its device and its node. Returns each workload's
    /// unserved demand.
    pub fn verify_plan(&self) -> Result<Vec<u64>, PlanError> {
        self.plan.validate(self.workloads.len())?;
        let mut unserved: Vec<u64> = self.workloads.iter().map(PlanWorkload::demand).collect();
        for node in &self.plan.nodes {
            self.verify_node(node, &mut unserved)
                .map_err(|fault| PlanError(format!("node {} {fault}.", excerpt(&node.name))))?;
        }
        Ok(unserved)
    }

    /// Subtracts what the node serves from `unserved`.
    fn verify_node(&self, node: &PlanNode, unserved: &mut [u64]) -> Result<(), &'static str> {
        let node_type = self.plan.type_of(node);
        let mut allocations: Vec<(usize, DeviceSize)> = node
            .devices()
            .filter_map(|device| device.workload.zip(node_type.geometry.size(device)))
            .collect();
        allocations.sort_unstable();
        let mut requests = HostResources::default();
        for devices in allocations.chunk_by(|a, b| a == b) {
            let (index, size) = devices[0];
            let workload = &self.workloads[index];
            let served = match node_type.demand_served(workload, size) {
                Some(served) if node_type.admits(workload, self.allowed_moves) => served,
                _ => return Err("has a replica that does not fit its device"),
            };
            let devices_per_replica = workload.devices_per_replica() as usize;
            if !devices.len().is_multiple_of(devices_per_replica) {
                return Err("has only some of a replica's GPUs");
            }
            let replicas = (devices.len() / devices_per_replica) as u64;
            unserved[index] = unserved[index].saturating_sub(served * replicas);
            requests.add_replicas(workload, replicas);
        }
        if !requests.fits_in(node_type.host_capacity(node.non_gpu_pods)) {
            return Err("has too little CPU or RAM");
        }
        Ok(())
    }
}
