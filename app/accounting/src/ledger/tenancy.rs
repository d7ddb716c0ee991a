//! Turns the pods of one node into its sites' rows.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::claims::{self, Claims};
use super::epoch::{self, Epochs};
use super::node::NodeLife;
use super::pod::PodLife;
use super::settle::{self, peak_cards};
use super::timeline::Timeline;
use super::{Holder, Holds, Row, Site, State, site};
use crate::note::{Flag, Problem};
use crate::price::Pricer;
use crate::share::{self, Count, Evidence, Strength};
use slicebook_model::accelerator::{self, Class};
use slicebook_model::cluster::{Demand, Ending, Facts, PodCopy, Seen, Source, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::units::Share;

pub struct Tenancies<'a> {
    facts: &'a Facts,
    namespaces: HashMap<(&'a Text, Option<Symbol>), Timeline<u32>>,
    claims: Claims<'a>,
    /// By demand, the resources in it that the table lacks. Few have any.
    unknown: HashMap<u32, Vec<&'a Text>>,
    cuts: &'a [Second],
    holders: Vec<Holder>,
    holds: Holds,
}

/// A holder's time on its node.
struct Tenancy<'a> {
    span: Span,
    holder: u32,
    pod: &'a PodCopy,
    /// When it was asked to go, if files do not show it gone.
    terminating: Option<Second>,
    has_estimated_end: bool,
}

/// What one demand comes to on one site.
struct Ask {
    holds: Vec<u32>,
    has_devices: bool,
    problems: Vec<Problem>,
}

impl<'a> Tenancies<'a> {
    pub fn new(facts: &'a Facts, cuts: &'a [Second], pods: usize) -> Self {
        Self {
            facts,
            namespaces: namespaces(facts),
            claims: Claims::new(facts),
            unknown: unknown_resources(facts),
            cuts,
            holders: Vec::with_capacity(pods),
            holds: Holds::default(),
        }
    }

    pub fn finish(self) -> (Vec<Holder>, Holds) {
        (self.holders, self.holds)
    }

    /// The settled sites of a node: none if it has no GPUs. What is left out of them is added to `flags`.
    pub fn sites(
        &mut self,
        node: &NodeLife<'a>,
        pods: Vec<PodLife>,
        pricer: &Pricer,
        flags: &mut Vec<Flag>,
    ) -> Vec<Site> {
        let vendor_of_pod = |life: &PodLife| {
            let pod = &self.facts.pods[life.last as usize];
            let demand = self.demand(pod);
            let claims = self.claims.of(pod);
            let is_idle = !demand.wants_accelerator && claims.devices.is_empty();
            if is_idle {
                None
            } else {
                share::vendor_of_pod(demand, claims.devices.iter().flat_map(|(_, devices)| *devices))
            }
        };
        let vendor_of_pods = LazyCell::new(|| pods.iter().find_map(vendor_of_pod));
        let asked = self.unknown_resources(&pods);
        let Epochs { billed: epochs, flags: left_out } =
            epoch::epochs(node, pricer, self.facts.snapshot_hour().is_some(), &asked, || *vendor_of_pods);
        flags.extend(left_out);
        let Some(first) = epochs.first() else { return Vec::new() };
        let is_counted = first.tally.count.is_some();
        let tenancies = self.tenancies(node, &pods);
        let mut least =
            Count { cards: Share::ONE, source: "the least that fits what it runs", strength: Strength::Capacity };
        if !is_counted {
            let cut = epochs.iter().map(|epoch| share::cut_cards(&epoch.evidence, epoch.machine.known_model())).max();
            let held = site::sites(&epochs, least).into_iter().map(|(mut site, evidence)| {
                let (rows, _) = self.rows(&mut site, evidence, &tenancies);
                peak_cards(site.span, &rows, &self.holds)
            });
            least.cards = Share::cards(held.chain(cut).fold(1, u64::max));
        }
        let settled = site::sites(&epochs, least).into_iter().map(|(mut site, evidence)| {
            let (rows, blind) = self.rows(&mut site, evidence, &tenancies);
            settle::settle(&mut site, rows, &blind, &mut self.holds);
            if let Some(span) = node.terminating.and_then(|since| site.span.overlap(Span::new(since, site.span.end))) {
                site.flag(Problem::StillTerminating, span);
            }
            if node.has_estimated_end && site.span.end == node.span.end {
                site.flag(Problem::EstimatedNodeEnd, Span::new(node.span.end - 1, node.span.end + 1));
            }
            site
        });
        settled.collect()
    }

