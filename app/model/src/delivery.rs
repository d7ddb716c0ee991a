//! What a collector sends, and what a server knows of its collectors.

use serde::{Deserialize, Serialize};

use crate::cluster::{Batch, BatchSource, ClusterObject, Observation, PhysicalGpu, WatchPosition};
use crate::text::{Text, named_enum};
use crate::time::{DAY, Span, Timestamp, rfc3339};
use crate::usage::rollup::Rollup;
use crate::usage::serving::{InferenceServer, ServingTraffic};
use crate::usage::track::Track;
use crate::usage::{CollectorError, DeviceId, GpuMetric, NodeUsage, Reading};

/// Clocks that differ by more than this are not believed.
pub const CLOCK_SKEW_MAX: Timestamp = 5 * 60;
/// A collector reports at least once a minute, and is missed after this long.
pub const SILENT_AFTER: Timestamp = 3 * 60;
const NAME_BYTES_MAX: usize = 253;
/// Of troubles, gaps and cards, which stand in the server's memory for each collector.
const LISTED_MAX: usize = 1000;

/// This is the wire and the spool format. A new field needs a default, and none may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub format: u32,
    /// The node whose collector made it. Empty for a cluster's watch.
    pub node: Text,
    /// Drawn at random when the collector starts. With `node` and `sequence` it identifies the delivery.
    pub epoch: u32,
    pub sequence: u32,
    pub version: Text,
    /// Earlier periods that will never be delivered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<DeliveryGap>,
    pub content: DeliveryContent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveryContent {
    /// Empty, at the time of making, if nothing could be observed.
    pub covered: Span,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "link")]
    pub watch_position: Option<WatchPosition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "sightings")]
    pub observations: Vec<Observation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<NodeUsage>,
    /// What a cluster's inference servers did since the last delivery.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<Track<InferenceServer, ServingTraffic>>,
    /// As things stood at the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "troubles")]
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

    pub fn rollup(&self) -> Rollup {
        Rollup {
            servers: self.servers.clone(),
            ..self.usage.as_ref().map(Rollup::from_usage).unwrap_or_default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryGap {
    pub span: Span,
    pub cause: GapCause,
}

named_enum! {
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

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("it is dated {}, which is in the future, so the collector's clock was wrong.", rfc3339(*.0))]
    FromTheFuture(Timestamp),
    #[error("it is not a sound batch: {0}.")]
    Invalid(&'static str),
}

impl Delivery {
    /// Rises when older servers could no longer read a delivery rightly. Its objects are of the batch format of that number.
    pub const FORMAT: u32 = Batch::FORMAT;

    /// Refuses what must not be stored. `now` is the server's time.
    pub fn check(&self, now: Timestamp) -> Result<(), DeliveryError> {
        let content = &self.content;
        if content.covered.end > now + CLOCK_SKEW_MAX {
            return Err(DeliveryError::FromTheFuture(content.covered.end));
        }
        let is_time = |time: Timestamp| (0..=Span::ALWAYS.end).contains(&time);
        let is_span =
            |span: Span| is_time(span.start) && is_time(span.end) && span.start <= span.end;
        let is_sound = |Observation { during, object }: &Observation| {
            is_span(*during) && object.times().all(is_time)
        };
        let is_its_own = |sighting: &Observation| match &sighting.object {
            ClusterObject::Inventory(inventory) => {
                inventory.node == self.node && inventory.gpus.len() <= LISTED_MAX
            }
            _ => content.watch_position.is_some(),
        };
        let is_watch = self.node.is_empty();
        let has_samples_outside = |usage: &NodeUsage| {
            usage
                .series
                .iter()
                .flat_map(|series| &series.samples)
                .any(|&(time, _)| !content.covered.contains(time))
        };
        let lasts_outside =
            |usage: &NodeUsage| usage.spans().any(|span| span.clamped(content.covered) != span);
        let listed = [
            self.gaps.len(),
            content.errors.len(),
            content.usage.as_ref().map_or(0, |usage| usage.cards.len()),
        ];
        let faults = [
            (
                self.node.len().max(self.version.len()) > NAME_BYTES_MAX,
                "a name is longer than 253 bytes",
            ),
            (self.node.contains(char::is_control), "its node's name has a control character"),
            (
                listed.into_iter().any(|count| count > LISTED_MAX),
                "it lists more than 1,000 gaps, troubles or cards",
            ),
            (
                !is_span(content.covered) || content.covered.seconds() > DAY,
                "its period is impossible or over a day",
            ),
            (!self.gaps.iter().all(|gap| is_span(gap.span)), "a gap's period is impossible"),
            (!content.observations.iter().all(is_sound), "an object has an impossible time"),
            (
                content.watch_position.is_some_and(|link| link.first > link.last),
                "its place in the watch is impossible",
            ),
            (
                if is_watch {
                    content.usage.is_some()
                } else {
                    content.watch_position.is_some() || !content.servers.is_empty()
                },
                "it mixes a node's and a cluster's data",
            ),
            (
                !content.observations.iter().all(is_its_own),
                "it holds objects that are not its sender's to tell",
            ),
            (
                content.usage.as_ref().is_some_and(has_samples_outside),
                "a sample lies outside its period",
            ),
            (
                content.usage.as_ref().is_some_and(lasts_outside),
                "a card, a holder or a process lies outside its period",
            ),
            (
                !content.servers.iter().all(|track| track.is_sound(now + CLOCK_SKEW_MAX)),
                "an inference server's figures are impossible",
            ),
        ];
        faults
            .into_iter()
            .find(|&(is_at_fault, _)| is_at_fault)
            .map_or(Ok(()), |(_, fault)| Err(DeliveryError::Invalid(fault)))
    }

    /// Takes out its facts, as those of `cluster`.
    pub fn take_batch(&mut self, cluster: &str) -> Option<Batch> {
        let DeliveryContent { covered, watch_position: link, .. } = self.content;
        let sightings = std::mem::take(&mut self.content.observations);
        let empty = match link {
            Some(_) => Batch::new(cluster, BatchSource::Watch, covered),
            None if sightings.is_empty() => return None,
            None => Batch::new(cluster, BatchSource::Node, Span::new(0, 0)),
        };
        Some(Batch { format: self.format, watch_position: link, observations: sightings, ..empty })
    }

    pub fn status(&self) -> CollectorStatus {
        let last = Span::new(self.content.covered.end - 1, self.content.covered.end);
        let cards = self.content.usage.iter().flat_map(|usage| {
            let standing = usage.cards.iter().filter(move |card| card.span.overlap(last).is_some());
            standing.map(|card| GpuStatus::of(&card.value, usage))
        });
        CollectorStatus {
            version: self.version.clone(),
            errors: self.content.errors.clone(),
            gpus: cards.collect(),
        }
    }
}

/// What a collector's latest delivery said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectorStatus {
    pub version: Text,
    #[serde(rename = "troubles")]
    pub errors: Vec<CollectorError>,
    #[serde(rename = "cards")]
    pub gpus: Vec<GpuStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuStatus {
    pub product: Option<Text>,
    pub instances: usize,
    pub memory_mib: Option<u32>,
    pub memory_used_mib: Option<u32>,
    /// Its instances count by their compute slices.
    pub kernel_permille: Option<u32>,
}

impl GpuStatus {
    fn of(card: &PhysicalGpu, usage: &NodeUsage) -> GpuStatus {
        let latest = |instance| {
            let device = DeviceId { card: card.uuid.clone(), instance };
            let series =
                usage.series.iter().find(|series| series.device == device && series.pid.is_none());
            series
                .and_then(|series| series.samples.last())
                .map_or(Reading::default(), |&(_, reading)| reading)
        };
        let slices =
            |profile: &Option<Text>| profile.as_ref()?.split('g').next()?.parse::<u8>().ok();
        // An instance without a compute instance has no profile, and can do nothing.
        let usable = card
            .instances
            .iter()
            .filter_map(|each| Some((u64::from(slices(&each.profile)?), latest(Some(each.id)))));
        let parts: Vec<(u64, Reading)> =
            if card.instances.is_empty() { vec![(1, latest(None))] } else { usable.collect() };
        let weighted: Option<u64> = parts
            .iter()
            .map(|(slices, part)| Some(slices * u64::from(part[GpuMetric::Utilization]?)))
            .sum();
        let used: Option<u64> =
            parts.iter().map(|(_, part)| part[GpuMetric::MemoryUsed].map(u64::from)).sum();
        GpuStatus {
            product: card.product.clone(),
            instances: card.instances.len(),
            memory_mib: card.memory_mib,
            memory_used_mib: used
                .filter(|_| !parts.is_empty())
                .and_then(|used| used.try_into().ok()),
            kernel_permille: weighted.and_then(|sum| {
                sum.checked_div(parts.iter().map(|part| part.0).sum())?.try_into().ok()
            }),
        }
    }
}

/// How far back a server tells of its collectors.
pub const COLLECTOR_HISTORY: Timestamp = 7 * DAY;

/// A collector that a server has heard from.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownCollector {
    pub cluster: Text,
    /// Empty for a cluster's watch.
    pub node: Text,
    /// By the server's clock.
    pub last_seen: Timestamp,
    pub status: CollectorStatus,
    /// Why its latest delivery was not taken.
    pub refusal: Option<String>,
    pub covered: Vec<Span>,
    pub gaps: Vec<DeliveryGap>,
}
