//! Where the money went: billed → held → running → busy → useful.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sums::{FATES, Fate, Sums, hours_of, tidy};
use slicebook_accounting::display::{Money, Rounded};
use slicebook_model::text::named_enum;
use slicebook_model::units::{Figures, IdleReason, Scale};

named_enum! {
    /// What a step of the way is.
    Kind {
        /// What is left so far.
        Stage = "stage",
        Loss = "loss",
        /// Set aside, since nothing can be said of it.
        Unknown = "unknown",
    }
}

named_enum! {
    /// In order. Each stage is the one before, less the steps between them.
    Name {
        Billed = "billed",
        Unallocated = "unallocated",
        Stranded = "stranded",
        Unavailable = "unavailable",
        Unobserved = "unobserved",
        Held = "held",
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

impl Name {
    pub fn kind(self) -> Kind {
        match self {
            Name::Billed | Name::Held | Name::Running | Name::Busy | Name::Useful => Kind::Stage,
            Name::Unobserved | Name::Unmeasured | Name::UnknownWork => Kind::Unknown,
            _ => Kind::Loss,
        }
    }

    /// Its title and its meaning.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Name::Billed => ("Billed", "The GPU part of the bill"),
            Name::Unallocated => ("Unallocated", "Ready for pods, and nobody asked for it"),
            Name::Stranded => ("Stranded by layout", "In no MIG device"),
            Name::Unavailable => ("Unavailable", "Cordoned, not ready or unhealthy"),
            Name::Unobserved => ("Unobserved", "Billed, but its pods are not known"),
            Name::Held => ("Held", "Allocated to pods"),
            Name::Unmeasured => ("Not measured", "Held, but its activity is not known"),
            Name::NotStarted => ("Held but not started", "Nothing in memory, and no kernel"),
            Name::Running => ("Running", "Something was loaded"),
            Name::ReservedMemory => ("Reserved memory", "Loaded, but no kernel for five minutes on end"),
            Name::SparseRequests => ("Sparse requests", "Waiting between requests or batches"),
            Name::Busy => ("Busy", "Some kernel ran"),
            Name::UnknownWork => ("Unclassified work", "Tensor or bandwidth activity is not measured"),
            Name::SharingOverhead => ("Sharing overhead", "An estimate, for MIG and shared cards"),
            Name::LightKernels => ("Light kernels", "Busy, without tensor cores or bandwidth"),
            Name::Useful => ("Useful", "The larger of tensor and bandwidth activity"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: Name,
    pub kind: Kind,
    /// Of the priced GPU-hours only.
    pub cost: f64,
    pub gpu_hours: f64,
    /// The cost or, where nothing has a price, the GPU-hours, rounded so that the steps add up as they are shown.
    pub shown: String,
}

/// Each fate's exact part of what was held, and then the rest.
fn parts(sums: &Sums, scale: Scale) -> ([Figures; FATES], Figures) {
    let (held, mut left) = (sums.held, sums.held);
    let part = |whole: u128, fraction: f64, left: &mut u128| {
        // Sums of samples are exact to about this, and what they miss is no unknown.
        let part = ((whole as f64 * fraction) as u128).min(*left);
        let part = if part > 0 && *left - part <= whole / 50_000 { *left } else { part };
        *left -= part;
        part
    };
    let parts = sums.fates.map(|[seconds, cost]| {
        let of_time = seconds / (hours_of(held) * 3600.0);
        Figures {
            gpu_time: part(held.gpu_time, of_time, &mut left.gpu_time),
            cost: part(held.cost, cost / scale.cost(held), &mut left.cost),
            unpriced_time: 0,
        }
    });
    (parts, Figures { unpriced_time: 0, ..left })
}

/// `idle` is by reason.
pub fn flow(sums: &Sums, idle: [Figures; 4], money: &Money, by_cost: bool) -> Vec<Step> {
    let (fates, unmeasured) = parts(sums, money.scale);
    let own = |name: Name| match name {
        Name::Unallocated => idle[IdleReason::Free as usize],
        Name::Stranded => idle[IdleReason::Unpartitioned as usize],
        Name::Unavailable => idle[IdleReason::Unavailable as usize],
        Name::Unobserved => idle[IdleReason::Unobserved as usize],
        Name::Unmeasured => unmeasured,
        Name::NotStarted => fates[Fate::Unstarted as usize],
        Name::ReservedMemory => fates[Fate::Parked as usize],
        Name::SparseRequests => fates[Fate::Sparse as usize],
        Name::UnknownWork => fates[Fate::Unjudged as usize],
        Name::SharingOverhead => fates[Fate::Sharing as usize],
        Name::LightKernels => fates[Fate::Light as usize],
        Name::Useful => fates[Fate::Useful as usize],
        Name::Billed | Name::Held | Name::Running | Name::Busy => Figures::default(),
    };
    // Rounded as the report rounds them, so that both pages show the same bill and the same part held.
    let all = Name::ALL.map(own);
    let (unheld, held) = all.split_at(Name::Held as usize);
    let halves = [held, unheld].map(|parts| parts.iter().copied().sum());
    let halves = money.split(money.round(all.into_iter().sum()), &halves);
    let rounded = [money.split(halves[1], unheld), money.split(halves[0], held)].concat();
    let step = |name: Name| {
        let rest = &rounded[name as usize..];
        let own = if name.kind() == Kind::Stage { Rounded::sum(rest.iter().copied()) } else { rest[0] };
        let amount = money.amount(own, false);
        Step {
            name,
            kind: name.kind(),
            cost: tidy(money.scale.cost(own.exact)),
            gpu_hours: tidy(hours_of(own.exact)),
            shown: if by_cost { amount.cost } else { amount.gpu_hours },
        }
    };
    Name::ALL.map(step).into()
}
