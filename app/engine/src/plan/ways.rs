//! The ways to share GPUs, side by side. Each changes the workloads' needs, and the same solver then buys the nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::fit::Size;
use super::outcome::Tally;
use super::scenario::{Assumptions, Billing, MILLION, NodeType, Scenario, Strategy, WHOLE, Workload};
use super::{Effort, PlanError, solve};
use crate::display::Money;
use crate::text::thousands;

/// A replica looks for room on this many of the latest cards.
const OPEN_CARDS_MAX: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Way {
    pub cards: String,
    pub nodes: String,
    pub monthly: String,
    pub is_all_placed: bool,
}

impl Assumptions {
    pub(super) fn checked(self) -> Result<Assumptions, PlanError> {
        let overheads = [self.mig_overhead, self.time_slicing_overhead, self.mps_overhead];
        match overheads.into_iter().all(|percent| percent < 100)
            && self.batching_gain <= 1000
            && self.utilisation <= 100
            && (1..=100).contains(&self.target_utilisation)
        {
            true => Ok(self),
            false => Err(PlanError(
                "an overhead must be below 100%, a gain at most 1,000%, and a utilisation from 1 to 100%.".into(),
            )),
        }
    }

    /// "16 GPUs at 30% fit in 6.9 (so 7) at 70%, saving 9."
    pub fn capacity_sentence(&self, gpus: u64) -> String {
        let exact =
            Decimal::from(gpus) * Decimal::from(self.utilisation) / Decimal::from(self.target_utilisation.max(1));
        let whole = exact.ceil();
        let rounded = if whole == exact { String::new() } else { format!(" (so {whole})") };
        let change = Decimal::from(gpus) - whole;
        let effect = if change.is_sign_negative() && !change.is_zero() {
            format!("which takes {} more", -change)
        } else {
            format!("saving {change}")
        };
        let (now, target) = (self.utilisation, self.target_utilisation);
        format!("{gpus} GPUs at {now}% fit in {}{rounded} at {target}%, {effect}.", exact.round_dp(1).normalize())
    }
}

fn with_overhead(compute: u64, percent: u32) -> u64 {
    (compute * 100 / u64::from(100 - percent.min(99))).min(MILLION).max(compute)
}

impl Scenario {
    /// Whole cards, MIG, time-slicing, MPS, and better batching on whole cards.
    pub fn ways(&self) -> Result<[Way; 5], PlanError> {
        let assumed = self.assumptions.checked()?;
        let changed = |change: &dyn Fn(&mut Workload)| {
            self.workloads
                .iter()
                .cloned()
                .map(|mut workload| {
                    change(&mut workload);
                    workload
                })
                .collect()
        };
        // What already runs on a slice has paid MIG's overhead.
        let on_mig = changed(&|workload| {
            let was_measured_on_one = workload.evidence.is_some() && workload.holds.as_deref() != Some(WHOLE);
            if !workload.is_unmeasured && !was_measured_on_one {
                workload.compute = with_overhead(workload.compute, assumed.mig_overhead);
            }
        });
        let batched = changed(&|workload| {
            let fewer = |amount: u64| (amount * 100).div_ceil(u64::from(100 + assumed.batching_gain));
            (workload.replicas, workload.rate) = (fewer(workload.replicas), workload.rate.map(fewer));
        });
        Ok([
            self.way(self.workloads.to_vec(), Strategy::None)?,
            self.way(on_mig, Strategy::Mixed)?,
            self.way(self.sharing_cards(assumed.time_slicing_overhead), Strategy::None)?,
            self.way(self.sharing_cards(assumed.mps_overhead), Strategy::None)?,
            self.way(batched, Strategy::None)?,
        ])
    }

