//! When and why a pod ended.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::text::{Text, named_enum};
use crate::time::Timestamp;

named_enum! {
    FinalPhase { Succeeded = "succeeded", Failed = "failed" }
}

/// The traces that a finished pod leaves of when and why it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodTermination {
    /// `None` in a batch of format 1.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<FinalPhase>,
    /// `status.reason`, such as `Evicted`. The message beside it can hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Text,
    /// The latest `finishedAt` of its containers.
    pub containers: Option<Timestamp>,
    /// Some container has no `finishedAt`, and may have run long after the others.
    #[serde(skip_serializing_if = "is_default")]
    pub has_untimed_container: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub init_failed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub last_condition: Option<Timestamp>,
    /// It has a `DisruptionTarget` condition, so its conditions do date its end.
    #[serde(skip_serializing_if = "is_default")]
    pub was_disrupted: bool,
    /// The kubelet refused it, at once or after a restart. That wipes its status, and leaves no time.
    #[serde(skip_serializing_if = "is_default")]
    pub was_rejected: bool,
    /// When a watch saw it finish, if it had started and its containers do not tell.
    #[serde(skip_serializing_if = "is_default")]
    pub observed: Option<Timestamp>,
}

/// How a container's run ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerExit {
    pub container: Text,
    /// Such as `OOMKilled`.
    pub reason: Text,
    /// `None` if its source does not tell.
    pub code: Option<i64>,
}

impl PodTermination {
    /// Whether its containers' own times tell its end.
    pub fn is_timed(&self) -> bool {
        match self.containers {
            Some(_) => !self.has_untimed_container,
            // An init container that succeeded says when the pod began its work, not when it was evicted.
            None => self.init_failed && self.init_containers.is_some(),
        }
    }

    pub fn time(&self) -> Option<Timestamp> {
        let of_containers = self.containers.max(self.init_containers);
        let otherwise = match self.observed {
            _ if self.is_timed() => None,
            // Any conditions that it has gained are dated by a later start of the kubelet.
            _ if self.was_rejected => self.observed,
            Some(observed) if !self.was_disrupted => Some(observed),
            _ => self.last_condition.or(self.observed),
        };
        of_containers.max(otherwise)
    }
}
