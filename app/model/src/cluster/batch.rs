//! A batch: what one source saw of one cluster in one period.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use super::meta::is_default;
use super::object::ClusterObject;
use crate::text::{Text, named_enum};
use crate::time::{Span, Timestamp};

named_enum! {
    /// Where a batch came from. Where several sources know of pods, the later variant counts.
    #[derive(Default)]
    BatchSource {
        /// A node's own collector, which reports GPUs but not pods.
        Node = "node",
        Prometheus = "prometheus",
        #[default]
        Files = "files",
        Watch = "watch",
    }
}

/// The objects that one source saw in one cluster during one period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The [`Batch::FORMAT`] in which its objects were read, which says what they can lack.
    #[serde(default = "first_format")]
    pub format: u32,
    pub cluster: Text,
    /// The period for which its record of the cluster is complete.
    pub covered: Span,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: BatchSource,
    /// Set if it is a part of a watch.
    #[serde(rename = "link", default, skip_serializing_if = "is_default")]
    pub watch_position: Option<WatchPosition>,
    /// Object versions that are valid for the whole period.
    #[serde(default)]
    pub objects: Vec<ClusterObject>,
    #[serde(rename = "sightings", default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<Observation>,
}

fn first_format() -> u32 {
    1
}

/// A version of an object that is valid for a part of its batch's period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub during: Span,
    pub object: ClusterObject,
}

impl Observation {
    /// Valid from `time` until a later version is, or until its source falls silent.
    pub fn since(time: Timestamp, object: ClusterObject) -> Observation {
        Observation { during: Span::new(time, Span::ALWAYS.end), object }
    }
}

/// Which of a watch's numbered batches a batch contains.
///
/// A watch sends only what changed, so its batches count as unbroken chains. A chain is a complete
/// record of its period if one of its batches lists every object, wherever in the chain that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WatchPosition {
    /// Drawn at random whenever a watch restarts.
    pub run: u64,
    pub first: u32,
    pub last: u32,
    pub lists_everything: bool,
}

impl WatchPosition {
    /// Both as one, unless a batch is missing between them.
    pub(super) fn joined(self, other: WatchPosition) -> Option<WatchPosition> {
        let touches = self.first.max(other.first) <= self.last.min(other.last).saturating_add(1);
        if self.run != other.run || !touches {
            return None;
        }
        Some(WatchPosition {
            run: self.run,
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            lists_everything: self.lists_everything || other.lists_everything,
        })
    }
}

impl Batch {
    /// Rises when older programs could no longer read a batch correctly.
    ///
    /// Format 1 has only NVIDIA's resources and DRA devices. Format 2 has every vendor's.
    pub const FORMAT: u32 = 2;

    /// An empty batch.
    pub fn new(cluster: &str, source: BatchSource, covered: Span) -> Batch {
        Batch {
            format: Batch::FORMAT,
            cluster: cluster.trim().into(),
            covered,
            source,
            watch_position: None,
            objects: Vec::new(),
            observations: Vec::new(),
        }
    }

    /// The same facts in as few batches as possible.
    pub fn merged(mut batches: Vec<Batch>) -> Vec<Batch> {
        batches.sort_by(|a, b| a.merge_order().cmp(&b.merge_order()));
        batches.dedup_by(|later, earlier| earlier.try_absorb(later));
        batches
    }

    fn merge_order(&self) -> impl Ord {
        (&self.cluster, self.source, self.watch_position, self.covered)
    }

    /// Takes over the objects of `later` if it continues this watch, or covers the same period.
    fn try_absorb(&mut self, later: &mut Batch) -> bool {
        if self.cluster != later.cluster
            || self.source != later.source
            || self.format != later.format
        {
            return false;
        }
        match (self.watch_position, later.watch_position) {
            (Some(position), Some(later_position)) => {
                let Some(joined) = position.joined(later_position) else {
                    return false;
                };
                self.watch_position = Some(joined);
            }
            (None, None) if self.covered == later.covered => {}
            _ => return false,
        }
        self.covered = self.covered.hull(later.covered);
        self.objects.append(&mut later.objects);
        self.observations.append(&mut later.observations);
        true
    }

    pub fn all_objects(&self) -> impl Iterator<Item = &ClusterObject> {
        self.objects.iter().chain(self.observations.iter().map(|observation| &observation.object))
    }
}
