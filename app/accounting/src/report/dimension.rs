//! What reports filter and group by.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::PodField;
use slicebook_model::cluster::Facts;
use slicebook_model::text::{Text, closest_match, excerpt};

/// The value of something that has none.
pub const NONE: &str = "__none__";
/// The namespace, workload, pod and labels of capacity that no pod holds.
pub const IDLE: &str = "__idle__";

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

/// Each with its name in queries and its title on pages.
const FIXED: [(Dimension, &str, &str); 15] = [
    (Dimension::Owner, "owner", "Owner"),
    (Dimension::Namespace, "namespace", "Namespace"),
    (Dimension::Workload, "workload", "Workload"),
    (Dimension::Pod, "pod", "Pod"),
    (Dimension::Cluster, "cluster", "Cluster"),
    (Dimension::NodePool, "node_pool", "Node pool"),
    (Dimension::Node, "node", "Node"),
    (Dimension::Vendor, "vendor", "Vendor"),
    (Dimension::GpuModel, "gpu_model", "GPU model"),
    (Dimension::MigProfile, "mig_profile", "MIG profile"),
    (Dimension::InstanceType, "instance_type", "Instance type"),
    (Dimension::Region, "region", "Region"),
    (Dimension::CapacityType, "capacity_type", "Capacity type"),
    (Dimension::IdleReason, "idle_reason", "Idle reason"),
    (Dimension::Category, "category", "Category"),
];

impl Dimension {
    /// All but the labels.
    pub fn fixed() -> impl Iterator<Item = Dimension> {
        FIXED.into_iter().map(|(dimension, ..)| dimension)
    }

    pub fn title(&self) -> &str {
        match self {
            Dimension::Label(key) | Dimension::NodeLabel(key) => key,
            fixed => {
                FIXED.iter().find(|(known, ..)| known == fixed).map_or("", |(.., title)| title)
            }
        }
    }

    /// The ledger's column for a dimension of pods that facts alone decide.
    pub(crate) fn ledger_field(&self, facts: &Facts) -> Option<PodField> {
        match self {
            Dimension::Namespace => Some(PodField::Namespace),
            Dimension::Workload => Some(PodField::Workload),
            Dimension::Pod => Some(PodField::Pod),
            Dimension::Label(key) => Some(PodField::Label(facts.symbols.get(key))),
            _ => None,
        }
    }

    /// Whether it describes pods, and so is [`IDLE`] where there are none.
    pub fn describes_pods(&self) -> bool {
        matches!(
            self,
            Dimension::Owner
                | Dimension::Namespace
                | Dimension::Workload
                | Dimension::Pod
                | Dimension::Label(_)
        )
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Dimension::Label(key) => write!(out, "label:{key}"),
            Dimension::NodeLabel(key) => write!(out, "node_label:{key}"),
            fixed => out.write_str(
                FIXED.iter().find(|(known, ..)| known == fixed).map_or("", |(_, name, _)| name),
            ),
        }
    }
}

/// What may stand in a filter without quotes. Kubernetes' names, label keys and label values all may.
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
        if let Some((dimension, ..)) =
            FIXED.into_iter().find(|(_, known, _)| known.eq_ignore_ascii_case(typed))
        {
            return Ok(dimension);
        }
        let names = FIXED.map(|(_, name, _)| name);
        let hint = match (
            has_key,
            closest_match(
                name,
                if has_key { &["label", "node_label"][..] } else { &names }.iter().copied(),
            ),
        ) {
            (true, Some(kind)) => format!("Did you mean `{kind}:{}`?", excerpt(key)),
            (false, Some(name)) => format!("Did you mean `{name}`?"),
            (_, None) => format!(
                "For a pod label write `label:{}`. The others are {} and node_label:KEY.",
                excerpt(typed),
                names.join(", ")
            ),
        };
        Err(format!("`{}` is not a dimension. {hint}", excerpt(typed)))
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
