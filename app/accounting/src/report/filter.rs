//! Filters: what they match, and how they are written out. `parse` reads them.

use std::fmt;

use foldhash::HashSet;
use memchr::memmem::Finder;
use slicebook_model::gpu;
use slicebook_model::text::Text;
use slicebook_model::units::CostCategory;

use super::dimension::{Dimension, DimensionSource, NONE, is_word_character};
use super::like::{escape, like, literals, unescape};
use crate::price::NodeGpuModel;

/// Conditions on dimensions, joined by `and`, `or` and `not`.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Condition(FilterCondition),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

/// A test of one dimension, such as `namespace not in (a, b)`.
#[derive(Clone, Debug, PartialEq)]
pub struct FilterCondition {
    pub dimension: Dimension,
    pub negated: bool,
    pub matcher: ValueMatcher,
}

/// The values that a condition looks for.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueMatcher {
    OneOf(Vec<Text>),
    /// SQL's pattern: `%` is any text, `_` one character, and `\` makes the next one literal.
    Like(Text),
}

/// Lets everything pass.
impl Default for Filter {
    fn default() -> Self {
        Filter::All(Vec::new())
    }
}

impl Filter {
    /// The filter `dimension = value`.
    pub fn is(dimension: Dimension, value: &str) -> Filter {
        Filter::Condition(FilterCondition {
            dimension,
            negated: false,
            matcher: ValueMatcher::OneOf(vec![value.into()]),
        })
    }

    /// Joins filters with `and`, without needless nesting.
    pub fn all(filters: impl IntoIterator<Item = Filter>) -> Filter {
        let mut parts = Vec::new();
        for filter in filters {
            parts.extend_from_slice(filter.parts());
        }
        if parts.len() == 1 { parts.remove(0) } else { Filter::All(parts) }
    }

    /// The parts that `and` joins at the top level, which a page shows as chips.
    pub fn parts(&self) -> &[Filter] {
        match self {
            Filter::All(parts) => parts,
            single => std::slice::from_ref(single),
        }
    }

    /// Whether it lets only one value of a dimension pass.
    pub fn has_single_value(&self, dimension: &Dimension) -> bool {
        self.parts().iter().any(|part| {
            let Filter::Condition(condition) = part else { return false };
            condition.dimension == *dimension
                && !condition.negated
                && condition.matcher.values().is_some_and(|values| values.len() == 1)
        })
    }

    /// Its conditions at any depth, from left to right.
    pub fn conditions(&self) -> Vec<&FilterCondition> {
        match self {
            Filter::Condition(condition) => vec![condition],
            Filter::Not(inner) => inner.conditions(),
            Filter::All(parts) | Filter::Any(parts) => {
                parts.iter().flat_map(Filter::conditions).collect()
            }
        }
    }

    /// Tests something that is not a row of the ledger, such as a finding, just as a scan tests
    /// rows. `value_of` gives its value of a dimension, or `None` if it has none.
    pub fn matches<'a>(&self, value_of: impl Fn(&Dimension) -> Option<&'a str>) -> bool {
        let mut results = self.conditions().into_iter().map(|condition| {
            let value = value_of(&condition.dimension).unwrap_or(NONE);
            condition.compile()(value)
        });
        self.evaluate(&mut || results.next()) == Some(true)
    }

    /// Combines the results of its conditions, which `next_result` yields from left to right.
    /// `None` means unknown, there and in the result.
    pub(super) fn evaluate(&self, next_result: &mut impl FnMut() -> Option<bool>) -> Option<bool> {
        match self {
            Filter::All(parts) => evaluate_parts(parts, false, next_result),
            Filter::Any(parts) => evaluate_parts(parts, true, next_result),
            Filter::Not(inner) => inner.evaluate(next_result).map(|result| !result),
            Filter::Condition(_) => next_result(),
        }
    }

    /// The same from a bit for each condition. Only those that are set in `known` are.
    pub(super) fn evaluate_bits(&self, passed: u128, known: u128) -> Option<bool> {
        let mut bits = (0..).map(|bit| 1_u128 << bit);
        self.evaluate(&mut || {
            let bit = bits.next()?;
            (known & bit != 0).then_some(passed & bit != 0)
        })
    }

    /// Whether it lets all of a node's cost of one category pass, or else none.
    pub fn tests_only_nodes(&self) -> bool {
        let mut sources = self.conditions().into_iter().map(|it| it.dimension.source());
        sources.all(|source| matches!(source, DimensionSource::Node | DimensionSource::Category))
    }

    /// Whether anything of a category can pass.
    pub(super) fn may_pass(&self, category: CostCategory) -> bool {
        let mut results = self.conditions().into_iter().map(|condition| {
            let is_of_category = condition.dimension == Dimension::Category;
            is_of_category.then(|| condition.compile()(category.name()))
        });
        self.evaluate(&mut || results.next().flatten()) != Some(false)
    }

    /// Its text as a part of a larger filter.
    fn to_nested_string(&self) -> String {
        match self {
            Filter::All(_) | Filter::Any(_) => format!("({self})"),
            Filter::Condition(_) | Filter::Not(_) => self.to_string(),
        }
    }
}

