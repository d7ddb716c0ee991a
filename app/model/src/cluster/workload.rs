//! Derives the name of a pod's workload from the pod alone.

use super::pod::Pod;
use crate::time::{DAY, MINUTE};

/// 2020 in minutes since 1970. A date such as `20261102` is below it, so is not taken for one.
const EARLIEST_SCHEDULE_MINUTE: i64 = 26_297_280;

/// The labels whose value a Deployment or an Argo Rollout appends to its ReplicaSets' names.
pub const HASH_LABELS: [&str; 2] = ["pod-template-hash", "rollouts-pod-template-hash"];

impl Pod {
    /// The name of its Deployment, CronJob or other controller, or else its own.
    pub fn workload(&self) -> &str {
        // A static pod is owned by its node, which is no workload.
        let Some(controller) = self.controller.as_ref().filter(|owner| owner.kind != "Node") else {
            return &self.meta.name;
        };
        let Some((stem, suffix)) = controller.name.rsplit_once('-') else {
            return &controller.name;
        };
        let is_generated = match controller.kind.as_str() {
            "ReplicaSet" => HASH_LABELS.iter().any(|key| self.meta.label(key) == Some(suffix)),
            "Job" => self.is_schedule_minute(suffix),
            _ => false,
        };
        if is_generated { stem } else { &controller.name }
    }

    /// A CronJob names each Job after the minute for which it was scheduled.
    fn is_schedule_minute(&self, suffix: &str) -> bool {
        let latest = self.meta.created.map_or(99_999_999, |created| (created + 365 * DAY) / MINUTE);
        suffix
            .parse()
            .is_ok_and(|minute: i64| (EARLIEST_SCHEDULE_MINUTE..=latest).contains(&minute))
    }
}
