//! How figures, names and colours are shown, wherever they are.

mod amount;
mod chart;
mod paint;
mod titles;

pub use amount::{
    AmountChange, ChangeDirection, DisplayAmount, DisplayCost, DisplayNumber, MoneyFormat,
};
pub use amount::{RoundedFigures, fraction, percents};
pub use chart::{Chart, ChartColumn, ChartSeries, Completeness};
pub use paint::Palette;
pub use paint::{COLOURS, Paint};
pub use titles::{
    dimension_in_sentence, dimension_title, idle_reason_text, paint_class, series_title,
    value_title,
};
