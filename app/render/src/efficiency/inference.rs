//! Cost per token, each server's batches and queue, and what its changes did.

use std::fmt::Write;

use maud::{Markup, html};

use super::pictures::time_axis;
use super::{
    EfficiencyView, coverage, hours, measure, percent, scrollable_table, titled_card, unknown,
};
use slicebook_analysis::efficiency::{
    LatencyPercentile, QueueVerdict, ServingWorkload, SetupChange, SetupPerformance, TokenCost,
};
use slicebook_model::text::thousands;
use slicebook_model::time::Zone;

/// From the bottom up, each with its place among a column's sizes and its class.
const BATCHES: [(&str, usize, &str); 7] = [
    ("1", 1, "level-0"),
    ("2–3", 2, "level-small"),
    ("4–7", 3, "level-2"),
    ("8–15", 4, "level-4"),
    ("16–31", 5, "level-6"),
    ("32–63", 6, "level-8"),
    ("64 and more", 7, "level-9"),
];

pub fn latency(p99: LatencyPercentile) -> String {
    let shown = if p99.seconds < 1.0 {
        format!("{:.0} ms", p99.seconds * 1000.0)
    } else {
        format!("{:.1} s", p99.seconds)
    };
    if p99.is_beyond { format!("over {shown}") } else { shown }
}

fn count(tokens: f64) -> String {
    match [(1e12, " T"), (1e9, " B"), (1e6, " M")].into_iter().find(|&(scale, _)| tokens >= scale) {
        Some((scale, suffix)) => format!("{:.1}{suffix}", tokens / scale),
        None => thousands(tokens as u128),
    }
}

fn token_costs(view: &EfficiencyView) -> Markup {
    let models = &view.figures.inference.models;
    let groups = || models.iter().flat_map(|model| &model.node_groups);
    let has_idle = groups().any(|group| group.total.cost_per_million_tokens_with_idle.is_some());
    let figures = |own: &TokenCost| {
        let per_million = |amount: Option<f64>| match (amount, own.tokens) {
            (Some(amount), _) => html! { (view.money.unit_price(amount)) },
            (None, None) => unknown(),
            (None, Some(0.0)) => html! { span.warning { "no tokens" } },
            (None, Some(_)) => html! { span.muted { "unpriced" } },
        };
        html! {
            (measure(own.kernel))
            td.number.wide-only { @match own.tokens { Some(tokens) => (count(tokens)), None => span.muted.ours { "not counted" } } }
            td.number { (view.amount(own.cost, own.gpu_hours)) (coverage(own.coverage)) }
            td.number.cost { (per_million(own.cost_per_million_tokens)) }
            @if has_idle { td.number.wide-only { (per_million(own.cost_per_million_tokens_with_idle)) } }
        }
    };
    let content = html! {
        thead { tr {
            th scope="col" { "Model and node group" } th.number scope="col" { "Kernel" } th.number.wide-only scope="col" { "Tokens" }
            th.number scope="col" { "Cost" } th.number scope="col" { "Per million" } @if has_idle { th.number.wide-only scope="col" { "With idle" } }
        } }
        tbody { @for model in models {
            @let only = model.node_groups.first().filter(|_| model.node_groups.len() == 1);
            tr {
                th scope="row" { span.name { (model.model) } @if let Some(group) = only { small.muted { (group.node_group) " · " (group.cluster) } } }
                (figures(&model.total))
            }
            @for group in model.node_groups.iter().filter(|_| only.is_none()) {
                tr.within { th scope="row" { (group.node_group) span.muted { " · " (group.cluster) } } (figures(&group.total)) }
            }
        } }
    };
    let about =
        "Generated tokens, against all the GPUs that their servers held while they were scraped.";
    titled_card("Cost per token", about, &html! {}, &scrollable_table("Cost per token", &content))
}

fn batch_chart(serving: &ServingWorkload) -> Markup {
    let mut levels = vec![100_i32; serving.batches.len()];
    let mut layer = |size: usize| {
        let mut path = String::new();
        for (column, (percents, level)) in serving.batches.iter().zip(&mut levels).enumerate() {
            if let Some(height) =
                percents.map(|all| i32::from(all[size])).filter(|&height| height > 0)
            {
                _ = write!(path, "M{column} {level}h1v-{height}h-1z");
                *level -= height;
            }
        }
        path
    };
    let known = serving.batches.iter().enumerate().filter(|(_, column)| column.is_some());
    let ground: String = known.map(|(column, _)| format!("M{column} 0h1v100h-1z")).collect();
    html! {
        svg.cells.paint-unobserved viewBox={ "0 0 " (serving.batches.len()) " 100" } preserveAspectRatio="none" height="64" role="img" aria-label="The part of the time at each size of batch" {
            path.ground d=(ground) {}
            @for (_, size, class) in BATCHES { path.(class) d=(layer(size)) {} }
        }
    }
}

/// Values above `top` are cut off there.
fn bars(values: &[Option<f64>], top: f64, paint: &str, label: &str) -> Markup {
    let height = |value: f64| ((value / top).min(1.0) * 100.0).ceil();
    let bars = values
        .iter()
        .enumerate()
        .filter_map(|(column, value)| Some((column, height(value.filter(|&value| value > 0.0)?))));
    let path: String =
        bars.map(|(column, height)| format!("M{column} 100h1v-{height}h-1z")).collect();
    html! { svg.cells viewBox={ "0 0 " (values.len()) " 100" } preserveAspectRatio="none" height="32" role="img" aria-label=(label) { path.(paint) d=(path) {} } }
}

