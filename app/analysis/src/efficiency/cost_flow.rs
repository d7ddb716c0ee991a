//! Where the GPU cost went: total → allocated → running → busy → useful, with each loss between.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::display::{MoneyFormat, RoundedFigures};
use slicebook_model::text::named_enum;
use slicebook_model::units::{CostFigures, CurrencyScale, IdleReason};

use super::sums::{ActivitySums, TimeUse, gpu_hours, round_figure};

named_enum! {
    /// The role of a step in the cost flow.
    FlowStepKind {
        /// What is left after the steps before it.
        Stage = "stage",
        Loss = "loss",
        /// Not measured, and so counted as neither useful nor lost.
        Unknown = "unknown",
    }
}

named_enum! {
    /// The steps of the cost flow, in order. Each stage is the one before, less the steps between.
    FlowStepName {
        TotalCost = "billed",
        Unallocated = "unallocated",
        Stranded = "stranded",
        Unavailable = "unavailable",
        Unobserved = "unobserved",
        Allocated = "held",
        Unmeasured = "unmeasured",
        NotStarted = "not_started",
        Running = "running",
        ReservedMemory = "reserved_memory",
        SparseRequests = "sparse_requests",
        Busy = "busy",
        UnknownWork = "unknown_work",
        SharingOverhead = "sharing_overhead",
        LightKernels = "light_kernels",
        Useful = "useful",
    }
}

impl FlowStepName {
    pub fn kind(self) -> FlowStepKind {
        match self {
            Self::TotalCost | Self::Allocated | Self::Running | Self::Busy | Self::Useful => {
                FlowStepKind::Stage
            }
            Self::Unobserved | Self::Unmeasured | Self::UnknownWork => FlowStepKind::Unknown,
            Self::Unallocated
            | Self::Stranded
            | Self::Unavailable
            | Self::NotStarted
            | Self::ReservedMemory
            | Self::SparseRequests
            | Self::SharingOverhead
            | Self::LightKernels => FlowStepKind::Loss,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::TotalCost => "Total cost",
            Self::Unallocated => "Idle, unallocated",
            Self::Stranded => "Idle, unpartitioned",
            Self::Unavailable => "Idle, unavailable",
            Self::Unobserved => "Unobserved",
            Self::Allocated => "Allocated",
            Self::Unmeasured => "Not measured",
            Self::NotStarted => "Allocated but not started",
            Self::Running => "Running",
            Self::ReservedMemory => "Reserved memory",
            Self::SparseRequests => "Sparse requests",
            Self::Busy => "Busy",
            Self::UnknownWork => "Unclassified work",
            Self::SharingOverhead => "Sharing overhead",
            Self::LightKernels => "Light kernels",
            Self::Useful => "Useful",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::TotalCost => "The GPU part of the nodes' cost",
            Self::Unallocated => "Ready for pods, but not requested",
            Self::Stranded => "Outside every MIG device",
            Self::Unavailable => "Cordoned, not ready or unhealthy",
            Self::Unobserved => "The node existed, but its pods are not known",
            Self::Allocated => "Allocated to pods",
            Self::Unmeasured => "Allocated, but its utilization is not known",
            Self::NotStarted => "Nothing in memory, and no kernel",
            Self::Running => "Something was loaded",
            Self::ReservedMemory => "Loaded, but no kernel for five minutes or more",
            Self::SparseRequests => "Waiting between requests or batches",
            Self::Busy => "Some kernel ran",
            Self::UnknownWork => "Tensor or bandwidth activity is not measured",
            Self::SharingOverhead => "An estimate, for MIG and shared GPUs",
            Self::LightKernels => "Busy, without tensor cores or bandwidth",
            Self::Useful => "The larger of tensor and bandwidth activity",
        }
    }
}

/// One step of the cost flow, with its amount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowStep {
    pub name: FlowStepName,
    pub kind: FlowStepKind,
    /// Of the priced GPU-hours only.
    pub cost: f64,
    pub gpu_hours: f64,
    /// The cost, or the GPU-hours where nothing has a price, rounded so that the steps add up.
    pub shown: String,
}

/// The cost of idle capacity, indexed by [`IdleReason`].
pub type IdleByReason = [CostFigures; IdleReason::ALL.len()];

/// The allocated cost, split exactly by how the time was spent.
struct AllocatedParts {
    by_use: [CostFigures; TimeUse::COUNT],
    unmeasured: CostFigures,
}

