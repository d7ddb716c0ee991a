//! A report's totals, chart and table.

use crate::Address;
use maud::{Markup, PreEscaped, html};
use slicebook_accounting::dashboard::ChartMetric;

use super::{Document, HATCH_PATTERN, PLOT_HEIGHT, Plot, notices, plot, scrollable_table};
use slicebook_accounting::dashboard::{Dashboard, HeadlineFigure, LineKind};
use slicebook_accounting::display::{
    AmountChange, Chart, Completeness, DisplayAmount, Paint, dimension_in_sentence,
    dimension_title, idle_reason_text, paint_class, series_title, value_title,
};
use slicebook_accounting::report::Filter;
use slicebook_model::text::counted;

/// Without a script nothing can be measured, so the stylesheet chooses between two drawings.
const DRAWINGS: [(&str, u32); 2] = [("wide-only", 980), ("narrow-only", 330)];

pub fn report(
    dashboard: &Dashboard,
    query: &Address,
    csv: Option<String>,
    is_synthetic: bool,
) -> Document {
    let when = match &dashboard.dates {
        Some(dates) => format!("{} ({})", dates.title, dates.tz),
        None => "Run rate: the cluster as it stands, for one hour".into(),
    };
    let comparison = dashboard.dates.as_ref().and_then(|dates| dates.comparison.clone());
    let closing = dashboard.dates.as_ref().and_then(|dates| dates.closing.clone());
    let sharing = query.costs.share_idle.then(|| "With a share of idle".into());
    let parts = [Some(when), comparison, closing, describe_filter(&query.costs.filter), sharing];
    let body = html! {
        @if dashboard.is_empty {
            section.card.empty {
                h2 { @if dashboard.is_outside_data { "There is no data for these dates" } @else { "Nothing was charged here" } }
            }
        } @else {
            (headline(dashboard))
            (chart(dashboard))
            (breakdown(dashboard, query))
        }
        (notices(dashboard.notes.iter().map(|note| &note.message)))
        ul.basis { @for line in &dashboard.basis { li { (line) } } }
    };
    let subtitle = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    Document { title: "GPU cost".into(), subtitle, is_synthetic, body, csv }
}

/// What a filter leaves out is another's, and so is not named.
pub(super) fn describe_filter(filter: &Filter) -> Option<String> {
    fn only_admits(filter: &Filter) -> bool {
        match filter {
            Filter::Condition(test) => !test.negated,
            Filter::Not(_) => false,
            Filter::All(parts) | Filter::Any(parts) => parts.iter().all(only_admits),
        }
    }
    let (named, unnamed): (Vec<Filter>, Vec<Filter>) =
        filter.parts().iter().cloned().partition(only_admits);
    let parts = [
        Filter::all(named).to_string(),
        if unnamed.is_empty() { "" } else { "with some exclusions" }.into(),
    ];
    Some(parts.join(", ").trim_matches([',', ' ']).to_owned()).filter(|text| !text.is_empty())
}

fn change(change: &AmountChange) -> Markup {
    html! { span.change.(format!("{:?}", change.direction).to_lowercase()) { (change.difference) " (" (change.percent) ")" } }
}

fn headline(dashboard: &Dashboard) -> Markup {
    let headline = &dashboard.headline;
    let by_cost = dashboard.metric == ChartMetric::Cost;
    let (per_hour, hours) =
        if dashboard.dates.is_some() { ("", " GPU-hours") } else { (" an hour", " GPUs") };
    let figure = |title: &str, HeadlineFigure { amount, change: compared, .. }: &HeadlineFigure| {
        let per_hour = if amount.cost == "unpriced" { "" } else { per_hour };
        let mut sides = [(&amount.cost, per_hour), (&amount.gpu_hours, hours)];
        sides.rotate_left(usize::from(!by_cost));
        html! {
            h2 { (title) }
            p.figure { strong { (sides[0].0) } small { (sides[0].1) } }
            p.muted { (sides[1].0) (sides[1].1) @if let Some(monthly) = amount.monthly.as_ref().filter(|monthly| *monthly != "unpriced") { " · " (monthly) " a month" } }
            @if let Some(compared) = compared { p { (change(compared)) span.muted { " from " (compared.previous) } } }
        }
    };
    html! {
        section.card.headline aria-label="Totals" {
            div.billed { (figure("Total", &headline.billed)) }
            @if !headline.reasons.is_empty() {
                div.held { (figure("Held by workloads", &headline.held)) }
                div.idle { (figure("Idle", &headline.idle)) }
                ul.reasons aria-label="Idle by reason" {
                    @for (reason, portion) in &headline.reasons {
                        li {
                            (swatch(Paint::Idle(*reason))) (idle_reason_text(*reason).0)
                            span.number { @if by_cost { (portion.amount.cost) } @else { (portion.amount.gpu_hours) } }
                        }
                    }
                }
            }
            @if let Some(unpriced) = &headline.billed.amount.unpriced_gpu_hours {
                p.caveats.warning { "These costs leave out " (unpriced) (hours) " that have no price." }
            }
        }
    }
}

