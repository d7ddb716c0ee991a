//! Describes a node by what prices and reports select on: instance type, region, model and so on.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::ObjectMeta;
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::text::{Text, alphanumeric_lowercase};

use super::capacity_type::{self, CapacityType, SpotLabel};
use super::list::{self, InstanceType};
use super::node_label::NodeLabel;
use super::split::NodeSize;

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

/// The model of a node's GPUs, which the table of models may not know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "NamedGpuModel", into = "NamedGpuModel")]
pub struct NodeGpuModel {
    /// The table's name for it, or else the node's.
    pub name: Text,
    pub known: Option<&'static AcceleratorModel>,
    /// The node's name for the part of a GPU that it has, such as `GRID-A100-10C`.
    pub vgpu_type: Option<Text>,
}

/// A [`NodeGpuModel`] as a segment's summary keeps it.
#[derive(Serialize, Deserialize)]
struct NamedGpuModel {
    name: Text,
    is_known: bool,
    vgpu_type: Option<Text>,
}

impl From<NodeGpuModel> for NamedGpuModel {
    fn from(NodeGpuModel { name, known, vgpu_type }: NodeGpuModel) -> NamedGpuModel {
        NamedGpuModel { name, is_known: known.is_some(), vgpu_type }
    }
}

impl From<NamedGpuModel> for NodeGpuModel {
    fn from(NamedGpuModel { name, is_known, vgpu_type }: NamedGpuModel) -> NodeGpuModel {
        let known = gpu::models().iter().find(|model| is_known && model.name == name);
        NodeGpuModel { name, known, vgpu_type }
    }
}

impl NodeGpuModel {
    pub fn known(model: &'static AcceleratorModel) -> Self {
        Self { name: model.name.into(), known: Some(model), vgpu_type: None }
    }

    pub fn unknown(name: &str) -> Self {
        let name = gpu::base_product_name(name).replace(' ', "-").into();
        Self { name, known: None, vgpu_type: None }
    }

    /// Whether what a user `typed` covers this model. `meant` are the known models that it covers.
    pub fn is_named(&self, typed: &str, meant: &[&'static AcceleratorModel]) -> bool {
        let names_model = match self.known {
            Some(model) => meant.contains(&model),
            None => gpu::is_same_product(&self.name, typed),
        };
        names_model || self.vgpu_type.as_ref().is_some_and(|name| gpu::is_same_product(name, typed))
    }
}

/// The properties of a node that price rows match, and that reports group by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// Those of its labels whose keys some price row names.
    pub priced_labels: Box<[NodeLabel]>,
}

impl NodeDescription {
    /// The node labels that [`Self::of`] reads.
    pub fn label_keys() -> impl Iterator<Item = &'static str> {
        let keys = TYPE_LABELS.into_iter().chain(REGION_LABELS).chain(POOL_LABELS);
        keys.chain(capacity_type::label_keys())
    }

    /// Such as "8 × A100", or "64 vCPU, 256 GiB" for a node without GPUs.
    pub fn hardware_label(&self, size: NodeSize) -> String {
        let NodeSize { gpus, cpus, memory_gib } = size;
        if !size.has_gpus() {
            return format!(
                "{} vCPU, {} GiB",
                cpus.normalize(),
                memory_gib.round_dp(1).normalize()
            );
        }
        match (self.model_name(), self.vendor.as_deref()) {
            (Some(model), _) => format!("{gpus} × {model}"),
            (None, None | Some(nvidia::VENDOR)) => format!("{gpus} × GPU of unknown model"),
            (None, Some(vendor)) => format!("{gpus} × {vendor} accelerator of unknown model"),
        }
    }

    /// Leaves the vendor and the model empty, since they take more than labels to tell.
    pub fn of(
        cluster: &str,
        node: &ObjectMeta,
        resources: Arc<[Text]>,
        spot_labels: &[SpotLabel],
        priced_label_keys: &BTreeSet<&str>,
    ) -> Self {
        let priced_labels =
            priced_label_keys.iter().filter_map(|key| Some(NodeLabel::new(key, node.label(key)?)));
        Self {
            cluster: cluster.into(),
            node: node.name.clone(),
            instance_type: first_label(node, &TYPE_LABELS),
            region: first_label(node, &REGION_LABELS),
            pool: first_label(node, &POOL_LABELS),
            capacity_type: CapacityType::of_node(node, spot_labels),
            vendor: None,
            model: None,
            resources,
            priced_labels: priced_labels.collect(),
        }
    }

    pub(super) fn has_label(&self, wanted: &NodeLabel) -> bool {
        self.priced_labels.iter().any(|label| label.matches(wanted))
    }

    /// Its instance type in the built-in table of list prices.
    pub fn listed_instance_type(&self) -> Option<&'static InstanceType> {
        list::instance_type(self.instance_type.as_deref()?)
    }

    /// The node's spelling of a resource or driver. Punctuation is ignored, as Prometheus loses it.
    pub fn resource(&self, typed: &str) -> Option<&Text> {
        let wanted = alphanumeric_lowercase(typed);
        self.resources.iter().find(|name| alphanumeric_lowercase(name) == wanted)
    }

    #[inline]
    pub fn known_model(&self) -> Option<&'static AcceleratorModel> {
        self.model.as_ref()?.known
    }

    #[inline]
    pub fn model_name(&self) -> Option<&str> {
        self.model.as_ref().map(|model| model.name.as_str())
    }

    /// What a price is needed for, such as "spot p5.48xlarge in eu-west-1".
    /// It is hashed into the ids of stored findings, so its wording must not change.
    pub fn type_name(&self) -> Text {
        let spot = if self.capacity_type == CapacityType::Spot { "spot " } else { "" };
        let kind = match (&self.instance_type, self.model_name()) {
            (Some(name), _) => name.to_string(),
            (None, Some(model)) => format!("{model} nodes without an instance type"),
            (None, None) => "nodes without an instance type".to_owned(),
        };
        match &self.region {
            Some(region) => format!("{spot}{kind} in {region}").into(),
            None => format!("{spot}{kind}").into(),
        }
    }
}

fn first_label(node: &ObjectMeta, keys: &[&str]) -> Option<Text> {
    let mut values = keys.iter().filter_map(|key| node.label(key));
    values.find(|value| !value.is_empty()).map(Text::from)
}
