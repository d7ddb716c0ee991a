//! Who held what share of which node, and when. Derived from facts alone, so repricing leaves it as it is.
//!
//! For every site and second, its rows and idle runs never add up to more than its bill.
//! What they leave is free, which is how the books balance by construction.

mod balance;
mod builder;
mod claims;
mod column;
mod epoch;
mod node;
mod node_period;
mod pending;
mod pod;
mod rows;
mod run_rate;
mod timeline;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{NodeDescription, NodeSize, Pricer};
use crate::share::{GpuGrant, GpuSupply};
pub use column::{OwnerColumn, PodColumn, PodField};
pub use pending::PendingPod;
pub use rows::{LedgerRow, RowIndex};
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{BatchSource, Facts, Node, Origin};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, IdleReason, Share, Shares, steps_to_decimal};

pub(crate) struct Ledger {
    /// The hour that a run rate stands for. `None` for history.
    pub snapshot_hour: Option<Span>,
    /// In order of cluster, node name and time.
    pub node_periods: Vec<NodePeriod>,
    pub pod_versions: Vec<PodVersion>,
    pub allocations: AllocationTable,
    /// For each cluster that has GPUs, the periods that were observed.
    pub coverage: BTreeMap<Text, Vec<Span>>,
    /// For each cluster, with GPUs or not, the periods that a watch observed.
    pub watched: BTreeMap<Text, Vec<Span>>,
    pub pending_pods: Vec<PendingPod>,
    /// Problems that belong to no site.
    pub problems: Vec<ProblemOccurrence>,
    columns: column::ColumnCache,
}

/// A node for a period in which nothing about it changed.
pub struct NodePeriod {
    pub span: Span,
    pub node: Arc<Node>,
    pub machine: NodeDescription,
    pub supply: GpuSupply,
    /// What told the number of cards.
    pub gpu_count_source: &'static str,
    pub availability: NodeAvailability,
    /// Idle for any reason but being free.
    pub idle_runs: Vec<IdleRun>,
    pub problems: Vec<ProblemOccurrence>,
    /// The holders that asked for nothing, and so have no rows.
    pub pods_without_requests: Vec<(Span, u32)>,
    pub(crate) rows: RowIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAvailability {
    Ready,
    Cordoned,
    NotReady,
    Unobserved,
}

/// A pod while its labels and its namespace's stayed the same.
#[derive(Clone, Copy)]
pub struct PodVersion {
    /// Its place in [`Facts::pods`].
    pub pod_index: u32,
    /// One more than the place, which keeps a holder to eight bytes.
    namespace_index: Option<NonZeroU32>,
}

impl PodVersion {
    fn new(copy: u32, namespace: Option<u32>) -> PodVersion {
        PodVersion {
            pod_index: copy,
            namespace_index: namespace.and_then(|place| NonZeroU32::new(place + 1)),
        }
    }

