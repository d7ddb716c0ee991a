//! The steps by which a scan accounts for one node period: its rows, then its idle.
//!
//! There are two ways to add up, `flat_rate` and `stepped_rate`, and both go through these steps.

use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason};

use super::accumulator::{NodeKeys, ScanAccumulator};
use super::error::ReportError;
use super::prefilter::RowPrefilter;
use crate::ledger::{IdleRun, LedgerRow, NodePeriod};
use crate::price::CostMeter;

/// One node period, and what a scan needs of it.
pub struct NodeScan<'a> {
    pub node_period: &'a NodePeriod,
    pub keys: NodeKeys,
    /// Its part of the scan's window.
    pub span: Span,
    /// By category. `None` where the category costs nothing or is not needed.
    pub meters: [Option<CostMeter<'a>>; 3],
    /// If not, the node's whole cost falls into one group, and counts as unallocated.
    pub needs_rows: bool,
    /// Whether any of its idle passes the filter or is shared.
    pub needs_idle: bool,
}

/// A way to add up a node period's cost. It starts from the node's total, and takes off what it is
/// given. Each `add` returns whether the node thereby contributes to the report.
pub trait NodeSums {
    fn begin(&mut self, node: &NodeScan, out: &mut ScanAccumulator) -> Result<(), ReportError>;

    fn add_rows(
        &mut self,
        node: &NodeScan,
        rows: &[LedgerRow],
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError>;

    /// Adds the part of a run that lies in `span`.
    fn add_idle_run(
        &mut self,
        node: &NodeScan,
        run: &IdleRun,
        span: Span,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError>;

    /// Adds what is left of the node's total, as [`IdleReason::Free`].
    fn add_unallocated(
        &mut self,
        node: &NodeScan,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError>;
}

impl NodeScan<'_> {
    /// Returns whether the node contributes to the report.
    pub fn add_to(
        &self,
        sums: &mut impl NodeSums,
        mut prefilter: Option<&mut RowPrefilter>,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        sums.begin(self, out)?;
        let mut contributes = false;
        if self.needs_rows {
            for mut rows in self.node_period.rows.near(self.span) {
                // Idle is the total less every row, so then none may be skipped.
                if !self.needs_idle
                    && let Some(prefilter) = &mut prefilter
                {
                    rows = prefilter.apply(rows);
                }
                if !rows.is_empty() {
                    contributes |= sums.add_rows(self, rows, out)?;
                }
            }
        }
        if self.needs_idle {
            contributes |= self.add_idle(sums, out)?;
        }
        Ok(contributes)
    }

    fn add_idle(
        &self,
        sums: &mut impl NodeSums,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let mut contributes = false;
        if self.needs_rows {
            for run in &self.node_period.idle_runs {
                if let Some(span) = run.span.overlap(self.span) {
                    contributes |= sums.add_idle_run(self, run, span, out)?;
                }
            }
        }
        contributes |= sums.add_unallocated(self, out)?;
        Ok(contributes)
    }
}

/// Whether any idle of a node passes the filter or is shared.
pub fn needs_idle(node: &NodeKeys, out: &mut ScanAccumulator) -> bool {
    node.pool.is_some()
        || IdleReason::ALL
            .into_iter()
            .any(|reason| out.idle_contributes(node, reason) != [false; 3])
}

/// Allocations anywhere in a pool decide how its idle is shared, whatever the filter says: those of
/// GPUs, or where there are none those of CPU and RAM.
pub fn needs_category(node: &NodeKeys, has_gpus: bool, category: CostCategory) -> bool {
    let decides_sharing = category == CostCategory::Gpu || !has_gpus;
    node.may_pass[category as usize] || (decides_sharing && node.pool.is_some())
}
