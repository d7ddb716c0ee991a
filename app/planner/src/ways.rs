//! The ways to share GPUs, side by side. Each changes the workloads' needs, and the same solver then buys the nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::fit::DeviceSize;
use super::outcome::compare_costs;
use super::scenario::{MILLION, MigStrategy, PlanNodeType, PlanWorkload, Scenario};
use super::{PlanError, SearchEffort, solve};
use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::{counted, thousands};

/// A replica looks for room on this many of the latest cards.
const OPEN_CARDS_MAX: usize = 200;
const CARD_SIZES_MAX: usize = 12;
/// Sharing in software is recommended only where it saves more than this.
const ISOLATION_PERCENT: u128 = 10;

// The places of the ways.
const WHOLE_CARDS: usize = 0;
const MIG: usize = 1;
const TIME_SLICING: usize = 2;
const MPS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharingComparisonRow {
    #[serde(rename = "cards")]
    pub gpus: String,
    pub nodes: String,
    pub monthly: String,
    pub is_all_placed: bool,
    /// Why to choose it. One of the ways has this.
    pub recommendation: Option<String>,
}

fn with_overhead(compute: u64, percent: u32) -> u64 {
    (compute * 100 / u64::from(100 - percent.min(99))).min(MILLION).max(compute)
}

/// A card's memory and compute, and its part of its node's CPU and RAM.
type CardSize = [u64; 4];

fn card_size(kind: &PlanNodeType) -> CardSize {
    let per_card =
        |amount: Option<u64>| amount.map_or(u64::MAX, |amount| amount / u64::from(kind.gpus));
    [
        kind.geometry.mib(DeviceSize::WHOLE),
        kind.speed,
        per_card(kind.cpu_milli),
        per_card(kind.ram_mib),
    ]
}

/// The place of the way to choose, and why. Batching is never it: its gain is a guess about the application.
fn recommend(plans: &[Scenario; 5], money: &MoneyFormat) -> (usize, String) {
    let ranks = plans.each_ref().map(Scenario::rank);
    let isolated = if ranks[MIG] < ranks[WHOLE_CARDS] { MIG } else { WHOLE_CARDS };
    let shared = if ranks[TIME_SLICING] < ranks[MPS] { TIME_SLICING } else { MPS };
    let gain = |way: usize, other: usize| {
        let [after, before] =
            [way, other].map(|way| money.round(plans[way].at_full_size().total()));
        match (ranks[way], ranks[other]) {
            (own, other) if own.0 < other.0 => "it fits more of the work".into(),
            (own, other) if own.1 < other.1 => {
                format!(
                    "it saves {} a month",
                    compare_costs("", before, after, money).change.replace('−', "")
                )
            }
            (own, other) => {
                format!("it frees {} at the same cost", counted((other.2 - own.2) as usize, "card"))
            }
        }
    };
    let fits_more = ranks[shared].0 == 0 && ranks[isolated].0 > 0;
    let saves_much = ranks[shared].0 == 0
        && ranks[shared].1 * 100 < ranks[isolated].1 * (100 - ISOLATION_PERCENT);
    let rest = match ranks[shared].0 {
        0 => format!(
            "Sharing in software would not save the {ISOLATION_PERCENT}% that isolation is taken to be worth"
        ),
        _ => "Sharing in software would leave work out".into(),
    };
    match isolated {
        _ if fits_more || saves_much => {
            let other = if isolated == MIG { "MIG" } else { "whole cards" };
            let caution = "Use it only for pods that trust each other, since a fault in one can stop the others";
            (shared, format!("Against {other}, {}. {caution}.", gain(shared, isolated)))
        }
        MIG => (
            MIG,
            format!(
                "Against whole cards, {}, and pods stay isolated. {rest}.",
                gain(MIG, WHOLE_CARDS)
            ),
        ),
        _ => (WHOLE_CARDS, format!("MIG would save nothing. {rest}.")),
    }
}

impl Scenario {
    /// Whole cards, MIG, time-slicing, MPS, and better batching on whole cards. Pinned nodes stay in each.
    pub fn compare_sharing(&self) -> Result<[SharingComparisonRow; 5], PlanError> {
        let assumed = self.assumptions.checked().map_err(PlanError)?;
        let pinned = Scenario { history: None, ..self.with_only_pinned() };
        // Each workload is split into what the pinned nodes keep, and what is free to be shared.
        let mut kept = self.workloads.to_vec();
        let mut free = self.workloads.to_vec();
        for ((kept, free), left) in kept.iter_mut().zip(&mut free).zip(pinned.verify_plan()?) {
            *kept.demand_mut() -= left;
            *free.demand_mut() = left;
        }
        let with = |free: Vec<PlanWorkload>| {
            let workloads = Arc::new([&kept[..], &free].concat());
            Scenario { workloads, ..pinned.clone() }.solved(MigStrategy::None, SearchEffort::BRIEF)
        };
        // Which type to fill cards for shows only once whole nodes have been bought, so each is tried.
        let sharing = |overhead: u32| {
            let tries = self
                .card_sizes()
                .into_iter()
                .map(|first| with(self.sharing_cards(&free, overhead, first)));
            let tries = tries.collect::<Result<Vec<Scenario>, PlanError>>()?;
            Ok(tries.into_iter().min_by_key(Scenario::rank).unwrap_or_default())
        };
        let mut batched = free.clone();
        for demand in batched.iter_mut().map(PlanWorkload::demand_mut) {
            *demand = (*demand * 100).div_ceil(u64::from(100 + assumed.batching_gain));
        }
        let plans = [
            pinned.clone().solved(MigStrategy::None, SearchEffort::COST)?,
            pinned.clone().solved(MigStrategy::Mixed, SearchEffort::COST)?,
            sharing(assumed.time_slicing_overhead)?,
            sharing(assumed.mps_overhead)?,
            with(batched)?,
        ];
        let (recommended, reason) = recommend(&plans, &MoneyFormat::of(&self.currency));
        Ok(std::array::from_fn(|way| plans[way].way((way == recommended).then(|| reason.clone()))))
    }

