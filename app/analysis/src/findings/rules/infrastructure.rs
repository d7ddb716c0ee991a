//! What belongs on a GPU node without a grant. Anyone can name a pod or a program, so a name alone never counts.

use crate::findings::node_context::{NodeContext, NodePod};
use slicebook_model::cluster::RESERVATION_NAMESPACES;

/// Where the vendors' operators, drivers and schedulers install by default.
const NAMESPACES: [&str; 19] = [
    "gpu-operator",
    "gpu-operator-resources",
    "nvidia-gpu-operator",
    "nvidia-device-plugin",
    "nvidia-dra-driver",
    "nvidia-dra-driver-gpu",
    "dra-driver-nvidia-gpu",
    "nvidia",
    "nvidia-network-operator",
    "hami-system",
    "runai",
    "volcano-system",
    "koordinator-system",
    "kube-amd-gpu",
    "openshift-amd-gpu",
    "neuron-monitor",
    "inteldeviceplugins-system",
    "habana-ai-operator",
    "mindx-dl",
];
const DAEMON_SETS: [&str; 13] = [
    "nvidia",
    "dcgm",
    "gpu-feature-discovery",
    "gpu-operator",
    "hami-",
    "slicebook",
    "amdgpu",
    "neuron-",
    "tpu-device-plugin",
    "intel-gpu",
    "habana",
    "ascend-",
    "virt-handler",
];
/// As `/proc/PID/comm` has them, cut to 15 characters.
const PROGRAMS: [&str; 9] = [
    "nvidia-cuda-mps",
    "nvidia-persiste",
    "nvidia-gridd",
    "nvidia-imex",
    "nvidia-powerd",
    "nvidia-smi",
    "nv-hostengine",
    "nv-fabricmanage",
    "dcgm-exporter",
];

pub fn serves_gpus(host: &NodeContext, resident: &NodePod) -> bool {
    let namespace = host.text(resident.pod.namespace);
    let workload = host.text(resident.pod.workload);
    NAMESPACES.contains(&namespace)
        || RESERVATION_NAMESPACES.contains(&namespace)
        || (resident.demand.is_on_every_node
            && DAEMON_SETS.iter().any(|part| workload.contains(part)))
}

/// Such as kube-proxy, which is privileged on every node.
pub fn is_of_kubernetes(host: &NodeContext, resident: &NodePod) -> bool {
    resident.demand.is_on_every_node && host.text(resident.pod.namespace) == "kube-system"
}

/// Only for a process of the host's, where naming a program takes a login.
pub fn is_nvidia_daemon(name: Option<&str>) -> bool {
    name.is_some_and(|name| PROGRAMS.iter().any(|program| name.starts_with(program)))
}
