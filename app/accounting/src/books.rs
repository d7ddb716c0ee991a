//! Facts, their ledger and their prices: all that is needed to answer a request.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rust_decimal::Decimal;

use crate::bill::Matching;
use crate::ledger::{Hold, Holder, Ledger, Owners, Row, Site, Wait};
use crate::note::{Flag, Problem};
use crate::price::{Curve, Machine, PriceError, PriceRow, Pricer, Prices, USD};
use crate::share::Grant;
use crate::terms::Terms;
pub use slicebook_model::cluster::{Demand, Facts, HASH_LABELS, PodCopy, VIRTUAL_LABELS};
use slicebook_model::delivery::Collector;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Second, Span, Zone};
use slicebook_model::units::Scale;
use slicebook_model::usage::digest::Measurements;
use slicebook_model::usage::trace::Traces;

#[derive(Debug, thiserror::Error)]
pub enum BooksError {
    #[error("at these prices all nodes together cost more than the limit of {1:e} {0}. Check the prices.")]
    BillTooLarge(Text, f64),
    #[error(
        "a cloud bill is in {bill}, but the books would be in {books}, and only USD is converted. Keep the books in {bill}, or remove that bill."
    )]
    ForeignBill { bill: Text, books: Text },
    #[error("a cloud bill is in USD, and there would be no exchange rate to {0} for {1}. Set one on the Prices page.")]
    UnconvertedBill(Text, String),
}

/// Where the facts are from. Only a database keeps what people change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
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
    pub(crate) label_keys: Arc<OnceLock<Vec<Text>>>,
    pub(crate) roster: Arc<[Collector]>,
    pub(crate) measurements: Arc<Measurements>,
    /// Of the nodes and the times that a request or an inspection needs.
    pub(crate) traces: Arc<Traces>,
    /// By rule, and as pages show them without rules.
    pub(crate) owners: Arc<[OnceLock<Arc<Owners>>; 2]>,
    /// The price rows that match no node, in words.
    unmatched_prices: Arc<OnceLock<Vec<Text>>>,
    terms: Terms,
    standing: OnceLock<Arc<Books>>,
}

/// The label and annotation keys that the rules read, some as patterns with a `*`.
pub fn meaningful_keys() -> impl Iterator<Item = &'static str> {
    let of_nodes = Machine::label_keys().chain(crate::share::LABEL_KEYS).chain(VIRTUAL_LABELS.map(|(key, _)| key));
    of_nodes.chain(HASH_LABELS).chain(slicebook_model::accelerator::key_patterns())
}

/// What a site's bill makes an hour of it cost, and in which currency.
type Billed<'a> = (&'a [(Span, Decimal)], &'a str);

fn curves(ledger: &Ledger, terms: &Terms) -> Arc<[Curve]> {
    let (pricer, is_history) = (Pricer::new(&terms.prices), ledger.hour.is_none());
    let matching = Matching::new(ledger, if is_history { &terms.bills } else { &[] });
    let matched = matching.resources.iter().filter(|resource| !resource.sites.is_empty());
    let spreads: Vec<_> = matched.map(|resource| (resource, matching.spread(resource).hourly)).collect();
    let mut billed: Vec<Billed> = vec![(&[], USD); ledger.sites.len()];
    for (resource, hourly) in &spreads {
        resource.sites.iter().for_each(|&site| billed[site] = (hourly, resource.currency));
    }
    let curve = |(site, (hourly, currency)): (&Site, Billed)| {
        let (rows, size) = (pricer.matching(&site.machine), site.size());
        let changes = rows
            .price_changes()
            .filter(|_| is_history)
            .chain(hourly.iter().flat_map(|(span, _)| [span.start, span.end]));
        let quote = |time| match hourly.get(hourly.partition_point(|(span, _)| span.end <= time)) {
            Some(&(span, amount)) if span.contains(time) => rows.billed((amount, currency), size, time),
            _ => rows.quote(size, time),
        };
        Curve::new(site.span.cut(changes).into_iter().map(|span| (span, quote(span.start))))
    };
    ledger.sites.iter().zip(billed).map(curve).collect()
}

