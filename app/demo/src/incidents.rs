//! A small cluster in which everything has lately gone wrong, so that the demo has a finding of each kind.

use xxhash_rust::xxh3::xxh3_64;

use super::devices::gpu_uuid;
use super::fleet::{DemoCluster, DemoPool, DemoSharing, G6, P4D};
use super::{hardware, labels, uid};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::settings::{Budget, IdleTreatment, Settings};
use slicebook_analysis::findings::budget_statuses;
use slicebook_model::accelerator::nvidia::GPU;
use slicebook_model::cluster::{
    Batch, BatchSource, ClusterObject, HostAccess, Node, NodeSelectorRequirement, NodeSelectorTerm,
    ObjectMeta, Observation, OwnerReference, PhysicalGpu, Pod, PodTermination, ResourceRequests,
    SchedulingConstraints, StallReason,
};
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp};
use slicebook_model::usage::trace::{DominantPod, Trace, spans_where};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, GpuProcess, ProcessOwner, Spanned,
};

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
const AGE: Timestamp = 12 * DAY;

/// Each with its team, namespace, workload, node, GPUs and age.
const PODS: [(&str, &str, &str, &str, u64, Timestamp); 12] = [
    ("vision", "vision", "camera-feed", "edge-01", 1, AGE),
    ("assistant", "assistant-serving", "kiosk-chat", "edge-01", 1, AGE),
    ("platform", "ci", "build-cache", "edge-01", 0, 3 * DAY),
    ("vision", "vision", "shelf-scanner", "edge-02", 1, AGE),
    ("speech", "speech", "wake-word", "edge-02", 1, 7 * HOUR),
    ("research", "research-notebooks", "sweep", "edge-03", 1, 4 * HOUR),
    ("speech", "speech", "dictation", "edge-03", 1, 4 * HOUR - MINUTE),
    ("recommendations", "analytics", "forecast", "edge-04", 1, 9 * HOUR),
    ("search", "search", "crawl", "edge-04", 1, 7 * HOUR),
    ("platform", "media", "thumbnailer", "edge-05", 3, AGE),
    ("vision", "vision", "label-batch", "", 1, 2 * HOUR),
    ("research", "research-training", "distil", "", 4, 5 * HOUR),
];

fn meta(name: &str, created: Timestamp) -> ObjectMeta {
    ObjectMeta {
        name: name.into(),
        uid: uid(xxh3_64(name.as_bytes())),
        created: Some(created),
        ..ObjectMeta::default()
    }
}

fn pod(
    (team, namespace, workload, node, gpus, age): (&str, &str, &str, &str, u64, Timestamp),
    run: u32,
    now: Timestamp,
) -> Pod {
    let unshared = NodeSelectorRequirement {
        key: "nvidia.com/gpu.replicas".into(),
        operator: "DoesNotExist".into(),
        values: vec![],
    };
    let asked =
        [(GPU.into(), gpus * 1000), ("cpu".into(), 2000), ("memory".into(), (8 << 30) * 1000)];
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
            containers: vec![asked.into()],
            ..ResourceRequests::default()
        },
        host_access: HostAccess { privileged: workload == "build-cache", ..HostAccess::default() },
        stall: (workload == "forecast").then_some(StallReason::Starting),
        constraints: node.is_empty().then(|| {
            Box::new(SchedulingConstraints {
                terms: vec![NodeSelectorTerm { labels: vec![unshared], name: vec![] }],
                ..SchedulingConstraints::default()
            })
        }),
        ..Pod::default()
    }
}

fn offering(mut node: Node, capacity: u64, allocatable: u64) -> Node {
    node.capacity.insert(GPU.into(), capacity * 1000);
    node.allocatable.insert(GPU.into(), allocatable * 1000);
    node
}

pub fn batch(covered: Span) -> Batch {
    let now = covered.end;
    let node = |name: &str, pool: &DemoPool| hardware::node(&EDGE, pool, meta(name, now - AGE));
    let mut failed = node(UNCOLLECTED, &A100);
    failed.meta.labels.extend(labels([
        ("nvidia.com/mig.config", "all-1g.5gb"),
        ("nvidia.com/mig.config.state", "failed"),
    ]));
    let mut versions = vec![
        (
            5 * HOUR,
            node("edge-03", &DemoPool { sharing: DemoSharing::Replicas("time-slicing", 4), ..L4 }),
        ),
        (26 * HOUR, offering(node("edge-04", &L4), 2, 2)),
        (2 * DAY, offering(failed, 0, 0)),
    ];
    for ago in [50, 32, 14].map(|minutes| minutes * MINUTE) {
        versions.extend([
            (ago, offering(node("edge-05", &L4), 4, 3)),
            (ago - 4 * MINUTE, node("edge-05", &L4)),
        ]);
    }
    let nodes = (1..=5)
        .map(|number| node(&format!("edge-0{number}"), &L4))
        .chain([node(UNCOLLECTED, &A100)]);
    let earlier_crawls = (1..=6).map(|run| {
        let age = Timestamp::from(run) * DAY;
        let finish = PodTermination {
            containers: Some(now - age + (35 + 2 * Timestamp::from(run)) * MINUTE),
            ..PodTermination::default()
        };
        Pod {
            finish: Some(finish),
            ..pod(("search", "search", "crawl", "edge-04", 1, age), run, now)
        }
    });
    let pods = PODS.into_iter().map(|each| pod(each, 0, now)).chain(earlier_crawls);
    Batch {
        objects: nodes
            .map(ClusterObject::Node)
            .chain(pods.map(|pod| {
                if pod.node.is_empty() {
                    ClusterObject::Waiting(pod)
                } else {
                    ClusterObject::Pod(pod)
                }
            }))
            .collect(),
        observations: versions
            .into_iter()
            .map(|(ago, node)| Observation::since(now - ago, ClusterObject::Node(node)))
            .collect(),
        ..Batch::new(EDGE.name, BatchSource::Files, covered)
    }
}

