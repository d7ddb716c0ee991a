//! The rules on a node's advertised capacity: `capacity_mismatch`, `unhealthy_devices` and
//! `capacity_flaps`.

use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::share::GpuSupply;
use slicebook_model::accelerator::nvidia::SHARED_SUFFIX;
use slicebook_model::text::counted;
use slicebook_model::time::{HOUR, Seconds, Span};
use slicebook_model::units::Share;

use super::registration::{has_several_models, registered_resources};
use crate::findings::node_context::{NodeContext, is_settled};
use crate::findings::node_detection::NodeFault;
use crate::tracker::{Detection, Rule};

const FLAPS_MIN: usize = 3;
const FLAPS_WITHIN: Seconds = HOUR;

pub fn capacity_mismatch(node: &NodeContext) -> Option<Detection> {
    if !labels_predict_capacity(node) {
        return None;
    }
    node.current_fault(Rule::CapacityMismatch, check_capacity)
}

fn labels_predict_capacity(node: &NodeContext) -> bool {
    let period = node.current;
    let supply = &period.supply;
    // Under DRA a node has no such capacity.
    let uses_dra = supply.sharing.is_dra()
        || period.problems.iter().any(|found| found.problem == DataProblem::UnseenClaim);
    // A sharing scheme's amounts are not numbers of devices.
    let advertises_amounts = period
        .node
        .advertised_resources()
        .any(|name| supply.divisible_resources.contains_key(name));
    let mixes_models = supply.problems.contains(&DataProblem::SeveralModels)
        || has_several_models(node.trace.gpus.iter().map(|gpu| &gpu.value));
    !uses_dra && !advertises_amounts && !mixes_models
}

fn check_capacity(period: &NodePeriod) -> Option<NodeFault> {
    if !is_settled(period) {
        return None;
    }
    let resources = registered_resources(period);
    if resources.iter().all(|resource| resource.capacity == 0) {
        let summary = format!("It has {}, but advertises none.", period.hardware_label());
        return Some(NodeFault::of_whole_node(period, summary));
    }
    let mut mismatches = Vec::new();
    for resource in &resources {
        let Some(expected) = resource.expected_capacity() else { continue };
        // Capacity goes stale after a change, and allocatable falls with unhealthy devices, so
        // either may be the one that agrees.
        if expected != resource.capacity && expected != resource.allocatable {
            let advertised = format!("{} × {}", resource.capacity, resource.short_name());
            mismatches.push(format!("{advertised}, where its labels say {expected}"));
        }
    }
    if mismatches.is_empty() {
        return None;
    }
    Some(NodeFault::of_whole_node(period, format!("It advertises {}.", mismatches.join("; "))))
}

pub fn unhealthy_devices(node: &NodeContext) -> Option<Detection> {
    node.current_fault(Rule::UnhealthyDevices, check_health)
}

fn check_health(period: &NodePeriod) -> Option<NodeFault> {
    if !is_settled(period) {
        return None;
    }
    let mut shortfalls = Vec::new();
    let mut lost = Share::ZERO;
    for resource in registered_resources(period) {
        let installed = resource.capacity.min(resource.expected_capacity().unwrap_or(u64::MAX));
        let healthy = resource.allocatable;
        if healthy < installed {
            shortfalls.push(format!("{healthy} of its {installed} × {}", resource.short_name()));
            lost =
                lost + gpus_of(&period.supply, &resource.resource, installed - healthy, installed);
        }
    }
    if shortfalls.is_empty() {
        return None;
    }
    Some(NodeFault {
        summary: format!("Only {} can be allocated.", shortfalls.join(" and ")),
        gpus: lost.min(period.supply.gpus),
    })
}

/// The physical GPUs that `units` of a resource amount to, where the node has `total_units`.
fn gpus_of(supply: &GpuSupply, resource: &str, units: u64, total_units: u64) -> Share {
    if supply.scheme.is_some() && supply.offers.is_empty() {
        return supply.gpus.scale(units, total_units);
    }
    let shared_name = format!("{resource}{SHARED_SUFFIX}");
    let offer = supply.offers.get(shared_name.as_str()).cloned().or_else(|| supply.offer(resource));
    offer.map_or(Share::ZERO, |offer| offer.unit_share().scale(units, 1))
}

fn allocatable_devices(period: &NodePeriod) -> u64 {
    registered_resources(period).iter().map(|resource| resource.allocatable).sum()
}

pub fn capacity_flaps(node: &NodeContext) -> Option<Detection> {
    let end = node.window.end;
    let first_recent = node.periods.partition_point(|period| period.span.end < end - FLAPS_WITHIN);
    let recent = &node.periods[first_recent..];
    if recent.len() <= FLAPS_MIN {
        return None;
    }
    let history: Vec<(&NodePeriod, u64)> = recent
        .iter()
        .filter(|period| node.is_same_node(period))
        .map(|&period| (period, allocatable_devices(period)))
        .collect();

    let mut drop_times = Vec::new();
    // Devices that fail one after another count as one drop.
    let mut has_recovered = true;
    for pair in history.windows(2) {
        let (before, devices_before) = pair[0];
        let (after, devices_after) = pair[1];
        if devices_after > devices_before {
            has_recovered = true;
        }
        if devices_after < devices_before
            && has_recovered
            && is_settled(before)
            && is_settled(after)
        {
            drop_times.push(after.span.start);
            has_recovered = false;
        }
    }

    let span = Span::new(*drop_times.first()?, end);
    let times = counted(drop_times.len(), "time");
    let summary = format!("Its allocatable GPUs dropped {times} in the last hour.");
    let detection = node.detection(Rule::CapacityFlaps, span, node.gpu_count(), summary);
    Some(detection.with_past_threshold(drop_times.len() >= FLAPS_MIN))
}
