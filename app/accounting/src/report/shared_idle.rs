//! Spreads idle cost over the pods that were allocated the same GPU model in the same cluster.
//!
//! A cluster's nodes without GPUs are one more pool. Their idle goes by what pods cost there.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use slicebook_model::text::Text;
use slicebook_model::units::{CostCategory, CostFigures};

use super::dimension::Dimension;
use super::error::ReportError;
use super::filter::Filter;
use super::grouped_figures::GroupedFigures;
use super::named_totals::{GroupValues, group_values};
use super::row_keys::{RowKey, RowKeys};
use crate::price::NodeDescription;

/// Each kind of idle is paired with each recipient. This many pairs take a few seconds.
const PAIRS_MAX: u64 = 50_000_000;

/// The nodes among which idle is shared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Pool {
    cluster: Text,
    has_gpus: bool,
    vendor: Option<Text>,
    model: Option<Text>,
}

/// The pools of some node periods.
#[derive(Default)]
pub struct Pools {
    pools: Vec<Pool>,
    /// By node period, an index into `pools`. Empty if idle is not shared.
    by_node: Vec<Option<usize>>,
}

impl Pools {
    /// Each node period comes with whether it has GPUs.
    pub fn new<'a>(
        nodes: impl Iterator<Item = (&'a NodeDescription, bool)>,
        filter: &Filter,
    ) -> Pools {
        // A report on GPUs alone need not read the pods of the other nodes.
        let needs_nodes_without_gpus = CostCategory::HOST.into_iter().any(|it| filter.may_pass(it));
        let mut distinct = IndexSet::<_, RandomState>::default();
        let mut by_node = Vec::new();
        for (machine, has_gpus) in nodes {
            let identity = (&machine.cluster, has_gpus, &machine.vendor, machine.model_name());
            by_node.push(
                (has_gpus || needs_nodes_without_gpus).then(|| distinct.insert_full(identity).0),
            );
        }
        let pools = distinct.into_iter().map(|(cluster, has_gpus, vendor, model)| Pool {
            cluster: cluster.clone(),
            has_gpus,
            vendor: vendor.clone(),
            model: model.map(Text::from),
        });
        Pools { pools: pools.collect(), by_node }
    }

    pub fn of_node(&self, index: usize) -> Option<usize> {
        self.by_node.get(index).copied().flatten()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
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

    pub(super) fn named(self, keys: &RowKeys, pools: &Pools, first_bin: usize) -> NamedSharing {
        let named_key =
            |key: RowKey| NamedKey { values: group_values(keys, key.group), passed: key.passed };
        let mut named: Vec<PoolSharing> =
            pools.pools.iter().map(|_| PoolSharing::default()).collect();
        for (PoolKey { pool, key }, series) in self.idle.groups {
            let added = named[pool].idle.add_series(
                named_key(key | keys.idle_key).without(keys.idle_key),
                series.shifted(first_bin),
            );
            added.expect("there are no more cells than there were");
        }
        for (PoolKey { pool, key }, weight) in self.allocated {
            // Its other values would be those with the code zero, which differ among segments.
            let mut key = named_key(key);
            for (value, is_of_pods) in key.values.iter_mut().zip(keys.axes_of_pods()) {
                if !is_of_pods {
                    *value = Text::default();
                }
            }
            *named[pool].allocated.entry(key).or_default() += weight;
        }
        NamedSharing {
            pools: pools.pools.iter().cloned().zip(named).collect(),
            passed_by_idle: keys.idle_key.passed,
        }
    }
}

/// A [`RowKey`] that is the same in every segment. Only some of its values mean anything.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct NamedKey {
    values: GroupValues,
    passed: u128,
}

impl NamedKey {
    /// Without the results of the conditions that `key` passes.
    fn without(self, key: RowKey) -> NamedKey {
        NamedKey { passed: self.passed & !key.passed, ..self }
    }
}

#[derive(Default)]
struct PoolSharing {
    /// Its pod dimensions are those of idle.
    idle: GroupedFigures<NamedKey>,
    allocated: IndexMap<NamedKey, u128, RandomState>,
}

/// [`IdleSharing`] in a form that can be joined across segments.
#[derive(Default)]
pub(super) struct NamedSharing {
    pools: BTreeMap<Pool, PoolSharing>,
    /// The conditions on pods that idle passes.
    passed_by_idle: u128,
}

/// Pods that take the part of their pool's idle between two fractions of 2⁶³.
/// Each starts where the one before ends, so the parts add up exactly.
struct Recipient {
    pod_key: NamedKey,
    start: u64,
    end: u64,
}

impl NamedSharing {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub fn join(&mut self, other: NamedSharing) -> Result<(), ReportError> {
        self.passed_by_idle = other.passed_by_idle;
        for (pool, sharing) in other.pools {
            let known = self.pools.entry(pool).or_default();
            known.idle = std::mem::take(&mut known.idle).join(sharing.idle)?;
            for (key, weight) in sharing.allocated {
                *known.allocated.entry(key).or_default() += weight;
            }
        }
        Ok(())
    }

    /// Adds each recipient's part of the idle to `grouped`, where it passes the filter.
    pub fn spread(
        self,
        filter: &Filter,
        group_by: &[Dimension],
        grouped: &mut GroupedFigures<GroupValues>,
    ) -> Result<(), ReportError> {
        let pairs =
            self.pools.values().map(|it| it.idle.groups.len() as u64 * it.allocated.len() as u64);
        if pairs.sum::<u64>() > PAIRS_MAX {
            return Err(ReportError::TooManyCells);
        }
        let passes = |passed: u128| filter.evaluate_bits(passed, u128::MAX) == Some(true);
        for pool in self.pools.into_values() {
            let recipients = recipients(pool.allocated);
            for (idle, series) in pool.idle.groups {
                // Where no pod was allocated anything, nobody can be given the idle.
                if recipients.is_empty() {
                    if passes(idle.passed | self.passed_by_idle) {
                        grouped.add_series(idle.values, series)?;
                    }
                    continue;
                }
                for recipient in
                    recipients.iter().filter(|it| passes(idle.passed | it.pod_key.passed))
                {
                    let values = group_by.iter().enumerate().map(|(index, dimension)| {
                        let key =
                            if dimension.describes_pods() { &recipient.pod_key } else { &idle };
                        key.values[index].clone()
                    });
                    let group = grouped.group_index(values.collect());
                    for (bin, figures) in series.bins() {
                        let mut part = figures.portion(recipient.end);
                        part -= figures.portion(recipient.start);
                        grouped.add(group, bin, part)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Divides 2⁶³ in proportion to one pool's weights.
fn recipients(allocated: IndexMap<NamedKey, u128, RandomState>) -> Vec<Recipient> {
    // Sorted, so that the result does not depend on how the scan was divided.
    let mut allocated = Vec::from_iter(allocated);
    allocated.par_sort_unstable();
    let total: u128 = allocated.iter().map(|&(_, weight)| weight).sum();
    // Only the top 64 bits matter, and they leave room for the shift.
    let dropped_bits = 64_u32.saturating_sub(total.leading_zeros());
    let mut recipients = Vec::with_capacity(allocated.len());
    let mut sum = 0;
    let mut start = 0;
    for (pod_key, weight) in allocated {
        sum += weight;
        let end = (((sum >> dropped_bits) << 63) / (total >> dropped_bits)) as u64;
        recipients.push(Recipient { pod_key, start, end });
        start = end;
    }
    recipients
}
