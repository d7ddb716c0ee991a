//! Average utilization, beside the heatmap of devices by time that shows what an average hides.
//!
//! The drawings stretch to any width, so they contain no text.

use std::fmt::Write;

use maud::{Markup, html};
use slicebook_analysis::efficiency::{Heatmap, HeatmapBand, HeatmapMetric, Utilization};
use slicebook_model::text::{counted, thousands};
use slicebook_model::usage::activity::UTILIZATION_BINS;

use super::format::{metric_hint, metric_label, metric_title, percent};
use super::view::{EfficiencyView, Fold, Section, introduction};
use crate::strip::bar;
use crate::{Address, scrollable_table};

/// Up to this many devices, each row has room for its name.
const LABELLED_DEVICES_MAX: usize = 24;
const ROW_PIXELS: usize = 24;
/// An average that covers less of the allocated time than this gets a warning.
const GOOD_COVERAGE: f64 = 0.9;

pub fn section(view: &EfficiencyView) -> Markup {
    let heatmap = &view.figures.heatmap;
    let devices: usize = heatmap.distribution.iter().sum();
    let preview = match heatmap.mean {
        Some(mean) => format!("{} on average, over {}", percent(mean), counted(devices, "device")),
        None => "Not reported".into(),
    };
    let content = html! {
        @if view.has_allocations() { (averages(view)) }
        @if heatmap.mean.is_some() {
            (introduction(&explanation(heatmap, devices), &metric_choices(view)))
            @if let Some(split) = &heatmap.split { div.notice { p { (split) } } }
            div.heatmap-layout { (drawing(view, devices)) (distribution(heatmap)) }
            (rows_as_table(heatmap))
        } @else {
            @let about = "None of these devices reports this, which is not the same as zero.";
            (introduction(about, &metric_choices(view)))
        }
    };
    // A link that names a metric is a link to this section.
    let is_requested = view.query.is_some_and(|query| query.gauge.is_some());
    let section = Section {
        id: "heatmap",
        title: &format!("{}, device by device", metric_title(heatmap.gauge)),
        preview: &preview,
        fold: if is_requested { Fold::Open } else { Fold::Closed },
    };
    view.section(section, &content)
}

fn averages(view: &EfficiencyView) -> Markup {
    html! {
        div.tiles role="group" aria-label="Averages of allocated GPUs" {
            @for (metric, utilization) in view.figures.total.measures() {
                (average_tile(metric, utilization))
            }
        }
    }
}

fn average_tile(metric: HeatmapMetric, utilization: Utilization) -> Markup {
    html! {
        div {
            h3 { (metric_title(metric)) }
            p.figure {
                @match utilization.value {
                    Some(value) => strong { (percent(value)) },
                    None => strong.muted { "Unknown" },
                }
            }
            (bar(0.0, utilization.value.unwrap_or(0.0), "paint-allocated"))
            p.muted { (metric_hint(metric)) }
            p.warning[utilization.coverage < GOOD_COVERAGE] {
                (percent(utilization.coverage)) " of allocated time measured"
            }
        }
    }
}

fn explanation(heatmap: &Heatmap, devices: usize) -> String {
    let rows = heatmap.bands.len();
    let row = if rows < devices {
        format!("the mean of about {} similar ones", devices.div_ceil(rows))
    } else {
        "one of them".into()
    };
    format!("All devices, allocated or not. Each row is {row}, with the most active at the top.")
}

fn metric_choices(view: &EfficiencyView) -> Markup {
    if view.query.is_none() {
        return html! {};
    }
    html! {
        nav.choices aria-label="What the heatmap shows" {
            @for metric in HeatmapMetric::SHOWN {
                @let gauge = Some(metric);
                @let href = view.href(|query| Some(Address { gauge, ..query.clone() }));
                @let current = (metric == view.figures.heatmap.gauge).then_some("true");
                a href=[href] aria-current=[current] { (metric_label(metric)) }
            }
        }
    }
}

