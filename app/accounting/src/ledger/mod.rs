//! The ledger: which pod was allocated what share of which node, and when.
//!
//! It is derived from facts and holds no money, so a change of prices leaves it as it is.
//!
//! # Invariant
//!
//! In every node period and second, the rows and idle runs never add up to more than the node's
//! billed shares. What they leave is unallocated. Allocations plus idle therefore equal the total
//! cost by construction.
//!
//! # Interface
//!
//! `Ledger` itself is private to this crate. Other crates read it through [`CostModel`], and see
//! only these types:
//!
//! | Type | What it is | Where it comes from |
//! |---|---|---|
//! | [`NodePeriod`] | A node while nothing about it changed | `CostModel::node_periods` |
//! | [`LedgerRow`] | A pod's allocation for a period | [`NodePeriod::rows_in`] |
//! | [`Allocation`] | The shares that a row stands for | `CostModel::allocation` |
//! | [`PodVersion`] | A pod while its labels stayed the same | `CostModel::pod_version` |
//! | [`IdleRun`] | Idle capacity that could not be allocated | [`NodePeriod::idle_runs`] |
//! | [`PendingPod`] | The time that a pod waited for a node | `CostModel::scheduling_waits` |
//!
//! An index of a node period or a pod version is valid only for the cost model that gave it.
//! How rows are stored and searched is not part of the interface.
//!
//! # How it is built
//!
//! 1. `node`, `pod` and `namespaces` merge all observed copies of each object into one life.
//! 2. `epoch` cuts a node's life wherever the evidence of its GPUs changes, and `epoch_merge` joins
//!    equal neighbours into node periods.
//! 3. `builder` and `claims` turn the pods of each node period into rows.
//! 4. `balance` scales oversubscribed rows down, and finds why the rest is idle.
//!
//! [`CostModel`]: crate::cost_model::CostModel

mod allocation;
mod balance;
mod builder;
mod claims;
mod column;
mod epoch;
mod epoch_merge;
mod namespaces;
mod node;
mod node_period;
mod pending;
mod pod;
mod pod_version;
mod rows;
mod run_rate;
pub(crate) mod sealing;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use slicebook_model::cluster::{BatchSource, Facts, Origin};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::Pricer;
pub use allocation::Allocation;
pub(crate) use allocation::AllocationTable;
use builder::LedgerBuilder;
use column::ColumnCache;
pub use column::OwnerColumn;
pub(crate) use column::{PodColumn, PodField};
pub use node_period::{IdleRun, NodeAvailability, NodePeriod};
pub use pending::PendingPod;
pub use pod_version::PodVersion;
pub use rows::LedgerRow;

/// With what it points to, beside its rows and its node's labels.
const NODE_PERIOD_BYTES: usize = size_of::<NodePeriod>() + 1200;

/// Every node's periods and rows, with the tables that the rows refer to.
pub(crate) struct Ledger {
    /// The hour that a run rate stands for. `None` for history.
    pub snapshot_hour: Option<Span>,
    /// In order of cluster, node name and time.
    pub node_periods: Vec<NodePeriod>,
    pub pod_versions: Vec<PodVersion>,
    pub allocations: AllocationTable,
    /// For each cluster that has GPUs, the periods that were observed.
    pub coverage: BTreeMap<Text, Vec<Span>>,
    /// For each cluster, with GPUs or not, the periods that were observed.
    pub full_coverage: BTreeMap<Text, Vec<Span>>,
    /// For each cluster, with GPUs or not, the periods that a watch observed.
    pub watched: BTreeMap<Text, Vec<Span>>,
    pub pending_pods: Vec<PendingPod>,
    /// The problems that belong to no node period.
    pub problems: Vec<ProblemOccurrence>,
    columns: ColumnCache,
}

