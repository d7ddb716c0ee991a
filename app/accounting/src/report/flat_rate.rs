//! The pass's quick way. Where prices stand still, rows only add their time to an array, which is priced and grouped
//! once for all sites that are alike.

use smallvec::SmallVec;

use super::ReportError;
use super::accumulator::{NodeKeys, ScanAccumulator};
use super::bins::{BinAccumulator, BinEdges};
use super::prefilter::PodSlots;
use super::row_keys::{RowKey, RowKeys};
use crate::ledger::{AllocationTable, LedgerRow, NodePeriod};
use crate::price::FlatCostMeter;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share};

/// Slots × bins. Beyond this the array would no longer stay in a core's cache.
const CELLS_MAX: usize = 1 << 16;
const UNJUDGED: u8 = u8::MAX;

/// What sites must have in common to be added up together.
pub type Likeness = (NodeKeys, [Option<FlatCostMeter>; 3]);

pub struct FlatRateSums<'a> {
    marks: &'a RowKeys<'a>,
    holds: &'a AllocationTable,
    bins: &'a BinEdges,
    slots: PodSlots<'a>,
    likeness: Likeness,
    /// The slots of the present run of rows.
    run: Vec<u32>,
    /// By slot: a bit for each category in which it passes.
    verdicts: Vec<u8>,
    /// The slots that have a verdict, each with its pod dimensions.
    judged: Vec<(usize, RowKey)>,
    /// By category, slot and bin.
    held: [Vec<BinAccumulator>; 3],
    /// By category, reason and bin. The whole bill stands as free, until all else is taken off.
    idle: [[Vec<BinAccumulator>; 4]; 3],
    /// What the present site's rows hold, by category.
    of_site: [u128; 3],
}

