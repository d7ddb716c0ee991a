//! The heatmap, the distribution and the way of the money. They stretch to any width, so no text lies within them.

use crate::Address;
use slicebook_analysis::efficiency::HeatmapMetric;
use std::fmt::Write;

use maud::{Markup, html};

use super::{EfficiencyView, percent, scrollable_table, titled_card};
use crate::strip::{self, bar, percent_of_width};
use slicebook_analysis::efficiency::{
    EfficiencyRow, FlowStep, FlowStepKind, FlowStepName, Heatmap, HeatmapBand,
};
use slicebook_model::text::{counted, thousands};
use slicebook_model::time::{Span, Timestamp, Zone};
use slicebook_model::usage::activity::UTILIZATION_BINS;

/// Up to this many devices, each row has room for its name.
const LABELLED_MAX: usize = 24;

/// Of the samples that have both, so that the space between them is the gap.
pub fn nested_bars(row: &EfficiencyRow) -> Markup {
    let tensor = row.tensor.value.unwrap_or(0.0);
    let gap = row.gap.value.unwrap_or(0.0);
    html! {
        svg.strip aria-hidden="true" {
            rect.level-3 width=(percent_of_width(tensor + gap)) height="100%" {}
            rect.level-9 width=(percent_of_width(tensor)) height="100%" {}
        }
        small.muted { (percent(tensor)) " in " (percent((tensor + gap).min(1.0))) }
    }
}

/// Dates or times under the columns of the heatmap, or of anything else that has those columns.
pub fn time_axis(view: &EfficiencyView) -> Markup {
    let heatmap = &view.figures.heatmap;
    let zone = Zone::named(Some(&view.figures.tz)).unwrap_or(Zone::UTC);
    let start = zone.parse(&heatmap.from).unwrap_or(0);
    let length = heatmap.step_seconds * heatmap.columns as Timestamp;
    strip::time_axis(Span::new(start, start + length), &zone)
}

/// One path for each tenth, since a rectangle for each cell would be thousands.
fn shades(bands: &[HeatmapBand]) -> [String; UTILIZATION_BINS] {
    let mut paths: [String; UTILIZATION_BINS] = Default::default();
    let tenth = |cell: &Option<u8>| {
        cell.map(|percent| usize::from(percent.saturating_sub(1) / 10).min(UTILIZATION_BINS - 1))
    };
    for (row, band) in bands.iter().enumerate() {
        let mut column = 0;
        for run in band.cells.chunk_by(|a, b| tenth(a) == tenth(b)) {
            if let Some(tenth) = tenth(&run[0]) {
                _ = write!(paths[tenth], "M{column} {row}h{0}v1h-{0}z", run.len());
            }
            column += run.len();
        }
    }
    paths
}

fn band_name(band: &HeatmapBand) -> String {
    match band.devices - band.names.len() {
        0 => band.names.join(", "),
        more => format!("{} and {} more", band.names.join(", "), thousands(more as u128)),
    }
}

fn distribution(heatmap: &Heatmap) -> Markup {
    let most = heatmap.distribution.into_iter().max().unwrap_or(0).max(1) as f64;
    html! {
        table.distribution {
            caption { "Devices by their own average" }
            tbody { @for (tenth, &count) in heatmap.distribution.iter().enumerate().rev() { tr {
                th scope="row" { span.swatch.{ "level-" (tenth) } {} (tenth * 10) "–" (tenth * 10 + 10) "%" }
                td { (bar(0.0, count as f64 / most, &format!("level-{tenth}"))) }
                td.number { (thousands(count as u128)) }
            } } }
            tfoot { tr { th scope="row" colspan="2" { span.swatch.paint-unobserved {} "Not measured" } td.number {
                @if heatmap.unknown_devices > 0 { (thousands(heatmap.unknown_devices as u128)) }
            } } }
        }
    }
}

