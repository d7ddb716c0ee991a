//! Builds detections about a node, its devices and its pods.

use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::report::owners;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::DeviceId;

use super::node_context::{NodeContext, NodePod};
use crate::tracker::{AffectedGpus, Detection, FindingDevice, FindingPod, Rule};

/// What is wrong with a node during one of its periods.
pub(super) struct NodeFault {
    pub summary: String,
    /// The GPUs at stake.
    pub gpus: Share,
}

impl NodeFault {
    /// A fault that puts all of the node's GPUs at stake.
    pub fn of_whole_node(period: &NodePeriod, summary: String) -> NodeFault {
        NodeFault { summary, gpus: period.supply.gpus }
    }
}

impl NodeContext<'_> {
    pub fn describe_device(&self, id: &DeviceId, time: Timestamp) -> FindingDevice {
        let name = match self.trace.gpu(id, time) {
            Some(gpu) => gpu.display_name(id.instance).into(),
            None => id.card.clone(),
        };
        FindingDevice { id: id.clone(), name }
    }

    pub fn describe_pod(&self, node_pod: &NodePod) -> FindingPod {
        let cost_model = self.cost_model;
        let facts = cost_model.facts();
        let pod = node_pod.pod;
        let version = cost_model.pod_version(node_pod.pod_version);
        let mut labels = match version.namespace_index() {
            Some(index) => facts.namespaces[index as usize].object.labels.clone(),
            None => Default::default(),
        };
        let pod_labels = facts.labels(pod).iter();
        labels.extend(
            pod_labels.map(|&(key, value)| (self.text(key).into(), self.text(value).into())),
        );
        FindingPod {
            namespace: self.text(pod.namespace).into(),
            name: self.text(pod.name).into(),
            uid: facts.uid(pod).into(),
            workload: self.text(pod.workload).into(),
            owner: owners(cost_model).owner_of(node_pod.pod_version).map(|(name, _)| name.into()),
            labels,
            bound: pod.bound(),
            allocated: node_pod.allocation.map(String::from),
        }
    }

    /// A detection on this node, with `gpus` of its physical GPUs at stake.
    pub fn detection(&self, rule: Rule, span: Span, gpus: f64, summary: String) -> Detection {
        Detection {
            cluster: Some(self.cluster().clone()),
            node: Some(self.name().clone()),
            gpus,
            stakes: vec![AffectedGpus { node: self.name().clone(), span, gpus }],
            ..Detection::new(rule, span, summary)
        }
    }

    /// A detection with all of a pod's GPUs at stake.
    pub fn pod_detection(
        &self,
        rule: Rule,
        span: Span,
        pod: &NodePod,
        summary: String,
    ) -> Detection {
        self.detection(rule, span, pod.share.to_f64(), summary).with_pod(self.describe_pod(pod))
    }

    /// A detection with all of a device at stake.
    pub fn device_detection(
        &self,
        rule: Rule,
        span: Span,
        device: FindingDevice,
        summary: String,
    ) -> Detection {
        let gpus = self.device_share(&device.id, span.start).to_f64();
        let detection = self.detection(rule, span, gpus, summary).with_subject(device.name.clone());
        Detection { device: Some(device), ..detection }
    }

    /// A detection if `check` finds a fault in the current period.
    ///
    /// It dates from the first of the consecutive periods that all have a fault.
    pub fn current_fault(
        &self,
        rule: Rule,
        check: impl Fn(&NodePeriod) -> Option<NodeFault>,
    ) -> Option<Detection> {
        let NodeFault { summary, gpus } = check(self.current)?;
        let end = self.window.end;
        if self.cost_model.is_snapshot() {
            // A dump does not say since when, but a node that has just joined is still being set
            // up. If its creation is what dates the dump, its age is not known.
            let is_old_enough =
                self.current.node.meta.created.is_none_or(|created| {
                    end - created >= rule.spec().open_after || created == end
                });
            let detection = self.detection(rule, Span::new(end, end), gpus.to_f64(), summary);
            return Some(detection.with_past_threshold(is_old_enough));
        }
        let mut start = self.current.span.start;
        for period in self.periods.iter().rev().skip(1) {
            if period.span.end != start || !self.is_same_node(period) || check(period).is_none() {
                break;
            }
            start = period.span.start;
        }
        Some(self.detection(rule, Span::new(start, end), gpus.to_f64(), summary))
    }
}
