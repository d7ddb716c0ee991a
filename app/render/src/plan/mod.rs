//! A plan, as blocks for the Plan page and as a document.

mod layouts;
mod replay;
mod summary;

use maud::{Markup, html};
use slicebook_planner::Scenario;

pub use replay::{replay_totals, replay_waits, scaling_outcome};
pub use summary::{cost_beside_today, fit_verdict, side_by_side, summary, unplaced_list};

use crate::blocks::details;
use crate::document::Document;

/// The plan as a file.
pub fn plan(scenario: &Scenario) -> Document {
    let body = html! {
        // The Plan page reads this to compare another plan with a shared one.
        div hidden data-figures=(scenario.totals_json()) {}
        (summary(scenario))
        (layouts::layouts(scenario))
        (assumptions(scenario))
    };
    Document {
        title: "GPU plan".into(),
        subtitle: scenario.remarks.first().cloned().unwrap_or_default(),
        is_synthetic: scenario.synthetic,
        body,
        csv: None,
    }
}

/// The scenario's remarks, folded. The first says where it is from, and stands under the title.
pub fn assumptions(scenario: &Scenario) -> Markup {
    if scenario.remarks.len() < 2 {
        return html! {};
    }
    let list = html! { ul { @for remark in &scenario.remarks[1..] { li { (remark) } } } };
    details("What this plan assumes and leaves out", &list)
}
