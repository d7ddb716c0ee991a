//! One thread's part of a scan: it takes node periods in turn, by the fast path where it can.

use slicebook_model::units::CostCategory;

use super::accumulator::{NodeKeys, ScanAccumulator, ScanTotals};
use super::bins::BinEdges;
use super::error::ReportError;
use super::flat_rate::FlatRateSums;
use super::node_scan::{NodeScan, needs_category, needs_idle};
use super::prefilter::RowPrefilter;
use super::row_keys::RowKeys;
use super::shared_idle::Pools;
use super::stepped_rate::SteppedRateSums;
use crate::ledger::{AllocationTable, NodePeriod};
use crate::price::CostCurve;

/// What all the threads of a scan share.
pub struct ScanPlan<'a> {
    pub keys: &'a RowKeys<'a>,
    pub allocations: &'a AllocationTable,
    pub bins: BinEdges,
    pub pools: &'a Pools,
    /// Whether the caller may see everything.
    pub is_unrestricted: bool,
}

/// One thread's state.
struct ScanWorker<'a> {
    plan: &'a ScanPlan<'a>,
    accumulator: ScanAccumulator<'a>,
    flat_rate: Option<FlatRateSums<'a>>,
    stepped_rate: SteppedRateSums<'a>,
    prefilter: Option<RowPrefilter<'a>>,
    previous_node: Option<NodeKeys>,
}

impl ScanPlan<'_> {
    /// Scans some node periods, each with its index and its cost curve.
    pub fn run<'s>(
        &self,
        node_periods: impl Iterator<Item = (usize, &'s NodePeriod, &'s CostCurve)>,
    ) -> Result<ScanTotals, ReportError> {
        let mut worker = ScanWorker {
            plan: self,
            accumulator: ScanAccumulator::new(self.keys, self.is_unrestricted),
            flat_rate: FlatRateSums::new(self.keys, self.allocations, &self.bins),
            stepped_rate: SteppedRateSums::new(self.keys, self.allocations, &self.bins),
            prefilter: RowPrefilter::new(self.keys),
            previous_node: None,
        };
        for (index, node_period, curve) in node_periods {
            if worker.add_node_period(index, node_period, curve)? {
                worker.accumulator.totals.node_periods.push(index);
            }
        }
        if let Some(flat_rate) = &mut worker.flat_rate {
            flat_rate.flush(&mut worker.accumulator)?;
        }
        Ok(worker.accumulator.totals)
    }
}

impl ScanWorker<'_> {
    /// Returns whether it contributes to the report.
    fn add_node_period(
        &mut self,
        index: usize,
        node_period: &NodePeriod,
        curve: &CostCurve,
    ) -> Result<bool, ReportError> {
        let keys = self.node_keys(index);
        let meters = CostCategory::ALL.map(|category| {
            if needs_category(&keys, node_period.has_gpus(), category) {
                curve.meter(category)
            } else {
                None
            }
        });
        if meters.iter().all(Option::is_none) {
            return Ok(false);
        }
        let Some(span) = node_period.span.overlap(self.plan.bins.window()) else {
            return Ok(false);
        };
        let node = NodeScan {
            node_period,
            keys,
            span,
            meters,
            needs_rows: self.plan.keys.distinguishes_rows() || keys.pool.is_some(),
            needs_idle: needs_idle(&keys, &mut self.accumulator),
        };
        let prefilter = self.prefilter.as_mut();
        match &mut self.flat_rate {
            Some(flat_rate) if FlatRateSums::accepts(&node) => {
                node.add_to(flat_rate, prefilter, &mut self.accumulator)
            }
            _ => node.add_to(&mut self.stepped_rate, prefilter, &mut self.accumulator),
        }
    }

    fn node_keys(&mut self, index: usize) -> NodeKeys {
        let keys = self.plan.keys;
        let key = keys.node_periods[index];
        let may_pass = match &self.previous_node {
            // Neighbouring nodes mostly pass the same conditions.
            Some(previous) if previous.key.passed == key.passed => previous.may_pass,
            _ => CostCategory::ALL.map(|category| keys.may_pass(index, category)),
        };
        let pool = self.plan.pools.of_node(index);
        let node = NodeKeys { key, idle_profile: keys.idle_profiles[index], pool, may_pass };
        self.previous_node = Some(node);
        node
    }
}
