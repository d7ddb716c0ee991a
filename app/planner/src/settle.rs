//! Puts workloads on a fleet's devices. Replicas stay where they are for as long as they fit there.

use std::cmp::Reverse;
use std::sync::Arc;

use super::fit::DeviceSize;
use super::room::{Rooms, Seat};
use super::scenario::{
    AllowedMoves, PlanDevice, PlanFleet, PlanNode, PlanNodeType, PlanWorkload, SHARED_PROFILE,
};

/// The workload and the seat of each replica on a node.
pub fn replicas(
    index: usize,
    node: &PlanNode,
    kind: &PlanNodeType,
    workloads: &[PlanWorkload],
) -> Vec<(usize, Seat)> {
    seats(index, node, kind, |workload| workloads[workload].whole_gpus)
}

/// The CPU and RAM that a node's replicas take.
pub fn host_load(node: &PlanNode, kind: &PlanNodeType, workloads: &[PlanWorkload]) -> [u64; 2] {
    let pods = replicas(0, node, kind, workloads).into_iter().map(|(own, _)| &workloads[own]);
    pods.fold([0, 0], |[cpu, ram], own| [cpu + own.cpu_milli, ram + own.ram_mib])
}

/// `cards` says how many whole cards make one replica of a workload.
pub fn seats(
    index: usize,
    node: &PlanNode,
    kind: &PlanNodeType,
    cards: impl Fn(usize) -> u32,
) -> Vec<(usize, Seat)> {
    let mut replicas = Vec::new();
    let mut whole_cards = Vec::new();
    for (card, device) in node
        .gpus
        .iter()
        .enumerate()
        .flat_map(|(card, devices)| devices.iter().map(move |device| (card, device)))
    {
        let Some((workload, size)) = device.workload.zip(kind.geometry.size(device)) else {
            continue;
        };
        if cards(workload) > 1 && size == DeviceSize::WHOLE {
            whole_cards.push(workload);
            let held = whole_cards.iter().filter(|&&other| other == workload).count() as u32;
            if !held.is_multiple_of(cards(workload)) {
                continue;
            }
        }
        replicas.push((workload, Seat { node: index, size, card, part: device.fraction }));
    }
    replicas
}

struct Seating {
    by_node: Vec<Vec<(usize, Seat)>>,
    left: Vec<u64>,
}

/// Returns the demand of each workload that found no place.
pub fn settle(fleet: &mut PlanFleet, workloads: &[PlanWorkload], allow: AllowedMoves) -> Vec<u64> {
    settle_among(fleet, workloads, allow, true)
}

/// As [`settle`], but pinned nodes keep exactly the pods that they have.
pub fn settle_unpinned(
    fleet: &mut PlanFleet,
    workloads: &[PlanWorkload],
    allow: AllowedMoves,
) -> Vec<u64> {
    settle_among(fleet, workloads, allow, false)
}

fn settle_among(
    fleet: &mut PlanFleet,
    workloads: &[PlanWorkload],
    allow: AllowedMoves,
    fills_pinned: bool,
) -> Vec<u64> {
    let mut seating = seat(fleet, workloads, allow, fills_pinned, |_| true);
    let waiting = |seating: &Seating| -> u64 {
        seating
            .left
            .iter()
            .zip(workloads)
            .map(|(&left, workload)| if workload.rate.is_some() { left.min(1) } else { left })
            .sum()
    };
    // A small replica may sit where only a large one can, so seating everyone anew may fit more.
    if waiting(&seating) > 0 {
        let anew =
            seat(fleet, workloads, allow, fills_pinned, |node| node.is_pinned || node.is_cordoned);
        if waiting(&anew) < waiting(&seating) {
            seating = anew;
        }
    }
    for (index, (node, seats)) in fleet.nodes.iter_mut().zip(&seating.by_node).enumerate() {
        let kind = &fleet.types[node.type_index];
        let held: usize = seats
            .iter()
            .map(|&(workload, _)| workloads[workload].devices_per_replica() as usize)
            .sum();
        if held != node.devices().filter(|device| device.workload.is_some()).count()
            || *seats != replicas(index, node, kind, workloads)
        {
            occupy(Arc::make_mut(node), kind, seats, workloads);
        }
    }
    seating.left
}

