//! Unmet demand: the time for which GPU pods had no node.

use std::collections::BTreeMap;

use slicebook_model::cluster::Facts;
use slicebook_model::time::Span;

pub struct PendingPod {
    pub span: Span,
    /// The place of its latest copy in [`Facts::waiting`].
    pub waiting_index: usize,
}

/// Each ends when its pod was bound, went, or was last seen.
pub fn pending_pods(facts: &Facts) -> Vec<PendingPod> {
    let mut copies: BTreeMap<u128, Vec<usize>> = BTreeMap::new();
    for (copy, seen) in facts.pending_pods.iter().enumerate() {
        copies.entry(facts.identity(seen.origin, &seen.object.meta)).or_default().push(copy);
    }
    let wait = |copies: Vec<usize>| {
        let seen = |&copy: &usize| facts.observed_span(&facts.pending_pods[copy]);
        let pod = |&copy: &usize| &facts.pending_pods[copy].object;
        let hull = copies.iter().map(seen).reduce(Span::hull)?;
        let ended = |copy| {
            pod(copy)
                .finish
                .as_ref()
                .and_then(|finish| finish.time())
                .or(pod(copy).meta.removed_at())
        };
        let copy =
            *copies.iter().max_by_key(|copy| (pod(copy).meta.resource_version, &pod(copy).meta))?;
        let end = copies.iter().filter_map(ended).min().unwrap_or(hull.end);
        Some(PendingPod {
            span: Span::new(pod(&copy).meta.created.unwrap_or(hull.start), end),
            waiting_index: copy,
        })
    };
    let mut waits: BTreeMap<u128, PendingPod> = copies
        .into_iter()
        .filter_map(|(identity, copies)| Some((identity, wait(copies)?)))
        .collect();
    if !waits.is_empty() {
        for pod in facts.pods.iter() {
            if let Some((wait, bound)) = waits.get_mut(&pod.identity).zip(pod.bound()) {
                wait.span.end = bound;
            }
        }
    }
    waits.into_values().filter(|wait| wait.span.seconds() > 0).collect()
}
