//! Computes each team's charges for a period from the ledger, in whole minor units.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use slicebook_model::text::{Text, counted};
use slicebook_model::time::Span;
use slicebook_model::units::CostFigures;

use crate::display::{MoneyFormat, RoundedFigures, idle_reason_text};
use crate::report::scan::{CountedNodes, Scan};
use crate::report::{Dimension, IDLE, ReportError, ResolvedQuery};
use crate::settings::{GpuModelCharge, TeamCharges};

/// The most rows that a statement lists singly.
const ROWS_MAX: usize = 200;

/// One team's charges, beside the rounded totals that its rows must add up to.
struct TeamTotals {
    charges: TeamCharges,
    allocated: RoundedFigures,
    idle: RoundedFigures,
}

#[derive(Default)]
struct ExactTotals<'a> {
    allocated: CostFigures,
    idle: CostFigures,
    allocated_by_model: BTreeMap<&'a str, CostFigures>,
}

impl ExactTotals<'_> {
    fn total(&self) -> CostFigures {
        [self.allocated, self.idle].into_iter().sum()
    }
}

/// One team's rows before they are rounded.
#[derive(Default)]
struct ExactRows<'a> {
    /// Each with its values of the dimensions after the team's.
    allocated: Vec<(&'a [Text], CostFigures)>,
    idle_by_title: BTreeMap<String, CostFigures>,
}

/// Each team's charges in `window` without their rows, in order of name.
pub fn team_charges(
    resolved: &ResolvedQuery,
    window: Span,
    nodes: CountedNodes,
    money: &MoneyFormat,
) -> Result<Vec<TeamCharges>, ReportError> {
    Ok(team_totals(resolved, window, nodes, money)?.into_iter().map(|team| team.charges).collect())
}

/// Each team's charges in the query's period with their rows, in order of name.
pub fn team_charges_with_rows(
    resolved: &ResolvedQuery,
    money: &MoneyFormat,
) -> Result<Vec<TeamCharges>, ReportError> {
    let teams = team_totals(resolved, resolved.period.window, CountedNodes::All, money)?;
    let query = resolved.query;
    let mut dimensions = query.group_by.clone();
    dimensions.push(Dimension::IdleReason);
    let groups = resolved.scan(&dimensions).run()?.groups;

    let shares_idle = query.share_idle && query.group_by[0].describes_pods();
    let mut rows_by_team: BTreeMap<&str, ExactRows> = BTreeMap::new();
    for group in &groups {
        let team = group.values[0].as_str();
        let rows = rows_by_team.entry(team).or_default();
        let figures = group.series.total();
        let Some(reason) = group.idle_reason() else {
            rows.allocated.push((&group.values[1..query.group_by.len()], figures));
            continue;
        };
        let title = if shares_idle && team != IDLE {
            "Share of idle GPUs".into()
        } else {
            let (reason_title, _) = idle_reason_text(reason);
            format!("Idle: {}", reason_title.to_lowercase())
        };
        *rows.idle_by_title.entry(title).or_default() += figures;
    }

    let mut all_charges = Vec::new();
    for mut team in teams {
        let rows = rows_by_team.remove(team.charges.team.as_str()).unwrap_or_default();
        team.add_allocated_rows(rows.allocated, money);
        team.add_idle_rows(rows.idle_by_title, money);
        all_charges.push(team.charges);
    }
    Ok(all_charges)
}

fn team_totals(
    resolved: &ResolvedQuery,
    window: Span,
    nodes: CountedNodes,
    money: &MoneyFormat,
) -> Result<Vec<TeamTotals>, ReportError> {
    let team_dimension = resolved.query.group_by[0].clone();
    let dimensions = [team_dimension, Dimension::GpuModel, Dimension::IdleReason];
    let scan = Scan { window, nodes, ..resolved.scan(&dimensions) };
    let mut teams: BTreeMap<&str, ExactTotals> = BTreeMap::new();
    let groups = scan.run()?.groups;
    for group in &groups {
        let team = teams.entry(&group.values[0]).or_default();
        let figures = group.series.total();
        if group.idle_reason().is_some() {
            team.idle += figures;
        } else {
            team.allocated += figures;
            *team.allocated_by_model.entry(&group.values[1]).or_default() += figures;
        }
    }

    let exact: Vec<CostFigures> = teams.values().map(ExactTotals::total).collect();
    let rounded = money.split(money.round(exact.iter().copied().sum()), &exact);
    let mut totals = Vec::new();
    for ((name, team), total) in teams.into_iter().zip(rounded) {
        let [allocated, idle] = money.split_in_two(total, [team.allocated, team.idle]);
        let by_model = team.allocated_by_model.into_iter();
        let charges = TeamCharges {
            team: name.into(),
            allocated: allocated.to_charge(),
            idle: idle.to_charge(),
            models: by_model.map(|(model, figures)| model_charge(model, figures, money)).collect(),
            ..TeamCharges::default()
        };
        totals.push(TeamTotals { charges, allocated, idle });
    }
    Ok(totals)
}

fn model_charge(model: &str, figures: CostFigures, money: &MoneyFormat) -> GpuModelCharge {
    let hour = CostFigures::GPU_HOUR as f64;
    GpuModelCharge {
        model: model.into(),
        hours: figures.gpu_time as f64 / hour,
        priced_hours: (figures.gpu_time - figures.unpriced_time) as f64 / hour,
        minor_units: money.exact_minor_units(figures),
    }
}

impl TeamTotals {
    /// The most expensive first, and one row for all beyond the limit.
    fn add_allocated_rows(&mut self, mut rows: Vec<(&[Text], CostFigures)>, money: &MoneyFormat) {
        rows.sort_unstable_by_key(|&(values, figures)| {
            (Reverse((figures.cost, figures.gpu_time)), values)
        });
        let listed_count = if rows.len() > ROWS_MAX + 1 { ROWS_MAX } else { rows.len() };
        let (listed, further) = rows.split_at(listed_count);
        let mut exact: Vec<CostFigures> = listed.iter().map(|&(_, figures)| figures).collect();
        if !further.is_empty() {
            exact.push(further.iter().map(|&(_, figures)| figures).sum());
        }
        let rounded = money.split(self.allocated, &exact);
        for ((values, _), part) in listed.iter().zip(&rounded) {
            self.charges.rows.push((values.to_vec(), None, part.to_charge()));
        }
        if let Some(rest) = rounded.get(listed.len()) {
            let title = counted(further.len(), "further row");
            self.charges.rows.push((Vec::new(), Some(title), rest.to_charge()));
        }
    }

    fn add_idle_rows(&mut self, rows: BTreeMap<String, CostFigures>, money: &MoneyFormat) {
        let exact: Vec<CostFigures> = rows.values().copied().collect();
        for (title, part) in rows.into_keys().zip(money.split(self.idle, &exact)) {
            self.charges.rows.push((Vec::new(), Some(title), part.to_charge()));
        }
    }
}
