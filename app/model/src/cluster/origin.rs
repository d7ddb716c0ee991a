//! Tracks which source saw each cluster, and for what periods.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::batch::{BatchSource, WatchPosition};
use crate::text::Text;
use crate::time::Span;

/// A handle for the cluster, source and period in which some objects were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin(u32);

/// What an [`Origin`] stands for.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct OriginDetails {
    pub cluster: Text,
    pub source: BatchSource,
    pub covered: Span,
    pub format: u32,
}

/// An origin in a form that other facts can take over.
#[derive(Serialize, Deserialize)]
pub(super) struct PortableOrigin {
    /// For a watch, the period is that of its chain, even if that does not count yet.
    pub details: OriginDetails,
    pub position: Option<WatchPosition>,
    pub has_pods: bool,
}

/// Consecutive batches of a watch. It has several origins if they arrived out of order.
#[derive(Clone)]
struct WatchChain {
    position: WatchPosition,
    period: Span,
    origins: Vec<Origin>,
}

/// Every origin of some facts.
#[derive(Clone, Default)]
pub(super) struct Origins {
    /// Indexed by [`Origin`].
    details: Vec<OriginDetails>,
    standalone: HashMap<OriginDetails, Origin>,
    /// By cluster and [`WatchPosition::run`].
    chains: HashMap<(Text, u64), Vec<WatchChain>>,
    chain_periods: HashMap<Origin, Span>,
    /// Those that listed any pod, whether or not these facts still have it.
    pub with_pods: HashSet<Origin>,
}

fn new_origin(known: &mut Vec<OriginDetails>, details: OriginDetails) -> Origin {
    known.push(details);
    Origin(known.len() as u32 - 1)
}

impl Origins {
    #[inline]
    pub fn details(&self, origin: Origin) -> &OriginDetails {
        &self.details[origin.0 as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = Origin> + use<> {
        (0..self.details.len() as u32).map(Origin)
    }

    /// The position of each origin that is a part of a watch.
    pub fn watch_positions(&self) -> HashMap<Origin, WatchPosition> {
        let mut chains = HashMap::default();
        for chain in self.chains.values().flatten() {
            for &origin in &chain.origins {
                chains.insert(origin, chain.position);
            }
        }
        chains
    }

    /// The period of an origin's batches, even if they are of a chain that does not count yet.
    pub fn chain_period(&self, origin: Origin) -> Option<Span> {
        self.chain_periods.get(&origin).copied()
    }

    pub fn add_portable(&mut self, portable: PortableOrigin) -> Origin {
        let origin = match portable.position {
            Some(position) => self.add_to_watch(portable.details, position),
            None => self.add_standalone(portable.details),
        };
        if portable.has_pods {
            self.with_pods.insert(origin);
        }
        origin
    }

    /// The origin of a batch that is not a part of a watch.
    pub fn add_standalone(&mut self, details: OriginDetails) -> Origin {
        let entry = self.standalone.entry(details.clone());
        *entry.or_insert_with(|| new_origin(&mut self.details, details))
    }

    /// The origin of a watch's batch. It extends the period of the objects that came before it.
    pub fn add_to_watch(&mut self, details: OriginDetails, position: WatchPosition) -> Origin {
        let chains = self.chains.entry((details.cluster.clone(), position.run)).or_default();
        let mut chain = WatchChain { position, period: details.covered, origins: Vec::new() };
        chains.retain_mut(|other| !chain.try_absorb(other));
        if chain.origins.is_empty() {
            chain.origins.push(new_origin(&mut self.details, details));
        }
        // A chain covers no time until one of its batches has listed every object.
        let end =
            if chain.position.lists_everything { chain.period.end } else { chain.period.start };
        for origin in &chain.origins {
            self.details[origin.0 as usize].covered = Span::new(chain.period.start, end);
            self.chain_periods.insert(*origin, chain.period);
        }
        let origin = chain.origins[0];
        chains.push(chain);
        origin
    }
}

impl WatchChain {
    /// Takes over the origins of `other`, unless a batch is missing between the two.
    fn try_absorb(&mut self, other: &mut WatchChain) -> bool {
        let Some(position) = self.position.joined(other.position) else {
            return false;
        };
        self.position = position;
        self.period = self.period.hull(other.period);
        self.origins.append(&mut other.origins);
        true
    }
}
