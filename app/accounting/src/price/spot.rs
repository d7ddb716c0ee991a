//! Which nodes are spot capacity, by their labels.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_model::cluster::ObjectMeta;
use slicebook_model::text::{Text, excerpt};

/// These are set on every node, from the cloud's own word. Another value therefore rules out the usual labels.
const OF_PROVISIONERS: [&str; 2] = ["karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType"];
/// CAST AI keeps its spot label on the on-demand nodes that stand in for spot ones.
const FALLBACK: &str = "scheduling.cast.ai/spot-fallback";

/// An empty value stands for any.
const USUAL: [(&str, &str); 22] = [
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
    // kOps
    ("node-role.kubernetes.io/spot-worker", ""),
    // eksctl, and the conventions of self-managed node groups
    ("node-lifecycle", "spot"),
    ("lifecycle", "Ec2Spot"),
    ("lifecycle", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("kubernetes.io/lifecycle", "spot"),
    ("aws.amazon.com/spot", "true"),
    ("cluster.x-k8s.io/interruptible", ""),
    ("machine.openshift.io/interruptible-instance", ""),
    ("spotinst.io/node-lifecycle", "spot"),
    ("scheduling.cast.ai/spot", "true"),
    ("oci.oraclecloud.com/oke-is-preemptible", "true"),
    ("node.alibabacloud.com/spot-strategy", "SpotAsPriceGo"),
    ("node.alibabacloud.com/spot-strategy", "SpotWithPriceLimit"),
    ("yandex.cloud/preemptible", "true"),
    ("nebius.com/preemptible", "true"),
];

/// A label that marks spot nodes: `KEY=VALUE`, or `KEY` for any value but `false`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct SpotLabel {
    pub key: Text,
    value: Text,
}

fn has(node: &ObjectMeta, key: &str, wanted: &str) -> bool {
    node.label(key).is_some_and(|value| match wanted {
        "" => !value.eq_ignore_ascii_case("false"),
        _ => value.eq_ignore_ascii_case(wanted),
    })
}

/// `own` are the labels that the user has named.
pub(super) fn is_spot(node: &ObjectMeta, own: &[SpotLabel]) -> bool {
    if own.iter().any(|label| has(node, &label.key, &label.value)) {
        return true;
    }
    match OF_PROVISIONERS.iter().find_map(|key| node.label(key)) {
        Some(capacity_type) => capacity_type.eq_ignore_ascii_case("spot"),
        None => USUAL.iter().any(|(key, value)| has(node, key, value)) && !has(node, FALLBACK, ""),
    }
}

pub(super) fn label_keys() -> impl Iterator<Item = &'static str> {
    USUAL.into_iter().map(|(key, _)| key).chain(OF_PROVISIONERS).chain([FALLBACK])
}

impl FromStr for SpotLabel {
    type Err = String;

    fn from_str(typed: &str) -> Result<SpotLabel, String> {
        let (key, value) = typed.split_once('=').unwrap_or((typed, ""));
        let key = key.trim();
        let value = value.trim();
        let is_allowed =
            |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
        // Kubernetes allows a prefix of 253 characters, and a name and a value of 63.
        if !(1..=317).contains(&key.len())
            || value.len() > 63
            || !key.chars().chain(value.chars()).all(is_allowed)
        {
            return Err(format!(
                "`{}` is not a node label. Write KEY=VALUE, or KEY for any value.",
                excerpt(typed)
            ));
        }
        Ok(SpotLabel { key: key.into(), value: value.into() })
    }
}

impl fmt::Display for SpotLabel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.value.as_str() {
            "" => out.write_str(&self.key),
            value => write!(out, "{}={value}", self.key),
        }
    }
}

impl TryFrom<String> for SpotLabel {
    type Error = String;

    fn try_from(typed: String) -> Result<SpotLabel, String> {
        typed.parse()
    }
}

impl From<SpotLabel> for String {
    fn from(label: SpotLabel) -> String {
        label.to_string()
    }
}
