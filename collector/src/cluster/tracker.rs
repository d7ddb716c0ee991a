//! Knows how the cluster stands, and which of the API's events change anything that accounting keeps.

use std::collections::{HashMap, HashSet};

use slicebook_model::cluster::{ClusterObject, Observation, Pod};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

#[derive(Default)]
pub struct ObjectTracker {
    /// By UID.
    standing: HashMap<Text, Observation>,
    changes: Vec<Observation>,
}

/// Without what changes with every heartbeat.
fn kept(object: &ClusterObject) -> ClusterObject {
    let mut object = object.clone();
    if let Some(meta) = object.meta_mut() {
        meta.resource_version = 0;
    }
    match &mut object {
        ClusterObject::Node(node) => node.heartbeat = None,
        ClusterObject::Pod(pod) => {
            pod.has_started = false;
            // Those of other pods are told with their next change, or each crash loop would fill the database.
            if !pod.wants_accelerator() {
                pod.restarts = 0;
                pod.exits = Vec::new();
            }
        }
        _ => {}
    }
    object
}

/// Also without any sign of its start or its end.
fn essence(object: &ClusterObject) -> ClusterObject {
    let mut object = kept(object);
    if let Some(meta) = object.meta_mut() {
        meta.deleted = None;
        meta.deletion_pending = false;
    }
    if let ClusterObject::Pod(pod) = &mut object {
        *pod = Pod {
            finish: None,
            stall: None,
            disruption: Text::default(),
            exits: Vec::new(),
            restarts: 0,
            // A rejection wipes the condition that tells it.
            scheduled: None,
            ..std::mem::take(pod)
        };
    }
    object
}

/// Gives a pod what its status no longer tells: when it was bound, and when it finished.
fn date(pod: &mut Pod, before: &Pod, now: Timestamp) {
    let Some(finish) = pod.finish.as_mut().filter(|finish| !finish.is_timed()) else { return };
    finish.observed = match &before.finish {
        Some(earlier) => earlier.observed.or(earlier.time().filter(|_| earlier.is_timed())),
        None => before.has_started.then_some(now),
    };
    if finish.observed.is_some() {
        pod.scheduled = before.scheduled.or(pod.scheduled);
    }
}

impl ObjectTracker {
    pub fn see(&mut self, mut object: ClusterObject, is_deletion: bool, now: Timestamp) {
        let Some(meta) = object.meta_mut() else { return };
        // A deletionTimestamp is when it was asked to go. It holds its devices until it really has.
        (meta.deleted, meta.deletion_pending) =
            if is_deletion { (Some(now), false) } else { (meta.deleted, meta.deleted.is_some()) };
        let uid = meta.uid.clone();
        let before = self.standing.remove(&uid);
        if let (
            ClusterObject::Pod(pod),
            Some(Observation { object: ClusterObject::Pod(before), .. }),
        ) = (&mut object, &before)
        {
            date(pod, before, now);
        }
        let since = match before {
            Some(before) if kept(&before.object) == kept(&object) => {
                return drop(self.standing.insert(uid, Observation { object, ..before }));
            }
            Some(before) if essence(&before.object) == essence(&object) => before.during.start,
            // The outgoing version is told once more, in case the batch that first told it was lost.
            Some(before)
                if !matches!(
                    before.object,
                    ClusterObject::Waiting(_) | ClusterObject::Claim(_)
                ) =>
            {
                self.changes.push(before);
                now
            }
            _ => now,
        };
        let sighting = Observation::since(since, object);
        if !is_deletion {
            self.standing.insert(uid, sighting.clone());
        }
        self.changes.push(sighting);
    }

    /// An object from a list, of which only a full listing will tell.
    pub fn know(&mut self, object: ClusterObject, now: Timestamp) {
        self.see(object, false, now);
        self.changes.pop();
    }

    /// What changed since the last call, and with `lists_everything` all that stands too.
    pub fn take(&mut self, lists_everything: bool) -> Vec<Observation> {
        let mut sightings = std::mem::take(&mut self.changes);
        // Nearly every pod waits for a moment, which its own times already tell.
        let bound: HashSet<Text> = sightings
            .iter()
            .filter_map(|each| {
                if let ClusterObject::Pod(pod) = &each.object {
                    Some(pod.meta.uid.clone())
                } else {
                    None
                }
            })
            .collect();
        sightings.retain(|each| !matches!(&each.object, ClusterObject::Waiting(pod) if bound.contains(&pod.meta.uid)));
        sightings.extend(self.standing.values().filter(|_| lists_everything).cloned());
        sightings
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
    use slicebook_model::time::{Span, rfc3339};
    use slicebook_test_kit::{a100_node, pod};

    use super::*;

    const START: Timestamp = 1_793_620_800;

    type Event = (Timestamp, slicebook_test_kit::Object);

    /// The seconds that a pod is charged for, if it goes through these states and is deleted after 40.
    fn charged(states: &[Event]) -> f64 {
        let read =
            |object: &slicebook_test_kit::Object| read_item(&object.0, "List").unwrap().unwrap();
        let mut tracker = ObjectTracker::default();
        tracker.see(read(&a100_node("n1", 1)), false, START);
        let deletion = (40, states[states.len() - 1].1.clone());
        for (version, (second, state)) in (1..).zip(states.iter().chain([&deletion])) {
            tracker.see(read(&state.clone().version(version)), *second == 40, START + second);
        }
        let batch = Batch {
            watch_position: Some(WatchPosition {
                run: 1,
                first: 0,
                last: 0,
                lists_everything: true,
            }),
            observations: tracker.take(true),
            ..Batch::new("default", BatchSource::Watch, Span::new(START, START + 60))
        };
        let mut facts = Facts::history();
        facts.add_batch(serde_json::from_value(json!(batch)).unwrap()).unwrap();
        let cost_model =
            CostModel::open(facts, PriceSettings::default(), Provenance::Database).unwrap();
        let body = answer(
            &cost_model,
            &Scope::Everything,
            &"report?filter=namespace=lab".parse().unwrap(),
            START + 60,
        );
        let report: CostReport = serde_json::from_str(&body.unwrap().into_body()).unwrap();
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
        assert_eq!(
            charged(&[
                (0, running),
                (31, evicted.condition("DisruptionTarget", &rfc3339(START + 20)))
            ]),
            20.0
        );
    }

    #[test]
    fn a_restart_is_news_only_of_a_pod_that_wants_an_accelerator() {
        let sightings = |asks| {
            let mut tracker = ObjectTracker::default();
            for restarts in 0..3 {
                let pod = pod("lab/one", asks)
                    .set("status containerStatuses", json!([{"restartCount": restarts}]));
                tracker.see(read_item(&pod.0, "List").unwrap().unwrap(), false, START);
            }
            tracker.take(false).len()
        };
        assert_eq!([sightings("gpu=1"), sightings("cpu=1")], [3, 1]);
    }
}
