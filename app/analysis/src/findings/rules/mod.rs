//! The rules. Each is a pure function from a scene, or from one of its nodes, to signs.

pub mod blind;
pub mod drift;
mod infrastructure;
mod monopoly;
mod scheduling;
mod sharing;
pub mod ungranted;
mod unused;

use rayon::prelude::*;

use super::Sign;
use super::host::Host;
use super::scene::Scene;

/// What a trace shows counts even if its node has gone since.
const OF_TRACES: [fn(&Host) -> Vec<Sign>; 4] =
    [ungranted::ungranted_use, sharing::crowded_devices, sharing::leftover_memory, monopoly::monopolies];

const OF_STANDING_NODES: [fn(&Host) -> Option<Sign>; 7] = [
    sharing::sharing_changed,
    drift::capacity_mismatch,
    drift::inventory_mismatch,
    drift::capacity_flaps,
    drift::unhealthy_devices,
    drift::mig_config,
    blind::unattributed,
];

const OF_THE_FLEET: [fn(&Scene) -> Vec<Sign>; 12] = [
    sharing::wide_reach,
    unused::idle_holds,
    unused::never_started,
    unused::overruns,
    monopoly::use_leaps,
    monopoly::slowdowns,
    drift::stale_grants,
    scheduling::waits,
    blind::silent_watches,
    blind::missing_collectors,
    blind::unpriced,
    blind::unowned,
];

pub(super) fn signs(scene: &Scene) -> Vec<Sign> {
    let of_host = |host: &Host| {
        let standing = OF_STANDING_NODES.iter().filter(|_| host.is_standing()).filter_map(|rule| rule(host));
        OF_TRACES.iter().flat_map(|rule| rule(host)).chain(standing).collect::<Vec<_>>()
    };
    scene
        .hosts
        .par_iter()
        .flat_map_iter(of_host)
        .chain(OF_THE_FLEET.par_iter().flat_map_iter(|rule| rule(scene)))
        .collect()
}
