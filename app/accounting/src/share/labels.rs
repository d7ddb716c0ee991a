//! A node's labels, by what the table says that they mean.

use std::ops::Bound;

use slicebook_model::accelerator::{self, LabelMeaning, LabelRule};
use slicebook_model::cluster::Labels;

/// The keys and values that fit one rule.
pub fn of_rule<'a>(
    labels: &'a Labels,
    rule: &'static LabelRule,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let start = rule.key.split_once('*').map_or(rule.key, |(start, _)| start);
    labels
        .range::<str, _>((Bound::Included(start), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(start))
        .filter(|(key, _)| accelerator::matches_pattern(rule.key, key))
        .map(|(key, value)| (key.as_str(), value.as_str()))
}

/// The rules that apply to one vendor's nodes, the strongest first.
pub fn rules(
    meaning: LabelMeaning,
    vendor: Option<&str>,
) -> impl Iterator<Item = &'static LabelRule> {
    accelerator::labels(meaning).filter(move |rule| rule.vendor.is_none() || rule.vendor == vendor)
}

pub fn values<'a>(labels: &'a Labels, meaning: LabelMeaning, vendor: Option<&str>) -> Vec<&'a str> {
    let all = rules(meaning, vendor).flat_map(|rule| of_rule(labels, rule));
    all.map(|(_, value)| value).filter(|value| !value.is_empty()).collect()
}

pub fn positive(value: &str) -> Option<u64> {
    value.parse::<u32>().ok().filter(|&number| number > 0).map(u64::from)
}
