//! Adds up share × seconds in consecutive time bins, without cutting spans at the bins' edges.

use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

/// The time bins of a scan, with a constant-time lookup of the bin of any second.
pub struct BinEdges {
    /// The start of each bin, and the end of the last.
    edges: Vec<Timestamp>,
    /// The bin at every 2^`shift` seconds. At most one edge lies between two of these.
    guesses: Vec<u32>,
    shift: u32,
}

/// What began in one bin, less what ended in it.
#[derive(Clone, Copy, Default)]
pub struct BinAccumulator {
    /// Share × seconds, up to the bin's end.
    pub time: i128,
    /// The share that carries on into later bins.
    carried_share: i128,
}

impl BinEdges {
    /// `spans` are consecutive and cover `window`. Without any, the window is one bin.
    pub fn new(window: Span, spans: &[Span]) -> BinEdges {
        let inner: Vec<Timestamp> = spans.iter().skip(1).map(|bin| bin.start).collect();
        let shortest = inner.windows(2).map(|pair| pair[1] - pair[0]).min();
        let shift = shortest.unwrap_or(window.seconds()).max(1).ilog2();
        let mut guesses = Vec::new();
        for step in 0..=window.seconds() >> shift {
            let time = window.start + (step << shift);
            guesses.push(inner.partition_point(|&edge| edge < time) as u32);
        }
        let edges = [&[window.start], &inner[..], &[window.end]].concat();
        BinEdges { edges, guesses, shift }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    #[inline(always)]
    pub fn window(&self) -> Span {
        Span::new(self.edges[0], self.edges[self.count()])
    }

    /// The bin of the second that ends at `time`, which must be in the window.
    #[inline(always)]
    fn bin_before(&self, time: Timestamp) -> usize {
        let guess = self.guesses[((time - self.edges[0]) >> self.shift) as usize] as usize;
        guess + usize::from(time > self.edges[guess + 1])
    }

    /// Cuts a span inside the window into its part in each bin.
    #[inline(always)]
    pub fn cut(&self, span: Span) -> impl Iterator<Item = (usize, Span)> {
        let first = self.bin_before(span.start + 1);
        let last = self.bin_before(span.end);
        (first..last + 1).map(move |bin| {
            let start = span.start.max(self.edges[bin]);
            let end = span.end.min(self.edges[bin + 1]);
            (bin, Span::new(start, end))
        })
    }

    /// Adds a share for a span inside the window, which may be empty. `cells` has one for each bin.
    #[inline(always)]
    pub fn add(&self, cells: &mut [BinAccumulator], share: Share, span: Span) {
        for (time, change) in [(span.start, share.0 as i64), (span.end, -(share.0 as i64))] {
            let bin = self.bin_before(time);
            cells[bin].time += i128::from(change) * i128::from(self.edges[bin + 1] - time);
            cells[bin].carried_share += i128::from(change);
        }
    }

    /// Empties the cells, and yields the share × seconds of each bin.
    pub fn take(&self, cells: &mut [BinAccumulator]) -> impl Iterator<Item = u128> {
        let mut carried_share = 0;
        cells.iter_mut().zip(self.edges.windows(2)).map(move |(cell, edges)| {
            let cell = std::mem::take(cell);
            let time = cell.time + carried_share * i128::from(edges[1] - edges[0]);
            carried_share += cell.carried_share;
            time as u128
        })
    }
}
