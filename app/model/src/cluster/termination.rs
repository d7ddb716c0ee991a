//! When and why a pod ended.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use super::meta::is_default;
use crate::text::{Text, named_enum};
use crate::time::Timestamp;

named_enum! {
    /// The phases from which a pod never returns.
    FinalPhase { Succeeded = "succeeded", Failed = "failed" }
}

/// The evidence in a finished pod's status of when and why it ended. Kubernetes records no single
/// end time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodTermination {
    /// `None` in a batch of format 1.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<FinalPhase>,
    /// `status.reason`, such as `Evicted`. The message is not kept, since it can contain secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Text,
    /// The latest `finishedAt` of its containers.
    pub containers: Option<Timestamp>,
    /// Some container has no `finishedAt`, and may have run long after the others.
    #[serde(skip_serializing_if = "is_default")]
    pub has_untimed_container: bool,
    /// The latest `finishedAt` of its init containers.
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub init_failed: bool,
    /// The latest `lastTransitionTime` of its conditions.
    #[serde(skip_serializing_if = "is_default")]
    pub last_condition: Option<Timestamp>,
    /// It has a `DisruptionTarget` condition, so its conditions do date its end.
    #[serde(skip_serializing_if = "is_default")]
    pub was_disrupted: bool,
    /// The kubelet refused it, at once or after a restart. That wipes its status and its times.
    #[serde(skip_serializing_if = "is_default")]
    pub was_rejected: bool,
    /// When a watch saw it finish, if it had started and its containers give no time.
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
    /// `None` if the source does not report it.
    pub code: Option<i64>,
}

impl PodTermination {
    /// Whether its containers' own times date its end.
    pub fn is_timed(&self) -> bool {
        match self.containers {
            Some(_) => !self.has_untimed_container,
            // An init container that succeeded says when the pod began its work, not when it was
            // evicted.
            None => self.init_failed && self.init_containers.is_some(),
        }
    }

    /// The best estimate of when the pod ended.
    pub fn time(&self) -> Option<Timestamp> {
        let last_container_end = self.containers.max(self.init_containers);
        if self.is_timed() {
            return last_container_end;
        }
        let estimate = if self.was_rejected {
            // Any conditions that it has gained are dated by a later start of the kubelet.
            self.observed
        } else if self.was_disrupted {
            self.last_condition.or(self.observed)
        } else {
            self.observed.or(self.last_condition)
        };
        last_container_end.max(estimate)
    }
}
