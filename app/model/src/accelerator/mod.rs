//! Looks up what a resource name, DRA driver, annotation or label means for accelerators.
//!
//! The rules are the rows of `data/accelerators.csv`, so a new vendor needs no code here.

pub mod nvidia;
mod nvidia_product;
mod pattern;
mod rules;
mod table;

pub use pattern::matches_pattern;
pub use rules::{
    AnnotationMeaning, AnnotationRule, Classification, DriverRule, LabelMeaning, LabelRule,
    ResourceRule, ResourceUnit,
};
use table::TABLE;

/// Kubernetes' own resources, such as `cpu` and `hugepages-1Gi`, have no domain.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/')
}

/// Classifies a resource name, such as `nvidia.com/gpu`.
pub fn resource(name: &str) -> Classification<ResourceRule> {
    if !is_extended_resource(name) {
        return Classification::NotAccelerator;
    }
    match TABLE.resources.find(name) {
        Some(_) if nvidia_product::is_mig_of_unknown_size(name) => Classification::Unknown,
        Some(classification) => *classification,
        None => match nvidia_product::rule_from_product_name(name) {
            Some(rule) => Classification::Accelerator(rule),
            None => Classification::Unknown,
        },
    }
}

/// Classifies a DRA driver, such as `gpu.nvidia.com`.
pub fn driver(name: &str) -> Classification<&'static DriverRule> {
    if let Some(rule) = TABLE.drivers.find(name) {
        return Classification::Accelerator(rule);
    }
    match TABLE.resources.find(name) {
        Some(Classification::NotAccelerator) => Classification::NotAccelerator,
        _ => Classification::Unknown,
    }
}

/// The rule for an annotation, if it is about accelerators.
pub fn annotation(key: &str) -> Option<&'static AnnotationRule> {
    TABLE.annotations.find(key)
}

/// The node labels that have this meaning, the most reliable first.
pub fn labels(meaning: LabelMeaning) -> impl Iterator<Item = &'static LabelRule> {
    TABLE.labels.iter().filter(move |rule| rule.meaning == meaning)
}

/// All vendors. On a node that shows several, the earlier one takes precedence.
pub fn vendors() -> impl Iterator<Item = &'static str> {
    TABLE.vendors.iter().map(|spellings| spellings[0])
}

/// The vendor that a label's value names.
pub fn vendor_named(name: &str) -> Option<&'static str> {
    for spellings in &TABLE.vendors {
        if spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(name)) {
            return Some(spellings[0]);
        }
    }
    None
}

/// The names and patterns of the resources that have a rule, in the table's order.
pub fn resource_patterns() -> impl Iterator<Item = &'static str> {
    TABLE.resources.names()
}

/// The keys and patterns of the annotations and labels that have a rule.
pub fn key_patterns() -> impl Iterator<Item = &'static str> {
    TABLE.annotations.names().chain(TABLE.labels.iter().map(|rule| rule.key))
}
