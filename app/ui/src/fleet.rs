//! The Fleet page: each node's GPUs, the pods that they are allocated to, and what is idle.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::dashboard::{Sort, SortKey};
use slicebook_accounting::display::{Paint, idle_reason_text, paint_class, value_title};
use slicebook_accounting::report::{Dimension, Filter};
use slicebook_api::{
    DeviceLayout, DeviceSegment, Endpoint, FleetNode, FleetPod, FleetView, GpuLayout, Overview,
};
use slicebook_model::text::{Text, counted};
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{EmptyState, NodeSearch, SegmentedControl, Swatch};
use crate::route::Page;

const BY_IDLE_COST: Sort = Sort { key: SortKey::Cost, descending: true };

#[component]
pub fn FleetPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<FleetView>(Endpoint::Fleet, move || app.query());
    let order = Signal::derive(move || usize::from(app.query().sort == Some(BY_IDLE_COST)));
    let choose_order = move |index: usize| {
        app.change_query(|query| query.sort = (index == 1).then_some(BY_IDLE_COST));
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Fleet"</h1>
                <p class="muted">{move || latest.get().map(|loaded| loaded.answer.at.clone())}</p>
            </div>
            <div class="actions">
                <NodeSearch placeholder="Find a node, state, team or pod" />
                <SegmentedControl
                    label="Order"
                    titles=vec!["By pool", "By idle cost"]
                    chosen=order
                    on_choose=choose_order
                />
            </div>
        </div>
        <Panel progress>
            {move || latest.get().map(|loaded| fleet(&loaded.answer, &loaded.query))}
        </Panel>
    }
}

fn fleet(fleet: &FleetView, query: &Address) -> AnyView {
    if fleet.nodes.is_empty() {
        return view! {
            {uncounted_devices(fleet)}
            <EmptyState title="No node matches">
                <p>
                    "No GPU node that exists at this moment has that in its name, pool, model, \
                     state or pods."
                </p>
                <a class="button primary" href=app().link(Page::Fleet, None)>"Show all nodes"</a>
            </EmptyState>
        }
        .into_any();
    }
    let legend = fleet.legend.iter().map(|(value, paint)| legend_entry(fleet, value, *paint));
    let nodes = fleet.nodes.iter().map(|node| node_card(node, &fleet.owner));
    let more_nodes = fleet.more.map(|rows| {
        let href = app().link(Page::Fleet, Some(Address { rows: Some(rows), ..query.clone() }));
        view! { <a class="button" href=href>"Show more nodes"</a> }
    });
    view! {
        {summary(fleet)}
        {uncounted_devices(fleet)}
        <ul class="legend" aria-label="Legend">{legend.collect_view()}</ul>
        <div class="nodes">{nodes.collect_view()}</div>
        {more_nodes}
        <ul class="footnotes">
            <li>{format!("{} of {} shown", fleet.nodes.len(), counted(fleet.matching, "node"))}</li>
            <li>
                "Kubernetes reports how much of a node each pod is allocated, but not on which \
                 GPU. Amounts are exact; positions are illustrative."
            </li>
        </ul>
    }
    .into_any()
}

fn summary(fleet: &FleetView) -> impl IntoView + use<> {
    let mut answer = String::from(" of this GPU capacity is idle");
    let mut cost_unit = String::from("an hour");
    match &fleet.idle_unpriced {
        Some(gpus) => cost_unit += &format!(", without the idle GPUs that have no price ({gpus})"),
        None => answer += &format!(", which costs {} an hour", fleet.idle_hourly),
    }
    let nodes = format!("in {}", counted(fleet.matching, "node"));
    view! {
        <section class="card headline" aria-label="Totals">
            <p class="lead"><strong>{fleet.idle_percent.clone()}</strong>{answer + "."}</p>
            {total("Physical GPUs", &fleet.gpus, nodes)}
            {total("Allocated", &fleet.held, "GPUs".into())}
            {total("Idle", &fleet.idle, "GPUs".into())}
            {total("Idle cost", &fleet.idle_hourly, cost_unit)}
        </section>
    }
}

fn total(title: &'static str, figure: &str, unit: String) -> impl IntoView + use<> {
    view! {
        <div>
            <h2>{title}</h2>
            <p class="figure"><strong>{figure.to_owned()}</strong></p>
            <p class="muted">{unit}</p>
        </div>
    }
}

fn uncounted_devices(fleet: &FleetView) -> Option<impl IntoView + use<>> {
    if fleet.left_out.is_empty() {
        return None;
    }
    let notes = fleet.left_out.iter().map(|note| view! { <li>{note.clone()}</li> });
    Some(view! {
        <details>
            <summary class="warning">"Some devices are not counted"</summary>
            <ul class="footnotes">{notes.collect_view()}</ul>
        </details>
    })
}

fn legend_entry(fleet: &FleetView, value: &Text, paint: Paint) -> impl IntoView + use<> {
    let (title, hint) = match paint {
        Paint::Idle(reason) => {
            let (title, meaning) = idle_reason_text(reason);
            (title.to_owned(), Some(meaning))
        }
        _ => (value_title(&fleet.owner, value), None),
    };
    view! { <li title=hint><Swatch paint />{title}</li> }
}

