//! Reads the table of accelerators' names.

use std::sync::LazyLock;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{AnnotationRule, Classification, DriverRule, LabelRule, ResourceRule, matches_pattern};
use crate::gpu::table_rows;

pub static TABLE: LazyLock<Table> =
    LazyLock::new(|| parse(include_str!("../../data/accelerators.csv")));

#[derive(Default)]
pub struct Table {
    /// Each one's name, and then its other spellings.
    pub vendors: Vec<Vec<&'static str>>,
    /// Dismissed drivers are here too.
    pub resources: Lookup<Classification<ResourceRule>>,
    pub drivers: Lookup<DriverRule>,
    pub annotations: Lookup<AnnotationRule>,
    pub labels: Vec<LabelRule>,
}

/// Values by exact name, or else by the first pattern that fits.
pub struct Lookup<Value> {
    exact: IndexMap<&'static str, Value, RandomState>,
    patterns: Vec<(&'static str, Value)>,
}

impl<Value> Default for Lookup<Value> {
    fn default() -> Self {
        Lookup { exact: IndexMap::default(), patterns: Vec::new() }
    }
}

impl<Value> Lookup<Value> {
    fn add(&mut self, name: &'static str, value: Value) {
        if name.contains('*') {
            self.patterns.push((name, value));
        } else {
            self.exact.insert(name, value);
        }
    }

    pub fn find(&self, name: &str) -> Option<&Value> {
        let by_pattern = || {
            self.patterns
                .iter()
                .find(|(pattern, _)| matches_pattern(pattern, name))
                .map(|(_, value)| value)
        };
        self.exact.get(name).or_else(by_pattern)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.exact.keys().copied().chain(self.patterns.iter().map(|&(pattern, _)| pattern))
    }
}

fn filled(field: &'static str) -> Option<&'static str> {
    (!field.is_empty()).then_some(field)
}

fn parse(text: &'static str) -> Table {
    let mut table = Table::default();
    for row in table_rows(text) {
        match *row.as_slice() {
            ["vendor", ref spellings @ ..] => table.vendors.push(spellings.to_vec()),
            ["dismiss", name] => table.resources.add(name, Classification::NotAccelerator),
            ["resource", name, vendor, scheme, unit, per_card] => {
                let unit = unit.parse().expect("the table's units are known");
                let rule = ResourceRule {
                    vendor: filled(vendor),
                    scheme,
                    unit,
                    units_per_gpu: per_card.parse().ok(),
                };
                table.resources.add(name, Classification::Accelerator(rule));
            }
            ["driver", name, vendor, attributes] => {
                let card_attributes = attributes.split_terminator('|').collect();
                table.drivers.add(name, DriverRule { vendor, gpu_id_attributes: card_attributes });
            }
            ["annotation", key, vendor, scheme, meaning] => {
                let meaning = meaning.parse().expect("the table's meanings are known");
                table.annotations.add(key, AnnotationRule { vendor, scheme, meaning });
            }
            ["label", key, vendor, meaning] => {
                let meaning = meaning.parse().expect("the table's meanings are known");
                table.labels.push(LabelRule { key, vendor: filled(vendor), meaning });
            }
            _ => panic!("the table of accelerators has a malformed row: {row:?}"),
        }
    }
    table
}
