//! What becomes of each of today's nodes under a plan, and which pods restart.

use foldhash::HashMap;

use crate::fit::DeviceSize;
use crate::placement::replicas_of_size;
use crate::scenario::{PlanNode, PlanNodeType, PlanWorkload, Scenario};

/// One of today's nodes, and what the plan makes of it.
#[derive(Clone, Copy)]
pub struct NodeTransition<'a> {
    pub today: &'a PlanNode,
    /// `None` if the plan removes the node.
    pub planned: Option<&'a PlanNode>,
}

impl<'a> NodeTransition<'a> {
    /// The planned node, if it has today's layout.
    fn kept(&self) -> Option<&'a PlanNode> {
        self.planned.filter(|planned| planned.has_same_layout(self.today))
    }

    /// Repartitioning any GPU drains the whole node, as removing the node does.
    pub fn needs_drain(&self) -> bool {
        self.kept().is_none()
    }
}

/// A pod goes on running only if the plan has an equal one on its node.
#[derive(PartialEq)]
struct PodOnNode {
    workload: usize,
    size: DeviceSize,
    devices: u32,
}

impl Scenario {
    /// In the order of today's nodes.
    pub(crate) fn node_transitions(&self) -> Vec<NodeTransition<'_>> {
        let planned_by_name: HashMap<_, &PlanNode> =
            self.plan.nodes.iter().map(|node| ((node.type_index, &node.name), &**node)).collect();
        let mut transitions = Vec::with_capacity(self.today.nodes.len());
        for today in &self.today.nodes {
            let planned = if self.has_same_hardware_as_today(today.type_index) {
                planned_by_name.get(&(today.type_index, &today.name)).copied()
            } else {
                None
            };
            transitions.push(NodeTransition { today, planned });
        }
        transitions
    }

    /// The workload of each pod with GPUs that restarts on this node.
    pub(crate) fn restarting_pods(&self, transition: NodeTransition) -> Vec<usize> {
        let node_type = self.today.type_of(transition.today);
        let mut staying = match transition.kept() {
            Some(planned) => self.pods_on(planned, node_type, |workload| workload.whole_gpus),
            None => Vec::new(),
        };
        let mut restarting = Vec::new();
        for pod in self.pods_on(transition.today, node_type, |workload| workload.allocated_gpus) {
            match staying.iter().position(|other| *other == pod) {
                Some(index) => _ = staying.swap_remove(index),
                None => restarting.push(pod.workload),
            }
        }
        restarting
    }

    fn pods_on(
        &self,
        node: &PlanNode,
        node_type: &PlanNodeType,
        gpus_per_replica: fn(&PlanWorkload) -> u32,
    ) -> Vec<PodOnNode> {
        let gpus = |workload: usize| gpus_per_replica(&self.workloads[workload]);
        let pods =
            replicas_of_size(0, node, node_type, gpus).into_iter().map(|replica| PodOnNode {
                workload: replica.workload,
                size: replica.slot.size,
                devices: gpus(replica.workload).max(1),
            });
        pods.collect()
    }

    /// The number of pods that restart, including those without GPUs on drained nodes.
    pub fn restarts(&self) -> usize {
        let mut restarts = 0;
        for transition in self.node_transitions() {
            restarts += self.restarting_pods(transition).len();
            if transition.needs_drain() {
                restarts += transition.today.non_gpu_pods.pods as usize;
            }
        }
        restarts
    }
}
