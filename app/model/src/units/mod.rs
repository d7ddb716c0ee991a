//! Integer units in which share × time × rate never rounds, so parts add up to their whole exactly.

mod cost;
mod rounding;
mod share;

pub use cost::{CostCategory, CostFigures, CurrencyScale, HourlyRate, IdleReason};
pub use rounding::{round_parts, round_parts_to, round_to_steps, steps_to_decimal};
pub use share::{Share, Shares};