/// One `decisive` part decides the whole: false for `and`, true for `or`.
fn evaluate_parts(
    parts: &[Filter],
    decisive: bool,
    next_result: &mut impl FnMut() -> Option<bool>,
) -> Option<bool> {
    let mut is_decided = false;
    let mut has_unknown = false;
    // There is no short cut, since each part must consume the results of its own conditions.
    for part in parts {
        let result = part.evaluate(next_result);
        is_decided |= result == Some(decisive);
        has_unknown |= result.is_none();
    }
    if is_decided {
        Some(decisive)
    } else if has_unknown {
        None
    } else {
        Some(!decisive)
    }
}

impl FilterCondition {
    /// Prepares a function that tells whether a value passes.
    pub(super) fn compile(&self) -> impl Fn(&str) -> bool {
        let mut values: HashSet<&str> = HashSet::default();
        let mut pattern = None;
        let mut longest_literal = String::new();
        match &self.matcher {
            ValueMatcher::OneOf(listed) => values.extend(listed.iter().map(Text::as_str)),
            ValueMatcher::Like(text) => {
                pattern = Some(text);
                longest_literal =
                    literals(text).into_iter().max_by_key(String::len).unwrap_or_default();
            }
        }
        // Most values lack a pattern's longest literal, which is far quicker to tell than a match.
        let finder = Finder::new(&longest_literal).into_owned();
        let is_gpu_model = self.dimension == Dimension::GpuModel;
        move |value| {
            let is_found = match pattern {
                Some(pattern) if is_gpu_model => {
                    like(&pattern.to_lowercase(), &value.to_lowercase())
                }
                Some(pattern) => finder.find(value.as_bytes()).is_some() && like(pattern, value),
                None if is_gpu_model => values.iter().any(|typed| names_gpu_model(typed, value)),
                None => values.contains(value),
            };
            is_found != self.negated
        }
    }
}

/// Whether what someone typed, such as `h100`, means the GPU model of this name.
fn names_gpu_model(typed: &str, name: &str) -> bool {
    let model = match gpu::models().iter().find(|model| model.name == name) {
        Some(known) => NodeGpuModel::known(known),
        None => NodeGpuModel::unknown(name),
    };
    typed == name || model.is_named(typed, &gpu::models_for_user_input(typed).unwrap_or_default())
}

impl ValueMatcher {
    /// The values that it matches, unless it is a pattern.
    pub fn values(&self) -> Option<&[Text]> {
        match self {
            ValueMatcher::OneOf(values) => Some(values),
            ValueMatcher::Like(_) => None,
        }
    }

    /// The text before a pattern's first wildcard, if there is any.
    pub(super) fn literal_prefix(&self) -> Option<String> {
        let ValueMatcher::Like(pattern) = self else { return None };
        literals(pattern).into_iter().next().filter(|prefix| !prefix.is_empty())
    }

    /// The pattern for values that contain this text.
    pub fn containing(text: &str) -> ValueMatcher {
        ValueMatcher::Like(format!("%{}%", escape(text)).into())
    }

    /// The text of a pattern that [`ValueMatcher::containing`] made.
    pub fn contained_text(&self) -> Option<String> {
        let ValueMatcher::Like(pattern) = self else { return None };
        let text = unescape(pattern.strip_prefix('%')?.strip_suffix('%')?);
        (ValueMatcher::containing(&text) == *self).then_some(text)
    }
}

/// A value as a filter spells it: in quotes only if it needs them.
fn quoted(value: &str) -> String {
    let is_bare = !value.is_empty() && value.chars().all(is_word_character);
    if is_bare { value.into() } else { format!("'{}'", value.replace('\'', "''")) }
}

impl fmt::Display for FilterCondition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let dimension = &self.dimension;
        let not = if self.negated { "not " } else { "" };
        match &self.matcher {
            ValueMatcher::OneOf(values) if values.len() == 1 => {
                let operator = if self.negated { "!=" } else { "=" };
                write!(out, "{dimension} {operator} {}", quoted(&values[0]))
            }
            ValueMatcher::OneOf(values) => {
                let values: Vec<String> = values.iter().map(|value| quoted(value)).collect();
                write!(out, "{dimension} {not}in ({})", values.join(", "))
            }
            ValueMatcher::Like(pattern) => write!(out, "{dimension} {not}like {}", quoted(pattern)),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (parts, separator) = match self {
            Filter::Condition(condition) => return condition.fmt(out),
            Filter::Not(inner) => return write!(out, "not {}", inner.to_nested_string()),
            Filter::All(parts) => (parts, " and "),
            Filter::Any(parts) => (parts, " or "),
        };
        let parts: Vec<String> = parts.iter().map(Filter::to_nested_string).collect();
        out.write_str(&parts.join(separator))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contains_takes_wildcards_literally() {
        let matcher = ValueMatcher::containing("5%_a\\");
        assert_eq!(matcher.contained_text().as_deref(), Some("5%_a\\"));
        assert_eq!(ValueMatcher::Like("%a%b%".into()).contained_text(), None);
        let condition = FilterCondition { dimension: Dimension::Pod, negated: false, matcher };
        assert_eq!(["x5%_a\\y", "x55_a\\y"].map(condition.compile()), [true, false]);
    }
}
