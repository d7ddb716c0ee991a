//! Which of a node's resources count as its accelerator. A node has one vendor's, and the rest is named in a note.

use super::labels;
use crate::note::DataProblem;
use crate::price::NodeDescription;
use slicebook_model::accelerator::{
    self, AnnotationMeaning, Classification, LabelMeaning, LabelRule, ResourceRule, ResourceUnit,
    nvidia,
};
use slicebook_model::cluster::{AllocatedDevice, Node, PodDemand};
use slicebook_model::text::{Text, alphanumeric_lowercase};

/// A price row's word that a resource or a DRA driver is a node's accelerator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeclaredAccelerator {
    /// As the node spells it.
    pub resource: Text,
    /// The row also says how many cards the node has, so other names may hand out the same ones.
    pub has_count: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AcceleratorSelection {
    pub vendor: Option<Text>,
    /// What counts only because a price row says so.
    declared: Option<Text>,
    /// It counts in place of the vendor's own resources.
    is_exclusive: bool,
    /// What a price row says is no accelerator.
    dismissed: Vec<Text>,
}

const DECLARED: ResourceRule =
    ResourceRule { vendor: None, scheme: "", unit: ResourceUnit::Device, units_per_gpu: None };

/// `cambricon` of `cambricon.com/mlu`, and `example` of the driver `npu.example.com`.
fn vendor_in(name: &str) -> Text {
    let domain = name.split('/').next().unwrap_or(name);
    alphanumeric_lowercase(domain.rsplit('.').nth(1).unwrap_or(domain)).into()
}

/// The vendor that the table gives a resource or a driver.
fn claimed_for(name: &str) -> Classification<Option<&'static str>> {
    match (accelerator::resource(name), accelerator::driver(name)) {
        (Classification::Accelerator(rule), _) => Classification::Accelerator(rule.vendor),
        (_, Classification::Accelerator(rule)) => Classification::Accelerator(Some(rule.vendor)),
        (_, Classification::NotAccelerator) => Classification::NotAccelerator,
        (_, Classification::Unknown) => Classification::Unknown,
    }
}

impl AcceleratorSelection {
    /// By the table alone.
    pub fn of_vendor(vendor: Option<&str>) -> AcceleratorSelection {
        AcceleratorSelection { vendor: vendor.map(Text::from), ..AcceleratorSelection::default() }
    }

    /// `advertised` are the node's resources and drivers. Without any of its vendor's, it is of the next that it shows.
    pub fn dismissing(
        self,
        advertised: &[Text],
        is_dismissed: impl Fn(&Text) -> bool,
    ) -> AcceleratorSelection {
        let (dismissed, kept): (Vec<Text>, Vec<Text>) =
            advertised.iter().cloned().partition(is_dismissed);
        let has_own = |names: &[Text]| names.iter().any(|name| self.counts(name));
        if has_own(&dismissed) && !has_own(&kept) {
            return AcceleratorSelection {
                dismissed,
                ..AcceleratorSelection::of_vendor(foremost(&by_resources(&kept)))
            };
        }
        AcceleratorSelection { dismissed, ..self }
    }

    pub fn declaring(
        self,
        advertised: &[Text],
        declaration: Option<DeclaredAccelerator>,
    ) -> AcceleratorSelection {
        let Some(DeclaredAccelerator { resource, has_count }) = declaration else { return self };
        if let Classification::Accelerator(own) = claimed_for(&resource) {
            return AcceleratorSelection { vendor: own.map(Text::from).or(self.vendor), ..self };
        }
        let has_own_resources = advertised.iter().any(|name| self.counts(name));
        let is_exclusive = has_own_resources && !has_count;
        let vendor = self.vendor.filter(|_| !is_exclusive).unwrap_or_else(|| vendor_in(&resource));
        AcceleratorSelection {
            vendor: Some(vendor),
            declared: Some(resource),
            is_exclusive,
            ..self
        }
    }

    fn dismisses(&self, name: &str) -> bool {
        self.dismissed.iter().any(|dismissed| dismissed == name)
    }

    /// The vendor whose rules in the table apply.
    pub fn known_vendor(&self) -> Option<&str> {
        self.vendor.as_deref().filter(|_| !self.is_exclusive)
    }

    pub fn declared(&self) -> Option<&Text> {
        self.declared.as_ref()
    }

    pub fn is_nvidia(&self) -> bool {
        self.known_vendor() == Some(nvidia::VENDOR)
    }

    /// How a resource counts on this node, if it does.
    pub fn rule(&self, resource: &str) -> Option<ResourceRule> {
        if self.declared.as_deref() == Some(resource) {
            return Some(DECLARED);
        }
        let vendor = self.known_vendor().filter(|_| !self.dismisses(resource))?;
        accelerator::resource(resource)
            .rule()
            .filter(|rule| rule.vendor.is_none_or(|own| own == vendor))
    }

