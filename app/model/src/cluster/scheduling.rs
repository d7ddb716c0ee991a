//! Which nodes a pod may run on, by its selector, its node affinity and the nodes' taints.
//!
//! These types have the API's shape, and are also the stored format.

use serde::{Deserialize, Serialize};

use super::Node;
use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingConstraints {
    pub selector: super::Labels,
    /// Unless there are none, one of them must hold.
    pub terms: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    /// A queue such as Kueue holds it back on purpose.
    pub is_gated: bool,
    /// It must be near or apart from other pods, or spread evenly.
    #[serde(skip_serializing_if = "super::is_default")]
    pub depends_on_pods: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelectorTerm {
    pub labels: Vec<NodeSelectorRequirement>,
    /// Of `metadata.name`, the only field that the API allows.
    pub name: Vec<NodeSelectorRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelectorRequirement {
    pub key: Text,
    pub operator: Text,
    pub values: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    /// An empty key or effect stands for any.
    pub taint: Taint,
    pub is_of_any_value: bool,
}

impl NodeSelectorRequirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

impl Toleration {
    fn bears(&self, taint: &Taint) -> bool {
        let Taint { key, value, effect } = &self.taint;
        (key.is_empty() || *key == taint.key)
            && (effect.is_empty() || *effect == taint.effect)
            && (self.is_of_any_value || *value == taint.value)
    }
}

impl SchedulingConstraints {
    pub fn allows(&self, node: &Node) -> bool {
        let holds = |term: &NodeSelectorTerm| {
            *term != NodeSelectorTerm::default()
                && term.labels.iter().all(|each| each.holds(node.meta.label(&each.key)))
                && term.name.iter().all(|each| each.holds(Some(&node.meta.name)))
        };
        self.selector.iter().all(|(key, value)| node.meta.labels.get(key) == Some(value))
            && (self.terms.is_empty() || self.terms.iter().any(holds))
            && node.taints.iter().all(|taint| self.tolerations.iter().any(|own| own.bears(taint)))
    }
}
