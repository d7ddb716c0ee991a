//! The dimensions that reports filter and group by.
//!
//! To add one, add its variant and list it in `FIXED`. The compiler then finds every match that
//! needs it, since none has a wildcard arm.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, closest_match, excerpt};

use crate::cost_model::CostModel;
use crate::ledger::{PodColumn, PodField};

/// The value of something that has none.
pub const NONE: &str = "__none__";
/// The owner, namespace, workload, pod and labels of capacity that is allocated to no pod.
pub const IDLE: &str = "__idle__";
/// The group of all the values that a chart has no room for.
pub const OTHER: &str = "__other__";

/// A property of a cost that can be filtered and grouped by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Dimension {
    Cluster,
    Owner,
    Namespace,
    Workload,
    Pod,
    Node,
    NodePool,
    Category,
    Vendor,
    GpuModel,
    MigProfile,
    InstanceType,
    Region,
    CapacityType,
    IdleReason,
    Label(Text),
    NodeLabel(Text),
}

/// Where a scan finds a dimension's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DimensionSource {
    Pod,
    /// The ownership rules, applied to the pod.
    Owner,
    Node,
    Category,
    IdleReason,
    /// The row's GPU grant or, for idle, the node.
    MigProfile,
}

/// The dimensions that have no key, in the order in which pages offer them.
const FIXED: [Dimension; 15] = [
    Dimension::Owner,
    Dimension::Namespace,
    Dimension::Workload,
    Dimension::Pod,
    Dimension::Cluster,
    Dimension::NodePool,
    Dimension::Node,
    Dimension::Vendor,
    Dimension::GpuModel,
    Dimension::MigProfile,
    Dimension::InstanceType,
    Dimension::Region,
    Dimension::CapacityType,
    Dimension::IdleReason,
    Dimension::Category,
];

impl Dimension {
    /// All but the labels.
    pub fn fixed() -> impl Iterator<Item = Dimension> {
        FIXED.into_iter()
    }

    /// Its name in queries, without a label's key.
    fn name(&self) -> &'static str {
        match self {
            Dimension::Cluster => "cluster",
            Dimension::Owner => "owner",
            Dimension::Namespace => "namespace",
            Dimension::Workload => "workload",
            Dimension::Pod => "pod",
            Dimension::Node => "node",
            Dimension::NodePool => "node_pool",
            Dimension::Category => "category",
            Dimension::Vendor => "vendor",
            Dimension::GpuModel => "gpu_model",
            Dimension::MigProfile => "mig_profile",
            Dimension::InstanceType => "instance_type",
            Dimension::Region => "region",
            Dimension::CapacityType => "capacity_type",
            Dimension::IdleReason => "idle_reason",
            Dimension::Label(_) => "label",
            Dimension::NodeLabel(_) => "node_label",
        }
    }

    /// Its title on pages. A label's is its key.
    pub fn title(&self) -> &str {
        match self {
            Dimension::Cluster => "Cluster",
            Dimension::Owner => "Owner",
            Dimension::Namespace => "Namespace",
            Dimension::Workload => "Workload",
            Dimension::Pod => "Pod",
            Dimension::Node => "Node",
            Dimension::NodePool => "Node pool",
            Dimension::Category => "Category",
            Dimension::Vendor => "Vendor",
            Dimension::GpuModel => "GPU model",
            Dimension::MigProfile => "MIG profile",
            Dimension::InstanceType => "Instance type",
            Dimension::Region => "Region",
            Dimension::CapacityType => "Capacity type",
            Dimension::IdleReason => "Idle reason",
            Dimension::Label(key) | Dimension::NodeLabel(key) => key,
        }
    }

    pub(super) fn source(&self) -> DimensionSource {
        match self {
            Dimension::Namespace | Dimension::Workload | Dimension::Pod | Dimension::Label(_) => {
                DimensionSource::Pod
            }
            Dimension::Owner => DimensionSource::Owner,
            Dimension::Cluster
            | Dimension::Node
            | Dimension::NodePool
            | Dimension::Vendor
            | Dimension::GpuModel
            | Dimension::InstanceType
            | Dimension::Region
            | Dimension::CapacityType
            | Dimension::NodeLabel(_) => DimensionSource::Node,
            Dimension::Category => DimensionSource::Category,
            Dimension::IdleReason => DimensionSource::IdleReason,
            Dimension::MigProfile => DimensionSource::MigProfile,
        }
    }

    /// Whether it describes pods, and so is [`IDLE`] where there are none.
    pub fn describes_pods(&self) -> bool {
        matches!(self.source(), DimensionSource::Pod | DimensionSource::Owner)
    }

    /// Each pod's value, for a dimension whose source is [`DimensionSource::Pod`].
    pub(super) fn pod_column(&self, model: &CostModel) -> Arc<PodColumn> {
        let field = match self {
            Dimension::Namespace => PodField::Namespace,
            Dimension::Workload => PodField::Workload,
            Dimension::Pod => PodField::Pod,
            Dimension::Label(key) => PodField::Label(model.facts().symbols.get(key)),
            Dimension::Owner
            | Dimension::Cluster
            | Dimension::Node
            | Dimension::NodePool
            | Dimension::Vendor
            | Dimension::GpuModel
            | Dimension::InstanceType
            | Dimension::Region
            | Dimension::CapacityType
            | Dimension::NodeLabel(_)
            | Dimension::Category
            | Dimension::IdleReason
            | Dimension::MigProfile => unreachable!("{self} is not a field of pods"),
        };
        model.ledger.column(model.facts(), field)
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())?;
        if let Dimension::Label(key) | Dimension::NodeLabel(key) = self {
            write!(out, ":{key}")?;
        }
        Ok(())
    }
}

