//! The Sources page: each cluster and node, when it was last heard, and what is missing.

use leptos::prelude::*;
use slicebook_api::{
    ClusterSource, CoverageGap, DataSources, Endpoint, NodeSource, SourceHealth, SourceStatus,
};
use slicebook_model::text::counted;
use slicebook_model::usage::CollectorError;
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{EmptyState, NodeSearch, ScrollArea};
use crate::route::Page;

#[component]
pub fn SourcesPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<DataSources>(Endpoint::Sources, move || app.query());
    let zone = move || app.query().costs.tz.unwrap_or("UTC".into());
    view! {
        <div class="heading">
            <div>
                <h1>"Sources"</h1>
                <p class="muted">
                    {move || {
                        format!(
                            "Where the figures come from, and what is missing. Times are in {}.",
                            zone(),
                        )
                    }}
                </p>
            </div>
            <div class="actions">
                <NodeSearch placeholder="Find a node" />
            </div>
        </div>
        <Panel progress>
            {move || latest.get().map(|latest| sources(&latest.answer, &latest.query))}
        </Panel>
    }
}

fn sources(sources: &DataSources, query: &Address) -> impl IntoView + use<> {
    let more = sources.more.map(|rows| {
        let link = app().link(Page::Sources, Some(Address { rows: Some(rows), ..query.clone() }));
        view! {
            <a class="button" href=link>
                "Show more nodes"
            </a>
        }
    });
    let invitation = (!sources.has_collectors).then(|| {
        view! {
            <EmptyState title="No collector reports here">
                <p>"Watch the cluster that kubectl points at:"</p>
                <pre>"slicebook serve --watch"</pre>
                <p>
                    "For lasting history and the use of each GPU, install the Helm chart in "
                    <code>"deploy/helm"</code>"."
                </p>
            </EmptyState>
        }
    });
    view! {
        {sources.clusters.iter().map(cluster).collect_view()}
        {more}
        {invitation}
    }
}

fn badge(health: SourceHealth) -> impl IntoView {
    let class = match health {
        SourceHealth::Live => "health good",
        SourceHealth::Troubled => "health partial",
        SourceHealth::Refused | SourceHealth::Silent => "health bad",
        SourceHealth::Absent | SourceHealth::Gone => "health",
    };
    view! { <span class=class>{health.name()}</span> }
}

fn strip(presence: &SourceStatus) -> impl IntoView + use<> {
    let percent = |part: f64| format!("{}%", part * 100.0);
    let hole = |&[start, length]: &[f64; 2]| view! { <span style:left=percent(start) style:width=percent(length)></span> };
    let label = format!(
        "{} covered, {}",
        presence.coverage.as_deref().unwrap_or_default(),
        counted(presence.gap_count, "gap")
    );
    presence.coverage.is_some().then(|| {
        view! {
            <div class="coverage" role="img" aria-label=label>
                {presence.holes.iter().map(hole).collect_view()}
            </div>
        }
    })
}

fn last_seen(presence: &SourceStatus) -> impl IntoView + use<> {
    let [ago, exact] = presence.last_seen.clone().unwrap_or(["–".into(), String::new()]);
    view! { <span title=exact>{ago}</span> }
}

fn version(presence: &SourceStatus) -> String {
    presence.version.as_deref().unwrap_or("–").into()
}

fn troubles(presence: &SourceStatus) -> impl IntoView + use<> {
    let trouble = |CollectorError { part, cause, remedy }: &CollectorError| {
        view! {
            <li>
                <strong>{format!("{part}: ")}</strong>
                {cause.clone()}
                " "
                <span class="muted">{remedy.clone()}</span>
            </li>
        }
    };
    (!presence.troubles.is_empty())
        .then(|| view! { <ul class="troubles">{presence.troubles.iter().map(trouble).collect_view()}</ul> })
}

