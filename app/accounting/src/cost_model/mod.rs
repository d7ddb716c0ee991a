//! The cost model: facts, their ledger and their prices, which is all that a request is answered
//! from.

pub(crate) mod curves;
mod error;
mod loading;
mod outline;
mod priced_nodes;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::accelerator;
use slicebook_model::cluster::{CompactPod, Facts, HASH_LABELS, PodDemand, VIRTUAL_LABELS};
use slicebook_model::delivery::KnownCollector;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::CurrencyScale;
use slicebook_model::usage::rollup::Measurements;
use slicebook_model::usage::trace::Traces;

use crate::history::History;
use crate::ledger::{
    Allocation, Ledger, LedgerRow, NodePeriod, OwnerColumn, PendingPod, PodVersion,
};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{CostCurve, NodeDescription, PriceError, PriceSettings, Pricer};
use crate::settings::Settings;
use crate::share::{self, GpuGrant};
pub use error::CostModelError;
pub use loading::WorkloadRuns;
pub use outline::NodeLife;
use outline::Outline;
pub use priced_nodes::PricedNode;

/// Where the facts are from. Only a database keeps what people change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Database,
    Files,
    Demo,
}

/// Facts and settings, with the ledger and the cost curves that follow from them.
///
/// It never changes. The `with_…` methods give a new one that shares whatever stays the same.
///
/// Files are in memory as a whole. A database's history is in segments: scans read those
/// themselves, but node periods, rows and facts are there only as far as [`CostModel::with_ledger`]
/// has loaded them.
#[derive(Clone)]
pub struct CostModel {
    pub provenance: Provenance,
    pub(crate) facts: Arc<Facts>,
    settings: Settings,
    pub(crate) ledger: Arc<Ledger>,
    /// One for each node period.
    pub(crate) curves: Arc<[CostCurve]>,
    /// `None` if the ledger is whole.
    pub(crate) history: Option<Arc<History>>,
    /// With a history, what is known of all of it.
    outline: Option<Arc<Outline>>,
    /// With a history, its owners in the order in which they first appear.
    owner_names: Arc<[Text]>,
    /// With a history, the span of each cluster that the ledger is for.
    loaded: Arc<BTreeMap<Text, Span>>,
    pub(crate) collectors: Arc<[KnownCollector]>,
    pub(crate) measurements: Arc<Measurements>,
    pub(crate) traces: Arc<Traces>,

    // The rest are caches, which are filled when first used.
    /// The label keys of pods that were allocated GPUs, the most used first.
    pub(crate) label_keys: Arc<OnceLock<Vec<Text>>>,
    /// The pods' teams by the ownership rules, and as pages show them while there are no rules.
    pub(crate) owners: Arc<[OnceLock<Arc<OwnerColumn>>; 2]>,
    unmatched_prices: Arc<OnceLock<Vec<Text>>>,
    run_rate: OnceLock<Arc<CostModel>>,
}

/// The label and annotation keys that the accounting reads, some as patterns with a `*`.
pub fn meaningful_keys() -> impl Iterator<Item = &'static str> {
    NodeDescription::label_keys()
        .chain(share::LABEL_KEYS)
        .chain(VIRTUAL_LABELS.map(|(key, _)| key))
        .chain(HASH_LABELS)
        .chain(accelerator::key_patterns())
}

/// Making a cost model, and checking it.
impl CostModel {
    /// Builds the ledger, and prices it.
    pub fn open(
        facts: Facts,
        settings: impl Into<Settings>,
        provenance: Provenance,
    ) -> Result<CostModel, CostModelError> {
        let settings = settings.into();
        let ledger = build_ledger(&facts, &settings);
        let curves = curves::checked(&ledger, &settings)?;
        Ok(CostModel {
            provenance,
            curves,
            ..CostModel::unpriced(Arc::new(facts), ledger, settings)
        })
    }

    fn unpriced(facts: Arc<Facts>, ledger: Arc<Ledger>, settings: Settings) -> CostModel {
        CostModel {
            provenance: Provenance::Database,
            facts,
            curves: Arc::default(),
            settings,
            ledger,
            history: None,
            outline: None,
            owner_names: Arc::default(),
            loaded: Arc::default(),
            collectors: Arc::default(),
            measurements: Arc::default(),
            traces: Arc::default(),
            label_keys: Arc::default(),
            owners: Arc::default(),
            unmatched_prices: Arc::default(),
            run_rate: OnceLock::new(),
        }
    }

