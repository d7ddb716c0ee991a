//! The GPUs that a finding is about. They hold no money, so that they follow every change of prices.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};

/// A finding can outlast any number of nodes. The hours of those beyond this are priced like the others'.
const NODES_KEPT_MAX: usize = 2000;

/// Some of one node's GPUs for some time. This is also the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AffectedGpus {
    pub node: Text,
    pub span: Span,
    /// The mean over `span`.
    pub gpus: f64,
}

impl AffectedGpus {
    pub fn gpu_hours(&self) -> f64 {
        self.gpus * self.span.seconds() as f64 / HOUR as f64
    }

    /// The part of it from `time` on.
    pub(super) fn since(&self, time: Timestamp) -> Option<AffectedGpus> {
        let span = self.span.overlap(Span::new(time, self.span.end))?;
        Some(AffectedGpus { span, ..self.clone() })
    }
}

/// Adds to `stakes`, which keep one entry for each node.
pub(super) fn accrue(stakes: &mut Vec<AffectedGpus>, more: Vec<AffectedGpus>) {
    let mut places: HashMap<Text, usize> =
        stakes.iter().map(|stake| stake.node.clone()).zip(0..).collect();
    for stake in more {
        let place = *places.entry(stake.node.clone()).or_insert(stakes.len());
        let Some(known) = stakes.get_mut(place) else {
            stakes.push(stake);
            continue;
        };
        let gpu_hours = known.gpu_hours() + stake.gpu_hours();
        known.span = known.span.hull(stake.span);
        known.gpus = gpu_hours * HOUR as f64 / known.span.seconds() as f64;
    }
    if stakes.len() > NODES_KEPT_MAX {
        stakes.sort_by(|a, b| b.gpu_hours().total_cmp(&a.gpu_hours()));
        stakes.truncate(NODES_KEPT_MAX);
    }
}
