//! One thread's way through some sites.

use super::ReportError;
use super::accumulator::{NodeKeys, ScanAccumulator, ScanTotals};
use super::bins::BinEdges;
use super::flat_rate::FlatRateSums;
use super::prefilter::RowPrefilter;
use super::row_keys::{FilterResultCache, RowKeys};
use crate::ledger::{AllocationTable, LedgerRow, NodePeriod};
use crate::price::{CostCurve, CostMeter};
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share};

/// What every thread of a scan works from.
pub struct ScanPlan<'a> {
    pub marks: &'a RowKeys<'a>,
    pub holds: &'a AllocationTable,
    pub bins: BinEdges,
    /// By site, or empty if idle is not shared.
    pub pools: Vec<Option<usize>>,
    pub sees_all: bool,
}

impl ScanPlan<'_> {
    pub fn pass<'s>(
        &self,
        node_periods: impl Iterator<Item = (usize, &'s NodePeriod, &'s CostCurve)>,
    ) -> Result<ScanTotals, ReportError> {
        let ScanPlan { marks, holds, bins, sees_all, .. } = self;
        let mut pass = ScanWorker {
            course: self,
            counter: ScanAccumulator {
                marks,
                verdicts: FilterResultCache::default(),
                sees_all: *sees_all,
                counted: ScanTotals::default(),
            },
            sums: FlatRateSums::new(marks, holds, bins),
            free: vec![Default::default(); bins.count()],
        };
        let mut sieve = RowPrefilter::new(marks);
        let mut judged = None;
        for (index, node_period, curve) in node_periods {
            let mark = marks.node_periods[index];
            let idle_profile = marks.idle_profiles[index];
            let known = judged.filter(|&(passed, _)| passed == mark.passed);
            let judge =
                || (mark.passed, CostCategory::ALL.map(|category| marks.may_pass(index, category)));
            let may_pass = judged.insert(known.unwrap_or_else(judge)).1;
            let place = NodeKeys {
                mark,
                idle_profile,
                pool: self.pools.get(index).copied().flatten(),
                may_pass,
            };
            if pass.node_period(&place, node_period, curve, sieve.as_mut())? {
                pass.counter.counted.node_periods.push(index);
            }
        }
        pass.sums.map_or(Ok(()), |mut sums| sums.empty_into(&mut pass.counter))?;
        Ok(pass.counter.counted)
    }
}

struct ScanWorker<'a> {
    course: &'a ScanPlan<'a>,
    counter: ScanAccumulator<'a>,
    sums: Option<FlatRateSums<'a>>,
    /// The present site's bill in each bin and category, less what has been accounted for.
    free: Vec<[CostFigures; 3]>,
}

