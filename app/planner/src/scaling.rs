//! Two fleets that follow the demand over time, where a plan is sized for one peak: nodes that
//! start and stop with their pods, and one fleet by day with another by night.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::Chart;
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{DAY, Span};

use crate::allocation::{CurrentAllocation, WHOLE_PROFILE};
use crate::comparison::{ComparedFigure, compare_total_costs};
use crate::error::PlanError;
use crate::peak::moment_at_percentile;
use crate::replay::{
    DemandTimeline, HOUR_SECONDS, Period, PodRun, WaitSummary, pods_by_node, simulate,
};
use crate::scenario::{
    Billing, MigStrategy, PlanFleet, PlanNode, PlanWorkload, PodHistory, ScalingSchedule, Scenario,
};
use crate::solve::{SearchEffort, solve};
use crate::totals::FleetTotals;

/// An empty node is removed after this long, which is the cluster autoscaler's default.
const SCALE_DOWN_SECONDS: u32 = 600;
/// Days and nights cut each pod into pieces. No more than so many are replayed.
const POD_PIECES_MAX: u64 = 2_000_000;

/// What one way of scaling would have cost, and how pods would have fared, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalingOption {
    pub title: String,
    pub method: String,
    /// Of a month, beside today's.
    pub cost: ComparedFigure,
    pub waits: WaitSummary,
    /// How often in the history a running pod would have been moved.
    pub restarts: usize,
    pub chart: Chart,
}

/// All the nights of a history, or all its days, with the fleet for them.
struct Shift {
    periods: Vec<Period>,
    /// The parts of the pods that lie in the periods.
    pods: Vec<PodRun>,
    /// Its plan is the cheapest for the shift's peak.
    sized: Scenario,
}

impl Scenario {
    /// Empty without a history. Day and night need one that has both, and is not too large.
    pub fn scaling_options(&self) -> Result<Vec<ScalingOption>, PlanError> {
        let Some(history) = self.history.as_deref() else { return Ok(Vec::new()) };
        let mut options = vec![self.scale_with_demand(history)];
        options.extend(self.scale_by_day_and_night(history)?);
        Ok(options)
    }

    fn cost_beside_today(&self, fleet: &PlanFleet) -> ComparedFigure {
        compare_total_costs(&FleetTotals::of(self, &self.today), &FleetTotals::of(self, fleet))
    }

    /// The plan's nodes, each running only while it is needed.
    fn scale_with_demand(&self, history: &PodHistory) -> ScalingOption {
        let mut fleet = self.plan.clone();
        let mut pods = self.simulate_plan(history);
        let mut timeline = DemandTimeline::default();
        let is_recorded = history.recorded_workloads(self.workloads.len());
        let mut node_starts = 0;
        for (node, on_node) in
            fleet.nodes.iter_mut().zip(pods_by_node(&pods, self.plan.nodes.len()))
        {
            let may_stop = self.plan.type_of(node).billing != Billing::Owned
                && !node.is_irreplaceable
                && node.non_gpu_pods.pods == 0
                && node.device_workloads().all(|workload| is_recorded[workload]);
            let mut uptimes = if may_stop { Vec::new() } else { vec![history.period()] };
            for index in on_node {
                let pod = &mut pods[index];
                let node_start = keep_running_for(pod, &mut uptimes, history);
                self.schedule.wait_for_startup(pod, node_start);
            }
            node_starts += uptimes.iter().filter(|uptime| uptime.start > 0).count();
            for &uptime in &uptimes {
                timeline.add_capacity(node.gpus.len(), uptime);
            }
            let hours_on = total_seconds(&uptimes).div_ceil(HOUR_SECONDS);
            Arc::make_mut(node).hours_off = history.hours() - hours_on;
        }
        timeline.add_pods(&fleet, &self.workloads, &pods);
        ScalingOption {
            title: "Scale with demand".into(),
            method: format!(
                "The plan's rented nodes start when a pod needs one, \
                 and stop ten minutes after their last: {}",
                counted(node_starts, "start")
            ),
            cost: self.cost_beside_today(&fleet),
            waits: WaitSummary::of_pods(&pods, &self.workloads),
            restarts: 0,
            chart: timeline.chart(history),
        }
    }