pub fn heatmap(view: &EfficiencyView) -> Markup {
    let heatmap = &view.figures.heatmap;
    let devices = heatmap.distribution.iter().sum::<usize>();
    let rows = heatmap.bands.len();
    let title = if heatmap.gauge == HeatmapMetric::Memory {
        "Memory use".into()
    } else {
        format!("{} activity", super::gauge_words(heatmap.gauge).0)
    };
    let choices = html! { @if view.query.is_some() { nav.choices aria-label="What the heatmap shows" { @for shade in HeatmapMetric::SHOWN {
        a href=[view.href(|query| Some(Address { gauge: Some(shade), ..query.clone() }))] aria-current=[(shade == heatmap.gauge).then_some("true")] { (super::gauge_words(shade).0) }
    } } } };
    let Some(mean) = heatmap.mean else {
        let content = html! { p.nothing { "None of these devices tells this, which is not the same as zero." } };
        return titled_card(&format!("{title}, device by device"), "", &choices, &content);
    };
    let each = if rows < devices {
        format!("Each row is the mean of about {} of like activity", devices.div_ceil(rows))
    } else {
        "A row each".into()
    };
    let about = format!(
        "{}, held or not, with an average of {}. {each}, the most active at the top.",
        counted(devices, "device"),
        percent(mean)
    );
    let is_labelled = devices <= LABELLED_MAX;
    let content = html! {
        @if let Some(split) = &heatmap.split { div.notice { p { (split) } } }
        div.spread {
            div.heat {
                @if is_labelled { ol.wide-only { @for band in &heatmap.bands { li.name title=(band.names[0]) { (band.names[0]) } } } }
                svg.cells.paint-unobserved viewBox={ "0 0 " (heatmap.columns) " " (rows) } preserveAspectRatio="none"
                    height=((rows * 24).clamp(72, if is_labelled { 480 } else { 300 })) role="img" aria-label="Devices by time. The table below has each row's average." {
                    @for (tenth, path) in shades(&heatmap.bands).iter().enumerate().filter(|(_, path)| !path.is_empty()) { path.{ "level-" (tenth) } d=(path) {} }
                    @for (row, band) in heatmap.bands.iter().enumerate() {
                        rect.row y=(row) width=(heatmap.columns) height="1" { title { (percent(band.mean)) ": " (band_name(band)) } }
                    }
                }
                (time_axis(view))
            }
            (distribution(heatmap))
        }
        details {
            summary { "The rows, as a table" }
            (scrollable_table("Devices", &html! {
                thead { tr { th scope="col" { "Devices" } th.number scope="col" { "Average" } } }
                tbody { @for band in &heatmap.bands { tr { th scope="row" { (band_name(band)) } td.number { (percent(band.mean)) } } } }
            }))
        }
    };
    titled_card(&format!("{title}, device by device"), &about, &choices, &content)
}

pub fn flow(view: &EfficiencyView) -> Markup {
    let steps = &view.figures.flow;
    let size = |step: &FlowStep| if view.by_cost { step.cost } else { step.gpu_hours };
    let part = |step: &FlowStep| size(step) / size(&steps[0]);
    let mut rows = Vec::new();
    let mut left = 1.0;
    for step in steps.iter().filter(|step| step.kind == FlowStepKind::Stage || size(step) > 0.0) {
        let (from, to) = if step.kind == FlowStepKind::Stage {
            (0.0, part(step))
        } else {
            (left - part(step), left)
        };
        left = if step.kind == FlowStepKind::Stage { to } else { from };
        let paint = match step.kind {
            FlowStepKind::Stage if step.name == FlowStepName::Useful => "paint-2",
            FlowStepKind::Stage => "paint-held",
            FlowStepKind::Loss => "level-0",
            FlowStepKind::Unknown => "paint-unpartitioned",
        };
        rows.push(html! { tr.(step.kind.name()) {
            th scope="row" { (step.name.words().0) @if step.kind == FlowStepKind::Unknown { " " span.tag { "unknown" } } @if step.name == FlowStepName::Useful { " " span.tag { "estimate" } } }
            td.muted.wide-only { (step.name.words().1) }
            td.bars { (bar(from, to, paint)) }
            @if view.figures.is_known(step.name) {
                td.number { @if step.kind != FlowStepKind::Stage { "−" } (step.shown) }
                td.number.muted.wide-only { (percent(part(step))) }
            } @else {
                td.number { (super::unknown()) } td.wide-only {}
            }
        } });
    }
    let title = if view.by_cost { "Where the money went" } else { "Where the GPU-hours went" };
    let about = "The losses, what is unknown and what was useful add up to what was billed.";
    titled_card(
        title,
        about,
        &html! {},
        &html! { div.flow { (scrollable_table(title, &html! { tbody { @for row in rows { (row) } } })) } },
    )
}
