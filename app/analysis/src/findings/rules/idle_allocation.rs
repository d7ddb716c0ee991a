//! The rules on GPUs that are allocated but not used: `idle_hold` and `never_started`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;
use slicebook_model::cluster::StallReason;
use slicebook_model::text::abbreviated_list;
use slicebook_model::time::{HOUR, MINUTE, Seconds, Span, Timestamp, format_duration};
use slicebook_model::usage::activity::{AssignedPod, DeviceAssignment};
use slicebook_model::usage::trace::IDLE_BELOW_PERMILLE;
use slicebook_model::usage::{DeviceId, GpuMetric};

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::{DeviceTrack, RuleContext};
use crate::findings::windows::BASELINE_PERIOD;
use crate::tracker::{Detection, FindingDevice, Rule};

/// Sums are in single precision, and a steady 1% must still count as work.
const ROUNDING_PERMILLE: f32 = 0.01;
/// The fraction of an idle span that must have been measured.
const IDLE_COVERAGE_MIN: f64 = 0.9;
/// A pod's devices that went idle within this time of each other are reported together.
const IDLE_TOGETHER_WITHIN: Seconds = 10 * MINUTE;
/// Five restarts take this long. Before them, the pod may have run well for weeks.
const CRASH_LOOP_MIN: Seconds = 5 * MINUTE;

/// One device of one pod, since it last did any work.
struct DeviceIdleness<'a> {
    device: &'a DeviceAssignment,
    assigned: &'a AssignedPod,
    busy_until: Timestamp,
    /// The rollup buckets in which it was measured to be idle.
    idle_buckets: Vec<Span>,
}

impl DeviceIdleness<'_> {
    /// Reads a track backwards, up to the last work in it.
    fn add(&mut self, track: &DeviceTrack) {
        for bucket in track.buckets.iter().rev() {
            if bucket.span().end <= self.busy_until {
                return;
            }
            let utilization = bucket.figures.gauge(GpuMetric::Utilization);
            if utilization.seconds <= 0.0 {
                continue;
            }
            let busy_permille = IDLE_BELOW_PERMILLE as f32 - ROUNDING_PERMILLE;
            if utilization.sum * 1000.0 >= utilization.seconds * busy_permille {
                self.busy_until = bucket.span().end;
                return;
            }
            self.idle_buckets.push(bucket.span());
        }
    }

    fn device_id(&self) -> DeviceId {
        DeviceId { card: self.device.gpu_uuid.clone(), instance: self.device.instance }
    }

    /// The times since its last work in which it is known to have been idle.
    fn known_idle_spans(&self, node: &NodeContext, pod: &NodePod) -> Vec<Span> {
        let since_last_work = Span::new(self.busy_until, Span::ALWAYS.end);
        let mut spans = since_last_work.within(&Span::union(self.idle_buckets.iter().copied()));
        // A bucket can be an hour long. The trace knows to the sample when the work in it stopped.
        let device = self.device_id();
        for idle in &node.trace.idle {
            if idle.value == device && idle.span.end >= self.busy_until {
                spans.push(idle.span);
            }
        }
        pod.span.within(&Span::union(spans))
    }

    /// The longest idle span that is still going on and is well enough measured.
    fn idle_span(&self, node: &NodeContext, pod: &NodePod) -> Option<Span> {
        let known = self.known_idle_spans(node, pod);
        let end = known.last()?.end;
        if node.window.end - end >= HOUR {
            return None;
        }
        let mut start = None;
        let mut measured_seconds = 0;
        for span in known.iter().rev() {
            measured_seconds += span.seconds();
            if measured_seconds as f64 >= (end - span.start) as f64 * IDLE_COVERAGE_MIN {
                start = Some(span.start);
            }
        }
        let span = Span::new(start?, end);
        // After a gap little is measured, but a finding must stay open until work is seen.
        let without_work = span.end - span.start.min(self.busy_until);
        (without_work >= Rule::IdleHold.spec().open_after / 2).then_some(span)
    }
}

pub fn idle_allocations(context: &RuleContext) -> Vec<Detection> {
    let live_nodes = context.nodes.par_iter().filter(|node| node.is_live());
    live_nodes.flat_map_iter(|node| idle_allocations_on(context, node)).collect()
}

