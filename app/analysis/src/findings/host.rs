//! One node in its three views: its sites, its pods and its collector's trace.

use slicebook_accounting::report::owners;
use std::sync::LazyLock;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Device, Rule, Sign, Suspect};
use crate::register::Stake;
use slicebook_accounting::books::Books;
use slicebook_accounting::ledger::{Site, State};
pub use slicebook_accounting::price::Curve;
use slicebook_model::cluster::{Demand, PodCopy, RESERVATION_NAMESPACES, Symbol};
use slicebook_model::gpu::Shape;
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::units::Share;
use slicebook_model::usage::trace::{Trace, when};
use slicebook_model::usage::{DeviceId, Holder, Lasting, Sight};

static NO_TRACE: LazyLock<Trace> = LazyLock::new(Trace::default);

pub(super) struct Host<'a> {
    pub books: &'a Books,
    /// Of every node that had its name, up to the window's end.
    pub sites: &'a [Site],
    /// The last of them.
    pub site: &'a Site,
    /// One for each of `sites`.
    curves: &'a [Curve],
    /// It ends where the cluster was last observed.
    pub window: Span,
    pub trace: &'a Trace,
    /// The pods that were here in the window, by identity.
    pub residents: IndexMap<u128, Resident<'a>, RandomState>,
    index: Index<'a>,
}

/// An audit of a month can have many thousands of pods.
#[derive(Default)]
struct Index<'a> {
    /// By namespace and name: their places among the residents, and what the kubelet gave them.
    names: HashMap<(&'a str, &'a str), Namesakes<'a>>,
    /// What Run:ai's and KAI's reservation pods held.
    reserved: Vec<&'a Lasting<Holder>>,
    collected: Vec<Span>,
}

type Namesakes<'a> = (Vec<usize>, Vec<&'a Lasting<Holder>>);

pub(super) struct Resident<'a> {
    pub pod: &'a PodCopy,
    pub demand: &'a Demand,
    pub holder: u32,
    /// From when it was bound, up to the window's end at most.
    pub span: Span,
    pub share: Share,
    why: Option<&'a str>,
}

impl Resident<'_> {
    pub fn asks_for_gpu(&self) -> bool {
        self.share > Share::ZERO || self.pod.has_claims()
    }
}

/// Each node's sites, with the place of the first in the ledger.
pub(super) fn by_node(books: &Books) -> impl Iterator<Item = (usize, &[Site])> {
    let nodes = books
        .node_periods()
        .chunk_by(|a, b| (&a.machine.node, &a.machine.cluster) == (&b.machine.node, &b.machine.cluster));
    nodes.scan(0, |next, sites| Some((std::mem::replace(next, *next + sites.len()), sites)))
}

/// When a cluster was last observed. A dump's own times say that better than the clock does.
pub(super) fn end_of(books: &Books, cluster: &Text) -> Option<Second> {
    let covered = books.coverage().get(cluster)?.last()?;
    Some(match books.snapshot_hour() {
        Some(hour) => books.facts().last_sign_of_life().map_or(hour.start, |time| time.min(hour.start)),
        None => covered.end,
    })
}

