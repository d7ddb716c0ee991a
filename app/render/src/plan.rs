//! A plan beside today, and the layouts that it asks for.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{Document, notices, scrollable_table};
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{ComparedFigure, PlanNode, Scenario};

const LAYOUTS_MAX: usize = 200;

fn compared(title: &str, rows: &[ComparedFigure], has_today: bool) -> Markup {
    let content = html! {
        thead { tr {
            th scope="col" { (title) }
            @if has_today { th.number scope="col" { "Today" } }
            th.number scope="col" { "Plan" }
            @if has_today { th.number scope="col" { "Change" } }
        } }
        tbody { @for row in rows { tr {
            th scope="row" { span.name { (row.title) } }
            @if has_today { td.number { (row.before) } }
            td.number.cost { (row.after) }
            @if has_today { td.number { (row.change) } }
        } } }
    };
    html! { section.card.breakdown aria-label=(title) { (scrollable_table(title, &content)) } }
}

/// "6 × whole; 2 × (3g.40gb + 3g.40gb)".
fn layout(node: &PlanNode) -> String {
    let mut cards: BTreeMap<String, usize> = BTreeMap::new();
    for card in &node.gpus {
        let profiles: Vec<&str> = card.iter().map(|device| device.profile.as_str()).collect();
        let name = if let [only] = profiles[..] {
            only.into()
        } else if profiles.is_empty() {
            "uncut".into()
        } else {
            format!("({})", profiles.join(" + "))
        };
        *cards.entry(name).or_default() += 1;
    }
    let cut = || {
        cards.iter().map(|(name, count)| format!("{count} × {name}")).collect::<Vec<_>>().join("; ")
    };
    node.sharing.as_ref().map_or_else(cut, ToString::to_string)
}

pub fn plan(scenario: &Scenario) -> Document {
    let comparison = scenario.comparison();
    let (misfits, misfit_count) = scenario.unplaced_workloads(None);
    let has_today = !scenario.today.nodes.is_empty();
    let mut layouts: BTreeMap<(usize, String), usize> = BTreeMap::new();
    for node in scenario.plan.nodes.iter() {
        *layouts.entry((node.type_index, layout(node))).or_default() += 1;
    }
    let nodes = html! {
        thead { tr { th scope="col" { "Node type" } th scope="col" { "Each node's cards" } th.number scope="col" { "Nodes" } } }
        tbody {
            @for ((kind, cards), &count) in layouts.iter().take(LAYOUTS_MAX) {
                tr { th scope="row" { span.name { (scenario.plan.types[*kind].name) } } td { (cards) } td.number { (thousands(count as u128)) } }
            }
            @if layouts.len() > LAYOUTS_MAX { tr { th.ours scope="row" colspan="3" { (counted(layouts.len() - LAYOUTS_MAX, "further layout")) } } }
        }
    };
    let misfits: Vec<String> = misfits
        .iter()
        .map(|each| format!("{}, {}: {}.", each.workload, each.missing, each.reason))
        .collect();
    let body = html! {
        section.card.statement aria-label="Outcome" data-figures=(scenario.totals_json()) {
            div {
                h2 { "The plan" }
                p.figure { strong { (comparison.cost.after) } small { " a month" } }
                @if has_today { p.muted { "Today it is " (comparison.cost.before) } }
            }
            div {
                h2 { "Fit" }
                p.figure { strong.warning[misfit_count > 0] { @if misfit_count == 0 { "Everything fits" } @else { (counted(misfit_count, "workload")) " left out" } } }
                @if has_today { p.muted { (counted(scenario.restarts(), "pod")) " would restart" } }
            }
        }
        (notices(misfits.iter().chain(&comparison.remarks)))
        (compared("Capacity", &comparison.capacity, has_today))
        (compared("Charges a month", &comparison.charges, has_today))
        section.card.breakdown aria-label="Layouts" { (scrollable_table("Layouts", &nodes)) }
    };
    Document {
        title: "GPU plan".into(),
        subtitle: scenario.remarks.join(" "),
        is_synthetic: scenario.synthetic,
        body,
        csv: None,
    }
}
