//! Writes an export's node labels, Karpenter NodePools and resource requests.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX};
use slicebook_model::text::{Text, counted};
use xxhash_rust::xxh3::xxh3_64;

use super::changes::{ChangedNode, DEVICES_LABEL, Label, PlanChanges};
use super::quoting::{single_line, yaml_string};
use crate::fit::DeviceSize;
use crate::placement::placed_replicas;
use crate::scenario::{MigStrategy, PlanNode, PlanNodeType};

/// The commands that label nodes, by cluster.
pub fn label_commands(changes: &PlanChanges) -> String {
    let mut lines_by_cluster: BTreeMap<String, String> = BTreeMap::new();
    for &ChangedNode { node, is_new } in &changes.changed_nodes {
        let lines = lines_by_cluster.entry(single_line(&changes.in_cluster(node))).or_default();
        if is_new {
            *lines += "# Once it exists, under its real name: ";
        }
        *lines += &changes.label_command(node, &changes.label_arguments(node));
        lines.push('\n');
    }
    for node in &changes.relabelled_nodes {
        let lines = lines_by_cluster.entry(single_line(&changes.in_cluster(node))).or_default();
        *lines += &changes.devices_label_command(node);
        lines.push('\n');
    }
    let mut text = String::new();
    for (in_cluster, lines) in lines_by_cluster {
        text += &format!("# Nodes{in_cluster}. Drain one before you change its label.\n{lines}");
    }
    text
}

/// A copy of a Karpenter NodePool that gives its nodes some labels.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NodePoolCopy<'a> {
    in_cluster: String,
    pool: &'a Text,
    labels: Vec<Label>,
}

/// A node's labels go with it, so a NodePool has to give them to the next. Each layout gets a copy
/// of its pool, since Karpenter replaces every node of a pool whose own labels change.
pub fn karpenter_node_pools(changes: &PlanChanges) -> String {
    let mut node_counts: BTreeMap<NodePoolCopy, usize> = BTreeMap::new();
    for &ChangedNode { node, .. } in &changes.changed_nodes {
        if let Some(pool) = &changes.type_of(node).karpenter_pool {
            let in_cluster = changes.in_cluster(node);
            let copy = NodePoolCopy { in_cluster, pool, labels: changes.labels(node) };
            *node_counts.entry(copy).or_default() += 1;
        }
    }
    let mut yaml = String::new();
    for (NodePoolCopy { in_cluster, pool, labels }, nodes) in node_counts {
        let name = format!("{pool}-{:06x}", xxh3_64(format!("{labels:?}").as_bytes()) >> 40);
        let instruction = single_line(&format!(
            "Merge this into a copy of the NodePool {pool}{in_cluster}, and leave {pool} as it is"
        ));
        yaml += &format!("---\n# {instruction}. Planned: {}.\n", counted(nodes, "node"));
        yaml += "apiVersion: karpenter.sh/v1\nkind: NodePool\n";
        yaml += &format!("metadata:\n  name: {}\n", yaml_string(&name));
        yaml += "spec:\n  template:\n    metadata:\n      labels:\n";
        for (key, value) in labels {
            yaml += &format!("        {key}: {value}\n");
        }
    }
    yaml
}

/// An extended resource in one cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClusterResource<'a> {
    cluster: &'a Option<Text>,
    name: String,
}

impl<'a> ClusterResource<'a> {
    /// The resource under which a node advertises devices of one size.
    fn of(node: &PlanNode, node_type: &'a PlanNodeType, size: DeviceSize) -> Self {
        let name = if size.is_mig() && node.strategy == MigStrategy::Mixed {
            format!("{MIG_PREFIX}{}", node_type.geometry.size_name(size))
        } else {
            GPU.to_owned()
        };
        ClusterResource { cluster: &node_type.cluster, name }
    }
}

/// What some of a workload's replicas must request.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ResourceRequest<'a> {
    workload: usize,
    resource: ClusterResource<'a>,
    devices_label: String,
}

/// The requests of the affected workloads. A resource's name tells neither the model nor, under the
/// single strategy, the size. Where it has several meanings, a node selector is added.
pub fn resource_requests(changes: &PlanChanges) -> String {
    let meanings = resource_meanings(changes);
    let mut yaml = String::new();
    for (request, replicas) in replicas_by_request(changes) {
        let workload = &changes.scenario.workloads[request.workload];
        let devices = workload.devices_per_replica();
        yaml += &format!("- workload: {}\n  replicas: {replicas}\n", yaml_string(&workload.name));
        yaml += &format!("  resources: {{limits: {{{}: {devices}}}}}", request.resource.name);
        if let Some(allocation) = &workload.allocation {
            yaml += &format!("  # today: {}", single_line(allocation));
            if !changes.restarting_workloads.contains(&request.workload) {
                yaml += ". It stays, so any selector can wait for its next rollout";
            }
        }
        yaml.push('\n');
        if meanings[&request.resource].len() > 1 {
            yaml += &format!("  nodeSelector: {{{DEVICES_LABEL}: {}}}\n", request.devices_label);
        }
    }
    yaml
}

/// The kinds of device that each resource stands for in the plan.
fn resource_meanings<'a>(
    changes: &PlanChanges<'a>,
) -> BTreeMap<ClusterResource<'a>, BTreeSet<String>> {
    let mut meanings: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for node in &changes.scenario.plan.nodes {
        let node_type = changes.type_of(node);
        let meaning = match &node.sharing {
            Some(sharing) => sharing.to_string(),
            None => changes.devices_label(node),
        };
        for size in node.devices().filter_map(|device| node_type.geometry.size(device)) {
            let resource = ClusterResource::of(node, node_type, size);
            meanings.entry(resource).or_default().insert(meaning.clone());
        }
    }
    meanings
}

fn replicas_by_request<'a>(changes: &PlanChanges<'a>) -> BTreeMap<ResourceRequest<'a>, usize> {
    let scenario = changes.scenario;
    let mut replicas = BTreeMap::new();
    for node in scenario.plan.nodes.iter().filter(|node| node.sharing.is_none()) {
        let node_type = changes.type_of(node);
        let devices_label = changes.devices_label(node);
        for replica in placed_replicas(0, node, node_type, &scenario.workloads) {
            if changes.affected_workloads.contains(&replica.workload) {
                let request = ResourceRequest {
                    workload: replica.workload,
                    resource: ClusterResource::of(node, node_type, replica.slot.size),
                    devices_label: devices_label.clone(),
                };
                *replicas.entry(request).or_default() += 1;
            }
        }
    }
    replicas
}
