//! Loads the measurements, findings and traces that a request needs, for the server and commands.

use std::sync::Arc;

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::FindingTracker;
use slicebook_api::{ApiRequest, Dataset};
use slicebook_model::time::Timestamp;
use slicebook_model::usage::trace::Traces;

use crate::store::Store;

/// Where measurements, findings and traces are kept.
pub trait Loader {
    /// The same costs, with the measurements from this time on.
    async fn with_measurements(&self, cost_model: CostModel, from: Timestamp) -> Result<CostModel>;

    /// `None` where findings are not tracked.
    async fn findings(&self, cost_model: &CostModel) -> Result<Option<Inspection>>;

    /// `None` where the costs come with all their traces.
    fn trace_store(&self) -> Option<&Store>;
}

/// Findings, with the part of the ledger that they are listed from.
#[derive(Clone)]
pub struct Inspection {
    pub tracker: Arc<FindingTracker>,
    pub ledger: Arc<CostModel>,
}

/// All that one request is answered from.
pub struct Loaded {
    pub cost_model: Arc<CostModel>,
    findings: Option<Arc<FindingTracker>>,
}

impl Loaded {
    pub fn dataset(&self) -> Dataset<'_> {
        Dataset { cost_model: &self.cost_model, tracked_findings: self.findings.as_ref() }
    }
}

impl From<Arc<CostModel>> for Loaded {
    fn from(cost_model: Arc<CostModel>) -> Loaded {
        Loaded { cost_model, findings: None }
    }
}

/// Adds to a cost model what the request says that it needs.
pub async fn load(
    loader: &impl Loader,
    cost_model: Arc<CostModel>,
    request: &ApiRequest,
    now: Timestamp,
) -> Result<Loaded> {
    let mut loaded = Loaded::from(cost_model);
    if let Some(from) = request.needs_measurements_from(&loaded.cost_model, now) {
        let cost_model = CostModel::clone(&loaded.cost_model);
        loaded.cost_model = Arc::new(loader.with_measurements(cost_model, from).await?);
    }
    if request.endpoint().needs_findings()
        && let Some(Inspection { tracker, ledger }) = loader.findings(&loaded.cost_model).await?
    {
        loaded.cost_model = Arc::new(loaded.cost_model.with_ledger_of(&ledger));
        loaded.findings = Some(tracker);
    }
    if let Some(store) = loader.trace_store()
        && let Some(lookup) = request.needs_traces(loaded.dataset(), now)
    {
        let mut traces = Traces::new();
        for target in lookup.targets {
            let trace = store.trace(&target.cluster, &target.node, lookup.window).await?;
            traces.insert((target.cluster, target.node), trace.into());
        }
        loaded.cost_model = CostModel::clone(&loaded.cost_model).with_traces(traces.into()).into();
    }
    Ok(loaded)
}
