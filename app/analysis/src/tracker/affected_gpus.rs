//! The GPUs that a finding is about. They carry no cost, so they follow every change of prices.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};

/// A finding can outlast any number of nodes. The hours of dropped nodes are priced like the rest.
const NODES_KEPT_MAX: usize = 2000;

/// Some of one node's GPUs for some time. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AffectedGpus {
    pub node: Text,
    pub span: Span,
    /// The mean number over `span`.
    pub gpus: f64,
}

impl AffectedGpus {
    pub fn gpu_hours(&self) -> f64 {
        self.gpus * self.span.seconds() as f64 / HOUR as f64
    }

    /// The part from `time` on.
    pub(super) fn since(&self, time: Timestamp) -> Option<AffectedGpus> {
        let span = self.span.overlap(Span::new(time, self.span.end))?;
        Some(AffectedGpus { span, ..self.clone() })
    }

    /// Widens the span to cover both, and keeps the sum of their GPU-hours.
    fn merge(&mut self, other: &AffectedGpus) {
        let gpu_hours = self.gpu_hours() + other.gpu_hours();
        self.span = self.span.hull(other.span);
        self.gpus = gpu_hours * HOUR as f64 / self.span.seconds() as f64;
    }
}

/// Adds to `totals`, which keep one entry for each node.
pub(super) fn accumulate(totals: &mut Vec<AffectedGpus>, additions: Vec<AffectedGpus>) {
    let mut index_by_node: HashMap<Text, usize> =
        totals.iter().enumerate().map(|(index, total)| (total.node.clone(), index)).collect();
    for addition in additions {
        if let Some(&index) = index_by_node.get(&addition.node) {
            totals[index].merge(&addition);
        } else {
            index_by_node.insert(addition.node.clone(), totals.len());
            totals.push(addition);
        }
    }
    if totals.len() > NODES_KEPT_MAX {
        totals.sort_by(|a, b| b.gpu_hours().total_cmp(&a.gpu_hours()));
        totals.truncate(NODES_KEPT_MAX);
    }
}
