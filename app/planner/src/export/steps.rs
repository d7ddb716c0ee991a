//! The steps that carry a plan out, in order: capacity is added before any is taken away, and a
//! failure stops the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, abbreviated_list, counted};

use super::changes::{PlanChanges, TodaysNode};
use super::mig_parted::{CONFIG_LABEL, CONFIG_MAP_NAME, node_config};
use super::quoting::{shell_word, single_line};
use crate::allocation::SoftwareSharing;
use crate::scenario::{MigStrategy, PlanNode, Scenario};

/// A volume in memory, as /dev/shm usually is, counts as emptyDir data.
const DRAIN_OPTIONS: &str = "--ignore-daemonsets --delete-emptydir-data --timeout=30m";
const MIG_STATE_PATH: &str = r"'{.metadata.labels.nvidia\.com/mig\.config\.state}'";

/// One step of an export.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportStep {
    pub text: String,
    /// Shell commands joined by `&&`. Empty for a step that is done by hand.
    pub commands: String,
    /// Each workload with the number of its pods that restart.
    pub restarts: Vec<(Text, usize)>,
}

impl ExportStep {
    fn new(text: &str, commands: &[String]) -> ExportStep {
        ExportStep {
            text: single_line(text),
            commands: commands.join(" &&\n"),
            restarts: Vec::new(),
        }
    }

    fn by_hand(text: &str) -> ExportStep {
        ExportStep::new(text, &[])
    }

    /// `pods` has the workload of each pod that restarts.
    fn restarting(mut self, scenario: &Scenario, pods: &[usize]) -> ExportStep {
        let mut counts: BTreeMap<Text, usize> = BTreeMap::new();
        for &workload in pods {
            *counts.entry(scenario.workloads[workload].name.clone()).or_default() += 1;
        }
        self.restarts = counts.into_iter().collect();
        self
    }

    /// A drain restarts the node's pods without GPUs too.
    fn draining(self, scenario: &Scenario, node: &TodaysNode) -> ExportStep {
        let mut step = self.restarting(scenario, &node.restarting_pods);
        let non_gpu_pods = node.transition.today.non_gpu_pods.pods as usize;
        if non_gpu_pods > 0 {
            step.restarts.push(("pods without GPUs".into(), non_gpu_pods));
        }
        step
    }

    fn to_shell(&self, number: usize) -> String {
        let mut title = format!("{number}. {}", self.text);
        if !self.restarts.is_empty() {
            let restarts: Vec<String> = self
                .restarts
                .iter()
                .map(|(workload, pods)| format!("{workload} × {pods}"))
                .collect();
            title += &format!(" Restarts {}.", restarts.join(", "));
        }
        let commands = if self.commands.is_empty() {
            &prompt_command("Do this by hand.")
        } else {
            &self.commands
        };
        // The title is not a comment, since zsh would run a pasted one.
        format!("printf '%s\\n' {} &&\n{commands}", shell_word(&title))
    }
}

/// All the steps as one command. A shell reads it whole before it runs any of it, so a failure
/// leaves nothing pasted behind.
pub fn script(steps: &[ExportStep]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let steps: Vec<String> = (1..).zip(steps).map(|(number, step)| step.to_shell(number)).collect();
    format!("{{\n{}\n}}\n", steps.join(" &&\n\n"))
}

pub fn steps(changes: &PlanChanges, has_node_pools: bool) -> Vec<ExportStep> {
    let mut repartitions = Vec::new();
    let mut removals = Vec::new();
    let mut pods_moved_without_drain = Vec::new();
    for node in &changes.todays_nodes {
        match node.transition.planned {
            None => removals.push(remove_node(changes, node)),
            Some(planned) if node.transition.needs_drain() => {
                repartitions.push(repartition_node(changes, node, planned));
            }
            Some(_) => pods_moved_without_drain.extend(&node.restarting_pods),
        }
    }

    let mut steps = Vec::new();
    steps.extend(stop_if_work_is_unplaced(changes.scenario));
    steps.extend(prepare_clusters(changes));
    steps.extend(label_unchanged_nodes(changes));
    steps.extend(add_nodes(changes));
    // The requests change as soon as one node has the new devices. Evicted pods can then run again,
    // which a disruption budget waits for.
    let mut repartitions = repartitions.into_iter();
    steps.extend(repartitions.next());
    if !changes.affected_workloads.is_empty() {
        let step = ExportStep::by_hand(
            "Give each workload its request from requests.yaml, and drop any selector that names a \
             MIG layout or product. Until then, pods whose device is gone stay Pending.",
        );
        steps.push(step.restarting(changes.scenario, &pods_moved_without_drain));
    }
    steps.extend(repartitions);
    steps.extend(removals);
    if has_node_pools {
        steps.push(ExportStep::by_hand(
            "Add the NodePools in karpenter.yaml, so that later nodes are partitioned alike. \
             No node is replaced for it.",
        ));
    }
    steps
}

