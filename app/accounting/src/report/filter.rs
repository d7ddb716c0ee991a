//! Filters: their meaning, and their spelling. `parse` reads them.

use std::fmt;

use foldhash::HashSet;
use memchr::memmem::Finder;

use super::Dimension;
use super::dimension::is_word_character;
use crate::price::NodeGpuModel;
use slicebook_model::gpu;
use slicebook_model::text::Text;

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Condition(FilterCondition),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FilterCondition {
    pub dimension: Dimension,
    pub negated: bool,
    pub matcher: ValueMatcher,
}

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
    pub fn is(dimension: Dimension, value: &str) -> Filter {
        Filter::Condition(FilterCondition {
            dimension,
            negated: false,
            matcher: ValueMatcher::OneOf(vec![value.into()]),
        })
    }

    /// The filter that passes what all of `parts` do.
    pub fn all(parts: impl IntoIterator<Item = Filter>) -> Filter {
        match <[Filter; 1]>::try_from(
            parts.into_iter().flat_map(|part| part.parts().to_vec()).collect::<Vec<_>>(),
        ) {
            Ok([only]) => only,
            Err(parts) => Filter::All(parts),
        }
    }

    /// The conditions that must all hold, which a page shows as chips.
    pub fn parts(&self) -> &[Filter] {
        match self {
            Filter::All(parts) => parts,
            single => std::slice::from_ref(single),
        }
    }

    /// Whether it leaves only one value of a dimension.
    pub fn has_single_value(&self, dimension: &Dimension) -> bool {
        self.parts().iter().any(|part| match part {
            Filter::Condition(FilterCondition {
                dimension: own,
                negated: false,
                matcher: ValueMatcher::OneOf(values),
            }) => own == dimension && values.len() == 1,
            _ => false,
        })
    }

    /// From left to right.
    pub fn conditions(&self) -> Vec<&FilterCondition> {
        match self {
            Filter::Condition(test) => vec![test],
            Filter::Not(inner) => inner.conditions(),
            Filter::All(parts) | Filter::Any(parts) => {
                parts.iter().flat_map(Filter::conditions).collect()
            }
        }
    }

    /// For something that is no row of the ledger. `value` gives its value of a dimension.
    pub fn matches<'a>(&self, value: impl Fn(&Dimension) -> Option<&'a str>) -> bool {
        let mut verdicts = self
            .conditions()
            .into_iter()
            .map(|test| test.compile()(value(&test.dimension).unwrap_or(super::NONE)));
        self.evaluate(&mut || verdicts.next()) == Some(true)
    }

    /// Its verdict, given those of its tests from left to right. `None` stands for "it depends".
    pub(super) fn evaluate(&self, next: &mut impl FnMut() -> Option<bool>) -> Option<bool> {
        let mut combine = |parts: &[Filter], decisive: bool| {
            // Every part is judged, since each must take its own tests' verdicts.
            let mut is_decided = false;
            let mut is_open = false;
            for verdict in parts.iter().map(|part| part.evaluate(next)) {
                is_decided |= verdict == Some(decisive);
                is_open |= verdict.is_none();
            }
            (is_decided || !is_open).then_some(is_decided == decisive)
        };
        match self {
            Filter::All(parts) => combine(parts, false),
            Filter::Any(parts) => combine(parts, true),
            Filter::Not(inner) => inner.evaluate(next).map(|verdict| !verdict),
            Filter::Condition(_) => next(),
        }
    }
}

impl FilterCondition {
    /// A function that tells whether a value passes.
    pub(super) fn compile(&self) -> impl Fn(&str) -> bool {
        let (values, pattern) = match &self.matcher {
            ValueMatcher::OneOf(values) => (values.iter().map(Text::as_str).collect(), None),
            ValueMatcher::Like(pattern) => (HashSet::default(), Some(pattern)),
        };
        // Most values lack a pattern's longest literal, which is far quicker to tell than a match.
        let longest =
            pattern.and_then(|pattern| literals(pattern).into_iter().max_by_key(String::len));
        let needle = Finder::new(&longest.unwrap_or_default()).into_owned();
        move |value| {
            let found = match (pattern, &self.dimension) {
                (Some(pattern), Dimension::GpuModel) => {
                    like(&pattern.to_lowercase(), &value.to_lowercase())
                }
                (Some(pattern), _) => {
                    needle.find(value.as_bytes()).is_some() && like(pattern, value)
                }
                (None, Dimension::GpuModel) => values.iter().any(|words| means_model(words, value)),
                (None, _) => values.contains(value),
            };
            found != self.negated
        }
    }
}

