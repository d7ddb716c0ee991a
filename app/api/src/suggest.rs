//! The values of a dimension to filter by, each with what it came to.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::dashboard::FigureFormat;
use slicebook_accounting::display::DisplayAmount;
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::text::Text;

const SUGGESTIONS_MAX: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestions {
    /// The dearest first.
    pub values: Vec<Suggestion>,
    /// How many more match.
    pub more: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestion {
    pub value: Text,
    pub amount: DisplayAmount,
}

/// For the first dimension of `group_by`: the values that contain `search`, in any letter case.
pub fn suggestions(
    resolved_query: &ResolvedQuery,
    request: &crate::request::SuggestionsRequest,
) -> Result<Suggestions, ReportError> {
    let missing = || ReportError::Parameter {
        name: "group_by".into(),
        cause: "name the dimension to suggest values of.".into(),
    };
    let groups = resolved_query
        .scan(resolved_query.query.group_by.get(..1).ok_or_else(missing)?)
        .run()?
        .groups;
    let search = slicebook_model::text::search_term(request.search.as_deref());
    let mut found: Vec<_> =
        groups.iter().map(|group| (group.values[0], group.series.total())).collect();
    found.retain(|(value, _)| search.is_empty() || value.to_lowercase().contains(&search));
    let options = slicebook_accounting::dashboard::DashboardOptions {
        metric: request.metric,
        ..Default::default()
    };
    let style =
        FigureFormat::of(resolved_query, options, found.iter().map(|&(_, figures)| figures).sum());
    let rank = |&(value, figures): &(_, _)| (Reverse(style.rank(figures)), value);
    let more = found.len().saturating_sub(SUGGESTIONS_MAX);
    if more > 0 {
        found.select_nth_unstable_by_key(SUGGESTIONS_MAX, rank);
        found.truncate(SUGGESTIONS_MAX);
    }
    found.sort_unstable_by_key(rank);
    let suggestion = |&(value, figures): &(&str, _)| Suggestion {
        value: value.into(),
        amount: style.amount(style.money.round(figures)),
    };
    Ok(Suggestions { values: found.iter().map(suggestion).collect(), more })
}
