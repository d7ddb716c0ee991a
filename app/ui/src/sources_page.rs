//! The Sources page: each cluster and node, when it last reported, and what data is missing.

use leptos::prelude::*;
use slicebook_api::{ClusterSource, DataSources, Endpoint, NodeSource, SourceHealth, SourceStatus};
use slicebook_model::text::counted;
use slicebook_model::usage::CollectorError;
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{EmptyState, NodeSearch, ScrollArea};
use crate::route::Page;

/// Each column's title and class.
const NODE_COLUMNS: [(&str, &str); 5] = [
    ("Node", ""),
    ("Collector", ""),
    ("Last seen", "wide-only"),
    ("Version", "wide-only"),
    ("Coverage", ""),
];

#[component]
pub fn SourcesPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<DataSources>(Endpoint::Sources, move || app.query());
    let subtitle = move || {
        let zone = app.query().costs.tz.unwrap_or("UTC".into());
        format!("Where the figures come from, and what is missing. Times are in {zone}.")
    };
    view! {
        <div class="heading">
            <div><h1>"Sources"</h1><p class="muted">{subtitle}</p></div>
            <div class="actions"><NodeSearch placeholder="Find a node" /></div>
        </div>
        <Panel progress>
            {move || latest.get().map(|loaded| sources(&loaded.answer, &loaded.query))}
        </Panel>
    }
}

fn sources(sources: &DataSources, query: &Address) -> impl IntoView + use<> {
    let more_nodes = sources.more.map(|rows| {
        let href = app().link(Page::Sources, Some(Address { rows: Some(rows), ..query.clone() }));
        view! { <a class="button" href=href>"Show more nodes"</a> }
    });
    view! {
        {sources.clusters.iter().map(cluster_card).collect_view()}
        {more_nodes}
        {(!sources.has_collectors).then(how_to_collect)}
    }
}

fn how_to_collect() -> impl IntoView {
    view! {
        <EmptyState title="No collector reports here">
            <p>"Watch the cluster that kubectl points at:"</p>
            <pre>"slicebook serve --watch"</pre>
            <p>
                "For lasting history and GPU utilization, install the Helm chart in "
                <code>"deploy/helm"</code>"."
            </p>
        </EmptyState>
    }
}

fn cluster_card(cluster: &ClusterSource) -> impl IntoView + use<> {
    let status = &cluster.presence;
    let [period_start, period_end] = cluster.period.clone();
    let pending_title = format!("{} waiting for a GPU", counted(cluster.waiting_count, "pod"));
    let footer = shown_nodes_footer(cluster);
    let nodes = node_table(&cluster.nodes);
    view! {
        <section class="card cluster" aria-label=format!("Cluster {}", cluster.name)>
            <header><h2>{cluster.name.to_string()}</h2>{health_badge(status.health)}</header>
            <div class="cluster-coverage">
                <dl>
                    {fact("Watch last seen", last_seen(status).into_any())}
                    {fact("Version", or_dash(status.version.as_deref()).into_any())}
                    {fact("Coverage", or_dash(status.coverage.as_deref()).into_any())}
                    {fact("Node collectors", cluster.node_summary.clone().into_any())}
                </dl>
                {errors(status)}
                {coverage_bar(status)}
                <p class="period-ends muted">
                    <span>{period_start}</span><span>{period_end}</span>
                </p>
                <p class="muted">{cluster.origins.join(" · ")}</p>
                {gaps(status)}
                {folded_list(pending_title, cluster.waiting_count, cluster.waiting.clone())}
            </div>
            <ScrollArea label="Nodes">{nodes}</ScrollArea>
            {footer}
        </section>
    }
}

/// How many of the nodes are shown, unless all are.
fn shown_nodes_footer(cluster: &ClusterSource) -> Option<impl IntoView + use<>> {
    let shown = cluster.nodes.len();
    if cluster.matching <= shown {
        return None;
    }
    let text = format!("{shown} of {} shown", counted(cluster.matching, "node"));
    Some(view! { <footer class="muted">{text}</footer> })
}

fn fact(title: &'static str, value: AnyView) -> impl IntoView {
    view! { <div><dt>{title}</dt><dd>{value}</dd></div> }
}

fn node_table(nodes: &[NodeSource]) -> Option<impl IntoView + use<>> {
    if nodes.is_empty() {
        return None;
    }
    let headings =
        NODE_COLUMNS.map(|(title, class)| view! { <th scope="col" class=class>{title}</th> });
    let rows = nodes.iter().map(node_rows).collect_view();
    Some(view! { <table><thead><tr>{headings}</tr></thead>{rows}</table> })
}

