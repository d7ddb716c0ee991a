//! Opens a history of segments, and loads the part of its ledger that some work reads.

use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Span, Timestamp};

use super::outline::Outline;
use super::{CostModel, CostModelError, build_ledger, curves};
use crate::bill::{BillSpans, BilledNode};
use crate::history::{
    ClusterHistory, FinishedRuns, History, LedgerSpans, NodeChoice, SegmentCache, SegmentError,
};
use crate::ledger::Ledger;
use crate::settings::Settings;

/// The pods of one cluster that have finished since some time.
pub struct WorkloadRuns {
    parts: Vec<Arc<FinishedRuns>>,
    since: Timestamp,
}

impl WorkloadRuns {
    /// How long each pod of a workload ran.
    pub fn durations(&self, namespace: &str, workload: &str) -> Vec<Seconds> {
        self.parts.iter().flat_map(|runs| runs.durations(namespace, workload, self.since)).collect()
    }
}

impl CostModel {
    /// A model of sealed histories, with none of its ledger loaded.
    pub fn open_history(
        clusters: Vec<ClusterHistory>,
        settings: Settings,
        cache: Arc<SegmentCache>,
    ) -> Result<CostModel, CostModelError> {
        let empty =
            CostModel::open(Facts::history(), settings.clone(), super::Provenance::Database)?;
        Ok(empty.with_history(History::open(clusters, settings.clone(), cache)?, settings))
    }

    /// The same settings for histories that have grown. Only what has changed is made again.
    pub fn with_clusters(&self, clusters: Vec<ClusterHistory>) -> Result<CostModel, SegmentError> {
        let history = self.history.as_ref().expect("only a model of histories takes new ones");
        Ok(self.with_history(history.with_clusters(clusters)?, self.settings.clone()))
    }

    /// The hash in the names of the stored summaries and sums that its settings need.
    pub fn index_key(&self) -> Option<u64> {
        self.history.as_ref().map(|history| history.index_key())
    }

    pub(super) fn with_history(&self, history: History, settings: Settings) -> CostModel {
        let owners = history.parts(Span::ALWAYS).flat_map(|(_, part)| &part.summary().owners);
        let owners: IndexSet<&Text, RandomState> = owners.collect();
        let facts = Arc::new(Facts::history());
        let ledger = build_ledger(&facts, &Settings::default());
        CostModel {
            outline: Some(Arc::new(Outline::of(&history))),
            owner_names: owners.into_iter().cloned().collect(),
            history: Some(Arc::new(history)),
            collectors: self.collectors.clone(),
            ..CostModel::unpriced(facts, ledger, settings)
        }
    }

    /// The facts of one segment or head with their ledger, priced without bills.
    pub(crate) fn of_part(facts: Arc<Facts>, settings: &Settings) -> CostModel {
        let settings = Settings { bills: Arc::default(), ..settings.clone() };
        let ledger = build_ledger(&facts, &settings);
        let curves = curves::unchecked(&ledger, &settings);
        CostModel { curves, ..CostModel::unpriced(facts, ledger, settings) }
    }

    /// Facts and their ledger, which are still to be priced.
    pub(crate) fn of_ledger(facts: Arc<Facts>, ledger: Ledger) -> CostModel {
        CostModel::unpriced(facts, Arc::new(ledger), Settings::default())
    }

    pub(crate) fn into_ledger(self) -> Ledger {
        Arc::into_inner(self.ledger).expect("a model that was never cloned has its own ledger")
    }

    /// The same model, with at least these nodes and these spans of each cluster loaded.
    pub fn with_ledger(
        &self,
        nodes: &NodeChoice,
        spans_of: impl Fn(&Text) -> LedgerSpans,
    ) -> Result<CostModel, SegmentError> {
        let Some(history) = &self.history else { return Ok(self.clone()) };
        let (assembled, spans) = history.assemble(nodes, &spans_of)?;
        Ok(self.with_ledger_of(&CostModel { loaded: Arc::new(spans), ..assembled }))
    }

    /// The same model, with the rows of these nodes in a window loaded.
    pub fn with_rows(&self, nodes: &NodeChoice, window: Span) -> Result<CostModel, SegmentError> {
        self.with_ledger(nodes, |_| LedgerSpans::of_rows(window))
    }

    /// The same model, with the ledger that is loaded in another of the same data and settings.
    pub fn with_ledger_of(&self, other: &CostModel) -> CostModel {
        CostModel {
            facts: other.facts.clone(),
            ledger: other.ledger.clone(),
            curves: other.curves.clone(),
            owners: other.owners.clone(),
            loaded: other.loaded.clone(),
            run_rate: OnceLock::new(),
            ..self.clone()
        }
    }

    /// The same model, with every cluster's last moment loaded.
    pub(super) fn with_heads(&self) -> CostModel {
        let after_all_segments = Span::new(Span::ALWAYS.end - 1, Span::ALWAYS.end);
        self.with_rows(&NodeChoice::All, after_all_segments).expect("heads are in memory")
    }

    /// This needs no ledger to be loaded.
    pub fn workload_runs(
        &self,
        cluster: &str,
        since: Timestamp,
    ) -> Result<WorkloadRuns, SegmentError> {
        let parts = match &self.history {
            Some(history) => history.finished_runs(cluster, since)?,
            None => vec![Arc::new(FinishedRuns::of(
                &self.facts,
                cluster,
                Span::new(since, Span::ALWAYS.end),
            ))],
        };
        Ok(WorkloadRuns { parts, since })
    }

    /// The loaded node periods, and any other nodes that share a bill's line in `window` with them.
    pub(crate) fn billed_nodes(&self, window: Span) -> Vec<BilledNode<'_>> {
        let Some(history) = &self.history else { return BilledNode::of_ledger(&self.ledger) };
        let billed = BillSpans::new(&self.settings.bills).lines_over(window);
        history.billed_nodes(&self.ledger, &self.loaded, billed.unwrap_or(window))
    }
}
