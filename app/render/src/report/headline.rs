//! The report's totals: all of the cost, what was allocated, and what was idle and why.

use maud::{Markup, html};
use slicebook_accounting::dashboard::{ChartMetric, Dashboard, Headline, HeadlineFigure};
use slicebook_accounting::display::{DisplayAmount, Paint, idle_reason_text, paint_class};
use slicebook_accounting::report::{Dimension, Filter};
use slicebook_model::units::IdleReason;

use super::notes;
use super::view::{Reader, ReportView, change, gpu_unit};
use crate::address::Address;
use crate::blocks::{large_figure, swatch};
use crate::strip::segment;

/// The report's answer in one sentence.
pub fn lead_sentence(dashboard: &Dashboard) -> Markup {
    if dashboard.is_empty {
        return html! {};
    }
    let Headline { billed: total, idle, reasons, .. } = &dashboard.headline;
    let amount = &total.amount;
    html! {
        @if amount.is_unpriced() {
            strong { (amount.gpu_hours) " " (gpu_unit(dashboard)) } " have no price yet."
        } @else {
            "The total is "
            strong { (measured(dashboard, amount)) } (measured_unit(dashboard, amount))
            @if !reasons.is_empty() { ", and " strong { (idle.percent) } " of it is idle" }
            "."
        }
    }
}

pub(super) fn headline(view: &ReportView) -> Markup {
    let dashboard = view.dashboard;
    let Headline { billed: total, held: allocated, idle, reasons } = &dashboard.headline;
    // For the other readers, no idle may only mean that it is out of their sight.
    let shows_idle = view.reader == Reader::Unrestricted || !reasons.is_empty();
    let total_title = match dashboard.metric {
        _ if !shows_idle && view.reader == Reader::Confined => "Your part of the fleet",
        ChartMetric::Cost => "Total cost",
        ChartMetric::GpuHours => "Total",
    };
    html! {
        section.card.headline aria-label="Totals" {
            div.total-cost { h2 { (total_title) } (figures(dashboard, total)) }
            @if shows_idle {
                div.allocated { (part_of_total(dashboard, "Allocated", allocated)) }
                div.idle { (part_of_total(dashboard, "Idle", idle)) }
                ul.reasons aria-label="Idle by reason" {
                    @for (reason, part) in reasons { li { (idle_reason(view, *reason, part)) } }
                }
                (split_bar(&dashboard.headline))
            }
            (notes::folded(view))
        }
    }
}

/// The cost or the GPU-hours, whichever the report measures.
fn measured<'a>(dashboard: &Dashboard, amount: &'a DisplayAmount) -> &'a str {
    match dashboard.metric {
        ChartMetric::Cost => &amount.cost,
        ChartMetric::GpuHours => &amount.gpu_hours,
    }
}

fn measured_unit(dashboard: &Dashboard, amount: &DisplayAmount) -> String {
    match dashboard.metric {
        ChartMetric::Cost => cost_unit(amount).into(),
        ChartMetric::GpuHours => format!(" {}", gpu_unit(dashboard)),
    }
}

fn cost_unit(amount: &DisplayAmount) -> &'static str {
    let is_run_rate = amount.monthly.is_some();
    if is_run_rate && !amount.is_unpriced() { " an hour" } else { "" }
}

fn part_of_total(dashboard: &Dashboard, title: &str, part: &HeadlineFigure) -> Markup {
    html! { h2 { (title) span.percent { (part.percent) } } (figures(dashboard, part)) }
}

/// What the report measures, large, above the other measure and the change.
fn figures(dashboard: &Dashboard, figure: &HeadlineFigure) -> Markup {
    let amount = &figure.amount;
    html! {
        (large_figure(measured(dashboard, amount), &measured_unit(dashboard, amount)))
        p.muted {
            @if dashboard.metric == ChartMetric::Cost {
                (amount.gpu_hours) " " (gpu_unit(dashboard))
            } @else if amount.is_unpriced() {
                "No price"
            } @else {
                (amount.cost) (cost_unit(amount))
            }
            @if let Some(monthly) = amount.priced_monthly() { " · " (monthly) " a month" }
        }
        @if let Some(compared) = &figure.change {
            p { (change(compared)) span.muted { " from " (compared.previous) } }
        }
    }
}

fn idle_reason(view: &ReportView, reason: IdleReason, part: &HeadlineFigure) -> Markup {
    let (title, meaning) = idle_reason_text(reason);
    html! {
        a href=[view.link_to_report(idle_by_node(view.address, reason))] title=(meaning) {
            (swatch(Paint::Idle(reason)))
            (title)
            span.number { (measured(view.dashboard, &part.amount)) }
        }
    }
}

/// The view of the nodes that are idle for one reason.
fn idle_by_node(address: &Address, reason: IdleReason) -> Address {
    let condition = Filter::is(Dimension::IdleReason, reason.name());
    let mut conditions = address.costs.filter.parts().to_vec();
    conditions.retain(|other| *other != condition);
    conditions.push(condition);
    let mut by_node = address.clone();
    by_node.costs.filter = Filter::all(conditions);
    by_node.costs.group_by = vec![Dimension::Node, Dimension::GpuModel];
    by_node
}

/// The total as one bar, divided into what is allocated and each reason for idle.
fn split_bar(headline: &Headline) -> Markup {
    let mut end = headline.held.fraction;
    let mut segments = vec![segment(0.0, end, "paint-allocated")];
    for (reason, part) in &headline.reasons {
        segments.push(segment(end, end + part.fraction, &paint_class(Paint::Idle(*reason))));
        end += part.fraction;
    }
    html! { svg.split aria-hidden="true" { @for segment in segments { (segment) } } }
}
