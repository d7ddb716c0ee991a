//! MIG under the mixed strategy, where each profile is a resource of its own.

use std::collections::BTreeSet;

use super::evidence::whole_units;
use super::sharing_mode::{DeviceLayout, SharingMode};
use super::supply::DeviceOffer;
use super::{GpuSupply, NodeEvidence, plugin};
use crate::note::DataProblem;
use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX, SHARED_SUFFIX};
use slicebook_model::cluster::Node;
use slicebook_model::gpu::{self, AcceleratorModel, MigShape};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

/// A mixed node's MIG devices of one profile.
pub(super) struct Cut<'a> {
    /// As its labels spell it, and as its resource does.
    profile: &'a str,
    resource: String,
    shape: MigShape,
    count: u64,
    replicas: u64,
    has_stale_replicas: bool,
}

fn labelled_profiles(node: &Node) -> impl Iterator<Item = &str> {
    node.meta.labels.keys().filter_map(|key| key.strip_prefix(MIG_PREFIX)?.strip_suffix(".count"))
}

/// The units of a profile that the scheduler can hand out, under either name.
fn offered(node: &Node, profile: &str) -> u64 {
    ["", SHARED_SUFFIX]
        .iter()
        .map(|ending| whole_units(&node.allocatable, &format!("{MIG_PREFIX}{profile}{ending}")))
        .sum()
}

/// The profile under which a node's labels count a resource's devices. Feature discovery and the plugin may round its
/// memory differently, and a plugin may offer compute instances under their GPU instance's name.
pub fn labelled_profile<'a>(node: &'a Node, profile: &'a str) -> &'a str {
    if offered(node, profile) == 0
        || node.meta.label(&format!("{MIG_PREFIX}{profile}.count")).is_some()
    {
        return profile;
    }
    let is_meant = |labelled: &&str| {
        let instance = labelled.split_once("c.").map_or(*labelled, |(_, instance)| instance);
        gpu::is_same_profile(instance, profile) && offered(node, labelled) == 0
    };
    labelled_profiles(node).find(is_meant).unwrap_or(profile)
}

/// Counts come from labels, else from allocatable: capacity goes stale after a repartition.
/// `cards` is how many the node has, if that is settled.
pub(super) fn layout<'a>(
    evidence: &NodeEvidence<'a>,
    model: Option<&AcceleratorModel>,
    cards: Option<u64>,
) -> Vec<Cut<'a>> {
    let node = evidence.node;
    if !evidence.selection.is_nvidia() {
        return Vec::new();
    }
    let resources = node
        .allocatable
        .keys()
        .filter_map(|name| Some(name.strip_prefix(MIG_PREFIX)?.trim_end_matches(SHARED_SUFFIX)));
    let mut profiles: BTreeSet<(&str, &str)> =
        resources.map(|offered| (labelled_profile(node, offered), offered)).collect();
    // A resource that is spelt as a label which another one has taken is a leftover.
    let respelt: Vec<&str> =
        profiles.iter().filter(|(label, offered)| label != offered).map(|pair| pair.0).collect();
    profiles.extend(labelled_profiles(node).map(|labelled| (labelled, labelled)));
    profiles.retain(|(_, offered)| !respelt.contains(offered));
    profiles
        .into_iter()
        .filter_map(|(labelled, offered)| cut(evidence, model, cards, labelled, offered))
        .collect()
}

fn cut<'a>(
    evidence: &NodeEvidence<'a>,
    model: Option<&AcceleratorModel>,
    cards: Option<u64>,
    profile: &'a str,
    offered_as: &str,
) -> Option<Cut<'a>> {
    let node = evidence.node;
    let shape = MigShape::of(model, profile)?;
    let resource = format!("{MIG_PREFIX}{offered_as}");
    let labelled_count = node
        .meta
        .label(&format!("{MIG_PREFIX}{profile}.count"))
        .and_then(|count| count.parse().ok());
    let labelled_replicas = evidence.label_number(&format!("{MIG_PREFIX}{profile}.replicas"));
    let shows_all_cards =
        !evidence.is_exporter_inventory || cards == Some(evidence.inventory_gpus().len() as u64);
    let counted = counted_replicas(evidence, profile).filter(|_| shows_all_cards);
    let stated = labelled_replicas.or(counted).unwrap_or(1);

    let renamed = whole_units(&node.allocatable, &format!("{resource}{SHARED_SUFFIX}"));
    let plain = whole_units(&node.allocatable, &resource);
    // More units than the labels count are new instances if they fit the cards, since that label lags too.
    let may_be_instances = |replicas: u64| {
        renamed == 0
            && replicas > stated
            && cards.is_none_or(|cards| plain <= cards * shape.max_per_gpu * stated)
    };
    let advertised = labelled_count
        .and_then(|devices| plugin::advertised_replicas(node, &resource, devices, stated));
    let replicas = advertised.filter(|&replicas| !may_be_instances(replicas)).unwrap_or(stated);
    let allocatable =
        if renamed == 0 { plain.div_ceil(replicas) } else { renamed.div_ceil(replicas) + plain };
    let count = labelled_count.unwrap_or(allocatable);
    (count > 0).then_some(Cut {
        profile,
        resource,
        shape,
        count,
        replicas,
        has_stale_replicas: replicas != stated,
    })
}

