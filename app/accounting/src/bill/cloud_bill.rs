//! A cloud's bill, reduced to what each instance's hours cost.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::{DAY, Seconds, Span, Timestamp};

/// Costs are counted in ten-billionths of the currency, as rates are.
pub(super) const COST_DECIMALS: u32 = 10;

pub(super) fn cost_to_decimal(cost: i128) -> Decimal {
    Decimal::from_i128_with_scale(cost, COST_DECIMALS)
}

/// One account's bill for one billing period. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudBill {
    pub account: Text,
    pub period_start: Timestamp,
    pub currency: Text,
    /// The number of all its lines, whatever they are for.
    pub lines: u64,
    /// The sum of all its lines.
    pub invoiced: Decimal,
    pub(crate) left_out: BTreeMap<UnassignedCost, Decimal>,
    /// Each instance's amortised costs, in order of time.
    pub(super) instances: BTreeMap<Text, Vec<LineRun>>,
}

named_enum! {
    /// A kind of cost that may be for GPUs, but that no node's hours can take.
    UnassignedCost { Unused = "unused", Credited = "credited", PaidElsewhere = "paid_elsewhere" }
}

impl UnassignedCost {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Unused => "Unused commitments",
            Self::Credited => "Credits and refunds",
            Self::PaidElsewhere => "Hours paid for elsewhere",
        }
    }

    /// Why no node takes it.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Unused => "Reserved or committed, and used by no instance",
            Self::Credited => "They name an instance, but are not for its hours",
            Self::PaidElsewhere => "Most of their cost is missing here, so they keep their price",
        }
    }
}

/// Consecutive lines of equal length and cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredLineRun", into = "StoredLineRun")]
pub(super) struct LineRun {
    pub start: u32,
    pub seconds_each: u32,
    pub count: u32,
    pub cost_each: i128,
}

/// A bill has up to millions of runs, so they are stored without the names of their fields.
type StoredLineRun = (u32, u32, u32, i128);

impl From<StoredLineRun> for LineRun {
    fn from((start, seconds_each, count, cost_each): StoredLineRun) -> LineRun {
        LineRun { start, seconds_each, count, cost_each }
    }
}

impl From<LineRun> for StoredLineRun {
    fn from(run: LineRun) -> StoredLineRun {
        (run.start, run.seconds_each, run.count, run.cost_each)
    }
}

impl LineRun {
    pub fn span(self) -> Span {
        let start = Timestamp::from(self.start);
        Span::new(start, start + Seconds::from(self.seconds_each) * i64::from(self.count))
    }

    /// The span of each line.
    pub fn lines(self) -> impl Iterator<Item = Span> {
        let length = Seconds::from(self.seconds_each);
        let span = self.span();
        let starts = (span.start..span.end).step_by(length as usize);
        starts.map(move |start| Span::new(start, start + length))
    }
}

impl CloudBill {
    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    /// A time that is within its month in every zone.
    pub(crate) fn time_in_month(&self) -> Timestamp {
        self.period_start + DAY
    }

    /// From its first instance-hour to its last.
    pub(crate) fn span(&self) -> Option<Span> {
        hull(self.instances.values().flatten())
    }

    /// An instance for whose same hours both bills have lines.
    pub fn overlapping_instance(&self, other: &CloudBill) -> Option<&Text> {
        self.instances.iter().find_map(|(name, runs)| {
            let other_span = hull(other.instances.get(name)?)?;
            hull(runs)?.overlap(other_span).map(|_| name)
        })
    }

    /// The fraction of its instances' hours for which `newer` has no line.
    pub fn fraction_missing_from(&self, newer: &CloudBill) -> f64 {
        let mut total: Seconds = 0;
        let mut missing: Seconds = 0;
        for (name, runs) in &self.instances {
            let kept = union(newer.instances.get(name).map_or(&[], Vec::as_slice));
            for span in union(runs) {
                total += span.seconds();
                missing += span.minus(&kept).into_iter().map(Span::seconds).sum::<Seconds>();
            }
        }
        missing as f64 / total.max(1) as f64
    }
}

fn hull<'a>(runs: impl IntoIterator<Item = &'a LineRun>) -> Option<Span> {
    runs.into_iter().map(|run| run.span()).reduce(Span::hull)
}

fn union(runs: &[LineRun]) -> Vec<Span> {
    Span::union(runs.iter().map(|run| run.span()))
}
