//! Places replicas on a fleet's devices. A replica stays where it is for as long as it fits there.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::allocation::SHARED_PROFILE;
use crate::capacity::{FreeCapacity, ReplicaSlot};
use crate::fit::{DeviceSize, HostResources};
use crate::scenario::{AllowedMoves, PlanDevice, PlanFleet, PlanNode, PlanNodeType, PlanWorkload};

/// One replica of a workload, and where it runs.
#[derive(Clone, Copy, PartialEq)]
pub struct PlacedReplica {
    pub workload: usize,
    pub slot: ReplicaSlot,
}

/// The replicas on a node. `node_index` only goes into their slots.
pub fn placed_replicas(
    node_index: usize,
    node: &PlanNode,
    node_type: &PlanNodeType,
    workloads: &[PlanWorkload],
) -> Vec<PlacedReplica> {
    replicas_of_size(node_index, node, node_type, |workload| workloads[workload].whole_gpus)
}

/// As [`placed_replicas`], where `gpus_per_replica` says how many whole GPUs make one replica.
pub fn replicas_of_size(
    node_index: usize,
    node: &PlanNode,
    node_type: &PlanNodeType,
    gpus_per_replica: impl Fn(usize) -> u32,
) -> Vec<PlacedReplica> {
    let mut replicas = Vec::new();
    let mut multi_gpu_workloads = Vec::new();
    for (gpu, devices) in node.gpus.iter().enumerate() {
        for device in devices {
            let Some(workload) = device.workload else { continue };
            let Some(size) = node_type.geometry.size(device) else { continue };
            // A replica of several GPUs is listed at its last one.
            if gpus_per_replica(workload) > 1 && size == DeviceSize::WHOLE {
                multi_gpu_workloads.push(workload);
                let gpus = multi_gpu_workloads.iter().filter(|&&other| other == workload).count();
                if !(gpus as u32).is_multiple_of(gpus_per_replica(workload)) {
                    continue;
                }
            }
            let slot = ReplicaSlot { node: node_index, size, gpu, fraction: device.fraction };
            replicas.push(PlacedReplica { workload, slot });
        }
    }
    replicas
}

/// The CPU and RAM that a node's replicas request.
pub fn host_requests(
    node: &PlanNode,
    node_type: &PlanNodeType,
    workloads: &[PlanWorkload],
) -> HostResources {
    let mut requests = HostResources::default();
    for replica in placed_replicas(0, node, node_type, workloads) {
        requests.add_replicas(&workloads[replica.workload], 1);
    }
    requests
}

/// The replicas that some unserved demand stands for. A rate that is not met counts as one.
pub fn count_unplaced(workloads: &[PlanWorkload], unserved: &[u64]) -> u64 {
    workloads
        .iter()
        .zip(unserved)
        .map(|(workload, &amount)| if workload.rate.is_some() { amount.min(1) } else { amount })
        .sum()
}

/// Allocates the fleet's devices to the workloads.
pub fn place_replicas(fleet: &mut PlanFleet, workloads: &[PlanWorkload], moves: AllowedMoves) {
    Placer { workloads, moves, fills_pinned_nodes: true }.place(fleet);
}

/// As [`place_replicas`], but pinned nodes take no further replicas. Returns each workload's
/// unserved demand.
pub fn place_on_unpinned_nodes(
    fleet: &mut PlanFleet,
    workloads: &[PlanWorkload],
    moves: AllowedMoves,
) -> Vec<u64> {
    Placer { workloads, moves, fills_pinned_nodes: false }.place(fleet)
}

struct Placer<'a> {
    workloads: &'a [PlanWorkload],
    moves: AllowedMoves,
    fills_pinned_nodes: bool,
}

/// One attempt at placing every replica.
struct Placement {
    by_node: Vec<Vec<PlacedReplica>>,
    /// By workload.
    unserved: Vec<u64>,
}

