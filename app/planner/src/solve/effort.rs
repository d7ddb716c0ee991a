//! How long the solver may search.

/// A limit on a search, in steps of work. Steps are the same on every machine, so plans are too.
#[derive(Clone, Copy)]
pub struct SearchEffort {
    pub(super) steps: u64,
    /// Whether a second search keeps as many of today's nodes as it can at the same cost.
    pub(super) avoids_restarts: bool,
}

impl SearchEffort {
    /// About a second at the most. Nearly every plan is proven long before.
    pub const FULL: Self = Self { steps: 3_000_000_000, avoids_restarts: true };
    /// The full search for the least cost, without the one for the fewest restarts.
    pub const COST: Self = Self { avoids_restarts: false, ..Self::FULL };
    /// For a question that takes many plans, and only their costs.
    pub const BRIEF: Self = Self { steps: 500_000_000, avoids_restarts: false };
    /// A brief search that also keeps today's nodes where it can.
    pub const BRIEF_KEEPING: Self = Self { avoids_restarts: true, ..Self::BRIEF };
}
