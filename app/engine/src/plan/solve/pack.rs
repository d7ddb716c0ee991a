//! Puts replicas on single nodes, each within its own cards, CPU and RAM.

use std::cmp::Reverse;

use super::model::best_serving;
use super::problem::{Choice, HOST, Load, Problem};
use crate::plan::fit::Size;
use crate::plan::geometry::Counts;
use crate::plan::room::Seat;
use crate::plan::scenario::{Device, Node, Strategy, Workload};
use crate::plan::settle::occupy;

/// How often a replica may push others out, and how many nodes it looks at each time.
const SWAPS_MAX: usize = 3000;
const NODES_TRIED: usize = 16;

/// One replica.
#[derive(Clone, Copy)]
pub struct Item {
    pub need: usize,
    /// Any device that serves this much will do.
    pub serves: u64,
    pub choice: Option<Choice>,
}

#[derive(Clone)]
struct Bin {
    group: usize,
    used: Load,
    items: Vec<usize>,
}

pub struct Packing {
    items: Vec<Item>,
    bins: Vec<Bin>,
    /// In millionths an hour, and the replicas that have no place.
    pub cost: u64,
    pub unplaced: u64,
    pub effort: u64,
}

struct Packer<'a> {
    problem: &'a Problem,
    items: Vec<Item>,
    bins: Vec<Bin>,
    waiting: Vec<usize>,
    effort: u64,
}

/// Packs into so many nodes of each group, and adds nodes only for what then has no room.
pub fn pack(problem: &Problem, nodes: &[u64], items: Vec<Item>) -> Packing {
    let mut by_group = vec![Vec::new(); problem.groups.len()];
    let mut waiting = Vec::new();
    for (index, item) in items.iter().enumerate() {
        item.choice.map_or(&mut waiting, |choice| &mut by_group[choice.group]).push(index);
    }
    let (given_up, effort) = (waiting.len(), 300 * items.len() as u64);
    let mut packer = Packer { problem, items, bins: Vec::new(), waiting: Vec::new(), effort };
    for (group, (items, &nodes)) in by_group.into_iter().zip(nodes).enumerate() {
        packer.deal(group, nodes as usize, items);
    }
    packer.swap_in();
    packer.waiting.extend(&waiting[..given_up]);
    packer.add_nodes();
    packer.finish()
}

/// A plan without any search, to start from.
pub fn greedy(problem: &Problem) -> Packing {
    let items = problem.needs.iter().enumerate().flat_map(|(index, need)| {
        let each = best_serving(need);
        (0..need.amount.div_ceil(each)).map(move |done| Item {
            need: index,
            serves: each.min(need.amount - done * each),
            choice: None,
        })
    });
    pack(problem, &[], items.collect())
}