/// Waits for something that only a person can do. It fails where there is nobody to answer.
fn prompt_command(text: &str) -> String {
    format!("printf '%s Then press Enter. ' {} && read -r answer", shell_word(text))
}

fn drain_command(changes: &PlanChanges, node: &PlanNode) -> String {
    format!("{} drain {DRAIN_OPTIONS} -- {}", changes.kubectl(node), shell_word(&node.name))
}

fn shares_mig_instances(node: &PlanNode) -> bool {
    matches!(node.sharing, Some(SoftwareSharing::OfMigInstances(_)))
}

fn stop_if_work_is_unplaced(scenario: &Scenario) -> Option<ExportStep> {
    let (unplaced, count) = scenario.unplaced_workloads(None);
    if count == 0 {
        return None;
    }
    let names: Vec<&Text> = unplaced.iter().map(|unplaced| &unplaced.workload).collect();
    let text = format!(
        "Stop: this plan has no room for all of {} ({}). Their pods would stay Pending.",
        counted(count, "workload"),
        abbreviated_list(&names, count)
    );
    Some(ExportStep::new(&text, &["false".into()]))
}

/// The steps for the clusters in which some node gets a MIG layout.
fn prepare_clusters(changes: &PlanChanges) -> Vec<ExportStep> {
    let mut inferred_models = BTreeSet::new();
    let mut node_by_cluster = BTreeMap::new();
    for node in changes.changed_nodes.iter().map(|changed| changed.node) {
        if node.strategy == MigStrategy::None {
            continue;
        }
        let geometry = changes.type_of(node).geometry;
        if geometry.is_inferred {
            inferred_models.insert(geometry.model.name);
        }
        node_by_cluster.insert(changes.in_cluster(node), node);
    }
    let mut steps = Vec::new();
    for model in inferred_models {
        steps.push(ExportStep::by_hand(&format!(
            "Check the {model}'s profiles with `nvidia-smi mig -lgip` and `-lgipp` on a real GPU: \
             some of Slicebook's figures for it are inferred."
        )));
    }
    steps.extend(node_by_cluster.into_values().map(|node| configure_gpu_operator(changes, node)));
    steps
}

