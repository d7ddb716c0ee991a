//! Balances one node period: scales rows down where they exceed what the node is billed for, and
//! finds why the rest is idle.

use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, IdleReason, Share, Shares};

use super::allocation::{Allocation, AllocationTable};
use super::node_period::{IdleRun, NodeAvailability, NodePeriod};
use super::rows::{LedgerRow, RowIndex};
use crate::note::DataProblem;

const GPU: usize = CostCategory::Gpu as usize;
/// A full node's excess of this much comes from rounding, and is scaled away without a note.
const ROUNDING_SLACK: u128 = Share::ROUNDING_SLACK.0 as u128;
/// Scaling cuts each row wherever another starts or ends. Real nodes stay far below this many cuts.
const CUTS_MAX: u64 = 20_000_000;

/// A span in which no row starts or ends.
#[derive(Clone, Copy)]
struct Segment {
    span: Span,
    /// The sum of its rows' shares, by cost category.
    requested: [u128; 3],
    row_count: u64,
}

/// A segment whose rows exceed what the node is billed for.
struct OversubscribedSegment {
    segment: Segment,
    /// The sum of the shares of the rows that have been scaled so far.
    already_scaled: [u128; 3],
}

/// What happens at the boundary of a segment. A row is given by the index of its allocation.
#[derive(Clone, Copy)]
enum Boundary {
    RowStarts(u32),
    RowEnds(u32),
    Cut,
}

/// The segments of `span`, which is also cut at `cuts`.
fn segments(
    span: Span,
    rows: &[LedgerRow],
    table: &AllocationTable,
    cuts: &[Timestamp],
) -> Vec<Segment> {
    let mut boundaries = Vec::with_capacity(2 * rows.len() + cuts.len() + 1);
    for row in rows {
        boundaries.push((row.span().start, Boundary::RowStarts(row.allocation)));
        boundaries.push((row.span().end, Boundary::RowEnds(row.allocation)));
    }
    boundaries.extend(cuts.iter().map(|&time| (time, Boundary::Cut)));
    boundaries.push((span.end, Boundary::Cut));
    boundaries.sort_unstable_by_key(|&(time, _)| time);

    let mut segments = Vec::with_capacity(boundaries.len());
    let mut current = Segment { span, requested: [0; 3], row_count: 0 };
    for (time, boundary) in boundaries {
        if time > current.span.start {
            segments.push(Segment { span: Span::new(current.span.start, time), ..current });
            current.span.start = time;
        }
        let (allocation, sign) = match boundary {
            Boundary::RowStarts(allocation) => (allocation, 1),
            Boundary::RowEnds(allocation) => (allocation, -1),
            Boundary::Cut => continue,
        };
        // Boundaries of one second come in any order, so a sum can be negative in between.
        let shares = table.allocations[allocation as usize].charged;
        for (sum, share) in current.requested.iter_mut().zip(shares) {
            *sum = sum.wrapping_add_signed(i128::from(share.0) * i128::from(sign));
        }
        current.row_count = current.row_count.wrapping_add_signed(sign);
    }
    segments
}

/// The whole GPUs that rows need at their peak.
pub(super) fn peak_gpus(span: Span, rows: &[LedgerRow], table: &AllocationTable) -> u64 {
    let segments = segments(span, rows, table, &[]);
    let peak = segments.iter().map(|segment| segment.requested[GPU]).max().unwrap_or(0);
    Share(peak.saturating_sub(ROUNDING_SLACK).try_into().unwrap_or(u64::MAX)).whole_gpus()
}

/// Gives a node period its rows and idle runs. In the `unobserved` spans some pods are unknown.
pub(super) fn balance(
    period: &mut NodePeriod,
    mut rows: Vec<LedgerRow>,
    unobserved: &[Span],
    table: &mut AllocationTable,
) {
    let cuts: Vec<Timestamp> = unobserved.iter().flat_map(|span| [span.start, span.end]).collect();
    let segments = segments(period.span, &rows, table, &cuts);
    period.idle_runs = idle_runs(period, &segments, unobserved);

    let billed = period.billed_shares();
    let mut oversubscribed: Vec<OversubscribedSegment> = segments
        .iter()
        .filter(|segment| segment.exceeds(billed))
        .map(|&segment| OversubscribedSegment { segment, already_scaled: [0; 3] })
        .collect();
    if oversubscribed.iter().map(|over| over.segment.row_count).sum::<u64>() > CUTS_MAX {
        period.add_problem(DataProblem::Overcrowded, period.span);
        return balance(period, Vec::new(), &[period.span], table);
    }
    if !oversubscribed.is_empty() {
        rows =
            rows.iter().flat_map(|row| scaled(row, &mut oversubscribed, billed, table)).collect();
        let tolerated = u128::from(billed[GPU].0) + ROUNDING_SLACK;
        let notable = oversubscribed.iter().filter(|over| over.segment.requested[GPU] > tolerated);
        for span in Span::union(notable.map(|over| over.segment.span)) {
            period.add_problem(DataProblem::Oversubscribed, span);
        }
    }
    period.rows = RowIndex::new(rows, period.span);
}

