//! The types in which `fleet` describes the demo's clusters.

use std::ops::Range;

/// A made-up cluster.
pub struct DemoCluster {
    pub name: &'static str,
    pub region: &'static str,
    /// The label by which its nodes name their pool.
    pub pool_label: &'static str,
    /// The start of two days in which it was not observed.
    pub outage_days_ago: Option<i64>,
    pub pools: &'static [DemoPool],
}

/// A pool of identical nodes, and what runs on them.
pub struct DemoPool {
    pub name: &'static str,
    pub instance_type: &'static str,
    pub product: &'static str,
    pub gpus: u64,
    pub cpus: u64,
    pub gib: u64,
    pub nodes: u32,
    pub sharing: DemoSharing,
    pub scaling: Scaling,
    /// How many days ago its last node went wrong, and how.
    pub fault: Option<(i64, NodeFault)>,
    pub placements: &'static [DemoPlacement],
}

/// How a pool's nodes offer their GPUs.
pub enum DemoSharing {
    Whole,
    /// The strategy, time-slicing or MPS, and the replicas of each GPU.
    Replicas(&'static str, u64),
    MigSingle(&'static str),
    /// Each profile with its count on a GPU, and its replicas.
    MigMixed(&'static [(&'static str, u64, u64)]),
    GkePartitions(&'static str),
    Hami,
    Dra,
    /// Another vendor's: the label that names its product, and each resource's units in a device.
    Other(&'static str, &'static [(&'static str, u64)]),
}

/// When a pool's nodes exist.
#[derive(PartialEq)]
pub enum Scaling {
    Fixed,
    AddedDaysAgo(i64),
    /// Spot nodes that come in the morning and go at night.
    WithTraffic,
}

/// What goes wrong with a node.
#[derive(Clone, Copy)]
pub enum NodeFault {
    Cordoned,
    UnhealthyGpu,
}

/// A workload's pods on some of a pool's nodes.
pub struct DemoPlacement {
    pub nodes: Range<u32>,
    /// How many pods run side by side on each node.
    pub copies: usize,
    pub request: DemoRequest,
    pub workload: &'static DemoWorkload,
    pub from_days_ago: i64,
    /// Negative if it is still running.
    pub to_days_ago: i64,
}

/// What each pod requests.
pub enum DemoRequest {
    Gpus(u64),
    /// One of the replicas or partitions that a node calls `gpu`.
    Part,
    Mig(&'static str),
    HamiMib(u64),
    Fraction(&'static str),
    Claim,
    /// So many of another vendor's resource.
    Other(&'static str, u64),
}

/// A made-up workload.
pub struct DemoWorkload {
    pub team: Option<&'static str>,
    pub namespace: &'static str,
    pub name: &'static str,
    pub environment: &'static str,
    pub pattern: RunPattern,
}

/// When a workload's pods run.
#[derive(Clone, Copy)]
pub enum RunPattern {
    Service,
    Jobs { hours: i64, busy_percent: i64 },
    Nightly,
    OfficeHours,
    Forgotten,
}

pub const fn workload(
    team: &'static str,
    namespace: &'static str,
    name: &'static str,
    pattern: RunPattern,
) -> DemoWorkload {
    let is_production = matches!(pattern, RunPattern::Service | RunPattern::Nightly);
    let environment = if is_production { "production" } else { "development" };
    DemoWorkload { team: Some(team), namespace, name, environment, pattern }
}

/// A placement that lasts for the whole history.
pub const fn place(
    nodes: Range<u32>,
    copies: usize,
    request: DemoRequest,
    workload: &'static DemoWorkload,
) -> DemoPlacement {
    DemoPlacement { nodes, copies, request, workload, from_days_ago: 100, to_days_ago: -1 }
}

impl DemoPlacement {
    pub const fn between(self, from_days_ago: i64, to_days_ago: i64) -> DemoPlacement {
        DemoPlacement { from_days_ago, to_days_ago, ..self }
    }
}