impl Packer<'_> {
    fn load(&self, item: usize, choice: Choice) -> Load {
        self.problem.load(&self.problem.needs[self.items[item].need], choice)
    }

    fn own_load(&self, item: usize) -> Load {
        self.items[item].choice.map(|choice| self.load(item, choice)).unwrap_or_default()
    }

    fn fits(&self, bin: &Bin, load: &Load) -> bool {
        let capacity = &self.problem.groups[bin.group].capacity;
        (0..load.len()).all(|dimension| bin.used[dimension] + load[dimension] <= capacity[dimension])
    }

    fn choices(&self, item: usize) -> impl Iterator<Item = Choice> {
        let Item { need, serves, .. } = self.items[item];
        self.problem.needs[need].choices.iter().copied().filter(move |choice| choice.serves >= serves)
    }

    fn put(&mut self, item: usize, bin: usize, choice: Choice) {
        let load = self.load(item, choice);
        self.bins[bin].used.iter_mut().zip(load).for_each(|(used, load)| *used += load);
        self.bins[bin].items.push(item);
        self.items[item].choice = Some(choice);
    }

    /// Lays the group's devices out on the fewest cards, deals those to its nodes, and seats each replica.
    fn deal(&mut self, group: usize, nodes: usize, mut items: Vec<usize>) {
        let (own, first) = (&self.problem.groups[group], self.bins.len());
        let node = &self.problem.offers[own.offer].node;
        self.bins.extend(vec![Bin { group, used: Load::default(), items: Vec::new() }; nodes]);
        let host_part = |load: &Load| {
            (0..HOST).map(|dimension| load[dimension] * 10_000 / own.capacity[dimension].max(1)).max().unwrap_or(0)
        };
        let devices = |packer: &Self, item: usize| packer.problem.needs[packer.items[item].need].devices;
        items.sort_by_cached_key(|&item| Reverse((devices(self, item), host_part(&self.own_load(item)))));
        let (spanning, items) = items.split_at(items.partition_point(|&item| devices(self, item) > 1));
        let mut spare_cards = vec![u64::from(node.gpus); nodes];
        for &item in spanning {
            match (0..nodes)
                .find(|bin| self.fits(&self.bins[first + bin], &self.own_load(item)))
                .zip(self.items[item].choice)
            {
                Some((bin, choice)) => {
                    spare_cards[bin] -= devices(self, item);
                    self.put(item, first + bin, choice);
                }
                None => self.waiting.push(item),
            }
        }

        let mut wanted = [0; Size::COUNT];
        items.iter().filter_map(|&item| self.items[item].choice).for_each(|choice| wanted[choice.size.0] += 1);
        let mut slots: [Vec<(usize, u64)>; Size::COUNT] = Default::default();
        if let Some(size) = own.only {
            let per_card = own.capacity[HOST] / u64::from(node.gpus);
            slots[size.0] = spare_cards.iter().map(|cards| cards * per_card).enumerate().collect();
        } else {
            let mut by_bin = vec![[0; Size::COUNT]; nodes];
            let mut turns = (0..u64::from(node.gpus))
                .flat_map(|round| (0..nodes).filter(|&bin| spare_cards[bin] > round).collect::<Vec<_>>());
            for ((counts, _), bin) in
                node.model.lay_out(std::array::from_fn(|cut| wanted[cut])).into_iter().zip(&mut turns)
            {
                by_bin[bin].iter_mut().zip(counts).for_each(|(slots, &count)| *slots += u64::from(count));
            }
            turns.for_each(|bin| by_bin[bin][Size::WHOLE.0] += 1);
            slots = std::array::from_fn(|size| by_bin.iter().map(|slots| slots[size]).enumerate().collect());
        }
        slots.iter_mut().for_each(|slots| {
            slots.retain(|&(_, free)| free > 0);
            slots.reverse();
        });
        for &item in items {
            let Some(choice) = self.items[item].choice else { continue };
            let (load, slots) = (self.load(item, choice), &mut slots[choice.size.0]);
            let mut open = (0..slots.len()).rev().filter(|&place| self.fits(&self.bins[first + slots[place].0], &load));
            // Needs for CPU and RAM are spread out, so that the last replicas still find some.
            let place = match host_part(&load) {
                0 => open.next(),
                _ => open.min_by_key(|&place| host_part(&self.bins[first + slots[place].0].used)),
            };
            self.effort += if host_part(&load) > 0 { 40 * slots.len() as u64 } else { 0 };
            let Some(place) = place else {
                self.waiting.push(item);
                continue;
            };
            slots[place].1 -= 1;
            let bin = if slots[place].1 == 0 { slots.remove(place).0 } else { slots[place].0 };
            self.put(item, first + bin, choice);
        }
    }

    /// Lets waiting replicas push out others. Each one that has to wait becomes harder to push out again.
    fn swap_in(&mut self) {
        let (mut random, mut stubbornness) = (fastrand::Rng::with_seed(1), vec![1_u64; self.items.len()]);
        let mut best = (self.waiting.len(), None);
        for _ in 0..SWAPS_MAX {
            if self.waiting.len() < best.0 || best.1.is_none() {
                let is_worth_keeping = !self.waiting.is_empty();
                best = (
                    self.waiting.len(),
                    is_worth_keeping.then(|| (self.items.clone(), self.bins.clone(), self.waiting.clone())),
                );
            }
            let Some(item) = self.waiting.pop() else { return };
            stubbornness[item] += 1;
            let start = random.usize(..self.bins.len().max(1));
            let places = (0..self.bins.len()).map(|offset| (start + offset) % self.bins.len());
            let places = places.flat_map(|bin| self.choices(item).map(move |choice| (bin, choice)));
            let places: Vec<(usize, Choice)> =
                places.filter(|&(bin, choice)| choice.group == self.bins[bin].group).collect();
            let free = places.iter().find(|&&(bin, choice)| self.fits(&self.bins[bin], &self.load(item, choice)));
            let tried = places
                .iter()
                .take(NODES_TRIED)
                .map(|&(bin, choice)| (bin, choice, self.in_the_way(bin, &self.load(item, choice), &stubbornness)));
            let found = free.map(|&(bin, choice)| (bin, choice, Vec::new()));
            let found = found
                .or_else(|| tried.min_by_key(|(.., out)| out.iter().map(|&other| stubbornness[other]).sum::<u64>()));
            self.effort += 60 * places.len() as u64 + 40_000;
            let Some((bin, choice, out)) = found else {
                self.waiting.insert(0, item);
                continue;
            };
            for &other in &out {
                let load = self.own_load(other);
                self.bins[bin].used.iter_mut().zip(load).for_each(|(used, load)| *used -= load);
            }
            self.bins[bin].items.retain(|other| !out.contains(other));
            self.waiting.extend(out);
            self.put(item, bin, choice);
        }
        if let Some(state) = best.1.filter(|_| best.0 < self.waiting.len()) {
            (self.items, self.bins, self.waiting) = state;
        }
    }

    /// The replicas whose going makes room for a load most cheaply.
    fn in_the_way(&self, bin: usize, load: &Load, stubbornness: &[u64]) -> Vec<usize> {
        let (bin, mut out) = (&self.bins[bin], Vec::new());
        let capacity = &self.problem.groups[bin.group].capacity;
        let mut excess: Load = std::array::from_fn(|dimension| {
            (bin.used[dimension] + load[dimension]).saturating_sub(capacity[dimension])
        });
        while excess != Load::default() {
            let relief = |other: usize| {
                let parts = self.own_load(other).into_iter().zip(excess).filter(|&(_, excess)| excess > 0);
                parts.map(|(load, excess)| load.min(excess) * 1_000_000 / excess).sum::<u64>() / stubbornness[other]
            };
            let Some(&other) =
                bin.items.iter().filter(|other| !out.contains(*other)).max_by_key(|&&other| relief(other))
            else {
                break;
            };
            excess
                .iter_mut()
                .zip(self.own_load(other))
                .for_each(|(excess, load)| *excess = excess.saturating_sub(load));
            out.push(other);
        }
        out
    }

    fn nodes_by_offer(&self) -> Vec<u64> {
        let mut nodes = vec![0; self.problem.offers.len()];
        self.bins.iter().for_each(|bin| nodes[self.problem.groups[bin.group].offer] += 1);
        nodes
    }

    /// First fit among the latest nodes, or else a new node where what is waiting costs least.
    fn add_nodes(&mut self) {
        self.bins.retain(|bin| !bin.items.is_empty());
        let (problem, mut nodes, mut waiting) =
            (self.problem, self.nodes_by_offer(), std::mem::take(&mut self.waiting));
        let least_price = |item: usize| {
            self.choices(item)
                .map(|choice| problem.share_of_price(&problem.needs[self.items[item].need], choice) as u64)
                .min()
        };
        waiting.sort_by_cached_key(|&item| Reverse(least_price(item)));
        for (done, &item) in waiting.iter().enumerate() {
            let latest = (0..self.bins.len()).rev().take(NODES_TRIED * 2);
            let mut places = latest.flat_map(|bin| self.choices(item).map(move |choice| (bin, choice)));
            let found = places.find(|&(bin, choice)| {
                choice.group == self.bins[bin].group && self.fits(&self.bins[bin], &self.load(item, choice))
            });
            drop(places);
            let offer = |choice: &Choice| problem.groups[choice.group].offer;
            let price = |choice: &Choice| {
                let (own, count) = (&problem.offers[offer(choice)], nodes[offer(choice)]);
                let part = problem.groups[choice.group]
                    .fraction(&self.load(item, *choice))
                    .max(1.0 / (waiting.len() - done) as f64);
                ((own.cost(count + 1) - own.cost(count) + 1) as f64 * part * 1000.0) as u64
            };
            let can_be_had =
                |choice: &Choice| problem.offers[offer(choice)].most.is_none_or(|most| nodes[offer(choice)] < most);
            let new =
                || self.choices(item).filter(can_be_had).min_by_key(price).map(|choice| (self.bins.len(), choice));
            let Some((bin, choice)) = found.or_else(new) else {
                self.waiting.push(item);
                continue;
            };
            if bin == self.bins.len() {
                nodes[offer(&choice)] += 1;
                self.bins.push(Bin { group: choice.group, used: Load::default(), items: Vec::new() });
            }
            self.put(item, bin, choice);
        }
    }

    fn finish(self) -> Packing {
        let cost = self.problem.offers.iter().zip(self.nodes_by_offer()).map(|(offer, nodes)| offer.cost(nodes)).sum();
        Packing { cost, unplaced: self.waiting.len() as u64, items: self.items, bins: self.bins, effort: self.effort }
    }
}

