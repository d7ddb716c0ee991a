//! Reconciles a month's cloud bills with the ledger, and lists what did not match on either side.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::{HOUR, Seconds, Span, Timestamp, Zone};
use slicebook_model::units::{CostCategory, CostFigures, round_to_steps};

use super::month::{calendar_month, month_name};
use super::view::Subtotal;
use crate::bill::{BillMatching, CloudBill};
use crate::cost_model::CostModel;
use crate::display::{DisplayNumber, MoneyFormat};
use crate::history::NodeChoice;
use crate::ledger::NodePeriod;
use crate::price::PriceSettings;
use crate::report::{Query, ReportError};

const LISTED_MAX: usize = 50;

/// A month's cloud bills beside what was charged for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reconciliation {
    pub month: Text,
    /// Those that have hours in this month.
    pub bills: Vec<LoadedBill>,
    /// The amortised cost of the lines that match nodes.
    pub matched: DisplayNumber,
    /// What those hours were charged to. The two add up to `matched`.
    pub workloads: DisplayNumber,
    pub idle: DisplayNumber,
    /// `matched` less those two, which come from the ledger. It should be zero.
    pub difference: DisplayNumber,
    /// Lines that match no node, by instance.
    pub unmatched_lines: UnmatchedCosts,
    /// Nodes' hours without a line, at the price that they keep.
    pub unmatched_nodes: UnmatchedCosts,
}

/// One account's cloud bill for one billing period.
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

/// Costs that only one side has: a bill's lines, or nodes' hours.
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
            revision: short_hash((bill.lines, bill.invoiced)),
        }
    }
}

/// Why a bill's cost matches no node, in the order in which they are listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MismatchKind {
    NotAnInstance,
    OutsideNodeLife,
    UnknownInstance,
}

/// The fields' order sorts them for the list.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnmatchedLine<'a> {
    kind: MismatchKind,
    cost: Reverse<Decimal>,
    name: &'a str,
    reason: &'a str,
}

/// A month as the bills have it.
struct BillSide {
    matched: Decimal,
    unmatched: UnmatchedCosts,
}

/// A month as the ledger has it.
struct LedgerSide {
    /// The cost of the hours whose price is from a bill.
    matched: CostFigures,
    /// The part of that which was allocated to pods.
    allocated: CostFigures,
    unmatched: UnmatchedCosts,
}

/// Reconciles the month that a query names.
pub fn reconciliation(
    model: &CostModel,
    query: &Query,
    now: Timestamp,
) -> Result<Reconciliation, ReportError> {
    let (period, month) = calendar_month(model, query, now)?;
    let model = &model.with_rows(&NodeChoice::All, month)?;
    let money = MoneyFormat::of(model.prices().currency());
    let bill_side = bill_side(model, month, &money);
    let ledger_side = ledger_side(model, month, &money);

    // The difference is rounded once, since two totals that agree could still fall on either side
    // of half a cent.
    let millionths = round_to_steps(ledger_side.matched.cost, money.scale.unit() / 1_000_000);
    let ledger_total = Decimal::from_i128_with_scale(millionths as i128, 6);
    let difference = money.to_minor_units(bill_side.matched - ledger_total);
    let matched = money.to_minor_units(bill_side.matched);
    let charged = matched - difference;
    let workloads = money.round(ledger_side.allocated).to_charge().minor_units.min(charged);

    let bills = model.settings().bills.iter().filter(|bill| {
        month.contains(bill.time_in_month())
            || bill.span().is_some_and(|span| span.overlap(month).is_some())
    });
    Ok(Reconciliation {
        month: month_name(&period, month.start),
        bills: bills.map(LoadedBill::of).collect(),
        matched: money.figure(matched),
        workloads: money.figure(workloads),
        idle: money.figure(charged - workloads),
        difference: money.difference(difference),
        unmatched_lines: bill_side.unmatched,
        unmatched_nodes: ledger_side.unmatched,
    })
}

fn bill_side(model: &CostModel, month: Span, money: &MoneyFormat) -> BillSide {
    let prices = model.prices();
    let matching = BillMatching::new(model.billed_nodes(month), &model.settings().bills, month);
    let mut matched = Decimal::ZERO;
    let mut unmatched = Vec::new();
    for resource in &matching.resources {
        let spread = matching.spread(resource);
        for &index in &resource.node_periods {
            let Some(life) = matching.nodes[index].span.overlap(month) else { continue };
            let costs = spread.hourly.iter().filter_map(|&(span, hourly)| {
                Some(converted_cost(prices, resource.currency, hourly, HOUR, span.overlap(life)?))
            });
            matched += costs.sum::<Decimal>();
        }
        let costs = spread.unmatched.iter().filter_map(|&(span, cost)| {
            let in_month = span.overlap(month)?;
            Some(converted_cost(prices, resource.currency, cost, span.seconds(), in_month))
        });
        let (kind, reason) = if resource.node_periods.is_empty() {
            (MismatchKind::UnknownInstance, "No node has this id")
        } else {
            (MismatchKind::OutsideNodeLife, "Outside its node's known life, or a net refund")
        };
        let cost = Reverse(costs.sum());
        unmatched.push(UnmatchedLine { kind, cost, name: resource.name.as_str(), reason });
    }
    for bill in model.settings().bills.iter().filter(|bill| month.contains(bill.time_in_month())) {
        let rate = prices.exchange_rate(&bill.currency, bill.time_in_month()).unwrap_or_default();
        for (left_out, cost) in &bill.left_out {
            let name = left_out.title();
            let reason = left_out.reason();
            unmatched.push(UnmatchedLine {
                kind: MismatchKind::NotAnInstance,
                cost: Reverse(cost * rate),
                name,
                reason,
            });
        }
    }
    BillSide { matched, unmatched: list_unmatched_lines(unmatched, money) }
}

