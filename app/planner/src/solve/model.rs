//! A problem as an integer program. It counts nodes and replicas by kind and never names one, so its
//! size does not grow with the fleet. CPU and RAM are only summed over a group, so it is a relaxation:
//! its bound holds for every real plan, and `pack` finds out whether its answer is one.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::covers::{Covers, Tier};
use super::pack::Item;
use super::problem::{Choice, HOST, Load, Problem};
use super::simplex::{Column, Program, Simplex};
use crate::fit::DeviceSize;

/// Beyond this, needs for CPU and RAM are rounded down until more workloads are alike.
const CLASSES_MAX: usize = 250;
const ANY: f64 = f64::INFINITY;

/// Needs that the program cannot tell apart.
struct Class {
    needs: Vec<usize>,
    host: [u64; HOST],
    /// One for each choice.
    columns: Vec<usize>,
    /// For a rate: its columns by what they serve.
    tiers: BTreeMap<u64, Vec<usize>>,
}

/// How a program says that a rate is served. Each has what is known of the covers, by need.
#[derive(Clone, Copy)]
pub enum Rates<'a> {
    /// By the sum of its devices, which every plan meets.
    Summed(&'a [Covers]),
    /// By one of the known covers.
    Covered(&'a [Covers]),
}

pub struct Model {
    classes: Vec<Class>,
    /// The rows before this say what is in demand, and the others what nodes hold.
    first_supply_row: usize,
    node_columns: Vec<usize>,
    /// The millionths in one of the program's units of cost.
    pub unit: f64,
}

/// Whether a node could run out of this before its cards do.
pub fn can_run_out(problem: &Problem, dimension: usize) -> bool {
    problem.needs.iter().filter(|need| need.host[dimension] > 0).any(|need| {
        need.choices.iter().any(|choice| {
            let load = problem.load(need, *choice);
            let capacity = problem.groups[choice.group].capacity;
            u128::from(load[dimension]) * u128::from(capacity[HOST])
                > u128::from(capacity[dimension]) * u128::from(load[HOST])
        })
    })
}

fn classes(problem: &Problem) -> Vec<Class> {
    let matters: [bool; HOST] = std::array::from_fn(|dimension| can_run_out(problem, dimension));
    let with_bits = |bits: u32| {
        let mut classes: IndexMap<_, Vec<usize>, RandomState> = IndexMap::default();
        for (index, need) in problem.needs.iter().enumerate() {
            let host: [u64; HOST] = std::array::from_fn(|dimension| {
                let dropped =
                    (u64::BITS - need.host[dimension].leading_zeros()).saturating_sub(bits);
                if matters[dimension] { need.host[dimension] >> dropped << dropped } else { 0 }
            });
            classes
                .entry((&need.choices, need.devices, host, need.has_rate.then_some(index)))
                .or_default()
                .push(index);
        }
        classes
            .into_iter()
            .map(|((.., host, _), needs)| Class {
                needs,
                host,
                columns: Vec::new(),
                tiers: BTreeMap::new(),
            })
            .collect::<Vec<_>>()
    };
    let mut finest_first = [64, 4, 2, 1].into_iter().map(with_bits);
    finest_first.find(|classes| classes.len() <= CLASSES_MAX).unwrap_or_else(|| with_bits(0))
}

impl Model {
    pub fn new(problem: &Problem, rates: Rates) -> (Model, Program) {
        let unit = problem.offers.iter().map(|offer| offer.price).fold(1, u64::max) as f64;
        let mut program = Program::default();
        let mut classes = classes(problem);
        // For each group: the column, the size and the load of each kind of replica that it can take.
        let mut tenants: Vec<Vec<(usize, DeviceSize, u64, Load)>> =
            vec![Vec::new(); problem.groups.len()];
        for class in &mut classes {
            class.add_demand(problem, &mut program, unit, rates);
            let need = &problem.needs[class.needs[0]];
            for (choice, &column) in need.choices.iter().zip(&class.columns) {
                let load = problem.groups[choice.group].load(choice.size, need.devices, class.host);
                tenants[choice.group].push((column, choice.size, need.devices, load));
            }
        }
        let first_supply_row = program.row_count();
        let node_columns = add_nodes(problem, &mut program, &tenants, unit);
        for (index, tenants) in tenants.iter().enumerate() {
            add_capacity(problem, &mut program, index, node_columns[index], tenants);
        }
        (Model { classes, first_supply_row, node_columns, unit }, program)
    }

    /// For each need with a rate, what its devices cost in a solved program.
    pub fn tiers(&self, problem: &Problem, simplex: &Simplex) -> Vec<(usize, Vec<Tier>)> {
        let prices = simplex.prices(self.first_supply_row);
        // Where room costs nothing, less of it is still better.
        let price = |&column: &usize| {
            prices[column].max(0.0) + 1e-7 * simplex.program.columns[column].weight
        };
        let tier = |(&serves, columns): (&u64, &Vec<usize>)| Tier {
            serves,
            price: columns.iter().map(price).fold(f64::MAX, f64::min),
        };
        let with_rates = self.classes.iter().filter(|class| problem.needs[class.needs[0]].has_rate);
        with_rates.map(|class| (class.needs[0], class.tiers.iter().map(tier).collect())).collect()
    }

    /// The nodes of each group, and the replicas, that some values stand for.
    pub fn read(&self, problem: &Problem, values: &[f64]) -> (Vec<u64>, Vec<Item>) {
        let mut items = Vec::new();
        for class in &self.classes {
            let chosen = problem.needs[class.needs[0]].choices.iter().zip(&class.columns);
            let mut chosen = chosen.flat_map(|(&choice, &column)| {
                std::iter::repeat_n(choice, values[column] as usize)
            });
            for &need in &class.needs {
                let mut left = problem.needs[need].amount;
                while left > 0 {
                    let choice = chosen.next();
                    let serves = choice
                        .map_or_else(|| problem.needs[need].best_serving(), |choice| choice.serves)
                        .min(left);
                    items.push(Item { need, serves, choice });
                    left -= serves;
                }
            }
        }
        (self.node_columns.iter().map(|&column| values[column] as u64).collect(), items)
    }
}

impl Class {
    fn add_demand(&mut self, problem: &Problem, program: &mut Program, unit: f64, rates: Rates) {
        let need = &problem.needs[self.needs[0]];
        let amount: u64 = self.needs.iter().map(|&need| problem.needs[need].amount).sum();
        let cards = |choice: &Choice| {
            let group = &problem.groups[choice.group];
            group.fraction(&group.load(choice.size, need.devices, [0; HOST]))
                * f64::from(problem.offers[group.offer].node.gpus)
        };
        let rank = if need.has_rate || need.devices > 1 { 2 } else { 3 };
        let column = |choice: &Choice| Column {
            cost: 0.0,
            most: amount.div_ceil(choice.serves) as f64,
            rank,
            weight: cards(choice),
        };
        self.columns = need.choices.iter().map(|choice| program.column(column(choice))).collect();
        let mut served: Vec<(usize, u64)> = self
            .columns
            .iter()
            .zip(&need.choices)
            .map(|(&column, choice)| (column, choice.serves))
            .collect();
        let is_limited = need
            .choices
            .iter()
            .all(|choice| problem.offers[problem.groups[choice.group].offer].most.is_some());
        if is_limited {
            let cost = problem.penalty as f64 / unit;
            let most = amount.div_ceil(need.best_serving()) as f64;
            served.push((
                program.column(Column { cost, most, rank: 2, weight: 1.0 }),
                need.best_serving(),
            ));
        }
        for &(column, serves) in served.iter().filter(|_| need.has_rate) {
            self.tiers.entry(serves).or_default().push(column);
        }
        match rates {
            Rates::Covered(covers) if !covers[self.needs[0]].known.is_empty() => {
                return self.add_covers(program, &covers[self.needs[0]].known);
            }
            Rates::Covered(covers) | Rates::Summed(covers) => {
                if let Some((prices, least)) =
                    covers.get(self.needs[0]).and_then(|own| own.floor.as_ref())
                {
                    let priced = self.tiers.values().zip(prices);
                    let terms = priced.flat_map(|(columns, &price)| {
                        columns.iter().map(move |&column| (column, price))
                    });
                    program.row(terms.collect(), [least * (1.0 - 1e-9), ANY]);
                }
            }
        }
        let terms =
            served.iter().map(|&(column, serves)| (column, serves.min(amount) as f64)).collect();
        program.row(terms, [amount as f64, if need.has_rate { ANY } else { amount as f64 }]);
        // Parts of devices would meet a rate far too cheaply, so say what whole ones take at the least.
        for dimension in (HOST..HOST + 2).filter(|_| need.has_rate) {
            let weights = need
                .choices
                .iter()
                .map(|&choice| problem.load(need, choice)[dimension].max(1))
                .chain([8]);
            let weighed: Vec<(usize, u64, u64)> = served
                .iter()
                .zip(weights)
                .map(|(&(column, serves), weight)| (column, serves, weight))
                .collect();
            let terms =
                weighed.iter().map(|&(column, _, weight)| (column, weight as f64)).collect();
            program.row(terms, [least_weight(&weighed, amount) as f64, ANY]);
        }
    }

    /// Exactly one cover is chosen, and each tier has its devices.
    fn add_covers(&self, program: &mut Program, covers: &[Vec<u64>]) {
        let column = |_| program.column(Column { cost: 0.0, most: 1.0, rank: 2, weight: 10.0 });
        let chosen: Vec<usize> = covers.iter().map(column).collect();
        program.row(chosen.iter().map(|&column| (column, 1.0)).collect(), [1.0, 1.0]);
        for (tier, columns) in self.tiers.values().enumerate() {
            let wanted =
                chosen.iter().zip(covers).map(|(&column, cover)| (column, -(cover[tier] as f64)));
            program.row(
                columns.iter().map(|&column| (column, 1.0)).chain(wanted).collect(),
                [0.0, ANY],
            );
        }
    }
}

/// The least weight of whole devices that together serve an amount, or some less than that.
fn least_weight(devices: &[(usize, u64, u64)], amount: u64) -> usize {
    const WEIGHT_MAX: usize = 5000;
    let mut most_served = vec![0];
    while most_served[most_served.len() - 1] < amount && most_served.len() < WEIGHT_MAX {
        let with = |&(_, serves, weight): &(usize, u64, u64)| {
            Some(most_served[most_served.len().checked_sub(weight as usize)?] + serves)
        };
        most_served.push(
            devices.iter().filter_map(with).fold(most_served[most_served.len() - 1], u64::max),
        );
    }
    most_served.len() - 1
}

/// Returns the column of each group's number of nodes.
fn add_nodes(
    problem: &Problem,
    program: &mut Program,
    tenants: &[Vec<(usize, DeviceSize, u64, Load)>],
    unit: f64,
) -> Vec<usize> {
    let mut columns = Vec::new();
    for (index, offer) in problem.offers.iter().enumerate() {
        let groups: Vec<usize> = (0..problem.groups.len())
            .filter(|&group| problem.groups[group].offer == index)
            .collect();
        let replicas = |group: usize| {
            tenants[group].iter().map(|tenant| program.columns[tenant.0].most).sum::<f64>()
        };
        let limit = offer.most.map_or(ANY, |most| most as f64);
        let most_of: Vec<f64> = groups.iter().map(|&group| replicas(group).min(limit)).collect();
        let price = offer.price as f64 / unit;
        let most = most_of.iter().sum::<f64>().min(limit);
        let total = program.column(Column {
            cost: if offer.free == 0 { price } else { 0.0 },
            most,
            rank: 0,
            weight: price + 0.01,
        });
        if offer.free > 0 {
            let paid = program.column(Column { cost: price, most, rank: 0, weight: price });
            program.row(vec![(total, 1.0), (paid, -1.0)], [-ANY, offer.free as f64]);
        }
        if groups.len() == 1 {
            columns.push(total);
            continue;
        }
        let own: Vec<usize> = most_of
            .into_iter()
            .map(|most| program.column(Column { cost: 0.0, most, rank: 1, weight: price + 0.01 }))
            .collect();
        program.row(
            own.iter().map(|&column| (column, 1.0)).chain([(total, -1.0)]).collect(),
            [-ANY, 0.0],
        );
        columns.extend(own);
    }
    columns
}

fn add_capacity(
    problem: &Problem,
    program: &mut Program,
    index: usize,
    nodes: usize,
    tenants: &[(usize, DeviceSize, u64, Load)],
) {
    let group = &problem.groups[index];
    let within = |program: &mut Program, mut terms: Vec<(usize, f64)>, capacity: u64| {
        if terms.iter().any(|&(_, load)| load > 0.0) {
            terms.push((nodes, -(capacity as f64)));
            program.row(terms, [-ANY, 0.0]);
        }
    };
    // With the devices of each size counted, who takes which is a flow, and so whole by itself.
    let mut on_cards: Vec<(usize, Load)> = Vec::new();
    for size in (0..DeviceSize::COUNT).map(DeviceSize) {
        let own: Vec<_> =
            tenants.iter().filter(|tenant| tenant.1 == size && tenant.2 == 1).collect();
        if own.len() > 1 && group.only.is_none() {
            let most = own.iter().map(|tenant| program.columns[tenant.0].most).sum();
            let weight = program.columns[own[0].0].weight;
            let sum = program.column(Column { cost: 0.0, most, rank: 2, weight });
            program.row(
                own.iter().map(|tenant| (tenant.0, 1.0)).chain([(sum, -1.0)]).collect(),
                [-ANY, 0.0],
            );
            on_cards.push((sum, own[0].3));
        } else {
            on_cards.extend(own.iter().map(|tenant| (tenant.0, tenant.3)));
        }
    }
    on_cards
        .extend(tenants.iter().filter(|tenant| tenant.2 > 1).map(|tenant| (tenant.0, tenant.3)));
    for dimension in HOST..group.capacity.len() {
        within(
            program,
            on_cards.iter().map(|(column, load)| (*column, load[dimension] as f64)).collect(),
            group.capacity[dimension],
        );
    }

    // What a node holds only so many of: 3 cards fit twice in 8, and not 2⅔ times.
    let gpus = u64::from(problem.offers[group.offer].node.gpus);
    for (dimension, capacity) in
        [(Some(0), group.capacity[0]), (Some(1), group.capacity[1]), (None, gpus)]
    {
        let amount = |tenant: &(usize, DeviceSize, u64, Load)| {
            dimension.map_or(if tenant.1.is_mig() { 0 } else { tenant.2 }, |own| tenant.3[own])
        };
        let mut pieces: Vec<u64> = tenants
            .iter()
            .map(amount)
            .filter(|&piece| piece > 0 && capacity / piece <= 64 && capacity % piece > 0)
            .collect();
        pieces.sort_unstable_by(|a, b| b.cmp(a));
        pieces.dedup();
        let is_limited = capacity < u64::MAX / 4;
        for piece in pieces.into_iter().take(4).chain(dimension.filter(|_| is_limited).map(|_| 1)) {
            within(
                program,
                tenants.iter().map(|tenant| (tenant.0, (amount(tenant) / piece) as f64)).collect(),
                capacity / piece,
            );
        }
    }
}
