//! Renders the Efficiency page and its shared document.
//!
//! The answer comes first, then the largest savings. The evidence follows in sections that are
//! folded on the page and open in a document.

mod breakdown;
mod cost_flow;
mod format;
mod heatmap;
mod savings;
mod servers;
mod summary;
mod token_cost;
mod view;

use maud::{Markup, html};
use slicebook_accounting::report::Filter;
use slicebook_analysis::efficiency::Efficiency;

use crate::report::describe_filter;
use crate::{Address, Document, notices};
pub use format::{latency, percent};
use view::{EfficiencyView, Fold};

const DEFAULT_ROWS: usize = 10;
const MORE_ROWS_FACTOR: usize = 5;

/// The body of the page. With a query, names link to their own views and sections start folded.
pub fn efficiency_body(figures: &Efficiency, query: Option<&Address>) -> Markup {
    let view = EfficiencyView::new(figures, query);
    if view.total_cost().gpu_hours == 0.0 {
        return html! {
            section.card.empty {
                h2 { "There is no GPU cost here" }
                p { "Choose other dates, or remove a filter." }
            }
        };
    }
    if !figures.is_measured() {
        return html! {
            section.card.empty.compact {
                h2 { "Nothing was measured here" }
                p { "What these GPUs did is unknown, which is not the same as idle." }
            }
            (notices(&figures.notes))
            (cost_flow::section(&view, Fold::Open))
        };
    }
    html! {
        (summary::card(&view))
        @if view.has_allocations() { (savings::card(&view)) }
        @if !figures.rows.is_empty() { (breakdown::by_group(&view)) }
        div.card.sections {
            (cost_flow::section(&view, Fold::Closed))
            (heatmap::section(&view))
            @if !figures.workload_gaps.is_empty() { (breakdown::tensor_gaps(&view)) }
            @if !figures.inference.servers.is_empty() {
                (token_cost::section(&view))
                (servers::section(&view))
                (servers::setup_changes(&view))
            }
        }
        @if figures.has_more { (more_rows_link(&view)) }
        (notices(&figures.notes))
    }
}

fn more_rows_link(view: &EfficiencyView) -> Markup {
    let href = view.href(|query| {
        let shown = query.rows.unwrap_or(DEFAULT_ROWS).max(DEFAULT_ROWS);
        Some(Address { rows: Some(shown.saturating_mul(MORE_ROWS_FACTOR)), ..query.clone() })
    });
    match href {
        Some(href) => html! { a.button href=(href) { "Show longer lists" } },
        None => html! { p.muted { "The lists show their largest rows only." } },
    }
}

/// The page as a self-contained file. `period` describes its dates.
pub fn efficiency(figures: &Efficiency, period: String, filter: &Filter) -> Document {
    let subtitle = match describe_filter(filter) {
        Some(conditions) => format!("{period} · {conditions}"),
        None => period,
    };
    Document {
        title: "GPU efficiency".into(),
        subtitle,
        is_synthetic: figures.synthetic,
        body: efficiency_body(figures, None),
        // A truncated CSV would look complete.
        csv: (!figures.has_more).then(|| figures.to_csv()),
    }
}
