//! Facts, their ledger and their prices: all that is needed to answer a request.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rust_decimal::Decimal;

use crate::bill::BillMatching;
use crate::ledger::{
    Allocation, Ledger, LedgerRow, NodePeriod, OwnerColumn, PendingPod, PodVersion,
};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{CostCurve, NodeDescription, PriceError, PriceRow, PriceSettings, Pricer, USD};
use crate::settings::Settings;
use crate::share::GpuGrant;
pub use slicebook_model::cluster::{CompactPod, Facts, HASH_LABELS, PodDemand, VIRTUAL_LABELS};
use slicebook_model::delivery::KnownCollector;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp, Zone};
use slicebook_model::units::CurrencyScale;
use slicebook_model::usage::rollup::Measurements;
use slicebook_model::usage::trace::Traces;

#[derive(Debug, thiserror::Error)]
pub enum CostModelError {
    #[error(
        "at these prices all nodes together cost more than the limit of {1:e} {0}. Check the prices."
    )]
    BillTooLarge(Text, f64),
    #[error(
        "a cloud bill is in {bill}, but the books would be in {cost_model}, and only USD is converted. Keep the books in {bill}, or remove that bill."
    )]
    ForeignBill { bill: Text, cost_model: Text },
    #[error(
        "a cloud bill is in USD, and there would be no exchange rate to {0} for {1}. Set one on the Prices page."
    )]
    UnconvertedBill(Text, String),
}

/// Where the facts are from. Only a database keeps what people change.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Database,
    Files,
    Demo,
}

#[derive(Clone)]
pub struct CostModel {
    pub provenance: Provenance,
    pub(crate) facts: Arc<Facts>,
    pub(crate) ledger: Arc<Ledger>,
    /// One for each site.
    pub(crate) curves: Arc<[CostCurve]>,
    /// The label keys of pods that held GPUs, the most used first.
    pub(crate) label_keys: Arc<OnceLock<Vec<Text>>>,
    pub(crate) collectors: Arc<[KnownCollector]>,
    pub(crate) measurements: Arc<Measurements>,
    /// Of the nodes and the times that a request or an inspection needs.
    pub(crate) traces: Arc<Traces>,
    /// By rule, and as pages show them without rules.
    pub(crate) owners: Arc<[OnceLock<Arc<OwnerColumn>>; 2]>,
    /// The price rows that match no node, in words.
    unmatched_prices: Arc<OnceLock<Vec<Text>>>,
    settings: Settings,
    run_rate: OnceLock<Arc<CostModel>>,
}

/// The label and annotation keys that the rules read, some as patterns with a `*`.
pub fn meaningful_keys() -> impl Iterator<Item = &'static str> {
    let of_nodes = NodeDescription::label_keys()
        .chain(crate::share::LABEL_KEYS)
        .chain(VIRTUAL_LABELS.map(|(key, _)| key));
    of_nodes.chain(HASH_LABELS).chain(slicebook_model::accelerator::key_patterns())
}

/// What a site's bill makes an hour of it cost, and in which currency.
type Billed<'a> = (&'a [(Span, Decimal)], &'a str);

fn curves(ledger: &Ledger, settings: &Settings) -> Arc<[CostCurve]> {
    let pricer = Pricer::new(&settings.prices);
    let is_history = ledger.snapshot_hour.is_none();
    let matching = BillMatching::new(ledger, if is_history { &settings.bills } else { &[] });
    let matched = matching.resources.iter().filter(|resource| !resource.node_periods.is_empty());
    let spreads: Vec<_> =
        matched.map(|resource| (resource, matching.spread(resource).hourly)).collect();
    let mut billed: Vec<Billed> = vec![(&[], USD); ledger.node_periods.len()];
    for (resource, hourly) in &spreads {
        for &node_period in resource.node_periods.iter() {
            billed[node_period] = (hourly, resource.currency);
        }
    }
    let curve = |(node_period, (hourly, currency)): (&NodePeriod, Billed)| {
        let rows = pricer.matching(&node_period.machine);
        let size = node_period.size();
        let changes = rows
            .price_changes()
            .filter(|_| is_history)
            .chain(hourly.iter().flat_map(|(span, _)| [span.start, span.end]));
        let quote = |time| match hourly.get(hourly.partition_point(|(span, _)| span.end <= time)) {
            Some(&(span, amount)) if span.contains(time) => {
                rows.quote_from_bill((amount, currency), size, time)
            }
            _ => rows.quote(size, time),
        };
        CostCurve::new(
            node_period.span.cut(changes).into_iter().map(|span| (span, quote(span.start))),
        )
    };
    ledger.node_periods.iter().zip(billed).map(curve).collect()
}

