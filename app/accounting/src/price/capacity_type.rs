//! Tells spot nodes from on-demand ones, by their labels.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::cluster::ObjectMeta;
use slicebook_model::text::{Text, excerpt, named_enum};

use super::node_label::is_valid_label;

named_enum! {
    /// How a node is bought from its cloud.
    CapacityType { OnDemand = "on-demand", Spot = "spot" }
}

/// Provisioners set these on every node, from what the cloud says. They overrule [`SPOT_LABELS`].
const PROVISIONER_LABELS: [&str; 2] =
    ["karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType"];
/// CAST AI keeps its spot label on the on-demand nodes that stand in for spot ones.
const SPOT_FALLBACK_LABEL: &str = "scheduling.cast.ai/spot-fallback";
/// Matches any value but `false`.
const ANY_VALUE: &str = "";

/// The keys and values that usually mark a spot node.
const SPOT_LABELS: [(&str, &str); 22] = [
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
    // kOps
    ("node-role.kubernetes.io/spot-worker", ANY_VALUE),
    // eksctl, and the conventions of self-managed node groups
    ("node-lifecycle", "spot"),
    ("lifecycle", "Ec2Spot"),
    ("lifecycle", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("kubernetes.io/lifecycle", "spot"),
    ("aws.amazon.com/spot", "true"),
    ("cluster.x-k8s.io/interruptible", ANY_VALUE),
    ("machine.openshift.io/interruptible-instance", ANY_VALUE),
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

impl CapacityType {
    /// `user_labels` mark spot nodes, whatever other labels say.
    pub(super) fn of_node(node: &ObjectMeta, user_labels: &[SpotLabel]) -> CapacityType {
        if user_labels.iter().any(|label| has_label(node, &label.key, &label.value)) {
            return CapacityType::Spot;
        }
        let is_spot = match PROVISIONER_LABELS.iter().find_map(|key| node.label(key)) {
            Some(capacity_type) => capacity_type.eq_ignore_ascii_case("spot"),
            None => {
                SPOT_LABELS.iter().any(|(key, value)| has_label(node, key, value))
                    && !has_label(node, SPOT_FALLBACK_LABEL, ANY_VALUE)
            }
        };
        if is_spot { CapacityType::Spot } else { CapacityType::OnDemand }
    }
}

fn has_label(node: &ObjectMeta, key: &str, wanted: &str) -> bool {
    node.label(key).is_some_and(|value| match wanted {
        ANY_VALUE => !value.eq_ignore_ascii_case("false"),
        _ => value.eq_ignore_ascii_case(wanted),
    })
}

/// The built-in label keys that are read here.
pub(super) fn label_keys() -> impl Iterator<Item = &'static str> {
    let keys = SPOT_LABELS.into_iter().map(|(key, _)| key);
    keys.chain(PROVISIONER_LABELS).chain([SPOT_FALLBACK_LABEL])
}

impl FromStr for SpotLabel {
    type Err = String;

    fn from_str(typed: &str) -> Result<SpotLabel, String> {
        let (key, value) = typed.split_once('=').unwrap_or((typed, ANY_VALUE));
        let key = key.trim();
        let value = value.trim();
        if !is_valid_label(key, value) {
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
            ANY_VALUE => out.write_str(&self.key),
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
