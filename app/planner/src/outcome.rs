//! What a fleet comes to in a month, beside another. Shares, rates and rounding are the report's own.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::PlanError;
use super::fit::{DeviceSize, misfit};
use super::scenario::{MILLION, MigStrategy, PlanFleet, PlanNode, PlanNodeType, Scenario};
use super::settle::{replicas, seats};
use slicebook_accounting::display::{ChangeDirection, MoneyFormat, RoundedFigures};
use slicebook_accounting::share::{charged_slices, equal_share, is_memory_bound};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::{Text, counted, thousands};
use slicebook_model::time::{HOUR, MONTH_HOURS};
use slicebook_model::units::{CostFigures, CurrencyScale, HourlyRate, Share, steps_to_decimal};

const MISFITS_LISTED_MAX: usize = 20;

/// Two figures as people read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComparedFigure {
    pub title: String,
    pub before: String,
    pub after: String,
    pub change: String,
    pub direction: ChangeDirection,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanComparison {
    pub cost: ComparedFigure,
    /// Nodes, GPUs, and what is idle and stranded.
    pub capacity: Vec<ComparedFigure>,
    /// They add up to the cost.
    pub charges: Vec<ComparedFigure>,
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnplacedWorkload {
    pub workload: Text,
    /// "3 of 8 replicas".
    pub missing: String,
    pub reason: String,
}

/// A fleet's figures, and nothing more of its scenario.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    currency: Text,
    nodes: usize,
    pub gpus: u64,
    pub held: u128,
    stranded: u128,
    pub unpriced_nodes: usize,
    /// Owned nodes that are still paid for, and no longer in the plan.
    freed_nodes: usize,
    empty_cards: usize,
    has_autoscaled: bool,
    teams: BTreeMap<Text, CostFigures>,
    gpu_bill: CostFigures,
    host_bill: CostFigures,
}

/// What each size of device on a node is charged as.
fn shares(node: &PlanNode, kind: &PlanNodeType, shapes: &[MigShape]) -> [Share; DeviceSize::COUNT] {
    let mut counts = [0; DeviceSize::COUNT];
    for size in node.devices().filter_map(|device| kind.geometry.size(device)) {
        counts[size.0] += 1;
    }
    let by_memory = is_memory_bound(shapes.iter().copied().zip(counts));
    std::array::from_fn(|size| match (shapes.get(size), node.strategy) {
        (None, _) => Share::ONE,
        (Some(_), MigStrategy::Single) => {
            equal_share(Share::from_gpus(kind.gpus.into()), counts[size])
        }
        (Some(&shape), _) => {
            let ((slices, of), _) = charged_slices(shape, by_memory);
            Share::ONE.scale(slices, of)
        }
    })
}

/// A type's price, as the rate of one card and that of all its CPU and RAM.
struct Tariff {
    gpu: Option<HourlyRate>,
    host: HourlyRate,
    shapes: Vec<MigShape>,
}

impl Tariff {
    fn of(kind: &PlanNodeType, scale: CurrencyScale) -> Tariff {
        let prices = kind.hourly.map(|hourly| {
            [hourly * kind.gpu_price_fraction, hourly * (Decimal::ONE - kind.gpu_price_fraction)]
        });
        Tariff {
            gpu: prices.and_then(|[gpu, ..]| scale.rate(gpu / Decimal::from(kind.gpus))),
            host: prices.and_then(|[_, host]| scale.rate(host)).unwrap_or_default(),
            shapes: kind
                .geometry
                .profiles
                .iter()
                .filter_map(|cut| MigShape::of(Some(kind.geometry.model), cut.name))
                .collect(),
        }
    }

    fn charge(&self, share: Share, seconds: i64) -> CostFigures {
        CostFigures::at(self.gpu, share, seconds)
    }
}

