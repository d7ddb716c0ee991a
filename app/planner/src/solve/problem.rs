//! The solver's input: which nodes are on offer, and on which devices each workload can run.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::fit::DeviceSize;
use crate::scenario::{
    Billing, MILLION, MigStrategy, PlanFleet, PlanNodeType, PlanWorkload, Scenario,
};

/// An amount in each dimension of a node: CPU, RAM, and then the layout limits of its GPUs.
pub type Load = [u64; 8];
pub const CPU_DIMENSION: usize = 0;
pub const RAM_DIMENSION: usize = 1;
/// The number of dimensions that are not about GPUs.
pub const HOST_DIMENSIONS: usize = 2;
pub const FIRST_GPU_DIMENSION: usize = HOST_DIMENSIONS;
/// The capacity of a dimension that has no limit. Adding to it cannot overflow.
pub const UNLIMITED: u64 = u64::MAX / 4;
/// Keeps the penalty within 64 bits.
const THROUGHPUT_RATIO_MAX: u64 = 200;

/// Everything that the solver needs to know of one independent set of node types.
pub struct Problem {
    pub offers: Vec<Offer>,
    pub groups: Vec<NodeGroup>,
    /// In order of workload.
    pub demands: Vec<Demand>,
    /// The cost of an unplaced replica: more than any way of placing it could cost.
    pub penalty: u64,
}

/// A node type of which the solver may take more nodes.
pub struct Offer {
    pub type_index: usize,
    pub node_type: PlanNodeType,
    /// In millionths an hour. Where no type has a price, each GPU costs one.
    pub price: u64,
    /// Owned nodes, which cost nothing more to use.
    pub prepaid_nodes: u64,
    pub max_nodes: Option<u64>,
}

/// The nodes of one offer that may have the same sizes of device.
pub struct NodeGroup {
    pub offer: usize,
    /// `None` where each GPU may have any layout.
    pub only_size: Option<DeviceSize>,
    /// Of one node.
    pub capacity: Load,
    /// What one device of each size takes.
    device_loads: [Load; DeviceSize::COUNT],
}

/// What one workload still needs.
pub struct Demand {
    pub workload: usize,
    /// Replicas, or a rate.
    pub amount: u64,
    pub has_rate: bool,
    pub devices_per_replica: u64,
    /// The CPU and RAM of one replica.
    pub host: [u64; HOST_DIMENSIONS],
    pub choices: Vec<DeviceChoice>,
}

/// A size of device, in a group of nodes, on which a replica can run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceChoice {
    pub group: usize,
    pub size: DeviceSize,
    /// How much of the demand one replica serves there.
    pub serves: u64,
}

impl Offer {
    /// `kept` and `today` are the numbers of this type's nodes that stay, and that exist today.
    fn new(scenario: &Scenario, type_index: usize, kept: u32, today: u32) -> Offer {
        let has_prices = scenario.has_prices();
        let mut node_type = scenario.plan.types[type_index].clone();
        let is_owned = node_type.billing == Billing::Owned;
        if is_owned {
            // A layout may go to any owned node, so it must fit beside the other pods of each.
            for node in scenario.dropped_nodes(type_index) {
                let capacity = scenario.plan.types[type_index].host_capacity(node.non_gpu_pods);
                node_type.cpu_milli = node_type.cpu_milli.min(Some(capacity.cpu_milli));
                node_type.ram_mib = node_type.ram_mib.min(Some(capacity.ram_mib));
            }
        }
        let mut max_nodes = node_type.max_nodes;
        // No price is not a price of zero, so no more unpriced nodes are taken than there are.
        if node_type.hourly.is_none() && (has_prices || today > 0) {
            max_nodes = Some(max_nodes.map_or(today, |limit| limit.min(today)));
        }
        let prepaid_nodes = if is_owned && has_prices { today.saturating_sub(kept) } else { 0 };
        let hourly = if has_prices { node_type.hourly } else { Some(node_type.gpus.into()) };
        let price = hourly.and_then(|hourly| (hourly * Decimal::from(MILLION)).round().to_u64());
        Offer {
            type_index,
            node_type,
            price: price.unwrap_or(0),
            prepaid_nodes: prepaid_nodes.into(),
            max_nodes: max_nodes.map(|limit| limit.saturating_sub(kept).into()),
        }
    }

    pub fn cost(&self, nodes: u64) -> u64 {
        self.price * nodes.saturating_sub(self.prepaid_nodes)
    }

    /// Whether one more node can be taken after so many.
    pub fn has_more_than(&self, nodes: u64) -> bool {
        self.max_nodes.is_none_or(|limit| nodes < limit)
    }
}

