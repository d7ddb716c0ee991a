//! Local search that fills one node after another with the replicas that are worth most together,
//! and then refills the most wasteful nodes.
//!
//! It finds good plans where CPU and RAM run out, which the integer program only sums.

use fastrand::Rng;

use super::packing::{PackedNode, Packing, Replica};
use super::problem::{DeviceChoice, Load, Problem};
use super::shadow_prices::{PricedChoice, ShadowPrices};

// The moves that are tried on a node, for each replica on it.
const MOVES_ON_FIRST_FILL: usize = 500;
const MOVES_ON_REFILL: usize = 40;
const EFFORT_PER_MOVE: u64 = 60;
/// Prices are adjusted each time that one in so many of the waiting replicas has been placed.
const REPRICING_INTERVAL: usize = 10;
/// A node that is filled to this fraction of its worth is taken without trying another group.
const WELL_FILLED: f64 = 0.92;
const GROUPS_TRIED: usize = 3;
const NODES_REVISITED: usize = 60;
/// Marks an unused entry among a move's evictions.
const NO_EVICTION: usize = usize::MAX;

/// A device that a replica can take, and its load there.
struct LoadedChoice {
    choice: DeviceChoice,
    load: Load,
}

/// A replica on a node, and the index of the choice that it has taken.
#[derive(Clone, Copy)]
struct Assignment {
    replica: usize,
    choice: usize,
}

#[derive(Clone)]
struct FilledNode {
    group: usize,
    free: Load,
    assignments: Vec<Assignment>,
}

/// The replicas without a node. Drawing, adding and removing one take constant time.
struct WaitingSet {
    replicas: Vec<usize>,
    /// By replica: its index in `replicas`, while it waits.
    indices: Vec<usize>,
}

impl WaitingSet {
    fn add(&mut self, replica: usize) {
        self.indices[replica] = self.replicas.len();
        self.replicas.push(replica);
    }

    fn remove(&mut self, replica: usize) {
        let index = self.indices[replica];
        self.replicas.swap_remove(index);
        if let Some(&moved) = self.replicas.get(index) {
            self.indices[moved] = index;
        }
    }

    fn add_all(&mut self, assignments: &[Assignment]) {
        for assignment in assignments {
            self.add(assignment.replica);
        }
    }

    fn remove_all(&mut self, assignments: &[Assignment]) {
        for assignment in assignments {
            self.remove(assignment.replica);
        }
    }
}

/// The state of the local search.
pub struct NodeFiller {
    shadow_prices: ShadowPrices,
    replicas: Vec<Replica>,
    /// By replica, in order of group.
    choices: Vec<Vec<LoadedChoice>>,
    /// By replica: the shadow price of its cheapest choice.
    prices: Vec<f64>,
    /// By replica: how much placing it counts. A node's sum of these is what moves maximize.
    weights: Vec<f64>,
    nodes: Vec<FilledNode>,
    nodes_by_offer: Vec<u64>,
    waiting: WaitingSet,
    /// The replicas for which no more nodes were on offer.
    unplaced: Vec<usize>,
    /// Prices are adjusted once no more than so many replicas wait.
    reprice_at: usize,
    random: Rng,
    moves: u64,
    /// No plan has a lower score.
    pub lower_bound: f64,
}

impl NodeFiller {
    /// Starts from the replicas of some plan, which has decided how each rate is split.
    pub fn new(problem: &Problem, replicas: Vec<Replica>) -> NodeFiller {
        let mut shadow_prices = ShadowPrices::new(problem);
        let lower_bound = shadow_prices.adjust_to_all_demand(problem, 300, 0.6);
        let indices: Vec<usize> = (0..replicas.len()).collect();
        NodeFiller {
            shadow_prices,
            choices: replicas.iter().map(|replica| loaded_choices(problem, replica)).collect(),
            prices: vec![0.0; replicas.len()],
            weights: vec![0.0; replicas.len()],
            nodes: Vec::new(),
            nodes_by_offer: vec![0; problem.offers.len()],
            waiting: WaitingSet { replicas: indices.clone(), indices },
            unplaced: Vec::new(),
            reprice_at: replicas.len(),
            replicas,
            random: Rng::with_seed(1),
            moves: 0,
            lower_bound,
        }
    }

    pub fn effort(&self) -> u64 {
        self.shadow_prices.effort + self.moves * EFFORT_PER_MOVE
    }