impl Tally {
    pub fn of(scenario: &Scenario, fleet: &PlanFleet) -> Tally {
        let mut tally = Tally { currency: scenario.currency.clone(), ..Tally::default() };
        let month = i64::from(MONTH_HOURS) * HOUR;
        let scale = CurrencyScale::of(&scenario.currency);
        let tariffs: Vec<Tariff> = fleet.types.iter().map(|kind| Tariff::of(kind, scale)).collect();
        let hours = i64::from(scenario.history.as_ref().map_or(1, |history| history.hours()));
        let mut by_workload = vec![CostFigures::default(); scenario.workloads.len()];
        for node in &fleet.nodes {
            let kind = &fleet.types[node.type_index];
            let tariff = &tariffs[node.type_index];
            let cards = Share::from_gpus(kind.gpus.into());
            let shares = shares(node, kind, &tariff.shapes);
            let seconds = month * (hours - i64::from(node.hours_off)).max(0) / hours;
            let mut in_devices = Share::ZERO;
            let mut held = Share::ZERO;
            for (device, size) in
                node.devices().filter_map(|device| Some((device, kind.geometry.size(device)?)))
            {
                let share = if size == DeviceSize::SHARED {
                    Share::ONE.scale(device.fraction, MILLION)
                } else {
                    shares[size.0]
                };
                in_devices = in_devices + share;
                if let Some(workload) = device.workload {
                    let share = share.min(cards - held);
                    held = held + share;
                    by_workload[workload] += tariff.charge(share, seconds);
                }
            }
            tally.bill(kind, tariff, seconds);
            tally.held += u128::from(held.0);
            tally.stranded +=
                u128::from(if node.sharing.is_some() { 0 } else { (cards - in_devices).0 });
            tally.empty_cards += node
                .gpus
                .iter()
                .filter(|card| card.iter().all(|device| device.workload.is_none()))
                .count();
            tally.has_autoscaled |= node.hours_off > 0;
            tally.nodes += 1;
            tally.gpus += u64::from(kind.gpus);
        }
        let counts =
            fleet.node_counts(fleet.types.len()).into_iter().zip(scenario.committed_node_counts());
        for ((kind, tariff), (used, paid)) in fleet.types.iter().zip(&tariffs).zip(counts) {
            for _ in used..paid {
                tally.bill(kind, tariff, month);
            }
            tally.freed_nodes += paid.saturating_sub(used) as usize;
        }
        for (workload, figures) in
            scenario.workloads.iter().zip(by_workload).filter(|(_, figures)| !figures.is_zero())
        {
            *tally.teams.entry(workload.team.clone().unwrap_or("No team".into())).or_default() +=
                figures;
        }
        tally
    }

    fn bill(&mut self, kind: &PlanNodeType, tariff: &Tariff, seconds: i64) {
        self.gpu_bill += tariff.charge(Share::from_gpus(kind.gpus.into()), seconds);
        self.host_bill.cost += CostFigures::at(Some(tariff.host), Share::ONE, seconds).cost;
        self.unpriced_nodes += usize::from(tariff.gpu.is_none());
    }

    pub fn total(&self) -> CostFigures {
        [self.gpu_bill, self.host_bill].into_iter().sum()
    }

    /// The total, and then these teams, idle, and CPU and RAM, rounded to add up to it.
    fn rounded(&self, teams: &[&Text], money: &MoneyFormat) -> Vec<RoundedFigures> {
        let mut idle = self.gpu_bill;
        idle -= self.teams.values().copied().sum();
        let teams = teams.iter().map(|team| self.teams.get(*team).copied().unwrap_or_default());
        let total = money.round(self.total());
        [total]
            .into_iter()
            .chain(money.split(total, &teams.chain([idle, self.host_bill]).collect::<Vec<_>>()))
            .collect()
    }

