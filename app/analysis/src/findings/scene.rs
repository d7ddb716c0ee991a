//! The fleet as the rules see it, and how far each kind of evidence reaches.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::host::{Host, by_node, end_of};
use super::rules::drift::is_settled;
use super::{LOOK_BACK, Outlook, Sign};
use crate::register::Basis;
use slicebook_accounting::books::Books;
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::usage::activity::Seat;
use slicebook_model::usage::digest::Digest;
use slicebook_model::usage::{Gauge, Sight};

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
            books.coverage().keys().filter_map(|name| Some((name, end_of(books, name)?))).collect();
        let host = |node: (usize, &'a [slicebook_accounting::ledger::Site])| {
            let machine = &node.1[0].machine;
            let end = *ends.get(&machine.cluster)?;
            let trace = books.traces().get(&(machine.cluster.clone(), machine.node.clone()));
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
        self.books.measurements().of(cluster, node).into_iter().flat_map(move |journal| journal.during(window).rev())
    }

    /// The last unbroken time in which the sign would have been seen again if it held.
    pub fn vigil(&self, sign: &Sign, budgets: &[Outlook]) -> Option<Span> {
        let basis = sign.rule.spec().basis;
        let observed = sign.cluster.as_ref().and_then(|cluster| self.books.coverage().get(cluster)?.last().copied());
        let (Some(cluster), Some(observed)) = (&sign.cluster, observed.filter(|_| basis != Basis::Clock)) else {
            let is_unknown = |outlook: &Outlook| outlook.budget.name == sign.subject && outlook.forecast.is_none();
            return match basis {
                Basis::Budget if budgets.iter().any(is_unknown) => None,
                Basis::Budget => Some(Span::new(0, self.books.covered()?.end.min(self.now))),
                _ => Some(Span::new(0, self.now)),
            };
        };
        let Some(host) = sign
            .node
            .as_ref()
            .and_then(|node| self.host(cluster, node))
            .filter(|host| host.site.span.end >= observed.end)
        else {
            return Some(observed);
        };
        let has_left =
            sign.pod.as_ref().is_some_and(|pod| !host.present().any(|each| host.is(each, &pod.namespace, &pod.name)));
        let settled = || {
            Span::union(
                host.sites
                    .iter()
                    .rev()
                    .take_while(|site| site.span.end > host.window.start)
                    .filter(|site| is_settled(site))
                    .map(|site| site.span),
            )
        };
        let digests = |node| self.digests(cluster, node, host.window);
        let spans = match basis {
            Basis::Cluster | Basis::Clock | Basis::Budget => host.observed(),
            Basis::Activity | Basis::Traffic if has_left => host.observed(),
            Basis::Registration => settled(),
            Basis::Inventory => host.seen(&[Sight::Cards]).iter().flat_map(|span| span.within(&settled())).collect(),
            Basis::Sights(sights) => host.seen(sights),
            Basis::Collector => host.seen(&[]),
            Basis::Activity => {
                let is_its = |seat: &Seat| {
                    sign.device
                        .as_ref()
                        .is_none_or(|own| (&own.id.card, own.id.instance) == (&seat.card, seat.instance))
                };
                let tracks =
                    digests(host.name()).flat_map(|digest| &digest.devices).filter(|track| is_its(&track.subject));
                let measured = tracks
                    .flat_map(|track| track.during(host.window))
                    .filter(|(stretch, _)| stretch.figures.gauge(Gauge::Kernel).seconds > 0.0);
                Span::union(measured.map(|(_, span)| span))
            }
            Basis::Traffic => {
                let is_its = |pod: &Text| sign.pod.as_ref().is_some_and(|own| own.name == *pod);
                let tracks = digests("").flat_map(|digest| &digest.servers).filter(|track| is_its(&track.subject.pod));
                Span::union(tracks.flat_map(|track| track.during(host.window)).map(|(_, span)| span))
            }
        };
        spans.last()?.overlap(observed)
    }
}
