//! Draws a month from the ledger, in whole coins.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::spec::month_name;
use crate::cost_model::CostModel;
use crate::display::{MoneyFormat, RoundedFigures, idle_reason_text};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::report::notes::nearly_covers;
use crate::report::scan::Scan;
use crate::report::{Dimension, IDLE, Query, ReportError, ResolvedQuery, Scope};
use crate::settings::{DataExtent, GpuModelCharge, MonthlyCharges, RoundedCharge, TeamCharges};
use foldhash::HashSet;
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::CostFigures;

const ROWS_MAX: usize = 200;
/// Changes to months that were closed longer ago than this are shown there, and no longer carried.
pub(super) const CARRIED_MONTHS_MAX: usize = 12;

/// Each team's account without rows, beside what it held and what was idle, as they were rounded.
type Totals = BTreeMap<Text, (TeamCharges, [RoundedFigures; 2])>;

/// What a team held and what was idle, and the former by GPU model.
type Exact<'a> = ([CostFigures; 2], BTreeMap<&'a str, CostFigures>);

pub fn totals(
    resolved_query: &ResolvedQuery,
    window: Span,
    money: &MoneyFormat,
) -> Result<Totals, ReportError> {
    let dimensions =
        [resolved_query.query.group_by[0].clone(), Dimension::GpuModel, Dimension::IdleReason];
    let mut teams: BTreeMap<&str, Exact> = BTreeMap::new();
    for group in (Scan { window, ..resolved_query.scan(&dimensions) }).run()?.groups {
        let (sides, models) = teams.entry(group.values[0]).or_default();
        sides[usize::from(group.idle_reason().is_some())] += group.series.total();
        if group.idle_reason().is_none() {
            *models.entry(group.values[1]).or_default() += group.series.total();
        }
    }
    let exact: Vec<CostFigures> =
        teams.values().map(|(sides, _)| sides.iter().copied().sum()).collect();
    let rounded = money.split(money.round(exact.iter().copied().sum()), &exact);
    let account = |((team, (sides, models)), whole): ((&str, Exact), RoundedFigures)| {
        let sides = money.split(whole, &sides);
        let model = |(model, figures): (&str, CostFigures)| {
            let [hours, priced_hours] =
                [figures.gpu_time, figures.gpu_time - figures.unpriced_time]
                    .map(|time| time as f64 / CostFigures::GPU_HOUR as f64);
            GpuModelCharge {
                model: model.into(),
                hours,
                priced_hours,
                minor_units: money.exact_minor_units(figures),
            }
        };
        let models = models.into_iter().map(model).collect();
        let account = TeamCharges {
            team: team.into(),
            allocated: sides[0].to_sum(),
            idle: sides[1].to_sum(),
            models,
            ..TeamCharges::default()
        };
        (team.into(), (account, [sides[0], sides[1]]))
    };
    Ok(teams.into_iter().zip(rounded).map(account).collect())
}

fn add_rows(
    resolved_query: &ResolvedQuery,
    totals: &mut Totals,
    money: &MoneyFormat,
) -> Result<(), ReportError> {
    let dimensions: Vec<Dimension> =
        resolved_query.query.group_by.iter().cloned().chain([Dimension::IdleReason]).collect();
    let groups = resolved_query.scan(&dimensions).run()?.groups;
    let mut held: BTreeMap<&str, Vec<(CostFigures, &[&str])>> = BTreeMap::new();
    let mut idle: BTreeMap<&str, BTreeMap<String, CostFigures>> = BTreeMap::new();
    for group in &groups {
        let team = group.values[0];
        let figures = group.series.total();
        let title = match group.idle_reason() {
            None => {
                held.entry(team)
                    .or_default()
                    .push((figures, &group.values[1..dimensions.len() - 1]));
                continue;
            }
            Some(_)
                if resolved_query.query.share_idle
                    && team != IDLE
                    && dimensions[0].describes_pods() =>
            {
                "Share of idle GPUs".into()
            }
            Some(reason) => format!("Idle: {}", idle_reason_text(reason).0.to_lowercase()),
        };
        *idle.entry(team).or_default().entry(title).or_default() += figures;
    }
    for (team, (account, [whole_held, whole_idle])) in totals {
        let mut rows = held.remove(team.as_str()).unwrap_or_default();
        rows.sort_unstable_by_key(|&(figures, values)| {
            (Reverse((figures.cost, figures.gpu_time)), values)
        });
        let further = rows.split_off(if rows.len() > ROWS_MAX + 1 { ROWS_MAX } else { rows.len() });
        let own = rows.iter().map(|&(figures, values)| {
            ((values.iter().map(|&value| value.into()).collect(), None), figures)
        });
        let rest = (!further.is_empty()).then(|| {
            (
                (Vec::new(), Some(counted(further.len(), "further row"))),
                further.iter().map(|row| row.0).sum(),
            )
        });
        let idle = idle
            .remove(team.as_str())
            .into_iter()
            .flatten()
            .map(|(title, figures)| ((Vec::new(), Some(title)), figures));
        for (whole, side) in
            [(*whole_held, own.chain(rest).collect::<Vec<_>>()), (*whole_idle, idle.collect())]
        {
            let (names, parts): (Vec<_>, Vec<_>) = side.into_iter().unzip();
            account.rows.extend(
                names
                    .into_iter()
                    .zip(money.split(whole, &parts))
                    .map(|((values, title), part)| (values, title, part.to_sum())),
            );
        }
    }
    Ok(())
}

