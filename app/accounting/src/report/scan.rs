//! The single pass over the history that produces every cost figure.
//!
//! Each segment is scanned alone: from its sums where they can answer, and else from its rows.

use rayon::prelude::*;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share};

pub use super::basis::{BasisDetail, ScanBasis};
use super::dimension::Dimension;
pub use super::dimension::OTHER;
use super::error::ReportError;
use super::filter::Filter;
use super::grouped_figures::BinnedFigures;
pub use super::named_totals::GroupValues;
use super::named_totals::{JoinedTotals, NamedTotals};
use super::resolved_query::{ResolvedQuery, Scope};
use super::row_keys::{FilterResultCache, RowKeys};
use super::rows_scan::ScannedRows;
use crate::cost_model::CostModel;
use crate::history::{History, Part};
use crate::ledger::{LedgerRow, NodePeriod};
use crate::price::CostCurve;

/// So many segments' totals wait to be joined at most, for each thread.
const PARTS_PER_THREAD: usize = 8;

/// The settings of one scan. [`ResolvedQuery::scan`] makes one, to be adjusted and then run.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub model: &'a CostModel,
    pub filter: &'a Filter,
    pub window: Span,
    pub share_idle: bool,
    pub scope: &'a Scope,
    pub group_by: &'a [Dimension],
    /// Consecutive spans that cover the window, or none for one figure a group.
    pub bins: &'a [Span],
    /// Values of the first dimension outside this list are grouped as [`OTHER`].
    pub kept_values: Option<&'a [&'a str]>,
    pub nodes: CountedNodes,
    pub detail: BasisDetail,
}

/// The nodes that a scan counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CountedNodes {
    All,
    /// For a month that was closed before the others were counted.
    WithGpus,
}

/// One combination of the grouped dimensions' values, with its figures.
pub struct ScanGroup {
    pub values: GroupValues,
    /// A number for the first value, for [`CostModel::colour_code`].
    pub code: usize,
    pub series: BinnedFigures,
}

impl ScanGroup {
    /// `None` for allocated capacity. The scan's last dimension must be `idle_reason`.
    pub fn idle_reason(&self) -> Option<IdleReason> {
        let name = self.values.last()?;
        IdleReason::ALL.into_iter().find(|reason| reason.name() == name)
    }
}

/// What a scan found.
pub struct ScanResult {
    pub groups: Vec<ScanGroup>,
    pub basis: ScanBasis,
}

impl<'a> RowKeys<'a> {
    /// For the rows that are loaded in a model.
    pub fn new(
        model: &'a CostModel,
        filter: &'a Filter,
        group_by: &[Dimension],
    ) -> Result<Self, ReportError> {
        RowKeys::of_table(model, filter, group_by, None)
    }
}

impl<'a> ResolvedQuery<'a> {
    /// A scan of the whole period, grouped by these dimensions.
    pub fn scan<'q>(&'q self, group_by: &'q [Dimension]) -> Scan<'q> {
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
            detail: BasisDetail::Clusters,
        }
    }

    /// Keys for its filter, without any grouping.
    pub(super) fn filter_keys(&self) -> Result<RowKeys<'_>, ReportError> {
        RowKeys::new(self.model, &self.filter, &[])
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

impl Scan<'_> {
    pub fn run(self) -> Result<ScanResult, ReportError> {
        let mut joined = JoinedTotals::default();
        match &self.model.history {
            Some(history) => self.add_history(history, &mut joined)?,
            None => {
                let totals = self.of_rows(ScannedRows::of_model(self.model), 0)?;
                if totals.sharing.is_empty() {
                    let groups = totals
                        .groups
                        .into_iter()
                        .map(|(values, code, series)| ScanGroup { values, code, series });
                    return Ok(ScanResult { groups: groups.collect(), basis: totals.basis });
                }
                joined.add(totals)?;
            }
        }
        let JoinedTotals { mut grouped, codes, sharing, basis } = joined;
        sharing.spread(self.filter, self.group_by, &mut grouped)?;

        let codes = codes.into_iter().chain(std::iter::repeat(0));
        let mut groups = Vec::with_capacity(grouped.groups.len());
        for ((values, series), code) in grouped.groups.into_iter().zip(codes) {
            if series.bins().next().is_some() {
                groups.push(ScanGroup { values, code, series });
            }
        }
        Ok(ScanResult { groups, basis })
    }

    fn add_history(self, history: &History, joined: &mut JoinedTotals) -> Result<(), ReportError> {
        let parts: Vec<(&Text, Part)> = history.parts(self.window).collect();
        for chunk in parts.chunks(PARTS_PER_THREAD * rayon::current_num_threads()) {
            let of_part = |&(cluster, part): &(&Text, Part)| self.of_part(history, cluster, part);
            let totals: Result<Vec<NamedTotals>, ReportError> =
                chunk.par_iter().map(of_part).collect();
            for part in totals? {
                joined.add(part)?;
            }
        }
        Ok(())
    }

    fn of_part(
        self,
        history: &History,
        cluster: &Text,
        part: Part,
    ) -> Result<NamedTotals, ReportError> {
        let window = self.window.clamped(part.span());
        let first_bin = self.bins.partition_point(|bin| bin.end <= window.start);
        let end_bin = self.bins.partition_point(|bin| bin.start < window.end);
        let scan = Scan { window, bins: &self.bins[first_bin..end_bin], ..self };
        match part {
            Part::Head(head) => scan.of_rows(ScannedRows::of_model(&head.model), first_bin),
            Part::Sealed(segment) => match scan.of_sums(history, segment, first_bin)? {
                Some(totals) => Ok(totals),
                None => {
                    let rows = history.rows(cluster, segment, &self.dimensions())?;
                    let scanned =
                        ScannedRows { table: &rows, ledger: &rows.ledger, curves: &rows.curves };
                    scan.of_rows(scanned, first_bin)
                }
            },
        }
    }

    /// Those that it groups or filters by.
    pub(super) fn dimensions(&self) -> Vec<&Dimension> {
        let mut dimensions = Vec::from_iter(self.group_by);
        for condition in self.filter.conditions() {
            if !dimensions.contains(&&condition.dimension) {
                dimensions.push(&condition.dimension);
            }
        }
        dimensions
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        *self.scope == Scope::Everything
    }
}
