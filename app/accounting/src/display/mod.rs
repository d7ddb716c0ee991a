//! How figures, names and colours are shown, wherever they are.

mod amount;
mod chart;
mod paint;
mod words;

pub use amount::{Amount, Change, Direction, Figure, Money};
pub use amount::{Rounded, fraction, percents};
pub use chart::{Chart, ChartColumn, ChartSeries, Completeness};
pub use paint::Palette;
pub use paint::{COLOURS, Paint};
pub use words::{dimension_title, dimension_words, idle_meaning, paint_class, series_title, value_title};