fn queue_chart(serving: &ServingWorkload) -> Markup {
    let longest = serving.queues.iter().flatten().copied().fold(0.0, f64::max);
    html! { @if longest >= 1.0 {
        small.muted { "Queue, up to " (format!("{longest:.0}")) " a replica" }
        (bars(&serving.queues, longest, "paint-6", "The queue over time"))
    } }
}

fn cost_chart(view: &EfficiencyView, serving: &ServingWorkload) -> Option<Markup> {
    let mut known: Vec<f64> = serving.costs_per_million_tokens.iter().flatten().copied().collect();
    let last = *known.last()?;
    known.sort_by(f64::total_cmp);
    // An hour with hardly any request would dwarf all others.
    let usual = known[known.len() / 2];
    let top = known[known.len() * 19 / 20].max(last);
    Some(html! {
        small.muted { "A million tokens: usually " (view.money.unit_price(usual)) ", latest " (view.money.unit_price(last)) }
        (bars(&serving.costs_per_million_tokens, top, "paint-2", "The cost of a million tokens over time"))
    })
}

fn server(view: &EfficiencyView, serving: &ServingWorkload) -> Markup {
    let (title, reason) = serving.verdict.words();
    let decimal = |value: f64| format!("{value:.1}");
    let queue = serving
        .mean_queue
        .map(|mean| decimal(mean) + if serving.queue_grows { ", growing" } else { "" });
    let facts = [
        ("Replicas", Some(decimal(serving.replicas))),
        ("Kernel", serving.kernel.value.map(percent)),
        ("Queue", queue),
        (
            "Batch",
            serving.mean_batch.map(decimal).or(serving
                .batches
                .iter()
                .any(Option::is_some)
                .then(|| "none".into())),
        ),
        ("KV cache peak", serving.kv_cache_peak.map(percent)),
        ("p99", serving.p99.map(latency)),
        ("Scraped", Some(percent(serving.coverage))),
    ];
    let is_amiss = ![QueueVerdict::KeepsUp, QueueVerdict::Unknown].contains(&serving.verdict);
    html! { li {
        div {
            h3 { (view.workload(&[serving.cluster.clone(), serving.namespace.clone(), serving.workload.clone()])) }
            p { strong.warning[is_amiss] { (title) "." } " " (reason) }
        }
        div {
            dl { @for (name, value) in facts { div { dt { (name) } dd { @match value { Some(value) => (value), None => (unknown()) } } } } }
            (batch_chart(serving)) (queue_chart(serving)) (cost_chart(view, serving).unwrap_or_default()) (time_axis(view))
        }
    } }
}

fn changes(view: &EfficiencyView) -> Markup {
    let zone = Zone::named(Some(&view.figures.tz)).unwrap_or(Zone::UTC);
    let compared = |change: &SetupChange,
                    of: fn(&SetupPerformance) -> Option<f64>,
                    shown: &dyn Fn(&SetupPerformance) -> Option<String>| {
        let rise = of(&change.before)
            .filter(|&before| before > 0.0)
            .zip(of(&change.after))
            .map(|(before, after)| after / before - 1.0);
        let side = |side| shown(side).map_or_else(unknown, |text| html! { (text) });
        html! { td.number {
            (side(&change.before)) " → " (side(&change.after))
            @if let Some(rise) = rise { small.change.up[rise > 0.05].down[rise < -0.05] { (format!("{:+.0}%", rise * 100.0).replace('-', "−")) } }
        } }
    };
    let content = html! {
        thead { tr { th scope="col" { "Workload" } th scope="col" { "Change" } th.number scope="col" { "p99 latency" } th.number scope="col" { "Per million tokens" } } }
        tbody { @for serving in &view.figures.inference.servers { @for change in &serving.changes { tr {
            th scope="row" { (view.workload(&[serving.cluster.clone(), serving.namespace.clone(), serving.workload.clone()])) }
            td {
                (change.before.setup) " → " (change.after.setup)
                small.muted { (zone.format(zone.parse(&change.time).unwrap_or(0), "%-d %b, %H:%M")) " · " (hours(change.before.hours)) " hours before, " (hours(change.after.hours)) " after" }
            }
            (compared(change, |side| side.p99.filter(|p99| !p99.is_beyond).map(|p99| p99.seconds), &|side| side.p99.map(latency)))
            (compared(change, |side| side.cost_per_million_tokens, &|side| side.cost_per_million_tokens.map(|amount| view.money.unit_price(amount))))
        } } } }
    };
    let about = "Each change of device or sharing in this period. Traffic may have changed too.";
    titled_card("Before and after", about, &html! {}, &scrollable_table("Changes", &content))
}

pub fn sections(view: &EfficiencyView) -> Markup {
    let servers = &view.figures.inference.servers;
    let legend = html! { ul.legend aria-label="Sizes of batch" {
        li.muted { "Batch:" }
        @for (title, _, class) in BATCHES { li { span.swatch.(class) {} (title) } }
    } };
    html! { @if !servers.is_empty() {
        (token_costs(view))
        (titled_card("Batches and queues", "Each column is the part of its time at each size of batch.", &legend, &html! { ul.servers { @for serving in servers { (server(view, serving)) } } }))
        @if servers.iter().any(|serving| !serving.changes.is_empty()) { (changes(view)) }
    } }
}
