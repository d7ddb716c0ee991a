//! Efficiency as the page and its links show it.

mod inference;
mod pictures;

use crate::Address;
use maud::{Markup, html};
use slicebook_analysis::efficiency::HeatmapMetric;

use super::report::describe_filter;
use super::{Document, notices, scrollable_table, strip, titled_card};
pub use inference::latency;
use slicebook_accounting::display::{MoneyFormat, dimension_title, value_title};
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_analysis::efficiency::{
    Efficiency, EfficiencyRow, FlowStepName, Saving, Utilization,
};
use slicebook_model::text::{Text, thousands};

/// How one view writes its figures, and where its links lead.
struct EfficiencyView<'a> {
    figures: &'a Efficiency,
    money: MoneyFormat,
    /// Whether anything has a price. If not, GPU-hours stand in for money.
    by_cost: bool,
    /// `None` in a document, which leads nowhere.
    query: Option<&'a Address>,
}

/// Its title and its meaning.
pub fn gauge_words(gauge: HeatmapMetric) -> (&'static str, &'static str) {
    match gauge {
        HeatmapMetric::Kernel => ("Kernel", "Some kernel ran: the usual “GPU utilisation”"),
        HeatmapMetric::Sm => ("SM", "The share of the multiprocessors at work"),
        HeatmapMetric::Tensor => ("Tensor", "The tensor cores worked"),
        HeatmapMetric::Bandwidth => {
            ("Bandwidth", "Of the memory bus. High is real work for an LLM")
        }
        HeatmapMetric::Memory => ("Memory", "Used of what is allocated. Full is not busy"),
    }
}

/// Neither a little nor nearly all is rounded away.
pub fn percent(part: f64) -> String {
    match (part * 100.0).round() {
        0.0 if part > 0.0 => "<1%".into(),
        100.0 if part < 0.999 => ">99%".into(),
        whole => format!("{whole}%"),
    }
}

fn hours(hours: f64) -> String {
    if hours < 100.0 { format!("{hours:.1}") } else { thousands(hours.round() as u128) }
}

fn unknown() -> Markup {
    html! { span.muted.ours { "unknown" } }
}

/// Says nothing where all is covered, which the tiles above tell.
fn coverage(part: f64) -> Markup {
    html! { @if (1e-9..0.995).contains(&part) { small.muted { (percent(part)) " measured" } } }
}

fn measure(measure: Utilization) -> Markup {
    html! { td.number { @match measure.value { Some(value) => { (percent(value)) (coverage(measure.coverage)) }, None => (unknown()) } } }
}

