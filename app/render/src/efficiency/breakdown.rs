//! Tables of efficiency by group, and of the workloads and nodes with little tensor activity.

use maud::{Markup, html};
use slicebook_accounting::display::{dimension_in_sentence, dimension_title, value_title};
use slicebook_accounting::report::Dimension;
use slicebook_analysis::efficiency::{EfficiencyRow, HeatmapMetric};
use slicebook_model::text::Text;

use super::format::{coverage_note, metric_hint, metric_label, percent, unknown, utilization_cell};
use super::view::{EfficiencyView, Fold, Section, introduction};
use crate::scrollable_table;
use crate::strip::percent_of_width;

/// It starts open, because the page's "Group by" control changes nothing else.
pub fn by_group(view: &EfficiencyView) -> Markup {
    let group_by = &view.figures.group_by;
    let table = html! {
        thead { tr {
            @for dimension in group_by { th scope="col" { (dimension_title(dimension)) } }
            th.number scope="col" { "Cost" }
            @for metric in HeatmapMetric::SHOWN {
                th.number scope="col" title=(metric_hint(metric)) { (metric_label(metric)) }
            }
            th.number scope="col" title="Cost × (1 − memory use)" { "Unused memory" }
        } }
        tbody { @for row in &view.figures.rows { (group_row(view, row)) } }
        tfoot { tr {
            th scope="row" colspan=(group_by.len()) { "Total allocated" }
            (figure_cells(view, &view.figures.total))
        } }
    };
    let dimensions: Vec<_> = group_by.iter().map(dimension_in_sentence).collect();
    let section = Section {
        id: "by-group",
        title: &format!("By {}", dimensions.join(" and ")),
        preview: "Weighted by GPU share and time",
        fold: Fold::Open,
    };
    let content = scrollable_table("Efficiency by group", &table);
    html! { div.card.sections { (view.section(section, &content)) } }
}

fn group_row(view: &EfficiencyView, row: &EfficiencyRow) -> Markup {
    let group_by = &view.figures.group_by;
    let name = value_title(&group_by[0], &row.group[0]);
    html! {
        tr {
            th scope="row" { (view.linked_name(&name, group_by, &row.group)) }
            @for (dimension, value) in group_by.iter().zip(&row.group).skip(1) {
                td { span.name { (value_title(dimension, value)) } }
            }
            (figure_cells(view, row))
        }
    }
}

fn figure_cells(view: &EfficiencyView, row: &EfficiencyRow) -> Markup {
    html! {
        td.number.cost { (view.amount(row.cost, row.gpu_hours)) }
        @for (_, utilization) in row.measures() { (utilization_cell(utilization)) }
        td.number {
            @match (row.memory_idle_cost, row.memory.value) {
                (Some(cost), _) => (view.money.estimate(cost)),
                (None, Some(_)) => span.muted { "unpriced" },
                (None, None) => (unknown()),
            }
        }
    }
}

pub fn tensor_gaps(view: &EfficiencyView) -> Markup {
    let figures = view.figures;
    let about = "The most expensive gaps between GPU utilization and tensor activity. Where \
                 bandwidth is high, the work is memory-bound and the gap is not waste.";
    let content = html! {
        (introduction(about, &html! {}))
        div.pair {
            (gap_table(view, "Workload", &figures.workload_gaps, EfficiencyView::workload_name))
            (gap_table(view, "Node", &figures.node_gaps, node_name))
        }
    };
    let section = Section {
        id: "tensor-gaps",
        title: "Busy, but not computing",
        preview: "High utilization with little tensor activity",
        fold: Fold::Closed,
    };
    view.section(section, &content)
}

/// `group` is the node's cluster and name.
fn node_name(view: &EfficiencyView, group: &[Text]) -> Markup {
    html! {
        (view.linked_name(&group[1], &[Dimension::Cluster, Dimension::Node], group))
        small.muted { (group[0]) }
    }
}

fn gap_table<'a>(
    view: &EfficiencyView<'a>,
    heading: &str,
    rows: &[EfficiencyRow],
    name_of: fn(&EfficiencyView<'a>, &[Text]) -> Markup,
) -> Markup {
    let content = html! {
        thead { tr {
            th scope="col" { (heading) }
            th scope="col" { "Tensor of utilization" }
            th.number scope="col" { "Bandwidth" }
            th.number scope="col" { "Gap" }
        } }
        tbody {
            @for row in rows {
                @let gpu_hours = row.gpu_hours * row.gap.coverage * row.gap.value.unwrap_or(0.0);
                tr {
                    th scope="row" { (name_of(view, &row.group)) }
                    td.bars { (nested_bars(row)) }
                    (utilization_cell(row.bandwidth))
                    td.number {
                        (view.amount(row.gap_cost, gpu_hours))
                        (coverage_note(row.gap.coverage))
                    }
                }
            }
        }
    };
    scrollable_table(&format!("Gaps by {}", heading.to_lowercase()), &content)
}

/// Tensor activity drawn over GPU utilization, so that the space between the two is the gap.
fn nested_bars(row: &EfficiencyRow) -> Markup {
    let tensor = row.tensor.value.unwrap_or(0.0);
    // Not `row.kernel`, which also counts samples that lack tensor activity.
    let utilization = tensor + row.gap.value.unwrap_or(0.0);
    html! {
        svg.strip aria-hidden="true" {
            rect.level-3 width=(percent_of_width(utilization)) height="100%" {}
            rect.level-9 width=(percent_of_width(tensor)) height="100%" {}
        }
        small.muted { (percent(tensor)) " of " (percent(utilization.min(1.0))) }
    }
}
