//! Merges all observed copies of each pod into one life, and finds the node that it belongs to.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use slicebook_model::cluster::{BatchSource, CompactPod, EndPrecision, Facts, PodEnding, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::{MINUTE, Seconds, Span, Timestamp};

use super::node::{NodeLife, continues_after};
use super::timeline::Timeline;
use crate::note::{DataProblem, ProblemOccurrence};

/// Kubernetes deletes the pods of a node that has been gone for about a minute, and leaves them if
/// it is back by then.
const NODE_RETURNS_WITHIN: Seconds = 2 * MINUTE;

/// One pod from its binding to its end.
#[derive(Clone)]
pub(super) struct PodLife {
    pub span: Span,
    /// The index in `Facts::pods` of the copy that says how it ended.
    pub last_copy: u32,
    /// Which copy counts when. Set only where the copies differ, as those of few pods do.
    pub versions: Option<Box<Timeline<u32>>>,
    /// It went while the watch was down, and ends when it was last seen.
    pub has_estimated_end: bool,
    /// Indexed by data source.
    pub seen_by: [bool; BatchSource::ALL.len()],
}

/// The pods of each of `nodes` in order of start, and problems for GPU pods whose node is missing.
pub(super) fn by_node(
    facts: &Facts,
    nodes: &[NodeLife],
) -> (Vec<Vec<PodLife>>, Vec<ProblemOccurrence>) {
    let mut nodes_by_name: HashMap<(&Text, Option<Symbol>), Range<usize>> = HashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        let name = (node.cluster, facts.symbols.get(node.name));
        nodes_by_name.entry(name).or_insert(index..index).end = index + 1;
    }

    let mut pods_by_node: Vec<Vec<PodLife>> = vec![Vec::new(); nodes.len()];
    let mut missing_nodes: HashMap<Symbol, Vec<Span>> = HashMap::default();
    for life in RepeatedCopies::find(facts).lives(facts) {
        let pod = pod_at(facts, life.last_copy);
        let name = (facts.cluster(pod.origin), Some(pod.node));
        let hosts = hosts(&life, nodes, nodes_by_name.get(&name).cloned().unwrap_or_default());
        if hosts.is_empty() && facts.demands[pod.demand as usize].wants_accelerator {
            // A watch also lists pods that ended long before it, on nodes that have gone.
            let relevant = match facts.source(pod.origin) {
                BatchSource::Files => Span::ALWAYS,
                _ => facts.covered(pod.origin),
            };
            missing_nodes.entry(pod.node).or_default().extend(life.span.overlap(relevant));
        }
        for index in hosts {
            add_time_on_node(&mut pods_by_node[index], &life, &nodes[index]);
        }
    }
    let identity = |life: &PodLife| pod_at(facts, life.last_copy).identity;
    for pods in &mut pods_by_node {
        pods.sort_unstable_by(|a, b| {
            a.span.start.cmp(&b.span.start).then_with(|| identity(a).cmp(&identity(b)))
        });
    }

    let mut problems = Vec::new();
    for (node, spans) in missing_nodes {
        for span in Span::union(spans) {
            let subject = facts.text(node).into();
            problems.push(ProblemOccurrence { problem: DataProblem::MissingNodes, subject, span });
        }
    }
    (pods_by_node, problems)
}

pub(super) fn pod_at(facts: &Facts, index: u32) -> &CompactPod {
    &facts.pods[index as usize]
}

fn has_ended(pod: &CompactPod) -> bool {
    pod.ending().time().is_some()
}

/// Those of `same_name`, the lives of its node's name, that a pod was on. It outlives a node that
/// is deleted and registers again.
fn hosts(life: &PodLife, nodes: &[NodeLife], same_name: Range<usize>) -> Range<usize> {
    // Clocks differ a little, so a pod bound just before its node's creation is still that node's.
    let first = same_name.clone().find(|&index| life.span.start < nodes[index].span.end);
    let first = first.unwrap_or(same_name.end);
    // Files need not show a pod's end, but the other sources see whether it is still there.
    let is_followed =
        life.seen_by[BatchSource::Watch as usize] || life.seen_by[BatchSource::Prometheus as usize];
    let mut end = first;
    while end < same_name.end && life.span.overlap(nodes[end].span).is_some() {
        if end > first && !is_followed {
            let node_absence = nodes[end].span.start - nodes[end - 1].span.end;
            if node_absence > NODE_RETURNS_WITHIN {
                break;
            }
        }
        end += 1;
    }
    first..end
}

