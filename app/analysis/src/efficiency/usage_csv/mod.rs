//! Imports GPU usage from CSV files that have a line for each pod, or each of its GPUs, and time.

mod error;
mod import;
mod parse;

pub use error::UsageCsvError;
pub use import::{ImportedUsage, UsageCsvImporter};
pub use parse::{BYTES_MAX, is_usage_csv, looks_like_prices};
