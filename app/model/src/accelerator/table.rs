//! Parses `data/accelerators.csv`.

use std::sync::LazyLock;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::pattern::matches_pattern;
use super::rules::{AnnotationRule, Classification, DriverRule, LabelRule, ResourceRule};
use crate::gpu::table_rows;

pub static TABLE: LazyLock<AcceleratorTable> =
    LazyLock::new(|| parse(include_str!("../../data/accelerators.csv")));

/// All rules, by the kind of name that they apply to.
#[derive(Default)]
pub struct AcceleratorTable {
    /// Each vendor's name, followed by its other spellings.
    pub vendors: Vec<Vec<&'static str>>,
    /// Also lists the DRA drivers that provide no accelerators.
    pub resources: PatternMap<Classification<ResourceRule>>,
    pub drivers: PatternMap<DriverRule>,
    pub annotations: PatternMap<AnnotationRule>,
    pub labels: Vec<LabelRule>,
}

/// Finds values by exact name, or else by the first pattern that matches.
pub struct PatternMap<Value> {
    exact: IndexMap<&'static str, Value, RandomState>,
    patterns: Vec<(&'static str, Value)>,
}

impl<Value> Default for PatternMap<Value> {
    fn default() -> Self {
        PatternMap { exact: IndexMap::default(), patterns: Vec::new() }
    }
}

impl<Value> PatternMap<Value> {
    fn add(&mut self, name: &'static str, value: Value) {
        if name.contains('*') {
            self.patterns.push((name, value));
        } else {
            self.exact.insert(name, value);
        }
    }

    pub fn find(&self, name: &str) -> Option<&Value> {
        if let Some(value) = self.exact.get(name) {
            return Some(value);
        }
        let (_, value) =
            self.patterns.iter().find(|(pattern, _)| matches_pattern(pattern, name))?;
        Some(value)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.exact.keys().copied().chain(self.patterns.iter().map(|&(pattern, _)| pattern))
    }
}

fn non_empty(field: &'static str) -> Option<&'static str> {
    (!field.is_empty()).then_some(field)
}

fn parse(text: &'static str) -> AcceleratorTable {
    let mut table = AcceleratorTable::default();
    for row in table_rows(text) {
        match *row.as_slice() {
            ["vendor", ref spellings @ ..] => table.vendors.push(spellings.to_vec()),
            ["dismiss", name] => table.resources.add(name, Classification::NotAccelerator),
            ["resource", name, vendor, scheme, unit, units_per_gpu] => {
                let rule = ResourceRule {
                    vendor: non_empty(vendor),
                    scheme,
                    unit: unit.parse().expect("the table's units are known"),
                    units_per_gpu: units_per_gpu.parse().ok(),
                };
                table.resources.add(name, Classification::Accelerator(rule));
            }
            ["driver", name, vendor, attributes] => {
                let gpu_id_attributes = attributes.split_terminator('|').collect();
                table.drivers.add(name, DriverRule { vendor, gpu_id_attributes });
            }
            ["annotation", key, vendor, scheme, meaning] => {
                let meaning = meaning.parse().expect("the table's meanings are known");
                table.annotations.add(key, AnnotationRule { vendor, scheme, meaning });
            }
            ["label", key, vendor, meaning] => {
                let meaning = meaning.parse().expect("the table's meanings are known");
                table.labels.push(LabelRule { key, vendor: non_empty(vendor), meaning });
            }
            _ => panic!("the table of accelerators has a malformed row: {row:?}"),
        }
    }
    table
}
