//! The rules for what cannot be observed, priced or charged to anyone: `unattributed`,
//! `silent_watch`, `no_collector`, `unpriced` and `unowned`.

use slicebook_accounting::report::owners;
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Span, Timestamp, format_duration};
use slicebook_model::usage::trace::spans_where;
use slicebook_model::usage::{GpuProcess, ProcessOwner, SourceCoverage};

use super::infrastructure::is_static_pod_hash;
use crate::findings::node_context::{NodeContext, difference, intersection};
use crate::findings::rule_context::RuleContext;
use crate::tracker::{Detection, Rule};

/// The latest time in which a node's usage could not be attributed for one reason.
pub struct AttributionGap {
    pub reason: &'static str,
    pub span: Span,
}

fn has_unknown_pod(process: &GpuProcess) -> bool {
    match &process.owner {
        ProcessOwner::Pod { uid, .. } => is_static_pod_hash(uid),
        ProcessOwner::Unknown => true,
        ProcessOwner::Host => false,
    }
}

pub fn attribution_gaps(node: &NodeContext) -> Vec<AttributionGap> {
    let collected = &node.collected_spans;
    let unknown_pods = spans_where(&node.trace.processes, has_unknown_pod);
    let unknown_devices =
        spans_where(&node.trace.allocations, |allocation| allocation.device.is_none());
    let reasons = [
        (
            "Its collector cannot read the driver's devices.",
            difference(collected, &node.source_spans(SourceCoverage::Gpus)),
        ),
        (
            "Its collector cannot ask the kubelet which device is allocated to which pod.",
            difference(collected, &node.source_spans(SourceCoverage::Allocations)),
        ),
        (
            "Its collector cannot see every process on its GPUs.",
            difference(collected, &node.source_spans(SourceCoverage::Processes)),
        ),
        ("Some processes cannot be traced to a pod.", intersection(&unknown_pods, collected)),
        (
            "The kubelet's names for some devices match none that the driver shows.",
            intersection(&unknown_devices, collected),
        ),
    ];
    reasons
        .into_iter()
        .filter_map(|(reason, spans)| Some(AttributionGap { reason, span: *spans.last()? }))
        .collect()
}

pub fn unattributed_use(node: &NodeContext) -> Option<Detection> {
    let gaps = attribution_gaps(node);
    let latest = gaps.iter().max_by_key(|gap| (gap.span.end, gap.span.seconds()))?;
    Some(node.detection(Rule::Unattributed, latest.span, node.gpu_count(), latest.reason.into()))
}

/// Merges the detections of nodes into one for each cluster.
fn merge_by_cluster(
    detections: Vec<Detection>,
    summarize: impl Fn(&Detection, usize) -> String,
) -> Vec<Detection> {
    let mut merged = Detection::merge_by_subject(detections, summarize);
    for detection in &mut merged {
        detection.node = None;
    }
    merged
}

/// The latest unbroken span in which a cluster's collector watched it.
fn last_watch(context: &RuleContext, cluster: &Text) -> Option<Span> {
    context.cost_model.watched().get(cluster)?.last().copied()
}

pub fn silent_clusters(context: &RuleContext) -> Vec<Detection> {
    let rule = Rule::SilentWatch;
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        let was_watched =
            last_watch(context, node.cluster()).is_some_and(|watch| watch.end >= node.window.end);
        let silence = Span::new(node.window.end, context.now);
        if was_watched && silence.seconds() >= rule.spec().open_after {
            detections.push(node.detection(rule, silence, node.gpu_count(), String::new()));
        }
    }
    merge_by_cluster(detections, |example, nodes| {
        let silence = format_duration(example.span.seconds());
        format!("Nothing has been heard of its {} for {silence}.", counted(nodes, "GPU node"))
    })
}