impl Packing {
    /// Its nodes, as yet without names.
    pub fn nodes(&self, problem: &Problem, workloads: &[Workload]) -> Vec<Node> {
        let node = |bin: &Bin| {
            let group = &problem.groups[bin.group];
            let (offer, mut counts) = (&problem.offers[group.offer], Counts::default());
            let seat = |&item: &usize| {
                let size = self.items[item].choice?.size;
                counts.get_mut(size.0).into_iter().for_each(|count| *count += 1);
                Some((problem.needs[self.items[item].need].workload, Seat { node: 0, size, card: 0, part: 0 }))
            };
            let seats: Vec<(usize, Seat)> = bin.items.iter().filter_map(seat).collect();
            let (geometry, mut node) = (offer.node.model, Node::uncut(Default::default(), offer.kind, offer.node.gpus));
            let layouts = match group.only {
                Some(Size::WHOLE) => Vec::new(),
                Some(size) => vec![geometry.uniform(size.0); node.cards.len()],
                None => geometry.lay_out(counts).into_iter().map(|(_, layout)| layout.clone()).collect(),
            };
            if !layouts.is_empty() {
                node.strategy = if group.only.is_some() { Strategy::Single } else { Strategy::Mixed };
            }
            for (card, layout) in node.cards.iter_mut().rev().zip(layouts) {
                *card = layout.into_iter().map(|placement| Device::instance(geometry, placement)).collect();
            }
            occupy(&mut node, &offer.node, &seats, workloads);
            node
        };
        self.bins.iter().map(node).collect()
    }
}
