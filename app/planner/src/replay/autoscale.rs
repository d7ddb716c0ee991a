//! Finds the recorded hours in which each autoscaled node would have had no pod, and so no cost.

use std::sync::Arc;

use super::simulation::{HOUR_SECONDS, PodRun, Simulation, pods_by_node};
use crate::capacity::DeviceClass;
use crate::scenario::{AllowedMoves, Billing, PlanFleet, PlanWorkload, PodHistory, Scenario};

impl Scenario {
    pub(crate) fn update_plan_hours_off(&mut self) {
        if let Some(history) = self.history.as_deref()
            && self.plan.may_have_hours_off()
        {
            let moves = self.moves_in_replay(history);
            let pods = self.planned_pods(history);
            self.plan.update_hours_off(&self.workloads, &moves, history, pods);
        }
    }

    pub(crate) fn update_todays_hours_off(&mut self) {
        if let Some(history) = self.history.as_deref()
            && self.today.may_have_hours_off()
        {
            let moves = vec![AllowedMoves::default(); self.workloads.len()];
            let today = Arc::make_mut(&mut self.today);
            today.update_hours_off(&self.workloads, &moves, history, history.pod_runs());
        }
    }
}

impl PlanFleet {
    fn is_autoscaled(&self, type_index: usize) -> bool {
        self.types[type_index].billing == Billing::Autoscaled
    }

    fn may_have_hours_off(&self) -> bool {
        self.nodes.iter().any(|node| node.hours_off > 0 || self.is_autoscaled(node.type_index))
    }

    /// Sets each node's `hours_off` from a replay of these pods. `moves` is by workload.
    pub(crate) fn update_hours_off(
        &mut self,
        workloads: &[PlanWorkload],
        moves: &[AllowedMoves],
        history: &PodHistory,
        mut pods: Vec<PodRun>,
    ) {
        let simulation = Simulation::new(self, workloads, moves);
        let affects_autoscaling = self.workloads_affecting_autoscaling(&simulation.device_classes);
        pods.retain(|pod| affects_autoscaling[pod.workload]);
        let pods = simulation.run(pods);

        let is_recorded = history.recorded_workloads(workloads.len());
        for (index, on_node) in pods_by_node(&pods, self.nodes.len()).iter().enumerate() {
            let node = &self.nodes[index];
            let may_stop = self.is_autoscaled(node.type_index)
                && node.device_workloads().all(|workload| is_recorded[workload]);
            let hours_off = if may_stop {
                history.hours().saturating_sub(busy_hours(&pods, on_node))
            } else {
                0
            };
            if node.hours_off != hours_off {
                Arc::make_mut(&mut self.nodes[index]).hours_off = hours_off;
            }
        }
    }

    /// By workload: whether it can take an autoscaled node, or the room of a workload that can.
    fn workloads_affecting_autoscaling(&self, by_workload: &[Vec<DeviceClass>]) -> Vec<bool> {
        let mut is_contested = vec![false; self.types.len()];
        for classes in by_workload {
            if classes.iter().any(|class| self.is_autoscaled(class.type_index)) {
                for class in classes {
                    is_contested[class.type_index] = true;
                }
            }
        }
        by_workload
            .iter()
            .map(|classes| classes.iter().any(|class| is_contested[class.type_index]))
            .collect()
    }
}

/// The hours that any of a node's pods touches. `on_node` is in order of start.
fn busy_hours(pods: &[PodRun], on_node: &[usize]) -> u32 {
    let mut busy_hours = 0;
    let mut counted_until = 0;
    for &index in on_node {
        let first_hour = pods[index].start / HOUR_SECONDS;
        let end_hour = pods[index].end.div_ceil(HOUR_SECONDS);
        busy_hours += end_hour.saturating_sub(first_hour.max(counted_until));
        counted_until = counted_until.max(end_hour);
    }
    busy_hours
}