/// Adds the parts of a pod's life in which it was on `node`.
fn add_time_on_node(pods: &mut Vec<PodLife>, life: &PodLife, node: &NodeLife) {
    let span = life.span.clamped(node.span);
    let has_estimated_end = life.has_estimated_end
        && continues_after(&node.authoritative[BatchSource::Watch as usize], span.end);
    let part = |part: Span| PodLife {
        span: part,
        has_estimated_end: has_estimated_end && part.end == life.span.end,
        ..life.clone()
    };
    // Where the source that counts for this node did not see the pod, it was not there.
    let mut remaining: Option<Vec<Span>> = None;
    for (authoritative, saw_pod) in node.authoritative.iter().zip(life.seen_by) {
        if !saw_pod && !authoritative.is_empty() {
            let parts = remaining.unwrap_or_else(|| vec![span]);
            remaining = Some(parts.iter().flat_map(|part| part.minus(authoritative)).collect());
        }
    }
    match remaining {
        Some(parts) => pods.extend(parts.into_iter().map(part)),
        None => pods.push(part(span)),
    }
}

/// The copies that may not be the only one of their pod.
struct RepeatedCopies {
    /// For each of `Facts::pods`.
    is_repeated: Vec<bool>,
    /// Indexes into `Facts::pods`, sorted by the pods' identities.
    by_identity: Vec<u32>,
}

impl RepeatedCopies {
    fn find(facts: &Facts) -> RepeatedCopies {
        // A key is 32 bits of hash above 32 bits of index. Whole identities would take four times
        // the memory, so they are compared only among copies of one hash.
        let hasher = FixedState::default();
        let mut keys = Vec::with_capacity(facts.pods.next_index());
        for (pod, index) in facts.pods.iter().zip(0_u64..) {
            keys.push(hasher.hash_one(pod.identity) << 32 | index);
        }
        keys.sort_unstable();

        let mut is_repeated = vec![false; keys.len()];
        let mut repeated: Vec<(u128, u32)> = Vec::new();
        for same_hash in keys.chunk_by(|a, b| a >> 32 == b >> 32).filter(|keys| keys.len() > 1) {
            for &key in same_hash {
                let index = key as u32;
                is_repeated[index as usize] = true;
                repeated.push((pod_at(facts, index).identity, index));
            }
        }
        repeated.sort_unstable();
        let by_identity = repeated.iter().map(|&(_, index)| index).collect();
        RepeatedCopies { is_repeated, by_identity }
    }

    /// The life of every pod. Those with one copy come in the order of memory, which is several
    /// times as fast as that of identities.
    fn lives(&self, facts: &Facts) -> impl Iterator<Item = PodLife> {
        let single = (0..)
            .zip(&self.is_repeated)
            .filter(|&(_, is_repeated)| !is_repeated)
            .filter_map(|(index, _)| life(facts, &[index]));
        let repeated = self
            .by_identity
            .chunk_by(|&a, &b| pod_at(facts, a).identity == pod_at(facts, b).identity)
            .filter_map(|copies| life(facts, copies));
        single.chain(repeated)
    }
}

/// What all copies of one pod say together.
struct MergedCopies {
    /// From the first to the last time that it was seen.
    seen: Span,
    last_copy: u32,
    versions: Option<Box<Timeline<u32>>>,
    /// For a pod that finished at an unknown time, the last time that it was seen running.
    last_running: Option<Timestamp>,
}

/// `None` for a pod that had no allocation in the time that the facts cover.
pub(super) fn life(facts: &Facts, copies: &[u32]) -> Option<PodLife> {
    let MergedCopies { seen, last_copy, versions, last_running } = match *copies {
        [only] => MergedCopies {
            seen: observed_span(facts, only),
            last_copy: only,
            versions: None,
            last_running: None,
        },
        _ => merge(facts, copies),
    };
    let last = pod_at(facts, last_copy);
    let span = match (facts.snapshot_hour(), last.ending()) {
        (Some(_), PodEnding::Finished(_)) => return None,
        // A pod that kubectl lists still exists, whatever its deletionTimestamp says.
        (Some(hour), _) => hour,
        (None, ending) => {
            let end = ending.time().max(last_running).unwrap_or(seen.end);
            Span::new(last.bound().unwrap_or(seen.start), end)
        }
    };
    if span.seconds() <= 0 {
        return None;
    }
    let mut seen_by = [false; BatchSource::ALL.len()];
    for &copy in copies {
        seen_by[facts.source(pod_at(facts, copy).origin) as usize] = true;
    }
    let has_estimated_end =
        seen_by[BatchSource::Watch as usize] && (!has_ended(last) || last_running.is_some());
    Some(PodLife { span, last_copy, versions, has_estimated_end, seen_by })
}

