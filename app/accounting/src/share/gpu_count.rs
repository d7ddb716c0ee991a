//! The physical GPUs that a node is billed for. Each source is incomplete at times, so they are weighed.

use super::evidence::whole_units;
use super::{NodeEvidence, dra, labels, mig, resources, vendor};
use crate::note::DataProblem;
use crate::price::NodeDescription;
use slicebook_model::accelerator::{LabelMeaning, ResourceUnit, nvidia};
use slicebook_model::cluster::Resources;
use slicebook_model::gpu::MigShape;
use slicebook_model::units::Share;

/// Hardly a machine holds more cards, so more devices than this are partitions or replicas.
const PLAUSIBLE_CARDS_MAX: u64 = 16;
/// HAMi's default for each card. Feature discovery knows nothing of them, and calls such a node unshared.
const HAMI_SLOTS: u64 = 10;

/// How far a count can be trusted. It yields to a stronger one from another time of the node's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CountConfidence {
    /// An exporter's cards, with no capacity to say whether those are all.
    Exported,
    /// Capacity counts slices and replicas as cards while labels are away.
    Capacity,
    /// A list that can omit cards.
    LowerBound,
    Firm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuCount {
    pub gpus: Share,
    pub source: &'static str,
    pub confidence: CountConfidence,
}

/// A count, and whatever speaks against it.
#[derive(Clone, Default)]
pub struct GpuCountEstimate {
    pub count: Option<GpuCount>,
    pub problems: Vec<DataProblem>,
}

/// One source's word. In a virtual machine it counts vGPUs.
#[derive(Clone, Copy)]
struct Witness {
    cards: u64,
    source: &'static str,
    strength: CountConfidence,
}

impl Witness {
    fn count(self) -> GpuCount {
        GpuCount {
            gpus: Share::from_gpus(self.cards),
            source: self.source,
            confidence: self.strength,
        }
    }
}

fn witness(cards: u64, source: &'static str, strength: CountConfidence) -> Option<Witness> {
    (cards > 0).then_some(Witness { cards, source, strength })
}

/// What the vendor's own labels count, and the label's key. A key with a `*` is one label for each model.
pub(super) fn labelled(evidence: &NodeEvidence) -> Option<(u64, &'static str)> {
    let all = &evidence.node.meta.labels;
    let vendor = evidence.selection.known_vendor()?;
    let by = |meaning, cards: fn(&str) -> Option<u64>| {
        labels::rules(meaning, Some(vendor)).find_map(|rule| {
            let counts = labels::of_rule(all, rule).filter_map(|(_, value)| cards(value));
            Some((counts.reduce(u64::saturating_add)?, rule.key))
        })
    };
    let listed =
        |list: &str| Some(list.split_terminator('.').count() as u64).filter(|&cards| cards > 0);
    by(LabelMeaning::Count, labels::positive).or_else(|| by(LabelMeaning::GpuList, listed))
}

/// The devices called `nvidia.com/gpu` that are cut from one card.
fn mig_devices_per_card(evidence: &NodeEvidence, machine: &NodeDescription) -> u64 {
    let profile = evidence.product_profile().or(evidence.partition());
    let by_profile = profile.and_then(|profile| MigShape::of(machine.known_model(), profile));
    let may_be_single = !evidence.has_feature_discovery()
        || evidence.nvidia_label("mig.strategy") == Some("single");
    let shown =
        evidence.inventory_mig_layout().filter(|_| may_be_single).map(|(_, devices)| devices);
    by_profile.map(|shape| shape.max_per_gpu).or(shown).unwrap_or(1)
}

fn by_label(evidence: &NodeEvidence, machine: &NodeDescription) -> Option<Witness> {
    let (devices, key) = labelled(evidence)?;
    let per_card = mig_devices_per_card(evidence, machine)
        * vendor::pci_devices_per_card(machine.known_model());
    let source = if key.starts_with(nvidia::GPU) {
        "its nvidia.com/gpu.count label"
    } else {
        "its vendor's label"
    };
    witness(devices.div_ceil(per_card), source, CountConfidence::Firm)
}

