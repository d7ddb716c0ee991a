//! Works out which nodes and workloads a plan changes, and the labels that its nodes need.

use std::collections::{BTreeMap, BTreeSet};

use super::mig_parted::{CONFIG_LABEL, node_config_name};
use super::quoting::shell_word;
use crate::restarts::NodeTransition;
use crate::scenario::{MigStrategy, PlanNode, PlanNodeType, Scenario};

/// Slicebook's own label. It tells apart nodes that give different devices the same resource name.
pub const DEVICES_LABEL: &str = "gpu-devices";

/// A node label's key and value.
pub type Label = (&'static str, String);

/// A planned node that is new or repartitioned.
pub struct ChangedNode<'a> {
    pub node: &'a PlanNode,
    pub is_new: bool,
}

/// What becomes of one of today's nodes.
pub struct TodaysNode<'a> {
    pub transition: NodeTransition<'a>,
    /// The workload of each pod with GPUs that restarts.
    pub restarting_pods: Vec<usize>,
}

/// The difference between today and a plan, from which every file of an export is written.
pub struct PlanChanges<'a> {
    pub scenario: &'a Scenario,
    pub todays_nodes: Vec<TodaysNode<'a>>,
    pub changed_nodes: Vec<ChangedNode<'a>>,
    pub restarting_workloads: BTreeSet<usize>,
    /// The workloads that restart, or have pods on changed nodes. Only their requests change.
    pub affected_workloads: BTreeSet<usize>,
    /// The unchanged nodes that run affected workloads, whose selectors will need a label.
    pub relabelled_nodes: Vec<&'a PlanNode>,
    /// Each command then names its cluster.
    has_several_clusters: bool,
}

impl<'a> PlanChanges<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut todays_nodes = Vec::new();
        let mut surviving_by_name = BTreeMap::new();
        let mut restarting_workloads = BTreeSet::new();
        for transition in scenario.node_transitions() {
            let today = transition.today;
            if transition.planned.is_some() {
                surviving_by_name.insert((today.type_index, &today.name), today);
            }
            let restarting_pods = scenario.restarting_pods(transition);
            restarting_workloads.extend(&restarting_pods);
            todays_nodes.push(TodaysNode { transition, restarting_pods });
        }

        let mut affected_workloads = restarting_workloads.clone();
        let mut changed_nodes = Vec::new();
        let mut relabelled_nodes: Vec<&PlanNode> = Vec::new();
        // A node that shares in software has a set-up of its own, which is left alone.
        for node in scenario.plan.nodes.iter().filter(|node| node.sharing.is_none()) {
            let today = surviving_by_name.get(&(node.type_index, &node.name));
            if today.is_some_and(|today| node.has_same_layout(today)) {
                relabelled_nodes.push(node);
            } else {
                changed_nodes.push(ChangedNode { node, is_new: today.is_none() });
                affected_workloads.extend(node.device_workloads());
            }
        }
        relabelled_nodes.retain(|node| {
            node.device_workloads().any(|index| affected_workloads.contains(&index))
        });

        let clusters: BTreeSet<_> =
            scenario.plan.types.iter().map(|node_type| &node_type.cluster).collect();
        PlanChanges {
            scenario,
            todays_nodes,
            changed_nodes,
            restarting_workloads,
            affected_workloads,
            relabelled_nodes,
            has_several_clusters: clusters.len() > 1,
        }
    }

    pub fn type_of(&self, node: &PlanNode) -> &'a PlanNodeType {
        self.scenario.plan.type_of(node)
    }

    /// " in cluster east", or nothing for a node without a cluster.
    pub fn in_cluster(&self, node: &PlanNode) -> String {
        match &self.type_of(node).cluster {
            Some(cluster) => format!(" in cluster {cluster}"),
            None => String::new(),
        }
    }

    /// The start of a command for the cluster that a node is in.
    pub fn kubectl(&self, node: &PlanNode) -> String {
        match &self.type_of(node).cluster {
            Some(cluster) if self.has_several_clusters => {
                format!("kubectl --context={}", shell_word(cluster))
            }
            _ => "kubectl".into(),
        }
    }

    /// The value of [`DEVICES_LABEL`]: the model, and under the single strategy also the profile.
    pub fn devices_label(&self, node: &PlanNode) -> String {
        let model = self.type_of(node).geometry.model.name;
        match node.devices().next() {
            Some(device) if node.strategy == MigStrategy::Single => {
                format!("{model}-{}", device.profile)
            }
            _ => model.into(),
        }
    }

    pub fn labels(&self, node: &PlanNode) -> Vec<Label> {
        let mut labels = vec![(DEVICES_LABEL, self.devices_label(node))];
        if self.type_of(node).geometry.has_mig() {
            labels.push((CONFIG_LABEL, node_config_name(&self.scenario.plan, node)));
        }
        labels
    }

    /// A node's labels as `kubectl label` takes them.
    pub fn label_arguments(&self, node: &PlanNode) -> String {
        let labels = self.labels(node);
        let arguments: Vec<String> =
            labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        arguments.join(" ")
    }

    pub fn label_command(&self, node: &PlanNode, arguments: &str) -> String {
        let kubectl = self.kubectl(node);
        format!("{kubectl} label node --overwrite -- {} {arguments}", shell_word(&node.name))
    }

    /// Sets only [`DEVICES_LABEL`], so that mig-manager does nothing.
    pub fn devices_label_command(&self, node: &PlanNode) -> String {
        self.label_command(node, &format!("{DEVICES_LABEL}={}", self.devices_label(node)))
    }
}
