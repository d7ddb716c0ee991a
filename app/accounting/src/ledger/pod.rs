//! Each pod's life, from all the copies of it, and the node that it belongs to.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::node::{NodeLife, goes_on};
use super::timeline::Timeline;
use crate::note::{DataProblem, ProblemOccurrence};
use slicebook_model::cluster::{BatchSource, CompactPod, EndPrecision, Facts, PodEnding, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::{MINUTE, Span, Timestamp};

/// Kubernetes deletes the pods of a node that has been gone for about a minute, and leaves them if it is back by then.
const NODE_RETURNS_WITHIN: Timestamp = 2 * MINUTE;

#[derive(Clone)]
pub struct PodLife {
    pub span: Span,
    /// The place in [`Facts::pods`] of the copy that says how it ended.
    pub last: u32,
    /// Set where its copies differ, as those of few pods do.
    pub versions: Option<Box<Timeline<u32>>>,
    /// It went while the watch was away, and ends when it was last seen.
    pub has_estimated_end: bool,
    /// Whether each source saw it.
    sources: [bool; BatchSource::ALL.len()],
}

/// The pods of each of `nodes`, in order of start, and flags for GPU pods whose node is missing.
pub fn by_node(facts: &Facts, nodes: &[NodeLife]) -> (Vec<Vec<PodLife>>, Vec<ProblemOccurrence>) {
    let mut by_name: HashMap<(&Text, Option<Symbol>), Range<usize>> = HashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        by_name.entry((node.cluster, facts.symbols.get(node.name))).or_insert(index..index).end =
            index + 1;
    }
    let (is_repeated, repeated) = repeats(facts);
    // In the order of memory, which is several times as fast as that of identities.
    let single = (0..).zip(is_repeated).filter(|&(_, is_repeated)| !is_repeated);
    let single = single.filter_map(|(copy, _)| life(facts, &[(0, copy)]));

    let mut pods: Vec<Vec<PodLife>> = nodes.iter().map(|_| Vec::new()).collect();
    let mut missing: HashMap<Symbol, Vec<Span>> = HashMap::default();
    for life in
        single.chain(repeated.chunk_by(|a, b| a.0 == b.0).filter_map(|copies| life(facts, copies)))
    {
        let pod = &facts.pods[life.last as usize];
        let namesakes =
            by_name.get(&(facts.cluster(pod.origin), Some(pod.node))).cloned().unwrap_or_default();
        let hosts = hosts(&life, nodes, namesakes);
        if hosts.is_empty() && facts.demands[pod.demand as usize].wants_accelerator {
            // A watch also lists pods that ended long before it, on nodes that have gone.
            let told = if facts.source(pod.origin) == BatchSource::Files {
                Span::ALWAYS
            } else {
                facts.covered(pod.origin)
            };
            missing.entry(pod.node).or_default().extend(life.span.overlap(told));
        }
        for index in hosts {
            add_stay(&mut pods[index], &life, &nodes[index]);
        }
    }
    let identity = |life: &PodLife| facts.pods[life.last as usize].identity;
    for pods in &mut pods {
        pods.sort_unstable_by(|a, b| {
            a.span.start.cmp(&b.span.start).then_with(|| identity(a).cmp(&identity(b)))
        });
    }
    let flags = missing.into_iter().flat_map(|(node, spans)| {
        Span::union(spans).into_iter().map(move |span| ProblemOccurrence {
            problem: DataProblem::MissingNodes,
            subject: facts.text(node).into(),
            span,
        })
    });
    (pods, flags.collect())
}

/// The nodes of its node's name that a pod was on. It outlives one that is deleted and registers again.
fn hosts(life: &PodLife, nodes: &[NodeLife], namesakes: Range<usize>) -> Range<usize> {
    // Clocks differ a little, so a pod bound just before its node's creation is still that node's.
    let first = namesakes
        .clone()
        .find(|&index| life.span.start < nodes[index].span.end)
        .unwrap_or(namesakes.end);
    // Files need not show a pod's end, but the other sources see whether it is still there.
    let is_followed =
        life.sources[BatchSource::Watch as usize] || life.sources[BatchSource::Prometheus as usize];
    let is_on = |&index: &usize| {
        let has_returned =
            || nodes[index].span.start - nodes[index - 1].span.end <= NODE_RETURNS_WITHIN;
        life.span.overlap(nodes[index].span).is_some()
            && (index == first || is_followed || has_returned())
    };
    first..first + (first..namesakes.end).take_while(is_on).count()
}

fn add_stay(pods: &mut Vec<PodLife>, life: &PodLife, node: &NodeLife) {
    let span = life.span.clamped(node.span);
    let has_estimated_end =
        life.has_estimated_end && goes_on(&node.ruled[BatchSource::Watch as usize], span.end);
    let piece = |piece: Span| PodLife {
        span: piece,
        has_estimated_end: has_estimated_end && piece.end == life.span.end,
        ..life.clone()
    };
    // Where a source that counts for this node did not see the pod, it was not there.
    let mut denials = node
        .ruled
        .iter()
        .zip(life.sources)
        .filter(|(spans, saw)| !saw && !spans.is_empty())
        .peekable();
    if denials.peek().is_none() {
        return pods.push(piece(span));
    }
    let left = denials.fold(vec![span], |left, (denied, _)| {
        left.iter().flat_map(|span| span.minus(denied)).collect()
    });
    pods.extend(left.into_iter().map(piece));
}

