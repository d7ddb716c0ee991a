//! One cluster's history: its sealed segments, and the head that takes new batches.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use slicebook_model::cluster::{Batch, BatchSource, Facts, FactsError, FactsExtract, NodeId};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp, Zone};
use xxhash_rust::xxh3::Xxh3;

use super::expiry::Survivors;
use super::store::{SegmentError, SegmentId, SegmentPart, SegmentStore};
use crate::ledger::sealing::{Lifetimes, NODE_WEIGHT, PastChange, identities, past_change};

/// Rises with any change to how segments are encoded or cut, or to the rules of the ledger. All
/// segments are then made again from the facts.
pub const SEGMENT_FORMAT: u32 = 1;

/// A day is sealed this long after its end, when hardly any news of it is still to come.
const SEALED_AFTER: Seconds = 2 * HOUR;

/// A segment ends with the day on which it reaches this many pods, and at the end of each month.
pub const PODS_PER_SEGMENT: usize = 120_000;

/// What is known of a sealed segment without reading it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub id: SegmentId,
    /// From one midnight in UTC to another.
    pub span: Span,
    /// What each source observed of the span.
    pub(super) coverage: Vec<(BatchSource, Span)>,
    /// The namespaces that its pods are in, but whose labels were not known.
    unknown_namespaces: Vec<Text>,
    /// For each of its nodes whose GPUs nothing counts, the most that its pods needed in the span.
    pub(super) peak_gpus: BTreeMap<NodeId, u64>,
    /// Later days are still to be added to it.
    has_room: bool,
}

/// A cluster's facts, cut by time. Clones share their memory.
#[derive(Clone)]
pub struct ClusterHistory {
    pub(super) name: Text,
    /// All before this has expired.
    start: Timestamp,
    /// Consecutive, from `start` to the head.
    pub(super) segments: Vec<SegmentHeader>,
    /// The objects that have existed since the last segment's end.
    pub(super) head: Arc<Facts>,
    /// Where the head has changed the past, until [`ClusterHistory::seal`] has passed that on.
    changed_since: Option<Timestamp>,
    pods_per_segment: usize,
}

/// A span that is being made anew, and the segment that it replaces.
struct Region {
    span: Span,
    stored: Option<SegmentId>,
}

/// The pods that tell what accelerators their nodes have, with those nodes.
struct Evidence {
    facts: Facts,
    /// When the first of the nodes was created.
    since: Option<Timestamp>,
}

impl ClusterHistory {
    pub fn new(name: &str, pods_per_segment: usize) -> ClusterHistory {
        ClusterHistory {
            name: name.into(),
            start: Span::ALWAYS.start,
            segments: Vec::new(),
            head: Arc::new(Facts::history()),
            changed_since: None,
            pods_per_segment,
        }
    }

    pub fn segments(&self) -> &[SegmentHeader] {
        &self.segments
    }

    /// The memory that its head takes, in copies of pods.
    pub fn head_size(&self) -> usize {
        self.head.pods.next_index() + self.head.nodes.len() * NODE_WEIGHT
    }

    pub(super) fn head_span(&self) -> Span {
        let start = self.segments.last().map_or(self.start, |last| last.span.end);
        Span::new(start, Span::ALWAYS.end)
    }

    /// Drops all before `time`, which is the start of a month in UTC. Returns whether that is new.
    pub fn expire_before(&mut self, time: Timestamp) -> bool {
        if time <= self.start {
            return false;
        }
        self.start = time;
        self.segments.retain(|segment| segment.span.end > time);
        if let Some(first) = self.segments.first_mut() {
            first.span.start = time;
        }
        // A head is told from an unchanged one by its address, and its span may have changed.
        self.head = Arc::new(Facts::clone(&self.head));
        true
    }

    /// The objects that the ledger needs from the start on, of those that began before it.
    pub fn survivors(&self, store: &dyn SegmentStore) -> Result<Survivors, SegmentError> {
        let Some(first) = self.segments.first() else {
            return Ok(Survivors::new(&self.name, &self.head, self.start));
        };
        let mut facts = Facts::history();
        add_segment(&mut facts, Some(first.id), store)?;
        Ok(Survivors::new(&self.name, &facts, self.start))
    }

    /// Whether segments are out of date until [`ClusterHistory::seal`] has been called.
    pub fn has_late_data(&self) -> bool {
        self.changed_since.is_some()
    }

