//! What a resource, a DRA driver, an annotation or a label means for accelerators.
//!
//! Every name is claimed for a vendor, dismissed as no accelerator, or unknown. The rules are the
//! rows of `data/accelerators.csv`.

pub mod nvidia;
mod table;

use crate::text::named_enum;
use table::TABLE;

named_enum! {
    /// What one unit of a resource is. The table's header explains each.
    ResourceUnit {
        Plugin = "plugin",
        Device = "device",
        Amount = "amount",
        Slot = "slot",
        Memory = "memory",
        MemoryPercent = "memory-percent",
        Cores = "cores",
    }
}

named_enum! {
    AnnotationMeaning { Register = "register", Allocation = "allocation", Fraction = "fraction" }
}

named_enum! {
    LabelMeaning {
        Present = "present",
        Vendor = "vendor",
        CloudCount = "cloud-count",
        Count = "count",
        GpuList = "card-list",
        Model = "model",
        CloudModel = "cloud-model",
        Memory = "memory",
        Partition = "partition",
    }
}

/// How an extended resource hands out accelerators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceRule {
    /// `None` for a scheme that serves any vendor.
    pub vendor: Option<&'static str>,
    /// The way of sharing, as pages name it. Empty for a plain device plugin.
    pub scheme: &'static str,
    pub unit: ResourceUnit,
    /// The units in one card, where that is the same on every node.
    pub units_per_gpu: Option<u64>,
}

#[derive(Debug)]
pub struct DriverRule {
    pub vendor: &'static str,
    /// Devices that have the same value in any of these attributes are of one card.
    pub gpu_id_attributes: Vec<&'static str>,
}

#[derive(Debug)]
pub struct AnnotationRule {
    pub vendor: &'static str,
    pub scheme: &'static str,
    pub meaning: AnnotationMeaning,
}

#[derive(Debug)]
pub struct LabelRule {
    /// It may hold a `*`.
    pub key: &'static str,
    pub vendor: Option<&'static str>,
    pub meaning: LabelMeaning,
}

/// What is known of a resource or a DRA driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Classification<Rule> {
    Accelerator(Rule),
    /// It is no accelerator.
    NotAccelerator,
    Unknown,
}

impl<Rule> Classification<Rule> {
    pub fn rule(self) -> Option<Rule> {
        match self {
            Classification::Accelerator(rule) => Some(rule),
            Classification::NotAccelerator | Classification::Unknown => None,
        }
    }

    pub fn is_not_accelerator(&self) -> bool {
        matches!(self, Classification::NotAccelerator)
    }
}

/// Kubernetes' own resources, such as `cpu` and `hugepages-1Gi`, have no domain.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/')
}

pub fn resource(name: &str) -> Classification<ResourceRule> {
    if !is_extended_resource(name) {
        return Classification::NotAccelerator;
    }
    match TABLE.resources.find(name) {
        Some(_) if nvidia::is_sizeless_mig(name) => Classification::Unknown,
        Some(class) => *class,
        None => nvidia::named_by_product(name)
            .map_or(Classification::Unknown, Classification::Accelerator),
    }
}

pub fn driver(name: &str) -> Classification<&'static DriverRule> {
    match (TABLE.drivers.find(name), TABLE.resources.find(name)) {
        (Some(rule), _) => Classification::Accelerator(rule),
        (None, Some(Classification::NotAccelerator)) => Classification::NotAccelerator,
        (None, _) => Classification::Unknown,
    }
}

pub fn annotation(key: &str) -> Option<&'static AnnotationRule> {
    TABLE.annotations.find(key)
}

/// The strongest first.
pub fn labels(meaning: LabelMeaning) -> impl Iterator<Item = &'static LabelRule> {
    TABLE.labels.iter().filter(move |rule| rule.meaning == meaning)
}

/// In the order in which they count on a node that shows several.
pub fn vendors() -> impl Iterator<Item = &'static str> {
    TABLE.vendors.iter().map(|spellings| spellings[0])
}

/// The vendor that a label's value names.
pub fn vendor_named(name: &str) -> Option<&'static str> {
    let is_meant = |spelling: &&str| spelling.eq_ignore_ascii_case(name);
    TABLE
        .vendors
        .iter()
        .find(|spellings| spellings.iter().any(is_meant))
        .map(|spellings| spellings[0])
}

/// The names and patterns of the resources that have a rule, in the table's order.
pub fn resource_patterns() -> impl Iterator<Item = &'static str> {
    TABLE.resources.names()
}

/// The keys and patterns of the annotations and labels that have a rule.
pub fn key_patterns() -> impl Iterator<Item = &'static str> {
    TABLE.annotations.names().chain(TABLE.labels.iter().map(|rule| rule.key))
}

/// Whether a name fits a pattern in which each `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = name.strip_prefix(start).and_then(|name| name.strip_suffix(end)) else {
        return false;
    };
    middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_fit_the_whole_name() {
        for (pattern, name) in
            [("a*", "a"), ("*b", "ab"), ("a*b*c", "axbyc"), ("*b*", "b"), ("a", "a")]
        {
            assert!(matches_pattern(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a*a", "a"), ("a*", "ba"), ("a*b*c", "ac"), ("a", "ab")] {
            assert!(!matches_pattern(pattern, name), "{pattern} {name}");
        }
    }
}
