//! Findings and budgets as the API, the command line and the pages get them.

mod csv;
mod filter;
mod listed;
mod select;

pub use csv::{CsvColumn, csv_cell, csv_table};
pub use listed::{BudgetList, FindingList, FindingState, ListedFinding, ListedOverride, ListedPod};
pub use select::{budgets, findings, findings_by_cost};
