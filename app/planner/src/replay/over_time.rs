//! Fleets that follow the demand through time, where a plan is sized for one peak.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chart::Levels;
use super::run::{Run, Stay, by_node};
use super::{HOUR, WaitSummary};
use crate::outcome::{ComparedFigure, Tally, compare_costs};
use crate::scenario::{
    Billing, MigStrategy, PlanFleet, PlanNode, PodHistory, ScalingSchedule, Scenario, WHOLE_PROFILE,
};
use crate::survey::moment_at;
use crate::{PlanError, SearchEffort, solve};
use slicebook_accounting::display::{Chart, MoneyFormat};
use slicebook_model::text::counted;
use slicebook_model::time::{DAY, Span};

/// An empty node goes after this long, as is the cluster autoscaler's default.
const UNNEEDED_SECONDS: u32 = 600;
/// Day and night cut each pod into pieces, of which so many are replayed at the most.
const PIECES_MAX: u64 = 2_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalingOption {
    pub title: String,
    pub method: String,
    /// A month, beside today's.
    pub cost: ComparedFigure,
    pub waits: WaitSummary,
    /// The times in the history that a running pod would have been moved.
    pub restarts: usize,
    pub chart: Chart,
}

impl ScalingSchedule {
    pub(crate) fn checked(self) -> Result<ScalingSchedule, PlanError> {
        if self.startup_minutes <= 240
            && self.day_starts.max(self.day_ends) < 24
            && self.day_starts != self.day_ends
        {
            Ok(self)
        } else {
            Err(PlanError(
                "a node's start-up takes at most 240 minutes, and day starts and ends at different hours from 0 to 23."
                    .into(),
            ))
        }
    }

    /// A history's nights, and then its days.
    fn periods(self, history: &PodHistory) -> [Vec<[u32; 2]>; 2] {
        let is_day = |time: u32| {
            let hour = (history.start + i64::from(time)).rem_euclid(DAY) as u32 / HOUR;
            (hour + 24 - self.day_starts) % 24 < (self.day_ends + 24 - self.day_starts) % 24
        };
        let mut periods = <[Vec<[u32; 2]>; 2]>::default();
        let mut from = 0;
        let first_hour = HOUR - history.start.rem_euclid(HOUR.into()) as u32;
        for to in (first_hour..history.seconds).step_by(HOUR as usize).chain([history.seconds]) {
            if to == history.seconds || is_day(to) != is_day(from) {
                periods[usize::from(is_day(from))].push([from, to]);
                from = to;
            }
        }
        periods
    }
}

/// The parts of these pods that lie in some periods, in order of arrival.
fn within(pods: &[Stay], periods: &[[u32; 2]]) -> Vec<Stay> {
    let pieces = |&stay: &Stay| {
        let later = &periods[periods.partition_point(|period| period[1] <= stay.arrival)..];
        let touched = later.iter().take_while(move |period| period[0] < stay.end);
        touched.map(move |&[from, to]| Stay {
            arrival: stay.arrival.max(from),
            end: stay.end.min(to),
            ..stay
        })
    };
    let mut pieces: Vec<Stay> = pods.iter().flat_map(pieces).collect();
    pieces.sort_by_key(|stay| stay.arrival);
    pieces
}

impl Scenario {
    /// Nothing without a history. Day and night need one that has both, and is not too large.
    pub fn scaling_options(&self) -> Result<Vec<ScalingOption>, PlanError> {
        let Some(history) = self.history.as_deref() else { return Ok(Vec::new()) };
        Ok([self.scaling(history)].into_iter().chain(self.by_day_and_night(history)?).collect())
    }

    fn beside_today(&self, fleet: &PlanFleet) -> ComparedFigure {
        let money = MoneyFormat::of(&self.currency);
        let [before, after] =
            [&*self.today, fleet].map(|fleet| money.round(Tally::of(self, fleet).total()));
        compare_costs("", before, after, &money)
    }

