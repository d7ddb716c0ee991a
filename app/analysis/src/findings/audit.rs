//! Who held and who used a device, as each of the three views tells it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FindingDevice;
use super::node_context::{NodeContext, NodePod, by_node, end_of};
use super::rules::unallocated_use::without_grant;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_accounting::share::whole_units;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::{DeviceId, ProcessOwner, SourceCoverage, Spanned};

named_enum! {
    /// Whose word it is.
    AuditSource { Plugin = "plugin", Scheduler = "scheduler", Hardware = "hardware" }
}

named_enum! {
    AuditEvent {
        /// The node advertised these devices.
        Advertised = "advertised",
        /// The kubelet gave the device to the pod.
        Allocated = "held",
        /// The scheduler put the pod on the node.
        Placed = "placed",
        /// The driver showed these devices.
        Present = "present",
        /// A process had the device open.
        Used = "used",
        /// The same, and it is known to have had no grant.
        UsedWithoutAllocation = "used_without_grant",
        /// Something was in the device's memory.
        Loaded = "loaded",
        /// Hardly a kernel ran on the device.
        Idle = "idle",
        /// Nothing is known of this view.
        Unobserved = "unobserved",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[serde(skip, default = "AuditEntry::never")]
    pub span: Span,
    pub from: String,
    pub to: String,
    pub cluster: Text,
    pub node: Text,
    pub view: AuditSource,
    pub event: AuditEvent,
    pub device: Option<FindingDevice>,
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
pub struct AuditTarget {
    pub cluster: Text,
    pub node: Text,
    pub device: Option<DeviceId>,
}

/// From a node's name, `NODE/MINOR`, or the UUID of a card or a MIG device. A card may have been in several nodes.
pub fn targets(cost_model: &CostModel, name: &str) -> Result<BTreeSet<AuditTarget>, String> {
    let name = name.trim();
    let facts = cost_model.facts();
    let whole = cost_model
        .node_periods()
        .iter()
        .map(|node_period| &node_period.machine)
        .filter(|machine| machine.node == name);
    let mut targets: BTreeSet<_> = whole
        .map(|machine| AuditTarget {
            cluster: machine.cluster.clone(),
            node: machine.node.clone(),
            device: None,
        })
        .collect();
    let minor = name
        .rsplit_once('/')
        .and_then(|(node, minor)| Some((node, Some(minor.parse::<u32>().ok()?))));
    let inventoried = facts.inventories.iter().flat_map(|seen| {
        seen.object
            .gpus
            .iter()
            .map(move |card| (facts.cluster(seen.origin), &seen.object.node, card))
    });
    let traced = cost_model.traces().iter().flat_map(|((cluster, node), trace)| {
        trace.gpus.iter().map(move |card| (cluster, node, &card.value))
    });
    for (cluster, node, card) in inventoried.chain(traced) {
        let instance = card
            .instances
            .iter()
            .find(|instance| instance.uuids.iter().any(|uuid| uuid.eq_ignore_ascii_case(name)));
        if instance.is_some()
            || card.uuid.eq_ignore_ascii_case(name)
            || minor == Some((node, card.minor))
        {
            let device = Some(DeviceId {
                card: card.uuid.clone(),
                instance: instance.map(|instance| instance.id),
            });
            targets.insert(AuditTarget { cluster: cluster.clone(), node: node.clone(), device });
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

impl AuditEntry {
    fn never() -> Span {
        Span::new(0, 0)
    }

    fn by(self, host: &NodeContext, resident: Option<&NodePod>) -> AuditEntry {
        let Some(pod) = resident.map(|resident| host.suspect(resident)) else { return self };
        AuditEntry {
            namespace: Some(pod.namespace),
            pod: Some(pod.name),
            pod_uid: Some(pod.uid),
            owner: pod.owner,
            ..self
        }
    }
}

struct Clerk<'a> {
    host: NodeContext<'a>,
    device: Option<&'a DeviceId>,
    window: Span,
}

/// In order of time. The books must have the node's trace for the window.
pub fn entries(cost_model: &CostModel, target: &AuditTarget, window: Span) -> Vec<AuditEntry> {
    let node = by_node(cost_model).find(|(_, node_periods)| {
        (&node_periods[0].machine.cluster, &node_periods[0].machine.node)
            == (&target.cluster, &target.node)
    });
    // Its collector may know of times that the cluster's watch does not.
    let host = node.and_then(|node| NodeContext::new(cost_model, node, window));
    let Some(host) = host.filter(|_| end_of(cost_model, &target.cluster).is_some()) else {
        return Vec::new();
    };
    let clerk = Clerk { host, device: target.device.as_ref(), window };
    let mut entries: Vec<AuditEntry> = [
        clerk.grants(),
        clerk.processes(),
        clerk.states(),
        clerk.inventories(),
        clerk.advertisements(),
        clerk.holes(),
    ]
    .concat();
    entries.extend(clerk.placements(&entries));
    entries.sort_by(|a, b| {
        (a.span, a.view, a.event, &a.pod, a.pid).cmp(&(b.span, b.view, b.event, &b.pod, b.pid))
    });
    for entry in &mut entries {
        [entry.from, entry.to] =
            [entry.span.start, entry.span.end].map(slicebook_model::time::rfc3339);
    }
    entries
}

impl Clerk<'_> {
    fn entry(
        &self,
        (view, event): (AuditSource, AuditEvent),
        span: Span,
        device: Option<&DeviceId>,
        detail: String,
    ) -> Option<AuditEntry> {
        let is_meant = |(meant, own): (&DeviceId, &DeviceId)| {
            meant.card == own.card && (meant.instance.is_none() || meant == own)
        };
        let span =
            span.overlap(self.window).filter(|_| self.device.zip(device).is_none_or(is_meant))?;
        Some(AuditEntry {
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

    fn grants(&self) -> Vec<AuditEntry> {
        let grant = |Spanned { span, value: holder }: &Spanned<
            slicebook_model::usage::ContainerAllocation,
        >| {
            let detail =
                holder.granted.iter().fold(format!("container {}", holder.container), |all, id| {
                    format!("{all}, as {id}")
                });
            let entry = self.entry(
                (AuditSource::Plugin, AuditEvent::Allocated),
                *span,
                holder.device.as_ref(),
                detail,
            )?;
            Some(
                AuditEntry {
                    namespace: Some(holder.namespace.clone()),
                    pod: Some(holder.pod.clone()),
                    ..entry
                }
                .by(&self.host, self.host.holding(holder, *span)),
            )
        };
        self.host.trace.allocations.iter().filter_map(grant).collect()
    }

    fn processes(&self) -> Vec<AuditEntry> {
        let mut entries = Vec::new();
        for lasting in
            self.host.trace.processes.iter().filter(|each| each.span.overlap(self.window).is_some())
        {
            let process = &lasting.value;
            let ungranted = without_grant(&self.host, lasting);
            let name = process.name.as_deref().unwrap_or("a program");
            let (uid, detail) = match &process.owner {
                ProcessOwner::Pod { uid, .. } => (Some(uid), name.into()),
                ProcessOwner::Host => (None, format!("{name}, on the host")),
                ProcessOwner::Unknown => (None, format!("{name}, of unknown owner")),
            };
            let others =
                lasting.span.minus(&ungranted).into_iter().map(|span| (span, AuditEvent::Used));
            for (span, event) in others
                .chain(ungranted.into_iter().map(|span| (span, AuditEvent::UsedWithoutAllocation)))
            {
                let entry = self.entry(
                    (AuditSource::Hardware, event),
                    span,
                    Some(&process.device),
                    detail.clone(),
                );
                entries.extend(entry.map(|entry| {
                    AuditEntry { pid: Some(process.pid), pod_uid: uid.cloned(), ..entry }
                        .by(&self.host, uid.and_then(|uid| self.host.with_uid(uid)))
                }));
            }
        }
        entries
    }

    fn states(&self) -> Vec<AuditEntry> {
        let trace = self.host.trace;
        let all = trace
            .loaded
            .iter()
            .map(|each| (AuditEvent::Loaded, each))
            .chain(trace.idle.iter().map(|each| (AuditEvent::Idle, each)));
        all.filter_map(|(event, Spanned { span, value })| {
            self.entry((AuditSource::Hardware, event), *span, Some(value), String::new())
        })
        .collect()
    }

    fn inventories(&self) -> Vec<AuditEntry> {
        let cards = &self.host.trace.gpus;
        let words = |time: Timestamp| {
            let shown: Vec<&PhysicalGpu> = cards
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
            let cut = profiles
                .chunk_by(|a, b| a == b)
                .map(|alike| format!(", {} × {}", alike.len(), alike[0]));
            (!shown.is_empty()).then(|| {
                slicebook_model::text::counted(shown.len(), "card") + &cut.collect::<String>()
            })
        };
        let pieces =
            self.window.cut(cards.iter().flat_map(|card| [card.span.start, card.span.end]));
        self.joined(
            (AuditSource::Hardware, AuditEvent::Present),
            pieces.into_iter().filter_map(|piece| Some((piece, words(piece.start)?))),
        )
    }

    fn advertisements(&self) -> Vec<AuditEntry> {
        let node_periods = self.host.node_periods.iter().filter(|node_period| {
            node_period.availability != NodeAvailability::Unobserved
                && node_period.span.overlap(self.window).is_some()
        });
        let words = node_periods.map(|node_period| {
            let node = &node_period.node;
            let counted = node
                .advertised_resources()
                .filter(|name| node_period.supply.selection.rule(name).is_some());
            let offered = counted.map(|name| {
                let [capacity, allocatable] =
                    [&node.capacity, &node.allocatable].map(|amounts| whole_units(amounts, name));
                let part = if allocatable == capacity {
                    String::new()
                } else {
                    format!("{allocatable} of ")
                };
                format!("{part}{capacity} × {}", nvidia::short_name(name))
            });
            let nothing =
                if node_period.supply.mode == "DRA" { "ResourceSlices" } else { "nothing" };
            (
                node_period.span,
                offered.reduce(|all, next| format!("{all}, {next}")).unwrap_or(nothing.into()),
            )
        });
        self.joined((AuditSource::Plugin, AuditEvent::Advertised), words)
    }

    /// Neighbours that say the same as one entry.
    fn joined(
        &self,
        kind: (AuditSource, AuditEvent),
        parts: impl Iterator<Item = (Span, String)>,
    ) -> Vec<AuditEntry> {
        let parts: Vec<(Span, String)> = parts.collect();
        let runs = parts.chunk_by(|a, b| a.0.end == b.0.start && a.1 == b.1);
        runs.filter_map(|run| {
            self.entry(kind, run[0].0.hull(run[run.len() - 1].0), None, run[0].1.clone())
        })
        .collect()
    }

    /// While the node was there.
    fn holes(&self) -> Vec<AuditEntry> {
        let host = &self.host;
        let sights = &self.host.trace.coverage;
        let lives = Span::union(
            host.node_periods
                .iter()
                .filter_map(|node_period| node_period.span.overlap(self.window)),
        );
        let with = |sight| slicebook_model::usage::trace::spans_where(sights, |&own| own == sight);
        let known = [
            (AuditSource::Plugin, with(SourceCoverage::Allocations), "which device each pod held"),
            (AuditSource::Scheduler, host.observed(), "which pods were there"),
            (AuditSource::Hardware, with(SourceCoverage::Processes), "which processes ran"),
        ];
        let holes = known.iter().flat_map(|(view, known, what)| {
            lives.iter().flat_map(|life| life.minus(known)).map(move |span| (*view, span, what))
        });
        holes
            .filter_map(|(view, span, what)| {
                self.entry(
                    (view, AuditEvent::Unobserved),
                    span,
                    None,
                    format!("It is not known {what}"),
                )
            })
            .collect()
    }

    /// The pods that the other views name, and every GPU pod that may have held the device.
    fn placements(&self, others: &[AuditEntry]) -> Vec<AuditEntry> {
        let named: BTreeSet<&Text> =
            others.iter().filter_map(|entry| entry.pod_uid.as_ref()).collect();
        let unknown = Span::union(
            others
                .iter()
                .filter(|entry| {
                    (entry.view, entry.event) == (AuditSource::Plugin, AuditEvent::Unobserved)
                })
                .map(|entry| entry.span),
        );
        let placement = |resident: &NodePod| {
            let may_hold = resident.asks_for_gpu()
                && (self.device.is_none() || !resident.span.within(&unknown).is_empty());
            let pod = self.host.suspect(resident);
            let is_only_nearby = self.device.is_some() && !named.contains(&pod.uid);
            let words = pod.allocated.unwrap_or("no GPU".into())
                + if is_only_nearby { ", on this node but perhaps another card" } else { "" };
            let entry = self.entry(
                (AuditSource::Scheduler, AuditEvent::Placed),
                resident.span,
                None,
                words,
            );
            let has_reach =
                resident.demand.host_access != Default::default() && self.device.is_none();
            entry
                .filter(|_| may_hold || has_reach || named.contains(&pod.uid))
                .map(|entry| entry.by(&self.host, Some(resident)))
        };
        self.host.residents.values().filter_map(placement).collect()
    }
}
