//! Records the pods that ran on the planned nodes, how long they waited, and what the nodes cost.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use slicebook_model::text::counted;
use slicebook_model::time::{HOUR, Span};

use super::plannable_node::PlannableNode;
use super::workloads::WorkloadCollector;
use crate::scenario::{PodHistory, RecordedOutcome, RecordedPod};
use crate::validate::PODS_MAX;

/// Every pod takes a moment to be scheduled. From this long, it counts as a wait.
const WAIT_SECONDS_MIN: u32 = 60;

/// The history of a window or, with a remark, of its end if it has too many pods. Its workloads
/// are the collector's numbers until [`renumber_workloads`].
pub fn record<'a>(
    nodes: &[PlannableNode<'a>],
    full_window: Span,
    collector: &mut WorkloadCollector<'a>,
    remarks: &mut Vec<String>,
) -> PodHistory {
    let mut window = full_window;
    while count_replicas(nodes, window) > PODS_MAX as u64 && window.seconds() > 1 {
        window.start += window.seconds() / 3 + 1;
    }
    if window != full_window {
        let hours = counted((window.seconds() / HOUR) as usize, "hour");
        remarks.push(format!("Only the last {hours} are replayed, since there were so many pods."));
    }

    let mut lifetimes = Vec::new();
    let mut wait_by_pod = BTreeMap::new();
    for node in nodes {
        for replica in collector.replicas_in(node, window) {
            lifetimes.push((replica.span, replica.workload_number));
            let pod = node.cost_model.pod(replica.pod_version);
            let Some(scheduled_at) = pod.bound() else { continue };
            // Only the part of a wait that lies in the window counts.
            let seconds = (scheduled_at - window.start).clamp(0, pod.waited.into()) as u32;
            if seconds >= WAIT_SECONDS_MIN {
                wait_by_pod.insert(pod.identity, (replica.workload_number, seconds));
            }
        }
    }
    lifetimes.sort_unstable();

    let mut pods = Vec::with_capacity(lifetimes.len());
    let mut previous_start = window.start;
    for (span, workload) in lifetimes {
        let seconds_after_previous = (span.start - previous_start) as u32;
        pods.push(RecordedPod { workload, seconds_after_previous, seconds: span.seconds() as u32 });
        previous_start = span.start;
    }
    let waits = wait_by_pod.into_values().collect();
    PodHistory {
        start: window.start,
        seconds: window.seconds() as u32,
        pods,
        recorded: Some(RecordedOutcome { cost: cost_of(nodes, window), waits }),
    }
}

/// Replaces the collector's numbers with the workloads' indices.
pub fn renumber_workloads(history: &mut PodHistory, index_by_number: &[usize]) {
    for pod in &mut history.pods {
        pod.workload = index_by_number[pod.workload];
    }
    if let Some(recorded) = &mut history.recorded {
        for (workload, _) in &mut recorded.waits {
            *workload = index_by_number[*workload];
        }
    }
}

fn count_replicas(nodes: &[PlannableNode], window: Span) -> u64 {
    nodes.iter().flat_map(|node| node.pod_devices(window)).map(|devices| devices.replicas).sum()
}

/// What the priced nodes cost in a window.
fn cost_of(nodes: &[PlannableNode], window: Span) -> Decimal {
    let mut hourly_price_seconds = Decimal::ZERO;
    for node in nodes {
        for (span, step) in node.curve.steps_in(window) {
            if let Ok(quote) = &step.quote {
                hourly_price_seconds += quote.node_hourly * Decimal::from(span.seconds());
            }
        }
    }
    (hourly_price_seconds / Decimal::from(HOUR)).round_dp(6)
}