/// Takes `fraction` of `whole` out of `remaining`.
fn take_fraction(whole: u128, fraction: f64, remaining: &mut u128) -> u128 {
    let mut part = ((whole as f64 * fraction) as u128).min(*remaining);
    // A remainder this small is the rounding error of the samples, not unmeasured time.
    if part > 0 && *remaining - part <= whole / 50_000 {
        part = *remaining;
    }
    *remaining -= part;
    part
}

impl AllocatedParts {
    fn new(sums: &ActivitySums, scale: CurrencyScale) -> AllocatedParts {
        let allocated = sums.allocated;
        let mut remaining = CostFigures { unpriced_time: 0, ..allocated };
        let by_use = sums.time_uses.map(|spent| {
            let time_fraction = spent.gpu_seconds / (gpu_hours(allocated) * 3600.0);
            let cost_fraction = spent.cost / scale.cost(allocated);
            CostFigures {
                gpu_time: take_fraction(allocated.gpu_time, time_fraction, &mut remaining.gpu_time),
                cost: take_fraction(allocated.cost, cost_fraction, &mut remaining.cost),
                unpriced_time: 0,
            }
        });
        AllocatedParts { by_use, unmeasured: remaining }
    }
}

/// What a step takes out of the flow. Of the stages only the last has an amount of its own.
fn step_figures(name: FlowStepName, idle: &IdleByReason, parts: &AllocatedParts) -> CostFigures {
    match name {
        FlowStepName::Unallocated => idle[IdleReason::Free as usize],
        FlowStepName::Stranded => idle[IdleReason::Unpartitioned as usize],
        FlowStepName::Unavailable => idle[IdleReason::Unavailable as usize],
        FlowStepName::Unobserved => idle[IdleReason::Unobserved as usize],
        FlowStepName::Unmeasured => parts.unmeasured,
        FlowStepName::NotStarted => parts.by_use[TimeUse::NotStarted as usize],
        FlowStepName::ReservedMemory => parts.by_use[TimeUse::LoadedIdle as usize],
        FlowStepName::SparseRequests => parts.by_use[TimeUse::SparseRequests as usize],
        FlowStepName::UnknownWork => parts.by_use[TimeUse::Unclassified as usize],
        FlowStepName::SharingOverhead => parts.by_use[TimeUse::SharingOverhead as usize],
        FlowStepName::LightKernels => parts.by_use[TimeUse::LightKernels as usize],
        FlowStepName::Useful => parts.by_use[TimeUse::Useful as usize],
        FlowStepName::TotalCost
        | FlowStepName::Allocated
        | FlowStepName::Running
        | FlowStepName::Busy => CostFigures::default(),
    }
}

/// Rounds as the cost report does, so that both pages show the same total and allocated cost.
fn round_steps(steps: &[CostFigures], money: &MoneyFormat) -> Vec<RoundedFigures> {
    let (idle_steps, allocated_steps) = steps.split_at(FlowStepName::Allocated as usize);
    let total = money.round(steps.iter().copied().sum());
    let allocated = allocated_steps.iter().copied().sum();
    let idle = idle_steps.iter().copied().sum();
    let halves = money.split(total, &[allocated, idle]);
    let mut rounded = money.split(halves[1], idle_steps);
    rounded.extend(money.split(halves[0], allocated_steps));
    rounded
}

/// Every step, in the order of [`FlowStepName`].
pub fn cost_flow(sums: &ActivitySums, idle: &IdleByReason, money: &MoneyFormat) -> Vec<FlowStep> {
    let has_cost = sums.allocated.cost > 0 || idle.iter().any(|figures| figures.cost > 0);
    let parts = AllocatedParts::new(sums, money.scale);
    let rounded =
        round_steps(&FlowStepName::ALL.map(|name| step_figures(name, idle, &parts)), money);

    let mut steps = Vec::new();
    for (index, name) in FlowStepName::ALL.into_iter().enumerate() {
        let figures = if name.kind() == FlowStepKind::Stage {
            RoundedFigures::sum(rounded[index..].iter().copied())
        } else {
            rounded[index]
        };
        let amount = money.amount(figures, false);
        steps.push(FlowStep {
            name,
            kind: name.kind(),
            cost: round_figure(money.scale.cost(figures.exact)),
            gpu_hours: round_figure(gpu_hours(figures.exact)),
            shown: if has_cost { amount.cost } else { amount.gpu_hours },
        });
    }
    steps
}
