//! Edits a workload or a node type. The engine checks it, as it does a sheet's row.

use leptos::prelude::*;
use slicebook_accounting::price::CapacityType;
use slicebook_planner::{
    Billing, GpuGeometry, NODE_TYPE_COLUMNS, PlanEdit, RowCells, WORKLOAD_COLUMNS,
};

use super::planner::planner;
use crate::parts::{Dialog, ErrorNotice};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Workload(Option<usize>),
    Type(Option<usize>),
}

/// A column's title, and what leaving it empty means.
fn wording(column: &str, is_workload: bool) -> (&'static str, &'static str) {
    match (column, is_workload) {
        ("name", _) => ("Name", ""),
        ("team", _) => ("Team", "none"),
        ("replicas", _) => ("Replicas", ""),
        ("rate", _) => ("Or a rate to serve", "with a throughput sheet"),
        ("gpu_memory_gib", _) => ("GPU memory, GiB", "no need"),
        ("compute", _) => ("Compute, 0 to 1", "no need"),
        ("whole_gpus", _) => ("Whole cards on one node", "no need"),
        ("cpu", _) => ("CPUs", "no need"),
        ("memory_gib", true) => ("RAM, GiB", "no need"),
        ("mig", _) => ("May use MIG", ""),
        ("gpu_model", _) => ("GPU model", ""),
        ("cluster", _) => ("Cluster", "any"),
        ("capacity_type", _) => ("Capacity type", ""),
        ("gpus", _) => ("GPUs in a node", ""),
        ("vcpus", _) => ("CPUs for pods", "no limit"),
        ("memory_gib", false) => ("RAM for pods, GiB", "no limit"),
        ("node_hourly", _) => ("Price of a node-hour", "unpriced"),
        ("max_nodes", _) => ("Most nodes", "no limit"),
        ("speed", _) => ("Speed", "1"),
        _ => ("Billing", ""),
    }
}

/// Empty where any text will do.
fn choices(column: &str, is_workload: bool) -> Vec<&'static str> {
    let any = is_workload.then_some("").into_iter();
    match column {
        "gpu_model" => {
            any.chain(GpuGeometry::all().iter().map(|geometry| geometry.model.name)).collect()
        }
        "capacity_type" => any.chain(CapacityType::NAMES).collect(),
        "billing" => Billing::NAMES.into(),
        "mig" => vec!["yes", "no"],
        _ => Vec::new(),
    }
}

pub fn form(subject: Subject, editing: RwSignal<Option<Subject>>) -> AnyView {
    let planner = planner();
    let cause = RwSignal::new(None);
    let scenario = planner.now();
    let is_workload = matches!(subject, Subject::Workload(_));
    let start = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|&(column, cell)| (column.into(), cell.into())).collect::<RowCells>()
    };
    let (title, columns, cells) = match subject {
        Subject::Workload(place) => (
            "Workload",
            &WORKLOAD_COLUMNS[..],
            place.map_or(start(&[("replicas", "1")]), |place| scenario.workloads[place].cells()),
        ),
        Subject::Type(place) => (
            "Node type",
            &NODE_TYPE_COLUMNS[..],
            place.map_or(start(&[("gpu_model", "A100-80GB"), ("gpus", "8")]), |place| {
                scenario.plan.types[place].cells()
            }),
        ),
    };
    let cells = RwSignal::new(cells);
    let field = move |&column: &&'static str| {
        let (title, placeholder) = wording(column, is_workload);
        let choices = choices(column, is_workload);
        let value = cells.read_untracked().get(column).cloned();
        let set = move |event| _ = cells.write().insert(column.into(), event_target_value(&event));
        let option = |choice: &'static str| {
            view! {
                <option value=choice selected=value.as_deref() == Some(choice)>
                    {if choice.is_empty() { "any" } else { choice }}
                </option>
            }
        };
        let control = if choices.is_empty() {
            view! {
                <input
                    name=column
                    value=value.clone()
                    placeholder=placeholder
                    spellcheck="false"
                    autofocus=column == "name"
                    on:input=set
                />
            }
            .into_any()
        } else {
            view! {
                <select name=column on:change=set>
                    {choices.into_iter().map(option).collect_view()}
                </select>
            }
            .into_any()
        };
        view! { <label class="field">{title}{control}</label> }
    };
    let apply = move |edit| match planner.try_edit(edit) {
        Ok(()) => editing.set(None),
        Err(message) => cause.set(Some(message)),
    };
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        apply(match subject {
            Subject::Workload(place) => PlanEdit::SetWorkload(place, cells.get()),
            Subject::Type(place) => PlanEdit::SetType(place, cells.get()),
        });
    };
    let removable = if let Subject::Workload(place) = subject { place } else { None };
    view! {
        <Dialog title on_close=move || editing.set(None)>
            <form on:submit=submit>
                <p class="muted">
                    {if is_workload {
                        "Needs are for each replica."
                    } else {
                        "Owned nodes are paid for even when freed. Autoscaled ones count only for the recorded hours in which they are needed."
                    }}
                </p>
                <div class="fields">{columns.iter().map(field).collect_view()}</div>
                <ErrorNotice cause />
                <footer>
                    {removable
                        .map(|place| {
                            view! {
                                <button
                                    type="button"
                                    class="apart"
                                    on:click=move |_| apply(PlanEdit::RemoveWorkload(place))
                                >
                                    "Remove"
                                </button>
                            }
                        })} <button type="button" on:click=move |_| editing.set(None)>
                        "Cancel"
                    </button> <button class="primary">"Save"</button>
                </footer>
            </form>
        </Dialog>
    }
    .into_any()
}
