//! Where Kubernetes' scheduler would let each pod run, by its selector, affinity and tolerations.

use std::collections::BTreeMap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_model::cluster::{Node, SchedulingConstraints, Taint, Toleration};
use slicebook_model::time::{Span, Timestamp};

use super::plannable_node::{PlannableNode, instant, requests_gpus, thousandths_to_mib};
use crate::export::DEVICES_LABEL;
use crate::scenario::NonGpuPods;

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// Each node that a pod names becomes a type of its own. Beyond so many distinct constraints, names
/// are ignored, and such nodes are only pinned.
const CONSTRAINTS_WITH_NAMES_MAX: usize = 200;
/// These taints tell a node's state, so a new node of its type would not have them.
const STATE_TAINT_PREFIXES: [&str; 4] =
    ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeleted"];

/// What limits the planning of one node.
pub struct NodeRestrictions {
    /// The numbers of the constraints that it does not meet.
    pub unmet_constraints: Vec<u32>,
    pub is_cordoned: bool,
    /// A pod on it names the node, or depends on where other pods are.
    pub has_immovable_pod: bool,
    /// A pod runs on it that the scheduler would not put there again.
    pub has_nonconforming_pod: bool,
    /// Some pod may use it only for its name, which no other node has.
    pub is_selected_by_name: bool,
    pub non_gpu_pods: NonGpuPods,
}

/// What decides a pod's constraints: the index of its demand and, where that has none on record,
/// the taints of its node.
type PodKey<'a> = (u32, &'a [Taint]);

/// The distinct constraints of the pods with GPUs, numbered from 1.
#[derive(Default)]
pub struct ConstraintIndex<'a> {
    distinct: IndexSet<SchedulingConstraints, RandomState>,
    numbers: HashMap<PodKey<'a>, u32>,
}

impl<'a> ConstraintIndex<'a> {
    pub fn new(nodes: &[PlannableNode<'a>], window: Span) -> Self {
        let with_names = ConstraintIndex::of_pods(nodes, window, true);
        if with_names.distinct.len() <= CONSTRAINTS_WITH_NAMES_MAX {
            return with_names;
        }
        ConstraintIndex::of_pods(nodes, window, false)
    }

    fn of_pods(nodes: &[PlannableNode<'a>], window: Span, keeps_node_names: bool) -> Self {
        let mut index = ConstraintIndex::default();
        for node in nodes {
            index.add_pods(node, window, keeps_node_names);
        }
        index
    }

    fn add_pods(&mut self, node: &PlannableNode<'a>, window: Span, keeps_node_names: bool) {
        for (row, _) in node.period.rows_in(window) {
            if !requests_gpus(node.cost_model.allocation(row)) {
                continue;
            }
            self.numbers.entry(pod_key(node, row.pod_version)).or_insert_with(|| {
                let constraints = recorded_or_implied_constraints(node, row.pod_version);
                let (index, _) =
                    self.distinct.insert_full(for_node_types(constraints, keeps_node_names));
                index as u32 + 1
            });
        }
    }

    /// The number of a pod's constraints, or 0 if it is not known.
    pub fn number_of(&self, node: &PlannableNode<'a>, pod_version: u32) -> u32 {
        self.numbers.get(&pod_key(node, pod_version)).copied().unwrap_or(0)
    }

    pub fn restrictions(&self, node: &PlannableNode<'a>, time: Timestamp) -> NodeRestrictions {
        let mut healthy = Node::clone(&node.period.node);
        healthy.taints.retain(|taint| !is_state_taint(taint));
        let mut nameless = healthy.clone();
        nameless.meta.name = Default::default();
        nameless.meta.labels.remove(HOSTNAME_LABEL);

        let mut restrictions = NodeRestrictions {
            unmet_constraints: Vec::new(),
            is_cordoned: node.period.availability != NodeAvailability::Ready
                || healthy.taints != node.period.node.taints,
            has_immovable_pod: false,
            has_nonconforming_pod: false,
            is_selected_by_name: false,
            non_gpu_pods: NonGpuPods::default(),
        };
        for (constraints, number) in self.distinct.iter().zip(1..) {
            if !constraints.allows(&healthy) {
                restrictions.unmet_constraints.push(number);
            } else if !constraints.allows(&nameless) {
                restrictions.is_selected_by_name = true;
            }
        }
        for (pod_version, has_gpus) in pods_at(node, time) {
            let demand = node.cost_model.pod_demand(pod_version);
            if has_gpus {
                restrictions.accept_running_pod(self.number_of(node, pod_version));
                restrictions.has_immovable_pod |=
                    demand.constraints.as_deref().is_some_and(is_immovable);
            } else if !demand.is_on_every_node && !demand.reserves_for_others {
                let total = &mut restrictions.non_gpu_pods;
                total.pods += 1;
                total.cpu_milli = total.cpu_milli.saturating_add(demand.requests.effective("cpu"));
                total.ram_mib += thousandths_to_mib(demand.requests.effective("memory"));
            }
        }
        restrictions
    }
}

impl NodeRestrictions {
    /// A pod that runs on the node may stay, even if the node no longer meets its constraints.
    fn accept_running_pod(&mut self, constraints: u32) {
        if let Ok(index) = self.unmet_constraints.binary_search(&constraints) {
            self.unmet_constraints.remove(index);
            self.has_nonconforming_pod = true;
        }
    }
}

/// The pods on a node at one time, and whether each has GPUs. A pod can have several rows.
fn pods_at(node: &PlannableNode, time: Timestamp) -> BTreeMap<u32, bool> {
    let mut pods = BTreeMap::new();
    for (row, _) in node.period.rows_in(instant(time)) {
        *pods.entry(row.pod_version).or_default() |= requests_gpus(node.cost_model.allocation(row));
    }
    pods
}

fn pod_key<'a>(node: &PlannableNode<'a>, pod_version: u32) -> PodKey<'a> {
    let is_on_record = node.cost_model.pod_demand(pod_version).constraints.is_some();
    let taints: &[Taint] = if is_on_record { &[] } else { &node.period.node.taints };
    (node.cost_model.pod(pod_version).demand, taints)
}

