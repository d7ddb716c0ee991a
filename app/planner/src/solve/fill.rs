//! Fills one node after another with the replicas that are worth most together, and then refills the worst nodes.
//! This is what finds good plans where CPU and RAM run out, which the integer program only sums.

use fastrand::Rng;

use super::pack::{Bin, Item, Packing};
use super::prices::Prices;
use super::problem::{Choice, Load, Problem};

/// The tries at changing a node's replicas: for each replica that it holds, when it is new and when it is revisited.
const MOVES_NEW: usize = 500;
const MOVES_AGAIN: usize = 40;
const EFFORT_PER_MOVE: u64 = 60;
/// Prices follow what is left, each time that this part of it has been placed.
const PRICED_EVERY: usize = 10;
/// A node that is filled to this part of its worth is taken without trying another kind.
const WELL_FILLED: f64 = 0.92;
const KINDS_TRIED: usize = 3;
const NODES_REVISITED: usize = 60;

/// A node, and what it still has room for.
#[derive(Clone)]
struct Slot {
    group: usize,
    room: Load,
    /// Each replica, with the place of its choice among its `ways`.
    held: Vec<(usize, usize)>,
}

/// The replicas without a node. One can be drawn, added or removed at once.
#[derive(Clone)]
struct Waiting {
    items: Vec<usize>,
    places: Vec<usize>,
}

impl Waiting {
    fn add(&mut self, item: usize) {
        self.places[item] = self.items.len();
        self.items.push(item);
    }

    fn remove(&mut self, item: usize) {
        let place = self.places[item];
        self.items.swap_remove(place);
        if let Some(&moved) = self.items.get(place) {
            self.places[moved] = place;
        }
    }
}

pub struct Filler {
    prices: Prices,
    items: Vec<Item>,
    /// By replica: its choices in order of group, each with its load.
    ways: Vec<Vec<(Choice, Load)>>,
    /// By replica: its price, and what the search makes of that.
    price: Vec<f64>,
    merit: Vec<f64>,
    slots: Vec<Slot>,
    waiting: Waiting,
    unplaced: Vec<usize>,
    /// By offer.
    taken: Vec<u64>,
    /// Prices are adjusted once no more than so many replicas wait.
    next_pricing: usize,
    random: Rng,
    moves: u64,
    /// No plan has a lower score.
    pub bound: f64,
}

impl Filler {
    /// For the replicas of some plan, which has settled how each rate is served.
    pub fn new(problem: &Problem, items: Vec<Item>) -> Filler {
        let mut prices = Prices::new(problem);
        let demand: Vec<u64> = problem.needs.iter().map(|need| need.amount).collect();
        let taken = vec![0; problem.offers.len()];
        let bound = prices.adjust(problem, &demand, &taken, 300, 0.6);
        let ways = |item: &Item| {
            let need = &problem.needs[item.need];
            let choices = need.choices.iter().filter(|choice| choice.serves >= item.serves);
            choices.map(|&choice| (choice, problem.load(need, choice))).collect()
        };
        let all: Vec<usize> = (0..items.len()).collect();
        Filler {
            prices,
            ways: items.iter().map(ways).collect(),
            price: vec![0.0; items.len()],
            merit: vec![0.0; items.len()],
            slots: Vec::new(),
            waiting: Waiting { items: all.clone(), places: all },
            unplaced: Vec::new(),
            taken,
            next_pricing: items.len(),
            items,
            random: Rng::with_seed(1),
            moves: 0,
            bound,
        }
    }

    pub fn effort(&self) -> u64 {
        self.prices.effort + self.moves * EFFORT_PER_MOVE
    }

    pub fn has_plan(&self) -> bool {
        self.waiting.items.is_empty()
    }

    /// Does a little work. Returns whether that made a plan, or a cheaper one.
    pub fn step(&mut self, problem: &Problem) -> bool {
        if self.has_plan() {
            return self.refill(problem);
        }
        if self.waiting.items.len() <= self.next_pricing {
            self.reprice(problem);
        }
        self.add_node(problem, MOVES_NEW);
        if self.has_plan() {
            // From now on any replica may meet any other, so all are valued alike again.
            let demand: Vec<u64> = problem.needs.iter().map(|need| need.amount).collect();
            self.prices.loosen();
            self.prices.adjust(problem, &demand, &vec![0; self.taken.len()], 80, 0.5);
            for item in 0..self.items.len() {
                self.value(problem, item);
            }
        }
        self.has_plan()
    }

    fn reprice(&mut self, problem: &Problem) {
        let mut left = vec![0; problem.needs.len()];
        for &item in self.waiting.items.iter() {
            left[self.items[item].need] += self.items[item].serves;
        }
        self.prices.loosen();
        self.prices.adjust(problem, &left, &self.taken, 50, 0.5);
        for item in self.waiting.items.clone() {
            self.value(problem, item);
        }
        self.next_pricing = self.waiting.items.len() * (PRICED_EVERY - 1) / PRICED_EVERY;
    }