    /// Adds batches to the head. [`ClusterHistory::seal`] must follow before it is read or stored.
    pub fn add<E: From<FactsError>>(
        &mut self,
        batches: impl IntoIterator<Item = Result<Batch, E>>,
    ) -> Result<(), E> {
        let mut head = Facts::clone(&self.head);
        for batch in batches {
            head.add_batch(batch?)?;
        }
        // Once the first segment has changed, all of them are made again anyway.
        if let Some(first) = self.segments.first()
            && self.changed_since.is_none_or(|it| it >= first.span.end)
        {
            let PastChange { since, new_namespaces } =
                past_change(&self.head, &head, self.head_span().start);
            let lacking = self.segments.iter().find(|segment| {
                new_namespaces
                    .iter()
                    .any(|name| segment.unknown_namespaces.binary_search(name).is_ok())
            });
            let times = [self.changed_since, since, lacking.map(|segment| segment.span.start)];
            self.changed_since = times.into_iter().flatten().min();
        }
        self.head = Arc::new(head);
        Ok(())
    }

    /// Moves finished days from the head into segments, and makes again those that late data has
    /// changed. Nothing after `horizon` is sealed. Returns whether it had anything to do.
    ///
    /// It only adds to the store, so after a failure the history is as it was.
    pub fn seal(
        &mut self,
        horizon: Timestamp,
        store: &dyn SegmentStore,
    ) -> Result<bool, SegmentError> {
        let head_start = self.head_span().start;
        // The last observed moment always stays in the head, where the run rate looks for it.
        let observed = self.head.coverage().filter(|(_, _, span)| span.seconds() > 0);
        let data_end = observed.map(|(_, _, span)| span.end).max().unwrap_or(0);
        let cutoff = ((data_end.min(horizon) - SEALED_AFTER) / DAY * DAY).max(head_start);
        if cutoff == head_start && self.changed_since.is_none() {
            return Ok(false);
        }

        let mut sealed = self.clone();
        let mut evidence = Evidence { facts: Facts::history(), since: None };
        sealed.rewrite(self.changed_since.unwrap_or(head_start), cutoff, &mut evidence, store)?;
        // A late pod can tell what its node was in earlier segments too, which takes another pass.
        let mut known_count = 0;
        while let Some(since) = evidence.since.filter(|_| self.changed_since.is_some()) {
            let count = identities(&evidence.facts).len();
            if count == known_count {
                break;
            }
            known_count = count;
            let all = evidence.facts.extract(&evidence.facts.select_all());
            Arc::make_mut(&mut sealed.head).add_extract(all, &|_| true);
            sealed.rewrite(since.min(cutoff - 1), cutoff, &mut evidence, store)?;
        }
        *self = sealed;
        Ok(true)
    }

    /// Makes all segments from `changed_since` up to `cutoff`, and the head after it.
    fn rewrite(
        &mut self,
        changed_since: Timestamp,
        cutoff: Timestamp,
        evidence: &mut Evidence,
        store: &dyn SegmentStore,
    ) -> Result<(), SegmentError> {
        let head_start = self.head_span().start;
        // What ends just as a segment does is in the next one too, so that one need not be read.
        let mut kept_count = self.segments.partition_point(|it| it.span.end <= changed_since);
        if cutoff > head_start && self.segments.last().is_some_and(|last| last.has_room) {
            kept_count = kept_count.min(self.segments.len() - 1);
        }
        let mut segments = self.segments[..kept_count].to_vec();
        let replaced = self.segments[kept_count..].iter();
        let mut regions: Vec<Region> =
            replaced.map(|it| Region { span: it.span, stored: Some(it.id) }).collect();
        match regions.last_mut() {
            Some(last) => last.span.end = cutoff,
            None => regions.push(Region { span: Span::new(head_start, cutoff), stored: None }),
        }

        // Each region hands on to the next what outlasts it, and the last one to the new head.
        let mut facts = Facts::clone(&self.head);
        add_segment(&mut facts, regions[0].stored, store)?;
        for (index, region) in regions.iter().enumerate() {
            let lifetimes = Lifetimes::new(&facts);
            for (span, has_room) in self.cut(&facts, &lifetimes, region.span) {
                segments.push(self.write(&facts, &lifetimes, span, has_room, store)?);
            }
            if let Some((selection, since)) = lifetimes.select_evidence() {
                evidence.facts.add_extract(facts.extract(&selection), &|_| true);
                evidence.since = Some(evidence.since.map_or(since, |known| known.min(since)));
            }
            let mut next = Facts::history();
            add_segment(&mut next, regions.get(index + 1).and_then(|it| it.stored), store)?;
            let rest =
                lifetimes.select(Span::new(region.span.end, Span::ALWAYS.end), &identities(&next));
            for part in [rest.nodes, rest.pods] {
                next.add_extract(facts.extract(&part), &|_| true);
            }
            facts = next;
        }
        self.segments = segments;
        self.head = Arc::new(facts);
        self.changed_since = None;
        Ok(())
    }

