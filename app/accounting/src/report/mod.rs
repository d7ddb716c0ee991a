//! Questions about the ledger: what to count, how to group it, and the figures that result.

mod accumulator;
mod bins;
mod comparison;
mod dimension;
mod filter;
mod flat_rate;
mod focus;
mod grouped_figures;
mod known_values;
pub mod labels;
pub(crate) mod notes;
mod owner;
mod parameter;
mod parse;
mod period;
mod prefilter;
mod query;
pub mod row_keys;
pub mod scan;
mod scan_worker;
mod shared_idle;
mod table;

pub use dimension::{Dimension, IDLE, NONE};
pub use filter::{Filter, FilterCondition, ValueMatcher};
pub use known_values::KnownValues;
pub use owner::{check_rules, owner_dimension, owners, shown_owners, usual_rule};
pub use parameter::{Parameter, QueryString};
pub use parse::FilterError;
pub use period::Bin;
pub use period::ReportPeriod;
pub use query::{GROUP_BY_MAX, Query, RangePreset};
pub use scan::OTHER;
pub use table::{CostReport, ReportRow, ReportTotals};

use crate::cost_model::CostModel;
use slicebook_model::text::thousands;
use slicebook_model::time::{TimeError, Timestamp};

/// Fewer values or groups are dealt with before another thread would have started.
const ITEMS_PER_TASK: usize = 5000;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("{name}: {cause}")]
    Parameter { name: String, cause: String },
    #[error("{0}")]
    Month(String),
    #[error(
        "`to` must be after `from`. It is exclusive: one day is from 2026-11-01 to 2026-11-02."
    )]
    EmptyPeriod,
    #[error(
        "these files are a snapshot, which gives a run rate and has no dates or bins. \
         If they also hold the pods that have ended, open them as history (--history)."
    )]
    SnapshotHasNoDates,
    #[error("the run rate has no dates or bins. Leave those out, or choose a period.")]
    RunRateHasNoDates,
    #[error("that is more than {} bins. Choose a longer bin or a shorter period.", thousands(period::BINS_MAX as u128))]
    TooManyBins,
    #[error(
        "the report would have more than {} cells. Group by fewer dimensions, choose a longer bin, or add a filter.",
        thousands(grouped_figures::CELLS_MAX as u128)
    )]
    TooManyCells,
}

/// What the one who asks may see.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scope {
    #[default]
    Everything,
    /// Only what passes this filter, after idle is shared.
    Confined(Filter),
}

/// A query, resolved against some books for someone at some time.
pub struct ResolvedQuery<'a> {
    pub model: &'a CostModel,
    pub scope: &'a Scope,
    pub query: &'a Query,
    /// The query's filter within the scope.
    pub filter: Filter,
    pub period: ReportPeriod,
    pub now: Timestamp,
}

impl<'a> ResolvedQuery<'a> {
    pub fn new(
        cost_model: &'a CostModel,
        scope: &'a Scope,
        query: &'a Query,
        now: Timestamp,
    ) -> Result<Self, ReportError> {
        let filter = match scope {
            Scope::Everything => query.filter.clone(),
            Scope::Confined(allowed) => Filter::All(vec![allowed.clone(), query.filter.clone()]),
        };
        if filter.conditions().len() > u128::BITS as usize {
            let cause = "it has too many conditions, beside those that confine you. Join some with `in (a, b)`.";
            return Err(ReportError::Parameter { name: "filter".into(), cause: cause.into() });
        }
        Ok(ResolvedQuery {
            model: cost_model,
            scope,
            query,
            filter,
            period: ReportPeriod::resolve(query, cost_model, now)?,
            now,
        })
    }
}
