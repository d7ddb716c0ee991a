//! Writes a problem as an integer program, and reads the program's answer back.
//!
//! The program counts nodes and replicas by type and never names one, so its size does not grow
//! with the fleet. CPU and RAM are only summed over a group, which makes it a relaxation: its bound
//! holds for every real plan, and `pack` finds out whether its answer is one.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::covers::{Covers, PriceFloor, Tier};
use super::packing::Replica;
use super::problem::{
    CPU_DIMENSION, Demand, FIRST_GPU_DIMENSION, HOST_DIMENSIONS, Load, NodeGroup, Problem,
    RAM_DIMENSION, UNLIMITED,
};
use super::simplex::{Column, Interval, Program, Rank, Simplex, Term};
use crate::fit::DeviceSize;

/// Beyond this many classes, CPU and RAM requests are rounded down until more workloads are alike.
const CLASSES_MAX: usize = 250;

/// How a program requires that a rate is served. Both have the known covers of each demand.
#[derive(Clone, Copy)]
pub enum RateRows<'a> {
    /// By the sum of its devices, which every plan meets.
    Summed(&'a [Covers]),
    /// By one of the known covers.
    Covered(&'a [Covers]),
}

/// What the columns and rows of a [`Program`] stand for.
pub struct Formulation {
    classes: Vec<DemandClass>,
    /// The rows before this one state the demand, and the others the nodes' capacity.
    first_supply_row: usize,
    /// By group: the column of its number of nodes.
    node_columns: Vec<usize>,
    /// The millionths in one of the program's units of cost.
    pub cost_unit: f64,
}

/// Demands that the program cannot tell apart.
struct DemandClass {
    demands: Vec<usize>,
    host: [u64; HOST_DIMENSIONS],
    /// By choice: the column of the number of replicas that take it.
    columns: Vec<usize>,
    /// For a rate: its columns by what one replica serves.
    tiers: BTreeMap<u64, Vec<usize>>,
}

/// A column that counts toward a demand.
struct ServingColumn {
    column: usize,
    serves: u64,
}

/// A column that counts replicas in one group of nodes, and what each of them takes.
#[derive(Clone)]
struct ReplicaColumn {
    column: usize,
    size: DeviceSize,
    devices: u64,
    load: Load,
}

impl Formulation {
    pub fn new(problem: &Problem, rate_rows: RateRows) -> (Formulation, Program) {
        let cost_unit = problem.offers.iter().map(|offer| offer.price).fold(1, u64::max) as f64;
        let mut program = Program::default();
        let mut classes = demand_classes(problem);
        let mut replicas_by_group = vec![Vec::new(); problem.groups.len()];
        for class in &mut classes {
            class.add_to_program(problem, &mut program, cost_unit, rate_rows);
            let demand = class.first_demand(problem);
            let devices = demand.devices_per_replica;
            for (choice, &column) in demand.choices.iter().zip(&class.columns) {
                let size = choice.size;
                let load = problem.groups[choice.group].load(size, devices, class.host);
                replicas_by_group[choice.group].push(ReplicaColumn { column, size, devices, load });
            }
        }
        let first_supply_row = program.row_count();
        let node_columns = add_node_columns(problem, &mut program, &replicas_by_group, cost_unit);
        for (index, replicas) in replicas_by_group.iter().enumerate() {
            let mut rows = CapacityRows {
                program: &mut program,
                group: &problem.groups[index],
                node_column: node_columns[index],
                replicas,
            };
            rows.add_gpu_rows();
            rows.add_rounded_rows(problem.offer_of(index).node_type.gpus.into());
        }
        (Formulation { classes, first_supply_row, node_columns, cost_unit }, program)
    }

    /// Each demand that has a rate, with what its devices cost in a solved program.
    pub fn priced_tiers(&self, problem: &Problem, simplex: &Simplex) -> Vec<(usize, Vec<Tier>)> {
        let mut prices = simplex.column_prices(self.first_supply_row);
        for (price, column) in prices.iter_mut().zip(&simplex.program.columns) {
            // Where capacity costs nothing, less of it is still better.
            *price = price.max(0.0) + 1e-7 * column.weight;
        }
        let mut tiers_by_demand = Vec::new();
        for class in self.classes.iter().filter(|class| class.first_demand(problem).has_rate) {
            let tiers = class.tiers.iter().map(|(&serves, columns)| Tier {
                serves,
                price: columns.iter().map(|&column| prices[column]).fold(f64::MAX, f64::min),
            });
            tiers_by_demand.push((class.demands[0], tiers.collect()));
        }
        tiers_by_demand
    }

    /// The number of nodes in each group, given the values of the program's columns.
    pub fn nodes_by_group(&self, values: &[f64]) -> Vec<u64> {
        self.node_columns.iter().map(|&column| values[column] as u64).collect()
    }

    /// The replicas, each with its choice of device, given the values of the program's columns.
    pub fn replicas(&self, problem: &Problem, values: &[f64]) -> Vec<Replica> {
        let mut replicas = Vec::new();
        for class in &self.classes {
            let choices = class.first_demand(problem).choices.iter().zip(&class.columns);
            let mut chosen = choices.flat_map(|(&choice, &column)| {
                std::iter::repeat_n(choice, values[column] as usize)
            });
            for &demand in &class.demands {
                let mut unserved = problem.demands[demand].amount;
                while unserved > 0 {
                    let choice = chosen.next();
                    let serves = match choice {
                        Some(choice) => choice.serves.min(unserved),
                        None => problem.demands[demand].most_served().min(unserved),
                    };
                    replicas.push(Replica { demand, serves, choice });
                    unserved -= serves;
                }
            }
        }
        replicas
    }
}

/// Groups the demands as finely as [`CLASSES_MAX`] allows.
fn demand_classes(problem: &Problem) -> Vec<DemandClass> {
    let is_scarce = std::array::from_fn(|dimension| problem.can_run_out(dimension));
    for significant_bits in [64, 4, 2, 1] {
        let classes = classes_at_precision(problem, is_scarce, significant_bits);
        if classes.len() <= CLASSES_MAX {
            return classes;
        }
    }
    classes_at_precision(problem, is_scarce, 0)
}

fn classes_at_precision(
    problem: &Problem,
    is_scarce: [bool; HOST_DIMENSIONS],
    significant_bits: u32,
) -> Vec<DemandClass> {
    let mut classes: IndexMap<_, DemandClass, RandomState> = IndexMap::default();
    for (index, demand) in problem.demands.iter().enumerate() {
        let host = std::array::from_fn(|dimension| {
            let amount = if is_scarce[dimension] { demand.host[dimension] } else { 0 };
            let dropped_bits =
                (u64::BITS - amount.leading_zeros()).saturating_sub(significant_bits);
            amount >> dropped_bits << dropped_bits
        });
        // Each rate is a class of its own.
        let key =
            (&demand.choices, demand.devices_per_replica, host, demand.has_rate.then_some(index));
        let class = classes.entry(key).or_insert_with(|| DemandClass {
            demands: Vec::new(),
            host,
            columns: Vec::new(),
            tiers: BTreeMap::new(),
        });
        class.demands.push(index);
    }
    classes.into_values().collect()
}

impl DemandClass {
    /// It stands for the others in everything but its amount.
    fn first_demand<'a>(&self, problem: &'a Problem) -> &'a Demand {
        &problem.demands[self.demands[0]]
    }

    /// Adds the class's columns, and the rows which require that its demand is served.
    fn add_to_program(
        &mut self,
        problem: &Problem,
        program: &mut Program,
        cost_unit: f64,
        rate_rows: RateRows,
    ) {
        let demand = self.first_demand(problem);
        let amount: u64 = self.demands.iter().map(|&index| problem.demands[index].amount).sum();
        let serving = self.add_columns(problem, program, amount, cost_unit);
        let index = self.demands[0];
        match rate_rows {
            RateRows::Covered(covers) if !covers[index].known.is_empty() => {
                self.add_cover_rows(program, &covers[index].known);
                return;
            }
            RateRows::Covered(covers) | RateRows::Summed(covers) => {
                if let Some(Covers { floor: Some(floor), .. }) = covers.get(index) {
                    self.add_floor_row(program, floor);
                }
            }
        }
        let terms = serving.iter().map(|term| (term.column, term.serves.min(amount) as f64));
        if demand.has_rate {
            program.add_row(terms.collect(), Interval::at_least(amount as f64));
            add_whole_device_rows(problem, program, demand, &serving, amount);
        } else {
            program.add_row(terms.collect(), Interval::exactly(amount as f64));
        }
    }

    /// Adds a column for each choice and, if nodes can run out, one for unplaced replicas.
    fn add_columns(
        &mut self,
        problem: &Problem,
        program: &mut Program,
        amount: u64,
        cost_unit: f64,
    ) -> Vec<ServingColumn> {
        let demand = self.first_demand(problem);
        let is_indivisible = demand.has_rate || demand.devices_per_replica > 1;
        let rank = if is_indivisible { Rank::Devices } else { Rank::Replicas };
        let mut serving = Vec::new();
        for choice in &demand.choices {
            let group = &problem.groups[choice.group];
            let load = group.load(choice.size, demand.devices_per_replica, [0; HOST_DIMENSIONS]);
            let gpus_per_node = f64::from(problem.offers[group.offer].node_type.gpus);
            let column = program.add_column(Column {
                cost: 0.0,
                max: amount.div_ceil(choice.serves) as f64,
                rank,
                weight: group.dominant_share(&load) * gpus_per_node,
            });
            self.columns.push(column);
            serving.push(ServingColumn { column, serves: choice.serves });
        }
        if demand.choices.iter().all(|choice| problem.offer_of(choice.group).max_nodes.is_some()) {
            let serves = demand.most_served();
            let column = program.add_column(Column {
                cost: problem.penalty as f64 / cost_unit,
                max: amount.div_ceil(serves) as f64,
                rank: Rank::Devices,
                weight: 1.0,
            });
            serving.push(ServingColumn { column, serves });
        }
        if demand.has_rate {
            for term in &serving {
                self.tiers.entry(term.serves).or_default().push(term.column);
            }
        }
        serving
    }

    /// Exactly one cover is chosen, and each tier has that cover's devices.
    fn add_cover_rows(&self, program: &mut Program, covers: &[Vec<u64>]) {
        let is_chosen = Column { cost: 0.0, max: 1.0, rank: Rank::Devices, weight: 10.0 };
        let cover_columns: Vec<usize> =
            covers.iter().map(|_| program.add_column(is_chosen)).collect();
        program.add_row(sum_of(&cover_columns), Interval::exactly(1.0));
        for (tier, columns) in self.tiers.values().enumerate() {
            let mut terms = sum_of(columns);
            for (&column, cover) in cover_columns.iter().zip(covers) {
                terms.push((column, -(cover[tier] as f64)));
            }
            program.add_row(terms, Interval::at_least(0.0));
        }
    }

    /// At the floor's prices, the chosen devices cost at least as much as the cheapest cover.
    fn add_floor_row(&self, program: &mut Program, floor: &PriceFloor) {
        let mut terms = Vec::new();
        for (columns, &price) in self.tiers.values().zip(&floor.tier_prices) {
            terms.extend(columns.iter().map(|&column| (column, price)));
        }
        program.add_row(terms, Interval::at_least(floor.least_cost * (1.0 - 1e-9)));
    }
}