/// For the cluster that this MIG node is in.
fn configure_gpu_operator(changes: &PlanChanges, node: &PlanNode) -> ExportStep {
    let in_cluster = changes.in_cluster(node);
    let kubectl = changes.kubectl(node);
    let strategy = node.strategy.name();
    // A cluster may have MIG nodes that the plan does not know, or leaves alone.
    let mut commands = vec![prompt_command(&format!(
        "This changes the whole cluster. Copy the layouts that other MIG nodes use by name into \
         configmap.yaml, and stop here if any needs another strategy than {strategy}."
    ))];

    let needs_per_node_strategy = changes.scenario.plan.nodes.iter().any(|other| {
        let has_other_strategy =
            other.strategy != MigStrategy::None && other.strategy != node.strategy;
        (has_other_strategy || shares_mig_instances(other))
            && changes.in_cluster(other) == in_cluster
    });
    let mut spec = format!(r#""migManager":{{"config":{{"name":"{CONFIG_MAP_NAME}"}}}}"#);
    if needs_per_node_strategy {
        commands.push(prompt_command(
            "Set the strategy of each node, single or mixed, in the per-node config of the device \
             plugin.",
        ));
    } else {
        spec += &format!(r#","mig":{{"strategy":"{strategy}"}}"#);
    }
    let patch = shell_word(&format!(r#"{{"spec":{{{spec}}}}}"#));
    commands.push(format!("{kubectl} apply -f configmap.yaml"));
    commands.push(format!("{kubectl} patch clusterpolicy cluster-policy --type merge -p {patch}"));
    ExportStep::new(&format!("Give the GPU Operator{in_cluster} the layouts."), &commands)
}

fn label_unchanged_nodes(changes: &PlanChanges) -> Vec<ExportStep> {
    let mut commands_by_cluster: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for node in &changes.relabelled_nodes {
        let commands = commands_by_cluster.entry(changes.in_cluster(node)).or_default();
        commands.push(changes.devices_label_command(node));
    }
    let mut steps = Vec::new();
    for (in_cluster, commands) in commands_by_cluster {
        let text = format!(
            "Label the nodes{in_cluster} that stay, for the selectors in requests.yaml. \
             Nothing restarts."
        );
        steps.push(ExportStep::new(&text, &commands));
    }
    steps
}

/// A step for each set of new nodes with the same type and labels.
fn add_nodes(changes: &PlanChanges) -> Vec<ExportStep> {
    let mut alike_nodes: BTreeMap<(usize, String), Vec<&PlanNode>> = BTreeMap::new();
    for changed in changes.changed_nodes.iter().filter(|changed| changed.is_new) {
        let key = (changed.node.type_index, changes.label_arguments(changed.node));
        alike_nodes.entry(key).or_default().push(changed.node);
    }
    let mut steps = Vec::new();
    for ((_, labels), nodes) in alike_nodes {
        steps.push(ExportStep::by_hand(&format!(
            "Add {} of {}{}, with the labels {labels}.",
            counted(nodes.len(), "node"),
            changes.type_of(nodes[0]).name,
            changes.in_cluster(nodes[0])
        )));
    }
    steps
}

fn repartition_node(changes: &PlanChanges, node: &TodaysNode, planned: &PlanNode) -> ExportStep {
    let today = node.transition.today;
    let kubectl = changes.kubectl(today);
    let name = &today.name;
    let quoted_name = shell_word(name);
    let in_cluster = changes.in_cluster(today);
    let mut commands = vec![drain_command(changes, today)];
    if let Some(sharing) = &today.sharing {
        commands.push(prompt_command(&format!("Turn off the sharing of {name} ({sharing}).")));
    }
    // mig-manager reports only after its label has changed, so without a change a wait would hang.
    let fleet = &changes.scenario.plan;
    let changes_mig_config =
        shares_mig_instances(today) || node_config(fleet, today) != node_config(fleet, planned);
    let text = if changes_mig_config {
        let arguments = format!("{} {CONFIG_LABEL}.state-", changes.label_arguments(planned));
        commands.push(changes.label_command(planned, &arguments));
        commands.push(format!(
            "{kubectl} wait node --timeout=20m --for=jsonpath={MIG_STATE_PATH}=success \
             -- {quoted_name}"
        ));
        format!("Repartition {name}{in_cluster}. Some clouds reboot it.")
    } else {
        commands.push(changes.devices_label_command(planned));
        format!("Change how {name}{in_cluster} offers its GPUs. Its MIG layout stays.")
    };
    // Whoever cordoned it had a reason of their own.
    if !today.is_cordoned {
        commands.push(format!("{kubectl} uncordon -- {quoted_name}"));
    }
    ExportStep::new(&text, &commands).draining(changes.scenario, node)
}

fn remove_node(changes: &PlanChanges, node: &TodaysNode) -> ExportStep {
    let today = node.transition.today;
    let name = &today.name;
    let mut commands = Vec::new();
    if today.non_gpu_pods.pods > 0 {
        let check =
            format!("Check that other nodes have room for the pods without GPUs on {name}.");
        commands.push(prompt_command(&check));
    }
    commands.push(drain_command(changes, today));
    let text = format!("Drain {name}{}, and remove it from its pool.", changes.in_cluster(today));
    ExportStep::new(&text, &commands).draining(changes.scenario, node)
}
