//! The state of the Plan page: the open scenario, its undo history and the solver's search.

use std::sync::Arc;
use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use slicebook_accounting::price::{USD, is_sheet_name};
use slicebook_api::planner_session::{PlannerTask, ScenarioQuestion, SolverProgress};
use slicebook_model::text::Text;
use slicebook_planner::{PlanEdit, Scenario};
use slicebook_render::Address;
use web_sys::{Blob, File};

use super::worker::PlannerWorker;
use crate::app::{App, app};
use crate::asking::LoadState;
use crate::route::Page;

pub const SCENARIO_FILE_ENDING: &str = ".slicebook.json";
const UNDO_STEPS_MAX: usize = 200;
/// Work that follows an edit waits this long, so that a run of edits stays quick.
const DELAY_AFTER_EDIT: Duration = Duration::from_millis(200);

/// The planner's state. The shell owns it, so that it outlives a change of page.
#[derive(Clone, Copy)]
pub struct Planner {
    pub(super) app: App,
    pub(super) worker: PlannerWorker,
    pub(super) current: RwSignal<Option<Arc<Scenario>>>,
    /// Set if the scenario was made from the fleet, and not from sheets or a link.
    pub(super) origin: RwSignal<Option<FleetOrigin>>,
    pub(super) selected: RwSignal<Option<GpuPosition>>,
    pub(super) solver_progress: RwSignal<Option<SolverProgress>>,
    pub(super) failure: RwSignal<Option<String>>,
    pub(super) is_opening: RwSignal<bool>,
    undo_stack: RwSignal<Vec<Snapshot>>,
    redo_stack: RwSignal<Vec<Snapshot>>,
    /// Rises with each search, and when one is cancelled or out of date.
    search_number: StoredValue<u32>,
}

/// What a plan was made from, so that it can say when its prices are out of date.
#[derive(Clone)]
pub struct FleetOrigin {
    pub address: Address,
    pub prices_revision: Text,
}

/// A GPU in the plan, by the index of its node and its index there.
#[derive(Clone, Copy, PartialEq)]
pub struct GpuPosition {
    pub node: usize,
    pub gpu: usize,
}

/// A direction in the undo history.
#[derive(Clone, Copy)]
pub enum HistoryStep {
    Undo,
    Redo,
}

/// What undo goes back to.
struct Snapshot {
    scenario: Option<Arc<Scenario>>,
    origin: Option<FleetOrigin>,
}

pub fn planner() -> Planner {
    expect_context()
}

pub fn empty_scenario() -> Scenario {
    Scenario { currency: USD.into(), ..Scenario::default() }
}

impl Planner {
    pub fn new() -> Planner {
        Planner {
            app: app(),
            worker: PlannerWorker::new(),
            current: RwSignal::new(None),
            origin: RwSignal::new(None),
            selected: RwSignal::new(None),
            solver_progress: RwSignal::new(None),
            failure: RwSignal::new(None),
            is_opening: RwSignal::new(false),
            undo_stack: RwSignal::default(),
            redo_stack: RwSignal::default(),
            search_number: StoredValue::new(0),
        }
    }

    pub(super) fn scenario(self) -> Arc<Scenario> {
        self.current.get().unwrap_or_default()
    }

    pub(super) fn scenario_untracked(self) -> Arc<Scenario> {
        self.current.get_untracked().unwrap_or_default()
    }

    /// Asks the worker about the open scenario.
    pub(super) async fn ask<T: DeserializeOwned>(
        self,
        question: ScenarioQuestion,
    ) -> Result<T, String> {
        let scenario = Box::new(Scenario::clone(&self.scenario_untracked()));
        self.worker.run(PlannerTask::About(scenario, question), &[]).await
    }

