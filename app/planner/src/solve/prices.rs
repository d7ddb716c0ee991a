//! A price for every replica, such that no node can hold more than it is worth. Their sum bounds the cost of any plan,
//! however many unlike workloads there are, and tells a well filled node from a wasteful one.
//!
//! A node's worth is spread over measures, each of which its replicas can use at most once in all. Any spread gives
//! a bound. The best is approached by making each measure dearer while more of it is wanted than of the others.

use super::problem::{Choice, HOST, Load, Need, Problem};

/// Besides its plain part of a resource, a replica is measured in halves, thirds and so on up to this.
const PARTS_MAX: u64 = 6;
/// No measure's share falls to nothing, so that it can come back.
const SHARE_MIN: f64 = 1e-5;

#[derive(Clone, Copy)]
enum Measure {
    Plain(usize),
    /// What takes more than one of `parts` + 1 equal parts fits at most `parts` times.
    Parts {
        dimension: usize,
        parts: u64,
    },
    /// What leaves less than `crumb` is counted as all, and what is less than `crumb` as nothing.
    Crumbs {
        dimension: usize,
        crumb: u64,
    },
}

impl Measure {
    fn of(self, load: &Load, capacity: &Load) -> f64 {
        let plain = |dimension: usize| load[dimension] as f64 / capacity[dimension] as f64;
        match self {
            Measure::Plain(dimension) => plain(dimension),
            Measure::Parts { dimension, parts } => match load[dimension] * (parts + 1) {
                scaled if scaled.is_multiple_of(capacity[dimension]) => plain(dimension),
                scaled => (scaled / capacity[dimension]) as f64 / parts as f64,
            },
            Measure::Crumbs { dimension, crumb } if load[dimension] < crumb => 0.0,
            Measure::Crumbs { dimension, crumb }
                if load[dimension] + crumb > capacity[dimension] =>
            {
                1.0
            }
            Measure::Crumbs { dimension, .. } => plain(dimension),
        }
    }
}

/// The measures that some of these loads take more of than of the plain resource, and the plain ones.
fn measures(loads: &[Load], capacity: &Load) -> Vec<Measure> {
    let mut measures = Vec::new();
    for dimension in (0..capacity.len()).filter(|&own| (1..u64::MAX / 4).contains(&capacity[own])) {
        let plain = Measure::Plain(dimension);
        let parts = (1..=PARTS_MAX).map(|parts| Measure::Parts { dimension, parts });
        let crumbs = (1..=6)
            .map(|step| Measure::Crumbs { dimension, crumb: capacity[dimension] * step / 14 + 1 });
        let gains = |measure: &Measure| {
            loads.iter().any(|load| measure.of(load, capacity) > plain.of(load, capacity))
        };
        measures.push(plain);
        measures.extend(parts.chain(crumbs.filter(|_| dimension < HOST)).filter(gains));
    }
    measures
}

/// A choice, with what a replica takes of each of its group's measures.
struct Use {
    choice: Choice,
    taken: Vec<f32>,
}

pub struct Prices {
    /// By need.
    uses: Vec<Vec<Use>>,
    /// By group and measure. Each group's add up to one.
    shares: Vec<Vec<f32>>,
    /// Of one node of each offer: its price, more where it is scarce, and less where it is paid for already.
    pub worth: Vec<f64>,
    pub effort: u64,
}

impl Prices {
    pub fn new(problem: &Problem) -> Prices {
        let mut loads = vec![Vec::new(); problem.groups.len()];
        for need in &problem.needs {
            for &choice in need.choices.iter() {
                loads[choice.group].push(problem.load(need, choice));
            }
        }
        let groups = || problem.groups.iter().zip(&loads);
        let measures: Vec<Vec<Measure>> =
            groups().map(|(group, loads)| measures(loads, &group.capacity)).collect();
        let least = |loads: &Vec<Load>| -> Load {
            std::array::from_fn(|dimension| {
                loads.iter().map(|load| load[dimension]).min().unwrap_or(0)
            })
        };
        let least: Vec<Load> = loads.iter().map(least).collect();
        let use_of = |need: &Need, choice: Choice| {
            let load = problem.load(need, choice);
            let capacity = &problem.groups[choice.group].capacity;
            let is_alone =
                (0..load.len()).any(|own| load[own] + least[choice.group][own] > capacity[own]);
            let taken =
                |measure: &Measure| if is_alone { 1.0 } else { measure.of(&load, capacity) as f32 };
            Use { choice, taken: measures[choice.group].iter().map(taken).collect() }
        };
        let uses_of =
            |need: &Need| need.choices.iter().map(|&choice| use_of(need, choice)).collect();
        Prices {
            uses: problem.needs.iter().map(uses_of).collect(),
            shares: measures.iter().map(|own| vec![1.0 / own.len() as f32; own.len()]).collect(),
            worth: problem
                .offers
                .iter()
                .map(|offer| offer.price.max(offer.most.is_some().into()) as f64)
                .collect(),
            effort: 0,
        }
    }

    fn price(&self, problem: &Problem, own: &Use) -> f64 {
        let part: f32 = own
            .taken
            .iter()
            .zip(&self.shares[own.choice.group])
            .map(|(taken, share)| taken * share)
            .sum();
        f64::from(part) * self.worth[problem.groups[own.choice.group].offer]
    }

