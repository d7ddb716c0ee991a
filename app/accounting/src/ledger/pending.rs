//! Unmet demand: the time for which GPU pods were pending, without a node.

use std::collections::BTreeMap;

use slicebook_model::cluster::Facts;
use slicebook_model::time::Span;

/// A GPU pod's wait for a node.
pub struct PendingPod {
    /// From its creation until it was bound, went, or was last seen.
    pub span: Span,
    /// The index of its latest copy in `Facts::pending_pods`.
    pub waiting_index: usize,
}

pub(super) fn pending_pods(facts: &Facts) -> Vec<PendingPod> {
    let mut copies_by_identity: BTreeMap<u128, Vec<usize>> = BTreeMap::new();
    for (index, copy) in facts.pending_pods.iter().enumerate() {
        let identity = facts.identity(copy.origin, &copy.object.meta);
        copies_by_identity.entry(identity).or_default().push(index);
    }
    let mut pending: BTreeMap<u128, PendingPod> = copies_by_identity
        .into_iter()
        .filter_map(|(identity, copies)| Some((identity, merge(facts, &copies)?)))
        .collect();
    if pending.is_empty() {
        return Vec::new();
    }
    for pod in facts.pods.iter() {
        if let Some(wait) = pending.get_mut(&pod.identity)
            && let Some(bound) = pod.bound()
        {
            wait.span.end = bound;
        }
    }
    pending.into_values().filter(|wait| wait.span.seconds() > 0).collect()
}

/// The wait that one pod's pending copies show, as if it was never bound.
fn merge(facts: &Facts, copies: &[usize]) -> Option<PendingPod> {
    let pod = |index: usize| &facts.pending_pods[index].object;
    let spans = copies.iter().map(|&index| facts.observed_span(&facts.pending_pods[index]));
    let seen = spans.reduce(Span::hull)?;
    let latest = *copies
        .iter()
        .max_by_key(|&&index| (pod(index).meta.resource_version, &pod(index).meta))?;
    let ends = copies.iter().filter_map(|&index| {
        let finished = pod(index).finish.as_ref().and_then(|finish| finish.time());
        finished.or(pod(index).meta.removed_at())
    });
    let start = pod(latest).meta.created.unwrap_or(seen.start);
    let end = ends.min().unwrap_or(seen.end);
    Some(PendingPod { span: Span::new(start, end), waiting_index: latest })
}