/// What `span` costs at `cost` for every `per` seconds, at the exchange rates of its time.
fn converted_cost(
    prices: &PriceSettings,
    currency: &str,
    cost: Decimal,
    per: Seconds,
    span: Span,
) -> Decimal {
    let rate_changes = prices.exchange_rates().iter().filter_map(|rate| rate.from);
    let mut sum = Decimal::ZERO;
    for piece in span.cut(rate_changes) {
        let rate = prices.exchange_rate(currency, piece.start).unwrap_or_default();
        sum += cost * rate * Decimal::from(piece.seconds()) / Decimal::from(per);
    }
    sum
}

fn list_unmatched_lines(mut lines: Vec<UnmatchedLine>, money: &MoneyFormat) -> UnmatchedCosts {
    lines.retain(|line| !line.cost.0.is_zero());
    lines.sort_unstable();
    let mut listed = Vec::new();
    for line in lines.iter().take(LISTED_MAX) {
        let cost = money.figure(money.to_minor_units(line.cost.0));
        listed.push((line.name.into(), line.reason.into(), cost));
    }
    let total = money.to_minor_units(lines.iter().map(|line| line.cost.0).sum());
    UnmatchedCosts { count: lines.len(), total: money.figure(total), listed }
}

fn ledger_side(model: &CostModel, month: Span, money: &MoneyFormat) -> LedgerSide {
    let mut matched = CostFigures::default();
    let mut allocated = CostFigures::default();
    let mut unmatched: BTreeMap<(&Text, &Text), (&NodePeriod, CostFigures)> = BTreeMap::new();
    for (_, node_period, curve) in model.node_periods_in(month) {
        let billed_quotes = curve
            .origins_in(month)
            .filter(|(_, quote)| quote.as_ref().is_ok_and(|quote| quote.is_billed));
        let billed_spans = Span::union(billed_quotes.map(|(span, _)| span));
        let node = (&node_period.machine.cluster, &node_period.machine.node);
        for category in CostCategory::ALL {
            let Some(meter) = curve.meter(category) else { continue };
            let whole_node = node_period.billed_shares()[category as usize];
            for &span in &billed_spans {
                matched += meter.read(whole_node, span);
                for (row, span) in node_period.rows_in(span) {
                    allocated += meter.read(model.allocation(row).charged[category as usize], span);
                }
            }
            for span in node_period.span.clamped(month).minus(&billed_spans) {
                let (_, figures) =
                    unmatched.entry(node).or_insert((node_period, CostFigures::default()));
                *figures += meter.read(whole_node, span);
            }
        }
    }
    let unmatched = list_unmatched_nodes(unmatched.into_values().collect(), money);
    LedgerSide { matched, allocated, unmatched }
}

fn list_unmatched_nodes(
    mut nodes: Vec<(&NodePeriod, CostFigures)>,
    money: &MoneyFormat,
) -> UnmatchedCosts {
    // Hours that have neither a price nor GPUs are in no figure.
    nodes.retain(|(_, figures)| !figures.is_zero());
    nodes.sort_by_key(|(_, figures)| Reverse((figures.cost, figures.gpu_time)));
    let mut listed = Vec::new();
    for &(node_period, figures) in nodes.iter().take(LISTED_MAX) {
        let amount = Subtotal::new(money.round(figures).to_charge(), money);
        let reason = match node_period.node.provider_id {
            Some(_) => "have no line with a cost",
            None => "on a node without a provider id",
        };
        let reason = if node_period.has_gpus() {
            format!("{} GPU-hours {reason}", amount.gpu_hours.shown)
        } else {
            format!("Hours of CPU and RAM {reason}")
        };
        listed.push((node_period.machine.node.clone(), reason, amount.cost));
    }
    let total = money.round(nodes.iter().map(|&(_, figures)| figures).sum());
    let total = Subtotal::new(total.to_charge(), money).cost;
    UnmatchedCosts { count: nodes.len(), total, listed }
}
