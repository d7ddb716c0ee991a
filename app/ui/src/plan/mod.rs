//! The Plan page: what another MIG layout or fleet would cost, and whether it would fit.
//!
//! [`Planner`] holds the open scenario. Hand edits and their outcome are computed on this thread,
//! and the solver and other slow work run in a worker. Each tab has a module of its own.

mod compare;
mod devices;
mod export;
mod fleet;
mod form;
mod gpu_editor;
mod layout;
mod listing;
mod node_editor;
mod node_types;
mod over_time;
mod planner;
mod replay;
mod sharing;
mod solve;
mod start;
mod tab;
mod url_fragment;
mod ways;
mod worker;
mod workloads;

use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_planner::Scenario;
use slicebook_render::plan::{assumptions, summary};

pub use fleet::measured_plan_opener;
pub use planner::Planner;

use crate::parts::{EmptyState, ErrorNotice, Rendered, SegmentedControl};
use crate::preferences::is_typing;
use planner::{HistoryStep, planner};
use tab::Tab;

#[component]
pub fn PlanPage() -> impl IntoView {
    let planner = planner();
    spawn_local(async move { _ = planner.worker.start().await });
    url_fragment::keep_in_sync(planner);
    let is_looking_for_fleet = fleet::open_on_first_visit(planner);
    listen_for_undo_keys(planner);
    let is_open = Memo::new(move |_| planner.current.read().is_some());
    let content = move || {
        if is_open.get() {
            Some(untrack(workbench))
        } else if is_looking_for_fleet.get() {
            None
        } else {
            Some(untrack(start::start))
        }
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Plan"</h1>
                <p class="muted">{move || subtitle(planner.current.read().as_deref())}</p>
            </div>
            <div class="actions">
                {history_button("Undo", HistoryStep::Undo)}
                {history_button("Redo", HistoryStep::Redo)}
                {move || is_open.get().then(sharing::actions)}
            </div>
        </div>
        <ErrorNotice cause=planner.failure />
        {fleet::outdated_prices_notice()}
        <div class="answer" aria-busy=move || planner.is_opening.get().to_string()>{content}</div>
    }
}

fn subtitle(scenario: Option<&Scenario>) -> String {
    let Some(scenario) = scenario else {
        return "What would another MIG layout cost, and would everything fit?".into();
    };
    let origin = scenario.remarks.first().map_or("", String::as_str);
    let synthetic = if scenario.synthetic { " The data is synthetic." } else { "" };
    format!("{origin}{synthetic} Nothing here changes a cluster.")
}

fn listen_for_undo_keys(planner: Planner) {
    let listener = window_event_listener(ev::keydown, move |event| {
        let step = match event.key().to_lowercase().as_str() {
            "z" if !event.shift_key() => HistoryStep::Undo,
            "z" | "y" => HistoryStep::Redo,
            _ => return,
        };
        if (event.ctrl_key() || event.meta_key()) && !is_typing() {
            event.prevent_default();
            planner.step(step);
        }
    });
    on_cleanup(move || listener.remove());
}

fn history_button(title: &'static str, step: HistoryStep) -> impl IntoView {
    let planner = planner();
    view! {
        <button
            aria-disabled=move || (!planner.can_step(step)).to_string()
            on:click=move |_| planner.step(step)
        >
            <span>{title}</span>
        </button>
    }
}

/// The solver's plans, the open plan beside today, and the tabs that edit it.
fn workbench() -> AnyView {
    let planner = planner();
    let tab = RwSignal::new(Tab::opening(&planner.scenario_untracked()));
    view! {
        {solve::solver(tab)}
        <Rendered html=move || summary(&planner.scenario()).into_string() />
        <Rendered html=move || assumptions(&planner.scenario()).into_string() />
        <div class="tabs">
            <SegmentedControl
                label="Parts of the plan"
                titles=Tab::ALL.map(Tab::title).to_vec()
                chosen=Signal::derive(move || tab.get() as usize)
                on_choose=move |index: usize| tab.set(Tab::ALL[index])
            />
        </div>
        {move || tab_content(tab.get())}
    }
    .into_any()
}

fn tab_content(tab: Tab) -> AnyView {
    untrack(|| match tab {
        Tab::Layout => layout::layout(),
        Tab::Workloads => workloads::workloads(),
        Tab::NodeTypes => node_types::node_types(),
        Tab::Replay => needing_history(replay::replay),
        Tab::OverTime => needing_history(over_time::over_time),
        Tab::WaysToShare => ways::ways(),
        Tab::Export => export::export(),
    })
}

/// Shows `content` for as long as the scenario has a history of pods.
fn needing_history(content: fn() -> AnyView) -> AnyView {
    let planner = planner();
    let has_history = Memo::new(move |_| planner.scenario().history.is_some());
    (move || if has_history.get() { untrack(content) } else { no_history() }).into_any()
}

fn no_history() -> AnyView {
    view! {
        <EmptyState title="This scenario has no history">
            <p>
                "A replay needs the pods that came and went. \
                Start from a fleet that has imported history."
            </p>
        </EmptyState>
    }
    .into_any()
}
