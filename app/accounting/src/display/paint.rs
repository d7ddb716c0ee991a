//! Which colour a group is drawn in. The stylesheet holds the colours themselves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::scan::OTHER;
use crate::report::{Dimension, IDLE, NONE};
use slicebook_model::units::IdleReason;

pub const COLOURS: usize = 8;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Paint {
    Colour(u8),
    /// No value.
    Blank,
    /// All the values for which no colour is left.
    Other,
    Idle(IdleReason),
}

/// The paints of one dimension's values in one view.
pub struct Palette<'a> {
    dimension: Dimension,
    coloured: Vec<(&'a str, u8)>,
}

impl<'a> Palette<'a> {
    /// From values with their codes, the most prominent first. A value takes its code's colour,
    /// so that it is the same in every view, unless a more prominent one has that.
    pub fn new(dimension: &Dimension, ranked: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let mut palette = Palette { dimension: dimension.clone(), coloured: Vec::new() };
        let shown: Vec<_> =
            ranked.filter(|(value, _)| palette.of(value) == Paint::Other).take(COLOURS).collect();
        let mut slots: [Option<&str>; COLOURS] = [None; COLOURS];
        // Among pods the first code means no value, so their colours start at the second.
        let own =
            |code: usize| (code + COLOURS - usize::from(dimension.describes_pods())) % COLOURS;
        let displaced: Vec<_> = shown
            .into_iter()
            .filter(|&(value, code)| *slots[own(code)].get_or_insert(value) != value)
            .collect();
        for (slot, (value, _)) in slots.iter_mut().filter(|slot| slot.is_none()).zip(displaced) {
            *slot = Some(value);
        }
        palette.coloured =
            slots.into_iter().zip(0..).filter_map(|(value, slot)| Some((value?, slot))).collect();
        palette
    }

    pub fn of(&self, value: &str) -> Paint {
        match (&self.dimension, value) {
            (Dimension::IdleReason, reason) => reason.parse().map_or(Paint::Colour(0), Paint::Idle),
            (_, IDLE) => Paint::Idle(IdleReason::Free),
            (_, NONE) => Paint::Blank,
            (_, OTHER) => Paint::Other,
            _ => self
                .coloured
                .iter()
                .find(|(known, _)| *known == value)
                .map_or(Paint::Other, |&(_, slot)| Paint::Colour(slot)),
        }
    }

    /// The values that do not vanish into [`Paint::Other`].
    pub fn distinct(&self) -> Vec<&'a str> {
        let reasons =
            IdleReason::NAMES.into_iter().filter(|_| self.dimension == Dimension::IdleReason);
        self.coloured.iter().map(|&(value, _)| value).chain([IDLE, NONE]).chain(reasons).collect()
    }
}
