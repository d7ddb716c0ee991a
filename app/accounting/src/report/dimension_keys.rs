//! Evaluates a filter and a grouping once for each distinct value of one dimension.

use std::ops::BitOr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rayon::prelude::*;

use slicebook_model::text::Text;

use super::dimension::{Dimension, IDLE, NONE, OTHER};
use super::filter::{Filter, FilterCondition};
use super::limits::ITEMS_PER_TASK;
use crate::ledger::PodColumn;

/// So few values are quicker to test than to search.
const FEW_VALUES: usize = 64;

/// A row's group and filter results as bits. Each dimension sets its own bits, so a whole key is
/// the OR of one part for each dimension.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// The codes of the grouped values, side by side.
    pub group: u128,
    /// One bit for each of the filter's conditions.
    pub passed: u128,
}

impl BitOr for RowKey {
    type Output = RowKey;

    #[inline]
    fn bitor(self, other: RowKey) -> RowKey {
        RowKey { group: self.group | other.group, passed: self.passed | other.passed }
    }
}

/// A dimension's values by code. The code after the last is that of [`OTHER`].
pub enum DimensionValues<'a> {
    Listed(Vec<&'a str>),
    /// [`NONE`], the column's values, then [`IDLE`].
    OfPods(Arc<PodColumn>),
}

impl DimensionValues<'_> {
    pub fn count(&self) -> usize {
        match self {
            DimensionValues::Listed(values) => values.len(),
            DimensionValues::OfPods(column) => column.values.len() + 2,
        }
    }

    pub fn get(&self, code: usize) -> &str {
        match self {
            _ if code == self.count() => OTHER,
            DimensionValues::Listed(values) => values[code],
            DimensionValues::OfPods(..) if code == 0 => NONE,
            DimensionValues::OfPods(column) if code > column.values.len() => IDLE,
            DimensionValues::OfPods(column) => column.values.get(code - 1),
        }
    }
}

/// How a query treats a value. There may be millions of values, but only a few classes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ValueClass {
    /// The bits of the conditions that it passes.
    pub passed: u128,
    /// False if it is grouped as [`OTHER`].
    is_own_group: bool,
}

/// One dimension's part of a [`RowKey`], for each of its values.
pub struct DimensionKeys {
    /// By code, an index into `classes`.
    pub class_of: Vec<u32>,
    pub classes: Vec<ValueClass>,
    /// The bits of the conditions on this dimension.
    pub conditions: u128,
    /// Moves a code to its bits in [`RowKey::group`]. Zero if the dimension is not grouped.
    multiplier: u128,
}

impl DimensionKeys {
    /// `group_shift` is where the dimension's bits begin in a group, if it is grouped. With
    /// `kept_values`, all other values are grouped as [`OTHER`].
    pub fn new(
        filter: &Filter,
        dimension: &Dimension,
        values: &DimensionValues,
        group_shift: Option<u32>,
        kept_values: Option<&[&str]>,
    ) -> DimensionKeys {
        let mut conditions = Vec::new();
        let mut condition_bits = 0;
        let mut common_class = ValueClass { passed: 0, is_own_group: kept_values.is_none() };
        for (bit, condition) in filter.conditions().into_iter().enumerate() {
            if condition.dimension == *dimension {
                condition_bits |= 1 << bit;
                common_class.passed |= u128::from(condition.negated) << bit;
                conditions.push(CompiledCondition { bit, condition, passes: condition.compile() });
            }
        }
        let classifier = Classifier { values, conditions, kept_values, common_class };

        let mut classes = IndexSet::<ValueClass, RandomState>::from_iter([common_class]);
        let mut class_of = vec![0; values.count()];
        for (code, class) in classifier.exceptions() {
            class_of[code] = classes.insert_full(class).0 as u32;
        }
        DimensionKeys {
            class_of,
            classes: classes.into_iter().collect(),
            conditions: condition_bits,
            multiplier: group_shift.map_or(0, |shift| 1_u128.unbounded_shl(shift)),
        }
    }

