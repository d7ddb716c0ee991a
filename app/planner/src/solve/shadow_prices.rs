//! A shadow price for every replica, such that no node can fit more than it is worth.
//!
//! The sum of the prices bounds the cost of any plan, however many different workloads there are.
//! They also tell a well filled node from a wasteful one.
//!
//! A node's worth is split among measures (dual feasible functions), of each of which the replicas
//! on one node take at most 1 in all. Any split gives a bound. The best is approached by raising
//! the share of each measure while it is in more demand than the others.

use std::cmp::Ordering;

use super::problem::{DeviceChoice, HOST_DIMENSIONS, Load, Offer, Problem, UNLIMITED};

/// Besides its plain fraction of a resource, a replica is measured in halves, thirds and so on.
const PARTS_MAX: u64 = 6;
/// No measure's share falls to nothing, so that it can come back.
const SHARE_MIN: f64 = 1e-5;

/// A way to count how much of a node a load takes in one dimension.
#[derive(Clone, Copy)]
enum Measure {
    Plain {
        dimension: usize,
    },
    /// What takes more than one of `parts` + 1 equal parts fits at most `parts` times.
    Parts {
        dimension: usize,
        parts: u64,
    },
    /// What leaves less than `threshold` counts as all, and what is less than that as nothing.
    Threshold {
        dimension: usize,
        threshold: u64,
    },
}

impl Measure {
    fn of(self, load: &Load, capacity: &Load) -> f64 {
        let plain = |dimension: usize| load[dimension] as f64 / capacity[dimension] as f64;
        match self {
            Measure::Plain { dimension } => plain(dimension),
            Measure::Parts { dimension, parts } => {
                let scaled = load[dimension] * (parts + 1);
                if scaled.is_multiple_of(capacity[dimension]) {
                    plain(dimension)
                } else {
                    (scaled / capacity[dimension]) as f64 / parts as f64
                }
            }
            Measure::Threshold { dimension, threshold } => {
                if load[dimension] < threshold {
                    0.0
                } else if load[dimension] + threshold > capacity[dimension] {
                    1.0
                } else {
                    plain(dimension)
                }
            }
        }
    }
}

/// The plain measures, and those by which some of these loads take more than by the plain one.
fn useful_measures(loads: &[Load], capacity: &Load) -> Vec<Measure> {
    let mut measures = Vec::new();
    for dimension in 0..capacity.len() {
        if !(1..UNLIMITED).contains(&capacity[dimension]) {
            continue;
        }
        let plain = Measure::Plain { dimension };
        let mut candidates: Vec<Measure> =
            (1..=PARTS_MAX).map(|parts| Measure::Parts { dimension, parts }).collect();
        if dimension < HOST_DIMENSIONS {
            for fourteenths in 1..=6 {
                let threshold = capacity[dimension] * fourteenths / 14 + 1;
                candidates.push(Measure::Threshold { dimension, threshold });
            }
        }
        candidates.retain(|measure| {
            loads.iter().any(|load| measure.of(load, capacity) > plain.of(load, capacity))
        });
        measures.push(plain);
        measures.extend(candidates);
    }
    measures
}

/// The measures of one group of nodes.
struct GroupMeasures<'a> {
    measures: Vec<Measure>,
    capacity: &'a Load,
    /// The least that any replica takes in each dimension.
    least_load: Load,
}

impl<'a> GroupMeasures<'a> {
    fn new(loads: &[Load], capacity: &'a Load) -> Self {
        let least_load = std::array::from_fn(|dimension| {
            loads.iter().map(|load| load[dimension]).min().unwrap_or(0)
        });
        GroupMeasures { measures: useful_measures(loads, capacity), capacity, least_load }
    }

    /// What a load takes of each measure. One that leaves room for no other takes all.
    fn usage(&self, load: &Load) -> Vec<f32> {
        let is_alone = (0..load.len()).any(|dimension| {
            load[dimension] + self.least_load[dimension] > self.capacity[dimension]
        });
        if is_alone {
            return vec![1.0; self.measures.len()];
        }
        self.measures.iter().map(|measure| measure.of(load, self.capacity) as f32).collect()
    }
}

/// A choice, with what one replica takes of each of its group's measures.
struct MeasuredChoice {
    choice: DeviceChoice,
    usage: Vec<f32>,
}

/// A choice, with the shadow price of one replica on it.
pub struct PricedChoice {
    pub choice: DeviceChoice,
    pub price: f64,
}

impl PricedChoice {
    pub fn cmp_price(&self, other: &PricedChoice) -> Ordering {
        self.price.total_cmp(&other.price)
    }
}

