//! What one source saw of one cluster in one period. This is the stored format, as the objects are.

use serde::{Deserialize, Serialize};

use super::{ClusterObject, is_default};
use crate::text::{Text, named_enum};
use crate::time::{Span, Timestamp};

named_enum! {
    /// Where pods are known from several of these, the later one counts.
    #[derive(Default)]
    BatchSource {
        /// A node's own collector, which tells of cards but not of pods.
        Node = "node",
        Prometheus = "prometheus",
        #[default]
        Files = "files",
        Watch = "watch",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The [`Batch::FORMAT`] in which its objects were read, which says what they can lack.
    #[serde(default = "first_format")]
    pub format: u32,
    pub cluster: Text,
    /// The period for which it tells the cluster's whole story.
    pub covered: Span,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: BatchSource,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "link")]
    pub watch_position: Option<WatchPosition>,
    /// Copies that hold for all of the period.
    #[serde(default)]
    pub objects: Vec<ClusterObject>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "sightings")]
    pub observations: Vec<Observation>,
}

fn first_format() -> u32 {
    1
}

/// A copy that holds for a part of its batch's period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub during: Span,
    pub object: ClusterObject,
}

impl Observation {
    /// It holds until a later copy does, or its source falls silent.
    pub fn since(time: Timestamp, object: ClusterObject) -> Observation {
        Observation { during: Span::new(time, Span::ALWAYS.end), object }
    }
}

/// A watch sends only what changed, so its batches count as unbroken chains. A chain tells the whole
/// story of its period if one of its batches lists every object, wherever in the chain that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WatchPosition {
    /// Drawn at random whenever a watch begins anew.
    pub run: u64,
    pub first: u32,
    pub last: u32,
    pub lists_everything: bool,
}

impl WatchPosition {
    /// Both as one, unless something is missing between them.
    pub(crate) fn joined(self, other: WatchPosition) -> Option<WatchPosition> {
        let touches = self.first.max(other.first) <= self.last.min(other.last).saturating_add(1);
        (self.run == other.run && touches).then_some(WatchPosition {
            run: self.run,
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            lists_everything: self.lists_everything || other.lists_everything,
        })
    }
}

impl Batch {
    /// Rises when older programs could no longer read a batch rightly.
    ///
    /// Format 1 has only NVIDIA's resources and DRA devices. Format 2 has all.
    pub const FORMAT: u32 = 2;

    pub fn new(cluster: &str, source: BatchSource, covered: Span) -> Batch {
        let cluster = cluster.trim().into();
        Batch {
            format: Batch::FORMAT,
            cluster,
            covered,
            source,
            watch_position: None,
            objects: vec![],
            observations: vec![],
        }
    }

    /// The same facts in as few batches as can hold them.
    pub fn merged(mut batches: Vec<Batch>) -> Vec<Batch> {
        batches.sort_by(|a, b| {
            (&a.cluster, a.source, a.watch_position, a.covered).cmp(&(
                &b.cluster,
                b.source,
                b.watch_position,
                b.covered,
            ))
        });
        batches.dedup_by(|later, earlier| {
            let link =
                earlier.watch_position.zip(later.watch_position).and_then(|(a, b)| a.joined(b));
            let is_alike = (later.watch_position, earlier.watch_position, later.covered)
                == (None, None, earlier.covered);
            let joins = (&later.cluster, later.source, later.format)
                == (&earlier.cluster, earlier.source, earlier.format)
                && (link.is_some() || is_alike);
            if joins {
                earlier.watch_position = link;
                earlier.covered = earlier.covered.hull(later.covered);
                earlier.objects.append(&mut later.objects);
                earlier.observations.append(&mut later.observations);
            }
            joins
        });
        batches
    }

    pub fn all_objects(&self) -> impl Iterator<Item = &ClusterObject> {
        self.objects.iter().chain(self.observations.iter().map(|sighting| &sighting.object))
    }
}
