//! The ways to share GPUs for the same workloads, each with its assumption.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_planner::{Assumptions, PlanEdit, SharingComparisonRow};

use super::planner::planner;
use crate::asking::Panel;
use crate::parts::{NumberBox, Table};

type Assumed = fn(&mut Assumptions) -> &mut u32;

/// Its name, its isolation, and what is assumed of it.
const WAYS: [(&str, &str, &str, Option<Assumed>); 5] = [
    ("Whole cards", "Complete: each pod has its own card", "", None),
    (
        "MIG",
        "In hardware: memory, compute and faults",
        "overhead",
        Some(|all| &mut all.mig_overhead),
    ),
    (
        "Time-slicing",
        "None: pods share memory, and take turns",
        "overhead",
        Some(|all| &mut all.time_slicing_overhead),
    ),
    (
        "MPS",
        "Limits on memory and compute, but a fault can stop all",
        "overhead",
        Some(|all| &mut all.mps_overhead),
    ),
    (
        "Better batching",
        "Complete, at the price of latency",
        "gain",
        Some(|all| &mut all.batching_gain),
    ),
];

pub fn ways() -> AnyView {
    let planner = planner();
    let (latest, progress) = planner.follow::<[SharingComparisonRow; 5]>(ScenarioQuestion::Ways);
    let percent = move |label: String, of: Assumed| {
        let assume = move |typed: String| {
            let mut assumptions = planner.now().assumptions;
            *of(&mut assumptions) = typed.parse().map_err(|_| "write a whole percent.")?;
            planner.try_edit(PlanEdit::SetAssumptions(assumptions))
        };
        let value = Signal::derive(move || of(&mut { planner.scenario().assumptions }).to_string());
        view! { <NumberBox label unit=" % " value on_change=assume /> }
    };
    let row = move |(place, (name, isolation, meaning, assumed)): (
        usize,
        (&'static str, &'static str, &'static str, Option<Assumed>),
    )| {
        let figure = move |of: fn(&SharingComparisonRow) -> &String| {
            view! {
                <td class="number">
                    {move || latest.read().as_ref().map(|ways| of(&ways[place]).clone())}
                </td>
            }
        };
        let is_short =
            move || latest.read().as_ref().is_some_and(|ways| !ways[place].is_all_placed);
        view! {
            <tr>
                <th scope="row">
                    <b>{name}</b>
                    <small>{isolation}</small>
                </th>
                <td class="number">
                    {assumed.map(|of| percent(format!("{name} {meaning}, in percent"), of))}
                    <span class="meaning">{meaning}</span>
                </td>
                {figure(|way| &way.gpus)}
                {figure(|way| &way.nodes)}
                {figure(|way| &way.monthly)}
                <td class="warning">{move || is_short().then_some("Not all fits")}</td>
            </tr>
        }
    };
    let recommendation = move || {
        let (way, (name, ..)) =
            latest.get()?.into_iter().zip(WAYS).find(|(way, _)| way.recommendation.is_some())?;
        Some(view! {
            <b>{format!("Recommended: {name}. ")}</b>
            {way.recommendation}
        })
    };
    let chosen = RwSignal::new(None::<u32>);
    let gpus = move || {
        chosen.get().map_or_else(
            || planner.scenario().plan.nodes.iter().map(|node| node.gpus.len() as u64).sum(),
            u64::from,
        )
    };
    view! {
        <section class="card listing ways" aria-label="Ways to share">
            <header>
                <h2>"The same workloads, shared in each way"</h2>
            </header>
            <Panel progress>
                <p class="recommendation">{recommendation}</p>
                <Table
                    label="Ways to share"
                    first="Way, and its isolation"
                    figures=&["Assumed", "Cards in use", "Nodes", "A month"]
                >
                    {WAYS.into_iter().enumerate().map(row).collect_view()}
                </Table>
            </Panel>
            <footer class="muted">
                "Each is the cheapest fleet found, with pinned nodes kept and every node running. MIG's overhead holds for the whole plan, and only for needs that were measured on whole cards. Overhead varies widely by model, so put in your own."
            </footer>
        </section>
        <section class="card listing capacity" aria-label="Capacity by target utilisation">
            <header>
                <h2>"Capacity by target utilisation"</h2>
            </header>
            <p>
                <NumberBox
                    label="GPUs"
                    value=Signal::derive(move || gpus().to_string())
                    on_change=move |typed: String| {
                        typed
                            .parse()
                            .map(|count| chosen.set(Some(count)))
                            .map_err(|_| "write a whole number.".into())
                    }
                />
                " GPUs, used "
                {percent("Utilisation, in percent".into(), |all| &mut all.utilisation)}
                "today, with a target of "
                {percent(
                    "Target utilisation, in percent".into(),
                    |all| &mut all.target_utilisation,
                )}
            </p>
            <p role="status">
                <b>{move || planner.scenario().assumptions.capacity_sentence(gpus())}</b>
            </p>
        </section>
    }
    .into_any()
}
