//! What there is to decide: which nodes can be had, and where each workload's replicas can go.

use rust_decimal::prelude::ToPrimitive;

use crate::fit::DeviceSize;
use crate::scenario::{
    Billing, MILLION, MigStrategy, PlanFleet, PlanNodeType, PlanWorkload, Scenario,
};

/// A node's CPU and RAM, then the limits of its cards.
pub type Load = [u64; 8];
pub const HOST: usize = 2;
/// It keeps the penalty within 64 bits.
const SPREAD_MAX: u64 = 200;

pub struct Problem {
    pub offers: Vec<Offer>,
    pub groups: Vec<Group>,
    pub needs: Vec<Need>,
    /// What leaving a replica without a place counts as: more than any way of placing it could cost.
    pub penalty: u64,
}

pub struct Offer {
    pub kind: usize,
    pub node: PlanNodeType,
    /// In millionths an hour. Where no type has a price, each GPU counts as one.
    pub price: u64,
    /// So many are paid for already.
    pub free: u64,
    pub most: Option<u64>,
}

/// Nodes of one offer that may have the same devices.
pub struct Group {
    pub offer: usize,
    /// `None` where each card may be cut as it likes.
    pub only: Option<DeviceSize>,
    pub capacity: Load,
    weights: [Load; DeviceSize::COUNT],
}

pub struct Need {
    pub workload: usize,
    pub amount: u64,
    pub has_rate: bool,
    pub devices: u64,
    pub host: [u64; HOST],
    pub choices: Vec<Choice>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Choice {
    pub group: usize,
    pub size: DeviceSize,
    pub serves: u64,
}

impl Need {
    pub fn best_serving(&self) -> u64 {
        self.choices.iter().map(|choice| choice.serves).fold(1, u64::max)
    }
}

impl Offer {
    pub fn cost(&self, nodes: u64) -> u64 {
        self.price * nodes.saturating_sub(self.free)
    }
}

impl Group {
    fn new(offer: usize, node: &PlanNodeType, only: Option<DeviceSize>) -> Group {
        let mut group =
            Group { offer, only, capacity: Load::default(), weights: Default::default() };
        group.capacity[..HOST].copy_from_slice(
            &[node.cpu_milli, node.ram_mib].map(|amount| amount.unwrap_or(u64::MAX / 4)),
        );
        if let Some(size) = only {
            group.capacity[HOST] = u64::from(
                node.gpus * node.geometry.profiles.get(size.0).map_or(1, |cut| cut.max_per_gpu),
            );
            group.weights[size.0][HOST] = 1;
        }
        for (limit, dimension) in
            node.geometry.limits().iter().zip(HOST..).filter(|_| only.is_none())
        {
            group.capacity[dimension] = u64::from(node.gpus * limit.per_gpu);
            let weights = limit.weights.into_iter().chain([limit.per_gpu]);
            for (load, weight) in group.weights.iter_mut().zip(weights) {
                load[dimension] = weight.into();
            }
        }
        group
    }

    pub fn load(&self, size: DeviceSize, devices: u64, host: [u64; HOST]) -> Load {
        std::array::from_fn(|dimension| {
            host.get(dimension)
                .copied()
                .unwrap_or_else(|| self.weights[size.0][dimension] * devices)
        })
    }

    /// The ten-thousandths of a node's CPU or RAM that a load takes, whichever is more.
    pub fn host_part(&self, load: &Load) -> u64 {
        (0..HOST)
            .map(|dimension| load[dimension] * 10_000 / self.capacity[dimension].max(1))
            .max()
            .unwrap_or(0)
    }

    /// The part of a node that a load takes of what is scarcest for it.
    pub fn fraction(&self, load: &Load) -> f64 {
        load.iter()
            .zip(self.capacity)
            .map(|(&load, capacity)| load as f64 / capacity.max(1) as f64)
            .fold(0.0, f64::max)
    }