    /// In hundredths.
    fn capacity(&self) -> [u128; 4] {
        let hundredths =
            |share: u128| slicebook_model::units::round_to_steps(share * 100, Share::ONE.0.into());
        let gpus = u128::from(self.gpus) * 100;
        let stranded = hundredths(self.stranded);
        [
            self.nodes as u128 * 100,
            gpus,
            gpus.saturating_sub(hundredths(self.held) + stranded),
            stranded,
        ]
    }
}

pub(super) fn compare_costs(
    title: &str,
    before: RoundedFigures,
    after: RoundedFigures,
    money: &MoneyFormat,
) -> ComparedFigure {
    let change = money.change(after, before, false);
    let text = if change.direction == ChangeDirection::Level {
        "–".into()
    } else {
        format!("{} ({})", change.difference, change.percent)
    };
    let [before, after] = [before, after].map(|rounded| money.amount(rounded, false).cost);
    ComparedFigure { title: title.into(), before, after, change: text, direction: change.direction }
}

fn compare_amounts((title, (before, after)): (&str, (u128, u128))) -> ComparedFigure {
    let show = |amount: u128| {
        format!("{}.{:02}", thousands(amount / 100), amount % 100)
            .trim_end_matches(".00")
            .to_owned()
    };
    let (direction, sign) = ChangeDirection::of(after, before);
    let change = if before == after {
        "–".into()
    } else {
        format!("{sign}{}", show(before.abs_diff(after)))
    };
    ComparedFigure {
        title: title.into(),
        before: show(before),
        after: show(after),
        change,
        direction,
    }
}

fn compare(before: &Tally, after: &Tally, currency: &str) -> PlanComparison {
    let money = MoneyFormat::of(currency);
    let mut teams =
        Vec::from_iter(before.teams.keys().chain(after.teams.keys()).collect::<BTreeSet<&Text>>());
    teams.sort_by_key(|team| {
        std::cmp::Reverse(
            before.teams.get(*team).or(after.teams.get(*team)).map(|figures| figures.cost),
        )
    });
    let titles = ["Cost a month"]
        .into_iter()
        .chain(teams.iter().map(|team| team.as_str()))
        .chain(["Idle GPUs", "CPU and RAM"]);
    let figures = before.rounded(&teams, &money).into_iter().zip(after.rounded(&teams, &money));
    let mut charges: Vec<ComparedFigure> = titles
        .zip(figures)
        .map(|(title, (before, after))| compare_costs(title, before, after, &money))
        .collect();

    // A node that only loses its price saves nothing.
    if after.unpriced_nodes > before.unpriced_nodes {
        for charge in charges.iter_mut() {
            charge.change = "unknown".into();
            charge.direction = ChangeDirection::Level;
        }
    }
    if after.unpriced_nodes > 0 && after.total().cost == 0 {
        for charge in charges.iter_mut() {
            charge.after = "Unpriced".into();
        }
    }
    let unpriced = before.unpriced_nodes.max(after.unpriced_nodes);
    let gained_cards = after.empty_cards.saturating_sub(before.empty_cards);
    let remarks = [
        (unpriced > 0).then(|| format!("The costs leave out {} without a price.", counted(unpriced, "node"))),
        (after.freed_nodes > 0).then(|| {
            format!(
                "Room gained: {} freed, but owned or committed, and so still paid for.",
                counted(after.freed_nodes, "node")
            )
        }),
        (gained_cards > 0 && before.nodes > 0).then(|| {
            format!("Room gained: {} more left empty. Only a whole node saves money.", counted(gained_cards, "card"))
        }),
        (before.has_autoscaled || after.has_autoscaled).then(|| {
            "Autoscaled nodes count for the recorded hours in which they would hold a pod, on both sides.".into()
        }),
    ];
    let capacity = ["Nodes", "GPUs", "Idle GPUs", "Stranded GPUs"]
        .into_iter()
        .zip(before.capacity().into_iter().zip(after.capacity()));
    PlanComparison {
        cost: charges.remove(0),
        capacity: capacity.map(compare_amounts).collect(),
        charges,
        remarks: remarks.into_iter().flatten().collect(),
    }
}

