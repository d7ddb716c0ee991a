//! Builds a scenario's fleet of today: turns pools into node types, pins the nodes that cannot be
//! replanned, and puts the running pods on their nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use super::constraints::{ConstraintIndex, NodeRestrictions};
use super::plannable_node::PlannableNode;
use super::workloads::{CollectedWorkloads, ObservedReplica, WorkloadCollector};
use crate::capacity::FreeCapacity;
use crate::fit::HostResources;
use crate::placement::{PlacedReplica, assign_devices, host_requests, place_replicas};
use crate::scenario::{
    AllowedMoves, Billing, NonGpuPods, PlanFleet, PlanNode, PlanNodeType, PlanWorkload,
};

/// A pool in which so many nodes both came and went is taken to be autoscaled.
const AUTOSCALED_FROM_NODES: usize = 3;
/// A node is crowded once pods without GPUs take more than one in so many of its CPUs or GiB.
const CROWDED_FROM_ONE_IN: u64 = 8;

/// A real node, and the time at which the fleet shows it.
struct SourceNode<'a> {
    node: PlannableNode<'a>,
    time: Timestamp,
}

/// Collects today's fleet pool by pool.
pub struct FleetBuilder<'a> {
    constraints: &'a ConstraintIndex<'a>,
    window: Span,
    fleet: PlanFleet,
    /// One for each of the fleet's nodes.
    sources: Vec<SourceNode<'a>>,
}

impl<'a> FleetBuilder<'a> {
    pub fn new(constraints: &'a ConstraintIndex<'a>, window: Span) -> Self {
        FleetBuilder { constraints, window, fleet: PlanFleet::default(), sources: Vec::new() }
    }

