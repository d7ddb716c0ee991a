//! Which devices pods hold through ResourceClaims.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{AllocationTable, LedgerRow, NodePeriod};
use crate::note::DataProblem;
use crate::share::{self, GpuGrant, NodeEvidence};
use slicebook_model::cluster::{AllocatedDevice, CompactPod, Facts, Observed, ResourceClaim};
use slicebook_model::time::Span;
use slicebook_model::units::Share;

/// A claim's identity, and its devices.
type Allocation<'a> = (u128, &'a [AllocatedDevice]);

/// The copies of claims that show an allocation, newest first.
pub struct Claims<'a> {
    facts: &'a Facts,
    by_pod: HashMap<u128, Vec<&'a Observed<ResourceClaim>>>,
    by_name: HashMap<[&'a str; 3], Vec<&'a Observed<ResourceClaim>>>,
}

#[derive(Default)]
pub struct PodClaims<'a> {
    pub devices: Vec<Allocation<'a>>,
    /// It names a claim whose allocation to it was never seen.
    pub has_unseen: bool,
}

impl<'a> Claims<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let mut allocated: Vec<&Observed<ResourceClaim>> =
            facts.claims.iter().filter(|seen| seen.object.allocation.is_some()).collect();
        allocated.sort_by_key(|seen| {
            std::cmp::Reverse((
                seen.object.meta.resource_version,
                facts.format(seen.origin),
                &seen.object,
            ))
        });
        let mut claims = Claims { facts, by_pod: HashMap::default(), by_name: HashMap::default() };
        for seen in allocated {
            let meta = &seen.object.meta;
            claims
                .by_name
                .entry([facts.cluster(seen.origin), &meta.namespace, &meta.name])
                .or_default()
                .push(seen);
            for uid in &seen.object.pods {
                claims
                    .by_pod
                    .entry(facts.identity_of_uid(seen.origin, uid))
                    .or_default()
                    .push(seen);
            }
        }
        claims
    }

    pub fn of(&self, pod: &CompactPod) -> PodClaims<'a> {
        if !pod.has_claims() && self.by_pod.is_empty() {
            return PodClaims::default();
        }
        let facts = self.facts;
        let mut by_name: BTreeMap<&str, Option<&Observed<ResourceClaim>>> = BTreeMap::new();
        for &seen in self.by_pod.get(&pod.identity).into_iter().flatten() {
            by_name.entry(&seen.object.meta.name).or_insert(Some(seen));
        }
        for name in facts.claim_names(pod).iter().map(|&name| facts.text(name)) {
            // A claim that is now reserved for others may have had other devices when an ended pod held it.
            let could_be_its_own = |seen: &&Observed<ResourceClaim>| {
                seen.object.pods.is_empty() || pod.ending().time().is_none()
            };
            let namesakes = self.by_name.get(&[
                facts.cluster(pod.origin).as_str(),
                facts.text(pod.namespace),
                name,
            ]);
            by_name
                .entry(name)
                .or_insert_with(|| namesakes?.iter().copied().find(could_be_its_own));
        }
        let allocation = |seen: &'a Observed<ResourceClaim>| {
            (
                facts.identity(seen.origin, &seen.object.meta),
                seen.object.allocation.as_deref().unwrap_or_default(),
            )
        };
        PodClaims {
            has_unseen: by_name.values().any(Option::is_none),
            devices: by_name.into_values().flatten().map(allocation).collect(),
        }
    }
}

/// Charges each claim once, equally to those who hold it at each second.
pub fn rows(
    node_period: &mut NodePeriod,
    evidence: &NodeEvidence,
    mut held: Vec<(Allocation, Span, u32)>,
    holds: &mut AllocationTable,
) -> Vec<LedgerRow> {
    held.sort_by_key(|&(allocation, ..)| allocation);
    let mut rows = Vec::new();
    for tenants in held.chunk_by(|a, b| a.0 == b.0) {
        let ((_, devices), ..) = tenants[0];
        let pieces =
            node_period.span.cut(tenants.iter().flat_map(|(_, span, _)| [span.start, span.end]));
        let mut holders = vec![Vec::new(); pieces.len()];
        for &(_, span, pod_version) in tenants {
            let place = |time| pieces.partition_point(|piece| piece.start < time);
            for holders in holders[place(span.start)..place(span.end)].iter_mut() {
                holders.push(pod_version);
            }
        }
        for device in
            devices.iter().filter(|device| evidence.selection.counts_driver(&device.driver))
        {
            let (grant, is_listed) = share::claimed_grant(&node_period.supply, evidence, device);
            for (&piece, holders) in
                pieces.iter().zip(&holders).filter(|(_, holders)| !holders.is_empty())
            {
                let hold =
                    holds.add_grant(Some(divided(&grant, holders.len() as u64)), [Share::ZERO; 2]);
                rows.extend(
                    holders.iter().map(|&pod_version| LedgerRow::new(piece, pod_version, hold)),
                );
                if !is_listed {
                    node_period.add_problem(DataProblem::UnlistedDevice, piece);
                }
            }
        }
    }
    rows
}

fn divided(grant: &GpuGrant, pods: u64) -> GpuGrant {
    let why = if pods == 1 {
        grant.explanation.clone()
    } else {
        format!("{}, divided among {pods} pods", grant.explanation)
    };
    GpuGrant { share: grant.share.scale(1, pods), profile: grant.profile.clone(), explanation: why }
}