fn idle_allocations_on(context: &RuleContext, node: &NodeContext) -> Vec<Detection> {
    let started_pods: HashMap<(&str, &str), &NodePod> = node
        .current_gpu_pods()
        .filter(|pod| pod.pod.stall.is_none())
        .map(|pod| (node.name_of(pod), pod))
        .collect();
    let Some(oldest_start) = started_pods.values().map(|pod| pod.span.start).min() else {
        return Vec::new();
    };
    let end = node.window.end;
    let window = Span::new(oldest_start.max(end - BASELINE_PERIOD), end);

    // By pod, and then by GPU and MIG instance.
    let mut by_pod: BTreeMap<_, BTreeMap<_, DeviceIdleness>> = BTreeMap::new();
    for track in context.device_tracks(node.cluster(), node.name(), window) {
        let device = &track.subject;
        for assigned in &device.pods {
            let name = (assigned.namespace.as_str(), assigned.pod.as_str());
            let Some(pod) = started_pods.get(&name) else { continue };
            let busy_until = pod.span.start;
            let devices = by_pod.entry(name).or_default();
            devices
                .entry((&device.gpu_uuid, device.instance))
                .or_insert(DeviceIdleness {
                    device,
                    assigned,
                    busy_until,
                    idle_buckets: Vec::new(),
                })
                .add(track);
        }
    }
    by_pod
        .iter()
        .filter_map(|(name, devices)| idle_allocation(node, started_pods[name], devices.values()))
        .collect()
}

/// A detection for the pod's device that has been idle for longest, and those idle about as long.
fn idle_allocation<'a>(
    node: &NodeContext,
    pod: &NodePod,
    devices: impl Iterator<Item = &'a DeviceIdleness<'a>>,
) -> Option<Detection> {
    let idle: Vec<(Span, &DeviceIdleness)> =
        devices.filter_map(|device| Some((device.idle_span(node, pod)?, device))).collect();
    let &(longest, first) = idle.iter().min_by_key(|(span, _)| span.start)?;

    let mut idle_fraction = 0.0;
    let mut names = Vec::new();
    for (span, idleness) in &idle {
        if span.start > longest.start + IDLE_TOGETHER_WITHIN {
            continue;
        }
        let (slices, total_slices) = idleness.assigned.compute_slices;
        idle_fraction += f64::from(slices) / f64::from(total_slices.max(1));
        if !idleness.device.name.is_empty() {
            names.push(idleness.device.name.as_str());
        }
    }

    let device_names =
        if names.is_empty() { "its GPUs".into() } else { abbreviated_list(&names, names.len()) };
    let duration = format_duration(longest.seconds());
    let summary = format!("{} has been idle for {duration} on {device_names}.", node.path_of(pod));
    let gpus = pod.share.to_f64() * idle_fraction.min(1.0);
    let mut detection =
        node.detection(Rule::IdleHold, longest, gpus, summary).with_pod(node.describe_pod(pod));
    if !names.is_empty() {
        let name = first.device.name.clone();
        detection.device = Some(FindingDevice { id: first.device_id(), name });
    }
    Some(detection)
}

pub fn stalled_pods(context: &RuleContext) -> Vec<Detection> {
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        for pod in node.current_gpu_pods() {
            if let Some(reason) = pod.pod.stall {
                detections.push(stalled_pod(node, pod, reason));
            }
        }
    }
    detections
}

fn stalled_pod(node: &NodeContext, pod: &NodePod, reason: StallReason) -> Detection {
    let path = node.path_of(pod);
    match reason {
        StallReason::Starting => {
            let age = format_duration(pod.span.seconds());
            let summary = format!("{path} was scheduled {age} ago, and has not started.");
            node.pod_detection(Rule::NeverStarted, pod.span, pod, summary)
        }
        StallReason::Crashing => {
            let span = Span::new(node.window.end - CRASH_LOOP_MIN, node.window.end);
            let summary = format!("{path} is in a crash loop.");
            node.pod_detection(Rule::NeverStarted, span, pod, summary).with_past_threshold(true)
        }
    }
}
