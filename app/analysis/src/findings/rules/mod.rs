//! The rules. Each is a pure function from the fleet, or from one node, to detections.

mod capacity;
pub mod coverage_gaps;
mod host_access;
mod idle_allocation;
mod infrastructure;
mod inventory;
mod leftover_memory;
mod mig_config;
mod monopoly;
mod overrun;
mod registration;
mod scheduling;
mod sharing;
mod slowdown;
mod stale_allocation;
pub mod unallocated_use;
mod usage_spike;

use rayon::prelude::*;

use super::node_context::NodeContext;
use super::rule_context::RuleContext;
use crate::tracker::Detection;

/// These read a node's trace. What that shows counts even if the node has gone since.
const TRACE_RULES: &[fn(&NodeContext) -> Vec<Detection>] = &[
    unallocated_use::unallocated_use,
    sharing::crowded_devices,
    leftover_memory::leftover_memory,
    monopoly::monopolies,
];

/// These judge the current state of a node that still exists.
const LIVE_NODE_RULES: &[fn(&NodeContext) -> Option<Detection>] = &[
    sharing::sharing_changed,
    capacity::capacity_mismatch,
    inventory::inventory_mismatch,
    capacity::capacity_flaps,
    capacity::unhealthy_devices,
    mig_config::mig_config,
    coverage_gaps::unattributed_use,
];

/// These need more than one node, or the rollups.
const FLEET_RULES: &[fn(&RuleContext) -> Vec<Detection>] = &[
    host_access::host_access,
    idle_allocation::idle_allocations,
    idle_allocation::stalled_pods,
    overrun::overruns,
    usage_spike::usage_spikes,
    slowdown::slowdowns,
    stale_allocation::stale_allocations,
    scheduling::needless_waits,
    coverage_gaps::silent_clusters,
    coverage_gaps::missing_collectors,
    coverage_gaps::unpriced_nodes,
    coverage_gaps::unowned_pods,
];

pub(super) fn run_all(context: &RuleContext) -> Vec<Detection> {
    let node_detections = context.nodes.par_iter().flat_map_iter(run_node_rules);
    let fleet_detections = FLEET_RULES.par_iter().flat_map_iter(|rule| rule(context));
    node_detections.chain(fleet_detections).collect()
}

fn run_node_rules(node: &NodeContext) -> Vec<Detection> {
    let mut detections = Vec::new();
    for rule in TRACE_RULES {
        detections.extend(rule(node));
    }
    if node.is_live() {
        for rule in LIVE_NODE_RULES {
            detections.extend(rule(node));
        }
    }
    detections
}
