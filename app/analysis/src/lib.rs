//! Whether allocated GPUs do real work, and what looks wrong in a fleet.
//!
//! - [`efficiency`] joins the ledger to utilization rollups: losses, savings and cost per token.
//! - [`findings`] has the rules, the inspection that runs them, budgets and the audit.
//! - [`tracker`] keeps findings from opening to resolution.
//!
//! Everything here explains charges and never changes one. There is no I/O and no clock.

pub mod efficiency;
pub mod findings;
pub mod tracker;
