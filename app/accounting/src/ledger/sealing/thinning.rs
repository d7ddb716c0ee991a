//! Drops the copies of an object that make no difference in a span.
//!
//! A node that lives for years gathers copies without end. Those from outside a span matter only
//! as evidence: what was first known of it, and what was last known before the span.

use foldhash::HashMap;
use slicebook_model::cluster::{Facts, Node, ObjectMeta, Observed, Origin};
use slicebook_model::time::{Span, Timestamp};

/// Where and when a copy was seen.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub origin: Origin,
    /// As it was stated.
    pub during: Span,
    /// Within the period of its origin.
    pub seen: Span,
}

impl Sighting {
    pub fn of<T>(facts: &Facts, copy: &Observed<T>) -> Sighting {
        Sighting { origin: copy.origin, during: copy.during, seen: facts.observed_span(copy) }
    }

    /// A watch's chain that does not count yet covers no time, but its copies still have theirs.
    pub fn start(self) -> Timestamp {
        self.seen.start.max(self.during.start)
    }

    pub fn end(self) -> Timestamp {
        self.seen.end.max(self.during.start)
    }
}

/// Whether something that lasts for `lifetime` belongs to `span`. What ends just as the span begins
/// does, since a later batch may continue it.
pub(super) fn reaches(lifetime: Span, span: Span) -> bool {
    lifetime.start < span.end && lifetime.end >= span.start
}

/// From an object's creation until it was removed, or else last seen.
pub(super) fn lifetime<T>(
    facts: &Facts,
    copies: &[&Observed<T>],
    meta: impl Fn(&T) -> &ObjectMeta,
) -> Span {
    let mut start = Span::ALWAYS.end;
    let mut last_seen = Span::ALWAYS.start;
    let mut removed = None;
    for copy in copies {
        let sighting = Sighting::of(facts, copy);
        let meta = meta(&copy.object);
        start = start.min(meta.created.unwrap_or(sighting.seen.start));
        last_seen = last_seen.max(sighting.end());
        removed = removed.max(meta.removed_at());
    }
    Span::new(start, removed.unwrap_or(last_seen).max(start))
}

/// How the copies of one kind of object are compared.
pub(super) struct Comparison<'c, T> {
    /// One of two such copies from the same origin and time is enough.
    pub is_equal: &'c dyn Fn(T, T) -> bool,
    /// Of such copies outside the span, the first and the last on each side are enough.
    pub is_same_evidence: &'c dyn Fn(T, T) -> bool,
}

/// The copies of one object that `span` needs, in order of time.
pub(super) fn thinned<T: Copy>(
    facts: &Facts,
    mut copies: Vec<(Sighting, T)>,
    span: Span,
    comparison: &Comparison<T>,
) -> Vec<T> {
    copies.sort_by_key(|(sighting, _)| (sighting.start(), sighting.origin, sighting.during));
    let mut distinct: Vec<(Sighting, T)> = Vec::with_capacity(copies.len());
    for same_time in copies.chunk_by(|(a, _), (b, _)| (a.origin, a.during) == (b.origin, b.during))
    {
        let first = distinct.len();
        for &(sighting, copy) in same_time {
            if !distinct[first..].iter().any(|&(_, known)| (comparison.is_equal)(known, copy)) {
                distinct.push((sighting, copy));
            }
        }
    }

    let first_inside = distinct.partition_point(|(sighting, _)| sighting.start() < span.start);
    let first_after = distinct.partition_point(|(sighting, _)| sighting.start() < span.end);
    let mut is_kept = vec![false; distinct.len()];
    is_kept[first_inside..first_after].fill(true);
    keep_those_in_force(&distinct[..first_inside], span, &mut is_kept);
    for side in [0..first_inside, first_after..distinct.len()] {
        keep_first_and_last(facts, &distinct[side.clone()], comparison, &mut is_kept[side]);
    }
    distinct
        .into_iter()
        .zip(is_kept)
        .filter(|&(_, is_kept)| is_kept)
        .map(|((_, copy), _)| copy)
        .collect()
}

/// Keeps each origin's latest copies of those that began before `span` and last into it.
fn keep_those_in_force<T>(earlier: &[(Sighting, T)], span: Span, is_kept: &mut [bool]) {
    let mut latest_by_origin: HashMap<Origin, Sighting> = HashMap::default();
    for (index, &(sighting, _)) in earlier.iter().enumerate().rev() {
        if sighting.during.end >= span.start && sighting.end() >= span.start {
            let latest = *latest_by_origin.entry(sighting.origin).or_insert(sighting);
            is_kept[index] = latest.start() == sighting.start() || latest.end() < sighting.end();
        }
    }
}

fn keep_first_and_last<T: Copy>(
    facts: &Facts,
    copies: &[(Sighting, T)],
    comparison: &Comparison<T>,
    is_kept: &mut [bool],
) {
    // The index of the last copy so far with each distinct evidence.
    let mut last_indexes: Vec<usize> = Vec::new();
    for (index, &(sighting, copy)) in copies.iter().enumerate() {
        let alike = last_indexes.iter_mut().rev().find(|last| {
            let (last_sighting, last_copy) = copies[**last];
            facts.source(last_sighting.origin) == facts.source(sighting.origin)
                && (comparison.is_same_evidence)(last_copy, copy)
        });
        match alike {
            Some(last) => *last = index,
            None => {
                last_indexes.push(index);
                is_kept[index] = true;
            }
        }
    }
    for index in last_indexes {
        is_kept[index] = true;
    }
}

/// Whether two copies of a node say the same of its hardware, whatever its readiness.
pub(super) fn is_same_node_evidence(a: &Node, b: &Node) -> bool {
    a.meta.says_the_same(&b.meta)
        && a.meta.deleted == b.meta.deleted
        && a.meta.deletion_pending == b.meta.deletion_pending
        && (&a.provider_id, &a.capacity) == (&b.provider_id, &b.capacity)
        && a.lacks_resources == b.lacks_resources
}
