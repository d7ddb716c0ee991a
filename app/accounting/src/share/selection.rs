//! Decides which of a node's resources count as its accelerator. A node has one vendor's
//! accelerators, and any others are named in a note.

use slicebook_model::accelerator::{
    self, AnnotationMeaning, Classification, LabelMeaning, ResourceRule, ResourceUnit, nvidia,
};
use slicebook_model::cluster::{AllocatedDevice, Node, PodDemand};
use slicebook_model::text::{Text, alphanumeric_lowercase};

use super::labels;
use crate::note::DataProblem;
use crate::price::NodeDescription;

/// A resource or DRA driver that a price row declares to be a node's accelerator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeclaredAccelerator {
    /// As the node spells it.
    pub resource: Text,
    /// The row also says how many GPUs the node has, so other names may hand out the same ones.
    pub has_count: bool,
}

/// The resources and DRA drivers that count as one node's accelerator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AcceleratorSelection {
    pub vendor: Option<Text>,
    /// What counts only because a price row says so.
    declared: Option<Text>,
    /// The declared resource counts in place of the vendor's own.
    is_exclusive: bool,
    /// What a price row says is no accelerator.
    dismissed: Vec<Text>,
}

/// The vendor that a resource or label points to. `None` for a scheme that serves any vendor.
type VendorHint = Option<&'static str>;

const DECLARED_RULE: ResourceRule =
    ResourceRule { vendor: None, scheme: "", unit: ResourceUnit::Device, units_per_gpu: None };

impl AcceleratorSelection {
    /// By the accelerator table alone.
    pub(crate) fn of_vendor(vendor: Option<&str>) -> Self {
        Self { vendor: vendor.map(Text::from), ..Self::default() }
    }

    /// Leaves out the `advertised` resources and drivers that price rows dismiss. If none of the
    /// vendor's remain, the node is of the next vendor that it shows.
    pub(crate) fn dismissing(
        self,
        advertised: &[Text],
        is_dismissed: impl Fn(&Text) -> bool,
    ) -> Self {
        let (dismissed, kept): (Vec<Text>, Vec<Text>) =
            advertised.iter().cloned().partition(is_dismissed);
        if self.counts_any(&dismissed) && !self.counts_any(&kept) {
            let vendor = first_vendor(&hints_from_names(&kept));
            return Self { dismissed, ..Self::of_vendor(vendor) };
        }
        Self { dismissed, ..self }
    }

    /// Counts what a price row declares. `advertised` are the node's resources and drivers.
    pub(crate) fn declaring(
        self,
        advertised: &[Text],
        declared: Option<DeclaredAccelerator>,
    ) -> Self {
        let Some(DeclaredAccelerator { resource, has_count }) = declared else { return self };
        if let Classification::Accelerator(vendor) = classify(&resource) {
            return Self { vendor: vendor.map(Text::from).or(self.vendor), ..self };
        }
        let is_exclusive = self.counts_any(advertised) && !has_count;
        let vendor = match self.vendor {
            Some(vendor) if !is_exclusive => vendor,
            _ => vendor_in_domain(&resource),
        };
        Self {
            vendor: Some(vendor),
            declared: Some(resource),
            is_exclusive,
            dismissed: self.dismissed,
        }
    }

    /// The vendor whose rules in the accelerator table apply.
    pub(crate) fn known_vendor(&self) -> Option<&str> {
        if self.is_exclusive { None } else { self.vendor.as_deref() }
    }

    /// The resource or driver that counts only because a price row says so.
    pub fn declared(&self) -> Option<&Text> {
        self.declared.as_ref()
    }

    pub fn is_nvidia(&self) -> bool {
        self.known_vendor() == Some(nvidia::VENDOR)
    }

    /// How a resource counts on this node, if it does.
    pub fn rule(&self, resource: &str) -> Option<ResourceRule> {
        if self.declared.as_deref() == Some(resource) {
            return Some(DECLARED_RULE);
        }
        if self.dismisses(resource) {
            return None;
        }
        let vendor = self.known_vendor()?;
        let rule = accelerator::resource(resource).rule()?;
        rule.vendor.is_none_or(|required| required == vendor).then_some(rule)
    }

    /// Whether a DRA driver's devices count on this node.
    pub(crate) fn counts_driver(&self, driver: &str) -> bool {
        let rule = accelerator::driver(driver).rule();
        let is_vendors = rule.is_some_and(|rule| Some(rule.vendor) == self.known_vendor());
        (is_vendors && !self.dismisses(driver)) || self.declared.as_deref() == Some(driver)
    }

    /// Whether a resource or a driver may be an accelerator, and yet does not count here.
    pub(crate) fn leaves_out(&self, name: &str) -> bool {
        !self.counts(name) && !classify(name).is_not_accelerator() && !self.dismisses(name)
    }

    /// The problem to report for a resource or a driver that it leaves out.
    pub(crate) fn problem_of(&self, name: &Text) -> DataProblem {
        let resource = name.clone();
        match (classify(name), &self.vendor) {
            (Classification::Accelerator(_), Some(vendor)) => {
                DataProblem::SecondVendor { resource, vendor: vendor.clone() }
            }
            _ => DataProblem::UnknownResource { resource },
        }
    }

