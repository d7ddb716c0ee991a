//! What a node costs an hour: the user's price rows, or else the clouds' list prices.
//!
//! [`PriceSettings`] is what the user has set. A [`Pricer`] finds the rows that match a node and
//! gives its [`PriceQuote`] at any time. A [`CostCurve`] adds those up over a node period.

mod capacity_type;
mod curve;
mod edit;
mod exchange_rate;
mod file;
mod history;
pub(crate) mod list;
mod machine;
mod matching;
mod node_label;
mod pricer;
mod quote;
mod quoting;
mod rebase;
mod row;
mod selector;
mod series;
mod settings;
mod split;
mod unit_rates;

pub use capacity_type::{CapacityType, SpotLabel};
pub use curve::{CostCurve, CostMeter, FlatCostMeter};
pub use edit::PriceEdit;
pub use exchange_rate::{ExchangeRate, USD};
pub use file::{PriceFile, PriceFileError, is_sheet_name, looks_like_price_file};
pub use file::{read_price_file, write_price_file};
pub(crate) use history::PriceHistory;
pub use history::PriceStep;
pub use machine::{NodeDescription, NodeGpuModel};
pub use matching::MatchingPriceRows;
pub use node_label::{NodeLabel, NotANodeLabel};
pub use pricer::Pricer;
pub use quote::PriceQuote;
pub use row::{Price, PriceColumn, PriceRow, PriceRowError};
pub use selector::{PriceSelector, parse_capacity_type};
pub use settings::{PriceError, PriceSettings};
pub use split::{NodeSize, PriceSplit};
pub use unit_rates::UnitRates;
