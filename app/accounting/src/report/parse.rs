//! Parses a filter's text, and points at the place where it goes wrong.

use std::fmt;
use std::str::FromStr;

use slicebook_model::gpu;
use slicebook_model::text::{Text, did_you_mean, excerpt};
use slicebook_model::units::{CostCategory, IdleReason};

use super::dimension::{Dimension, NONE, is_word_character};
use super::filter::{Filter, FilterCondition, ValueMatcher};
use super::limits::SCAN_CONDITIONS_MAX;
use crate::price::CapacityType;

const BYTES_MAX: usize = 4096;
const DEPTH_MAX: usize = 16;
/// A query's filter and a scope's must fit into one scan together.
const CONDITIONS_MAX: usize = SCAN_CONDITIONS_MAX / 2;

/// A mistake in a filter's text. It is displayed with a caret under the place.
#[derive(Debug, PartialEq, thiserror::Error)]
pub struct FilterError {
    pub cause: String,
    /// The text just before the mistake.
    before: String,
    /// The text from the mistake on.
    after: String,
}

impl fmt::Display for FilterError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let FilterError { cause, before, after } = self;
        let indent = " ".repeat(before.chars().count());
        write!(out, "in the filter, {cause}\n  {before}{after}\n  {indent}^")
    }
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Filter, FilterError> {
        let mut parser = FilterParser { text, rest: text.trim_start(), conditions: 0 };
        if text.len() > BYTES_MAX {
            return Err(parser.error(format!(
                "there are more than {BYTES_MAX} bytes. Use `like`, or a label, for long lists."
            )));
        }
        if parser.rest.is_empty() {
            return Ok(Filter::default());
        }
        let filter = parser.disjunction(0)?;
        if parser.rest.is_empty() {
            Ok(filter)
        } else {
            Err(parser.expected("`and` or `or`", " Put a value with spaces in quotes."))
        }
    }
}

/// A recursive descent parser. It is copied to look ahead, or to remember a position.
#[derive(Clone, Copy)]
struct FilterParser<'a> {
    text: &'a str,
    /// What is left to read. It never starts with white space.
    rest: &'a str,
    conditions: usize,
}

impl<'a> FilterParser<'a> {
    fn error(&self, cause: String) -> FilterError {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let before = match before.char_indices().nth_back(50) {
            Some((start, _)) => format!("…{}", &before[start..]),
            None => before.into(),
        };
        FilterError {
            cause,
            before: before.replace(char::is_control, " "),
            after: excerpt(self.rest).replace(char::is_control, " "),
        }
    }

    fn expected(&self, what: &str, remedy: &str) -> FilterError {
        let position = if self.rest.is_empty() { "at the end" } else { "here" };
        self.error(format!("{what} should come {position}.{remedy}"))
    }

    /// Consumes this symbol, if it comes next.
    fn symbol(&mut self, symbol: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(symbol) else { return false };
        self.rest = rest.trim_start();
        true
    }

    /// Consumes a word, if one comes next.
    fn word(&mut self) -> Option<&'a str> {
        let length = self.rest.find(|c| !is_word_character(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        (!word.is_empty()).then_some(word)
    }

    /// Consumes this word in any letter case, if it comes next.
    fn keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        let is_next = ahead.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        if is_next {
            *self = ahead;
        }
        is_next
    }