/// Hours are valued at the earlier price of their own model, so that moving to dearer cards is no rise in price.
/// A model that had no price then is valued at today's.
fn change(now: &TeamCharges, before: &TeamCharges) -> [i64; 5] {
    let of_price = |new: &GpuModelCharge| {
        let old = before.models.iter().find(|old| old.model == new.model)?;
        let rate = [old, new]
            .into_iter()
            .find(|each| each.priced_hours > 0.0)
            .map(|each| each.minor_units / each.priced_hours)?;
        Some(new.minor_units - old.minor_units - (new.hours - old.hours) * rate)
    };
    let price = now.models.iter().filter_map(of_price).sum::<f64>().round() as i64;
    let then = before.total();
    [
        then.minor_units,
        then.unpriced_hours,
        now.allocated.minor_units - before.allocated.minor_units - price,
        price,
        now.idle.minor_units - before.idle.minor_units,
    ]
}

pub(super) fn extent(cost_model: &CostModel, window: Span) -> DataExtent {
    let facts = cost_model.facts();
    let mut clusters: BTreeMap<&Text, Vec<Span>> = BTreeMap::new();
    for (cluster, _, covered) in facts.coverage() {
        clusters.entry(cluster).or_default().extend(covered.overlap(window));
    }
    let present =
        facts.nodes.iter().filter(|seen| facts.observed_span(seen).overlap(window).is_some());
    let nodes: HashSet<_> =
        present.map(|seen| (facts.cluster(seen.origin), &seen.object.meta.name)).collect();
    let observed = clusters.into_values().flat_map(Span::union);
    DataExtent { observed_seconds: observed.map(|span| span.seconds()).sum(), nodes: nodes.len() }
}

/// By how much each team's charge for a closed month would differ today.
/// `None` if that is unknown: hours that have lost their price or their data must not be refunded.
pub fn changes_since_closing(
    cost_model: &CostModel,
    closed: &MonthlyCharges,
    now: Timestamp,
) -> Result<Option<BTreeMap<Text, i64>>, ReportError> {
    let query = closed.query.parse()?;
    let resolved_query = ResolvedQuery::new(cost_model, &Scope::Everything, &query, now)?;
    let today =
        totals(&resolved_query, resolved_query.period.window, &MoneyFormat::of(&closed.currency))?;
    let signed = today
        .values()
        .map(|(account, _)| (account, 1))
        .chain(closed.accounts.iter().map(|account| (account, -1)));
    let mut changes = BTreeMap::new();
    let mut newly_unpriced = 0;
    for (account, sign) in signed {
        *changes.entry(account.team.clone()).or_default() += sign * account.total().minor_units;
        newly_unpriced += sign * account.total().unpriced_hours;
    }
    for (team, coins) in &closed.set_aside {
        *changes.entry(team.clone()).or_default() -= coins;
    }
    changes.retain(|_, coins| *coins != 0);
    let left = extent(cost_model, resolved_query.period.window);
    let then = closed.extent;
    let has_its_data = !today.is_empty()
        && left.observed_seconds >= then.observed_seconds
        && left.nodes >= then.nodes;
    let is_known =
        closed.currency == cost_model.prices().currency() && newly_unpriced <= 0 && has_its_data;
    Ok((is_known && !closed.has_older_accounting_version()).then_some(changes))
}

/// What has changed in a closed month, less what later ones have settled of it.
pub fn unsettled_changes(
    cost_model: &CostModel,
    closed: &MonthlyCharges,
    now: Timestamp,
) -> Result<Option<BTreeMap<Text, i64>>, ReportError> {
    Ok(changes_since_closing(cost_model, closed, now)?
        .map(|changes| less_settled(cost_model, closed, changes)))
}

pub(super) fn less_settled(
    cost_model: &CostModel,
    closed: &MonthlyCharges,
    mut open: BTreeMap<Text, i64>,
) -> BTreeMap<Text, i64> {
    for account in cost_model.settings().closed_months.iter().flat_map(|later| &later.accounts) {
        let settled = account.adjustments.iter().filter(|(month, _)| *month == closed.name);
        for (_, coins) in settled {
            *open.entry(account.team.clone()).or_default() -= coins;
        }
    }
    open.retain(|_, coins| *coins != 0);
    open
}

/// Whether a closed month's teams are those of a query.
pub fn has_same_teams(closed: &MonthlyCharges, query: &Query) -> bool {
    closed.query.parse().is_ok_and(|form: Query| {
        (form.group_by.first(), &form.filter) == (query.group_by.first(), &query.filter)
    })
}

