//! A solved plan as JSON, for `slicebook plan --format json`.

use rust_decimal::prelude::ToPrimitive;
use serde::Serialize;
use slicebook_model::text::Text;

use crate::allocation::WHOLE_PROFILE;
use crate::scenario::{MigStrategy, PlanNode, Scenario};
use crate::solve::Solution;
use crate::unplaced::UnplacedWorkload;

/// A solved plan with names in place of indices, for other programs to read.
#[derive(Serialize)]
pub struct PlanReport<'a> {
    currency: &'a str,
    strategy: MigStrategy,
    cost_per_hour: f64,
    lower_bound_per_hour: f64,
    optimal: bool,
    unpriced_nodes: usize,
    restarts: usize,
    unplaced: Vec<UnplacedWorkload>,
    nodes: Vec<ReportedNode<'a>>,
}

#[derive(Serialize)]
struct ReportedNode<'a> {
    name: &'a str,
    offer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: &'a Option<Text>,
    gpus: Vec<Vec<ReportedDevice<'a>>>,
}

#[derive(Serialize)]
struct ReportedDevice<'a> {
    profile: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<&'a str>,
}

impl<'a> PlanReport<'a> {
    /// `planned` is the scenario with the nodes of `solution`.
    pub fn new(planned: &'a Scenario, solution: &Solution) -> Self {
        let fleet = &planned.plan;
        let unpriced_nodes = fleet.nodes.iter().filter(|node| fleet.type_of(node).hourly.is_none());
        let (unplaced, _) = planned.unplaced_workloads(Some(solution.strategy));
        PlanReport {
            currency: &planned.currency,
            strategy: solution.strategy,
            cost_per_hour: solution.hourly.to_f64().unwrap_or(f64::NAN),
            lower_bound_per_hour: solution.lower_bound.to_f64().unwrap_or(f64::NAN),
            optimal: solution.is_optimal,
            unpriced_nodes: unpriced_nodes.count(),
            restarts: planned.restarts(),
            unplaced,
            nodes: fleet.nodes.iter().map(|node| ReportedNode::new(planned, node)).collect(),
        }
    }
}

impl<'a> ReportedNode<'a> {
    fn new(scenario: &'a Scenario, node: &'a PlanNode) -> Self {
        let mut gpus = Vec::new();
        for gpu in &node.gpus {
            let devices = gpu.iter().map(|device| {
                let is_mig_instance = device.profile != WHOLE_PROFILE && node.sharing.is_none();
                ReportedDevice {
                    profile: &device.profile,
                    start: is_mig_instance.then_some(device.start),
                    workload: device.workload.map(|index| scenario.workloads[index].name.as_str()),
                }
            });
            gpus.push(devices.collect());
        }
        let node_type = scenario.plan.type_of(node);
        ReportedNode { name: &node.name, offer: &node_type.name, cluster: &node_type.cluster, gpus }
    }
}
