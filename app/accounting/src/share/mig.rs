//! MIG under the mixed strategy, where each profile is a resource of its own.

use std::collections::BTreeSet;

use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX, SHARED_SUFFIX};
use slicebook_model::cluster::Node;
use slicebook_model::gpu::{self, AcceleratorModel, MigShape};
use slicebook_model::units::Share;

use super::evidence::{NodeEvidence, whole_units};
use super::mig_slices::{SliceUsage, is_memory_bound};
use super::plugin;
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::GpuSupply;
use crate::note::DataProblem;

/// A mixed node's MIG devices of one profile.
pub(super) struct MigDevices<'a> {
    /// As the node's labels spell it.
    profile: &'a str,
    resource: String,
    shape: MigShape,
    count: u64,
    replicas: u64,
    /// The plugin advertises another number of replicas than the label says.
    has_stale_replicas: bool,
}

/// One profile's name in a node's labels and in its resources, which can differ.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ProfileSpellings<'a> {
    in_labels: &'a str,
    in_resources: &'a str,
}

/// The allocatable units of one profile under its two resource names.
struct AllocatableUnits {
    plain: u64,
    /// Under the name that ends in `.shared`.
    renamed: u64,
}

impl AllocatableUnits {
    fn of(node: &Node, profile: &str) -> AllocatableUnits {
        AllocatableUnits {
            plain: whole_units(&node.allocatable, &format!("{MIG_PREFIX}{profile}")),
            renamed: whole_units(
                &node.allocatable,
                &format!("{MIG_PREFIX}{profile}{SHARED_SUFFIX}"),
            ),
        }
    }
}

fn is_offered(node: &Node, profile: &str) -> bool {
    let units = AllocatableUnits::of(node, profile);
    units.plain > 0 || units.renamed > 0
}

fn count_label<'a>(node: &'a Node, profile: &str) -> Option<&'a str> {
    node.meta.label(&format!("{MIG_PREFIX}{profile}.count"))
}

fn labelled_profiles(node: &Node) -> impl Iterator<Item = &str> {
    node.meta.labels.keys().filter_map(|key| key.strip_prefix(MIG_PREFIX)?.strip_suffix(".count"))
}

/// The profile under which a node's labels count the devices of a resource's `profile`.
///
/// Feature discovery and the plugin may round its memory differently, and a plugin may offer
/// compute instances under their GPU instance's name.
pub fn labelled_profile<'a>(node: &'a Node, profile: &'a str) -> &'a str {
    if !is_offered(node, profile) || count_label(node, profile).is_some() {
        return profile;
    }
    for labelled in labelled_profiles(node) {
        let gpu_instance = labelled.split_once("c.").map_or(labelled, |(_, instance)| instance);
        if gpu::is_same_profile(gpu_instance, profile) && !is_offered(node, labelled) {
            return labelled;
        }
    }
    profile
}

fn profiles(node: &Node) -> BTreeSet<ProfileSpellings<'_>> {
    let mut profiles = BTreeSet::new();
    let mut taken_labels = Vec::new();
    for name in node.allocatable.keys().filter_map(|name| name.strip_prefix(MIG_PREFIX)) {
        let in_resources = name.trim_end_matches(SHARED_SUFFIX);
        let in_labels = labelled_profile(node, in_resources);
        if in_labels != in_resources {
            taken_labels.push(in_labels);
        }
        profiles.insert(ProfileSpellings { in_labels, in_resources });
    }
    for name in labelled_profiles(node) {
        profiles.insert(ProfileSpellings { in_labels: name, in_resources: name });
    }
    // A resource that is spelled like a label which another resource has taken is a leftover.
    profiles.retain(|profile| !taken_labels.contains(&profile.in_resources));
    profiles
}

/// A node's MIG devices by profile. `gpus` is how many GPUs it has, if that is known yet.
///
/// Counts come from labels, or else from allocatable, since a repartition leaves capacity stale.
pub(super) fn mixed_layout<'a>(
    evidence: &NodeEvidence<'a>,
    model: Option<&AcceleratorModel>,
    gpus: Option<u64>,
) -> Vec<MigDevices<'a>> {
    if !evidence.selection.is_nvidia() {
        return Vec::new();
    }
    let profiles = profiles(evidence.node).into_iter();
    profiles.filter_map(|profile| devices_of_profile(evidence, model, gpus, profile)).collect()
}

