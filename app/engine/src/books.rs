//! Facts, their ledger and their prices: all that is needed to answer a request.

use std::sync::{Arc, OnceLock};

use crate::cluster::{Facts, GPU_FRACTION, GPU_FRACTION_DEVICES, GPU_FRACTION_MEMORY, HAMI_REGISTER, HASH_LABELS};
use crate::delivery::Collector;
use crate::ledger::{Ledger, Site};
use crate::price::{Curve, Machine, PriceRow, Pricer, Prices};
use crate::text::Text;
use crate::time::{HOUR, Span};

/// Exact costs fit 128 bits up to a little more than this much money.
const BILL_MAX: f64 = 4e12;

#[derive(Debug, thiserror::Error)]
pub enum BooksError {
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

#[derive(Clone)]
pub struct Books {
    pub provenance: Provenance,
    pub(crate) facts: Arc<Facts>,
    pub(crate) ledger: Arc<Ledger>,
    /// One for each site.
    pub(crate) curves: Arc<[Curve]>,
    /// The label keys of pods that held GPUs, the most used first.
    pub(crate) label_keys: OnceLock<Vec<Text>>,
    pub(crate) roster: Arc<[Collector]>,
    prices: Prices,
    standing: OnceLock<Arc<Books>>,
}

/// The label and annotation keys outside `nvidia.com/` that the rules read.
pub fn meaningful_keys() -> impl Iterator<Item = &'static str> {
    let annotations = [HAMI_REGISTER, GPU_FRACTION, GPU_FRACTION_MEMORY, GPU_FRACTION_DEVICES];
    Machine::label_keys().chain(crate::share::label_keys()).chain(HASH_LABELS).chain(annotations)
}

fn curves(ledger: &Ledger, prices: &Prices) -> Arc<[Curve]> {
    let pricer = Pricer::new(prices);
    let curve = |site: &Site| {
        let rows = pricer.matching(&site.machine);
        let steps = site.span.cut(rows.price_changes().filter(|_| ledger.hour.is_none()));
        Curve::new(steps.into_iter().map(|span| (span, rows.quote(site.supply.cards, span.start))))
    };
    ledger.sites.iter().map(curve).collect()
}

fn checked_curves(ledger: &Ledger, prices: &Prices) -> Result<Arc<[Curve]>, BooksError> {
    let curves = curves(ledger, prices);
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
        let ledger = Ledger::build(&facts, &Pricer::new(&prices));
        let curves = checked_curves(&ledger, &prices)?;
        Ok(Books {
            provenance,
            facts: Arc::new(facts),
            ledger: Arc::new(ledger),
            curves,
            label_keys: OnceLock::new(),
            roster: Arc::default(),
            prices,
            standing: OnceLock::new(),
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
            false => (Arc::new(Ledger::build(&self.facts, &Pricer::new(&prices))), OnceLock::new()),
        };
        let curves = checked_curves(&ledger, &prices)?;
        Ok(Books { ledger, curves, label_keys, prices, standing: OnceLock::new(), ..self.clone() })
    }

    pub fn with_roster(self, roster: Vec<Collector>) -> Books {
        Books { roster: roster.into(), ..self }
    }

    /// As a snapshot of the last moment observed.
    pub(crate) fn standing(&self) -> &Books {
        if self.is_snapshot() {
            return self;
        }
        self.standing.get_or_init(|| {
            let ledger = Arc::new(self.ledger.standing());
            Arc::new(Books { curves: curves(&ledger, &self.prices), ledger, standing: OnceLock::new(), ..self.clone() })
        })
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn prices(&self) -> &Prices {
        &self.prices
    }

    pub fn is_snapshot(&self) -> bool {
        self.ledger.hour.is_some()
    }

    /// From the first to the last second observed in any cluster that has GPUs.
    pub fn covered(&self) -> Option<Span> {
        self.ledger.coverage.values().flatten().copied().reduce(Span::hull)
    }

    /// Each site that existed in `window`, with its curve.
    pub(crate) fn sites_in(&self, window: Span) -> impl Iterator<Item = (usize, &Site, &Curve)> {
        let all = self.ledger.sites.iter().zip(self.curves.iter()).enumerate();
        all.filter(move |(_, (site, _))| site.span.overlap(window).is_some())
            .map(|(index, (site, curve))| (index, site, curve))
    }
}
