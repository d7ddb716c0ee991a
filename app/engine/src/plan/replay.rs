//! Runs the recorded arrivals and departures against a fleet. A pod without room waits, and still leaves when it did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fit::Size;
use super::room::{Rooms, Seat};
use super::scenario::{Allow, Billing, Fleet, History, MILLION, Scenario, Workload};
use crate::display::{Chart, ChartColumn, ChartSeries, Completeness, Paint};
use crate::report::Dimension;
use crate::text::{Text, thousands};
use crate::time::{Span, Zone};
use crate::units::IdleReason;

const COLUMNS_MAX: u32 = 190;
const HOUR: u32 = 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub period: String,
    pub pods: usize,
    /// Today's fleet, then the plan.
    pub waits: [Waits; 2],
    /// The plan at the moment of most demand in each period.
    pub chart: Chart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub pods: usize,
    pub pod_hours: String,
    /// How long, and of which workload.
    pub worst: Option<(String, Text)>,
}

struct Run<'a> {
    fleet: &'a Fleet,
    workloads: &'a [Workload],
    rooms: Rooms<'a>,
    choices: Vec<Vec<(usize, Size)>>,
    /// Each pod's workload, arrival and seat.
    pods: Vec<(usize, u32, Option<Seat>)>,
    /// By workload, in order of arrival.
    waiting: BTreeMap<usize, BTreeSet<usize>>,
    /// For each node: its pods, the hour up to which it has been counted, and its busy hours.
    uses: Vec<(u32, u32, u32)>,
    /// Each wait's seconds and workload.
    waits: Vec<(u32, usize)>,
    /// The millionths of a GPU that are running and waiting.
    level: [u64; 2],
}

impl<'a> Run<'a> {
    fn new(fleet: &'a Fleet, workloads: &'a [Workload], allow: Allow) -> Self {
        let rooms = Rooms::new(fleet, allow);
        let choices = workloads.iter().map(|workload| rooms.choices(workload)).collect();
        let (pods, waiting, waits, level) = Default::default();
        Run { fleet, workloads, rooms, choices, pods, waiting, uses: vec![(0, 0, 0); fleet.nodes.len()], waits, level }
    }

    fn asked(&self, workload: usize) -> u64 {
        let workload = &self.workloads[workload];
        let of_memory = workload.model.map_or(0, |model| workload.gpu_mib * MILLION / model.mib(Size::WHOLE));
        workload.compute.max(of_memory).max(u64::from(workload.whole_gpus) * MILLION)
    }

    fn taken(&self, workload: usize, seat: Seat) -> u64 {
        let of_device = self.fleet.types[self.fleet.nodes[seat.node].kind].model.compute(seat.size);
        if seat.size == Size::PART {
            seat.part
        } else {
            of_device * u64::from(self.workloads[workload].devices_per_replica())
        }
    }

    /// `observe` is shown the level that held from one time up to another.
    fn play(
        mut self,
        history: &History,
        counts: impl Fn(usize) -> bool,
        mut observe: impl FnMut(u32, u32, [u64; 2]),
    ) -> Self {
        let (mut departures, mut arrival, mut seen) = (BinaryHeap::<Reverse<(u32, usize)>>::new(), 0, 0);
        for next in history.pods.iter().map(Some).chain([None]) {
            arrival = next.map_or(history.seconds, |(_, gap, _)| arrival + gap);
            while let Some(&Reverse((time, pod))) = departures.peek().filter(|departure| departure.0.0 <= arrival) {
                departures.pop();
                observe(std::mem::replace(&mut seen, time), time, self.level);
                self.depart(pod, time);
            }
            observe(std::mem::replace(&mut seen, arrival), arrival, self.level);
            if let Some(&(workload, _, stay)) = next.filter(|&&(workload, ..)| counts(workload)) {
                departures.push(Reverse((arrival + stay, self.pods.len())));
                self.arrive(workload, arrival);
            }
        }
        self
    }

