//! Turns each node's life and pods into node periods with their rows.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use foldhash::HashMap;
use slicebook_model::accelerator::{self, Classification};
use slicebook_model::cluster::{BatchSource, CompactPod, Facts, NodeId, PodDemand, PodEnding};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use super::allocation::{AllocationTable, HostShares};
use super::claims::{self, ClaimIndex, ClaimUse};
use super::epoch::{self, Epoch, NodeEpochs, PodHints};
use super::namespaces::{self, NamespaceTimelines};
use super::node::NodeLife;
use super::node_period::{NodeAvailability, NodePeriod};
use super::pod::PodLife;
use super::pod_version::PodVersion;
use super::rows::LedgerRow;
use super::{balance, epoch_merge};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::Pricer;
use crate::share::{self, CountConfidence, GpuCount, NodeEvidence};

/// Builds node periods one node at a time, and collects the tables that their rows refer to.
pub(super) struct LedgerBuilder<'a> {
    facts: &'a Facts,
    namespaces: NamespaceTimelines<'a>,
    claims: ClaimIndex<'a>,
    /// By the index of a demand, its resources that the accelerator table lacks. Few have any.
    unknown_resources: HashMap<u32, Vec<&'a Text>>,
    ownership_changes: &'a [Timestamp],
    pod_versions: Vec<PodVersion>,
    allocations: AllocationTable,
}

/// A pod version's time on its node.
struct PodInterval<'a> {
    span: Span,
    pod_version: u32,
    pod: &'a CompactPod,
    /// When it was asked to go, if files do not show it gone.
    terminating_since: Option<Timestamp>,
    has_estimated_end: bool,
}

/// What one pod demand comes to in one node period.
struct ResolvedDemand {
    /// Indexes into the allocation table.
    allocations: Vec<u32>,
    has_devices: bool,
    problems: Vec<DataProblem>,
}

/// A node period's rows before they are balanced.
struct RequestedRows {
    rows: Vec<LedgerRow>,
    /// The times in which more may have been allocated than the rows show.
    unobserved: Vec<Span>,
}

impl<'a> LedgerBuilder<'a> {
    pub fn new(facts: &'a Facts, ownership_changes: &'a [Timestamp], pod_count: usize) -> Self {
        Self {
            facts,
            namespaces: namespaces::timelines(facts),
            claims: ClaimIndex::new(facts),
            unknown_resources: unknown_resources_by_demand(facts),
            ownership_changes,
            pod_versions: Vec::with_capacity(pod_count),
            allocations: AllocationTable::default(),
        }
    }

    pub fn finish(self) -> (Vec<PodVersion>, AllocationTable) {
        (self.pod_versions, self.allocations)
    }

    /// The balanced periods of a node, in order of time. What is left out of them is added to
    /// `problems`.
    pub fn node_periods(
        &mut self,
        node: &NodeLife<'a>,
        pods: Vec<PodLife>,
        pricer: &Pricer,
        problems: &mut Vec<ProblemOccurrence>,
    ) -> Vec<NodePeriod> {
        let NodeEpochs { with_gpus, without_gpus } = self.epochs(node, &pods, pricer, problems);
        if with_gpus.is_empty() && without_gpus.is_empty() {
            return Vec::new();
        }
        let intervals = self.pod_intervals(node, &pods);
        let mut fallback = GpuCount {
            gpus: Share::ONE,
            source: "the least that fits what it runs",
            confidence: CountConfidence::Capacity,
        };
        if with_gpus.first().is_some_and(|first| first.estimate.count.is_none()) {
            fallback.gpus = Share::from_gpus(self.fewest_gpus(&with_gpus, &intervals, fallback));
        }

        let mut empty_periods = epoch_merge::node_periods(&with_gpus, fallback);
        empty_periods.extend(epoch_merge::node_periods(&without_gpus, GpuCount::NONE));
        empty_periods.sort_by_key(|(period, _)| period.span.start);

        let mut periods = Vec::new();
        for (mut period, evidence) in empty_periods {
            let requested = self.requested_rows(&mut period, evidence, &intervals);
            balance::balance(
                &mut period,
                requested.rows,
                &requested.unobserved,
                &mut self.allocations,
            );
            if let Some(span) =
                node.terminating_since.and_then(|since| part_since(period.span, since))
            {
                period.add_problem(DataProblem::StillTerminating, span);
            }
            if node.has_estimated_end && period.span.end == node.span.end {
                period.add_problem(DataProblem::EstimatedNodeEnd, around(node.span.end));
            }
            periods.push(period);
        }
        periods
    }

