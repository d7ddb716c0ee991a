//! A node period's rows, indexed so that a query reads few that lie outside its window.

use slicebook_model::time::{Seconds, Span, Timestamp};

/// Searching the start of every sixteenth row touches far less memory than searching the rows.
const ROWS_PER_BLOCK: usize = 16;

/// One allocation of one pod version, for a period. Times fit in 32 bits until 2106.
#[derive(Clone, Copy)]
pub struct LedgerRow {
    pub(crate) start: u32,
    pub(crate) end: u32,
    /// The index that `CostModel::pod` and `CostModel::pod_version` take.
    pub pod_version: u32,
    /// An index into the allocation table.
    pub(crate) allocation: u32,
}

impl LedgerRow {
    pub(super) fn new(span: Span, pod_version: u32, allocation: u32) -> LedgerRow {
        LedgerRow { start: span.start as u32, end: span.end as u32, pod_version, allocation }
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start.into(), self.end.into())
    }

    /// The number of bits in its duration.
    fn magnitude(&self) -> usize {
        (u32::BITS - (self.end - self.start).leading_zeros()) as usize
    }
}

/// Rows, with the few long ones kept apart. A short row that overlaps a window cannot have started
/// much before it, so those are found by binary search.
#[derive(Clone, Default)]
pub(crate) struct RowIndex {
    /// The short rows and then the long ones, each in order of start.
    rows: Box<[LedgerRow]>,
    short_count: usize,
    longest_short: Seconds,
    /// The start of the first row in each block of short rows.
    block_starts: Box<[u32]>,
}

impl RowIndex {
    /// `period` is that of the rows' node.
    pub(super) fn new(mut rows: Vec<LedgerRow>, period: Span) -> RowIndex {
        let limit = best_short_magnitude(&rows, period);
        rows.sort_by_key(|row| (row.magnitude() > limit, row.start));
        let short = &rows[..rows.partition_point(|row| row.magnitude() <= limit)];
        RowIndex {
            short_count: short.len(),
            longest_short: short.iter().map(|row| row.span().seconds()).max().unwrap_or(0),
            block_starts: short.iter().step_by(ROWS_PER_BLOCK).map(|row| row.start).collect(),
            rows: rows.as_slice().into(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Two slices, each in order of start, that contain every row in `window` and few others.
    pub fn near(&self, window: Span) -> [&[LedgerRow]; 2] {
        let (short, long) = self.rows.split_at(self.short_count);
        let first_block = self.blocks_before(window.start - self.longest_short).saturating_sub(1);
        let start = first_block * ROWS_PER_BLOCK;
        let end = short.len().min(self.blocks_before(window.end) * ROWS_PER_BLOCK).max(start);
        let long_end = long.partition_point(|row| row.span().start < window.end);
        [&short[start..end], &long[..long_end]]
    }

    /// The number of blocks that start before `time`.
    fn blocks_before(&self, time: Timestamp) -> usize {
        self.block_starts.partition_point(|&start| Timestamp::from(start) < time)
    }
}

/// The magnitude up to which rows count as short. A query needlessly reads the short rows from just
/// before its window, and about half of the long ones. This minimizes their sum.
fn best_short_magnitude(rows: &[LedgerRow], period: Span) -> usize {
    let mut counts = [0_u64; u32::BITS as usize + 1];
    for row in rows {
        counts[row.magnitude()] += 1;
    }
    let needless_reads = |&magnitude: &usize| {
        let short: u64 = counts[..=magnitude].iter().sum();
        let long = rows.len() as u64 - short;
        (short << magnitude) / period.seconds().max(1) as u64 + long / 2
    };
    (0..counts.len()).min_by_key(needless_reads).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_spans(random: &mut fastrand::Rng, count: usize, longest: Seconds) -> Vec<Span> {
        let mut spans = Vec::new();
        for _ in 0..count {
            let start = random.i64(0..1_000_000);
            spans.push(Span::new(start, start + random.i64(1..longest)));
        }
        spans
    }

    #[test]
    fn a_window_finds_all_its_rows_and_few_others_beside_pods_that_never_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let period = Span::new(0, 1_000_000);
        let mut spans = random_spans(&mut random, 5000, 2000);
        spans.extend([period; 200]);
        let rows = spans.iter().map(|&span| LedgerRow::new(span, 0, 0)).collect();
        let index = RowIndex::new(rows, period);

        for window in random_spans(&mut random, 300, 50_000).into_iter().chain([Span::ALWAYS]) {
            let near = index.near(window).concat();
            let expected = spans.iter().filter(|span| span.overlap(window).is_some()).count();
            let found = near.iter().filter(|row| row.span().overlap(window).is_some()).count();
            assert_eq!(found, expected);
            assert!(near.len() < expected + 80, "{} rows for {expected}", near.len());
        }
    }
}
