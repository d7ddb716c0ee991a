//! What all request handlers share.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_analysis::findings::FindingTracker;
use slicebook_model::time::Timestamp;

use super::assets::Asset;
use crate::access::AccessControl;
use crate::cost_model_cache::CostModelCache;
use crate::findings::FindingsMonitor;
use crate::ingest::IngestQueue;
use crate::loading::{Inspection, Loader};
use crate::metrics::ServerMetrics;
use crate::store::Store;

/// The services of a running server.
pub struct AppState {
    pub cache: Arc<CostModelCache>,
    pub access: AccessControl,
    pub metrics: Arc<ServerMetrics>,
    /// A temporary one while the server shows files or the demo.
    pub store: Store,
    /// `None` while the server shows files or the demo.
    pub ingest: Option<IngestQueue>,
    /// `None` then too, since the findings of fixed data are evaluated for each request.
    pub findings_monitor: Option<Arc<FindingsMonitor>>,
    pub dashboard: &'static [Asset],
}

/// The extractor by which a handler gets the [`AppState`].
pub type SharedState = State<Arc<AppState>>;

impl AppState {
    /// The tracked findings, if the server has a database.
    pub(super) async fn tracked_findings(&self) -> Result<Option<Arc<FindingTracker>>> {
        match &self.findings_monitor {
            Some(monitor) => Ok(Some(monitor.current_findings().await?.tracker)),
            None => Ok(None),
        }
    }
}

impl Loader for AppState {
    async fn with_measurements(&self, cost_model: CostModel, from: Timestamp) -> Result<CostModel> {
        if cost_model.provenance != Provenance::Database {
            return Ok(cost_model);
        }
        self.cache.with_measurements(cost_model, from).await
    }

    async fn findings(&self, _: &CostModel) -> Result<Option<Inspection>> {
        match &self.findings_monitor {
            Some(monitor) => Ok(Some(monitor.current_findings().await?)),
            None => Ok(None),
        }
    }

    fn trace_store(&self) -> Option<&Store> {
        self.findings_monitor.is_some().then_some(&self.store)
    }
}
