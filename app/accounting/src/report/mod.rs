//! Cost reports: queries and filters, and the scan of the ledger that answers them.
//!
//! A [`Query`] becomes a [`ResolvedQuery`], whose [`scan`] gives figures by group and time bin.
//! The JSON, CSV and FOCUS reports, the dashboard and the statements all come from that scan.

mod accumulator;
mod basis;
mod bins;
mod comparison;
mod dimension;
mod dimension_keys;
mod error;
mod filter;
mod flat_rate;
mod focus;
mod grouped_figures;
mod known_values;
pub mod labels;
mod like;
mod limits;
mod named_totals;
mod node_scan;
pub(crate) mod notes;
mod owner;
mod parameter;
mod parse;
mod period;
mod pod_slots;
mod prefilter;
mod query;
mod resolved_query;
pub mod row_keys;
mod rows_scan;
pub mod scan;
mod scan_worker;
mod shared_idle;
mod stepped_rate;
mod sums_scan;
mod table;

pub use dimension::{Dimension, IDLE, NONE, OTHER};
pub use error::ReportError;
pub use filter::{Filter, FilterCondition, ValueMatcher};
pub use known_values::KnownValues;
pub use labels::{owner_dimension, shown_owners};
pub use limits::SCAN_CONDITIONS_MAX;
pub(crate) use owner::is_team_key;
pub use owner::{check_rules, default_ownership_rule, owners};
pub use parameter::{Parameter, QueryString};
pub use parse::FilterError;
pub use period::ReportPeriod;
pub use query::{Bin, GROUP_BY_MAX, Query, RangePreset};
pub use resolved_query::{ResolvedQuery, Scope};
pub use table::{CostReport, ReportRow, ReportTotals};
