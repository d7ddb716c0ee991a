//! A cloud's bill, cut down to what each instance's hours cost.

mod format;
mod instance;
mod matching;
mod reader;

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

pub use format::BillHeader;
pub(crate) use matching::BillMatching;
pub use reader::{BillError, BillReader};

use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::{DAY, Span, Timestamp};

/// Costs are counted in ten-billionths of the currency, as rates are.
const COST_SCALE: u32 = 10;

/// One account's bill for one billing period. This is the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudBill {
    pub account: Text,
    pub period_start: Timestamp,
    pub currency: Text,
    /// Of all its lines, whatever they are for.
    pub lines: u64,
    pub invoiced: Decimal,
    /// What GPUs may have cost, but no node's hours can take.
    pub(crate) left_out: BTreeMap<UnassignedCost, Decimal>,
    /// Each instance's amortised costs, in order of time.
    instances: BTreeMap<Text, Vec<Run>>,
}

named_enum! {
    UnassignedCost { Unused = "unused", Credited = "credited", PaidElsewhere = "paid_elsewhere" }
}

impl UnassignedCost {
    /// Its title, and why no node takes it.
    pub(crate) fn words(self) -> [&'static str; 2] {
        match self {
            UnassignedCost::Unused => {
                ["Unused commitments", "Reserved or committed, and used by no instance"]
            }
            UnassignedCost::Credited => {
                ["Credits and refunds", "They name an instance, but are not for its hours"]
            }
            UnassignedCost::PaidElsewhere => [
                "Hours paid for elsewhere",
                "Most of their cost is missing here, so they keep their price",
            ],
        }
    }
}

fn decimal(cost: i128) -> Decimal {
    Decimal::from_i128_with_scale(cost, COST_SCALE)
}

/// Lines of equal length and cost that follow each other: the first one's start, its seconds, their number, and the cost of each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run(u32, u32, u32, i128);

impl Run {
    fn span(self) -> Span {
        Span::new(self.0.into(), i64::from(self.0) + i64::from(self.1) * i64::from(self.2))
    }

    fn lines(self) -> impl Iterator<Item = (Span, i128)> {
        let length = i64::from(self.1);
        let span = self.span();
        (span.start..span.end)
            .step_by(length as usize)
            .map(move |start| (Span::new(start, start + length), self.3))
    }
}

impl CloudBill {
    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    /// A time within its month in every zone.
    pub(crate) fn time_in_month(&self) -> Timestamp {
        self.period_start + DAY
    }

    /// An instance for whose same hours both have lines.
    pub fn overlapping_instance(&self, other: &CloudBill) -> Option<&Text> {
        let hull = |runs: &[Run]| runs.iter().map(|run| run.span()).reduce(Span::hull);
        let overlaps = |(name, runs): &(&Text, &Vec<Run>)| {
            hull(runs)?.overlap(hull(other.instances.get(*name)?)?)
        };
        self.instances.iter().find(|each| overlaps(each).is_some()).map(|(name, _)| name)
    }

    /// The part of its instances' hours for which `newer` has no line.
    pub fn fraction_missing_from(&self, newer: &CloudBill) -> f64 {
        let spans = |runs: &[Run]| Span::union(runs.iter().map(|run| run.span()));
        let mut all = 0;
        let mut lost = 0;
        for (name, runs) in &self.instances {
            let kept = spans(newer.instances.get(name).map_or(&[], Vec::as_slice));
            for span in spans(runs) {
                all += span.seconds();
                lost += span.minus(&kept).into_iter().map(Span::seconds).sum::<Timestamp>();
            }
        }
        lost as f64 / all.max(1) as f64
    }

    /// From its first instance-hour to its last.
    pub(crate) fn span(&self) -> Option<Span> {
        self.instances.values().flatten().map(|run| run.span()).reduce(Span::hull)
    }
}
