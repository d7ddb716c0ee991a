//! Reads a filter, and points at the place where one goes wrong.

use std::fmt;
use std::str::FromStr;

use super::dimension::is_word_character;
use super::{Dimension, Filter, FilterCondition, NONE, ValueMatcher};
use crate::price::CapacityType;
use slicebook_model::gpu;
use slicebook_model::text::{Text, did_you_mean, excerpt};
use slicebook_model::units::{CostCategory, IdleReason};

const BYTES_MAX: usize = 4096;
const DEPTH_MAX: usize = 16;
/// A scan keeps each test's verdict in one bit of 128, for a query and its scope together.
const TESTS_MAX: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub struct FilterError {
    pub cause: String,
    /// The filter's text just before the place, and from it on.
    pub around: [String; 2],
}

impl fmt::Display for FilterError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [before, after] = &self.around;
        write!(
            out,
            "in the filter, {}\n  {before}{after}\n  {}^",
            self.cause,
            " ".repeat(before.chars().count())
        )
    }
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Filter, FilterError> {
        let mut parser = FilterParser { text, rest: text.trim_start(), tests: 0 };
        if text.len() > BYTES_MAX {
            return Err(parser.error(format!(
                "there are more than {BYTES_MAX} bytes. Use `like`, or a label, for long lists."
            )));
        }
        if parser.rest.is_empty() {
            return Ok(Filter::default());
        }
        let filter = parser.any(0)?;
        if parser.rest.is_empty() {
            Ok(filter)
        } else {
            Err(parser.expected("`and` or `or`", " Put a value with spaces in quotes."))
        }
    }
}

#[derive(Clone, Copy)]
struct FilterParser<'a> {
    text: &'a str,
    /// What is left to read. It never starts with white space.
    rest: &'a str,
    tests: usize,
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
            around: [before, excerpt(self.rest)].map(|text| text.replace(char::is_control, " ")),
        }
    }

    fn expected(&self, what: &str, remedy: &str) -> FilterError {
        self.error(format!(
            "{what} should come {}.{remedy}",
            if self.rest.is_empty() { "at the end" } else { "here" }
        ))
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        let (word, rest) = self
            .rest
            .split_at(self.rest.find(|c| !is_word_character(c)).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        Some(word).filter(|word| !word.is_empty())
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        ahead
            .word()
            .filter(|word| word.eq_ignore_ascii_case(keyword))
            .map(|_| *self = ahead)
            .is_some()
    }

    fn any(&mut self, depth: usize) -> Result<Filter, FilterError> {
        let mut parts = vec![self.all(depth)?];
        while self.keyword("or") {
            parts.push(self.all(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Filter::Any(parts) })
    }

    fn all(&mut self, depth: usize) -> Result<Filter, FilterError> {
        let mut parts = vec![self.single(depth)?];
        while self.keyword("and") {
            parts.push(self.single(depth)?);
        }
        Ok(Filter::all(parts))
    }

    fn single(&mut self, depth: usize) -> Result<Filter, FilterError> {
        if depth > DEPTH_MAX {
            Err(self.error(format!("conditions nest more than {DEPTH_MAX} deep. Flatten them.")))
        } else if self.keyword("not") {
            Ok(Filter::Not(Box::new(self.single(depth + 1)?)))
        } else if self.symbol("(") {
            let inner = self.any(depth + 1)?;
            if self.symbol(")") { Ok(inner) } else { Err(self.expected("`)`, `and` or `or`", "")) }
        } else {
            self.test().map(Filter::Condition)
        }
    }

    fn test(&mut self) -> Result<FilterCondition, FilterError> {
        self.tests += 1;
        if self.tests > TESTS_MAX {
            return Err(self.error(format!(
                "there are more than {TESTS_MAX} conditions. Join some with `in (a, b)`."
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
            return Err(self.expected(
                if negated {
                    "`in` or `like`"
                } else {
                    "`=`, `!=`, `in`, `not in`, `like` or `not like`"
                },
                "",
            ));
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

    /// A word, or text in quotes in which a doubled quote is one.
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

    /// Where a dimension's values are a fixed few, a slip is refused instead of matching nothing.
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
                return gpu::check_unambiguous(&value)
                    .map(|_| value.clone())
                    .map_err(|error| start.error(error.to_string()));
            }
            _ => return Ok(value),
        };
        let found = known.iter().find(|known| known.eq_ignore_ascii_case(&value));
        found.map(|&known| known.into()).ok_or_else(|| {
            start.error(format!(
                "`{}` is no {dimension}. {}",
                excerpt(&value),
                did_you_mean(&value, &known)
            ))
        })
    }
}
