//! How figures, names and colours are shown, on pages, in documents and on the command line.

mod amount;
mod chart;
mod money;
mod number;
mod paint;
mod titles;

pub use amount::{AmountChange, ChangeDirection, DisplayAmount, DisplayCost, DisplayNumber};
pub use chart::{Chart, ChartColumn, ChartSeries, Completeness};
pub use money::{MoneyFormat, RoundedFigures};
pub use number::{fraction, percents};
pub use paint::{COLOURS, Paint, Palette};
pub use titles::{
    dimension_in_sentence, dimension_title, idle_reason_text, paint_class, series_title,
    value_title,
};
