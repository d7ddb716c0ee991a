//! Keeps the cluster's current objects, and picks out the events that change what is stored.

use std::collections::{HashMap, HashSet};

use slicebook_model::cluster::{ClusterObject, Observation, Pod};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

/// Turns watch events into observations, each with the time since which its object has been so.
#[derive(Default)]
pub struct ObjectTracker {
    /// By UID.
    current: HashMap<Text, Observation>,
    unsent: Vec<Observation>,
}

impl ObjectTracker {
    /// Takes one event.
    pub fn observe(&mut self, mut object: ClusterObject, is_deletion: bool, now: Timestamp) {
        let Some(meta) = object.meta_mut() else { return };
        // A deletionTimestamp is when it was asked to go. It holds its devices until it really has.
        meta.deletion_pending = !is_deletion && meta.deleted.is_some();
        if is_deletion {
            meta.deleted = Some(now);
        }
        let uid = meta.uid.clone();
        let mut since = now;
        if let Some(previous) = self.current.remove(&uid) {
            if let (ClusterObject::Pod(pod), ClusterObject::Pod(previous)) =
                (&mut object, &previous.object)
            {
                fill_in_times(pod, previous, now);
            }
            if without_noise(&previous.object) == without_noise(&object) {
                self.current.insert(uid, Observation { object, ..previous });
                return;
            }
            if without_lifecycle(&previous.object) == without_lifecycle(&object) {
                since = previous.during.start;
            } else if !matches!(
                previous.object,
                ClusterObject::Waiting(_) | ClusterObject::Claim(_)
            ) {
                // The old version is sent once more, in case the batch that first had it was lost.
                self.unsent.push(previous);
            }
        }
        let observation = Observation::since(since, object);
        if !is_deletion {
            self.current.insert(uid, observation.clone());
        }
        self.unsent.push(observation);
    }

    /// Takes an object from the first listing. It is no change, and is sent only in full listings.
    pub fn add_listed(&mut self, object: ClusterObject, now: Timestamp) {
        self.observe(object, false, now);
        self.unsent.pop();
    }

    /// What has changed since the last call, and with `lists_everything` all current objects too.
    pub fn take_observations(&mut self, lists_everything: bool) -> Vec<Observation> {
        let mut observations = std::mem::take(&mut self.unsent);
        // Nearly every pod is pending for a moment, which its own times already show.
        let mut bound_pods = HashSet::new();
        for observation in &observations {
            if let ClusterObject::Pod(pod) = &observation.object {
                bound_pods.insert(pod.meta.uid.clone());
            }
        }
        observations.retain(|observation| match &observation.object {
            ClusterObject::Waiting(pod) => !bound_pods.contains(&pod.meta.uid),
            _ => true,
        });
        if lists_everything {
            observations.extend(self.current.values().cloned());
        }
        observations
    }
}

/// A copy without the fields whose change is not worth sending, such as heartbeats.
fn without_noise(object: &ClusterObject) -> ClusterObject {
    let mut object = object.clone();
    if let Some(meta) = object.meta_mut() {
        meta.resource_version = 0;
    }
    match &mut object {
        ClusterObject::Node(node) => node.heartbeat = None,
        ClusterObject::Pod(pod) => {
            pod.has_started = false;
            // Other pods' restarts are sent with their next change, or every crash loop would fill
            // the database.
            if !pod.wants_accelerator() {
                pod.restarts = 0;
                pod.exits.clear();
            }
        }
        _ => {}
    }
    object
}

/// A copy that also lacks every sign of its start and its end. A change of only those does not
/// begin a new version of the object.
fn without_lifecycle(object: &ClusterObject) -> ClusterObject {
    let mut object = without_noise(object);
    if let Some(meta) = object.meta_mut() {
        meta.deleted = None;
        meta.deletion_pending = false;
    }
    if let ClusterObject::Pod(pod) = &mut object {
        pod.finish = None;
        pod.stall = None;
        pod.disruption = Text::default();
        pod.exits.clear();
        pod.restarts = 0;
        // The kubelet wipes the condition with this time when it rejects a pod.
        pod.scheduled = None;
    }
    object
}

