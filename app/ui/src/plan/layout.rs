//! The Layout tab: the planned nodes with their GPUs. Choosing a GPU opens it in the editor.

use std::time::Duration;

use leptos::prelude::*;
use slicebook_accounting::display::{COLOURS, Paint, idle_reason_text, paint_class};
use slicebook_model::units::IdleReason;
use slicebook_planner::{GpuGeometry, MigStrategy, PlanDevice, PlanNode, Scenario};

use super::devices::{DeviceOwners, Extent, TypedNode};
use super::listing::{Pager, search_box};
use super::node_editor::editor;
use super::planner::{GpuPosition, planner};
use crate::parts::{EmptyState, Swatch};

/// Showing only a page of nodes keeps an edit quick on a fleet of any size.
const NODES_PER_PAGE: usize = 12;
const REDRAW_INTERVAL: Duration = Duration::from_millis(8);
const LEGEND_TEAMS_MAX: usize = 3 * COLOURS;

pub fn layout() -> AnyView {
    let planner = planner();
    let owners = DeviceOwners::new();
    let search = RwSignal::new(String::new());
    let found = Memo::new(move |_| matching_nodes(&planner.scenario(), &search.read()));
    let pager = Pager::new(found, NODES_PER_PAGE);
    let shown = pager.items_on_page();
    let has_nodes = Memo::new(move |_| !planner.scenario().plan.nodes.is_empty());
    view! {
        <div hidden=has_nodes>
            <EmptyState title="The plan has no nodes yet">
                <p>"Find the cheapest fleet, or set a number of nodes under Node types."</p>
            </EmptyState>
        </div>
        <div class="layout-editor" hidden=move || !has_nodes.get()>
            <div class="answer">
                <div class="heading">
                    <div class="actions">
                        {search_box("Find nodes", "Find a node, type or workload", search)}
                    </div>
                    {pager.controls("node")}
                </div>
                <ul class="legend" aria-label="Legend">{move || legend(owners)}</ul>
                <div class="nodes">
                    <For
                        each=move || shown.get()
                        key=|&index| index
                        children=move |index| node_tile(index, owners)
                    />
                </div>
            </div>
            {editor(owners)}
        </div>
    }
    .into_any()
}

fn matching_nodes(scenario: &Scenario, search: &str) -> Vec<usize> {
    let search = search.trim().to_lowercase();
    let nodes = &scenario.plan.nodes;
    (0..nodes.len())
        .filter(|&index| search.is_empty() || node_matches(scenario, &nodes[index], &search))
        .collect()
}

/// By its name, type, GPU model or workloads.
fn node_matches(scenario: &Scenario, node: &PlanNode, search: &str) -> bool {
    let node_type = &scenario.plan.types[node.type_index];
    let workloads = node.devices().filter_map(|device| device.workload);
    [node.name.as_str(), node_type.name.as_str(), node_type.geometry.model.name]
        .into_iter()
        .chain(workloads.map(|index| scenario.workloads[index].name.as_str()))
        .any(|name| name.to_lowercase().contains(search))
}

fn legend(owners: DeviceOwners) -> impl IntoView {
    let mut entries = Vec::new();
    for (team, &colour) in owners.team_colours.read().iter().take(LEGEND_TEAMS_MAX) {
        entries.push(legend_entry(team.to_string(), Paint::Colour(colour)));
    }
    entries.push(legend_entry("Idle".into(), Paint::Idle(IdleReason::Free)));
    // What is in no MIG instance shows the GPU's hatched background, which is this paint.
    let (title, _) = idle_reason_text(IdleReason::Unpartitioned);
    entries.push(legend_entry(title.into(), Paint::Idle(IdleReason::Unobserved)));
    entries
}

fn legend_entry(title: String, paint: Paint) -> impl IntoView {
    view! { <li><Swatch paint />{title}</li> }
}

/// The node at `index`. The one that is being edited follows an edit at once. The others follow in
/// turn, so that no frame has to draw a whole pool.
fn staggered_node(index: usize) -> RwSignal<Option<TypedNode>> {
    let planner = planner();
    let latest = TypedNode::at(Signal::stored(Some(index)));
    let drawn = RwSignal::new(latest.get_untracked());
    let catch_up = move || {
        if let Some(latest) = latest.try_get_untracked()
            && drawn.read_untracked() != latest
        {
            drawn.set(latest);
        }
    };
    Effect::new(move || {
        // A memo computes, and so notices later changes, only once it has been read.
        latest.with(|_| ());
        if planner.selected.get_untracked().is_some_and(|selected| selected.node != index) {
            set_timeout(catch_up, REDRAW_INTERVAL * (2 + index % NODES_PER_PAGE) as u32);
        } else {
            catch_up();
        }
    });
    drawn
}

