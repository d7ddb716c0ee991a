//! Decides which observed copy of each namespace counts at each time.

use foldhash::HashMap;
use slicebook_model::cluster::{Facts, Observed, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::Span;

use super::timeline::Timeline;

/// Timelines of indexes into `Facts::namespaces`, by cluster and name.
pub(super) type NamespaceTimelines<'a> = HashMap<(&'a Text, Option<Symbol>), Timeline<u32>>;

pub(super) fn timelines(facts: &Facts) -> NamespaceTimelines<'_> {
    let mut by_name: HashMap<_, Vec<(Span, u32)>> = HashMap::default();
    for (copy, index) in facts.namespaces.iter().zip(0..) {
        let mut span = facts.observed_span(copy);
        // A namespace that was created again says nothing of the time before that.
        if let Some(created) = copy.object.created
            && span.contains(created)
            && facts.snapshot_hour().is_none()
        {
            span.start = created;
        }
        let name = (facts.cluster(copy.origin), facts.symbols.get(&copy.object.name));
        by_name.entry(name).or_default().push((span, index));
    }
    by_name.into_iter().map(|(name, copies)| (name, timeline(facts, copies))).collect()
}

fn timeline(facts: &Facts, mut copies: Vec<(Span, u32)>) -> Timeline<u32> {
    copies.sort_by_key(|&(_, index)| {
        let Observed { origin, during, object } = &facts.namespaces[index as usize];
        (facts.source(*origin), during.start, object.created, object.resource_version, object)
    });
    let labels = |index: u32| &facts.namespaces[index as usize].object.labels;
    Timeline::of(&copies, |a, b| labels(a) == labels(b))
}