impl Scenario {
    /// The plan beside today.
    pub fn comparison(&self) -> PlanComparison {
        let mut comparison =
            compare(&Tally::of(self, &self.today), &Tally::of(self, &self.plan), &self.currency);
        for (kind, count) in
            self.plan.types.iter().zip(self.plan.node_counts(self.plan.types.len()))
        {
            let Some(most) = kind.max_nodes.filter(|&most| count > most) else { continue };
            let name = &kind.name;
            let nodes = counted(count as usize, "node");
            comparison.remarks.push(format!(
                "Over its limit: {name} has {nodes}, and at most {most} can be had."
            ));
        }
        let gone =
            self.today.nodes.iter().zip(self.successors()).filter(|(_, next)| next.is_none());
        let homeless: usize = gone.map(|(node, _)| node.non_gpu_pods.pods as usize).sum();
        comparison.remarks.extend((homeless > 0).then(|| {
            format!(
                "The nodes that go also run {} without GPUs, for which the plan has no room.",
                counted(homeless, "pod")
            )
        }));
        comparison
    }

    /// The plan beside another scenario's.
    pub fn comparison_with(&self, other: &Scenario) -> Result<PlanComparison, PlanError> {
        self.beside(&Tally::of(other, &other.plan))
    }

    /// What [`Scenario::comparison_with_figures`] needs of this plan. It tells no more than its shared page shows.
    pub fn totals_json(&self) -> String {
        serde_json::to_string(&Tally::of(self, &self.plan)).expect("a tally has only text keys")
    }

    pub fn comparison_with_totals_json(&self, figures: &str) -> Result<PlanComparison, PlanError> {
        self.beside(
            &serde_json::from_str(figures)
                .map_err(|_| PlanError("that page's figures are damaged.".into()))?,
        )
    }

    fn beside(&self, other: &Tally) -> Result<PlanComparison, PlanError> {
        if other.currency != self.currency {
            return Err(PlanError(format!(
                "that scenario is in {}, and this one in {}.",
                other.currency, self.currency
            )));
        }
        Ok(compare(other, &Tally::of(self, &self.plan), &self.currency))
    }

    /// The replicas that have no device. A rate that is not met counts as one.
    pub(super) fn unplaced(&self) -> u64 {
        let left = self.workloads.iter().zip(self.unserved());
        left.map(|(workload, left)| if workload.rate.is_some() { left.min(1) } else { left }).sum()
    }

    /// The demand of each workload that has no device in the plan.
    fn unserved(&self) -> Vec<u64> {
        let mut left: Vec<u64> = self.workloads.iter().map(|workload| workload.demand()).collect();
        for node in &self.plan.nodes {
            let kind = &self.plan.types[node.type_index];
            for (workload, seat) in replicas(0, node, kind, &self.workloads) {
                left[workload] = left[workload].saturating_sub(
                    kind.demand_served(&self.workloads[workload], seat.size).unwrap_or(0),
                );
            }
        }
        left
    }

