//! A small cluster where everything has lately gone wrong, so the demo has a finding of each kind.

use slicebook_model::accelerator::nvidia::GPU;
use slicebook_model::cluster::{
    Batch, BatchSource, ClusterObject, HostAccess, Node, NodeSelectorRequirement, NodeSelectorTerm,
    ObjectMeta, Observation, OwnerReference, PhysicalGpu, Pod, PodTermination, ResourceRequests,
    SchedulingConstraints, StallReason,
};
use slicebook_model::time::{DAY, HOUR, MINUTE, Seconds, Span, Timestamp};
use slicebook_model::usage::trace::{DominantPod, Trace, spans_where};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, GpuProcess, ProcessOwner, Spanned,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::blueprint::{DemoCluster, DemoPool, DemoSharing};
use crate::devices::{POD_PROCESS, gpu_uuid};
use crate::fleet::{G6, P4D};
use crate::hardware;
use crate::objects::{labels, resources, uid};

/// The node that has no collector.
pub const UNCOLLECTED: &str = "edge-06";

const EDGE: DemoCluster = DemoCluster {
    name: "demo-edge",
    region: "us-central1",
    pool_label: "cloud.google.com/gke-nodepool",
    outage_days_ago: None,
    pools: &[],
};
const L4: DemoPool = DemoPool { name: "edge", instance_type: "g2-standard-48", ..G6 };
const A100: DemoPool = DemoPool {
    name: "edge-mig",
    instance_type: "a2-highgpu-1g",
    gpus: 1,
    cpus: 12,
    gib: 85,
    ..P4D
};
/// How long the cluster has existed.
const AGE: Seconds = 12 * DAY;

/// One of the cluster's pods.
struct EdgePod {
    team: &'static str,
    namespace: &'static str,
    workload: &'static str,
    /// Empty if it is pending.
    node: &'static str,
    gpus: u64,
    age: Seconds,
}

const fn edge_pod(
    team: &'static str,
    namespace: &'static str,
    workload: &'static str,
    node: &'static str,
    gpus: u64,
    age: Seconds,
) -> EdgePod {
    EdgePod { team, namespace, workload, node, gpus, age }
}

/// A daily job, whose present run has taken far longer than the earlier ones.
const CRAWL: EdgePod = edge_pod("search", "search", "crawl", "edge-04", 1, 7 * HOUR);

const PODS: [EdgePod; 12] = [
    edge_pod("vision", "vision", "camera-feed", "edge-01", 1, AGE),
    edge_pod("assistant", "assistant-serving", "kiosk-chat", "edge-01", 1, AGE),
    edge_pod("platform", "ci", "build-cache", "edge-01", 0, 3 * DAY),
    edge_pod("vision", "vision", "shelf-scanner", "edge-02", 1, AGE),
    edge_pod("speech", "speech", "wake-word", "edge-02", 1, 7 * HOUR),
    edge_pod("research", "research-notebooks", "sweep", "edge-03", 1, 4 * HOUR),
    edge_pod("speech", "speech", "dictation", "edge-03", 1, 4 * HOUR - MINUTE),
    edge_pod("recommendations", "analytics", "forecast", "edge-04", 1, 9 * HOUR),
    CRAWL,
    edge_pod("platform", "media", "thumbnailer", "edge-05", 3, AGE),
    edge_pod("vision", "vision", "label-batch", "", 1, 2 * HOUR),
    edge_pod("research", "research-training", "distil", "", 4, 5 * HOUR),
];

/// Its uid follows from its name, so that traces can refer to it.
fn meta(name: &str, created: Timestamp) -> ObjectMeta {
    ObjectMeta {
        name: name.into(),
        uid: uid(xxh3_64(name.as_bytes())),
        created: Some(created),
        ..ObjectMeta::default()
    }
}

