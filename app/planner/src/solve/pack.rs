//! Puts replicas on single nodes, each within its own cards, CPU and RAM.

use std::cmp::Reverse;

use super::problem::{Choice, HOST, Load, Problem};
use crate::fit::DeviceSize;
use crate::geometry::ProfileCounts;
use crate::room::Seat;
use crate::scenario::{MigStrategy, PlanDevice, PlanNode, PlanWorkload};
use crate::settle::occupy;

/// How often a replica may push others out, and how many nodes it looks at each time.
const SWAPS_MAX: usize = 3000;
const NODES_TRIED: usize = 16;
/// A replica looks for room on this many nodes, so that the work grows only with the replicas.
const NODES_SEEN: usize = 256;

/// One replica.
#[derive(Clone, Copy)]
pub struct Item {
    pub need: usize,
    /// Any device that serves this much will do.
    pub serves: u64,
    pub choice: Option<Choice>,
}

#[derive(Clone)]
pub struct Bin {
    pub group: usize,
    pub used: Load,
    pub items: Vec<usize>,
}

pub struct Packing {
    pub items: Vec<Item>,
    pub bins: Vec<Bin>,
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
    let effort = 300 * items.len() as u64;
    let mut packer = Packer { problem, items, bins: Vec::new(), waiting: Vec::new(), effort };
    for (group, (items, &nodes)) in by_group.into_iter().zip(nodes).enumerate() {
        packer.deal(group, nodes as usize, items);
    }
    packer.fill_gaps();
    packer.swap_in();
    packer.waiting.extend(waiting);
    packer.add_nodes();
    packer.finish()
}