impl<'a> Host<'a> {
    /// `None` if it was not there in the window.
    pub fn new(books: &'a Books, (first, sites): (usize, &'a [Site]), window: Span) -> Option<Host<'a>> {
        let looked = books.snapshot_hour().unwrap_or(window);
        let sites = &sites[..sites.partition_point(|site| site.span.start < looked.end)];
        let site = sites.last().filter(|site| site.span.end > looked.start)?;
        let trace = books.traces().get(&(site.machine.cluster.clone(), site.machine.node.clone()));
        let (curves, trace) =
            (&books.cost_curves()[first..first + sites.len()], trace.map_or(&*NO_TRACE, |trace| trace));
        let mut host =
            Host { books, sites, site, curves, window, trace, residents: IndexMap::default(), index: Index::default() };
        for site in &sites[sites.partition_point(|site| site.span.end <= looked.start)..] {
            for &(span, holder) in &site.bystanders {
                span.overlap(looked).into_iter().for_each(|span| host.house(holder, span, Share::ZERO, None));
            }
            for (row, span) in site.rows_in(looked) {
                let hold = books.allocation(row);
                host.house(row.holder, span, hold.shares[0], books.grant(hold).map(|grant| &*grant.why));
            }
        }
        Some(Host { index: host.indexed(), ..host })
    }

    /// A pod is as its last rows have it.
    fn house(&mut self, holder: u32, span: Span, share: Share, why: Option<&'a str>) {
        let facts = self.books.facts();
        let pod = self.books.pod(holder);
        let end = span.end.min(self.window.end);
        let span = Span::new(pod.bound().unwrap_or(span.start).min(end), end);
        let new = |share, why| Resident { pod, demand: &facts.demands[pod.demand as usize], holder, span, share, why };
        let known = self.residents.entry(pod.identity).or_insert_with(|| new(Share::ZERO, None));
        match span.end.cmp(&known.span.end) {
            std::cmp::Ordering::Greater => *known = new(share, why),
            std::cmp::Ordering::Equal => *known = new(known.share + share, known.why.or(why)),
            std::cmp::Ordering::Less => {}
        }
    }

    pub fn cluster(&self) -> &'a Text {
        &self.site.machine.cluster
    }

    pub fn name(&self) -> &'a Text {
        &self.site.machine.node
    }

    pub fn text(&self, symbol: Symbol) -> &'a str {
        self.books.facts().text(symbol)
    }

    pub fn is_standing(&self) -> bool {
        self.site.span.end >= self.window.end && self.site.state != State::Unobserved
    }

    /// The pods that are still here.
    pub fn present(&self) -> impl Iterator<Item = &Resident<'a>> {
        self.residents.values().filter(|resident| resident.span.end == self.window.end)
    }

    pub fn with_uid(&self, uid: &str) -> Option<&Resident<'a>> {
        let (_, any) = self.residents.first()?;
        self.residents.get(&self.books.facts().identity_of_uid(any.pod.origin, uid))
    }

    pub fn is(&self, resident: &Resident, namespace: &str, name: &str) -> bool {
        self.text(resident.pod.name) == name && self.text(resident.pod.namespace) == namespace
    }

    fn indexed(&self) -> Index<'a> {
        let (mut names, holders) = (HashMap::<_, Namesakes>::default(), &self.trace.holders);
        for (place, Resident { pod, .. }) in self.residents.values().enumerate() {
            names.entry((self.text(pod.namespace), self.text(pod.name))).or_default().0.push(place);
        }
        holders.iter().for_each(|own| names.entry((&own.value.namespace, &own.value.pod)).or_default().1.push(own));
        let reserved =
            holders.iter().filter(|own| RESERVATION_NAMESPACES.contains(&own.value.namespace.as_str())).collect();
        Index {
            names,
            reserved,
            collected: self.observed().iter().flat_map(|span| span.within(&self.trace.covered)).collect(),
        }
    }

    /// The kubelet tells no UIDs.
    pub fn named<'s>(&'s self, holder: &'s Holder) -> impl Iterator<Item = &'s Resident<'a>> {
        let names: &'s HashMap<(&'s str, &'s str), _> = &self.index.names;
        names
            .get(&(&holder.namespace, &holder.pod))
            .into_iter()
            .flat_map(|own| &own.0)
            .map(|&place| &self.residents[place])
    }

    /// The pod that the kubelet meant at some time.
    pub fn holding<'s>(&'s self, holder: &'s Holder, span: Span) -> Option<&'s Resident<'a>> {
        self.named(holder).filter(|each| each.span.overlap(span).is_some()).max_by_key(|each| each.span.end)
    }

    /// Run:ai and KAI give out fractions of the cards that their reservation pods hold, so those count for such a pod.
    pub fn grants(&self, resident: &Resident) -> impl Iterator<Item = &'a Lasting<Holder>> + Clone {
        let (index, is_fraction) = (&self.index, resident.demand.asks_for_fraction());
        let own = index.names.get(&(self.text(resident.pod.namespace), self.text(resident.pod.name)));
        own.into_iter().flat_map(|own| &own.1).chain(index.reserved.iter().take_while(move |_| is_fraction)).copied()
    }

    pub fn path(&self, resident: &Resident) -> String {
        format!("{}/{}", self.text(resident.pod.namespace), self.text(resident.pod.name))
    }

    /// The times in the window for which its pods are known.
    pub fn observed(&self) -> Vec<Span> {
        let recent = self.sites.iter().rev().take_while(|site| site.span.end > self.window.start);
        Span::union(
            recent.filter(|site| site.state != State::Unobserved).filter_map(|site| site.span.overlap(self.window)),
        )
    }

    /// The times in which both its pods are known and its collector had these sights.
    pub fn seen(&self, sights: &[Sight]) -> Vec<Span> {
        let both = |spans: Vec<Span>, others: &[Span]| spans.iter().flat_map(|span| span.within(others)).collect();
        let collected = self.index.collected.clone();
        sights.iter().fold(collected, |spans, sight| both(spans, &when(&self.trace.sights, |own| own == sight)))
    }

    /// The part of a card that a device is.
    pub fn size(&self, device: &DeviceId, time: Second) -> Share {
        let profile = || self.trace.card(device, time)?.instance(device.instance?)?.profile.as_deref();
        let Some(profile) = profile() else { return self.site.supply.whole() };
        let offered = self.site.supply.devices.iter().find(|devices| devices.profile.as_deref() == Some(profile));
        let by_slices = || {
            Shape::of(self.site.supply.model, profile).map(|shape| Share::ONE.scale(shape.compute.0, shape.compute.1))
        };
        offered.map(|devices| devices.size).or_else(by_slices).unwrap_or(Share::ONE)
    }

    pub fn device(&self, id: &DeviceId, time: Second) -> Device {
        Device {
            id: id.clone(),
            name: self.trace.card(id, time).map_or(id.card.clone(), |card| card.title(id.instance).into()),
        }
    }

    pub fn suspect(&self, resident: &Resident) -> Suspect {
        let (facts, pod) = (self.books.facts(), resident.pod);
        let namespace = self.books.pod_version(resident.holder).namespace();
        let mut labels =
            namespace.map(|copy| facts.namespaces[copy as usize].object.labels.clone()).unwrap_or_default();
        labels.extend(facts.labels(pod).iter().map(|&(key, value)| (self.text(key).into(), self.text(value).into())));
        Suspect {
            namespace: self.text(pod.namespace).into(),
            name: self.text(pod.name).into(),
            uid: facts.uid(pod).into(),
            workload: self.text(pod.workload).into(),
            owner: owners(self.books).of(resident.holder).map(|(owner, _)| owner.into()),
            labels,
            bound: pod.bound(),
            allocated: resident.why.map(String::from),
        }
    }

    /// A sign on this node, with so many of its cards at stake.
    pub fn sign(&self, rule: Rule, span: Span, gpus: f64, summary: String) -> Sign {
        Sign {
            cluster: Some(self.cluster().clone()),
            node: Some(self.name().clone()),
            gpus,
            stakes: vec![Stake { node: self.name().clone(), span, gpus }],
            ..Sign::new(rule, span, summary)
        }
    }

    /// With all of a device at stake. `summary` gets its name.
    pub fn device_sign(&self, rule: Rule, span: Span, id: &DeviceId, summary: impl FnOnce(&str) -> String) -> Sign {
        let device = self.device(id, span.start);
        let sign = self.sign(rule, span, self.size(id, span.start).to_f64(), summary(&device.name));
        Sign { subject: device.name.clone(), device: Some(device), ..sign }
    }

    pub fn cards(&self) -> f64 {
        self.site.supply.cards.to_f64()
    }

    /// The observed time up to now in which it has had no price, if it has none.
    pub fn unpriced(&self) -> Option<Span> {
        let end = self.window.end;
        if self.books.is_snapshot() {
            return self.curves.last()?.step_at(end).quote.is_err().then_some(Span::new(end, end));
        }
        let steps = self.curves.iter().flat_map(|curve| &curve.steps).rev().skip_while(|step| step.span.start >= end);
        let unpriced = Span::union(steps.take_while(|step| step.quote.is_err()).map(|step| step.span));
        let observed_since = self.books.coverage()[self.cluster()].first()?.start;
        unpriced.last()?.overlap(Span::new(observed_since, end))
    }

    /// A sign of how the node stands, dated from the first of its last sites for which `judge` gives a summary and a stake.
    pub fn standing(&self, rule: Rule, judge: impl Fn(&Site) -> Option<(String, Share)>) -> Option<Sign> {
        let (summary, stake) = judge(self.site)?;
        let end = self.window.end;
        if self.books.is_snapshot() {
            // A dump does not say since when, but a node that has just come is still being set up.
            let is_settled = self
                .site
                .node
                .meta
                .created
                .is_none_or(|created| end - created >= rule.spec().patience || created == end);
            return Some(self.sign(rule, Span::new(end, end), stake.to_f64(), summary).ripe_if(is_settled));
        }
        let mut start = self.site.span.start;
        for site in self.sites.iter().rev().skip(1) {
            if site.span.end != start || site.node.meta.uid != self.site.node.meta.uid || judge(site).is_none() {
                break;
            }
            start = site.span.start;
        }
        Some(self.sign(rule, Span::new(start, end), stake.to_f64(), summary))
    }
}
