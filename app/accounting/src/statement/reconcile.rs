//! A month's bill beside what was allocated, and what did not match on either side.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::{calendar_month, month_name};
use super::view::{Subtotal, subtotal};
use crate::bill::{BillMatching, CloudBill};
use crate::cost_model::CostModel;
use crate::display::{DisplayNumber, MoneyFormat};
use crate::ledger::NodePeriod;
use crate::report::{Query, ReportError, ReportPeriod};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp, Zone};
use slicebook_model::units::{CostCategory, CostFigures, round_to_steps};

const LISTED_MAX: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reconciliation {
    pub month: Text,
    /// Those that have hours in this month.
    pub bills: Vec<LoadedBill>,
    /// The amortised cost of the lines that GPU nodes took.
    pub matched: DisplayNumber,
    /// What those hours were charged to. The two add up to `matched`.
    pub workloads: DisplayNumber,
    pub idle: DisplayNumber,
    /// `matched` less the two, which are worked out apart from it.
    pub difference: DisplayNumber,
    /// Lines that no GPU node took, by instance.
    pub unmatched_lines: UnmatchedCosts,
    /// GPU nodes' hours without a line, at the price that they keep.
    pub unmatched_nodes: UnmatchedCosts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadedBill {
    pub account: Text,
    /// When the billing period begins, and the month that it is.
    pub period: String,
    pub month: String,
    pub lines: u64,
    pub instances: usize,
    /// Of all its lines, in its own currency.
    pub invoiced: DisplayNumber,
    pub revision: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnmatchedCosts {
    pub count: usize,
    pub total: DisplayNumber,
    /// The first 50, each with why it did not match and what it cost.
    pub listed: Vec<(Text, String, DisplayNumber)>,
}

impl LoadedBill {
    pub fn of(bill: &CloudBill) -> LoadedBill {
        let money = MoneyFormat::of(&bill.currency);
        LoadedBill {
            account: bill.account.clone(),
            period: Zone::UTC.format_shortest(bill.period_start),
            month: Zone::UTC.format(bill.time_in_month(), "%Y-%m"),
            lines: bill.lines,
            instances: bill.instance_count(),
            invoiced: money.figure(money.to_minor_units(bill.invoiced)),
            revision: slicebook_model::text::short_hash((bill.lines, bill.invoiced)),
        }
    }
}

/// The matched cost, and the rest by instance.
fn of_lines(cost_model: &CostModel, month: Span, money: &MoneyFormat) -> (Decimal, UnmatchedCosts) {
    let matching = BillMatching::new(&cost_model.ledger, &cost_model.settings().bills);
    let mut matched = Decimal::ZERO;
    let mut left = Vec::new();
    for resource in &matching.resources {
        let spread = matching.spread(resource);
        let converted = |cost: Decimal, part: Span, of: Timestamp| {
            let rate = |piece: &Span| {
                cost_model
                    .prices()
                    .exchange_rate(resource.currency, piece.start)
                    .unwrap_or_default()
            };
            let pieces =
                part.cut(cost_model.prices().exchange_rates().iter().filter_map(|rate| rate.from));
            pieces
                .iter()
                .map(|piece| {
                    cost * rate(piece) * Decimal::from(piece.seconds()) / Decimal::from(of)
                })
                .sum::<Decimal>()
        };
        for own in resource.node_periods.iter().filter_map(|&node_period| {
            cost_model.ledger.node_periods[node_period].span.overlap(month)
        }) {
            let parts = spread
                .hourly
                .iter()
                .filter_map(|&(span, hourly)| Some(converted(hourly, span.overlap(own)?, HOUR)));
            matched += parts.sum::<Decimal>();
        }
        let parts = spread.unmatched.iter().filter_map(|&(span, cost)| {
            Some(converted(cost, span.overlap(month)?, span.seconds()))
        });
        let (rank, why) = if resource.node_periods.is_empty() {
            (2, "No GPU node has this id")
        } else {
            (1, "Outside its node's known life, or a net refund")
        };
        left.push((rank, Reverse(parts.sum::<Decimal>()), resource.name.as_str(), why));
    }
    for bill in
        cost_model.settings().bills.iter().filter(|bill| month.contains(bill.time_in_month()))
    {
        let rate = cost_model
            .prices()
            .exchange_rate(&bill.currency, bill.time_in_month())
            .unwrap_or_default();
        left.extend(
            bill.left_out
                .iter()
                .map(|(kind, cost)| (0, Reverse(cost * rate), kind.words()[0], kind.words()[1])),
        );
    }
    left.retain(|each| !each.1.0.is_zero());
    left.sort_unstable();
    let listed = left.iter().take(LISTED_MAX).map(|&(_, Reverse(cost), name, why)| {
        (name.into(), why.into(), money.figure(money.to_minor_units(cost)))
    });
    let total = money.figure(money.to_minor_units(left.iter().map(|each| each.1.0).sum()));
    (matched, UnmatchedCosts { count: left.len(), total, listed: listed.collect() })
}

/// What the ledger charged for billed hours, to workloads and to idle, and the nodes that have other hours.
fn of_nodes(
    cost_model: &CostModel,
    month: Span,
    money: &MoneyFormat,
) -> ([CostFigures; 2], UnmatchedCosts) {
    let mut billed = CostFigures::default();
    let mut held = CostFigures::default();
    let mut left: BTreeMap<(&Text, &Text), (&NodePeriod, CostFigures)> = BTreeMap::new();
    for (_, node_period, curve) in cost_model.node_periods_in(month) {
        let origins = curve
            .origins_in(month)
            .filter(|(_, quote)| quote.as_ref().is_ok_and(|quote| quote.is_billed));
        let from_bill = Span::union(origins.map(|(span, _)| span));
        for (category, meter) in CostCategory::ALL
            .into_iter()
            .filter_map(|category| Some((category as usize, curve.meter(category)?)))
        {
            for &span in &from_bill {
                billed += meter.read(node_period.billed_shares()[category], span);
                held += node_period
                    .rows_in(span)
                    .map(|(row, own)| {
                        meter.read(cost_model.ledger.allocations.of_row(row).charged[category], own)
                    })
                    .sum();
            }
            for span in node_period.span.clamped(month).minus(&from_bill) {
                left.entry((&node_period.machine.cluster, &node_period.machine.node))
                    .or_insert((node_period, CostFigures::default()))
                    .1 += meter.read(node_period.billed_shares()[category], span);
            }
        }
    }
    let mut left: Vec<(&NodePeriod, CostFigures)> = left.into_values().collect();
    left.sort_by_key(|(_, figures)| Reverse((figures.cost, figures.gpu_time)));
    let amount = |figures| subtotal(money.round(figures).to_sum(), money);
    let listed = left.iter().take(LISTED_MAX).map(|&(node_period, figures)| {
        let Subtotal { cost, gpu_hours, .. } = amount(figures);
        let why = if node_period.node.provider_id.is_some() {
            "have no line with a cost"
        } else {
            "on a node without a provider id"
        };
        (node_period.machine.node.clone(), format!("{} GPU-hours {why}", gpu_hours.shown), cost)
    });
    let total = amount(left.iter().map(|node| node.1).sum()).cost;
    ([billed, held], UnmatchedCosts { count: left.len(), total, listed: listed.collect() })
}

pub fn reconciliation(
    cost_model: &CostModel,
    query: &Query,
    now: Timestamp,
) -> Result<Reconciliation, ReportError> {
    let ((period, month), money): ((ReportPeriod, Span), _) =
        (calendar_month(cost_model, query, now)?, MoneyFormat::of(cost_model.prices().currency()));
    let (matched, unmatched_lines) = of_lines(cost_model, month, &money);
    let ([allocated, held], unmatched_nodes) = of_nodes(cost_model, month, &money);
    // Rounded once, since two totals that agree could still fall on either side of half a cent.
    let allocated = Decimal::from_i128_with_scale(
        round_to_steps(allocated.cost, money.scale.unit() / 1_000_000) as i128,
        6,
    );
    let (matched, difference) =
        (money.to_minor_units(matched), money.to_minor_units(matched - allocated));
    let workloads = money.round(held).to_sum().minor_units.min(matched - difference);
    let idle = matched - difference - workloads;
    let is_of_month = |bill: &&CloudBill| {
        month.contains(bill.time_in_month())
            || bill.span().is_some_and(|span| span.overlap(month).is_some())
    };
    Ok(Reconciliation {
        month: month_name(&period, month.start),
        bills: cost_model.settings().bills.iter().filter(is_of_month).map(LoadedBill::of).collect(),
        matched: money.figure(matched),
        workloads: money.figure(workloads),
        idle: money.figure(idle),
        difference: money.difference(difference),
        unmatched_lines,
        unmatched_nodes,
    })
}
