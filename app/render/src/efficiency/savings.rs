//! The workloads that could save the most, with the steps to try for each.

use maud::{Markup, html};
use slicebook_analysis::efficiency::{Advice, Saving};
use slicebook_model::text::counted;

use super::format::coverage_note;
use super::view::EfficiencyView;
use crate::{scrollable_table, titled_card};

/// The rest are folded away.
const TOP_SAVINGS: usize = 3;

pub fn card(view: &EfficiencyView) -> Markup {
    let savings = &view.figures.savings;
    let (top, rest) = savings.split_at(savings.len().min(TOP_SAVINGS));
    let content = html! {
        div.savings {
            @if top.is_empty() {
                p.empty-text { "No measured workload has much to save." }
            } @else {
                (table(view, "Savings by workload", top))
            }
            @if !rest.is_empty() {
                details #more-savings open[view.query.is_none()] {
                    summary { (counted(rest.len(), "more workload")) }
                    (table(view, "Further savings by workload", rest))
                }
            }
        }
    };
    let about = "Estimates for this period: scaling to zero, plus the best other step. \
                 Your bill falls only when whole nodes are removed.";
    titled_card("What to do first", about, &html! {}, &content)
}

fn table(view: &EfficiencyView, label: &str, savings: &[Saving]) -> Markup {
    let content = html! {
        thead { tr {
            th scope="col" { "Workload" }
            th.number.wide-only scope="col" { "Cost" }
            th.number scope="col" { "Could save" }
            th scope="col" { "What to try, in order" }
        } }
        tbody { @for saving in savings { (row(view, saving)) } }
    };
    scrollable_table(label, &content)
}

fn row(view: &EfficiencyView, saving: &Saving) -> Markup {
    let workload = &saving.workload;
    html! {
        tr {
            th scope="row" { (view.workload_name(&workload.group)) }
            td.number.wide-only { (view.amount(workload.cost, workload.gpu_hours)) }
            td.number.cost {
                (view.amount(saving.cost, saving.gpu_hours))
                (coverage_note(workload.kernel.coverage))
            }
            td { ol.advice { @for advice in &saving.advice { (step(view, saving, advice)) } } }
        }
    }
}

fn step(view: &EfficiencyView, saving: &Saving, advice: &Advice) -> Markup {
    let cost = saving.cost.is_some().then_some(advice.cost);
    html! {
        li {
            strong { (advice.title) }
            @if advice.gpu_hours > 0.0 { " " span.tag { (view.amount(cost, advice.gpu_hours)) } }
            " " span.muted { (advice.evidence) }
        }
    }
}
