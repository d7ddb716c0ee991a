//! The Plan page: what another layout or fleet would cost, and whether it would fit.

mod card;
mod export;
mod form;
mod layout;
mod over_time;
mod planner;
mod replay;
mod sharing;
mod solve;
mod start;
mod summary;
mod tables;
mod ways;

use leptos::prelude::*;
use leptos::task::spawn_local;

pub use planner::Planner;
use planner::planner;
pub use start::measured_plan_opener;

use crate::parts::{ErrorNotice, SegmentedControl};
use crate::preferences::is_typing;

const TABS: [&str; 7] =
    ["Layout", "Workloads", "Node types", "Replay", "Over time", "Ways to share", "Export"];

#[component]
pub fn PlanPage() -> impl IntoView {
    let planner = planner();
    spawn_local(async move { _ = planner.engine().await });
    sharing::follow_fragment(planner);
    let is_looking = start::open_fleet(planner);
    let listener = window_event_listener(leptos::ev::keydown, move |event| {
        let key = event.key().to_lowercase();
        if (event.ctrl_key() || event.meta_key()) && (key == "z" || key == "y") && !is_typing() {
            event.prevent_default();
            planner.step(key == "y" || event.shift_key());
        }
    });
    on_cleanup(move || listener.remove());
    let stepper = move |title: &'static str, is_redo: bool| {
        let is_spent = move || planner.steps.read()[usize::from(is_redo)].is_empty().to_string();
        view! {
            <button aria-disabled=is_spent on:click=move |_| planner.step(is_redo)>
                <span>{title}</span>
            </button>
        }
    };
    let is_open = Memo::new(move |_| planner.current.read().is_some());
    let subtitle = move || match planner.current.get() {
        None => "What would another MIG layout cost, and would everything fit?".into(),
        Some(scenario) => {
            let origin = scenario
                .remarks
                .iter()
                .map(String::as_str)
                .chain(scenario.synthetic.then_some("The data is synthetic."));
            origin.chain(["Nothing here changes a cluster."]).collect::<Vec<_>>().join(" ")
        }
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Plan"</h1>
                <p class="muted">{subtitle}</p>
            </div>
            <div class="actions">
                {stepper("Undo", false)} {stepper("Redo", true)}
                {move || is_open.get().then(sharing::actions)}
            </div>
        </div>
        <ErrorNotice cause=planner.failure />
        {start::outdated_prices()}
        <div class="answer" aria-busy=move || planner.is_opening.get().to_string()>
            {move || {
                if is_open.get() {
                    untrack(workbench)
                } else if is_looking.get() {
                    ().into_any()
                } else {
                    untrack(start::start)
                }
            }}
        </div>
    }
}

fn workbench() -> AnyView {
    let scenario = planner().now();
    let starts_with_workloads = scenario.plan.nodes.is_empty()
        || scenario.workloads.iter().any(|workload| workload.evidence.is_some());
    let tab = RwSignal::new(if scenario.plan.types.is_empty() {
        2
    } else {
        usize::from(starts_with_workloads)
    });
    let parts: [fn() -> AnyView; 7] = [
        layout::layout,
        tables::workloads,
        tables::types,
        || replay::with_history(replay::replay),
        || replay::with_history(over_time::over_time),
        ways::ways,
        export::export,
    ];
    let content = move || untrack(parts[tab.get()]);
    view! {
        {solve::solver(tab)}
        {summary::summary()}
        <div class="tabs">
            <SegmentedControl
                label="Parts of the plan"
                titles=TABS.to_vec()
                chosen=tab
                on_choose=move |index| tab.set(index)
            />
        </div>
        {content}
    }
    .into_any()
}
