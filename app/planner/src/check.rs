//! Checks in integers that a scenario is well formed, and that a plan is real. Neither trusts the solver.

use rust_decimal::Decimal;

use super::fit::DeviceSize;
use super::scenario::{
    MILLION, MigStrategy, PlanDevice, PlanFleet, PlanNode, PlanNodeType, PlanWorkload, Scenario,
};
use super::{GpuGeometry, PlanError};
use slicebook_model::text::{excerpt, thousands};

pub const WORKLOADS_MAX: u64 = 20_000;
pub const DEVICES_MAX: u64 = 100_000;
pub const TYPES_MAX: u64 = 500;
pub const GPUS_PER_NODE_MAX: u64 = 72;
pub const PODS_MAX: usize = 100_000;
pub const HISTORY_SECONDS_MAX: u32 = 400 * 86_400;
/// Of cores, GiB, speed and the like. It keeps every product within 64 bits.
pub const AMOUNT_MAX: u64 = 100_000;
pub const RATE_MAX: u64 = 1_000_000_000;
pub const HOURLY_MAX: u64 = 10_000_000;

fn require(holds: bool, cause: impl FnOnce() -> String) -> Result<(), PlanError> {
    if holds { Ok(()) } else { Err(PlanError(cause())) }
}

fn at_most(amount: u64, most: u64, what: &str) -> Result<(), PlanError> {
    require(amount <= most, || {
        format!("a plan can have at most {} {what}.", thousands(most.into()))
    })
}

impl GpuGeometry {
    /// Why an instance cannot go there beside these devices.
    pub fn placement_conflict(
        &self,
        devices: &[PlanDevice],
        cut: usize,
        start: u32,
    ) -> Option<String> {
        let new = &self.profiles[cut];
        let model = self.model.name;
        if !new.starts.contains(&start) {
            let starts: Vec<String> = new.starts.iter().map(u32::to_string).collect();
            return Some(format!(
                "on the {model} a {} can start only at {}, not at {start}.",
                new.name,
                starts.join(", ")
            ));
        }
        let overlaps = |device: &&PlanDevice| {
            self.profile_index(&device.profile)
                .is_some_and(|own| self.profiles[own].mask(device.start) & new.mask(start) != 0)
        };
        let other = devices.iter().find(overlaps)?;
        Some(format!(
            "a {} at {start} would overlap the {} at {}. Remove or move that first.",
            new.name, other.profile, other.start
        ))
    }
}

impl PlanWorkload {
    /// The most devices that it could take.
    fn devices_at_most(&self) -> u64 {
        let least = self.throughput.values().copied().filter(|&rate| rate > 0).min();
        let replicas =
            self.rate.map_or(self.replicas, |rate| least.map_or(0, |least| rate.div_ceil(least)));
        replicas.saturating_mul(self.devices_per_replica().into())
    }

    fn is_sane(&self) -> bool {
        let rates = self.rate.iter().chain(self.throughput.values()).max();
        self.gpu_mib.max(self.ram_mib).max(self.cpu_milli) <= AMOUNT_MAX * 1024
            && self.compute <= AMOUNT_MAX * MILLION
            && u64::from(self.whole_gpus) <= AMOUNT_MAX
            && self.mig_overhead < 100
            && rates.is_none_or(|&rate| rate <= RATE_MAX * MILLION)
    }
}

impl PlanNodeType {
    fn is_sane(&self) -> bool {
        (1..=GPUS_PER_NODE_MAX).contains(&u64::from(self.gpus))
            && (1..=AMOUNT_MAX * MILLION).contains(&self.speed)
            && self.cpu_milli.max(self.ram_mib).is_none_or(|amount| amount <= AMOUNT_MAX * 1024)
            && (Decimal::ZERO..=Decimal::ONE).contains(&self.gpu_price_fraction)
            && self.hourly.is_none_or(|price| (Decimal::ZERO..=HOURLY_MAX.into()).contains(&price))
    }
}

fn check_cards(node: &PlanNode, kind: &PlanNodeType, workloads: usize) -> Result<(), String> {
    if node.gpus.len() != kind.gpus as usize
        || node.devices().any(|device| device.workload.is_some_and(|own| own >= workloads))
    {
        return Err("its cards or workloads are not those of the scenario.".into());
    }
    for card in &node.gpus {
        for (index, device) in card.iter().enumerate() {
            match (kind.geometry.size(device), &node.sharing) {
                (Some(DeviceSize::SHARED), Some(_)) if device.fraction <= MILLION => {}
                (Some(DeviceSize::WHOLE), None) if card.len() == 1 => {}
                (Some(size), None) if size.is_mig() && node.strategy != MigStrategy::None => kind
                    .geometry
                    .placement_conflict(&card[..index], size.0, device.start)
                    .map_or(Ok(()), Err)?,
                _ => {
                    return Err(format!("it cannot have a device `{}`.", excerpt(&device.profile)));
                }
            }
        }
    }
    let first = node.devices().next().map(|device| &device.profile);
    let is_uniform = first.is_some() && node.devices().all(|device| Some(&device.profile) == first);
    if node.strategy == MigStrategy::Single && !is_uniform {
        Err("the single strategy needs one profile.".into())
    } else {
        Ok(())
    }
}