/// A link to the report's default view, narrowed to some values.
fn report_href(values: &[(Dimension, &Text)], group_by: Dimension) -> String {
    let mut query: Address = expect_context::<Arc<Overview>>().opening.parse().unwrap_or_default();
    let mut conditions = vec![query.costs.filter];
    for (dimension, value) in values {
        conditions.push(Filter::is(dimension.clone(), value));
    }
    query.costs.filter = Filter::all(conditions);
    query.costs.group_by = vec![group_by];
    app().link(Page::Report, Some(query))
}

/// `owner` is the dimension that pods are coloured by.
fn node_card(node: &FleetNode, owner: &Dimension) -> impl IntoView + use<> {
    let identity = [(Dimension::Cluster, &node.cluster), (Dimension::Node, &node.name)];
    let href = report_href(&identity, Dimension::Workload);
    let tags =
        node.remarks.iter().map(|remark| view! { <span class="tag">{remark.clone()}</span> });
    let location = [Some(&node.cluster), node.pool.as_ref(), node.instance_type.as_ref()];
    let location: Vec<&str> = location.into_iter().flatten().map(Text::as_str).collect();
    let idle = idle_summary(node);
    let is_mostly_idle = node.idle_fraction > 0.5;
    view! {
        <article class="card node">
            <header><h3><a href=href>{node.name.to_string()}</a></h3>{tags.collect_view()}</header>
            <p>
                <span title=format!("Counted from {}", node.cards_source)>
                    {node.hardware.clone()}
                </span>
                " · "{node.mode.clone()}
            </p>
            <p class="muted">{location.join(" · ")}</p>
            {node.unavailable.clone().map(|reason| view! { <p class="warning">{reason}</p> })}
            <div class="gpus" role="img" aria-label=format!("{}: {idle}", node.hardware)>
                {node.cards.iter().map(|layout| gpu(layout, node, owner)).collect_view()}
            </div>
            <details>
                <summary>
                    {counted(node.tenants.len(), "pod")}
                    <span class="number" class:warning=is_mostly_idle>{idle}</span>
                </summary>
                <ul>{node.tenants.iter().map(pod_item).collect_view()}</ul>
            </details>
        </article>
    }
}

fn idle_summary(node: &FleetNode) -> String {
    if node.idle_fraction == 0.0 {
        "Nothing idle".into()
    } else if node.is_unpriced() {
        format!("{} idle · unpriced", node.idle)
    } else {
        format!("{} idle · {} an hour", node.idle, node.idle_hourly)
    }
}

fn gpu(layout: &GpuLayout, node: &FleetNode, owner: &Dimension) -> impl IntoView + use<> {
    let devices = layout.devices.iter().map(|layout| device(layout, node, owner));
    view! { <div class="gpu">{devices.collect_view()}</div> }
}

/// Growth factors that add up to less than one would not fill their row.
fn flex_grow(size: f64) -> String {
    (size * 1000.0).to_string()
}

fn device(layout: &DeviceLayout, node: &FleetNode, owner: &Dimension) -> impl IntoView + use<> {
    let size: f64 = layout.parts.iter().map(|part| part.size).sum();
    let segments = layout.parts.iter().map(|part| segment(part, layout, node, owner));
    view! { <div class="device" style:flex-grow=flex_grow(size)>{segments.collect_view()}</div> }
}

fn segment(
    segment: &DeviceSegment,
    device: &DeviceLayout,
    node: &FleetNode,
    owner: &Dimension,
) -> impl IntoView + use<> {
    let mut label = String::new();
    let mut hint = device.profile.as_ref().map_or(String::new(), |profile| format!("{profile}: "));
    if let Some(index) = segment.tenant {
        let pod = &node.tenants[index];
        label = value_title(owner, &pod.owner);
        hint += &format!("{}/{} ({label})", pod.namespace, pod.pod);
    } else if let Paint::Idle(reason) = segment.paint {
        let (title, meaning) = idle_reason_text(reason);
        label = title.into();
        hint += meaning;
    }
    // A MIG slice is too narrow for its owner's name, which its colour shows anyway. It is labelled
    // with its profile, of which the narrowest slices show only the "1g".
    let (always_shown, shown_if_wide) = match device.profile.as_deref() {
        Some(profile) if device.parts.len() == 1 => {
            profile.split_at(profile.find('.').unwrap_or(0))
        }
        _ => ("", label.as_str()),
    };
    view! {
        <span class=paint_class(segment.paint) style:flex-grow=flex_grow(segment.size) title=hint>
            <span>
                {always_shown.to_owned()}<span class="full-label">{shown_if_wide.to_owned()}</span>
            </span>
        </span>
    }
}

fn pod_item(pod: &FleetPod) -> impl IntoView + use<> {
    let identity = [(Dimension::Namespace, &pod.namespace), (Dimension::Pod, &pod.pod)];
    let href = report_href(&identity, Dimension::Pod);
    let allocation = match &pod.profile {
        Some(profile) => format!("{profile} · {} GPU", pod.share),
        None => format!("{} GPU", pod.share),
    };
    view! {
        <li>
            <Swatch paint=pod.paint />
            <a class="name" href=href>{format!("{}/{}", pod.namespace, pod.pod)}</a>
            <span class="number muted">{allocation}</span>
        </li>
    }
}
