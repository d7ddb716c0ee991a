//! Which month a query means, and how its statements are drawn.

use super::refusal;
use crate::cost_model::CostModel;
use crate::report::owner_dimension;
use crate::report::{
    Bin, Dimension, Filter, FilterCondition, Query, RangePreset, ReportError, ReportPeriod, Scope,
    ValueMatcher,
};
use crate::settings::MonthlyCharges;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

pub struct StatementSpec<'a> {
    /// Of one whole month. Its first dimension tells teams apart, and the others their rows.
    pub query: Query,
    pub closed: Option<&'a MonthlyCharges>,
    /// The closed months that lead up to it without a break, the latest last.
    pub earlier: &'a [MonthlyCharges],
    /// A scope of whole teams sees just what they are charged, to the cent. So everything is drawn, and they are picked out.
    pub drawn_in: &'a Scope,
    pub teams: Option<Vec<Text>>,
    /// Why its figures are not what any team is charged, if they are not.
    pub unlike_the_charge: Option<&'static str>,
}

const CLOSED_OTHERWISE: &str = "This month was closed with other teams or another filter, so these live figures are not what is charged.";
const ONLY_A_PART: &str = "These are live figures of what you may see, and not what a team is charged. Its statement can also have shared idle, adjustments and the prices at closing.";

pub fn month_name(period: &ReportPeriod, time: Timestamp) -> Text {
    period.zone.format(time, "%Y-%m").into()
}

/// Without dates it is last month or, if that has no data, the latest that has.
pub fn calendar_month(
    cost_model: &CostModel,
    query: &Query,
    now: Timestamp,
) -> Result<(ReportPeriod, Span), ReportError> {
    if cost_model.is_snapshot() {
        return Err(refusal("a run rate has no months. Statements need history."));
    }
    let has_dates = query.from.is_some() || query.to.is_some() || query.range.is_some();
    let period = ReportPeriod::resolve(
        &if has_dates { query.clone() } else { query.over(RangePreset::LastMonth) },
        cost_model,
        now,
    )?;
    let latest = cost_model
        .observed_span()
        .filter(|covered| !has_dates && covered.overlap(period.window).is_none());
    let month =
        period.bin_at(Bin::Month, latest.map_or(period.window.start, |covered| covered.end - 1));
    if has_dates && month != period.window && query.range != Some(RangePreset::MonthToDate) {
        return Err(refusal("a statement is for one calendar month, such as month=2026-11."));
    }
    Ok((period, month))
}

fn whole_teams(filter: &Filter, by: &Dimension) -> Option<Vec<Text>> {
    match filter {
        Filter::Condition(FilterCondition {
            dimension,
            negated: false,
            matcher: ValueMatcher::OneOf(teams),
        }) if dimension == by => Some(teams.clone()),
        Filter::Any(parts) => Some(
            parts.iter().map(|part| whole_teams(part, by)).collect::<Option<Vec<_>>>()?.concat(),
        ),
        _ => None,
    }
}

impl<'a> StatementSpec<'a> {
    pub fn of(
        cost_model: &'a CostModel,
        scope: &'a Scope,
        asked: &Query,
        team: Option<&str>,
        now: Timestamp,
    ) -> Result<StatementSpec<'a>, ReportError> {
        let teams = |query: &Query| match scope {
            Scope::Everything => None,
            Scope::Confined(filter) => whole_teams(filter, &query.group_by[0]),
        };
        // With a filter of their own they could probe for others by how their last cent is rounded.
        let may_see = |query: &Query| {
            *scope == Scope::Everything
                || (teams(query).is_some() && asked.filter == Filter::default())
        };
        let (period, month) = calendar_month(cost_model, asked, now)?;
        let name = month_name(&period, month.start);
        let all = &cost_model.settings().closed_months[..];
        let (before, rest) = all.split_at(all.partition_point(|closed| closed.name < name));
        let closed = rest.first().filter(|closed| closed.name == name);

        // Whoever says nothing of the form gets that of this month's closing, or of the latest before it.
        let own = Query {
            tz: asked.tz.clone(),
            filter: asked.filter.clone(),
            group_by: asked.group_by.clone(),
            share_idle: asked.share_idle,
            ..Query::default()
        };
        let latest = closed.or(before.last());
        let inherited =
            latest.map(|month| month.query.parse::<Query>()).transpose()?.filter(may_see);
        // A link to one team's statement takes the rows, zone and idle that the team is charged by: those of its month
        // once that is closed and, if the link moves on each month, of the latest closing until then.
        let is_of_a_closed_team = |form: &Query| {
            (closed.is_some() || asked.range == Some(RangePreset::LastMonth))
                && team.is_some()
                && (form.group_by.first(), &form.filter) == (own.group_by.first(), &own.filter)
        };
        let mut query = inherited
            .clone()
            .filter(|form| own == Query::default() || is_of_a_closed_team(form))
            .unwrap_or(own);
        query.tz = query
            .tz
            .or(inherited.as_ref().and_then(|form| form.tz.clone()))
            .filter(|tz| !tz.is_empty() && tz != "UTC");
        if query.group_by.is_empty() {
            let has_owners = owner_dimension(cost_model) != Dimension::Namespace;
            query.group_by.push(if has_owners { Dimension::Owner } else { Dimension::Namespace });
        }
        if query.group_by.len() == 1 {
            let rows = [Dimension::Namespace, Dimension::Workload]
                .into_iter()
                .filter(|row| *row != query.group_by[0]);
            query.group_by.extend(rows.collect::<Vec<_>>());
        }
        query.set("month", &name)?;
        let closed = closed.filter(|_| inherited.is_some());
        let is_closed_otherwise = closed.is_some() && inherited.as_ref() != Some(&query);
        if is_closed_otherwise && team.is_none() {
            return Err(refusal(
                "that month is closed, and so is its form. Leave out the filter, grouping, zone and shared idle.",
            ));
        }
        // Whoever is charged by a closing that they may not see gets other figures here.
        let is_a_part = !may_see(&query) || (inherited.is_none() && latest.is_some());
        let unlike_the_charge = if is_closed_otherwise {
            Some(CLOSED_OTHERWISE)
        } else {
            is_a_part.then_some(ONLY_A_PART)
        };
        let is_unbroken = |&(back, earlier): &(usize, &MonthlyCharges)| {
            let start =
                (0..=back).fold(month.start, |start, _| period.bin_at(Bin::Month, start - 1).start);
            earlier.name == month_name(&period, start)
        };
        let leading = before.iter().rev().enumerate().take_while(is_unbroken).count();
        let earlier =
            &before[before.len() - if unlike_the_charge.is_none() { leading } else { 0 }..];
        Ok(StatementSpec {
            closed: closed.filter(|_| !is_closed_otherwise),
            unlike_the_charge,
            earlier,
            drawn_in: if may_see(&query) { &Scope::Everything } else { scope },
            teams: teams(&query),
            query,
        })
    }
}
