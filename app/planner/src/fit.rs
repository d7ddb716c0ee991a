//! Which devices a workload fits, and if none, why.

use super::geometry::PROFILES_MAX;
use super::scenario::{
    AllowedMoves, MILLION, NonGpuPods, PlanDevice, PlanNodeType, PlanWorkload, SHARED_PROFILE,
    WHOLE_PROFILE,
};
use super::{GpuGeometry, MigStrategy};
use slicebook_model::units::steps_to_decimal;

/// A kind of device on one model: one of its cuts, a whole card, or a part of a shared card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceSize(pub usize);

impl DeviceSize {
    pub const WHOLE: DeviceSize = DeviceSize(PROFILES_MAX);
    pub const SHARED: DeviceSize = DeviceSize(PROFILES_MAX + 1);
    pub const COUNT: usize = PROFILES_MAX + 2;

    pub fn is_mig(self) -> bool {
        self.0 < PROFILES_MAX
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

    /// The cuts, then the whole card.
    pub fn sizes(&self) -> impl Iterator<Item = DeviceSize> + use<> {
        (0..self.profiles.len()).map(DeviceSize).chain([DeviceSize::WHOLE])
    }

    pub fn size_name(&self, size: DeviceSize) -> &'static str {
        self.profiles.get(size.0).map_or(
            if size == DeviceSize::SHARED { SHARED_PROFILE } else { WHOLE_PROFILE },
            |cut| cut.name,
        )
    }

    pub fn mib(&self, size: DeviceSize) -> u64 {
        self.profiles.get(size.0).map_or(self.model.memory_mib(), |cut| cut.mib).into()
    }

    /// Its part of the card's compute, in millionths rounded down.
    pub fn compute(&self, size: DeviceSize) -> u64 {
        self.profiles.get(size.0).map_or(MILLION, |cut| {
            MILLION * u64::from(cut.compute_slices) / u64::from(self.model.compute_slices)
        })
    }
}

impl PlanNodeType {
    fn is_home(&self, workload: &PlanWorkload, allow: AllowedMoves) -> [bool; 3] {
        [
            allow.cluster || workload.cluster.is_none() || workload.cluster == self.cluster,
            allow.capacity_type
                || workload.capacity_type.is_none_or(|own| own == self.capacity_type),
            allow.model || workload.model.is_none_or(|own| own == self.geometry),
        ]
    }

    /// Whether a replica may run here, and an empty node has the cards, CPU and RAM for it.
    pub fn admits(&self, workload: &PlanWorkload, allow: AllowedMoves) -> bool {
        workload.whole_gpus <= self.gpus
            && self.cpu_milli.is_none_or(|has| workload.cpu_milli <= has)
            && self.ram_mib.is_none_or(|has| workload.ram_mib <= has)
            && self.is_home(workload, allow) == [true; 3]
            && self.meets_constraints(workload)
    }

    fn meets_constraints(&self, workload: &PlanWorkload) -> bool {
        self.unmet_constraints.binary_search(&workload.constraints).is_err()
    }

    /// The CPU and RAM that a node has for pods with GPUs.
    pub fn room_beside(&self, others: NonGpuPods) -> [u64; 2] {
        let left = |has: Option<u64>, taken| has.map_or(u64::MAX, |has| has.saturating_sub(taken));
        [left(self.cpu_milli, others.cpu_milli), left(self.ram_mib, others.ram_mib)]
    }

    /// How much of the workload's demand a replica serves on such a device, if it fits.
    pub fn demand_served(&self, workload: &PlanWorkload, size: DeviceSize) -> Option<u64> {
        let is_allowed = match size {
            DeviceSize::WHOLE => true,
            DeviceSize::SHARED => workload.whole_gpus == 0,
            _ => workload.whole_gpus == 0 && !workload.avoids_mig,
        };
        let overhead = if size.is_mig() { workload.mig_overhead } else { 0 };
        let fits = is_allowed
            && workload.gpu_mib <= self.geometry.mib(size)
            && workload.compute * MILLION
                <= self.geometry.compute(size) * u64::from(100 - overhead) / 100 * self.speed;
        match workload.rate {
            _ if !fits => None,
            Some(_) => workload
                .throughput
                .get(self.geometry.size_name(size))
                .copied()
                .filter(|&rate| rate > 0),
            None => Some(1),
        }
    }

    /// The millionths of a shared card that a replica takes.
    pub fn fraction_needed(&self, workload: &PlanWorkload) -> u64 {
        (workload.gpu_mib * MILLION / self.geometry.mib(DeviceSize::WHOLE))
            .max(workload.compute * MILLION / self.speed)
            .max(1)
    }
}

/// Why no node of these types could run a replica. `None` if one could.
pub fn misfit(
    workload: &PlanWorkload,
    types: &[PlanNodeType],
    allow: AllowedMoves,
    strategy: MigStrategy,
) -> Option<String> {
    let gib = |mib: u64| steps_to_decimal(mib, 1024).round_dp(2);
    let mut left: Vec<&PlanNodeType> = types.iter().collect();
    let mut narrow = |keep: &dyn Fn(&PlanNodeType) -> bool,
                      cause: &dyn Fn(&[&PlanNodeType]) -> String| {
        let kept: Vec<_> = left.iter().copied().filter(|kind| keep(kind)).collect();
        let before = std::mem::replace(&mut left, kept);
        if left.is_empty() { Err(cause(&before)) } else { Ok(()) }
    };
    let most = |types: &[&PlanNodeType], of: fn(&PlanNodeType) -> u64| {
        types.iter().map(|kind| of(kind)).max().unwrap_or(0)
    };
    let mut judge = || {
        narrow(&|_| true, &|_| "there is no node type yet".into())?;
        for (index, place) in ["cluster", "capacity type", "GPU model"].into_iter().enumerate() {
            narrow(&|kind| kind.is_home(workload, allow)[index], &|_| {
                format!("no node type has its {place}")
            })?;
        }
        narrow(&|kind| kind.meets_constraints(workload), &|_| {
            "its selector, affinity or tolerations rule out every node type that it may use".into()
        })?;
        narrow(&|kind| workload.gpu_mib <= kind.geometry.mib(DeviceSize::WHOLE), &|types| {
            let largest = gib(most(types, |kind| kind.geometry.mib(DeviceSize::WHOLE)));
            format!(
                "it needs {} GiB of GPU memory, and the largest card that it may use has {largest}",
                gib(workload.gpu_mib)
            )
        })?;
        narrow(&|kind| workload.compute <= kind.speed, &|_| {
            "it needs more compute than any card that it may use has".into()
        })?;
        narrow(&|kind| workload.whole_gpus <= kind.gpus, &|types| {
            format!(
                "it needs {} cards on one node, and the most is {}",
                workload.whole_gpus,
                most(types, |kind| kind.gpus.into())
            )
        })?;
        narrow(&|kind| kind.admits(workload, allow), &|_| {
            let cpus = steps_to_decimal(workload.cpu_milli, 1000);
            let ram = gib(workload.ram_mib);
            format!("no node type that it may use has {cpus} CPUs and {ram} GiB of RAM")
        })?;
        let has_device = |kind: &PlanNodeType| {
            kind.geometry.sizes().any(|size| {
                (strategy != MigStrategy::None || !size.is_mig())
                    && kind.demand_served(workload, size).is_some()
            })
        };
        narrow(&has_device, &|_| {
            "it has no measured throughput on any device that it fits and that the strategy offers"
                .into()
        })
    };
    judge().err()
}