fn checked_curves(
    ledger: &Ledger,
    settings: &Settings,
) -> Result<Arc<[CostCurve]>, CostModelError> {
    let cost_model = settings.prices.currency();
    if let Some(bill) =
        settings.bills.iter().find(|bill| bill.currency != USD && bill.currency != cost_model)
    {
        return Err(CostModelError::ForeignBill {
            bill: bill.currency.clone(),
            cost_model: cost_model.into(),
        });
    }
    let mut starts = settings
        .bills
        .iter()
        .filter(|bill| bill.currency != cost_model)
        .filter_map(|bill| Some(bill.span()?.start));
    if let Some(start) = starts.find(|&start| settings.prices.exchange_rate(USD, start).is_none()) {
        return Err(CostModelError::UnconvertedBill(
            cost_model.into(),
            Zone::UTC.format(start, "%Y-%m"),
        ));
    }
    let curves = curves(ledger, settings);
    let bills = curves.iter().flat_map(|curve| &curve.steps).filter_map(|step| {
        Some(
            f64::try_from(step.quote.as_ref().ok()?.node_hourly).ok()? * step.span.seconds() as f64
                / HOUR as f64,
        )
    });
    // Time alone can take a mistyped price past the limit, and the books must still open for it to be mended.
    if bills.sum::<f64>() > CurrencyScale::of(cost_model).total_max() {
        return Ok(ledger
            .node_periods
            .iter()
            .map(|node_period| CostCurve::new([(node_period.span, Err(DataProblem::BillTooLarge))]))
            .collect());
    }
    Ok(curves)
}

fn ledger(facts: &Facts, settings: &Settings) -> Arc<Ledger> {
    Arc::new(Ledger::build(facts, &Pricer::new(&settings.prices), &settings.ownership_changes()))
}

impl CostModel {
    pub fn open(
        facts: Facts,
        settings: impl Into<Settings>,
        provenance: Provenance,
    ) -> Result<CostModel, CostModelError> {
        let settings = settings.into();
        let ledger = ledger(&facts, &settings);
        Ok(CostModel {
            provenance,
            facts: Arc::new(facts),
            curves: checked_curves(&ledger, &settings)?,
            ledger,
            label_keys: Arc::default(),
            measurements: Arc::default(),
            traces: Arc::default(),
            collectors: Arc::default(),
            owners: Default::default(),
            unmatched_prices: Arc::default(),
            settings,
            run_rate: OnceLock::new(),
        })
    }

    /// Refuses books that cost more than figures can hold, and so are all unpriced.
    pub fn within_limit(self) -> Result<CostModel, CostModelError> {
        match self.curves.first().map(|curve| &curve.steps[0].quote) {
            Some(Err(DataProblem::BillTooLarge)) => Err(CostModelError::BillTooLarge(
                self.prices().currency().into(),
                self.scale().total_max(),
            )),
            _ => Ok(self),
        }
    }

    /// Refuses a currency that only a price's sign brought in, if some node then lacks an exchange rate.
    pub fn check_implied_currency(&self) -> Result<(), PriceError> {
        let mut steps = self.curves.iter().flat_map(|curve| &curve.steps);
        if steps.any(|step| matches!(step.quote, Err(DataProblem::NoExchangeRate { .. }))) {
            return Err(PriceError::ImpliedCurrency(self.prices().currency().into()));
        }
        Ok(())
    }

    pub fn scale(&self) -> CurrencyScale {
        CurrencyScale::of(self.prices().currency())
    }

    pub fn with_prices(&self, prices: PriceSettings) -> Result<CostModel, CostModelError> {
        self.with_settings(Settings { prices, ..self.settings.clone() })
    }

    /// The same facts on other terms. Only a change to what some node is, or to a rule's dates, rebuilds the ledger.
    pub fn with_settings(&self, settings: Settings) -> Result<CostModel, CostModelError> {
        let shape = |settings: &Settings| {
            let with_cards = settings.prices.rows().iter().filter(|row| row.affects_gpu_count());
            let cards: Vec<PriceRow> = with_cards
                .map(|row| PriceRow { price: None, currency: None, ..row.clone() })
                .collect();
            (cards, settings.prices.spot_labels().to_vec(), settings.ownership_changes())
        };
        let mut cost_model = CostModel {
            run_rate: OnceLock::new(),
            unmatched_prices: Arc::default(),
            ..self.clone()
        };
        if shape(&settings) != shape(&self.settings) {
            cost_model.ledger = ledger(&self.facts, &settings);
            cost_model.label_keys = Arc::default();
        }
        if settings.ownership_rules != self.settings.ownership_rules
            || !Arc::ptr_eq(&cost_model.ledger, &self.ledger)
        {
            cost_model.owners = Default::default();
        }
        Ok(CostModel {
            curves: checked_curves(&cost_model.ledger, &settings)?,
            settings,
            ..cost_model
        })
    }

