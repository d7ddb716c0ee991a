//! A solved plan as programs read it.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::Serialize;

use super::scenario::{MigStrategy, PlanDevice, PlanNode, Scenario, WHOLE_PROFILE};
use super::{Solution, UnplacedWorkload};
use slicebook_model::text::Text;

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
    nodes: Vec<PlannedNode<'a>>,
}

#[derive(Serialize)]
struct PlannedNode<'a> {
    name: &'a str,
    offer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: &'a Option<Text>,
    gpus: Vec<Vec<PlannedDevice<'a>>>,
}

#[derive(Serialize)]
struct PlannedDevice<'a> {
    profile: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<&'a str>,
}

impl<'a> PlanReport<'a> {
    /// `planned` is the scenario that has adopted `solved`.
    pub fn new(planned: &'a Scenario, solved: &Solution) -> Self {
        let node = |node: &'a PlanNode| {
            let device = |device: &'a PlanDevice| PlannedDevice {
                profile: &device.profile,
                start: (device.profile != WHOLE_PROFILE && node.sharing.is_none())
                    .then_some(device.start),
                workload: device.workload.map(|workload| planned.workloads[workload].name.as_str()),
            };
            let kind = &planned.plan.types[node.type_index];
            let gpus = node.gpus.iter().map(|card| card.iter().map(device).collect()).collect();
            PlannedNode { name: &node.name, offer: &kind.name, cluster: &kind.cluster, gpus }
        };
        let number = |amount: Decimal| amount.to_f64().unwrap_or(f64::NAN);
        PlanReport {
            currency: &planned.currency,
            strategy: solved.strategy,
            cost_per_hour: number(solved.hourly),
            lower_bound_per_hour: number(solved.lower_bound),
            optimal: solved.is_optimal,
            unpriced_nodes: planned
                .plan
                .nodes
                .iter()
                .filter(|node| planned.plan.types[node.type_index].hourly.is_none())
                .count(),
            restarts: planned.restarts(),
            unplaced: planned.unplaced_workloads(Some(solved.strategy)).0,
            nodes: planned.plan.nodes.iter().map(|each| node(each)).collect(),
        }
    }
}
