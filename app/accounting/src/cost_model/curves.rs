//! Prices a ledger: gives each node period a cost curve, from its bill or else from the price rows.

use std::sync::Arc;

use rust_decimal::Decimal;
use slicebook_model::time::{Span, Timestamp, Zone};
use slicebook_model::units::{CurrencyScale, HourlyRate};

use super::error::CostModelError;
use crate::bill::{BillMatching, BillSpans, BilledNode};
use crate::ledger::Ledger;
use crate::note::DataProblem;
use crate::price::{
    CostCurve, NodeDescription, NodeSize, PriceHistory, PriceSettings, Pricer, USD,
};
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

    /// Only the hours that overlap `span`.
    fn during(self, span: Span) -> Self {
        let first = self.hourly.partition_point(|(billed, _)| billed.end <= span.start);
        let end = self.hourly.partition_point(|(billed, _)| billed.start < span.end);
        BilledCosts { hourly: &self.hourly[first..end], ..self }
    }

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
    let scale = CurrencyScale::of(settings.prices.currency());
    if in_currency(curves.iter().map(CostCurve::approximate_total).sum(), scale) > scale.total_max()
    {
        // This is no error, since time alone can take a mistyped price past the limit, and the
        // pages must still open for it to be corrected.
        return Ok(too_large(ledger).into());
    }
    Ok(curves)
}

/// One curve for each node period, for settings that have already been checked.
pub(super) fn unchecked(ledger: &Ledger, settings: &Settings) -> Arc<[CostCurve]> {
    let is_billed = ledger.snapshot_hour.is_none() && !settings.bills.is_empty();
    let nodes = if is_billed { BilledNode::of_ledger(ledger) } else { Vec::new() };
    of_ledger(ledger, settings, nodes, Span::ALWAYS).into()
}

/// The same with the bills' lines in `window` alone. `nodes` begin with the ledger's node periods,
/// unless no bill applies.
pub(crate) fn of_ledger(
    ledger: &Ledger,
    settings: &Settings,
    nodes: Vec<BilledNode>,
    window: Span,
) -> Vec<CostCurve> {
    let is_history = ledger.snapshot_hour.is_none();
    let bills = if nodes.is_empty() { &[] } else { &settings.bills[..] };
    let matching = BillMatching::new(nodes, bills, window);
    let spreads: Vec<_> = matching
        .resources
        .iter()
        .filter(|resource| !resource.node_periods.is_empty())
        .map(|resource| (resource, matching.spread(resource).hourly))
        .collect();
    let mut billed = vec![BilledCosts::NONE; ledger.node_periods.len()];
    for (resource, hourly) in &spreads {
        for &index in resource.node_periods.iter().filter(|&&it| it < ledger.node_periods.len()) {
            billed[index] = BilledCosts { hourly, currency: resource.currency };
        }
    }
    let pricer = Pricer::new(&settings.prices);
    let periods = ledger.node_periods.iter().zip(billed);
    let curves = periods.map(|(period, billed)| {
        curve(&period.machine, period.size(), period.span, &pricer, billed, is_history)
    });
    curves.collect()
}

/// What a node costs in `span`. A snapshot keeps the price that its hour starts with.
fn curve(
    machine: &NodeDescription,
    size: NodeSize,
    span: Span,
    pricer: &Pricer,
    billed: BilledCosts,
    is_history: bool,
) -> CostCurve {
    let billed = billed.during(span);
    if is_history && billed.hourly.is_empty() {
        return CostCurve::new(pricer.history(machine, size, span), span, size.gpus);
    }
    let price_rows = pricer.matching(machine);
    let mut changes: Vec<Timestamp> =
        billed.hourly.iter().flat_map(|(span, _)| [span.start, span.end]).collect();
    if is_history {
        changes.extend(price_rows.price_changes(size.gpus, span));
    }
    let history = PriceHistory::new(span.cut(changes).into_iter().map(|step| {
        let quote = match billed.at(step.start) {
            Some(hourly) => price_rows.quote_from_bill(hourly, billed.currency, size, step.start),
            None => price_rows.quote(size, step.start),
        };
        (step, quote)
    }));
    CostCurve::new(Arc::new(history), span, size.gpus)
}

pub(super) fn check_bill_currencies(settings: &Settings) -> Result<(), CostModelError> {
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

/// A sum of [`CostCurve::approximate_total`] in units of the currency.
fn in_currency(approximate_total: f64, scale: CurrencyScale) -> f64 {
    approximate_total * f64::try_from(scale.hourly(HourlyRate(1))).unwrap_or_default()
}

/// Whether a history may cost more than can be counted, at its price rows and its bills together.
pub(crate) fn is_too_large(by_rows: f64, bills: &BillSpans, prices: &PriceSettings) -> bool {
    let scale = CurrencyScale::of(prices.currency());
    let mut total = in_currency(by_rows, scale);
    for (bill, charges) in bills.charges() {
        let rate =
            prices.exchange_rate(&bill.currency, bill.time_in_month()).unwrap_or(Decimal::ONE);
        total += charges * f64::try_from(rate).unwrap_or(1.0);
    }
    total > scale.total_max()
}

/// Curves without any price, for a history whose total cannot be counted.
pub(crate) fn too_large(ledger: &Ledger) -> Vec<CostCurve> {
    let history = Arc::new(PriceHistory::new([(Span::ALWAYS, Err(DataProblem::BillTooLarge))]));
    let periods = ledger.node_periods.iter();
    periods.map(|period| CostCurve::new(history.clone(), period.span, period.supply.gpus)).collect()
}

/// What a node costs where no bill says.
pub(crate) fn by_price_rows(
    machine: &NodeDescription,
    size: NodeSize,
    span: Span,
    pricer: &Pricer,
) -> CostCurve {
    curve(machine, size, span, pricer, BilledCosts::NONE, true)
}
