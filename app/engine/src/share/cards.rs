//! The physical GPUs that a node is billed for.

use super::evidence::{Evidence, GKE_PARTITION, count};
use super::{dra, supply};
use crate::cluster::GPU;
use crate::gpu::Shape;
use crate::price::Machine;
use crate::units::Share;

pub(super) const CLOUD_COUNT_LABELS: [(&str, &str); 4] = [
    ("karpenter.k8s.aws/instance-gpu-count", "karpenter.k8s.aws/instance-gpu-manufacturer"),
    ("eks.amazonaws.com/instance-gpu-count", "eks.amazonaws.com/instance-gpu-manufacturer"),
    ("karpenter.azure.com/sku-gpu-count", "karpenter.azure.com/sku-gpu-manufacturer"),
    ("cloud.google.com/gke-accelerator-count", "cloud.google.com/gke-accelerator"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub cards: Share,
    pub source: &'static str,
    /// Told from capacity alone, which counts slices and replicas as cards while labels are away.
    pub is_weak: bool,
}

impl Count {
    /// The first source that knows, starting with the user's own `gpus`.
    pub fn of(evidence: &Evidence, machine: &Machine, stated: Option<Share>) -> Option<Count> {
        let firm = |cards: Option<Share>, source| {
            cards.filter(|&cards| cards > Share::ZERO).map(|cards| Count { cards, source, is_weak: false })
        };
        let is_nvidia = |maker| evidence.node.meta.label(maker).is_none_or(|name| name.starts_with("nvidia"));
        let cloud_label = || {
            CLOUD_COUNT_LABELS
                .iter()
                .filter(|(_, maker)| is_nvidia(maker))
                .find_map(|(label, _)| evidence.positive(label))
        };
        firm(stated, "your price row")
            .or_else(|| firm(Some(machine.listed()?.cards?.1), "its instance type"))
            .or_else(|| firm(cloud_label().map(Share::cards), "the cloud's label"))
            .or_else(|| firm(Some(Share::cards(evidence.cards().len() as u64)), "its driver's inventory"))
            .or_else(|| firm(Some(Share::cards(dra::cards(evidence).len() as u64)), "its ResourceSlices"))
            .or_else(|| firm(Some(Share::cards(evidence.hami.len() as u64)), "HAMi's register"))
            .or_else(|| firm(by_feature_discovery(evidence, machine), "its nvidia.com/gpu.count label"))
            .or_else(|| {
                firm(by_capacity(evidence, machine), "its capacity").map(|count| Count { is_weak: true, ..count })
            })
    }
}

fn per_card(machine: &Machine, profile: Option<&str>) -> u64 {
    profile.and_then(|profile| Shape::of(machine.known_model(), profile)).map_or(1, |shape| shape.max_per_card)
}

fn by_feature_discovery(evidence: &Evidence, machine: &Machine) -> Option<Share> {
    Some(Share::cards(evidence.nvidia_positive("gpu.count")?.div_ceil(per_card(machine, evidence.product_profile()))))
}

fn by_capacity(evidence: &Evidence, machine: &Machine) -> Option<Share> {
    let devices_per_card = per_card(machine, evidence.node.meta.label(GKE_PARTITION)) * evidence.gke_clients();
    let whole = count(&evidence.node.capacity, GPU).div_ceil(devices_per_card);
    // Cards that are cut up offer no `gpu`, but they are billed too.
    (whole > 0).then(|| Share::cards(whole.saturating_add(supply::cut_cards(evidence, machine.known_model()))))
}
