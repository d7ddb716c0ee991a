//! Spreads each instance's lines over the seconds in which its nodes existed, so that they cost just what was billed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rust_decimal::Decimal;

use super::{COST_SCALE, CloudBill, Run, decimal, instance};
use crate::ledger::{Ledger, NodePeriod};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};

/// Hourly costs keep this much more precision than lines, so that dividing loses no cent.
const FINER_SCALE: u32 = 4;
/// A billion an hour. Beyond it no rate fits, and the line is taken for a slip.
const HOURLY_MAX: i128 = 10_i128.pow(9 + COST_SCALE + FINER_SCALE);

/// An instance, or a scale set, in one currency.
pub(crate) struct BilledResource<'a> {
    pub name: &'a Text,
    pub currency: &'a Text,
    /// Its places in the ledger. None if it is no GPU node.
    pub node_periods: Vec<usize>,
    runs: Vec<Run>,
}

/// What became of one resource's lines.
#[derive(Default)]
pub(crate) struct SpreadCosts {
    /// What each of its nodes cost an hour, in order of time.
    pub hourly: Vec<(Span, Decimal)>,
    /// Costs that no node takes.
    pub unmatched: Vec<(Span, Decimal)>,
}

pub(crate) struct BillMatching<'a> {
    ledger: &'a Ledger,
    pub resources: Vec<BilledResource<'a>>,
}

fn node_seconds(node_periods: &[&NodePeriod], span: Span) -> Timestamp {
    node_periods
        .iter()
        .filter_map(|node_period| node_period.span.overlap(span))
        .map(Span::seconds)
        .sum()
}

impl<'a> BillMatching<'a> {
    pub fn new(ledger: &'a Ledger, bills: &'a [CloudBill]) -> BillMatching<'a> {
        let mut runs: BTreeMap<(&Text, &Text), Vec<Run>> = BTreeMap::new();
        for bill in bills {
            for (name, own) in &bill.instances {
                runs.entry((name, &bill.currency)).or_default().extend(own);
            }
        }
        let mut resources: Vec<BilledResource> = runs
            .into_iter()
            .map(|((name, currency), runs)| BilledResource {
                name,
                currency,
                node_periods: Vec::new(),
                runs,
            })
            .collect();
        let places: HashMap<&Text, usize> =
            resources.iter().map(|resource| resource.name).zip(0..).collect();
        // The id is set a little after a node is made, and holds for all its life.
        let life = |node_period: &'a NodePeriod| {
            (&node_period.machine.cluster, &node_period.machine.node, node_period.node.meta.created)
        };
        let ids: HashMap<_, &Text> = ledger
            .node_periods
            .iter()
            .filter_map(|node_period| {
                Some((life(node_period), node_period.node.provider_id.as_ref()?))
            })
            .collect();
        for (index, node_period) in ledger.node_periods.iter().enumerate() {
            let names = ids
                .get(&life(node_period))
                .map(|id| instance::of_provider_id(id))
                .unwrap_or_default();
            if let Some(&place) = names.iter().find_map(|name| places.get(name)) {
                resources[place].node_periods.push(index);
            }
        }
        BillMatching { ledger, resources }
    }

    pub fn spread(&self, resource: &BilledResource) -> SpreadCosts {
        let node_periods: Vec<&NodePeriod> =
            resource.node_periods.iter().map(|&index| &self.ledger.node_periods[index]).collect();
        let mut spread = SpreadCosts::default();
        let (known_until, still_running) = self.open_end(&node_periods);
        // The change in the hourly cost, and in the number of lines that have a cost.
        let mut changes: Vec<(Timestamp, i128, i32)> = Vec::new();
        for &run in &resource.runs {
            if node_seconds(&node_periods, run.span()) == 0 {
                spread.unmatched.push((run.span(), decimal(run.3) * Decimal::from(run.2)));
                continue;
            }
            for (line, cost) in run.lines() {
                let known = Span::new(line.start, line.end.min(known_until).max(line.start));
                let seconds = i128::from(node_seconds(&node_periods, known));
                let unknown = i128::from(still_running * (line.end - known.end));
                let taken = (cost * seconds).checked_div(seconds + unknown).unwrap_or(0);
                if taken != cost {
                    let rest = if seconds == 0 { line } else { Span::new(known.end, line.end) };
                    spread.unmatched.push((rest, decimal(cost - taken)));
                }
                if taken != 0 {
                    let hourly = taken * i128::from(HOUR) * 10_i128.pow(FINER_SCALE) / seconds;
                    changes.extend([(known.start, hourly, 1), (known.end, -hourly, -1)]);
                }
            }
        }
        changes.sort_unstable();
        let mut level = 0;
        let mut lines = 0;
        for pair in changes.windows(2) {
            level += pair[0].1;
            lines += pair[0].2;
            let span = Span::new(pair[0].0, pair[1].0);
            let hourly = Decimal::try_from_i128_with_scale(level, COST_SCALE + FINER_SCALE)
                .unwrap_or_default();
            match spread.hourly.last_mut() {
                // Hours that the bill shows as free were paid for elsewhere, and keep their price. Those that a later bill reverses are free.
                _ if span.seconds() == 0 || lines == 0 => {}
                _ if !(0..HOURLY_MAX).contains(&level) => {
                    spread.unmatched.push((
                        span,
                        hourly * Decimal::from(node_seconds(&node_periods, span))
                            / Decimal::from(HOUR),
                    ));
                }
                Some((last, same)) if last.end == span.start && *same == hourly => {
                    last.end = span.end
                }
                _ => spread.hourly.push((span, hourly)),
            }
        }
        spread
    }

    /// Where the data ends while a node still runs, the rest of a line is for time that is not known yet.
    /// Gives that end, and the number of such nodes.
    fn open_end(&self, node_periods: &[&NodePeriod]) -> (Timestamp, i64) {
        let open_end = |node_period: &&NodePeriod| {
            let data_end = self.ledger.coverage[&node_period.machine.cluster].last()?.end;
            (node_period.span.end >= data_end && node_period.node.meta.removed_at().is_none())
                .then_some(node_period.span.end)
        };
        let ends = || node_periods.iter().filter_map(open_end);
        (ends().max().unwrap_or(Timestamp::MAX), ends().count() as i64)
    }
}
