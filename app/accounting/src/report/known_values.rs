//! Tells a filter that names what does not exist, which is mostly a slip.

use super::{Dimension, Filter, FilterCondition, Query, ResolvedQuery, Scope, ValueMatcher};
use crate::cost_model::CostModel;
use slicebook_model::text::{Text, closest_match};
use slicebook_model::time::Timestamp;

/// Beyond so many values, looking for a near one takes longer than it is worth.
const HINT_VALUES_MAX: usize = 10_000;

/// Each dimension's values in all the data, gathered when they are first needed.
pub struct KnownValues<'a> {
    cost_model: &'a CostModel,
    now: Timestamp,
    /// `None` where there are too many to list.
    values: Vec<(Dimension, Option<foldhash::HashSet<Text>>)>,
}

impl<'a> KnownValues<'a> {
    pub fn new(cost_model: &'a CostModel, now: Timestamp) -> KnownValues<'a> {
        KnownValues { cost_model, now, values: Vec::new() }
    }

    fn of(&mut self, dimension: &Dimension) -> Option<&foldhash::HashSet<Text>> {
        let gather = || {
            let query = Query::default();
            let resolved_query =
                ResolvedQuery::new(self.cost_model, &Scope::Everything, &query, self.now).ok()?;
            let groups = resolved_query.scan(std::slice::from_ref(dimension)).run().ok()?.groups;
            Some(groups.iter().map(|group| group.values[0].into()).collect())
        };
        if self.values.iter().all(|(known, _)| known != dimension) {
            let values = gather();
            self.values.push((dimension.clone(), values));
        }
        self.values.iter().find(|(known, _)| known == dimension)?.1.as_ref()
    }

    /// A sentence on the first value or pattern of a filter that nothing has. Before there is any data it says nothing.
    pub fn unmatched_warning(&mut self, filter: &Filter) -> Option<String> {
        self.cost_model.observed_span()?;
        filter.conditions().into_iter().flat_map(one_by_one).find_map(|test| {
            let known = self.of(&test.dimension)?;
            let typed = test.matcher.values().and_then(<[Text]>::first);
            let passes = test.compile();
            if typed.is_some_and(|typed| known.contains(typed))
                || known.iter().any(|value| passes(value))
            {
                return None;
            }
            let near = typed.filter(|_| known.len() <= HINT_VALUES_MAX);
            let near = near.and_then(|typed| closest_match(typed, known.iter().map(Text::as_str)));
            let hint = near.map(|value| format!(" Did you mean {value}?")).unwrap_or_default();
            Some(format!("Nothing so far matches “{test}”.{hint}"))
        })
    }
}

/// A test for each value that it names, without any negation.
fn one_by_one(test: &FilterCondition) -> Vec<FilterCondition> {
    let matchers = match &test.matcher {
        ValueMatcher::OneOf(values) => {
            values.iter().map(|value| ValueMatcher::OneOf(vec![value.clone()])).collect()
        }
        pattern => vec![pattern.clone()],
    };
    matchers
        .into_iter()
        .map(|matcher| FilterCondition {
            dimension: test.dimension.clone(),
            negated: false,
            matcher,
        })
        .collect()
}
