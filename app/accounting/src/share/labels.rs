//! Finds a node's labels by what the accelerator table says that they mean.

use std::ops::Bound;

use slicebook_model::accelerator::{self, LabelMeaning, LabelRule};
use slicebook_model::cluster::Labels;

/// The values of the labels whose keys match one rule.
pub(super) fn matching<'a>(
    labels: &'a Labels,
    rule: &'static LabelRule,
) -> impl Iterator<Item = &'a str> {
    let prefix = rule.key.split_once('*').map_or(rule.key, |(prefix, _)| prefix);
    labels
        .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(prefix))
        .filter(|(key, _)| accelerator::matches_pattern(rule.key, key))
        .map(|(_, value)| value.as_str())
}

/// The rules that apply to one vendor's nodes, the most trusted first.
pub(super) fn rules(
    meaning: LabelMeaning,
    vendor: Option<&str>,
) -> impl Iterator<Item = &'static LabelRule> {
    accelerator::labels(meaning).filter(move |rule| rule.vendor.is_none() || rule.vendor == vendor)
}

/// The values of one meaning that are not empty, the most trusted first.
pub(super) fn values<'a>(
    labels: &'a Labels,
    meaning: LabelMeaning,
    vendor: Option<&str>,
) -> Vec<&'a str> {
    let values = rules(meaning, vendor).flat_map(|rule| matching(labels, rule));
    values.filter(|value| !value.is_empty()).collect()
}

/// A value as a whole number above zero.
pub(super) fn positive(value: &str) -> Option<u64> {
    value.parse::<u32>().ok().filter(|&number| number > 0).map(u64::from)
}

/// The number of entries in a value such as `card0.card1`, if it has any.
pub(super) fn list_length(value: &str) -> Option<u64> {
    let length = value.split_terminator('.').count() as u64;
    (length > 0).then_some(length)
}
