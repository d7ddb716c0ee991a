//! A month's bill beside what was allocated, and what did not match on either side.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::form::{calendar_month, month_name};
use super::view::{Subtotal, subtotal};
use crate::bill::{Bill, Matching};
use crate::books::Books;
use crate::display::{Figure, Money};
use crate::ledger::Site;
use crate::report::{Period, Query, ReportError};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Second, Span, Zone};
use slicebook_model::units::{Category, Figures, round};

const LISTED_MAX: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reconciliation {
    pub month: Text,
    /// Those that have hours in this month.
    pub bills: Vec<LoadedBill>,
    /// The amortised cost of the lines that GPU nodes took.
    pub matched: Figure,
    /// What those hours were charged to. The two add up to `matched`.
    pub workloads: Figure,
    pub idle: Figure,
    /// `matched` less the two, which are worked out apart from it.
    pub difference: Figure,
    /// Lines that no GPU node took, by instance.
    pub unmatched_lines: Unmatched,
    /// GPU nodes' hours without a line, at the price that they keep.
    pub unmatched_nodes: Unmatched,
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
    pub invoiced: Figure,
    pub revision: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unmatched {
    pub count: usize,
    pub total: Figure,
    /// The first 50, each with why it did not match and what it cost.
    pub listed: Vec<(Text, String, Figure)>,
}

impl LoadedBill {
    pub fn of(bill: &Bill) -> LoadedBill {
        let money = Money::of(&bill.currency);
        LoadedBill {
            account: bill.account.clone(),
            period: Zone::UTC.spell(bill.period_start),
            month: Zone::UTC.format(bill.midst(), "%Y-%m"),
            lines: bill.lines,
            instances: bill.instance_count(),
            invoiced: money.figure(money.coins_of(bill.invoiced)),
            revision: slicebook_model::text::code((bill.lines, bill.invoiced)),
        }
    }
}

/// The matched cost, and the rest by instance.
fn of_lines(books: &Books, month: Span, money: &Money) -> (Decimal, Unmatched) {
    let matching = Matching::new(&books.ledger, &books.terms().bills);
    let (mut matched, mut left) = (Decimal::ZERO, Vec::new());
    for resource in &matching.resources {
        let spread = matching.spread(resource);
        let converted = |cost: Decimal, part: Span, of: Second| {
            let rate = |piece: &Span| books.prices().rate_of(resource.currency, piece.start).unwrap_or_default();
            let pieces = part.cut(books.prices().exchange_rates().iter().filter_map(|rate| rate.from));
            pieces
                .iter()
                .map(|piece| cost * rate(piece) * Decimal::from(piece.seconds()) / Decimal::from(of))
                .sum::<Decimal>()
        };
        for own in resource.sites.iter().filter_map(|&site| books.ledger.sites[site].span.overlap(month)) {
            let parts =
                spread.hourly.iter().filter_map(|&(span, hourly)| Some(converted(hourly, span.overlap(own)?, HOUR)));
            matched += parts.sum::<Decimal>();
        }
        let parts = spread
            .unmatched
            .iter()
            .filter_map(|&(span, cost)| Some(converted(cost, span.overlap(month)?, span.seconds())));
        let (rank, why) = match resource.sites.is_empty() {
            true => (2, "No GPU node has this id"),
            false => (1, "Outside its node's known life, or a net refund"),
        };
        left.push((rank, Reverse(parts.sum::<Decimal>()), resource.name.as_str(), why));
    }
    for bill in books.terms().bills.iter().filter(|bill| month.contains(bill.midst())) {
        let rate = books.prices().rate_of(&bill.currency, bill.midst()).unwrap_or_default();
        left.extend(
            bill.left_out.iter().map(|(kind, cost)| (0, Reverse(cost * rate), kind.words()[0], kind.words()[1])),
        );
    }
    left.retain(|each| !each.1.0.is_zero());
    left.sort_unstable();
    let listed = left
        .iter()
        .take(LISTED_MAX)
        .map(|&(_, Reverse(cost), name, why)| (name.into(), why.into(), money.figure(money.coins_of(cost))));
    let total = money.figure(money.coins_of(left.iter().map(|each| each.1.0).sum()));
    (matched, Unmatched { count: left.len(), total, listed: listed.collect() })
}

/// What the ledger charged for billed hours, to workloads and to idle, and the nodes that have other hours.
fn of_nodes(books: &Books, month: Span, money: &Money) -> ([Figures; 2], Unmatched) {
    let (mut billed, mut held) = (Figures::default(), Figures::default());
    let mut left: BTreeMap<(&Text, &Text), (&Site, Figures)> = BTreeMap::new();
    for (_, site, curve) in books.sites_in(month) {
        let origins = curve.origins_in(month).filter(|(_, quote)| quote.as_ref().is_ok_and(|quote| quote.is_billed));
        let from_bill = Span::union(origins.map(|(span, _)| span));
        for (category, meter) in
            Category::ALL.into_iter().filter_map(|category| Some((category as usize, curve.meter(category)?)))
        {
            for &span in &from_bill {
                billed += meter.read(site.billed()[category], span);
                held += site
                    .rows_in(span)
                    .map(|(row, own)| meter.read(books.ledger.holds.of(row).shares[category], own))
                    .sum();
            }
            for span in site.span.clamped(month).minus(&from_bill) {
                left.entry((&site.machine.cluster, &site.machine.node)).or_insert((site, Figures::default())).1 +=
                    meter.read(site.billed()[category], span);
            }
        }
    }
    let mut left: Vec<(&Site, Figures)> = left.into_values().collect();
    left.sort_by_key(|(_, figures)| Reverse((figures.cost, figures.gpu_time)));
    let amount = |figures| subtotal(money.round(figures).to_sum(), money);
    let listed = left.iter().take(LISTED_MAX).map(|&(site, figures)| {
        let Subtotal { cost, gpu_hours, .. } = amount(figures);
        let why = if site.node.provider_id.is_some() {
            "have no line with a cost"
        } else {
            "on a node without a provider id"
        };
        (site.machine.node.clone(), format!("{} GPU-hours {why}", gpu_hours.shown), cost)
    });
    let total = amount(left.iter().map(|node| node.1).sum()).cost;
    ([billed, held], Unmatched { count: left.len(), total, listed: listed.collect() })
}

pub fn reconciliation(books: &Books, query: &Query, now: Second) -> Result<Reconciliation, ReportError> {
    let ((period, month), money): ((Period, Span), _) =
        (calendar_month(books, query, now)?, Money::of(books.prices().currency()));
    let ((matched, unmatched_lines), ([allocated, held], unmatched_nodes)) =
        (of_lines(books, month, &money), of_nodes(books, month, &money));
    // Rounded once, since two totals that agree could still fall on either side of half a cent.
    let allocated = Decimal::from_i128_with_scale(round(allocated.cost, money.scale.unit() / 1_000_000) as i128, 6);
    let (matched, difference) = (money.coins_of(matched), money.coins_of(matched - allocated));
    let workloads = money.round(held).to_sum().coins.min(matched - difference);
    let idle = matched - difference - workloads;
    let is_of_month =
        |bill: &&Bill| month.contains(bill.midst()) || bill.span().is_some_and(|span| span.overlap(month).is_some());
    Ok(Reconciliation {
        month: month_name(&period, month.start),
        bills: books.terms().bills.iter().filter(is_of_month).map(LoadedBill::of).collect(),
        matched: money.figure(matched),
        workloads: money.figure(workloads),
        idle: money.figure(idle),
        difference: money.difference(difference),
        unmatched_lines,
        unmatched_nodes,
    })
}