impl Segment {
    fn exceeds(&self, billed: Shares) -> bool {
        self.requested.iter().zip(billed).any(|(&requested, billed)| requested > billed.0.into())
    }
}

impl OversubscribedSegment {
    /// The next row's shares × billed ÷ requested. Rounding the running sum, rather than each
    /// share, makes the rows add up to exactly what is billed.
    fn scale_next(&mut self, mut shares: Shares, billed: Shares) -> Shares {
        for (category, share) in shares.iter_mut().enumerate() {
            let billed = u128::from(billed[category].0);
            let requested = self.segment.requested[category];
            let before = self.already_scaled[category];
            let after = before + u128::from(share.0);
            self.already_scaled[category] = after;
            if requested > billed {
                *share = Share((after * billed / requested - before * billed / requested) as u64);
            }
        }
        shares
    }
}

/// A row in pieces, of which those in oversubscribed segments are scaled down.
fn scaled(
    row: &LedgerRow,
    oversubscribed: &mut [OversubscribedSegment],
    billed: Shares,
    table: &mut AllocationTable,
) -> Vec<LedgerRow> {
    let span = row.span();
    let allocation = *table.of_row(row);
    let first = oversubscribed.partition_point(|over| over.segment.span.start < span.start);
    let mut pieces = Vec::new();
    let mut done_until = span.start;
    for over in &mut oversubscribed[first..] {
        let segment = over.segment.span;
        if segment.start >= span.end {
            break;
        }
        let charged = over.scale_next(allocation.charged, billed);
        let scaled = table.add(Allocation { charged, ..allocation });
        add_piece(
            &mut pieces,
            Span::new(done_until, segment.start),
            row.pod_version,
            row.allocation,
        );
        add_piece(&mut pieces, segment, row.pod_version, scaled);
        done_until = segment.end;
    }
    add_piece(&mut pieces, Span::new(done_until, span.end), row.pod_version, row.allocation);
    pieces
}

/// Appends a piece of a row, or lengthens the last one if that has the same allocation.
fn add_piece(pieces: &mut Vec<LedgerRow>, span: Span, pod_version: u32, allocation: u32) {
    if span.seconds() == 0 {
        return;
    }
    match pieces.last_mut() {
        Some(last) if last.allocation == allocation => last.end = span.end as u32,
        _ => pieces.push(LedgerRow::new(span, pod_version, allocation)),
    }
}

/// The share of a category that the scheduler could hand out.
fn schedulable(period: &NodePeriod, category: CostCategory) -> Share {
    if period.availability != NodeAvailability::Ready {
        return Share::ZERO;
    }
    let resource = match category {
        CostCategory::Gpu => return period.supply.allocatable,
        CostCategory::Cpu => "cpu",
        CostCategory::Ram => "memory",
    };
    match (period.node.allocatable.get(resource), period.node.capacity.get(resource)) {
        (Some(&allocatable), Some(&capacity @ 1..)) => Share::ONE.scale(allocatable, capacity),
        _ => Share::ONE,
    }
}

fn idle_runs(period: &NodePeriod, segments: &[Segment], unobserved: &[Span]) -> Vec<IdleRun> {
    let mut runs = IdleRuns::default();
    for category in CostCategory::ALL {
        let billed = period.billed_shares()[category as usize];
        let schedulable = schedulable(period, category);
        let unpartitioned =
            if category == CostCategory::Gpu { period.supply.unpartitioned } else { Share::ZERO };
        for &Segment { span, requested, .. } in segments {
            let allocated = Share(requested[category as usize].min(billed.0.into()) as u64);
            let idle = billed - allocated;
            let next_unobserved = unobserved.partition_point(|gap| gap.end <= span.start);
            if unobserved.get(next_unobserved).is_some_and(|gap| gap.contains(span.start)) {
                runs.add(span, category, IdleReason::Unobserved, idle);
            } else {
                // Subtracting shares stops at zero.
                let unavailable = idle - unpartitioned - (schedulable - allocated);
                runs.add(span, category, IdleReason::Unpartitioned, unpartitioned.min(idle));
                runs.add(span, category, IdleReason::Unavailable, unavailable);
            }
        }
    }
    runs.runs
}

/// Collects idle runs, and joins those that continue each other.
#[derive(Default)]
struct IdleRuns {
    runs: Vec<IdleRun>,
    /// The index of the latest run of each category and reason.
    latest: [[Option<usize>; IdleReason::ALL.len()]; CostCategory::ALL.len()],
}

impl IdleRuns {
    #[inline]
    fn add(&mut self, span: Span, category: CostCategory, reason: IdleReason, share: Share) {
        if share == Share::ZERO {
            return;
        }
        let latest = &mut self.latest[category as usize][reason as usize];
        match latest.map(|index| &mut self.runs[index]) {
            Some(run) if run.span.end == span.start && run.share == share => {
                run.span.end = span.end
            }
            _ => {
                *latest = Some(self.runs.len());
                self.runs.push(IdleRun { span, category, reason, share });
            }
        }
    }
}