    pub fn with_collectors(self, roster: Vec<KnownCollector>) -> CostModel {
        CostModel { collectors: roster.into(), ..self }
    }

    pub fn with_measurements(self, measurements: Arc<Measurements>) -> CostModel {
        CostModel { measurements, ..self }
    }

    pub fn with_traces(self, traces: Arc<Traces>) -> CostModel {
        CostModel { traces, ..self }
    }

    /// When a cluster was last observed, if it has GPUs.
    pub fn observed_until(&self, cluster: &str) -> Option<Timestamp> {
        Some(self.ledger.coverage.get(cluster)?.last()?.end)
    }

    pub fn collectors(&self) -> &[KnownCollector] {
        &self.collectors
    }

    /// As a snapshot of the last moment observed.
    pub(crate) fn run_rate(&self, label_keys: impl FnOnce() -> Vec<Text>) -> &CostModel {
        if self.is_snapshot() {
            return self;
        }
        self.run_rate.get_or_init(|| {
            let ledger = Arc::new(self.ledger.run_rate());
            Arc::new(CostModel {
                curves: curves(&ledger, &self.settings),
                ledger,
                label_keys: Arc::new(label_keys().into()),
                unmatched_prices: Arc::new(self.unmatched_prices().to_vec().into()),
                owners: Default::default(),
                run_rate: OnceLock::new(),
                ..self.clone()
            })
        })
    }

    /// Such a row is often a slip in a name. One that dismisses a resource is for nodes that may have no site.
    pub(crate) fn unmatched_prices(&self) -> &[Text] {
        self.unmatched_prices.get_or_init(|| {
            let pricer = Pricer::new(self.prices());
            let rows = self.prices().rows();
            let mut is_matched: Vec<bool> = rows.iter().map(PriceRow::is_dismissal).collect();
            for alike in self.ledger.node_periods.chunk_by(|a, b| a.machine == b.machine) {
                for row in pricer.matching(&alike[0].machine).indexes() {
                    is_matched[row] = true;
                }
            }
            let unmatched = rows.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
            unmatched.map(|(row, _)| row.selector.describe().replace(", ", " ").into()).collect()
        })
    }

    #[inline]
    pub fn pod(&self, pod_version: u32) -> &CompactPod {
        &self.facts.pods[self.ledger.pod_versions[pod_version as usize].pod_index as usize]
    }

    /// What a pod asks for, and where it may run.
    #[inline]
    pub fn pod_demand(&self, pod_version: u32) -> &PodDemand {
        &self.facts.demands[self.pod(pod_version).demand as usize]
    }

    /// A pod while its labels and its namespace's stayed the same.
    #[inline]
    pub fn pod_version(&self, pod_version: u32) -> PodVersion {
        self.ledger.pod_versions[pod_version as usize]
    }

    /// In order of cluster, node name and time.
    #[inline]
    pub fn node_periods(&self) -> &[NodePeriod] {
        &self.ledger.node_periods
    }

    /// One for each node period, in the same order.
    #[inline]
    pub fn cost_curves(&self) -> &[CostCurve] {
        &self.curves
    }

    /// The shares of its node that a row stands for.
    #[inline]
    pub fn allocation(&self, row: &LedgerRow) -> &Allocation {
        self.ledger.allocations.of_row(row)
    }

    /// The device behind an allocation's share of a GPU, if it has one.
    #[inline]
    pub fn grant(&self, allocation: &Allocation) -> Option<&GpuGrant> {
        self.ledger.allocations.grant(allocation)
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
        self.ledger.snapshot_hour
    }

    /// The times in which pods waited for a node.
    pub fn scheduling_waits(&self) -> &[PendingPod] {
        &self.ledger.pending_pods
    }

    /// Problems that belong to no node period.
    pub fn cluster_flags(&self) -> &[ProblemOccurrence] {
        &self.ledger.problems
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

    pub fn prices(&self) -> &PriceSettings {
        &self.settings.prices
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_snapshot(&self) -> bool {
        self.ledger.snapshot_hour.is_some()
    }

    /// From the first to the last second observed in any cluster that has GPUs.
    pub fn observed_span(&self) -> Option<Span> {
        self.ledger.coverage.values().flatten().copied().reduce(Span::hull)
    }

    /// The periods in which any cluster that has GPUs was observed.
    pub fn observed_periods(&self) -> Vec<Span> {
        Span::union(self.ledger.coverage.values().flatten().copied())
    }

    /// Each site that existed in `window`, with its curve.
    pub fn node_periods_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (usize, &NodePeriod, &CostCurve)> {
        let all = self.ledger.node_periods.iter().zip(self.curves.iter()).enumerate();
        all.filter(move |(_, (node_period, _))| node_period.span.overlap(window).is_some())
            .map(|(index, (node_period, curve))| (index, node_period, curve))
    }
}