/// A closed list with the first of `count` lines.
fn listing(title: String, count: usize, lines: Vec<[String; 3]>) -> impl IntoView {
    let rest = (count > lines.len())
        .then(|| view! { <li class="muted">{format!("and {} more", count - lines.len())}</li> });
    let line = |[first, second, length]: [String; 3]| {
        view! {
            <li>
                <span>{first}</span>
                <span class="muted">{second}</span>
                <span class="number">{length}</span>
            </li>
        }
    };
    (count > 0).then(|| {
        view! {
            <details class="listing">
                <summary>{title}</summary>
                <ul>{lines.into_iter().map(line).collect_view()}{rest}</ul>
            </details>
        }
    })
}

fn gaps(presence: &SourceStatus) -> impl IntoView + use<> {
    let lines = presence
        .gaps
        .iter()
        .cloned()
        .map(|CoverageGap { period, length, cause }| [period, cause, length]);
    listing(counted(presence.gap_count, "gap"), presence.gap_count, lines.collect())
}

fn cluster(cluster: &ClusterSource) -> impl IntoView + use<> {
    let presence = &cluster.presence;
    let fact = |title: &'static str, value: AnyView| {
        view! {
            <div>
                <dt>{title}</dt>
                <dd>{value}</dd>
            </div>
        }
    };
    let waiting = format!("{} waiting for a GPU", counted(cluster.waiting_count, "pod"));
    let [first, last] = cluster.period.clone();
    let headings = [
        ("Node", ""),
        ("Collector", ""),
        ("Last seen", "wide-only"),
        ("Version", "wide-only"),
        ("Coverage", ""),
    ];
    let table = (!cluster.nodes.is_empty()).then(|| {
        let rows = cluster.nodes.iter().map(node).collect_view();
        let headings = headings.map(|(title, class)| {
            view! {
                <th scope="col" class=class>
                    {title}
                </th>
            }
        });
        view! {
            <table>
                <thead>
                    <tr>{headings}</tr>
                </thead>
                {rows}
            </table>
        }
    });
    let cut = (cluster.matching > cluster.nodes.len())
        .then(|| format!("{} of {} shown", cluster.nodes.len(), counted(cluster.matching, "node")));
    view! {
        <section class="card origin" aria-label=format!("Cluster {}", cluster.name)>
            <header>
                <h2>{cluster.name.to_string()}</h2>
                {badge(presence.health)}
            </header>
            <div class="overall">
                <dl>
                    {fact("Watch last seen", last_seen(presence).into_any())}
                    {fact("Version", version(presence).into_any())}
                    {fact("Coverage", presence.coverage.clone().unwrap_or("–".into()).into_any())}
                    {fact("Node collectors", cluster.node_summary.clone().into_any())}
                </dl>
                {troubles(presence)}
                {strip(presence)}
                <p class="ends muted">
                    <span>{first}</span>
                    <span>{last}</span>
                </p>
                <p class="muted">{cluster.origins.join(" · ")}</p>
                {gaps(presence)}
                {listing(waiting, cluster.waiting_count, cluster.waiting.clone())}
            </div>
            <ScrollArea label="Nodes">{table}</ScrollArea>
            {cut.map(|cut| view! { <footer class="muted">{cut}</footer> })}
        </section>
    }
}

fn node(node: &NodeSource) -> impl IntoView + use<> {
    let presence = &node.presence;
    let outside = node.is_outside_cluster.then(|| {
        view! {
            " "
            <span class="tag" title="No Kubernetes node has this name, so it is in no report">
                "not a node"
            </span>
        }
    });
    let details = (presence.gap_count > 0 || !presence.troubles.is_empty()).then(|| {
        view! {
            <tr class="details">
                <td colspan="5">{troubles(presence)}{gaps(presence)}</td>
            </tr>
        }
    });
    view! {
        <tbody>
            <tr>
                <th scope="row">
                    {node.name.to_string()}{outside}<small>{node.hardware.clone()}</small>
                </th>
                <td>{badge(presence.health)}<small>{node.usage.clone()}</small></td>
                <td class="wide-only">{last_seen(presence)}</td>
                <td class="wide-only">{version(presence)}</td>
                <td class="covered">
                    {presence.coverage.clone().unwrap_or("–".into())}{strip(presence)}
                </td>
            </tr>
            {details}
        </tbody>
    }
}