impl PlanFleet {
    fn check(&self, workloads: usize) -> Result<(), PlanError> {
        at_most(self.types.len() as u64, TYPES_MAX, "node types")?;
        at_most(
            self.nodes.iter().map(|node| node.gpus.len() as u64).sum(),
            DEVICES_MAX * 2,
            "GPUs",
        )?;
        require(self.types.iter().all(PlanNodeType::is_sane), || {
            "a node type's figures are out of range.".into()
        })?;
        self.nodes.iter().try_for_each(|node| {
            let kind = self.types.get(node.type_index).ok_or_else(|| "it has no type.".to_owned());
            kind.and_then(|kind| check_cards(node, kind, workloads))
                .map_err(|cause| PlanError(format!("node {}: {cause}", excerpt(&node.name))))
        })
    }
}

impl Scenario {
    pub(super) fn check_size(&self) -> Result<(), PlanError> {
        at_most(self.workloads.len() as u64, WORKLOADS_MAX, "workloads")?;
        at_most(self.plan.types.len() as u64, TYPES_MAX, "node types")?;
        at_most(
            self.workloads.iter().map(PlanWorkload::devices_at_most).fold(0, u64::saturating_add),
            DEVICES_MAX,
            "devices in demand",
        )
    }

    /// What must hold before anything is computed from a scenario that came from outside.
    pub fn validate(&self) -> Result<(), PlanError> {
        self.check_size()?;
        require(self.workloads.iter().all(PlanWorkload::is_sane), || {
            "a workload's figures are out of range.".into()
        })?;
        require(self.today.types.len() <= self.plan.types.len(), || {
            "the plan lacks some of today's node types.".into()
        })?;
        self.schedule.checked()?;
        if let Some(history) = &self.history {
            at_most(history.pods.len() as u64, PODS_MAX as u64, "recorded pods")?;
            let mut arrival = 0;
            let is_within = history.pods.iter().all(|&(workload, gap, stay)| {
                arrival += u64::from(gap);
                workload < self.workloads.len()
                    && stay > 0
                    && arrival + u64::from(stay) <= u64::from(history.seconds)
            });
            let mut waits = history.recorded.iter().flat_map(|recorded| &recorded.waits);
            let is_within =
                is_within && waits.all(|&(workload, _)| workload < self.workloads.len());
            let has_dates = slicebook_model::time::Span::ALWAYS.contains(history.start)
                && (1..=HISTORY_SECONDS_MAX).contains(&history.seconds);
            require(is_within && has_dates, || "its recorded pods are out of range.".into())?;
        }
        [&self.today, &self.plan]
            .into_iter()
            .try_for_each(|fleet| fleet.check(self.workloads.len()))
    }

    /// Checks every device and node of the plan against its workloads. Returns the demand that it leaves.
    pub fn verify_plan(&self) -> Result<Vec<u64>, PlanError> {
        self.plan.check(self.workloads.len())?;
        let mut left: Vec<u64> = self.workloads.iter().map(PlanWorkload::demand).collect();
        for node in &self.plan.nodes {
            let kind = &self.plan.types[node.type_index];
            let fault = |what: &str| format!("node {} {what}.", excerpt(&node.name));
            let mut held: Vec<(usize, DeviceSize)> = node
                .devices()
                .filter_map(|device| device.workload.zip(kind.geometry.size(device)))
                .collect();
            held.sort_unstable();
            let mut cpu = 0;
            let mut ram = 0;
            for devices in held.chunk_by(|a, b| a == b) {
                let workload = &self.workloads[devices[0].0];
                let size = devices[0].1;
                let serves = kind
                    .demand_served(workload, size)
                    .filter(|_| kind.admits(workload, self.allowed_moves));
                let serves = serves.ok_or_else(|| {
                    PlanError(fault("has a replica that does not fit its device"))
                })?;
                let each = workload.devices_per_replica() as usize;
                require(devices.len().is_multiple_of(each), || {
                    fault("has only some of a replica's cards")
                })?;
                let replicas = (devices.len() / each) as u64;
                left[devices[0].0] = left[devices[0].0].saturating_sub(serves * replicas);
                cpu += workload.cpu_milli * replicas;
                ram += workload.ram_mib * replicas;
            }
            let [has_cpu, has_ram] = kind.room_beside(node.non_gpu_pods);
            require(cpu <= has_cpu && ram <= has_ram, || fault("has too little CPU or RAM"))?;
        }
        Ok(left)
    }
}
