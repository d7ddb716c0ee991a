//! What is kept of every object's `metadata`.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::Text;
use crate::time::Timestamp;

/// Labels or annotations, by key.
pub type Labels = BTreeMap<Text, Text>;
/// Quantities by resource name, in thousandths.
pub type Resources = BTreeMap<Text, u64>;

/// For `skip_serializing_if`, which keeps stored objects small.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An object's identity, lifetime and labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectMeta {
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Text,
    pub uid: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: u64,
    pub created: Option<Timestamp>,
    /// The `deletionTimestamp`.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: Option<Timestamp>,
    /// Finalizers or a grace period remain, so it was only asked to go at `deleted`.
    #[serde(rename = "lingering", skip_serializing_if = "is_default")]
    pub deletion_pending: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Only those that request or list accelerators. Others can contain secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
}

impl ObjectMeta {
    /// When the object ceased to exist, if it has.
    #[inline]
    pub fn removed_at(&self) -> Option<Timestamp> {
        if self.deletion_pending { None } else { self.deleted }
    }

    /// Whether two copies differ in nothing but their resource versions and their deletion.
    pub fn says_the_same(&self, other: &ObjectMeta) -> bool {
        (&self.uid, &self.namespace, &self.name, self.created)
            == (&other.uid, &other.namespace, &other.name, other.created)
            && (&self.labels, &self.annotations) == (&other.labels, &other.annotations)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(Text::as_str)
    }
}