    fn solved(
        mut self,
        strategy: MigStrategy,
        effort: SearchEffort,
    ) -> Result<Scenario, PlanError> {
        self.plan.nodes = solve(&self, strategy, effort)?.nodes;
        Ok(self)
    }

    fn cards_in_use(&self) -> u128 {
        let cards = self.plan.nodes.iter().flat_map(|node| &node.gpus);
        cards.filter(|card| card.iter().any(|device| device.workload.is_some())).count() as u128
    }

    /// Less is better: what does not fit, then the cost, then the cards.
    fn rank(&self) -> (u64, u128, u128) {
        (self.unplaced(), self.at_full_size().total().cost, self.cards_in_use())
    }

    fn way(&self, recommendation: Option<String>) -> SharingComparisonRow {
        let money = MoneyFormat::of(&self.currency);
        let tally = self.at_full_size();
        let is_unpriced = tally.unpriced_nodes > 0 && tally.total().cost == 0;
        SharingComparisonRow {
            gpus: thousands(self.cards_in_use()),
            nodes: thousands(self.plan.nodes.len() as u128),
            monthly: if is_unpriced {
                "Unpriced".into()
            } else {
                money.amount(money.round(tally.total()), false).cost
            },
            is_all_placed: self.unplaced() == 0,
            recommendation,
        }
    }

    /// `None`, and then each size of card if there are several.
    fn card_sizes(&self) -> Vec<Option<CardSize>> {
        let sizes: IndexSet<CardSize, RandomState> =
            self.plan.types.iter().map(card_size).collect();
        let several = sizes.iter().copied().filter(|_| sizes.len() > 1).take(CARD_SIZES_MAX);
        [None].into_iter().chain(several.map(Some)).collect()
    }

    /// These workloads with their replicas gathered into card-sized ones, largest first, by memory and compute.
    /// Each goes to cards of the `first` size if it can, and else to those of which its part costs least.
    fn sharing_cards(
        &self,
        workloads: &[PlanWorkload],
        overhead: u32,
        first: Option<CardSize>,
    ) -> Vec<PlanWorkload> {
        let mut by_home: BTreeMap<_, (&PlanNodeType, Vec<PlanWorkload>)> = BTreeMap::new();
        let mut gathered = Vec::new();
        for workload in workloads.iter().filter(|workload| workload.demand() > 0) {
            let shares_already = workload.is_unmeasured && workload.is_on_shared_gpu();
            let slowed = PlanWorkload {
                compute: with_overhead(workload.compute, if shares_already { 0 } else { overhead }),
                ..workload.clone()
            };
            let homes = self.plan.types.iter().enumerate().filter(|(_, kind)| {
                kind.admits(&slowed, self.allowed_moves)
                    && kind.demand_served(&slowed, DeviceSize::SHARED).is_some()
            });
            let price = |kind: &PlanNodeType| {
                kind.hourly.map(|price| {
                    price * Decimal::from(kind.fraction_needed(&slowed)) / Decimal::from(kind.gpus)
                })
            };
            // Scarce types are left to the solver, which may still put a gathered card on one.
            let order = |kind: &PlanNodeType| {
                (
                    Some(card_size(kind)) != first,
                    kind.max_nodes.is_some(),
                    kind.hourly.is_none(),
                    price(kind),
                )
            };
            match homes.min_by_key(|(_, kind)| order(kind)).filter(|_| workload.rate.is_none()) {
                Some((place, kind)) => {
                    // A card can only go where all its pods may, so those of other constraints are kept apart.
                    let refusing = self
                        .plan
                        .types
                        .iter()
                        .map(|kind| kind.unmet_constraints.contains(&workload.constraints));
                    by_home
                        .entry((place, Vec::from_iter(refusing)))
                        .or_insert((kind, Vec::new()))
                        .1
                        .push(slowed)
                }
                None => gathered.push(workload.clone()),
            }
        }
        for (kind, mut workloads) in by_home.into_values() {
            workloads.sort_by_key(|workload| Reverse(kind.fraction_needed(workload)));
            let needs = |workload: &PlanWorkload| {
                [workload.gpu_mib, workload.compute, workload.cpu_milli, workload.ram_mib]
            };
            let room = card_size(kind);
            let mut cards: Vec<PlanWorkload> = Vec::new();
            for workload in workloads
                .iter()
                .flat_map(|workload| std::iter::repeat_n(workload, workload.replicas as usize))
            {
                let sum = |card: &PlanWorkload| -> [u64; 4] {
                    std::array::from_fn(|need| needs(card)[need] + needs(workload)[need])
                };
                let first_open = cards.len().saturating_sub(OPEN_CARDS_MAX);
                match cards[first_open..]
                    .iter_mut()
                    .find(|card| sum(card).into_iter().zip(room).all(|(sum, room)| sum <= room))
                {
                    Some(card) => {
                        [card.gpu_mib, card.compute, card.cpu_milli, card.ram_mib] = sum(card);
                        card.model = card.model.or(workload.model);
                        card.capacity_type = card.capacity_type.or(workload.capacity_type);
                        card.cluster = card.cluster.take().or(workload.cluster.clone());
                    }
                    None => cards.push(PlanWorkload { replicas: 1, ..workload.clone() }),
                }
            }
            gathered.extend(cards);
        }
        gathered
    }
}
