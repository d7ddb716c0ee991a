//! A plan's cost and capacity beside today's or another plan's, worded for pages.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::{AmountChange, ChangeDirection, MoneyFormat, RoundedFigures};
use slicebook_model::text::{Text, counted, thousands};
use slicebook_model::units::{CostFigures, Share, round_to_steps};

use crate::error::PlanError;
use crate::scenario::Scenario;
use crate::totals::FleetTotals;

/// Shown in place of the cost of a fleet that has no prices.
pub const UNPRICED: &str = "Unpriced";
const NO_CHANGE: &str = "–";

/// One figure before and after, as people read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComparedFigure {
    pub title: String,
    pub before: String,
    pub after: String,
    /// For a table's cell: "−$1,200.00 (−10.0%)", "–" or "unknown". Decide by `difference`.
    pub change: String,
    pub difference: FigureChange,
    pub direction: ChangeDirection,
}

/// Whether a figure changes, and by how much.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FigureChange {
    Unchanged,
    /// Nodes without a price hide the change.
    Unknown,
    /// Without signs: "$1,200.00 (10.0%)".
    By(String),
}

/// Two fleets side by side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanComparison {
    /// Of a month.
    pub cost: ComparedFigure,
    /// Nodes, GPUs, idle GPUs and stranded GPUs.
    pub capacity: Vec<ComparedFigure>,
    /// Each team, idle GPUs, and CPU and RAM. They add up to the cost.
    pub charges: Vec<ComparedFigure>,
    pub remarks: Vec<String>,
}

impl Scenario {
    /// The plan beside today.
    pub fn comparison(&self) -> PlanComparison {
        let mut comparison = compare(&FleetTotals::of(self, &self.today), &self.plan_totals());
        let counts = self.plan.node_counts(self.plan.types.len());
        for (node_type, count) in self.plan.types.iter().zip(counts) {
            if let Some(limit) = node_type.max_nodes
                && count > limit
            {
                comparison.remarks.push(format!(
                    "Over its limit: {} has {}, and at most {limit} can be had.",
                    node_type.name,
                    counted(count as usize, "node")
                ));
            }
        }
        let displaced_pods: usize = self
            .node_transitions()
            .iter()
            .filter(|transition| transition.planned.is_none())
            .map(|transition| transition.today.non_gpu_pods.pods as usize)
            .sum();
        if displaced_pods > 0 {
            comparison.remarks.push(format!(
                "The nodes that go also run {} without GPUs, for which the plan has no room.",
                counted(displaced_pods, "pod")
            ));
        }
        comparison
    }

    /// The plan beside another scenario's plan.
    pub fn comparison_with(&self, other: &Scenario) -> Result<PlanComparison, PlanError> {
        self.comparison_with_totals(&other.plan_totals())
    }

    /// What [`Scenario::comparison_with_totals_json`] needs of this plan. It tells no more than the
    /// plan's shared page shows.
    pub fn totals_json(&self) -> String {
        serde_json::to_string(&self.plan_totals()).expect("totals have only text keys")
    }

    /// The plan beside the one on a shared page.
    pub fn comparison_with_totals_json(&self, json: &str) -> Result<PlanComparison, PlanError> {
        let totals = serde_json::from_str(json)
            .map_err(|_| PlanError("that page's figures are damaged.".into()))?;
        self.comparison_with_totals(&totals)
    }

    fn comparison_with_totals(&self, other: &FleetTotals) -> Result<PlanComparison, PlanError> {
        if other.currency != self.currency {
            return Err(PlanError(format!(
                "that scenario is in {}, and this one in {}.",
                other.currency, self.currency
            )));
        }
        Ok(compare(other, &self.plan_totals()))
    }
}

/// Both must be in the same currency.
fn compare(before: &FleetTotals, after: &FleetTotals) -> PlanComparison {
    let mut costs = compare_charges(before, after);
    for cost in &mut costs {
        // A node that only loses its price saves nothing.
        if after.unpriced_nodes > before.unpriced_nodes {
            cost.change = "unknown".into();
            cost.difference = FigureChange::Unknown;
            cost.direction = ChangeDirection::Level;
        }
        if after.is_unpriced() {
            cost.after = UNPRICED.into();
        }
    }
    PlanComparison {
        cost: costs.remove(0),
        capacity: compare_capacity(before, after),
        charges: costs,
        remarks: remarks(before, after),
    }
}

/// The total, and then the teams by cost, idle GPUs, and CPU and RAM.
fn compare_charges(before: &FleetTotals, after: &FleetTotals) -> Vec<ComparedFigure> {
    let money = MoneyFormat::of(&after.currency);
    let teams: BTreeSet<&Text> = before.teams.keys().chain(after.teams.keys()).collect();
    let mut teams = Vec::from_iter(teams);
    teams.sort_by_key(|&team| {
        let figures = before.teams.get(team).or(after.teams.get(team));
        Reverse(figures.map(|figures| figures.cost))
    });
    let mut titles = vec!["Cost a month"];
    titles.extend(teams.iter().map(|team| team.as_str()));
    titles.extend(["Idle GPUs", "CPU and RAM"]);
    let before = rounded_charges(before, &teams, &money);
    let after = rounded_charges(after, &teams, &money);
    (0..titles.len())
        .map(|row| compare_costs(titles[row], before[row], after[row], &money))
        .collect()
}