fn devices_of_profile<'a>(
    evidence: &NodeEvidence<'a>,
    model: Option<&AcceleratorModel>,
    gpus: Option<u64>,
    spellings: ProfileSpellings<'a>,
) -> Option<MigDevices<'a>> {
    let node = evidence.node;
    let profile = spellings.in_labels;
    let shape = MigShape::of(model, profile)?;
    let resource = format!("{MIG_PREFIX}{}", spellings.in_resources);
    let labelled_count: Option<u64> =
        count_label(node, profile).and_then(|count| count.parse().ok());
    let stated_replicas = evidence
        .label_number(&format!("{MIG_PREFIX}{profile}.replicas"))
        .or_else(|| replicas_by_inventory(evidence, gpus, profile))
        .unwrap_or(1);
    let AllocatableUnits { plain, renamed } = AllocatableUnits::of(node, spellings.in_resources);

    let mut replicas = stated_replicas;
    if let Some(devices) = labelled_count
        && let Some(advertised) =
            plugin::advertised_replicas(node, &resource, devices, stated_replicas)
    {
        // The count label lags too, so more units than it says are new instances if they fit.
        let may_be_new_instances = renamed == 0
            && advertised > stated_replicas
            && gpus.is_none_or(|gpus| plain <= gpus * shape.max_per_gpu * stated_replicas);
        if !may_be_new_instances {
            replicas = advertised;
        }
    }
    let allocatable =
        if renamed == 0 { plain.div_ceil(replicas) } else { renamed.div_ceil(replicas) + plain };
    let count = labelled_count.unwrap_or(allocatable);
    let has_stale_replicas = replicas != stated_replicas;
    (count > 0).then_some(MigDevices {
        profile,
        resource,
        shape,
        count,
        replicas,
        has_stale_replicas,
    })
}

/// For a node without labels, how many times it offers each instance that its driver shows.
fn replicas_by_inventory(evidence: &NodeEvidence, gpus: Option<u64>, profile: &str) -> Option<u64> {
    let inventory = evidence.inventory?;
    let shows_all_gpus =
        !evidence.is_exporter_inventory || gpus == Some(evidence.inventory_gpus().len() as u64);
    if !shows_all_gpus || evidence.has_feature_discovery() {
        return None;
    }
    let shown: Vec<String> = inventory
        .instances()
        .filter_map(|instance| Some(instance.profile.as_ref()?.replace('+', ".")))
        .collect();
    // An inventory from before a repartition would make the new devices look like replicas.
    if !shown.iter().all(|name| is_offered(evidence.node, name)) {
        return None;
    }
    let instances = shown.iter().filter(|&name| name == profile).count() as u64;
    let AllocatableUnits { plain, renamed } = AllocatableUnits::of(evidence.node, profile);
    let units = plain.max(renamed);
    let replicas = units.checked_div(instances)?;
    (replicas > 1 && replicas * instances == units).then_some(replicas)
}

fn shapes(layout: &[MigDevices]) -> impl Iterator<Item = (MigShape, u64)> + Clone {
    layout.iter().map(|devices| (devices.shape, devices.count))
}

fn fewest_gpus(layout: &[MigDevices]) -> u64 {
    let usage = SliceUsage::of(shapes(layout));
    usage.compute.max(usage.memory).whole_gpus()
}

/// The fewest physical GPUs that can hold a mixed node's MIG devices.
pub(crate) fn partitioned_gpus(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    fewest_gpus(&mixed_layout(evidence, model, None))
}

/// Describes a node under the mixed strategy.
pub(super) fn add_mixed(supply: &mut GpuSupply, evidence: &NodeEvidence, layout: &[MigDevices]) {
    supply.sharing = SharingMode::new(DeviceLayout::MigMixed);
    let by_memory = is_memory_bound(shapes(layout));
    for devices in layout {
        let Some(offer) = supply.mig_offer(devices.profile, by_memory) else { continue };
        supply.add_devices(&offer, devices.count);
        plugin::add_offer(supply, evidence, &devices.resource, offer, devices.replicas);
        if devices.has_stale_replicas {
            supply.problems.push(DataProblem::StaleReplicas);
        }
    }
    let remaining_gpus = supply.whole_gpu_count().saturating_sub(fewest_gpus(layout));
    add_whole_gpus(supply, evidence, remaining_gpus);
    supply.unpartitioned = supply.gpus - supply.share_in_devices();
}

/// Adds those of a mixed node's `remaining` GPUs, which have no MIG devices, that it offers whole.
fn add_whole_gpus(supply: &mut GpuSupply, evidence: &NodeEvidence, remaining: u64) {
    let node = evidence.node;
    let labelled_replicas = evidence.nvidia_label_number("gpu.replicas");
    let stated = labelled_replicas.unwrap_or(1);
    let mut replicas = stated;
    // A capacity from before the GPUs were partitioned is stale too, but then it is not
    // allocatable.
    if let Some(advertised) = plugin::advertised_replicas(node, GPU, remaining, stated)
        && advertised > stated
        && plugin::replica_units(&node.allocatable, GPU, stated) > remaining * stated
    {
        replicas = advertised;
        supply.problems.push(DataProblem::StaleReplicas);
    }
    let whole_gpus = match plugin::replica_units(&node.capacity, GPU, replicas).div_ceil(replicas) {
        // The labels say that some GPUs are whole, so a capacity of zero is a stopped plugin.
        0 if labelled_replicas.is_some() && supply.allocatable == Share::ZERO => remaining,
        advertised => advertised.min(remaining),
    };
    if whole_gpus > 0 {
        let offer = supply.whole_gpu_offer();
        supply.add_devices(&offer, whole_gpus);
        plugin::add_offer(supply, evidence, GPU, offer, replicas);
    }
}
