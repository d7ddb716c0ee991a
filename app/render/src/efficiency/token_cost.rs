//! The table of what each served model costs per million tokens.

use maud::{Markup, html};
use slicebook_analysis::efficiency::{ModelTokenCost, TokenCost};
use slicebook_model::text::{counted, thousands};

use super::format::{coverage_note, unknown, utilization_cell};
use super::view::{EfficiencyView, Fold, Section, introduction};
use crate::scrollable_table;

pub fn section(view: &EfficiencyView) -> Markup {
    let models = &view.figures.inference.models;
    let has_idle = models
        .iter()
        .flat_map(|model| &model.node_groups)
        .any(|group| group.total.cost_per_million_tokens_with_idle.is_some());
    let table = html! {
        thead { tr {
            th scope="col" { "Model and node group" }
            th.number scope="col" { "Utilization" }
            th.number.wide-only scope="col" { "Tokens" }
            th.number scope="col" { "Cost" }
            th.number scope="col" { "Per million" }
            @if has_idle { th.number.wide-only scope="col" { "With idle" } }
        } }
        tbody { @for model in models { (model_rows(view, model, has_idle)) } }
    };
    let about = "Generated tokens, against all the GPUs that were allocated to their servers \
                 while those were scraped.";
    let content = html! {
        (introduction(about, &html! {}))
        (scrollable_table("Cost per token", &table))
    };
    let section = Section {
        id: "token-cost",
        title: "Cost per token",
        preview: &counted(models.len(), "model"),
        fold: Fold::Closed,
    };
    view.section(section, &content)
}

/// A model's total, and a row for each node group if it runs on several.
fn model_rows(view: &EfficiencyView, model: &ModelTokenCost, has_idle: bool) -> Markup {
    html! {
        tr {
            th scope="row" {
                span.name { (model.model) }
                @if let [group] = model.node_groups.as_slice() {
                    small.muted { (group.node_group) " · " (group.cluster) }
                }
            }
            (figure_cells(view, &model.total, has_idle))
        }
        @if model.node_groups.len() > 1 {
            @for group in &model.node_groups {
                tr.subrow {
                    th scope="row" { (group.node_group) span.muted { " · " (group.cluster) } }
                    (figure_cells(view, &group.total, has_idle))
                }
            }
        }
    }
}

fn figure_cells(view: &EfficiencyView, cost: &TokenCost, has_idle: bool) -> Markup {
    html! {
        (utilization_cell(cost.kernel))
        td.number.wide-only {
            @match cost.tokens {
                Some(tokens) => (token_count(tokens)),
                None => span.muted.special { "not counted" },
            }
        }
        td.number { (view.amount(cost.cost, cost.gpu_hours)) (coverage_note(cost.coverage)) }
        td.number.cost { (per_million(view, cost.cost_per_million_tokens, cost.tokens)) }
        @if has_idle {
            td.number.wide-only {
                (per_million(view, cost.cost_per_million_tokens_with_idle, cost.tokens))
            }
        }
    }
}

/// The price of a million tokens, or why there is none.
fn per_million(view: &EfficiencyView, price: Option<f64>, tokens: Option<f64>) -> Markup {
    match (price, tokens) {
        (Some(price), _) => html! { (view.money.unit_price(price)) },
        (None, None) => unknown(),
        (None, Some(0.0)) => html! { span.warning { "no tokens" } },
        (None, Some(_)) => html! { span.muted { "unpriced" } },
    }
}

fn token_count(tokens: f64) -> String {
    for (scale, suffix) in [(1e12, "T"), (1e9, "B"), (1e6, "M")] {
        if tokens >= scale {
            return format!("{:.1} {suffix}", tokens / scale);
        }
    }
    thousands(tokens as u128)
}
