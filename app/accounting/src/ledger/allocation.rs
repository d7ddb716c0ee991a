//! The shares of a node that pods are allocated, each distinct one stored once.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use slicebook_model::units::{Share, Shares};

use super::rows::LedgerRow;
use crate::share::GpuGrant;

/// The shares of a node's GPUs, CPU and RAM that a row stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Allocation {
    /// What the pod is charged for.
    pub charged: Shares,
    /// What Kubernetes gave it, which is more while the node is oversubscribed.
    pub requested: Shares,
    /// The index of the GPU grant in its table, unless this is only CPU and RAM.
    pub(crate) grant: Option<u32>,
}

/// A pod's shares of its node's CPU and RAM.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct HostShares {
    pub cpu: Share,
    pub memory: Share,
}

/// Interns allocations and grants, since millions of rows have the same few.
#[derive(Clone, Default)]
pub(crate) struct AllocationTable {
    pub allocations: IndexSet<Allocation, RandomState>,
    pub grants: IndexSet<GpuGrant, RandomState>,
}

impl AllocationTable {
    /// Returns the allocation's index.
    pub(super) fn add(&mut self, allocation: Allocation) -> u32 {
        self.allocations.insert_full(allocation).0 as u32
    }

    /// Adds an allocation that is charged in full, and returns its index.
    pub(super) fn add_grant(&mut self, grant: Option<GpuGrant>, host: HostShares) -> u32 {
        let gpu = grant.as_ref().map_or(Share::ZERO, |grant| grant.share);
        let shares = [gpu, host.cpu, host.memory];
        let grant = grant.map(|grant| self.grants.insert_full(grant).0 as u32);
        self.add(Allocation { charged: shares, requested: shares, grant })
    }

    #[inline]
    pub fn of_row(&self, row: &LedgerRow) -> &Allocation {
        &self.allocations[row.allocation as usize]
    }

    #[inline]
    pub fn grant(&self, allocation: &Allocation) -> Option<&GpuGrant> {
        allocation.grant.map(|grant| &self.grants[grant as usize])
    }
}
