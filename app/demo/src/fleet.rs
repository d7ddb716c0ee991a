//! The demo's made-up teams, workloads, pools, clusters and prices, with waste to find.

use crate::blueprint::DemoRequest::{Claim, Fraction, Gpus, HamiMib, Mig, Other, Part};
use crate::blueprint::RunPattern::{Forgotten, Jobs, Nightly, OfficeHours, Service};
use crate::blueprint::{
    DemoCluster, DemoPool, DemoSharing, DemoWorkload, NodeFault, Scaling, place, workload,
};

const PRETRAIN: DemoWorkload =
    workload("research", "research-training", "llm-pretrain", Jobs { hours: 70, busy_percent: 92 });
const ABLATIONS: DemoWorkload =
    workload("research", "research-training", "ablations", Jobs { hours: 6, busy_percent: 70 });
const RESEARCH_NOTEBOOK: DemoWorkload =
    workload("research", "research-notebooks", "notebook", OfficeHours);
const EVALUATION: DemoWorkload =
    workload("research", "research-training", "evaluation", Jobs { hours: 3, busy_percent: 60 });
const CHAT: DemoWorkload = workload("assistant", "assistant-serving", "chat-70b", Service);
const GUARDRAIL: DemoWorkload = workload("assistant", "assistant-serving", "guardrail", Service);
const AUTOCOMPLETE: DemoWorkload =
    workload("assistant", "assistant-serving", "autocomplete", Service);
const SUMMARISER: DemoWorkload = workload("search", "search", "summariser", Service);
const TRANSLATE: DemoWorkload = workload("speech", "speech", "translate", Service);
const CAPTIONER: DemoWorkload = workload("vision", "vision", "captioner", Service);
const LEGACY: DemoWorkload =
    workload("recommendations", "recommendations", "legacy-recommender", Service);
const FINETUNE: DemoWorkload =
    workload("assistant", "assistant-training", "finetune", Jobs { hours: 14, busy_percent: 72 });
const RANKER: DemoWorkload = workload("search", "search", "ranker", Service);
const EMBEDDER: DemoWorkload = workload("search", "search", "embedder", Service);
const REINDEX: DemoWorkload = workload("search", "search", "reindex", Nightly);
const DETECTOR: DemoWorkload =
    workload("vision", "vision", "detector-train", Jobs { hours: 18, busy_percent: 75 });
const MODERATION: DemoWorkload = workload("vision", "vision", "image-moderation", Service);
const OCR: DemoWorkload = workload("vision", "vision", "ocr", Service);
const ACOUSTIC: DemoWorkload =
    workload("speech", "speech", "acoustic-train", Jobs { hours: 30, busy_percent: 85 });
const TRANSCRIBE: DemoWorkload = workload("speech", "speech", "transcribe", Service);
const RETRAIN: DemoWorkload = workload("recommendations", "recommendations", "retrain", Nightly);
const FEED: DemoWorkload = workload("recommendations", "recommendations", "feed-scorer", Service);
const ANALYST_NOTEBOOK: DemoWorkload =
    workload("recommendations", "analytics", "notebook", OfficeHours);
const DISTIL: DemoWorkload =
    workload("research", "research-training", "distillation", Jobs { hours: 20, busy_percent: 80 });
const TAGGER: DemoWorkload = workload("search", "search", "query-tagger", Service);
const TWO_TOWER: DemoWorkload = workload(
    "recommendations",
    "recommendations",
    "two-tower",
    Jobs { hours: 9, busy_percent: 75 },
);
const TESTS: DemoWorkload =
    workload("platform", "ci", "gpu-tests", Jobs { hours: 1, busy_percent: 35 });
const DEBUG_SHELL: DemoWorkload =
    DemoWorkload { team: None, ..workload("", "sandbox", "debug-shell", Forgotten) };

const AMD_PRODUCT: &str = "amd.com/gpu.product-name";
const AMD_GPU: &str = "amd.com/gpu";
const AMD_PARTITION: &str = "amd.com/cpx_nps4";
const NEURON: &str = "aws.amazon.com/neuron";
const NEURON_CORE: &str = "aws.amazon.com/neuroncore";
const TPU: &str = "google.com/tpu";

const A100_40: &str = "NVIDIA-A100-SXM4-40GB";
const A100_80: &str = "NVIDIA-A100-SXM4-80GB";
const H100: &str = "NVIDIA-H100-80GB-HBM3";

pub const P4D: DemoPool = DemoPool {
    name: "a100-batch",
    instance_type: "p4d.24xlarge",
    product: A100_40,
    gpus: 8,
    cpus: 96,
    gib: 1152,
    nodes: 1,
    sharing: DemoSharing::Whole,
    scaling: Scaling::Fixed,
    fault: None,
    placements: &[],
};
const P4DE: DemoPool = DemoPool { instance_type: "p4de.24xlarge", product: A100_80, ..P4D };
const P5: DemoPool =
    DemoPool { instance_type: "p5.48xlarge", product: H100, cpus: 192, gib: 2048, ..P4D };
