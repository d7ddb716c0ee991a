//! The cheapest fleet for each strategy, side by side, as the worker finds them.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::display::ChangeDirection;
use slicebook_api::planner_session::{
    PlanCandidate, PlannerTask, ScenarioQuestion, SolverProgress,
};
use slicebook_model::text::counted;
use slicebook_planner::{AllowedMoves, ComparedFigure, MigStrategy, PlanEdit};

use super::planner::{Planner, planner};
use super::summary::{change_class, misfit_list};
use crate::parts::Switch;

const TITLES: [(&str, &str); 3] = [
    ("Whole cards", "No MIG"),
    ("MIG single", "One profile on each node"),
    ("MIG mixed", "Any layout on each card"),
];

/// The worker searches only while it is asked to, so stopping needs no new worker and loses nothing.
async fn search(planner: Planner) -> Result<(), String> {
    *planner.search.write_value() += 1;
    let own = planner.search.get_value();
    planner.solving.set(Some(SolverProgress::default()));
    let mut solving: SolverProgress = planner.ask(ScenarioQuestion::Solve).await?;
    while !solving.is_done && planner.search.get_value() == own {
        solving = planner.work(PlannerTask::Advance, &[]).await?;
        if planner.search.get_value() == own {
            planner.solving.set(Some(solving.clone()));
        }
    }
    Ok(())
}

impl Planner {
    /// Returns whether there is anything to search for.
    pub fn start_search(self) -> bool {
        let is_ready = !self.now().workloads.is_empty() && !self.now().plan.types.is_empty();
        if is_ready {
            spawn_local(async move {
                if let Err(cause) = search(self).await {
                    self.solving.set(None);
                    self.failure.set(Some(cause));
                }
            });
        }
        is_ready
    }
}

/// Today, the best plan, and what it saves.
fn headline(solving: &SolverProgress, has_today: bool) -> Option<String> {
    let best = solving.best? as usize;
    let ComparedFigure { before, after, change, direction, .. } =
        &solving.candidates[best].as_ref()?.cost;
    let title = TITLES[best].0;
    let which = if solving.is_done { "The best plan" } else { "The best plan so far" };
    Some(match direction {
        _ if !has_today => format!("{which} is {title}. A month: {after}."),
        ChangeDirection::Down => {
            format!(
                "Today costs {before} a month. {which}, {title}, saves {}.",
                change.replace('−', "")
            )
        }
        ChangeDirection::Up => {
            format!("Today costs {before} a month. {which} that has room, {title}, costs {after}.")
        }
        ChangeDirection::Level => format!("Today costs {before} a month. {which} saves nothing."),
    })
}

/// `tab` turns to the layout when a plan is taken.
pub fn solver(tab: RwSignal<usize>) -> AnyView {
    let planner = planner();
    let is_running =
        Memo::new(move |_| planner.solving.read().as_ref().is_some_and(|solving| !solving.is_done));
    let start_or_stop = move |_| {
        if is_running.get() {
            *planner.search.write_value() += 1;
            for solving in planner.solving.write().iter_mut() {
                solving.is_done = true;
            }
        } else if !planner.start_search() {
            planner.app.show_status("Add a node type and a workload first.");
        }
    };
    let allowance = move |label, of: fn(&mut AllowedMoves) -> &mut bool| {
        let flip = move || {
            let mut allow = planner.now().allowed_moves;
            *of(&mut allow) ^= true;
            planner.edit(PlanEdit::SetAllowedMoves(allow));
        };
        view! {
            <Switch
                label
                hint="Let workloads move"
                is_on=Signal::derive(move || *of(&mut { planner.scenario().allowed_moves }))
                on_flip=flip
            />
        }
    };
    let column = move |strategy: MigStrategy| {
        let found = Memo::new(move |_| {
            planner.solving.read().as_ref()?.candidates[strategy as usize].clone()
        });
        let is_best = Memo::new(move |_| {
            planner.solving.read().as_ref().is_some_and(|own| own.best == Some(strategy))
        });
        let (title, meaning) = TITLES[strategy as usize];
        let take = move |_| {
            spawn_local(async move {
                _ = planner
                    .work(PlannerTask::Take(strategy), &[])
                    .await
                    .map(|nodes| planner.edit(PlanEdit::ReplaceNodes(nodes)))
                    .map_err(|cause| planner.app.show_status(cause));
                tab.try_update(|tab| *tab = if *tab < 3 { 0 } else { *tab });
            })
        };
        let waiting = move || {
            view! {
                <p class="muted">
                    {if is_running.get() {
                        "Searching…"
                    } else {
                        "Cancelled before it had a plan."
                    }}
                </p>
            }
            .into_any()
        };
        view! {
            <div class=move || {
                format!("candidate {} {}", strategy.name(), if is_best.get() { "best" } else { "" })
            }>
                <h2>{title}<small>" "{meaning}</small></h2>
                {move || {
                    found
                        .get()
                        .map_or_else(
                            waiting,
                            |found| candidate(
                                found,
                                !planner.now().today.nodes.is_empty(),
                                is_running.get(),
                            ),
                        )
                }}
                <button
                    class:primary=is_best
                    hidden=move || found.read().is_none()
                    aria-label=format!("Use this plan: {title}")
                    on:click=take
                >
                    "Use this plan"
                </button>
            </div>
        }
    };
    view! {
        <section
            class="card solver"
            aria-label="Solve"
            aria-busy=move || is_running.get().to_string()
        >
            <header>
                <button
                    class="search"
                    class:primary=move || planner.solving.read().is_none()
                    on:click=start_or_stop
                >
                    {move || if is_running.get() { "Cancel" } else { "Find the cheapest fleet" }}
                </button>
                <div class="actions" hidden=move || planner.scenario().today.nodes.is_empty()>
                    <span class="muted">"Workloads may change"</span>
                    {allowance("GPU model", |allow| &mut allow.model)}
                    {allowance("Capacity type", |allow| &mut allow.capacity_type)}
                    {allowance("Cluster", |allow| &mut allow.cluster)}
                </div>
            </header>
            <div hidden=move || planner.solving.read().is_none()>
                <p class="best-plan">
                    {move || headline(
                        planner.solving.read().as_ref()?,
                        !planner.now().today.nodes.is_empty(),
                    )}
                </p>
                <div class="candidates">{MigStrategy::ALL.map(column)}</div>
                <p class="verdict" role="status">
                    {move || {
                        planner.solving.read().as_ref().and_then(|solving| solving.verdict.clone())
                    }}
                </p>
            </div>
        </section>
    }
    .into_any()
}

fn candidate(found: PlanCandidate, has_today: bool, is_running: bool) -> AnyView {
    let restarts =
        has_today.then(|| format!(" · {} would restart", counted(found.restarts, "pod")));
    view! {
        <p class="figure">
            <strong>{found.cost.after}</strong>
            <small>" a month"</small>
        </p>
        <p hidden=!has_today>
            <b class=change_class(
                found.cost.direction,
            )>{found.cost.change.replace('–', "No change")}</b>
            <span class="muted">" against today"</span>
        </p>
        <p>{found.fleet}{restarts}</p>
        <p class="muted proof" class:final=found.is_final>
            {(is_running && !found.is_final).then_some("Best so far. ")}
            {found.proof}
            "."
        </p>
        <p class="warning">
            {found
                .waited_pod_hours
                .map(|hours| format!("In the replay, pods wait {hours} pod-hours."))}
        </p>
        {misfit_list(found.misfits)}
    }
    .into_any()
}
