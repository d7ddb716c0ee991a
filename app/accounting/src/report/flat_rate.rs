//! The scan's fast path, for prices that never change and few groups.
//!
//! Rows only add their time to an array. That is priced and grouped once for a whole run of node
//! periods that the query cannot tell apart.

use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share};
use smallvec::SmallVec;

use super::accumulator::{NodeKeys, ScanAccumulator};
use super::bins::{BinAccumulator, BinEdges};
use super::dimension_keys::RowKey;
use super::error::ReportError;
use super::node_scan::{NodeScan, NodeSums};
use super::pod_slots::PodSlots;
use super::row_keys::RowKeys;
use crate::ledger::{AllocationTable, IdleRun, LedgerRow};
use crate::price::FlatCostMeter;

/// Slots × bins. Beyond this the array would no longer stay in a core's cache.
const ARRAY_CELLS_MAX: usize = 1 << 16;
/// In place of a slot's filter result, until a row has that slot.
const NOT_EVALUATED: u8 = u8::MAX;

/// Adds up node periods whose price is constant. [`FlatRateSums::flush`] must follow the last.
pub struct FlatRateSums<'a> {
    keys: &'a RowKeys<'a>,
    allocations: &'a AllocationTable,
    bins: &'a BinEdges,
    slots: PodSlots<'a>,
    /// What all the node periods since the last flush have in common, with `meters`.
    node: NodeKeys,
    meters: [Option<FlatCostMeter>; 3],
    /// A buffer for the slots of the current rows.
    row_slots: Vec<u32>,
    /// By slot: a bit for each category in which it passes the filter.
    filter_results: Vec<u8>,
    /// The slots that rows have had since the last flush, each with the key of its pods.
    used_slots: Vec<(usize, RowKey)>,
    /// By category, slot and bin.
    allocated: [Vec<BinAccumulator>; 3],
    /// By category, reason and bin. Until the flush, the nodes' whole time stands as unallocated.
    idle: [[Vec<BinAccumulator>; 4]; 3],
    /// By category, the time of the current node's rows and idle runs.
    accounted_time: [u128; 3],
}

impl<'a> FlatRateSums<'a> {
    /// `None` if the query tells too many pods apart, or names their MIG profiles.
    pub fn new(
        keys: &'a RowKeys<'a>,
        allocations: &'a AllocationTable,
        bins: &'a BinEdges,
    ) -> Option<Self> {
        if keys.names_profiles {
            return None;
        }
        let slots = PodSlots::new(keys, ARRAY_CELLS_MAX / bins.count())?;
        let empty_bins = vec![BinAccumulator::default(); bins.count()];
        Some(FlatRateSums {
            keys,
            allocations,
            bins,
            node: NodeKeys::default(),
            meters: [None; 3],
            row_slots: Vec::new(),
            filter_results: vec![NOT_EVALUATED; slots.count],
            used_slots: Vec::new(),
            allocated: Default::default(),
            idle: CostCategory::ALL.map(|_| IdleReason::ALL.map(|_| empty_bins.clone())),
            accounted_time: [0; 3],
            slots,
        })
    }

    /// Whether a node's price is constant.
    pub fn accepts(node: &NodeScan) -> bool {
        node.meters.iter().flatten().any(|meter| meter.flat().is_some())
    }

    /// Prices and groups the time that has been added, and empties the arrays.
    pub fn flush(&mut self, out: &mut ScanAccumulator) -> Result<(), ReportError> {
        for (category, meter) in CostCategory::ALL.into_iter().zip(self.meters) {
            if let Some(meter) = meter {
                self.flush_category(category, meter, out)?;
            }
        }
        for (slot, _) in self.used_slots.drain(..) {
            self.filter_results[slot] = NOT_EVALUATED;
        }
        Ok(())
    }

    fn flush_category(
        &mut self,
        category: CostCategory,
        meter: FlatCostMeter,
        out: &mut ScanAccumulator,
    ) -> Result<(), ReportError> {
        let FlatRateSums { keys, bins, node, .. } = *self;
        let index = category as usize;
        let [total, other_reasons @ ..] = &mut self.idle[index];
        let mut unallocated: SmallVec<[u128; 1]> = bins.take(total).collect();

        for &(slot, pod_key) in &self.used_slots {
            let cells = &mut self.allocated[index][slot * bins.count()..][..bins.count()];
            let key = node.key | pod_key | keys.not_idle | keys.categories[index];
            let passes = self.filter_results[slot] & (1 << index) != 0;
            let grouped = &mut out.totals.grouped;
            let mut group = None;
            let mut slot_time = 0;
            for (bin, time) in bins.take(cells).enumerate().filter(|&(_, time)| time > 0) {
                // Where idle is not needed, the nodes' total was never added.
                unallocated[bin] = unallocated[bin].saturating_sub(time);
                slot_time += time;
                if passes {
                    let group = *group.get_or_insert_with(|| grouped.group_index(key.group));
                    grouped.add(group, bin, meter.read(time))?;
                }
            }
            if let Some(pool) = node.pool {
                // In a pool, GPUs are metered wherever there are any.
                let has_gpus = self.meters[CostCategory::Gpu as usize].is_some();
                let figures = meter.read(slot_time);
                let weight = if has_gpus { figures.gpu_time } else { figures.cost };
                out.totals.sharing.add_allocated(pool, pod_key, weight);
            }
        }
        for (cells, &reason) in other_reasons.iter_mut().zip(&IdleReason::ALL[1..]) {
            for (bin, time) in bins.take(cells).enumerate().filter(|&(_, time)| time > 0) {
                unallocated[bin] -= time;
                out.add_idle(&node, category, reason, bin, meter.read(time))?;
            }
        }
        for (bin, time) in unallocated.into_iter().enumerate() {
            out.add_idle(&node, category, IdleReason::Free, bin, meter.read(time))?;
        }
        Ok(())
    }

