//! Matches billed instances to nodes, and spreads each line's cost over the seconds in which those
//! nodes existed, so that they cost exactly what was billed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rust_decimal::Decimal;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds, Span, Timestamp};

use super::cloud_bill::{COST_DECIMALS, CloudBill, LineRun, cost_to_decimal};
use super::instance;
use crate::ledger::{Ledger, NodePeriod};

/// Hourly costs have this many more decimals than lines, so that dividing loses no cent.
const EXTRA_DECIMALS: u32 = 4;
/// A billion an hour. No rate can hold more, so such a line is taken for a mistake.
const HOURLY_MAX: i128 = 10_i128.pow(9 + COST_DECIMALS + EXTRA_DECIMALS);

/// An instance or a scale set, with its lines in one currency.
pub(crate) struct BilledResource<'a> {
    pub name: &'a Text,
    pub currency: &'a Text,
    /// Indexes into the ledger's node periods. Empty if it is no node.
    pub node_periods: Vec<usize>,
    runs: Vec<LineRun>,
}

/// What became of one resource's lines.
#[derive(Default)]
pub(crate) struct SpreadCosts {
    /// What each of its nodes cost an hour, in order of time.
    pub hourly: Vec<(Span, Decimal)>,
    /// The costs that no node takes.
    pub unmatched: Vec<(Span, Decimal)>,
}

/// Every resource in some bills, with the node periods that it pays for.
pub(crate) struct BillMatching<'a> {
    ledger: &'a Ledger,
    pub resources: Vec<BilledResource<'a>>,
}

/// The start or the end of one line's cost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CostChange {
    time: Timestamp,
    /// The change in what a node costs an hour.
    hourly: i128,
    /// The change in the number of lines that have a cost.
    lines: i32,
}

/// The nodes of a resource that still run where the data ends.
struct OpenEnd {
    /// `Timestamp::MAX` if there are none.
    data_end: Timestamp,
    running_nodes: i64,
}

impl<'a> BillMatching<'a> {
    pub fn new(ledger: &'a Ledger, bills: &'a [CloudBill]) -> BillMatching<'a> {
        let mut runs_by_resource: BTreeMap<(&Text, &Text), Vec<LineRun>> = BTreeMap::new();
        for bill in bills {
            for (name, runs) in &bill.instances {
                runs_by_resource.entry((name, &bill.currency)).or_default().extend(runs);
            }
        }
        let mut resources = Vec::new();
        let mut index_by_name: HashMap<&Text, usize> = HashMap::default();
        for ((name, currency), runs) in runs_by_resource {
            index_by_name.insert(name, resources.len());
            resources.push(BilledResource { name, currency, node_periods: Vec::new(), runs });
        }

        // The provider id is set a little after a node is created, and is true for all its life.
        let provider_ids: HashMap<_, &Text> = ledger
            .node_periods
            .iter()
            .filter_map(|period| Some((node_identity(period), period.node.provider_id.as_ref()?)))
            .collect();
        for (period_index, period) in ledger.node_periods.iter().enumerate() {
            let Some(provider_id) = provider_ids.get(&node_identity(period)) else { continue };
            let names = instance::names_of_node(provider_id);
            if let Some(&index) = names.iter().find_map(|name| index_by_name.get(name)) {
                resources[index].node_periods.push(period_index);
            }
        }
        for BilledResource { node_periods, .. } in &mut resources {
            // Lines are spread by time alone, so a node without GPUs would take a GPU node's cost.
            let has_gpus = |&index: &usize| ledger.node_periods[index].has_gpus();
            if node_periods.iter().any(has_gpus) {
                node_periods.retain(has_gpus);
            }
        }
        BillMatching { ledger, resources }
    }

    pub fn spread(&self, resource: &BilledResource) -> SpreadCosts {
        let periods: Vec<&NodePeriod> =
            resource.node_periods.iter().map(|&index| &self.ledger.node_periods[index]).collect();
        let open_end = self.open_end(&periods);
        let mut costs = SpreadCosts::default();
        let mut changes = Vec::new();
        for &run in &resource.runs {
            if node_seconds(&periods, run.span()) == 0 {
                let total = cost_to_decimal(run.cost_each) * Decimal::from(run.count);
                costs.unmatched.push((run.span(), total));
                continue;
            }
            for line in run.lines() {
                // Where the data ends while a node runs, the rest of the line is for time to come.
                let known = Span::new(line.start, line.end.min(open_end.data_end).max(line.start));
                let seconds = i128::from(node_seconds(&periods, known));
                let seconds_to_come = i128::from(open_end.running_nodes * (line.end - known.end));
                let matched =
                    (run.cost_each * seconds).checked_div(seconds + seconds_to_come).unwrap_or(0);
                if matched != run.cost_each {
                    let rest = if seconds == 0 { line } else { Span::new(known.end, line.end) };
                    costs.unmatched.push((rest, cost_to_decimal(run.cost_each - matched)));
                }
                if matched != 0 {
                    let hourly = matched * i128::from(HOUR) * 10_i128.pow(EXTRA_DECIMALS) / seconds;
                    changes.push(CostChange { time: known.start, hourly, lines: 1 });
                    changes.push(CostChange { time: known.end, hourly: -hourly, lines: -1 });
                }
            }
        }
        costs.add_hourly_costs(changes, &periods);
        costs
    }

    fn open_end(&self, periods: &[&NodePeriod]) -> OpenEnd {
        let running = periods.iter().filter(|period| {
            let last_covered = self.ledger.full_coverage[&period.machine.cluster].last();
            last_covered.is_some_and(|covered| period.span.end >= covered.end)
                && period.node.meta.removed_at().is_none()
        });
        OpenEnd {
            data_end: running.clone().map(|period| period.span.end).max().unwrap_or(Timestamp::MAX),
            running_nodes: running.count() as i64,
        }
    }
}

impl SpreadCosts {
    /// Adds up the lines that overlap.
    fn add_hourly_costs(&mut self, mut changes: Vec<CostChange>, periods: &[&NodePeriod]) {
        changes.sort_unstable();
        let mut sum = 0;
        let mut lines = 0;
        for (change, next) in changes.iter().zip(changes.iter().skip(1)) {
            sum += change.hourly;
            lines += change.lines;
            let span = Span::new(change.time, next.time);
            // Hours without a cost in the bill were paid for elsewhere, and keep their price.
            // Those whose lines cancel out, as when a later bill reverses them, are free.
            if span.seconds() == 0 || lines == 0 {
                continue;
            }
            let hourly = Decimal::try_from_i128_with_scale(sum, COST_DECIMALS + EXTRA_DECIMALS)
                .unwrap_or_default();
            if !(0..HOURLY_MAX).contains(&sum) {
                let seconds = Decimal::from(node_seconds(periods, span));
                self.unmatched.push((span, hourly * seconds / Decimal::from(HOUR)));
                continue;
            }
            match self.hourly.last_mut() {
                Some((last, cost)) if last.end == span.start && *cost == hourly => {
                    last.end = span.end
                }
                _ => self.hourly.push((span, hourly)),
            }
        }
    }
}

/// What the periods of one node have in common: its cluster, name and time of creation.
fn node_identity(period: &NodePeriod) -> (&Text, &Text, Option<Timestamp>) {
    (&period.machine.cluster, &period.machine.node, period.node.meta.created)
}

fn node_seconds(periods: &[&NodePeriod], span: Span) -> Seconds {
    periods.iter().filter_map(|period| period.span.overlap(span)).map(Span::seconds).sum()
}
