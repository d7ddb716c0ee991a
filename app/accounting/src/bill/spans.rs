//! The times that some bills are for, so that a segment can tell whether any concerns it.

use std::sync::Arc;

use slicebook_model::time::Span;

use super::cloud_bill::{CloudBill, cost_to_decimal};

/// Bills, each with the span of its instances' lines.
pub(crate) struct BillSpans {
    bills: Arc<[CloudBill]>,
    spans: Vec<Option<Span>>,
    /// Each bill's charges for instances, in its own currency.
    charges: Vec<f64>,
}

impl BillSpans {
    pub fn new(bills: &Arc<[CloudBill]>) -> BillSpans {
        let charges = bills.iter().map(|bill| {
            let runs = bill.instances.values().flatten().filter(|run| run.cost_each > 0);
            runs.map(|run| {
                f64::try_from(cost_to_decimal(run.cost_each)).unwrap_or(0.0) * f64::from(run.count)
            })
            .sum()
        });
        BillSpans {
            bills: bills.clone(),
            spans: bills.iter().map(CloudBill::span).collect(),
            charges: charges.collect(),
        }
    }

    /// Each bill with about what it charges for instances.
    pub fn charges(&self) -> impl Iterator<Item = (&CloudBill, f64)> {
        self.bills.iter().zip(self.charges.iter().copied())
    }

    /// From the start of the first line that overlaps `window` to the end of the last.
    pub fn lines_over(&self, window: Span) -> Option<Span> {
        let overlapping = self
            .bills
            .iter()
            .zip(&self.spans)
            .filter(|(_, span)| span.is_some_and(|it| it.overlap(window).is_some()));
        let runs = overlapping.flat_map(|(bill, _)| bill.instances.values().flatten());
        runs.filter_map(|run| {
            let whole = run.span();
            let part = whole.overlap(window)?;
            let length = i64::from(run.seconds_each);
            Some(Span::new(
                part.start - (part.start - whole.start) % length,
                part.end + (whole.end - part.end) % length,
            ))
        })
        .reduce(Span::hull)
    }
}
