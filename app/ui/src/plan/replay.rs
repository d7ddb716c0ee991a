//! The recorded pods, run against the plan.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{Replay, ReplayOutcome, WorkloadWaits};

use super::planner::planner;
use crate::asking::Panel;
use crate::chart::ChartView;
use crate::parts::{EmptyState, Table};

fn figures(replay: &Replay) -> AnyView {
    let figure = |title: &'static str, of: fn(&ReplayOutcome) -> String, remark: String| {
        let recorded = replay.recorded.as_ref().map_or("not kept".into(), of);
        view! {
            <div>
                <h2>{title}</h2>
                <p class="figure">
                    <strong>{of(&replay.planned)}</strong>
                </p>
                <p class="muted name">{remark}</p>
                <p class="muted">{format!("As it happened: {recorded}")}</p>
            </div>
        }
    };
    let worst = replay.planned.waits.worst.as_ref().map(|(_, workload)| workload.to_string());
    view! {
        <section class="card headline waits" aria-label="Waits">
            {figure("The period would have cost", |own| own.cost.clone(), "under this plan".into())}
            {figure(
                "Further pod-hours of waiting",
                |own| own.waits.pod_hours.clone(),
                "beyond those that were recorded".into(),
            )}
            {figure(
                "Pods that would have waited",
                |own| thousands(own.waits.pods as u128),
                format!("of {}", counted(replay.pods, "pod")),
            )}
            {figure(
                "The worst wait",
                |own| own.waits.worst.as_ref().map_or("none".into(), |(length, _)| length.clone()),
                worst.unwrap_or_default(),
            )}
        </section>
    }
    .into_any()
}

fn waiters(title: &'static str, replayed: &ReplayOutcome) -> Option<AnyView> {
    let (listed, count) =
        Some(replayed.waits.by_workload.clone()).filter(|(_, count)| *count > 0)?;
    let more = (count > listed.len())
        .then(|| format!("And {}.", counted(count - listed.len(), "more workload")));
    let row = |WorkloadWaits { workload, pods, pod_hours, worst }| {
        view! {
            <tr>
                <th scope="row" class="name">
                    {workload.to_string()}
                </th>
                {[thousands(pods as u128), pod_hours, worst]
                    .map(|figure| view! { <td class="number">{figure}</td> })}
                <td></td>
            </tr>
        }
    };
    let table = view! {
        <section class="card listing waiters" aria-label=title>
            <header>
                <h2>{title}</h2>
            </header>
            <Table label=title first="Workload" figures=&["Pods", "Pod-hours", "Worst"]>
                {listed.into_iter().map(row).collect_view()}
            </Table>
            {more.map(|more| view! { <footer class="muted">{more}</footer> })}
        </section>
    };
    Some(table.into_any())
}

/// `tab`, for as long as the scenario has a history.
pub fn with_history(tab: fn() -> AnyView) -> AnyView {
    let planner = planner();
    let has_history = Memo::new(move |_| planner.scenario().history.is_some());
    let why =
        "A replay needs the pods that came and went. Start from a fleet that has imported history.";
    let without = move || {
        view! {
            <EmptyState title="This scenario has no history">
                <p>{why}</p>
            </EmptyState>
        }
        .into_any()
    };
    (move || if has_history.get() { untrack(tab) } else { without() }).into_any()
}

pub fn replay() -> AnyView {
    let (latest, progress) = planner().follow::<Option<Replay>>(ScenarioQuestion::Replay);
    let content = move || {
        let replay = latest.get()??;
        let chart = replay.chart.clone();
        Some(view! {
            {figures(&replay)}
            <section class="card chart" aria-label="Demand against capacity">
                <header>
                    <h2>"GPUs in demand, against the plan's capacity"</h2>
                    <span class="muted">{replay.period.clone()}</span>
                </header>
                <ChartView chart=Memo::new(move |_| chart.clone()) />
            </section>
            {waiters("Who would have waited", &replay.planned)}
            {replay.recorded.as_ref().and_then(|recorded| waiters("Who really waited", recorded))}
            <ul class="basis">
                <li>
                    "Each pod takes the smallest free device that it fits, or waits, and leaves when it really did. A pod can wait beside spare capacity of the wrong size, model or cluster."
                </li>
            </ul>
        })
    };
    view! { <Panel progress>{content}</Panel> }.into_any()
}
