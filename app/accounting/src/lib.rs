//! What GPUs cost and who is charged: prices, bills, shares, the ledger, reports and statements.
//!
//! Allocations plus idle always equal the total cost.

pub mod bill;
pub mod cost_model;
pub mod dashboard;
pub mod display;
pub mod history;
pub mod ledger;
pub mod note;
pub mod price;
pub mod report;
pub mod settings;
pub mod share;
pub mod sheet;
pub mod statement;