    /// Keeps the answer to a question up to date with the scenario.
    pub(super) fn follow<T: DeserializeOwned + Send + Sync + 'static>(
        self,
        question: ScenarioQuestion,
    ) -> (ReadSignal<Option<T>>, LoadState) {
        let (latest, set_latest) = signal(None);
        let progress = LoadState::new();
        Effect::new(move |earlier_timer: Option<Option<TimeoutHandle>>| {
            let asked_about = self.scenario();
            progress.begin();
            let ask = async move {
                let reply = self.ask(question).await;
                if Arc::ptr_eq(&asked_about, &self.scenario_untracked()) {
                    progress.end(reply.map(|answer| _ = set_latest.try_set(Some(answer))));
                }
            };
            let mut delay = Duration::ZERO;
            if let Some(timer) = earlier_timer.flatten() {
                timer.clear();
                delay = DELAY_AFTER_EDIT;
            }
            set_timeout_with_handle(move || spawn_local(ask), delay).ok()
        });
        (latest, progress)
    }
}

/// Edits and their history.
impl Planner {
    pub(super) fn try_edit(self, edit: PlanEdit) -> Result<(), String> {
        let scenario = self.scenario_untracked();
        let affects_search = match &edit {
            PlanEdit::SetAssumptions(new) => new.mig_overhead != scenario.assumptions.mig_overhead,
            PlanEdit::ReplaceNodes(_) | PlanEdit::SetSchedule(_) => false,
            _ => true,
        };
        let edited = scenario.edited(edit).map_err(|error| error.to_string())?;
        if affects_search {
            self.discard_search();
        }
        self.push(Some(edited));
        Ok(())
    }

    /// Tells of a refusal in the status line.
    pub(super) fn edit(self, edit: PlanEdit) {
        if let Err(cause) = self.try_edit(edit) {
            self.app.show_status(format!("Not possible: {cause}"));
        }
    }

    /// Opens another scenario, or none. Even this can be undone.
    pub(super) fn replace(self, scenario: Option<Scenario>) {
        self.discard_search();
        self.push(scenario);
        self.origin.set(None);
    }

    pub(super) fn can_step(self, step: HistoryStep) -> bool {
        match step {
            HistoryStep::Undo => !self.undo_stack.read().is_empty(),
            HistoryStep::Redo => !self.redo_stack.read().is_empty(),
        }
    }

    pub(super) fn step(self, step: HistoryStep) {
        let (from, to) = match step {
            HistoryStep::Undo => (self.undo_stack, self.redo_stack),
            HistoryStep::Redo => (self.redo_stack, self.undo_stack),
        };
        let Some(target) = from.write().pop() else { return };
        to.write().push(self.snapshot());
        self.origin.set(target.origin);
        self.discard_search();
        self.show(target.scenario);
    }

    /// Whether nothing has been opened, nor is about to be.
    pub(super) fn is_untouched(self) -> bool {
        self.undo_stack.read_untracked().is_empty()
            && self.redo_stack.read_untracked().is_empty()
            && !self.is_opening.get_untracked()
    }

    /// Whether the scenario is more than the fleet as it was opened.
    pub(super) fn has_own_work(self) -> bool {
        let opening_steps = if self.origin.read_untracked().is_some() { 1 } else { 0 };
        self.undo_stack.read_untracked().len() > opening_steps
    }

    fn snapshot(self) -> Snapshot {
        Snapshot { scenario: self.current.get_untracked(), origin: self.origin.get_untracked() }
    }

    fn push(self, scenario: Option<Scenario>) {
        self.undo_stack.update(|stack| {
            stack.drain(..stack.len().saturating_sub(UNDO_STEPS_MAX));
            stack.push(self.snapshot());
        });
        self.redo_stack.write().clear();
        self.show(scenario.map(Arc::new));
    }

    fn show(self, scenario: Option<Arc<Scenario>>) {
        if let Some(selected) = self.selected.get_untracked() {
            let node =
                scenario.as_ref().and_then(|scenario| scenario.plan.nodes.get(selected.node));
            if node.is_none_or(|node| selected.gpu >= node.gpus.len()) {
                self.selected.set(None);
            }
        }
        self.failure.set(None);
        self.current.set(scenario);
    }
}