    fn choices(
        &self,
        index: usize,
        node: &PlanNodeType,
        workload: &PlanWorkload,
        choices: &mut Vec<Choice>,
    ) {
        let first = choices.len();
        // The whole card comes first, since it is better than a MIG instance that fills the card.
        let sizes = [DeviceSize::WHOLE]
            .into_iter()
            .chain((0..node.geometry.profiles.len()).map(DeviceSize));
        for size in sizes.filter(|&size| self.only.is_none_or(|only| only == size)) {
            let Some(serves) = node.demand_served(workload, size) else { continue };
            let new = Choice { group: index, size, serves };
            let beats = |a: &Choice, b: &Choice| {
                a.serves >= b.serves
                    && self.weights[a.size.0]
                        .iter()
                        .zip(&self.weights[b.size.0])
                        .all(|(a, b)| a <= b)
            };
            if !choices[first..].iter().any(|known| beats(known, &new)) {
                choices.retain(|known| known.group != index || !beats(&new, known));
                choices.push(new);
            }
        }
    }
}

impl Problem {
    /// For the demand that is `left` beside the nodes that are `kept`, among some of the types.
    pub fn new(
        scenario: &Scenario,
        strategy: MigStrategy,
        kinds: &[usize],
        kept: &PlanFleet,
        left: &[u64],
    ) -> Problem {
        let types = scenario.plan.types.len();
        let used = kept.node_counts(types);
        let today = scenario.today.node_counts(types);
        let has_prices = scenario.has_prices();
        let offer = |&kind: &usize| {
            let mut node = scenario.plan.types[kind].clone();
            let is_owned = node.billing == Billing::Owned;
            // Any layout may go to any of the owned nodes, so it must fit beside the other pods of each.
            for real in scenario.dropped_nodes(kind).iter().filter(|_| is_owned) {
                let [cpu, ram] = scenario.plan.types[kind].room_beside(real.non_gpu_pods);
                node.cpu_milli = node.cpu_milli.min(Some(cpu));
                node.ram_mib = node.ram_mib.min(Some(ram));
            }
            // No price is not a price of zero, so beside priced types no more are taken than there are.
            let is_capped = node.hourly.is_none() && (has_prices || today[kind] > 0);
            let most = node.max_nodes.into_iter().chain(is_capped.then_some(today[kind])).min();
            let free = if is_owned && has_prices {
                today[kind].saturating_sub(used[kind]).into()
            } else {
                0
            };
            let hourly = node.hourly.or((!has_prices).then(|| node.gpus.into()));
            let price = hourly
                .and_then(|price| (price * rust_decimal::Decimal::from(MILLION)).round().to_u64());
            Offer {
                kind,
                price: price.unwrap_or(0),
                free,
                most: most.map(|most| most.saturating_sub(used[kind]).into()),
                node,
            }
        };
        let offers: Vec<Offer> =
            kinds.iter().map(offer).filter(|offer| offer.most != Some(0)).collect();
        let has_rates = scenario.workloads.iter().any(|workload| workload.rate.is_some());
        let mut groups = Vec::new();
        for (index, Offer { node, .. }) in offers.iter().enumerate() {
            let is_useful = |size: &DeviceSize| {
                has_rates
                    || node.geometry.profiles.get(size.0).is_none_or(|cut| cut.max_per_gpu > 1)
            };
            match strategy {
                MigStrategy::Mixed if !node.geometry.profiles.is_empty() => {
                    groups.push(Group::new(index, node, None))
                }
                MigStrategy::Single => groups.extend(
                    node.geometry
                        .sizes()
                        .filter(is_useful)
                        .map(|size| Group::new(index, node, Some(size))),
                ),
                _ => groups.push(Group::new(index, node, Some(DeviceSize::WHOLE))),
            }
        }
        let need = |(number, workload): (usize, &PlanWorkload)| {
            let mut choices = Vec::new();
            for (index, group) in groups.iter().enumerate().filter(|(_, group)| {
                offers[group.offer].node.admits(workload, scenario.allowed_moves)
            }) {
                group.choices(index, &offers[group.offer].node, workload, &mut choices);
            }
            let devices = workload.devices_per_replica().into();
            let host = [workload.cpu_milli, workload.ram_mib];
            Need {
                workload: number,
                amount: left[number],
                has_rate: workload.rate.is_some(),
                devices,
                host,
                choices,
            }
        };
        let needs =
            scenario.workloads.iter().enumerate().filter(|&(number, _)| left[number] > 0).map(need);
        let needs: Vec<Need> = needs.filter(|need| !need.choices.is_empty()).collect();
        // Once the best devices have run out, it takes several of the worst to serve as much.
        let spread = |need: &Need| {
            need.choices.iter().map(|own| need.best_serving().div_ceil(own.serves)).max()
        };
        let is_limited = offers.iter().any(|offer| offer.most.is_some());
        let spread = needs
            .iter()
            .filter(|_| is_limited)
            .filter_map(spread)
            .max()
            .unwrap_or(1)
            .min(SPREAD_MAX);
        let penalty = (4 * offers.iter().map(|offer| offer.price).sum::<u64>()).max(1) * spread;
        Problem { needs, offers, groups, penalty }
    }

    pub fn load(&self, need: &Need, choice: Choice) -> Load {
        self.groups[choice.group].load(choice.size, need.devices, need.host)
    }

    /// What a replica would cost if nodes could be had in parts.
    pub fn share_of_price(&self, need: &Need, choice: Choice) -> f64 {
        let group = &self.groups[choice.group];
        group.fraction(&self.load(need, choice)) * self.offers[group.offer].price as f64
    }

    /// Of so many nodes of each offer.
    pub fn cost(&self, nodes: &[u64]) -> u64 {
        self.offers.iter().zip(nodes).map(|(offer, &nodes)| offer.cost(nodes)).sum()
    }

    /// What the search makes least.
    pub fn score(&self, cost: u64, unplaced: u64) -> u128 {
        u128::from(cost) + u128::from(unplaced) * u128::from(self.penalty)
    }

    /// Every cost is a multiple of this.
    pub fn cost_step(&self) -> u64 {
        fn common(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { common(b, a % b) }
        }
        self.offers.iter().map(|offer| offer.price).fold(self.penalty, common)
    }
}

/// The types in sets between which no workload can move, so that each can be solved alone.
pub fn independent_sets(scenario: &Scenario) -> Vec<Vec<usize>> {
    let types = &scenario.plan.types;
    let mut set_of: Vec<usize> = (0..types.len()).collect();
    for workload in scenario.workloads.iter().filter(|workload| workload.demand() > 0) {
        let mut admitting =
            (0..types.len()).filter(|&kind| types[kind].admits(workload, scenario.allowed_moves));
        let Some(first) = admitting.next() else { continue };
        for other in admitting {
            let from = set_of[other];
            let to = set_of[first];
            if from != to {
                for set in set_of.iter_mut().filter(|set| **set == from) {
                    *set = to;
                }
            }
        }
    }
    let members =
        |set: usize| (0..types.len()).filter(|&kind| set_of[kind] == set).collect::<Vec<_>>();
    (0..types.len()).map(members).filter(|kinds| !kinds.is_empty()).collect()
}
