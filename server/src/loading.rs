//! Loads what a request needs beside the costs. The server and the commands both come through here.

use std::sync::Arc;

use anyhow::Result;
use slicebook_accounting::books::Books;
use slicebook_analysis::findings::Register;
use slicebook_api::{Dataset, Request};
use slicebook_model::time::Second;
use slicebook_model::usage::trace::Traces;

use crate::store::Store;

/// Where measurements, findings and traces are kept.
pub trait Loader {
    /// The same costs, with the measurements from this time on.
    async fn with_measurements(&self, books: Books, from: Second) -> Result<Books>;

    /// `None` where findings are not tracked.
    async fn findings(&self, books: &Books) -> Result<Option<Arc<Register>>>;

    /// `None` where the costs come with all their traces.
    fn trace_store(&self) -> Option<&Store>;
}

/// All that one request is answered from.
pub struct Loaded {
    pub books: Arc<Books>,
    findings: Option<Arc<Register>>,
}

impl Loaded {
    pub fn dataset(&self) -> Dataset<'_> {
        Dataset { books: &self.books, tracked_findings: self.findings.as_ref() }
    }
}

impl From<Arc<Books>> for Loaded {
    fn from(books: Arc<Books>) -> Loaded {
        Loaded { books, findings: None }
    }
}

pub async fn load(loader: &impl Loader, books: Arc<Books>, request: &Request, now: Second) -> Result<Loaded> {
    let mut loaded = Loaded::from(books);
    if let Some(from) = request.needs_measurements_from(&loaded.books, now) {
        loaded.books = loader.with_measurements(Books::clone(&loaded.books), from).await?.into();
    }
    if request.endpoint().needs_findings() {
        loaded.findings = loader.findings(&loaded.books).await?;
    }
    if let Some(store) = loader.trace_store()
        && let Some(lookup) = request.needs_traces(loaded.dataset(), now)
    {
        let mut traces = Traces::new();
        for target in lookup.targets {
            let trace = store.trace(&target.cluster, &target.node, lookup.window).await?;
            traces.insert((target.cluster, target.node), trace.into());
        }
        loaded.books = Books::clone(&loaded.books).with_traces(traces.into()).into();
    }
    Ok(loaded)
}