/// A node's row, and a second one if it has errors or gaps.
fn node_rows(node: &NodeSource) -> impl IntoView + use<> {
    let status = &node.presence;
    let tag = node.is_outside_cluster.then(not_a_node_tag);
    let problems = problems_row(status);
    view! {
        <tbody>
            <tr>
                <th scope="row">
                    {node.name.to_string()}{tag}<small>{node.hardware.clone()}</small>
                </th>
                <td>{health_badge(status.health)}<small>{node.usage.clone()}</small></td>
                <td class="wide-only">{last_seen(status)}</td>
                <td class="wide-only">{or_dash(status.version.as_deref())}</td>
                <td class="covered">{or_dash(status.coverage.as_deref())}{coverage_bar(status)}</td>
            </tr>
            {problems}
        </tbody>
    }
}

fn not_a_node_tag() -> impl IntoView {
    let hint = "No Kubernetes node has this name, so it is in no report";
    view! { " "<span class="tag" title=hint>"not a node"</span> }
}

fn problems_row(status: &SourceStatus) -> Option<impl IntoView + use<>> {
    if status.gap_count == 0 && status.troubles.is_empty() {
        return None;
    }
    Some(view! { <tr class="details"><td colspan="5">{errors(status)}{gaps(status)}</td></tr> })
}

fn or_dash(text: Option<&str>) -> String {
    text.unwrap_or("–").into()
}

fn health_badge(health: SourceHealth) -> impl IntoView {
    let class = match health {
        SourceHealth::Live => "health good",
        SourceHealth::Troubled => "health partial",
        SourceHealth::Refused | SourceHealth::Silent => "health bad",
        SourceHealth::Absent | SourceHealth::Gone => "health",
    };
    view! { <span class=class>{health.name()}</span> }
}

fn coverage_bar(status: &SourceStatus) -> Option<impl IntoView + use<>> {
    let coverage = status.coverage.as_ref()?;
    let label = format!("{coverage} covered, {}", counted(status.gap_count, "gap"));
    let holes = status.holes.iter().map(|&[start, length]| {
        view! { <span style:left=css_percent(start) style:width=css_percent(length)></span> }
    });
    Some(view! { <div class="coverage" role="img" aria-label=label>{holes.collect_view()}</div> })
}

fn css_percent(fraction: f64) -> String {
    format!("{}%", fraction * 100.0)
}

fn last_seen(status: &SourceStatus) -> impl IntoView + use<> {
    let [age, exact_time] = status.last_seen.clone().unwrap_or(["–".into(), String::new()]);
    view! { <span title=exact_time>{age}</span> }
}

fn errors(status: &SourceStatus) -> Option<impl IntoView + use<>> {
    if status.troubles.is_empty() {
        return None;
    }
    let items = status.troubles.iter().map(error_item).collect_view();
    Some(view! { <ul class="errors">{items}</ul> })
}

fn error_item(error: &CollectorError) -> impl IntoView + use<> {
    view! {
        <li>
            <strong>{format!("{}: ", error.part)}</strong>
            {error.cause.clone()}" "<span class="muted">{error.remedy.clone()}</span>
        </li>
    }
}

fn gaps(status: &SourceStatus) -> impl IntoView + use<> {
    let lines = status.gaps.iter().cloned().map(|gap| [gap.period, gap.cause, gap.length]);
    folded_list(counted(status.gap_count, "gap"), status.gap_count, lines.collect())
}

/// `lines` are the first of `count`, each with a subject, a detail and a duration.
fn folded_list(title: String, count: usize, lines: Vec<[String; 3]>) -> Option<impl IntoView> {
    if count == 0 {
        return None;
    }
    let unlisted = count.saturating_sub(lines.len());
    let items = lines.into_iter().map(|[subject, detail, duration]| {
        view! {
            <li>
                <span>{subject}</span>
                <span class="muted">{detail}</span>
                <span class="number">{duration}</span>
            </li>
        }
    });
    let rest =
        (unlisted > 0).then(|| view! { <li class="muted">{format!("and {unlisted} more")}</li> });
    Some(view! {
        <details class="listing">
            <summary>{title}</summary>
            <ul>{items.collect_view()}{rest}</ul>
        </details>
    })
}
