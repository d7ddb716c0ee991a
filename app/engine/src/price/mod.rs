//! What a node costs an hour: the user's rows over the clouds' list prices.

mod cell;
mod curve;
pub(crate) mod list;
mod machine;
mod quote;
mod row;
mod settings;
mod sheet;

pub(crate) use curve::{Curve, Meter, Step};
pub use machine::CapacityType;
pub(crate) use machine::{GpuModel, Machine};
pub(crate) use quote::{Pricer, Quote};
pub use row::{Column, Price, PriceRow, RowError, Selector};
pub use settings::{ExchangeRate, PriceEdit, PriceError, Prices, USD};
pub use sheet::{SHEET_BYTES_MAX, SheetError, is_sheet_name, looks_like_sheet, read_sheet, write_sheet};
