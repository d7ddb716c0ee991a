//! The workloads that a plan has no room for, and why.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, counted, thousands};
use slicebook_model::units::steps_to_decimal;

use crate::fit::DeviceSize;
use crate::placement::{count_unplaced, placed_replicas};
use crate::scenario::{MILLION, MigStrategy, PlanNodeType, PlanWorkload, Scenario};

/// For a plan that is being edited by hand. A solved plan lists them all.
const LISTED_MAX: usize = 20;

/// A workload of which some or all has no device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnplacedWorkload {
    pub workload: Text,
    /// "3 of 8 replicas".
    pub missing: String,
    pub reason: String,
}

impl Scenario {
    /// The replicas that have no device. A rate that is not met counts as one.
    pub(crate) fn unplaced_replicas(&self) -> u64 {
        count_unplaced(&self.workloads, &self.unserved_demand())
    }

    /// By workload.
    fn unserved_demand(&self) -> Vec<u64> {
        let mut unserved: Vec<u64> = self.workloads.iter().map(PlanWorkload::demand).collect();
        for node in &self.plan.nodes {
            let node_type = self.plan.type_of(node);
            for replica in placed_replicas(0, node, node_type, &self.workloads) {
                let index = replica.workload;
                let served = node_type.demand_served(&self.workloads[index], replica.slot.size);
                unserved[index] = unserved[index].saturating_sub(served.unwrap_or(0));
            }
        }
        unserved
    }

    /// The first of the workloads that do not wholly fit, and how many there are.
    /// `solved_with` is the solver's strategy, or `None` for a plan that was made by hand.
    pub fn unplaced_workloads(
        &self,
        solved_with: Option<MigStrategy>,
    ) -> (Vec<UnplacedWorkload>, usize) {
        let mut has_cordoned_node = vec![false; self.plan.types.len()];
        for node in &self.plan.nodes {
            has_cordoned_node[node.type_index] |= node.is_cordoned;
        }
        let mut listed = Vec::new();
        let mut count = 0;
        for (workload, unserved) in self.workloads.iter().zip(self.unserved_demand()) {
            if unserved == 0 {
                continue;
            }
            count += 1;
            if solved_with.is_none() && count > LISTED_MAX {
                continue;
            }
            let strategy = solved_with.unwrap_or(MigStrategy::Mixed);
            let reason = match self.check_some_type_fits(workload, strategy) {
                Err(reason) => reason,
                Ok(()) if solved_with.is_some() => self.why_solver_ran_out(workload).into(),
                Ok(()) => self.why_nodes_are_full(workload, &has_cordoned_node).into(),
            };
            let missing = describe_missing(workload, unserved);
            listed.push(UnplacedWorkload { workload: workload.name.clone(), missing, reason });
        }
        (listed, count)
    }