/// The cards that so much of `nvidia.com/gpu` would be, if none of it were an unlabelled replica.
fn of_plugin(evidence: &NodeEvidence, machine: &NodeDescription, amounts: &Resources) -> u64 {
    let per_card = mig_devices_per_card(evidence, machine) * evidence.gke_clients();
    if evidence.selection.is_nvidia() {
        whole_units(amounts, nvidia::GPU).div_ceil(per_card)
    } else {
        0
    }
}

fn by_capacity(evidence: &NodeEvidence, machine: &NodeDescription) -> Option<Witness> {
    let model = machine.known_model();
    // It is of slots then.
    if evidence.registry.is_some() {
        return None;
    }
    let plain = of_plugin(evidence, machine, &evidence.node.capacity);
    let mut others = resources::cards_of_devices(evidence, model);
    // Cards that are cut up offer no `gpu`, but they are billed too.
    if plain > 0 || evidence.is_exporter_inventory {
        others += mig::partitioned_gpus(evidence, model);
    }
    // A resource that has been withdrawn keeps its capacity for a while, though its cards have another name now.
    let is_withdrawn = of_plugin(evidence, machine, &evidence.node.allocatable) == 0;
    witness(
        if is_withdrawn { plain.max(others) } else { plain + others },
        "its capacity",
        CountConfidence::Capacity,
    )
}

/// Feature discovery counts only one of several models. Any other excess of capacity is replicas, or stale.
fn hides_other_models(evidence: &NodeEvidence, labelled: u64, capacity: u64) -> bool {
    let is_unshared = evidence.nvidia_label("gpu.sharing-strategy") == Some("none")
        && evidence.product_profile().is_none()
        && evidence.advertised(ResourceUnit::Device).is_empty()
        && whole_units(&evidence.node.allocatable, nvidia::GPU) > labelled
        && capacity <= PLAUSIBLE_CARDS_MAX
        && capacity < labelled * HAMI_SLOTS;
    is_unshared || evidence.shows_several_models()
}

impl GpuCountEstimate {
    /// `stated` is the user's own `gpus`, which settles any doubt.
    pub fn of(
        evidence: &NodeEvidence,
        machine: &NodeDescription,
        stated: Option<Share>,
    ) -> GpuCountEstimate {
        if let Some(cards) = stated {
            let count = GpuCount {
                gpus: cards,
                source: "your price row",
                confidence: CountConfidence::Firm,
            };
            return GpuCountEstimate { count: Some(count), problems: Vec::new() };
        }
        let listed = evidence.instance_type_gpus(machine).map(|(_, cards)| cards);
        let witnesses = Witnesses::of(evidence, machine, listed.map_or(0, Share::whole_gpus));
        let Some(chosen) = witnesses.chosen(evidence) else { return GpuCountEstimate::default() };
        let mut problems = witnesses.doubts(chosen, evidence, machine);
        let each = evidence.vgpu().map_or(Some(Share::ONE), |vgpu| vgpu.share());
        problems.extend((listed.or(each).is_none()).then_some(DataProblem::UnknownVgpu));
        let cards = listed.unwrap_or(each.unwrap_or(Share::ONE).scale(chosen.cards, 1));
        GpuCountEstimate { count: Some(GpuCount { gpus: cards, ..chosen.count() }), problems }
    }
}

/// What each source says of one node.
struct Witnesses {
    /// The first of these counts.
    exact: Vec<Witness>,
    /// Each can omit cards.
    lists: Vec<Witness>,
    /// The amounts of a scheme that has so many units in each healthy card.
    amounts: Option<Witness>,
    label: Option<Witness>,
    capacity: Option<Witness>,
}

impl Witnesses {
    fn of(evidence: &NodeEvidence, machine: &NodeDescription, of_instance_type: u64) -> Witnesses {
        let model = machine.known_model();
        let of_cloud =
            evidence.label_values(LabelMeaning::CloudCount).into_iter().find_map(labels::positive);
        let shown = evidence.inventory_gpus().len() as u64;
        let (of_driver, of_exporter) =
            if evidence.is_exporter_inventory { (0, shown) } else { (shown, 0) };
        let registered =
            evidence.registry.as_ref().map_or(0, |register| register.gpus.len() as u64);
        let exact = [
            witness(of_instance_type, "its instance type", CountConfidence::Firm),
            witness(of_cloud.unwrap_or(0), "the cloud's label", CountConfidence::Firm),
            witness(of_driver, "its driver's inventory", CountConfidence::Firm),
        ];
        let lists = [
            witness(of_exporter, "dcgm-exporter", CountConfidence::Exported),
            witness(
                dra::card_count(evidence, model),
                "its ResourceSlices",
                CountConfidence::LowerBound,
            ),
            witness(registered, "its scheduler's register", CountConfidence::LowerBound),
        ];
        Witnesses {
            exact: exact.into_iter().flatten().collect(),
            lists: lists.into_iter().flatten().collect(),
            amounts: witness(
                resources::cards_of_amounts(evidence, model),
                "its capacity",
                CountConfidence::LowerBound,
            ),
            label: by_label(evidence, machine),
            capacity: by_capacity(evidence, machine),
        }
    }