impl<'a> FlatRateSums<'a> {
    /// `None` if the query tells too many holders apart, or their grants.
    pub fn new(
        marks: &'a RowKeys<'a>,
        holds: &'a AllocationTable,
        bins: &'a BinEdges,
    ) -> Option<FlatRateSums<'a>> {
        let slots =
            PodSlots::new(marks, CELLS_MAX / bins.count()).filter(|_| !marks.names_profiles)?;
        Some(FlatRateSums {
            marks,
            holds,
            bins,
            likeness: Likeness::default(),
            run: Vec::new(),
            verdicts: vec![UNJUDGED; slots.count],
            judged: Vec::new(),
            held: Default::default(),
            idle: CostCategory::ALL
                .map(|_| IdleReason::ALL.map(|_| vec![BinAccumulator::default(); bins.count()])),
            of_site: [0; 3],
            slots,
        })
    }

    pub fn begin_site(
        &mut self,
        likeness: Likeness,
        counter: &mut ScanAccumulator,
    ) -> Result<(), ReportError> {
        if likeness != self.likeness {
            self.empty_into(counter)?;
            self.likeness = likeness;
            for (held, _) in
                self.held.iter_mut().zip(likeness.1).filter(|(_, meter)| meter.is_some())
            {
                held.resize(self.slots.count * self.bins.count(), BinAccumulator::default());
            }
        }
        self.of_site = [0; 3];
        Ok(())
    }

    /// Says whether any of them counts.
    pub fn add_rows(&mut self, rows: &[LedgerRow]) -> bool {
        self.slots.of(rows, &mut self.run);
        let verdicts = self.verdicts.as_mut_slice();
        let mut passing = 0;
        for (row, &slot) in rows.iter().zip(&self.run) {
            let verdict = &mut verdicts[slot as usize];
            if *verdict == UNJUDGED {
                *verdict =
                    judge(self.marks, self.likeness.0.mark, (slot as usize, row), &mut self.judged);
            }
            passing |= *verdict;
        }
        let mut counts = false;
        for category in (0..3).filter(|&category| self.likeness.1[category].is_some()) {
            let add = if self.bins.count() == 1 { add::<false> } else { add::<true> };
            self.of_site[category] +=
                add(&mut self.held[category], (rows, &self.run), self.holds, category, self.bins);
            let is_counted = |(row, &slot): (&LedgerRow, &u32)| {
                verdicts[slot as usize] & (1 << category) != 0
                    && self.holds.of_row(row).charged[category] > Share::ZERO
                    && row.span().overlap(self.bins.window()).is_some()
            };
            counts = counts
                || (passing & (1 << category) != 0 && rows.iter().zip(&self.run).any(is_counted));
        }
        counts
    }

    /// After all of the site's rows, or none of them. Says whether any of its idle counts.
    pub fn add_idle(
        &mut self,
        node_period: &NodePeriod,
        span: Span,
        with_runs: bool,
        counter: &mut ScanAccumulator,
    ) -> bool {
        let (place, meters) = &self.likeness;
        let mut counts = false;
        for category in (0..3).filter(|&category| meters[category].is_some()) {
            let mut add = |reason: IdleReason, share: Share, span: Span| {
                self.bins.add(&mut self.idle[category][reason as usize], share, span);
                CostFigures::time(share, span.seconds())
            };
            let mut free = add(IdleReason::Free, node_period.billed_shares()[category], span)
                - self.of_site[category];
            let runs = if with_runs { node_period.idle_runs.as_slice() } else { &[] };
            for run in runs.iter().filter(|run| run.category as usize == category) {
                let Some(span) = run.span.overlap(span) else { continue };
                free -= add(run.reason, run.share, span);
                counts = counts || counter.idle_counts(place, run.reason)[category];
            }
            counts = counts || (free > 0 && counter.idle_counts(place, IdleReason::Free)[category]);
        }
        counts
    }

    pub fn empty_into(&mut self, counter: &mut ScanAccumulator) -> Result<(), ReportError> {
        let (place, meters) = self.likeness;
        let bins = self.bins;
        for (category, meter) in CostCategory::ALL.into_iter().zip(meters) {
            let Some(meter) = meter else { continue };
            let index = category as usize;
            let [free, others @ ..] = &mut self.idle[category as usize];
            let mut free: SmallVec<[u128; 1]> = bins.take(free).collect();
            for &(slot, pod_version) in &self.judged {
                let line = &mut self.held[index][slot * bins.count()..][..bins.count()];
                let mark =
                    place.mark | pod_version | self.marks.held | self.marks.categories[index];
                let passes = self.verdicts[slot] & (1 << index) != 0;
                let mut group = None;
                let mut sum = 0;
                for (bin, time) in bins.take(line).enumerate().filter(|&(_, time)| time > 0) {
                    // Where idle does not count there is no bill, and nothing is free.
                    free[bin] = free[bin].saturating_sub(time);
                    sum += time;
                    if passes {
                        let group =
                            *group.get_or_insert_with(|| counter.counted.tally.group(mark.group));
                        counter.counted.tally.add(group, bin, meter.read(time))?;
                    }
                }
                if let (Some(pool), CostCategory::Gpu) = (place.pool, category) {
                    counter.counted.sharing.add_held(pool, pod_version, sum);
                }
            }
            for (line, &reason) in others.iter_mut().zip(&IdleReason::ALL[1..]) {
                for (bin, time) in bins.take(line).enumerate().filter(|&(_, time)| time > 0) {
                    free[bin] -= time;
                    counter.add_idle(&place, (category, reason), bin, meter.read(time))?;
                }
            }
            for (bin, time) in free.into_iter().enumerate() {
                counter.add_idle(&place, (category, IdleReason::Free), bin, meter.read(time))?;
            }
        }
        for (slot, _) in self.judged.drain(..) {
            self.verdicts[slot] = UNJUDGED;
        }
        Ok(())
    }
}

/// Returns what the rows hold in all. Its loop has no branch that the processor could guess wrong.
#[inline(never)]
fn add<const IS_BINNED: bool>(
    cells: &mut [BinAccumulator],
    (rows, slots): (&[LedgerRow], &[u32]),
    holds: &AllocationTable,
    category: usize,
    bins: &BinEdges,
) -> u128 {
    let window = bins.window();
    let count = bins.count();
    let mut sum = 0;
    for (row, &slot) in rows.iter().zip(slots) {
        let [start, end] =
            [row.start, row.end].map(|time| i64::from(time).max(window.start).min(window.end));
        let share = holds.of_row(row).charged[category];
        let time = CostFigures::time(share, end - start);
        if IS_BINNED {
            bins.add(&mut cells[slot as usize * count..], share, Span { start, end });
        } else {
            cells[slot as usize].time += time as i128;
        }
        sum += time;
    }
    sum
}

#[cold]
fn judge(
    marks: &RowKeys,
    node_period: RowKey,
    (slot, row): (usize, &LedgerRow),
    judged: &mut Vec<(usize, RowKey)>,
) -> u8 {
    let pod_version = marks.pod_version(row.pod_version);
    judged.push((slot, pod_version));
    let passes = |category: usize| {
        marks.passes(node_period | pod_version | marks.held | marks.categories[category])
    };
    (0..3).map(|category| u8::from(passes(category)) << category).sum()
}
