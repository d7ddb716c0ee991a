//! Which nodes a price row is for.

use serde::{Deserialize, Serialize};
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::text::{Text, alphanumeric_lowercase, excerpt};

use super::capacity_type::CapacityType;
use super::machine::NodeDescription;
use super::node_label::NodeLabel;
use super::row::{PriceCells, PriceColumn, PriceRowError, filled_cell};

/// The nodes that a price row is for. The most specific field comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PriceSelector {
    pub node: Option<Text>,
    // Fields that 0.1 lacks are left out while empty, so that its prices keep their revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_label: Option<NodeLabel>,
    pub instance_type: Option<Text>,
    pub gpu_model: Option<Text>,
    /// An extended resource or a DRA driver. The row also makes it its nodes' accelerator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Text>,
    pub capacity_type: Option<CapacityType>,
    pub region: Option<Text>,
    pub cluster: Option<Text>,
}

impl PriceSelector {
    pub(super) fn from_cells(cells: &PriceCells) -> Result<PriceSelector, PriceRowError> {
        let cell = |column| filled_cell(cells, column);
        if let Some(model) = cell(PriceColumn::GpuModel) {
            gpu::check_unambiguous(model)?;
        }
        Ok(PriceSelector {
            node: cell(PriceColumn::Node).map(Text::from),
            node_pool: cell(PriceColumn::NodePool).map(Text::from),
            node_label: cell(PriceColumn::NodeLabel).map(str::parse).transpose()?,
            instance_type: cell(PriceColumn::InstanceType).map(Text::from),
            gpu_model: cell(PriceColumn::GpuModel).map(Text::from),
            resource: cell(PriceColumn::Resource).map(parse_resource_name).transpose()?,
            capacity_type: cell(PriceColumn::CapacityType).map(parse_capacity_type).transpose()?,
            region: cell(PriceColumn::Region).map(Text::from),
            cluster: cell(PriceColumn::Cluster).map(Text::from),
        })
    }

    /// The fields that are set, the most specific first.
    pub fn cells(&self) -> impl Iterator<Item = (PriceColumn, &str)> {
        let fields = [
            (PriceColumn::Node, self.node.as_deref()),
            (PriceColumn::NodePool, self.node_pool.as_deref()),
            (PriceColumn::NodeLabel, self.node_label.as_ref().map(NodeLabel::as_str)),
            (PriceColumn::InstanceType, self.instance_type.as_deref()),
            (PriceColumn::GpuModel, self.gpu_model.as_deref()),
            (PriceColumn::Resource, self.resource.as_deref()),
            (PriceColumn::CapacityType, self.capacity_type.map(CapacityType::name)),
            (PriceColumn::Region, self.region.as_deref()),
            (PriceColumn::Cluster, self.cluster.as_deref()),
        ];
        fields.into_iter().filter_map(|(column, value)| Some((column, value?)))
    }

    /// Whether it picks out machines, rather than a place, a market or a kind of GPU.
    pub fn names_nodes(&self) -> bool {
        self.node.is_some()
            || self.node_pool.is_some()
            || self.node_label.is_some()
            || self.instance_type.is_some()
    }

    /// Such as "p5.48xlarge, spot".
    pub fn describe(&self) -> String {
        self.joined(", ")
    }

    /// Its values with a separator between them, or "all nodes".
    pub(crate) fn joined(&self, separator: &str) -> String {
        let values: Vec<&str> = self.cells().map(|(_, value)| value).collect();
        if values.is_empty() { "all nodes".into() } else { values.join(separator) }
    }

    /// Of two rows that match, the heavier wins. Each field outweighs all later ones together.
    pub fn weight(&self) -> u32 {
        self.cells().map(|(column, _)| 1 << (PriceColumn::Cluster as u32 - column as u32)).sum()
    }

    /// The known models that its `gpu_model` covers.
    pub(super) fn models(&self) -> Vec<&'static AcceleratorModel> {
        let Some(typed) = &self.gpu_model else { return Vec::new() };
        gpu::models_for_user_input(typed).unwrap_or_default()
    }

    /// `models` is the result of [`Self::models`], which is too slow to repeat for every node.
    pub(super) fn matches(
        &self,
        machine: &NodeDescription,
        models: &[&'static AcceleratorModel],
    ) -> bool {
        allows(&self.node, Some(&machine.node))
            && allows(&self.node_pool, machine.pool.as_ref())
            && self.node_label.as_ref().is_none_or(|wanted| machine.has_label(wanted))
            && allows(&self.instance_type, machine.instance_type.as_ref())
            && allows(&self.region, machine.region.as_ref())
            && allows(&self.cluster, Some(&machine.cluster))
            && self.resource.as_ref().is_none_or(|wanted| machine.resource(wanted).is_some())
            && self.capacity_type.is_none_or(|wanted| wanted == machine.capacity_type)
            && self.gpu_model.as_ref().is_none_or(|typed| {
                machine.model.as_ref().is_some_and(|model| model.is_named(typed, models))
            })
    }
}

/// Whether a selector's field is not set, or equals a node's value in any case.
fn allows(wanted: &Option<Text>, actual: Option<&Text>) -> bool {
    let Some(wanted) = wanted else { return true };
    actual.is_some_and(|actual| actual.eq_ignore_ascii_case(wanted))
}

/// A resource has a domain and a name, and a driver is a domain.
fn parse_resource_name(text: &str) -> Result<Text, PriceRowError> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    if !text.contains(['/', '.']) || !text.chars().all(is_allowed) {
        return Err(PriceRowError::NotAResource(excerpt(text)));
    }
    Ok(text.into())
}

/// Reads a capacity type in any of its usual spellings.
pub fn parse_capacity_type(text: &str) -> Result<CapacityType, PriceRowError> {
    match alphanumeric_lowercase(text).as_str() {
        "ondemand" => Ok(CapacityType::OnDemand),
        "spot" | "preemptible" => Ok(CapacityType::Spot),
        _ => Err(PriceRowError::UnknownCapacityType(excerpt(text))),
    }
}
