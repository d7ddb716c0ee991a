//! Formats the percentages, hours, latencies and metric names of the Efficiency page.

use maud::{Markup, html};
use slicebook_analysis::efficiency::{HeatmapMetric, LatencyPercentile, Utilization};
use slicebook_model::text::thousands;

/// A metric's name in a column heading or on a button.
pub fn metric_label(metric: HeatmapMetric) -> &'static str {
    match metric {
        HeatmapMetric::Kernel => "Utilization",
        HeatmapMetric::Sm => "SM",
        HeatmapMetric::Tensor => "Tensor",
        HeatmapMetric::Bandwidth => "Bandwidth",
        HeatmapMetric::Memory => "Memory",
    }
}

pub fn metric_title(metric: HeatmapMetric) -> &'static str {
    match metric {
        HeatmapMetric::Kernel => "GPU utilization",
        HeatmapMetric::Sm => "SM activity",
        HeatmapMetric::Tensor => "Tensor activity",
        HeatmapMetric::Bandwidth => "Memory bandwidth",
        HeatmapMetric::Memory => "Memory use",
    }
}

pub fn metric_hint(metric: HeatmapMetric) -> &'static str {
    match metric {
        HeatmapMetric::Kernel => "Only means that some kernel ran.",
        HeatmapMetric::Sm => "The share of the multiprocessors at work.",
        HeatmapMetric::Tensor => "The share of time that tensor cores worked.",
        HeatmapMetric::Bandwidth => "For an LLM, high bandwidth is real work.",
        HeatmapMetric::Memory => "Of allocated memory. Full does not mean busy.",
    }
}

/// A fraction as a whole percentage. Values just above 0% or just below 100% are not rounded away.
pub fn percent(fraction: f64) -> String {
    match (fraction * 100.0).round() {
        0.0 if fraction > 0.0 => "<1%".into(),
        100.0 if fraction < 0.999 => ">99%".into(),
        whole => format!("{whole}%"),
    }
}

/// A latency in milliseconds or seconds, with "over" if it is beyond the histogram's last bucket.
pub fn latency(percentile: LatencyPercentile) -> String {
    let shown = if percentile.seconds < 1.0 {
        format!("{:.0} ms", percentile.seconds * 1000.0)
    } else {
        format!("{:.1} s", percentile.seconds)
    };
    if percentile.is_beyond { format!("over {shown}") } else { shown }
}

pub fn hours(hours: f64) -> String {
    if hours < 100.0 { format!("{hours:.1}") } else { thousands(hours.round() as u128) }
}

pub fn unknown() -> Markup {
    html! { span.muted.special { "unknown" } }
}

pub fn text_or_unknown(text: Option<String>) -> Markup {
    match text {
        Some(text) => html! { (text) },
        None => unknown(),
    }
}

/// Says how much of a figure was measured, unless that is nothing or everything.
pub fn coverage_note(coverage: f64) -> Markup {
    html! {
        @if (1e-9..0.995).contains(&coverage) { small.muted { (percent(coverage)) " measured" } }
    }
}

pub fn utilization_cell(utilization: Utilization) -> Markup {
    html! {
        td.number {
            @match utilization.value {
                Some(value) => { (percent(value)) (coverage_note(utilization.coverage)) },
                None => (unknown()),
            }
        }
    }
}
