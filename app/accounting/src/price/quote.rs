//! A node's hourly price, divided among its GPUs, CPU and RAM.

use std::sync::Arc;

use rust_decimal::Decimal;
use slicebook_model::units::HourlyRate;

/// A node's price at one time, in the reporting currency.
#[derive(Clone, Debug, PartialEq)]
pub struct PriceQuote {
    pub node_hourly: Decimal,
    /// By cost category: for one GPU, for all the node's CPU, and for all its RAM.
    pub rates: [HourlyRate; 3],
    /// "Your price", "AWS list price" and the like.
    pub origin: Arc<str>,
    /// Where the price comes from and how the GPU rate follows, for people to check.
    pub explanation: Arc<str>,
    /// It is a spot node, priced by a row that may have been meant for on-demand ones.
    pub spot_at_any_price: bool,
    /// It is from the cloud's bill.
    pub is_billed: bool,
}
