//! The cheapest fleet for each MIG strategy, side by side, as the worker finds them.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::display::ChangeDirection;
use slicebook_api::planner_session::{PlanCandidate, PlannerTask, SolverProgress};
use slicebook_model::text::counted;
use slicebook_planner::{AllowedMoves, ComparedFigure, FigureChange, MigStrategy, PlanEdit};
use slicebook_render::details;
use slicebook_render::plan::{cost_beside_today, fit_verdict, unplaced_list};

use super::planner::{Planner, planner};
use super::tab::Tab;
use crate::parts::{Rendered, Switch};

/// `tab` turns to the layout when a plan is taken.
pub fn solver(tab: RwSignal<Tab>) -> AnyView {
    let planner = planner();
    let progress = planner.solver_progress;
    let is_running =
        Memo::new(move |_| progress.read().as_ref().is_some_and(|progress| !progress.is_done));
    let start_or_cancel = move |_| {
        if is_running.get() {
            planner.cancel_search();
        } else if !planner.start_search() {
            planner.app.show_status("Add a node type and a workload first.");
        }
    };
    view! {
        <p class="lead best-plan">
            {move || lead_sentence(progress.read().as_ref()?, has_today(planner))}
        </p>
        <section
            class="card solver"
            aria-label="Solve"
            aria-busy=move || is_running.get().to_string()
        >
            <header>
                <button
                    class="search"
                    class:primary=move || progress.read().is_none()
                    on:click=start_or_cancel
                >
                    {move || if is_running.get() { "Cancel" } else { "Find the cheapest fleet" }}
                </button>
                <div class="actions" hidden=move || planner.scenario().today.nodes.is_empty()>
                    <span class="muted">"Workloads may change"</span>
                    {move_switch("GPU model", |moves| &mut moves.model)}
                    {move_switch("Capacity type", |moves| &mut moves.capacity_type)}
                    {move_switch("Cluster", |moves| &mut moves.cluster)}
                </div>
            </header>
            <div hidden=move || progress.read().is_none()>
                <div class="candidates">
                    {MigStrategy::ALL.map(|strategy| column(strategy, is_running, tab))}
                </div>
                <p class="verdict" role="status">
                    {move || progress.read().as_ref()?.verdict.clone()}
                </p>
            </div>
        </section>
    }
    .into_any()
}

fn has_today(planner: Planner) -> bool {
    !planner.scenario_untracked().today.nodes.is_empty()
}

fn strategy_title(strategy: MigStrategy) -> &'static str {
    match strategy {
        MigStrategy::None => "Whole GPUs",
        MigStrategy::Single => "MIG single",
        MigStrategy::Mixed => "MIG mixed",
    }
}

fn strategy_description(strategy: MigStrategy) -> &'static str {
    match strategy {
        MigStrategy::None => "No MIG",
        MigStrategy::Single => "One profile on each node",
        MigStrategy::Mixed => "Any layout on each GPU",
    }
}

/// The page's answer: what today costs, and what the best plan saves.
fn lead_sentence(progress: &SolverProgress, has_today: bool) -> Option<String> {
    let best = progress.best?;
    let title = strategy_title(best);
    let ComparedFigure { before, after, difference, direction, .. } =
        &progress.candidates[best as usize].as_ref()?.cost;
    let plan = if progress.is_done { "The best plan" } else { "The best plan so far" };
    if !has_today {
        return Some(format!("{plan} is {title}. A month: {after}."));
    }
    let outcome = match difference {
        FigureChange::By(amount) if *direction == ChangeDirection::Down => {
            format!("{plan}, {title}, saves {amount}")
        }
        FigureChange::By(_) => format!("{plan} that has room, {title}, costs {after}"),
        FigureChange::Unchanged => format!("{plan} saves nothing"),
        FigureChange::Unknown => format!("{plan} is {title}, and unpriced nodes hide the change"),
    };
    Some(format!("Today costs {before} a month. {outcome}."))
}

/// A switch that lets the solver move workloads in one way.
fn move_switch(label: &'static str, flag: fn(&mut AllowedMoves) -> &mut bool) -> impl IntoView {
    let planner = planner();
    let is_on = Signal::derive(move || {
        let mut moves = planner.scenario().allowed_moves;
        *flag(&mut moves)
    });
    let on_flip = move || {
        let mut moves = planner.scenario_untracked().allowed_moves;
        *flag(&mut moves) ^= true;
        planner.edit(PlanEdit::SetAllowedMoves(moves));
    };
    view! { <Switch label hint="Let workloads move" is_on on_flip /> }
}

fn column(strategy: MigStrategy, is_running: Memo<bool>, tab: RwSignal<Tab>) -> impl IntoView {
    let planner = planner();
    let progress = planner.solver_progress;
    let title = strategy_title(strategy);
    let found = Memo::new(move |_| progress.read().as_ref()?.candidates[strategy as usize].clone());
    let is_best = Memo::new(move |_| {
        progress.read().as_ref().is_some_and(|progress| progress.best == Some(strategy))
    });
    let class = move || {
        format!("candidate {} {}", strategy.name(), if is_best.get() { "best" } else { "" })
    };
    let content = move || match (found.get(), is_running.get()) {
        (Some(found), is_running) => candidate(found, has_today(planner), is_running),
        (None, true) => placeholder("Searching…"),
        (None, false) => placeholder("Cancelled before it had a plan."),
    };
    view! {
        <div class=class>
            <h2>{title}<small>" "{strategy_description(strategy)}</small></h2>
            {content}
            <Rendered html=move || found.read().as_ref().map(unplaced).unwrap_or_default() />
            <button
                class:primary=is_best
                hidden=move || found.read().is_none()
                aria-label=format!("Use this plan: {title}")
                on:click=move |_| spawn_local(adopt(planner, strategy, tab))
            >
                "Use this plan"
            </button>
        </div>
    }
}

async fn adopt(planner: Planner, strategy: MigStrategy, tab: RwSignal<Tab>) {
    match planner.worker.run(PlannerTask::Take(strategy), &[]).await {
        Ok(nodes) => planner.edit(PlanEdit::ReplaceNodes(nodes)),
        Err(cause) => planner.app.show_status(cause),
    }
    // These two tabs would not show what has changed.
    if matches!(tab.try_get_untracked(), Some(Tab::Workloads | Tab::NodeTypes)) {
        tab.set(Tab::Layout);
    }
}

fn placeholder(text: &'static str) -> AnyView {
    view! { <p class="muted">{text}</p> }.into_any()
}

fn candidate(found: PlanCandidate, has_today: bool, is_running: bool) -> AnyView {
    let mut fleet = found.fleet;
    if has_today {
        fleet += &format!(" · {} would restart", counted(found.restarts, "pod"));
    }
    let status = if is_running && !found.is_final { "Best so far. " } else { "" };
    let waits = found.waited_pod_hours;
    view! {
        <div inner_html=cost_beside_today(&found.cost, has_today).into_string()></div>
        <p>{fleet}</p>
        <p class="muted proof" class:final=found.is_final>{format!("{status}{}.", found.proof)}</p>
        <p class="warning">
            {waits.map(|hours| format!("In the replay, pods wait {hours} pod-hours."))}
        </p>
    }
    .into_any()
}

/// How many workloads do not fit, which unfolds to the reasons.
fn unplaced(found: &PlanCandidate) -> String {
    let (listed, count) = &found.misfits;
    if *count == 0 {
        return String::new();
    }
    details(&fit_verdict(*count), &unplaced_list(listed, *count)).into_string()
}
