//! The open scenario, its undo history, and the worker that does its heavier work. They outlive a change of page.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use slicebook_accounting::price::{USD, is_sheet_name};
use slicebook_api::planner_session::{PlannerTask, ScenarioQuestion, SolverProgress};
use slicebook_api::worker_protocol::WorkerCall;
use slicebook_planner::{PlanEdit, Scenario};
use web_sys::{Blob, File};

use super::start::Survey;
use crate::app::{App, app};
use crate::asking::LoadState;
use crate::worker::EngineWorker;

const UNDO_STEPS_MAX: usize = 200;
/// Work that follows an edit waits this long, so that a run of edits stays quick.
const QUIET_FOR: Duration = Duration::from_millis(200);

type State = (Option<Arc<Scenario>>, Option<Survey>);
type Starting = Shared<LocalBoxFuture<'static, Result<Rc<EngineWorker>, String>>>;

#[derive(Clone, Copy)]
pub struct Planner {
    pub app: App,
    pub current: RwSignal<Option<Arc<Scenario>>>,
    /// Where it is from, if that is the fleet.
    pub surveyed: RwSignal<Option<Survey>>,
    /// The steps to undo, and those to redo.
    pub steps: RwSignal<[Vec<State>; 2]>,
    /// The node and card that are being edited.
    pub selected: RwSignal<Option<(usize, usize)>>,
    pub solving: RwSignal<Option<SolverProgress>>,
    /// Rises when a search's results no longer hold.
    pub search: StoredValue<u32>,
    pub failure: RwSignal<Option<String>>,
    pub is_opening: RwSignal<bool>,
    engine: StoredValue<Option<Starting>, LocalStorage>,
}

pub fn planner() -> Planner {
    expect_context()
}

pub fn empty() -> Scenario {
    Scenario { currency: USD.into(), ..Scenario::default() }
}

impl Planner {
    pub fn new() -> Planner {
        Planner {
            app: app(),
            current: RwSignal::new(None),
            surveyed: RwSignal::new(None),
            steps: RwSignal::default(),
            selected: RwSignal::new(None),
            solving: RwSignal::new(None),
            search: StoredValue::new(0),
            failure: RwSignal::new(None),
            is_opening: RwSignal::new(false),
            engine: StoredValue::new_local(None),
        }
    }

    pub fn scenario(self) -> Arc<Scenario> {
        self.current.get().unwrap_or_default()
    }

    pub fn now(self) -> Arc<Scenario> {
        self.current.get_untracked().unwrap_or_default()
    }

    /// Once it has loaded, nothing more is needed from the server.
    pub async fn engine(self) -> Result<Rc<EngineWorker>, String> {
        let start =
            || EngineWorker::start(|_| {}).map(|engine| engine.map(Rc::new)).boxed_local().shared();
        let starting = self.engine.write_value().get_or_insert_with(start).clone();
        starting.await.inspect_err(|_| self.engine.set_value(None))
    }

    pub async fn work<T: DeserializeOwned>(
        self,
        task: PlannerTask,
        files: &[Blob],
    ) -> Result<T, String> {
        let engine = self.engine().await?;
        let reply = engine.call(WorkerCall::Plan(task), files).await;
        if engine.has_stopped() {
            self.engine.set_value(None);
        }
        serde_json::from_str(&reply?).map_err(|error| error.to_string())
    }

    pub async fn ask<T: DeserializeOwned>(self, question: ScenarioQuestion) -> Result<T, String> {
        self.work(PlannerTask::About(Box::new(Scenario::clone(&self.now())), question), &[]).await
    }