impl NodeGroup {
    fn new(offer: usize, node_type: &PlanNodeType, only_size: Option<DeviceSize>) -> NodeGroup {
        let mut capacity = Load::default();
        let mut device_loads = [Load::default(); DeviceSize::COUNT];
        capacity[CPU_DIMENSION] = node_type.cpu_milli.unwrap_or(UNLIMITED);
        capacity[RAM_DIMENSION] = node_type.ram_mib.unwrap_or(UNLIMITED);
        if let Some(size) = only_size {
            let profile = node_type.geometry.profiles.get(size.0);
            let per_gpu = profile.map_or(1, |profile| profile.max_per_gpu);
            capacity[FIRST_GPU_DIMENSION] = u64::from(node_type.gpus * per_gpu);
            device_loads[size.0][FIRST_GPU_DIMENSION] = 1;
        } else {
            for (limit, dimension) in node_type.geometry.limits().iter().zip(FIRST_GPU_DIMENSION..)
            {
                capacity[dimension] = u64::from(node_type.gpus * limit.per_gpu);
                for (load, weight) in device_loads.iter_mut().zip(limit.weights) {
                    load[dimension] = weight.into();
                }
                device_loads[DeviceSize::WHOLE.0][dimension] = limit.per_gpu.into();
            }
        }
        NodeGroup { offer, only_size, capacity, device_loads }
    }

    /// The load of so many devices of one size, with this CPU and RAM.
    pub fn load(&self, size: DeviceSize, devices: u64, host: [u64; HOST_DIMENSIONS]) -> Load {
        std::array::from_fn(|dimension| match host.get(dimension) {
            Some(&amount) => amount,
            None => self.device_loads[size.0][dimension] * devices,
        })
    }

    /// The ten-thousandths of a node's CPU or RAM that a load takes, whichever is more.
    pub fn host_share(&self, load: &Load) -> u64 {
        (0..HOST_DIMENSIONS)
            .map(|dimension| load[dimension] * 10_000 / self.capacity[dimension].max(1))
            .max()
            .unwrap_or(0)
    }

    /// The largest fraction of a node that a load takes in any dimension.
    pub fn dominant_share(&self, load: &Load) -> f64 {
        load.iter()
            .zip(self.capacity)
            .map(|(&amount, capacity)| amount as f64 / capacity.max(1) as f64)
            .fold(0.0, f64::max)
    }

    /// Whether one choice serves at least as much as another, and takes no more.
    fn dominates(&self, choice: &DeviceChoice, other: &DeviceChoice) -> bool {
        let load = &self.device_loads[choice.size.0];
        let other_load = &self.device_loads[other.size.0];
        choice.serves >= other.serves && load.iter().zip(other_load).all(|(a, b)| a <= b)
    }

    /// Appends a workload's choices in this group, without those that another dominates.
    fn add_choices(
        &self,
        group: usize,
        node_type: &PlanNodeType,
        workload: &PlanWorkload,
        choices: &mut Vec<DeviceChoice>,
    ) {
        let first = choices.len();
        // The whole GPU comes first, since it is better than a MIG instance that fills the GPU.
        let mig_sizes = (0..node_type.geometry.profiles.len()).map(DeviceSize);
        for size in [DeviceSize::WHOLE].into_iter().chain(mig_sizes) {
            if self.only_size.is_some_and(|only_size| only_size != size) {
                continue;
            }
            let Some(serves) = node_type.demand_served(workload, size) else { continue };
            let new = DeviceChoice { group, size, serves };
            if !choices[first..].iter().any(|known| self.dominates(known, &new)) {
                choices.retain(|known| known.group != group || !self.dominates(&new, known));
                choices.push(new);
            }
        }
    }
}

impl Demand {
    /// What one replica serves on the best of its choices.
    pub fn most_served(&self) -> u64 {
        self.choices.iter().map(|choice| choice.serves).fold(1, u64::max)
    }

    /// How many of its worst devices it takes to replace its best.
    fn throughput_ratio(&self) -> Option<u64> {
        let most_served = self.most_served();
        self.choices.iter().map(|choice| most_served.div_ceil(choice.serves)).max()
    }
}

