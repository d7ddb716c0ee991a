//! Simulates the scheduling of recorded pods on a fleet. A pod without room waits, and still leaves
//! when it really did.
//!
//! All times are seconds since the start of the history.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::capacity::{DeviceClass, FreeCapacity, ReplicaSlot};
use crate::scenario::{AllowedMoves, PlanFleet, PlanWorkload, PodHistory, Scenario};

pub const HOUR_SECONDS: u32 = 3600;

/// A part of a history.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: u32,
    pub end: u32,
}

impl Period {
    pub fn seconds(self) -> u32 {
        self.end - self.start
    }
}

/// One pod's life in a replay.
#[derive(Clone, Copy)]
pub struct PodRun {
    pub workload: usize,
    pub arrival: u32,
    /// When it was scheduled. Its end, if it never was.
    pub start: u32,
    pub end: u32,
    pub slot: Option<ReplicaSlot>,
}

impl PodHistory {
    pub(crate) fn period(&self) -> Period {
        Period { start: 0, end: self.seconds }
    }

    /// Its pods in order of arrival, as yet unscheduled.
    pub(super) fn pod_runs(&self) -> Vec<PodRun> {
        let mut pods = Vec::with_capacity(self.pods.len());
        let mut arrival = 0;
        for pod in &self.pods {
            arrival += pod.seconds_after_previous;
            let end = arrival + pod.seconds;
            pods.push(PodRun { workload: pod.workload, arrival, start: arrival, end, slot: None });
        }
        pods
    }

    /// By workload: whether it has recorded pods. One without is taken to run all the time.
    pub(crate) fn recorded_workloads(&self, workload_count: usize) -> Vec<bool> {
        let mut is_recorded = vec![false; workload_count];
        for pod in &self.pods {
            is_recorded[pod.workload] = true;
        }
        is_recorded
    }
}

impl Scenario {
    /// The recorded pods of the workloads that the plan still has.
    pub(crate) fn planned_pods(&self, history: &PodHistory) -> Vec<PodRun> {
        let mut pods = history.pod_runs();
        pods.retain(|pod| !self.workloads[pod.workload].is_removed);
        pods
    }

    /// By workload: the moves that it makes in a replay. Nobody moves a workload for nothing, so
    /// one whose own node types are unchanged stays on them.
    pub(crate) fn moves_in_replay(&self, history: &PodHistory) -> Vec<AllowedMoves> {
        let no_moves = AllowedMoves::default();
        let mut moves = vec![self.allowed_moves; self.workloads.len()];
        if self.allowed_moves == no_moves || history.recorded.is_none() {
            return moves;
        }
        let types = &self.plan.types;
        let today_counts = self.today.node_counts(types.len());
        let plan_counts = self.plan.node_counts(types.len());
        let mut is_changed: Vec<bool> =
            today_counts.iter().zip(&plan_counts).map(|(today, plan)| today != plan).collect();
        for transition in self.node_transitions() {
            is_changed[transition.today.type_index] |= transition.needs_drain();
        }
        for (workload, moves) in self.workloads.iter().zip(&mut moves) {
            let mut home_types =
                (0..types.len()).filter(|&index| types[index].admits(workload, no_moves));
            let has_nodes = home_types.clone().any(|index| today_counts[index] > 0);
            if has_nodes && !home_types.any(|index| is_changed[index]) {
                *moves = no_moves;
            }
        }
        moves
    }

    pub(crate) fn simulate_plan(&self, history: &PodHistory) -> Vec<PodRun> {
        let moves = self.moves_in_replay(history);
        simulate(&self.plan, &self.workloads, &moves, self.planned_pods(history))
    }
}

/// Schedules pods that come in order of arrival. `moves` is by workload.
pub fn simulate(
    fleet: &PlanFleet,
    workloads: &[PlanWorkload],
    moves: &[AllowedMoves],
    pods: Vec<PodRun>,
) -> Vec<PodRun> {
    Simulation::new(fleet, workloads, moves).run(pods)
}

/// A fleet while pods come and go.
pub struct Simulation<'a> {
    fleet: &'a PlanFleet,
    workloads: &'a [PlanWorkload],
    free: FreeCapacity<'a>,
    /// By workload: the devices that it may take, the best first.
    pub device_classes: Vec<Vec<DeviceClass>>,
    pods: Vec<PodRun>,
    /// The pending pods of each workload that has any, in order of arrival.
    pending: BTreeMap<usize, BTreeSet<usize>>,
}