/// Adds the adjustments, and says of which months they cannot be carried.
fn carry(
    resolved_query: &ResolvedQuery,
    earlier: &[MonthlyCharges],
    totals: &mut Totals,
) -> Result<Vec<String>, ReportError> {
    let mut remarks = Vec::new();
    for closed in &earlier[earlier.len().saturating_sub(CARRIED_MONTHS_MAX)..] {
        let why = match unsettled_changes(resolved_query.model, closed, resolved_query.now)? {
            Some(open) if open.is_empty() || has_same_teams(closed, resolved_query.query) => {
                for (team, coins) in open {
                    account_of(totals, &team).adjustments.push((closed.name.clone(), coins));
                }
                continue;
            }
            Some(_) => "it was closed with other teams or another filter",
            None if closed.currency != resolved_query.model.prices().currency() => {
                "it was closed in another currency"
            }
            None => "some of its data or its prices are gone",
        };
        remarks.push(format!("Changes to {} are not carried here, since {why}.", closed.name));
    }
    Ok(remarks)
}

fn account_of<'a>(totals: &'a mut Totals, team: &Text) -> &'a mut TeamCharges {
    &mut totals
        .entry(team.clone())
        .or_insert_with(|| {
            (TeamCharges { team: team.clone(), ..TeamCharges::default() }, Default::default())
        })
        .0
}

/// The period to compare with and its accounts: as they were closed, if they were drawn alike.
fn before(
    resolved_query: &ResolvedQuery,
    earlier: &[MonthlyCharges],
    money: &MoneyFormat,
) -> Result<Option<(Span, Vec<TeamCharges>)>, ReportError> {
    let cost_model = resolved_query.model;
    let period = &resolved_query.period;
    let Some(covered) =
        cost_model.observed_span().filter(|covered| covered.end > period.window.start)
    else {
        return Ok(None);
    };
    let base = period.comparison_window(covered.end);
    let alike = resolved_query.query.between(period.query_dates(base)).to_string();
    if let Some(closed) = earlier
        .last()
        .filter(|closed| closed.query == alike && closed.currency == cost_model.prices().currency())
    {
        return Ok(Some((base, closed.accounts.clone())));
    }
    if !nearly_covers(&cost_model.observed_periods(), base) {
        return Ok(None);
    }
    Ok(Some((
        base,
        totals(resolved_query, base, money)?.into_values().map(|(account, _)| account).collect(),
    )))
}

pub fn month(
    resolved_query: &ResolvedQuery,
    earlier: &[MonthlyCharges],
) -> Result<MonthlyCharges, ReportError> {
    let cost_model = resolved_query.model;
    let period = &resolved_query.period;
    let money = MoneyFormat::of(cost_model.prices().currency());
    let mut totals = totals(resolved_query, period.window, &money)?;
    add_rows(resolved_query, &mut totals, &money)?;
    let held_back = carry(resolved_query, earlier, &mut totals)?;
    let before = before(resolved_query, earlier, &money)?;
    if let Some((_, accounts)) = &before {
        // A team that has stopped still has its part in the change.
        accounts
            .iter()
            .filter(|old| old.total() != RoundedCharge::default())
            .for_each(|old| _ = account_of(&mut totals, &old.team));
        let old: BTreeMap<&Text, &TeamCharges> =
            accounts.iter().map(|old| (&old.team, old)).collect();
        for (team, (account, _)) in &mut totals {
            account.change =
                Some(change(account, old.get(team).unwrap_or(&&TeamCharges::default())));
        }
    }
    let has_gaps = cost_model.node_periods_in(period.window).any(|(_, node_period, _)| {
        !nearly_covers(
            &cost_model.ledger.coverage[&node_period.machine.cluster],
            period.expected_coverage,
        )
    });
    let is_uncounted = |flag: &ProblemOccurrence| {
        matches!(
            flag.problem,
            DataProblem::UnknownResource { .. }
                | DataProblem::SecondVendor { .. }
                | DataProblem::DroppedResources
        ) && flag.span.overlap(period.window).is_some()
    };
    let remarks = [
        (
            cost_model.ledger.problems.iter().any(is_uncounted),
            "Some devices are not counted. The report's notes name them.",
        ),
        (
            period.window.end > resolved_query.now,
            "The month has not ended, so these figures will grow.",
        ),
        (has_gaps, "Part of this month was not observed, so these figures may be incomplete."),
    ];
    Ok(MonthlyCharges {
        name: month_name(period, period.window.start),
        query: resolved_query.query.to_string(),
        currency: cost_model.prices().currency().into(),
        closed: None,
        remarks: remarks
            .into_iter()
            .filter(|remark| remark.0)
            .map(|remark| remark.1.into())
            .chain(held_back)
            .collect(),
        compared_with: before.map(|(base, _)| period.describe(base)),
        accounts: totals.into_values().map(|(account, _)| account).collect(),
        accounting_version: MonthlyCharges::ACCOUNTING_VERSION,
        set_aside: Vec::new(),
        extent: extent(cost_model, period.window),
    })
}