    /// What a replica of a need costs on each of its choices.
    pub fn of(&self, problem: &Problem, need: usize) -> impl Iterator<Item = (Choice, f64)> {
        self.uses[need].iter().map(|own| (own.choice, self.price(problem, own)))
    }

    /// Gives every measure some share again, since what was plentiful may have become scarce.
    pub fn loosen(&mut self) {
        for shares in &mut self.shares {
            let even = 1.0 / shares.len() as f32;
            for share in shares.iter_mut() {
                *share += 0.3 * (even - *share);
            }
        }
    }

    /// Adjusts the prices to the demand that is `left` beside the nodes of each offer that are `taken`.
    /// Returns the least that this demand can add to the score. The first round moves prices by up to `pace`.
    pub fn adjust(
        &mut self,
        problem: &Problem,
        left: &[u64],
        taken: &[u64],
        rounds: u32,
        pace: f64,
    ) -> f64 {
        let mut best = (f64::MIN, self.shares.clone(), self.worth.clone());
        let mut wanted: Vec<Vec<f64>> =
            self.shares.iter().map(|shares| vec![0.0; shares.len()]).collect();
        for round in 0..rounds {
            let bound = self.shop(problem, left, taken, &mut wanted);
            if bound > best.0 {
                best = (bound, self.shares.clone(), self.worth.clone());
            }
            let to_go = f64::from(rounds - round) / f64::from(rounds);
            self.follow(problem, taken, &wanted, pace * (0.01 + to_go * to_go));
        }
        self.shares = best.1;
        self.worth = best.2;
        best.0
    }

    /// Lets every need take its cheapest choice, adds that to what is `wanted`, and returns the bound.
    fn shop(
        &mut self,
        problem: &Problem,
        left: &[u64],
        taken: &[u64],
        wanted: &mut [Vec<f64>],
    ) -> f64 {
        // Earlier rounds fade, which steadies needs that go back and forth between equal choices.
        for wanted in wanted.iter_mut().flatten() {
            *wanted *= 0.5;
        }
        let mut paid = 0.0;
        let penalty = problem.penalty as f64;
        for (index, &amount) in left.iter().enumerate().filter(|&(_, &amount)| amount > 0) {
            let priced = self.uses[index]
                .iter()
                .map(|own| (self.price(problem, own) / own.choice.serves as f64, own));
            let Some((price, own)) = priced.min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            let unplaced = penalty / problem.needs[index].best_serving() as f64;
            paid += price.min(unplaced) * amount as f64;
            let replicas =
                if price < unplaced { amount as f64 / own.choice.serves as f64 } else { 0.0 };
            let measures = wanted[own.choice.group].iter_mut().zip(&own.taken);
            for (wanted, &taken) in measures {
                *wanted += 0.5 * replicas * f64::from(taken);
            }
            self.effort += (self.uses[index].len() * (3 * own.taken.len() + 20)) as u64;
        }
        let profit = |((offer, &worth), &taken): ((&super::problem::Offer, &f64), &u64)| {
            let counts =
                [Some(taken), Some(offer.free.max(taken)), offer.most].into_iter().flatten();
            let counts = counts.filter(|&count| offer.most.is_none_or(|most| count <= most));
            let gain = |count: u64| {
                worth * (count - taken) as f64 - (offer.cost(count) - offer.cost(taken)) as f64
            };
            counts.map(gain).fold(0.0, f64::max)
        };
        // The shares are single floats, so the sum is marked down by more than they can err.
        paid * (1.0 - 2e-5)
            - problem.offers.iter().zip(&self.worth).zip(taken).map(profit).sum::<f64>()
    }

    fn follow(&mut self, problem: &Problem, taken: &[u64], wanted: &[Vec<f64>], pace: f64) {
        let mut nodes = vec![0.0; problem.offers.len()];
        for ((shares, wanted), group) in self.shares.iter_mut().zip(wanted).zip(&problem.groups) {
            let mean: f64 =
                shares.iter().zip(wanted).map(|(&share, wanted)| f64::from(share) * wanted).sum();
            nodes[group.offer] += mean;
            let moved = |(&share, wanted): (&f32, &f64)| {
                (f64::from(share) * (1.0 + pace * excess(*wanted, mean, 3.0))).max(SHARE_MIN)
            };
            let moved: Vec<f64> = shares.iter().zip(wanted).map(moved).collect();
            let sum: f64 = moved.iter().sum();
            for (share, moved) in shares.iter_mut().zip(moved) {
                *share = (moved / sum) as f32;
            }
        }
        for (((offer, worth), nodes), &taken) in
            problem.offers.iter().zip(&mut self.worth).zip(nodes).zip(taken)
        {
            let price = offer.price as f64;
            let towards = |count: u64| {
                *worth * (1.0 + 0.3 * pace * excess(nodes, count.saturating_sub(taken) as f64, 1.0))
            };
            let scarce = offer.most.map_or(price, towards);
            let paid_for = if offer.free > taken { towards(offer.free) } else { price };
            *worth = if *worth >= price && scarce > price { scarce } else { paid_for.min(price) };
        }
    }
}

/// By how much more is wanted than there is, from −0.9 to 0.9.
fn excess(wanted: f64, supply: f64, gain: f64) -> f64 {
    (gain * (wanted - supply) / supply.max(1e-9)).clamp(-0.9, 0.9)
}