fn checked_curves(ledger: &Ledger, terms: &Terms) -> Result<Arc<[Curve]>, BooksError> {
    let books = terms.prices.currency();
    if let Some(bill) = terms.bills.iter().find(|bill| bill.currency != USD && bill.currency != books) {
        return Err(BooksError::ForeignBill { bill: bill.currency.clone(), books: books.into() });
    }
    let mut starts =
        terms.bills.iter().filter(|bill| bill.currency != books).filter_map(|bill| Some(bill.span()?.start));
    if let Some(start) = starts.find(|&start| terms.prices.rate_of(USD, start).is_none()) {
        return Err(BooksError::UnconvertedBill(books.into(), Zone::UTC.format(start, "%Y-%m")));
    }
    let curves = curves(ledger, terms);
    let bills = curves.iter().flat_map(|curve| &curve.steps).filter_map(|step| {
        Some(f64::try_from(step.quote.as_ref().ok()?.node_hourly).ok()? * step.span.seconds() as f64 / HOUR as f64)
    });
    // Time alone can take a mistyped price past the limit, and the books must still open for it to be mended.
    if bills.sum::<f64>() > Scale::of(books).total_max() {
        return Ok(ledger.sites.iter().map(|site| Curve::new([(site.span, Err(Problem::BillTooLarge))])).collect());
    }
    Ok(curves)
}

fn ledger(facts: &Facts, terms: &Terms) -> Arc<Ledger> {
    Arc::new(Ledger::build(facts, &Pricer::new(&terms.prices), &terms.rule_changes()))
}

impl Books {
    pub fn open(facts: Facts, terms: impl Into<Terms>, provenance: Provenance) -> Result<Books, BooksError> {
        let terms = terms.into();
        let ledger = ledger(&facts, &terms);
        Ok(Books {
            provenance,
            facts: Arc::new(facts),
            curves: checked_curves(&ledger, &terms)?,
            ledger,
            label_keys: Arc::default(),
            measurements: Arc::default(),
            traces: Arc::default(),
            roster: Arc::default(),
            owners: Default::default(),
            unmatched_prices: Arc::default(),
            terms,
            standing: OnceLock::new(),
        })
    }

    /// Refuses books that cost more than figures can hold, and so are all unpriced.
    pub fn within_limit(self) -> Result<Books, BooksError> {
        match self.curves.first().map(|curve| &curve.steps[0].quote) {
            Some(Err(Problem::BillTooLarge)) => {
                Err(BooksError::BillTooLarge(self.prices().currency().into(), self.scale().total_max()))
            }
            _ => Ok(self),
        }
    }

    /// Refuses a currency that only a price's sign brought in, if some node then lacks an exchange rate.
    pub fn check_implied_currency(&self) -> Result<(), PriceError> {
        let mut steps = self.curves.iter().flat_map(|curve| &curve.steps);
        if steps.any(|step| matches!(step.quote, Err(Problem::NoExchangeRate { .. }))) {
            return Err(PriceError::ImpliedCurrency(self.prices().currency().into()));
        }
        Ok(())
    }

    pub fn scale(&self) -> Scale {
        Scale::of(self.prices().currency())
    }

    pub fn repriced(&self, prices: Prices) -> Result<Books, BooksError> {
        self.on(Terms { prices, ..self.terms.clone() })
    }

    /// The same facts on other terms. Only a change to what some node is, or to a rule's dates, rebuilds the ledger.
    pub fn on(&self, terms: Terms) -> Result<Books, BooksError> {
        let shape = |terms: &Terms| {
            let with_cards = terms.prices.rows().iter().filter(|row| row.counts_cards());
            let cards: Vec<PriceRow> =
                with_cards.map(|row| PriceRow { price: None, currency: None, ..row.clone() }).collect();
            (cards, terms.prices.spot_labels().to_vec(), terms.rule_changes())
        };
        let mut books = Books { standing: OnceLock::new(), unmatched_prices: Arc::default(), ..self.clone() };
        if shape(&terms) != shape(&self.terms) {
            (books.ledger, books.label_keys) = (ledger(&self.facts, &terms), Arc::default());
        }
        if terms.rules != self.terms.rules || !Arc::ptr_eq(&books.ledger, &self.ledger) {
            books.owners = Default::default();
        }
        Ok(Books { curves: checked_curves(&books.ledger, &terms)?, terms, ..books })
    }

    pub fn with_roster(self, roster: Vec<Collector>) -> Books {
        Books { roster: roster.into(), ..self }
    }

    pub fn with_measurements(self, measurements: Arc<Measurements>) -> Books {
        Books { measurements, ..self }
    }

    pub fn with_traces(self, traces: Arc<Traces>) -> Books {
        Books { traces, ..self }
    }

    /// When a cluster was last observed, if it has GPUs.
    pub fn observed_until(&self, cluster: &str) -> Option<Second> {
        Some(self.ledger.coverage.get(cluster)?.last()?.end)
    }

    pub fn roster(&self) -> &[Collector] {
        &self.roster
    }