    /// The first of the workloads that do not wholly fit, and how many there are. `solved` is the strategy that was tried.
    pub fn unplaced_workloads(
        &self,
        solved: Option<MigStrategy>,
    ) -> (Vec<UnplacedWorkload>, usize) {
        let short: Vec<_> =
            self.workloads.iter().zip(self.unserved()).filter(|&(_, left)| left > 0).collect();
        let closed: BTreeSet<usize> = self
            .plan
            .nodes
            .iter()
            .filter(|node| node.is_cordoned)
            .map(|node| node.type_index)
            .collect();
        let otherwise = |workload: &super::PlanWorkload| {
            let mut types =
                self.plan.types.iter().filter(|kind| kind.admits(workload, self.allowed_moves));
            match solved {
                None if closed
                    .iter()
                    .any(|&kind| self.plan.types[kind].admits(workload, self.allowed_moves)) =>
                {
                    "a node of its type is cordoned, and the others have no room for it"
                }
                None => "no free device that it fits is on a node with the CPU and RAM for it",
                Some(_) if types.any(|kind| kind.hourly.is_none() && kind.max_nodes.is_none()) => {
                    "a node type that it fits has no price, so no more of it are taken"
                }
                Some(_) => "the node types that it fits have reached their max_nodes",
            }
        };
        let describe = |&(workload, left): &(&super::PlanWorkload, u64)| UnplacedWorkload {
            workload: workload.name.clone(),
            missing: match workload.rate {
                Some(rate) => format!(
                    "{} of a rate of {}",
                    steps_to_decimal(left, MILLION).round_dp(3),
                    steps_to_decimal(rate, MILLION)
                ),
                None => format!(
                    "{} of {}",
                    thousands(left.into()),
                    counted(workload.replicas as usize, "replica")
                ),
            },
            reason: misfit(
                workload,
                &self.plan.types,
                self.allowed_moves,
                solved.unwrap_or(MigStrategy::Mixed),
            )
            .unwrap_or_else(|| otherwise(workload).into()),
        };
        (
            short
                .iter()
                .take(if solved.is_some() { usize::MAX } else { MISFITS_LISTED_MAX })
                .map(describe)
                .collect(),
            short.len(),
        )
    }

    /// For each of today's nodes, the plan's node that it becomes.
    pub(super) fn successors(&self) -> Vec<Option<&PlanNode>> {
        let planned: HashMap<_, &PlanNode> =
            self.plan.nodes.iter().map(|node| ((node.type_index, &node.name), &**node)).collect();
        let is_same_hardware = |kind: usize| {
            let then = &self.today.types[kind];
            let now = &self.plan.types[kind];
            (then.geometry, then.gpus) == (now.geometry, now.gpus)
        };
        self.today
            .nodes
            .iter()
            .map(|node| {
                planned
                    .get(&(node.type_index, &node.name))
                    .copied()
                    .filter(|_| is_same_hardware(node.type_index))
            })
            .collect()
    }

    /// For each of today's nodes, the workloads of the pods that restart. Cutting any card anew drains its whole node.
    pub(super) fn restarts_by_node(&self) -> Vec<Vec<usize>> {
        let of_node = |(node, successor): (&std::sync::Arc<PlanNode>, Option<&PlanNode>)| {
            let kind = &self.today.types[node.type_index];
            let pods = |node: &PlanNode, cards: fn(&super::PlanWorkload) -> u32| {
                let seats =
                    seats(0, node, kind, |workload| cards(&self.workloads[workload])).into_iter();
                seats
                    .map(|(workload, seat)| {
                        (workload, seat.size, cards(&self.workloads[workload]).max(1))
                    })
                    .collect::<Vec<_>>()
            };
            let kept = successor.filter(|next| next.has_same_layout(node));
            let mut staying =
                kept.map(|next| pods(next, |workload| workload.whole_gpus)).unwrap_or_default();
            let mut leaving = pods(node, |workload| workload.allocated_gpus);
            leaving.retain(|pod| {
                staying
                    .iter()
                    .position(|other| other == pod)
                    .map(|place| staying.swap_remove(place))
                    .is_none()
            });
            leaving.into_iter().map(|(workload, ..)| workload).collect()
        };
        self.today.nodes.iter().zip(self.successors()).map(of_node).collect()
    }

    /// With the pods without GPUs on the nodes that are drained.
    pub fn restarts(&self) -> usize {
        let nodes = self.today.nodes.iter().zip(self.successors());
        let drained =
            nodes.filter(|(node, next)| next.is_none_or(|next| !next.has_same_layout(node)));
        let others: usize = drained.map(|(node, _)| node.non_gpu_pods.pods as usize).sum();
        others + self.restarts_by_node().iter().map(Vec::len).sum::<usize>()
    }
}
