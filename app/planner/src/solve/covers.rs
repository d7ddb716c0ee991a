//! Finds covers: sets of whole devices that together serve a workload's rate.
//!
//! A program that chooses among covers cannot serve a rate with fractions of devices, so its
//! answers are nearly in whole numbers from the start.

/// So many of the cheapest covers are taken at each set of prices.
const COVERS_KEPT: usize = 8;
const VISITS_MAX: u32 = 20_000;
const EFFORT_PER_VISIT: u64 = 40;

/// The devices that serve the same amount of a rate, and the price of the cheapest.
#[derive(Clone, Copy)]
pub struct Tier {
    pub serves: u64,
    pub price: f64,
}

/// The covers that have been found for one rate.
#[derive(Clone, Default)]
pub struct Covers {
    /// Each is a number of devices for each tier.
    pub known: Vec<Vec<u64>>,
    pub floor: Option<PriceFloor>,
}

/// The least that any cover costs at some prices.
#[derive(Clone)]
pub struct PriceFloor {
    pub tier_prices: Vec<f64>,
    pub least_cost: f64,
}

impl Tier {
    fn unit_price(self) -> f64 {
        self.price / self.serves as f64
    }
}

impl Covers {
    /// Adds the cheapest covers at the tiers' prices, and the work that it took to `effort`.
    /// Returns whether the very cheapest is new.
    pub fn add_cheapest(&mut self, tiers: &[Tier], rate: u64, effort: &mut u64) -> bool {
        let mut order: Vec<usize> = (0..tiers.len()).collect();
        order.sort_by(|&a, &b| tiers[a].unit_price().total_cmp(&tiers[b].unit_price()));
        let mut search =
            CoverSearch { tiers, counts: vec![0; tiers.len()], cheapest: Vec::new(), visits: 0 };
        search.visit(&order, rate, 0.0);
        *effort += EFFORT_PER_VISIT * u64::from(search.visits);

        let Some(cheapest) = search.cheapest.first() else { return false };
        let is_new = !self.known.contains(&cheapest.counts);
        // A search that was cut short may have missed a cheaper cover.
        if search.visits < VISITS_MAX {
            let tier_prices = tiers.iter().map(|tier| tier.price).collect();
            self.floor = Some(PriceFloor { tier_prices, least_cost: cheapest.cost });
        }
        search.cheapest.retain(|cover| !self.known.contains(&cover.counts));
        self.known.extend(search.cheapest.into_iter().map(|cover| cover.counts));
        is_new
    }
}

struct PricedCover {
    cost: f64,
    counts: Vec<u64>,
}

/// A depth-first branch and bound over the tiers, with the best value for money first.
struct CoverSearch<'a> {
    tiers: &'a [Tier],
    /// The devices of each tier on the current path.
    counts: Vec<u64>,
    /// In order of cost.
    cheapest: Vec<PricedCover>,
    visits: u32,
}

impl CoverSearch<'_> {
    fn cost_to_beat(&self) -> f64 {
        self.cheapest.get(COVERS_KEPT - 1).map_or(f64::INFINITY, |cover| cover.cost)
    }

    /// Tries every number of devices of the first tier in `order`, and recurses into the others.
    fn visit(&mut self, order: &[usize], unserved: u64, spent: f64) {
        let Some((&tier, later_tiers)) = order.split_first() else { return };
        let Tier { serves, price } = self.tiers[tier];
        for count in (0..=unserved.div_ceil(serves)).rev() {
            self.visits += 1;
            self.counts[tier] = count;
            let spent = spent + count as f64 * price;
            if count * serves >= unserved {
                self.keep_if_cheap(spent, count * serves - unserved);
                continue;
            }
            let unserved = unserved - count * serves;
            let least_cost = match later_tiers.first() {
                Some(&next) => spent + unserved as f64 * self.tiers[next].unit_price(),
                None => f64::INFINITY,
            };
            if least_cost >= self.cost_to_beat() || self.visits >= VISITS_MAX {
                break;
            }
            self.visit(later_tiers, unserved, spent);
        }
        self.counts[tier] = 0;
    }

    /// Keeps the current cover if it is among the cheapest, and has no device to spare.
    fn keep_if_cheap(&mut self, cost: f64, surplus: u64) {
        let mut tiers = self.tiers.iter().zip(&self.counts);
        let is_minimal = tiers.all(|(tier, &count)| count == 0 || tier.serves > surplus);
        if is_minimal && cost < self.cost_to_beat() {
            let index = self.cheapest.partition_point(|cover| cover.cost <= cost);
            self.cheapest.insert(index, PricedCover { cost, counts: self.counts.clone() });
            self.cheapest.truncate(COVERS_KEPT);
        }
    }
}