    fn disjunction(&mut self, depth: usize) -> Result<Filter, FilterError> {
        let mut parts = vec![self.conjunction(depth)?];
        while self.keyword("or") {
            parts.push(self.conjunction(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Filter::Any(parts) })
    }

    fn conjunction(&mut self, depth: usize) -> Result<Filter, FilterError> {
        let mut parts = vec![self.operand(depth)?];
        while self.keyword("and") {
            parts.push(self.operand(depth)?);
        }
        Ok(Filter::all(parts))
    }

    fn operand(&mut self, depth: usize) -> Result<Filter, FilterError> {
        if depth > DEPTH_MAX {
            Err(self.error(format!("conditions nest more than {DEPTH_MAX} deep. Flatten them.")))
        } else if self.keyword("not") {
            Ok(Filter::Not(Box::new(self.operand(depth + 1)?)))
        } else if self.symbol("(") {
            let inner = self.disjunction(depth + 1)?;
            if self.symbol(")") { Ok(inner) } else { Err(self.expected("`)`, `and` or `or`", "")) }
        } else {
            self.condition().map(Filter::Condition)
        }
    }

    fn condition(&mut self) -> Result<FilterCondition, FilterError> {
        self.conditions += 1;
        if self.conditions > CONDITIONS_MAX {
            return Err(self.error(format!(
                "there are more than {CONDITIONS_MAX} conditions. Join some with `in (a, b)`."
            )));
        }
        let start = *self;
        let name =
            self.word().ok_or_else(|| start.expected("a dimension such as `namespace`", ""))?;
        let dimension: Dimension = name.parse().map_err(|cause| start.error(cause))?;
        let is_unequal = self.symbol("!=") || self.symbol("<>");
        if is_unequal || self.symbol("==") || self.symbol("=") {
            return Ok(FilterCondition {
                negated: is_unequal,
                matcher: ValueMatcher::OneOf(vec![self.value_of(&dimension)?]),
                dimension,
            });
        }
        let negated = self.keyword("not");
        let matcher = if self.keyword("like") {
            ValueMatcher::Like(self.value()?)
        } else if self.keyword("in") {
            ValueMatcher::OneOf(self.list(&dimension)?)
        } else {
            let operators = if negated {
                "`in` or `like`"
            } else {
                "`=`, `!=`, `in`, `not in`, `like` or `not like`"
            };
            return Err(self.expected(operators, ""));
        };
        Ok(FilterCondition { dimension, negated, matcher })
    }

    fn list(&mut self, dimension: &Dimension) -> Result<Vec<Text>, FilterError> {
        if !self.symbol("(") {
            return Err(self.expected("a list such as `(a, b)`", ""));
        }
        let mut values = vec![self.value_of(dimension)?];
        while self.symbol(",") {
            values.push(self.value_of(dimension)?);
        }
        if self.symbol(")") {
            Ok(values)
        } else {
            Err(self.expected("`,` or `)`", " Put a value with spaces in quotes."))
        }
    }

    /// A word, or text in quotes in which a doubled quote stands for one.
    fn value(&mut self) -> Result<Text, FilterError> {
        let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '\'' | '"')) else {
            return self.word().map(Text::from).ok_or_else(|| self.expected("a value", ""));
        };
        let mut value = Text::default();
        let mut rest = &self.rest[1..];
        loop {
            let (inside, after) = rest.split_once(quote).ok_or_else(|| {
                self.error(format!("this quote is never closed. End the value with {quote}."))
            })?;
            value.push_str(inside);
            let Some(after_doubled) = after.strip_prefix(quote) else {
                self.rest = after.trim_start();
                return Ok(value);
            };
            value.push(quote);
            rest = after_doubled;
        }
    }

    /// Where a dimension's values are a fixed few, a typo is refused instead of matching nothing.
    fn value_of(&mut self, dimension: &Dimension) -> Result<Text, FilterError> {
        let start = *self;
        let value = self.value()?;
        let known: Vec<&str> = match dimension {
            Dimension::Category => CostCategory::NAMES.into(),
            Dimension::CapacityType => CapacityType::NAMES.into(),
            Dimension::IdleReason => IdleReason::NAMES.into_iter().chain([NONE]).collect(),
            // A price row can add a vendor, so any name may be right.
            Dimension::Vendor => return Ok(value.to_lowercase()),
            Dimension::GpuModel => {
                gpu::check_unambiguous(&value).map_err(|error| start.error(error.to_string()))?;
                return Ok(value);
            }
            Dimension::Cluster
            | Dimension::Owner
            | Dimension::Namespace
            | Dimension::Workload
            | Dimension::Pod
            | Dimension::Node
            | Dimension::NodePool
            | Dimension::MigProfile
            | Dimension::InstanceType
            | Dimension::Region
            | Dimension::Label(_)
            | Dimension::NodeLabel(_) => return Ok(value),
        };
        if let Some(&name) = known.iter().find(|name| name.eq_ignore_ascii_case(&value)) {
            return Ok(name.into());
        }
        let hint = did_you_mean(&value, &known);
        Err(start.error(format!("`{}` is no {dimension}. {hint}", excerpt(&value))))
    }
}
