//! The sets of whole devices that serve a workload's rate. A program that chooses among them cannot meet a rate
//! with parts of devices, so its answers are nearly whole from the start.

/// So many of the cheapest are taken at each set of prices.
const KEPT: usize = 8;
const VISITS_MAX: u32 = 20_000;

/// One kind of device: what it serves, and what it costs.
#[derive(Clone, Copy)]
pub struct Tier {
    pub serves: u64,
    pub price: f64,
}

/// What is known of one rate.
#[derive(Clone, Default)]
pub struct Covers {
    /// Each is a number of devices for each tier.
    pub known: Vec<Vec<u64>>,
    /// A price for each tier, and the least that any cover costs at those.
    pub floor: Option<(Vec<f64>, f64)>,
}

impl Covers {
    /// Adds the cheapest covers at these prices. Returns whether the very cheapest is new, and the work done.
    pub fn extend(&mut self, tiers: &[Tier], rate: u64) -> (bool, u64) {
        let mut order: Vec<usize> = (0..tiers.len()).collect();
        order.sort_by(|&a, &b| tiers[a].per_unit().total_cmp(&tiers[b].per_unit()));
        let mut walk =
            Walk { tiers, counts: vec![0; tiers.len()], cheapest: Vec::new(), visits: 0 };
        walk.visit(&order, rate, 0.0);
        let is_new = walk.cheapest.first().is_some_and(|(_, cover)| !self.known.contains(cover));
        if let Some(&(least, _)) = walk.cheapest.first().filter(|_| walk.visits < VISITS_MAX) {
            self.floor = Some((tiers.iter().map(|tier| tier.price).collect(), least));
        }
        walk.cheapest.retain(|(_, cover)| !self.known.contains(cover));
        self.known.extend(walk.cheapest.into_iter().map(|(_, cover)| cover));
        (is_new, 40 * u64::from(walk.visits))
    }
}

impl Tier {
    fn per_unit(self) -> f64 {
        self.price / self.serves as f64
    }
}

/// Branch and bound over the tiers, the best value first.
struct Walk<'a> {
    tiers: &'a [Tier],
    counts: Vec<u64>,
    cheapest: Vec<(f64, Vec<u64>)>,
    visits: u32,
}

impl Walk<'_> {
    fn to_beat(&self) -> f64 {
        self.cheapest.get(KEPT - 1).map_or(f64::INFINITY, |&(price, _)| price)
    }

    fn visit(&mut self, order: &[usize], left: u64, spent: f64) {
        let Some((&own, rest)) = order.split_first() else { return };
        let Tier { serves, price } = self.tiers[own];
        for count in (0..=left.div_ceil(serves)).rev() {
            self.visits += 1;
            self.counts[own] = count;
            let spent = spent + count as f64 * price;
            if count * serves >= left {
                self.keep(spent, count * serves - left);
                continue;
            }
            let left = left - count * serves;
            let least = rest
                .first()
                .map_or(f64::INFINITY, |&next| spent + left as f64 * self.tiers[next].per_unit());
            if least >= self.to_beat() || self.visits >= VISITS_MAX {
                break;
            }
            self.visit(rest, left, spent);
        }
        self.counts[own] = 0;
    }

    fn keep(&mut self, price: f64, surplus: u64) {
        let needs_all = self
            .tiers
            .iter()
            .zip(&self.counts)
            .all(|(tier, &count)| count == 0 || tier.serves > surplus);
        if needs_all && price < self.to_beat() {
            let place = self.cheapest.partition_point(|&(known, _)| known <= price);
            self.cheapest.insert(place, (price, self.counts.clone()));
            self.cheapest.truncate(KEPT);
        }
    }
}
