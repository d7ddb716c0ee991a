//! Writes a fleet's MIG layouts as a config for NVIDIA's mig-parted and the GPU Operator.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::quoting::yaml_string;
use crate::fit::DeviceSize;
use crate::geometry::GpuGeometry;
use crate::scenario::{PlanDevice, PlanFleet, PlanNode};

pub const CONFIG_MAP_NAME: &str = "slicebook-mig-config";
/// The node label that tells mig-manager which config to apply.
pub const CONFIG_LABEL: &str = "nvidia.com/mig.config";
const MIG_OFF_CONFIG: &str = "all-disabled";

/// How many instances a GPU has of each profile. mig-parted chooses their placements itself.
type InstanceCounts<'a> = BTreeMap<&'a str, usize>;

/// `None` where MIG is off.
fn instance_counts<'a>(
    gpu: &'a [PlanDevice],
    geometry: &GpuGeometry,
) -> Option<InstanceCounts<'a>> {
    let mut counts = InstanceCounts::new();
    for device in gpu {
        if !geometry.size(device).is_some_and(DeviceSize::is_mig) {
            return None;
        }
        *counts.entry(device.profile.as_str()).or_default() += 1;
    }
    Some(counts)
}

/// The YAML of a node's config. `None` if MIG is off on all its GPUs.
pub fn node_config(fleet: &PlanFleet, node: &PlanNode) -> Option<String> {
    let geometry = fleet.type_of(node).geometry;
    let mut gpus_by_counts: BTreeMap<Option<InstanceCounts>, Vec<usize>> = BTreeMap::new();
    for (index, gpu) in node.gpus.iter().enumerate() {
        gpus_by_counts.entry(instance_counts(gpu, geometry)).or_default().push(index);
    }
    if gpus_by_counts.keys().all(Option::is_none) {
        return None;
    }
    let mut yaml = String::new();
    for (counts, gpus) in &gpus_by_counts {
        let devices = if gpus_by_counts.len() == 1 { "all".into() } else { format!("{gpus:?}") };
        yaml += &format!("    - devices: {devices}\n      mig-enabled: {}\n", counts.is_some());
        if let Some(counts) = counts {
            let entries: Vec<String> = counts
                .iter()
                .map(|(profile, count)| format!("{}: {count}", yaml_string(profile)))
                .collect();
            yaml += &format!("      mig-devices: {{{}}}\n", entries.join(", "));
        }
    }
    Some(yaml)
}

/// A config is named by its content, so that no later plan gives a name in use another meaning.
fn config_name(node_config: &str) -> String {
    format!("slicebook-{:08x}", xxh3_64(node_config.as_bytes()) as u32)
}

/// The value of a node's [`CONFIG_LABEL`].
pub fn node_config_name(fleet: &PlanFleet, node: &PlanNode) -> String {
    match node_config(fleet, node) {
        Some(config) => config_name(&config),
        None => MIG_OFF_CONFIG.into(),
    }
}

/// The whole file, with the config of every node that does not share in software.
pub fn config(fleet: &PlanFleet) -> String {
    let configs: BTreeMap<String, String> = fleet
        .nodes
        .iter()
        .filter(|node| node.sharing.is_none())
        .filter_map(|node| node_config(fleet, node))
        .map(|config| (config_name(&config), config))
        .collect();
    let mut yaml = format!("version: v1\nmig-configs:\n  {MIG_OFF_CONFIG}:\n");
    yaml += "    - devices: all\n      mig-enabled: false\n";
    for (name, config) in configs {
        yaml += &format!("  {name}:\n{config}");
    }
    yaml
}

/// Wraps a [`config`] for the GPU Operator.
pub fn config_map(config: &str) -> String {
    let mut yaml = String::from("apiVersion: v1\nkind: ConfigMap\n");
    yaml += &format!("metadata:\n  name: {CONFIG_MAP_NAME}\n  namespace: gpu-operator\n");
    yaml += "data:\n  config.yaml: |\n";
    for line in config.lines() {
        yaml += &format!("    {line}\n");
    }
    yaml
}