/// Gives a finished pod the times that its status no longer has: when it was bound, and when it
/// finished.
fn fill_in_times(pod: &mut Pod, previous: &Pod, now: Timestamp) {
    let Some(finish) = &mut pod.finish else { return };
    if finish.is_timed() {
        return;
    }
    finish.observed = match &previous.finish {
        Some(earlier) if earlier.is_timed() => earlier.observed.or(earlier.time()),
        Some(earlier) => earlier.observed,
        None if previous.has_started => Some(now),
        None => None,
    };
    if finish.observed.is_some() {
        pod.scheduled = previous.scheduled.or(pod.scheduled);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slicebook_accounting::cost_model::{CostModel, Provenance};
    use slicebook_accounting::price::PriceSettings;
    use slicebook_accounting::report::{CostReport, Scope};
    use slicebook_api::answer;
    use slicebook_model::cluster::{Batch, BatchSource, Facts, WatchPosition, read_item};
    use slicebook_model::time::{Seconds, Span, rfc3339};
    use slicebook_test_kit::{a100_node, pod};

    use super::*;

    const START: Timestamp = 1_793_620_800;
    const DELETED_AFTER: Seconds = 40;

    fn parse(object: &slicebook_test_kit::Object) -> ClusterObject {
        read_item(&object.0, "List").unwrap().unwrap()
    }

    /// The seconds that a pod is charged for, if it has these states, each from so many seconds
    /// after the start, and is then deleted.
    fn charged(states: &[(Seconds, slicebook_test_kit::Object)]) -> f64 {
        let mut tracker = ObjectTracker::default();
        tracker.observe(parse(&a100_node("n1", 1)), false, START);
        let (_, last_state) = states.last().unwrap();
        let deletion = (DELETED_AFTER, last_state.clone());
        for (version, (seconds, state)) in (1..).zip(states.iter().chain([&deletion])) {
            let pod = parse(&state.clone().version(version));
            tracker.observe(pod, *seconds == DELETED_AFTER, START + seconds);
        }
        let batch = Batch {
            watch_position: Some(WatchPosition {
                run: 1,
                first: 0,
                last: 0,
                lists_everything: true,
            }),
            observations: tracker.take_observations(true),
            ..Batch::new("default", BatchSource::Watch, Span::new(START, START + 60))
        };
        let mut facts = Facts::history();
        facts.add_batch(serde_json::from_value(json!(batch)).unwrap()).unwrap();
        let cost_model =
            CostModel::open(facts, PriceSettings::default(), Provenance::Database).unwrap();
        let request = "report?filter=namespace=lab".parse().unwrap();
        let response = answer(&cost_model, &Scope::Everything, &request, START + 60).unwrap();
        let report: CostReport = serde_json::from_str(&response.into_body()).unwrap();
        (report.total.gpu_hours * 3600.0).round()
    }

    #[test]
    fn a_pod_ends_when_it_finished_even_if_its_status_does_not_say() {
        let start = rfc3339(START);
        let running = pod("lab/one", "gpu=1").created(&start).bound(&start);
        let bound = running.clone().set("status phase", "Pending");
        let rejected = running.clone().rejected(&start);
        assert_eq!(charged(&[(0, bound.clone()), (1, rejected.clone())]), 0.0);
        assert_eq!(charged(&[(0, bound), (1, running.clone()), (20, rejected)]), 20.0);
        let evicted = running.clone().evicted_after_helper(&rfc3339(START + 1));
        assert_eq!(charged(&[(0, running.clone()), (20, evicted.clone())]), 20.0);
        // A replayed event comes late, and the kubelet's own time is the better one.
        let replayed = evicted.condition("DisruptionTarget", &rfc3339(START + 20));
        assert_eq!(charged(&[(0, running), (31, replayed)]), 20.0);
    }

    /// How many observations a pod with these requests causes by starting and restarting twice.
    fn observations_of_restarts(requests: &str) -> usize {
        let mut tracker = ObjectTracker::default();
        for restarts in 0..3 {
            let statuses = json!([{"restartCount": restarts}]);
            let pod = pod("lab/one", requests).set("status containerStatuses", statuses);
            tracker.observe(parse(&pod), false, START);
        }
        tracker.take_observations(false).len()
    }

    #[test]
    fn a_restart_is_sent_only_for_a_pod_that_wants_an_accelerator() {
        assert_eq!(observations_of_restarts("gpu=1"), 3);
        assert_eq!(observations_of_restarts("cpu=1"), 1);
    }
}