impl EfficiencyView<'_> {
    fn amount(&self, cost: Option<f64>, gpu_hours: f64) -> String {
        match cost.filter(|_| self.by_cost) {
            Some(cost) => self.money.estimate(cost),
            None => format!("{} GPU-h", hours(gpu_hours)),
        }
    }

    fn href(&self, change: impl FnOnce(&Address) -> Option<Address>) -> Option<String> {
        self.query.and_then(change).map(|query| format!("?page=efficiency&{query}"))
    }

    /// A name that leads to the row's own view.
    fn name(&self, name: &str, dimensions: &[Dimension], values: &[Text]) -> Markup {
        let href = self.href(|query| {
            Address {
                costs: Query { group_by: dimensions.into(), ..query.costs.clone() },
                ..query.clone()
            }
            .drilled(values)
        });
        html! { @match href { Some(href) => a href=(href) { span.name { (name) } }, None => span.name { (name) } } }
    }

    fn workload(&self, group: &[Text]) -> Markup {
        let dimensions = [Dimension::Cluster, Dimension::Namespace, Dimension::Workload];
        html! { (self.name(&group[2], &dimensions, group)) small.muted { (group[1]) " · " (group[0]) } }
    }

    fn tiles(&self) -> Markup {
        let total = &self.figures.total;
        html! {
            section.card.tiles aria-label="Activity of held GPUs" {
                @for (shade, measure) in total.measures() {
                    div {
                        h2 { (gauge_words(shade).0) @if shade == HeatmapMetric::Memory { " efficiency" } @else { " activity" } }
                        p.figure { @match measure.value { Some(value) => strong { (percent(value)) }, None => strong.muted { "Unknown" } } }
                        (strip::bar(0.0, measure.value.unwrap_or(0.0), "paint-held"))
                        p.muted { (gauge_words(shade).1) "." }
                        p.warning[measure.coverage < 0.9] { (percent(measure.coverage)) " of held time measured" }
                    }
                }
            }
        }
    }

    fn savings(&self) -> Markup {
        let row = |Saving { workload, gpu_hours, cost, advice }: &Saving| {
            html! { tr {
                th scope="row" { (self.workload(&workload.group)) }
                td.number.wide-only { (self.amount(workload.cost, workload.gpu_hours)) }
                td.number.cost { (self.amount(*cost, *gpu_hours)) (coverage(workload.kernel.coverage)) }
                td { ol.advice { @for each in advice { li {
                    strong { (each.title) }
                    @if each.gpu_hours > 0.0 { " " span.tag { (self.amount(cost.map(|_| each.cost), each.gpu_hours)) } }
                    " " span.muted { (each.evidence) }
                } } } }
            } }
        };
        let content = html! {
            thead { tr {
                th scope="col" { "Workload" } th.number.wide-only scope="col" { "Held" }
                th.number scope="col" { "Could save" } th scope="col" { "What to try, in order" }
            } }
            tbody { @for saving in &self.figures.savings { (row(saving)) } }
        };
        let about = "Estimates for this period: what releasing saves, and the best of the other steps. The bill falls only when whole nodes go.";
        let none = html! { p.nothing { "No measured workload has much to give back." } };
        let content = if self.figures.savings.is_empty() {
            none
        } else {
            scrollable_table("Savings by workload", &content)
        };
        titled_card("What could be saved", about, &html! {}, &html! { div.savings { (content) } })
    }

    fn gaps(&self) -> Markup {
        let list = |title: &str, rows: &[EfficiencyRow], name: &dyn Fn(&[Text]) -> Markup| {
            let content = html! {
                thead { tr { th scope="col" { (title) } th scope="col" { "Tensor in kernel" } th.number scope="col" { "Bandwidth" } th.number scope="col" { "Gap" } } }
                tbody { @for row in rows { tr {
                    th scope="row" { (name(&row.group)) }
                    td.bars { (pictures::nested_bars(row)) }
                    (measure(row.bandwidth))
                    td.number { (self.amount(row.gap_cost, row.gpu_hours * row.gap.coverage * row.gap.value.unwrap_or(0.0))) (coverage(row.gap.coverage)) }
                } } }
            };
            scrollable_table(&format!("Gaps by {}", title.to_lowercase()), &content)
        };
        let node = |group: &[Text]| html! { (self.name(&group[1], &[Dimension::Cluster, Dimension::Node], group)) small.muted { (group[0]) } };
        let content = html! { div.pair {
            (list("Workload", &self.figures.workload_gaps, &|group| self.workload(group)))
            (list("Node", &self.figures.node_gaps, &node))
        } };
        let about = "The dearest gaps between kernel and tensor activity. Where bandwidth is high the work is memory-bound, and the gap is no waste.";
        titled_card("Busy, but not computing", about, &html! {}, &content)
    }

    fn breakdown(&self) -> Markup {
        let Efficiency { group_by, rows, total, .. } = self.figures;
        let cost = |cost: Option<f64>, measure: Utilization| match (cost, measure.value) {
            (Some(cost), _) => html! { (self.money.estimate(cost)) },
            (None, Some(_)) => html! { span.muted { "unpriced" } },
            (None, None) => unknown(),
        };
        let figures = |row: &EfficiencyRow| {
            html! {
                td.number.cost { (self.amount(row.cost, row.gpu_hours)) }
                @for (_, own) in row.measures() { (measure(own)) }
                td.number { (cost(row.memory_idle_cost, row.memory)) }
            }
        };
        let content = html! {
            thead { tr {
                @for dimension in group_by { th scope="col" { (dimension_title(dimension)) } }
                th.number scope="col" { "Held" }
                @for shade in HeatmapMetric::SHOWN { th.number scope="col" { (gauge_words(shade).0) } }
                th.number scope="col" title="Cost × (1 − memory efficiency)" { "Idle memory" }
            } }
            tbody { @for row in rows { tr {
                th scope="row" { (self.name(&value_title(&group_by[0], &row.group[0]), group_by, &row.group)) }
                @for (dimension, value) in group_by.iter().zip(&row.group).skip(1) { td { span.name { (value_title(dimension, value)) } } }
                (figures(row))
            } } }
            tfoot { tr { th scope="row" colspan=(group_by.len()) { "All that was held" } (figures(total)) } }
        };
        let about = "Weighted by share and time. Idle memory is the cost of the part of its device's memory that a pod left empty.";
        titled_card(
            "By group",
            about,
            &html! {},
            &scrollable_table("Efficiency by group", &content),
        )
    }
}

/// With a query, names lead to their own views.
pub fn efficiency_body(figures: &Efficiency, query: Option<&Address>) -> Markup {
    let billed = &figures.flow[FlowStepName::TotalCost as usize];
    let view = EfficiencyView {
        figures,
        money: MoneyFormat::of(&figures.currency),
        by_cost: billed.cost > 0.0,
        query,
    };
    let more = view.href(|query| {
        Some(Address {
            rows: Some(query.rows.unwrap_or(10).max(10).saturating_mul(5)),
            ..query.clone()
        })
    });
    let holds_any = figures.total.gpu_hours > 0.0;
    html! {
        @if billed.gpu_hours == 0.0 {
            section.card.empty { h2 { "No GPU was billed here" } p { "Choose other dates, or remove a filter." } }
        } @else if !figures.is_measured() {
            section.card.empty.brief { h2 { "Nothing was measured here" } p { "What these GPUs did is unknown, which is not the same as idle." } }
            (notices(&figures.notes))
            (pictures::flow(&view))
        } @else {
            @if holds_any { (view.tiles()) }
            (pictures::heatmap(&view))
            (pictures::flow(&view))
            @if holds_any { (view.savings()) }
            @if !figures.rows.is_empty() { (view.breakdown()) }
            @if !figures.workload_gaps.is_empty() { (view.gaps()) }
            (inference::sections(&view))
            @if figures.has_more {
                @match more { Some(href) => a.button href=(href) { "Show longer lists" }, None => p.muted { "The lists show their largest rows only." } }
            }
            (notices(&figures.notes))
        }
    }
}

pub fn efficiency(figures: &Efficiency, when: String, filter: &Filter) -> Document {
    Document {
        title: "GPU efficiency".into(),
        subtitle: [when].into_iter().chain(describe_filter(filter)).collect::<Vec<_>>().join(" · "),
        is_synthetic: figures.synthetic,
        body: efficiency_body(figures, None),
        csv: (!figures.has_more).then(|| figures.to_csv()),
    }
}
