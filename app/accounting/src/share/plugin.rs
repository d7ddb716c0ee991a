//! NVIDIA's device plugin: nodes whose devices are all `nvidia.com/gpu`, and replicas of any
//! device.

use slicebook_model::accelerator::nvidia::{GPU, PREFIX, SHARED_SUFFIX, short_name};
use slicebook_model::cluster::{Node, Resources};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;

use super::evidence::{NodeEvidence, whole_units};
use super::sharing_mode::{DeviceLayout, ReplicaStrategy, SharingMode};
use super::supply::{DeviceOffer, GpuSupply};
use crate::note::DataProblem;

/// An amount of a resource under either of its names, counted in replicas. Beside a `.shared` name,
/// the plain name is of devices that are not shared.
pub(super) fn replica_units(amounts: &Resources, resource: &str, replicas: u64) -> u64 {
    let plain = whole_units(amounts, resource);
    match whole_units(amounts, &format!("{resource}{SHARED_SUFFIX}")) {
        0 => plain,
        renamed => renamed.saturating_add(plain.saturating_mul(replicas)),
    }
}

/// The replicas of each of `devices`, if the plugin advertises another number than `stated`.
pub(super) fn advertised_replicas(
    node: &Node,
    resource: &str,
    devices: u64,
    stated: u64,
) -> Option<u64> {
    // Capacity goes stale after a change and allocatable falls with health, so either may be right.
    let expected = devices.saturating_mul(stated);
    if replica_units(&node.capacity, resource, stated) == expected
        || replica_units(&node.allocatable, resource, stated) == expected
    {
        return None;
    }
    let renamed = format!("{resource}{SHARED_SUFFIX}");
    let is_renamed = whole_units(&node.allocatable, &renamed) > 0;
    let shared_units = whole_units(&node.capacity, if is_renamed { &renamed } else { resource });
    let unshared_devices = if is_renamed { whole_units(&node.allocatable, resource) } else { 0 };
    let shared_devices = devices.saturating_sub(unshared_devices);
    // One lost GPU among several is likelier than one replica fewer on each.
    let lacks_one_device =
        shared_units.saturating_add(stated) == shared_devices.saturating_mul(stated);
    if shared_devices > 2 && lacks_one_device {
        return None;
    }
    if shared_units == 0 || !shared_units.is_multiple_of(shared_devices) {
        return None;
    }
    let replicas = shared_units / shared_devices;
    (replicas != stated).then_some(replicas)
}

/// Offers a resource under its plain name, and under `.shared` for a plugin that renames replicas.
pub(super) fn add_offer(
    supply: &mut GpuSupply,
    evidence: &NodeEvidence,
    resource: &str,
    offer: DeviceOffer,
    replicas: u64,
) {
    let mut replica = DeviceOffer { replicas, ..offer.clone() };
    if replicas > 1 {
        let label = format!("{}.sharing-strategy", short_name(resource));
        let strategy = match evidence.nvidia_label(&label) {
            Some("mps") => ReplicaStrategy::Mps,
            _ => ReplicaStrategy::TimeSlicing,
        };
        replica.explanation =
            format!("one of {replicas} {} replicas of {}", strategy.name(), offer.explanation);
        supply.sharing.add_replicas(strategy, replicas);
    }
    let renamed = format!("{resource}{SHARED_SUFFIX}");
    let is_renamed = whole_units(&evidence.node.capacity, &renamed) > 0;
    let plain = if is_renamed { offer } else { replica.clone() };
    for (name, offer) in [(resource, plain), (&renamed, replica)] {
        let units = whole_units(&evidence.node.allocatable, name);
        supply.allocatable = supply.allocatable + offer.unit_share().scale(units, 1);
        supply.offers.insert(name.into(), offer);
    }
}

/// Describes a node whose devices are all alike, and called `nvidia.com/gpu`.
pub(super) fn add_uniform(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    if evidence.product_profile() == Some("INVALID") {
        supply.sharing = SharingMode::new(DeviceLayout::InvalidMigSingle);
        supply.problems.push(DataProblem::InvalidMig);
    } else if is_divided_by_gke(evidence) || !evidence.has_feature_discovery() {
        add_without_feature_discovery(supply, evidence);
    } else {
        add_with_feature_discovery(supply, evidence);
    }
    supply.profile = supply.devices.first().and_then(|group| group.profile.clone());
}

