//! Finds the node or device that a user's name for it means.

use std::collections::BTreeSet;

use slicebook_accounting::cost_model::CostModel;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::text::{Text, excerpt};
use slicebook_model::time::Span;
use slicebook_model::usage::DeviceId;

/// What to audit: a node, or one of its physical GPUs or MIG instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AuditTarget {
    pub cluster: Text,
    pub node: Text,
    /// `None` for the whole node.
    pub device: Option<DeviceId>,
}

/// Looks up a node's name, `NODE/MINOR`, or the UUID of a GPU or a MIG device.
///
/// There can be several targets, since a GPU may have been in several nodes.
pub fn targets(cost_model: &CostModel, name: &str) -> Result<BTreeSet<AuditTarget>, String> {
    let name = name.trim();
    let facts = cost_model.facts();
    let mut targets = BTreeSet::new();
    for node in cost_model.node_lives(Span::ALWAYS) {
        if node.has_gpus && node.name == name {
            let cluster = node.cluster.clone();
            targets.insert(AuditTarget { cluster, node: name.into(), device: None });
        }
    }
    for observed in facts.inventories.iter() {
        let cluster = facts.cluster(observed.origin);
        for gpu in &observed.object.gpus {
            targets.extend(device_target(name, cluster, &observed.object.node, gpu));
        }
    }
    for ((cluster, node), trace) in cost_model.traces().iter() {
        for gpu in &trace.gpus {
            targets.extend(device_target(name, cluster, node, &gpu.value));
        }
    }
    if targets.is_empty() {
        return Err(format!(
            "`{}` is not known. \
             Give a node's name, a GPU as NODE/0, or the UUID of a GPU or a MIG device.",
            excerpt(name)
        ));
    }
    Ok(targets)
}

/// The GPU or one of its MIG instances, if `name` means either.
fn device_target(
    name: &str,
    cluster: &Text,
    node: &Text,
    gpu: &PhysicalGpu,
) -> Option<AuditTarget> {
    let instance = gpu
        .instances
        .iter()
        .find(|instance| instance.uuids.iter().any(|uuid| uuid.eq_ignore_ascii_case(name)));
    let is_named_by_minor = name.rsplit_once('/').is_some_and(|(named_node, minor)| {
        named_node == node && minor.parse::<u32>().is_ok_and(|minor| gpu.minor == Some(minor))
    });
    if instance.is_none() && !gpu.uuid.eq_ignore_ascii_case(name) && !is_named_by_minor {
        return None;
    }
    let device =
        DeviceId { card: gpu.uuid.clone(), instance: instance.map(|instance| instance.id) };
    Some(AuditTarget { cluster: cluster.clone(), node: node.clone(), device: Some(device) })
}
