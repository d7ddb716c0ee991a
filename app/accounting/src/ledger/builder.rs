//! Turns the pods of one node into its sites' rows.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::balance::{self, peak_cards};
use super::claims::{self, Claims};
use super::epoch::{self, Epochs};
use super::node::NodeLife;
use super::pod::PodLife;
use super::timeline::Timeline;
use super::{AllocationTable, LedgerRow, NodeAvailability, NodePeriod, PodVersion, node_period};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::Pricer;
use crate::share::{self, CountConfidence, GpuCount, NodeEvidence};
use slicebook_model::accelerator::{self, Classification};
use slicebook_model::cluster::{
    BatchSource, CompactPod, Facts, Observed, PodDemand, PodEnding, Symbol,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

pub struct LedgerBuilder<'a> {
    facts: &'a Facts,
    namespaces: HashMap<(&'a Text, Option<Symbol>), Timeline<u32>>,
    claims: Claims<'a>,
    /// By demand, the resources in it that the table lacks. Few have any.
    unknown: HashMap<u32, Vec<&'a Text>>,
    cuts: &'a [Timestamp],
    holders: Vec<PodVersion>,
    holds: AllocationTable,
}

/// A holder's time on its node.
struct PodInterval<'a> {
    span: Span,
    pod_version: u32,
    pod: &'a CompactPod,
    /// When it was asked to go, if files do not show it gone.
    terminating: Option<Timestamp>,
    has_estimated_end: bool,
}

/// What one demand comes to on one site.
struct Ask {
    holds: Vec<u32>,
    has_devices: bool,
    problems: Vec<DataProblem>,
}

impl<'a> LedgerBuilder<'a> {
    pub fn new(facts: &'a Facts, cuts: &'a [Timestamp], pods: usize) -> Self {
        Self {
            facts,
            namespaces: namespaces(facts),
            claims: Claims::new(facts),
            unknown: unknown_resources(facts),
            cuts,
            holders: Vec::with_capacity(pods),
            holds: AllocationTable::default(),
        }
    }

    pub fn finish(self) -> (Vec<PodVersion>, AllocationTable) {
        (self.holders, self.holds)
    }

    /// The settled sites of a node: none if it has no GPUs. What is left out of them is added to `flags`.
    pub fn node_periods(
        &mut self,
        node: &NodeLife<'a>,
        pods: Vec<PodLife>,
        pricer: &Pricer,
        flags: &mut Vec<ProblemOccurrence>,
    ) -> Vec<NodePeriod> {
        let vendor_of_pod = |life: &PodLife| {
            let pod = &self.facts.pods[life.last as usize];
            let demand = self.demand(pod);
            let claims = self.claims.of(pod);
            let is_idle = !demand.wants_accelerator && claims.devices.is_empty();
            if is_idle {
                None
            } else {
                share::vendor_of_pod(
                    demand,
                    claims.devices.iter().flat_map(|(_, devices)| *devices),
                )
            }
        };
        let vendor_of_pods = LazyCell::new(|| pods.iter().find_map(vendor_of_pod));
        let asked = self.unknown_resources(&pods);
        let Epochs { billed: epochs, flags: left_out } =
            epoch::epochs(node, pricer, self.facts.snapshot_hour().is_some(), &asked, || {
                *vendor_of_pods
            });
        flags.extend(left_out);
        let Some(first) = epochs.first() else { return Vec::new() };
        let is_counted = first.tally.count.is_some();
        let tenancies = self.tenancies(node, &pods);
        let mut least = GpuCount {
            gpus: Share::ONE,
            source: "the least that fits what it runs",
            confidence: CountConfidence::Capacity,
        };
        if !is_counted {
            let cut = epochs
                .iter()
                .map(|epoch| share::partitioned_gpus(&epoch.evidence, epoch.machine.known_model()))
                .max();
            let held = node_period::node_periods(&epochs, least).into_iter().map(
                |(mut node_period, evidence)| {
                    let (rows, _) = self.rows(&mut node_period, evidence, &tenancies);
                    peak_cards(node_period.span, &rows, &self.holds)
                },
            );
            least.gpus = Share::from_gpus(held.chain(cut).fold(1, u64::max));
        }
        let settled = node_period::node_periods(&epochs, least).into_iter().map(
            |(mut node_period, evidence)| {
                let (rows, blind) = self.rows(&mut node_period, evidence, &tenancies);
                balance::settle(&mut node_period, rows, &blind, &mut self.holds);
                if let Some(span) = node.terminating.and_then(|since| {
                    node_period.span.overlap(Span::new(since, node_period.span.end))
                }) {
                    node_period.add_problem(DataProblem::StillTerminating, span);
                }
                if node.has_estimated_end && node_period.span.end == node.span.end {
                    node_period.add_problem(
                        DataProblem::EstimatedNodeEnd,
                        Span::new(node.span.end - 1, node.span.end + 1),
                    );
                }
                node_period
            },
        );
        settled.collect()
    }

