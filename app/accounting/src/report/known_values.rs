//! Warns of a filter that names a value which nothing has, since that is usually a typo.

use foldhash::{HashMap, HashSet};
use slicebook_model::text::{Text, closest_match};
use slicebook_model::time::Timestamp;

use super::dimension::Dimension;
use super::filter::{Filter, FilterCondition, ValueMatcher};
use super::query::Query;
use super::resolved_query::{ResolvedQuery, Scope};
use crate::cost_model::CostModel;

/// Beyond this many values, looking for a similar one takes longer than it is worth.
const HINT_VALUES_MAX: usize = 10_000;

/// Each dimension's values in all the data, gathered when they are first needed.
pub struct KnownValues<'a> {
    model: &'a CostModel,
    now: Timestamp,
    /// `None` where there are too many to list.
    values: HashMap<Dimension, Option<HashSet<Text>>>,
}

impl<'a> KnownValues<'a> {
    pub fn new(model: &'a CostModel, now: Timestamp) -> KnownValues<'a> {
        KnownValues { model, now, values: HashMap::default() }
    }

    /// A sentence on the filter's first value or pattern that matches nothing.
    /// `None` as well before there is any data.
    pub fn unmatched_warning(&mut self, filter: &Filter) -> Option<String> {
        self.model.observed_span()?;
        let mut conditions = filter.conditions().into_iter().flat_map(single_conditions);
        conditions.find_map(|condition| self.warning(&condition))
    }

    fn warning(&mut self, condition: &FilterCondition) -> Option<String> {
        let known = self
            .values
            .entry(condition.dimension.clone())
            .or_insert_with(|| all_values(self.model, &condition.dimension, self.now))
            .as_ref()?;
        let typed = condition.matcher.values().and_then(<[Text]>::first);
        let passes = condition.compile();
        if typed.is_some_and(|typed| known.contains(typed)) || known.iter().any(|it| passes(it)) {
            return None;
        }
        let mut warning = format!("Nothing so far matches “{condition}”.");
        if let Some(typed) = typed
            && known.len() <= HINT_VALUES_MAX
            && let Some(similar) = closest_match(typed, known.iter().map(Text::as_str))
        {
            warning += &format!(" Did you mean {similar}?");
        }
        Some(warning)
    }
}

fn all_values(model: &CostModel, dimension: &Dimension, now: Timestamp) -> Option<HashSet<Text>> {
    let query = Query::default();
    let resolved = ResolvedQuery::new(model, &Scope::Everything, &query, now).ok()?;
    let groups = resolved.scan(std::slice::from_ref(dimension)).run().ok()?.groups;
    Some(groups.iter().map(|group| group.values[0].clone()).collect())
}

/// A condition for each value or pattern that this one names, without any negation.
fn single_conditions(condition: &FilterCondition) -> Vec<FilterCondition> {
    let matchers = match &condition.matcher {
        ValueMatcher::OneOf(values) => {
            values.iter().map(|value| ValueMatcher::OneOf(vec![value.clone()])).collect()
        }
        pattern @ ValueMatcher::Like(_) => vec![pattern.clone()],
    };
    let dimension = &condition.dimension;
    matchers
        .into_iter()
        .map(|matcher| FilterCondition { dimension: dimension.clone(), negated: false, matcher })
        .collect()
}