    fn arrive(&mut self, workload: usize, time: u32) {
        let pod = self.pods.len();
        self.pods.push((workload, time, None));
        // Every departure offers its room to those who wait, so behind one of them there is none.
        let may_fit = !self.waiting.contains_key(&workload);
        match may_fit.then(|| self.rooms.seat(&self.workloads[workload], &self.choices[workload])).flatten() {
            Some(seat) => self.start(pod, seat, time),
            None => {
                self.waiting.entry(workload).or_default().insert(pod);
                self.level[1] += self.asked(workload);
            }
        }
    }

    fn start(&mut self, pod: usize, seat: Seat, time: u32) {
        self.pods[pod].2 = Some(seat);
        self.level[0] += self.taken(self.pods[pod].0, seat);
        let (pods, counted, _) = &mut self.uses[seat.node];
        if *pods == 0 {
            *counted = (*counted).max(time / HOUR);
        }
        *pods += 1;
    }

    fn stop_waiting(&mut self, pod: usize, time: u32) {
        let (workload, arrival, _) = self.pods[pod];
        self.waits.extend((time > arrival).then_some((time - arrival, workload)));
        self.level[1] -= self.asked(workload);
        if self.waiting.get_mut(&workload).is_some_and(|queue| queue.remove(&pod) && queue.is_empty()) {
            self.waiting.remove(&workload);
        }
    }

    fn depart(&mut self, pod: usize, time: u32) {
        let (workload, _, Some(seat)) = self.pods[pod] else { return self.stop_waiting(pod, time) };
        self.rooms.give_back(&self.workloads[workload], seat);
        self.level[0] -= self.taken(workload, seat);
        let (pods, counted, busy) = &mut self.uses[seat.node];
        (*pods, *busy, *counted) =
            (*pods - 1, *busy + time.div_ceil(HOUR).saturating_sub(*counted), time.div_ceil(HOUR));

        let kind = self.fleet.nodes[seat.node].kind;
        let may_come =
            self.waiting.iter().filter(|(workload, _)| self.choices[**workload].iter().any(|choice| choice.0 == kind));
        let mut next: BinaryHeap<Reverse<usize>> =
            may_come.filter_map(|(_, queue)| queue.first().copied().map(Reverse)).collect();
        while let Some(Reverse(pod)) = next.pop() {
            let workload = self.pods[pod].0;
            let mut sizes = self.choices[workload].iter().filter(|choice| choice.0 == kind);
            if let Some(seat) =
                sizes.find_map(|&(_, size)| self.rooms.seat_on(&self.workloads[workload], seat.node, size))
            {
                self.stop_waiting(pod, time);
                self.start(pod, seat, time);
                next.extend(self.waiting.get(&workload).and_then(|queue| queue.first().copied()).map(Reverse));
            }
        }
    }

    fn waits(&self) -> Waits {
        let tenths = self.waits.iter().map(|&(seconds, _)| u128::from(seconds)).sum::<u128>().div_ceil(360);
        let length = |seconds: u32| match seconds.div_ceil(60) {
            minutes @ ..60 => format!("{minutes} min"),
            minutes => format!("{} h {} min", minutes / 60, minutes % 60),
        };
        Waits {
            pods: self.waits.len(),
            pod_hours: format!("{}.{}", thousands(tenths / 10), tenths % 10),
            worst: self
                .waits
                .iter()
                .max()
                .map(|&(seconds, workload)| (length(seconds), self.workloads[workload].name.clone())),
        }
    }
}

