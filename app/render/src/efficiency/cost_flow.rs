//! A waterfall from the total cost, through each loss, down to useful work.

use maud::{Markup, html};
use slicebook_analysis::efficiency::{FlowStep, FlowStepKind, FlowStepName};

use super::format::{percent, unknown};
use super::view::{EfficiencyView, Fold, Section, introduction};
use crate::scrollable_table;
use crate::strip::bar;

pub fn section(view: &EfficiencyView, fold: Fold) -> Markup {
    let mut rows = Vec::new();
    // A stage's bar starts at zero. A loss is cut off the end of what remains.
    let mut remaining = 1.0;
    for step in &view.figures.flow {
        let fraction = view.fraction_of_total(step);
        if step.kind == FlowStepKind::Stage {
            rows.push(row(view, step, &bar(0.0, fraction, paint(step))));
            remaining = fraction;
        } else if view.step_size(step) > 0.0 {
            rows.push(row(view, step, &bar(remaining - fraction, remaining, paint(step))));
            remaining -= fraction;
        }
    }
    let title = if view.has_prices { "Where the money went" } else { "Where the GPU-hours went" };
    let about = "The losses, what is unknown and what was useful add up to the total.";
    let content = html! {
        (introduction(about, &html! {}))
        div.flow { (scrollable_table(title, &html! { tbody { @for row in rows { (row) } } })) }
    };
    let preview = "Each loss between total cost and useful work";
    view.section(Section { id: "cost-flow", title, preview, fold }, &content)
}

fn paint(step: &FlowStep) -> &'static str {
    match step.kind {
        FlowStepKind::Stage if step.name == FlowStepName::Useful => "paint-2",
        FlowStepKind::Stage => "paint-allocated",
        FlowStepKind::Loss => "level-0",
        FlowStepKind::Unknown => "paint-unpartitioned",
    }
}

fn row(view: &EfficiencyView, step: &FlowStep, bar: &Markup) -> Markup {
    html! {
        tr.(step.kind.name()) {
            th scope="row" {
                (step.name.title())
                @if step.kind == FlowStepKind::Unknown { " " span.tag { "unknown" } }
                @if step.name == FlowStepName::Useful { " " span.tag { "estimate" } }
            }
            td.muted.wide-only { (step.name.description()) }
            td.bars { (bar) }
            @if view.figures.is_known(step.name) {
                td.number { @if step.kind != FlowStepKind::Stage { "−" } (step.shown) }
                td.number.muted.wide-only { (percent(view.fraction_of_total(step))) }
            } @else {
                td.number { (unknown()) }
                td.wide-only {}
            }
        }
    }
}