/// The current prices of one problem's replicas.
pub struct ShadowPrices {
    /// By demand.
    choices: Vec<Vec<MeasuredChoice>>,
    /// By group and measure: its share of a node's worth. Each group's add up to one.
    shares: Vec<Vec<f32>>,
    /// By offer: a node's price, or more where nodes are scarce and less where they are prepaid.
    pub node_worth: Vec<f64>,
    pub effort: u64,
}

impl ShadowPrices {
    pub fn new(problem: &Problem) -> ShadowPrices {
        let mut loads_by_group = vec![Vec::new(); problem.groups.len()];
        for demand in &problem.demands {
            for &choice in &demand.choices {
                loads_by_group[choice.group].push(problem.load(demand, choice));
            }
        }
        let groups: Vec<GroupMeasures> = problem
            .groups
            .iter()
            .zip(&loads_by_group)
            .map(|(group, loads)| GroupMeasures::new(loads, &group.capacity))
            .collect();
        let mut choices = Vec::new();
        for demand in &problem.demands {
            let measured = demand.choices.iter().map(|&choice| MeasuredChoice {
                choice,
                usage: groups[choice.group].usage(&problem.load(demand, choice)),
            });
            choices.push(measured.collect());
        }
        let shares = groups
            .iter()
            .map(|group| group.measures.len())
            .map(|measures| vec![1.0 / measures as f32; measures])
            .collect();
        // A limited offer starts above zero, so that scarcity can raise its worth.
        let node_worth = problem
            .offers
            .iter()
            .map(|offer| if offer.max_nodes.is_some() { offer.price.max(1) } else { offer.price })
            .map(|price| price as f64)
            .collect();
        ShadowPrices { choices, shares, node_worth, effort: 0 }
    }

    fn price(&self, problem: &Problem, measured: &MeasuredChoice) -> f64 {
        let group = measured.choice.group;
        let usage = measured.usage.iter().zip(&self.shares[group]);
        let share_of_node: f32 = usage.map(|(usage, share)| usage * share).sum();
        f64::from(share_of_node) * self.node_worth[problem.groups[group].offer]
    }

    /// What a replica of a demand costs on each of its choices.
    pub fn priced_choices(
        &self,
        problem: &Problem,
        demand: usize,
    ) -> impl Iterator<Item = PricedChoice> {
        self.choices[demand].iter().map(|measured| PricedChoice {
            choice: measured.choice,
            price: self.price(problem, measured),
        })
    }

    /// Gives every measure some share again, since what was plentiful may have become scarce.
    pub fn loosen(&mut self) {
        for shares in &mut self.shares {
            let even_share = 1.0 / shares.len() as f32;
            for share in shares {
                *share += 0.3 * (even_share - *share);
            }
        }
    }

    /// [`Self::adjust`] for the whole problem, before any node is taken.
    pub fn adjust_to_all_demand(&mut self, problem: &Problem, rounds: u32, step_size: f64) -> f64 {
        let amounts: Vec<u64> = problem.demands.iter().map(|demand| demand.amount).collect();
        self.adjust(problem, &amounts, &vec![0; problem.offers.len()], rounds, step_size)
    }

    /// Adjusts the prices to the demand that is `unserved` after some nodes have been taken.
    /// Returns the least that this demand can add to the score. The first round moves prices by up
    /// to `step_size`, and later rounds by less.
    pub fn adjust(
        &mut self,
        problem: &Problem,
        unserved: &[u64],
        nodes_by_offer: &[u64],
        rounds: u32,
        step_size: f64,
    ) -> f64 {
        let mut best_bound = f64::MIN;
        let mut best_shares = self.shares.clone();
        let mut best_worth = self.node_worth.clone();
        let mut measure_demand: Vec<Vec<f64>> =
            self.shares.iter().map(|shares| vec![0.0; shares.len()]).collect();
        for round in 0..rounds {
            let paid = self.buy_cheapest(problem, unserved, &mut measure_demand);
            // The shares are single floats, so the sum is marked down by more than they can err.
            let bound = paid * (1.0 - 2e-5) - self.suppliers_profit(problem, nodes_by_offer);
            if bound > best_bound {
                best_bound = bound;
                best_shares.clone_from(&self.shares);
                best_worth.clone_from(&self.node_worth);
            }
            let remaining = f64::from(rounds - round) / f64::from(rounds);
            let step_size = step_size * (0.01 + remaining * remaining);
            let wanted_nodes = self.update_shares(problem, &measure_demand, step_size);
            self.update_node_worth(problem, &wanted_nodes, nodes_by_offer, step_size);
        }
        self.shares = best_shares;
        self.node_worth = best_worth;
        best_bound
    }