fn means_model(words: &str, name: &str) -> bool {
    let known = gpu::models().iter().find(|model| model.name == name);
    let model = known.map_or_else(|| NodeGpuModel::unknown(name), NodeGpuModel::known);
    words == name || model.is_named(words, &gpu::models_for_user_input(words).unwrap_or_default())
}

impl ValueMatcher {
    /// The values that it matches, where they can be listed.
    pub fn values(&self) -> Option<&[Text]> {
        if let ValueMatcher::OneOf(values) = self { Some(values) } else { None }
    }

    /// What every value that a pattern matches begins with, if that is anything.
    pub(super) fn literal_prefix(&self) -> Option<String> {
        let ValueMatcher::Like(pattern) = self else { return None };
        literals(pattern).into_iter().next().filter(|start| !start.is_empty())
    }

    pub fn containing(text: &str) -> ValueMatcher {
        ValueMatcher::Like(
            format!("%{}%", text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_"))
                .into(),
        )
    }

    /// The text of a pattern that [`ValueMatcher::containing`] made.
    pub fn contained_text(&self) -> Option<String> {
        let ValueMatcher::Like(pattern) = self else { return None };
        let mut characters = pattern.strip_prefix('%')?.strip_suffix('%')?.chars();
        let text: String = std::iter::from_fn(|| {
            characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) })
        })
        .collect();
        (ValueMatcher::containing(&text) == *self).then_some(text)
    }
}

/// What stands before, between and after a pattern's wildcards.
fn literals(pattern: &str) -> Vec<String> {
    let mut literals = Vec::new();
    let mut literal = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => literals.push(std::mem::take(&mut literal)),
            '\\' => literal.push(characters.next().unwrap_or('\\')),
            plain => literal.push(plain),
        }
    }
    literals.push(literal);
    literals
}

/// Only the latest `%` is ever retried, so the work is at most pattern × value.
fn like(pattern: &str, value: &str) -> bool {
    let mut pattern = pattern.chars();
    let mut value = value.chars();
    let mut retry = None;
    loop {
        let matched = match pattern.next() {
            Some('%') => {
                retry = Some((pattern.clone(), value.clone()));
                true
            }
            Some('_') => value.next().is_some(),
            Some('\\') => value.next() == pattern.next().or(Some('\\')),
            Some(literal) => value.next() == Some(literal),
            None if value.as_str().is_empty() => return true,
            None => false,
        };
        if !matched {
            let Some((after_wildcard, rest)) = &mut retry else { return false };
            if rest.next().is_none() {
                return false;
            }
            pattern = after_wildcard.clone();
            value = rest.clone();
        }
    }
}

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
                write!(
                    out,
                    "{dimension} {} {}",
                    if self.negated { "!=" } else { "=" },
                    quoted(&values[0])
                )
            }
            ValueMatcher::OneOf(values) => {
                write!(
                    out,
                    "{dimension} {not}in ({})",
                    values.iter().map(|value| quoted(value)).collect::<Vec<_>>().join(", ")
                )
            }
            ValueMatcher::Like(pattern) => write!(out, "{dimension} {not}like {}", quoted(pattern)),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let nested = |part: &Filter| match part {
            Filter::All(_) | Filter::Any(_) => format!("({part})"),
            _ => part.to_string(),
        };
        match self {
            Filter::Condition(test) => test.fmt(out),
            Filter::Not(inner) => write!(out, "not {}", nested(inner)),
            Filter::All(parts) => {
                out.write_str(&parts.iter().map(nested).collect::<Vec<_>>().join(" and "))
            }
            Filter::Any(parts) => {
                out.write_str(&parts.iter().map(nested).collect::<Vec<_>>().join(" or "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_follows_sql() {
        let matching = [
            ("ml-%", "ml-a"),
            ("%", ""),
            ("a%b%c", "abbcbc"),
            ("_é", "éé"),
            ("100\\%", "100%"),
            ("%a", "aa"),
        ];
        let failing = [
            ("ml-%", "xml-a"),
            ("_", ""),
            ("a%b", "abc"),
            ("100\\%", "1000"),
            ("a", "A"),
            ("", "a"),
        ];
        assert!(matching.iter().all(|(pattern, value)| like(pattern, value)));
        assert!(!failing.iter().any(|(pattern, value)| like(pattern, value)));
    }

    #[test]
    fn contains_takes_wildcards_literally() {
        let matcher = ValueMatcher::containing("5%_a\\");
        assert_eq!(matcher.contained_text().as_deref(), Some("5%_a\\"));
        assert_eq!(ValueMatcher::Like("%a%b%".into()).contained_text(), None);
        let test = FilterCondition { dimension: Dimension::Pod, negated: false, matcher };
        assert_eq!(["x5%_a\\y", "x55_a\\y"].map(test.compile()), [true, false]);
    }
}
