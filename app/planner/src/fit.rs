//! Which devices a workload fits, and if none, why.

use super::geometry::CUTS_MAX;
use super::scenario::{Allow, Device, MILLION, NodeType, Others, SHARED, WHOLE, Workload};
use super::{Geometry, Strategy};
use slicebook_model::units::decimal;

/// A kind of device on one model: one of its cuts, a whole card, or a part of a shared card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

impl Size {
    pub const WHOLE: Size = Size(CUTS_MAX);
    pub const PART: Size = Size(CUTS_MAX + 1);
    pub const COUNT: usize = CUTS_MAX + 2;

    pub fn is_mig(self) -> bool {
        self.0 < CUTS_MAX
    }
}

impl Geometry {
    /// `None` for a profile that this model lacks.
    pub fn size(&self, device: &Device) -> Option<Size> {
        match device.profile.as_str() {
            WHOLE => Some(Size::WHOLE),
            SHARED => Some(Size::PART),
            name => self.cut(name).map(Size),
        }
    }

    /// The cuts, then the whole card.
    pub fn sizes(&self) -> impl Iterator<Item = Size> + use<> {
        (0..self.cuts.len()).map(Size).chain([Size::WHOLE])
    }

    pub fn size_name(&self, size: Size) -> &'static str {
        self.cuts.get(size.0).map_or(if size == Size::PART { SHARED } else { WHOLE }, |cut| cut.name)
    }

    pub fn mib(&self, size: Size) -> u64 {
        self.cuts.get(size.0).map_or(self.model.memory_mib(), |cut| cut.mib).into()
    }

    /// Its part of the card's compute, in millionths rounded down.
    pub fn compute(&self, size: Size) -> u64 {
        self.cuts
            .get(size.0)
            .map_or(MILLION, |cut| MILLION * u64::from(cut.compute_slices) / u64::from(self.model.compute_slices))
    }
}

impl NodeType {
    fn is_home(&self, workload: &Workload, allow: Allow) -> [bool; 3] {
        [
            allow.cluster || workload.cluster.is_none() || workload.cluster == self.cluster,
            allow.capacity_type || workload.capacity_type.is_none_or(|own| own == self.capacity_type),
            allow.model || workload.model.is_none_or(|own| own == self.model),
        ]
    }

    /// Whether a replica may run here, and an empty node has the cards, CPU and RAM for it.
    pub fn admits(&self, workload: &Workload, allow: Allow) -> bool {
        workload.whole_gpus <= self.gpus
            && self.cpu_milli.is_none_or(|has| workload.cpu_milli <= has)
            && self.ram_mib.is_none_or(|has| workload.ram_mib <= has)
            && self.is_home(workload, allow) == [true; 3]
            && self.meets_constraints(workload)
    }

    fn meets_constraints(&self, workload: &Workload) -> bool {
        self.refuses.binary_search(&workload.constraints).is_err()
    }

    /// The CPU and RAM that a node has for pods with GPUs.
    pub fn room_beside(&self, others: Others) -> [u64; 2] {
        let left = |has: Option<u64>, taken| has.map_or(u64::MAX, |has| has.saturating_sub(taken));
        [left(self.cpu_milli, others.cpu_milli), left(self.ram_mib, others.ram_mib)]
    }

    /// How much of the workload's demand a replica serves on such a device, if it fits.
    pub fn serves(&self, workload: &Workload, size: Size) -> Option<u64> {
        let is_allowed = match size {
            Size::WHOLE => true,
            Size::PART => workload.whole_gpus == 0,
            _ => workload.whole_gpus == 0 && !workload.avoids_mig,
        };
        let overhead = if size.is_mig() { workload.mig_overhead } else { 0 };
        let fits = is_allowed
            && workload.gpu_mib <= self.model.mib(size)
            && workload.compute * MILLION <= self.model.compute(size) * u64::from(100 - overhead) / 100 * self.speed;
        match workload.rate {
            _ if !fits => None,
            Some(_) => workload.throughput.get(self.model.size_name(size)).copied().filter(|&rate| rate > 0),
            None => Some(1),
        }
    }

    /// The millionths of a shared card that a replica takes.
    pub fn part_for(&self, workload: &Workload) -> u64 {
        (workload.gpu_mib * MILLION / self.model.mib(Size::WHOLE)).max(workload.compute * MILLION / self.speed).max(1)
    }
}

/// Why no node of these types could run a replica. `None` if one could.
pub fn misfit(workload: &Workload, types: &[NodeType], allow: Allow, strategy: Strategy) -> Option<String> {
    let gib = |mib: u64| decimal(mib, 1024).round_dp(2);
    let mut left: Vec<&NodeType> = types.iter().collect();
    let mut narrow = |keep: &dyn Fn(&NodeType) -> bool, cause: &dyn Fn(&[&NodeType]) -> String| {
        let kept: Vec<_> = left.iter().copied().filter(|kind| keep(kind)).collect();
        let before = std::mem::replace(&mut left, kept);
        if left.is_empty() { Err(cause(&before)) } else { Ok(()) }
    };
    let most = |types: &[&NodeType], of: fn(&NodeType) -> u64| types.iter().map(|kind| of(kind)).max().unwrap_or(0);
    let mut judge = || {
        narrow(&|_| true, &|_| "there is no node type yet".into())?;
        for (index, place) in ["cluster", "capacity type", "GPU model"].into_iter().enumerate() {
            narrow(&|kind| kind.is_home(workload, allow)[index], &|_| format!("no node type has its {place}"))?;
        }
        narrow(&|kind| kind.meets_constraints(workload), &|_| {
            "its selector, affinity or tolerations rule out every node type that it may use".into()
        })?;
        narrow(&|kind| workload.gpu_mib <= kind.model.mib(Size::WHOLE), &|types| {
            let largest = gib(most(types, |kind| kind.model.mib(Size::WHOLE)));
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
            let (cpus, ram) = (decimal(workload.cpu_milli, 1000), gib(workload.ram_mib));
            format!("no node type that it may use has {cpus} CPUs and {ram} GiB of RAM")
        })?;
        let has_device = |kind: &NodeType| {
            kind.model
                .sizes()
                .any(|size| (strategy != Strategy::None || !size.is_mig()) && kind.serves(workload, size).is_some())
        };
        narrow(&has_device, &|_| {
            "it has no measured throughput on any device that it fits and that the strategy offers".into()
        })
    };
    judge().err()
}