fn drawing(view: &EfficiencyView, devices: usize) -> Markup {
    let heatmap = &view.figures.heatmap;
    let rows = heatmap.bands.len();
    let is_labelled = devices <= LABELLED_DEVICES_MAX;
    let height = (rows * ROW_PIXELS).clamp(72, if is_labelled { 480 } else { 300 });
    html! {
        div.heat {
            @if is_labelled {
                ol.wide-only {
                    @for band in &heatmap.bands {
                        li.name title=(band.names[0]) { (band.names[0]) }
                    }
                }
            }
            svg.cells.paint-unobserved
                viewBox={ "0 0 " (heatmap.columns) " " (rows) }
                preserveAspectRatio="none"
                height=(height)
                role="img"
                aria-label="Devices by time. The table below has each row's average."
            {
                @for (level, path) in paths_by_level(&heatmap.bands).iter().enumerate() {
                    @if !path.is_empty() { path.{ "level-" (level) } d=(path) {} }
                }
                @for (row, band) in heatmap.bands.iter().enumerate() {
                    rect.row y=(row) width=(heatmap.columns) height="1" {
                        title { (percent(band.mean)) ": " (band_name(band)) }
                    }
                }
            }
            (view.time_axis())
        }
    }
}

/// The colour level of a cell: 0 for up to 10%, 1 for up to 20%, and so on.
fn level_of(percent: Option<u8>) -> Option<usize> {
    Some(usize::from(percent?.saturating_sub(1) / 10).min(UTILIZATION_BINS - 1))
}

/// One SVG path for each colour level, since a rectangle for each cell would make thousands.
fn paths_by_level(bands: &[HeatmapBand]) -> [String; UTILIZATION_BINS] {
    let mut paths: [String; UTILIZATION_BINS] = Default::default();
    for (row, band) in bands.iter().enumerate() {
        let mut column = 0;
        for run in band.cells.chunk_by(|&left, &right| level_of(left) == level_of(right)) {
            let width = run.len();
            if let Some(level) = level_of(run[0]) {
                _ = write!(paths[level], "M{column} {row}h{width}v1h-{width}z");
            }
            column += width;
        }
    }
    paths
}

fn band_name(band: &HeatmapBand) -> String {
    let names = band.names.join(", ");
    match band.devices - band.names.len() {
        0 => names,
        unnamed => format!("{names} and {} more", thousands(unnamed as u128)),
    }
}

/// A histogram of the devices' averages, which is also the heatmap's legend.
fn distribution(heatmap: &Heatmap) -> Markup {
    let largest = heatmap.distribution.into_iter().max().unwrap_or(0).max(1) as f64;
    html! {
        table.distribution {
            caption { "Devices by their own average" }
            tbody {
                @for (level, &count) in heatmap.distribution.iter().enumerate().rev() {
                    @let paint = format!("level-{level}");
                    tr {
                        th scope="row" {
                            span.swatch.(paint) {}
                            (level * 10) "–" (level * 10 + 10) "%"
                        }
                        td { (bar(0.0, count as f64 / largest, &paint)) }
                        td.number { (thousands(count as u128)) }
                    }
                }
            }
            tfoot { tr {
                th scope="row" colspan="2" { span.swatch.paint-unobserved {} "Not measured" }
                td.number {
                    @if heatmap.unknown_devices > 0 { (thousands(heatmap.unknown_devices as u128)) }
                }
            } }
        }
    }
}

fn rows_as_table(heatmap: &Heatmap) -> Markup {
    let content = html! {
        thead { tr {
            th scope="col" { "Devices" }
            th.number scope="col" { "Average" }
        } }
        tbody {
            @for band in &heatmap.bands {
                tr {
                    th scope="row" { (band_name(band)) }
                    td.number { (percent(band.mean)) }
                }
            }
        }
    };
    html! {
        details #heatmap-rows {
            summary { "The rows, as a table" }
            (scrollable_table("Devices", &content))
        }
    }
}