impl Problem {
    /// The problem of serving the `unserved` demand with nodes of some `types`, beside the nodes
    /// that are `kept`.
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        types: &[usize],
        kept: &PlanFleet,
        unserved: &[u64],
    ) -> Problem {
        let kept_counts = kept.node_counts(scenario.plan.types.len());
        let today_counts = scenario.today.node_counts(scenario.plan.types.len());
        let offers: Vec<Offer> = types
            .iter()
            .map(|&index| Offer::new(scenario, index, kept_counts[index], today_counts[index]))
            .filter(|offer| offer.max_nodes != Some(0))
            .collect();
        let groups = node_groups(scenario, strategy, &offers);
        let demands = demands(scenario, unserved, &offers, &groups);
        let penalty = penalty(&offers, &demands);
        Problem { offers, groups, demands, penalty }
    }

    pub fn offer_of(&self, group: usize) -> &Offer {
        &self.offers[self.groups[group].offer]
    }

    /// The load of one replica.
    pub fn load(&self, demand: &Demand, choice: DeviceChoice) -> Load {
        self.groups[choice.group].load(choice.size, demand.devices_per_replica, demand.host)
    }

    /// What a replica would cost if fractions of nodes could be bought.
    pub fn prorated_price(&self, demand: &Demand, choice: DeviceChoice) -> f64 {
        let share = self.groups[choice.group].dominant_share(&self.load(demand, choice));
        share * self.offer_of(choice.group).price as f64
    }

    /// The cost of so many nodes of each offer.
    pub fn cost(&self, nodes_by_offer: &[u64]) -> u64 {
        self.offers.iter().zip(nodes_by_offer).map(|(offer, &nodes)| offer.cost(nodes)).sum()
    }

    /// The objective that the search minimizes.
    pub fn score(&self, cost: u64, unplaced: u64) -> u128 {
        u128::from(cost) + u128::from(unplaced) * u128::from(self.penalty)
    }

    /// Every score is a multiple of this.
    pub fn cost_step(&self) -> u64 {
        self.offers.iter().map(|offer| offer.price).fold(self.penalty, greatest_common_divisor)
    }

    /// Whether a node could run out of CPU or RAM, as `dimension` says, before it runs out of GPUs.
    pub fn can_run_out(&self, dimension: usize) -> bool {
        for demand in self.demands.iter().filter(|demand| demand.host[dimension] > 0) {
            for &choice in &demand.choices {
                let load = self.load(demand, choice).map(u128::from);
                let capacity = self.groups[choice.group].capacity.map(u128::from);
                if load[dimension] * capacity[FIRST_GPU_DIMENSION]
                    > capacity[dimension] * load[FIRST_GPU_DIMENSION]
                {
                    return true;
                }
            }
        }
        false
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// One group for each offer or, under the single strategy, for each of its sizes of device.
fn node_groups(scenario: &Scenario, strategy: MigStrategy, offers: &[Offer]) -> Vec<NodeGroup> {
    let has_rates = scenario.workloads.iter().any(|workload| workload.rate.is_some());
    let mut groups = Vec::new();
    for (offer, Offer { node_type, .. }) in offers.iter().enumerate() {
        let geometry = node_type.geometry;
        match strategy {
            MigStrategy::Mixed if geometry.has_mig() => {
                groups.push(NodeGroup::new(offer, node_type, None));
            }
            MigStrategy::Single => {
                for size in geometry.sizes() {
                    // One instance on a GPU can beat the whole GPU only by a measured rate.
                    let profile = geometry.profiles.get(size.0);
                    if has_rates || profile.is_none_or(|profile| profile.max_per_gpu > 1) {
                        groups.push(NodeGroup::new(offer, node_type, Some(size)));
                    }
                }
            }
            MigStrategy::Mixed | MigStrategy::None => {
                groups.push(NodeGroup::new(offer, node_type, Some(DeviceSize::WHOLE)));
            }
        }
    }
    groups
}

/// The unserved workloads that can run in any of the groups.
fn demands(
    scenario: &Scenario,
    unserved: &[u64],
    offers: &[Offer],
    groups: &[NodeGroup],
) -> Vec<Demand> {
    let mut demands = Vec::new();
    for (workload_index, workload) in scenario.workloads.iter().enumerate() {
        if unserved[workload_index] == 0 {
            continue;
        }
        let mut choices = Vec::new();
        for (group_index, group) in groups.iter().enumerate() {
            let node_type = &offers[group.offer].node_type;
            if node_type.admits(workload, scenario.allowed_moves) {
                group.add_choices(group_index, node_type, workload, &mut choices);
            }
        }
        if !choices.is_empty() {
            demands.push(Demand {
                workload: workload_index,
                amount: unserved[workload_index],
                has_rate: workload.rate.is_some(),
                devices_per_replica: workload.devices_per_replica().into(),
                host: [workload.cpu_milli, workload.ram_mib],
                choices,
            });
        }
    }
    demands
}

fn penalty(offers: &[Offer], demands: &[Demand]) -> u64 {
    // Once the best devices have run out, it takes several of the worst to serve as much.
    let throughput_ratio = if offers.iter().any(|offer| offer.max_nodes.is_some()) {
        demands.iter().filter_map(Demand::throughput_ratio).max().unwrap_or(1)
    } else {
        1
    };
    let one_of_each: u64 = offers.iter().map(|offer| offer.price).sum();
    (4 * one_of_each).max(1) * throughput_ratio.min(THROUGHPUT_RATIO_MAX)
}

/// Splits the node types into sets between which no workload can move. Each can be solved alone.
pub fn independent_type_sets(scenario: &Scenario) -> Vec<Vec<usize>> {
    let types = &scenario.plan.types;
    let mut set_by_type: Vec<usize> = (0..types.len()).collect();
    for workload in scenario.workloads.iter().filter(|workload| workload.demand() > 0) {
        let mut admitting =
            (0..types.len()).filter(|&index| types[index].admits(workload, scenario.allowed_moves));
        let Some(first) = admitting.next() else { continue };
        for other in admitting {
            let merged = set_by_type[other];
            let target = set_by_type[first];
            if merged != target {
                for set in set_by_type.iter_mut().filter(|set| **set == merged) {
                    *set = target;
                }
            }
        }
    }
    let mut sets = vec![Vec::new(); types.len()];
    for (type_index, &set) in set_by_type.iter().enumerate() {
        sets[set].push(type_index);
    }
    sets.retain(|members| !members.is_empty());
    sets
}
