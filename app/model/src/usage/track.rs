//! A time series of buckets whose figures add up, so that buckets can be joined and cut.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::time::{MINUTE, Seconds, Span, Timestamp};

/// The length of buckets before they are coarsened.
pub const FINEST_BUCKET: Seconds = 5 * MINUTE;

/// The figures in a bucket.
pub trait BucketSummary: Clone {
    /// Adds the bucket that follows. `is_finest` if both lie within one [`FINEST_BUCKET`].
    fn absorb(&mut self, later: &Self, is_finest: bool);

    /// A fraction of it, as if all of its time had been alike.
    fn part(&self, fraction: f64) -> Self;
}

/// What a track measures: a device with its pods, or a served model.
pub trait TrackSubject: Clone + Hash + Eq {
    /// Two tracks that have one of these in common measure the same thing.
    fn identities(&self) -> Vec<u64>;
}

pub(super) fn identity(parts: impl Hash) -> u64 {
    FixedState::default().hash_one(parts)
}

/// The figures of one unbroken period.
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

    /// The fraction of its time that `piece` is.
    #[inline]
    pub fn fraction(&self, piece: Span) -> f64 {
        piece.seconds() as f64 / self.span().seconds() as f64
    }

    fn piece(&self, piece: Span) -> Self {
        if piece == self.span() {
            return self.clone();
        }
        RollupBucket::new(piece, self.figures.part(self.fraction(piece)))
    }

    /// Adds `later` if it follows directly, and both lie within one multiple of `bucket_length`.
    fn try_absorb(&mut self, later: &Self, bucket_length: Seconds) -> bool {
        let both = self.span().hull(later.span());
        if self.end != later.start || !lies_within_one(both, bucket_length) {
            return false;
        }
        self.end = later.end;
        self.figures.absorb(&later.figures, lies_within_one(both, FINEST_BUCKET));
        true
    }
}

/// Whether a span crosses no multiple of `bucket_length`.
#[inline]
pub(super) fn lies_within_one(span: Span, bucket_length: Seconds) -> bool {
    span.start / bucket_length == (span.end - 1) / bucket_length
}

/// The buckets of one subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track<S, F> {
    pub subject: S,
    /// In order of time. None crosses midnight UTC.
    #[serde(rename = "stretches")]
    pub buckets: Vec<RollupBucket<F>>,
}

impl<S: TrackSubject, F: BucketSummary> Track<S, F> {
    pub fn new(subject: S) -> Self {
        Track { subject, buckets: Vec::new() }
    }

    /// Adds a period that follows all the others, and spreads it over the finest buckets.
    pub fn push(&mut self, span: Span, figures: F) {
        let whole = RollupBucket::new(span, figures);
        let mut start = span.start;
        while start < span.end {
            let next_boundary = (start / FINEST_BUCKET + 1) * FINEST_BUCKET;
            let piece = whole.piece(Span::new(start, span.end.min(next_boundary)));
            start = piece.span().end;
            let is_absorbed =
                self.buckets.last_mut().is_some_and(|last| last.try_absorb(&piece, FINEST_BUCKET));
            if !is_absorbed {
                self.buckets.push(piece);
            }
        }
    }

    /// Adds a period as one bucket. It follows all the others, and lies within one day.
    pub fn push_whole(&mut self, span: Span, figures: F) {
        self.buckets.push(RollupBucket::new(span, figures));
    }

    /// The buckets that overlap `window`, each with that overlap.
    pub fn during(&self, window: Span) -> impl Iterator<Item = (&RollupBucket<F>, Span)> {
        let first = self.buckets.partition_point(|bucket| bucket.span().end <= window.start);
        self.buckets[first..]
            .iter()
            .map_while(move |bucket| Some((bucket, bucket.span().overlap(window)?)))
    }

    /// From its first bucket to its last.
    pub fn hull(&self) -> Option<Span> {
        Some(self.buckets.first()?.span().hull(self.buckets.last()?.span()))
    }

    /// Joins buckets, up to the length that `bucket_length_at` gives for their start.
    pub fn coarsen(&mut self, bucket_length_at: impl Fn(Timestamp) -> Seconds) {
        self.buckets.dedup_by(|later, earlier| {
            earlier.try_absorb(later, bucket_length_at(later.span().start))
        });
        self.buckets.shrink_to_fit();
    }

    /// Removes the times in `spans`, which are in order and do not overlap.
    pub(super) fn remove_spans(&mut self, spans: &[Span]) {
        let is_untouched = self.hull().is_none_or(|hull| hull.minus(spans) == [hull]);
        if is_untouched {
            return;
        }
        let mut remaining = Vec::new();
        for bucket in &self.buckets {
            for piece in bucket.span().minus(spans) {
                remaining.push(bucket.piece(piece));
            }
        }
        self.buckets = remaining;
    }
}

/// The times for which each subject already has data, by [`TrackSubject::identities`].
#[derive(Default)]
pub(super) struct CoveredTimes(HashMap<u64, Vec<Span>>);

impl CoveredTimes {
    pub fn add<S: TrackSubject, F: BucketSummary>(&mut self, tracks: &[Track<S, F>]) {
        for track in tracks {
            let added = Span::union(track.buckets.iter().map(RollupBucket::span));
            for identity in track.subject.identities() {
                let covered = self.0.entry(identity).or_default();
                *covered = Span::union(covered.iter().chain(&added).copied());
            }
        }
    }

    /// Removes the covered times from `tracks`, and drops those that become empty.
    pub fn remove_from<S: TrackSubject, F: BucketSummary>(&self, tracks: &mut Vec<Track<S, F>>) {
        for track in tracks.iter_mut() {
            for identity in track.subject.identities() {
                if let Some(covered) = self.0.get(&identity) {
                    track.remove_spans(covered);
                }
            }
        }
        tracks.retain(|track| !track.buckets.is_empty());
    }
}

/// One track for each subject. Where parts cover the same thing and time, the earlier part counts.
pub(super) fn merged<S: TrackSubject, F: BucketSummary>(
    parts: Vec<Vec<Track<S, F>>>,
) -> Vec<Track<S, F>> {
    let mut covered = CoveredTimes::default();
    let mut buckets_by_subject = IndexMap::<S, Vec<RollupBucket<F>>, RandomState>::default();
    let part_count = parts.len();
    for (index, mut part) in parts.into_iter().enumerate() {
        covered.remove_from(&mut part);
        let is_last = index + 1 == part_count;
        if !is_last {
            covered.add(&part);
        }
        for track in part {
            buckets_by_subject.entry(track.subject).or_default().extend(track.buckets);
        }
    }
    let mut tracks = Vec::with_capacity(buckets_by_subject.len());
    for (subject, mut buckets) in buckets_by_subject {
        buckets.sort_by_key(|bucket| bucket.start);
        let mut track = Track { subject, buckets };
        track.coarsen(|_| FINEST_BUCKET);
        tracks.push(track);
    }
    tracks
}