/// The total, and then its parts, rounded so that they add up to it.
fn rounded_charges(
    totals: &FleetTotals,
    teams: &[&Text],
    money: &MoneyFormat,
) -> Vec<RoundedFigures> {
    let mut idle = totals.gpu_cost;
    idle -= totals.teams.values().copied().sum();
    let mut parts: Vec<CostFigures> =
        teams.iter().map(|&team| totals.teams.get(team).copied().unwrap_or_default()).collect();
    parts.extend([idle, totals.host_cost]);
    let total = money.round(totals.total());
    let mut charges = money.split(total, &parts);
    charges.insert(0, total);
    charges
}

/// Compares the total costs of two fleets in the same currency. The result has no title.
pub fn compare_total_costs(before: &FleetTotals, after: &FleetTotals) -> ComparedFigure {
    let money = MoneyFormat::of(&after.currency);
    compare_costs("", money.round(before.total()), money.round(after.total()), &money)
}

fn compare_costs(
    title: &str,
    before: RoundedFigures,
    after: RoundedFigures,
    money: &MoneyFormat,
) -> ComparedFigure {
    let amount_change = money.change(after, before, false);
    let mut compared = ComparedFigure {
        title: title.into(),
        before: money.amount(before, false).cost,
        after: money.amount(after, false).cost,
        change: NO_CHANGE.into(),
        difference: FigureChange::Unchanged,
        direction: amount_change.direction,
    };
    if compared.direction != ChangeDirection::Level {
        let AmountChange { difference, percent, .. } = &amount_change;
        compared.change = format!("{difference} ({percent})");
        let size = format!("{} ({})", without_sign(difference), without_sign(percent));
        compared.difference = FigureChange::By(size);
    }
    compared
}

fn without_sign(number: &str) -> &str {
    number.trim_start_matches(['+', '−'])
}

fn compare_capacity(before: &FleetTotals, after: &FleetTotals) -> Vec<ComparedFigure> {
    let before = CapacityInHundredths::of(before);
    let after = CapacityInHundredths::of(after);
    vec![
        compare_hundredths("Nodes", before.nodes, after.nodes),
        compare_hundredths("GPUs", before.gpus, after.gpus),
        compare_hundredths("Idle GPUs", before.idle_gpus, after.idle_gpus),
        compare_hundredths("Stranded GPUs", before.stranded_gpus, after.stranded_gpus),
    ]
}

struct CapacityInHundredths {
    nodes: u128,
    gpus: u128,
    idle_gpus: u128,
    stranded_gpus: u128,
}

impl CapacityInHundredths {
    fn of(totals: &FleetTotals) -> Self {
        let gpus = u128::from(totals.gpus) * 100;
        let allocated_gpus = round_to_steps(totals.allocated * 100, Share::ONE.0.into());
        let stranded_gpus = round_to_steps(totals.stranded * 100, Share::ONE.0.into());
        let idle_gpus = gpus.saturating_sub(allocated_gpus + stranded_gpus);
        CapacityInHundredths { nodes: totals.nodes as u128 * 100, gpus, idle_gpus, stranded_gpus }
    }
}

fn compare_hundredths(title: &str, before: u128, after: u128) -> ComparedFigure {
    let (direction, sign) = ChangeDirection::of(after, before);
    let mut compared = ComparedFigure {
        title: title.into(),
        before: format_hundredths(before),
        after: format_hundredths(after),
        change: NO_CHANGE.into(),
        difference: FigureChange::Unchanged,
        direction,
    };
    if before != after {
        let amount = format_hundredths(before.abs_diff(after));
        compared.change = format!("{sign}{amount}");
        compared.difference = FigureChange::By(amount);
    }
    compared
}

fn format_hundredths(hundredths: u128) -> String {
    let whole = thousands(hundredths / 100);
    match hundredths % 100 {
        0 => whole,
        rest => format!("{whole}.{rest:02}"),
    }
}

fn remarks(before: &FleetTotals, after: &FleetTotals) -> Vec<String> {
    let mut remarks = Vec::new();
    let unpriced_nodes = before.unpriced_nodes.max(after.unpriced_nodes);
    if unpriced_nodes > 0 {
        let nodes = counted(unpriced_nodes, "node");
        remarks.push(format!("The costs leave out {nodes} without a price."));
    }
    if after.freed_nodes > 0 {
        remarks.push(format!(
            "Room gained: {} freed, but owned or committed, and so still paid for.",
            counted(after.freed_nodes, "node")
        ));
    }
    if after.empty_gpus > before.empty_gpus && before.nodes > 0 {
        remarks.push(format!(
            "Room gained: {} more left empty. Only a whole node saves money.",
            counted(after.empty_gpus - before.empty_gpus, "GPU")
        ));
    }
    if before.has_autoscaled || after.has_autoscaled {
        let remark = "Autoscaled nodes count for the recorded hours in which they would run a pod, \
                      on both sides.";
        remarks.push(remark.into());
    }
    remarks
}