    pub fn has_plan(&self) -> bool {
        self.waiting.replicas.is_empty()
    }

    pub fn score(&self, problem: &Problem) -> u128 {
        problem.score(problem.cost(&self.nodes_by_offer), self.unplaced.len() as u64)
    }

    /// Does a little work. Returns whether that made the first plan, or a cheaper one.
    pub fn step(&mut self, problem: &Problem) -> bool {
        if self.has_plan() {
            return self.refill(problem);
        }
        if self.waiting.replicas.len() <= self.reprice_at {
            self.reprice_waiting(problem);
        }
        self.add_node(problem, MOVES_ON_FIRST_FILL);
        if self.has_plan() {
            // From now on any replica may compete with any other, so all need the same prices.
            self.shadow_prices.loosen();
            self.shadow_prices.adjust_to_all_demand(problem, 80, 0.5);
            for replica in 0..self.replicas.len() {
                self.update_price(problem, replica);
            }
        }
        self.has_plan()
    }

    pub fn packing(&self, problem: &Problem) -> Packing {
        let mut replicas = self.replicas.clone();
        let mut nodes = Vec::new();
        for node in &self.nodes {
            for &Assignment { replica, choice } in &node.assignments {
                replicas[replica].choice = Some(self.choices[replica][choice].choice);
            }
            let capacity = &problem.groups[node.group].capacity;
            nodes.push(PackedNode {
                group: node.group,
                used: std::array::from_fn(|dimension| capacity[dimension] - node.free[dimension]),
                replicas: node.assignments.iter().map(|assignment| assignment.replica).collect(),
            });
        }
        let cost = problem.cost(&self.nodes_by_offer);
        Packing { replicas, nodes, cost, unplaced: self.unplaced.len() as u64, effort: 0 }
    }

    fn reprice_waiting(&mut self, problem: &Problem) {
        let mut unserved = vec![0; problem.demands.len()];
        for &replica in &self.waiting.replicas {
            unserved[self.replicas[replica].demand] += self.replicas[replica].serves;
        }
        self.shadow_prices.loosen();
        self.shadow_prices.adjust(problem, &unserved, &self.nodes_by_offer, 50, 0.5);
        for replica in self.waiting.replicas.clone() {
            self.update_price(problem, replica);
        }
        self.reprice_at =
            self.waiting.replicas.len() * (REPRICING_INTERVAL - 1) / REPRICING_INTERVAL;
    }

    /// A replica's choices, in the order of `self.choices`.
    fn priced_choices(
        &self,
        problem: &Problem,
        replica: usize,
    ) -> impl Iterator<Item = PricedChoice> {
        let Replica { demand, serves, .. } = self.replicas[replica];
        let choices = self.shadow_prices.priced_choices(problem, demand);
        choices.filter(move |priced| priced.choice.serves >= serves)
    }

    fn update_price(&mut self, problem: &Problem, replica: usize) {
        let cheapest = self.priced_choices(problem, replica).min_by(PricedChoice::cmp_price);
        let Some(PricedChoice { choice, price }) = cheapest else { return };
        // A plentiful resource counts a little, or all who need much of it would be placed last.
        let group = &problem.groups[choice.group];
        let load = problem.load(&problem.demands[self.replicas[replica].demand], choice);
        let bulk = group.dominant_share(&load) * self.shadow_prices.node_worth[group.offer];
        let weight = (price + 0.1 * bulk).max(1e-3);
        // To the power of 17/16, so that large replicas go first and small ones fill the gaps.
        self.weights[replica] = weight * weight.sqrt().sqrt().sqrt().sqrt();
        self.prices[replica] = price;
    }

    fn node_worth(&self, problem: &Problem, node: &FilledNode) -> f64 {
        self.shadow_prices.node_worth[problem.groups[node.group].offer].max(1.0)
    }

    /// The fraction of a node's worth that its replicas pay for.
    fn filled_fraction(&self, problem: &Problem, node: &FilledNode) -> f64 {
        let prices = node.assignments.iter().map(|assignment| self.prices[assignment.replica]);
        prices.sum::<f64>() / self.node_worth(problem, node)
    }