    /// The same facts under other settings. The ledger is built again only if it would differ.
    pub fn with_settings(&self, settings: Settings) -> Result<CostModel, CostModelError> {
        if let Some(history) = &self.history {
            curves::check_bill_currencies(&settings)?;
            return Ok(self.with_history(history.with_settings(settings.clone())?, settings));
        }
        let mut model = CostModel {
            unmatched_prices: Arc::default(),
            run_rate: OnceLock::new(),
            ..self.clone()
        };
        let needs_new_ledger = settings.ledger_inputs() != self.settings.ledger_inputs();
        if needs_new_ledger {
            model.ledger = build_ledger(&self.facts, &settings);
            model.label_keys = Arc::default();
        }
        if needs_new_ledger || settings.ownership_rules != self.settings.ownership_rules {
            model.owners = Arc::default();
        }
        model.curves = curves::checked(&model.ledger, &settings)?;
        model.settings = settings;
        Ok(model)
    }

    pub fn with_prices(&self, prices: PriceSettings) -> Result<CostModel, CostModelError> {
        self.with_settings(Settings { prices, ..self.settings.clone() })
    }

    pub fn with_collectors(self, collectors: Vec<KnownCollector>) -> CostModel {
        CostModel { collectors: collectors.into(), ..self }
    }

    pub fn with_measurements(self, measurements: Arc<Measurements>) -> CostModel {
        CostModel { measurements, ..self }
    }

    pub fn with_traces(self, traces: Arc<Traces>) -> CostModel {
        CostModel { traces, ..self }
    }

    /// Refuses a model whose total cost is too large to count, and which is therefore all unpriced.
    pub fn within_limit(self) -> Result<CostModel, CostModelError> {
        let first_quote = self.curves.first().map(|curve| &curve.step_at(0).quote);
        let is_history_too_large = self.history.as_ref().is_some_and(|it| it.is_too_large);
        if is_history_too_large || matches!(first_quote, Some(Err(DataProblem::BillTooLarge))) {
            let currency = self.prices().currency().into();
            return Err(CostModelError::BillTooLarge(currency, self.scale().total_max()));
        }
        Ok(self)
    }

    /// Refuses a currency that only a price's sign brought in, if a node then lacks an exchange
    /// rate.
    pub fn check_implied_currency(&self) -> Result<(), PriceError> {
        let mut origins = self.curves.iter().flat_map(|curve| curve.origins_in(Span::ALWAYS));
        if self.parts().any(|(_, part)| part.prices().lacks_exchange_rate)
            || origins.any(|(_, quote)| matches!(quote, Err(DataProblem::NoExchangeRate { .. })))
        {
            return Err(PriceError::ImpliedCurrency(self.prices().currency().into()));
        }
        Ok(())
    }

    /// A snapshot of the last second that was observed. It keeps the label keys of the whole
    /// history, which `label_keys` gives.
    pub(crate) fn run_rate(&self, label_keys: impl FnOnce() -> Vec<Text>) -> &CostModel {
        if self.is_snapshot() {
            return self;
        }
        self.run_rate.get_or_init(|| {
            let latest = self.with_heads();
            let ledger = Arc::new(latest.ledger.run_rate(self.coverage()));
            Arc::new(CostModel {
                curves: curves::unchecked(&ledger, &self.settings),
                ledger,
                history: None,
                outline: None,
                label_keys: Arc::new(label_keys().into()),
                unmatched_prices: Arc::new(self.unmatched_prices().to_vec().into()),
                owners: Arc::default(),
                run_rate: OnceLock::new(),
                ..latest
            })
        })
    }
}

fn build_ledger(facts: &Facts, settings: &Settings) -> Arc<Ledger> {
    let pricer = Pricer::new(&settings.prices);
    Arc::new(Ledger::build(facts, &pricer, &settings.ownership_changes()))
}

/// What it was made from.
impl CostModel {
    #[inline]
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn prices(&self) -> &PriceSettings {
        &self.settings.prices
    }

    /// How amounts in the reporting currency are counted.
    pub fn scale(&self) -> CurrencyScale {
        CurrencyScale::of(self.prices().currency())
    }

    pub fn collectors(&self) -> &[KnownCollector] {
        &self.collectors
    }

    pub fn measurements(&self) -> &Arc<Measurements> {
        &self.measurements
    }

    /// Only those of the nodes and times that a request or an inspection needs are loaded.
    pub fn traces(&self) -> &Traces {
        &self.traces
    }

    /// Describes each price row that matches no node, which often means a misspelled name.
    pub(crate) fn unmatched_prices(&self) -> &[Text] {
        self.unmatched_prices.get_or_init(|| {
            let pricer = Pricer::new(self.prices());
            let rows = self.prices().rows();
            let counted = rows.iter().zip(pricer.node_counts(self.node_kinds()));
            // A row that dismisses a resource is for nodes that may not be in the ledger.
            let unmatched = counted.filter(|(row, nodes)| *nodes == 0 && !row.is_dismissal());
            unmatched.map(|(row, _)| row.selector.joined(" ").into()).collect()
        })
    }
}