    /// Its namespace's place in [`Facts::namespaces`].
    pub fn namespace_index(self) -> Option<u32> {
        self.namespace_index.map(|number| number.get() - 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Allocation {
    /// What is charged.
    pub charged: Shares,
    /// What was allocated, which is more while a node is oversubscribed.
    pub requested: Shares,
    pub grant: Option<u32>,
}

/// Millions of rows hold the same few things.
#[derive(Clone, Default)]
pub struct AllocationTable {
    pub allocations: IndexSet<Allocation, RandomState>,
    pub grants: IndexSet<GpuGrant, RandomState>,
}

pub struct IdleRun {
    pub span: Span,
    pub category: CostCategory,
    pub reason: IdleReason,
    pub share: Share,
}

impl AllocationTable {
    fn add(&mut self, hold: Allocation) -> u32 {
        self.allocations.insert_full(hold).0 as u32
    }

    fn add_grant(&mut self, grant: Option<GpuGrant>, [cpu, ram]: [Share; 2]) -> u32 {
        let shares = [grant.as_ref().map_or(Share::ZERO, |grant| grant.share), cpu, ram];
        let grant = grant.map(|grant| self.grants.insert_full(grant).0 as u32);
        self.add(Allocation { charged: shares, requested: shares, grant })
    }

    #[inline]
    pub fn of_row(&self, row: &LedgerRow) -> &Allocation {
        &self.allocations[row.allocation as usize]
    }

    pub fn grant(&self, hold: &Allocation) -> Option<&GpuGrant> {
        hold.grant.map(|grant| &self.grants[grant as usize])
    }
}

impl NodePeriod {
    pub fn billed_shares(&self) -> Shares {
        [self.supply.gpus, Share::ONE, Share::ONE]
    }

    pub fn size(&self) -> NodeSize {
        let capacity = |resource, per_unit| {
            steps_to_decimal(self.node.capacity.get(resource).copied().unwrap_or(0), per_unit)
        };
        NodeSize {
            gpus: self.supply.gpus,
            cpus: capacity("cpu", 1000),
            memory_gib: capacity("memory", 1000 << 30),
        }
    }

    /// "8 × H100-80GB-SXM".
    pub fn hardware_label(&self) -> String {
        match (
            self.machine.model_name(),
            self.machine.vendor.as_deref().filter(|&vendor| vendor != nvidia::VENDOR),
        ) {
            (Some(model), _) => format!("{} × {model}", self.supply.gpus),
            (None, Some(vendor)) => {
                format!("{} × {vendor} accelerator of unknown model", self.supply.gpus)
            }
            (None, None) => format!("{} × GPU of unknown model", self.supply.gpus),
        }
    }

    /// The rows in `window`, each with its part of it.
    pub fn rows_in(&self, window: Span) -> impl Iterator<Item = (&LedgerRow, Span)> {
        self.rows
            .near(window)
            .into_iter()
            .flatten()
            .filter_map(move |row| Some((row, row.span().overlap(window)?)))
    }

    fn add_problem(&mut self, problem: DataProblem, span: Span) {
        self.problems.push(ProblemOccurrence { problem, subject: self.machine.node.clone(), span });
    }
}

impl Ledger {
    /// Of the prices only `gpus` matters here. No holder lasts across one of `cuts`.
    pub fn build(facts: &Facts, pricer: &Pricer, cuts: &[Timestamp]) -> Ledger {
        let watched = periods(facts, |source| source == BatchSource::Watch);
        let telling_of_pods = facts.origins_with_pod_data();
        let nodes = node::lives(facts, &watched, &telling_of_pods);
        let (pods, mut flags) = pod::by_node(facts, &nodes);
        flags.extend(node::nodeless_devices(facts));
        let cuts = if facts.snapshot_hour().is_some() { &[] } else { cuts };
        let mut tenancies =
            builder::LedgerBuilder::new(facts, cuts, pods.iter().map(Vec::len).sum());
        let mut node_periods = Vec::new();
        for (node, pods) in nodes.iter().zip(pods) {
            node_periods.extend(tenancies.node_periods(node, pods, pricer, &mut flags));
        }
        let (holders, holds) = tenancies.finish();
        let mut coverage = periods(facts, |_| true);
        coverage.retain(|cluster, _| {
            node_periods
                .binary_search_by_key(&cluster, |node_period: &NodePeriod| {
                    &node_period.machine.cluster
                })
                .is_ok()
        });
        let hour = facts.snapshot_hour();
        let waits = pending::pending_pods(facts);
        let columns = column::ColumnCache::default();
        let mut ledger = Ledger {
            snapshot_hour: hour,
            node_periods,
            pod_versions: holders,
            allocations: holds,
            coverage,
            watched,
            pending_pods: waits,
            problems: flags,
            columns,
        };
        ledger.report_periods_without_pods(facts, &telling_of_pods);
        ledger
    }

    fn report_periods_without_pods(&mut self, facts: &Facts, telling_of_pods: &HashSet<Origin>) {
        for (cluster, covered) in &self.coverage {
            let own = telling_of_pods.iter().filter(|&&origin| facts.cluster(origin) == cluster);
            let with_pods = Span::union(own.map(|&origin| facts.covered(origin)));
            let empty = covered.iter().flat_map(|span| span.minus(&with_pods));
            self.problems.extend(empty.map(|span| ProblemOccurrence {
                problem: DataProblem::NoPods,
                subject: cluster.clone(),
                span,
            }));
        }
    }

    /// Each holder's value of a field.
    pub fn column(&self, facts: &Facts, field: PodField) -> Arc<PodColumn> {
        self.columns.get(field, || PodColumn::build(facts, &self.pod_versions, field))
    }
}

/// What some sources observed of each cluster.
fn periods(facts: &Facts, counts: impl Fn(BatchSource) -> bool) -> BTreeMap<Text, Vec<Span>> {
    let mut periods: BTreeMap<Text, Vec<Span>> = BTreeMap::new();
    for (cluster, _, span) in facts.coverage().filter(|&(_, source, _)| counts(source)) {
        periods.entry(cluster.clone()).or_default().push(span);
    }
    periods.into_iter().map(|(cluster, spans)| (cluster, Span::union(spans))).collect()
}
