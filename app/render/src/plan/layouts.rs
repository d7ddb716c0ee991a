//! A plan's nodes as a table: how many of each type have each MIG layout.

use std::collections::BTreeMap;

use maud::{Markup, html};
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{PlanDevice, PlanNode, Scenario};

use crate::blocks::scrollable_table;

const LAYOUTS_MAX: usize = 200;

pub(super) fn layouts(scenario: &Scenario) -> Markup {
    let mut node_counts: BTreeMap<(usize, String), u128> = BTreeMap::new();
    for node in &scenario.plan.nodes {
        *node_counts.entry((node.type_index, node_layout(node))).or_default() += 1;
    }
    let unlisted = node_counts.len().saturating_sub(LAYOUTS_MAX);
    let table = html! {
        thead {
            tr {
                th scope="col" { "Node type" }
                th scope="col" { "Each node's GPUs" }
                th.number scope="col" { "Nodes" }
            }
        }
        tbody {
            @for ((type_index, layout), &count) in node_counts.iter().take(LAYOUTS_MAX) {
                tr {
                    th scope="row" { span.name { (scenario.plan.types[*type_index].name) } }
                    td { (layout) }
                    td.number { (thousands(count)) }
                }
            }
            @if unlisted > 0 {
                tr { th.special scope="row" colspan="3" { (counted(unlisted, "further layout")) } }
            }
        }
    };
    html! { section.card.breakdown aria-label="Layouts" { (scrollable_table("Layouts", &table)) } }
}

/// Such as "6 × whole; 2 × (3g.40gb + 3g.40gb)".
fn node_layout(node: &PlanNode) -> String {
    if let Some(sharing) = node.sharing.as_deref() {
        return sharing.to_string();
    }
    let mut gpu_counts: BTreeMap<String, usize> = BTreeMap::new();
    for devices in &node.gpus {
        *gpu_counts.entry(gpu_layout(devices)).or_default() += 1;
    }
    let parts = gpu_counts.iter().map(|(layout, count)| format!("{count} × {layout}"));
    parts.collect::<Vec<_>>().join("; ")
}

fn gpu_layout(devices: &[PlanDevice]) -> String {
    let profiles: Vec<&str> = devices.iter().map(|device| device.profile.as_str()).collect();
    match profiles[..] {
        [] => "unpartitioned".into(),
        [only] => only.into(),
        _ => format!("({})", profiles.join(" + ")),
    }
}
