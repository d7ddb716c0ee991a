//! The rollups of all nodes, as they are kept in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DayNumber, Rollup};
use crate::text::Text;
use crate::time::{DAY, Span};

/// The rollups of one node, no two of which overlap.
#[derive(Clone, Default)]
pub struct NodeRollups {
    pub days: BTreeMap<DayNumber, Arc<Rollup>>,
    /// What has not yet been filed under its day.
    pub latest: Arc<Rollup>,
}

impl NodeRollups {
    /// The rollups that can have buckets in `window`, the oldest first.
    pub fn during(&self, window: Span) -> impl DoubleEndedIterator<Item = &Rollup> {
        let days = self.days.range(window.start / DAY..=window.end.max(window.start) / DAY);
        days.map(|(_, rollup)| &**rollup).chain([&*self.latest])
    }
}

/// All rollups, by cluster and node. A cluster's inference servers are under the empty node name.
#[derive(Clone, Default)]
pub struct Measurements(pub BTreeMap<(Text, Text), Arc<NodeRollups>>);

impl Measurements {
    pub fn node(&self, cluster: &Text, node: &str) -> Option<&NodeRollups> {
        self.0.get(&(cluster.clone(), node.into())).map(|rollups| &**rollups)
    }

    /// Adds the node if it is new.
    pub fn node_mut(&mut self, cluster: &str, node: &str) -> &mut NodeRollups {
        Arc::make_mut(self.0.entry((cluster.into(), node.into())).or_default())
    }

    /// Where `rollup` overlaps what is there already, it replaces that.
    pub fn add(&mut self, cluster: &str, node: &str, rollup: Rollup) {
        let days = &mut self.node_mut(cluster, node).days;
        for (day, added) in rollup.by_day() {
            let existing = days.remove(&day).map(Arc::unwrap_or_clone);
            days.insert(day, Arc::new(Rollup::merged([added].into_iter().chain(existing))));
        }
    }

    /// Drops the days before `first_kept`, and the nodes that have nothing left.
    pub fn forget_before(&mut self, first_kept: DayNumber) {
        for rollups in self.0.values_mut() {
            // Checked first, so that a node without old days is not copied.
            if rollups.days.range(..first_kept).next().is_some() {
                Arc::make_mut(rollups).days.retain(|&day, _| day >= first_kept);
            }
        }
        self.0.retain(|_, rollups| !rollups.days.is_empty() || rollups.latest.hull().is_some());
    }
}
