//! The rules `ungranted_use` and `host_use`: a process is on a device that is not allocated to it.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::text::{Text, abbreviated_list};
use slicebook_model::time::Span;
use slicebook_model::usage::{DeviceId, GpuProcess, ProcessOwner, SourceCoverage, Spanned};

use super::infrastructure::{is_gpu_infrastructure, is_nvidia_daemon};
use crate::findings::node_context::{NodeContext, NodePod, intersection};
use crate::tracker::{Detection, Rule};

/// The subject of a host process without a name. It is hashed into ids, so it must never change.
const UNNAMED_PROGRAM: &str = "A program";

/// The times in which a process is known to have used its device without an allocation.
pub fn unallocated_spans(node: &NodeContext, process: &Spanned<GpuProcess>) -> Vec<Span> {
    let Spanned { span, value: process } = process;
    match &process.owner {
        ProcessOwner::Unknown => Vec::new(),
        ProcessOwner::Host if is_nvidia_daemon(process.name.as_deref()) => Vec::new(),
        ProcessOwner::Host => span.within(&node.collected_spans),
        ProcessOwner::Pod { uid, .. } => {
            if let Some(pod) = node.pod_with_uid(uid)
                && !is_gpu_infrastructure(node, pod)
                && let Some(span) = span.overlap(pod.span)
            {
                outside_allocation(node, pod, &process.device, span)
            } else {
                Vec::new()
            }
        }
    }
}

/// The parts of `span` in which `device` is known not to have been allocated to `pod`.
fn outside_allocation(
    node: &NodeContext,
    pod: &NodePod,
    device: &DeviceId,
    span: Span,
) -> Vec<Span> {
    if !pod.requests_gpu() {
        return span.within(&node.collected_spans);
    }
    let allocations = node.kubelet_allocations(pod);
    // An allocation whose device is not known, as under HAMi, may be on any.
    let of_this_device = allocations
        .iter()
        .filter(|allocation| allocation.value.device.as_ref().is_none_or(|other| other == device));
    let mut spans = span.minus(&Span::union(of_this_device.map(|allocation| allocation.span)));
    if spans.is_empty() {
        return spans;
    }
    if may_have_unlisted_allocation(node, pod) {
        let listed = Span::union(allocations.iter().map(|allocation| allocation.span));
        spans = intersection(&spans, &listed);
    }
    intersection(&spans, &node.covered_spans(&[SourceCoverage::Allocations]))
}

/// The kubelet lists no plain init container, and an older one no DRA claim.
///
/// An annotation or a claim on a node without DRA does not count, since anyone can write one.
fn may_have_unlisted_allocation(node: &NodeContext, pod: &NodePod) -> bool {
    let supply = &node.current.supply;
    let requests_resource =
        pod.demand.requests.accelerator_names().any(|name| supply.selection.rule(name).is_some());
    requests_resource || (pod.pod.has_claims() && supply.sharing.is_dra())
}

/// Whom a detection is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Offender<'a> {
    Pod { uid: &'a Text },
    Host { program: &'a str },
}

fn program_name(process: &GpuProcess) -> &str {
    process.name.as_deref().unwrap_or(UNNAMED_PROGRAM)
}

pub fn unallocated_use(node: &NodeContext) -> Vec<Detection> {
    let mut by_offender: BTreeMap<Offender, Vec<(Span, &GpuProcess)>> = BTreeMap::new();
    for spanned in &node.trace.processes {
        let process = &spanned.value;
        let offender = match &process.owner {
            ProcessOwner::Pod { uid, .. } => Offender::Pod { uid },
            ProcessOwner::Host => Offender::Host { program: program_name(process) },
            ProcessOwner::Unknown => continue,
        };
        for span in unallocated_spans(node, spanned) {
            by_offender.entry(offender).or_default().push((span, process));
        }
    }
    let mut detections = Vec::new();
    for (offender, uses) in by_offender {
        for span in Span::union(uses.iter().map(|&(span, _)| span)) {
            let processes: Vec<&GpuProcess> = uses
                .iter()
                .filter(|(part, _)| part.overlap(span).is_some())
                .map(|&(_, process)| process)
                .collect();
            detections.extend(detection(node, offender, &processes, span));
        }
    }
    detections
}

fn detection(
    node: &NodeContext,
    offender: Offender,
    processes: &[&GpuProcess],
    span: Span,
) -> Option<Detection> {
    let first = processes.first()?;
    let devices: BTreeSet<&DeviceId> = processes.iter().map(|process| &process.device).collect();
    let gpus = node.total_gpus(devices.iter().copied(), span.start);
    let names: Vec<Text> =
        devices.iter().map(|device| node.describe_device(device, span.start).name).collect();
    let usage = format!(
        "{} (process {}) used {}",
        program_name(first),
        first.pid,
        abbreviated_list(&names, names.len())
    );
    let detection = match offender {
        Offender::Pod { uid } => {
            let pod = node.pod_with_uid(uid)?;
            let fault =
                if pod.requests_gpu() { "was not allocated that" } else { "requested no GPU" };
            let summary = format!("{usage} from {}, which {fault}.", node.path_of(pod));
            node.detection(Rule::UngrantedUse, span, gpus, summary).with_pod(node.describe_pod(pod))
        }
        Offender::Host { program } => {
            let summary = format!("{usage} from outside any pod.");
            node.detection(Rule::HostUse, span, gpus, summary).with_subject(program)
        }
    };
    Some(Detection { device: Some(node.describe_device(&first.device, span.start)), ..detection })
}
