//! The order in which to carry a plan out: room is added before any is taken away, and a failure stops the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::{CONFIG_LABEL, CONFIG_MAP, ExportStep, Exporter, plain, shell};
use crate::scenario::{MigStrategy, PlanNode};
use slicebook_model::text::{Text, abbreviated_list, counted};

/// Waits for something that only a person can do. It fails where there is nobody to answer.
fn pause(text: &str) -> String {
    format!("printf '%s Then press Enter. ' {} && read -r answer", shell(text))
}

fn shares_instances(node: &PlanNode) -> bool {
    node.sharing.as_ref().is_some_and(|mode| mode.contains("MIG"))
}

/// All the steps as one command. A shell reads it whole before it runs any, so a failure leaves nothing pasted behind.
pub fn script(steps: &[ExportStep]) -> String {
    let written = |(number, step): (usize, &ExportStep)| {
        let restarts: Vec<String> =
            step.restarts.iter().map(|(name, pods)| format!("{name} × {pods}")).collect();
        let restarts = if restarts.is_empty() {
            String::new()
        } else {
            format!(" Restarts {}.", restarts.join(", "))
        };
        // Not a comment, since zsh would run a pasted one.
        let title =
            format!("printf '%s\\n' {}", shell(&format!("{number}. {}{restarts}", step.text)));
        let commands = if step.commands.is_empty() {
            pause("Do this by hand.")
        } else {
            step.commands.clone()
        };
        format!("{title} &&\n{commands}")
    };
    let steps: Vec<String> = (1..).zip(steps).map(written).collect();
    if steps.is_empty() { String::new() } else { format!("{{\n{}\n}}\n", steps.join(" &&\n\n")) }
}

