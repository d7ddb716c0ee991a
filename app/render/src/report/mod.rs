//! The cost report, as blocks for the Report page and as a document.

mod breakdown;
mod headline;
mod notes;
mod view;

use maud::{Markup, html};
use slicebook_accounting::dashboard::{ChartMetric, Dashboard, ReportDates};
use slicebook_accounting::display::dimension_in_sentence;
use slicebook_accounting::report::{Filter, RangePreset};

pub use headline::lead_sentence;
pub use view::{Destination, Reader, ReportView};

use crate::address::Address;
use crate::chart;
use crate::document::Document;

/// The report as a file.
pub fn report(
    dashboard: &Dashboard,
    address: &Address,
    csv: Option<String>,
    is_synthetic: bool,
) -> Document {
    let view = ReportView { dashboard, address, reader: Reader::Recipient, link: &|_| None };
    let mut subtitle = vec![describe_period(dashboard.dates.as_ref())];
    subtitle.extend(describe_filter(&address.costs.filter));
    if address.costs.share_idle {
        subtitle.push("With a share of idle".into());
    }
    let body = html! {
        (above_chart(&view))
        @if !dashboard.is_empty {
            section.card.chart aria-label="Chart" {
                header { h2 { (chart_title(dashboard)) } }
                (chart::static_bars(&dashboard.chart))
                (chart::legend(&dashboard.chart))
            }
        }
        (below_chart(&view))
    };
    Document { title: "GPU cost".into(), subtitle: subtitle.join(" · "), is_synthetic, body, csv }
}

/// The totals with their notes, or else why there are none.
pub fn above_chart(view: &ReportView) -> Markup {
    if view.dashboard.is_empty {
        html! { section.card.empty { (why_empty(view)) } (notes::list(view)) }
    } else {
        headline::headline(view)
    }
}

/// The table, and what the figures rest on.
pub fn below_chart(view: &ReportView) -> Markup {
    html! {
        @if !view.dashboard.is_empty { (breakdown::breakdown(view)) }
        ul.footnotes { @for line in &view.dashboard.basis { li { (line) } } }
    }
}

/// Such as "Cost by day and namespace".
pub fn chart_title(dashboard: &Dashboard) -> String {
    let measure = match (dashboard.metric, &dashboard.dates) {
        (ChartMetric::Cost, Some(_)) => "Cost",
        (ChartMetric::Cost, None) => "Cost an hour",
        (ChartMetric::GpuHours, _) => view::gpu_unit(dashboard),
    };
    let columns = dashboard.dates.as_ref().map_or("GPU model", |dates| dates.bin.name());
    format!("{measure} by {columns} and {}", dimension_in_sentence(&dashboard.chart.dimension))
}

/// The dates and what they are compared with. Without dates a report is a run rate.
pub fn describe_period(dates: Option<&ReportDates>) -> String {
    let Some(dates) = dates else {
        return "Run rate: the cluster as it stands, for one hour (a month is 730 hours)".into();
    };
    let mut text = format!("{} ({})", dates.title, dates.tz);
    for remark in dates.comparison.iter().chain(&dates.closing) {
        text.push_str(" · ");
        text.push_str(remark);
    }
    text
}

/// A document's filter. What it excludes may be another team's, and so is not named.
pub(crate) fn describe_filter(filter: &Filter) -> Option<String> {
    let (inclusions, exclusions): (Vec<Filter>, Vec<Filter>) =
        filter.parts().iter().cloned().partition(only_includes);
    let mut parts = Vec::new();
    if !inclusions.is_empty() {
        parts.push(Filter::all(inclusions).to_string());
    }
    if !exclusions.is_empty() {
        parts.push("with some exclusions".into());
    }
    if parts.is_empty() { None } else { Some(parts.join(", ")) }
}

fn only_includes(filter: &Filter) -> bool {
    match filter {
        Filter::Condition(condition) => !condition.negated,
        Filter::Not(_) => false,
        Filter::All(parts) | Filter::Any(parts) => parts.iter().all(only_includes),
    }
}

fn why_empty(view: &ReportView) -> Markup {
    if view.dashboard.is_outside_data {
        return html! {
            h2 { "There is no data for these dates" }
            p { "No GPU node is known in this period, which is not the same as a cost of zero." }
            @if let Some(href) = view.link_to_report(view.address.over(RangePreset::All)) {
                a.button.primary href=(href) { "Jump to the data" }
            }
        };
    }
    html! {
        h2 { "Nothing matches these filters" }
        p { "There are costs in this period, but none that passes every filter." }
        (remove_last_filter(view).unwrap_or_default())
    }
}

fn remove_last_filter(view: &ReportView) -> Option<Markup> {
    let (last, others) = view.address.costs.filter.parts().split_last()?;
    let mut wider = view.address.clone();
    wider.costs.filter = Filter::all(others.to_vec());
    let href = view.link_to_report(wider)?;
    Some(html! { a.button.primary href=(href) { "Remove “" (last) "”" } })
}
