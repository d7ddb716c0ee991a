//! Matches billed instances to nodes, and spreads each line's cost over the seconds in which those
//! nodes existed, so that they cost exactly what was billed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rust_decimal::Decimal;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds, Span, Timestamp};

use super::cloud_bill::{COST_DECIMALS, CloudBill, LineRun, cost_to_decimal};
use super::instance;
use crate::ledger::Ledger;

/// Hourly costs have this many more decimals than lines, so that dividing loses no cent.
const EXTRA_DECIMALS: u32 = 4;
/// A billion an hour. No rate can hold more, so such a line is taken for a mistake.
const HOURLY_MAX: i128 = 10_i128.pow(9 + COST_DECIMALS + EXTRA_DECIMALS);

/// An instance or a scale set, with its lines in one currency.
pub(crate) struct BilledResource<'a> {
    pub name: &'a Text,
    pub currency: &'a Text,
    /// Indexes into [`BillMatching::nodes`]. Empty if it is no node.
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
    pub nodes: Vec<BilledNode<'a>>,
    /// Only the lines that overlap it are spread.
    window: Span,
    pub resources: Vec<BilledResource<'a>>,
}

/// A node, for some of its life.
pub(crate) struct BilledNode<'a> {
    pub provider_id: Option<&'a Text>,
    pub span: Span,
    pub has_gpus: bool,
    /// It still exists where its cluster's data ends.
    pub is_running: bool,
}

impl BilledNode<'_> {
    /// One for each node period.
    pub fn of_ledger(ledger: &Ledger) -> Vec<BilledNode<'_>> {
        let mut nodes = Vec::with_capacity(ledger.node_periods.len());
        for (period, provider_id) in ledger.node_periods.iter().zip(ledger.provider_ids()) {
            let last_covered = ledger.full_coverage[&period.machine.cluster].last();
            nodes.push(BilledNode {
                provider_id,
                span: period.span,
                has_gpus: period.has_gpus(),
                is_running: last_covered.is_some_and(|covered| period.span.end >= covered.end)
                    && period.node.meta.removed_at().is_none(),
            });
        }
        nodes
    }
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

impl<'a> BillMatching<'a> {
    /// `nodes` must be complete for the time of every line that overlaps `window`.
    pub fn new(
        nodes: Vec<BilledNode<'a>>,
        bills: &'a [CloudBill],
        window: Span,
    ) -> BillMatching<'a> {
        let mut runs_by_resource: BTreeMap<(&Text, &Text), Vec<LineRun>> = BTreeMap::new();
        for bill in bills {
            for (name, runs) in &bill.instances {
                let mut runs =
                    runs.iter().filter(|run| run.span().overlap(window).is_some()).peekable();
                if runs.peek().is_some() {
                    runs_by_resource.entry((name, &bill.currency)).or_default().extend(runs);
                }
            }
        }
        let mut resources = Vec::new();
        let mut index_by_name: HashMap<&Text, usize> = HashMap::default();
        for ((name, currency), runs) in runs_by_resource {
            index_by_name.insert(name, resources.len());
            resources.push(BilledResource { name, currency, node_periods: Vec::new(), runs });
        }

        for (period_index, node) in nodes.iter().enumerate() {
            let Some(provider_id) = node.provider_id else { continue };
            let names = instance::names_of_node(provider_id);
            if let Some(&index) = names.iter().find_map(|name| index_by_name.get(name)) {
                resources[index].node_periods.push(period_index);
            }
        }
        for BilledResource { node_periods, .. } in &mut resources {
            // Lines are spread by time alone, so a node without GPUs would take a GPU node's cost.
            let has_gpus = |&index: &usize| nodes[index].has_gpus;
            if node_periods.iter().any(has_gpus) {
                node_periods.retain(has_gpus);
            }
        }
        BillMatching { nodes, window, resources }
    }

    pub fn spread(&self, resource: &BilledResource) -> SpreadCosts {
        let periods: Vec<&BilledNode> =
            resource.node_periods.iter().map(|&index| &self.nodes[index]).collect();
        let running = running_spans(&periods);

        let mut costs = SpreadCosts::default();
        let mut changes = Vec::new();
        for &run in &resource.runs {
            if node_seconds(&periods, run.span()) == 0 {
                let total = cost_to_decimal(run.cost_each) * Decimal::from(run.count);
                costs.unmatched.push((run.span(), total));
                continue;
            }
            for line in run.lines().filter(|line| line.overlap(self.window).is_some()) {
                // Where the data ends while a node runs, the rest of the line is for time to come.
                let data_ends =
                    running.iter().filter_map(|span| span.overlap(line)).map(|span| span.end);
                let seconds_to_come =
                    i128::from(data_ends.clone().map(|end| line.end - end).sum::<i64>());
                let seconds = i128::from(node_seconds(&periods, line));
                let matched =
                    (run.cost_each * seconds).checked_div(seconds + seconds_to_come).unwrap_or(0);
                if matched != run.cost_each {
                    let rest = Span::new(data_ends.min().unwrap_or(line.start), line.end);
                    costs.unmatched.push((rest, cost_to_decimal(run.cost_each - matched)));
                }
                if matched != 0 {
                    let hourly = matched * i128::from(HOUR) * 10_i128.pow(EXTRA_DECIMALS) / seconds;
                    changes.push(CostChange { time: line.start, hourly, lines: 1 });
                    changes.push(CostChange { time: line.end, hourly: -hourly, lines: -1 });
                }
            }
        }
        costs.add_hourly_costs(changes, &periods);
        costs
    }
}

impl SpreadCosts {
    /// Adds up the lines that overlap.
    fn add_hourly_costs(&mut self, mut changes: Vec<CostChange>, periods: &[&BilledNode]) {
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

/// The last span of each node that still runs. A node can be known for longer than its cluster's
/// data goes, and then has several spans that reach the end of that.
fn running_spans(periods: &[&BilledNode]) -> Vec<Span> {
    let is_continued =
        |span: &Span| periods.iter().any(|it| it.span.start == span.end && it.span.seconds() > 0);
    let running = periods.iter().filter(|it| it.is_running).map(|it| it.span);
    running.filter(|span| !is_continued(span)).collect()
}

fn node_seconds(periods: &[&BilledNode], span: Span) -> Seconds {
    periods.iter().filter_map(|period| period.span.overlap(span)).map(Span::seconds).sum()
}
