//! The Ways to share tab: the same workloads on whole GPUs, MIG, time-slicing, MPS and batching.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_planner::{Assumptions, PlanEdit, SharingComparisonRow};

use super::planner::planner;
use crate::asking::Panel;
use crate::parts::{NumberBox, Table};

/// Picks one of the assumptions, all of which are in percent.
type AssumptionField = fn(&mut Assumptions) -> &mut u32;
type Comparison = ReadSignal<Option<[SharingComparisonRow; 5]>>;

#[derive(Clone, Copy)]
struct SharingMethod {
    name: &'static str,
    isolation: &'static str,
    /// What is assumed of it, and where that is kept.
    assumption: Option<(&'static str, AssumptionField)>,
}

/// In the order of the planner's comparison.
const METHODS: [SharingMethod; 5] = [
    SharingMethod {
        name: "Whole GPUs",
        isolation: "Complete: each pod has its own GPU",
        assumption: None,
    },
    SharingMethod {
        name: "MIG",
        isolation: "In hardware: memory, compute and faults",
        assumption: Some(("overhead", |assumed| &mut assumed.mig_overhead)),
    },
    SharingMethod {
        name: "Time-slicing",
        isolation: "None: pods share memory, and take turns",
        assumption: Some(("overhead", |assumed| &mut assumed.time_slicing_overhead)),
    },
    SharingMethod {
        name: "MPS",
        isolation: "Limits on memory and compute, but a fault can stop all",
        assumption: Some(("overhead", |assumed| &mut assumed.mps_overhead)),
    },
    SharingMethod {
        name: "Better batching",
        isolation: "Complete, at the price of latency",
        assumption: Some(("gain", |assumed| &mut assumed.batching_gain)),
    },
];

pub fn ways() -> AnyView {
    let (comparison, progress) = planner().follow(ScenarioQuestion::Ways);
    view! {
        <section class="card listing sharing-methods" aria-label="Ways to share">
            <header>
                <h2>"The same workloads, shared in each way"</h2>
            </header>
            <Panel progress>
                <p class="recommendation">{move || recommendation(comparison)}</p>
                <Table
                    label="Ways to share"
                    first="Way, and its isolation"
                    figures=&["Assumed", "GPUs in use", "Nodes", "A month"]
                >
                    {(0..METHODS.len()).map(|index| row(index, comparison)).collect_view()}
                </Table>
            </Panel>
            <footer>
                <details class="fold">
                    <summary>"Overhead varies widely by model, so put in your own"</summary>
                    <p>
                        "Each row is the cheapest fleet found, with pinned nodes kept and every \
                        node running. MIG's overhead applies to the whole plan, and only to needs \
                        that were measured on whole GPUs."
                    </p>
                </details>
            </footer>
        </section>
        {capacity_card()}
    }
    .into_any()
}

fn recommendation(comparison: Comparison) -> Option<impl IntoView> {
    let mut rows = comparison.get()?.into_iter().zip(METHODS);
    let (reason, name) = rows.find_map(|(row, method)| Some((row.recommendation?, method.name)))?;
    Some(view! {
        <b>{format!("Recommended: {name}. ")}</b>
        {reason}
    })
}

fn row(index: usize, comparison: Comparison) -> impl IntoView {
    let SharingMethod { name, isolation, assumption } = METHODS[index];
    let figures = Signal::derive(move || Some(comparison.read().as_ref()?[index].clone()));
    let assumed = assumption.map(|(meaning, field)| {
        view! {
            {percent_box(format!("{name} {meaning}, in percent"), field)}
            <span class="meaning">{meaning}</span>
        }
    });
    view! {
        <tr>
            <th scope="row"><b>{name}</b><small>{isolation}</small></th>
            <td class="number">{assumed}</td>
            {figure_cell(figures, |figures| figures.gpus)}
            {figure_cell(figures, |figures| figures.nodes)}
            {figure_cell(figures, |figures| figures.monthly)}
            <td class="warning">
                {move || (!figures.get()?.is_all_placed).then_some("Not all fits")}
            </td>
        </tr>
    }
}

fn figure_cell(
    figures: Signal<Option<SharingComparisonRow>>,
    figure: fn(SharingComparisonRow) -> String,
) -> impl IntoView {
    view! { <td class="number">{move || figures.get().map(figure)}</td> }
}

fn percent_box(label: String, field: AssumptionField) -> impl IntoView {
    let planner = planner();
    let value = Signal::derive(move || {
        let mut assumptions = planner.scenario().assumptions;
        field(&mut assumptions).to_string()
    });
    let on_change = move |typed: String| {
        let mut assumptions = planner.scenario_untracked().assumptions;
        *field(&mut assumptions) = typed.parse().map_err(|_| "write a whole percent.")?;
        planner.try_edit(PlanEdit::SetAssumptions(assumptions))
    };
    view! { <NumberBox label unit=" % " value on_change /> }
}

/// How many GPUs the same work needs at another utilization.
fn capacity_card() -> impl IntoView {
    let planner = planner();
    let typed_gpus = RwSignal::new(None::<u32>);
    let gpus = move || match typed_gpus.get() {
        Some(count) => u64::from(count),
        None => planner.scenario().plan.nodes.iter().map(|node| node.gpus.len() as u64).sum(),
    };
    let on_change = move |typed: String| -> Result<(), String> {
        typed_gpus.set(Some(typed.parse().map_err(|_| "write a whole number.")?));
        Ok(())
    };
    let value = Signal::derive(move || gpus().to_string());
    let today = percent_box("Utilization, in percent".into(), |assumed| &mut assumed.utilisation);
    let target = percent_box("Target utilization, in percent".into(), |assumed| {
        &mut assumed.target_utilisation
    });
    view! {
        <section class="card listing capacity" aria-label="Capacity by target utilization">
            <header>
                <h2>"Capacity by target utilization"</h2>
            </header>
            <p>
                <NumberBox label="GPUs" value on_change />
                " GPUs, used "{today}"today, with a target of "{target}
            </p>
            <p role="status">
                <b>{move || planner.scenario().assumptions.capacity_sentence(gpus())}</b>
            </p>
        </section>
    }
}
