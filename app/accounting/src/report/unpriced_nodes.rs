//! Finds the nodes without GPUs that a report leaves out because they have no price.
//!
//! They have neither cost nor GPU-hours, so no scan meets them.

use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share};

use super::resolved_query::ResolvedQuery;
use super::row_keys::{RowKey, RowKeys};
use crate::ledger::NodePeriod;
use crate::note::DataProblem;

impl<'a> ResolvedQuery<'a> {
    /// Each problem with its subject: a node's type if there is no price, and else its name.
    pub(super) fn unpriced_nodes_without_gpus(&self) -> Vec<(&'a DataProblem, &'a Text)> {
        let window = self.period.window;
        let mut unpriced = self
            .model
            .node_periods_in(window)
            .filter(|(_, period, curve)| !period.has_gpus() && curve.has_unpriced())
            .peekable();
        let mut problems = Vec::new();
        if unpriced.peek().is_none() {
            return problems;
        }
        let Ok(keys) = self.filter_keys() else { return problems };
        for (index, period, curve) in unpriced {
            for (span, quote) in curve.origins_in(window) {
                if let Err(problem) = quote
                    && self.would_contribute(&keys, index, span)
                {
                    problems.push(with_subject(problem, period));
                }
            }
        }
        problems
    }

    /// Whether any CPU or RAM of the node period at `index` passes the filter in `span`.
    fn would_contribute(&self, keys: &RowKeys, index: usize, span: Span) -> bool {
        let period = &self.model.node_periods()[index];
        let mut categories = CostCategory::HOST.into_iter();
        categories.any(|category| {
            if !keys.may_pass(index, category) {
                return false;
            }
            let node_key = keys.node_periods[index] | keys.categories[category as usize];
            let passes = |key: RowKey| keys.passes(node_key | key);
            let idle_key = keys.idle_profiles[index] | keys.idle_key;
            let idle_passes = |reason: IdleReason| passes(idle_key | keys.reasons[reason as usize]);
            IdleReason::ALL.into_iter().any(idle_passes)
                || period.rows_in(span).any(|(row, _)| {
                    let allocation = self.model.allocation(row);
                    allocation.charged[category as usize] > Share::ZERO
                        && passes(keys.row(row, allocation))
                })
        })
    }
}

fn with_subject<'a>(
    problem: &'a DataProblem,
    period: &'a NodePeriod,
) -> (&'a DataProblem, &'a Text) {
    match problem {
        DataProblem::NoPrice { node_type } => (&DataProblem::NoPriceWithoutGpus, node_type),
        _ => (problem, &period.machine.node),
    }
}
