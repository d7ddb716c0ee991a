//! Runs the recorded arrivals and departures against a fleet. A pod without room waits, and still leaves when it did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::fit::DeviceSize;
use crate::room::{Rooms, Seat};
use crate::scenario::{AllowedMoves, PlanFleet, PlanWorkload};

/// A pod's time, in seconds from the start of the history.
#[derive(Clone, Copy)]
pub struct Stay {
    pub workload: usize,
    pub arrival: u32,
    /// Its end, if it never got a seat.
    pub start: u32,
    pub end: u32,
    pub seat: Option<Seat>,
}

pub struct Run<'a> {
    fleet: &'a PlanFleet,
    workloads: &'a [PlanWorkload],
    rooms: Rooms<'a>,
    /// By workload: the types and sizes that it may take, the best first.
    pub choices: Vec<Vec<(usize, DeviceSize)>>,
    stays: Vec<Stay>,
    /// By workload, in order of arrival.
    waiting: BTreeMap<usize, BTreeSet<usize>>,
}

impl<'a> Run<'a> {
    /// `allows` says what each workload may change.
    pub fn new(
        fleet: &'a PlanFleet,
        workloads: &'a [PlanWorkload],
        allows: &[AllowedMoves],
    ) -> Self {
        let rooms = Rooms::new(fleet);
        let choices = workloads
            .iter()
            .zip(allows)
            .map(|(workload, &allow)| rooms.choices(workload, allow))
            .collect();
        Run { fleet, workloads, rooms, choices, stays: Vec::new(), waiting: BTreeMap::new() }
    }

    /// Seats pods that come in order of arrival.
    pub fn play(mut self, pods: impl Iterator<Item = Stay>) -> Vec<Stay> {
        let mut departures = BinaryHeap::<Reverse<(u32, usize)>>::new();
        for next in pods.map(Some).chain([None]) {
            let now = next.map_or(u32::MAX, |stay| stay.arrival);
            while let Some(&Reverse((_, pod))) =
                departures.peek().filter(|departure| departure.0.0 <= now)
            {
                departures.pop();
                self.depart(pod);
            }
            if let Some(stay) = next {
                departures.push(Reverse((stay.end, self.stays.len())));
                self.arrive(stay);
            }
        }
        self.stays
    }

    fn arrive(&mut self, stay: Stay) {
        let workload = stay.workload;
        // Every departure offers its room to those who wait, so behind one of them there is none.
        let may_fit = !self.waiting.contains_key(&workload);
        let seat = may_fit
            .then(|| self.rooms.seat(&self.workloads[workload], &self.choices[workload]))
            .flatten();
        if seat.is_none() {
            self.waiting.entry(workload).or_default().insert(self.stays.len());
        }
        self.stays.push(Stay {
            seat,
            start: if seat.is_some() { stay.arrival } else { stay.end },
            ..stay
        });
    }

    fn stop_waiting(&mut self, pod: usize) {
        let workload = self.stays[pod].workload;
        if self
            .waiting
            .get_mut(&workload)
            .is_some_and(|queue| queue.remove(&pod) && queue.is_empty())
        {
            self.waiting.remove(&workload);
        }
    }

    fn depart(&mut self, pod: usize) {
        let Stay { workload, seat: Some(seat), end: now, .. } = self.stays[pod] else {
            return self.stop_waiting(pod);
        };
        self.rooms.give_back(&self.workloads[workload], seat);

        let kind = self.fleet.nodes[seat.node].type_index;
        let may_come = self
            .waiting
            .iter()
            .filter(|(workload, _)| self.choices[**workload].iter().any(|choice| choice.0 == kind));
        let mut next: BinaryHeap<Reverse<usize>> =
            may_come.filter_map(|(_, queue)| queue.first().copied().map(Reverse)).collect();
        while let Some(Reverse(pod)) = next.pop() {
            let workload = self.stays[pod].workload;
            let mut sizes = self.choices[workload].iter().filter(|choice| choice.0 == kind);
            if let Some(seat) = sizes.find_map(|&(_, size)| {
                self.rooms.seat_on(&self.workloads[workload], seat.node, size)
            }) {
                self.stop_waiting(pod);
                self.stays[pod].seat = Some(seat);
                self.stays[pod].start = now;
                next.extend(
                    self.waiting
                        .get(&workload)
                        .and_then(|queue| queue.first().copied())
                        .map(Reverse),
                );
            }
        }
    }
}

/// For each node, the pods that it held, in order of start.
pub fn by_node(stays: &[Stay], nodes: usize) -> Vec<Vec<usize>> {
    let mut held = vec![Vec::new(); nodes];
    for (pod, stay) in stays.iter().enumerate() {
        if let Some(seat) = stay.seat {
            held[seat.node].push(pod);
        }
    }
    for pods in held.iter_mut() {
        pods.sort_by_key(|&pod| stays[pod].start);
    }
    held
}