    /// Keeps the answer to a question up to date with the scenario.
    pub fn follow<T: DeserializeOwned + Send + Sync + 'static>(
        self,
        question: ScenarioQuestion,
    ) -> (ReadSignal<Option<T>>, LoadState) {
        let (latest, set_latest) = signal(None);
        let progress = LoadState::new();
        Effect::new(move |earlier: Option<Option<TimeoutHandle>>| {
            let asked = self.scenario();
            progress.begin();
            let ask = async move {
                let reply = self.ask(question).await;
                if Arc::ptr_eq(&asked, &self.now()) {
                    progress.end(reply.map(|answer| _ = set_latest.try_set(Some(answer))));
                }
            };
            let delay = earlier
                .flatten()
                .inspect(TimeoutHandle::clear)
                .map_or(Duration::ZERO, |_| QUIET_FOR);
            set_timeout_with_handle(move || spawn_local(ask), delay).ok()
        });
        (latest, progress)
    }

    fn show(self, scenario: Option<Arc<Scenario>>, keeps_results: bool) {
        let has_card = |&(node, card): &(usize, usize)| {
            scenario.as_ref().and_then(|own| own.plan.nodes.get(node)?.gpus.get(card)).is_some()
        };
        if self.selected.get_untracked().is_some_and(|selected| !has_card(&selected)) {
            self.selected.set(None);
        }
        if !keeps_results && self.solving.read_untracked().is_some() {
            *self.search.write_value() += 1;
            self.solving.set(None);
        }
        self.failure.set(None);
        self.current.set(scenario);
    }

    fn state(self) -> State {
        (self.current.get_untracked(), self.surveyed.get_untracked())
    }

    fn advance(self, scenario: Option<Scenario>, keeps_results: bool) {
        self.steps.update(|[undo, redo]| {
            undo.drain(..undo.len().saturating_sub(UNDO_STEPS_MAX));
            undo.push(self.state());
            redo.clear();
        });
        self.show(scenario.map(Arc::new), keeps_results);
    }

    /// Even this can be undone.
    pub fn replace(self, scenario: Option<Scenario>) {
        self.advance(scenario, false);
        self.surveyed.set(None);
    }

    pub fn try_edit(self, edit: PlanEdit) -> Result<(), String> {
        let keeps_results = match &edit {
            PlanEdit::SetAssumptions(assumed) => {
                assumed.mig_overhead == self.now().assumptions.mig_overhead
            }
            other => matches!(other, PlanEdit::ReplaceNodes(_) | PlanEdit::SetSchedule(_)),
        };
        self.now()
            .edited(edit)
            .map(|scenario| self.advance(Some(scenario), keeps_results))
            .map_err(|error| error.to_string())
    }

    pub fn edit(self, edit: PlanEdit) {
        _ = self
            .try_edit(edit)
            .map_err(|cause| self.app.show_status(format!("Not possible: {cause}")));
    }

    pub fn step(self, is_redo: bool) {
        let from = usize::from(is_redo);
        let Some((target, survey)) = self.steps.write()[from].pop() else { return };
        self.steps.write()[1 - from].push(self.state());
        self.surveyed.set(survey);
        self.show(target, false);
    }

    pub fn open(self, scenario: impl Future<Output = Result<Scenario, String>> + 'static) {
        self.open_surveyed(async { Ok((scenario.await?, None)) });
    }

    pub fn open_surveyed(
        self,
        opening: impl Future<Output = Result<(Scenario, Option<Survey>), String>> + 'static,
    ) {
        self.is_opening.set(true);
        spawn_local(async move {
            match opening.await {
                Ok((scenario, survey)) => {
                    self.replace(Some(scenario));
                    self.surveyed.set(survey);
                    self.start_search();
                }
                Err(cause) => self.failure.set(Some(cause)),
            }
            self.is_opening.set(false);
        });
    }

    pub async fn read_files(self, base: Scenario, files: Vec<File>) -> Result<Scenario, String> {
        self.work(
            PlannerTask::OpenFiles(Box::new(base)),
            &files.into_iter().map(Blob::from).collect::<Vec<_>>(),
        )
        .await
    }

    /// A scenario file replaces the open one, and sheets add to it.
    pub fn open_files(self, files: Vec<File>) {
        let base = self.current.get_untracked().map_or_else(empty, Arc::unwrap_or_clone);
        let survey = self
            .surveyed
            .get_untracked()
            .filter(|_| files.iter().all(|file| is_sheet_name(&file.name())));
        self.open_surveyed(async move { Ok((self.read_files(base, files).await?, survey)) });
    }
}
