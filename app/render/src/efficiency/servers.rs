//! Each inference server's batches and queue, and what changes to its setup did.

use std::fmt::Write;

use maud::{Markup, html};
use slicebook_analysis::efficiency::{
    QueueVerdict, ServingWorkload, SetupChange, SetupPerformance,
};
use slicebook_model::text::counted;

use super::format::{hours, latency, percent, text_or_unknown};
use super::view::{EfficiencyView, Fold, Section, introduction};
use crate::scrollable_table;

/// A range of batch sizes, which is one layer of the batch chart.
struct BatchLayer {
    label: &'static str,
    /// Its index in a column of `ServingWorkload::batches`.
    index: usize,
    paint: &'static str,
}

/// From the bottom up.
const BATCH_LAYERS: [BatchLayer; 7] = [
    BatchLayer { label: "1", index: 1, paint: "level-0" },
    BatchLayer { label: "2–3", index: 2, paint: "level-small" },
    BatchLayer { label: "4–7", index: 3, paint: "level-2" },
    BatchLayer { label: "8–15", index: 4, paint: "level-4" },
    BatchLayer { label: "16–31", index: 5, paint: "level-6" },
    BatchLayer { label: "32–63", index: 6, paint: "level-8" },
    BatchLayer { label: "64 and more", index: 7, paint: "level-9" },
];
/// A smaller relative change is not coloured as better or worse.
const NOTABLE_CHANGE: f64 = 0.05;

pub fn section(view: &EfficiencyView) -> Markup {
    let servers = &view.figures.inference.servers;
    let legend = html! {
        ul.legend aria-label="Batch sizes" {
            li.muted { "Batch:" }
            @for layer in BATCH_LAYERS { li { span.swatch.(layer.paint) {} (layer.label) } }
        }
    };
    let content = html! {
        (introduction("Each column shows the share of time at each batch size.", &legend))
        ul.servers { @for server in servers { (server_item(view, server)) } }
    };
    let total = counted(servers.len(), "inference server");
    let preview = match servers.iter().filter(|server| needs_attention(server)).count() {
        0 => total,
        count => format!("{count} of {total} to look at"),
    };
    let section = Section {
        id: "servers",
        title: "Batches and queues",
        preview: &preview,
        fold: Fold::Closed,
    };
    view.section(section, &content)
}

fn needs_attention(server: &ServingWorkload) -> bool {
    !matches!(server.verdict, QueueVerdict::KeepsUp | QueueVerdict::Unknown)
}

fn server_name(view: &EfficiencyView, server: &ServingWorkload) -> Markup {
    view.workload_name(&[server.cluster.clone(), server.namespace.clone(), server.workload.clone()])
}

fn server_item(view: &EfficiencyView, server: &ServingWorkload) -> Markup {
    html! {
        li {
            div {
                h3 { (server_name(view, server)) }
                p {
                    strong.warning[needs_attention(server)] { (server.verdict.title()) "." }
                    " " (server.verdict.description())
                }
            }
            div {
                (server_facts(server))
                (batch_chart(server))
                (queue_chart(server))
                (cost_chart(view, server))
                (view.time_axis())
            }
        }
    }
}

fn server_facts(server: &ServingWorkload) -> Markup {
    let trend = if server.queue_grows { ", growing" } else { "" };
    let batch = match server.mean_batch {
        Some(mean) => Some(format!("{mean:.1}")),
        None if server.batches.iter().any(Option::is_some) => Some("none".into()),
        None => None,
    };
    let facts = [
        ("Replicas", Some(format!("{:.1}", server.replicas))),
        ("Utilization", server.kernel.value.map(percent)),
        ("Queue", server.mean_queue.map(|mean| format!("{mean:.1}{trend}"))),
        ("Batch", batch),
        ("KV cache peak", server.kv_cache_peak.map(percent)),
        ("p99", server.p99.map(latency)),
        ("Scraped", Some(percent(server.coverage))),
    ];
    html! {
        dl { @for (name, value) in facts { div { dt { (name) } dd { (text_or_unknown(value)) } } } }
    }
}

fn batch_chart(server: &ServingWorkload) -> Markup {
    let mut background = String::new();
    let mut layer_paths: [String; BATCH_LAYERS.len()] = Default::default();
    for (column, percents) in server.batches.iter().enumerate() {
        let Some(percents) = percents else { continue };
        _ = write!(background, "M{column} 0h1v100h-1z");
        let mut bottom = 100;
        for (layer, path) in BATCH_LAYERS.iter().zip(&mut layer_paths) {
            let height = i32::from(percents[layer.index]);
            if height > 0 {
                _ = write!(path, "M{column} {bottom}h1v-{height}h-1z");
                bottom -= height;
            }
        }
    }
    html! {
        svg.cells.paint-unobserved
            viewBox={ "0 0 " (server.batches.len()) " 100" }
            preserveAspectRatio="none"
            height="64"
            role="img"
            aria-label="The share of time at each batch size"
        {
            path.background d=(background) {}
            @for (layer, path) in BATCH_LAYERS.iter().zip(layer_paths) {
                path.(layer.paint) d=(path) {}
            }
        }
    }
}

