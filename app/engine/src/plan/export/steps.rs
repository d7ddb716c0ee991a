//! The order in which to carry a plan out: room is added before any is taken away.

use std::collections::{BTreeMap, BTreeSet};

use super::{CONFIG_LABEL, CONFIG_MAP, DEVICES_LABEL, Exporter, Step, shell};
use crate::plan::scenario::{Node, Strategy};
use crate::text::{Text, counted, some_of};

impl Exporter<'_> {
    pub(super) fn steps(&self) -> Vec<Step> {
        let (scenario, successors) = (self.0, self.0.successors());
        let step = |text: String, commands: Vec<String>, pods: &[usize]| {
            let mut restarts: BTreeMap<Text, usize> = BTreeMap::new();
            pods.iter()
                .for_each(|&workload| *restarts.entry(scenario.workloads[workload].name.clone()).or_default() += 1);
            Step { text, commands, restarts: restarts.into_iter().collect() }
        };
        let drain = |node: &Node| format!("kubectl drain --ignore-daemonsets -- {}", shell(&node.name));
        let (mut recuts, mut removals, mut moved, mut relabels) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for ((node, next), pods) in scenario.today.nodes.iter().zip(&successors).zip(scenario.restarts_by_node()) {
            match next {
                None => removals.push(step(
                    format!("Drain {}{}, and remove it from its pool.", node.name, self.place(node)),
                    vec![drain(node)],
                    &pods,
                )),
                Some(next) if next.is_cut_like(node) => {
                    moved.extend(pods);
                    let label = format!(
                        "kubectl label node --overwrite -- {} {DEVICES_LABEL}={}",
                        shell(&node.name),
                        self.devices(node)
                    );
                    relabels.extend(node.sharing.is_none().then(|| (self.place(node), label)));
                }
                Some(next) => {
                    let name = shell(&node.name);
                    let ending = node
                        .sharing
                        .as_ref()
                        .map(|mode| format!(" Turn off its sharing ({mode}) meanwhile."))
                        .unwrap_or_default();
                    let recut = [
                        format!("kubectl label node -- {name} {CONFIG_LABEL}.state-"),
                        self.label(next),
                        format!(
                            r"kubectl wait node --timeout=20m --for=jsonpath='{{.metadata.labels.nvidia\.com/mig\.config\.state}}'=success -- {name}"
                        ),
                    ];
                    let has_mig = !scenario.plan.types[node.kind].model.cuts.is_empty();
                    let recut = if has_mig { recut.to_vec() } else { vec![self.label(next)] };
                    let commands =
                        [drain(node)].into_iter().chain(recut).chain([format!("kubectl uncordon -- {name}")]).collect();
                    recuts.push(step(
                        format!("Lay out {}{} anew. Some clouds reboot it.{ending}", node.name, self.place(node)),
                        commands,
                        &pods,
                    ));
                }
            }
        }
        let existing: BTreeSet<_> = successors.iter().flatten().map(|node| (node.kind, &node.name)).collect();
        let mut new: BTreeMap<(usize, String), (usize, &Node)> = BTreeMap::new();
        for node in scenario.plan.nodes.iter().filter(|node| !existing.contains(&(node.kind, &node.name))) {
            new.entry((node.kind, self.spelled(node))).or_insert((0, node)).0 += 1;
        }
        let additions = new.into_iter().map(|((kind, labels), (count, node))| {
            let label = format!(", with the labels {labels}");
            step(
                format!(
                    "Add {} of {}{}{label}.",
                    counted(count, "node"),
                    scenario.plan.types[kind].name,
                    self.place(node)
                ),
                Vec::new(),
                &[],
            )
        });
        let additions: Vec<Step> = additions.collect();
        if additions.len() + recuts.len() + removals.len() + moved.len() == 0 {
            return Vec::new();
        }
        let changes_cards = additions.len() + recuts.len() > 0;
        let set_up =
            self.set_up().into_iter().filter(|_| changes_cards).map(|(text, commands)| step(text, commands, &[]));
        let set_up: Vec<Step> = set_up.collect();
        let requests = step(
            "Give each workload its request from requests.yaml. Until then, pods whose device is gone stay Pending."
                .into(),
            Vec::new(),
            &moved,
        );
        let pools = (changes_cards && !self.karpenter().is_empty()).then(|| {
            step(
                "Change the NodePools as karpenter.yaml says, so that later nodes are cut alike.".into(),
                Vec::new(),
                &[],
            )
        });
        let (misfits, count) = scenario.misfits(None);
        let names: Vec<&Text> = misfits.iter().map(|misfit| &misfit.workload).collect();
        let warning = format!(
            "Stop: this plan has no room for all of {} ({}). Their pods would stay Pending.",
            counted(count, "workload"),
            some_of(&names, count)
        );
        relabels.sort();
        let relabel = |own: &[(String, String)]| {
            step(
                format!("Label the nodes that stay{}. Nothing restarts.", own[0].0),
                own.iter().map(|(_, label)| label.clone()).collect(),
                &[],
            )
        };
        let relabels =
            relabels.chunk_by(|a, b| a.0 == b.0).filter(|_| changes_cards || scenario.restarts() > 0).map(relabel);
        let warning = (count > 0).then(|| step(warning, Vec::new(), &[]));
        warning
            .into_iter()
            .chain(set_up)
            .chain(relabels)
            .chain(additions)
            .chain(recuts)
            .chain((scenario.restarts() > 0 || changes_cards).then_some(requests))
            .chain(removals)
            .chain(pools)
            .collect()
    }

    fn set_up(&self) -> Vec<(String, Vec<String>)> {
        let mut strategies: BTreeMap<String, BTreeSet<Strategy>> = BTreeMap::new();
        for node in self.managed().filter(|node| node.strategy != Strategy::None) {
            strategies.entry(self.place(node)).or_default().insert(node.strategy);
        }
        let of_cluster = |(place, strategies): (String, BTreeSet<Strategy>)| {
            let (strategy, both) = match Vec::from_iter(strategies)[..] {
                [only] => (format!(r#","mig":{{"strategy":"{}"}}"#, only.name()), ""),
                _ => (
                    String::new(),
                    " It has both single and mixed nodes, so set the strategy of each in the device plugin's per-node config.",
                ),
            };
            let patch = format!(r#"{{"spec":{{"migManager":{{"config":{{"name":"{CONFIG_MAP}"}}}}{strategy}}}}}"#);
            let text = format!(
                "Give the GPU Operator{place} the layouts. If nodes that stay use other layouts by name, copy those into the ConfigMap first.{both}"
            );
            (
                text,
                vec![
                    "kubectl apply -f configmap.yaml".into(),
                    format!("kubectl patch clusterpolicy cluster-policy --type merge -p {}", shell(&patch)),
                ],
            )
        };
        let inferred: BTreeSet<&str> = self
            .managed()
            .filter(|node| node.strategy != Strategy::None)
            .map(|node| self.0.plan.types[node.kind].model)
            .filter(|geometry| geometry.is_inferred)
            .map(|geometry| geometry.model.name)
            .collect();
        let caution = |model| {
            (
                format!(
                    "Check the {model}'s profiles on a real card: some of Slicebook's figures for it are inferred."
                ),
                vec!["nvidia-smi mig -lgip; nvidia-smi mig -lgipp".into()],
            )
        };
        inferred.into_iter().map(caution).chain(strategies.into_iter().map(of_cluster)).collect()
    }
}