    pub fn is_grouped(&self) -> bool {
        self.multiplier != 0
    }

    #[inline(always)]
    pub fn key(&self, code: usize) -> RowKey {
        let class = self.classes[self.class_of[code] as usize];
        let group_code = if class.is_own_group { code } else { self.class_of.len() };
        RowKey { group: self.multiplier.wrapping_mul(group_code as u128), passed: class.passed }
    }
}

struct CompiledCondition<'a, F> {
    bit: usize,
    condition: &'a FilterCondition,
    passes: F,
}

/// Finds the values outside the common class, reading as few of them as it can.
struct Classifier<'a, F> {
    values: &'a DimensionValues<'a>,
    conditions: Vec<CompiledCondition<'a, F>>,
    kept_values: Option<&'a [&'a str]>,
    /// The class of a value that neither a condition nor `kept_values` names.
    common_class: ValueClass,
}

impl<F: Fn(&str) -> bool + Sync> Classifier<'_, F> {
    /// The code and class of each value that is not in the common class.
    fn exceptions(&self) -> Vec<(usize, ValueClass)> {
        let count = self.values.count();
        if self.conditions.is_empty() && self.kept_values.is_none() {
            return Vec::new();
        }
        if count < FEW_VALUES {
            return self.exceptions_among(0..count).collect();
        }
        if let DimensionValues::OfPods(column) = self.values {
            let none_and_idle = [0, count - 1];
            if let Some(codes) = self.codes_of_named_values(column) {
                return self.exceptions_among(codes.into_iter().chain(none_and_idle)).collect();
            }
            if let Some(mut codes) = self.codes_with_named_prefixes(column) {
                codes.extend(none_and_idle);
                return codes
                    .par_chunks(ITEMS_PER_TASK)
                    .flat_map_iter(|chunk| self.exceptions_among(chunk.iter().copied()))
                    .collect();
            }
        }
        (0..count)
            .into_par_iter()
            .step_by(ITEMS_PER_TASK)
            .flat_map_iter(|first| self.exceptions_among((first..count).take(ITEMS_PER_TASK)))
            .collect()
    }

    /// `None` if any condition is a pattern.
    fn codes_of_named_values(&self, column: &PodColumn) -> Option<Vec<usize>> {
        let mut named: Vec<&str> = self.kept_values.unwrap_or_default().to_vec();
        for compiled in &self.conditions {
            named.extend(compiled.condition.matcher.values()?.iter().map(Text::as_str));
        }
        Some(column.codes_near(&named))
    }

    /// `None` unless prefixes of patterns are all that the query names.
    fn codes_with_named_prefixes(&self, column: &PodColumn) -> Option<Vec<usize>> {
        if self.kept_values.is_some() {
            return None;
        }
        let prefixes: Vec<String> = self
            .conditions
            .iter()
            .map(|compiled| compiled.condition.matcher.literal_prefix())
            .collect::<Option<_>>()?;
        Some(prefixes.iter().flat_map(|prefix| column.codes_with_prefix(prefix)).collect())
    }

    fn exceptions_among(
        &self,
        codes: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = (usize, ValueClass)> {
        // The texts are found first, so that the waits for memory overlap.
        let texts: Vec<(usize, &str)> = codes.map(|code| (code, self.values.get(code))).collect();
        texts
            .into_iter()
            .map(|(code, text)| (code, self.classify(text)))
            .filter(|&(_, class)| class != self.common_class)
    }

    fn classify(&self, value: &str) -> ValueClass {
        let mut passed = 0;
        for compiled in &self.conditions {
            passed |= u128::from((compiled.passes)(value)) << compiled.bit;
        }
        let is_own_group = self.kept_values.is_none_or(|kept| kept.contains(&value));
        ValueClass { passed, is_own_group }
    }
}