fn swatch(paint: Paint) -> Markup {
    html! { span.swatch.(paint_class(paint)) {} }
}

/// Each column has a tooltip with its figures.
fn drawing(chart: &Chart, class: &str, width: u32) -> Option<Markup> {
    let Plot { elements, across } = plot(chart, width).ok()?;
    let slot = f64::from(across.end - across.start) / chart.columns.len() as f64;
    Some(html! {
        svg.(class) viewBox={ "0 0 " (width) " " (PLOT_HEIGHT) } role="img" aria-label="Stacked bars, whose totals are in the table below" {
            (PreEscaped(elements))
            @for (index, column) in chart.columns.iter().enumerate() {
                rect.hover x=(format!("{:.1}", f64::from(across.start) + slot * index as f64)) width=(format!("{slot:.1}")) height=(PLOT_HEIGHT - 26) {
                    title {
                        (column.title) ": " (column.total)
                        @for series in chart.series.iter().rev().filter(|series| series.points[index].0 > 0.0) {
                            "\n" (series_title(chart, series)) ": " (series.points[index].1)
                        }
                    }
                }
            }
        }
    })
}

fn chart(dashboard: &Dashboard) -> Markup {
    let chart = &dashboard.chart;
    let measure = [["Cost an hour", "GPUs"], ["Cost", "GPU-hours"]]
        [usize::from(dashboard.dates.is_some())][dashboard.metric as usize];
    let across = dashboard.dates.as_ref().map_or("GPU model", |dates| dates.bin.name());
    let has = |mark| chart.columns.iter().any(|column| column.completeness == mark);
    html! {
        section.card.chart aria-label="Chart" {
            header { h2 { (measure) " by " (across) " and " (dimension_in_sentence(&chart.dimension)) } }
            div.plot { svg.defined aria-hidden="true" { (PreEscaped(HATCH_PATTERN)) } @for drawn in DRAWINGS.into_iter().filter_map(|(class, width)| drawing(chart, class, width)) { (drawn) } }
            ul.legend aria-label="Legend" {
                @for series in &chart.series { li { (swatch(series.paint)) (series_title(chart, series)) } }
                @if has(Completeness::Partial) { li.muted { span.swatch.partial {} "Paler: incomplete" } }
                @if has(Completeness::Unknown) { li.muted { span.swatch.unknown {} "No data" } }
            }
        }
    }
}

fn breakdown(dashboard: &Dashboard, query: &Address) -> Markup {
    let billed = &dashboard.headline.billed;
    let is_run_rate = dashboard.dates.is_none();
    let names = query.costs.group_by.len().max(1);
    let figures = |amount: &DisplayAmount, compared: &Option<AmountChange>| {
        html! {
            td.number { (amount.gpu_hours) @if let Some(hours) = &amount.unpriced_gpu_hours { small.warning { (hours) " unpriced" } } }
            td.number.cost { (amount.cost) }
            @if let Some(compared) = compared { td.number.wide-only { (compared.previous) } td.number { (change(compared)) } }
        }
    };
    let content = html! {
        thead { tr {
            @for dimension in &query.costs.group_by { th scope="col" { (dimension_title(dimension)) } }
            @if query.costs.group_by.is_empty() { th scope="col" { "Group" } }
            th.number.wide-only scope="col" { "Share" }
            th.number scope="col" { @if is_run_rate { "GPUs" } @else { "GPU-hours" } }
            th.number scope="col" { @if is_run_rate { "Per hour" } @else { "Cost" } }
            @if billed.change.is_some() { th.number.wide-only scope="col" { "Previous" } th.number scope="col" { "Change" } }
        } }
        tbody {
            @for line in dashboard.breakdown.lines.iter().filter(|_| !query.costs.group_by.is_empty()) {
                tr {
                    @match &line.kind {
                        LineKind::Group(values) => {
                            th scope="row" { span.named { (swatch(line.paint)) span.name { (value_title(&query.costs.group_by[0], &values[0])) } } }
                            @for (dimension, value) in query.costs.group_by.iter().zip(values).skip(1) { td { span.name { (value_title(dimension, value)) } } }
                        }
                        LineKind::Remainder { groups, is_idle } => {
                            th.ours scope="row" colspan=(names) { (counted(*groups, if *is_idle { "further idle row" } else { "further row" })) }
                        }
                    }
                    td.number.muted.wide-only { (line.percent) }
                    (figures(&line.amount, &line.change))
                }
            }
        }
        tfoot { tr { th scope="row" colspan=(names) { "Total" } td.wide-only {} (figures(&billed.amount, &billed.change)) } }
    };
    html! { section.card.breakdown aria-label="Breakdown" { (scrollable_table("Costs by group", &content)) } }
}
