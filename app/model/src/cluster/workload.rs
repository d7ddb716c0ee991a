//! A pod's workload, told from the pod alone.

use super::Pod;
use crate::time::DAY;

/// 2020 in minutes since 1970. A date written as `20261102` is below it, so it is not taken for a schedule.
const EARLIEST_SCHEDULE_MINUTE: i64 = 26_297_280;

pub const HASH_LABELS: [&str; 2] = ["pod-template-hash", "rollouts-pod-template-hash"];

impl Pod {
    /// The plain name of its Deployment, CronJob or other controller, else its own.
    pub fn workload(&self) -> &str {
        // A static pod is owned by its node, which is no workload.
        let Some(controller) = self.controller.as_ref().filter(|owner| owner.kind != "Node") else {
            return &self.meta.name;
        };
        let Some((stem, suffix)) = controller.name.rsplit_once('-') else {
            return &controller.name;
        };
        let generated = match controller.kind.as_str() {
            "ReplicaSet" => HASH_LABELS.iter().any(|key| self.meta.label(key) == Some(suffix)),
            // A CronJob names each Job after the minute for which it was scheduled.
            "Job" => {
                let latest =
                    self.meta.created.map_or(99_999_999, |created| (created + 365 * DAY) / 60);
                suffix
                    .parse()
                    .is_ok_and(|minute: i64| (EARLIEST_SCHEDULE_MINUTE..=latest).contains(&minute))
            }
            _ => false,
        };
        if generated { stem } else { &controller.name }
    }
}
