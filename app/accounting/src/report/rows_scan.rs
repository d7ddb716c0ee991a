//! Scans the rows of one ledger: a segment's, a head's, or that of some files.

use std::sync::Arc;

use rayon::prelude::*;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share};

use super::accumulator::ScanTotals;
use super::basis::{BasisDetail, ScanBasis, price_problem};
use super::bins::BinEdges;
use super::dimension::Dimension;
use super::error::ReportError;
use super::named_totals::NamedTotals;
use super::owner::owners;
use super::row_keys::{DimensionTable, RowKey, RowKeys, ledger_profiles, node_value};
use super::scan::{CountedNodes, Scan};
use super::scan_worker::ScanPlan;
use super::shared_idle::Pools;
use crate::cost_model::CostModel;
use crate::ledger::{Ledger, PodColumn};
use crate::price::CostCurve;

/// With fewer rows, a scan is over before threads would have started.
const PARALLEL_FROM_ROWS: usize = 50_000;

/// A priced ledger, and the values of its dimensions.
#[derive(Clone, Copy)]
pub(super) struct ScannedRows<'a> {
    pub table: &'a dyn DimensionTable,
    pub ledger: &'a Ledger,
    pub curves: &'a [CostCurve],
}

impl ScannedRows<'_> {
    pub fn of_model(model: &CostModel) -> ScannedRows<'_> {
        ScannedRows { table: model, ledger: &model.ledger, curves: &model.curves }
    }
}

impl DimensionTable for CostModel {
    fn node_count(&self) -> usize {
        self.node_periods().len()
    }

    fn node_values(&self, dimension: &Dimension) -> Vec<Option<&str>> {
        self.node_periods().iter().map(|period| node_value(period, dimension)).collect()
    }

    fn profiles(&self) -> [Vec<Option<&str>>; 2] {
        ledger_profiles(&self.ledger)
    }

    fn pod_column(&self, dimension: &Dimension) -> Arc<PodColumn> {
        if *dimension == Dimension::Owner {
            owners(self).column.clone()
        } else {
            dimension.pod_column(self)
        }
    }
}

impl Scan<'_> {
    pub(super) fn of_rows(
        self,
        rows: ScannedRows,
        first_bin: usize,
    ) -> Result<NamedTotals, ReportError> {
        let keys = RowKeys::of_table(rows.table, self.filter, self.group_by, self.kept_values)?;
        let periods = &rows.ledger.node_periods;
        let mut pools = Pools::default();
        if self.share_idle {
            pools = Pools::new(periods.iter().map(|it| (&it.machine, it.has_gpus())), self.filter);
        }
        let plan = ScanPlan {
            keys: &keys,
            allocations: &rows.ledger.allocations,
            bins: BinEdges::new(self.window, self.bins),
            pools: &pools,
            is_unrestricted: self.is_unrestricted(),
        };
        let scanned = periods
            .iter()
            .zip(rows.curves)
            .enumerate()
            .map(|(index, (period, curve))| (index, period, curve))
            .filter(|(_, period, _)| period.span.overlap(self.window).is_some())
            .filter(|(_, period, _)| period.has_gpus() || self.nodes == CountedNodes::All);

        let reads_rows = keys.distinguishes_rows() || self.share_idle;
        let totals = if !reads_rows
            || periods.iter().map(|it| it.rows.len()).sum::<usize>() < PARALLEL_FROM_ROWS
        {
            plan.run(scanned)?
        } else {
            let scanned: Vec<_> = scanned.collect();
            let per_thread = scanned.len().div_ceil(rayon::current_num_threads()).max(1);
            let of_chunks =
                scanned.par_chunks(per_thread).map(|chunk| plan.run(chunk.iter().copied()));
            of_chunks.try_reduce(ScanTotals::default, ScanTotals::join)?
        };
        let basis = self.basis_of_rows(rows, &keys, &totals.node_periods);
        Ok(NamedTotals::new(totals, &keys, &pools, first_bin, basis))
    }

    fn basis_of_rows(self, rows: ScannedRows, keys: &RowKeys, contributing: &[usize]) -> ScanBasis {
        let mut basis = ScanBasis::default();
        for &index in contributing {
            let period = &rows.ledger.node_periods[index];
            let curve = &rows.curves[index];
            let machine = &period.machine;
            basis.add_cluster(&machine.cluster);
            if self.detail >= BasisDetail::Problems {
                basis.add_occurrences(&period.problems, self.window, self.is_unrestricted());
                for (_, quote) in curve.origins_in(self.window) {
                    if let Some(problem) = price_problem(quote, machine, period.has_gpus()) {
                        basis.add_problem(&problem, &machine.node);
                    }
                }
            }
            if self.detail >= BasisDetail::Nodes {
                basis.add_node(&machine.cluster, &machine.node);
                basis.add_price_origins(curve, self.window);
            }
        }
        if self.detail >= BasisDetail::Problems {
            self.add_unpriced_without_gpus(rows, keys, &mut basis);
        }
        basis
    }

    /// Those nodes have neither cost nor GPU-hours, so the scan itself never meets them.
    fn add_unpriced_without_gpus(self, rows: ScannedRows, keys: &RowKeys, basis: &mut ScanBasis) {
        for (index, (period, curve)) in rows.ledger.node_periods.iter().zip(rows.curves).enumerate()
        {
            if period.has_gpus() || !curve.has_unpriced() {
                continue;
            }
            for (span, quote) in curve.origins_in(self.window) {
                if let Err(problem) = quote
                    && would_contribute(rows.ledger, keys, index, span)
                {
                    basis.add_unpriced_without_gpus(problem, &period.machine.node);
                }
            }
        }
    }
}

/// Whether any CPU or RAM of the node period at `index` passes the filter in `span`.
fn would_contribute(ledger: &Ledger, keys: &RowKeys, index: usize, span: Span) -> bool {
    CostCategory::HOST.into_iter().filter(|&category| keys.may_pass(index, category)).any(
        |category| {
            let node_key = keys.node_periods[index] | keys.categories[category as usize];
            let passes = |key: RowKey| keys.passes(node_key | key);
            any_idle_passes(keys, index, category)
                || ledger.node_periods[index].rows_in(span).any(|(row, _)| {
                    let allocation = ledger.allocations.of_row(row);
                    allocation.charged[category as usize] > Share::ZERO
                        && passes(keys.row(row, allocation))
                })
        },
    )
}

pub(super) fn any_idle_passes(keys: &RowKeys, node: usize, category: CostCategory) -> bool {
    let key = keys.node_periods[node]
        | keys.categories[category as usize]
        | keys.idle_profiles[node]
        | keys.idle_key;
    IdleReason::ALL.into_iter().any(|reason| keys.passes(key | keys.reasons[reason as usize]))
}