    fn value(&mut self, problem: &Problem, item: usize) {
        let Item { need, serves, .. } = self.items[item];
        let prices = self.prices.of(problem, need).filter(|(choice, _)| choice.serves >= serves);
        let Some((choice, price)) = prices.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        // What is plentiful counts for a little, or all who need much of it would be left to the end.
        let group = &problem.groups[choice.group];
        let bulk = group.fraction(&problem.load(&problem.needs[need], choice))
            * self.prices.worth[group.offer];
        let merit = (price + 0.1 * bulk).max(1e-3);
        // Its power of 17/16: large replicas go first, and small ones are kept for the gaps.
        self.merit[item] = merit * merit.sqrt().sqrt().sqrt().sqrt();
        self.price[item] = price;
    }

    fn worth(&self, problem: &Problem, slot: &Slot) -> f64 {
        self.prices.worth[problem.groups[slot.group].offer].max(1.0)
    }

    fn filled_part(&self, problem: &Problem, slot: &Slot) -> f64 {
        slot.held.iter().map(|&(item, _)| self.price[item]).sum::<f64>() / self.worth(problem, slot)
    }

    /// Adds a node for a dear replica, of the kind that can be filled best.
    fn add_node(&mut self, problem: &Problem, moves: usize) {
        let waiting = &self.waiting.items;
        let drawn = (0..256).map(|_| waiting[self.random.usize(..waiting.len())]);
        let Some(first) = drawn.max_by(|&a, &b| self.price[a].total_cmp(&self.price[b])) else {
            return;
        };
        self.waiting.remove(first);
        let mut best: Option<(f64, Slot)> = None;
        for way in self.best_ways(problem, first) {
            let group = self.ways[first][way].0.group;
            let mut slot = Slot { group, room: problem.groups[group].capacity, held: Vec::new() };
            self.seat(&mut slot, first, way);
            self.improve(&mut slot, 1, moves);
            for &(item, _) in slot.held[1..].iter() {
                self.waiting.add(item);
            }
            let filled = self.filled_part(problem, &slot);
            best = best.filter(|best| best.0 >= filled).or(Some((filled, slot)));
            if filled >= WELL_FILLED {
                break;
            }
        }
        let Some((_, slot)) = best else { return self.unplaced.push(first) };
        for &(item, _) in slot.held[1..].iter() {
            self.waiting.remove(item);
        }
        self.taken[problem.groups[slot.group].offer] += 1;
        self.slots.push(slot);
    }

    /// A replica's cheapest ways on nodes that can still be had, one for each group.
    fn best_ways(&self, problem: &Problem, item: usize) -> Vec<usize> {
        let Item { need, serves, .. } = self.items[item];
        let prices = self.prices.of(problem, need).filter(|(choice, _)| choice.serves >= serves);
        let mut ways: Vec<(usize, (Choice, f64))> = prices.enumerate().collect();
        ways.retain(|(_, (choice, _))| {
            let offer = problem.groups[choice.group].offer;
            problem.offers[offer].most.is_none_or(|most| self.taken[offer] < most)
        });
        ways.sort_by(|a, b| a.1.0.group.cmp(&b.1.0.group).then(a.1.1.total_cmp(&b.1.1)));
        ways.dedup_by_key(|(_, (choice, _))| choice.group);
        ways.sort_by(|a, b| a.1.1.total_cmp(&b.1.1));
        ways.into_iter().take(KINDS_TRIED).map(|(way, _)| way).collect()
    }

    fn seat(&self, slot: &mut Slot, item: usize, way: usize) {
        for (room, load) in slot.room.iter_mut().zip(&self.ways[item][way].1) {
            *room -= load;
        }
        slot.held.push((item, way));
    }

    /// Trades a node's replicas, all but the first `fixed`, for waiting ones of more merit.
    /// At first it also accepts small losses, to get out of dead ends.
    fn improve(&mut self, slot: &mut Slot, fixed: usize, moves_per_replica: usize) {
        let mut merit: f64 = slot.held.iter().map(|&(item, _)| self.merit[item]).sum();
        let mut best = (merit, slot.clone());
        let mut done = 0;
        while !self.waiting.items.is_empty() {
            let moves = moves_per_replica.min(8 * self.waiting.items.len()) * (slot.held.len() + 1);
            done += 1;
            if done >= moves {
                break;
            }
            let slack = 0.05 * merit / slot.held.len() as f64 * (1.0 - done as f64 / moves as f64);
            let Some(gain) = self.try_move(slot, fixed, slack) else { continue };
            merit += gain;
            if merit > best.0 {
                best.0 = merit;
                best.1.room = slot.room;
                best.1.held.clone_from(&slot.held);
            }
        }
        self.moves += done as u64 + 20;
        for &(item, _) in slot.held.iter() {
            self.waiting.add(item);
        }
        *slot = best.1;
        for &(item, _) in slot.held.iter() {
            self.waiting.remove(item);
        }
    }