fn is_divided_by_gke(evidence: &NodeEvidence) -> bool {
    evidence.partition().is_some() || evidence.gke_clients() > 1
}

/// The node's devices are taken to share its GPUs equally.
fn add_without_feature_discovery(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    let partition = evidence.partition();
    let clients = evidence.gke_clients();
    let mut devices = replica_units(&evidence.node.capacity, GPU, 1);
    if is_divided_by_gke(evidence) {
        // GKE's labels say what a device is even while the plugin advertises none.
        let shape = partition.and_then(|profile| MigShape::of(supply.model, profile));
        let partitions = shape.map_or(1, |shape| shape.max_per_gpu);
        devices = devices.max(supply.whole_gpu_count() * partitions * clients);
    }
    if devices > supply.whole_gpu_count() {
        let verified = evidence.verified_profile(|instances| devices.is_multiple_of(instances));
        supply.sharing = SharingMode::new(match (partition, clients) {
            (None, 1) if verified.is_some() => DeviceLayout::MigSingle,
            (None, 1) => DeviceLayout::Shared,
            (None, clients) => DeviceLayout::GkeSharing { clients },
            (Some(_), clients) => DeviceLayout::GkePartitions { clients },
        });
        let offer = DeviceOffer::equal_part(supply.gpus, devices, partition.or(verified));
        supply.add_devices(&offer, devices);
        add_offer(supply, evidence, GPU, offer, 1);
    } else if devices > 0 {
        let offer = supply.whole_gpu_offer();
        add_offer(supply, evidence, GPU, offer, 1);
    }
}

/// Whole GPUs or single-strategy MIG, as the labels of feature discovery describe them.
fn add_with_feature_discovery(supply: &mut GpuSupply, evidence: &NodeEvidence) {
    let node = evidence.node;
    let stated_replicas = evidence.nvidia_label_number("gpu.replicas").unwrap_or(1);
    let capacity = replica_units(&node.capacity, GPU, stated_replicas);
    let labelled_count = evidence.nvidia_label_number("gpu.count");
    let mut devices = labelled_count.unwrap_or(capacity.div_ceil(stated_replicas));
    let verified = evidence.verified_profile(|instances| instances == devices);
    let profile = evidence.product_profile().or(verified);
    let is_partitioned = devices > supply.whole_gpu_count();

    let mut offer = DeviceOffer { profile: profile.map(Text::from), ..supply.whole_gpu_offer() };
    if profile.is_some() || (is_single_strategy(evidence) && is_partitioned) {
        supply.sharing = SharingMode::new(DeviceLayout::MigSingle);
        if verified.is_none()
            && let Some(label) = missing_single_strategy_label(evidence)
        {
            supply
                .problems
                .push(DataProblem::UnverifiedMig { label: format!("{PREFIX}{label}").into() });
            offer.explanation = format!(
                "counted as {}, since the label {label} is missing or invalid",
                offer.explanation
            );
        } else if is_partitioned {
            offer = DeviceOffer::equal_part(supply.gpus, devices, profile);
        }
        supply.add_devices(&offer, devices);
    } else if labelled_count.is_none_or(|count| capacity > count * stated_replicas) {
        // The label counts only one of several models.
        devices = supply.whole_gpu_count();
    } else {
        devices = devices.min(supply.whole_gpu_count());
    }

    let allocatable = replica_units(&node.allocatable, GPU, stated_replicas);
    let mut replicas = stated_replicas;
    if let Some(advertised) = advertised_replicas(node, GPU, devices, stated_replicas) {
        supply.problems.push(DataProblem::StaleReplicas);
        replicas = advertised;
    } else if allocatable > devices.saturating_mul(stated_replicas) {
        // The units do not divide evenly among the devices.
        supply.problems.push(DataProblem::StaleReplicas);
        offer = DeviceOffer::equal_part(supply.gpus, allocatable, profile);
        replicas = 1;
    }
    add_offer(supply, evidence, GPU, offer, replicas);
}

fn is_single_strategy(evidence: &NodeEvidence) -> bool {
    evidence.nvidia_label("mig.strategy") == Some("single")
}

/// The first label that the single strategy should set, and that is missing or invalid.
fn missing_single_strategy_label(evidence: &NodeEvidence) -> Option<&'static str> {
    if !is_single_strategy(evidence) {
        return Some("mig.strategy");
    }
    ["gpu.count", "gpu.memory"].into_iter().find(|key| evidence.nvidia_label_number(key).is_none())
}