const MI300X: DemoPool =
    DemoPool { instance_type: "mi300x-server", product: "AMD_Instinct_MI300X_OAM", ..P4D };
pub const G6: DemoPool = DemoPool {
    instance_type: "g6.12xlarge",
    product: "NVIDIA-L4",
    gpus: 4,
    cpus: 48,
    gib: 192,
    ..P4D
};

const AWS: &[DemoPool] = &[
    DemoPool {
        name: "h100-training",
        nodes: 5,
        placements: &[
            place(0..1, 1, Gpus(8), &PRETRAIN),
            place(1..2, 4, Gpus(2), &ABLATIONS),
            place(2..3, 2, Gpus(4), &FINETUNE),
            place(3..4, 1, Gpus(4), &FINETUNE),
            place(3..4, 1, Gpus(4), &DEBUG_SHELL).between(24, -1),
            place(3..4, 2, Gpus(2), &ABLATIONS).between(100, 24),
            // The project ended, and its node stayed.
            place(4..5, 1, Gpus(8), &ACOUSTIC).between(100, 13),
        ],
        ..P5
    },
    DemoPool {
        name: "h100-serving",
        nodes: 1,
        placements: &[place(0..1, 2, Gpus(4), &CHAT)],
        ..P5
    },
    DemoPool {
        name: "h100-launch",
        scaling: Scaling::AddedDaysAgo(19),
        placements: &[place(0..1, 3, Gpus(2), &CHAT)],
        ..P5
    },
    DemoPool {
        nodes: 3,
        fault: Some((6, NodeFault::Cordoned)),
        placements: &[
            place(0..1, 2, Gpus(4), &DETECTOR),
            place(1..2, 1, Gpus(8), &RETRAIN),
            place(2..3, 2, Gpus(4), &ACOUSTIC),
        ],
        ..P4D
    },
    // With more 3g instances on a GPU, two nodes would do.
    DemoPool {
        name: "mig-serving",
        nodes: 3,
        sharing: DemoSharing::MigMixed(&[("3g.40gb", 1, 1), ("2g.20gb", 1, 1), ("1g.10gb", 2, 1)]),
        placements: &[
            place(0..3, 6, Mig("3g.40gb"), &RANKER),
            place(0..3, 3, Mig("2g.20gb"), &FEED),
            place(0..1, 2, Mig("2g.20gb"), &TRANSLATE).between(4, -1),
            place(0..3, 5, Mig("1g.10gb"), &EMBEDDER),
            place(0..3, 2, Mig("1g.10gb"), &GUARDRAIL),
        ],
        ..P4DE
    },
    // Two of each GPU's seven slices are in no MIG instance.
    DemoPool {
        name: "mig-speech",
        sharing: DemoSharing::MigMixed(&[("2g.20gb", 2, 1), ("1g.10gb", 1, 2)]),
        placements: &[
            place(0..1, 13, Mig("2g.20gb"), &TRANSCRIBE),
            place(0..1, 10, Mig("1g.10gb"), &EVALUATION),
        ],
        ..P4DE
    },
    DemoPool {
        name: "mig-notebooks",
        sharing: DemoSharing::MigSingle("1g.5gb"),
        placements: &[
            place(0..1, 30, Part, &RESEARCH_NOTEBOOK),
            place(0..1, 18, Part, &ANALYST_NOTEBOOK),
        ],
        ..P4D
    },
    DemoPool {
        name: "t4-shared",
        instance_type: "g4dn.12xlarge",
        product: "Tesla-T4",
        nodes: 2,
        sharing: DemoSharing::Replicas("time-slicing", 4),
        placements: &[place(0..2, 6, Part, &TESTS), place(0..2, 7, Part, &OCR)],
        ..G6
    },
    DemoPool {
        name: "l40s-mps",
        instance_type: "g6e.12xlarge",
        product: "NVIDIA-L40S",
        gib: 384,
        nodes: 2,
        sharing: DemoSharing::Replicas("mps", 2),
        placements: &[place(0..2, 7, Part, &MODERATION)],
        ..G6
    },
    DemoPool {
        name: "l4-spot",
        nodes: 5,
        scaling: Scaling::WithTraffic,
        placements: &[place(0..5, 3, Gpus(1), &RANKER), place(0..3, 1, Gpus(1), &FEED)],
        ..G6
    },
    // One model on two kinds of node, as busy on both.
    DemoPool {
        name: "h100-llm",
        placements: &[place(0..1, 3, Gpus(1), &SUMMARISER), place(0..1, 4, Gpus(1), &AUTOCOMPLETE)],
        ..P5
    },
    DemoPool {
        name: "l40s-llm",
        instance_type: "g6e.12xlarge",
        product: "NVIDIA-L40S",
        gib: 384,
        placements: &[place(0..1, 4, Gpus(1), &SUMMARISER)],
        ..G6
    },
    // Translation moved from whole GPUs to slices, and became cheaper and slower.
    DemoPool {
        name: "a100-serving",
        placements: &[
            place(0..1, 2, Gpus(1), &TRANSLATE).between(100, 4),
            place(0..1, 3, Gpus(1), &CAPTIONER),
            place(0..1, 3, Gpus(1), &LEGACY),
        ],
        ..P4DE
    },
    DemoPool {
        name: "trainium",
        instance_type: "trn1.32xlarge",
        product: "trainium",
        gpus: 16,
        cpus: 128,
        gib: 512,
        sharing: DemoSharing::Other(
            "karpenter.k8s.aws/instance-accelerator-name",
            &[(NEURON, 1), (NEURON_CORE, 2)],
        ),
        placements: &[
            place(0..1, 1, Other(NEURON, 12), &DISTIL),
            place(0..1, 3, Other(NEURON_CORE, 2), &TAGGER),
        ],
        ..P4D
    },
];

