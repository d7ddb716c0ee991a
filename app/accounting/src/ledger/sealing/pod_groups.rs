//! Groups the copies of each pod, and finds how long each pod matters.

use std::ops::Range;

use foldhash::HashMap;
use slicebook_model::cluster::{BatchSource, CompactPod, EndPrecision, Facts};
use slicebook_model::time::{Span, Timestamp};

use super::thinning::{Comparison, Sighting, thinned};
use crate::ledger::pod::{self, has_same_content, pod_at};

/// Every pod of some facts, in order of identity.
pub(super) struct PodGroups<'a> {
    facts: &'a Facts,
    /// Indexes into `Facts::pods`.
    copies: Vec<u32>,
    pub groups: Vec<PodGroup>,
}

/// One pod.
pub(super) struct PodGroup {
    copies: Range<u32>,
    /// The index of the copy that says how it ended.
    pub last_copy: u32,
    /// From its binding to its end. If a watch saw it, until it left the API: every listing has it
    /// until then.
    pub lifetime: Span,
}

impl<'a> PodGroups<'a> {
    /// `waits` has the start of each pending pod's wait, which its binding ends.
    pub fn new(facts: &'a Facts, waits: &HashMap<u128, Timestamp>) -> PodGroups<'a> {
        let mut sorted: Vec<(u128, u32)> =
            facts.pods.iter().map(|pod| pod.identity).zip(0..).collect();
        sorted.sort_unstable();
        let copies: Vec<u32> = sorted.iter().map(|&(_, index)| index).collect();
        let mut groups = Vec::new();
        let mut start = 0;
        for same_pod in sorted.chunk_by(|(a, _), (b, _)| a == b) {
            let end = start + same_pod.len();
            let (mut lifetime, last_copy) = lifetime_and_last_copy(facts, &copies[start..end]);
            if let Some(&created) = waits.get(&same_pod[0].0) {
                lifetime.start = lifetime.start.min(created);
            }
            groups.push(PodGroup { copies: start as u32..end as u32, last_copy, lifetime });
            start = end;
        }
        PodGroups { facts, copies, groups }
    }

    /// Appends the copies of a pod that `span` needs.
    pub fn add_copies(&self, group: &PodGroup, span: Span, selected: &mut Vec<&'a CompactPod>) {
        let facts = self.facts;
        let indexes = &self.copies[group.copies.start as usize..group.copies.end as usize];
        let last = pod_at(facts, group.last_copy);
        if indexes.len() == 1 || says_it_all(facts, last, indexes) {
            selected.push(last);
            return;
        }
        let is_same_evidence = |a: &CompactPod, b: &CompactPod| {
            has_same_content(facts, a, b)
                && (a.node, a.bound(), a.ending(), a.precision, a.gone())
                    == (b.node, b.bound(), b.ending(), b.precision, b.gone())
        };
        let is_equal = |a: &CompactPod, b: &CompactPod| {
            let is_watched = facts.source(a.origin) == BatchSource::Watch;
            is_same_evidence(a, b)
                && a.stall == b.stall
                && (is_watched && a.stall.is_none() || a.resource_version == b.resource_version)
        };
        let mut copies: Vec<(Sighting, &CompactPod)> =
            indexes.iter().map(|&index| (sighting(facts, index), pod_at(facts, index))).collect();
        // Of equal copies the first is kept, and the newest is the one that must outrank the others.
        copies.sort_by_key(|(_, pod)| std::cmp::Reverse(pod.resource_version));
        let comparison = Comparison { is_equal: &is_equal, is_same_evidence: &is_same_evidence };
        selected.extend(thinned(facts, copies, span, &comparison));
    }
}

pub(super) fn sighting(facts: &Facts, index: u32) -> Sighting {
    let pod = pod_at(facts, index);
    Sighting { origin: pod.origin, during: pod.during(), seen: pod::observed_span(facts, index) }
}

/// Whether a pod's last copy makes all others needless, as it does for most that a watch saw end.
fn says_it_all(facts: &Facts, last: &CompactPod, indexes: &[u32]) -> bool {
    last.precision == EndPrecision::Exact
        && last.ending().time().is_some()
        && last.bound().is_some()
        && indexes.iter().map(|&index| pod_at(facts, index)).all(|pod| {
            (pod.origin, pod.during()) == (last.origin, last.during())
                && has_same_content(facts, pod, last)
                && pod.gone() <= last.gone()
        })
}

fn lifetime_and_last_copy(facts: &Facts, indexes: &[u32]) -> (Span, u32) {
    let mut start = Span::ALWAYS.end;
    let mut watched_until = None;
    let mut gone = None;
    for &index in indexes {
        let pod = pod_at(facts, index);
        let sighting = sighting(facts, index);
        start = start.min(pod.bound().unwrap_or(sighting.seen.start));
        gone = gone.max(pod.gone());
        if facts.source(pod.origin) == BatchSource::Watch {
            watched_until = watched_until.max(Some(sighting.end()));
        }
    }
    let life = pod::life(facts, indexes);
    let mut end = life.as_ref().map_or(start, |life| life.span.end);
    if let Some(watched_until) = watched_until {
        end = end.max(gone.unwrap_or(watched_until));
    }
    (Span::new(start, end.max(start)), life.map_or(indexes[0], |life| life.last_copy))
}
