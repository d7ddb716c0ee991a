//! Figures that add up over time, in stretches that can be joined and cut.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::time::{Span, Timestamp};

/// The length of the shortest stretches.
pub const FINEST_BUCKET: Timestamp = 5 * 60;

pub trait BucketSummary: Clone {
    /// Adds the stretch that follows. `is_fine` if both lie within the same [`FINE`] seconds.
    fn absorb(&mut self, later: &Self, is_fine: bool);

    /// A part of it, as if all of its time had been alike.
    fn part(&self, fraction: f64) -> Self;
}

pub trait TrackSubject: Clone + Hash + Eq {
    /// Two tracks that have one of these in common tell of the same thing.
    fn identities(&self) -> Vec<u64>;
}

pub(super) fn identity(parts: impl Hash) -> u64 {
    FixedState::default().hash_one(parts)
}

/// An unbroken period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollupBucket<F> {
    start: u32,
    end: u32,
    pub figures: F,
}

impl<F: BucketSummary> RollupBucket<F> {
    fn new(span: Span, figures: F) -> Self {
        RollupBucket { start: span.start as u32, end: span.end as u32, figures }
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start.into(), self.end.into())
    }

    /// How much of it some of its time is.
    #[inline]
    pub fn fraction(&self, piece: Span) -> f64 {
        piece.seconds() as f64 / self.span().seconds() as f64
    }

    fn piece(&self, piece: Span) -> Self {
        if piece == self.span() {
            self.clone()
        } else {
            RollupBucket::new(piece, self.figures.part(self.fraction(piece)))
        }
    }

    /// Takes in `later` if that goes on from it within one multiple of `grain`.
    fn joins(&mut self, later: &Self, grain: Timestamp) -> bool {
        let both = self.span().hull(later.span());
        let lies_within = |length: Timestamp| both.start / length == (both.end - 1) / length;
        let joins = self.end == later.start && lies_within(grain);
        if joins {
            self.end = later.end;
            self.figures.absorb(&later.figures, lies_within(FINEST_BUCKET));
        }
        joins
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track<S, F> {
    pub subject: S,
    /// In order of time, and none across midnight UTC.
    #[serde(rename = "stretches")]
    pub buckets: Vec<RollupBucket<F>>,
}

impl<S: TrackSubject, F: BucketSummary> Track<S, F> {
    pub fn new(subject: S) -> Self {
        Track { subject, buckets: Vec::new() }
    }

    /// Adds a period that follows all the others.
    pub fn push(&mut self, span: Span, figures: F) {
        let whole = RollupBucket::new(span, figures);
        let mut from = span.start;
        while from < span.end {
            let piece = whole
                .piece(Span::new(from, span.end.min((from / FINEST_BUCKET + 1) * FINEST_BUCKET)));
            from = piece.span().end;
            if !self.buckets.last_mut().is_some_and(|last| last.joins(&piece, FINEST_BUCKET)) {
                self.buckets.push(piece);
            }
        }
    }

    /// The same, for a period within one day of which nothing finer is known.
    pub fn push_whole(&mut self, span: Span, figures: F) {
        self.buckets.push(RollupBucket::new(span, figures));
    }

    /// The stretches in `window`, each with its part of it.
    pub fn during(&self, window: Span) -> impl Iterator<Item = (&RollupBucket<F>, Span)> {
        let first = self.buckets.partition_point(|stretch| stretch.span().end <= window.start);
        self.buckets[first..]
            .iter()
            .map_while(move |stretch| Some((stretch, stretch.span().overlap(window)?)))
    }

    pub fn hull(&self) -> Option<Span> {
        Some(self.buckets.first()?.span().hull(self.buckets.last()?.span()))
    }

    /// `grain` gets a stretch's start.
    pub fn coarsen(&mut self, grain: impl Fn(Timestamp) -> Timestamp) {
        self.buckets.dedup_by(|later, earlier| earlier.joins(later, grain(later.span().start)));
        self.buckets.shrink_to_fit();
    }

    /// Without the times in `spans`, which are in order and do not overlap.
    pub(super) fn cut_out(&mut self, spans: &[Span]) {
        if self.hull().is_some_and(|hull| hull.minus(spans) != [hull]) {
            let left = self.buckets.iter().flat_map(|whole| {
                whole.span().minus(spans).into_iter().map(move |piece| whole.piece(piece))
            });
            self.buckets = left.collect();
        }
    }
}

/// When each thing has been told of.
#[derive(Default)]
pub(super) struct Told(HashMap<u64, Vec<Span>>);

impl Told {
    pub fn add<S: TrackSubject, F: BucketSummary>(&mut self, tracks: &[Track<S, F>]) {
        for track in tracks {
            let own = Span::union(track.buckets.iter().map(RollupBucket::span));
            for identity in track.subject.identities() {
                let spans = self.0.entry(identity).or_default();
                *spans = Span::union(spans.iter().chain(&own).copied());
            }
        }
    }

    pub fn cut_from<S: TrackSubject, F: BucketSummary>(&self, tracks: &mut Vec<Track<S, F>>) {
        for track in tracks.iter_mut() {
            let identities = track.subject.identities();
            for spans in identities.iter().filter_map(|identity| self.0.get(identity)) {
                track.cut_out(spans);
            }
        }
        tracks.retain(|track| !track.buckets.is_empty());
    }
}

/// One track for each subject. Where parts tell of the same thing and time, the earlier part counts.
pub(super) fn merged<S: TrackSubject, F: BucketSummary>(
    parts: Vec<Vec<Track<S, F>>>,
) -> Vec<Track<S, F>> {
    let mut told = Told::default();
    let mut all = IndexMap::<S, Vec<RollupBucket<F>>, RandomState>::default();
    let count = parts.len();
    for (place, mut part) in parts.into_iter().enumerate() {
        told.cut_from(&mut part);
        if place + 1 < count {
            told.add(&part);
        }
        for track in part {
            all.entry(track.subject).or_default().extend(track.buckets);
        }
    }
    let track = |(subject, mut stretches): (S, Vec<RollupBucket<F>>)| {
        stretches.sort_by_key(|stretch| stretch.start);
        let mut track = Track { subject, buckets: stretches };
        track.coarsen(|_| FINEST_BUCKET);
        track
    };
    all.into_iter().map(track).collect()
}
