//! Suggests values of a dimension to filter by, each with its cost.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::dashboard::{DashboardOptions, FigureFormat};
use slicebook_accounting::display::DisplayAmount;
use slicebook_accounting::report::scan::Scan;
use slicebook_accounting::report::{
    Dimension, Filter, FilterCondition, ReportError, ResolvedQuery, SCAN_CONDITIONS_MAX,
    ValueMatcher,
};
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
    let filter = narrowed(&resolved.filter, &dimension[0], &search);
    let groups = Scan { filter: &filter, ..resolved.scan(dimension) }.run()?.groups;
    for group in &groups {
        let value = group.values[0].as_str();
        if value.contains(&search) || value.to_lowercase().contains(&search) {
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

/// There can be millions of pods, so the scan itself leaves out those that do not match. Kubernetes
/// allows only lower case in their names.
fn narrowed(filter: &Filter, dimension: &Dimension, search: &str) -> Filter {
    let has_room = filter.conditions().len() < SCAN_CONDITIONS_MAX;
    if *dimension != Dimension::Pod || search.is_empty() || !has_room {
        return filter.clone();
    }
    let condition = FilterCondition {
        dimension: Dimension::Pod,
        negated: false,
        matcher: ValueMatcher::containing(search),
    };
    Filter::all([filter.clone(), Filter::Condition(condition)])
}