/// Each method says whether what it added makes the site one that counts.
impl ScanWorker<'_> {
    fn node_period(
        &mut self,
        place: &NodeKeys,
        node_period: &NodePeriod,
        curve: &CostCurve,
        sieve: Option<&mut RowPrefilter>,
    ) -> Result<bool, ReportError> {
        // What is held anywhere in a pool decides how its idle is shared.
        let is_needed = |category| {
            place.may_pass[category as usize]
                || (category == CostCategory::Gpu && place.pool.is_some())
        };
        let meters = CostCategory::ALL
            .map(|category| is_needed(category).then(|| curve.meter(category)).flatten());
        let span = node_period.span.overlap(self.course.bins.window());
        let Some(span) = span.filter(|_| meters.iter().any(Option::is_some)) else {
            return Ok(false);
        };
        let needs_idle = place.pool.is_some()
            || IdleReason::ALL
                .into_iter()
                .any(|reason| self.counter.idle_counts(place, reason) != [false; 3]);
        // Otherwise the whole bill falls into one group, and no row needs reading.
        let needs_rows = self.course.marks.tells_apart() || place.pool.is_some();

        let flat = meters.map(|meter| meter?.flat());
        let is_summed = self.sums.is_some() && flat.iter().any(Option::is_some);
        match self.sums.as_mut().filter(|_| is_summed) {
            Some(sums) => sums.begin_site((*place, flat), &mut self.counter)?,
            None => self.begin_site(node_period, span, meters),
        }
        let mut counts = false;
        let mut sieve = sieve.filter(|_| !needs_idle);
        for rows in if needs_rows { node_period.rows.near(span) } else { Default::default() } {
            let rows = sieve.as_mut().map_or(rows, |sieve| sieve.sift(rows));
            counts |= match (self.sums.as_mut().filter(|_| is_summed), meters) {
                _ if rows.is_empty() => false,
                (Some(sums), _) => sums.add_rows(rows),
                (None, [gpu, None, None]) => self.add_rows(place, rows, span, [gpu], needs_idle)?,
                (None, all) => self.add_rows(place, rows, span, all, needs_idle)?,
            };
        }
        counts |= match self.sums.as_mut().filter(|_| is_summed) {
            _ if !needs_idle => false,
            Some(sums) => sums.add_idle(node_period, span, needs_rows, &mut self.counter),
            None => self.add_idle(place, (node_period, span), needs_rows, meters)?,
        };
        Ok(counts)
    }

    fn begin_site(&mut self, node_period: &NodePeriod, span: Span, meters: [Option<CostMeter>; 3]) {
        for (bin, piece) in self.course.bins.cut(span) {
            let bill = |category: usize| {
                meters[category]
                    .map(|meter| meter.read(node_period.billed_shares()[category], piece))
            };
            self.free[bin] = std::array::from_fn(|category| bill(category).unwrap_or_default());
        }
    }

    /// Compiled apart for GPUs alone, which most reports are about.
    fn add_rows<const CATEGORIES: usize>(
        &mut self,
        place: &NodeKeys,
        rows: &[LedgerRow],
        window: Span,
        meters: [Option<CostMeter>; CATEGORIES],
        needs_idle: bool,
    ) -> Result<bool, ReportError> {
        let ScanPlan { marks, holds, bins, .. } = self.course;
        let ScanAccumulator { verdicts, counted: ScanTotals { tally, sharing, .. }, .. } =
            &mut self.counter;
        let mut counts = false;
        for row in rows {
            let Some(span) = row.span().overlap(window) else { continue };
            let hold = holds.of_row(row);
            if let Some(pool) = place.pool {
                sharing.add_held(
                    pool,
                    marks.pod_version(row.pod_version),
                    CostFigures::time(hold.charged[0], span.seconds()),
                );
            }
            let mark = place.mark | marks.row(row, hold);
            let passes = verdicts.of(marks, mark);
            for (category, meter) in meters.iter().enumerate() {
                let is_needed =
                    (needs_idle || passes[category]) && hold.charged[category] > Share::ZERO;
                let Some(meter) = meter.as_ref().filter(|_| is_needed) else { continue };
                let group = passes[category]
                    .then(|| tally.group(mark.group | marks.categories[category].group));
                counts |= group.is_some();
                for (bin, piece) in bins.cut(span) {
                    let figures = meter.read(hold.charged[category], piece);
                    self.free[bin][category] -= figures;
                    if let Some(group) = group {
                        tally.add(group, bin, figures)?;
                    }
                }
            }
        }
        Ok(counts)
    }

    fn add_idle(
        &mut self,
        place: &NodeKeys,
        (node_period, span): (&NodePeriod, Span),
        with_runs: bool,
        meters: [Option<CostMeter>; 3],
    ) -> Result<bool, ReportError> {
        let bins = &self.course.bins;
        let mut counts = false;
        for run in if with_runs { node_period.idle_runs.as_slice() } else { &[] } {
            let (Some(meter), Some(span)) = (meters[run.category as usize], run.span.overlap(span))
            else {
                continue;
            };
            for (bin, piece) in bins.cut(span) {
                let figures = meter.read(run.share, piece);
                self.free[bin][run.category as usize] -= figures;
                counts |= self.counter.add_idle(place, (run.category, run.reason), bin, figures)?;
            }
        }
        for (bin, _) in bins.cut(span) {
            for (category, figures) in CostCategory::ALL.into_iter().zip(self.free[bin]) {
                counts |=
                    self.counter.add_idle(place, (category, IdleReason::Free), bin, figures)?;
            }
        }
        Ok(counts)
    }
}