    fn why_solver_ran_out(&self, workload: &PlanWorkload) -> &'static str {
        let fits_unpriced_type = self.plan.types.iter().any(|node_type| {
            node_type.admits(workload, self.allowed_moves)
                && node_type.hourly.is_none()
                && node_type.max_nodes.is_none()
        });
        if fits_unpriced_type {
            "a node type that it fits has no price, so no more of it are taken"
        } else {
            "the node types that it fits have reached their max_nodes"
        }
    }

    /// `has_cordoned_node` is by type.
    fn why_nodes_are_full(
        &self,
        workload: &PlanWorkload,
        has_cordoned_node: &[bool],
    ) -> &'static str {
        let mut types = self.plan.types.iter().zip(has_cordoned_node);
        if types.any(|(node_type, &cordoned)| {
            cordoned && node_type.admits(workload, self.allowed_moves)
        }) {
            "a node of its type is cordoned, and the others have no room for it"
        } else {
            "no free device that it fits is on a node with the CPU and RAM for it"
        }
    }

    /// Checks that an empty node of some type could run a replica. If none could, the error names
    /// the requirement that ruled out the last types.
    pub(crate) fn check_some_type_fits(
        &self,
        workload: &PlanWorkload,
        strategy: MigStrategy,
    ) -> Result<(), String> {
        let moves = self.allowed_moves;
        let mut types = CandidateTypes(self.plan.types.iter().collect());
        if types.0.is_empty() {
            return Err("there is no node type yet".into());
        }
        if !types.narrow(&|node_type| node_type.matches_cluster(workload, moves)) {
            return Err("no node type has its cluster".into());
        }
        if !types.narrow(&|node_type| node_type.matches_capacity_type(workload, moves)) {
            return Err("no node type has its capacity type".into());
        }
        if !types.narrow(&|node_type| node_type.matches_model(workload, moves)) {
            return Err("no node type has its GPU model".into());
        }
        if !types.narrow(&|node_type| node_type.meets_constraints(workload)) {
            let reason =
                "its selector, affinity or tolerations rule out every node type that it may use";
            return Err(reason.into());
        }
        if !types.narrow(&|node_type| workload.gpu_mib <= gpu_mib(node_type)) {
            return Err(format!(
                "it needs {} GiB of GPU memory, and the largest GPU that it may use has {}",
                gib(workload.gpu_mib),
                gib(types.max(gpu_mib))
            ));
        }
        if !types.narrow(&|node_type| workload.compute <= node_type.speed) {
            return Err("it needs more compute than any GPU that it may use has".into());
        }
        if !types.narrow(&|node_type| workload.whole_gpus <= node_type.gpus) {
            return Err(format!(
                "it needs {} GPUs on one node, and the most is {}",
                workload.whole_gpus,
                types.max(|node_type| node_type.gpus.into())
            ));
        }
        if !types.narrow(&|node_type| node_type.admits(workload, moves)) {
            return Err(format!(
                "no node type that it may use has {} CPUs and {} GiB of RAM",
                steps_to_decimal(workload.cpu_milli, 1000),
                gib(workload.ram_mib)
            ));
        }
        if !types.narrow(&|node_type| fits_some_device(node_type, workload, strategy)) {
            let reason = "it has no measured throughput on any device that it fits \
                          and that the strategy offers";
            return Err(reason.into());
        }
        Ok(())
    }
}

/// The node types that have met a workload's requirements so far.
struct CandidateTypes<'a>(Vec<&'a PlanNodeType>);

impl CandidateTypes<'_> {
    /// Keeps those that meet one more requirement. If none does, keeps all and returns false.
    fn narrow(&mut self, is_met: &dyn Fn(&PlanNodeType) -> bool) -> bool {
        let is_met_by_any = self.0.iter().any(|node_type| is_met(node_type));
        if is_met_by_any {
            self.0.retain(|node_type| is_met(node_type));
        }
        is_met_by_any
    }

    fn max(&self, amount: fn(&PlanNodeType) -> u64) -> u64 {
        self.0.iter().map(|node_type| amount(node_type)).max().unwrap_or(0)
    }
}

fn fits_some_device(
    node_type: &PlanNodeType,
    workload: &PlanWorkload,
    strategy: MigStrategy,
) -> bool {
    node_type
        .geometry
        .sizes()
        .filter(|size| strategy != MigStrategy::None || !size.is_mig())
        .any(|size| node_type.fits(workload, size))
}

fn gpu_mib(node_type: &PlanNodeType) -> u64 {
    node_type.geometry.mib(DeviceSize::WHOLE)
}

fn gib(mib: u64) -> Decimal {
    steps_to_decimal(mib, 1024).round_dp(2)
}

fn describe_missing(workload: &PlanWorkload, unserved: u64) -> String {
    match workload.rate {
        Some(rate) => {
            let unserved = steps_to_decimal(unserved, MILLION).round_dp(3);
            format!("{unserved} of a rate of {}", steps_to_decimal(rate, MILLION))
        }
        None => {
            let replicas = counted(workload.replicas as usize, "replica");
            format!("{} of {replicas}", thousands(unserved.into()))
        }
    }
}
