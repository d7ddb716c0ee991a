//! A plan in the solver's terms, and its conversion to nodes with MIG layouts.

use super::problem::{DeviceChoice, Load, Problem};
use crate::capacity::ReplicaSlot;
use crate::fit::DeviceSize;
use crate::geometry::{MigLayout, ProfileCounts};
use crate::placement::{PlacedReplica, assign_devices};
use crate::scenario::{MigStrategy, PlanDevice, PlanNode, PlanWorkload};

/// One replica of a demand.
#[derive(Clone, Copy)]
pub struct Replica {
    pub demand: usize,
    /// Any device that serves this much will do.
    pub serves: u64,
    pub choice: Option<DeviceChoice>,
}

/// One node, and the replicas on it.
#[derive(Clone)]
pub struct PackedNode {
    pub group: usize,
    pub used: Load,
    pub replicas: Vec<usize>,
}

/// Replicas on individual nodes.
pub struct Packing {
    pub replicas: Vec<Replica>,
    pub nodes: Vec<PackedNode>,
    /// In millionths an hour.
    pub cost: u64,
    /// The number of replicas without a node.
    pub unplaced: u64,
    /// The steps of work that it took.
    pub effort: u64,
}

impl PackedNode {
    pub fn empty(group: usize) -> PackedNode {
        PackedNode { group, used: Load::default(), replicas: Vec::new() }
    }
}

impl Packing {
    pub fn score(&self, problem: &Problem) -> u128 {
        problem.score(self.cost, self.unplaced)
    }

    /// Its nodes with their layouts, as yet without names.
    pub fn to_plan_nodes(&self, problem: &Problem, workloads: &[PlanWorkload]) -> Vec<PlanNode> {
        self.nodes.iter().map(|node| self.to_plan_node(node, problem, workloads)).collect()
    }

    fn to_plan_node(
        &self,
        packed: &PackedNode,
        problem: &Problem,
        workloads: &[PlanWorkload],
    ) -> PlanNode {
        let group = &problem.groups[packed.group];
        let offer = &problem.offers[group.offer];
        let geometry = offer.node_type.geometry;
        // MIG is turned on only where it is needed.
        let only_size = if self.fits_on_whole_gpus(packed, problem, workloads) {
            Some(DeviceSize::WHOLE)
        } else {
            group.only_size
        };

        let mut instances = ProfileCounts::default();
        let mut placed = Vec::new();
        for &index in &packed.replicas {
            let replica = &self.replicas[index];
            let Some(choice) = replica.choice else { continue };
            let size = only_size.unwrap_or(choice.size);
            if size.is_mig() {
                instances[size.0] += 1;
            }
            let workload = problem.demands[replica.demand].workload;
            placed.push(PlacedReplica { workload, slot: ReplicaSlot::new(0, size) });
        }

        let mut node =
            PlanNode::unpartitioned(Default::default(), offer.type_index, offer.node_type.gpus);
        let layouts: Vec<MigLayout> = match only_size {
            Some(DeviceSize::WHOLE) => Vec::new(),
            Some(size) => vec![geometry.uniform_layout(size.0); node.gpus.len()],
            None => geometry.lay_out(instances).iter().map(|full| full.layout.clone()).collect(),
        };
        if !layouts.is_empty() {
            let is_single = group.only_size.is_some();
            node.strategy = if is_single { MigStrategy::Single } else { MigStrategy::Mixed };
        }
        for (gpu, layout) in node.gpus.iter_mut().rev().zip(layouts) {
            *gpu = PlanDevice::instances(geometry, layout);
        }
        assign_devices(&mut node, &offer.node_type, &placed, workloads);
        node
    }

    fn fits_on_whole_gpus(
        &self,
        packed: &PackedNode,
        problem: &Problem,
        workloads: &[PlanWorkload],
    ) -> bool {
        let node_type = &problem.offer_of(packed.group).node_type;
        let mut gpus = 0;
        for &index in &packed.replicas {
            let replica = &self.replicas[index];
            let demand = &problem.demands[replica.demand];
            let served = node_type.demand_served(&workloads[demand.workload], DeviceSize::WHOLE);
            if served.is_none_or(|served| served < replica.serves) {
                return false;
            }
            gpus += demand.devices_per_replica;
        }
        gpus <= u64::from(node_type.gpus)
    }
}
