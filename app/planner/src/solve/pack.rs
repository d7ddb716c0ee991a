//! Bin packing: puts replicas on individual nodes, within each node's GPUs, CPU and RAM.

use std::cmp::Reverse;

use super::packing::{PackedNode, Packing, Replica};
use super::problem::{Demand, DeviceChoice, FIRST_GPU_DIMENSION, Load, Problem};
use crate::fit::DeviceSize;
use crate::geometry::ProfileCounts;

/// How often a waiting replica may evict others.
const EVICTION_ROUNDS_MAX: usize = 3000;
/// The nodes on which it considers doing so each time.
const EVICTION_CANDIDATES_MAX: usize = 16;
/// The state of the eviction search is saved only while fewer replicas wait.
const CHECKPOINT_BELOW_WAITING: usize = 16;

// A replica looks for room on only so many nodes, so that the work grows only with the replicas.
const NODES_SCANNED_FIRST: usize = 256;
const NODES_SCANNED_FOR_GAPS: usize = 1024;
const NEWEST_NODES_SCANNED: usize = 32;

/// Packs into so many nodes of each group, and adds nodes only for what then has no room.
pub fn pack(problem: &Problem, nodes_by_group: &[u64], replicas: Vec<Replica>) -> Packing {
    let mut replicas_by_group = vec![Vec::new(); problem.groups.len()];
    let mut without_choice = Vec::new();
    for (index, replica) in replicas.iter().enumerate() {
        match replica.choice {
            Some(choice) => replicas_by_group[choice.group].push(index),
            None => without_choice.push(index),
        }
    }
    let effort = 300 * replicas.len() as u64;
    let mut packer = Packer { problem, replicas, nodes: Vec::new(), waiting: Vec::new(), effort };
    for (group, (replicas, &nodes)) in replicas_by_group.into_iter().zip(nodes_by_group).enumerate()
    {
        packer.pack_group(group, nodes as usize, replicas);
    }
    packer.fill_gaps();
    packer.place_by_evicting();
    packer.waiting.extend(without_choice);
    packer.add_nodes();
    Packing {
        cost: problem.cost(&packer.nodes_by_offer()),
        unplaced: packer.waiting.len() as u64,
        replicas: packer.replicas,
        nodes: packer.nodes,
        effort: packer.effort,
    }
}

/// A plan without any search, to start from.
pub fn greedy(problem: &Problem) -> Packing {
    let mut replicas = Vec::new();
    for (index, demand) in problem.demands.iter().enumerate() {
        let most_served = demand.most_served();
        let mut unserved = demand.amount;
        while unserved > 0 {
            let serves = most_served.min(unserved);
            replicas.push(Replica { demand: index, serves, choice: None });
            unserved -= serves;
        }
    }
    pack(problem, &[], replicas)
}

struct Packer<'a> {
    problem: &'a Problem,
    replicas: Vec<Replica>,
    nodes: Vec<PackedNode>,
    /// The replicas without a node.
    waiting: Vec<usize>,
    effort: u64,
}

/// A node, and a device on it, where a replica could go.
#[derive(Clone, Copy)]
struct Target {
    node: usize,
    choice: DeviceChoice,
}

/// A node's free devices of one size.
struct FreeDevices {
    node: usize,
    count: u64,
}

/// A copy of the packer's state, to return to.
struct Checkpoint {
    replicas: Vec<Replica>,
    nodes: Vec<PackedNode>,
    waiting: Vec<usize>,
}

