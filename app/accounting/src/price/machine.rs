//! What a node is, as prices and reports name it.

use std::sync::Arc;

use super::{SpotLabel, list, spot};
use slicebook_model::cluster::ObjectMeta;
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::text::{Text, alphanumeric_lowercase, named_enum};

named_enum! {
    CapacityType { OnDemand = "on-demand", Spot = "spot" }
}

const TYPE_LABELS: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const REGION_LABELS: [&str; 2] =
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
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
pub struct NodeGpuModel {
    /// The table's name for it, else the node's own.
    pub name: Text,
    pub known: Option<&'static AcceleratorModel>,
    /// The node's own name for the part of it that it has, such as `GRID-A100-10C`.
    pub vgpu_type: Option<Text>,
}

impl NodeGpuModel {
    pub fn known(model: &'static AcceleratorModel) -> Self {
        Self { name: model.name.into(), known: Some(model), vgpu_type: None }
    }

    pub fn unknown(name: &str) -> Self {
        Self {
            name: gpu::base_product_name(name).replace(' ', "-").into(),
            known: None,
            vgpu_type: None,
        }
    }

    /// Whether a person's words, already narrowed to `meant`, cover this model.
    pub fn is_named(&self, words: &str, meant: &[&'static AcceleratorModel]) -> bool {
        let is_of_card = self.known.map_or_else(
            || gpu::is_same_product(&self.name, words),
            |model| meant.contains(&model),
        );
        is_of_card || self.vgpu_type.as_ref().is_some_and(|name| gpu::is_same_product(name, words))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeDescription {
    pub cluster: Text,
    pub node: Text,
    pub instance_type: Option<Text>,
    pub region: Option<Text>,
    pub pool: Option<Text>,
    pub capacity_type: CapacityType,
    pub vendor: Option<Text>,
    pub model: Option<NodeGpuModel>,
    /// The extended resources and DRA drivers that it has at any time.
    pub resources: Arc<[Text]>,
}

impl NodeDescription {
    pub fn label_keys() -> impl Iterator<Item = &'static str> {
        TYPE_LABELS.into_iter().chain(REGION_LABELS).chain(POOL_LABELS).chain(spot::label_keys())
    }

    /// Reads all but the vendor and the model, which take more than labels to tell.
    pub fn of(
        cluster: &str,
        node: &ObjectMeta,
        resources: Arc<[Text]>,
        spot_labels: &[SpotLabel],
    ) -> Self {
        let first = |keys: &[&str]| {
            keys.iter()
                .find_map(|key| node.label(key).filter(|value| !value.is_empty()))
                .map(Text::from)
        };
        let is_spot = spot::is_spot(node, spot_labels);
        Self {
            cluster: cluster.into(),
            node: node.name.clone(),
            instance_type: first(&TYPE_LABELS),
            region: first(&REGION_LABELS),
            pool: first(&POOL_LABELS),
            capacity_type: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
            vendor: None,
            model: None,
            resources,
        }
    }

    pub fn listed_instance_type(&self) -> Option<&'static list::InstanceType> {
        list::instance_type(self.instance_type.as_deref()?)
    }

    /// Its own spelling of a resource or driver. Prometheus keeps no punctuation, so that is passed over.
    pub fn resource(&self, typed: &str) -> Option<&Text> {
        let wanted = alphanumeric_lowercase(typed);
        self.resources.iter().find(|name| alphanumeric_lowercase(name) == wanted)
    }

    pub fn known_model(&self) -> Option<&'static AcceleratorModel> {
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
            (None, Some(model)) => {
                format!("{spot}{model} nodes without an instance type{region}").into()
            }
            (None, None) => format!("{spot}nodes without an instance type{region}").into(),
        }
    }
}
