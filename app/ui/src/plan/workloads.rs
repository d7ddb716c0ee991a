//! The Workloads tab: what each workload needs, and what a smaller MIG profile would save.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{FigureChange, MILLION, PlanEdit, PlanWorkload, SmallerProfileOption};

use super::form::FormSubject;
use super::listing::{EditableListing, Pager, number_cell, one_decimal, search_box};
use super::planner::planner;
use crate::asking::Panel;
use crate::parts::{Dialog, Table};

const ROWS_PER_PAGE: usize = 25;
const COLUMNS: &[&str] = &["Replicas", "Allocated today", "GPU GiB", "Compute", "CPUs", "RAM GiB"];
const REMARK: &str = "Speed on a slice can be far from its share of the GPU, so benchmark a \
    workload before you shrink it.";

/// Which dialog is open, and for which workload.
#[derive(Clone, Copy)]
struct Dialogs {
    editing: RwSignal<Option<FormSubject>>,
    shrinking: RwSignal<Option<usize>>,
}

pub fn workloads() -> AnyView {
    let planner = planner();
    let dialogs = Dialogs { editing: RwSignal::new(None), shrinking: RwSignal::new(None) };
    let Dialogs { editing, shrinking } = dialogs;
    let search = RwSignal::new(String::new());
    let found = Memo::new(move |_| matching(&planner.scenario().workloads, &search.read()));
    let pager = Pager::new(found, ROWS_PER_PAGE);
    let shown = pager.items_on_page();
    let rows = move || {
        let workloads = &planner.scenario().workloads;
        let indexes = shown.get().into_iter();
        indexes.filter_map(|index| Some(row(index, workloads.get(index)?, dialogs))).collect_view()
    };
    let heading = view! {
        <div class="actions">
            {search_box("Find workloads", "Find a workload or team", search)}
            {pager.controls("workload")}
        </div>
    };
    view! {
        <EditableListing
            add_label="Add a workload"
            new_row=FormSubject::Workload(None)
            editing
            heading=heading.into_any()
            remark=REMARK
        >
            <Table label="Workloads" first="Workload" figures=COLUMNS>{rows}</Table>
            {move || shrinking.get().map(|index| untrack(|| smaller_dialog(index, shrinking)))}
        </EditableListing>
    }
    .into_any()
}

/// The indexes of the plan's workloads that have `search` in their name or team.
fn matching(workloads: &[PlanWorkload], search: &str) -> Vec<usize> {
    let search = search.trim().to_lowercase();
    let mut found = Vec::new();
    for (index, workload) in workloads.iter().enumerate() {
        let mut names = [&workload.name].into_iter().chain(&workload.team);
        if !workload.is_removed && names.any(|name| name.to_lowercase().contains(&search)) {
            found.push(index);
        }
    }
    found
}

fn row(index: usize, workload: &PlanWorkload, dialogs: Dialogs) -> AnyView {
    let name = &workload.name;
    view! {
        <tr>
            <th scope="row">
                {name.to_string()}
                " "
                <span
                    class="tag"
                    hidden=!workload.is_unmeasured
                    title="It is taken to need what it is allocated today"
                >
                    "not measured"
                </span>
                <small>{placement(workload)}</small>
                <small class="evidence">{workload.evidence.clone()}</small>
            </th>
            {figures(workload).map(number_cell)}
            <td class="number">
                <button
                    hidden=!can_shrink(workload)
                    aria-label=format!("If smaller: {name}")
                    on:click=move |_| dialogs.shrinking.set(Some(index))
                >
                    "If smaller"
                </button>
                " "
                <button
                    aria-label=format!("Edit: {name}")
                    on:click=move |_| dialogs.editing.set(Some(FormSubject::Workload(Some(index))))
                >
                    "Edit"
                </button>
            </td>
        </tr>
    }
    .into_any()
}

/// Its team, and where it must run.
fn placement(workload: &PlanWorkload) -> String {
    let parts = [
        workload.team.as_deref(),
        workload.model.map(|geometry| geometry.model.name),
        workload.cluster.as_deref(),
        workload.avoids_mig.then_some("kept off MIG"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// One for each of [`COLUMNS`].
fn figures(workload: &PlanWorkload) -> [String; 6] {
    let demand = match workload.rate {
        Some(rate) => format!("rate {}", one_decimal(rate, MILLION)),
        None => thousands(workload.replicas.into()),
    };
    let compute = match (workload.whole_gpus, workload.compute) {
        (0, 0) => "–".into(),
        (0, millionths) => one_decimal(millionths * 100, MILLION) + "%",
        (gpus, _) => counted(gpus as usize, "GPU"),
    };
    [
        demand,
        workload.allocation.as_deref().unwrap_or("–").into(),
        one_decimal(workload.gpu_mib, 1024),
        compute,
        one_decimal(workload.cpu_milli, 1000),
        one_decimal(workload.ram_mib, 1024),
    ]
}

fn can_shrink(workload: &PlanWorkload) -> bool {
    workload.rate.is_none()
        && workload.whole_gpus <= 1
        && workload.replicas > 0
        && workload.model.is_none_or(|geometry| geometry.has_mig())
}

fn smaller_dialog(index: usize, shrinking: RwSignal<Option<usize>>) -> AnyView {
    let planner = planner();
    let (options, progress) = planner.follow(ScenarioQuestion::Smaller(index));
    let name = planner.scenario_untracked().workloads[index].name.clone();
    let about = format!(
        "How the cheapest mixed fleet would change, in whole nodes, if {name} needed less."
    );
    view! {
        <Dialog title="If it fitted a smaller profile" on_close=move || shrinking.set(None)>
            <p class="muted">{about}</p>
            <Panel progress>
                {move || options.get().map(|options| smaller_table(index, options, shrinking))}
            </Panel>
        </Dialog>
    }
    .into_any()
}

fn smaller_table(
    index: usize,
    options: Vec<SmallerProfileOption>,
    shrinking: RwSignal<Option<usize>>,
) -> AnyView {
    if options.is_empty() {
        return view! { <p>"Its GPU has no smaller MIG profile."</p> }.into_any();
    }
    let rows = options.into_iter().map(move |option| smaller_row(index, option, shrinking));
    view! {
        <Table label="Smaller profiles" first="Profile" figures=&["GPUs freed", "A month"]>
            {rows.collect_view()}
        </Table>
    }
    .into_any()
}

fn smaller_row(
    index: usize,
    option: SmallerProfileOption,
    shrinking: RwSignal<Option<usize>>,
) -> impl IntoView {
    let planner = planner();
    let SmallerProfileOption { profile, change, difference, gpus_freed, cells } = option;
    let change = match difference {
        FigureChange::Unchanged => "no whole node".into(),
        FigureChange::Unknown | FigureChange::By(_) => change,
    };
    let label = format!("Assume {profile}");
    let assume = move |_| {
        shrinking.set(None);
        planner.edit(PlanEdit::SetWorkload(Some(index), cells.clone()));
    };
    view! {
        <tr>
            <th scope="row">{profile}</th>
            <td class="number">{gpus_freed}</td>
            <td class="number cost">{change}</td>
            <td class="number"><button aria-label=label on:click=assume>"Assume it"</button></td>
        </tr>
    }
}