/// A node's sound trace, with what only its hardware shows.
pub fn planted(node: &str, mut trace: Trace, now: Timestamp) -> Trace {
    let gpu = |minor| DeviceId { card: gpu_uuid(node, minor), instance: None };
    let lately = |ago| Span::new(now - ago, now);
    let process = |span, minor, pid, name: &str, owner| Spanned {
        span,
        value: GpuProcess { device: gpu(minor), pid, name: Some(name.into()), owner },
    };
    match node {
        "edge-01" => trace.processes.extend([
            process(
                lately(19 * HOUR),
                3,
                48_211,
                "hashbench",
                ProcessOwner::Pod { uid: meta("build-cache-0", 0).uid, container_id: None },
            ),
            process(lately(2 * HOUR), 2, 7_730, "ollama", ProcessOwner::Host),
        ]),
        "edge-02" => {
            let holders = trace.allocations.iter_mut();
            let processes = trace.processes.iter_mut();
            for holder in holders {
                holder.value.device = Some(gpu(0));
            }
            for process in processes {
                process.value.device = gpu(0);
            }
            trace.processes.push(process(
                Span::new(now - 2 * DAY, now - 2 * DAY + 40 * MINUTE),
                1,
                9_104,
                "gpu_burn",
                ProcessOwner::Host,
            ));
            trace.loaded.push(Spanned { span: lately(11 * HOUR), value: gpu(2) });
            let holder = ContainerAllocation {
                namespace: "speech".into(),
                pod: "diarise-4".into(),
                container: "main".into(),
                device: Some(gpu(3)),
                granted: None,
            };
            trace.allocations.push(Spanned { span: lately(6 * HOUR), value: holder });
        }
        "edge-03" => trace.dominant_pods.push(Spanned {
            span: lately(3 * HOUR),
            value: DominantPod {
                device: gpu(0),
                uid: meta("sweep-0", 0).uid,
                gauge: GpuMetric::Sm,
            },
        }),
        "edge-05" => {
            for card in trace.gpus.iter_mut().filter(|card| card.value.minor == Some(3)) {
                card.span.end = now - HOUR;
            }
            trace.gpus.push(Spanned { span: lately(HOUR), value: PhysicalGpu::unreadable(3) });
        }
        _ => {}
    }
    let stray = |device: &DeviceId| {
        spans_where(&trace.processes, |process| {
            process.device == *device && process.name.as_deref() != Some("python")
        })
    };
    let parts = |idle: &Spanned<DeviceId>| {
        Vec::from_iter(
            idle.span
                .minus(&stray(&idle.value))
                .into_iter()
                .map(|span| Spanned { span, ..idle.clone() }),
        )
    };
    Trace { idle: trace.idle.iter().flat_map(parts).collect(), ..trace }
}

/// One budget is spent, one is heading that way and one is safe, on any day of the month.
pub fn budgeted(cost_model: CostModel, now: Timestamp) -> CostModel {
    let with = |budgets: Vec<Budget>| {
        cost_model
            .with_settings(Settings { budgets: budgets.into(), ..cost_model.settings().clone() })
            .expect("the prices are the same")
    };
    let budget = |(name, owner): (&str, &str)| Budget {
        name: name.into(),
        filter: format!("owner = {owner}"),
        amount: 1.0,
        currency: cost_model.prices().currency().into(),
        idle: IdleTreatment::Apart,
    };
    let drafts = with(
        [("Assistant", "assistant"), ("Research", "research"), ("Search", "search")]
            .map(budget)
            .into(),
    );
    let budgets = budget_statuses(&drafts, now)
        .into_iter()
        .zip([[0.9, 0.0], [0.2, 0.8], [0.0, 1.2]])
        .map(|(outlook, [of_spent, of_forecast])| {
            let amount = outlook.spent.unwrap_or(0.0) * of_spent
                + outlook.forecast.unwrap_or(0.0) * of_forecast;
            Budget { amount: (amount / 10.0).floor().max(1.0) * 10.0, ..outlook.budget }
        });
    with(budgets.collect())
}