/// Without labels, how many times the node offers each instance that its driver shows.
fn counted_replicas(evidence: &NodeEvidence, profile: &str) -> Option<u64> {
    let inventory = evidence.inventory.filter(|_| !evidence.has_feature_discovery())?;
    let shown = || {
        inventory
            .instances()
            .filter_map(|instance| Some(instance.profile.as_ref()?.replace('+', ".")))
    };
    let instances = shown().filter(|name| name == profile).count() as u64;
    let units = ["", SHARED_SUFFIX]
        .map(|end| whole_units(&evidence.node.allocatable, &format!("{MIG_PREFIX}{profile}{end}")));
    let units = units.into_iter().max()?;
    // An inventory from before a repartition would make the new devices look like replicas.
    let is_current = shown().all(|name| offered(evidence.node, &name) > 0);
    units
        .checked_div(instances)
        .filter(|&replicas| is_current && replicas > 1 && replicas * instances == units)
}

/// The cards' worth of compute and of memory that so many of each shape use. Memory is zero if any of it is unknown.
fn usage(layout: impl Iterator<Item = (MigShape, u64)> + Clone) -> (Share, Share) {
    let used =
        |count: u64, (slices, of): (u64, u64)| Share::ONE.scale(slices.saturating_mul(count), of);
    let memory: Option<Share> =
        layout.clone().map(|(shape, count)| Some(used(count, shape.memory?))).sum();
    (layout.map(|(shape, count)| used(count, shape.compute)).sum(), memory.unwrap_or_default())
}

fn shapes(layout: &[Cut]) -> impl Iterator<Item = (MigShape, u64)> + Clone {
    layout.iter().map(|cut| (cut.shape, cut.count))
}

fn fewest_cards(layout: &[Cut]) -> u64 {
    let (compute, memory) = usage(shapes(layout));
    compute.max(memory).whole_gpus()
}

/// Whether a mixed node's devices are charged by their memory slices: so where its layout uses more of those.
pub fn is_memory_bound(layout: impl Iterator<Item = (MigShape, u64)> + Clone) -> bool {
    let (compute, memory) = usage(layout);
    memory > compute
}

/// The slices by which a MIG device is charged, those of the card, and their kind.
pub fn charged_slices(shape: MigShape, by_memory: bool) -> ((u64, u64), &'static str) {
    shape
        .memory
        .filter(|_| by_memory)
        .map_or((shape.compute, "compute"), |memory| (memory, "memory"))
}

/// The fewest cards that can hold a mixed node's MIG devices.
pub fn partitioned_gpus(evidence: &NodeEvidence, model: Option<&AcceleratorModel>) -> u64 {
    fewest_cards(&layout(evidence, model, None))
}

impl GpuSupply {
    /// A MIG device by its compute slices, or by its memory slices where those run out first.
    pub fn mig_offer(&self, profile: &str, by_memory: bool) -> Option<DeviceOffer> {
        let shape = MigShape::of(self.model, profile)?;
        let ((slices, of), kind) = charged_slices(shape, by_memory);
        let name = self
            .model
            .and_then(|model| model.nearest_profile(profile))
            .map_or(profile, |known| known.name);
        let is_compute_instance = profile.contains("c.");
        let why = if by_memory && is_compute_instance {
            format!("{} of the card's memory", Share::ONE.scale(slices, of))
        } else {
            format!("{slices} of the card's {of} {kind} slices")
        };
        Some(DeviceOffer {
            device_share: self.whole_gpu().scale(slices, of),
            replicas: 1,
            profile: Some(Text::from(name)),
            explanation: why,
        })
    }

    pub(super) fn add_mixed(&mut self, evidence: &NodeEvidence, layout: &[Cut]) {
        self.sharing = SharingMode::new(DeviceLayout::MigMixed);
        for cut in layout {
            let Some(offer) = self.mig_offer(cut.profile, is_memory_bound(shapes(layout))) else {
                continue;
            };
            self.add_devices(&offer, cut.count);
            self.add_offer(evidence, &cut.resource, offer, cut.replicas);
            self.problems.extend(cut.has_stale_replicas.then_some(DataProblem::StaleReplicas));
        }
        let labelled = evidence.nvidia_label_number("gpu.replicas");
        let uncut = self.whole_gpu_count().saturating_sub(fewest_cards(layout));
        let stated = labelled.unwrap_or(1);
        let advertised = plugin::advertised_replicas(evidence.node, GPU, uncut, stated)
            .filter(|&own| own > stated);
        // A capacity from before the cards were cut is stale too, but then none of it is allocatable.
        let replicas = advertised
            .filter(|_| plugin::units(&evidence.node.allocatable, GPU, stated) > uncut * stated);
        self.problems.extend(replicas.is_some().then_some(DataProblem::StaleReplicas));
        let replicas = replicas.unwrap_or(stated);
        let whole_cards =
            match plugin::units(&evidence.node.capacity, GPU, replicas).div_ceil(replicas) {
                // The labels say that some cards are whole, so a capacity of zero is a stopped plugin.
                0 if labelled.is_some() && self.allocatable == Share::ZERO => uncut,
                advertised => advertised.min(uncut),
            };
        if whole_cards > 0 {
            self.add_devices(&self.whole_gpu_offer(), whole_cards);
            self.add_offer(evidence, GPU, self.whole_gpu_offer(), replicas);
        }
        self.unpartitioned = self.gpus - self.in_devices();
    }
}
