//! The rules. Each is a pure function from a scene, or from one of its nodes, to signs.

pub mod coverage_gaps;
pub mod drift;
mod infrastructure;
mod monopoly;
mod scheduling;
mod sharing;
pub mod unallocated_use;
mod unused_allocation;

use rayon::prelude::*;

use super::Detection;
use super::node_context::NodeContext;
use super::rule_context::RuleContext;

/// What a trace shows counts even if its node has gone since.
const OF_TRACES: [fn(&NodeContext) -> Vec<Detection>; 4] = [
    unallocated_use::ungranted_use,
    sharing::crowded_devices,
    sharing::leftover_memory,
    monopoly::monopolies,
];

const OF_STANDING_NODES: [fn(&NodeContext) -> Option<Detection>; 7] = [
    sharing::sharing_changed,
    drift::capacity_mismatch,
    drift::inventory_mismatch,
    drift::capacity_flaps,
    drift::unhealthy_devices,
    drift::mig_config,
    coverage_gaps::unattributed,
];

const OF_THE_FLEET: [fn(&RuleContext) -> Vec<Detection>; 12] = [
    sharing::wide_reach,
    unused_allocation::idle_holds,
    unused_allocation::never_started,
    unused_allocation::overruns,
    monopoly::use_leaps,
    monopoly::slowdowns,
    drift::stale_grants,
    scheduling::waits,
    coverage_gaps::silent_watches,
    coverage_gaps::missing_collectors,
    coverage_gaps::unpriced,
    coverage_gaps::unowned,
];

pub(super) fn signs(scene: &RuleContext) -> Vec<Detection> {
    let of_host = |host: &NodeContext| {
        let standing =
            OF_STANDING_NODES.iter().filter(|_| host.is_standing()).filter_map(|rule| rule(host));
        OF_TRACES.iter().flat_map(|rule| rule(host)).chain(standing).collect::<Vec<_>>()
    };
    scene
        .hosts
        .par_iter()
        .flat_map_iter(of_host)
        .chain(OF_THE_FLEET.par_iter().flat_map_iter(|rule| rule(scene)))
        .collect()
}
