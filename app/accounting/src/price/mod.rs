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

pub use curve::{CostCurve, CostMeter, FlatCostMeter, PriceStep};
pub use machine::CapacityType;
pub(crate) use machine::{NodeDescription, NodeGpuModel};
pub use quote::{PriceQuote, Pricer};
pub use row::parse_capacity_type;
pub use row::{Price, PriceColumn, PriceRow, PriceRowError, PriceSelector};
pub use settings::{ExchangeRate, PriceEdit, PriceError, PriceFile, PriceSettings, USD};
pub use sheet::{
    PriceFileError, is_sheet_name, looks_like_price_file, read_price_file, write_price_file,
};
pub(crate) use split::NodeSize;
pub use split::PriceSplit;
pub use spot::SpotLabel;