const GKE: &[DemoPool] = &[
    DemoPool {
        name: "a100-partitions",
        instance_type: "a2-highgpu-2g",
        product: "nvidia-tesla-a100",
        gpus: 2,
        cpus: 24,
        gib: 170,
        nodes: 3,
        sharing: DemoSharing::GkePartitions("2g.10gb"),
        placements: &[place(0..3, 4, Part, &EMBEDDER), place(0..2, 2, Part, &REINDEX)],
        ..P4D
    },
    DemoPool {
        name: "h100-dra",
        instance_type: "a3-highgpu-8g",
        sharing: DemoSharing::Dra,
        placements: &[place(0..1, 4, Claim, &FEED), place(0..1, 4, Claim, &EVALUATION)],
        ..P5
    },
    DemoPool {
        name: "tpu-v5e",
        instance_type: "ct5lp-hightpu-4t",
        product: "tpu-v5-lite-podslice",
        gpus: 4,
        cpus: 112,
        gib: 192,
        nodes: 2,
        sharing: DemoSharing::Other("cloud.google.com/gke-tpu-accelerator", &[(TPU, 1)]),
        placements: &[place(0..2, 1, Other(TPU, 4), &TWO_TOWER)],
        ..P4D
    },
];

const ON_PREMISES: &[DemoPool] = &[
    DemoPool {
        name: "rack-hami",
        instance_type: "dgx-a100",
        nodes: 2,
        sharing: DemoSharing::Hami,
        placements: &[
            place(0..2, 8, HamiMib(40960), &DETECTOR),
            place(0..2, 8, HamiMib(20480), &TRANSCRIBE),
            place(0..2, 6, HamiMib(20480), &RESEARCH_NOTEBOOK),
        ],
        ..P4DE
    },
    DemoPool {
        name: "rack-kai",
        instance_type: "l40s-server",
        product: "NVIDIA-L40S",
        fault: Some((11, NodeFault::UnhealthyGpu)),
        placements: &[
            place(0..1, 8, Fraction("0.5"), &REINDEX),
            place(0..1, 10, Fraction("0.25"), &OCR),
        ],
        ..P4D
    },
    DemoPool {
        name: "lab",
        instance_type: "h200-loaner",
        product: "NVIDIA-H200",
        gpus: 2,
        scaling: Scaling::AddedDaysAgo(8),
        placements: &[place(0..1, 2, Gpus(1), &EVALUATION)],
        ..P4D
    },
    DemoPool {
        name: "rack-amd",
        sharing: DemoSharing::Other(AMD_PRODUCT, &[(AMD_GPU, 1)]),
        placements: &[place(0..1, 2, Other(AMD_GPU, 4), &DISTIL)],
        ..MI300X
    },
    DemoPool {
        name: "rack-amd-cpx",
        gpus: 2,
        sharing: DemoSharing::Other(AMD_PRODUCT, &[(AMD_PARTITION, 8)]),
        placements: &[place(0..1, 11, Other(AMD_PARTITION, 1), &TAGGER)],
        ..MI300X
    },
];

pub const CLUSTERS: &[DemoCluster] = &[
    DemoCluster {
        name: "demo-aws",
        region: "us-east-1",
        pool_label: "karpenter.sh/nodepool",
        outage_days_ago: None,
        pools: AWS,
    },
    DemoCluster {
        name: "demo-gke",
        region: "us-central1",
        pool_label: "cloud.google.com/gke-nodepool",
        outage_days_ago: None,
        pools: GKE,
    },
    DemoCluster {
        name: "demo-onprem",
        region: "datacentre-1",
        pool_label: "kops.k8s.io/instancegroup",
        outage_days_ago: Some(75),
        pools: ON_PREMISES,
    },
];

/// The rest take list prices, except for the loaner, which shows what having no price looks like.
pub const PRICES: &str = "\
instance_type,node_monthly,gpu_hourly,discount_percent
dgx-a100,7300,,
l40s-server,,0.65,
mi300x-server,,1.40,
p5.48xlarge,,,25
";
