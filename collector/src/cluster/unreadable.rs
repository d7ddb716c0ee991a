//! Remembers the objects that cannot be parsed, so that they are reported and the watch goes on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use slicebook_model::cluster::{ClusterObject, read_item};
use slicebook_model::usage::CollectorError;

const REPORTED_MAX: usize = 10;

/// An error for each unreadable object, by UID. If one stopped the watch, anyone who can create a
/// pod could do that.
#[derive(Clone, Default)]
pub struct UnreadableObjects(Arc<Mutex<BTreeMap<String, CollectorError>>>);

impl UnreadableObjects {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, CollectorError>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Parses an item. If that fails, it is remembered until it is corrected or deleted.
    pub fn parse(&self, item: &Value, list_kind: &str, is_deletion: bool) -> Option<ClusterObject> {
        let uid = metadata_field(item, "uid");
        self.lock().remove(uid);
        match read_item(item, list_kind) {
            Ok(object) => object,
            Err(_) if is_deletion => None,
            Err(error) => {
                let error = CollectorError {
                    part: display_name(item, list_kind),
                    cause: format!("it cannot be read, and is not counted: {error}"),
                    remedy: "Correct or delete it.".into(),
                };
                self.lock().insert(uid.into(), error);
                None
            }
        }
    }

    pub fn errors(&self) -> Vec<CollectorError> {
        self.lock().values().take(REPORTED_MAX).cloned().collect()
    }

    pub fn clear(&self) {
        self.lock().clear();
    }
}

fn metadata_field<'a>(item: &'a Value, field: &str) -> &'a str {
    item["metadata"][field].as_str().unwrap_or_default()
}

/// As in "Pod lab/train" or "Node n1".
fn display_name(item: &Value, list_kind: &str) -> String {
    let kind = list_kind.trim_end_matches("List");
    let name = metadata_field(item, "name");
    match metadata_field(item, "namespace") {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::UnreadableObjects;

    #[test]
    fn an_unreadable_object_is_named_until_it_goes() {
        let pod = json!({
            "metadata": {"name": "odd", "namespace": "lab", "uid": "1"},
            "spec": {"containers": [{"resources": {"requests": {"cpu": "lots"}}}]},
        });
        let unreadable = UnreadableObjects::default();
        assert!(unreadable.parse(&pod, "PodList", false).is_none());
        assert_eq!(unreadable.errors()[0].part, "Pod lab/odd");
        unreadable.parse(&pod, "PodList", true);
        assert_eq!(unreadable.errors(), []);
    }
}