    fn unknown_resources(&self, pods: &[PodLife]) -> BTreeSet<&'a Text> {
        if self.unknown.is_empty() {
            return BTreeSet::new();
        }
        // Any name can stand for a class of DRA devices, and then the pod's claim tells what it holds.
        let unclaimed = pods.iter().map(|life| &self.facts.pods[life.last as usize]).filter(|pod| !pod.has_claims());
        unclaimed.filter_map(|pod| self.unknown.get(&pod.demand)).flatten().copied().collect()
    }

    fn demand(&self, pod: &PodCopy) -> &'a Demand {
        &self.facts.demands[pod.demand as usize]
    }

    fn tenancies(&mut self, node: &NodeLife<'a>, pods: &[PodLife]) -> Vec<Tenancy<'a>> {
        let mut tenancies = Vec::with_capacity(pods.len());
        for life in pods {
            let last = &self.facts.pods[life.last as usize];
            let namespace = self.namespaces.get(&(node.cluster, Some(last.namespace)));
            let is_of_files = self.facts.source(last.origin) == Source::Files && self.facts.snapshot_hour().is_none();
            let terminating =
                if let (Ending::Terminating(since), true) = (last.ending(), is_of_files) { Some(since) } else { None };
            let mut add = |span: Span| {
                let copy = life.versions.as_ref().map_or(life.last, |versions| versions.at(span.start));
                let holder = self.holders.len() as u32;
                self.holders.push(Holder::new(copy, namespace.map(|versions| versions.at(span.start))));
                let has_estimated_end = life.has_estimated_end && span.end == life.span.end;
                tenancies.push(Tenancy {
                    span,
                    holder,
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
            if changes.peek().is_some() { life.span.cut(changes).into_iter().for_each(add) } else { add(life.span) }
        }
        tenancies
    }

    /// What pods were allocated on a site, and the times in which that is not fully known.
    fn rows(&mut self, site: &mut Site, evidence: &Evidence, tenancies: &[Tenancy<'a>]) -> (Vec<Row>, Vec<Span>) {
        if site.state == State::Unobserved {
            return (Vec::new(), vec![site.span]);
        }
        let (mut rows, mut blind, mut claimed) = (Vec::new(), Vec::new(), Vec::new());
        let mut asks: HashMap<u32, Ask> = HashMap::default();
        // Where a device plugin hands out the GPUs, a claim is for something else.
        let has_plugin = site.node.advertised().any(|name| site.supply.selection.rule(name).is_some());
        let may_be_claimed = !has_plugin || !evidence.devices.is_empty();
        for tenancy in tenancies {
            let Some(span) = tenancy.span.overlap(site.span) else { continue };
            let pod = tenancy.pod;
            let ask = asks.entry(pod.demand).or_insert_with(|| self.ask(site, self.demand(pod)));
            rows.extend(ask.holds.iter().map(|&hold| Row::new(span, tenancy.holder, hold)));
            site.bystanders.extend(ask.holds.is_empty().then_some((span, tenancy.holder)));
            let mut flag = |problem: Problem, span| {
                let name = || format!("{}/{}", self.facts.text(pod.namespace), self.facts.text(pod.name)).into();
                let subject = if problem.names_pods() { name() } else { site.machine.node.clone() };
                site.flags.push(Flag { problem, subject, span });
            };
            ask.problems.iter().for_each(|problem| flag(problem.clone(), span));
            if tenancy.has_estimated_end && span.end == tenancy.span.end && (ask.has_devices || pod.has_claims()) {
                flag(Problem::EstimatedPodEnd, Span::new(span.end - 1, span.end + 1));
            }
            if let Some(since) = tenancy.terminating {
                span.overlap(Span::new(since, span.end))
                    .into_iter()
                    .for_each(|span| flag(Problem::StillTerminating, span));
            }
            // A request that the scheduler backs with a claim of its own is charged as the request.
            if !ask.has_devices {
                let claims = self.claims.of(pod);
                if claims.has_unseen && may_be_claimed {
                    flag(Problem::UnseenClaim, span);
                    blind.push(span);
                }
                claimed.extend(claims.devices.into_iter().map(|claim| (claim, span, tenancy.holder)));
            }
        }
        rows.extend(claims::rows(site, evidence, claimed, &mut self.holds));
        (rows, Span::union(blind))
    }

    fn ask(&mut self, site: &Site, demand: &Demand) -> Ask {
        let (grants, problems) = share::grants(&site.supply, demand);
        let has_devices = !grants.is_empty();
        let of_node = |resource| match site.node.capacity.get(resource) {
            Some(&capacity @ 1..) => Share::ONE.scale(demand.requests.effective(resource), capacity),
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
        for name in demand.requests.accelerator_names().filter(|name| accelerator::resource(name) == Class::Unknown) {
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
        let mut span = facts.seen(seen);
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
            let Seen { origin, during, object } = &facts.namespaces[copy as usize];
            (facts.source(*origin), during.start, object.created, object.resource_version, object)
        });
        Timeline::of(&copies, |a, b| meta(a).labels == meta(b).labels)
    };
    copies.into_iter().map(|(key, copies)| (key, timeline(copies))).collect()
}
