//! Converts the parts that objects of every kind have from the API's shape.

use serde::de::IgnoredAny;

use super::field::{AcceleratorAnnotations, AllLabels, List, Map, Scalar, Time, api_structs};
use crate::cluster::{Labels, ObjectMeta, OwnerReference};
use crate::text::Text;

api_structs! {
    struct Metadata {
        name: Scalar,
        namespace: Scalar,
        uid: Scalar,
        resource_version: Scalar,
        creation_timestamp: Time,
        deletion_timestamp: Time,
        deletion_grace_period_seconds: Option<i64>,
        finalizers: List<IgnoredAny>,
        labels: Map<AllLabels>,
        annotations: Map<AcceleratorAnnotations>,
        owner_references: List<ListedOwner>,
    }
    struct ListedOwner {
        api_version: Scalar,
        kind: Text,
        name: Text,
        uid: Scalar,
        controller: Option<bool>,
    }
    struct Condition {
        r#type: Text,
        status: Scalar,
        reason: Scalar,
        last_transition_time: Time,
        last_heartbeat_time: Time,
    }
}

impl Metadata {
    pub fn is_named(&self) -> bool {
        !self.name.0.is_empty()
    }

    pub fn into_meta(self) -> ObjectMeta {
        let has_finalizers = self.finalizers.is_some_and(|finalizers| !finalizers.is_empty());
        let has_grace_period = self.deletion_grace_period_seconds > Some(0);
        let deleted = self.deletion_timestamp.0;
        ObjectMeta {
            name: self.name.0,
            namespace: self.namespace.0,
            uid: self.uid.0,
            resource_version: self.resource_version.0.parse().unwrap_or(0),
            created: self.creation_timestamp.0,
            deleted,
            deletion_pending: deleted.is_some() && (has_finalizers || has_grace_period),
            labels: self.labels.0,
            annotations: self.annotations.0,
        }
    }

    /// For kinds whose labels and annotations no report shows.
    pub fn into_meta_without_labels(self) -> ObjectMeta {
        ObjectMeta { labels: Labels::new(), annotations: Labels::new(), ..self.into_meta() }
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status.0.eq_ignore_ascii_case("true")
    }
}

impl ListedOwner {
    pub fn into_reference(self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.0,
            kind: self.kind,
            name: self.name,
            uid: self.uid.0,
        }
    }
}