/// Whether each copy may be one of several, and those that may, by identity.
fn repeats(facts: &Facts) -> (Vec<bool>, Vec<(u128, u32)>) {
    // Whole identities would take four times the room, so they only decide among those of one hash.
    let hasher = FixedState::default();
    let mut hashed = Vec::with_capacity(facts.pods.next_index());
    hashed.extend(
        facts
            .pods
            .iter()
            .zip(0..)
            .map(|(pod, copy): (_, u64)| hasher.hash_one(pod.identity) << 32 | copy),
    );
    hashed.sort_unstable();
    let alike =
        hashed.chunk_by(|a, b| a >> 32 == b >> 32).filter(|alike| alike.len() > 1).flatten();
    let mut repeated: Vec<(u128, u32)> =
        alike.map(|&both| (facts.pods[both as u32 as usize].identity, both as u32)).collect();
    repeated.sort_unstable();
    let mut is_repeated = vec![false; hashed.len()];
    for &(_, copy) in repeated.iter() {
        is_repeated[copy as usize] = true;
    }
    (is_repeated, repeated)
}

/// `None` for a pod that held nothing in the time that the facts tell of.
fn life(facts: &Facts, copies: &[(u128, u32)]) -> Option<PodLife> {
    let pod = |copy: u32| &facts.pods[copy as usize];
    let mut last = copies[0].1;
    let mut versions = None;
    let seen_during = |copy| pod(copy).during().clamped(facts.covered(pod(copy).origin));
    let mut seen = seen_during(last);
    let mut last_running = None;
    if copies.len() > 1 {
        let mut ranked: Vec<(Span, u32)> =
            copies.iter().map(|&(_, copy)| (seen_during(copy), copy)).collect();
        ranked.sort_by(|a, b| rank(facts, pod(a.1), pod(b.1)));
        seen = ranked.iter().fold(seen, |hull, &(span, _)| hull.hull(span));
        let ended = || {
            ranked.iter().map(|&(_, copy)| copy).filter(|&copy| pod(copy).ending().time().is_some())
        };
        last = ended().next_back().unwrap_or(ranked[ranked.len() - 1].1);
        if pod(last).precision != EndPrecision::Exact {
            // The watch that saw it finish knows better than one that only found it finished.
            let is_timed = |&copy: &u32| {
                let is_as_good = facts.source(pod(copy).origin) >= facts.source(pod(last).origin);
                matches!(pod(copy).ending(), PodEnding::Finished(_))
                    && pod(copy).precision == EndPrecision::Exact
                    && (is_as_good || pod(last).precision == EndPrecision::Untimed)
            };
            last = ended().rfind(is_timed).unwrap_or(last);
        }
        if pod(last).precision == EndPrecision::Untimed {
            last_running = seen_running_until(facts, &ranked);
        }
        let content = |copy| (facts.labels(pod(copy)), pod(copy).demand, pod(copy).workload);
        if ranked.iter().any(|&(_, copy)| content(copy) != content(last)) {
            let is_same = |a, b| content(a) == content(b) && pod(a).stall == pod(b).stall;
            versions = Some(Box::new(Timeline::of(&ranked, is_same)));
        }
    }
    let span = match (facts.snapshot_hour(), pod(last).ending()) {
        (Some(_), PodEnding::Finished(_)) => return None,
        // A pod that kubectl lists still exists, whatever its deletionTimestamp says.
        (Some(hour), _) => hour,
        (None, ending) => Span::new(
            pod(last).bound().unwrap_or(seen.start),
            ending.time().max(last_running).unwrap_or(seen.end),
        ),
    };
    let sources = BatchSource::ALL
        .map(|source| copies.iter().any(|&(_, copy)| facts.source(pod(copy).origin) == source));
    let has_estimated_end = sources[BatchSource::Watch as usize]
        && (pod(last).ending().time().is_none() || last_running.is_some());
    (span.seconds() > 0).then_some(PodLife { span, last, versions, has_estimated_end, sources })
}

/// The end of the last period in which a pod was seen running, before any in which it was seen finished.
fn seen_running_until(facts: &Facts, copies: &[(Span, u32)]) -> Option<Timestamp> {
    let has_ended = |copy: u32| facts.pods[copy as usize].ending().time().is_some();
    let found_finished =
        copies.iter().filter(|&&(_, copy)| has_ended(copy)).map(|(seen, _)| seen.start).min()?;
    let running = copies.iter().filter(|&&(seen, copy)| !has_ended(copy) && seen.seconds() > 0);
    running.map(|(seen, _)| seen.end).filter(|&end| end <= found_finished).max()
}

/// The better source wins, then one that has ended, then the later one. Content breaks ties, so that order never does.
fn rank(facts: &Facts, a: &CompactPod, b: &CompactPod) -> Ordering {
    let age = |pod: &CompactPod| {
        (
            facts.source(pod.origin),
            pod.ending().time().is_some(),
            pod.during().start,
            (pod.resource_version, facts.format(pod.origin)),
            pod.ending(),
            pod.bound(),
            (pod.gone(), pod.stall),
        )
    };
    let content = |pod: &CompactPod| {
        let labels = facts.labels(pod).iter().flat_map(|&(key, value)| [key, value]);
        let symbols = [pod.name, pod.namespace, pod.node, pod.workload]
            .into_iter()
            .chain(labels)
            .chain(facts.claim_names(pod).iter().copied());
        (
            symbols.map(|symbol| facts.text(symbol)).collect::<Vec<_>>(),
            &facts.demands[pod.demand as usize],
        )
    };
    age(a).cmp(&age(b)).then_with(|| content(a).cmp(&content(b)))
}
