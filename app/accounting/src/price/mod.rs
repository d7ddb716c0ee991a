//! What a node costs an hour: the user's rows over the clouds' list prices.

mod curve;
pub(crate) mod list;
mod machine;
mod quote;
mod row;
mod settings;
mod sheet;
mod split;
mod spot;

pub use curve::{Curve, FlatMeter, Meter, Step};
pub use machine::CapacityType;
pub(crate) use machine::{GpuModel, Machine};
pub use quote::{Pricer, Quote};
pub use row::capacity_type;
pub use row::{Column, Price, PriceRow, RowError, Selector};
pub use settings::{ExchangeRate, PriceEdit, PriceError, PriceFile, Prices, USD};
pub use sheet::{SheetError, is_sheet_name, looks_like_sheet, read_sheet, write_sheet};
pub(crate) use split::NodeSize;
pub use split::Split;
pub use spot::SpotLabel;
