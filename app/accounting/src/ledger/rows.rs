//! A site's rows, kept so that a window finds its own without reading the others.

use slicebook_model::time::{Span, Timestamp};

/// Searching the starts of every so many rows touches far less memory than searching the rows.
const ROWS_PER_SIGNPOST: usize = 16;

/// One holder's one hold, for a period. Times fit 32 bits until 2106.
#[derive(Clone, Copy)]
pub struct LedgerRow {
    pub start: u32,
    pub end: u32,
    pub pod_version: u32,
    pub allocation: u32,
}

impl LedgerRow {
    pub(super) fn new(span: Span, pod_version: u32, hold: u32) -> LedgerRow {
        LedgerRow { start: span.start as u32, end: span.end as u32, pod_version, allocation: hold }
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start.into(), self.end.into())
    }

    /// The least power of two above its seconds, as an exponent.
    fn magnitude(&self) -> usize {
        (u32::BITS - (self.end - self.start).leading_zeros()) as usize
    }
}

#[derive(Default)]
pub struct RowIndex {
    /// The short rows and then the long ones, each in order of start.
    all: Box<[LedgerRow]>,
    short_count: usize,
    longest_short: Timestamp,
    signposts: Box<[u32]>,
}

impl RowIndex {
    pub(super) fn new(mut rows: Vec<LedgerRow>, life: Span) -> RowIndex {
        let limit = short_magnitude(&rows, life);
        rows.sort_by_key(|row| (row.magnitude() > limit, row.start));
        let short = &rows[..rows.partition_point(|row| row.magnitude() <= limit)];
        RowIndex {
            short_count: short.len(),
            longest_short: short.iter().map(|row| row.span().seconds()).max().unwrap_or(0),
            signposts: short.iter().step_by(ROWS_PER_SIGNPOST).map(|row| row.start).collect(),
            all: rows.as_slice().into(),
        }
    }

    /// Two runs, each in order of start, that hold every row in `window` and few others.
    pub fn near(&self, window: Span) -> [&[LedgerRow]; 2] {
        let (short, long) = self.all.split_at(self.short_count);
        let passed = |time| self.signposts.partition_point(|&start| Timestamp::from(start) < time);
        let first = passed(window.start - self.longest_short).saturating_sub(1) * ROWS_PER_SIGNPOST;
        let short =
            &short[first..short.len().min(passed(window.end) * ROWS_PER_SIGNPOST).max(first)];
        [short, &long[..long.partition_point(|row| row.span().start < window.end)]]
    }
}

/// A window reads in vain the short rows of a little before it, and about half of all long ones. This makes those fewest.
fn short_magnitude(rows: &[LedgerRow], life: Span) -> usize {
    let mut counts = [0_u64; u32::BITS as usize + 1];
    for row in rows.iter() {
        counts[row.magnitude()] += 1;
    }
    let read_in_vain = |&magnitude: &usize| {
        let short: u64 = counts[..=magnitude].iter().sum();
        (short << magnitude) / life.seconds().max(1) as u64 + (rows.len() as u64 - short) / 2
    };
    (0..counts.len()).min_by_key(read_in_vain).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_finds_all_its_rows_and_few_others_beside_pods_that_never_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let life = Span::new(0, 1_000_000);
        let mut span = |longest| {
            Some(random.i64(0..life.end))
                .map(|start| Span::new(start, start + random.i64(1..longest)))
        };
        let spans: Vec<Span> = (0..5000).filter_map(|_| span(2000)).chain([life; 200]).collect();
        let rows =
            RowIndex::new(spans.iter().map(|&span| LedgerRow::new(span, 0, 0)).collect(), life);
        for window in (0..300).filter_map(|_| span(50_000)).chain([Span::ALWAYS]) {
            let near = rows.near(window).concat();
            let own = spans.iter().filter(|span| span.overlap(window).is_some()).count();
            assert_eq!(near.iter().filter(|row| row.span().overlap(window).is_some()).count(), own);
            assert!(near.len() < own + 80, "{} rows for {own}", near.len());
        }
    }
}