impl<'a> Simulation<'a> {
    pub fn new(
        fleet: &'a PlanFleet,
        workloads: &'a [PlanWorkload],
        moves: &[AllowedMoves],
    ) -> Self {
        let free = FreeCapacity::new(fleet);
        let device_classes = workloads
            .iter()
            .zip(moves)
            .map(|(workload, &moves)| free.device_classes(workload, moves))
            .collect();
        Simulation {
            fleet,
            workloads,
            free,
            device_classes,
            pods: Vec::new(),
            pending: BTreeMap::new(),
        }
    }

    /// Returns the same pods, each with its start and its slot.
    pub fn run(mut self, pods: Vec<PodRun>) -> Vec<PodRun> {
        self.pods = pods;
        // The end and the index of each pod that is there.
        let mut departures = BinaryHeap::new();
        for pod in 0..self.pods.len() {
            self.depart_until(self.pods[pod].arrival, &mut departures);
            departures.push(Reverse((self.pods[pod].end, pod)));
            self.arrive(pod);
        }
        self.depart_until(u32::MAX, &mut departures);
        self.pods
    }

    fn depart_until(&mut self, now: u32, departures: &mut BinaryHeap<Reverse<(u32, usize)>>) {
        while let Some(&Reverse((end, pod))) = departures.peek()
            && end <= now
        {
            departures.pop();
            self.depart(pod);
        }
    }

    fn arrive(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        let workload = pod.workload;
        // Each departure offers its room to the pending pods, so behind one of them there is none.
        pod.slot = if self.pending.contains_key(&workload) {
            None
        } else {
            self.free.schedule(&self.workloads[workload], &self.device_classes[workload])
        };
        if pod.slot.is_some() {
            pod.start = pod.arrival;
        } else {
            pod.start = pod.end;
            self.pending.entry(workload).or_default().insert(index);
        }
    }

    fn depart(&mut self, index: usize) {
        let pod = self.pods[index];
        match pod.slot {
            Some(slot) => {
                self.free.release(&self.workloads[pod.workload], slot);
                self.schedule_pending_on(slot.node, pod.end);
            }
            None => self.remove_pending(index),
        }
    }

    fn remove_pending(&mut self, pod: usize) {
        let workload = self.pods[pod].workload;
        let Some(queue) = self.pending.get_mut(&workload) else { return };
        queue.remove(&pod);
        if queue.is_empty() {
            self.pending.remove(&workload);
        }
    }

    /// Offers a node's room to the pending pods in order of arrival. A workload drops out at its
    /// first pod that does not fit.
    fn schedule_pending_on(&mut self, node: usize, now: u32) {
        let type_index = self.fleet.nodes[node].type_index;
        let mut candidates = BinaryHeap::new();
        for (&workload, queue) in &self.pending {
            if self.device_classes[workload].iter().any(|class| class.type_index == type_index)
                && let Some(&first) = queue.first()
            {
                candidates.push(Reverse(first));
            }
        }
        while let Some(Reverse(pod)) = candidates.pop() {
            let workload = self.pods[pod].workload;
            let slot = self.device_classes[workload]
                .iter()
                .filter(|class| class.type_index == type_index)
                .find_map(|class| {
                    self.free.schedule_on(&self.workloads[workload], node, class.size)
                });
            if slot.is_none() {
                continue;
            }
            self.remove_pending(pod);
            self.pods[pod].slot = slot;
            self.pods[pod].start = now;
            if let Some(&next) = self.pending.get(&workload).and_then(BTreeSet::first) {
                candidates.push(Reverse(next));
            }
        }
    }
}

/// For each node, the indices of the pods that ran on it, in order of start.
pub fn pods_by_node(pods: &[PodRun], node_count: usize) -> Vec<Vec<usize>> {
    let mut by_node = vec![Vec::new(); node_count];
    for (index, pod) in pods.iter().enumerate() {
        if let Some(slot) = pod.slot {
            by_node[slot.node].push(index);
        }
    }
    for on_node in &mut by_node {
        on_node.sort_by_key(|&index| pods[index].start);
    }
    by_node
}