/// Values above `top` are cut off there.
fn bar_chart(values: &[Option<f64>], top: f64, paint: &str, label: &str) -> Markup {
    let mut path = String::new();
    for (column, value) in values.iter().enumerate() {
        if let Some(value) = value.filter(|&value| value > 0.0) {
            let height = ((value / top).min(1.0) * 100.0).ceil();
            _ = write!(path, "M{column} 100h1v-{height}h-1z");
        }
    }
    html! {
        svg.cells
            viewBox={ "0 0 " (values.len()) " 100" }
            preserveAspectRatio="none"
            height="32"
            role="img"
            aria-label=(label)
        {
            path.(paint) d=(path) {}
        }
    }
}

fn queue_chart(server: &ServingWorkload) -> Markup {
    let longest = server.queues.iter().flatten().copied().fold(0.0, f64::max);
    html! {
        @if longest >= 1.0 {
            small.muted { (format!("Queue, up to {longest:.0} per replica")) }
            (bar_chart(&server.queues, longest, "paint-6", "The queue over time"))
        }
    }
}

fn cost_chart(view: &EfficiencyView, server: &ServingWorkload) -> Markup {
    let costs = &server.costs_per_million_tokens;
    let mut known: Vec<f64> = costs.iter().flatten().copied().collect();
    let Some(&latest) = known.last() else { return html! {} };
    known.sort_by(f64::total_cmp);
    let median = known[known.len() / 2];
    // The scale ends at the 95th percentile: an hour with few requests would dwarf all others.
    let top = known[known.len() * 19 / 20].max(latest);
    html! {
        small.muted {
            "A million tokens: usually " (view.money.unit_price(median))
            ", latest " (view.money.unit_price(latest))
        }
        (bar_chart(costs, top, "paint-2", "The cost of a million tokens over time"))
    }
}

/// Latency and cost before and after each change of device or sharing. Empty without any.
pub fn setup_changes(view: &EfficiencyView) -> Markup {
    let servers = &view.figures.inference.servers;
    let count: usize = servers.iter().map(|server| server.changes.len()).sum();
    if count == 0 {
        return html! {};
    }
    let table = html! {
        thead { tr {
            th scope="col" { "Workload" }
            th scope="col" { "Change" }
            th.number scope="col" { "p99 latency" }
            th.number scope="col" { "Per million tokens" }
        } }
        tbody {
            @for server in servers {
                @for change in &server.changes { (change_row(view, server, change)) }
            }
        }
    };
    let about = "Each change of device or sharing in this period. Traffic may have changed too.";
    let content = html! {
        (introduction(about, &html! {}))
        (scrollable_table("Changes", &table))
    };
    let section = Section {
        id: "setup-changes",
        title: "Before and after",
        preview: &counted(count, "setup change"),
        fold: Fold::Closed,
    };
    view.section(section, &content)
}

/// A figure on one side of a change.
struct Reading {
    /// `None` if it cannot be compared.
    value: Option<f64>,
    shown: Option<String>,
}

impl Reading {
    fn latency(side: &SetupPerformance) -> Reading {
        let exact = side.p99.filter(|p99| !p99.is_beyond);
        Reading { value: exact.map(|p99| p99.seconds), shown: side.p99.map(latency) }
    }

    fn cost(view: &EfficiencyView, side: &SetupPerformance) -> Reading {
        let value = side.cost_per_million_tokens;
        Reading { value, shown: value.map(|price| view.money.unit_price(price)) }
    }
}

fn change_row(view: &EfficiencyView, server: &ServingWorkload, change: &SetupChange) -> Markup {
    let SetupChange { before, after, time, .. } = change;
    let zone = view.zone();
    html! {
        tr {
            th scope="row" { (server_name(view, server)) }
            td {
                (before.setup) " → " (after.setup)
                small.muted {
                    (zone.format(zone.parse(time).unwrap_or(0), "%-d %b, %H:%M")) " · "
                    (hours(before.hours)) " hours before, " (hours(after.hours)) " after"
                }
            }
            (comparison_cell(Reading::latency(before), Reading::latency(after)))
            (comparison_cell(Reading::cost(view, before), Reading::cost(view, after)))
        }
    }
}

fn comparison_cell(before: Reading, after: Reading) -> Markup {
    let rise = match (before.value, after.value) {
        (Some(before), Some(after)) if before > 0.0 => Some(after / before - 1.0),
        _ => None,
    };
    html! {
        td.number {
            (text_or_unknown(before.shown)) " → " (text_or_unknown(after.shown))
            @if let Some(rise) = rise {
                small.change.up[rise > NOTABLE_CHANGE].down[rise < -NOTABLE_CHANGE] {
                    (format!("{:+.0}%", rise * 100.0).replace('-', "−"))
                }
            }
        }
    }
}
