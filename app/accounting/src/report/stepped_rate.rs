//! The scan's general path: each row is cut at the time bins and priced on its own.

use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share, Shares};

use super::accumulator::{ScanAccumulator, ScanTotals};
use super::bins::BinEdges;
use super::error::ReportError;
use super::node_scan::{NodeScan, NodeSums};
use super::row_keys::RowKeys;
use crate::ledger::{AllocationTable, IdleRun, LedgerRow};
use crate::price::CostMeter;

/// Adds up node periods at any prices, for any grouping.
pub struct SteppedRateSums<'a> {
    keys: &'a RowKeys<'a>,
    allocations: &'a AllocationTable,
    bins: &'a BinEdges,
    /// By bin and category: the current node's total, less what has been accounted for.
    remaining: Vec<[CostFigures; 3]>,
}

impl<'a> SteppedRateSums<'a> {
    pub fn new(
        keys: &'a RowKeys<'a>,
        allocations: &'a AllocationTable,
        bins: &'a BinEdges,
    ) -> Self {
        let remaining = vec![Default::default(); bins.count()];
        SteppedRateSums { keys, allocations, bins, remaining }
    }

    /// Generic, so that it is compiled separately for GPUs alone, which most reports are about.
    fn add_metered_rows<const CATEGORIES: usize>(
        &mut self,
        node: &NodeScan,
        rows: &[LedgerRow],
        meters: [Option<CostMeter>; CATEGORIES],
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let SteppedRateSums { keys, allocations, bins, .. } = *self;
        let NodeScan { span: window, needs_idle, .. } = *node;
        let ScanTotals { grouped, sharing, .. } = &mut out.totals;
        let mut contributes = false;
        for row in rows {
            let Some(span) = row.span().overlap(window) else { continue };
            let allocation = allocations.of_row(row);
            if let Some(pool) = node.keys.pool {
                let weight = weight_in_pool(node, allocation.charged, span);
                sharing.add_allocated(pool, keys.pod_version(row.pod_version), weight);
            }
            let key = node.keys.key | keys.row(row, allocation);
            let passes = out.filter_results.of(keys, key);
            for (category, meter) in meters.iter().enumerate() {
                let Some(meter) = meter else { continue };
                let share = allocation.charged[category];
                if share == Share::ZERO || !(needs_idle || passes[category]) {
                    continue;
                }
                let mut group = None;
                if passes[category] {
                    group = Some(grouped.group_index(key.group | keys.categories[category].group));
                    contributes = true;
                }
                for (bin, piece) in bins.cut(span) {
                    let figures = meter.read(share, piece);
                    self.remaining[bin][category] -= figures;
                    if let Some(group) = group {
                        grouped.add(group, bin, figures)?;
                    }
                }
            }
        }
        Ok(contributes)
    }
}

/// What a row counts for when idle is shared: its GPU time, or on a node without GPUs its cost.
fn weight_in_pool(node: &NodeScan, shares: Shares, span: Span) -> u128 {
    if node.node_period.has_gpus() {
        return CostFigures::time(shares[CostCategory::Gpu as usize], span.seconds());
    }
    let metered = node.meters.iter().zip(shares);
    metered.filter_map(|(meter, share)| Some(meter.as_ref()?.read(share, span).cost)).sum()
}

impl NodeSums for SteppedRateSums<'_> {
    fn begin(&mut self, node: &NodeScan, _: &mut ScanAccumulator) -> Result<(), ReportError> {
        let billed = node.node_period.billed_shares();
        for (bin, piece) in self.bins.cut(node.span) {
            self.remaining[bin] = std::array::from_fn(|category| match &node.meters[category] {
                Some(meter) => meter.read(billed[category], piece),
                None => CostFigures::default(),
            });
        }
        Ok(())
    }

    fn add_rows(
        &mut self,
        node: &NodeScan,
        rows: &[LedgerRow],
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        match node.meters {
            [gpu, None, None] => self.add_metered_rows(node, rows, [gpu], out),
            meters => self.add_metered_rows(node, rows, meters, out),
        }
    }

    fn add_idle_run(
        &mut self,
        node: &NodeScan,
        run: &IdleRun,
        span: Span,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let Some(meter) = &node.meters[run.category as usize] else { return Ok(false) };
        let mut contributes = false;
        for (bin, piece) in self.bins.cut(span) {
            let figures = meter.read(run.share, piece);
            self.remaining[bin][run.category as usize] -= figures;
            contributes |= out.add_idle(&node.keys, run.category, run.reason, bin, figures)?;
        }
        Ok(contributes)
    }

    fn add_unallocated(
        &mut self,
        node: &NodeScan,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let mut contributes = false;
        for (bin, _) in self.bins.cut(node.span) {
            for (category, figures) in CostCategory::ALL.into_iter().zip(self.remaining[bin]) {
                contributes |=
                    out.add_idle(&node.keys, category, IdleReason::Free, bin, figures)?;
            }
        }
        Ok(contributes)
    }
}
