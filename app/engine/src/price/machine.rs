//! What a node is, as prices and reports name it.

use super::list;
use crate::cluster::Meta;
use crate::gpu::{self, Model};
use crate::text::{Text, named_enum, squash};

named_enum! {
    CapacityType { OnDemand = "on-demand", Spot = "spot" }
}

const TYPE_LABELS: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const REGION_LABELS: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
const SPOT_LABELS: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
];
const POOL_LABELS: [&str; 8] = [
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuModel {
    /// The table's name for it, else the node's own.
    pub name: Text,
    pub known: Option<&'static Model>,
}

impl GpuModel {
    pub fn known(model: &'static Model) -> Self {
        Self { name: model.name.into(), known: Some(model) }
    }

    /// Whether a person's words, already narrowed to `meant`, cover this model.
    pub fn is_named(&self, words: &str, meant: &[&'static Model]) -> bool {
        let bare = |name: &str| squash(gpu::plain_name(name)).replace("nvidia", "");
        self.known.map_or_else(|| bare(&self.name) == bare(words), |model| meant.contains(&model))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub cluster: Text,
    pub node: Text,
    pub instance_type: Option<Text>,
    pub region: Option<Text>,
    pub pool: Option<Text>,
    pub capacity_type: CapacityType,
    pub model: Option<GpuModel>,
}

impl Machine {
    pub fn label_keys() -> impl Iterator<Item = &'static str> {
        TYPE_LABELS.into_iter().chain(REGION_LABELS).chain(POOL_LABELS).chain(SPOT_LABELS.map(|(key, _)| key))
    }

    /// Reads all but the model, which takes more than labels to tell.
    pub fn of(cluster: &str, node: &Meta) -> Self {
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| node.label(key).filter(|value| !value.is_empty())).map(Text::from)
        };
        let is_spot =
            SPOT_LABELS.iter().any(|(key, spot)| node.label(key).is_some_and(|value| value.eq_ignore_ascii_case(spot)));
        Self {
            cluster: cluster.into(),
            node: node.name.clone(),
            instance_type: first(&TYPE_LABELS),
            region: first(&REGION_LABELS),
            pool: first(&POOL_LABELS),
            capacity_type: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
            model: None,
        }
    }

    pub fn listed(&self) -> Option<&'static list::InstanceType> {
        list::instance_type(self.instance_type.as_deref()?)
    }

    pub fn known_model(&self) -> Option<&'static Model> {
        self.model.as_ref()?.known
    }

    pub fn model_name(&self) -> Option<&str> {
        self.model.as_ref().map(|model| model.name.as_str())
    }

    /// What a price is needed for: "spot p5.48xlarge in eu-west-1".
    pub fn type_name(&self) -> Text {
        let spot = if self.capacity_type == CapacityType::Spot { "spot " } else { "" };
        let region = self.region.as_ref().map(|region| format!(" in {region}")).unwrap_or_default();
        match (&self.instance_type, self.model_name()) {
            (Some(name), _) => format!("{spot}{name}{region}").into(),
            (None, Some(model)) => format!("{spot}{model} nodes without an instance type{region}").into(),
            (None, None) => format!("{spot}nodes without an instance type{region}").into(),
        }
    }
}