fn sum_of(columns: &[usize]) -> Vec<Term> {
    columns.iter().map(|&column| (column, 1.0)).collect()
}

/// Fractions of devices would serve a rate far too cheaply, so these rows state the least that
/// whole devices take of the first two GPU dimensions.
fn add_whole_device_rows(
    problem: &Problem,
    program: &mut Program,
    demand: &Demand,
    serving: &[ServingColumn],
    amount: u64,
) {
    const UNPLACED_WEIGHT: u64 = 8;
    for dimension in FIRST_GPU_DIMENSION..FIRST_GPU_DIMENSION + 2 {
        let weights: Vec<u64> = demand
            .choices
            .iter()
            .map(|&choice| problem.load(demand, choice)[dimension].max(1))
            .chain([UNPLACED_WEIGHT])
            .collect();
        let terms =
            serving.iter().zip(&weights).map(|(term, &weight)| (term.column, weight as f64));
        let least = least_weight(serving, &weights, amount);
        program.add_row(terms.collect(), Interval::at_least(least as f64));
    }
}

/// A lower bound on the weight of whole devices that together serve an amount. It solves a
/// knapsack, and is exact up to `WEIGHT_MAX`.
fn least_weight(devices: &[ServingColumn], weights: &[u64], amount: u64) -> usize {
    const WEIGHT_MAX: usize = 5000;
    let mut most_served_by_weight = vec![0];
    let mut most_served = 0;
    while most_served < amount && most_served_by_weight.len() < WEIGHT_MAX {
        let total_weight = most_served_by_weight.len();
        for (device, &weight) in devices.iter().zip(weights) {
            if let Some(rest) = total_weight.checked_sub(weight as usize) {
                most_served = most_served.max(most_served_by_weight[rest] + device.serves);
            }
        }
        most_served_by_weight.push(most_served);
    }
    most_served_by_weight.len() - 1
}

