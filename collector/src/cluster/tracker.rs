//! Knows how the cluster stands, and which of the API's events change anything that accounting keeps.

use std::collections::{HashMap, HashSet};

use slicebook_engine::cluster::{Object, Sighting};
use slicebook_engine::text::Text;
use slicebook_engine::time::Second;

#[derive(Default)]
pub struct Tracker {
    /// By UID.
    standing: HashMap<Text, Sighting>,
    changes: Vec<Sighting>,
}

/// Without what changes with every heartbeat.
fn kept(object: &Object) -> Object {
    let mut object = object.clone();
    object.meta_mut().into_iter().for_each(|meta| meta.resource_version = 0);
    if let Object::Node(node) = &mut object {
        node.heartbeat = None;
    }
    object
}

/// Also without any sign of its start or its end.
fn essence(object: &Object) -> Object {
    let mut object = kept(object);
    object.meta_mut().into_iter().for_each(|meta| (meta.deleted, meta.lingering) = (None, false));
    if let Object::Pod(pod) = &mut object {
        (pod.finish, pod.stall) = (None, None);
    }
    object
}

impl Tracker {
    pub fn see(&mut self, mut object: Object, is_deletion: bool, now: Second) {
        let Some(meta) = object.meta_mut() else { return };
        // A deletionTimestamp is when it was asked to go. It holds its devices until it really has.
        (meta.deleted, meta.lingering) =
            if is_deletion { (Some(now), false) } else { (meta.deleted, meta.deleted.is_some()) };
        let uid = meta.uid.clone();
        let since = match self.standing.remove(&uid) {
            Some(before) if kept(&before.object) == kept(&object) => return drop(self.standing.insert(uid, before)),
            Some(before) if essence(&before.object) == essence(&object) => before.during.start,
            // The outgoing version is told once more, in case the batch that first told it was lost.
            Some(before) if !matches!(before.object, Object::Waiting(_) | Object::Claim(_)) => {
                self.changes.push(before);
                now
            }
            _ => now,
        };
        let sighting = Sighting::since(since, object);
        if !is_deletion {
            self.standing.insert(uid, sighting.clone());
        }
        self.changes.push(sighting);
    }

    /// An object from a list, of which only a full listing will tell.
    pub fn know(&mut self, object: Object, now: Second) {
        self.see(object, false, now);
        self.changes.pop();
    }

    /// What changed since the last call, and with `lists_everything` all that stands too.
    pub fn take(&mut self, lists_everything: bool) -> Vec<Sighting> {
        let mut sightings = std::mem::take(&mut self.changes);
        // Nearly every pod waits for a moment, which its own times already tell.
        let bound: HashSet<Text> = sightings
            .iter()
            .filter_map(|each| if let Object::Pod(pod) = &each.object { Some(pod.meta.uid.clone()) } else { None })
            .collect();
        sightings.retain(|each| !matches!(&each.object, Object::Waiting(pod) if bound.contains(&pod.meta.uid)));
        sightings.extend(self.standing.values().filter(|_| lists_everything).cloned());
        sightings
    }
}
