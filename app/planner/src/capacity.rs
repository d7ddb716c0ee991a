//! Tracks what is free on each node, and schedules a replica on the smallest device that it fits.

use crate::fit::DeviceSize;
use crate::scenario::{AllowedMoves, Billing, MILLION, PlanFleet, PlanNode, PlanWorkload};

/// Where one replica runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaSlot {
    pub node: usize,
    pub size: DeviceSize,
    /// Which GPU, where it is a shared one.
    pub gpu: usize,
    /// The replica's millionths of a shared GPU.
    pub fraction: u64,
}

impl ReplicaSlot {
    /// Any device of this size on the node.
    pub fn new(node: usize, size: DeviceSize) -> ReplicaSlot {
        ReplicaSlot { node, size, gpu: 0, fraction: 0 }
    }
}

/// A size of device on one type of node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceClass {
    pub size: DeviceSize,
    pub type_index: usize,
}

/// What is free on one node.
struct FreeOnNode {
    cpu_milli: u64,
    ram_mib: u64,
    /// By size. A node that shares in software always has one of [`DeviceSize::SHARED`].
    devices: [u32; DeviceSize::COUNT],
    /// The millionths of each shared GPU.
    fractions: Vec<u64>,
}

/// Everything about a replica that decides whether a node has room for it.
#[derive(Clone, Copy, Default, PartialEq)]
struct ReplicaNeeds {
    cpu_milli: u64,
    ram_mib: u64,
    whole_gpus: u32,
    gpu_mib: u64,
    compute: u64,
}

impl ReplicaNeeds {
    fn of(workload: &PlanWorkload) -> ReplicaNeeds {
        let &PlanWorkload { cpu_milli, ram_mib, whole_gpus, gpu_mib, compute, .. } = workload;
        ReplicaNeeds { cpu_milli, ram_mib, whole_gpus, gpu_mib, compute }
    }
}

/// The nodes that have devices of one class, and where to resume looking among them.
#[derive(Clone, Default)]
struct NodeList {
    nodes: Vec<usize>,
    /// No node before this position has such a device free.
    first_with_device: usize,
    last_needs: ReplicaNeeds,
    /// No node before this position has room for `last_needs`.
    first_for_last_needs: usize,
}

/// The free capacity of a fleet.
pub struct FreeCapacity<'a> {
    fleet: &'a PlanFleet,
    by_node: Vec<FreeOnNode>,
    /// By type and size.
    node_lists: Vec<[NodeList; DeviceSize::COUNT]>,
}

impl<'a> FreeCapacity<'a> {
    /// Starts with every device free.
    pub fn new(fleet: &'a PlanFleet) -> Self {
        let mut node_lists = vec![<[NodeList; DeviceSize::COUNT]>::default(); fleet.types.len()];
        let mut by_node = Vec::with_capacity(fleet.nodes.len());
        for (index, node) in fleet.nodes.iter().enumerate() {
            let node_type = fleet.type_of(node);
            let host = node_type.host_capacity(node.non_gpu_pods);
            let mut free = FreeOnNode {
                cpu_milli: host.cpu_milli,
                ram_mib: host.ram_mib,
                devices: [0; DeviceSize::COUNT],
                fractions: Vec::new(),
            };
            if node.sharing.is_some() {
                free.devices[DeviceSize::SHARED.0] = 1;
                free.fractions = vec![MILLION; node.gpus.len()];
            } else {
                free.devices = node_type.geometry.device_counts(node);
            }
            for (list, count) in node_lists[node.type_index].iter_mut().zip(free.devices) {
                if count > 0 {
                    list.nodes.push(index);
                }
            }
            by_node.push(free);
        }
        FreeCapacity { fleet, by_node, node_lists }
    }

    /// From now on, [`Self::schedule`] passes over such nodes.
    pub fn cordon(&mut self, is_cordoned: impl Fn(&PlanNode) -> bool) {
        for list in self.node_lists.iter_mut().flatten() {
            list.nodes.retain(|&node| !is_cordoned(&self.fleet.nodes[node]));
        }
    }

