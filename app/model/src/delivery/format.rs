//! The format in which a collector spools and sends what it has observed.
//!
//! A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use crate::cluster::{Batch, BatchSource, Observation, WatchPosition};
use crate::text::{Text, named_enum};
use crate::time::Span;
use crate::usage::rollup::Rollup;
use crate::usage::serving::{InferenceServer, ServingTraffic};
use crate::usage::track::Track;
use crate::usage::{CollectorError, NodeUsage};

/// One numbered message from a collector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// The sender's [`Delivery::FORMAT`].
    pub format: u32,
    /// The node whose collector made it. Empty for a cluster's watch.
    pub node: Text,
    /// Drawn at random when the collector starts. With `node` and `sequence` it identifies the
    /// delivery.
    pub epoch: u32,
    pub sequence: u32,
    /// The collector's release.
    pub version: Text,
    /// Earlier periods that will never be delivered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<DeliveryGap>,
    pub content: DeliveryContent,
}

impl Delivery {
    /// Rises when older servers could no longer read a delivery correctly. Its objects are in the
    /// batch format of the same number.
    pub const FORMAT: u32 = Batch::FORMAT;

    /// Moves its objects into a batch of `cluster`. A watch gives a batch even without objects,
    /// since that extends the period covered.
    pub fn take_batch(&mut self, cluster: &str) -> Option<Batch> {
        let DeliveryContent { covered, watch_position, .. } = self.content;
        let observations = std::mem::take(&mut self.content.observations);
        let empty = match watch_position {
            Some(_) => Batch::new(cluster, BatchSource::Watch, covered),
            None if observations.is_empty() => return None,
            None => Batch::new(cluster, BatchSource::Node, Span::new(0, 0)),
        };
        Some(Batch { format: self.format, watch_position, observations, ..empty })
    }
}

/// What a collector observed in one period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveryContent {
    /// If nothing could be observed, an empty span at the time of the attempt.
    pub covered: Span,
    /// Set by a cluster's watch.
    #[serde(rename = "link", default, skip_serializing_if = "Option::is_none")]
    pub watch_position: Option<WatchPosition>,
    #[serde(rename = "sightings", default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<Observation>,
    /// Set by a node's collector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<NodeUsage>,
    /// What a cluster's inference servers did since the last delivery.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<Track<InferenceServer, ServingTraffic>>,
    /// Those that remained at the end of the period.
    #[serde(rename = "troubles", default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<CollectorError>,
}

impl DeliveryContent {
    pub fn empty(covered: Span) -> DeliveryContent {
        DeliveryContent {
            covered,
            watch_position: None,
            observations: Vec::new(),
            usage: None,
            servers: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub fn has_measurements(&self) -> bool {
        self.usage.is_some() || !self.servers.is_empty()
    }

    /// Its GPU samples and inference traffic, rolled up.
    pub fn rollup(&self) -> Rollup {
        let mut rollup = self.usage.as_ref().map(Rollup::from_usage).unwrap_or_default();
        rollup.servers = self.servers.clone();
        rollup
    }
}

/// A period whose data a collector has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryGap {
    pub span: Span,
    pub cause: GapCause,
}

named_enum! {
    /// Why a collector lost data.
    GapCause {
        SpoolFull = "spool_full",
        Disk = "disk",
        Damaged = "damaged",
        Refused = "refused",
        WrongClock = "wrong_clock",
        NoApi = "no_api",
    }
}

impl GapCause {
    pub fn description(self) -> &'static str {
        match self {
            GapCause::SpoolFull => "The collector's spool was full",
            GapCause::Disk => "The collector could not write to its disk",
            GapCause::Damaged => "A spooled batch was damaged",
            GapCause::Refused => "The server refused a batch",
            GapCause::WrongClock => "The collector's clock was wrong",
            GapCause::NoApi => "The Kubernetes API could not be watched",
        }
    }
}