impl Exporter<'_> {
    pub(super) fn steps(&self) -> Vec<ExportStep> {
        let mut recuts = Vec::new();
        let mut removals = Vec::new();
        let mut moved = Vec::new();
        let continued = self.scenario.today.nodes.iter().zip(self.scenario.successors());
        for ((node, next), pods) in continued.zip(self.scenario.restarts_by_node()) {
            match next {
                None => removals.push(self.removal(node, &pods)),
                Some(next) if next.has_same_layout(node) => moved.extend(pods),
                Some(next) => recuts.push(self.recut(node, next, &pods)),
            }
        }
        let requests = "Give each workload its request from requests.yaml, and drop any selector that names a MIG layout or product. \
             Until then, pods whose device is gone stay Pending.";
        let pools = "Add the NodePools in karpenter.yaml, so that later nodes are cut alike. No node is replaced for it.";

        let mut steps = Vec::from_iter(self.refusal());
        steps.extend(self.set_up());
        steps.extend(self.relabelling());
        steps.extend(self.additions());
        // Once one node has the new devices, moved pods can run again, which a disruption budget waits for.
        let later = recuts.split_off(recuts.len().min(1));
        steps.extend(recuts);
        steps.extend((!self.touched.is_empty()).then(|| self.step(requests.into(), &[], &moved)));
        steps.extend(later);
        steps.extend(removals);
        steps.extend((!self.karpenter().is_empty()).then(|| self.step(pools.into(), &[], &[])));
        steps
    }

    /// `pods` are the workloads of those that restart.
    fn step(&self, text: String, commands: &[String], pods: &[usize]) -> ExportStep {
        let mut restarts: BTreeMap<Text, usize> = BTreeMap::new();
        for &own in pods.iter() {
            *restarts.entry(self.scenario.workloads[own].name.clone()).or_default() += 1;
        }
        ExportStep {
            text: plain(&text),
            commands: commands.join(" &&\n"),
            restarts: restarts.into_iter().collect(),
        }
    }

    /// A step that begins with the drain of a node, and so restarts its pods without GPUs too.
    fn draining(
        &self,
        text: String,
        node: &PlanNode,
        then: Vec<String>,
        pods: &[usize],
    ) -> ExportStep {
        // A volume in memory, as /dev/shm usually is, counts as emptyDir data.
        let options = "--ignore-daemonsets --delete-emptydir-data --timeout=30m";
        let drain = format!("{} drain {options} -- {}", self.kubectl(node), shell(&node.name));
        let mut step = self.step(text, &[vec![drain], then].concat(), pods);
        step.restarts.extend(
            (node.non_gpu_pods.pods > 0)
                .then(|| ("pods without GPUs".into(), node.non_gpu_pods.pods as usize)),
        );
        step
    }

    fn refusal(&self) -> Option<ExportStep> {
        let (misfits, count) = self.scenario.unplaced_workloads(None);
        let names: Vec<&Text> = misfits.iter().map(|misfit| &misfit.workload).collect();
        let text = format!(
            "Stop: this plan has no room for all of {} ({}). Their pods would stay Pending.",
            counted(count, "workload"),
            abbreviated_list(&names, count)
        );
        (count > 0).then(|| self.step(text, &["false".into()], &[]))
    }

    fn removal(&self, node: &PlanNode, pods: &[usize]) -> ExportStep {
        let text = format!("Drain {}{}, and remove it from its pool.", node.name, self.place(node));
        let mut step = self.draining(text, node, Vec::new(), pods);
        if node.non_gpu_pods.pods > 0 {
            let check = pause(&format!(
                "Check that other nodes have room for the pods without GPUs on {}.",
                node.name
            ));
            step.commands = format!("{check} &&\n{}", step.commands);
        }
        step
    }

    /// Whether mig-manager has work to do. It acts on a change of its label, and reports only then.
    fn changes_mig(&self, node: &PlanNode, next: &PlanNode) -> bool {
        shares_instances(node) || self.entries(node) != self.entries(next)
    }

    fn recut(&self, node: &PlanNode, next: &PlanNode, pods: &[usize]) -> ExportStep {
        let kubectl = self.kubectl(node);
        let name = shell(&node.name);
        let turning_off = node
            .sharing
            .iter()
            .map(|mode| pause(&format!("Turn off the sharing of {} ({mode}).", node.name)));
        let mut commands = Vec::from_iter(turning_off);
        let text = if self.changes_mig(node, next) {
            let state = r"'{.metadata.labels.nvidia\.com/mig\.config\.state}'";
            commands.extend([
                self.label(next, &format!("{} {CONFIG_LABEL}.state-", self.spelled(next))),
                format!(
                    "{kubectl} wait node --timeout=20m --for=jsonpath={state}=success -- {name}"
                ),
            ]);
            format!("Lay out {}{} anew. Some clouds reboot it.", node.name, self.place(node))
        } else {
            commands.push(self.relabel(next));
            format!(
                "Change how {}{} offers its cards. Its MIG layout stays.",
                node.name,
                self.place(node)
            )
        };
        // Whoever cordoned it had a reason of their own.
        commands.extend((!node.is_cordoned).then(|| format!("{kubectl} uncordon -- {name}")));
        self.draining(text, node, commands, pods)
    }

    fn relabelling(&self) -> Vec<ExportStep> {
        let mut by_cluster: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for node in self.relabelled.iter() {
            by_cluster.entry(self.place(node)).or_default().push(self.relabel(node));
        }
        let step = |(place, commands): (String, Vec<String>)| {
            self.step(
                format!("Label the nodes{place} that stay, for the selectors in requests.yaml. Nothing restarts."),
                &commands,
                &[],
            )
        };
        by_cluster.into_iter().map(step).collect()
    }

    fn additions(&self) -> Vec<ExportStep> {
        let mut new: BTreeMap<(usize, String), (usize, &PlanNode)> = BTreeMap::new();
        for &(node, _) in self.changed.iter().filter(|(_, today)| today.is_none()) {
            new.entry((node.type_index, self.spelled(node))).or_insert((0, node)).0 += 1;
        }
        let step = |((kind, labels), (count, node)): ((usize, String), (usize, &PlanNode))| {
            let nodes = counted(count, "node");
            let name = &self.scenario.plan.types[kind].name;
            self.step(
                format!("Add {nodes} of {name}{}, with the labels {labels}.", self.place(node)),
                &[],
                &[],
            )
        };
        new.into_iter().map(step).collect()
    }

    /// For the clusters in which some node gets a MIG layout.
    fn set_up(&self) -> Vec<ExportStep> {
        let cut = || {
            self.changed
                .iter()
                .map(|&(node, _)| node)
                .filter(|node| node.strategy != MigStrategy::None)
        };
        let models = cut().map(|node| self.scenario.plan.types[node.type_index].geometry);
        let inferred: BTreeSet<&str> =
            models.filter(|own| own.is_inferred).map(|own| own.model.name).collect();
        let caution = |model| {
            let how = "with `nvidia-smi mig -lgip` and `-lgipp` on a real card";
            self.step(
                format!("Check the {model}'s profiles {how}: some of Slicebook's figures for it are inferred."),
                &[],
                &[],
            )
        };
        let clusters: BTreeMap<String, &PlanNode> =
            cut().map(|node| (self.place(node), node)).collect();
        inferred
            .into_iter()
            .map(caution)
            .chain(clusters.into_values().map(|node| self.give_layouts(node)))
            .collect()
    }

    /// To the GPU Operator in the cluster of this node.
    fn give_layouts(&self, node: &PlanNode) -> ExportStep {
        let place = self.place(node);
        let kubectl = self.kubectl(node);
        let is_cut_here =
            |other: &&PlanNode| other.strategy != MigStrategy::None && self.place(other) == place;
        let cut: Vec<&PlanNode> =
            self.scenario.plan.nodes.iter().map(|node| &**node).filter(is_cut_here).collect();
        // A cluster may have MIG nodes that the plan does not know, or leaves alone.
        let mut commands = vec![pause(&format!(
            "This changes the whole cluster. Copy the layouts that other MIG nodes use by name into configmap.yaml, \
             and stop here if any needs another strategy than {}.",
            node.strategy.name()
        ))];
        let shares_instances = self
            .scenario
            .plan
            .nodes
            .iter()
            .any(|other| shares_instances(other) && self.place(other) == place);
        let mut strategy = format!(r#","mig":{{"strategy":"{}"}}"#, node.strategy.name());
        if shares_instances || cut.iter().any(|other| other.strategy != node.strategy) {
            strategy.clear();
            commands.push(pause(
                "Set the strategy of each node, single or mixed, in the per-node config of the device plugin.",
            ));
        }
        let patch = format!(
            r#"{{"spec":{{"migManager":{{"config":{{"name":"{CONFIG_MAP}"}}}}{strategy}}}}}"#
        );
        commands.push(format!("{kubectl} apply -f configmap.yaml"));
        commands.push(format!(
            "{kubectl} patch clusterpolicy cluster-policy --type merge -p {}",
            shell(&patch)
        ));
        self.step(format!("Give the GPU Operator{place} the layouts."), &commands, &[])
    }
}
