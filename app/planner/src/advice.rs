//! What solved plans mean: whether MIG helps, and what a smaller need would save.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cells::RowCells;
use super::fit::DeviceSize;
use super::outcome::{Tally, compare_costs};
use super::scenario::{Billing, MigStrategy, PlanWorkload, Scenario};
use super::{PlanEdit, PlanError, SearchEffort, Solution, solve};
use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::counted;

impl Scenario {
    /// With the nodes of a solved plan.
    pub fn with_solution(&self, solved: &Solution) -> Scenario {
        let mut scenario = self.clone();
        scenario.plan.nodes.clone_from(&solved.nodes);
        scenario.with_replicas_placed()
    }

    /// The plan's figures with every node running. The solver, its verdict and the ways to share all go by these.
    pub(super) fn at_full_size(&self) -> Tally {
        let mut fleet = self.plan.clone();
        for node in fleet.nodes.iter_mut().filter(|node| node.hours_off > 0) {
            Arc::make_mut(node).hours_off = 0;
        }
        Tally::of(self, &fleet)
    }

    /// Less is better: the replicas without a place, the cost of a month, the restarts, and the nodes.
    pub fn ranking(&self) -> (u64, u128, usize, usize) {
        (
            self.unplaced(),
            Tally::of(self, &self.plan).total().cost,
            self.restarts(),
            self.plan.nodes.len(),
        )
    }

    /// Why a workload gains nothing from MIG, as a place in [`OBSTACLES`]. `None` if it could.
    fn obstacle(&self, workload: &PlanWorkload) -> Option<usize> {
        let types = || {
            self.plan.types.iter().filter(|kind| {
                kind.admits(workload, self.allowed_moves) && !kind.geometry.profiles.is_empty()
            })
        };
        let fits = |workload: &PlanWorkload| {
            types().any(|kind| {
                kind.geometry.profiles.iter().enumerate().any(|(size, cut)| {
                    cut.compute_slices < kind.geometry.model.compute_slices
                        && kind.demand_served(workload, DeviceSize(size)).is_some()
                })
            })
        };
        let causes = [
            super::fit::misfit(workload, &self.plan.types, self.allowed_moves, MigStrategy::Mixed)
                .is_some(),
            types().next().is_none(),
            workload.avoids_mig || workload.whole_gpus > 0,
            workload.is_unmeasured,
            fits(&PlanWorkload { gpu_mib: 0, ..workload.clone() }),
            true,
        ];
        causes.into_iter().position(|holds| holds).filter(|_| !fits(workload))
    }
}

const UNMEASURED: usize = 3;
const OBSTACLES: [&str; 6] = [
    "fit no node type at all",
    "can run only on GPUs without MIG",
    "must have whole cards",
    "hold a whole card and are not measured",
    "need more memory than any slice has",
    "need more compute than any slice has",
];

/// Whether MIG beats whole cards and, if it does not, why.
pub fn verdict_on_mig(scenario: &Scenario, whole: &Solution, mixed: &Solution) -> String {
    let [whole, mixed] = [whole, mixed].map(|solved| scenario.with_solution(solved));
    let [before, after] = [&whole, &mixed].map(Scenario::at_full_size);
    let money = MoneyFormat::of(&scenario.currency);
    // Two searches may also differ by chance, which is nothing that MIG has done.
    let uses_mig =
        mixed.plan.nodes.iter().any(|node| !node.is_pinned && node.strategy != MigStrategy::None);
    if uses_mig && mixed.unplaced() < whole.unplaced() {
        let more = counted((whole.unplaced() - mixed.unplaced()) as usize, "replica");
        return format!("MIG helps: on whole cards, {more} more would not fit.");
    }
    if uses_mig && after.total().cost < before.total().cost {
        let change = money.change(money.round(after.total()), money.round(before.total()), false);
        let is_autoscaled =
            whole.plan.nodes.iter().chain(&mixed.plan.nodes).any(|node| node.hours_off > 0);
        let basis = if is_autoscaled { ", with every node running" } else { "" };
        return format!(
            "MIG helps: {} a month ({}) against whole cards{basis}.",
            change.difference, change.percent
        );
    }
    if uses_mig && after.unpriced_nodes < before.unpriced_nodes && after.gpus < before.gpus {
        let fewer = counted((before.gpus - after.gpus) as usize, "GPU");
        return format!(
            "MIG helps: it needs {fewer} fewer than whole cards. Without a price, the saving is not known."
        );
    }
    let mut blocked = [0; OBSTACLES.len()];
    let active = || scenario.workloads.iter().filter(|workload| workload.demand() > 0);
    for cause in active().filter_map(|workload| scenario.obstacle(workload)) {
        blocked[cause] += 1;
    }
    if blocked[UNMEASURED] > 0 {
        return format!(
            "Whether MIG helps is not known, for want of measurements of {} on whole cards. \
             Try a size under Workloads › If smaller, or bring their needs from usage or a sheet.",
            counted(blocked[UNMEASURED], "workload")
        );
    }
    let causes = blocked.iter().zip(OBSTACLES).filter(|(count, _)| **count > 0);
    let mut causes: Vec<String> =
        causes.map(|(count, cause)| format!("workloads that {cause}: {count}")).collect();
    if blocked.iter().sum::<usize>() < active().count() {
        let is_owned = |node: &Arc<super::PlanNode>| {
            scenario.plan.types[node.type_index].billing == Billing::Owned
        };
        let mut without_hosts = scenario.clone();
        for kind in without_hosts.plan.types.iter_mut() {
            kind.cpu_milli = None;
            kind.ram_mib = None;
        }
        let is_host_bound = solve(&without_hosts, MigStrategy::Mixed, SearchEffort::BRIEF)
            .is_ok_and(|solved| solved.hourly < mixed.hourly_cost_at_full_size());
        causes.insert(
            0,
            match (is_host_bound, whole.plan.nodes.iter().all(is_owned)) {
                (true, _) => "the nodes run out of CPU or RAM before they run out of slices".into(),
                (_, true) => {
                    "the nodes are owned or committed, so freeing one saves nothing".into()
                }
                _ => "slices would free less than a whole node".into(),
            },
        );
    }
    format!(
        "MIG does not help here: {}.",
        if causes.is_empty() { "nothing needs a GPU".into() } else { causes.join("; ") }
    )
}

