//! Computes a month that is not closed: its charges, its adjustments and the change since the last.

use std::collections::BTreeMap;

use slicebook_model::text::Text;
use slicebook_model::time::Span;

use super::adjustments::{CARRIED_MONTHS_MAX, data_extent, has_same_teams, unsettled_changes};
use super::charges::{team_charges, team_charges_with_rows};
use super::month::month_name;
use crate::display::MoneyFormat;
use crate::note::DataProblem;
use crate::report::notes::nearly_covers;
use crate::report::scan::{CountedNodes, Scan};
use crate::report::{Filter, ReportError, ResolvedQuery};
use crate::settings::{GpuModelCharge, MonthlyCharges, RoundedCharge, TeamCharges};

type ChargesByTeam = BTreeMap<Text, TeamCharges>;

/// The period that a month is compared with.
struct PreviousPeriod {
    window: Span,
    accounts: Vec<TeamCharges>,
}

/// `earlier` are the closed months that lead up to it.
pub fn open_month(
    resolved: &ResolvedQuery,
    earlier: &[MonthlyCharges],
) -> Result<MonthlyCharges, ReportError> {
    let ResolvedQuery { model, period, .. } = resolved;
    let money = MoneyFormat::of(model.prices().currency());
    let mut teams: ChargesByTeam = team_charges_with_rows(resolved, &money)?
        .into_iter()
        .map(|account| (account.team.clone(), account))
        .collect();
    let mut remarks = completeness_remarks(resolved)?;
    add_adjustments(resolved, earlier, &mut teams, &mut remarks)?;
    let previous = previous_period(resolved, earlier, &money)?;
    if let Some(previous) = &previous {
        add_changes(&mut teams, &previous.accounts);
    }
    Ok(MonthlyCharges {
        name: month_name(period, period.window.start),
        query: resolved.query.to_string(),
        currency: model.prices().currency().into(),
        closed: None,
        remarks,
        compared_with: previous.map(|previous| period.describe(previous.window)),
        accounts: teams.into_values().collect(),
        accounting_version: MonthlyCharges::ACCOUNTING_VERSION,
        set_aside: Vec::new(),
        only_gpu_nodes: false,
        extent: data_extent(model, period.window),
    })
}

fn completeness_remarks(resolved: &ResolvedQuery) -> Result<Vec<String>, ReportError> {
    let ResolvedQuery { model, period, .. } = resolved;
    let has_uncounted_devices = model.cluster_flags().iter().any(|occurrence| {
        let is_uncounted = matches!(
            occurrence.problem,
            DataProblem::UnknownResource { .. }
                | DataProblem::SecondVendor { .. }
                | DataProblem::DroppedResources
        );
        is_uncounted && occurrence.span.overlap(period.window).is_some()
    });
    let everything = Scan { filter: &Filter::default(), share_idle: false, ..resolved.scan(&[]) };
    let clusters = everything.run()?.basis.clusters;
    let has_gaps = clusters
        .iter()
        .any(|it| !nearly_covers(&model.full_coverage()[it], period.expected_coverage));

    let mut remarks = Vec::new();
    if has_uncounted_devices {
        remarks.push("Some devices are not counted. The report's notes name them.".into());
    }
    if period.window.end > resolved.now {
        remarks.push("The month has not ended, so these figures will grow.".into());
    }
    if has_gaps {
        remarks.push(
            "Part of this month was not observed, so these figures may be incomplete.".into(),
        );
    }
    Ok(remarks)
}

fn team_mut<'a>(teams: &'a mut ChargesByTeam, team: &Text) -> &'a mut TeamCharges {
    teams
        .entry(team.clone())
        .or_insert_with(|| TeamCharges { team: team.clone(), ..TeamCharges::default() })
}

