//! The rule `leftover_memory`: GPU memory that stays in use after its pod has ended.

use std::collections::BTreeMap;

use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::trace::spans_where;
use slicebook_model::usage::{DeviceId, ProcessOwner, SourceCoverage, Spanned};

use super::infrastructure::is_static_pod_hash;
use crate::findings::node_context::{NodeContext, difference, intersection};
use crate::tracker::{Detection, Rule};

/// Why memory counts as left over.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause<'a> {
    /// A process has outlasted its pod.
    Process { program: &'a str, pid: u32, pod: String },
    /// The device has neither an allocation nor a process.
    NoProcess { last_pod: Option<String> },
}

impl Cause<'_> {
    fn summary(&self, device: &str) -> String {
        let in_use = format!("Memory on {device} is in use");
        match self {
            Cause::Process { program, pid, pod } => {
                format!("{in_use} by {program} (process {pid}) of {pod}, which has ended.")
            }
            Cause::NoProcess { last_pod: None } => {
                format!("{in_use}, though the driver lists no process.")
            }
            Cause::NoProcess { last_pod: Some(pod) } => format!(
                "{in_use}, though the driver lists no process. It was last allocated to {pod}."
            ),
        }
    }
}

type LeftoversByDevice<'a> = BTreeMap<&'a DeviceId, Vec<(Span, Cause<'a>)>>;

pub fn leftover_memory(node: &NodeContext) -> Vec<Detection> {
    let covered = node.covered_spans(&[SourceCoverage::Allocations, SourceCoverage::Processes]);
    let mut by_device = LeftoversByDevice::new();
    add_orphaned_processes(node, &covered, &mut by_device);
    add_unexplained_memory(node, &covered, &mut by_device);

    let mut detections = Vec::new();
    for (device, leftovers) in by_device {
        for span in Span::union(leftovers.iter().map(|(span, _)| *span)) {
            let overlapping = leftovers.iter().filter(|(part, _)| part.overlap(span).is_some());
            let Some((_, latest_cause)) = overlapping.max() else { continue };
            let device = node.describe_device(device, span.start);
            let summary = latest_cause.summary(&device.name);
            detections.push(node.device_detection(Rule::LeftoverMemory, span, device, summary));
        }
    }
    detections
}

fn add_orphaned_processes<'a>(
    node: &NodeContext<'a>,
    covered: &[Span],
    by_device: &mut LeftoversByDevice<'a>,
) {
    for Spanned { span, value: process } in &node.trace.processes {
        let ProcessOwner::Pod { uid, .. } = &process.owner else { continue };
        if is_static_pod_hash(uid) {
            continue;
        }
        let pod = node.pod_with_uid(uid);
        let orphaned_since = pod.map_or(span.start, |pod| pod.span.end.max(span.start));
        for span in Span::new(orphaned_since, span.end).within(covered) {
            let cause = Cause::Process {
                program: process.name.as_deref().unwrap_or("a program"),
                pid: process.pid,
                pod: pod.map_or_else(|| format!("the pod {uid}"), |pod| node.path_of(pod)),
            };
            by_device.entry(&process.device).or_default().push((span, cause));
        }
    }
}

fn add_unexplained_memory<'a>(
    node: &NodeContext<'a>,
    covered: &[Span],
    by_device: &mut LeftoversByDevice<'a>,
) {
    let trace = node.trace;
    for Spanned { span, value: device } in &trace.loaded {
        // An allocation whose device is not known may be on any.
        let allocated = spans_where(&trace.allocations, |allocation| {
            allocation.device.as_ref().is_none_or(|other| contains(device, other))
        });
        let unallocated = span.minus(&allocated);
        if unallocated.is_empty() {
            continue;
        }
        let used = spans_where(&trace.processes, |process| contains(device, &process.device));
        for span in intersection(&difference(&unallocated, &used), covered) {
            // A partitioned GPU is judged by its instances.
            let is_partitioned = device.instance.is_none()
                && trace.gpu(device, span.start).is_some_and(|gpu| gpu.has_mig_on);
            if !is_partitioned {
                let cause = Cause::NoProcess { last_pod: last_pod_on(node, device, span.start) };
                by_device.entry(device).or_default().push((span, cause));
            }
        }
    }
}

/// Whether `device`'s memory figure includes `other`'s, as a GPU's includes its MIG instances'.
fn contains(device: &DeviceId, other: &DeviceId) -> bool {
    other.card == device.card && (device.instance.is_none() || other.instance == device.instance)
}

/// The pod whose allocation of a device ended last before `time`.
fn last_pod_on(node: &NodeContext, device: &DeviceId, time: Timestamp) -> Option<String> {
    let last = node
        .trace
        .allocations
        .iter()
        .filter(|allocation| allocation.value.device.as_ref() == Some(device))
        .filter(|allocation| allocation.span.end <= time)
        .max_by_key(|allocation| allocation.span.end)?;
    Some(format!("{}/{}", last.value.namespace, last.value.pod))
}
