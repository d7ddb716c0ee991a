//! The Fleet page: each node's cards, who holds them, and what is idle.

use leptos::prelude::*;
use slicebook_accounting::dashboard::Sort;
use slicebook_accounting::dashboard::SortKey;
use slicebook_accounting::display::Paint;
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_api::{
    DeviceLayout, DeviceSegment, Endpoint, FleetNode, FleetPod, FleetView, GpuLayout, Overview,
};
use slicebook_model::text::{Text, counted};
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{
    EmptyState, NodeSearch, SegmentedControl, Swatch, idle_reason_text, paint_class, value_title,
};
use crate::route::Page;

const DEAREST_FIRST: Sort = Sort { key: SortKey::Cost, descending: true };

#[component]
pub fn FleetPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<FleetView>(Endpoint::Fleet, move || app.query());
    view! {
        <div class="heading">
            <div>
                <h1>"Fleet"</h1>
                <p class="muted">{move || latest.get().map(|latest| latest.answer.at.clone())}</p>
            </div>
            <div class="actions">
                <NodeSearch placeholder="Find a node, state, team or pod" />
                <SegmentedControl
                    label="Order"
                    titles=vec!["By pool", "Dearest idle first"]
                    chosen=Signal::derive(move || usize::from(
                        app.query().sort == Some(DEAREST_FIRST),
                    ))
                    on_choose=move |index: usize| {
                        app.change_query(|query| query.sort = (index == 1).then_some(DEAREST_FIRST))
                    }
                />
            </div>
        </div>
        <Panel progress>
            {move || latest.get().map(|latest| fleet(&latest.answer, &latest.query))}
        </Panel>
    }
}

fn fleet(fleet: &FleetView, query: &Address) -> AnyView {
    let left_out = (!fleet.left_out.is_empty()).then(|| {
        view! {
            <details>
                <summary class="warning">"Some devices are not counted"</summary>
                <ul class="basis">
                    {fleet
                        .left_out
                        .iter()
                        .map(|note| view! { <li>{note.clone()}</li> })
                        .collect_view()}
                </ul>
            </details>
        }
    });
    if fleet.nodes.is_empty() {
        return view! {
            {left_out}
            <EmptyState title="No node matches">
                <p>
                    "No GPU node that exists at this moment has that in its name, pool, model, state or holders."
                </p>
                <a class="button primary" href=app().link(Page::Fleet, None)>
                    "Show all nodes"
                </a>
            </EmptyState>
        }
        .into_any();
    }
    let figure = |title: &'static str, figure: &String, below: String| {
        view! {
            <div>
                <h2>{title}</h2>
                <p class="figure">
                    <strong>{figure.clone()}</strong>
                </p>
                <p class="muted">{below}</p>
            </div>
        }
    };
    let idle_unit = match &fleet.idle_unpriced {
        Some(gpus) => format!("an hour, without the idle GPUs that have no price ({gpus})"),
        None => "an hour".into(),
    };
    let entry = |(value, paint): &(Text, Paint)| match *paint {
        Paint::Idle(reason) => {
            let (title, meaning) = idle_reason_text(reason);
            view! {
                <li title=meaning>
                    <Swatch paint=*paint />
                    {title}
                </li>
            }
            .into_any()
        }
        paint => view! {
            <li>
                <Swatch paint />
                {value_title(&fleet.owner, value)}
            </li>
        }
        .into_any(),
    };
    let more = fleet.more.map(|rows| {
        let link = app().link(Page::Fleet, Some(Address { rows: Some(rows), ..query.clone() }));
        view! {
            <a class="button" href=link>
                "Show more nodes"
            </a>
        }
    });
    view! {
        <section class="card headline even" aria-label="Totals">
            {figure(
                "Physical GPUs",
                &fleet.gpus,
                format!("in {}", counted(fleet.matching, "node")),
            )}
            {figure("Held by workloads", &fleet.held, "GPUs".into())}
            {figure("Idle", &fleet.idle, format!("GPUs, or {}", fleet.idle_percent))}
            {figure("Idle costs", &fleet.idle_hourly, idle_unit)}
        </section>
        {left_out}
        <ul class="legend" aria-label="Legend">
            {fleet.legend.iter().map(entry).collect_view()}
        </ul>
        <div class="nodes">
            {fleet.nodes.iter().map(|each| node(each, &fleet.owner)).collect_view()}
        </div>
        {more}
        <ul class="basis">
            <li>{format!("{} of {} shown", fleet.nodes.len(), counted(fleet.matching, "node"))}</li>
            <li>
                "Kubernetes tells how much of a node each pod holds, but not on which card. Amounts are exact; positions are illustrative."
            </li>
        </ul>
    }
    .into_any()
}