/// `run` numbers the pods of one workload.
fn pod(edge_pod: EdgePod, run: u32, now: Timestamp) -> Pod {
    let EdgePod { team, namespace, workload, node, gpus, age } = edge_pod;
    Pod {
        meta: ObjectMeta {
            namespace: namespace.into(),
            labels: labels([("team", team), ("app", workload)]),
            ..meta(&format!("{workload}-{run}"), now - age)
        },
        node: node.into(),
        controller: Some(OwnerReference {
            kind: if age < DAY { "Job" } else { "StatefulSet" }.into(),
            name: workload.into(),
            ..OwnerReference::default()
        }),
        scheduled: Some(now - age),
        requests: ResourceRequests {
            containers: vec![resources(vec![(GPU.into(), gpus)], 2, 8)],
            ..ResourceRequests::default()
        },
        host_access: HostAccess { privileged: workload == "build-cache", ..HostAccess::default() },
        stall: (workload == "forecast").then_some(StallReason::Starting),
        constraints: node.is_empty().then(|| Box::new(only_unshared_gpus())),
        ..Pod::default()
    }
}

fn only_unshared_gpus() -> SchedulingConstraints {
    let has_no_replicas = NodeSelectorRequirement {
        key: "nvidia.com/gpu.replicas".into(),
        operator: "DoesNotExist".into(),
        values: vec![],
    };
    SchedulingConstraints {
        terms: vec![NodeSelectorTerm { labels: vec![has_no_replicas], name: vec![] }],
        ..SchedulingConstraints::default()
    }
}

fn node(name: &str, pool: &DemoPool, now: Timestamp) -> Node {
    hardware::node(&EDGE, pool, meta(name, now - AGE))
}

fn with_gpus(mut node: Node, capacity: u64, allocatable: u64) -> Node {
    node.capacity.insert(GPU.into(), capacity * 1000);
    node.allocatable.insert(GPU.into(), allocatable * 1000);
    node
}

/// The cluster's objects, up to the end of `covered`.
pub fn batch(covered: Span) -> Batch {
    let now = covered.end;
    let mut objects = Vec::new();
    for number in 1..=5 {
        objects.push(ClusterObject::Node(node(&format!("edge-0{number}"), &L4, now)));
    }
    objects.push(ClusterObject::Node(node(UNCOLLECTED, &A100, now)));
    for edge_pod in PODS {
        let pod = pod(edge_pod, 0, now);
        let is_pending = pod.node.is_empty();
        objects.push(if is_pending {
            ClusterObject::Waiting(pod)
        } else {
            ClusterObject::Pod(pod)
        });
    }
    for run in 1..=6 {
        let days_ago = i64::from(run);
        let age = days_ago * DAY;
        let end = now - age + (35 + 2 * days_ago) * MINUTE;
        let mut earlier_crawl = pod(EdgePod { age, ..CRAWL }, run, now);
        earlier_crawl.finish =
            Some(PodTermination { containers: Some(end), ..PodTermination::default() });
        objects.push(ClusterObject::Pod(earlier_crawl));
    }
    let observations = node_changes(now)
        .into_iter()
        .map(|(ago, node)| Observation::since(now - ago, ClusterObject::Node(node)))
        .collect();
    Batch { objects, observations, ..Batch::new(EDGE.name, BatchSource::Files, covered) }
}

/// Later versions of the nodes, each with how long ago it appeared.
fn node_changes(now: Timestamp) -> Vec<(Seconds, Node)> {
    let time_sliced = DemoPool { sharing: DemoSharing::Replicas("time-slicing", 4), ..L4 };
    let mut failed_mig = node(UNCOLLECTED, &A100, now);
    failed_mig.meta.labels.extend(labels([
        ("nvidia.com/mig.config", "all-1g.5gb"),
        ("nvidia.com/mig.config.state", "failed"),
    ]));
    let mut changes = vec![
        (5 * HOUR, node("edge-03", &time_sliced, now)),
        (26 * HOUR, with_gpus(node("edge-04", &L4, now), 2, 2)),
        (2 * DAY, with_gpus(failed_mig, 0, 0)),
    ];
    // One GPU keeps turning unhealthy, for four minutes each time.
    for ago in [50 * MINUTE, 32 * MINUTE, 14 * MINUTE] {
        changes.push((ago, with_gpus(node("edge-05", &L4, now), 4, 3)));
        changes.push((ago - 4 * MINUTE, node("edge-05", &L4, now)));
    }
    changes
}