/// What a filter may have without quotes. Kubernetes' names, label keys and label values all fit.
pub(super) fn is_word_character(character: char) -> bool {
    !character.is_whitespace() && !character.is_control() && !"()=!<>,'\"&|~".contains(character)
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        let (name, key) = typed.split_once(':').unwrap_or((typed, ""));
        let has_key = !key.is_empty() && key.chars().all(is_word_character);
        match name.to_ascii_lowercase().as_str() {
            "label" if has_key => return Ok(Dimension::Label(key.into())),
            "node_label" if has_key => return Ok(Dimension::NodeLabel(key.into())),
            "label" | "node_label" => {
                return Err(format!(
                    "`{name}:` needs a label's key after it, such as {name}:team."
                ));
            }
            _ => {}
        }
        if let Some(fixed) = Dimension::fixed().find(|it| it.name().eq_ignore_ascii_case(typed)) {
            return Ok(fixed);
        }
        let hint = spelling_hint(typed, name, has_key.then_some(key));
        Err(format!("`{}` is not a dimension. {hint}", excerpt(typed)))
    }
}

/// What to write in place of `typed`, which is a `name` with or without a `key`.
fn spelling_hint(typed: &str, name: &str, key: Option<&str>) -> String {
    let names: Vec<&str> = FIXED.iter().map(Dimension::name).collect();
    let candidates = if key.is_some() { &["label", "node_label"] } else { names.as_slice() };
    match (closest_match(name, candidates.iter().copied()), key) {
        (Some(kind), Some(key)) => format!("Did you mean `{kind}:{}`?", excerpt(key)),
        (Some(name), None) => format!("Did you mean `{name}`?"),
        (None, _) => format!(
            "For a pod label write `label:{}`. The others are {} and node_label:KEY.",
            excerpt(typed),
            names.join(", ")
        ),
    }
}

impl TryFrom<String> for Dimension {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        typed.parse()
    }
}

impl From<Dimension> for String {
    fn from(dimension: Dimension) -> String {
        dimension.to_string()
    }
}