/// The report's opening view, narrowed to some values.
fn report_of(values: &[(Dimension, &Text)], group_by: Dimension) -> String {
    let opening: Address =
        expect_context::<std::sync::Arc<Overview>>().opening.parse().unwrap_or_default();
    let pins = values.iter().map(|(dimension, value)| Filter::is(dimension.clone(), value));
    let filter = Filter::all([opening.costs.filter.clone()].into_iter().chain(pins));
    app().link(
        Page::Report,
        Some(Address {
            costs: Query { filter, group_by: vec![group_by], ..opening.costs },
            ..opening
        }),
    )
}

fn node(node: &FleetNode, owner: &Dimension) -> impl IntoView + use<> {
    let part = |device: &DeviceLayout, part: &DeviceSegment| {
        let profile =
            device.profile.as_ref().map(|profile| format!("{profile}: ")).unwrap_or_default();
        let (label, title) = match (part.tenant.map(|tenant| &node.tenants[tenant]), part.paint) {
            (Some(tenant), _) => {
                let owner = value_title(owner, &tenant.owner);
                (owner.clone(), format!("{profile}{}/{} ({owner})", tenant.namespace, tenant.pod))
            }
            (None, Paint::Idle(reason)) => {
                (reason.name().into(), format!("{profile}{}", idle_reason_text(reason).1))
            }
            (None, _) => Default::default(),
        };
        // A slice is too narrow for a name, which its colour tells anyway. The narrowest keep only their "1g".
        let profile = device.profile.as_deref().filter(|_| device.parts.len() == 1);
        let (short, long) =
            profile.map_or(("", label.as_str()), |name| name.split_at(name.find('.').unwrap_or(0)));
        view! {
            <span
                class=paint_class(part.paint)
                style:flex-grow=(part.size * 1000.0).to_string()
                title=title
            >
                <span>{short.to_owned()}<span class="long">{long.to_owned()}</span></span>
            </span>
        }
    };
    let device = |device: &DeviceLayout| {
        let size: f64 = device.parts.iter().map(|part| part.size).sum();
        view! {
            <div class="device" style:flex-grow=(size * 1000.0).to_string()>
                {device.parts.iter().map(|each| part(device, each)).collect_view()}
            </div>
        }
    };
    let card = |card: &GpuLayout| view! { <div class="gpu">{card.devices.iter().map(device).collect_view()}</div> };
    let tenant = |tenant: &FleetPod| {
        let link = report_of(
            &[(Dimension::Namespace, &tenant.namespace), (Dimension::Pod, &tenant.pod)],
            Dimension::Pod,
        );
        let profile =
            tenant.profile.as_ref().map(|profile| format!("{profile} · ")).unwrap_or_default();
        view! {
            <li>
                <Swatch paint=tenant.paint />
                <a class="name" href=link>
                    {format!("{}/{}", tenant.namespace, tenant.pod)}
                </a>
                <span class="number muted">{format!("{profile}{} GPU", tenant.share)}</span>
            </li>
        }
    };
    let place = [Some(&node.cluster), node.pool.as_ref(), node.instance_type.as_ref()];
    let link = report_of(
        &[(Dimension::Cluster, &node.cluster), (Dimension::Node, &node.name)],
        Dimension::Workload,
    );
    let idle = match node.idle_hourly.as_str() {
        _ if node.idle_fraction == 0.0 => "Nothing idle".into(),
        "unpriced" => format!("{} idle · unpriced", node.idle),
        cost => format!("{} idle · {cost} an hour", node.idle),
    };
    view! {
        <article class="card node">
            <header>
                <h3>
                    <a href=link>{node.name.to_string()}</a>
                </h3>
                {node
                    .remarks
                    .iter()
                    .map(|remark| view! { <span class="tag">{remark.clone()}</span> })
                    .collect_view()}
            </header>
            <p>
                <span title=format!(
                    "Counted from {}",
                    node.cards_source,
                )>{node.hardware.clone()}</span>
                " · "
                {node.mode.clone()}
            </p>
            <p class="muted">
                {place.into_iter().flatten().map(Text::as_str).collect::<Vec<_>>().join(" · ")}
            </p>
            {node.unavailable.clone().map(|why| view! { <p class="warning">{why}</p> })}
            <div class="gpus" role="img" aria-label=format!("{}: {idle}", node.hardware)>
                {node.cards.iter().map(card).collect_view()}
            </div>
            <details>
                <summary>
                    {counted(node.tenants.len(), "pod")}
                    <span class="number" class:warning={node.idle_fraction > 0.5}>
                        {idle}
                    </span>
                </summary>
                <ul>{node.tenants.iter().map(tenant).collect_view()}</ul>
            </details>
        </article>
    }
}
