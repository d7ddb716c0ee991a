//! Turns DRA ResourceClaims into ledger rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use slicebook_model::cluster::{AllocatedDevice, CompactPod, Facts, Observed, ResourceClaim};
use slicebook_model::time::Span;

use super::allocation::{AllocationTable, HostShares};
use super::node_period::NodePeriod;
use super::rows::LedgerRow;
use crate::note::DataProblem;
use crate::share::{self, GpuGrant, NodeEvidence};

type ClaimCopy<'a> = &'a Observed<ResourceClaim>;

/// A claim, and the devices that it was given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AllocatedClaim<'a> {
    identity: u128,
    pub devices: &'a [AllocatedDevice],
}

/// The claims of one pod.
#[derive(Default, PartialEq)]
pub(super) struct PodClaims<'a> {
    pub allocated: Vec<AllocatedClaim<'a>>,
    /// The pod names a claim whose allocation to it was never observed.
    pub has_unobserved: bool,
}

/// One pod version's use of one claim.
pub(super) struct ClaimUse<'a> {
    pub claim: AllocatedClaim<'a>,
    pub span: Span,
    pub pod_version: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct ClaimName<'a> {
    cluster: &'a str,
    namespace: &'a str,
    name: &'a str,
}

/// The copies of claims that show an allocation, newest first.
pub(super) struct ClaimIndex<'a> {
    facts: &'a Facts,
    /// By the identity of each pod that a claim is reserved for.
    by_pod: HashMap<u128, Vec<ClaimCopy<'a>>>,
    by_name: HashMap<ClaimName<'a>, Vec<ClaimCopy<'a>>>,
}

impl<'a> ClaimIndex<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let mut copies: Vec<ClaimCopy> =
            facts.claims.iter().filter(|copy| copy.object.allocation.is_some()).collect();
        copies.sort_by_key(|copy| {
            Reverse((copy.object.meta.resource_version, facts.format(copy.origin), &copy.object))
        });
        let mut index =
            ClaimIndex { facts, by_pod: HashMap::default(), by_name: HashMap::default() };
        for copy in copies {
            let name = ClaimName {
                cluster: facts.cluster(copy.origin),
                namespace: &copy.object.meta.namespace,
                name: &copy.object.meta.name,
            };
            index.by_name.entry(name).or_default().push(copy);
            for uid in &copy.object.pods {
                let pod = facts.identity_of_uid(copy.origin, uid);
                index.by_pod.entry(pod).or_default().push(copy);
            }
        }
        index
    }

    /// The claims that are reserved for a pod, and those that it names.
    pub fn of_pod(&self, pod: &CompactPod) -> PodClaims<'a> {
        let mut claims = PodClaims::default();
        if !pod.has_claims() && self.by_pod.is_empty() {
            return claims;
        }
        let mut by_name: BTreeMap<&str, Option<ClaimCopy>> = BTreeMap::new();
        for &copy in self.by_pod.get(&pod.identity).into_iter().flatten() {
            by_name.entry(&copy.object.meta.name).or_insert(Some(copy));
        }
        for &name in self.facts.claim_names(pod) {
            let name = self.facts.text(name);
            by_name.entry(name).or_insert_with(|| self.named_by_pod(pod, name));
        }
        for copy in by_name.into_values() {
            match copy {
                Some(copy) => claims.allocated.push(AllocatedClaim {
                    identity: self.facts.identity(copy.origin, &copy.object.meta),
                    devices: copy.object.allocation.as_deref().unwrap_or_default(),
                }),
                None => claims.has_unobserved = true,
            }
        }
        claims
    }

    /// A claim that is now reserved for other pods may have had other devices when a pod that has
    /// ended used it, so it does not count for that pod.
    fn named_by_pod(&self, pod: &CompactPod, name: &'a str) -> Option<ClaimCopy<'a>> {
        let cluster = self.facts.cluster(pod.origin);
        let namespace = self.facts.text(pod.namespace);
        let copies = self.by_name.get(&ClaimName { cluster, namespace, name })?;
        let is_running = pod.ending().time().is_none();
        copies.iter().copied().find(|copy| is_running || copy.object.pods.is_empty())
    }
}

/// Charges each claim once, in equal parts to the pods that use it in each second.
pub(super) fn rows(
    period: &mut NodePeriod,
    evidence: &NodeEvidence,
    mut uses: Vec<ClaimUse>,
    allocations: &mut AllocationTable,
) -> Vec<LedgerRow> {
    uses.sort_by_key(|usage| usage.claim);
    let mut rows = Vec::new();
    for uses in uses.chunk_by(|a, b| a.claim == b.claim) {
        let pieces = pods_over_time(period.span, uses);
        for device in uses[0].claim.devices {
            if !evidence.selection.counts_driver(&device.driver) {
                continue;
            }
            let claimed = share::claimed_grant(&period.supply, evidence, device);
            for (span, pods) in &pieces {
                let grant = divided_among(&claimed.grant, pods.len() as u64);
                let allocation = allocations.add_grant(Some(grant), HostShares::default());
                rows.extend(pods.iter().map(|&pod| LedgerRow::new(*span, pod, allocation)));
                if !claimed.is_in_slice {
                    period.add_problem(DataProblem::UnlistedDevice, *span);
                }
            }
        }
    }
    rows
}

/// The spans in which one claim is used by the same pod versions, each with those.
fn pods_over_time(period: Span, uses: &[ClaimUse]) -> Vec<(Span, Vec<u32>)> {
    let spans = period.cut(uses.iter().flat_map(|usage| [usage.span.start, usage.span.end]));
    let mut pieces: Vec<(Span, Vec<u32>)> = spans.iter().map(|&span| (span, Vec::new())).collect();
    for usage in uses {
        let first = spans.partition_point(|span| span.start < usage.span.start);
        let end = spans.partition_point(|span| span.start < usage.span.end);
        for (_, pods) in &mut pieces[first..end] {
            pods.push(usage.pod_version);
        }
    }
    pieces.retain(|(_, pods)| !pods.is_empty());
    pieces
}

fn divided_among(grant: &GpuGrant, pods: u64) -> GpuGrant {
    let explanation = match pods {
        1 => grant.explanation.clone(),
        _ => format!("{}, divided among {pods} pods", grant.explanation),
    };
    GpuGrant { share: grant.share.scale(1, pods), profile: grant.profile.clone(), explanation }
}
