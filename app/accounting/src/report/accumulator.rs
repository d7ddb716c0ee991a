//! Collects one thread's figures: by group, or set aside as idle that is to be shared.

use slicebook_model::units::{CostCategory, CostFigures, IdleReason};

use super::dimension_keys::RowKey;
use super::error::ReportError;
use super::grouped_figures::GroupedFigures;
use super::row_keys::{FilterResultCache, RowKeys};
use super::shared_idle::IdleSharing;

/// Everything that a query can tell about a node period.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeKeys {
    pub key: RowKey,
    /// The MIG profile of its idle capacity.
    pub idle_profile: RowKey,
    /// The pool in which its idle is shared, if it is.
    pub pool: Option<usize>,
    /// By category, whether anything on the node can pass the filter.
    pub may_pass: [bool; 3],
}

impl NodeKeys {
    /// Unobserved idle is never shared, since nobody knows which pods ran then.
    fn sharing_pool(&self, reason: IdleReason) -> Option<usize> {
        if reason == IdleReason::Unobserved { None } else { self.pool }
    }
}

/// The result of scanning some node periods.
#[derive(Default)]
pub struct ScanTotals {
    /// By [`RowKey::group`].
    pub grouped: GroupedFigures<u128>,
    pub sharing: IdleSharing,
    /// The indexes of the node periods that contribute to the figures.
    pub node_periods: Vec<usize>,
}

impl ScanTotals {
    pub fn join(self, later: ScanTotals) -> Result<ScanTotals, ReportError> {
        Ok(ScanTotals {
            grouped: self.grouped.join(later.grouped)?,
            sharing: self.sharing.join(later.sharing)?,
            node_periods: [self.node_periods, later.node_periods].concat(),
        })
    }
}

/// [`ScanTotals`] while they are being added up.
pub struct ScanAccumulator<'a> {
    keys: &'a RowKeys<'a>,
    is_unrestricted: bool,
    pub filter_results: FilterResultCache,
    pub totals: ScanTotals,
}

impl<'a> ScanAccumulator<'a> {
    pub fn new(keys: &'a RowKeys<'a>, is_unrestricted: bool) -> Self {
        ScanAccumulator {
            keys,
            is_unrestricted,
            filter_results: FilterResultCache::default(),
            totals: ScanTotals::default(),
        }
    }

    fn idle_key(&self, node: &NodeKeys, reason: IdleReason) -> RowKey {
        node.key | node.idle_profile | self.keys.reasons[reason as usize]
    }

    /// By category, whether idle for this reason makes the node contribute to the report.
    pub fn idle_contributes(&mut self, node: &NodeKeys, reason: IdleReason) -> [bool; 3] {
        if node.sharing_pool(reason).is_some() {
            // Notes name the nodes that contribute, and this one may be another team's alone.
            return node.may_pass.map(|may_pass| may_pass && self.is_unrestricted);
        }
        self.filter_results.of(self.keys, self.idle_key(node, reason) | self.keys.idle_key)
    }

    /// Returns whether it makes the node contribute to the report.
    pub fn add_idle(
        &mut self,
        node: &NodeKeys,
        category: CostCategory,
        reason: IdleReason,
        bin: usize,
        figures: CostFigures,
    ) -> Result<bool, ReportError> {
        if figures.is_zero() || !node.may_pass[category as usize] {
            return Ok(false);
        }
        let contributes = self.idle_contributes(node, reason)[category as usize];
        let key = self.idle_key(node, reason) | self.keys.categories[category as usize];
        if let Some(pool) = node.sharing_pool(reason) {
            self.totals.sharing.add_idle(pool, key, bin, figures)?;
        } else if contributes {
            let group = self.totals.grouped.group_index((key | self.keys.idle_key).group);
            self.totals.grouped.add(group, bin, figures)?;
        }
        Ok(contributes)
    }
}
