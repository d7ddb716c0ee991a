//! Finds the pods by which the ledger tells what accelerators a node has, for its whole life.
//!
//! Few nodes need any: those that do not show their accelerators themselves.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::accelerator::{self, Classification};
use slicebook_model::cluster::{Facts, NodeId};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, Share};

use crate::ledger::{Ledger, NodePeriod};
use crate::price::{PriceSettings, Pricer};

/// A pod that matters for as long as its node does.
pub(super) struct EvidencePod {
    pub identity: u128,
    pub node: Text,
    pub node_life: Span,
}

/// What the pods of some facts tell of their nodes.
#[derive(Default)]
pub(super) struct PodEvidence {
    pub pods: Vec<EvidencePod>,
    uncounted_nodes: Vec<UncountedNode>,
}

/// A node whose GPUs nothing counts.
struct UncountedNode {
    id: NodeId,
    life: Span,
    requests: Vec<(Span, Share)>,
}

impl PodEvidence {
    /// Price rows only add evidence, so this goes by the ledger without any.
    pub fn of(facts: &Facts) -> PodEvidence {
        let ledger = Ledger::build(facts, &Pricer::new(&PriceSettings::default()), &[]);
        let mut evidence = PodEvidence::default();
        let nodes = ledger.node_periods.chunk_by(|a, b| {
            a.machine.node == b.machine.node && a.node.meta.created == b.node.meta.created
        });
        for periods in nodes {
            let life = periods[0].span.hull(periods[periods.len() - 1].span);
            if periods.iter().any(NodePeriod::has_unknown_gpu_count) {
                let rows = periods.iter().flat_map(|period| period.rows_in(Span::ALWAYS));
                let requests = rows.map(|(row, span)| {
                    (span, ledger.allocations.of_row(row).requested[CostCategory::Gpu as usize])
                });
                evidence.uncounted_nodes.push(UncountedNode {
                    id: periods[0].node_id(),
                    life,
                    requests: requests.collect(),
                });
            }
            if shows_its_accelerators(periods) {
                continue;
            }
            for pod_version in first_of_each_request(facts, &ledger, periods) {
                let pod = &facts.pods[ledger.pod_versions[pod_version as usize].pod_index as usize];
                evidence.pods.push(EvidencePod {
                    identity: pod.identity,
                    node: periods[0].machine.node.clone(),
                    node_life: life,
                });
            }
        }
        evidence
    }

    /// For each node of a span whose GPUs nothing counts, the most that its pods needed then.
    pub fn peak_gpus(&self, span: Span) -> BTreeMap<NodeId, u64> {
        let present = self.uncounted_nodes.iter().filter(|node| node.life.overlap(span).is_some());
        present.map(|node| (node.id.clone(), node.peak_gpus(span))).collect()
    }
}

impl UncountedNode {
    fn peak_gpus(&self, window: Span) -> u64 {
        let mut changes: Vec<(Timestamp, i128)> = Vec::new();
        for &(span, share) in &self.requests {
            if let Some(span) = span.overlap(window) {
                changes
                    .extend([(span.start, i128::from(share.0)), (span.end, -i128::from(share.0))]);
            }
        }
        // Of one second, the ends come first.
        changes.sort_unstable();
        let mut allocated = 0;
        let mut peak = 0;
        for (_, change) in changes {
            allocated += change;
            peak = allocated.max(peak);
        }
        (Share(peak.try_into().unwrap_or(u64::MAX)) - Share::ROUNDING_SLACK).whole_gpus()
    }
}

/// Whether a node advertises an accelerator, and all else that its pods request.
fn shows_its_accelerators(periods: &[NodePeriod]) -> bool {
    let resources = &periods[0].machine.resources;
    let is_advertised = |name: &Text| periods.iter().any(|it| it.node.capacity.contains_key(name));
    // A driver's name has no slash, and is never requested.
    let is_only_requested = |name: &Text| name.contains('/') && !is_advertised(name);
    resources.iter().any(|name| is_accelerator(name)) && !resources.iter().any(is_only_requested)
}

fn is_accelerator(name: &str) -> bool {
    accelerator::resource(name).rule().is_some() || accelerator::driver(name).rule().is_some()
}

pub(super) fn is_unknown(name: &str) -> bool {
    accelerator::resource(name) == Classification::Unknown
        && matches!(accelerator::driver(name), Classification::Unknown)
}

/// For each way of asking for an accelerator, the first pod version that did.
fn first_of_each_request(facts: &Facts, ledger: &Ledger, periods: &[NodePeriod]) -> Vec<u32> {
    let mut pod_versions = BTreeSet::new();
    for period in periods {
        pod_versions.extend(period.rows_in(Span::ALWAYS).map(|(row, _)| row.pod_version));
        pod_versions.extend(period.pods_without_requests.iter().map(|&(_, version)| version));
    }
    let mut known_requests: BTreeSet<(Vec<&Text>, bool)> = BTreeSet::new();
    let mut firsts = Vec::new();
    for pod_version in pod_versions {
        let pod = &facts.pods[ledger.pod_versions[pod_version as usize].pod_index as usize];
        let demand = &facts.demands[pod.demand as usize];
        if !demand.wants_accelerator {
            continue;
        }
        let names = demand.requests.accelerator_names().chain(demand.annotations.keys());
        if known_requests.insert((names.collect(), pod.has_claims())) {
            firsts.push(pod_version);
        }
    }
    firsts
}