/// Adds to a node's healthy trace the incidents that only a collector would see.
pub fn add_incidents(node: &str, trace: &mut Trace, now: Timestamp) {
    match node {
        "edge-01" => add_unallocated_use(node, trace, now),
        "edge-02" => add_confused_allocations(node, trace, now),
        "edge-03" => {
            let uid = meta("sweep-0", 0).uid;
            let value = DominantPod { device: gpu(node, 0), uid, gauge: GpuMetric::Sm };
            trace.dominant_pods.push(Spanned { span: last(3 * HOUR, now), value });
        }
        "edge-05" => {
            for gpu in trace.gpus.iter_mut().filter(|gpu| gpu.value.minor == Some(3)) {
                gpu.span.end = now - HOUR;
            }
            trace.gpus.push(Spanned { span: last(HOUR, now), value: PhysicalGpu::unreadable(3) });
        }
        _ => {}
    }
    // A device is not idle while one of these processes runs on it.
    for idle in std::mem::take(&mut trace.idle) {
        let in_use = spans_where(&trace.processes, |process| {
            process.device == idle.value && process.name.as_deref() != Some(POD_PROCESS)
        });
        for span in idle.span.minus(&in_use) {
            trace.idle.push(Spanned { span, value: idle.value.clone() });
        }
    }
}

/// A privileged pod and a process on the host use GPUs that were not allocated to them.
fn add_unallocated_use(node: &str, trace: &mut Trace, now: Timestamp) {
    let pod = ProcessOwner::Pod { uid: meta("build-cache-0", 0).uid, container_id: None };
    let in_pod = process(gpu(node, 3), 48_211, "hashbench", pod);
    let on_host = process(gpu(node, 2), 7_730, "ollama", ProcessOwner::Host);
    trace.processes.push(Spanned { span: last(19 * HOUR, now), value: in_pod });
    trace.processes.push(Spanned { span: last(2 * HOUR, now), value: on_host });
}

/// Two pods have the same GPU, one GPU was used from the host, one has memory left in use, and one
/// is still allocated to a pod that is gone.
fn add_confused_allocations(node: &str, trace: &mut Trace, now: Timestamp) {
    for allocation in &mut trace.allocations {
        allocation.value.device = Some(gpu(node, 0));
    }
    for process in &mut trace.processes {
        process.value.device = gpu(node, 0);
    }
    trace.processes.push(Spanned {
        span: Span::new(now - 2 * DAY, now - 2 * DAY + 40 * MINUTE),
        value: process(gpu(node, 1), 9_104, "gpu_burn", ProcessOwner::Host),
    });
    trace.loaded.push(Spanned { span: last(11 * HOUR, now), value: gpu(node, 2) });
    let stale = ContainerAllocation {
        namespace: "speech".into(),
        pod: "diarise-4".into(),
        container: "main".into(),
        device: Some(gpu(node, 3)),
        granted: None,
    };
    trace.allocations.push(Spanned { span: last(6 * HOUR, now), value: stale });
}

fn gpu(node: &str, minor: u32) -> DeviceId {
    DeviceId { card: gpu_uuid(node, minor), instance: None }
}

fn process(device: DeviceId, pid: u32, name: &str, owner: ProcessOwner) -> GpuProcess {
    GpuProcess { device, pid, name: Some(name.into()), owner }
}

fn last(seconds: Seconds, now: Timestamp) -> Span {
    Span::new(now - seconds, now)
}