fn node_text(node: RwSignal<Option<TypedNode>>, text: fn(&TypedNode) -> String) -> Memo<String> {
    Memo::new(move |_| node.read().as_ref().map(text).unwrap_or_default())
}

fn node_tag(TypedNode { node, .. }: &TypedNode) -> String {
    if node.is_pinned {
        "pinned".into()
    } else if node.is_empty() {
        "empty".into()
    } else {
        String::new()
    }
}

fn node_description(TypedNode { node, node_type }: &TypedNode) -> String {
    let sharing = match node.sharing.as_deref() {
        Some(sharing) => sharing.to_string(),
        None if node.strategy == MigStrategy::None => "whole GPUs".into(),
        None => format!("MIG {}", node.strategy.name()),
    };
    let model = node_type.geometry.model.name;
    format!("{} · {} × {model} · {sharing}", node_type.name, node_type.gpus)
}

fn node_tile(index: usize, owners: DeviceOwners) -> AnyView {
    let node = staggered_node(index);
    let name = node_text(node, |typed| typed.node.name.to_string());
    let tag = node_text(node, node_tag);
    let gpu_count =
        Memo::new(move |_| node.read().as_ref().map_or(0, |typed| typed.node.gpus.len()));
    view! {
        <article class="card node">
            <header>
                <h3><span class="name">{name}</span></h3>
                <span class="tag" hidden=move || tag.read().is_empty()>{tag}</span>
            </header>
            <p class="muted">{node_text(node, node_description)}</p>
            <div class="gpus">
                <For
                    each=move || 0..gpu_count.get()
                    key=|&gpu| gpu
                    children=move |gpu| gpu_button(GpuPosition { node: index, gpu }, node, owners)
                />
            </div>
        </article>
    }
    .into_any()
}

fn gpu_button(
    position: GpuPosition,
    node: RwSignal<Option<TypedNode>>,
    owners: DeviceOwners,
) -> impl IntoView {
    let selected = planner().selected;
    let node_name = node_text(node, |typed| typed.node.name.to_string());
    let is_shared = move || node.read().as_ref().is_some_and(|typed| typed.node.sharing.is_some());
    let drawn = Memo::new(move |_| {
        let typed = node.read();
        let TypedNode { node, node_type } = typed.as_ref()?;
        Some((node_type.geometry, node.gpus.get(position.gpu)?.clone()))
    });
    let label = move || {
        let mut label = format!("{} GPU {}:", node_name.get(), position.gpu);
        if let Some((geometry, devices)) = &*drawn.read() {
            for device in devices {
                label += &format!(" {}", device_label(geometry, device, owners));
            }
        }
        label
    };
    let devices = move || {
        let (geometry, devices) = drawn.get()?;
        Some(devices.iter().map(|device| device_block(geometry, device, owners)).collect_view())
    };
    view! {
        <button
            class="planned"
            class:shared=is_shared
            aria-label=label
            aria-pressed=move || (selected.get() == Some(position)).to_string()
            on:click=move |_| selected.set(Some(position))
        >
            {devices}
        </button>
    }
}

/// A MIG instance's profile, as much of it as there is room for, or else the workload.
fn device_label(geometry: &GpuGeometry, device: &PlanDevice, owners: DeviceOwners) -> String {
    let Some(index) = geometry.profile_index(&device.profile) else {
        return owners.short_name(device);
    };
    if geometry.profiles[index].placement_size * 3 > geometry.placement_units {
        device.profile.to_string()
    } else {
        device.profile.split('.').next().unwrap_or_default().into()
    }
}

fn device_block(
    geometry: &GpuGeometry,
    device: &PlanDevice,
    owners: DeviceOwners,
) -> impl IntoView + use<> {
    let Extent { left, width } = Extent::of(geometry, device);
    view! {
        <span
            class=paint_class(owners.paint(device))
            style:left=left
            style:width=width
            title=format!("{}: {}", device.profile, owners.name(device))
        >
            {device_label(geometry, device, owners)}
            " "
        </span>
    }
}
