//! Where the money went: billed → held → running → busy → useful.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sums::{FATES, Fate, Sums, hours_of, tidy};
use slicebook_accounting::display::{MoneyFormat, RoundedFigures};
use slicebook_model::text::named_enum;
use slicebook_model::units::{CostFigures, CurrencyScale, IdleReason};

named_enum! {
    /// What a step of the way is.
    FlowStepKind {
        /// What is left so far.
        Stage = "stage",
        Loss = "loss",
        /// Set aside, since nothing can be said of it.
        Unknown = "unknown",
    }
}

named_enum! {
    /// In order. Each stage is the one before, less the steps between them.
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
            FlowStepName::TotalCost
            | FlowStepName::Allocated
            | FlowStepName::Running
            | FlowStepName::Busy
            | FlowStepName::Useful => FlowStepKind::Stage,
            FlowStepName::Unobserved | FlowStepName::Unmeasured | FlowStepName::UnknownWork => {
                FlowStepKind::Unknown
            }
            _ => FlowStepKind::Loss,
        }
    }

    /// Its title and its meaning.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            FlowStepName::TotalCost => ("Billed", "The GPU part of the bill"),
            FlowStepName::Unallocated => ("Unallocated", "Ready for pods, and nobody asked for it"),
            FlowStepName::Stranded => ("Stranded by layout", "In no MIG device"),
            FlowStepName::Unavailable => ("Unavailable", "Cordoned, not ready or unhealthy"),
            FlowStepName::Unobserved => ("Unobserved", "Billed, but its pods are not known"),
            FlowStepName::Allocated => ("Held", "Allocated to pods"),
            FlowStepName::Unmeasured => ("Not measured", "Held, but its activity is not known"),
            FlowStepName::NotStarted => {
                ("Held but not started", "Nothing in memory, and no kernel")
            }
            FlowStepName::Running => ("Running", "Something was loaded"),
            FlowStepName::ReservedMemory => {
                ("Reserved memory", "Loaded, but no kernel for five minutes on end")
            }
            FlowStepName::SparseRequests => {
                ("Sparse requests", "Waiting between requests or batches")
            }
            FlowStepName::Busy => ("Busy", "Some kernel ran"),
            FlowStepName::UnknownWork => {
                ("Unclassified work", "Tensor or bandwidth activity is not measured")
            }
            FlowStepName::SharingOverhead => {
                ("Sharing overhead", "An estimate, for MIG and shared cards")
            }
            FlowStepName::LightKernels => {
                ("Light kernels", "Busy, without tensor cores or bandwidth")
            }
            FlowStepName::Useful => ("Useful", "The larger of tensor and bandwidth activity"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowStep {
    pub name: FlowStepName,
    pub kind: FlowStepKind,
    /// Of the priced GPU-hours only.
    pub cost: f64,
    pub gpu_hours: f64,
    /// The cost or, where nothing has a price, the GPU-hours, rounded so that the steps add up as they are shown.
    pub shown: String,
}

/// Each fate's exact part of what was held, and then the rest.
fn parts(sums: &Sums, scale: CurrencyScale) -> ([CostFigures; FATES], CostFigures) {
    let held = sums.held;
    let mut left = sums.held;
    let part = |whole: u128, fraction: f64, left: &mut u128| {
        // Sums of samples are exact to about this, and what they miss is no unknown.
        let part = ((whole as f64 * fraction) as u128).min(*left);
        let part = if part > 0 && *left - part <= whole / 50_000 { *left } else { part };
        *left -= part;
        part
    };
    let parts = sums.fates.map(|[seconds, cost]| {
        let of_time = seconds / (hours_of(held) * 3600.0);
        CostFigures {
            gpu_time: part(held.gpu_time, of_time, &mut left.gpu_time),
            cost: part(held.cost, cost / scale.cost(held), &mut left.cost),
            unpriced_time: 0,
        }
    });
    (parts, CostFigures { unpriced_time: 0, ..left })
}

/// `idle` is by reason.
pub fn flow(
    sums: &Sums,
    idle: [CostFigures; 4],
    money: &MoneyFormat,
    by_cost: bool,
) -> Vec<FlowStep> {
    let (fates, unmeasured) = parts(sums, money.scale);
    let own = |name: FlowStepName| match name {
        FlowStepName::Unallocated => idle[IdleReason::Free as usize],
        FlowStepName::Stranded => idle[IdleReason::Unpartitioned as usize],
        FlowStepName::Unavailable => idle[IdleReason::Unavailable as usize],
        FlowStepName::Unobserved => idle[IdleReason::Unobserved as usize],
        FlowStepName::Unmeasured => unmeasured,
        FlowStepName::NotStarted => fates[Fate::Unstarted as usize],
        FlowStepName::ReservedMemory => fates[Fate::Parked as usize],
        FlowStepName::SparseRequests => fates[Fate::Sparse as usize],
        FlowStepName::UnknownWork => fates[Fate::Unjudged as usize],
        FlowStepName::SharingOverhead => fates[Fate::Sharing as usize],
        FlowStepName::LightKernels => fates[Fate::Light as usize],
        FlowStepName::Useful => fates[Fate::Useful as usize],
        FlowStepName::TotalCost
        | FlowStepName::Allocated
        | FlowStepName::Running
        | FlowStepName::Busy => CostFigures::default(),
    };
    // Rounded as the report rounds them, so that both pages show the same bill and the same part held.
    let all = FlowStepName::ALL.map(own);
    let (unheld, held) = all.split_at(FlowStepName::Allocated as usize);
    let halves = [held, unheld].map(|parts| parts.iter().copied().sum());
    let halves = money.split(money.round(all.into_iter().sum()), &halves);
    let rounded = [money.split(halves[1], unheld), money.split(halves[0], held)].concat();
    let step = |name: FlowStepName| {
        let rest = &rounded[name as usize..];
        let own = if name.kind() == FlowStepKind::Stage {
            RoundedFigures::sum(rest.iter().copied())
        } else {
            rest[0]
        };
        let amount = money.amount(own, false);
        FlowStep {
            name,
            kind: name.kind(),
            cost: tidy(money.scale.cost(own.exact)),
            gpu_hours: tidy(hours_of(own.exact)),
            shown: if by_cost { amount.cost } else { amount.gpu_hours },
        }
    };
    FlowStepName::ALL.map(step).into()
}
