//! Applies a report filter to findings and nodes, by giving their value of each dimension.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::report::row_keys::node_value;
use slicebook_accounting::report::{Dimension, Filter};
use slicebook_model::text::Text;
use slicebook_model::units::CostCategory;

use crate::findings::at_stake::period_indexes;
use crate::tracker::{Detection, FindingPod, NodeState};

/// What a filter is asked about: a finding, or a node.
struct FilterSubject<'a> {
    cluster: Option<&'a Text>,
    node: Option<&'a Text>,
    /// The node's latest period in the ledger.
    period: Option<&'a NodePeriod>,
    pod: Option<&'a FindingPod>,
}

impl<'a> FilterSubject<'a> {
    fn new(
        cost_model: &'a CostModel,
        cluster: Option<&'a Text>,
        node: Option<&'a Text>,
        pod: Option<&'a FindingPod>,
    ) -> FilterSubject<'a> {
        let period = cluster.zip(node).and_then(|(cluster, node)| {
            let latest = period_indexes(cost_model, cluster, Some(node)).pop()?;
            Some(&cost_model.node_periods()[latest])
        });
        FilterSubject { cluster, node, period, pod }
    }

    /// There is no wildcard arm, so that a new dimension has to be given a value here.
    fn value(&self, dimension: &Dimension) -> Option<&'a str> {
        match dimension {
            Dimension::Category => Some(CostCategory::Gpu.name()),
            Dimension::Cluster => self.cluster.map(Text::as_str),
            Dimension::Node => self.node.map(Text::as_str),
            Dimension::Namespace => Some(&self.pod?.namespace),
            Dimension::Workload => Some(&self.pod?.workload),
            Dimension::Pod => Some(&self.pod?.name),
            Dimension::Owner => self.pod?.owner.as_deref(),
            Dimension::Label(key) => self.pod?.labels.get(key).map(Text::as_str),
            Dimension::MigProfile => self.period?.supply.profile.as_deref(),
            Dimension::NodePool
            | Dimension::Vendor
            | Dimension::GpuModel
            | Dimension::InstanceType
            | Dimension::Region
            | Dimension::CapacityType
            | Dimension::NodeLabel(_) => node_value(self.period?, dimension),
            // Only idle cost has a reason.
            Dimension::IdleReason => None,
        }
    }

    fn passes(&self, filter: &Filter) -> bool {
        filter.matches(|dimension| self.value(dimension))
    }
}

pub(super) fn detection_passes(
    cost_model: &CostModel,
    filter: &Filter,
    detection: &Detection,
) -> bool {
    let Detection { cluster, node, pod, .. } = detection;
    FilterSubject::new(cost_model, cluster.as_ref(), node.as_ref(), pod.as_ref()).passes(filter)
}

/// `filter` should come from [`node_filter`].
pub(super) fn node_passes(cost_model: &CostModel, filter: &Filter, state: &NodeState) -> bool {
    FilterSubject::new(cost_model, Some(&state.cluster), Some(&state.node), None).passes(filter)
}

/// The parts of a filter that are about nodes. A condition on pods must not hide every node.
pub(super) fn node_filter(filter: &Filter) -> Filter {
    Filter::all(filter.parts().iter().filter(|part| is_about_nodes(part)).cloned())
}

fn is_about_nodes(filter: &Filter) -> bool {
    filter.conditions().iter().all(|condition| {
        !condition.dimension.describes_pods() && condition.dimension != Dimension::Category
    })
}