    /// Adds a node for an expensive replica, in the group where it can be filled best.
    fn add_node(&mut self, problem: &Problem, moves_per_replica: usize) {
        let waiting = &self.waiting.replicas;
        let drawn = (0..256).map(|_| waiting[self.random.usize(..waiting.len())]);
        let Some(first) = drawn.max_by(|&a, &b| self.prices[a].total_cmp(&self.prices[b])) else {
            return;
        };
        self.waiting.remove(first);
        let mut best = None;
        let mut best_fraction = 0.0;
        for choice in self.cheapest_available_choices(problem, first) {
            let group = self.choices[first][choice].choice.group;
            let free = problem.groups[group].capacity;
            let mut node = FilledNode { group, free, assignments: Vec::new() };
            self.assign(&mut node, Assignment { replica: first, choice });
            self.improve(&mut node, 1, moves_per_replica);
            self.waiting.add_all(&node.assignments[1..]);
            let fraction = self.filled_fraction(problem, &node);
            let is_no_better = best.is_some() && best_fraction >= fraction;
            if !is_no_better {
                best = Some(node);
                best_fraction = fraction;
            }
            if fraction >= WELL_FILLED {
                break;
            }
        }
        let Some(node) = best else {
            self.unplaced.push(first);
            return;
        };
        self.waiting.remove_all(&node.assignments[1..]);
        self.nodes_by_offer[problem.groups[node.group].offer] += 1;
        self.nodes.push(node);
    }

    /// The indices of a replica's cheapest choices on nodes that are still on offer, one a group.
    fn cheapest_available_choices(&self, problem: &Problem, replica: usize) -> Vec<usize> {
        let mut choices: Vec<(usize, PricedChoice)> =
            self.priced_choices(problem, replica).enumerate().collect();
        choices.retain(|(_, priced)| {
            let offer = problem.groups[priced.choice.group].offer;
            problem.offers[offer].has_more_than(self.nodes_by_offer[offer])
        });
        choices.sort_by(|(_, a), (_, b)| a.choice.group.cmp(&b.choice.group).then(a.cmp_price(b)));
        choices.dedup_by_key(|(_, priced)| priced.choice.group);
        choices.sort_by(|(_, a), (_, b)| a.cmp_price(b));
        choices.into_iter().take(GROUPS_TRIED).map(|(index, _)| index).collect()
    }

    fn load(&self, assignment: Assignment) -> &Load {
        &self.choices[assignment.replica][assignment.choice].load
    }

    fn assign(&self, node: &mut FilledNode, assignment: Assignment) {
        for (free, amount) in node.free.iter_mut().zip(self.load(assignment)) {
            *free -= amount;
        }
        node.assignments.push(assignment);
    }

    /// Trades a node's replicas, all but the first `fixed`, for waiting ones of more weight.
    /// Early moves may also lose a little, to get out of dead ends.
    fn improve(&mut self, node: &mut FilledNode, fixed: usize, moves_per_replica: usize) {
        let mut weight: f64 =
            node.assignments.iter().map(|assignment| self.weights[assignment.replica]).sum();
        let mut best = node.clone();
        let mut best_weight = weight;
        let mut moves = 0;
        while !self.waiting.replicas.is_empty() {
            let replicas = node.assignments.len();
            let max_moves = moves_per_replica.min(8 * self.waiting.replicas.len()) * (replicas + 1);
            moves += 1;
            if moves >= max_moves {
                break;
            }
            let max_loss =
                0.05 * weight / replicas as f64 * (1.0 - moves as f64 / max_moves as f64);
            let Some(gain) = self.try_move(node, fixed, max_loss) else { continue };
            weight += gain;
            if weight > best_weight {
                best_weight = weight;
                best.free = node.free;
                best.assignments.clone_from(&node.assignments);
            }
        }
        self.moves += moves as u64 + 20;
        self.waiting.add_all(&node.assignments);
        *node = best;
        self.waiting.remove_all(&node.assignments);
    }

