//! What the worker keeps between calls, and how it handles each call.

use std::error::Error;

use slicebook_accounting::report::Scope;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::planner_session::{PlannerSession, PlannerTask};
use slicebook_api::worker_protocol::WorkerCall;
use slicebook_api::{Endpoint, ProposedEdit, answer};
use slicebook_model::time::Timestamp;
use slicebook_planner::SCENARIO_BYTES_MAX;
use web_sys::File;

use crate::file::read_up_to_limit;
use crate::open::{LocalData, open_files};

/// After this long a search returns its best plan so far, so that the page can cancel it.
const SEARCH_MILLISECONDS: f64 = 100.0;
/// The author of every edit.
const AUTHOR: &str = "You, in this browser";

/// The open files and the planner's search.
#[derive(Default)]
pub struct WorkerState {
    data: Option<LocalData>,
    planner: PlannerSession,
}

fn now() -> Timestamp {
    (js_sys::Date::now() / 1000.0) as Timestamp
}

impl WorkerState {
    /// Returns the reply's body, which is empty for a call that only changes something.
    pub fn handle(&mut self, call: WorkerCall, files: &[File]) -> Result<String, Box<dyn Error>> {
        match call {
            WorkerCall::Open(options) => {
                self.data = Some(open_files(&options, files, now())?);
                Ok(String::new())
            }
            WorkerCall::Ask(url) => {
                let cost_model = &self.data()?.cost_model;
                Ok(answer(cost_model, &Scope::Everything, &url.parse()?, now())?.into_body())
            }
            WorkerCall::Edit(endpoint) => {
                self.edit(endpoint, &files[0])?;
                Ok(String::new())
            }
            WorkerCall::Edits => Ok(serde_json::to_string(&self.data()?.edits)?),
            WorkerCall::Plan(task) => self.plan(task, files),
        }
    }

    fn data(&mut self) -> Result<&mut LocalData, &'static str> {
        self.data.as_mut().ok_or("no files are open")
    }

    fn edit(&mut self, endpoint: Endpoint, body: &File) -> Result<(), Box<dyn Error>> {
        let data = self.data()?;
        let body = read_up_to_limit(body, SHEET_BYTES_MAX)?;
        let proposal = ProposedEdit::read(endpoint, &body, &data.cost_model, AUTHOR, now())?;
        data.cost_model = proposal.edit.applied_to(&data.cost_model)?;
        data.edits.keep(data.cost_model.settings());
        Ok(())
    }

    fn plan(&mut self, task: PlannerTask, files: &[File]) -> Result<String, Box<dyn Error>> {
        let mut contents = Vec::new();
        for file in files {
            contents.push((file.name(), read_up_to_limit(file, SCENARIO_BYTES_MAX)?));
        }
        let deadline = js_sys::Date::now() + SEARCH_MILLISECONDS;
        Ok(self.planner.handle(task, &contents, || js_sys::Date::now() < deadline)?)
    }
}