    /// Lets every demand take its cheapest choice, and adds that to the demand for each measure.
    /// Returns what they pay in all.
    fn buy_cheapest(
        &mut self,
        problem: &Problem,
        unserved: &[u64],
        measure_demand: &mut [Vec<f64>],
    ) -> f64 {
        // Earlier rounds fade, which steadies demands that go back and forth between equal choices.
        for wanted in measure_demand.iter_mut().flatten() {
            *wanted *= 0.5;
        }
        let mut paid = 0.0;
        for (demand, &amount) in unserved.iter().enumerate().filter(|&(_, &amount)| amount > 0) {
            let cheapest = self.choices[demand]
                .iter()
                .map(|option| (self.price(problem, option) / option.choice.serves as f64, option))
                .min_by(|(price, _), (other_price, _)| price.total_cmp(other_price));
            let Some((unit_price, MeasuredChoice { choice, usage })) = cheapest else { continue };
            let unit_penalty =
                problem.penalty as f64 / problem.demands[demand].most_served() as f64;
            paid += unit_price.min(unit_penalty) * amount as f64;
            let replicas =
                if unit_price < unit_penalty { amount as f64 / choice.serves as f64 } else { 0.0 };
            for (wanted, &usage) in measure_demand[choice.group].iter_mut().zip(usage) {
                *wanted += 0.5 * replicas * f64::from(usage);
            }
            self.effort += (self.choices[demand].len() * (3 * usage.len() + 20)) as u64;
        }
        paid
    }

    /// The most by which the worth of further nodes can exceed their cost.
    fn suppliers_profit(&self, problem: &Problem, nodes_by_offer: &[u64]) -> f64 {
        let offers = problem.offers.iter().zip(&self.node_worth).zip(nodes_by_offer);
        offers.map(|((offer, &worth), &taken)| max_profit(offer, worth, taken)).sum()
    }

    /// Raises the shares of the measures in most demand. Returns the nodes wanted of each offer.
    fn update_shares(
        &mut self,
        problem: &Problem,
        measure_demand: &[Vec<f64>],
        step_size: f64,
    ) -> Vec<f64> {
        let mut wanted_nodes = vec![0.0; problem.offers.len()];
        let groups = self.shares.iter_mut().zip(measure_demand).zip(&problem.groups);
        for ((shares, wanted), group) in groups {
            let measures = shares.iter().map(|&share| f64::from(share)).zip(wanted);
            let mean: f64 = measures.clone().map(|(share, wanted)| share * wanted).sum();
            wanted_nodes[group.offer] += mean;
            let moved: Vec<f64> = measures
                .map(|(share, &wanted)| {
                    share * (1.0 + step_size * excess_demand(wanted, mean, 3.0))
                })
                .map(|share| share.max(SHARE_MIN))
                .collect();
            let total: f64 = moved.iter().sum();
            for (share, moved) in shares.iter_mut().zip(moved) {
                *share = (moved / total) as f32;
            }
        }
        wanted_nodes
    }

    /// Raises the worth of offers that run out, and lowers that of unused prepaid nodes.
    fn update_node_worth(
        &mut self,
        problem: &Problem,
        wanted_nodes: &[f64],
        nodes_by_offer: &[u64],
        step_size: f64,
    ) {
        for (index, offer) in problem.offers.iter().enumerate() {
            let worth = self.node_worth[index];
            let price = offer.price as f64;
            let taken = nodes_by_offer[index];
            let worth_at_supply = |nodes: u64| {
                let supply = nodes.saturating_sub(taken) as f64;
                worth * (1.0 + 0.3 * step_size * excess_demand(wanted_nodes[index], supply, 1.0))
            };
            let scarce_worth = offer.max_nodes.map_or(price, worth_at_supply);
            self.node_worth[index] = if worth >= price && scarce_worth > price {
                scarce_worth
            } else if offer.prepaid_nodes > taken {
                worth_at_supply(offer.prepaid_nodes).min(price)
            } else {
                price
            };
        }
    }
}

/// Profit is linear in between, so it peaks at no more nodes, at the prepaid ones, or at the limit.
fn max_profit(offer: &Offer, worth: f64, taken: u64) -> f64 {
    [taken, offer.prepaid_nodes.max(taken)]
        .into_iter()
        .chain(offer.max_nodes)
        .filter(|&nodes| offer.max_nodes.is_none_or(|limit| nodes <= limit))
        .map(|nodes| {
            worth * (nodes - taken) as f64 - (offer.cost(nodes) - offer.cost(taken)) as f64
        })
        .fold(0.0, f64::max)
}

/// By how much demand exceeds supply, relative to the supply and clamped to ±0.9.
fn excess_demand(demand: f64, supply: f64, gain: f64) -> f64 {
    (gain * (demand - supply) / supply.max(1e-9)).clamp(-0.9, 0.9)
}
