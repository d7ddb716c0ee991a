//! The checks that a delivery must pass before a server stores it.

use super::format::Delivery;
use crate::cluster::{ClusterObject, Observation};
use crate::time::{DAY, MINUTE, Seconds, Span, Timestamp, rfc3339};
use crate::usage::NodeUsage;

/// Clocks that differ by more than this are not believed.
pub const CLOCK_SKEW_MAX: Seconds = 5 * MINUTE;
const NAME_BYTES_MAX: usize = 253;
/// For errors, gaps and GPUs, which the server keeps in memory for each collector.
const LIST_LENGTH_MAX: usize = 1000;

/// Why a delivery is refused for good.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error(
        "it is dated {}, which is in the future, so the collector's clock was wrong.",
        rfc3339(*.0)
    )]
    FromTheFuture(Timestamp),
    #[error("it is not a valid batch: {0}.")]
    Invalid(&'static str),
}

impl Delivery {
    /// Refuses what must not be stored. `now` is the server's time.
    pub fn check(&self, now: Timestamp) -> Result<(), DeliveryError> {
        let latest = now + CLOCK_SKEW_MAX;
        if self.content.covered.end > latest {
            return Err(DeliveryError::FromTheFuture(self.content.covered.end));
        }
        self.check_sizes()?;
        self.check_times()?;
        self.check_sender()?;
        if let Some(usage) = &self.content.usage {
            check_usage(usage, self.content.covered)?;
        }
        require(
            self.content.servers.iter().all(|track| track.is_valid(latest)),
            "an inference server's figures are impossible",
        )
    }

    fn check_sizes(&self) -> Result<(), DeliveryError> {
        let longest_name = self.node.len().max(self.version.len());
        require(longest_name <= NAME_BYTES_MAX, "a name is longer than 253 bytes")?;
        require(!self.node.contains(char::is_control), "its node's name has a control character")?;
        let gpus = self.content.usage.as_ref().map_or(0, |usage| usage.cards.len());
        let longest_list = self.gaps.len().max(self.content.errors.len()).max(gpus);
        require(longest_list <= LIST_LENGTH_MAX, "it lists more than 1,000 gaps, errors or GPUs")
    }

    fn check_times(&self) -> Result<(), DeliveryError> {
        let content = &self.content;
        require(
            is_valid_span(content.covered) && content.covered.seconds() <= DAY,
            "its period is impossible or over a day",
        )?;
        require(
            self.gaps.iter().all(|gap| is_valid_span(gap.span)),
            "a gap's period is impossible",
        )?;
        require(
            content.observations.iter().all(has_valid_times),
            "an object has an impossible time",
        )?;
        require(
            content.watch_position.is_none_or(|position| position.first <= position.last),
            "its position in the watch is impossible",
        )
    }

    /// A node's collector may report only on its own node's GPUs, and a watch on no GPU's usage.
    fn check_sender(&self) -> Result<(), DeliveryError> {
        let content = &self.content;
        let is_mixed = if self.node.is_empty() {
            content.usage.is_some()
        } else {
            content.watch_position.is_some() || !content.servers.is_empty()
        };
        require(!is_mixed, "it mixes a node's and a cluster's data")?;
        require(
            content.observations.iter().all(|observation| self.may_report(&observation.object)),
            "it holds objects that its sender may not report",
        )
    }

    fn may_report(&self, object: &ClusterObject) -> bool {
        match object {
            ClusterObject::Inventory(inventory) => {
                inventory.node == self.node && inventory.gpus.len() <= LIST_LENGTH_MAX
            }
            _ => self.content.watch_position.is_some(),
        }
    }
}

fn check_usage(usage: &NodeUsage, covered: Span) -> Result<(), DeliveryError> {
    let mut samples = usage.series.iter().flat_map(|series| &series.samples);
    require(samples.all(|&(time, _)| covered.contains(time)), "a sample lies outside its period")?;
    require(
        usage.spans().all(|span| span.clamped(covered) == span),
        "a GPU, an allocation or a process lies outside its period",
    )
}

fn require(condition: bool, fault: &'static str) -> Result<(), DeliveryError> {
    if condition { Ok(()) } else { Err(DeliveryError::Invalid(fault)) }
}

fn is_valid_time(time: Timestamp) -> bool {
    (0..=Span::ALWAYS.end).contains(&time)
}

fn is_valid_span(span: Span) -> bool {
    is_valid_time(span.start) && is_valid_time(span.end) && span.start <= span.end
}

fn has_valid_times(observation: &Observation) -> bool {
    is_valid_span(observation.during) && observation.object.times().all(is_valid_time)
}