    /// The plan's nodes, each running only while it is needed.
    fn scaling(&self, history: &PodHistory) -> ScalingOption {
        let mut fleet = self.plan.clone();
        let mut stays = self.play(history);
        let mut levels = Levels::default();
        let startup = self.schedule.startup_minutes * 60;
        let is_recorded = history.has_recorded(self.workloads.len());
        let mut starts = 0;
        for (node, pods) in fleet.nodes.iter_mut().zip(by_node(&stays, self.plan.nodes.len())) {
            let may_stop = self.plan.types[node.type_index].billing != Billing::Owned
                && !node.is_irreplaceable
                && node.non_gpu_pods.pods == 0
                && node
                    .devices()
                    .filter_map(|device| device.workload)
                    .all(|workload| is_recorded[workload]);
            let mut lives = if may_stop { Vec::new() } else { vec![[0, history.seconds]] };
            for pod in pods {
                let stay = &mut stays[pod];
                let until = (stay.end + UNNEEDED_SECONDS).min(history.seconds);
                match lives.last_mut().filter(|life| life[1] >= stay.start) {
                    Some(life) => life[1] = life[1].max(until),
                    None => lives.push([stay.start, until]),
                }
                // What ran when the history began did not have to start.
                let ready =
                    lives.last().filter(|life| life[0] > 0).map_or(0, |life| life[0] + startup);
                stay.start = stay.start.max(ready).min(stay.end);
            }
            starts += lives.iter().filter(|life| life[0] > 0).count();
            for &life in lives.iter() {
                levels.add_cards(node.gpus.len(), life);
            }
            let seconds: u32 = lives.iter().map(|[from, to]| to - from).sum();
            Arc::make_mut(node).hours_off = history.hours() - seconds.div_ceil(HOUR);
        }
        levels.add_pods(&fleet, &self.workloads, &stays);
        ScalingOption {
            title: "Scale with demand".into(),
            method: format!(
                "The plan's rented nodes start when a pod needs one, and stop ten minutes after their last: {}",
                counted(starts, "start")
            ),
            cost: self.beside_today(&fleet),
            waits: WaitSummary::of_stays(&stays, &self.workloads),
            restarts: 0,
            chart: levels.chart(history),
        }
    }

    /// The cheapest mixed fleet for the peak of these pods, with each home and size of device at its own.
    fn sized_for(&self, history: &PodHistory, pods: &[Stay]) -> Result<Scenario, PlanError> {
        let mut classes: BTreeMap<_, Vec<&Stay>> = BTreeMap::new();
        for stay in pods {
            let own = &self.workloads[stay.workload];
            let size = own
                .allocation
                .as_deref()
                .and_then(|held| held.rsplit(' ').next())
                .unwrap_or(WHOLE_PROFILE);
            let class = (
                &own.cluster,
                own.capacity_type,
                own.model.map(|geometry| geometry.model.name),
                size,
            );
            classes.entry(class).or_default().push(stay);
        }
        let mut workloads = self.workloads.to_vec();
        let recorded = workloads.iter_mut().zip(history.has_recorded(self.workloads.len()));
        for (workload, _) in recorded.filter(|(_, is_recorded)| *is_recorded) {
            workload.replicas = 0;
        }
        let span = |stay: &Stay| Span::new(stay.arrival.into(), stay.end.into());
        for stays in classes.into_values() {
            let amount = |stay: &Stay| {
                let own = &self.workloads[stay.workload];
                if own.is_on_shared_gpu() {
                    own.compute as i64
                } else {
                    own.devices_per_replica().into()
                }
            };
            let held = stays.iter().map(|stay| (amount(stay), span(stay)));
            let peak = moment_at(held, Span::new(0, history.seconds.into()), 100).unwrap_or(0);
            let running = stays.iter().filter(|stay| span(stay).contains(peak));
            for stay in running {
                workloads[stay.workload].replicas += 1;
            }
        }
        let mut sized = Scenario { workloads: Arc::new(workloads), history: None, ..self.clone() }
            .with_replicas_placed();
        sized.plan.nodes = solve(&sized, MigStrategy::Mixed, SearchEffort::BRIEF_KEEPING)?.nodes;
        Ok(sized)
    }