pub(super) fn observed_span(facts: &Facts, copy: u32) -> Span {
    let pod = pod_at(facts, copy);
    pod.during().clamped(facts.covered(pod.origin))
}

fn merge(facts: &Facts, copies: &[u32]) -> MergedCopies {
    let mut ranked: Vec<(Span, u32)> =
        copies.iter().map(|&copy| (observed_span(facts, copy), copy)).collect();
    let seen = ranked.iter().fold(ranked[0].0, |hull, &(span, _)| hull.hull(span));
    ranked.sort_by(|&(_, a), &(_, b)| compare_trust(facts, pod_at(facts, a), pod_at(facts, b)));

    let last_copy = copy_with_best_ending(facts, &ranked);
    let last = pod_at(facts, last_copy);
    let mut merged = MergedCopies { seen, last_copy, versions: None, last_running: None };
    if last.precision == EndPrecision::Untimed {
        merged.last_running = seen_running_until(facts, &ranked);
    }
    if ranked.iter().any(|&(_, copy)| !has_same_content(facts, pod_at(facts, copy), last)) {
        let timeline = Timeline::of(&ranked, |a, b| {
            let [a, b] = [a, b].map(|copy| pod_at(facts, copy));
            has_same_content(facts, a, b) && a.stall == b.stall
        });
        merged.versions = Some(Box::new(timeline));
    }
    merged
}

pub(super) fn has_same_content(facts: &Facts, a: &CompactPod, b: &CompactPod) -> bool {
    facts.labels(a) == facts.labels(b) && a.demand == b.demand && a.workload == b.workload
}

/// The copy that is believed about how a pod ended. `ranked` has the most trusted last.
fn copy_with_best_ending(facts: &Facts, ranked: &[(Span, u32)]) -> u32 {
    let mut copies = ranked.iter().map(|&(_, copy)| copy);
    let ended = copies.clone().rfind(|&copy| has_ended(pod_at(facts, copy)));
    let most_trusted = ended.unwrap_or(ranked[ranked.len() - 1].1);
    let trusted = pod_at(facts, most_trusted);
    if trusted.precision == EndPrecision::Exact {
        return most_trusted;
    }
    // The watch that saw it finish knows better than one that only found it finished.
    let exactly_timed = copies.rfind(|&copy| {
        let pod = pod_at(facts, copy);
        let is_as_trusted = facts.source(pod.origin) >= facts.source(trusted.origin);
        matches!(pod.ending(), PodEnding::Finished(_))
            && pod.precision == EndPrecision::Exact
            && (is_as_trusted || trusted.precision == EndPrecision::Untimed)
    });
    exactly_timed.unwrap_or(most_trusted)
}

/// The end of the last period in which a pod was seen running, before it was first seen finished.
fn seen_running_until(facts: &Facts, copies: &[(Span, u32)]) -> Option<Timestamp> {
    let ended = copies.iter().filter(|&&(_, copy)| has_ended(pod_at(facts, copy)));
    let first_seen_finished = ended.map(|(seen, _)| seen.start).min()?;
    copies
        .iter()
        .filter(|&&(seen, copy)| !has_ended(pod_at(facts, copy)) && seen.seconds() > 0)
        .map(|(seen, _)| seen.end)
        .filter(|&end| end <= first_seen_finished)
        .max()
}

/// The better source wins, then a copy that has ended, then the later one. Content breaks ties, so
/// that the order of arrival never does.
fn compare_trust(facts: &Facts, a: &CompactPod, b: &CompactPod) -> Ordering {
    let by_trust = trust_key(facts, a).cmp(&trust_key(facts, b));
    by_trust.then_with(|| content_key(facts, a).cmp(&content_key(facts, b)))
}

fn trust_key(facts: &Facts, pod: &CompactPod) -> impl Ord {
    (
        facts.source(pod.origin),
        has_ended(pod),
        pod.during().start,
        pod.resource_version,
        facts.format(pod.origin),
        pod.ending(),
        pod.bound(),
        pod.gone(),
        pod.stall,
    )
}

/// Made of texts, since the numbers of symbols depend on the order of arrival.
fn content_key<'a>(facts: &'a Facts, pod: &'a CompactPod) -> impl Ord + 'a {
    let labels = facts.labels(pod).iter().flat_map(|&(key, value)| [key, value]);
    let texts: Vec<&str> = [pod.name, pod.namespace, pod.node, pod.workload]
        .into_iter()
        .chain(labels)
        .chain(facts.claim_names(pod).iter().copied())
        .map(|symbol| facts.text(symbol))
        .collect();
    (texts, &facts.demands[pod.demand as usize])
}
