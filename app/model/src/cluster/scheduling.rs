//! Decides which nodes a pod may run on, by its selector, node affinity and tolerations.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::meta::{Labels, is_default};
use super::node::{Node, Taint};
use crate::text::Text;

/// The hard constraints on where a pod is scheduled. Preferences are not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingConstraints {
    pub selector: Labels,
    /// Its required node affinity. If there are any terms, one of them must match.
    pub terms: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    /// A queue such as Kueue holds it back on purpose.
    pub is_gated: bool,
    /// It must be near or apart from other pods, or spread evenly.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on_pods: bool,
}

/// Requirements that a node must all meet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelectorTerm {
    pub labels: Vec<NodeSelectorRequirement>,
    /// On `metadata.name`, the only field that the API allows.
    pub name: Vec<NodeSelectorRequirement>,
}

/// A test of one label or field, such as `zone In (a, b)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelectorRequirement {
    pub key: Text,
    pub operator: Text,
    pub values: Vec<Text>,
}

/// A taint that a pod tolerates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    /// An empty key or effect matches any.
    pub taint: Taint,
    /// The operator is `Exists`.
    pub is_of_any_value: bool,
}

impl SchedulingConstraints {
    /// Whether the node's labels and taints allow the pod. Free capacity is not considered.
    pub fn allows(&self, node: &Node) -> bool {
        self.selector.iter().all(|(key, value)| node.meta.labels.get(key) == Some(value))
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.matches(node)))
            && node.taints.iter().all(|taint| self.tolerates(taint))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.matches(taint))
    }
}

impl NodeSelectorTerm {
    /// As in Kubernetes, an empty term matches no node.
    fn matches(&self, node: &Node) -> bool {
        *self != NodeSelectorTerm::default()
            && self
                .labels
                .iter()
                .all(|requirement| requirement.matches(node.meta.label(&requirement.key)))
            && self.name.iter().all(|requirement| requirement.matches(Some(&node.meta.name)))
    }
}

impl NodeSelectorRequirement {
    fn matches(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => self.compare_as_number(value) == Some(Ordering::Greater),
            "Lt" => self.compare_as_number(value) == Some(Ordering::Less),
            _ => false,
        }
    }

    fn compare_as_number(&self, value: Option<&str>) -> Option<Ordering> {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;
        Some(value.cmp(&bound))
    }
}

impl Toleration {
    fn matches(&self, taint: &Taint) -> bool {
        let Taint { key, value, effect } = &self.taint;
        (key.is_empty() || *key == taint.key)
            && (effect.is_empty() || *effect == taint.effect)
            && (self.is_of_any_value || *value == taint.value)
    }
}