/// The interface to the [ledger](crate::ledger), and the only way for other crates to read it.
impl CostModel {
    /// Of nodes with GPUs and without, in order of cluster, node name and time.
    #[inline]
    pub fn node_periods(&self) -> &[NodePeriod] {
        &self.ledger.node_periods
    }

    /// One for each node period, in the same order.
    #[inline]
    pub fn cost_curves(&self) -> &[CostCurve] {
        &self.curves
    }

    /// Each node period that overlaps `window`, with its index and its cost curve.
    pub fn node_periods_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (usize, &NodePeriod, &CostCurve)> {
        self.node_periods()
            .iter()
            .zip(self.cost_curves())
            .enumerate()
            .map(|(index, (period, curve))| (index, period, curve))
            .filter(move |(_, period, _)| period.span.overlap(window).is_some())
    }

    /// [`Self::node_periods_in`], of the nodes that have GPUs.
    pub fn gpu_node_periods_in(
        &self,
        window: Span,
    ) -> impl Iterator<Item = (usize, &NodePeriod, &CostCurve)> {
        self.node_periods_in(window).filter(|(_, period, _)| period.has_gpus())
    }

    /// [`Self::node_periods`], of the nodes that have GPUs.
    pub fn gpu_node_periods(&self) -> impl Iterator<Item = &NodePeriod> {
        self.node_periods().iter().filter(|period| period.has_gpus())
    }

    /// Whether any node has a GPU at any time.
    pub fn has_gpus(&self) -> bool {
        self.parts().any(|(_, part)| part.summary().has_gpus())
            || self.gpu_node_periods().next().is_some()
    }

    /// The shares of its node that a row stands for.
    #[inline]
    pub fn allocation(&self, row: &LedgerRow) -> &Allocation {
        self.ledger.allocations.of_row(row)
    }

    /// The devices behind an allocation's share of GPUs, if it has any.
    #[inline]
    pub fn grant(&self, allocation: &Allocation) -> Option<&GpuGrant> {
        self.ledger.allocations.grant(allocation)
    }

    /// The pod version that a row names.
    #[inline]
    pub fn pod_version(&self, pod_version: u32) -> PodVersion {
        self.ledger.pod_versions[pod_version as usize]
    }

    /// The observed copy of a pod that counts for a pod version.
    #[inline]
    pub fn pod(&self, pod_version: u32) -> &CompactPod {
        &self.facts.pods[self.pod_version(pod_version).pod_index as usize]
    }

    /// What a pod requests, and where it may run.
    #[inline]
    pub fn pod_demand(&self, pod_version: u32) -> &PodDemand {
        &self.facts.demands[self.pod(pod_version).demand as usize]
    }

    /// The times in which GPU pods waited for a node.
    pub fn scheduling_waits(&self) -> &[PendingPod] {
        &self.ledger.pending_pods
    }

    /// The problems that belong to no node period.
    pub fn cluster_flags(&self) -> &[ProblemOccurrence] {
        self.outline.as_ref().map_or(&self.ledger.problems, |outline| &outline.problems)
    }

    /// Whether it gives a run rate from one moment, rather than costs over a history.
    pub fn is_snapshot(&self) -> bool {
        self.ledger.snapshot_hour.is_some()
    }

    /// The hour that a snapshot's run rate stands for. `None` for history.
    pub fn snapshot_hour(&self) -> Option<Span> {
        self.ledger.snapshot_hour
    }

    /// For each cluster that has GPUs, the periods that were observed.
    pub fn coverage(&self) -> &BTreeMap<Text, Vec<Span>> {
        self.outline.as_ref().map_or(&self.ledger.coverage, |outline| &outline.coverage)
    }

    /// For each cluster, with GPUs or not, the periods that were observed.
    pub fn full_coverage(&self) -> &BTreeMap<Text, Vec<Span>> {
        self.outline.as_ref().map_or(&self.ledger.full_coverage, |outline| &outline.full_coverage)
    }

    /// For each cluster, with GPUs or not, the periods that a watch observed.
    pub fn watched(&self) -> &BTreeMap<Text, Vec<Span>> {
        self.outline.as_ref().map_or(&self.ledger.watched, |outline| &outline.watched)
    }

    /// When a cluster was last observed, if it has GPUs.
    pub fn observed_until(&self, cluster: &str) -> Option<Timestamp> {
        Some(self.coverage().get(cluster)?.last()?.end)
    }

    /// From the first to the last second observed in any cluster that has GPUs.
    pub fn observed_span(&self) -> Option<Span> {
        self.coverage().values().flatten().copied().reduce(Span::hull)
    }

    /// The periods in which any cluster that has GPUs was observed.
    pub fn observed_periods(&self) -> Vec<Span> {
        Span::union(self.coverage().values().flatten().copied())
    }
}
