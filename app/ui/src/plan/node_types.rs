//! The Node types tab: what each type has and costs, and how many of it the plan takes.

use leptos::prelude::*;
use slicebook_planner::{PlanEdit, PlanNodeType, Scenario};

use super::form::FormSubject;
use super::listing::{EditableListing, number_cell, one_decimal};
use super::planner::planner;
use crate::parts::{NumberBox, Table};

const COLUMNS: &[&str] = &["CPUs", "RAM GiB", "Node-hour", "Limit", "Today", "Planned"];
const REMARK: &str = "CPU and RAM are what DaemonSets leave. The solver takes no further nodes of \
    a type without a price.";

pub fn type_title(node_type: &PlanNodeType) -> String {
    match &node_type.cluster {
        Some(cluster) => format!("{} ({cluster})", node_type.name),
        None => node_type.name.to_string(),
    }
}

pub fn node_types() -> AnyView {
    let planner = planner();
    let editing = RwSignal::new(None);
    let title = move || format!("Node types, in {}", planner.scenario().currency);
    view! {
        <EditableListing
            add_label="Add a node type"
            new_row=FormSubject::NodeType(None)
            editing
            heading=view! { <h2>{title}</h2> }.into_any()
            remark=REMARK
        >
            <Table label="Node types" first="Type" figures=COLUMNS>
                {move || rows(&planner.scenario(), editing)}
            </Table>
        </EditableListing>
    }
    .into_any()
}

/// How many nodes there are of one type.
struct NodeCounts {
    today: u32,
    planned: u32,
}

fn rows(scenario: &Scenario, editing: RwSignal<Option<FormSubject>>) -> Vec<AnyView> {
    let types = &scenario.plan.types;
    let today = scenario.today.node_counts(types.len());
    let planned = scenario.plan.node_counts(types.len());
    let mut rows = Vec::new();
    for (index, node_type) in types.iter().enumerate() {
        let counts = NodeCounts { today: today[index], planned: planned[index] };
        rows.push(row(index, node_type, counts, editing));
    }
    rows
}

fn row(
    type_index: usize,
    node_type: &PlanNodeType,
    counts: NodeCounts,
    editing: RwSignal<Option<FormSubject>>,
) -> AnyView {
    let planner = planner();
    let title = type_title(node_type);
    let description = format!(
        "{} × {} · {} · {}",
        node_type.gpus,
        node_type.geometry.model.name,
        node_type.capacity_type.name(),
        node_type.billing.name()
    );
    let mut cells = node_type.cells();
    let figures = [
        one_decimal(node_type.cpu_milli.unwrap_or(0), 1000),
        one_decimal(node_type.ram_mib.unwrap_or(0), 1024),
        cells.remove("node_hourly").unwrap_or("unpriced".into()),
        cells.remove("max_nodes").unwrap_or("–".into()),
        counts.today.to_string(),
    ];
    let on_change = move |typed: String| {
        let count = typed.parse().map_err(|_| "write a whole number of nodes, from 0 up.")?;
        planner.try_edit(PlanEdit::SetNodeCount { type_index, count })
    };
    view! {
        <tr>
            <th scope="row">{title.clone()}<small>{description}</small></th>
            {figures.map(number_cell)}
            <td class="number">
                <NumberBox
                    label=format!("Nodes of {title}")
                    value=counts.planned.to_string()
                    on_change
                />
            </td>
            <td class="number">
                <button
                    aria-label=format!("Edit: {title}")
                    on:click=move |_| editing.set(Some(FormSubject::NodeType(Some(type_index))))
                >
                    "Edit"
                </button>
            </td>
        </tr>
    }
    .into_any()
}