/// The solver's search. The worker searches only while it is asked to, so stopping loses nothing.
impl Planner {
    /// Returns whether there is anything to search for.
    pub(super) fn start_search(self) -> bool {
        let scenario = self.scenario_untracked();
        if scenario.workloads.is_empty() || scenario.plan.types.is_empty() {
            return false;
        }
        spawn_local(async move {
            if let Err(cause) = self.search().await {
                self.solver_progress.set(None);
                self.failure.set(Some(cause));
            }
        });
        true
    }

    /// Keeps the plans found so far.
    pub(super) fn cancel_search(self) {
        *self.search_number.write_value() += 1;
        if let Some(progress) = self.solver_progress.write().as_mut() {
            progress.is_done = true;
        }
    }

    fn discard_search(self) {
        if self.solver_progress.read_untracked().is_some() {
            *self.search_number.write_value() += 1;
            self.solver_progress.set(None);
        }
    }

    async fn search(self) -> Result<(), String> {
        *self.search_number.write_value() += 1;
        let number = self.search_number.get_value();
        self.solver_progress.set(Some(SolverProgress::default()));
        let mut progress: SolverProgress = self.ask(ScenarioQuestion::Solve).await?;
        while !progress.is_done && self.search_number.get_value() == number {
            progress = self.worker.run(PlannerTask::Advance, &[]).await?;
            if self.search_number.get_value() == number {
                self.solver_progress.set(Some(progress.clone()));
            }
        }
        Ok(())
    }
}

/// Opening scenarios.
impl Planner {
    /// Opens what `loading` gives, and starts a search.
    pub(super) fn open(
        self,
        loading: impl Future<Output = Result<(Scenario, Option<FleetOrigin>), String>> + 'static,
    ) {
        self.is_opening.set(true);
        spawn_local(async move { self.finish_opening(loading.await) });
    }

    fn finish_opening(self, loaded: Result<(Scenario, Option<FleetOrigin>), String>) {
        match loaded {
            Ok((scenario, origin)) => {
                self.replace(Some(scenario));
                self.origin.set(origin);
                self.start_search();
            }
            Err(cause) => self.failure.set(Some(cause)),
        }
        self.is_opening.set(false);
    }

    pub(super) fn open_link(self, link: String) {
        self.open(async move { Ok((self.read_link(link).await?, None)) });
    }

    pub(super) async fn read_link(self, link: String) -> Result<Scenario, String> {
        self.worker.run(PlannerTask::OpenLink(link), &[]).await
    }

    /// A scenario file replaces the open one, and sheets add to it.
    pub(super) fn open_files(self, files: Vec<File>) {
        let base = self.current.get_untracked().map_or_else(empty_scenario, Arc::unwrap_or_clone);
        let are_sheets = files.iter().all(|file| is_sheet_name(&file.name()));
        let origin = if are_sheets { self.origin.get_untracked() } else { None };
        self.open(async move { Ok((self.read_files(base, files).await?, origin)) });
    }

    pub(super) async fn read_files(
        self,
        base: Scenario,
        files: Vec<File>,
    ) -> Result<Scenario, String> {
        let blobs: Vec<Blob> = files.into_iter().map(Blob::from).collect();
        self.worker.run(PlannerTask::OpenFiles(Box::new(base)), &blobs).await
    }

    /// Opens dropped files if they are scenarios, or sheets dropped on the Plan page itself.
    /// Returns whether it did.
    pub fn take_dropped_files(self, files: Vec<File>, is_file_dialog_open: bool) -> bool {
        let route = self.app.route.get_untracked();
        let takes_sheets = route.page == Page::Plan && !is_file_dialog_open;
        let mut names = files.iter().map(File::name);
        if !names.all(|name| is_scenario_name(&name) || (takes_sheets && is_sheet_name(&name))) {
            return false;
        }
        self.app.navigate(route.with_view(Page::Plan, None));
        self.open_files(files);
        true
    }
}

/// A browser that saves a file twice puts a number before its last ending.
fn is_scenario_name(name: &str) -> bool {
    name.contains(SCENARIO_FILE_ENDING.trim_end_matches(".json")) && name.ends_with(".json")
}