    /// The spans of the segments for a region, each with whether it has room for more days.
    fn cut(&self, facts: &Facts, lifetimes: &Lifetimes, region: Span) -> Vec<(Span, bool)> {
        let mut pods_by_day: BTreeMap<i64, usize> = BTreeMap::new();
        for (time, pods) in lifetimes.births().filter(|&(time, _)| region.contains(time)) {
            *pods_by_day.entry(time / DAY).or_default() += pods;
        }
        // All time before the first observation goes into one segment.
        let observed = facts.coverage().filter_map(|(_, _, span)| span.overlap(region));
        let first_day = observed.map(|span| span.start).min().unwrap_or(region.end) / DAY;

        let mut spans = Vec::new();
        let mut start = region.start;
        let mut pods = 0;
        for day in first_day..region.end / DAY {
            pods += pods_by_day.get(&day).unwrap_or(&0);
            let end = (day + 1) * DAY;
            if pods >= self.pods_per_segment || Zone::UTC.local(end).day() == 1 {
                spans.push((Span::new(start, end), false));
                start = end;
                pods = 0;
            }
        }
        if start < region.end {
            spans.push((Span::new(start, region.end), true));
        }
        spans
    }

    fn write(
        &self,
        facts: &Facts,
        lifetimes: &Lifetimes,
        span: Span,
        has_room: bool,
        store: &dyn SegmentStore,
    ) -> Result<SegmentHeader, SegmentError> {
        let selection = lifetimes.select(span, &HashSet::default());
        let nodes = facts.extract(&selection.nodes).encode();
        let pods = facts.extract(&selection.pods).encode();
        let mut hasher = Xxh3::new();
        hasher
            .update(format!("{SEGMENT_FORMAT} {} {span:?} {}", self.name, nodes.len()).as_bytes());
        hasher.update(&nodes);
        hasher.update(&pods);
        let id = SegmentId(hasher.digest128());
        store.write(id, SegmentPart::Nodes, &nodes)?;
        store.write(id, SegmentPart::Pods, &pods)?;
        Ok(SegmentHeader {
            id,
            span,
            coverage: coverage_in(facts, span),
            unknown_namespaces: selection.unknown_namespaces,
            peak_gpus: selection.peak_gpus,
            has_room,
        })
    }

    /// All that is needed to go on from here, beside the stored segments.
    pub fn checkpoint(&self) -> Vec<u8> {
        assert!(self.changed_since.is_none(), "a history is sealed before it is stored");
        let head = self.head.extract(&self.head.select_all()).encode();
        [postcard::to_stdvec(&(self.start, &self.segments)).expect("memory takes any bytes"), head]
            .concat()
    }

    pub fn from_checkpoint(
        name: &str,
        pods_per_segment: usize,
        bytes: &[u8],
    ) -> Result<ClusterHistory, SegmentError> {
        let ((start, segments), encoded) =
            postcard::take_from_bytes(bytes).or(Err(SegmentError::Damaged))?;
        let mut head = Facts::history();
        head.add_extract(FactsExtract::decode(encoded).or(Err(SegmentError::Damaged))?, &|_| true);
        Ok(ClusterHistory {
            start,
            segments,
            head: Arc::new(head),
            ..ClusterHistory::new(name, pods_per_segment)
        })
    }
}

/// What each source observed of a span.
pub(super) fn coverage_in(facts: &Facts, span: Span) -> Vec<(BatchSource, Span)> {
    let mut coverage = Vec::new();
    for source in BatchSource::ALL {
        let of_source = facts.coverage().filter(|&(_, it, _)| it == source);
        let spans = Span::union(of_source.filter_map(|(_, _, covered)| covered.overlap(span)));
        coverage.extend(spans.into_iter().map(|span| (source, span)));
    }
    coverage
}

pub(super) fn read_extract(
    store: &dyn SegmentStore,
    id: SegmentId,
    part: SegmentPart,
) -> Result<FactsExtract, SegmentError> {
    let bytes = store.read(id, part)?.ok_or(SegmentError::Damaged)?;
    FactsExtract::decode(&bytes).or(Err(SegmentError::Damaged))
}

/// Adds all the facts of a segment, if there is one.
pub(super) fn add_segment(
    facts: &mut Facts,
    id: Option<SegmentId>,
    store: &dyn SegmentStore,
) -> Result<(), SegmentError> {
    let Some(id) = id else { return Ok(()) };
    for part in [SegmentPart::Nodes, SegmentPart::Pods] {
        facts.add_extract(read_extract(store, id, part)?, &|_| true);
    }
    Ok(())
}