fn max_replicas<'a>(
    program: &Program,
    replicas: impl IntoIterator<Item = &'a ReplicaColumn>,
) -> f64 {
    replicas.into_iter().map(|replica| program.columns[replica.column].max).sum()
}

/// Adds the columns that count nodes, and returns that of each group.
fn add_node_columns(
    problem: &Problem,
    program: &mut Program,
    replicas_by_group: &[Vec<ReplicaColumn>],
    cost_unit: f64,
) -> Vec<usize> {
    let mut node_columns = Vec::new();
    for (index, offer) in problem.offers.iter().enumerate() {
        let limit = offer.max_nodes.map_or(f64::INFINITY, |limit| limit as f64);
        let max_by_group: Vec<f64> = (0..problem.groups.len())
            .filter(|&group| problem.groups[group].offer == index)
            .map(|group| max_replicas(program, &replicas_by_group[group]).min(limit))
            .collect();
        let max = max_by_group.iter().sum::<f64>().min(limit);
        let price = offer.price as f64 / cost_unit;
        let weight = price + 0.01;
        let cost = if offer.prepaid_nodes == 0 { price } else { 0.0 };
        let total = program.add_column(Column { cost, max, rank: Rank::Nodes, weight });
        if offer.prepaid_nodes > 0 {
            let bought = Column { cost: price, max, rank: Rank::Nodes, weight: price };
            let terms = vec![(total, 1.0), (program.add_column(bought), -1.0)];
            program.add_row(terms, Interval::at_most(offer.prepaid_nodes as f64));
        }
        if max_by_group.len() == 1 {
            node_columns.push(total);
            continue;
        }
        let first = node_columns.len();
        for max in max_by_group {
            let nodes = Column { cost: 0.0, max, rank: Rank::NodesInGroup, weight };
            node_columns.push(program.add_column(nodes));
        }
        let mut terms = sum_of(&node_columns[first..]);
        terms.push((total, -1.0));
        program.add_row(terms, Interval::at_most(0.0));
    }
    node_columns
}