    /// As a snapshot of the last moment observed.
    pub(crate) fn standing(&self, label_keys: impl FnOnce() -> Vec<Text>) -> &Books {
        if self.is_snapshot() {
            return self;
        }
        self.standing.get_or_init(|| {
            let ledger = Arc::new(self.ledger.standing());
            Arc::new(Books {
                curves: curves(&ledger, &self.terms),
                ledger,
                label_keys: Arc::new(label_keys().into()),
                unmatched_prices: Arc::new(self.unmatched_prices().to_vec().into()),
                owners: Default::default(),
                standing: OnceLock::new(),
                ..self.clone()
            })
        })
    }

    /// Such a row is often a slip in a name. One that dismisses a resource is for nodes that may have no site.
    pub(crate) fn unmatched_prices(&self) -> &[Text] {
        self.unmatched_prices.get_or_init(|| {
            let (pricer, rows) = (Pricer::new(self.prices()), self.prices().rows());
            let mut is_matched: Vec<bool> = rows.iter().map(PriceRow::is_dismissal).collect();
            for alike in self.ledger.sites.chunk_by(|a, b| a.machine == b.machine) {
                pricer.matching(&alike[0].machine).indexes().for_each(|row| is_matched[row] = true);
            }
            let unmatched = rows.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
            unmatched.map(|(row, _)| row.selector.words().replace(", ", " ").into()).collect()
        })
    }

    #[inline]
    pub fn pod(&self, holder: u32) -> &PodCopy {
        &self.facts.pods[self.ledger.holders[holder as usize].copy as usize]
    }

    /// What a pod asks for, and where it may run.
    #[inline]
    pub fn pod_demand(&self, holder: u32) -> &Demand {
        &self.facts.demands[self.pod(holder).demand as usize]
    }

    /// A pod while its labels and its namespace's stayed the same.
    #[inline]
    pub fn pod_version(&self, holder: u32) -> Holder {
        self.ledger.holders[holder as usize]
    }

    /// In order of cluster, node name and time.
    #[inline]
    pub fn node_periods(&self) -> &[Site] {
        &self.ledger.sites
    }

    /// One for each node period, in the same order.
    #[inline]
    pub fn cost_curves(&self) -> &[Curve] {
        &self.curves
    }

    /// The shares of its node that a row stands for.
    #[inline]
    pub fn allocation(&self, row: &Row) -> &Hold {
        self.ledger.holds.of(row)
    }

    /// The device behind an allocation's share of a GPU, if it has one.
    #[inline]
    pub fn grant(&self, allocation: &Hold) -> Option<&Grant> {
        self.ledger.holds.grant(allocation)
    }

    /// For each cluster that has GPUs, the periods that were observed.
    pub fn coverage(&self) -> &BTreeMap<Text, Vec<Span>> {
        &self.ledger.coverage
    }

    /// For each cluster, with GPUs or not, the periods that a watch observed.
    pub fn watched(&self) -> &BTreeMap<Text, Vec<Span>> {
        &self.ledger.watched
    }

    /// The hour that a snapshot's run rate stands for. `None` for history.
    pub fn snapshot_hour(&self) -> Option<Span> {
        self.ledger.hour
    }

    /// The times in which pods waited for a node.
    pub fn scheduling_waits(&self) -> &[Wait] {
        &self.ledger.waits
    }

    /// Problems that belong to no node period.
    pub fn cluster_flags(&self) -> &[Flag] {
        &self.ledger.flags
    }

    pub fn measurements(&self) -> &Arc<Measurements> {
        &self.measurements
    }

    pub fn traces(&self) -> &Traces {
        &self.traces
    }

    #[inline]
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn prices(&self) -> &Prices {
        &self.terms.prices
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn is_snapshot(&self) -> bool {
        self.ledger.hour.is_some()
    }

    /// From the first to the last second observed in any cluster that has GPUs.
    pub fn covered(&self) -> Option<Span> {
        self.ledger.coverage.values().flatten().copied().reduce(Span::hull)
    }

    /// The periods in which any cluster that has GPUs was observed.
    pub fn observed(&self) -> Vec<Span> {
        Span::union(self.ledger.coverage.values().flatten().copied())
    }

    /// Each site that existed in `window`, with its curve.
    pub fn sites_in(&self, window: Span) -> impl Iterator<Item = (usize, &Site, &Curve)> {
        let all = self.ledger.sites.iter().zip(self.curves.iter()).enumerate();
        all.filter(move |(_, (site, _))| site.span.overlap(window).is_some())
            .map(|(index, (site, curve))| (index, site, curve))
    }
}
