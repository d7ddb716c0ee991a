//! What it takes to carry a plan out. Slicebook only writes these files; it never changes a cluster.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fit::DeviceSize;
use super::scenario::{MigStrategy, PlanNode, Scenario};
use super::settle::replicas;
use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX};
use slicebook_model::text::{Text, counted};

const CONFIG_MAP: &str = "slicebook-mig-config";
const CONFIG_LABEL: &str = "nvidia.com/mig.config";
/// Our own label, which tells apart nodes that give different devices the same resource name.
pub(super) const DEVICES_LABEL: &str = "gpu-devices";
const MIG_OFF: &str = "all-disabled";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanExport {
    pub steps: Vec<ExportStep>,
    pub files: Vec<ExportFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportStep {
    pub text: String,
    /// One chain, which ends at the first command that fails. Empty for a step that is done by hand.
    pub commands: String,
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
        |character: char| {
            character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
        },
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

struct Exporter<'a> {
    scenario: &'a Scenario,
    /// The plan's nodes that are new or laid out anew, each with the node that it is today.
    changed: Vec<(&'a PlanNode, Option<&'a PlanNode>)>,
    /// The workloads that restart, or have pods on those nodes. The others' requests stay as they are.
    touched: BTreeSet<usize>,
    /// The nodes that stay as they are, but hold such workloads, whose selectors will need our label.
    relabelled: Vec<&'a PlanNode>,
    /// Each command then names its cluster.
    has_several_clusters: bool,
}

impl<'a> Exporter<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let continued = scenario.today.nodes.iter().zip(scenario.successors());
        let before: BTreeMap<_, &PlanNode> = continued
            .filter_map(|(node, next)| Some(((next?.type_index, &next?.name), &**node)))
            .collect();
        let mut touched: BTreeSet<usize> =
            scenario.restarts_by_node().into_iter().flatten().collect();
        let clusters: BTreeSet<_> = scenario.plan.types.iter().map(|kind| &kind.cluster).collect();
        let mut changed = Vec::new();
        let mut relabelled = Vec::new();
        // A node that shares in software has a set-up of its own, which is left alone.
        for node in
            scenario.plan.nodes.iter().map(|node| &**node).filter(|node| node.sharing.is_none())
        {
            let today = before.get(&(node.type_index, &node.name)).copied();
            if today.is_none_or(|today| !node.has_same_layout(today)) {
                changed.push((node, today));
                touched.extend(node.devices().filter_map(|device| device.workload));
            } else {
                relabelled.push(node);
            }
        }
        relabelled.retain(|node| {
            node.devices().filter_map(|device| device.workload).any(|own| touched.contains(&own))
        });
        Exporter {
            scenario,
            changed,
            touched,
            relabelled,
            has_several_clusters: clusters.len() > 1,
        }
    }

    /// For the cluster that a node is in.
    fn kubectl(&self, node: &PlanNode) -> String {
        let cluster = self.scenario.plan.types[node.type_index]
            .cluster
            .as_ref()
            .filter(|_| self.has_several_clusters);
        cluster.map_or("kubectl".into(), |cluster| format!("kubectl --context={}", shell(cluster)))
    }

    /// The entries of a node's mig-parted config, which names no placements.
    fn entries(&self, node: &PlanNode) -> Option<String> {
        let geometry = self.scenario.plan.types[node.type_index].geometry;
        let mut cards: BTreeMap<Option<BTreeMap<&str, usize>>, Vec<usize>> = BTreeMap::new();
        for (index, card) in node.gpus.iter().enumerate() {
            let mut counts = BTreeMap::new();
            for device in card.iter() {
                *counts.entry(device.profile.as_str()).or_default() += 1;
            }
            cards
                .entry(
                    card.iter()
                        .all(|device| geometry.size(device).is_some_and(DeviceSize::is_mig))
                        .then_some(counts),
                )
                .or_default()
                .push(index);
        }
        let entry = |(counts, places): (&Option<BTreeMap<&str, usize>>, &Vec<usize>)| {
            let devices = if cards.len() == 1 { "all".into() } else { format!("{places:?}") };
            let counts = counts.as_ref().map(|counts| {
                counts
                    .iter()
                    .map(|(name, count)| format!("{}: {count}", yaml(name)))
                    .collect::<Vec<_>>()
            });
            let counts = counts.map_or("false".into(), |counts| {
                format!("true\n      mig-devices: {{{}}}", counts.join(", "))
            });
            format!("    - devices: {devices}\n      mig-enabled: {counts}\n")
        };
        cards.keys().any(Option::is_some).then(|| cards.iter().map(entry).collect())
    }

    /// Named by its content, so that a later plan cannot give a name that is in use another meaning.
    fn config_name(&self, node: &PlanNode) -> String {
        self.entries(node).map_or(MIG_OFF.into(), |entries| {
            format!("slicebook-{:08x}", xxhash_rust::xxh3::xxh3_64(entries.as_bytes()) as u32)
        })
    }

    fn mig_parted(&self) -> String {
        let managed = self.scenario.plan.nodes.iter().filter(|node| node.sharing.is_none());
        let configs: BTreeMap<String, String> = managed
            .filter_map(|node| Some((self.config_name(node), self.entries(node)?)))
            .collect();
        let configs: String =
            configs.iter().map(|(name, entries)| format!("  {name}:\n{entries}")).collect();
        format!(
            "version: v1\nmig-configs:\n  {MIG_OFF}:\n    - devices: all\n      mig-enabled: false\n{configs}"
        )
    }

    fn config_map(&self) -> String {
        let config: String =
            self.mig_parted().lines().map(|line| format!("    {line}\n")).collect();
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {CONFIG_MAP}\n  namespace: gpu-operator\ndata:\n  config.yaml: |\n{config}"
        )
    }

    /// "A100-80GB-1g.10gb" under the single strategy, and else the model alone.
    fn devices(&self, node: &PlanNode) -> String {
        let model = self.scenario.plan.types[node.type_index].geometry.model.name;
        let only = node.devices().next().filter(|_| node.strategy == MigStrategy::Single);
        only.map_or(model.into(), |device| format!("{model}-{}", device.profile))
    }

    fn labels_of(&self, node: &PlanNode) -> Vec<(&'static str, String)> {
        let has_mig = !self.scenario.plan.types[node.type_index].geometry.profiles.is_empty();
        [(DEVICES_LABEL, self.devices(node))]
            .into_iter()
            .chain(has_mig.then(|| (CONFIG_LABEL, self.config_name(node))))
            .collect()
    }

    fn spelled(&self, node: &PlanNode) -> String {
        self.labels_of(node)
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn label(&self, node: &PlanNode, labels: &str) -> String {
        format!("{} label node --overwrite -- {} {labels}", self.kubectl(node), shell(&node.name))
    }

    fn relabel(&self, node: &PlanNode) -> String {
        self.label(node, &format!("{DEVICES_LABEL}={}", self.devices(node)))
    }

    fn place(&self, node: &PlanNode) -> String {
        self.scenario.plan.types[node.type_index]
            .cluster
            .as_ref()
            .map(|cluster| format!(" in cluster {cluster}"))
            .unwrap_or_default()
    }

    fn labels(&self) -> String {
        let mut by_cluster: BTreeMap<String, String> = BTreeMap::new();
        for &(node, today) in &self.changed {
            let comment =
                if today.is_some() { "" } else { "# Once it exists, under its real name: " };
            let line = format!("{comment}{}\n", self.label(node, &self.spelled(node)));
            *by_cluster.entry(plain(&self.place(node))).or_default() += &line;
        }
        for node in &self.relabelled {
            *by_cluster.entry(plain(&self.place(node))).or_default() +=
                &(self.relabel(node) + "\n");
        }
        by_cluster
            .into_iter()
            .map(|(place, lines)| {
                format!("# Nodes{place}. Drain one before you change its label.\n{lines}")
            })
            .collect()
    }

    /// A node's labels die with it, so a NodePool has to give them to the next.
    /// Each layout gets a copy of its pool, since Karpenter replaces every node of a pool whose own labels change.
    fn karpenter(&self) -> String {
        let mut pools: BTreeMap<(String, &Text), BTreeMap<_, usize>> = BTreeMap::new();
        for &(node, _) in &self.changed {
            if let Some(pool) = &self.scenario.plan.types[node.type_index].karpenter_pool {
                *pools
                    .entry((self.place(node), pool))
                    .or_default()
                    .entry(self.labels_of(node))
                    .or_default() += 1;
            }
        }
        let mut text = String::new();
        for ((place, pool), configs) in pools {
            for (labels, nodes) in configs {
                let name = format!(
                    "{pool}-{:06x}",
                    xxhash_rust::xxh3::xxh3_64(format!("{labels:?}").as_bytes()) >> 40
                );
                let what = format!(
                    "Merge this into a copy of the NodePool {pool}{place}, and leave {pool} as it is"
                );
                text += &format!(
                    "---\n# {}. Planned: {}.\napiVersion: karpenter.sh/v1\nkind: NodePool\n",
                    plain(&what),
                    counted(nodes, "node")
                );
                text += &format!(
                    "metadata:\n  name: {}\nspec:\n  template:\n    metadata:\n      labels:\n",
                    yaml(&name)
                );
                text.extend(labels.iter().map(|(key, value)| format!("        {key}: {value}\n")));
            }
        }
        text
    }

    /// A resource's name does not tell its model, nor under the single strategy its size. Then a selector must.
    fn requests(&self) -> String {
        let mut requests = BTreeMap::<_, usize>::new();
        let mut meanings = BTreeMap::<_, BTreeSet<String>>::new();
        for node in &self.scenario.plan.nodes {
            let kind = &self.scenario.plan.types[node.type_index];
            let devices = node.sharing.as_ref().map_or_else(|| self.devices(node), Text::to_string);
            let resource = |size: DeviceSize| {
                if size.is_mig() && node.strategy == MigStrategy::Mixed {
                    (&kind.cluster, format!("{MIG_PREFIX}{}", kind.geometry.size_name(size)))
                } else {
                    (&kind.cluster, GPU.to_owned())
                }
            };
            for size in node.devices().filter_map(|device| kind.geometry.size(device)) {
                meanings.entry(resource(size)).or_default().insert(devices.clone());
            }
            for (workload, seat) in replicas(0, node, kind, &self.scenario.workloads)
                .into_iter()
                .filter(|_| node.sharing.is_none())
            {
                *requests.entry((workload, resource(seat.size), devices.clone())).or_default() += 1;
            }
        }
        let restarting: BTreeSet<usize> =
            self.scenario.restarts_by_node().into_iter().flatten().collect();
        let mut text = String::new();
        requests.retain(|(workload, ..), _| self.touched.contains(workload));
        for ((place, resource, devices), replicas) in requests {
            let workload = &self.scenario.workloads[place];
            let stays = if restarting.contains(&place) {
                ""
            } else {
                ". It stays, so any selector can wait for its next rollout"
            };
            let held = workload
                .allocation
                .as_ref()
                .map(|held| format!("  # today: {}{stays}", plain(held)))
                .unwrap_or_default();
            text += &format!("- workload: {}\n  replicas: {replicas}\n", yaml(&workload.name));
            text += &format!(
                "  resources: {{limits: {{{}: {}}}}}{held}\n",
                resource.1,
                workload.devices_per_replica()
            );
            text.extend(
                (meanings[&resource].len() > 1)
                    .then(|| format!("  nodeSelector: {{{DEVICES_LABEL}: {devices}}}\n")),
            );
        }
        text
    }
}

impl Scenario {
    pub fn mig_parted_config(&self) -> String {
        Exporter::new(self).mig_parted()
    }

    pub fn export(&self) -> PlanExport {
        let exporter = Exporter::new(self);
        let steps = exporter.steps();
        let if_needed =
            |text: String| if exporter.changed.is_empty() { String::new() } else { text };
        let files = [
            ("mig-parted.yaml", "mig-parted config", if_needed(exporter.mig_parted())),
            ("configmap.yaml", "GPU Operator ConfigMap", if_needed(exporter.config_map())),
            ("labels.txt", "Node labels", exporter.labels()),
            ("karpenter.yaml", "Karpenter NodePools", exporter.karpenter()),
            ("requests.yaml", "Workloads' requests", exporter.requests()),
            ("steps.txt", "Steps", steps::script(&steps)),
        ];
        let mark = if self.synthetic { "# From synthetic data.\n" } else { "" };
        let files = files.into_iter().filter(|(.., text)| !text.is_empty());
        PlanExport {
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
