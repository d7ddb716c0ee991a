//! Facts, their ledger and their prices: all that is needed to answer a request.

use std::sync::{Arc, OnceLock};

use crate::cluster::Facts;
use crate::ledger::{Ledger, Overcrowded, Site};
use crate::price::{Curve, PriceRow, Pricer, Prices};
use crate::text::Text;
use crate::time::{HOUR, Span};

/// Exact costs fit 128 bits up to a little more than this much money.
const BILL_MAX: f64 = 4e12;

#[derive(Debug, thiserror::Error)]
pub enum BooksError {
    #[error(transparent)]
    Overcrowded(#[from] Overcrowded),
    #[error(
        "at these prices all nodes together cost more than 4 trillion {0}, which is the limit. Check the prices, or keep the books in a larger currency."
    )]
    BillTooLarge(Text),
}

/// Where the facts are from. Only a database keeps what people change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Database,
    Files,
    Demo,
}

pub struct Books {
    pub provenance: Provenance,
    pub(crate) facts: Arc<Facts>,
    pub(crate) ledger: Arc<Ledger>,
    /// One for each site.
    pub(crate) curves: Vec<Curve>,
    /// The label keys of pods that held GPUs, the most used first.
    pub(crate) label_keys: OnceLock<Vec<Text>>,
    prices: Prices,
}

fn curves(facts: &Facts, ledger: &Ledger, prices: &Prices) -> Result<Vec<Curve>, BooksError> {
    let pricer = Pricer::new(prices);
    let curve = |site: &Site| {
        let rows = pricer.matching(&site.machine);
        let steps = site.span.cut(rows.price_changes().filter(|_| facts.snapshot_hour().is_none()));
        Curve::new(steps.into_iter().map(|span| (span, rows.quote(site.supply.cards, span.start))))
    };
    let curves: Vec<Curve> = ledger.sites.iter().map(curve).collect();
    let bills = curves.iter().flat_map(|curve| &curve.steps).filter_map(|step| {
        Some(f64::try_from(step.quote.as_ref().ok()?.node_hourly).ok()? * step.span.seconds() as f64 / HOUR as f64)
    });
    if bills.sum::<f64>() > BILL_MAX {
        return Err(BooksError::BillTooLarge(prices.currency().into()));
    }
    Ok(curves)
}

impl Books {
    pub fn open(facts: Facts, prices: Prices, provenance: Provenance) -> Result<Books, BooksError> {
        let ledger = Ledger::build(&facts, &Pricer::new(&prices))?;
        let curves = curves(&facts, &ledger, &prices)?;
        Ok(Books {
            provenance,
            facts: Arc::new(facts),
            ledger: Arc::new(ledger),
            curves,
            label_keys: OnceLock::new(),
            prices,
        })
    }

    /// The same facts at other prices. Only a change to some node's number of cards rebuilds the ledger.
    pub fn repriced(&self, prices: Prices) -> Result<Books, BooksError> {
        let cards = |prices: &Prices| -> Vec<PriceRow> {
            prices
                .rows()
                .iter()
                .filter(|row| row.gpus.is_some())
                .map(|row| PriceRow { price: None, currency: None, ..row.clone() })
                .collect()
        };
        let (ledger, label_keys) = match cards(&prices) == cards(&self.prices) {
            true => (self.ledger.clone(), self.label_keys.clone()),
            false => (Arc::new(Ledger::build(&self.facts, &Pricer::new(&prices))?), OnceLock::new()),
        };
        let curves = curves(&self.facts, &ledger, &prices)?;
        Ok(Books { provenance: self.provenance, facts: self.facts.clone(), ledger, curves, label_keys, prices })
    }

    pub fn prices(&self) -> &Prices {
        &self.prices
    }

    pub fn is_snapshot(&self) -> bool {
        self.facts.snapshot_hour().is_some()
    }

    /// From the first to the last second observed in any cluster that has GPUs.
    pub fn covered(&self) -> Option<Span> {
        self.ledger.coverage.values().flatten().copied().reduce(Span::hull)
    }

    /// Each site that existed in `window`, with its curve.
    pub(crate) fn sites_in(&self, window: Span) -> impl Iterator<Item = (usize, &Site, &Curve)> {
        let all = self.ledger.sites.iter().zip(&self.curves).enumerate();
        all.filter(move |(_, (site, _))| site.span.overlap(window).is_some())
            .map(|(index, (site, curve))| (index, site, curve))
    }
}