/// Carries the earlier months' unsettled changes, with a remark for each month where it cannot.
fn add_adjustments(
    resolved: &ResolvedQuery,
    earlier: &[MonthlyCharges],
    teams: &mut ChargesByTeam,
    remarks: &mut Vec<String>,
) -> Result<(), ReportError> {
    let model = resolved.model;
    for closed in &earlier[earlier.len().saturating_sub(CARRIED_MONTHS_MAX)..] {
        let reason = match unsettled_changes(model, closed, resolved.now)? {
            Some(changes) if changes.is_empty() || has_same_teams(closed, resolved.query) => {
                for (team, amount) in changes {
                    team_mut(teams, &team).adjustments.push((closed.name.clone(), amount));
                }
                continue;
            }
            Some(_) => "it was closed with other teams or another filter",
            None if closed.currency != model.prices().currency() => {
                "it was closed in another currency"
            }
            None => "some of its data or its prices are gone",
        };
        remarks.push(format!("Changes to {} are not carried here, since {reason}.", closed.name));
    }
    Ok(())
}

/// The month before as it was closed, if that was by the same query, and otherwise at today's
/// prices. `None` if the data does not cover it.
fn previous_period(
    resolved: &ResolvedQuery,
    earlier: &[MonthlyCharges],
    money: &MoneyFormat,
) -> Result<Option<PreviousPeriod>, ReportError> {
    let ResolvedQuery { model, period, .. } = resolved;
    let window = match model.observed_span() {
        Some(observed) if observed.end > period.window.start => {
            period.comparison_window(observed.end)
        }
        _ => return Ok(None),
    };
    if let Some(closed) = earlier.last()
        && closed.query == resolved.query.between(period.query_dates(window)).to_string()
        && closed.currency == model.prices().currency()
    {
        return Ok(Some(PreviousPeriod { window, accounts: closed.accounts.clone() }));
    }
    if !nearly_covers(&model.observed_periods(), window) {
        return Ok(None);
    }
    let accounts = team_charges(resolved, window, CountedNodes::All, money)?;
    Ok(Some(PreviousPeriod { window, accounts }))
}

fn add_changes(teams: &mut ChargesByTeam, previous: &[TeamCharges]) {
    let mut previous_by_team = BTreeMap::new();
    for account in previous {
        previous_by_team.insert(&account.team, account);
        // A team that has stopped still has its part in the change.
        if account.total() != RoundedCharge::default() {
            team_mut(teams, &account.team);
        }
    }
    let nothing = TeamCharges::default();
    for (team, account) in teams {
        let previous = previous_by_team.get(team).copied().unwrap_or(&nothing);
        account.change = Some(explain_change(account, previous));
    }
}

/// Splits a team's change in cost by its cause, in the stored order of [`TeamCharges::change`].
fn explain_change(current: &TeamCharges, previous: &TeamCharges) -> [i64; 5] {
    let by_model = current.models.iter().filter_map(|charge| price_effect(charge, previous));
    let due_to_price = by_model.sum::<f64>().round() as i64;
    let due_to_hours =
        current.allocated.minor_units - previous.allocated.minor_units - due_to_price;
    let due_to_idle = current.idle.minor_units - previous.idle.minor_units;
    let RoundedCharge { minor_units, unpriced_hours, .. } = previous.total();
    [minor_units, unpriced_hours, due_to_hours, due_to_price, due_to_idle]
}

/// The part of one GPU model's change in cost that its change in hours does not explain.
///
/// Hours are valued at the previous price of their own model, so that moving to more expensive
/// GPUs is no rise in price. A model that had no price then is valued at today's.
fn price_effect(current: &GpuModelCharge, previous_charges: &TeamCharges) -> Option<f64> {
    let previous = previous_charges.models.iter().find(|charge| charge.model == current.model)?;
    let priced = [previous, current].into_iter().find(|charge| charge.priced_hours > 0.0)?;
    let rate = priced.minor_units / priced.priced_hours;
    Some(current.minor_units - previous.minor_units - (current.hours - previous.hours) * rate)
}
