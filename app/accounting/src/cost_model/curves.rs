//! Prices a ledger: gives each node period a cost curve, from its bill or else from the price rows.

use std::sync::Arc;

use rust_decimal::Decimal;
use slicebook_model::time::{HOUR, Span, Timestamp, Zone};
use slicebook_model::units::CurrencyScale;

use super::error::CostModelError;
use crate::bill::BillMatching;
use crate::ledger::{Ledger, NodePeriod};
use crate::note::DataProblem;
use crate::price::{CostCurve, Pricer, USD};
use crate::settings::Settings;

/// What the bills say that an hour of one node cost.
#[derive(Clone, Copy)]
struct BilledCosts<'a> {
    /// In order of time.
    hourly: &'a [(Span, Decimal)],
    currency: &'a str,
}

impl BilledCosts<'_> {
    const NONE: Self = BilledCosts { hourly: &[], currency: USD };

    fn at(&self, time: Timestamp) -> Option<Decimal> {
        let index = self.hourly.partition_point(|(span, _)| span.end <= time);
        let &(span, cost) = self.hourly.get(index)?;
        span.contains(time).then_some(cost)
    }
}

/// One curve for each node period. Refuses bills that cannot be converted.
pub(super) fn checked(
    ledger: &Ledger,
    settings: &Settings,
) -> Result<Arc<[CostCurve]>, CostModelError> {
    check_bill_currencies(settings)?;
    let curves = unchecked(ledger, settings);
    if total_cost(&curves) > CurrencyScale::of(settings.prices.currency()).total_max() {
        // This is no error, since time alone can take a mistyped price past the limit, and the
        // pages must still open for it to be corrected.
        let spans = ledger.node_periods.iter().map(|period| period.span);
        return Ok(spans
            .map(|span| CostCurve::new([(span, Err(DataProblem::BillTooLarge))]))
            .collect());
    }
    Ok(curves)
}

/// One curve for each node period, for settings that have already been checked.
pub(super) fn unchecked(ledger: &Ledger, settings: &Settings) -> Arc<[CostCurve]> {
    let is_history = ledger.snapshot_hour.is_none();
    let matching = BillMatching::new(ledger, if is_history { &settings.bills } else { &[] });
    let spreads: Vec<_> = matching
        .resources
        .iter()
        .filter(|resource| !resource.node_periods.is_empty())
        .map(|resource| (resource, matching.spread(resource).hourly))
        .collect();
    let mut billed = vec![BilledCosts::NONE; ledger.node_periods.len()];
    for (resource, hourly) in &spreads {
        for &index in &resource.node_periods {
            billed[index] = BilledCosts { hourly, currency: resource.currency };
        }
    }
    let pricer = Pricer::new(&settings.prices);
    let periods = ledger.node_periods.iter().zip(billed);
    periods.map(|(period, billed)| curve(period, &pricer, billed, is_history)).collect()
}

fn curve(period: &NodePeriod, pricer: &Pricer, billed: BilledCosts, is_history: bool) -> CostCurve {
    let price_rows = pricer.matching(&period.machine);
    let size = period.size();
    let mut changes: Vec<Timestamp> =
        billed.hourly.iter().flat_map(|(span, _)| [span.start, span.end]).collect();
    if is_history {
        changes.extend(price_rows.price_changes());
    }
    CostCurve::new(period.span.cut(changes).into_iter().map(|span| {
        let quote = match billed.at(span.start) {
            Some(hourly) => price_rows.quote_from_bill(hourly, billed.currency, size, span.start),
            None => price_rows.quote(size, span.start),
        };
        (span, quote)
    }))
}

fn check_bill_currencies(settings: &Settings) -> Result<(), CostModelError> {
    let reporting = settings.prices.currency();
    let to_convert = settings.bills.iter().filter(|bill| bill.currency != reporting);
    if let Some(foreign) = to_convert.clone().find(|bill| bill.currency != USD) {
        let bill = foreign.currency.clone();
        return Err(CostModelError::ForeignBill { bill, reporting: reporting.into() });
    }
    for span in to_convert.filter_map(|bill| bill.span()) {
        if settings.prices.exchange_rate(USD, span.start).is_none() {
            let month = Zone::UTC.format(span.start, "%Y-%m");
            return Err(CostModelError::UnconvertedBill(reporting.into(), month));
        }
    }
    Ok(())
}

/// Approximately what all nodes cost over all time.
fn total_cost(curves: &[CostCurve]) -> f64 {
    let mut total = 0.0;
    for step in curves.iter().flat_map(|curve| &curve.steps) {
        if let Ok(quote) = &step.quote
            && let Ok(hourly) = f64::try_from(quote.node_hourly)
        {
            total += hourly * step.span.seconds() as f64 / HOUR as f64;
        }
    }
    total
}