    /// One fleet and layout by day, and another by night.
    fn scale_by_day_and_night(
        &self,
        history: &PodHistory,
    ) -> Result<Option<ScalingOption>, PlanError> {
        let (nights, days) = self.schedule.nights_and_days(history);
        let recorded_pods = self.planned_pods(history);
        let max_pieces: u64 = recorded_pods
            .iter()
            .map(|pod| 3 + u64::from(pod.end - pod.arrival) * 2 / DAY as u64)
            .sum();
        if nights.is_empty() || days.is_empty() || max_pieces > POD_PIECES_MAX {
            return Ok(None);
        }
        let night = self.plan_shift(history, &recorded_pods, nights)?;
        let day = self.plan_shift(history, &recorded_pods, days)?;

        let mut billed = PlanFleet { types: self.plan.types.clone(), nodes: Vec::new() };
        let mut timeline = DemandTimeline::default();
        let mut all_pods = Vec::new();
        let mut restarts = 0;
        for (shift, other_shift) in [(&night, &day), (&day, &night)] {
            let mut fleet = shift.sized.plan.clone();
            let moves = shift.sized.moves_in_replay(history);
            let mut pods = simulate(&fleet, &self.workloads, &moves, shift.pods.clone());
            restarts += self.delay_pods_at_change_of_shift(&mut pods, shift, other_shift);
            timeline.add_pods(&fleet, &self.workloads, &pods);
            for &period in &shift.periods {
                timeline.add_capacity(fleet.gpu_count(), period);
            }
            all_pods.extend(pods);

            fleet.update_hours_off(&self.workloads, &moves, history, shift.pods.clone());
            let hours_off = (history.seconds - total_seconds(&shift.periods)) / HOUR_SECONDS;
            add_billed_nodes(&mut billed, fleet, hours_off);
        }
        Ok(Some(ScalingOption {
            title: "Day and night".into(),
            method: format!(
                "The cheapest mixed layout for each one's peak: {} by day, and {} by night",
                counted(day.sized.plan.nodes.len(), "node"),
                counted(night.sized.plan.nodes.len(), "node")
            ),
            cost: self.cost_beside_today(&billed),
            waits: WaitSummary::of_pods(&all_pods, &self.workloads),
            restarts,
            chart: timeline.chart(history),
        }))
    }

    /// Finds the cheapest mixed fleet for the peak demand in some periods.
    fn plan_shift(
        &self,
        history: &PodHistory,
        pods: &[PodRun],
        periods: Vec<Period>,
    ) -> Result<Shift, PlanError> {
        let pods = clip_to_periods(pods, &periods);
        let workloads = Arc::new(self.workloads_at_peak(history, &pods));
        let mut sized =
            Scenario { workloads, history: None, ..self.clone() }.with_replicas_placed();
        sized.plan.nodes = solve(&sized, MigStrategy::Mixed, SearchEffort::BRIEF_KEEPING)?.nodes;
        Ok(Shift { periods, pods, sized })
    }

    /// The workloads with as many replicas as run at the peak of these pods. Each cluster, capacity
    /// type, model and size of device has a peak of its own.
    fn workloads_at_peak(&self, history: &PodHistory, pods: &[PodRun]) -> Vec<PlanWorkload> {
        let mut pods_by_class: BTreeMap<_, Vec<&PodRun>> = BTreeMap::new();
        for pod in pods {
            let workload = &self.workloads[pod.workload];
            let model = workload.model.map(|geometry| geometry.model.name);
            let profile =
                workload.allocation.as_ref().map_or(WHOLE_PROFILE, CurrentAllocation::profile);
            let class = (&workload.cluster, workload.capacity_type, model, profile);
            pods_by_class.entry(class).or_default().push(pod);
        }
        let mut workloads = self.workloads.to_vec();
        for pod in &history.pods {
            workloads[pod.workload].replicas = 0;
        }
        let window = Span::new(0, history.seconds.into());
        for pods in pods_by_class.into_values() {
            let allocations = pods
                .iter()
                .map(|pod| (amount_in_class(&self.workloads[pod.workload]), lifetime(pod)));
            let peak = moment_at_percentile(allocations, window, 100).unwrap_or(0);
            for pod in pods.iter().filter(|pod| lifetime(pod).contains(peak)) {
                workloads[pod.workload].replicas += 1;
            }
        }
        workloads
    }

    /// Makes pods wait for nodes that the other shift lacks. Returns how many were running already.
    fn delay_pods_at_change_of_shift(
        &self,
        pods: &mut [PodRun],
        shift: &Shift,
        other: &Shift,
    ) -> usize {
        let is_new = nodes_without_counterpart(&shift.sized.plan, &other.sized.plan);
        let mut restarts = 0;
        for pod in pods.iter_mut().filter(|pod| pod.slot.is_some_and(|slot| is_new[slot.node])) {
            let begun_periods = shift.periods.partition_point(|period| period.start <= pod.arrival);
            let shift_start = shift.periods[begun_periods - 1].start;
            if shift_start > 0 && pod.arrival == shift_start {
                restarts += 1;
            }
            self.schedule.wait_for_startup(pod, shift_start);
        }
        restarts
    }
}

