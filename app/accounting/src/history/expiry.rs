//! Cuts the expired time off stored batches, and keeps of them what later times still need.

use foldhash::HashSet;
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, Facts, Origin};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use crate::ledger::sealing::{Lifetimes, identities};

/// The objects of one cluster that outlast its expired time.
pub struct Survivors {
    /// Where the expired time ends.
    cutoff: Timestamp,
    identities: HashSet<u128>,
    node_names: HashSet<Text>,
    /// Empty but for the cluster's name, which is a part of each identity.
    namer: (Facts, Origin),
}

impl Survivors {
    /// `facts` are those of the segment that begins at `cutoff`.
    pub(super) fn new(cluster: &str, facts: &Facts, cutoff: Timestamp) -> Survivors {
        let selection =
            Lifetimes::new(facts).select(Span::new(cutoff, Span::ALWAYS.end), &HashSet::default());
        let mut living = Facts::history();
        for part in [selection.nodes, selection.pods] {
            living.add_extract(facts.extract(&part), &|_| true);
        }
        let mut identities = identities(&living);
        identities
            .extend(living.claims.iter().map(|it| living.identity(it.origin, &it.object.meta)));
        identities
            .extend(living.namespaces.iter().map(|it| living.identity(it.origin, &it.object)));
        let mut empty = Facts::history();
        let origin = empty.origin(cluster, Span::ALWAYS).expect("its name has been stored");
        Survivors {
            cutoff,
            identities,
            node_names: living.nodes.iter().map(|it| it.object.meta.name.clone()).collect(),
            namer: (empty, origin),
        }
    }

    /// What is left of a batch, if anything is. `runs` are the watches that went on at the cutoff:
    /// even their empty batches stay, or their chains would break.
    pub fn trim(&self, mut batch: Batch, runs: &[u64]) -> Option<Batch> {
        // A node's collector says since when it has had its GPUs, and covers no time.
        if batch.source != BatchSource::Node {
            let goes_on = batch.watch_position.is_some_and(|position| runs.contains(&position.run));
            if batch.covered.end <= self.cutoff && !goes_on {
                return None;
            }
            batch.covered = batch.covered.clamped(Span::new(self.cutoff, Span::ALWAYS.end));
        }
        batch.objects.retain_mut(|object| self.survives(object));
        batch
            .observations
            .retain_mut(|it| it.during.start >= self.cutoff || self.survives(&mut it.object));
        (batch.source != BatchSource::Node || !batch.observations.is_empty()).then_some(batch)
    }

    fn survives(&self, object: &mut ClusterObject) -> bool {
        let (facts, origin) = &self.namer;
        match object {
            ClusterObject::Inventory(inventory) => self.node_names.contains(&inventory.node),

            other => {
                let has_later_time = other.times().any(|time| time >= self.cutoff);
                has_later_time
                    || other.meta_mut().is_some_and(|meta| {
                        self.identities.contains(&facts.identity(*origin, meta))
                    })
            }
        }
    }
}