/// What would follow if a workload fitted a smaller profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SmallerProfileOption {
    pub profile: String,
    /// Of the cheapest mixed fleet, a month.
    pub change: String,
    pub gpus_freed: String,
    /// The workload with that profile's memory and compute as its needs.
    pub cells: RowCells,
}

pub fn smaller_profiles(
    scenario: &Scenario,
    place: usize,
) -> Result<Vec<SmallerProfileOption>, PlanError> {
    let workload = scenario
        .workloads
        .get(place)
        .ok_or_else(|| PlanError("there is no such workload.".into()))?;
    let home = scenario.plan.types.iter().find(|kind| {
        kind.admits(workload, Default::default()) && !kind.geometry.profiles.is_empty()
    });
    let Some(kind) = home.filter(|_| workload.rate.is_none() && workload.whole_gpus <= 1) else {
        return Ok(Vec::new());
    };
    let money = MoneyFormat::of(&scenario.currency);
    let cheapest = |scenario: &Scenario| {
        // Its own nodes are opened up, or nothing could change.
        let mut open = scenario.clone();
        let holds_it =
            |node: &super::PlanNode| node.devices().any(|device| device.workload == Some(place));
        open.plan.nodes.retain(|node| !holds_it(node));
        let solved = open.with_solution(&solve(&open, MigStrategy::Mixed, SearchEffort::BRIEF)?);
        Ok(money.round(Tally::of(&solved, &solved.plan).total()))
    };
    let before = cheapest(scenario)?;
    let sizes = kind
        .geometry
        .sizes()
        .take_while(|&size| size.is_mig() && kind.demand_served(workload, size).is_none());
    let sizes = sizes
        .filter(|&size| kind.geometry.compute(size) < kind.geometry.compute(DeviceSize::WHOLE));
    let smaller = |size: DeviceSize| {
        let gpu_mib = kind.geometry.mib(size);
        let compute = kind.geometry.compute(size);
        let cells =
            PlanWorkload { gpu_mib, compute, whole_gpus: 0, avoids_mig: false, ..workload.clone() }
                .cells();
        let after = cheapest(&scenario.edited(PlanEdit::SetWorkload(Some(place), cells.clone()))?)?;
        let held = kind
            .geometry
            .sizes()
            .find(|&size| kind.demand_served(workload, size).is_some())
            .unwrap_or(DeviceSize::WHOLE);
        let part = |size| {
            kind.geometry
                .model
                .profile_fraction(kind.geometry.model.profile(kind.geometry.size_name(size)))
        };
        let freed = (part(held) - part(size)).max(0.0) * workload.replicas as f64;
        Ok(SmallerProfileOption {
            profile: kind.geometry.size_name(size).into(),
            change: compare_costs("", before, after, &money).change,
            gpus_freed: ((freed * 10.0).round() / 10.0).to_string(),
            cells,
        })
    };
    sizes.map(smaller).collect()
}
