//! Who held and who used a device, as each of the three views tells it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Device;
use super::host::{Host, Resident, by_node, end_of};
use super::rules::ungranted::without_grant;
use slicebook_accounting::books::Books;
use slicebook_accounting::ledger::State;
use slicebook_accounting::share::count;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::Card;
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{Second, Span};
use slicebook_model::usage::{DeviceId, Lasting, Owner, Sight};

named_enum! {
    /// Whose word it is.
    View { Plugin = "plugin", Scheduler = "scheduler", Hardware = "hardware" }
}

named_enum! {
    Event {
        /// The node advertised these devices.
        Advertised = "advertised",
        /// The kubelet gave the device to the pod.
        Held = "held",
        /// The scheduler put the pod on the node.
        Placed = "placed",
        /// The driver showed these devices.
        Present = "present",
        /// A process had the device open.
        Used = "used",
        /// The same, and it is known to have had no grant.
        UsedWithoutGrant = "used_without_grant",
        /// Something was in the device's memory.
        Loaded = "loaded",
        /// Hardly a kernel ran on the device.
        Idle = "idle",
        /// Nothing is known of this view.
        Unobserved = "unobserved",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    #[serde(skip, default = "Entry::never")]
    pub span: Span,
    pub from: String,
    pub to: String,
    pub cluster: Text,
    pub node: Text,
    pub view: View,
    pub event: Event,
    pub device: Option<Device>,
    pub namespace: Option<Text>,
    pub pod: Option<Text>,
    pub pod_uid: Option<Text>,
    pub owner: Option<Text>,
    pub pid: Option<u32>,
    /// The process's name, the container and the kubelet's name for the device, or what was allocated or advertised.
    pub detail: String,
}

/// A node, and one of its cards or instances unless all are meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub cluster: Text,
    pub node: Text,
    pub device: Option<DeviceId>,
}

/// From a node's name, `NODE/MINOR`, or the UUID of a card or a MIG device. A card may have been in several nodes.
pub fn targets(books: &Books, name: &str) -> Result<BTreeSet<Target>, String> {
    let (name, facts) = (name.trim(), books.facts());
    let whole = books.node_periods().iter().map(|site| &site.machine).filter(|machine| machine.node == name);
    let mut targets: BTreeSet<_> = whole
        .map(|machine| Target { cluster: machine.cluster.clone(), node: machine.node.clone(), device: None })
        .collect();
    let minor = name.rsplit_once('/').and_then(|(node, minor)| Some((node, Some(minor.parse::<u32>().ok()?))));
    let inventoried = facts.inventories.iter().flat_map(|seen| {
        seen.object.cards.iter().map(move |card| (facts.cluster(seen.origin), &seen.object.node, card))
    });
    let traced = books
        .traces()
        .iter()
        .flat_map(|((cluster, node), trace)| trace.cards.iter().map(move |card| (cluster, node, &card.value)));
    for (cluster, node, card) in inventoried.chain(traced) {
        let instance =
            card.instances.iter().find(|instance| instance.uuids.iter().any(|uuid| uuid.eq_ignore_ascii_case(name)));
        if instance.is_some() || card.uuid.eq_ignore_ascii_case(name) || minor == Some((node, card.minor)) {
            let device = Some(DeviceId { card: card.uuid.clone(), instance: instance.map(|instance| instance.id) });
            targets.insert(Target { cluster: cluster.clone(), node: node.clone(), device });
        }
    }
    let unknown = || {
        format!(
            "`{}` is not known. Give a node's name, a card as NODE/0, or the UUID of a card or a MIG device.",
            excerpt(name)
        )
    };
    if targets.is_empty() { Err(unknown()) } else { Ok(targets) }
}

impl Entry {
    fn never() -> Span {
        Span::new(0, 0)
    }

    fn by(self, host: &Host, resident: Option<&Resident>) -> Entry {
        let Some(pod) = resident.map(|resident| host.suspect(resident)) else { return self };
        Entry { namespace: Some(pod.namespace), pod: Some(pod.name), pod_uid: Some(pod.uid), owner: pod.owner, ..self }
    }
}

struct Clerk<'a> {
    host: Host<'a>,
    device: Option<&'a DeviceId>,
    window: Span,
}