    /// One fleet and layout by day, and another by night.
    fn by_day_and_night(&self, history: &PodHistory) -> Result<Option<ScalingOption>, PlanError> {
        let periods = self.schedule.periods(history);
        let pods = self.pods(history);
        let pieces: u64 =
            pods.iter().map(|stay| 3 + u64::from(stay.end - stay.arrival) * 2 / DAY as u64).sum();
        if periods.iter().any(Vec::is_empty) || pieces > PIECES_MAX {
            return Ok(None);
        }
        let pieces = periods.each_ref().map(|periods| within(&pods, periods));
        let sized = [self.sized_for(history, &pieces[0])?, self.sized_for(history, &pieces[1])?];
        let mut billed = PlanFleet { types: self.plan.types.clone(), nodes: Vec::new() };
        let mut levels = Levels::default();
        let mut waits = Vec::new();
        let mut restarts = 0;
        let mut owned = vec![0; self.plan.types.len()];
        for (turn, (periods, pieces)) in periods.iter().zip(&pieces).enumerate() {
            let mut fleet = sized[turn].plan.clone();
            let allows = sized[turn].allows(history);
            let mut stays = Run::new(&fleet, &self.workloads, &allows).play(pieces.iter().copied());
            let is_changed = changed(&fleet, &sized[1 - turn].plan);
            for stay in
                stays.iter_mut().filter(|stay| stay.seat.is_some_and(|seat| is_changed[seat.node]))
            {
                let began =
                    periods[periods.partition_point(|period| period[0] <= stay.arrival) - 1][0];
                if began > 0 {
                    restarts += usize::from(stay.arrival == began);
                    stay.start =
                        stay.start.max(began + self.schedule.startup_minutes * 60).min(stay.end);
                }
            }
            levels.add_pods(&fleet, &self.workloads, &stays);
            let cards = fleet.nodes.iter().map(|node| node.gpus.len()).sum();
            for &period in periods.iter() {
                levels.add_cards(cards, period);
            }
            waits.extend(stays);

            fleet.autoscale(&self.workloads, &allows, history, pieces);
            let hours_off =
                (history.seconds - periods.iter().map(|[from, to]| to - from).sum::<u32>()) / HOUR;
            let mut counts = vec![0; owned.len()];
            for node in fleet.nodes {
                counts[node.type_index] += 1;
                match fleet.types[node.type_index].billing {
                    // An owned node is paid for once, and around the clock.
                    Billing::Owned if counts[node.type_index] <= owned[node.type_index] => {}
                    Billing::Owned => billed.nodes.push(node),
                    _ => billed.nodes.push(
                        PlanNode { hours_off: node.hours_off.max(hours_off), ..(*node).clone() }
                            .into(),
                    ),
                }
            }
            owned = counts;
        }
        let [night, day] = sized.map(|sized| counted(sized.plan.nodes.len(), "node"));
        Ok(Some(ScalingOption {
            title: "Day and night".into(),
            method: format!(
                "The cheapest mixed layout for each one's peak: {day} by day, and {night} by night"
            ),
            cost: self.beside_today(&billed),
            waits: WaitSummary::of_stays(&waits, &self.workloads),
            restarts,
            chart: levels.chart(history),
        }))
    }
}

/// For each node, whether the other fleet lacks one that is cut like it. It then has to be started or laid out anew.
fn changed(fleet: &PlanFleet, other: &PlanFleet) -> Vec<bool> {
    let cut = |node: &PlanNode| {
        let profiles =
            node.devices().filter(|_| node.sharing.is_none()).map(|device| device.profile.clone());
        (node.type_index, node.strategy, Vec::from_iter(profiles))
    };
    let mut spare: BTreeMap<_, usize> = BTreeMap::new();
    for node in other.nodes.iter() {
        *spare.entry(cut(node)).or_default() += 1;
    }
    let mut take = |node: &PlanNode| {
        spare.get_mut(&cut(node)).filter(|count| **count > 0).map(|count| *count -= 1)
    };
    fleet.nodes.iter().map(|node| take(node).is_none()).collect()
}