    /// The fleet's classes of device that a workload fits, the smallest for what it serves first.
    /// Autoscaled nodes come last.
    pub fn device_classes(&self, workload: &PlanWorkload, moves: AllowedMoves) -> Vec<DeviceClass> {
        let mut ranked = Vec::new();
        for (type_index, node_type) in self.fleet.types.iter().enumerate() {
            if !node_type.admits(workload, moves) {
                continue;
            }
            for size in DeviceSize::all() {
                let is_shared = size == DeviceSize::SHARED;
                if self.node_lists[type_index][size.0].nodes.is_empty()
                    || (is_shared && !workload.is_on_shared_gpu())
                {
                    continue;
                }
                let Some(served) = node_type.demand_served(workload, size) else { continue };
                let fraction = if is_shared {
                    node_type.fraction_needed(workload)
                } else {
                    node_type.geometry.compute(size)
                };
                let is_autoscaled = node_type.billing == Billing::Autoscaled;
                let class = DeviceClass { size, type_index };
                ranked.push((is_autoscaled, fraction * MILLION / served, class));
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., class)| class).collect()
    }

    /// Takes exactly this slot for a replica. Returns whether there was room.
    pub fn reserve(&mut self, workload: &PlanWorkload, slot: ReplicaSlot) -> bool {
        let free = &mut self.by_node[slot.node];
        let has_device = match slot.size {
            DeviceSize::SHARED => free.fractions[slot.gpu] >= slot.fraction,
            size => free.devices[size.0] >= workload.devices_per_replica(),
        };
        if !has_device || free.cpu_milli < workload.cpu_milli || free.ram_mib < workload.ram_mib {
            return false;
        }
        free.cpu_milli -= workload.cpu_milli;
        free.ram_mib -= workload.ram_mib;
        match slot.size {
            DeviceSize::SHARED => free.fractions[slot.gpu] -= slot.fraction,
            size => free.devices[size.0] -= workload.devices_per_replica(),
        }
        true
    }

    pub fn release(&mut self, workload: &PlanWorkload, slot: ReplicaSlot) {
        let free = &mut self.by_node[slot.node];
        free.cpu_milli += workload.cpu_milli;
        free.ram_mib += workload.ram_mib;
        match slot.size {
            DeviceSize::SHARED => free.fractions[slot.gpu] += slot.fraction,
            size => free.devices[size.0] += workload.devices_per_replica(),
        }
        let lists = &mut self.node_lists[self.fleet.nodes[slot.node].type_index];
        let list = &mut lists[slot.size.0];
        let position = list.nodes.partition_point(|&node| node < slot.node);
        list.first_with_device = list.first_with_device.min(position);
        // The CPU and RAM may make room for any size.
        for list in lists {
            list.first_for_last_needs = 0;
        }
    }

    /// Takes a device of this size on this node. Of shared GPUs, it takes the fullest with room.
    pub fn schedule_on(
        &mut self,
        workload: &PlanWorkload,
        node: usize,
        size: DeviceSize,
    ) -> Option<ReplicaSlot> {
        let mut slot = ReplicaSlot::new(node, size);
        if size == DeviceSize::SHARED {
            slot.fraction = self.fleet.type_of(&self.fleet.nodes[node]).fraction_needed(workload);
            let fractions = &self.by_node[node].fractions;
            slot.gpu = (0..fractions.len())
                .filter(|&gpu| fractions[gpu] >= slot.fraction)
                .min_by_key(|&gpu| fractions[gpu])?;
        }
        self.reserve(workload, slot).then_some(slot)
    }

    /// Takes a device of the first of these classes that has room, on the first node that has it.
    pub fn schedule(
        &mut self,
        workload: &PlanWorkload,
        classes: &[DeviceClass],
    ) -> Option<ReplicaSlot> {
        classes.iter().find_map(|&class| self.schedule_in_class(workload, class))
    }

    fn schedule_in_class(
        &mut self,
        workload: &PlanWorkload,
        class: DeviceClass,
    ) -> Option<ReplicaSlot> {
        let DeviceClass { size, type_index } = class;
        let list = &mut self.node_lists[type_index][size.0];
        while let Some(&node) = list.nodes.get(list.first_with_device)
            && self.by_node[node].devices[size.0] == 0
        {
            list.first_with_device += 1;
        }
        let needs = ReplicaNeeds::of(workload);
        let mut position = list.first_with_device;
        if list.last_needs == needs {
            position = position.max(list.first_for_last_needs);
        }
        let mut slot = None;
        while let Some(&node) = self.node_lists[type_index][size.0].nodes.get(position) {
            slot = self.schedule_on(workload, node, size);
            if slot.is_some() {
                break;
            }
            position += 1;
        }
        let list = &mut self.node_lists[type_index][size.0];
        list.last_needs = needs;
        list.first_for_last_needs = position;
        slot
    }
}