fn seat(
    fleet: &PlanFleet,
    workloads: &[PlanWorkload],
    allow: AllowedMoves,
    fills_pinned: bool,
    stays: fn(&PlanNode) -> bool,
) -> Seating {
    let mut rooms = Rooms::new(fleet);
    rooms.close(|node| node.is_cordoned || (node.is_pinned && !fills_pinned));
    let mut left: Vec<u64> = workloads.iter().map(PlanWorkload::demand).collect();
    let mut by_node = vec![Vec::new(); fleet.nodes.len()];
    // Where there are now fewer replicas, those on pinned nodes are the ones that stay.
    let nodes = |is_pinned| {
        fleet
            .nodes
            .iter()
            .enumerate()
            .filter(move |(_, node)| node.is_pinned == is_pinned && stays(node))
    };
    for (index, node) in nodes(true).chain(nodes(false)) {
        let kind = &fleet.types[node.type_index];
        by_node[index] = replicas(index, node, kind, workloads);
        by_node[index].retain(|&(number, seat)| {
            let workload = &workloads[number];
            let has_part =
                seat.size != DeviceSize::SHARED || seat.part >= kind.fraction_needed(workload);
            let serves = kind
                .demand_served(workload, seat.size)
                .filter(|_| left[number] > 0 && has_part && kind.admits(workload, allow));
            serves
                .filter(|_| rooms.take(workload, seat))
                .map(|serves| left[number] = left[number].saturating_sub(serves))
                .is_some()
        });
    }

    let mut pending: Vec<usize> = (0..workloads.len()).filter(|&number| left[number] > 0).collect();
    pending.sort_by_cached_key(|&number| {
        let PlanWorkload { whole_gpus, avoids_mig, gpu_mib, compute, cpu_milli, .. } =
            workloads[number];
        Reverse((whole_gpus, avoids_mig, (gpu_mib * 12).max(compute), cpu_milli))
    });
    for number in pending {
        let workload = &workloads[number];
        let choices = rooms.choices(&workloads[number], allow);
        while left[number] > 0
            && let Some(seat) = rooms.seat(workload, &choices)
        {
            let serves =
                fleet.types[fleet.nodes[seat.node].type_index].demand_served(workload, seat.size);
            left[number] = left[number].saturating_sub(serves.unwrap_or(0));
            by_node[seat.node].push((number, seat));
        }
    }
    Seating { by_node, left }
}

/// Writes seats into a node's devices.
pub fn occupy(
    node: &mut PlanNode,
    kind: &PlanNodeType,
    seats: &[(usize, Seat)],
    workloads: &[PlanWorkload],
) {
    if node.sharing.is_some() {
        node.gpus.iter_mut().for_each(Vec::clear);
        for &(workload, Seat { card, part, .. }) in seats {
            node.gpus[card].push(PlanDevice {
                profile: SHARED_PROFILE.into(),
                start: 0,
                fraction: part,
                workload: Some(workload),
            });
        }
        return;
    }
    let devices_of = |&(workload, seat): &(usize, Seat)| {
        std::iter::repeat_n(
            (workload, seat.size),
            workloads[workload].devices_per_replica() as usize,
        )
    };
    let mut wanted: Vec<(usize, DeviceSize)> = seats.iter().flat_map(devices_of).collect();
    // First those who have their device already, so that an edit moves nothing else.
    for may_move in [false, true] {
        for device in
            node.gpus.iter_mut().flatten().filter(|device| may_move == device.workload.is_none())
        {
            let own = kind.geometry.size(device);
            let place = wanted.iter().position(|&(workload, size)| {
                Some(size) == own && (may_move || Some(workload) == device.workload)
            });
            device.workload = place.map(|place| wanted.remove(place).0);
        }
    }
}
