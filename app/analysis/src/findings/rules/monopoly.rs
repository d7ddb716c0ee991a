//! The rule `monopoly`: one pod takes most of a GPU that other pods pay for too.

use std::collections::BTreeSet;

use slicebook_model::text::{Text, counted};
use slicebook_model::time::{MINUTE, Seconds, Span};
use slicebook_model::usage::trace::{DOMINANT_FROM_PERMILLE, spans_where};
use slicebook_model::usage::{ContainerAllocation, DeviceId, GpuMetric, SourceCoverage};

use crate::findings::node_context::{NodeContext, NodePod, intersection};
use crate::tracker::{Detection, Rule};

/// Activity is sampled, so a pod that dips for less than this still dominates the GPU.
const PAUSE_MAX: Seconds = MINUTE;

pub fn monopolies(node: &NodeContext) -> Vec<Detection> {
    let dominant_pods: BTreeSet<(&DeviceId, &Text)> = node
        .trace
        .dominant_pods
        .iter()
        .map(|dominant| (&dominant.value.device, &dominant.value.uid))
        .collect();
    let mut detections = Vec::new();
    for (device, uid) in dominant_pods {
        let Some(pod) = node.pod_with_uid(uid) else { continue };
        let dominance = Dominance { node, device, uid, pod };
        for span in dominance.contested_spans() {
            detections.extend(dominance.detection(span));
        }
    }
    detections
}

/// A pod that took most of a device at some time.
struct Dominance<'a> {
    node: &'a NodeContext<'a>,
    device: &'a DeviceId,
    uid: &'a Text,
    pod: &'a NodePod<'a>,
}

impl Dominance<'_> {
    /// When it dominated by this metric, or without one by any.
    fn spans(&self, metric: Option<GpuMetric>) -> Vec<Span> {
        spans_where(&self.node.trace.dominant_pods, |dominant| {
            dominant.device == *self.device
                && dominant.uid == *self.uid
                && metric.is_none_or(|metric| metric == dominant.gauge)
        })
    }

    fn is_of_another_pod(&self, allocation: &ContainerAllocation) -> bool {
        allocation.device.as_ref() == Some(self.device)
            && !self.node.has_name(self.pod, &allocation.namespace, &allocation.pod)
    }

    /// When it dominated while the device was known to be allocated to other pods too.
    fn contested_spans(&self) -> Vec<Span> {
        let dominated = bridge_pauses(self.spans(None));
        let shared =
            spans_where(&self.node.trace.allocations, |other| self.is_of_another_pod(other));
        let covered = self.node.covered_spans(&[SourceCoverage::Allocations]);
        intersection(&intersection(&dominated, &shared), &covered)
    }

    /// `None` if the pod requested as much as it took.
    fn detection(&self, span: Span) -> Option<Detection> {
        let Dominance { node, pod, .. } = *self;
        let device_share = node.device_share(self.device, span.start);
        let taken = device_share.scale(DOMINANT_FROM_PERMILLE.into(), 1000);
        if pod.share >= taken {
            return None;
        }
        let other_pods: BTreeSet<&Text> = node
            .trace
            .allocations
            .iter()
            .filter(|other| {
                other.span.overlap(span).is_some() && self.is_of_another_pod(&other.value)
            })
            .map(|other| &other.value.pod)
            .collect();
        let took_compute = !span.within(&self.spans(Some(GpuMetric::Sm))).is_empty();
        let resource = if took_compute { "compute" } else { "memory" };
        let device = node.describe_device(self.device, span.start);
        let summary = format!(
            "{} pays for {} of a GPU, and took at least {}% of the {resource} of {} beside {}.",
            node.path_of(pod),
            pod.share,
            DOMINANT_FROM_PERMILLE / 10,
            device.name,
            counted(other_pods.len(), "other pod")
        );
        let detection = node
            .detection(Rule::Monopoly, span, (taken - pod.share).to_f64(), summary)
            .with_pod(node.describe_pod(pod))
            .with_subject(device.name.clone());
        Some(Detection { device: Some(device), ..detection })
    }
}

/// Joins spans that are at most [`PAUSE_MAX`] apart.
fn bridge_pauses(spans: Vec<Span>) -> Vec<Span> {
    let lengthened = spans.into_iter().map(|span| Span::new(span.start, span.end + PAUSE_MAX));
    let joined = Span::union(lengthened);
    joined.into_iter().map(|span| Span::new(span.start, span.end - PAUSE_MAX)).collect()
}
