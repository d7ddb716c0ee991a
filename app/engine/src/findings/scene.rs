//! The fleet as the rules see it, and how far each kind of evidence reaches.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::host::{Host, by_node, end_of};
use super::rule::Basis;
use super::rules::drift::is_settled;
use super::{LOOK_BACK, Sign};
use crate::books::Books;
use crate::text::Text;
use crate::time::{DAY, Second, Span};
use crate::usage::Gauge;
use crate::usage::digest::Digest;

pub(super) struct Scene<'a> {
    pub books: &'a Books,
    pub now: Second,
    /// When each cluster was last observed.
    pub ends: BTreeMap<&'a Text, Second>,
    /// In order of cluster and name, with those that have only just gone.
    pub hosts: Vec<Host<'a>>,
}

impl<'a> Scene<'a> {
    pub fn new(books: &'a Books, now: Second) -> Scene<'a> {
        let ends: BTreeMap<_, _> =
            books.ledger.coverage.keys().filter_map(|name| Some((name, end_of(books, name)?))).collect();
        let host = |node: (usize, &'a [crate::ledger::Site])| {
            let machine = &node.1[0].machine;
            let end = *ends.get(&machine.cluster)?;
            let trace = books.traces.get(&(machine.cluster.clone(), machine.node.clone()));
            let traced = trace.and_then(|trace| trace.covered.first()).map_or(end, |span| span.start);
            Host::new(books, node, Span::new(traced.min(end - LOOK_BACK), end))
        };
        let hosts = by_node(books).collect::<Vec<_>>().into_par_iter().filter_map(host).collect();
        Scene { books, now, ends, hosts }
    }

    pub fn standing(&self) -> impl Iterator<Item = &Host<'a>> {
        self.hosts.iter().filter(|host| host.is_standing())
    }

    pub fn host(&self, cluster: &Text, node: &Text) -> Option<&Host<'a>> {
        let place = self.hosts.binary_search_by_key(&(cluster, node), |host| (host.cluster(), host.name()));
        Some(&self.hosts[place.ok()?])
    }

    /// The digests of a node, or under the empty name of a cluster's inference servers, the newest first.
    pub fn digests(&self, cluster: &Text, node: &str, window: Span) -> impl Iterator<Item = &'a Digest> + use<'a> {
        self.books.measurements.of(cluster, node).into_iter().flat_map(move |journal| journal.during(window).rev())
    }

    /// Up to when the sign would have been seen again if it still held. `None` if nothing tells.
    pub fn horizon(&self, sign: &Sign) -> Option<Second> {
        let basis = sign.rule.spec().basis;
        let Some(cluster) = &sign.cluster else {
            return Some(self.books.covered().map_or(self.now, |covered| covered.end.min(self.now)));
        };
        let Some(&end) = self.ends.get(cluster).filter(|_| basis != Basis::Clock) else {
            return Some(self.now);
        };
        let Some(host) =
            sign.node.as_ref().and_then(|node| self.host(cluster, node)).filter(|host| host.site.span.end >= end)
        else {
            return Some(end);
        };
        let has_left =
            sign.pod.as_ref().is_some_and(|pod| !host.present().any(|each| host.is(each, &pod.namespace, &pod.name)));
        let digests = |node| self.digests(cluster, node, Span::new(end - DAY, end));
        let last = match basis {
            Basis::Cluster | Basis::Clock => host.observed().last().map(|span| span.end),
            Basis::Activity | Basis::Traffic if has_left => Some(end),
            Basis::Registration => host.sites.iter().rfind(|site| is_settled(site)).map(|site| site.span.end),
            Basis::Sights(sights) => host.seen(sights).last().map(|span| span.end),
            Basis::Collector => host.trace.end(),
            Basis::Activity => {
                let lasts =
                    digests(host.name()).flat_map(|digest| &digest.devices).filter_map(|track| track.stretches.last());
                lasts.filter(|last| last.figures.gauge(Gauge::Kernel).seconds > 0.0).map(|last| last.span().end).max()
            }
            Basis::Traffic => {
                let is_its = |pod: &Text| sign.pod.as_ref().is_some_and(|own| own.name == *pod);
                let tracks = digests("").flat_map(|digest| &digest.servers).filter(|track| is_its(&track.subject.pod));
                tracks.filter_map(|track| Some(track.hull()?.end)).max()
            }
        };
        last.map(|last| last.min(end))
    }
}