    fn dismisses(&self, name: &str) -> bool {
        self.dismissed.iter().any(|dismissed| dismissed == name)
    }

    fn counts(&self, name: &str) -> bool {
        self.rule(name).is_some() || self.counts_driver(name)
    }

    fn counts_any(&self, names: &[Text]) -> bool {
        names.iter().any(|name| self.counts(name))
    }
}

/// `cambricon` for `cambricon.com/mlu`, and `example` for the driver `npu.example.com`.
fn vendor_in_domain(name: &str) -> Text {
    let domain = name.split('/').next().unwrap_or(name);
    alphanumeric_lowercase(domain.rsplit('.').nth(1).unwrap_or(domain)).into()
}

/// What the accelerator table says of a name, which may be a resource's or a driver's.
fn classify(name: &str) -> Classification<VendorHint> {
    use Classification::{Accelerator, NotAccelerator, Unknown};
    match (accelerator::resource(name), accelerator::driver(name)) {
        (Accelerator(rule), _) => Accelerator(rule.vendor),
        (_, Accelerator(rule)) => Accelerator(Some(rule.vendor)),
        (_, NotAccelerator) => NotAccelerator,
        (_, Unknown) => Unknown,
    }
}

/// The first in the table's order. A scheme that serves any vendor mostly serves NVIDIA's GPUs.
fn first_vendor(hints: &[VendorHint]) -> Option<&'static str> {
    let named = accelerator::vendors().find(|&vendor| hints.contains(&Some(vendor)));
    named.or(hints.contains(&None).then_some(nvidia::VENDOR))
}

fn hints_from_names<'a>(names: impl IntoIterator<Item = &'a Text>) -> Vec<VendorHint> {
    names.into_iter().filter_map(|name| classify(name).rule()).collect()
}

/// The vendors whose software has named a model in the node's labels, or registered its GPUs.
fn hints_from_drivers(node: &Node) -> Vec<VendorHint> {
    let mut hints = Vec::new();
    for rule in accelerator::labels(LabelMeaning::Model) {
        if rule.vendor.is_some() && labels::matching(&node.meta.labels, rule).next().is_some() {
            hints.push(rule.vendor);
        }
    }
    for rule in node.meta.annotations.keys().filter_map(|key| accelerator::annotation(key)) {
        if rule.meaning == AnnotationMeaning::Register {
            hints.push(Some(rule.vendor));
        }
    }
    hints
}

/// The vendors of the labels that only say that an accelerator is present.
fn hints_from_presence_labels(node: &Node) -> Vec<VendorHint> {
    let mut hints = Vec::new();
    for rule in accelerator::labels(LabelMeaning::Present) {
        if labels::matching(&node.meta.labels, rule)
            .any(|value| !matches!(value, "false" | "0" | ""))
        {
            hints.push(rule.vendor);
        }
    }
    // A cloud's labels have the same keys for every vendor, even for one that the table lacks.
    if !hints.is_empty()
        && let Some(name) = labels::values(&node.meta.labels, LabelMeaning::Vendor, None).first()
    {
        return accelerator::vendor_named(name).map_or(Vec::new(), |vendor| vec![Some(vendor)]);
    }
    hints
}

/// The vendor of a node's accelerators, from all the copies of it.
pub(crate) fn vendor_of_node(
    machine: &NodeDescription,
    copies: &[&Node],
    has_inventory: bool,
) -> Option<&'static str> {
    if let Some((model, _)) = machine.listed_instance_type().and_then(|listed| listed.gpus) {
        return Some(model.vendor);
    }
    let mut hints = hints_from_names(machine.resources.iter());
    // Only NVIDIA's driver gives an inventory.
    if has_inventory {
        hints.push(Some(nvidia::VENDOR));
    }
    hints.extend(copies.iter().flat_map(|node| hints_from_drivers(node)));
    // Presence labels may be left from earlier hardware, so they count only if nothing else does.
    if hints.iter().all(Option::is_none) {
        hints.extend(copies.iter().flat_map(|node| hints_from_presence_labels(node)));
    }
    if hints.is_empty() {
        // A device plugin that has stopped leaves its resource at zero.
        let resources = copies.iter().flat_map(|node| node.capacity.keys());
        hints.extend(resources.filter_map(|name| Some(accelerator::resource(name).rule()?.vendor)));
    }
    first_vendor(&hints)
}

/// The vendor of what a pod requests or has claimed, for a node that shows nothing itself.
pub(crate) fn vendor_of_pod<'a>(
    demand: &'a PodDemand,
    claimed: impl Iterator<Item = &'a AllocatedDevice>,
) -> Option<&'static str> {
    let drivers = claimed.map(|device| &device.driver);
    let mut hints = hints_from_names(demand.requests.accelerator_names().chain(drivers));
    if demand.asks_for_fraction() {
        hints.push(Some(nvidia::VENDOR));
    }
    first_vendor(&hints)
}