impl ScalingSchedule {
    /// Delays a pod until its node is ready. A node that ran when the history began already was.
    fn wait_for_startup(&self, pod: &mut PodRun, node_start: u32) {
        if node_start > 0 {
            let ready = node_start + self.startup_minutes * 60;
            pod.start = pod.start.max(ready).min(pod.end);
        }
    }

    fn is_day(&self, history: &PodHistory, time: u32) -> bool {
        let hour = (history.start + i64::from(time)).rem_euclid(DAY) as u32 / HOUR_SECONDS;
        let hours_since_day_started = (hour + 24 - self.day_starts) % 24;
        let day_length = (self.day_ends + 24 - self.day_starts) % 24;
        hours_since_day_started < day_length
    }

    fn nights_and_days(&self, history: &PodHistory) -> (Vec<Period>, Vec<Period>) {
        let mut nights = Vec::new();
        let mut days = Vec::new();
        let first_full_hour = HOUR_SECONDS - history.start.rem_euclid(HOUR_SECONDS.into()) as u32;
        let full_hours = (first_full_hour..history.seconds).step_by(HOUR_SECONDS as usize);
        let mut start = 0;
        for end in full_hours.chain([history.seconds]) {
            let is_day = self.is_day(history, start);
            if end == history.seconds || self.is_day(history, end) != is_day {
                let periods = if is_day { &mut days } else { &mut nights };
                periods.push(Period { start, end });
                start = end;
            }
        }
        (nights, days)
    }
}

fn total_seconds(periods: &[Period]) -> u32 {
    periods.iter().map(|period| period.seconds()).sum()
}

fn lifetime(pod: &PodRun) -> Span {
    Span::new(pod.arrival.into(), pod.end.into())
}

/// What a replica adds to the demand for its size of device.
fn amount_in_class(workload: &PlanWorkload) -> i64 {
    if workload.is_on_shared_gpu() {
        workload.compute as i64
    } else {
        workload.devices_per_replica().into()
    }
}

/// Extends a node's last uptime to cover a pod, or starts another. Returns when that uptime began.
fn keep_running_for(pod: &PodRun, uptimes: &mut Vec<Period>, history: &PodHistory) -> u32 {
    let end = (pod.end + SCALE_DOWN_SECONDS).min(history.seconds);
    if let Some(uptime) = uptimes.last_mut()
        && uptime.end >= pod.start
    {
        uptime.end = uptime.end.max(end);
        return uptime.start;
    }
    uptimes.push(Period { start: pod.start, end });
    pod.start
}

/// The parts of these pods that lie in some periods, in order of arrival.
fn clip_to_periods(pods: &[PodRun], periods: &[Period]) -> Vec<PodRun> {
    let mut pieces = Vec::new();
    for &pod in pods {
        let first = periods.partition_point(|period| period.end <= pod.arrival);
        for period in periods[first..].iter().take_while(|period| period.start < pod.end) {
            let arrival = pod.arrival.max(period.start);
            pieces.push(PodRun { arrival, end: pod.end.min(period.end), ..pod });
        }
    }
    pieces.sort_by_key(|piece| piece.arrival);
    pieces
}

/// Adds a shift's nodes to those that are paid for. Rented ones are off for at least `hours_off`.
/// An owned one is paid for around the clock, and only once for both shifts.
fn add_billed_nodes(billed: &mut PlanFleet, shift_fleet: PlanFleet, hours_off: u32) {
    let mut already_billed = billed.node_counts(billed.types.len());
    for mut node in shift_fleet.nodes {
        if billed.type_of(&node).billing != Billing::Owned {
            Arc::make_mut(&mut node).hours_off = node.hours_off.max(hours_off);
        } else if already_billed[node.type_index] > 0 {
            already_billed[node.type_index] -= 1;
            continue;
        }
        billed.nodes.push(node);
    }
}

/// By node: whether the other fleet lacks one with its layout, so that it has to be started or
/// repartitioned.
fn nodes_without_counterpart(fleet: &PlanFleet, other: &PlanFleet) -> Vec<bool> {
    let mut unmatched: BTreeMap<_, usize> = BTreeMap::new();
    for node in &other.nodes {
        *unmatched.entry(layout_key(node)).or_default() += 1;
    }
    let mut lacks_counterpart = Vec::new();
    for node in &fleet.nodes {
        let count = unmatched.entry(layout_key(node)).or_default();
        lacks_counterpart.push(*count == 0);
        *count = count.saturating_sub(1);
    }
    lacks_counterpart
}

fn layout_key(node: &PlanNode) -> (usize, MigStrategy, Vec<&Text>) {
    let profiles = match node.sharing {
        Some(_) => Vec::new(),
        None => node.devices().map(|device| &device.profile).collect(),
    };
    (node.type_index, node.strategy, profiles)
}
