//! The dialog that edits a workload or a node type. It has a field for each column of their CSV
//! sheets, and the planner checks it as it does a sheet's row.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_accounting::price::CapacityType;
use slicebook_planner::{
    Billing, GpuGeometry, NODE_TYPE_COLUMNS, PlanEdit, RowCells, Scenario, WORKLOAD_COLUMNS,
};

use super::planner::planner;
use crate::parts::{Dialog, ErrorNotice};

/// What the dialog edits, by its index in the scenario. Without an index it adds one.
#[derive(Clone, Copy, PartialEq)]
pub enum FormSubject {
    Workload(Option<usize>),
    NodeType(Option<usize>),
}

impl FormSubject {
    fn cells(self, scenario: &Scenario) -> RowCells {
        let defaults: &[(&str, &str)] = match self {
            FormSubject::Workload(Some(index)) => return scenario.workloads[index].cells(),
            FormSubject::NodeType(Some(index)) => return scenario.plan.types[index].cells(),
            FormSubject::Workload(None) => &[("replicas", "1")],
            FormSubject::NodeType(None) => &[("gpu_model", "A100-80GB"), ("gpus", "8")],
        };
        defaults.iter().map(|&(column, cell)| (column.into(), cell.into())).collect()
    }

    fn edit(self, cells: RowCells) -> PlanEdit {
        match self {
            FormSubject::Workload(index) => PlanEdit::SetWorkload(index, cells),
            FormSubject::NodeType(index) => PlanEdit::SetType(index, cells),
        }
    }
}

pub fn form_dialog(subject: FormSubject, editing: RwSignal<Option<FormSubject>>) -> AnyView {
    let planner = planner();
    let error = RwSignal::new(None);
    let cells = RwSignal::new(subject.cells(&planner.scenario_untracked()));
    let is_workload = matches!(subject, FormSubject::Workload(_));
    let (title, columns, about) = if is_workload {
        ("Workload", &WORKLOAD_COLUMNS[..], "Needs are for each replica.")
    } else {
        let about = "Owned nodes are paid for even when freed. Autoscaled ones count only for the \
            recorded hours in which they are needed.";
        ("Node type", &NODE_TYPE_COLUMNS[..], about)
    };
    let apply = move |edit| match planner.try_edit(edit) {
        Ok(()) => editing.set(None),
        Err(cause) => error.set(Some(cause)),
    };
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        apply(subject.edit(cells.get()));
    };
    let remove_button = match subject {
        FormSubject::Workload(Some(index)) => Some(view! {
            <button
                type="button"
                class="separated"
                on:click=move |_| apply(PlanEdit::RemoveWorkload(index))
            >
                "Remove"
            </button>
        }),
        _ => None,
    };
    view! {
        <Dialog title on_close=move || editing.set(None)>
            <form on:submit=submit>
                <p class="muted">{about}</p>
                <div class="fields">
                    {columns.iter().map(|column| field(column, is_workload, cells)).collect_view()}
                </div>
                <ErrorNotice cause=error />
                <footer>
                    {remove_button}
                    <button type="button" on:click=move |_| editing.set(None)>"Cancel"</button>
                    <button class="primary">"Save"</button>
                </footer>
            </form>
        </Dialog>
    }
    .into_any()
}

fn field(column: &'static str, is_workload: bool, cells: RwSignal<RowCells>) -> impl IntoView {
    let (title, placeholder) = title_and_placeholder(column, is_workload);
    let choices = choices(column, is_workload);
    let value = cells.read_untracked().get(column).cloned();
    let store = move |event| _ = cells.write().insert(column.into(), event_target_value(&event));
    let control = if choices.is_empty() {
        let is_first = column == "name";
        view! {
            <input
                name=column
                value=value
                placeholder=placeholder
                spellcheck="false"
                autofocus=is_first
                on:input=store
            />
        }
        .into_any()
    } else {
        let options = choices.into_iter().map(|choice| {
            let title = if choice.is_empty() { "any" } else { choice };
            let is_chosen = value.as_deref() == Some(choice);
            view! { <option value=choice selected=is_chosen>{title}</option> }
        });
        view! { <select name=column on:change=store>{options.collect_view()}</select> }.into_any()
    };
    view! { <label class="field">{title}{control}</label> }
}

/// The placeholder says what leaving the field empty means.
fn title_and_placeholder(column: &'static str, is_workload: bool) -> (&'static str, &'static str) {
    match column {
        "name" => ("Name", ""),
        "team" => ("Team", "none"),
        "replicas" => ("Replicas", ""),
        "rate" => ("Or a rate to serve", "with a throughput sheet"),
        "gpu_memory_gib" => ("GPU memory, GiB", "no need"),
        "compute" => ("Compute, 0 to 1", "no need"),
        "whole_gpus" => ("Whole GPUs on one node", "no need"),
        "cpu" => ("CPUs", "no need"),
        "memory_gib" if is_workload => ("RAM, GiB", "no need"),
        "memory_gib" => ("RAM for pods, GiB", "no limit"),
        "mig" => ("May use MIG", ""),
        "gpu_model" => ("GPU model", ""),
        "cluster" => ("Cluster", "any"),
        "capacity_type" => ("Capacity type", ""),
        "gpus" => ("GPUs in a node", ""),
        "vcpus" => ("CPUs for pods", "no limit"),
        "node_hourly" => ("Price of a node-hour", "unpriced"),
        "max_nodes" => ("Most nodes", "no limit"),
        "speed" => ("Speed", "1"),
        "billing" => ("Billing", ""),
        other => (other, ""),
    }
}

/// Empty where any text will do. A workload may leave its model and capacity type open.
fn choices(column: &str, is_workload: bool) -> Vec<&'static str> {
    let mut choices = if is_workload { vec![""] } else { Vec::new() };
    match column {
        "gpu_model" => {
            choices.extend(GpuGeometry::all().iter().map(|geometry| geometry.model.name))
        }
        "capacity_type" => choices.extend(CapacityType::NAMES),
        "billing" => return Billing::NAMES.into(),
        "mig" => return vec!["yes", "no"],
        _ => return Vec::new(),
    }
    choices
}