impl Fleet {
    /// Finds the hours in which each autoscaled node would hold no pod.
    pub(super) fn autoscale(&mut self, workloads: &[Workload], allow: Allow, history: Option<&History>) {
        let is_autoscaled = |kind: usize| self.types[kind].billing == Billing::Autoscaled;
        let mut hours_off = vec![0; self.nodes.len()];
        if let Some(history) = history.filter(|_| self.nodes.iter().any(|node| is_autoscaled(node.kind))) {
            let run = Run::new(self, workloads, allow);
            // Only those bear on it who could take an autoscaled node, or the room of one who could.
            let mut is_contested: Vec<bool> = (0..self.types.len()).map(is_autoscaled).collect();
            for choices in run.choices.iter().filter(|choices| choices.iter().any(|choice| is_autoscaled(choice.0))) {
                choices.iter().for_each(|choice| is_contested[choice.0] = true);
            }
            let counts: Vec<bool> =
                run.choices.iter().map(|choices| choices.iter().any(|choice| is_contested[choice.0])).collect();
            let mut is_recorded = vec![false; workloads.len()];
            history.pods.iter().for_each(|&(workload, ..)| is_recorded[workload] = true);
            let uses = run.play(history, |workload| counts[workload], |_, _, _| {}).uses;
            for ((off, node), (_, _, busy)) in hours_off.iter_mut().zip(&self.nodes).zip(uses) {
                // A workload that was added by hand is taken to run all the time.
                if is_autoscaled(node.kind)
                    && node.devices().filter_map(|device| device.workload).all(|workload| is_recorded[workload])
                {
                    *off = history.hours().saturating_sub(busy);
                }
            }
        }
        for (node, off) in self.nodes.iter_mut().zip(hours_off).filter(|(node, off)| node.hours_off != *off) {
            Arc::make_mut(node).hours_off = off;
        }
    }
}

impl Scenario {
    /// `None` without a history.
    pub fn waits(&self) -> Option<Waits> {
        Some(
            Run::new(&self.plan, &self.workloads, self.allow)
                .play(self.history.as_ref()?, |_| true, |_, _, _| {})
                .waits(),
        )
    }

    /// `None` without a history.
    pub fn replay(&self) -> Option<Replay> {
        let history = self.history.as_deref()?;
        let hours = [1, 2, 4, 6, 12, 24, 48, 72].into_iter().find(|hours| history.hours() / hours < COLUMNS_MAX)?;
        let mut peaks = vec![[0, 0]; history.hours().div_ceil(hours) as usize];
        let observe = |from: u32, to: u32, level: [u64; 2]| {
            let bins = (from / (hours * HOUR)) as usize..to.div_ceil(hours * HOUR) as usize;
            peaks[bins]
                .iter_mut()
                .filter(|peak| from < to && level[0] + level[1] > peak[0] + peak[1])
                .for_each(|peak| *peak = level);
        };
        let planned = Run::new(&self.plan, &self.workloads, self.allow).play(history, |_| true, observe).waits();
        let today = Run::new(&self.today, &self.workloads, self.allow).play(history, |_| true, |_, _, _| {}).waits();

        let capacity = self.plan.nodes.iter().map(|node| node.cards.len() as u64 * MILLION).sum::<u64>();
        let show = |level: u64| (level as f64 / MILLION as f64, format!("{:.1}", level as f64 / MILLION as f64));
        let series = |value: &str, paint, of: &dyn Fn(&[u64; 2]) -> u64| ChartSeries {
            value: value.into(),
            paint,
            points: peaks.iter().map(of).map(show).collect(),
        };
        let column = |(index, peak): (u32, &[u64; 2])| {
            let start = history.start + i64::from(index * hours * HOUR);
            let span = Span::new(start, start + i64::from(hours * HOUR));
            ChartColumn {
                tick: Zone::UTC.format(start, if history.hours() > 48 { "%-d %b" } else { "%H:%M" }),
                title: format!("{}, peak of {hours} h", Zone::UTC.format(start, "%-d %b %H:%M")),
                dates: Some([span.start, span.end].map(|time| Zone::UTC.spell(time).into())),
                completeness: Completeness::Complete,
                total: show(capacity + peak[1]).1,
            }
        };
        let chart = Chart {
            dimension: Dimension::Workload,
            sign: Text::default(),
            columns: (0..).zip(&peaks).map(column).collect(),
            series: vec![
                series("Running", Paint::Colour(0), &|peak| peak[0]),
                series("Spare capacity", Paint::Idle(IdleReason::Free), &|peak| capacity.saturating_sub(peak[0])),
                series("Waiting", Paint::Colour(6), &|peak| peak[1]),
            ],
        };
        let [from, to] =
            [0, history.seconds].map(|offset| Zone::UTC.format(history.start + i64::from(offset), "%-d %b %Y, %H:%M"));
        Some(Replay {
            period: format!("{from} – {to} UTC"), pods: history.pods.len(), waits: [today, planned], chart
        })
    }
}