/// A plan without any search, to start from.
pub fn greedy(problem: &Problem) -> Packing {
    let items = problem.needs.iter().enumerate().flat_map(|(index, need)| {
        let each = need.best_serving();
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
        (0..load.len())
            .all(|dimension| bin.used[dimension] + load[dimension] <= capacity[dimension])
    }

    fn choices(&self, item: usize) -> impl Iterator<Item = Choice> {
        let Item { need, serves, .. } = self.items[item];
        self.problem.needs[need]
            .choices
            .iter()
            .copied()
            .filter(move |choice| choice.serves >= serves)
    }

    fn put(&mut self, item: usize, bin: usize, choice: Choice) {
        let load = self.load(item, choice);
        for (used, load) in self.bins[bin].used.iter_mut().zip(load) {
            *used += load;
        }
        self.bins[bin].items.push(item);
        self.items[item].choice = Some(choice);
    }

    /// Seats a group's replicas on so many new nodes, the largest first.
    fn deal(&mut self, group: usize, nodes: usize, mut items: Vec<usize>) {
        let own = &self.problem.groups[group];
        let first = self.bins.len();
        self.bins.extend(vec![Bin { group, used: Load::default(), items: Vec::new() }; nodes]);
        items.sort_by_cached_key(|&item| {
            Reverse((self.devices(item), own.host_part(&self.own_load(item))))
        });
        let (spanning, items) =
            items.split_at(items.partition_point(|&item| self.devices(item) > 1));
        let spare_cards = self.seat_spanning(group, first, spanning);
        let mut slots = self.slots(group, &spare_cards, items);
        for (turn, &item) in items.iter().enumerate() {
            let Some(choice) = self.items[item].choice else { continue };
            let load = self.load(item, choice);
            let slots = &mut slots[choice.size.0];
            let bin = |place: usize| &self.bins[first + slots[place].0];
            // Needs for CPU and RAM are spread out, so that the last replicas still find some.
            let is_spread = own.host_part(&load) > 0;
            let start = if is_spread && slots.len() > NODES_SEEN { turn * NODES_SEEN } else { 0 };
            let seen =
                (0..slots.len()).rev().take(NODES_SEEN).map(|place| (start + place) % slots.len());
            let mut open = seen.filter(|&place| self.fits(bin(place), &load));
            let place = if is_spread {
                open.min_by_key(|&place| own.host_part(&bin(place).used))
            } else {
                open.next()
            };
            self.effort += if is_spread { 40 * slots.len().min(NODES_SEEN) as u64 } else { 0 };
            let Some(place) = place else {
                self.waiting.push(item);
                continue;
            };
            slots[place].1 -= 1;
            let bin = if slots[place].1 == 0 { slots.swap_remove(place).0 } else { slots[place].0 };
            self.put(item, first + bin, choice);
        }
    }

    fn devices(&self, item: usize) -> u64 {
        self.problem.needs[self.items[item].need].devices
    }

    /// First fit for replicas of several cards. Returns the cards that each node from `first` on has left.
    fn seat_spanning(&mut self, group: usize, first: usize, items: &[usize]) -> Vec<u64> {
        let gpus = self.problem.offers[self.problem.groups[group].offer].node.gpus;
        let mut spare_cards = vec![u64::from(gpus); self.bins.len() - first];
        let mut last = (Load::default(), 0);
        for &item in items {
            let load = self.own_load(item);
            let from = if load == last.0 { last.1 } else { 0 };
            let bin =
                (from..spare_cards.len()).find(|bin| self.fits(&self.bins[first + bin], &load));
            last = (load, bin.unwrap_or(spare_cards.len()));
            match bin.zip(self.items[item].choice) {
                Some((bin, choice)) => {
                    spare_cards[bin] -= self.devices(item);
                    self.put(item, first + bin, choice);
                }
                None => self.waiting.push(item),
            }
        }
        spare_cards
    }

    /// Lays these replicas' devices out on the fewest cards, and deals those to the nodes in turn.
    /// Returns for each size the nodes that have some, and how many, the first node last.
    fn slots(
        &self,
        group: usize,
        spare_cards: &[u64],
        items: &[usize],
    ) -> [Vec<(usize, u64)>; DeviceSize::COUNT] {
        let own = &self.problem.groups[group];
        let node = &self.problem.offers[own.offer].node;
        let mut by_bin = vec![[0; DeviceSize::COUNT]; spare_cards.len()];
        let turn = |round: u64| (0..spare_cards.len()).filter(move |&bin| spare_cards[bin] > round);
        let mut turns = (0..u64::from(node.gpus)).flat_map(turn);
        if own.only.is_none() {
            let mut wanted = ProfileCounts::default();
            let cuts = items
                .iter()
                .filter_map(|&item| self.items[item].choice)
                .filter(|choice| choice.size.is_mig());
            for choice in cuts {
                wanted[choice.size.0] += 1;
            }
            for ((counts, _), bin) in node.geometry.lay_out(wanted).into_iter().zip(&mut turns) {
                for (slots, &count) in by_bin[bin].iter_mut().zip(counts) {
                    *slots += u64::from(count);
                }
            }
        }
        let (size, per_card) = own.only.map_or((DeviceSize::WHOLE, 1), |size| {
            (size, own.capacity[HOST] / u64::from(node.gpus))
        });
        for bin in turns {
            by_bin[bin][size.0] += per_card;
        }
        std::array::from_fn(|size| {
            by_bin
                .iter()
                .map(|slots| slots[size])
                .enumerate()
                .filter(|slot| slot.1 > 0)
                .rev()
                .collect()
        })
    }

    /// Seats waiting replicas wherever there is room, even if a card has to be cut differently for it.
    fn fill_gaps(&mut self) {
        let mut bin = 0;
        for item in std::mem::take(&mut self.waiting) {
            let found = (0..self.bins.len().min(4 * NODES_SEEN)).find_map(|tries| {
                bin = (bin + usize::from(tries > 0)) % self.bins.len();
                self.effort += 100;
                let own = &self.bins[bin];
                self.choices(item).find(|&choice| {
                    choice.group == own.group && self.fits(own, &self.load(item, choice))
                })
            });
            match found {
                Some(choice) => self.put(item, bin, choice),
                None => self.waiting.push(item),
            }
        }
    }

    /// Lets waiting replicas push out others. Each one that has to wait becomes harder to push out again.
    fn swap_in(&mut self) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stubbornness = vec![1_u64; self.items.len()];
        let mut best = (self.waiting.len(), None);
        for _ in 0..SWAPS_MAX {
            // Only a few stragglers are worth copying everything for.
            if self.waiting.len() < best.0.min(NODES_TRIED) || best.1.is_none() {
                let is_worth_keeping = !self.waiting.is_empty();
                best = (
                    self.waiting.len(),
                    is_worth_keeping
                        .then(|| (self.items.clone(), self.bins.clone(), self.waiting.clone())),
                );
            }
            let Some(item) = self.waiting.pop() else { return };
            stubbornness[item] += 1;
            let start = random.usize(..self.bins.len().max(1));
            let places = (0..self.bins.len().min(4 * NODES_SEEN))
                .map(|offset| (start + offset) % self.bins.len());
            let places = places.flat_map(|bin| self.choices(item).map(move |choice| (bin, choice)));
            let places: Vec<(usize, Choice)> =
                places.filter(|&(bin, choice)| choice.group == self.bins[bin].group).collect();
            let free = places
                .iter()
                .find(|&&(bin, choice)| self.fits(&self.bins[bin], &self.load(item, choice)));
            let tried = places.iter().take(NODES_TRIED).map(|&(bin, choice)| {
                (bin, choice, self.in_the_way(bin, &self.load(item, choice), &stubbornness))
            });
            let found = free.map(|&(bin, choice)| (bin, choice, Vec::new()));
            let found = found.or_else(|| {
                tried.min_by_key(|(.., out)| {
                    out.iter().map(|&other| stubbornness[other]).sum::<u64>()
                })
            });
            self.effort += 60 * places.len() as u64 + 40_000;
            let Some((bin, choice, out)) = found else {
                self.waiting.insert(0, item);
                continue;
            };
            for &other in &out {
                let load = self.own_load(other);
                for (used, load) in self.bins[bin].used.iter_mut().zip(load) {
                    *used -= load;
                }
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
        let bin = &self.bins[bin];
        let mut out = Vec::new();
        let capacity = &self.problem.groups[bin.group].capacity;
        let mut excess: Load = std::array::from_fn(|dimension| {
            (bin.used[dimension] + load[dimension]).saturating_sub(capacity[dimension])
        });
        while excess != Load::default() {
            let relief = |other: usize| {
                let parts =
                    self.own_load(other).into_iter().zip(excess).filter(|&(_, excess)| excess > 0);
                parts.map(|(load, excess)| load.min(excess) * 1_000_000 / excess).sum::<u64>()
                    / stubbornness[other]
            };
            let Some(&other) = bin
                .items
                .iter()
                .filter(|other| !out.contains(*other))
                .max_by_key(|&&other| relief(other))
            else {
                break;
            };
            for (excess, load) in excess.iter_mut().zip(self.own_load(other)) {
                *excess = excess.saturating_sub(load);
            }
            out.push(other);
        }
        out
    }

    fn nodes_by_offer(&self) -> Vec<u64> {
        let mut nodes = vec![0; self.problem.offers.len()];
        for bin in self.bins.iter() {
            nodes[self.problem.groups[bin.group].offer] += 1;
        }
        nodes
    }

    /// First fit among the latest nodes, or else a new node where what is waiting costs least.
    fn add_nodes(&mut self) {
        self.bins.retain(|bin| !bin.items.is_empty());
        let problem = self.problem;
        let mut nodes = self.nodes_by_offer();
        let mut waiting = std::mem::take(&mut self.waiting);
        let least_price = |item: usize| {
            self.choices(item)
                .map(|choice| {
                    problem.share_of_price(&problem.needs[self.items[item].need], choice) as u64
                })
                .min()
        };
        waiting.sort_by_cached_key(|&item| Reverse(least_price(item)));
        for (done, &item) in waiting.iter().enumerate() {
            let latest = (0..self.bins.len()).rev().take(NODES_TRIED * 2);
            let mut places =
                latest.flat_map(|bin| self.choices(item).map(move |choice| (bin, choice)));
            let found = places.find(|&(bin, choice)| {
                choice.group == self.bins[bin].group
                    && self.fits(&self.bins[bin], &self.load(item, choice))
            });
            drop(places);
            let offer = |choice: &Choice| problem.groups[choice.group].offer;
            let price = |choice: &Choice| {
                let own = &problem.offers[offer(choice)];
                let count = nodes[offer(choice)];
                let part = problem.groups[choice.group]
                    .fraction(&self.load(item, *choice))
                    .max(1.0 / (waiting.len() - done) as f64);
                ((own.cost(count + 1) - own.cost(count) + 1) as f64 * part * 1000.0) as u64
            };
            let can_be_had = |choice: &Choice| {
                problem.offers[offer(choice)].most.is_none_or(|most| nodes[offer(choice)] < most)
            };
            let new = || {
                self.choices(item)
                    .filter(can_be_had)
                    .min_by_key(price)
                    .map(|choice| (self.bins.len(), choice))
            };
            let Some((bin, choice)) = found.or_else(new) else {
                self.waiting.push(item);
                continue;
            };
            if bin == self.bins.len() {
                nodes[offer(&choice)] += 1;
                self.bins.push(Bin {
                    group: choice.group,
                    used: Load::default(),
                    items: Vec::new(),
                });
            }
            self.put(item, bin, choice);
        }
    }

    fn finish(self) -> Packing {
        let cost = self.problem.cost(&self.nodes_by_offer());
        Packing {
            cost,
            unplaced: self.waiting.len() as u64,
            items: self.items,
            bins: self.bins,
            effort: self.effort,
        }
    }
}

impl Packing {
    /// Its nodes, as yet without names.
    pub fn nodes(&self, problem: &Problem, workloads: &[PlanWorkload]) -> Vec<PlanNode> {
        let node = |bin: &Bin| {
            let group = &problem.groups[bin.group];
            let offer = &problem.offers[group.offer];
            let mut counts = ProfileCounts::default();
            // MIG is turned on only where it is needed.
            let need = |item: usize| &problem.needs[self.items[item].need];
            let fits_whole = |&item: &usize| {
                offer.node.demand_served(&workloads[need(item).workload], DeviceSize::WHOLE)
                    >= Some(self.items[item].serves)
            };
            let cards: u64 = bin.items.iter().map(|&item| need(item).devices).sum();
            let only = (cards <= u64::from(offer.node.gpus) && bin.items.iter().all(fits_whole))
                .then_some(DeviceSize::WHOLE)
                .or(group.only);
            let seat = |&item: &usize| {
                let size = only.unwrap_or(self.items[item].choice?.size);
                if let Some(count) = counts.get_mut(size.0) {
                    *count += 1;
                }
                Some((
                    problem.needs[self.items[item].need].workload,
                    Seat { node: 0, size, card: 0, part: 0 },
                ))
            };
            let seats: Vec<(usize, Seat)> = bin.items.iter().filter_map(seat).collect();
            let geometry = offer.node.geometry;
            let mut node = PlanNode::unpartitioned(Default::default(), offer.kind, offer.node.gpus);
            let layouts = match only {
                Some(DeviceSize::WHOLE) => Vec::new(),
                Some(size) => vec![geometry.uniform_layout(size.0); node.gpus.len()],
                None => {
                    geometry.lay_out(counts).into_iter().map(|(_, layout)| layout.clone()).collect()
                }
            };
            if !layouts.is_empty() {
                node.strategy =
                    if group.only.is_some() { MigStrategy::Single } else { MigStrategy::Mixed };
            }
            for (card, layout) in node.gpus.iter_mut().rev().zip(layouts) {
                *card = layout
                    .into_iter()
                    .map(|placement| PlanDevice::instance(geometry, placement))
                    .collect();
            }
            occupy(&mut node, &offer.node, &seats, workloads);
            node
        };
        self.bins.iter().map(node).collect()
    }
}
