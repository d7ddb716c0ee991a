//! A cloud's bill, cut down to what each instance's hours cost.

mod format;
mod instance;
mod matching;
mod reader;

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

pub use format::Header;
pub(crate) use matching::Matching;
pub use reader::{BillError, BillReader};

use crate::text::Text;
use crate::time::{Second, Span};

/// Costs are counted in ten-billionths of the currency, as rates are.
const COST_SCALE: u32 = 10;

/// One account's bill for one billing period. This is the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bill {
    pub account: Text,
    pub period_start: Second,
    pub currency: Text,
    /// Of all its lines, whatever they are for.
    pub lines: u64,
    pub invoiced: Decimal,
    /// Each instance's amortised costs, in order of time.
    instances: BTreeMap<Text, Vec<Run>>,
}

/// Lines of equal length and cost that follow each other: the first one's start, its seconds, their number, and the cost of each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run(u32, u32, u32, i64);

impl Run {
    fn span(self) -> Span {
        Span::new(self.0.into(), i64::from(self.0) + i64::from(self.1) * i64::from(self.2))
    }

    fn lines(self) -> impl Iterator<Item = (Span, i64)> {
        let (length, span) = (i64::from(self.1), self.span());
        (span.start..span.end).step_by(length as usize).map(move |start| (Span::new(start, start + length), self.3))
    }
}

impl Bill {
    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    /// From its first instance-hour to its last.
    pub(crate) fn span(&self) -> Option<Span> {
        self.instances.values().flatten().map(|run| run.span()).reduce(Span::hull)
    }
}
