//! What it takes to carry a plan out. Slicebook only writes these files; it never changes a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fit::Size;
use super::scenario::{Node, Scenario, Strategy};
use super::settle::replicas;
use crate::cluster::{GPU, MIG_PREFIX};
use crate::text::{Text, counted};

const CONFIG_MAP: &str = "slicebook-mig-config";
const CONFIG_LABEL: &str = "nvidia.com/mig.config";
const MIG_OFF: &str = "all-disabled";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Export {
    pub steps: Vec<Step>,
    pub files: Vec<ExportFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub text: String,
    pub commands: Vec<String>,
    /// Each workload with the number of its pods that restart.
    pub restarts: Vec<(Text, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportFile {
    pub name: String,
    pub title: String,
    pub text: String,
}

/// On one line, so that it cannot leave a comment.
fn plain(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}'),
        " ",
    )
}

/// A JSON string is a YAML one.
fn yaml(text: &str) -> String {
    serde_json::Value::from(plain(text)).to_string()
}

fn shell(text: &str) -> String {
    format!("'{}'", plain(text).replace('\'', r"'\''"))
}

struct Exporter<'a>(&'a Scenario);

impl Exporter<'_> {
    /// The entries of a node's mig-parted config, which names no placements.
    fn entries(&self, node: &Node) -> Option<String> {
        let geometry = self.0.plan.types[node.kind].model;
        let mut cards: BTreeMap<Option<BTreeMap<&str, usize>>, Vec<usize>> = BTreeMap::new();
        for (index, card) in node.cards.iter().enumerate() {
            let mut counts = BTreeMap::new();
            card.iter().for_each(|device| *counts.entry(device.profile.as_str()).or_default() += 1);
            cards
                .entry(card.iter().all(|device| geometry.size(device).is_some_and(Size::is_mig)).then_some(counts))
                .or_default()
                .push(index);
        }
        let entry = |(counts, places): (&Option<BTreeMap<&str, usize>>, &Vec<usize>)| {
            let devices = if cards.len() == 1 { "all".into() } else { format!("{places:?}") };
            let counts = counts.as_ref().map(|counts| {
                counts.iter().map(|(name, count)| format!("{}: {count}", yaml(name))).collect::<Vec<_>>()
            });
            let counts =
                counts.map_or("false".into(), |counts| format!("true\n      mig-devices: {{{}}}", counts.join(", ")));
            format!("    - devices: {devices}\n      mig-enabled: {counts}\n")
        };
        cards.keys().any(Option::is_some).then(|| cards.iter().map(entry).collect())
    }

    /// Named by its content, so that a later plan cannot give a name that is in use another meaning.
    fn config_name(&self, node: &Node) -> String {
        self.entries(node).map_or(MIG_OFF.into(), |entries| {
            format!("slicebook-{:08x}", xxhash_rust::xxh3::xxh3_64(entries.as_bytes()) as u32)
        })
    }

    fn managed(&self) -> impl Iterator<Item = &Node> {
        self.0
            .plan
            .nodes
            .iter()
            .map(|node| &**node)
            .filter(|node| node.sharing.is_none() && !self.0.plan.types[node.kind].model.cuts.is_empty())
    }

    fn mig_parted(&self) -> String {
        let configs: BTreeMap<String, String> =
            self.managed().filter_map(|node| Some((self.config_name(node), self.entries(node)?))).collect();
        let configs: String = configs.iter().map(|(name, entries)| format!("  {name}:\n{entries}")).collect();
        format!("version: v1\nmig-configs:\n  {MIG_OFF}:\n    - devices: all\n      mig-enabled: false\n{configs}")
    }

    fn config_map(&self) -> String {
        let config: String = self.mig_parted().lines().map(|line| format!("    {line}\n")).collect();
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {CONFIG_MAP}\n  namespace: gpu-operator\ndata:\n  config.yaml: |\n{config}"
        )
    }

    fn label(&self, node: &Node) -> String {
        format!("kubectl label node --overwrite -- {} {CONFIG_LABEL}={}", shell(&node.name), self.config_name(node))
    }

    fn place(&self, node: &Node) -> String {
        self.0.plan.types[node.kind]
            .cluster
            .as_ref()
            .map(|cluster| format!(" in cluster {cluster}"))
            .unwrap_or_default()
    }

    fn labels(&self) -> String {
        let existing: BTreeSet<_> =
            self.0.successors().into_iter().flatten().map(|node| (node.kind, &node.name)).collect();
        let mut by_cluster: BTreeMap<String, String> = BTreeMap::new();
        for node in self.managed() {
            let comment = if existing.contains(&(node.kind, &node.name)) {
                ""
            } else {
                "# Once it exists, under its real name: "
            };
            *by_cluster.entry(plain(&self.place(node))).or_default() += &format!("{comment}{}\n", self.label(node));
        }
        by_cluster
            .into_iter()
            .map(|(place, lines)| format!("# Nodes{place}. Drain one before you change its label.\n{lines}"))
            .collect()
    }

    /// A node's labels die with it, so a NodePool has to give them to the next.
    fn karpenter(&self) -> String {
        let mut pools: BTreeMap<(String, &Text), BTreeMap<String, usize>> = BTreeMap::new();
        for node in self.managed() {
            if let Some(pool) = &self.0.plan.types[node.kind].karpenter_pool {
                *pools.entry((self.place(node), pool)).or_default().entry(self.config_name(node)).or_default() += 1;
            }
        }
        let mut text = String::new();
        for ((place, pool), configs) in pools {
            for (index, (config, nodes)) in configs.into_iter().enumerate() {
                let (name, what) = match index {
                    0 => (
                        pool.to_string(),
                        format!("Merge into this NodePool{place}. Karpenter then replaces its nodes, as drifted"),
                    ),
                    _ => (
                        format!("{pool}-{}", index + 1),
                        format!("A NodePool has one layout, so merge this into a copy of {pool}{place}"),
                    ),
                };
                text += &format!(
                    "---\n# {}. Planned: {}.\napiVersion: karpenter.sh/v1\nkind: NodePool\n",
                    plain(&what),
                    counted(nodes, "node")
                );
                text += &format!(
                    "metadata:\n  name: {}\nspec:\n  template:\n    metadata:\n      labels:\n        {CONFIG_LABEL}: {config}\n",
                    yaml(&name)
                );
            }
        }
        text
    }

    /// Under the single strategy every device is called `gpu`, so only the node tells its size.
    fn requests(&self) -> String {
        let mut requests: BTreeMap<(usize, String, Option<String>), usize> = BTreeMap::new();
        let has_single = self.0.plan.nodes.iter().any(|other| other.strategy == Strategy::Single);
        for node in self.0.plan.nodes.iter().filter(|node| node.sharing.is_none()) {
            let (kind, config) = (&self.0.plan.types[node.kind], self.config_name(node));
            for (workload, seat) in replicas(0, node, kind, &self.0.workloads) {
                let is_named = seat.size.is_mig() && node.strategy == Strategy::Mixed;
                let resource =
                    if is_named { format!("{MIG_PREFIX}{}", kind.model.size_name(seat.size)) } else { GPU.into() };
                let selector = (!is_named && has_single && !kind.model.cuts.is_empty()).then(|| config.clone());
                *requests.entry((workload, resource, selector)).or_default() += 1;
            }
        }
        let request = |((workload, resource, selector), replicas): ((usize, String, Option<String>), usize)| {
            let workload = &self.0.workloads[workload];
            let held = workload.holds.as_ref().map(|held| format!("  # today: {}", plain(held))).unwrap_or_default();
            let selector =
                selector.map(|config| format!("  nodeSelector: {{{CONFIG_LABEL}: {config}}}\n")).unwrap_or_default();
            let (name, devices) = (yaml(&workload.name), workload.devices_per_replica());
            format!(
                "- workload: {name}\n  replicas: {replicas}\n  resources: {{limits: {{{resource}: {devices}}}}}{held}\n{selector}"
            )
        };
        requests.into_iter().map(request).collect()
    }

    fn steps(&self) -> Vec<Step> {
        let (scenario, successors) = (self.0, self.0.successors());
        let step = |text: String, commands: Vec<String>, pods: &[usize]| {
            let mut restarts: BTreeMap<Text, usize> = BTreeMap::new();
            pods.iter()
                .for_each(|&workload| *restarts.entry(scenario.workloads[workload].name.clone()).or_default() += 1);
            Step { text, commands, restarts: restarts.into_iter().collect() }
        };
        let drain = |node: &Node| format!("kubectl drain --ignore-daemonsets -- {}", shell(&node.name));
        let (mut recuts, mut removals, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        for ((node, next), pods) in scenario.today.nodes.iter().zip(&successors).zip(scenario.restarts_by_node()) {
            match next {
                None => removals.push(step(
                    format!("Drain {}{}, and remove it from its pool.", node.name, self.place(node)),
                    vec![drain(node)],
                    &pods,
                )),
                Some(next) if next.is_cut_like(node) => moved.extend(pods),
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
                    let recut = recut.into_iter().filter(|_| !scenario.plan.types[node.kind].model.cuts.is_empty());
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
            new.entry((node.kind, self.config_name(node))).or_insert((0, node)).0 += 1;
        }
        let additions = new.into_iter().map(|((kind, config), (count, node))| {
            let label =
                if config == MIG_OFF { String::new() } else { format!(", with the label {CONFIG_LABEL}={config}") };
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
        set_up
            .into_iter()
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

impl Scenario {
    pub fn mig_parted_config(&self) -> String {
        Exporter(self).mig_parted()
    }

    pub fn export(&self) -> Export {
        let exporter = Exporter(self);
        let steps = exporter.steps();
        let written = |(number, step): (usize, &Step)| {
            let restarts: Vec<String> =
                step.restarts.iter().map(|(name, pods)| format!("{} × {pods}", plain(name))).collect();
            let restarts =
                if restarts.is_empty() { String::new() } else { format!("#    Restarts: {}\n", restarts.join(", ")) };
            format!(
                "# {number}. {}\n{restarts}{}\n",
                plain(&step.text),
                step.commands.iter().map(|command| format!("{command}\n")).collect::<String>()
            )
        };
        let files = [
            ("mig-parted.yaml", "mig-parted config", exporter.mig_parted()),
            ("configmap.yaml", "GPU Operator ConfigMap", exporter.config_map()),
            ("labels.txt", "Node labels", exporter.labels()),
            ("karpenter.yaml", "Karpenter NodePools", exporter.karpenter()),
            ("requests.yaml", "Workloads' requests", exporter.requests()),
            ("steps.txt", "Steps", (1..).zip(&steps).map(written).collect()),
        ];
        let mark = if self.synthetic { "# From synthetic data.\n" } else { "" };
        let files = files.into_iter().filter(|(.., text)| !text.is_empty());
        Export {
            files: files
                .map(|(name, title, text)| ExportFile {
                    name: name.into(),
                    title: title.into(),
                    text: format!("{mark}{text}"),
                })
                .collect(),
            steps,
        }
    }
}