/// A pod without constraints on record is known to tolerate the taints of the node that it ran on.
fn recorded_or_implied_constraints(
    node: &PlannableNode,
    pod_version: u32,
) -> SchedulingConstraints {
    if let Some(recorded) = node.cost_model.pod_demand(pod_version).constraints.as_deref() {
        return recorded.clone();
    }
    let tolerations = node
        .period
        .node
        .taints
        .iter()
        .map(|taint| Toleration { taint: taint.clone(), is_of_any_value: false })
        .collect();
    SchedulingConstraints { tolerations, ..SchedulingConstraints::default() }
}

/// Keeps only the constraints that a node's type can meet.
fn for_node_types(
    mut constraints: SchedulingConstraints,
    keeps_node_names: bool,
) -> SchedulingConstraints {
    let is_kept =
        |label: &str| (keeps_node_names || label != HOSTNAME_LABEL) && !is_layout_label(label);
    constraints.selector.retain(|label, _| is_kept(label));
    constraints.tolerations.retain(|toleration| !is_state_taint(&toleration.taint));
    for term in &mut constraints.terms {
        if !keeps_node_names {
            term.name.clear();
        }
        term.labels.retain(|requirement| is_kept(&requirement.key));
    }
    // Terms are alternatives, and one that asks nothing more is met by every type.
    if constraints.terms.iter().any(|term| term.labels.is_empty() && term.name.is_empty()) {
        constraints.terms.clear();
    }
    SchedulingConstraints { is_gated: false, depends_on_pods: false, ..constraints }
}

fn is_state_taint(taint: &Taint) -> bool {
    STATE_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
}

/// The export rewrites these labels, and says to drop the selectors that use them.
fn is_layout_label(label: &str) -> bool {
    label.starts_with("nvidia.com/mig.config") || label == DEVICES_LABEL
}

fn is_immovable(constraints: &SchedulingConstraints) -> bool {
    constraints.depends_on_pods
        || constraints.selector.contains_key(HOSTNAME_LABEL)
        || constraints.terms.iter().any(|term| {
            !term.name.is_empty() || term.labels.iter().any(|label| label.key == HOSTNAME_LABEL)
        })
}