    fn unknown_resources(&self, pods: &[PodLife]) -> BTreeSet<&'a Text> {
        if self.unknown.is_empty() {
            return BTreeSet::new();
        }
        // Any name can stand for a class of DRA devices, and then the pod's claim tells what it holds.
        let unclaimed = pods
            .iter()
            .map(|life| &self.facts.pods[life.last as usize])
            .filter(|pod| !pod.has_claims());
        unclaimed.filter_map(|pod| self.unknown.get(&pod.demand)).flatten().copied().collect()
    }

    fn demand(&self, pod: &CompactPod) -> &'a PodDemand {
        &self.facts.demands[pod.demand as usize]
    }

    fn tenancies(&mut self, node: &NodeLife<'a>, pods: &[PodLife]) -> Vec<PodInterval<'a>> {
        let mut tenancies = Vec::with_capacity(pods.len());
        for life in pods {
            let last = &self.facts.pods[life.last as usize];
            let namespace = self.namespaces.get(&(node.cluster, Some(last.namespace)));
            let is_of_files = self.facts.source(last.origin) == BatchSource::Files
                && self.facts.snapshot_hour().is_none();
            let terminating =
                if let (PodEnding::Terminating(since), true) = (last.ending(), is_of_files) {
                    Some(since)
                } else {
                    None
                };
            let mut add = |span: Span| {
                let copy =
                    life.versions.as_ref().map_or(life.last, |versions| versions.at(span.start));
                let pod_version = self.holders.len() as u32;
                self.holders
                    .push(PodVersion::new(copy, namespace.map(|versions| versions.at(span.start))));
                let has_estimated_end = life.has_estimated_end && span.end == life.span.end;
                tenancies.push(PodInterval {
                    span,
                    pod_version,
                    pod: &self.facts.pods[copy as usize],
                    terminating,
                    has_estimated_end,
                });
            };
            let cuts = self.cuts.iter().copied().filter(|&time| life.span.contains(time));
            let mut changes = life
                .versions
                .as_deref()
                .into_iter()
                .chain(namespace)
                .flat_map(Timeline::changes)
                .chain(cuts)
                .peekable();
            if changes.peek().is_some() {
                life.span.cut(changes).into_iter().for_each(add)
            } else {
                add(life.span)
            }
        }
        tenancies
    }

    /// What pods were allocated on a site, and the times in which that is not fully known.
    fn rows(
        &mut self,
        node_period: &mut NodePeriod,
        evidence: &NodeEvidence,
        tenancies: &[PodInterval<'a>],
    ) -> (Vec<LedgerRow>, Vec<Span>) {
        if node_period.availability == NodeAvailability::Unobserved {
            return (Vec::new(), vec![node_period.span]);
        }
        let mut rows = Vec::new();
        let mut blind = Vec::new();
        let mut claimed = Vec::new();
        let mut asks: HashMap<u32, Ask> = HashMap::default();
        // Where a device plugin hands out the GPUs, a claim is for something else.
        let has_plugin = node_period
            .node
            .advertised_resources()
            .any(|name| node_period.supply.selection.rule(name).is_some());
        let may_be_claimed = !has_plugin || !evidence.devices.is_empty();
        for tenancy in tenancies {
            let Some(span) = tenancy.span.overlap(node_period.span) else { continue };
            let pod = tenancy.pod;
            let ask =
                asks.entry(pod.demand).or_insert_with(|| self.ask(node_period, self.demand(pod)));
            rows.extend(
                ask.holds.iter().map(|&hold| LedgerRow::new(span, tenancy.pod_version, hold)),
            );
            node_period
                .pods_without_requests
                .extend(ask.holds.is_empty().then_some((span, tenancy.pod_version)));
            let mut flag = |problem: DataProblem, span| {
                let name = || {
                    format!("{}/{}", self.facts.text(pod.namespace), self.facts.text(pod.name))
                        .into()
                };
                let subject =
                    if problem.names_pods() { name() } else { node_period.machine.node.clone() };
                node_period.problems.push(ProblemOccurrence { problem, subject, span });
            };
            for problem in ask.problems.iter() {
                flag(problem.clone(), span);
            }
            if tenancy.has_estimated_end
                && span.end == tenancy.span.end
                && (ask.has_devices || pod.has_claims())
            {
                flag(DataProblem::EstimatedPodEnd, Span::new(span.end - 1, span.end + 1));
            }
            if let Some(since) = tenancy.terminating
                && let Some(span) = span.overlap(Span::new(since, span.end))
            {
                flag(DataProblem::StillTerminating, span);
            }
            // A request that the scheduler backs with a claim of its own is charged as the request.
            if !ask.has_devices {
                let claims = self.claims.of(pod);
                if claims.has_unseen && may_be_claimed {
                    flag(DataProblem::UnseenClaim, span);
                    blind.push(span);
                }
                claimed.extend(
                    claims.devices.into_iter().map(|claim| (claim, span, tenancy.pod_version)),
                );
            }
        }
        rows.extend(claims::rows(node_period, evidence, claimed, &mut self.holds));
        (rows, Span::union(blind))
    }

    fn ask(&mut self, node_period: &NodePeriod, demand: &PodDemand) -> Ask {
        let (grants, problems) = share::grants(&node_period.supply, demand);
        let has_devices = !grants.is_empty();
        let of_node = |resource| match node_period.node.capacity.get(resource) {
            Some(&capacity @ 1..) => {
                Share::ONE.scale(demand.requests.effective(resource), capacity)
            }
            _ => Share::ZERO,
        };
        // CPU and RAM go with the first hold, so that most pods are one row.
        let mut host = [of_node("cpu"), of_node("memory")];
        let bare = (!has_devices && host != [Share::ZERO; 2]).then_some(None);
        let holds = grants
            .into_iter()
            .map(Some)
            .chain(bare)
            .map(|grant| self.holds.add_grant(grant, std::mem::take(&mut host)));
        Ask { holds: holds.collect(), has_devices, problems }
    }
}

fn unknown_resources(facts: &Facts) -> HashMap<u32, Vec<&Text>> {
    let mut unknown: HashMap<u32, Vec<&Text>> = HashMap::default();
    for (demand, place) in facts.demands.iter().zip(0..) {
        for name in demand
            .requests
            .accelerator_names()
            .filter(|name| accelerator::resource(name) == Classification::Unknown)
        {
            unknown.entry(place).or_default().push(name);
        }
    }
    unknown
}

/// For each cluster and name, which of [`Facts::namespaces`] counts when.
fn namespaces(facts: &Facts) -> HashMap<(&Text, Option<Symbol>), Timeline<u32>> {
    let meta = |copy: u32| &facts.namespaces[copy as usize].object;
    let mut copies: HashMap<_, Vec<(Span, u32)>> = HashMap::default();
    for (seen, copy) in facts.namespaces.iter().zip(0..) {
        let mut span = facts.observed_span(seen);
        // A namespace made anew says nothing of the time before it.
        span.start = seen
            .object
            .created
            .filter(|&created| span.contains(created) && facts.snapshot_hour().is_none())
            .unwrap_or(span.start);
        copies
            .entry((facts.cluster(seen.origin), facts.symbols.get(&seen.object.name)))
            .or_default()
            .push((span, copy));
    }
    let timeline = |mut copies: Vec<(Span, u32)>| {
        copies.sort_by_key(|&(_, copy)| {
            let Observed { origin, during, object } = &facts.namespaces[copy as usize];
            (facts.source(*origin), during.start, object.created, object.resource_version, object)
        });
        Timeline::of(&copies, |a, b| meta(a).labels == meta(b).labels)
    };
    copies.into_iter().map(|(key, copies)| (key, timeline(copies))).collect()
}