impl Packer<'_> {
    fn demand(&self, replica: usize) -> &Demand {
        &self.problem.demands[self.replicas[replica].demand]
    }

    fn load(&self, replica: usize, choice: DeviceChoice) -> Load {
        self.problem.load(self.demand(replica), choice)
    }

    /// A replica's load on the device that it has chosen.
    fn chosen_load(&self, replica: usize) -> Load {
        self.replicas[replica].choice.map(|choice| self.load(replica, choice)).unwrap_or_default()
    }

    fn has_room(&self, node: usize, load: &Load) -> bool {
        let PackedNode { group, used, .. } = &self.nodes[node];
        let capacity = &self.problem.groups[*group].capacity;
        (0..load.len()).all(|dimension| used[dimension] + load[dimension] <= capacity[dimension])
    }

    fn fits(&self, replica: usize, target: Target) -> bool {
        self.has_room(target.node, &self.load(replica, target.choice))
    }

    /// The devices that serve enough for a replica.
    fn choices(&self, replica: usize) -> impl Iterator<Item = DeviceChoice> {
        let serves = self.replicas[replica].serves;
        self.demand(replica).choices.iter().copied().filter(move |choice| choice.serves >= serves)
    }

    /// A replica's choices on one node, whether or not there is room.
    fn targets(&self, replica: usize, node: usize) -> impl Iterator<Item = Target> {
        let group = self.nodes[node].group;
        self.choices(replica)
            .filter(move |choice| choice.group == group)
            .map(move |choice| Target { node, choice })
    }

    fn target_with_room(&self, replica: usize, node: usize) -> Option<Target> {
        self.targets(replica, node).find(|&target| self.fits(replica, target))
    }

    fn place(&mut self, replica: usize, Target { node, choice }: Target) {
        let load = self.load(replica, choice);
        for (used, amount) in self.nodes[node].used.iter_mut().zip(load) {
            *used += amount;
        }
        self.nodes[node].replicas.push(replica);
        self.replicas[replica].choice = Some(choice);
    }

    /// Places a group's replicas on so many new nodes, the largest first.
    fn pack_group(&mut self, group: usize, node_count: usize, mut replicas: Vec<usize>) {
        let node_group = &self.problem.groups[group];
        let first_node = self.nodes.len();
        self.nodes.extend(vec![PackedNode::empty(group); node_count]);
        replicas.sort_by_cached_key(|&replica| {
            let host_share = node_group.host_share(&self.chosen_load(replica));
            Reverse((self.demand(replica).devices_per_replica, host_share))
        });
        let multi_gpu_count =
            replicas.partition_point(|&replica| self.demand(replica).devices_per_replica > 1);
        let (multi_gpu, single_device) = replicas.split_at(multi_gpu_count);
        let spare_gpus = self.place_multi_gpu_replicas(group, first_node, multi_gpu);

        let mut free_by_size = self.lay_out_devices(group, first_node, &spare_gpus, single_device);
        for (turn, &replica) in single_device.iter().enumerate() {
            let Some(choice) = self.replicas[replica].choice else { continue };
            let free = &mut free_by_size[choice.size.0];
            let Some(index) = self.choose_free_device(replica, choice, free, turn) else {
                self.waiting.push(replica);
                continue;
            };
            self.place(replica, Target { node: free[index].node, choice });
            free[index].count -= 1;
            if free[index].count == 0 {
                free.swap_remove(index);
            }
        }
    }

    /// The entry of `free` that a replica should take. Requests for CPU and RAM are spread over the
    /// nodes, so that the last replicas still find some.
    fn choose_free_device(
        &mut self,
        replica: usize,
        choice: DeviceChoice,
        free: &[FreeDevices],
        turn: usize,
    ) -> Option<usize> {
        let group = &self.problem.groups[choice.group];
        let load = self.load(replica, choice);
        let is_spread = group.host_share(&load) > 0;
        if is_spread {
            self.effort += 40 * free.len().min(NODES_SCANNED_FIRST) as u64;
        }
        let rotates = is_spread && free.len() > NODES_SCANNED_FIRST;
        let start = if rotates { turn * NODES_SCANNED_FIRST } else { 0 };
        let mut with_room = (0..free.len())
            .rev()
            .take(NODES_SCANNED_FIRST)
            .map(|offset| (start + offset) % free.len())
            .filter(|&index| self.has_room(free[index].node, &load));
        if is_spread {
            with_room.min_by_key(|&index| group.host_share(&self.nodes[free[index].node].used))
        } else {
            with_room.next()
        }
    }

    /// First fit. Returns the GPUs that each node from `first_node` on has left.
    fn place_multi_gpu_replicas(
        &mut self,
        group: usize,
        first_node: usize,
        replicas: &[usize],
    ) -> Vec<u64> {
        let gpus = self.problem.offer_of(group).node_type.gpus;
        let mut spare_gpus = vec![u64::from(gpus); self.nodes.len() - first_node];
        // A load like the last one need not try the nodes that had no room for that.
        let mut last_load = Load::default();
        let mut last_node = first_node;
        for &replica in replicas {
            let load = self.chosen_load(replica);
            let start = if load == last_load { last_node } else { first_node };
            let node = (start..self.nodes.len()).find(|&node| self.has_room(node, &load));
            last_load = load;
            last_node = node.unwrap_or(self.nodes.len());
            match node.zip(self.replicas[replica].choice) {
                Some((node, choice)) => {
                    spare_gpus[node - first_node] -= self.demand(replica).devices_per_replica;
                    self.place(replica, Target { node, choice });
                }
                None => self.waiting.push(replica),
            }
        }
        spare_gpus
    }

    /// Lays these replicas' devices out on the fewest GPUs, which go to the nodes round robin.
    /// Returns for each size the nodes that have such devices, the first node last.
    fn lay_out_devices(
        &self,
        group: usize,
        first_node: usize,
        spare_gpus: &[u64],
        replicas: &[usize],
    ) -> [Vec<FreeDevices>; DeviceSize::COUNT] {
        let node_group = &self.problem.groups[group];
        let node_type = &self.problem.offer_of(group).node_type;
        let gpus_per_node = u64::from(node_type.gpus);
        let mut counts_by_node = vec![[0; DeviceSize::COUNT]; spare_gpus.len()];
        // The node of each spare GPU.
        let mut round_robin = (0..gpus_per_node)
            .flat_map(|round| (0..spare_gpus.len()).filter(move |&node| spare_gpus[node] > round));
        if node_group.only_size.is_none() {
            let layouts = node_type.geometry.lay_out(self.instance_counts(replicas));
            for (layout, node) in layouts.into_iter().zip(&mut round_robin) {
                for (total, count) in counts_by_node[node].iter_mut().zip(layout.counts) {
                    *total += u64::from(count);
                }
            }
        }
        let (size, devices_per_gpu) = match node_group.only_size {
            Some(size) => (size, node_group.capacity[FIRST_GPU_DIMENSION] / gpus_per_node),
            None => (DeviceSize::WHOLE, 1),
        };
        for node in round_robin {
            counts_by_node[node][size.0] += devices_per_gpu;
        }
        std::array::from_fn(|size| {
            counts_by_node
                .iter()
                .enumerate()
                .rev()
                .map(|(node, counts)| FreeDevices { node: first_node + node, count: counts[size] })
                .filter(|free| free.count > 0)
                .collect()
        })
    }

    /// The MIG instances that these replicas have chosen.
    fn instance_counts(&self, replicas: &[usize]) -> ProfileCounts {
        let mut counts = ProfileCounts::default();
        for &replica in replicas {
            if let Some(choice) = self.replicas[replica].choice
                && choice.size.is_mig()
            {
                counts[choice.size.0] += 1;
            }
        }
        counts
    }

    /// Places waiting replicas wherever there is room, even if a GPU needs another layout for it.
    fn fill_gaps(&mut self) {
        let mut node = 0;
        for replica in std::mem::take(&mut self.waiting) {
            let mut found = None;
            for attempt in 0..self.nodes.len().min(NODES_SCANNED_FOR_GAPS) {
                if attempt > 0 {
                    node = (node + 1) % self.nodes.len();
                }
                self.effort += 100;
                found = self.target_with_room(replica, node);
                if found.is_some() {
                    break;
                }
            }
            match found {
                Some(target) => self.place(replica, target),
                None => self.waiting.push(replica),
            }
        }
    }

    /// Lets waiting replicas evict others. Each time that one has to wait, its priority rises,
    /// which makes it harder to evict again.
    fn place_by_evicting(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut priorities = vec![1_u64; self.replicas.len()];
        let mut best = self.checkpoint();
        for _ in 0..EVICTION_ROUNDS_MAX {
            if self.waiting.is_empty() {
                return;
            }
            if self.waiting.len() < best.waiting.len().min(CHECKPOINT_BELOW_WAITING) {
                best = self.checkpoint();
            }
            let first_node = random.usize(..self.nodes.len().max(1));
            self.place_last_waiting(first_node, &mut priorities);
        }
        if best.waiting.len() < self.waiting.len() {
            self.replicas = best.replicas;
            self.nodes = best.nodes;
            self.waiting = best.waiting;
        }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            replicas: self.replicas.clone(),
            nodes: self.nodes.clone(),
            waiting: self.waiting.clone(),
        }
    }

    /// Places a replica where there is room, or else where its evictions have the least priority.
    fn place_last_waiting(&mut self, first_node: usize, priorities: &mut [u64]) {
        let Some(replica) = self.waiting.pop() else { return };
        priorities[replica] += 1;
        let targets: Vec<Target> = (0..self.nodes.len().min(NODES_SCANNED_FOR_GAPS))
            .flat_map(|offset| self.targets(replica, (first_node + offset) % self.nodes.len()))
            .collect();
        self.effort += 60 * targets.len() as u64 + 40_000;
        if let Some(&target) = targets.iter().find(|&&target| self.fits(replica, target)) {
            self.place(replica, target);
            return;
        }
        let least_harmful = targets
            .iter()
            .take(EVICTION_CANDIDATES_MAX)
            .map(|&target| (target, self.victims(replica, target, priorities)))
            .min_by_key(|(_, victims)| {
                victims.iter().map(|&victim| priorities[victim]).sum::<u64>()
            });
        match least_harmful {
            Some((target, victims)) => {
                self.evict(target.node, victims);
                self.place(replica, target);
            }
            None => self.waiting.insert(0, replica),
        }
    }

    /// The replicas whose eviction makes room for another most cheaply.
    fn victims(&self, replica: usize, target: Target, priorities: &[u64]) -> Vec<usize> {
        let node = &self.nodes[target.node];
        let load = self.load(replica, target.choice);
        let capacity = &self.problem.groups[node.group].capacity;
        let mut excess: Load = std::array::from_fn(|dimension| {
            (node.used[dimension] + load[dimension]).saturating_sub(capacity[dimension])
        });
        let mut victims = Vec::new();
        while excess != Load::default() {
            let victim =
                node.replicas.iter().copied().filter(|other| !victims.contains(other)).max_by_key(
                    |&other| relief(&self.chosen_load(other), &excess) / priorities[other],
                );
            let Some(victim) = victim else { break };
            for (excess, amount) in excess.iter_mut().zip(self.chosen_load(victim)) {
                *excess = excess.saturating_sub(amount);
            }
            victims.push(victim);
        }
        victims
    }

    fn evict(&mut self, node: usize, victims: Vec<usize>) {
        for &victim in &victims {
            let load = self.chosen_load(victim);
            for (used, amount) in self.nodes[node].used.iter_mut().zip(load) {
                *used -= amount;
            }
        }
        self.nodes[node].replicas.retain(|replica| !victims.contains(replica));
        self.waiting.extend(victims);
    }

    fn nodes_by_offer(&self) -> Vec<u64> {
        let mut counts = vec![0; self.problem.offers.len()];
        for node in &self.nodes {
            counts[self.problem.groups[node.group].offer] += 1;
        }
        counts
    }

    /// Places the waiting replicas, the most expensive first, on the newest nodes or on new ones.
    fn add_nodes(&mut self) {
        self.nodes.retain(|node| !node.replicas.is_empty());
        let mut nodes_by_offer = self.nodes_by_offer();
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_cached_key(|&replica| Reverse(self.least_prorated_price(replica)));
        for (done, &replica) in waiting.iter().enumerate() {
            let mut newest = (0..self.nodes.len()).rev().take(NEWEST_NODES_SCANNED);
            if let Some(target) = newest.find_map(|node| self.target_with_room(replica, node)) {
                self.place(replica, target);
                continue;
            }
            let Some(choice) =
                self.cheapest_new_node(replica, &nodes_by_offer, waiting.len() - done)
            else {
                self.waiting.push(replica);
                continue;
            };
            nodes_by_offer[self.problem.groups[choice.group].offer] += 1;
            self.nodes.push(PackedNode::empty(choice.group));
            self.place(replica, Target { node: self.nodes.len() - 1, choice });
        }
    }

    fn least_prorated_price(&self, replica: usize) -> Option<u64> {
        let demand = self.demand(replica);
        self.choices(replica).map(|choice| self.problem.prorated_price(demand, choice) as u64).min()
    }

    /// The choice on which a replica's share of a new node costs least. At most the replicas that
    /// are `still_waiting` can share that node.
    fn cheapest_new_node(
        &self,
        replica: usize,
        nodes_by_offer: &[u64],
        still_waiting: usize,
    ) -> Option<DeviceChoice> {
        let problem = self.problem;
        let available = self.choices(replica).filter(|choice| {
            let offer = problem.groups[choice.group].offer;
            problem.offers[offer].has_more_than(nodes_by_offer[offer])
        });
        available.min_by_key(|&choice| {
            let group = &problem.groups[choice.group];
            let offer = &problem.offers[group.offer];
            let nodes = nodes_by_offer[group.offer];
            let node_price = offer.cost(nodes + 1) - offer.cost(nodes) + 1;
            let share = group.dominant_share(&self.load(replica, choice));
            (node_price as f64 * share.max(1.0 / still_waiting as f64) * 1000.0) as u64
        })
    }
}

/// The millionths of an excess that evicting a load would remove, summed over the dimensions.
fn relief(load: &Load, excess: &Load) -> u64 {
    let exceeded = load.iter().zip(excess).filter(|&(_, &excess)| excess > 0);
    exceeded.map(|(&amount, &excess)| amount.min(excess) * 1_000_000 / excess).sum()
}
