//! Chooses the colour of each group. The stylesheet has the colours themselves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::units::IdleReason;

use crate::cost_model::CostModel;
use crate::report::{Dimension, IDLE, NONE, OTHER};

/// How many colours there are for values.
pub const COLOURS: usize = 8;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
/// How a group is filled in a chart or a table.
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
    by_colour: [Option<&'a str>; COLOURS],
}

impl<'a> Palette<'a> {
    /// From values with their codes, the largest first. A value takes the colour of its code, so
    /// that it looks the same in every view, unless a larger one has that colour.
    pub fn new(
        model: &CostModel,
        dimension: &Dimension,
        ranked: impl Iterator<Item = (&'a str, usize)>,
    ) -> Self {
        let needs_colour = ranked.filter(|(value, _)| reserved_paint(dimension, value).is_none());
        // Among pods the first code means no value, so their colours start at the second.
        let first_code = usize::from(dimension.describes_pods());
        let mut by_colour: [Option<&str>; COLOURS] = [None; COLOURS];
        let mut displaced = Vec::new();
        for (value, code) in needs_colour.take(COLOURS) {
            let colour = (model.colour_code(value, code) + COLOURS - first_code) % COLOURS;
            if *by_colour[colour].get_or_insert(value) != value {
                displaced.push(value);
            }
        }
        for (unused, value) in by_colour.iter_mut().filter(|it| it.is_none()).zip(displaced) {
            *unused = Some(value);
        }
        Palette { dimension: dimension.clone(), by_colour }
    }

    pub fn of(&self, value: &str) -> Paint {
        if let Some(paint) = reserved_paint(&self.dimension, value) {
            return paint;
        }
        match self.by_colour.iter().position(|&coloured| coloured == Some(value)) {
            Some(colour) => Paint::Colour(colour as u8),
            None => Paint::Other,
        }
    }

    /// The values that are not merged into [`Paint::Other`].
    pub fn distinct(&self) -> Vec<&'a str> {
        let mut values: Vec<&str> = self.by_colour.into_iter().flatten().collect();
        values.extend([IDLE, NONE]);
        if self.dimension == Dimension::IdleReason {
            values.extend(IdleReason::NAMES);
        }
        values
    }
}

/// The paint of a value that has the same one in every view.
fn reserved_paint(dimension: &Dimension, value: &str) -> Option<Paint> {
    if *dimension == Dimension::IdleReason {
        return Some(value.parse().map_or(Paint::Colour(0), Paint::Idle));
    }
    match value {
        IDLE => Some(Paint::Idle(IdleReason::Free)),
        NONE => Some(Paint::Blank),
        OTHER => Some(Paint::Other),
        _ => None,
    }
}
