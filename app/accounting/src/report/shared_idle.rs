//! Spreads idle cost over the pods that were allocated the same GPU model in the same cluster.
//!
//! A cluster's nodes without GPUs are one more pool. Their idle goes by what pods cost there.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, Share};

use super::error::ReportError;
use super::grouped_figures::GroupedFigures;
use super::row_keys::{RowKey, RowKeys};
use crate::cost_model::CostModel;
use crate::ledger::NodePeriod;
use crate::price::CostCurve;

/// Each kind of idle is paired with each recipient. This many pairs take a few seconds.
const PAIRS_MAX: u64 = 50_000_000;

/// By node period, its *pool*: a number for its cluster and GPU model.
/// `None` if no pod was allocated that model there, so that nobody can be given its idle.
pub fn pools(model: &CostModel, window: Span, keys: &RowKeys) -> Vec<Option<usize>> {
    // A report on GPUs alone need not read the pods of the other nodes.
    let needs_nodes_without_gpus = model.node_periods_in(window).any(|(index, period, _)| {
        !period.has_gpus()
            && CostCategory::HOST.into_iter().any(|category| keys.may_pass(index, category))
    });
    let mut identities = IndexSet::<_, RandomState>::default();
    let mut has_allocation = Vec::new();
    let mut pools = vec![None; model.node_periods().len()];
    for (index, node_period, curve) in model.node_periods_in(window) {
        let has_gpus = node_period.has_gpus();
        if !has_gpus && !needs_nodes_without_gpus {
            continue;
        }
        let machine = &node_period.machine;
        let identity = (&machine.cluster, has_gpus, &machine.vendor, machine.model_name());
        let (pool, _) = identities.insert_full(identity);
        has_allocation.resize(identities.len(), false);
        if !has_allocation[pool] {
            has_allocation[pool] = has_recipient(model, node_period, curve, window);
        }
        pools[index] = Some(pool);
    }
    pools.into_iter().map(|pool| pool.filter(|&pool| has_allocation[pool])).collect()
}

/// Whether any pod of a node has a weight in its pool.
fn has_recipient(model: &CostModel, period: &NodePeriod, curve: &CostCurve, window: Span) -> bool {
    let share = |row, category| model.allocation(row).charged[category as usize];
    if period.has_gpus() {
        return period.rows_in(window).any(|(row, _)| share(row, CostCategory::Gpu) > Share::ZERO);
    }
    CostCategory::HOST.into_iter().any(|category| {
        let Some(meter) = curve.meter(category) else { return false };
        period.rows_in(window).any(|(row, span)| meter.read(share(row, category), span).cost > 0)
    })
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct PoolKey {
    pool: usize,
    key: RowKey,
}

/// The idle that a scan has set aside, and the allocations by which it will be shared.
#[derive(Default)]
pub struct IdleSharing {
    /// Keyed by all but the pod dimensions.
    idle: GroupedFigures<PoolKey>,
    /// GPU time, or in a pool without GPUs cost, before any filter. Keyed by the pod dimensions
    /// alone.
    allocated: IndexMap<PoolKey, u128, RandomState>,
}

/// Pods that take the part of their pool's idle between two fractions of 2⁶³.
/// Each starts where the one before ends, so the parts add up exactly.
struct Recipient {
    pod_key: RowKey,
    start: u64,
    end: u64,
}

impl IdleSharing {
    pub fn add_idle(
        &mut self,
        pool: usize,
        key: RowKey,
        bin: usize,
        figures: CostFigures,
    ) -> Result<(), ReportError> {
        let group = self.idle.group_index(PoolKey { pool, key });
        self.idle.add(group, bin, figures)
    }

    pub fn add_allocated(&mut self, pool: usize, pod_key: RowKey, weight: u128) {
        if weight > 0 {
            *self.allocated.entry(PoolKey { pool, key: pod_key }).or_default() += weight;
        }
    }

    pub fn join(mut self, other: IdleSharing) -> Result<IdleSharing, ReportError> {
        for (PoolKey { pool, key }, weight) in other.allocated {
            self.add_allocated(pool, key, weight);
        }
        Ok(IdleSharing { idle: self.idle.join(other.idle)?, ..self })
    }

    /// Adds each recipient's part of the idle to `grouped`, where it passes the filter.
    pub fn spread(
        self,
        keys: &RowKeys,
        grouped: &mut GroupedFigures<u128>,
    ) -> Result<(), ReportError> {
        // Sorted, so that the result does not depend on how the scan was divided among threads.
        let mut allocated = Vec::from_iter(self.allocated);
        allocated.sort_unstable_by_key(|&(key, _)| key);
        let mut by_pool: IndexMap<usize, Vec<Recipient>, RandomState> = IndexMap::default();
        for of_pool in allocated.chunk_by(|(a, _), (b, _)| a.pool == b.pool) {
            let (first, _) = of_pool[0];
            by_pool.insert(first.pool, recipients(of_pool));
        }
        let pairs: u64 = self.idle.groups.keys().map(|idle| by_pool[&idle.pool].len() as u64).sum();
        if pairs > PAIRS_MAX {
            return Err(ReportError::TooManyCells);
        }

        for (idle, series) in &self.idle.groups {
            for recipient in &by_pool[&idle.pool] {
                let key = idle.key | recipient.pod_key;
                if !keys.passes(key) {
                    continue;
                }
                let group = grouped.group_index(key.group);
                for (bin, figures) in series.bins() {
                    let mut part = figures.portion(recipient.end);
                    part -= figures.portion(recipient.start);
                    grouped.add(group, bin, part)?;
                }
            }
        }
        Ok(())
    }
}

/// Divides 2⁶³ in proportion to one pool's weights.
fn recipients(allocated: &[(PoolKey, u128)]) -> Vec<Recipient> {
    let total: u128 = allocated.iter().map(|&(_, weight)| weight).sum();
    // Only the top 64 bits matter, and they leave room for the shift.
    let dropped_bits = 64_u32.saturating_sub(total.leading_zeros());
    let mut recipients = Vec::with_capacity(allocated.len());
    let mut sum = 0;
    let mut start = 0;
    for &(PoolKey { key, .. }, weight) in allocated {
        sum += weight;
        let end = (((sum >> dropped_bits) << 63) / (total >> dropped_bits)) as u64;
        recipients.push(Recipient { pod_key: key, start, end });
        start = end;
    }
    recipients
}
