//! The one pass over the ledger behind every figure.

use rayon::prelude::*;

use super::accumulator::ScanTotals;
use super::bins::BinEdges;
use super::grouped_figures::BinnedFigures;
pub use super::row_keys::OTHER;
use super::row_keys::{FilterResultCache, RowKeys};
use super::scan_worker::ScanPlan;
use super::{Dimension, Filter, ITEMS_PER_TASK, ReportError, ResolvedQuery, Scope, shared_idle};
use crate::cost_model::CostModel;
use crate::ledger::{LedgerRow, NodePeriod};
use crate::price::CostCurve;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share};

/// Below this, a scan is over before threads would have started.
const PARALLEL_FROM_PODS: usize = 50_000;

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
}

pub struct ScanGroup<'a> {
    pub values: Vec<&'a str>,
    /// A number for the first value that is the same in every view of these books.
    pub code: usize,
    pub series: BinnedFigures,
}

impl ScanGroup<'_> {
    /// Where that is the last dimension.
    pub fn idle_reason(&self) -> Option<IdleReason> {
        self.values
            .last()
            .and_then(|name| IdleReason::ALL.into_iter().find(|reason| reason.name() == *name))
    }
}

pub struct ScanResult<'a> {
    pub groups: Vec<ScanGroup<'a>>,
    /// The sites that have a part in the figures.
    pub node_periods: Vec<usize>,
}

impl<'a> ResolvedQuery<'a> {
    /// The sites in a window of which the filter can pass anything.
    pub fn matching_node_periods(
        &self,
        window: Span,
    ) -> Result<Vec<(&'a NodePeriod, &'a CostCurve)>, ReportError> {
        let marks = RowKeys::new(self.model, &self.filter, &[], None)?;
        let node_periods = self
            .model
            .node_periods_in(window)
            .filter(|&(index, ..)| marks.may_pass(index, CostCategory::Gpu));
        Ok(node_periods.map(|(_, node_period, curve)| (node_period, curve)).collect())
    }

    /// Its figures for the whole window, grouped by these dimensions.
    pub fn scan<'q>(&self, group_by: &'q [Dimension]) -> Scan<'_, 'q> {
        let cost_model = self.model;
        let share_idle = self.query.share_idle;
        Scan {
            model: cost_model,
            scope: self.scope,
            filter: &self.filter,
            window: self.period.window,
            share_idle,
            group_by,
            bins: &[],
            kept_values: None,
        }
    }

    /// Each row that passes the filter in some category, with its site's place, its part of the window and those categories.
    pub fn visit_rows(
        &self,
        mut visit: impl FnMut(usize, &LedgerRow, Span, [bool; 3]),
    ) -> Result<(), ReportError> {
        let marks = RowKeys::new(self.model, &self.filter, &[], None)?;
        let mut verdicts = FilterResultCache::default();
        for (index, node_period, _) in self.model.node_periods_in(self.period.window) {
            for (row, span) in node_period.rows_in(self.period.window) {
                let hold = self.model.ledger.allocations.of_row(row);
                let passes = verdicts.of(&marks, marks.node_periods[index] | marks.row(row, hold));
                let passes = std::array::from_fn(|category| {
                    passes[category] && hold.charged[category] > Share::ZERO
                });
                if passes != [false; 3] {
                    visit(index, row, span, passes);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Scan<'a, '_> {
    pub fn run(self) -> Result<ScanResult<'a>, ReportError> {
        let cost_model = self.model;
        let window = self.window;
        let marks = RowKeys::new(cost_model, self.filter, self.group_by, self.kept_values)?;
        let course = ScanPlan {
            marks: &marks,
            holds: &cost_model.ledger.allocations,
            bins: BinEdges::new(window, self.bins),
            pools: if self.share_idle {
                shared_idle::pools(cost_model, window)
            } else {
                Vec::new()
            },
            sees_all: *self.scope == Scope::Everything,
        };
        let reads_many = cost_model.ledger.pod_versions.len() >= PARALLEL_FROM_PODS
            && (marks.tells_apart() || self.share_idle);
        let ScanTotals { mut tally, sharing, node_periods } = if reads_many {
            let node_periods: Vec<_> = cost_model.node_periods_in(window).collect();
            let parts = node_periods
                .par_chunks(node_periods.len().div_ceil(rayon::current_num_threads()).max(1));
            parts
                .map(|part| course.pass(part.iter().copied()))
                .try_reduce(ScanTotals::default, ScanTotals::join)?
        } else {
            course.pass(cost_model.node_periods_in(window))?
        };
        sharing.spread(&marks, &mut tally)?;
        let filled = Vec::from_iter(
            tally.groups.into_iter().filter(|(_, series)| series.bins().next().is_some()),
        );
        let group = |(key, series)| ScanGroup {
            values: marks.values(key).map(|(value, _)| value).collect(),
            code: marks.values(key).next().map_or(0, |(_, code)| code),
            series,
        };
        Ok(ScanResult {
            groups: filled.into_par_iter().with_min_len(ITEMS_PER_TASK).map(group).collect(),
            node_periods,
        })
    }
}