impl Placer<'_> {
    fn place(&self, fleet: &mut PlanFleet) -> Vec<u64> {
        let mut placement = self.attempt(fleet, |_| true);
        let unplaced = count_unplaced(self.workloads, &placement.unserved);
        // A small replica may be where only a large one fits, so starting afresh may place more.
        if unplaced > 0 {
            let afresh = self.attempt(fleet, |node| node.is_pinned || node.is_cordoned);
            if count_unplaced(self.workloads, &afresh.unserved) < unplaced {
                placement = afresh;
            }
        }
        for (index, (node, replicas)) in fleet.nodes.iter_mut().zip(&placement.by_node).enumerate()
        {
            let node_type = &fleet.types[node.type_index];
            let devices: u32 = replicas
                .iter()
                .map(|replica| self.workloads[replica.workload].devices_per_replica())
                .sum();
            // An unchanged node is not copied, so the undo history goes on sharing it.
            let is_unchanged = devices as usize == node.device_workloads().count()
                && *replicas == placed_replicas(index, node, node_type, self.workloads);
            if !is_unchanged {
                assign_devices(Arc::make_mut(node), node_type, replicas, self.workloads);
            }
        }
        placement.unserved
    }

    /// Leaves the replicas that still fit on the nodes that keep theirs, and schedules the rest.
    fn attempt(&self, fleet: &PlanFleet, keeps_replicas: fn(&PlanNode) -> bool) -> Placement {
        let mut free = FreeCapacity::new(fleet);
        free.cordon(|node| node.is_cordoned || (node.is_pinned && !self.fills_pinned_nodes));
        let mut placement = Placement {
            by_node: vec![Vec::new(); fleet.nodes.len()],
            unserved: self.workloads.iter().map(PlanWorkload::demand).collect(),
        };
        // Where there are now fewer replicas, those on pinned nodes are the ones that stay.
        for is_pinned in [true, false] {
            for (index, node) in fleet.nodes.iter().enumerate() {
                if node.is_pinned == is_pinned && keeps_replicas(node) {
                    let node_type = fleet.type_of(node);
                    let mut replicas = placed_replicas(index, node, node_type, self.workloads);
                    replicas.retain(|&replica| {
                        self.try_keeping(replica, node_type, &mut free, &mut placement.unserved)
                    });
                    placement.by_node[index] = replicas;
                }
            }
        }
        self.schedule_unserved(fleet, &mut free, &mut placement);
        placement
    }

    /// Reserves a replica's present slot if it is still wanted and still fits.
    fn try_keeping(
        &self,
        replica: PlacedReplica,
        node_type: &PlanNodeType,
        free: &mut FreeCapacity,
        unserved: &mut [u64],
    ) -> bool {
        let workload = &self.workloads[replica.workload];
        let slot = replica.slot;
        let unserved = &mut unserved[replica.workload];
        let Some(served) = node_type.demand_served(workload, slot.size) else { return false };
        let is_kept = *unserved > 0
            && (slot.size != DeviceSize::SHARED
                || slot.fraction >= node_type.fraction_needed(workload))
            && node_type.admits(workload, self.moves)
            && free.reserve(workload, slot);
        if is_kept {
            *unserved = unserved.saturating_sub(served);
        }
        is_kept
    }

    /// The workloads that are hardest to place go first.
    fn schedule_unserved(
        &self,
        fleet: &PlanFleet,
        free: &mut FreeCapacity,
        placement: &mut Placement,
    ) {
        let Placement { by_node, unserved } = placement;
        let mut pending: Vec<usize> =
            (0..unserved.len()).filter(|&index| unserved[index] > 0).collect();
        pending.sort_by_cached_key(|&index| {
            let workload = &self.workloads[index];
            // A MiB is about 12 millionths of an 80 GiB GPU.
            let size = (workload.gpu_mib * 12).max(workload.compute);
            Reverse((workload.whole_gpus, workload.avoids_mig, size, workload.cpu_milli))
        });
        for index in pending {
            let workload = &self.workloads[index];
            let classes = free.device_classes(workload, self.moves);
            while unserved[index] > 0
                && let Some(slot) = free.schedule(workload, &classes)
            {
                let node_type = fleet.type_of(&fleet.nodes[slot.node]);
                let served = node_type.demand_served(workload, slot.size).unwrap_or(0);
                unserved[index] = unserved[index].saturating_sub(served);
                by_node[slot.node].push(PlacedReplica { workload: index, slot });
            }
        }
    }
}

/// Allocates a node's devices to exactly these replicas.
pub fn assign_devices(
    node: &mut PlanNode,
    node_type: &PlanNodeType,
    replicas: &[PlacedReplica],
    workloads: &[PlanWorkload],
) {
    if node.sharing.is_some() {
        assign_fractions(node, replicas);
        return;
    }
    // An entry for each device that is still wanted.
    let mut wanted: Vec<&PlacedReplica> = Vec::new();
    for replica in replicas {
        let devices = workloads[replica.workload].devices_per_replica();
        wanted.extend(std::iter::repeat_n(replica, devices as usize));
    }
    // Replicas first keep the devices that they have, so that an edit moves nothing else.
    for is_keeping in [true, false] {
        for device in node.gpus.iter_mut().flatten() {
            if device.workload.is_some() != is_keeping {
                continue;
            }
            let size = node_type.geometry.size(device);
            let found = wanted.iter().position(|replica| {
                size == Some(replica.slot.size)
                    && device.workload.is_none_or(|workload| workload == replica.workload)
            });
            device.workload = found.map(|index| wanted.remove(index).workload);
        }
    }
}

/// On a node that shares in software, each replica's fraction is a device of its own.
fn assign_fractions(node: &mut PlanNode, replicas: &[PlacedReplica]) {
    for gpu in &mut node.gpus {
        gpu.clear();
    }
    for &PlacedReplica { workload, slot } in replicas {
        node.gpus[slot.gpu].push(PlanDevice {
            profile: SHARED_PROFILE.into(),
            start: 0,
            fraction: slot.fraction,
            workload: Some(workload),
        });
    }
}