    fn epochs(
        &self,
        node: &NodeLife<'a>,
        pods: &[PodLife],
        pricer: &Pricer,
        problems: &mut Vec<ProblemOccurrence>,
    ) -> NodeEpochs<'a> {
        let vendor = LazyCell::new(|| pods.iter().find_map(|life| self.vendor_of_pod(life)));
        let hints =
            PodHints { unknown_resources: self.unknown_resources(pods), vendor: &|| *vendor };
        epoch::epochs(node, pricer, self.facts.snapshot_hour().is_some(), &hints, problems)
    }

    fn last_copy(&self, life: &PodLife) -> &'a CompactPod {
        &self.facts.pods[life.last_copy as usize]
    }

    fn demand(&self, pod: &CompactPod) -> &'a PodDemand {
        &self.facts.demands[pod.demand as usize]
    }

    fn vendor_of_pod(&self, life: &PodLife) -> Option<&'static str> {
        let pod = self.last_copy(life);
        let demand = self.demand(pod);
        let claims = self.claims.of_pod(pod).allocated;
        if !demand.wants_accelerator && claims.is_empty() {
            return None;
        }
        share::vendor_of_pod(demand, claims.iter().flat_map(|claim| claim.devices))
    }

    fn unknown_resources(&self, pods: &[PodLife]) -> BTreeSet<&'a Text> {
        let mut names = BTreeSet::new();
        if self.unknown_resources.is_empty() {
            return names;
        }
        for life in pods {
            let pod = self.last_copy(life);
            // Any name can stand for a class of DRA devices. The pod's claim then says what it got.
            if !pod.has_claims()
                && let Some(unknown) = self.unknown_resources.get(&pod.demand)
            {
                names.extend(unknown.iter().copied());
            }
        }
        names
    }

    /// For a node whose GPUs nothing counts: the fewest that fit its MIG devices and its pods.
    fn fewest_gpus(
        &mut self,
        epochs: &[Epoch],
        intervals: &[PodInterval<'a>],
        one: GpuCount,
    ) -> u64 {
        let mut gpus = 1;
        for epoch in epochs {
            gpus = gpus.max(share::partitioned_gpus(&epoch.evidence, epoch.machine.known_model()));
        }
        let node = NodeId::new(&epochs[0].machine.cluster, &epochs[0].node.meta);
        if let Some(&peak) = self.facts.peak_gpus.get(&node) {
            return gpus.max(peak);
        }
        for (mut period, evidence) in epoch_merge::node_periods(epochs, one) {
            let rows = self.requested_rows(&mut period, evidence, intervals).rows;
            gpus = gpus.max(balance::peak_gpus(period.span, &rows, &self.allocations));
        }
        gpus
    }

    /// Cuts pods' lives wherever their labels, their namespace's labels or the ownership rules
    /// change, and adds a pod version for each part.
    fn pod_intervals(&mut self, node: &NodeLife<'a>, pods: &[PodLife]) -> Vec<PodInterval<'a>> {
        let facts = self.facts;
        let mut intervals = Vec::with_capacity(pods.len());
        for life in pods {
            let last = self.last_copy(life);
            let terminating_since = terminating_since(facts, last);
            let namespace = self.namespaces.get(&(node.cluster, Some(last.namespace)));
            let timelines = life.versions.as_deref().into_iter().chain(namespace);
            let ownership_changes = self.ownership_changes.iter().copied();
            let mut changes = timelines
                .flat_map(|timeline| timeline.changes())
                .chain(ownership_changes.filter(|&time| life.span.contains(time)))
                .peekable();
            // Most pods never change, and need no allocation of memory here.
            let parts;
            let spans = if changes.peek().is_some() {
                parts = life.span.cut(changes);
                parts.as_slice()
            } else {
                std::slice::from_ref(&life.span)
            };
            for &span in spans {
                let pod_index = match &life.versions {
                    Some(versions) => versions.at(span.start),
                    None => life.last_copy,
                };
                intervals.push(PodInterval {
                    span,
                    pod_version: self.pod_versions.len() as u32,
                    pod: &facts.pods[pod_index as usize],
                    terminating_since,
                    has_estimated_end: life.has_estimated_end && span.end == life.span.end,
                });
                let namespace_index = namespace.map(|timeline| timeline.at(span.start));
                self.pod_versions.push(PodVersion::new(pod_index, namespace_index));
            }
        }
        intervals
    }

    /// What pods were allocated in a node period. Their problems are added to the period.
    fn requested_rows(
        &mut self,
        period: &mut NodePeriod,
        evidence: &NodeEvidence,
        intervals: &[PodInterval<'a>],
    ) -> RequestedRows {
        if period.availability == NodeAvailability::Unobserved {
            return RequestedRows { rows: Vec::new(), unobserved: vec![period.span] };
        }
        // Where a device plugin hands out the GPUs, a claim is for something else.
        let has_plugin = period
            .node
            .advertised_resources()
            .any(|name| period.supply.selection.rule(name).is_some());
        let may_claim_gpus = period.has_gpus() && (!has_plugin || !evidence.devices.is_empty());

        let mut rows = Vec::new();
        let mut unobserved = Vec::new();
        let mut claim_uses = Vec::new();
        let mut demands: HashMap<u32, ResolvedDemand> = HashMap::default();
        for interval in intervals {
            let Some(span) = interval.span.overlap(period.span) else { continue };
            let PodInterval { pod, pod_version, .. } = *interval;
            let demand = demands.entry(pod.demand).or_insert_with(|| self.resolve(period, pod));
            for &allocation in &demand.allocations {
                rows.push(LedgerRow::new(span, pod_version, allocation));
            }
            if demand.allocations.is_empty() && period.has_gpus() {
                period.pods_without_requests.push((span, pod_version));
            }
            self.report_pod_problems(period, interval, span, demand);

            // A request that the scheduler backs with a claim of its own is charged as the request.
            if demand.has_devices {
                continue;
            }
            let claims = self.claims.of_pod(pod);
            if claims.has_unobserved && may_claim_gpus {
                self.report(period, pod, DataProblem::UnseenClaim, span);
                unobserved.push(span);
            }
            for claim in claims.allocated {
                claim_uses.push(ClaimUse { claim, span, pod_version });
            }
        }
        rows.extend(claims::rows(period, evidence, claim_uses, &mut self.allocations));
        RequestedRows { rows, unobserved: Span::union(unobserved) }
    }

    fn resolve(&mut self, period: &NodePeriod, pod: &CompactPod) -> ResolvedDemand {
        let demand = self.demand(pod);
        let (grants, problems) = share::grants(&period.supply, demand);
        let has_devices = !grants.is_empty();
        let mut host = HostShares {
            cpu: share_of_node(period, demand, "cpu"),
            memory: share_of_node(period, demand, "memory"),
        };
        // CPU and RAM go with the first grant, so that most pods are one row.
        let mut allocations = Vec::new();
        for grant in grants {
            allocations.push(self.allocations.add_grant(Some(grant), std::mem::take(&mut host)));
        }
        if host != HostShares::default() {
            allocations.push(self.allocations.add_grant(None, host));
        }
        ResolvedDemand { allocations, has_devices, problems }
    }

    /// `span` is the part of `interval` that lies in `period`.
    #[inline]
    fn report_pod_problems(
        &self,
        period: &mut NodePeriod,
        interval: &PodInterval,
        span: Span,
        demand: &ResolvedDemand,
    ) {
        let pod = interval.pod;
        for problem in &demand.problems {
            self.report(period, pod, problem.clone(), span);
        }
        // On a GPU node, a pod without GPUs costs too little for its end to be worth a note.
        let end_matters = if period.has_gpus() {
            demand.has_devices || pod.has_claims()
        } else {
            !demand.allocations.is_empty()
        };
        if interval.has_estimated_end && span.end == interval.span.end && end_matters {
            self.report(period, pod, DataProblem::EstimatedPodEnd, around(span.end));
        }
        if let Some(span) = interval.terminating_since.and_then(|since| part_since(span, since)) {
            self.report(period, pod, DataProblem::StillTerminating, span);
        }
    }

    /// Records a problem that a pod has, or that it reveals in its node.
    fn report(&self, period: &mut NodePeriod, pod: &CompactPod, problem: DataProblem, span: Span) {
        if problem.names_pods() {
            let namespace = self.facts.text(pod.namespace);
            let subject = format!("{namespace}/{}", self.facts.text(pod.name)).into();
            period.problems.push(ProblemOccurrence { problem, subject, span });
        } else {
            period.add_problem(problem, span);
        }
    }
}

/// When a pod was asked to go, if it is from a history's files and they do not show it gone.
fn terminating_since(facts: &Facts, pod: &CompactPod) -> Option<Timestamp> {
    let PodEnding::Terminating(since) = pod.ending() else { return None };
    let is_from_files = facts.source(pod.origin) == BatchSource::Files;
    (is_from_files && facts.snapshot_hour().is_none()).then_some(since)
}

fn share_of_node(period: &NodePeriod, demand: &PodDemand, resource: &str) -> Share {
    match period.node.capacity.get(resource) {
        Some(&capacity @ 1..) => Share::ONE.scale(demand.requests.effective(resource), capacity),
        _ => Share::ZERO,
    }
}

fn part_since(span: Span, since: Timestamp) -> Option<Span> {
    span.overlap(Span::new(since, span.end))
}

/// A span that overlaps both a window that ends at `time` and one that starts there.
fn around(time: Timestamp) -> Span {
    Span::new(time - 1, time + 1)
}

fn unknown_resources_by_demand(facts: &Facts) -> HashMap<u32, Vec<&Text>> {
    let mut unknown: HashMap<u32, Vec<&Text>> = HashMap::default();
    for (demand, index) in facts.demands.iter().zip(0..) {
        for name in demand.requests.accelerator_names() {
            if accelerator::resource(name) == Classification::Unknown {
                unknown.entry(index).or_default().push(name);
            }
        }
    }
    unknown
}
