//! NVIDIA's device plugin where all devices are alike and called `gpu`, and the replicas that it makes of any device.

use super::evidence::whole_units;
use super::sharing_mode::{DeviceLayout, ReplicaStrategy, SharingMode};
use super::supply::DeviceOffer;
use super::{GpuSupply, NodeEvidence};
use crate::note::DataProblem;
use slicebook_model::accelerator::nvidia::{GPU, PREFIX, SHARED_SUFFIX, short_name};
use slicebook_model::cluster::{Node, Resources};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;
use slicebook_model::units::Share;

pub const GKE_CLIENTS: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";

/// One of a node's equal devices, as under the single strategy.
pub fn equal_share(cards: Share, devices: u64) -> Share {
    cards.scale(1, devices)
}

/// The replicas of a resource under either name. Beside renamed ones, the plain name is of devices that are not shared.
pub(super) fn units(amounts: &Resources, resource: &str, replicas: u64) -> u64 {
    let plain = whole_units(amounts, resource);
    match whole_units(amounts, &format!("{resource}{SHARED_SUFFIX}")) {
        0 => plain,
        renamed => renamed.saturating_add(plain.saturating_mul(replicas)),
    }
}

/// The replicas of each of so many devices, where the plugin advertises another number than the label's `stated`.
/// Capacity goes stale after a change and allocatable falls with health, so either may be the one that agrees with it.
pub(super) fn advertised_replicas(
    node: &Node,
    resource: &str,
    devices: u64,
    stated: u64,
) -> Option<u64> {
    let expected = devices.saturating_mul(stated);
    if [&node.capacity, &node.allocatable]
        .iter()
        .any(|amounts| units(amounts, resource, stated) == expected)
    {
        return None;
    }
    let renamed = format!("{resource}{SHARED_SUFFIX}");
    let is_renamed = whole_units(&node.allocatable, &renamed) > 0;
    let shared = whole_units(&node.capacity, if is_renamed { &renamed } else { resource });
    let unshared = if is_renamed { whole_units(&node.allocatable, resource) } else { 0 };
    let sharing = devices.saturating_sub(unshared);
    // One lost card among several is likelier than one replica fewer on each.
    if sharing > 2 && shared.saturating_add(stated) == sharing.saturating_mul(stated) {
        return None;
    }
    (shared > 0 && shared.is_multiple_of(sharing))
        .then(|| shared / sharing)
        .filter(|&replicas| replicas != stated)
}

impl NodeEvidence<'_> {
    pub fn gke_clients(&self) -> u64 {
        self.label_number(GKE_CLIENTS).unwrap_or(1)
    }
}

impl GpuSupply {
    /// Offers a resource under its plain name, and under `.shared` where the plugin renames replicas.
    pub(super) fn add_offer(
        &mut self,
        evidence: &NodeEvidence,
        resource: &str,
        offer: DeviceOffer,
        replicas: u64,
    ) {
        let renamed = format!("{resource}{SHARED_SUFFIX}");
        let mut shared = DeviceOffer { replicas, ..offer.clone() };
        if replicas > 1 {
            let label = format!("{}.sharing-strategy", short_name(resource));
            let strategy = if evidence.nvidia_label(&label) == Some("mps") {
                ReplicaStrategy::Mps
            } else {
                ReplicaStrategy::TimeSlicing
            };
            shared.explanation =
                format!("one of {replicas} {} replicas of {}", strategy.name(), offer.explanation);
            self.sharing.add_replicas(strategy, replicas);
        }
        let plain =
            if whole_units(&evidence.node.capacity, &renamed) > 0 { offer } else { shared.clone() };
        for (name, offer) in [(resource, plain), (&renamed, shared)] {
            self.allocatable = self.allocatable
                + offer.unit_share().scale(whole_units(&evidence.node.allocatable, name), 1);
            self.offers.insert(name.into(), offer);
        }
    }

    pub(super) fn add_uniform(&mut self, evidence: &NodeEvidence) {
        let is_of_gke = evidence.partition().is_some() || evidence.gke_clients() > 1;
        if evidence.product_profile() == Some("INVALID") {
            self.sharing = SharingMode::new(DeviceLayout::InvalidMigSingle);
            self.problems.push(DataProblem::InvalidMig);
        } else if is_of_gke || !evidence.has_feature_discovery() {
            self.add_undiscovered(evidence);
        } else {
            self.add_discovered(evidence);
        }
        self.profile = self.devices.first().and_then(|devices| devices.profile.clone());
    }