/// In order of time. The books must have the node's trace for the window.
pub fn entries(books: &Books, target: &Target, window: Span) -> Vec<Entry> {
    let node = by_node(books)
        .find(|(_, sites)| (&sites[0].machine.cluster, &sites[0].machine.node) == (&target.cluster, &target.node));
    // Its collector may know of times that the cluster's watch does not.
    let host = node.and_then(|node| Host::new(books, node, window));
    let Some(host) = host.filter(|_| end_of(books, &target.cluster).is_some()) else { return Vec::new() };
    let clerk = Clerk { host, device: target.device.as_ref(), window };
    let mut entries: Vec<Entry> =
        [clerk.grants(), clerk.processes(), clerk.states(), clerk.inventories(), clerk.advertisements(), clerk.holes()]
            .concat();
    entries.extend(clerk.placements(&entries));
    entries.sort_by(|a, b| (a.span, a.view, a.event, &a.pod, a.pid).cmp(&(b.span, b.view, b.event, &b.pod, b.pid)));
    for entry in &mut entries {
        [entry.from, entry.to] = [entry.span.start, entry.span.end].map(slicebook_model::time::rfc3339);
    }
    entries
}

impl Clerk<'_> {
    fn entry(
        &self,
        (view, event): (View, Event),
        span: Span,
        device: Option<&DeviceId>,
        detail: String,
    ) -> Option<Entry> {
        let is_meant =
            |(meant, own): (&DeviceId, &DeviceId)| meant.card == own.card && (meant.instance.is_none() || meant == own);
        let span = span.overlap(self.window).filter(|_| self.device.zip(device).is_none_or(is_meant))?;
        Some(Entry {
            span,
            from: String::new(),
            to: String::new(),
            cluster: self.host.cluster().clone(),
            node: self.host.name().clone(),
            view,
            event,
            device: device.map(|device| self.host.device(device, span.start)),
            namespace: None,
            pod: None,
            pod_uid: None,
            owner: None,
            pid: None,
            detail,
        })
    }

    fn grants(&self) -> Vec<Entry> {
        let grant = |Lasting { span, value: holder }: &Lasting<slicebook_model::usage::Holder>| {
            let detail = holder
                .granted
                .iter()
                .fold(format!("container {}", holder.container), |all, id| format!("{all}, as {id}"));
            let entry = self.entry((View::Plugin, Event::Held), *span, holder.device.as_ref(), detail)?;
            Some(
                Entry { namespace: Some(holder.namespace.clone()), pod: Some(holder.pod.clone()), ..entry }
                    .by(&self.host, self.host.holding(holder, *span)),
            )
        };
        self.host.trace.holders.iter().filter_map(grant).collect()
    }

    fn processes(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for lasting in self.host.trace.processes.iter().filter(|each| each.span.overlap(self.window).is_some()) {
            let (process, ungranted) = (&lasting.value, without_grant(&self.host, lasting));
            let name = process.name.as_deref().unwrap_or("a program");
            let (uid, detail) = match &process.owner {
                Owner::Pod { uid, .. } => (Some(uid), name.into()),
                Owner::Host => (None, format!("{name}, on the host")),
                Owner::Unknown => (None, format!("{name}, of unknown owner")),
            };
            let others = lasting.span.minus(&ungranted).into_iter().map(|span| (span, Event::Used));
            for (span, event) in others.chain(ungranted.into_iter().map(|span| (span, Event::UsedWithoutGrant))) {
                let entry = self.entry((View::Hardware, event), span, Some(&process.device), detail.clone());
                entries.extend(entry.map(|entry| {
                    Entry { pid: Some(process.pid), pod_uid: uid.cloned(), ..entry }
                        .by(&self.host, uid.and_then(|uid| self.host.with_uid(uid)))
                }));
            }
        }
        entries
    }

    fn states(&self) -> Vec<Entry> {
        let trace = self.host.trace;
        let all = trace
            .loaded
            .iter()
            .map(|each| (Event::Loaded, each))
            .chain(trace.idle.iter().map(|each| (Event::Idle, each)));
        all.filter_map(|(event, Lasting { span, value })| {
            self.entry((View::Hardware, event), *span, Some(value), String::new())
        })
        .collect()
    }

    fn inventories(&self) -> Vec<Entry> {
        let cards = &self.host.trace.cards;
        let words = |time: Second| {
            let shown: Vec<&Card> = cards
                .iter()
                .filter(|card| card.span.contains(time) && !card.value.is_unreadable())
                .map(|card| &card.value)
                .collect();
            let mut profiles: Vec<&str> = shown
                .iter()
                .flat_map(|card| &card.instances)
                .filter_map(|instance| instance.profile.as_deref())
                .collect();
            profiles.sort_unstable();
            let cut = profiles.chunk_by(|a, b| a == b).map(|alike| format!(", {} × {}", alike.len(), alike[0]));
            (!shown.is_empty()).then(|| slicebook_model::text::counted(shown.len(), "card") + &cut.collect::<String>())
        };
        let pieces = self.window.cut(cards.iter().flat_map(|card| [card.span.start, card.span.end]));
        self.joined(
            (View::Hardware, Event::Present),
            pieces.into_iter().filter_map(|piece| Some((piece, words(piece.start)?))),
        )
    }

    fn advertisements(&self) -> Vec<Entry> {
        let sites = self
            .host
            .sites
            .iter()
            .filter(|site| site.state != State::Unobserved && site.span.overlap(self.window).is_some());
        let words = sites.map(|site| {
            let node = &site.node;
            let counted = node.advertised().filter(|name| site.supply.selection.rule(name).is_some());
            let offered = counted.map(|name| {
                let [capacity, allocatable] = [&node.capacity, &node.allocatable].map(|amounts| count(amounts, name));
                let part = if allocatable == capacity { String::new() } else { format!("{allocatable} of ") };
                format!("{part}{capacity} × {}", nvidia::short_name(name))
            });
            let nothing = if site.supply.mode == "DRA" { "ResourceSlices" } else { "nothing" };
            (site.span, offered.reduce(|all, next| format!("{all}, {next}")).unwrap_or(nothing.into()))
        });
        self.joined((View::Plugin, Event::Advertised), words)
    }

    /// Neighbours that say the same as one entry.
    fn joined(&self, kind: (View, Event), parts: impl Iterator<Item = (Span, String)>) -> Vec<Entry> {
        let parts: Vec<(Span, String)> = parts.collect();
        let runs = parts.chunk_by(|a, b| a.0.end == b.0.start && a.1 == b.1);
        runs.filter_map(|run| self.entry(kind, run[0].0.hull(run[run.len() - 1].0), None, run[0].1.clone())).collect()
    }

    /// While the node was there.
    fn holes(&self) -> Vec<Entry> {
        let (host, sights) = (&self.host, &self.host.trace.sights);
        let lives = Span::union(host.sites.iter().filter_map(|site| site.span.overlap(self.window)));
        let with = |sight| slicebook_model::usage::trace::when(sights, |&own| own == sight);
        let known = [
            (View::Plugin, with(Sight::Grants), "which device each pod held"),
            (View::Scheduler, host.observed(), "which pods were there"),
            (View::Hardware, with(Sight::Processes), "which processes ran"),
        ];
        let holes = known.iter().flat_map(|(view, known, what)| {
            lives.iter().flat_map(|life| life.minus(known)).map(move |span| (*view, span, what))
        });
        holes
            .filter_map(|(view, span, what)| {
                self.entry((view, Event::Unobserved), span, None, format!("It is not known {what}"))
            })
            .collect()
    }

    /// The pods that the other views name, and every GPU pod that may have held the device.
    fn placements(&self, others: &[Entry]) -> Vec<Entry> {
        let named: BTreeSet<&Text> = others.iter().filter_map(|entry| entry.pod_uid.as_ref()).collect();
        let unknown = Span::union(
            others
                .iter()
                .filter(|entry| (entry.view, entry.event) == (View::Plugin, Event::Unobserved))
                .map(|entry| entry.span),
        );
        let placement = |resident: &Resident| {
            let may_hold =
                resident.asks_for_gpu() && (self.device.is_none() || !resident.span.within(&unknown).is_empty());
            let pod = self.host.suspect(resident);
            let is_only_nearby = self.device.is_some() && !named.contains(&pod.uid);
            let words = pod.allocated.unwrap_or("no GPU".into())
                + if is_only_nearby { ", on this node but perhaps another card" } else { "" };
            let entry = self.entry((View::Scheduler, Event::Placed), resident.span, None, words);
            let has_reach = resident.demand.reach != Default::default() && self.device.is_none();
            entry
                .filter(|_| may_hold || has_reach || named.contains(&pod.uid))
                .map(|entry| entry.by(&self.host, Some(resident)))
        };
        self.host.residents.values().filter_map(placement).collect()
    }
}