/// Files and Prometheus promise no collector, so a node can lack one only in a cluster that is
/// watched or has other node collectors.
pub fn missing_collectors(context: &RuleContext) -> Vec<Detection> {
    let mut detections = Vec::new();
    for nodes in context.nodes.chunk_by(|a, b| a.cluster() == b.cluster()) {
        let cluster = nodes[0].cluster();
        let watched_since = last_watch(context, cluster).map(|watch| watch.start);
        let has_node_collectors = nodes.iter().any(|node| node.trace.end().is_some())
            || context
                .cost_model
                .collectors()
                .iter()
                .any(|collector| collector.cluster == *cluster && !collector.node.is_empty());
        if !has_node_collectors && watched_since.is_none() {
            continue;
        }
        // The node collector reads only NVIDIA's GPUs.
        let missing: Vec<Detection> = nodes
            .iter()
            .filter(|node| node.is_live() && node.current.supply.selection.is_nvidia())
            .filter_map(|node| missing_collector(node, watched_since))
            .collect();
        if has_node_collectors {
            detections.extend(missing);
        } else {
            detections.extend(merge_by_cluster(missing, |_, nodes| {
                format!("No collector reports from any of its {}.", counted(nodes, "GPU node"))
            }));
        }
    }
    detections
}

fn last_report(node: &NodeContext) -> Option<Timestamp> {
    if let Some(end) = node.trace.end() {
        return Some(end);
    }
    let collector =
        node.cost_model.collectors().iter().find(|collector| {
            collector.cluster == *node.cluster() && collector.node == *node.name()
        })?;
    collector.covered.iter().map(|span| span.end).max()
}

fn missing_collector(node: &NodeContext, watched_since: Option<Timestamp>) -> Option<Detection> {
    let last_report = last_report(node);
    let since = last_report.max(watched_since).max(node.current.node.meta.created);
    let silence = Span::new(since.unwrap_or(node.current.span.start), node.window.end);
    if silence.seconds() < Rule::NoCollector.spec().open_after / 2 {
        return None;
    }
    let summary = if last_report.is_some() {
        format!("Its collector has been silent for {}.", format_duration(silence.seconds()))
    } else {
        "No collector reports from it.".into()
    };
    Some(node.detection(Rule::NoCollector, silence, node.gpu_count(), summary))
}

/// The observed time up to now in which a node has had no price, if it has none.
fn unpriced_span(node: &NodeContext) -> Option<Span> {
    let end = node.window.end;
    if node.cost_model.is_snapshot() {
        let is_unpriced = node.curves.last()?.step_at(end).quote.is_err();
        return is_unpriced.then_some(Span::new(end, end));
    }
    let newest_first = node.curves.iter().flat_map(|curve| curve.steps_in(Span::new(0, end))).rev();
    let unpriced_steps = newest_first.take_while(|(_, step)| step.quote.is_err());
    let unpriced = Span::union(unpriced_steps.map(|(span, _)| span));
    let observed_since = node.cost_model.coverage()[node.cluster()].first()?.start;
    unpriced.last()?.overlap(Span::new(observed_since, end))
}

pub fn unpriced_nodes(context: &RuleContext) -> Vec<Detection> {
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        let Some(span) = unpriced_span(node) else { continue };
        let detection = node.detection(Rule::Unpriced, span, node.gpu_count(), String::new());
        detections.push(detection.with_subject(node.current.machine.type_name()));
    }
    Detection::merge_by_subject(detections, |example, nodes| {
        let node_type = &example.subject;
        format!("There is no price for {node_type}, so costs leave out {}.", counted(nodes, "node"))
    })
}

pub fn unowned_pods(context: &RuleContext) -> Vec<Detection> {
    let owners = owners(context.cost_model);
    // Where nothing at all has an owner, reports go by namespace, and nothing is missing.
    if owners.names.is_empty() {
        return Vec::new();
    }
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        for pod in node.current_gpu_pods() {
            if owners.owner_of(pod.pod_version).is_none() {
                let detection = node.pod_detection(Rule::Unowned, pod.span, pod, String::new());
                detections.push(detection.with_subject(node.text(pod.pod.namespace)));
            }
        }
    }
    Detection::merge_by_subject(detections, |example, pods| {
        format!("No team is charged for {} in {}.", counted(pods, "GPU pod"), example.subject)
    })
}
