//! Amounts as people read them. Pages show these as they are, and do no arithmetic of their own.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A cost and its GPU-hours, rounded and written out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisplayAmount {
    /// "unpriced" where none of it has a price.
    pub cost: String,
    pub gpu_hours: String,
    /// Set where some of it has no price.
    pub unpriced_gpu_hours: Option<String>,
    /// The cost of 730 such hours, for a run rate.
    pub monthly: Option<String>,
}

/// Whether an amount has risen or fallen, as it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChangeDirection {
    Up,
    Down,
    Level,
}

/// An amount compared with that of an earlier period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AmountChange {
    pub previous: String,
    /// With its sign.
    pub difference: String,
    /// "+4.2%", or "new" where there was nothing before.
    pub percent: String,
    pub direction: ChangeDirection,
}

/// A rounded number, and how it is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisplayNumber {
    pub value: f64,
    pub shown: String,
}

impl ChangeDirection {
    /// The direction from `before` to `now`, and the sign to write for it.
    pub fn of(now: u128, before: u128) -> (ChangeDirection, &'static str) {
        match now.cmp(&before) {
            Ordering::Greater => (ChangeDirection::Up, "+"),
            Ordering::Less => (ChangeDirection::Down, "−"),
            Ordering::Equal => (ChangeDirection::Level, ""),
        }
    }
}

/// A cost as it is shown. The API carries it as text, and only this type knows the spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisplayCost<'a> {
    /// None of the GPU-hours has a price, which is not a cost of zero.
    Unpriced,
    Priced(&'a str),
}

impl<'a> DisplayCost<'a> {
    /// Reads a cost field of a response.
    pub fn from_text(text: &'a str) -> DisplayCost<'a> {
        if text == DisplayCost::Unpriced.text() {
            DisplayCost::Unpriced
        } else {
            DisplayCost::Priced(text)
        }
    }

    pub fn text(self) -> &'a str {
        match self {
            DisplayCost::Unpriced => "unpriced",
            DisplayCost::Priced(text) => text,
        }
    }
}

impl DisplayAmount {
    /// Whether none of its GPU-hours has a price.
    pub fn is_unpriced(&self) -> bool {
        DisplayCost::from_text(&self.cost) == DisplayCost::Unpriced
    }

    /// The monthly cost of a run rate, if it has a price.
    pub fn priced_monthly(&self) -> Option<&str> {
        match DisplayCost::from_text(self.monthly.as_deref()?) {
            DisplayCost::Unpriced => None,
            DisplayCost::Priced(text) => Some(text),
        }
    }
}