    fn way(&self, workloads: Vec<Workload>, strategy: Strategy) -> Result<Way, PlanError> {
        let mut scenario = Scenario { workloads: Arc::new(workloads), history: None, ..self.clone() };
        scenario.plan.nodes.clear();
        // Today's devices name workloads by their places in the list that was replaced.
        for node in &mut Arc::make_mut(&mut scenario.today).nodes {
            Arc::make_mut(node).cards.iter_mut().flatten().for_each(|device| device.workload = None);
        }
        // Nodes that are paid for anyway would make every way cost the same.
        for kind in scenario.plan.types.iter_mut().filter(|kind| kind.billing == Billing::Owned) {
            (kind.billing, kind.max_nodes) = (Billing::Rented, None);
        }
        scenario.plan.nodes = solve(&scenario, strategy, Effort::BRIEF)?.nodes;
        let cards = scenario.plan.nodes.iter().flat_map(|node| &node.cards);
        let money = Money::of(&self.currency);
        Ok(Way {
            cards: thousands(cards.filter(|card| card.iter().any(|device| device.workload.is_some())).count() as u128),
            nodes: thousands(scenario.plan.nodes.len() as u128),
            monthly: money.amount(money.round(Tally::of(&scenario, &scenario.plan).total()), false).cost,
            is_all_placed: scenario.misfits(None).1 == 0,
        })
    }

    /// The workloads with their replicas gathered into card-sized ones, largest first, by memory and compute.
    fn sharing_cards(&self, overhead: u32) -> Vec<Workload> {
        let mut by_home: BTreeMap<_, (&NodeType, Vec<Workload>)> = BTreeMap::new();
        let mut gathered = Vec::new();
        for workload in self.workloads.iter() {
            let shares_already = workload.is_unmeasured && workload.shares_today();
            let slowed = Workload {
                compute: with_overhead(workload.compute, if shares_already { 0 } else { overhead }),
                ..workload.clone()
            };
            let homes = self
                .plan
                .types
                .iter()
                .enumerate()
                .filter(|(_, kind)| kind.admits(&slowed, self.allow) && kind.serves(&slowed, Size::PART).is_some());
            let price = |kind: &NodeType| {
                kind.hourly.map(|price| price * Decimal::from(kind.part_for(&slowed)) / Decimal::from(kind.gpus))
            };
            // Scarce types are left to the solver, which may still put a gathered card on one.
            match homes
                .min_by_key(|(_, kind)| (kind.max_nodes.is_some(), kind.hourly.is_none(), price(kind)))
                .filter(|_| workload.rate.is_none())
            {
                Some((place, kind)) => by_home.entry(place).or_insert((kind, Vec::new())).1.push(slowed),
                None => gathered.push(workload.clone()),
            }
        }
        for (kind, mut workloads) in by_home.into_values() {
            workloads.sort_by_key(|workload| Reverse(kind.part_for(workload)));
            let needs =
                |workload: &Workload| [workload.gpu_mib, workload.compute, workload.cpu_milli, workload.ram_mib];
            let per_card = |amount: Option<u64>| amount.map_or(u64::MAX, |amount| amount / u64::from(kind.gpus));
            let room = [kind.model.mib(Size::WHOLE), kind.speed, per_card(kind.cpu_milli), per_card(kind.ram_mib)];
            let mut cards: Vec<Workload> = Vec::new();
            for workload in
                workloads.iter().flat_map(|workload| std::iter::repeat_n(workload, workload.replicas as usize))
            {
                let sum = |card: &Workload| -> [u64; 4] {
                    std::array::from_fn(|need| needs(card)[need] + needs(workload)[need])
                };
                let first_open = cards.len().saturating_sub(OPEN_CARDS_MAX);
                match cards[first_open..]
                    .iter_mut()
                    .find(|card| sum(card).into_iter().zip(room).all(|(sum, room)| sum <= room))
                {
                    Some(card) => {
                        [card.gpu_mib, card.compute, card.cpu_milli, card.ram_mib] = sum(card);
                        (card.model, card.capacity_type) =
                            (card.model.or(workload.model), card.capacity_type.or(workload.capacity_type));
                        card.cluster = card.cluster.take().or(workload.cluster.clone());
                    }
                    None => cards.push(Workload { replicas: 1, ..workload.clone() }),
                }
            }
            gathered.extend(cards);
        }
        gathered
    }
}