    /// Evaluates the filter for the rows' new slots. Returns the categories in which any passes.
    fn evaluate_slots(&mut self, rows: &[LedgerRow]) -> u8 {
        let filter_results = self.filter_results.as_mut_slice();
        let mut passing = 0;
        for (row, &slot) in rows.iter().zip(&self.row_slots) {
            let result = &mut filter_results[slot as usize];
            if *result == NOT_EVALUATED {
                *result =
                    evaluate_slot(self.keys, &self.node, slot as usize, row, &mut self.used_slots);
            }
            passing |= *result;
        }
        passing
    }

    fn any_row_contributes(&self, rows: &[LedgerRow], category: usize) -> bool {
        rows.iter().zip(&self.row_slots).any(|(row, &slot)| {
            self.filter_results[slot as usize] & (1 << category) != 0
                && self.allocations.of_row(row).charged[category] > Share::ZERO
                && row.span().overlap(self.bins.window()).is_some()
        })
    }
}

impl NodeSums for FlatRateSums<'_> {
    fn begin(&mut self, node: &NodeScan, out: &mut ScanAccumulator) -> Result<(), ReportError> {
        let meters = node.meters.map(|meter| meter?.flat());
        if node.keys != self.node || meters != self.meters {
            self.flush(out)?;
            self.node = node.keys;
            self.meters = meters;
            for (cells, meter) in self.allocated.iter_mut().zip(meters) {
                if meter.is_some() {
                    cells.resize(self.slots.count * self.bins.count(), BinAccumulator::default());
                }
            }
        }
        self.accounted_time = [0; 3];
        Ok(())
    }

    fn add_rows(
        &mut self,
        _: &NodeScan,
        rows: &[LedgerRow],
        _: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        self.slots.fill(rows, &mut self.row_slots);
        let passing = self.evaluate_slots(rows);
        let add_time = if self.bins.count() == 1 { add_time::<false> } else { add_time::<true> };
        let mut contributes = false;
        for category in 0..CostCategory::ALL.len() {
            if self.meters[category].is_none() {
                continue;
            }
            let cells = &mut self.allocated[category];
            self.accounted_time[category] +=
                add_time(cells, rows, &self.row_slots, self.allocations, category, self.bins);
            if !contributes && passing & (1 << category) != 0 {
                contributes = self.any_row_contributes(rows, category);
            }
        }
        Ok(contributes)
    }

    fn add_idle_run(
        &mut self,
        node: &NodeScan,
        run: &IdleRun,
        span: Span,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let category = run.category as usize;
        if self.meters[category].is_none() {
            return Ok(false);
        }
        self.bins.add(&mut self.idle[category][run.reason as usize], run.share, span);
        self.accounted_time[category] += CostFigures::time(run.share, span.seconds());
        Ok(out.idle_contributes(&node.keys, run.reason)[category])
    }

    fn add_unallocated(
        &mut self,
        node: &NodeScan,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let mut contributes = false;
        for (category, billed) in node.node_period.billed_shares().into_iter().enumerate() {
            if self.meters[category].is_none() {
                continue;
            }
            self.bins.add(&mut self.idle[category][IdleReason::Free as usize], billed, node.span);
            let total_time = CostFigures::time(billed, node.span.seconds());
            if !contributes && total_time > self.accounted_time[category] {
                contributes = out.idle_contributes(&node.keys, IdleReason::Free)[category];
            }
        }
        Ok(contributes)
    }
}

/// Adds each row's share × seconds to its slot's cells, and returns the sum.
/// This is the scan's hottest loop, and it has no branch that the processor could mispredict.
#[inline(never)]
fn add_time<const IS_BINNED: bool>(
    cells: &mut [BinAccumulator],
    rows: &[LedgerRow],
    slots: &[u32],
    allocations: &AllocationTable,
    category: usize,
    bins: &BinEdges,
) -> u128 {
    let window = bins.window();
    let bin_count = bins.count();
    let mut sum = 0;
    for (row, &slot) in rows.iter().zip(slots) {
        let start = i64::from(row.start).max(window.start).min(window.end);
        let end = i64::from(row.end).max(window.start).min(window.end);
        let share = allocations.of_row(row).charged[category];
        let time = CostFigures::time(share, end - start);
        if IS_BINNED {
            bins.add(&mut cells[slot as usize * bin_count..], share, Span { start, end });
        } else {
            cells[slot as usize].time += time as i128;
        }
        sum += time;
    }
    sum
}

/// Records a slot as used, and returns a bit for each category in which it passes the filter.
#[cold]
fn evaluate_slot(
    keys: &RowKeys,
    node: &NodeKeys,
    slot: usize,
    row: &LedgerRow,
    used_slots: &mut Vec<(usize, RowKey)>,
) -> u8 {
    let pod_key = keys.pod_version(row.pod_version);
    used_slots.push((slot, pod_key));
    let mut passing = 0;
    for (bit, &category) in keys.categories.iter().enumerate() {
        passing |= u8::from(keys.passes(node.key | pod_key | keys.not_idle | category)) << bit;
    }
    passing
}
