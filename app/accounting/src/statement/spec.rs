//! Decides how a month's statements are computed: by which query, and who may see which of them.

use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use super::month::{calendar_month, month_error, month_name};
use crate::cost_model::CostModel;
use crate::report::{
    Bin, Dimension, Filter, Query, RangePreset, ReportError, ReportPeriod, Scope, owner_dimension,
};
use crate::settings::MonthlyCharges;

const CLOSED_WITH_OTHER_QUERY: &str = "This month was closed with other teams or another filter, \
                                       so these live figures are not what is charged.";
const PARTIAL_VIEW: &str = "These are live figures of what you may see, and not what a team is \
                            charged. Its statement can also have shared idle, adjustments and \
                            the prices at closing.";

/// How one request's statements are computed.
pub struct StatementSpec<'a> {
    /// Of one whole month. Its first dimension tells teams apart, and the others their rows.
    pub query: Query,
    /// The stored month, if it was closed with this query.
    pub closed: Option<&'a MonthlyCharges>,
    /// The closed months that lead up to it without a break, the latest last.
    pub earlier: &'a [MonthlyCharges],
    /// A caller whose scope is whole teams must see just what those are charged, to the cent. So
    /// then every team is computed, and `visible_teams` are picked out afterwards.
    pub compute_scope: &'a Scope,
    pub visible_teams: Option<Vec<Text>>,
    /// Why the figures are not what any team is charged, if they are not.
    pub not_charged_because: Option<&'static str>,
}

impl<'a> StatementSpec<'a> {
    pub fn new(
        model: &'a CostModel,
        scope: &'a Scope,
        asked: &Query,
        team: Option<&str>,
        now: Timestamp,
    ) -> Result<StatementSpec<'a>, ReportError> {
        let (period, month) = calendar_month(model, asked, now)?;
        let name = month_name(&period, month.start);
        let closed_months = &model.settings().closed_months;
        let (before, from_this_month) =
            closed_months.split_at(closed_months.partition_point(|closed| closed.name < name));
        let closed = from_this_month.first().filter(|closed| closed.name == name);

        // The query of this month's closing, or of the latest before it, is the default.
        let latest_closing = closed.or(before.last());
        let inherited = latest_closing.map(|month| month.query.parse::<Query>()).transpose()?;
        let inherited = inherited.filter(|query| may_see_charges(scope, asked, query));
        // A link to one team's statement shows what the team is charged by: its month's closing
        // or, if the link moves on each month, the latest closing until then.
        let follows_closing =
            team.is_some() && (closed.is_some() || asked.range == Some(RangePreset::LastMonth));
        let mut query = choose_query(asked, inherited.as_ref(), follows_closing);
        add_default_dimensions(&mut query.group_by, model);
        query.set("month", &name)?;

        let visible_closed = if inherited.is_some() { closed } else { None };
        let differs_from_closing = visible_closed.is_some() && inherited.as_ref() != Some(&query);
        if differs_from_closing && team.is_none() {
            return Err(month_error(
                "that month is closed, and so is its form. \
                 Leave out the filter, grouping, zone and shared idle.",
            ));
        }
        let sees_charges = may_see_charges(scope, asked, &query);
        let is_closing_hidden = latest_closing.is_some() && inherited.is_none();
        let not_charged_because = if differs_from_closing {
            Some(CLOSED_WITH_OTHER_QUERY)
        } else if !sees_charges || is_closing_hidden {
            Some(PARTIAL_VIEW)
        } else {
            None
        };
        Ok(StatementSpec {
            closed: if differs_from_closing { None } else { visible_closed },
            earlier: match not_charged_because {
                None => leading_up_to(month, before, &period),
                Some(_) => &[],
            },
            compute_scope: if sees_charges { &Scope::Everything } else { scope },
            visible_teams: teams_in_scope(scope, &query),
            not_charged_because,
            query,
        })
    }
}

/// The inherited query, unless the caller has asked for something of their own.
fn choose_query(asked: &Query, inherited: Option<&Query>, follows_closing: bool) -> Query {
    let mut query = Query {
        tz: asked.tz.clone(),
        filter: asked.filter.clone(),
        group_by: asked.group_by.clone(),
        share_idle: asked.share_idle,
        ..Query::default()
    };
    if let Some(inherited) = inherited {
        let has_same_teams = inherited.group_by.first() == query.group_by.first()
            && inherited.filter == query.filter;
        if query == Query::default() || (follows_closing && has_same_teams) {
            query = inherited.clone();
        } else if query.tz.is_none() {
            query.tz = inherited.tz.clone();
        }
    }
    query.tz = query.tz.filter(|tz| !tz.is_empty() && tz != "UTC");
    query
}

/// Teams are owners, or else namespaces. Their rows are by namespace and workload.
fn add_default_dimensions(group_by: &mut Vec<Dimension>, model: &CostModel) {
    if group_by.is_empty() {
        let has_owners = owner_dimension(model) != Dimension::Namespace;
        group_by.push(if has_owners { Dimension::Owner } else { Dimension::Namespace });
    }
    if group_by.len() == 1 {
        for dimension in [Dimension::Namespace, Dimension::Workload] {
            if dimension != group_by[0] {
                group_by.push(dimension);
            }
        }
    }
}

/// Whether a caller may see what teams are charged by `query`. A confined caller with a filter of
/// their own may not, since they could probe for other teams by how their last cent is rounded.
fn may_see_charges(scope: &Scope, asked: &Query, query: &Query) -> bool {
    *scope == Scope::Everything
        || (teams_in_scope(scope, query).is_some() && asked.filter == Filter::default())
}

/// The teams of `query` that a scope is confined to, if it consists of whole teams.
fn teams_in_scope(scope: &Scope, query: &Query) -> Option<Vec<Text>> {
    match scope {
        Scope::Everything => None,
        Scope::Confined(filter) => listed_values(filter, &query.group_by[0]),
    }
}

/// The values of a filter that does nothing but list values of one dimension.
fn listed_values(filter: &Filter, dimension: &Dimension) -> Option<Vec<Text>> {
    match filter {
        Filter::Condition(condition) if condition.dimension == *dimension && !condition.negated => {
            Some(condition.matcher.values()?.to_vec())
        }
        Filter::Any(parts) => {
            let mut values = Vec::new();
            for part in parts {
                values.extend(listed_values(part, dimension)?);
            }
            Some(values)
        }
        _ => None,
    }
}

/// The last of the closed months `before`, as far back as they precede `month` without a break.
fn leading_up_to<'a>(
    month: Span,
    before: &'a [MonthlyCharges],
    period: &ReportPeriod,
) -> &'a [MonthlyCharges] {
    let mut start = month.start;
    for (index, closed) in before.iter().enumerate().rev() {
        start = period.bin_at(Bin::Month, start - 1).start;
        if closed.name != month_name(period, start) {
            return &before[index + 1..];
        }
    }
    before
}
