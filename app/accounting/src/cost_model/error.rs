//! The errors of pricing a ledger.

use slicebook_model::text::Text;

use crate::history::SegmentError;

/// Why some settings cannot be applied to the facts.
#[derive(Debug, thiserror::Error)]
pub enum CostModelError {
    #[error(transparent)]
    Segment(#[from] SegmentError),
    /// The currency, and the limit.
    #[error(
        "at these prices all nodes together cost more than the limit of {1:e} {0}. \
         Check the prices."
    )]
    BillTooLarge(Text, f64),
    #[error(
        "a cloud bill is in {bill}, but the currency would be {reporting}, and only USD is \
         converted. Set the currency to {bill}, or remove that bill."
    )]
    ForeignBill { bill: Text, reporting: Text },
    /// The reporting currency, and the month.
    #[error(
        "a cloud bill is in USD, and there would be no exchange rate to {0} for {1}. \
         Set one on the Prices page."
    )]
    UnconvertedBill(Text, String),
}
