//! The Web Worker that does the planner's slow work: solving, sheets, links and exports.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use leptos::prelude::*;
use serde::de::DeserializeOwned;
use slicebook_api::planner_session::PlannerTask;
use slicebook_api::worker_protocol::WorkerCall;
use web_sys::Blob;

use crate::worker::EngineWorker;

type StartingWorker = Shared<LocalBoxFuture<'static, Result<Rc<EngineWorker>, String>>>;

/// Starts when it is first needed, and again after a failure.
#[derive(Clone, Copy)]
pub struct PlannerWorker(StoredValue<Option<StartingWorker>, LocalStorage>);

impl PlannerWorker {
    pub fn new() -> PlannerWorker {
        PlannerWorker(StoredValue::new_local(None))
    }

    /// Once the worker has loaded, planning needs nothing more from the server.
    pub async fn start(self) -> Result<Rc<EngineWorker>, String> {
        let starting = self.0.write_value().get_or_insert_with(start_worker).clone();
        starting.await.inspect_err(|_| self.0.set_value(None))
    }

    pub async fn run<T: DeserializeOwned>(
        self,
        task: PlannerTask,
        files: &[Blob],
    ) -> Result<T, String> {
        let reply = self.call(task, files).await?;
        serde_json::from_str(&reply).map_err(|error| error.to_string())
    }

    async fn call(self, task: PlannerTask, files: &[Blob]) -> Result<String, String> {
        let worker = self.start().await?;
        let reply = worker.call(WorkerCall::Plan(task), files).await;
        if worker.has_stopped() {
            self.0.set_value(None);
        }
        reply
    }
}

fn start_worker() -> StartingWorker {
    EngineWorker::start(|_| {}).map(|worker| worker.map(Rc::new)).boxed_local().shared()
}
