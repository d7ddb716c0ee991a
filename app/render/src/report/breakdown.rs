//! The report's table. Its rows add up to the total. On the page they also drill down.

use maud::{Markup, html};
use slicebook_accounting::dashboard::{BreakdownLine, ChartMetric, LineKind, Sort, SortKey};
use slicebook_accounting::display::{AmountChange, DisplayAmount, dimension_title, paint_class};
use slicebook_model::text::{Text, counted};

use super::view::{ReportView, change, gpu_unit};
use crate::address::Address;
use crate::blocks::{scrollable_table, swatch, value_name};
use crate::strip;

pub(super) fn breakdown(view: &ReportView) -> Markup {
    let group_by = &view.address.costs.group_by;
    let total = &view.dashboard.headline.billed;
    let table = html! {
        thead { tr { (headings(view)) } }
        tbody {
            @if !group_by.is_empty() {
                @for line in &view.dashboard.breakdown.lines { (row(view, line)) }
            }
        }
        tfoot {
            tr {
                th scope="row" colspan=(group_by.len().max(1)) { "Total" }
                td.wide-only {}
                (figure_cells(&total.amount, total.change.as_ref()))
            }
        }
    };
    html! {
        section.card.breakdown aria-label="Breakdown" {
            (scrollable_table("Costs by group", &table))
            @if let Some(href) = more_rows_link(view) {
                footer { a.button href=(href) { "Show more rows" } }
            }
        }
    }
}

fn more_rows_link(view: &ReportView) -> Option<String> {
    let rows = view.dashboard.breakdown.more?;
    view.link_to_report(Address { rows: Some(rows), ..view.address.clone() })
}

fn headings(view: &ReportView) -> Markup {
    let group_by = &view.address.costs.group_by;
    let first_title = group_by.first().map_or("Group".into(), dimension_title);
    let total = &view.dashboard.headline.billed;
    html! {
        (sorting_heading(view, &first_title, SortKey::Name))
        @for dimension in group_by.iter().skip(1) {
            th scope="col" { (dimension_title(dimension)) }
        }
        th.share.wide-only scope="col" { "Share" }
        (sorting_heading(view, gpu_unit(view.dashboard), SortKey::GpuHours))
        @if total.amount.monthly.is_some() {
            (sorting_heading(view, "Per hour", SortKey::Cost))
            th.number.wide-only scope="col" { "Per month" }
        } @else {
            (sorting_heading(view, "Cost", SortKey::Cost))
        }
        @if total.change.is_some() {
            (sorting_heading(view, "Previous", SortKey::Previous))
            (sorting_heading(view, "Change", SortKey::Change))
        }
    }
}

/// A first click sorts names from A and numbers from the largest. A second reverses that.
fn sorting_heading(view: &ReportView, title: &str, key: SortKey) -> Markup {
    let current = view.dashboard.breakdown.sort;
    let is_number = key != SortKey::Name;
    let (order, descending) = match (key == current.key, current.descending) {
        (true, true) => (Some("descending"), false),
        (true, false) => (Some("ascending"), true),
        (false, _) => (None, is_number),
    };
    let sorted = Address { sort: Some(Sort { key, descending }), ..view.address.clone() };
    html! {
        th.number[is_number] scope="col" aria-sort=[order] {
            a href=[view.link_to_report(sorted)] { (title) }
        }
    }
}

fn row(view: &ReportView, line: &BreakdownLine) -> Markup {
    let is_share_unknown = view.dashboard.metric == ChartMetric::Cost && line.amount.is_unpriced();
    html! {
        tr {
            @match &line.kind {
                LineKind::Group(values) => (name_cells(view, line, values)),
                LineKind::Remainder { groups, is_idle } => {
                    @let noun = if *is_idle { "further idle row" } else { "further row" };
                    th scope="row" colspan=(view.address.costs.group_by.len()) {
                        a { (swatch(line.paint)) span.name.special { (counted(*groups, noun)) } }
                    }
                }
            }
            td.share.wide-only {
                div {
                    (strip::bar(0.0, line.fraction, &paint_class(line.paint)))
                    span.number { @if is_share_unknown { "–" } @else { (line.percent) } }
                }
            }
            (figure_cells(&line.amount, line.change.as_ref()))
        }
    }
}

fn name_cells(view: &ReportView, line: &BreakdownLine, values: &[Text]) -> Markup {
    let href = view.address.drilled(values).and_then(|deeper| view.link_to_report(deeper));
    // At the end of a drill-down the link goes, but its element must keep the focus.
    let tabindex = if href.is_none() { Some(-1) } else { None };
    let group_by = &view.address.costs.group_by;
    let mut names = group_by.iter().zip(values).map(|(key, value)| value_name(key, value));
    let first_name = names.next().unwrap_or_default();
    html! {
        th scope="row" { a href=[href] tabindex=[tabindex] { (swatch(line.paint)) (first_name) } }
        @for name in names { td { (name) } }
    }
}

fn figure_cells(amount: &DisplayAmount, compared: Option<&AmountChange>) -> Markup {
    html! {
        td.number {
            (amount.gpu_hours)
            @if let Some(hours) = &amount.unpriced_gpu_hours {
                // Where all of it is unpriced, the cost says so.
                @if !amount.is_unpriced() { small.warning { (hours) " unpriced" } }
            }
        }
        td.number.cost { (amount.cost) }
        @if let Some(monthly) = &amount.monthly { td.number.wide-only { (monthly) } }
        @if let Some(compared) = compared {
            td.number { (compared.previous) }
            td.number { (change(compared)) }
        }
    }
}