    /// Seats one waiting replica in place of up to two others, if that loses less than `slack`. Returns the gain.
    fn try_move(&mut self, slot: &mut Slot, fixed: usize, slack: f64) -> Option<f64> {
        let item = self.waiting.items[self.random.u32(..self.waiting.items.len() as u32) as usize];
        let mut room = slot.room;
        let mut gain = self.merit[item];
        let mut out = [usize::MAX; 2];
        let fitting = |room: &Load| {
            let fits = |load: &Load| {
                load.iter().zip(room).fold(true, |fits, (load, room)| fits & (load <= room))
            };
            self.ways[item]
                .iter()
                .position(|(choice, load)| choice.group == slot.group && fits(load))
        };
        let mut way = fitting(&room);
        for turn in 0..out.len().min(slot.held.len() - fixed) {
            if way.is_some() {
                break;
            }
            let place = self.random.u32(fixed as u32..slot.held.len() as u32) as usize;
            let (other, its_way) = slot.held[place];
            gain -= self.merit[other];
            if gain < -slack || out[0] == place {
                return None;
            }
            out[turn] = place;
            for (room, load) in room.iter_mut().zip(&self.ways[other][its_way].1) {
                *room += load;
            }
            way = fitting(&room);
        }
        let way = way?;
        self.waiting.remove(item);
        for place in [out[0].max(out[1]), out[0].min(out[1])]
            .into_iter()
            .filter(|&place| place != usize::MAX)
        {
            self.waiting.add(slot.held.swap_remove(place).0);
        }
        slot.room = room;
        self.seat(slot, item, way);
        Some(gain)
    }

    /// Empties a few wasteful nodes, lets others trade with their replicas, and finds new nodes for what is left.
    /// It is undone if the plan costs more.
    fn refill(&mut self, problem: &Problem) -> bool {
        let before = self.score(problem);
        let taken = self.taken.clone();
        let unplaced = self.unplaced.clone();
        let mut changed = Vec::new();
        for _ in 0..self.random.usize(1..=3) {
            let Some(slot) = self.draw_wasteful(problem, 12) else { break };
            self.taken[problem.groups[slot.group].offer] -= 1;
            for &(item, _) in slot.held.iter() {
                self.waiting.add(item);
            }
            changed.push(slot);
        }
        for item in std::mem::take(&mut self.unplaced) {
            self.waiting.add(item);
        }
        let mut revisited = Vec::new();
        while revisited.len() < NODES_REVISITED
            && !self.waiting.items.is_empty()
            && let Some(mut slot) = self.draw_wasteful(problem, 2)
        {
            changed.push(slot.clone());
            self.improve(&mut slot, 0, MOVES_AGAIN);
            revisited.push(slot);
        }
        let untouched = self.slots.len();
        self.slots.extend(revisited);
        while !self.has_plan() {
            self.add_node(problem, MOVES_AGAIN);
        }
        self.moves += 100;
        if self.score(problem) > before {
            self.slots.truncate(untouched);
            self.slots.extend(changed);
            self.taken = taken;
            self.unplaced = unplaced;
        }
        self.score(problem) < before
    }

    /// Takes out the node that wastes most, of so many that are drawn.
    fn draw_wasteful(&mut self, problem: &Problem, draws: usize) -> Option<Slot> {
        let count = u32::try_from(self.slots.len()).ok().filter(|&count| count > 0)?;
        let drawn: Vec<usize> = (0..draws).map(|_| self.random.u32(..count) as usize).collect();
        let waste = |&place: &usize| {
            let slot = &self.slots[place];
            ((1.0 - self.filled_part(problem, slot)) * self.worth(problem, slot)) as i64
        };
        let place = drawn.into_iter().max_by_key(waste)?;
        Some(self.slots.swap_remove(place))
    }

    pub fn score(&self, problem: &Problem) -> u128 {
        problem.score(problem.cost(&self.taken), self.unplaced.len() as u64)
    }

    pub fn packing(&self, problem: &Problem) -> Packing {
        let mut items = self.items.clone();
        for &(item, way) in self.slots.iter().flat_map(|slot| &slot.held) {
            items[item].choice = Some(self.ways[item][way].0);
        }
        let bin = |slot: &Slot| Bin {
            group: slot.group,
            used: std::array::from_fn(|own| {
                problem.groups[slot.group].capacity[own] - slot.room[own]
            }),
            items: slot.held.iter().map(|&(item, _)| item).collect(),
        };
        let cost = problem.cost(&self.taken);
        let unplaced = self.unplaced.len() as u64;
        Packing { items, bins: self.slots.iter().map(bin).collect(), cost, unplaced, effort: 0 }
    }
}