/// Writes the rows that keep one group's replicas within its nodes.
struct CapacityRows<'a> {
    program: &'a mut Program,
    group: &'a NodeGroup,
    node_column: usize,
    replicas: &'a [ReplicaColumn],
}

impl CapacityRows<'_> {
    /// Requires that the terms add up to no more than the nodes have.
    fn add_row(&mut self, mut terms: Vec<Term>, capacity_per_node: u64) {
        if terms.iter().any(|&(_, load)| load > 0.0) {
            terms.push((self.node_column, -(capacity_per_node as f64)));
            self.program.add_row(terms, Interval::at_most(0.0));
        }
    }

    /// One row for each layout limit of the GPUs.
    fn add_gpu_rows(&mut self) {
        // Once the devices of each size are counted, who takes which is a network flow, whose
        // solution is in whole numbers by itself.
        let mut loads: Vec<(usize, Load)> = Vec::new();
        for size in DeviceSize::all() {
            let of_size: Vec<&ReplicaColumn> = self
                .replicas
                .iter()
                .filter(|replica| replica.size == size && replica.devices == 1)
                .collect();
            if of_size.len() > 1 && self.group.only_size.is_none() {
                loads.push((self.add_device_count(&of_size), of_size[0].load));
            } else {
                loads.extend(of_size.iter().map(|replica| (replica.column, replica.load)));
            }
        }
        for replica in self.replicas.iter().filter(|replica| replica.devices > 1) {
            loads.push((replica.column, replica.load));
        }
        for dimension in FIRST_GPU_DIMENSION..self.group.capacity.len() {
            let terms = loads.iter().map(|(column, load)| (*column, load[dimension] as f64));
            self.add_row(terms.collect(), self.group.capacity[dimension]);
        }
    }

    /// Adds a column that is at least the sum of these replicas, which take one size of device.
    fn add_device_count(&mut self, replicas: &[&ReplicaColumn]) -> usize {
        let max = max_replicas(self.program, replicas.iter().copied());
        let weight = self.program.columns[replicas[0].column].weight;
        let count = self.program.add_column(Column { cost: 0.0, max, rank: Rank::Devices, weight });
        let mut terms: Vec<Term> = replicas.iter().map(|replica| (replica.column, 1.0)).collect();
        terms.push((count, -1.0));
        self.program.add_row(terms, Interval::at_most(0.0));
        count
    }

    /// The rows for CPU, RAM and whole GPUs, of which a node fits only a whole number of requests:
    /// 3 GPUs fit twice in 8, and not 2⅔ times.
    fn add_rounded_rows(&mut self, gpus_per_node: u64) {
        for dimension in [CPU_DIMENSION, RAM_DIMENSION] {
            let capacity = self.group.capacity[dimension];
            let requests: Vec<u64> =
                self.replicas.iter().map(|replica| replica.load[dimension]).collect();
            for unit in uneven_requests(&requests, capacity) {
                self.add_row_in_units(&requests, capacity, unit);
            }
            if capacity < UNLIMITED {
                self.add_row_in_units(&requests, capacity, 1);
            }
        }
        let whole_gpus: Vec<u64> = self
            .replicas
            .iter()
            .map(|replica| if replica.size.is_mig() { 0 } else { replica.devices })
            .collect();
        for unit in uneven_requests(&whole_gpus, gpus_per_node) {
            self.add_row_in_units(&whole_gpus, gpus_per_node, unit);
        }
    }

    /// A capacity row in which every amount is rounded down to whole units.
    fn add_row_in_units(&mut self, requests: &[u64], capacity: u64, unit: u64) {
        let terms = self
            .replicas
            .iter()
            .zip(requests)
            .map(|(replica, request)| (replica.column, (request / unit) as f64));
        self.add_row(terms.collect(), capacity / unit);
    }
}

/// The four largest requests that fit a capacity only a few times, and leave a remainder.
fn uneven_requests(requests: &[u64], capacity: u64) -> Vec<u64> {
    let mut uneven = requests.to_vec();
    uneven.retain(|&request| {
        request > 0 && capacity / request <= 64 && !capacity.is_multiple_of(request)
    });
    uneven.sort_unstable_by(|a, b| b.cmp(a));
    uneven.dedup();
    uneven.truncate(4);
    uneven
}