    pub fn counts_driver(&self, driver: &str) -> bool {
        let is_own = accelerator::driver(driver)
            .rule()
            .is_some_and(|rule| Some(rule.vendor) == self.known_vendor());
        (is_own && !self.dismisses(driver)) || self.declared.as_deref() == Some(driver)
    }

    fn counts(&self, name: &str) -> bool {
        self.rule(name).is_some() || self.counts_driver(name)
    }

    /// Whether a resource or a driver may be an accelerator, and yet does not count here.
    pub fn leaves_out(&self, name: &str) -> bool {
        !self.counts(name) && !claimed_for(name).is_not_accelerator() && !self.dismisses(name)
    }

    /// The note for one that it leaves out.
    pub fn problem_of(&self, name: &Text) -> DataProblem {
        match (claimed_for(name), &self.vendor) {
            (Classification::Accelerator(_), Some(vendor)) => {
                DataProblem::SecondVendor { resource: name.clone(), vendor: vendor.clone() }
            }
            _ => DataProblem::UnknownResource { resource: name.clone() },
        }
    }
}

/// The first in the table's order. A scheme that serves any vendor mostly serves NVIDIA's cards.
fn foremost(shown: &[Option<&str>]) -> Option<&'static str> {
    let named = accelerator::vendors().find(|&vendor| shown.contains(&Some(vendor)));
    named.or(shown.contains(&None).then_some(nvidia::VENDOR))
}

fn by_resources(names: &[Text]) -> Vec<Option<&'static str>> {
    names.iter().filter_map(|name| claimed_for(name).rule()).collect()
}

/// The vendors whose drivers have named a model in its labels.
fn by_models(node: &Node) -> impl Iterator<Item = Option<&'static str>> {
    let is_set =
        |rule: &&'static LabelRule| labels::of_rule(&node.meta.labels, rule).next().is_some();
    accelerator::labels(LabelMeaning::Model)
        .filter(is_set)
        .map(|rule| rule.vendor)
        .filter(Option::is_some)
}

fn by_labels(node: &Node) -> Vec<Option<&'static str>> {
    let all = &node.meta.labels;
    let is_set =
        |rule| labels::of_rule(all, rule).any(|(_, value)| !["false", "0", ""].contains(&value));
    let present = accelerator::labels(LabelMeaning::Present)
        .filter(|rule| is_set(rule))
        .map(|rule| rule.vendor);
    let present: Vec<_> = present.collect();
    match labels::values(all, LabelMeaning::Vendor, None).first() {
        // A cloud's labels have the same keys for every vendor, also for one that the table lacks.
        Some(name) if !present.is_empty() => {
            accelerator::vendor_named(name).map(Some).into_iter().collect()
        }
        _ => present,
    }
}

/// From all the copies of a node. Only NVIDIA's driver gives an inventory.
pub fn vendor_of_node(
    machine: &NodeDescription,
    copies: &[&Node],
    has_inventory: bool,
) -> Option<&'static str> {
    if let Some((model, _)) = machine.listed_instance_type().and_then(|listed| listed.gpus) {
        return Some(model.vendor);
    }
    let mut shown = by_resources(&machine.resources);
    shown.extend(has_inventory.then_some(Some(nvidia::VENDOR)));
    for node in copies {
        shown.extend(by_models(node));
        let annotations =
            node.meta.annotations.keys().filter_map(|key| accelerator::annotation(key));
        shown.extend(
            annotations
                .filter(|rule| rule.meaning == AnnotationMeaning::Register)
                .map(|rule| Some(rule.vendor)),
        );
    }
    // Other labels may be left from earlier hardware. They do say whose cards a scheme for any vendor hands out.
    if shown.iter().all(Option::is_none) {
        shown.extend(copies.iter().flat_map(|node| by_labels(node)));
    }
    if shown.is_empty() {
        // A device plugin that has stopped leaves its resource at zero.
        let stopped = copies.iter().flat_map(|node| node.capacity.keys());
        shown.extend(stopped.filter_map(|name| Some(accelerator::resource(name).rule()?.vendor)));
    }
    foremost(&shown)
}

/// For a node that shows nothing itself.
pub fn vendor_of_pod<'a>(
    demand: &PodDemand,
    claimed: impl Iterator<Item = &'a AllocatedDevice>,
) -> Option<&'static str> {
    let names = demand.requests.accelerator_names().chain(claimed.map(|device| &device.driver));
    let mut shown: Vec<_> = names.filter_map(|name| claimed_for(name).rule()).collect();
    shown.extend(demand.asks_for_fraction().then_some(Some(nvidia::VENDOR)));
    foremost(&shown)
}
