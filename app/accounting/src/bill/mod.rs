//! Reads clouds' bills, and gives each node the cost of its instance's hours.
//!
//! A [`BillReader`] takes FOCUS exports and AWS Cost and Usage Reports line by line, and keeps a
//! [`CloudBill`] for each account and month. `matching` then spreads those costs over the ledger.

mod cloud_bill;
mod columns;
mod error;
mod instance;
mod line;
mod matching;
mod reader;
mod spans;

pub use cloud_bill::{CloudBill, UnassignedCost};
pub use columns::BillHeader;
pub use error::BillError;
pub(crate) use matching::{BillMatching, BilledNode};
pub use reader::BillReader;
pub(crate) use spans::BillSpans;
