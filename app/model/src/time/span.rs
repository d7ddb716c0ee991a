//! Half-open spans of time, and set operations on them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::seconds::{Seconds, Timestamp};

/// The time from `start` up to, but not including, `end`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    /// Every time that Slicebook can record: 1970 to 2100, which fits in 32 bits.
    pub const ALWAYS: Span = Span::new(0, 4_102_444_800);

    #[inline]
    pub const fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    /// Its length, which is zero if it ends before it starts.
    #[inline]
    pub fn seconds(self) -> Seconds {
        (self.end - self.start).max(0)
    }

    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }

    /// The part that both spans share, if there is one.
    #[inline]
    pub fn overlap(self, other: Span) -> Option<Span> {
        let both = Span::new(self.start.max(other.start), self.end.min(other.end));
        (both.start < both.end).then_some(both)
    }

    /// The shortest span that contains both.
    #[inline]
    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The same times as `spans`, in as few spans as possible, in order.
    pub fn union(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.seconds() > 0).collect();
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                *earlier = earlier.hull(*later);
            }
            touches
        });
        spans
    }

    /// Moved and cut to lie within `bounds`, which may leave it empty.
    #[inline]
    pub fn clamped(self, bounds: Span) -> Span {
        let start = self.start.min(bounds.end).max(bounds.start);
        Span::new(start, self.end.min(bounds.end).max(start))
    }

    /// Its parts outside `others`, which are in order and do not overlap.
    pub fn minus(self, others: &[Span]) -> Vec<Span> {
        let mut remaining = Vec::new();
        let mut start = self.start;
        let first = others.partition_point(|other| other.end <= self.start);
        for other in others[first..].iter().take_while(|other| other.start < self.end) {
            remaining.push(Span::new(start, other.start));
            start = other.end;
        }
        remaining.push(Span::new(start, self.end));
        remaining.retain(|span| span.seconds() > 0);
        remaining
    }

    /// Its parts within `others`, which are in order and do not overlap.
    pub fn within(self, others: &[Span]) -> Vec<Span> {
        others.iter().filter_map(|other| other.overlap(self)).collect()
    }

    /// This span in pieces, cut at each of `times` that falls inside it.
    pub fn cut(self, times: impl IntoIterator<Item = Timestamp>) -> Vec<Span> {
        let mut edges: Vec<Timestamp> =
            times.into_iter().filter(|&time| self.contains(time)).collect();
        edges.extend([self.start, self.end.max(self.start)]);
        edges.sort_unstable();
        edges.dedup();
        edges.windows(2).map(|pair| Span::new(pair[0], pair[1])).collect()
    }
}
