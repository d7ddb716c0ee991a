//! The rule `wide_reach`: a pod's settings let it access GPUs that are not allocated to it.

use std::collections::BTreeSet;

use slicebook_model::cluster::HostAccess;
use slicebook_model::text::counted;

use super::infrastructure::{is_gpu_infrastructure, is_system_daemon};
use crate::findings::rule_context::RuleContext;
use crate::tracker::{Detection, Rule};

pub fn host_access(context: &RuleContext) -> Vec<Detection> {
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        let mut seen_workloads = BTreeSet::new();
        for pod in node.current_pods() {
            let access = pod.demand.host_access;
            if access == HostAccess::default()
                || is_gpu_infrastructure(node, pod)
                || is_system_daemon(node, pod)
            {
                continue;
            }
            // One pod stands for its workload, so that the node's GPUs count once.
            if !seen_workloads.insert((pod.pod.namespace, pod.pod.workload)) {
                continue;
            }
            let exposed_gpus = (node.current.supply.gpus - pod.share).to_f64();
            let described = node.describe_pod(pod);
            let workload = format!("{}/{}", described.namespace, described.workload);
            // The summary carries only the settings until the detections are merged.
            let detection =
                node.detection(Rule::WideReach, pod.span, exposed_gpus, settings(access));
            detections.push(detection.with_pod(described).with_subject(workload));
        }
    }
    Detection::merge_by_subject(detections, |example, nodes| {
        let nodes = counted(nodes, "GPU node");
        format!("{} runs with {} on {nodes}.", example.subject, example.summary)
    })
}

fn settings(access: HostAccess) -> String {
    let HostAccess { privileged, host_ipc, all_devices } = access;
    let mut settings = Vec::new();
    if privileged {
        settings.push("privileged containers");
    }
    if host_ipc {
        settings.push("hostIPC");
    }
    if all_devices {
        settings.push("NVIDIA_VISIBLE_DEVICES=all");
    }
    settings.join(" and ")
}
