//! What would have become of the recorded pods under a plan, beside what did.

mod chart;
mod over_time;
mod run;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outcome::Tally;
use super::scenario::{AllowedMoves, Billing, PlanFleet, PlanWorkload, PodHistory, Scenario};
use chart::Levels;
pub use over_time::ScalingOption;
use run::{Run, Stay, by_node};
use slicebook_accounting::display::{Chart, MoneyFormat};
use slicebook_model::text::{Text, thousands};
use slicebook_model::time::{MONTH_HOURS, Zone};

const HOUR: u32 = 3600;
const WAITERS_LISTED_MAX: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub period: String,
    pub pods: usize,
    /// What happened, if the scenario has kept that.
    pub recorded: Option<ReplayOutcome>,
    /// The pods arrive when they were really scheduled, so its waits come on top of the recorded ones.
    pub planned: ReplayOutcome,
    /// The plan at the moment of most demand in each period.
    pub chart: Chart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayOutcome {
    /// Of the period.
    pub cost: String,
    pub waits: WaitSummary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitSummary {
    pub pods: usize,
    pub pod_hours: String,
    /// How long, and of which workload.
    pub worst: Option<(String, Text)>,
    /// The workloads that waited most, and how many waited at all.
    #[serde(rename = "waiters")]
    pub by_workload: (Vec<WorkloadWaits>, usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadWaits {
    pub workload: Text,
    pub pods: usize,
    pub pod_hours: String,
    pub worst: String,
}

impl WaitSummary {
    /// From each pod's workload and seconds.
    fn of(waits: impl Iterator<Item = (usize, u32)>, workloads: &[PlanWorkload]) -> WaitSummary {
        // Seconds in all, the longest, and pods.
        let mut sums: BTreeMap<usize, (u128, u32, usize)> = BTreeMap::new();
        for (workload, seconds) in waits.filter(|&(_, seconds)| seconds > 0) {
            let sum = sums.entry(workload).or_default();
            *sum = (sum.0 + u128::from(seconds), sum.1.max(seconds), sum.2 + 1);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(_, sum)| Reverse(sum));
        let hours = |seconds: u128| {
            format!("{}.{}", thousands(seconds.div_ceil(360) / 10), seconds.div_ceil(360) % 10)
        };
        let length = |seconds: u32| match seconds.div_ceil(60) {
            minutes @ ..60 => format!("{minutes} min"),
            minutes => format!("{} h {} min", minutes / 60, minutes % 60),
        };
        let waiter =
            |&(workload, (seconds, worst, pods)): &(usize, (u128, u32, usize))| WorkloadWaits {
                workload: workloads[workload].name.clone(),
                pods,
                pod_hours: hours(seconds),
                worst: length(worst),
            };
        let worst = sums.iter().map(|&(workload, (_, worst, _))| (worst, workload)).max();
        WaitSummary {
            pods: sums.iter().map(|(_, sum)| sum.2).sum(),
            pod_hours: hours(sums.iter().map(|(_, sum)| sum.0).sum()),
            worst: worst
                .map(|(seconds, workload)| (length(seconds), workloads[workload].name.clone())),
            by_workload: (sums.iter().take(WAITERS_LISTED_MAX).map(waiter).collect(), sums.len()),
        }
    }

    fn of_stays(stays: &[Stay], workloads: &[PlanWorkload]) -> WaitSummary {
        WaitSummary::of(
            stays.iter().map(|stay| (stay.workload, stay.start - stay.arrival)),
            workloads,
        )
    }
}

impl PodHistory {
    fn stays(&self) -> impl Iterator<Item = Stay> {
        self.pods.iter().scan(0, |arrival, &(workload, gap, seconds)| {
            *arrival += gap;
            Some(Stay {
                workload,
                arrival: *arrival,
                start: *arrival,
                end: *arrival + seconds,
                seat: None,
            })
        })
    }

    /// By workload. One that was added by hand is not, and is taken to run all the time.
    fn has_recorded(&self, workloads: usize) -> Vec<bool> {
        let mut is_recorded = vec![false; workloads];
        for &(workload, ..) in self.pods.iter() {
            is_recorded[workload] = true;
        }
        is_recorded
    }
}

impl PlanFleet {
    /// Finds the hours in which each autoscaled node would hold none of these pods.
    fn autoscale(
        &mut self,
        workloads: &[PlanWorkload],
        allows: &[AllowedMoves],
        history: &PodHistory,
        pods: &[Stay],
    ) {
        let is_autoscaled = |kind: usize| self.types[kind].billing == Billing::Autoscaled;
        let run = Run::new(self, workloads, allows);
        // Only those bear on it who could take an autoscaled node, or the room of one who could.
        let mut is_contested: Vec<bool> = (0..self.types.len()).map(is_autoscaled).collect();
        for choices in run
            .choices
            .iter()
            .filter(|choices| choices.iter().any(|choice| is_autoscaled(choice.0)))
        {
            for choice in choices.iter() {
                is_contested[choice.0] = true;
            }
        }
        let counts: Vec<bool> = run
            .choices
            .iter()
            .map(|choices| choices.iter().any(|choice| is_contested[choice.0]))
            .collect();
        let stays = run.play(pods.iter().copied().filter(|stay| counts[stay.workload]));
        let held = by_node(&stays, self.nodes.len());
        let is_recorded = history.has_recorded(workloads.len());
        for (node, pods) in self.nodes.iter_mut().zip(held) {
            let mut busy = 0;
            let mut counted = 0;
            for stay in pods.into_iter().map(|pod| &stays[pod]) {
                busy += stay.end.div_ceil(HOUR).saturating_sub(counted.max(stay.start / HOUR));
                counted = counted.max(stay.end.div_ceil(HOUR));
            }
            let may_stop = self.types[node.type_index].billing == Billing::Autoscaled
                && node
                    .devices()
                    .filter_map(|device| device.workload)
                    .all(|workload| is_recorded[workload]);
            let hours_off = if may_stop { history.hours().saturating_sub(busy) } else { 0 };
            if node.hours_off != hours_off {
                Arc::make_mut(node).hours_off = hours_off;
            }
        }
    }

    fn may_have_hours_off(&self) -> bool {
        self.nodes.iter().any(|node| {
            node.hours_off > 0 || self.types[node.type_index].billing == Billing::Autoscaled
        })
    }
}

impl Scenario {
    /// The recorded pods of the workloads that the plan still has.
    fn pods(&self, history: &PodHistory) -> Vec<Stay> {
        history.stays().filter(|stay| !self.workloads[stay.workload].is_removed).collect()
    }

    /// What each workload changes in a replay. Leave to move is used only where the plan has changed its home,
    /// since nobody moves a workload for nothing.
    fn allows(&self, history: &PodHistory) -> Vec<AllowedMoves> {
        if self.allowed_moves == AllowedMoves::default() || history.recorded.is_none() {
            return vec![self.allowed_moves; self.workloads.len()];
        }
        let types = &self.plan.types;
        let before = self.today.node_counts(types.len());
        let after = self.plan.node_counts(types.len());
        let mut is_changed: Vec<bool> =
            before.iter().zip(after).map(|(&before, after)| before != after).collect();
        for (node, next) in self.today.nodes.iter().zip(self.successors()) {
            is_changed[node.type_index] |= next.is_none_or(|next| !next.has_same_layout(node));
        }
        let allow = |workload: &PlanWorkload| {
            let homes = || {
                (0..types.len())
                    .filter(|&kind| types[kind].admits(workload, AllowedMoves::default()))
            };
            let stays =
                homes().any(|kind| before[kind] > 0) && !homes().any(|kind| is_changed[kind]);
            if stays { AllowedMoves::default() } else { self.allowed_moves }
        };
        self.workloads.iter().map(allow).collect()
    }

    pub(super) fn autoscale_plan(&mut self) {
        if let Some(history) = self.history.as_deref().filter(|_| self.plan.may_have_hours_off()) {
            let allows = self.allows(history);
            let pods = self.pods(history);
            self.plan.autoscale(&self.workloads, &allows, history, &pods);
        }
    }

    pub(super) fn autoscale_today(&mut self) {
        if let Some(history) = self.history.as_deref().filter(|_| self.today.may_have_hours_off()) {
            let allows = vec![AllowedMoves::default(); self.workloads.len()];
            let pods = Vec::from_iter(history.stays());
            Arc::make_mut(&mut self.today).autoscale(&self.workloads, &allows, history, &pods);
        }
    }

    fn play(&self, history: &PodHistory) -> Vec<Stay> {
        Run::new(&self.plan, &self.workloads, &self.allows(history))
            .play(self.pods(history).into_iter())
    }

    /// `None` without a history.
    pub fn waits(&self) -> Option<WaitSummary> {
        Some(WaitSummary::of_stays(&self.play(self.history.as_ref()?), &self.workloads))
    }

    /// `None` without a history.
    pub fn replay(&self) -> Option<Replay> {
        let history = self.history.as_deref()?;
        let money = MoneyFormat::of(&self.currency);
        let stays = self.play(history);
        let mut levels = Levels::default();
        levels.add_pods(&self.plan, &self.workloads, &stays);
        levels.add_cards(
            self.plan.nodes.iter().map(|node| node.gpus.len()).sum(),
            [0, history.seconds],
        );

        let mut cost = Tally::of(self, &self.plan).total();
        cost.cost =
            cost.cost / (u128::from(MONTH_HOURS) * u128::from(HOUR)) * u128::from(history.seconds);
        let recorded = history.recorded.as_ref().map(|recorded| ReplayOutcome {
            cost: money.figure(money.to_minor_units(recorded.cost)).shown,
            waits: WaitSummary::of(recorded.waits.iter().copied(), &self.workloads),
        });
        let [from, to] = [0, history.seconds]
            .map(|offset| Zone::UTC.format(history.start + i64::from(offset), "%-d %b %Y, %H:%M"));
        Some(Replay {
            period: format!("{from} – {to} UTC"),
            pods: stays.len(),
            recorded,
            planned: ReplayOutcome {
                cost: money.amount(money.round(cost), false).cost,
                waits: WaitSummary::of_stays(&stays, &self.workloads),
            },
            chart: levels.chart(history),
        })
    }
}