    /// Adds the nodes of one home, whose demand was taken at these moments.
    pub fn add_pools(&mut self, nodes: &mut [PlannableNode<'a>], demand_moments: &[Timestamp]) {
        nodes.sort_by_key(pool_key);
        for pool in nodes.chunk_by(|a, b| pool_key(a) == pool_key(b)) {
            self.add_pool(pool, demand_moments);
        }
    }

    fn add_pool(&mut self, pool: &[PlannableNode<'a>], demand_moments: &[Timestamp]) {
        let short_lived_nodes = pool.iter().filter(|node| came_and_went(node, self.window)).count();
        let is_autoscaled = short_lived_nodes >= AUTOSCALED_FROM_NODES;
        let nodes_at = |time| pool.iter().filter(move |node| node.period.span.contains(time));
        let mut time = pool[0].last_observed;
        if is_autoscaled {
            // An autoscaled pool is as large as it had to be.
            let candidates = demand_moments.iter().copied().chain([time]);
            time = candidates.max_by_key(|&time| nodes_at(time).count()).unwrap_or(time);
        }
        for &source in nodes_at(time) {
            let mut node_type = source.to_node_type(time, is_autoscaled);
            let mut node = source.to_plan_node(time);
            apply_restrictions(
                self.constraints.restrictions(&source, time),
                &mut node_type,
                &mut node,
            );
            node.type_index = find_or_add_type(&mut self.fleet.types, node_type);
            self.fleet.nodes.push(Arc::new(node));
            self.sources.push(SourceNode { node: source, time });
        }
    }

    /// The replicas that really ran on each of the fleet's nodes.
    pub fn replicas_by_node(
        &self,
        collector: &mut WorkloadCollector<'a>,
    ) -> Vec<Vec<ObservedReplica>> {
        self.sources.iter().map(|source| collector.replicas_at(&source.node, source.time)).collect()
    }

    /// The fleet with these replicas on their nodes, and any further demand wherever it fits.
    pub fn finish(
        self,
        replicas_by_node: Vec<Vec<ObservedReplica>>,
        collected: &CollectedWorkloads,
    ) -> PlanFleet {
        let mut fleet = self.fleet;
        let workloads = &collected.workloads;
        number_namesakes(&mut fleet.types);
        limit_to_todays_counts(&mut fleet);

        let mut free = FreeCapacity::new(&fleet);
        let mut placed_by_node = vec![Vec::new(); fleet.nodes.len()];
        for (node, replicas) in replicas_by_node.into_iter().enumerate() {
            for replica in replicas {
                let workload = collected.index_by_number[replica.workload_number];
                if let Some(slot) = free.schedule_on(&workloads[workload], node, replica.size) {
                    placed_by_node[node].push(PlacedReplica { workload, slot });
                }
            }
        }
        for (node, placed) in fleet.nodes.iter_mut().zip(placed_by_node) {
            let node_type = &fleet.types[node.type_index];
            assign_devices(Arc::make_mut(node), node_type, &placed, workloads);
        }
        place_replicas(&mut fleet, workloads, AllowedMoves::default());
        pin_full_nodes(&mut fleet, workloads);
        fleet
    }
}

/// Its pool, its instance type and its GPUs.
fn pool_key<'a>(node: &PlannableNode<'a>) -> (&'a Option<Text>, &'a Option<Text>, Share) {
    let machine = &node.period.machine;
    (&machine.pool, &machine.instance_type, node.period.supply.gpus)
}

fn came_and_went(node: &PlannableNode, window: Span) -> bool {
    let meta = &node.period.node.meta;
    meta.created > Some(window.start)
        && meta.removed_at().is_some()
        && node.period.span.end <= node.last_observed
}

fn apply_restrictions(
    restrictions: NodeRestrictions,
    node_type: &mut PlanNodeType,
    node: &mut PlanNode,
) {
    let capacity = node_type.host_capacity(NonGpuPods::default());
    let non_gpu_pods = restrictions.non_gpu_pods;
    let is_crowded = non_gpu_pods.cpu_milli > capacity.cpu_milli / CROWDED_FROM_ONE_IN
        || non_gpu_pods.ram_mib > capacity.ram_mib / CROWDED_FROM_ONE_IN;
    // A rented node can be swapped for a new one, but an owned one has to stay as it is.
    let is_owned = node_type.billing == Billing::Owned;
    node.is_irreplaceable = restrictions.has_immovable_pod
        || restrictions.has_nonconforming_pod
        || (is_owned && (restrictions.is_cordoned || is_crowded));
    node.is_pinned |= node.is_irreplaceable;
    node.is_cordoned = restrictions.is_cordoned || restrictions.has_nonconforming_pod;
    node.non_gpu_pods = non_gpu_pods;
    node_type.unmet_constraints = restrictions.unmet_constraints;
    // No more can be had of a type that meets a constraint only by its name, or only seems to.
    // `limit_to_todays_counts` then raises the limit to the nodes that there are.
    if restrictions.is_selected_by_name || restrictions.has_nonconforming_pod {
        node_type.max_nodes = Some(0);
    }
}

/// Nodes that differ only in what their DaemonSets leave are one type, with the least of that.
fn find_or_add_type(types: &mut Vec<PlanNodeType>, new: PlanNodeType) -> usize {
    let alike = types.iter().rposition(|known| {
        *known == PlanNodeType { cpu_milli: known.cpu_milli, ram_mib: known.ram_mib, ..new.clone() }
    });
    let Some(index) = alike else {
        types.push(new);
        return types.len() - 1;
    };
    let known = &mut types[index];
    known.cpu_milli = known.cpu_milli.min(new.cpu_milli);
    known.ram_mib = known.ram_mib.min(new.ram_mib);
    index
}

/// A pool that became several types is "pool", "pool #2" and so on.
fn number_namesakes(types: &mut [PlanNodeType]) {
    let mut counts: BTreeMap<(Option<Text>, Text), u32> = BTreeMap::new();
    for node_type in types {
        let count = counts.entry((node_type.cluster.clone(), node_type.name.clone())).or_default();
        *count += 1;
        if *count > 1 {
            node_type.name = format!("{} #{count}", node_type.name).into();
        }
    }
}

/// For the types that are owned, or have any limit.
fn limit_to_todays_counts(fleet: &mut PlanFleet) {
    let counts = fleet.node_counts(fleet.types.len());
    for (node_type, count) in fleet.types.iter_mut().zip(counts) {
        if node_type.billing == Billing::Owned || node_type.max_nodes.is_some() {
            node_type.max_nodes = Some(count);
        }
    }
}

/// The solver gives each node of an owned type only the CPU and RAM that the most crowded one has
/// left. A node whose pods use more than that today is pinned.
fn pin_full_nodes(fleet: &mut PlanFleet, workloads: &[PlanWorkload]) {
    let mut capacity_by_type = vec![HostResources::UNLIMITED; fleet.types.len()];
    for node in &fleet.nodes {
        let node_type = fleet.type_of(node);
        if !node.is_pinned && node_type.billing == Billing::Owned {
            let capacity = node_type.host_capacity(node.non_gpu_pods);
            let least = &mut capacity_by_type[node.type_index];
            least.cpu_milli = least.cpu_milli.min(capacity.cpu_milli);
            least.ram_mib = least.ram_mib.min(capacity.ram_mib);
        }
    }
    for node in &mut fleet.nodes {
        let requests = host_requests(node, &fleet.types[node.type_index], workloads);
        if !requests.fits_in(capacity_by_type[node.type_index]) {
            let node = Arc::make_mut(node);
            node.is_pinned = true;
            node.is_irreplaceable = true;
        }
    }
}
