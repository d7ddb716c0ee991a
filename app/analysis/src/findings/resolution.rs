//! How long a finding's condition has been watched for.
//!
//! Missing data resolves nothing. A finding resolves only once the evidence that its rule needs has
//! been present for long enough without a new detection.

use slicebook_model::time::Span;
use slicebook_model::usage::{GpuMetric, SourceCoverage};

use super::node_context::{NodeContext, intersection, is_settled};
use super::rule_context::RuleContext;
use crate::tracker::{BudgetStatus, Detection, RequiredEvidence};

/// The latest unbroken span in which the rule had its evidence, and so would have detected the
/// condition again if it still held.
pub(super) fn last_observed_span(
    context: &RuleContext,
    detection: &Detection,
    budgets: &[BudgetStatus],
) -> Option<Span> {
    let until_now = Span::new(0, context.now);
    let evidence = detection.rule.spec().evidence;
    if evidence == RequiredEvidence::Budget {
        return budget_span(context, detection, budgets);
    }
    if evidence == RequiredEvidence::Clock {
        return Some(until_now);
    }
    let Some(cluster) = &detection.cluster else { return Some(until_now) };
    let coverage = context.cost_model.coverage().get(cluster);
    let Some(&cluster_span) = coverage.and_then(|spans| spans.last()) else {
        return Some(until_now);
    };
    let node = detection.node.as_ref().and_then(|name| context.node(cluster, name));
    match node {
        Some(node) if node.current.span.end >= cluster_span.end => {
            evidence_spans(context, node, detection).last()?.overlap(cluster_span)
        }
        // The node is gone, and the cluster's objects are enough to show that.
        _ => Some(cluster_span),
    }
}

fn budget_span(
    context: &RuleContext,
    detection: &Detection,
    budgets: &[BudgetStatus],
) -> Option<Span> {
    let is_unknown = budgets
        .iter()
        .any(|status| status.budget.name == detection.subject && status.forecast.is_none());
    if is_unknown {
        return None;
    }
    Some(Span::new(0, context.cost_model.observed_span()?.end.min(context.now)))
}

fn evidence_spans(context: &RuleContext, node: &NodeContext, detection: &Detection) -> Vec<Span> {
    match detection.rule.spec().evidence {
        RequiredEvidence::Cluster | RequiredEvidence::Clock | RequiredEvidence::Budget => {
            node.observed_spans()
        }
        RequiredEvidence::Activity | RequiredEvidence::Traffic if pod_is_gone(node, detection) => {
            node.observed_spans()
        }
        RequiredEvidence::Registration => settled_spans(node),
        RequiredEvidence::Inventory => {
            intersection(&node.covered_spans(&[SourceCoverage::Gpus]), &settled_spans(node))
        }
        RequiredEvidence::Sources(sources) => node.covered_spans(sources),
        RequiredEvidence::Collector => node.collected_spans.clone(),
        RequiredEvidence::Activity => utilization_spans(context, node, detection),
        RequiredEvidence::Traffic => traffic_spans(context, node, detection),
    }
}

fn pod_is_gone(node: &NodeContext, detection: &Detection) -> bool {
    let Some(detected) = &detection.pod else { return false };
    !node.current_pods().any(|pod| node.has_name(pod, &detected.namespace, &detected.name))
}

fn settled_spans(node: &NodeContext) -> Vec<Span> {
    let settled = node.periods_since(node.window.start).filter(|period| is_settled(period));
    Span::union(settled.map(|period| period.span))
}

/// When GPU utilization was measured on the detection's device, or on any if it names none.
fn utilization_spans(
    context: &RuleContext,
    node: &NodeContext,
    detection: &Detection,
) -> Vec<Span> {
    let mut spans = Vec::new();
    for track in context.device_tracks(node.cluster(), node.name(), node.window) {
        let is_relevant = detection.device.as_ref().is_none_or(|device| {
            device.id.card == track.subject.gpu_uuid && device.id.instance == track.subject.instance
        });
        if !is_relevant {
            continue;
        }
        for (bucket, span) in track.during(node.window) {
            if bucket.figures.gauge(GpuMetric::Utilization).seconds > 0.0 {
                spans.push(span);
            }
        }
    }
    Span::union(spans)
}

/// When the detection's pod was scraped.
fn traffic_spans(context: &RuleContext, node: &NodeContext, detection: &Detection) -> Vec<Span> {
    let Some(pod) = &detection.pod else { return Vec::new() };
    let tracks = context
        .server_tracks(node.cluster(), node.window)
        .filter(|track| track.subject.pod == pod.name);
    Span::union(tracks.flat_map(|track| track.during(node.window)).map(|(_, span)| span))
}
