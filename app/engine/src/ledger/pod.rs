//! Each pod's life, from all the copies of it, and the node that it belongs to.

use std::cmp::Ordering;
use std::ops::Range;

use foldhash::HashMap;

use super::node::NodeLife;
use super::timeline::Timeline;
use crate::cluster::{Ending, Facts, PodCopy, Symbol};
use crate::note::{Flag, Problem};
use crate::share::wants_gpu;
use crate::text::Text;
use crate::time::Span;

pub struct PodLife {
    pub span: Span,
    /// The place in [`Facts::pods`] of the copy that says how it ended.
    pub last: u32,
    /// Set where there are several copies, as few pods have.
    pub versions: Option<Box<Timeline<u32>>>,
}

/// The pods of each of `nodes`, in order of start, and flags for GPU pods whose node is missing.
pub fn by_node(facts: &Facts, nodes: &[NodeLife]) -> (Vec<Vec<PodLife>>, Vec<Flag>) {
    let mut by_name: HashMap<(&Text, Option<Symbol>), Range<usize>> = HashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        by_name.entry((node.cluster, facts.symbols.get(node.name))).or_insert(index..index).end = index + 1;
    }
    let mut identities: Vec<(u128, u32)> = facts.pods.iter().zip(0..).map(|(pod, copy)| (pod.identity, copy)).collect();
    identities.sort_unstable();

    let mut pods: Vec<Vec<PodLife>> = nodes.iter().map(|_| Vec::new()).collect();
    let mut missing: HashMap<Symbol, Vec<Span>> = HashMap::default();
    for mut life in identities.chunk_by(|a, b| a.0 == b.0).filter_map(|copies| life(facts, copies)) {
        let pod = &facts.pods[life.last as usize];
        let namesakes = by_name.get(&(facts.cluster(pod.origin), Some(pod.node))).cloned().unwrap_or_default();
        // Clocks differ a little, so a pod bound just before its node's creation is still that node's.
        let alive_or_next = namesakes.into_iter().find(|&index| life.span.start < nodes[index].span.end);
        match alive_or_next.and_then(|index| Some((index, life.span.overlap(nodes[index].span)?))) {
            Some((index, span)) => {
                life.span = span;
                pods[index].push(life);
            }
            None if wants_gpu(&facts.demands[pod.demand as usize]) => {
                missing.entry(pod.node).or_default().push(life.span)
            }
            None => {}
        }
    }
    pods.iter_mut().for_each(|pods| pods.sort_by_key(|life| life.span.start));
    let flags = missing.into_iter().flat_map(|(node, spans)| {
        Span::union(spans).into_iter().map(move |span| Flag {
            problem: Problem::MissingNodes,
            subject: facts.text(node).into(),
            span,
        })
    });
    (pods, flags.collect())
}

/// `None` for a pod that held nothing in the time that the facts tell of.
fn life(facts: &Facts, copies: &[(u128, u32)]) -> Option<PodLife> {
    let pod = |copy: u32| &facts.pods[copy as usize];
    let (mut last, mut versions) = (copies[0].1, None);
    let mut seen = facts.covered(pod(last).origin);
    if copies.len() > 1 {
        let mut ranked: Vec<(Span, u32)> =
            copies.iter().map(|&(_, copy)| (facts.covered(pod(copy).origin), copy)).collect();
        ranked.sort_by(|a, b| rank(facts, pod(a.1), pod(b.1)));
        seen = ranked.iter().fold(seen, |hull, &(span, _)| hull.hull(span));
        last = ranked[ranked.len() - 1].1;
        let content = |copy| (facts.labels(pod(copy)), pod(copy).demand, pod(copy).workload);
        versions = Some(Box::new(Timeline::of(&ranked, |a, b| content(a) == content(b))));
    }
    let span = match (facts.snapshot_hour(), pod(last).ending) {
        (Some(_), Ending::Finished(_)) => return None,
        // A pod that kubectl lists still exists, whatever its deletionTimestamp says.
        (Some(hour), _) => hour,
        (None, ending) => Span::new(pod(last).bound.unwrap_or(seen.start), ending.time().unwrap_or(seen.end)),
    };
    (span.seconds() > 0).then_some(PodLife { span, last, versions })
}

/// One that has ended wins, then the higher `resourceVersion`. Content breaks ties, so that order never does.
fn rank(facts: &Facts, a: &PodCopy, b: &PodCopy) -> Ordering {
    let age = |pod: &PodCopy| (pod.ending.time().is_some(), pod.resource_version, pod.ending, pod.bound);
    let content = |pod: &PodCopy| {
        let labels = facts.labels(pod).iter().flat_map(|&(key, value)| [key, value]);
        let symbols = [pod.name, pod.namespace, pod.node, pod.workload]
            .into_iter()
            .chain(labels)
            .chain(pod.claims.iter().copied());
        (symbols.map(|symbol| facts.text(symbol)).collect::<Vec<_>>(), &facts.demands[pod.demand as usize])
    };
    age(a).cmp(&age(b)).then_with(|| content(a).cmp(&content(b)))
}