    /// Its devices share its cards equally.
    fn add_undiscovered(&mut self, evidence: &NodeEvidence) {
        let partition = evidence.partition();
        let clients = evidence.gke_clients();
        let mut devices = units(&evidence.node.capacity, GPU, 1);
        if partition.is_some() || clients > 1 {
            // GKE's labels say what a device is even while the plugin advertises none.
            let shape = partition.and_then(|profile| MigShape::of(self.model, profile));
            devices = devices
                .max(self.whole_gpu_count() * shape.map_or(1, |shape| shape.max_per_gpu) * clients);
        }
        if devices > self.whole_gpu_count() {
            let verified = evidence.verified_profile(|instances| devices.is_multiple_of(instances));
            self.sharing = match (partition, clients) {
                (None, 1) if verified.is_some() => SharingMode::new(DeviceLayout::MigSingle),
                (None, 1) => SharingMode::new(DeviceLayout::Shared),
                (None, clients) => SharingMode::new(DeviceLayout::GkeSharing { clients }),

                (Some(_), clients) => SharingMode::new(DeviceLayout::GkePartitions { clients }),
            };
            let offer = GpuSupply::equal_part(self.gpus, devices, partition.or(verified));
            self.add_devices(&offer, devices);
            self.add_offer(evidence, GPU, offer, 1);
        } else if devices > 0 {
            self.add_offer(evidence, GPU, self.whole_gpu_offer(), 1);
        }
    }

    /// Whole cards or single-strategy MIG, as feature discovery describes them.
    fn add_discovered(&mut self, evidence: &NodeEvidence) {
        let stated = evidence.nvidia_label_number("gpu.replicas").unwrap_or(1);
        let advertised = units(&evidence.node.capacity, GPU, stated);
        let labelled = evidence.nvidia_label_number("gpu.count");
        let is_single = evidence.nvidia_label("mig.strategy") == Some("single");
        let mut devices = labelled.unwrap_or(advertised.div_ceil(stated));
        let verified = evidence.verified_profile(|instances| instances == devices);
        let profile = evidence.product_profile().or(verified);
        let is_cut = devices > self.whole_gpu_count();
        let doubts = [
            ("mig.strategy", is_single),
            ("gpu.count", labelled.is_some()),
            ("gpu.memory", evidence.nvidia_label_number("gpu.memory").is_some()),
        ];
        let mut offer = DeviceOffer { profile: profile.map(Text::from), ..self.whole_gpu_offer() };
        if profile.is_some() || (is_single && is_cut) {
            self.sharing = SharingMode::new(DeviceLayout::MigSingle);
            match doubts.iter().find(|(_, sound)| !sound && verified.is_none()) {
                Some((label, _)) => {
                    self.problems.push(DataProblem::UnverifiedMig {
                        label: format!("{PREFIX}{label}").into(),
                    });
                    offer.explanation = format!(
                        "counted as {}, since the label {label} is missing or invalid",
                        offer.explanation
                    );
                }
                None if is_cut => offer = GpuSupply::equal_part(self.gpus, devices, profile),
                None => {}
            }
            self.add_devices(&offer, devices);
        } else if labelled.is_none_or(|labelled| advertised > labelled * stated) {
            // The label counts only one of several models.
            devices = self.whole_gpu_count();
        } else {
            devices = devices.min(self.whole_gpu_count());
        }

        let replicas = advertised_replicas(evidence.node, GPU, devices, stated);
        let offered = units(&evidence.node.allocatable, GPU, stated);
        let is_uneven = replicas.is_none() && offered > devices.saturating_mul(stated);
        if is_uneven {
            offer = GpuSupply::equal_part(self.gpus, offered, profile);
        }
        self.problems
            .extend((replicas.is_some() || is_uneven).then_some(DataProblem::StaleReplicas));
        self.add_offer(
            evidence,
            GPU,
            offer,
            if is_uneven { 1 } else { replicas.unwrap_or(stated) },
        );
    }
}
