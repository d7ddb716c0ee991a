//! Suggests values of a dimension to filter by, each with its cost.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::dashboard::{DashboardOptions, FigureFormat};
use slicebook_accounting::display::DisplayAmount;
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::text::{Text, search_term};
use slicebook_model::units::CostFigures;

use crate::request::SuggestionsRequest;

const SUGGESTIONS_MAX: usize = 50;

/// The values that a filter menu offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestions {
    /// The most expensive first.
    pub values: Vec<Suggestion>,
    /// How many more match.
    pub more: usize,
}

/// One value, with what it cost in the period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestion {
    pub value: Text,
    pub amount: DisplayAmount,
}

/// For the first dimension of `group_by`: the values that contain `search`, in any letter case.
pub fn suggestions(
    resolved: &ResolvedQuery,
    request: &SuggestionsRequest,
) -> Result<Suggestions, ReportError> {
    let Some(dimension) = resolved.query.group_by.get(..1) else {
        return Err(ReportError::parameter("group_by", "name the dimension to suggest values of."));
    };
    let search = search_term(request.search.as_deref());
    let mut found: Vec<(&str, CostFigures)> = Vec::new();
    for group in resolved.scan(dimension).run()?.groups {
        let value = group.values[0];
        if search.is_empty() || value.to_lowercase().contains(&search) {
            found.push((value, group.series.total()));
        }
    }
    let options = DashboardOptions { metric: request.metric, ..DashboardOptions::default() };
    let total = found.iter().map(|&(_, figures)| figures).sum();
    let format = FigureFormat::of(resolved, options, total);

    let rank = |&(value, figures): &(_, _)| (Reverse(format.rank(figures)), value);
    let more = found.len().saturating_sub(SUGGESTIONS_MAX);
    if more > 0 {
        found.select_nth_unstable_by_key(SUGGESTIONS_MAX, rank);
        found.truncate(SUGGESTIONS_MAX);
    }
    found.sort_unstable_by_key(rank);
    let values = found.into_iter().map(|(value, figures)| Suggestion {
        value: value.into(),
        amount: format.amount(format.money.round(figures)),
    });
    Ok(Suggestions { values: values.collect(), more })
}
