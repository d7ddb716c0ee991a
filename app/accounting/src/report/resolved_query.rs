//! A query bound to a cost model, a caller's scope and the present time.

use slicebook_model::time::Timestamp;

use super::error::ReportError;
use super::filter::Filter;
use super::limits::SCAN_CONDITIONS_MAX;
use super::period::ReportPeriod;
use super::query::Query;
use crate::cost_model::CostModel;
use crate::history::NodeChoice;

/// What a caller may see.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scope {
    #[default]
    Everything,
    /// Only what passes this filter, after idle is shared.
    Confined(Filter),
}

/// A query with its dates worked out and its filter narrowed to the caller's scope.
pub struct ResolvedQuery<'a> {
    pub model: &'a CostModel,
    pub scope: &'a Scope,
    pub query: &'a Query,
    /// The query's filter and the scope's together.
    pub filter: Filter,
    pub period: ReportPeriod,
    pub now: Timestamp,
}

impl<'a> ResolvedQuery<'a> {
    pub fn new(
        model: &'a CostModel,
        scope: &'a Scope,
        query: &'a Query,
        now: Timestamp,
    ) -> Result<Self, ReportError> {
        let filter = match scope {
            Scope::Everything => query.filter.clone(),
            Scope::Confined(allowed) => Filter::All(vec![allowed.clone(), query.filter.clone()]),
        };
        if filter.conditions().len() > SCAN_CONDITIONS_MAX {
            return Err(ReportError::parameter(
                "filter",
                "it has too many conditions, beside those that confine you. \
                 Join some with `in (a, b)`.",
            ));
        }
        let period = ReportPeriod::resolve(query, model, now)?;
        Ok(ResolvedQuery { model, scope, query, filter, period, now })
    }

    /// The model with the rows of the query's period loaded, for [`ResolvedQuery::on`].
    pub fn load_rows(&self, nodes: &NodeChoice) -> Result<CostModel, ReportError> {
        Ok(self.model.with_rows(nodes, self.period.window)?)
    }

    /// The same query of the same data, of which another part is loaded.
    pub fn on<'b>(&self, model: &'b CostModel) -> ResolvedQuery<'b>
    where
        'a: 'b,
    {
        ResolvedQuery { model, filter: self.filter.clone(), period: self.period.clone(), ..*self }
    }
}
