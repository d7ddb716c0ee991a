//! Share × seconds in consecutive bins, added up without cutting any span at their edges.

use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

pub struct BinEdges {
    /// The start of each bin, and the end of the last.
    edges: Vec<Timestamp>,
    /// The bin at every 2^`shift` seconds. At most one edge lies between two of these.
    guesses: Vec<u32>,
    shift: u32,
}

impl BinEdges {
    /// `spans` are consecutive and cover `window`. Without any, it is one bin.
    pub fn new(window: Span, spans: &[Span]) -> BinEdges {
        let inner: Vec<Timestamp> = spans.iter().skip(1).map(|bin| bin.start).collect();
        let shortest = inner.windows(2).map(|pair| pair[1] - pair[0]).min();
        let shift = shortest.unwrap_or(window.seconds()).max(1).ilog2();
        let guess = |time| inner.partition_point(|&edge| edge < time) as u32;
        let guesses = (0..=window.seconds() >> shift)
            .map(|step| guess(window.start + (step << shift)))
            .collect();
        BinEdges { edges: [&[window.start], &inner[..], &[window.end]].concat(), guesses, shift }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    #[inline(always)]
    pub fn window(&self) -> Span {
        Span::new(self.edges[0], self.edges[self.count()])
    }

    /// The bin of the second that ends at `time`, which is in the window.
    #[inline(always)]
    fn before(&self, time: Timestamp) -> usize {
        let guess = self.guesses[((time - self.edges[0]) >> self.shift) as usize] as usize;
        guess + usize::from(time > self.edges[guess + 1])
    }

    /// The parts of a span that is in the window, each with its bin.
    #[inline(always)]
    pub fn cut(&self, span: Span) -> impl Iterator<Item = (usize, Span)> {
        let piece = move |bin: usize| {
            Span::new(span.start.max(self.edges[bin]), span.end.min(self.edges[bin + 1]))
        };
        (self.before(span.start + 1)..self.before(span.end) + 1).map(move |bin| (bin, piece(bin)))
    }

    /// Adds a share that is held for a span in the window, which may be empty, to a line with a cell for each bin.
    #[inline(always)]
    pub fn add(&self, line: &mut [BinAccumulator], share: Share, span: Span) {
        for (time, share) in [(span.start, share.0 as i64), (span.end, -(share.0 as i64))] {
            let bin = self.before(time);
            line[bin].time += i128::from(share) * i128::from(self.edges[bin + 1] - time);
            line[bin].later += i128::from(share);
        }
    }

    /// Empties a line, and gives the share × seconds of each bin.
    pub fn take(&self, line: &mut [BinAccumulator]) -> impl Iterator<Item = u128> {
        let mut standing = 0;
        line.iter_mut().zip(self.edges.windows(2)).map(move |(cell, edges)| {
            let BinAccumulator { time, later } = std::mem::take(cell);
            let time = time + standing * i128::from(edges[1] - edges[0]);
            standing += later;
            time as u128
        })
    }
}

/// What began in a bin, less what ended in it.
#[derive(Clone, Copy, Default)]
pub struct BinAccumulator {
    /// Share × seconds, up to the bin's end.
    pub time: i128,
    /// The share that goes on from there.
    later: i128,
}