    /// Puts a random waiting replica in place of up to two random others, unless that loses more
    /// weight than `max_loss`. Returns the gain.
    fn try_move(&mut self, node: &mut FilledNode, fixed: usize, max_loss: f64) -> Option<f64> {
        let drawn = self.random.u32(..self.waiting.replicas.len() as u32);
        let replica = self.waiting.replicas[drawn as usize];
        let mut free = node.free;
        let mut gain = self.weights[replica];
        let mut evictions = [NO_EVICTION; 2];
        let mut choice = self.fitting_choice(replica, node.group, &free);
        for turn in 0..evictions.len().min(node.assignments.len() - fixed) {
            if choice.is_some() {
                break;
            }
            let index = self.random.u32(fixed as u32..node.assignments.len() as u32) as usize;
            let evicted = node.assignments[index];
            gain -= self.weights[evicted.replica];
            if gain < -max_loss || evictions[0] == index {
                return None;
            }
            evictions[turn] = index;
            for (free, amount) in free.iter_mut().zip(self.load(evicted)) {
                *free += amount;
            }
            choice = self.fitting_choice(replica, node.group, &free);
        }
        let choice = choice?;
        self.waiting.remove(replica);
        // The later one goes first, so that the other's index stays valid.
        for index in [evictions[0].max(evictions[1]), evictions[0].min(evictions[1])] {
            if index != NO_EVICTION {
                self.waiting.add(node.assignments.swap_remove(index).replica);
            }
        }
        node.free = free;
        self.assign(node, Assignment { replica, choice });
        Some(gain)
    }

    #[inline]
    fn fitting_choice(&self, replica: usize, group: usize, free: &Load) -> Option<usize> {
        let mut choices = self.choices[replica].iter();
        choices.position(|loaded| loaded.choice.group == group && fits(&loaded.load, free))
    }

    /// Empties a few wasteful nodes, lets other nodes trade with their replicas, and finds new
    /// nodes for the rest. That is undone if the plan costs more. Returns whether it costs less.
    fn refill(&mut self, problem: &Problem) -> bool {
        let old_score = self.score(problem);
        let old_nodes_by_offer = self.nodes_by_offer.clone();
        let old_unplaced = std::mem::take(&mut self.unplaced);
        let mut old_nodes = Vec::new();
        for _ in 0..self.random.usize(1..=3) {
            let Some(node) = self.take_wasteful_node(problem, 12) else { break };
            self.nodes_by_offer[problem.groups[node.group].offer] -= 1;
            self.waiting.add_all(&node.assignments);
            old_nodes.push(node);
        }
        for &replica in &old_unplaced {
            self.waiting.add(replica);
        }
        let mut revisited = Vec::new();
        while revisited.len() < NODES_REVISITED
            && !self.has_plan()
            && let Some(mut node) = self.take_wasteful_node(problem, 2)
        {
            old_nodes.push(node.clone());
            self.improve(&mut node, 0, MOVES_ON_REFILL);
            revisited.push(node);
        }
        let untouched_nodes = self.nodes.len();
        self.nodes.extend(revisited);
        while !self.has_plan() {
            self.add_node(problem, MOVES_ON_REFILL);
        }
        self.moves += 100;
        if self.score(problem) > old_score {
            self.nodes.truncate(untouched_nodes);
            self.nodes.extend(old_nodes);
            self.nodes_by_offer = old_nodes_by_offer;
            self.unplaced = old_unplaced;
        }
        self.score(problem) < old_score
    }

    /// Removes the most wasteful of so many random nodes.
    fn take_wasteful_node(&mut self, problem: &Problem, draws: usize) -> Option<FilledNode> {
        let count = u32::try_from(self.nodes.len()).ok().filter(|&count| count > 0)?;
        let drawn: Vec<usize> = (0..draws).map(|_| self.random.u32(..count) as usize).collect();
        let index =
            drawn.into_iter().max_by_key(|&index| self.waste(problem, &self.nodes[index]))?;
        Some(self.nodes.swap_remove(index))
    }

    fn waste(&self, problem: &Problem, node: &FilledNode) -> i64 {
        ((1.0 - self.filled_fraction(problem, node)) * self.node_worth(problem, node)) as i64
    }
}

fn loaded_choices(problem: &Problem, replica: &Replica) -> Vec<LoadedChoice> {
    let demand = &problem.demands[replica.demand];
    demand
        .choices
        .iter()
        .filter(|choice| choice.serves >= replica.serves)
        .map(|&choice| LoadedChoice { choice, load: problem.load(demand, choice) })
        .collect()
}

/// Compares every dimension without branching, which is faster than stopping early.
#[inline]
fn fits(load: &Load, free: &Load) -> bool {
    load.iter().zip(free).fold(true, |fits, (amount, free)| fits & (amount <= free))
}
