//! Recognizes the pods and programs that belong on a GPU node without an allocation.
//!
//! Anyone can name a pod or a program, so a name alone never counts.

use slicebook_model::cluster::RESERVATION_NAMESPACES;

use crate::findings::node_context::{NodeContext, NodePod};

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
/// Parts of the names of their DaemonSets.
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
/// NVIDIA's daemons as `/proc/PID/comm` names them, cut to 15 characters.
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

/// A static pod's cgroup has a hash of this length in place of the UID that the API knows.
const STATIC_POD_HASH_LENGTH: usize = 32;

/// Whether a pod is part of a GPU operator, driver, scheduler or monitor.
pub fn is_gpu_infrastructure(node: &NodeContext, pod: &NodePod) -> bool {
    let namespace = node.text(pod.pod.namespace);
    let workload = node.text(pod.pod.workload);
    NAMESPACES.contains(&namespace)
        || RESERVATION_NAMESPACES.contains(&namespace)
        || (pod.demand.is_on_every_node && DAEMON_SETS.iter().any(|part| workload.contains(part)))
}

/// Whether a pod is of a system DaemonSet, such as kube-proxy, which is privileged on every node.
pub fn is_system_daemon(node: &NodeContext, pod: &NodePod) -> bool {
    pod.demand.is_on_every_node && node.text(pod.pod.namespace) == "kube-system"
}

/// Use this only for a process on the host, where naming a program takes a login.
pub fn is_nvidia_daemon(name: Option<&str>) -> bool {
    name.is_some_and(|name| PROGRAMS.iter().any(|program| name.starts_with(program)))
}

/// Whether the "UID" from a process's cgroup is a static pod's hash, which matches no known pod.
pub fn is_static_pod_hash(uid: &str) -> bool {
    uid.len() == STATIC_POD_HASH_LENGTH
}