impl Ledger {
    /// Of the price rows, only their GPU counts and resources matter here.
    /// No pod version lasts across one of `ownership_changes`.
    pub fn build(facts: &Facts, pricer: &Pricer, ownership_changes: &[Timestamp]) -> Ledger {
        let snapshot_hour = facts.snapshot_hour();
        let watched = observed_periods(facts, |source| source == BatchSource::Watch);
        let origins_with_pods = facts.origins_with_pod_data();
        let nodes = node::lives(facts, &watched, &origins_with_pods);
        let (pods_by_node, mut problems) = pod::by_node(facts, &nodes);
        problems.extend(node::nodeless_devices(facts));

        let ownership_changes = if snapshot_hour.is_some() { &[] } else { ownership_changes };
        let pod_count = pods_by_node.iter().map(Vec::len).sum();
        let mut builder = LedgerBuilder::new(facts, ownership_changes, pod_count);
        let mut node_periods: Vec<NodePeriod> = Vec::new();
        for (node, pods) in nodes.iter().zip(pods_by_node) {
            node_periods.extend(builder.node_periods(node, pods, pricer, &mut problems));
        }
        let (pod_versions, allocations) = builder.finish();

        let full_coverage = observed_periods(facts, |_| true);
        let gpu_periods = node_periods.iter().filter(|period| period.has_gpus());
        let gpu_clusters: HashSet<&Text> =
            gpu_periods.map(|period| &period.machine.cluster).collect();
        let mut coverage = full_coverage.clone();
        coverage.retain(|cluster, _| gpu_clusters.contains(cluster));
        problems.extend(periods_without_pods(facts, &coverage, &origins_with_pods));
        Ledger {
            snapshot_hour,
            node_periods,
            pod_versions,
            allocations,
            coverage,
            full_coverage,
            watched,
            pending_pods: pending::pending_pods(facts),
            problems,
            columns: ColumnCache::default(),
        }
    }

    /// For each node period, its node's provider id. That is set a little after a node is created,
    /// and is true for all its life.
    pub fn provider_ids(&self) -> Vec<Option<&Text>> {
        let nodes = self.node_periods.chunk_by(|a, b| {
            (&a.machine.node, a.node.meta.created, &a.machine.cluster)
                == (&b.machine.node, b.node.meta.created, &b.machine.cluster)
        });
        let mut ids = Vec::with_capacity(self.node_periods.len());
        for periods in nodes {
            let id = periods.iter().rev().find_map(|period| period.node.provider_id.as_ref());
            ids.extend(periods.iter().map(|_| id));
        }
        ids
    }

    /// Frees all that refers to the facts' pods. Rows keep their numbers of pod versions.
    pub fn forget_pods(&mut self) {
        self.pod_versions = Vec::new();
        self.pending_pods = Vec::new();
        self.columns = ColumnCache::default();
    }

    /// About the memory that it takes, without its facts.
    pub fn bytes(&self) -> usize {
        let of_periods = self.node_periods.iter().map(|period| {
            NODE_PERIOD_BYTES
                + period.rows.len() * size_of::<LedgerRow>()
                + size_of_val(&period.idle_runs[..])
        });
        of_periods.sum::<usize>() + size_of_val(&self.pod_versions[..])
    }

    /// Each pod version's value of a field.
    pub fn column(&self, facts: &Facts, field: PodField) -> Arc<PodColumn> {
        self.columns.get(field, || PodColumn::build(facts, &self.pod_versions, field))
    }
}

/// For each cluster, the periods that the chosen sources observed.
fn observed_periods(
    facts: &Facts,
    is_chosen: impl Fn(BatchSource) -> bool,
) -> BTreeMap<Text, Vec<Span>> {
    let mut periods: BTreeMap<Text, Vec<Span>> = BTreeMap::new();
    for (cluster, source, span) in facts.coverage() {
        if is_chosen(source) {
            periods.entry(cluster.clone()).or_default().push(span);
        }
    }
    periods.into_iter().map(|(cluster, spans)| (cluster, Span::union(spans))).collect()
}

/// The observed periods of which no batch lists any pod.
fn periods_without_pods(
    facts: &Facts,
    coverage: &BTreeMap<Text, Vec<Span>>,
    origins_with_pods: &HashSet<Origin>,
) -> Vec<ProblemOccurrence> {
    let mut problems = Vec::new();
    for (cluster, covered) in coverage {
        let origins = origins_with_pods.iter().filter(|&&origin| facts.cluster(origin) == cluster);
        let with_pods = Span::union(origins.map(|&origin| facts.covered(origin)));
        for span in covered.iter().flat_map(|span| span.minus(&with_pods)) {
            let subject = cluster.clone();
            problems.push(ProblemOccurrence { problem: DataProblem::NoPods, subject, span });
        }
    }
    problems
}
