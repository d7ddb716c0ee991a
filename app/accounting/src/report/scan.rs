//! The single pass over the ledger that produces every cost figure.

use rayon::prelude::*;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share};

use super::accumulator::ScanTotals;
use super::bins::BinEdges;
use super::dimension::Dimension;
pub use super::dimension::OTHER;
use super::error::ReportError;
use super::filter::Filter;
use super::grouped_figures::BinnedFigures;
use super::limits::ITEMS_PER_TASK;
use super::owner::owners;
use super::resolved_query::{ResolvedQuery, Scope};
use super::row_keys::{FilterResultCache, RowKeys};
use super::scan_worker::ScanPlan;
use super::shared_idle;
use crate::cost_model::CostModel;
use crate::ledger::{LedgerRow, NodePeriod};
use crate::price::CostCurve;

/// With fewer pods, a scan is over before threads would have started.
const PARALLEL_FROM_PODS: usize = 50_000;

/// The settings of one scan. [`ResolvedQuery::scan`] makes one, to be adjusted and then run.
#[derive(Clone, Copy)]
pub struct Scan<'a, 'q> {
    pub model: &'a CostModel,
    pub filter: &'a Filter,
    pub window: Span,
    pub share_idle: bool,
    pub scope: &'a Scope,
    pub group_by: &'q [Dimension],
    /// Consecutive spans that cover the window, or none for one figure a group.
    pub bins: &'q [Span],
    /// Values of the first dimension outside this list are grouped as [`OTHER`].
    pub kept_values: Option<&'q [&'q str]>,
    pub nodes: CountedNodes,
}

/// The nodes that a scan counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CountedNodes {
    All,
    /// For a month that was closed before the others were counted.
    WithGpus,
}

/// One combination of the grouped dimensions' values, with its figures.
pub struct ScanGroup<'a> {
    pub values: Vec<&'a str>,
    /// A number for the first value, which is the same in every query of this cost model.
    pub code: usize,
    pub series: BinnedFigures,
}

impl ScanGroup<'_> {
    /// `None` for allocated capacity. The scan's last dimension must be `idle_reason`.
    pub fn idle_reason(&self) -> Option<IdleReason> {
        let name = *self.values.last()?;
        IdleReason::ALL.into_iter().find(|reason| reason.name() == name)
    }
}

/// What a scan found.
pub struct ScanResult<'a> {
    pub groups: Vec<ScanGroup<'a>>,
    /// The indexes of the node periods that contribute to the figures.
    pub node_periods: Vec<usize>,
}

impl<'a> RowKeys<'a> {
    /// With `kept_values`, the first dimension's other values are grouped as [`OTHER`].
    pub fn new(
        model: &'a CostModel,
        filter: &'a Filter,
        group_by: &[Dimension],
        kept_values: Option<&[&str]>,
    ) -> Result<Self, ReportError> {
        RowKeys::with_owners(model, filter, group_by, kept_values, owners)
    }
}

impl<'a> ResolvedQuery<'a> {
    /// A scan of the whole period, grouped by these dimensions.
    pub fn scan<'q>(&self, group_by: &'q [Dimension]) -> Scan<'_, 'q> {
        Scan {
            model: self.model,
            scope: self.scope,
            filter: &self.filter,
            window: self.period.window,
            share_idle: self.query.share_idle,
            group_by,
            bins: &[],
            kept_values: None,
            nodes: CountedNodes::All,
        }
    }

    /// Keys for its filter, without any grouping.
    pub(super) fn filter_keys(&self) -> Result<RowKeys<'_>, ReportError> {
        RowKeys::new(self.model, &self.filter, &[], None)
    }

    /// The node periods in a window whose GPUs can pass the filter.
    pub fn matching_node_periods(
        &self,
        window: Span,
    ) -> Result<Vec<(&'a NodePeriod, &'a CostCurve)>, ReportError> {
        let keys = self.filter_keys()?;
        let mut matching = Vec::new();
        for (index, node_period, curve) in self.model.gpu_node_periods_in(window) {
            if keys.may_pass(index, CostCategory::Gpu) {
                matching.push((node_period, curve));
            }
        }
        Ok(matching)
    }

    /// Calls `visit` for each row that passes the filter: with the index of its node period, its
    /// part of the window, and by category whether it passes and is charged.
    pub fn visit_rows(
        &self,
        mut visit: impl FnMut(usize, &LedgerRow, Span, [bool; 3]),
    ) -> Result<(), ReportError> {
        let keys = self.filter_keys()?;
        let mut filter_results = FilterResultCache::default();
        for (index, node_period, _) in self.model.node_periods_in(self.period.window) {
            for (row, span) in node_period.rows_in(self.period.window) {
                let allocation = self.model.allocation(row);
                let key = keys.node_periods[index] | keys.row(row, allocation);
                let passes = filter_results.of(&keys, key);
                let is_counted = std::array::from_fn(|category| {
                    passes[category] && allocation.charged[category] > Share::ZERO
                });
                if is_counted != [false; 3] {
                    visit(index, row, span, is_counted);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Scan<'a, '_> {
    pub fn run(self) -> Result<ScanResult<'a>, ReportError> {
        let keys = RowKeys::new(self.model, self.filter, self.group_by, self.kept_values)?;
        let ScanTotals { mut grouped, sharing, node_periods } = self.totals(&keys)?;
        sharing.spread(&keys, &mut grouped)?;

        let non_empty: Vec<(u128, BinnedFigures)> = grouped
            .groups
            .into_iter()
            .filter(|(_, series)| series.bins().next().is_some())
            .collect();
        let groups = non_empty
            .into_par_iter()
            .with_min_len(ITEMS_PER_TASK)
            .map(|(group, series)| ScanGroup {
                values: keys.values(group).map(|(value, _)| value).collect(),
                code: keys.values(group).next().map_or(0, |(_, code)| code),
                series,
            })
            .collect();
        Ok(ScanResult { groups, node_periods })
    }

    fn totals(self, keys: &RowKeys) -> Result<ScanTotals, ReportError> {
        let Scan { model, window, share_idle, .. } = self;
        let plan = ScanPlan {
            keys,
            allocations: &model.ledger.allocations,
            bins: BinEdges::new(window, self.bins),
            pools: if share_idle { shared_idle::pools(model, window, keys) } else { Vec::new() },
            is_unrestricted: *self.scope == Scope::Everything,
        };
        let reads_rows = keys.distinguishes_rows() || share_idle;
        let node_periods = model
            .node_periods_in(window)
            .filter(|(_, period, _)| period.has_gpus() || self.nodes == CountedNodes::All);
        if !reads_rows || model.ledger.pod_versions.len() < PARALLEL_FROM_PODS {
            return plan.run(node_periods);
        }
        let node_periods: Vec<_> = node_periods.collect();
        let per_thread = node_periods.len().div_ceil(rayon::current_num_threads()).max(1);
        node_periods
            .par_chunks(per_thread)
            .map(|chunk| plan.run(chunk.iter().copied()))
            .try_reduce(ScanTotals::default, ScanTotals::join)
    }
}