    fn largest_bound(&self) -> Option<Witness> {
        let bounds = self.lists.iter().copied().chain(self.amounts).chain(self.label);
        bounds.max_by_key(|each| (each.cards, each.strength))
    }

    /// Whether the capacity shows cards that the label does not count, with no other source to ask.
    fn has_unlabelled_cards(&self, evidence: &NodeEvidence) -> bool {
        let (Some(capacity), Some(label)) = (self.capacity, self.label) else { return false };
        capacity.cards > label.cards
            && self.exact.is_empty()
            && self.lists.is_empty()
            && hides_other_models(evidence, label.cards, capacity.cards)
    }

    fn chosen(&self, evidence: &NodeEvidence) -> Option<Witness> {
        if let Some(&first) = self.exact.first() {
            return Some(first);
        }
        let Some(bound) = self.largest_bound() else { return self.capacity };
        let Some(capacity) = self.capacity else { return Some(bound) };
        if self.has_unlabelled_cards(evidence) {
            return Some(Witness { strength: CountConfidence::Firm, ..capacity });
        }
        // Beside a list alone, a larger capacity is taken for omitted cards as long as it can be.
        let is_only_listed = self.label.is_none() && self.amounts.is_none();
        if is_only_listed && (bound.cards + 1..=PLAUSIBLE_CARDS_MAX).contains(&capacity.cards) {
            return Some(capacity);
        }
        if bound.strength == CountConfidence::Exported && bound.cards == capacity.cards {
            // An exporter that omits a card and a capacity that counts replicas would not agree.
            return Some(Witness { strength: CountConfidence::Firm, ..bound });
        }
        Some(Witness { strength: bound.strength.max(capacity.strength), ..bound })
    }

    fn doubts(
        &self,
        chosen: Witness,
        evidence: &NodeEvidence,
        machine: &NodeDescription,
    ) -> Vec<DataProblem> {
        let has_several_models =
            evidence.shows_several_models() || self.has_unlabelled_cards(evidence);
        // The labels of MIG devices tell only the fewest cards that can hold them.
        let may_count_fewer = has_several_models || mig_devices_per_card(evidence, machine) > 1;
        let label = self.label.filter(|label| label.cards > chosen.cards || !may_count_fewer);
        // Amounts fall with the cards' health, which idle shows.
        let amounts = self.amounts.filter(|amounts| amounts.cards > chosen.cards);
        let mut others = self.exact.iter().chain(&self.lists).chain(&label).chain(&amounts);

        let mut problems = Vec::new();
        problems.extend(
            others
                .find(|other| other.cards != chosen.cards)
                .map(|other| chosen.count().disagreement(other.count())),
        );
        problems.extend(has_several_models.then_some(DataProblem::SeveralModels));
        if self.exact.is_empty() && self.largest_bound().is_none() {
            problems.extend(
                (chosen.cards > PLAUSIBLE_CARDS_MAX).then_some(DataProblem::ImplausibleCards),
            );
            let doubtful = resources::doubtful_cards(evidence, machine.known_model());
            let source = "its capacity with the resources of which nothing is allocatable";
            let with_those = Witness { cards: chosen.cards + doubtful, source, ..chosen };
            problems
                .extend((doubtful > 0).then(|| chosen.count().disagreement(with_those.count())));
        }
        problems
    }
}

impl GpuCount {
    /// The note for another source that says otherwise.
    pub fn disagreement(self, other: GpuCount) -> DataProblem {
        let words = |count: GpuCount| format!("{} by {}", count.gpus, count.source).into();
        DataProblem::CardsDisagree { counted: words(self), other: words(other) }
    }
}
