//! One node in its three views: its sites, its pods and its collector's trace.

use slicebook_accounting::report::owners;
use std::sync::LazyLock;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Detection, FindingDevice, FindingPod, Rule};
use crate::tracker::AffectedGpus;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
pub use slicebook_accounting::price::CostCurve;
use slicebook_model::cluster::{CompactPod, PodDemand, RESERVATION_NAMESPACES, Symbol};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::trace::{Trace, spans_where};
use slicebook_model::usage::{ContainerAllocation, DeviceId, SourceCoverage, Spanned};

static NO_TRACE: LazyLock<Trace> = LazyLock::new(Trace::default);

pub(super) struct NodeContext<'a> {
    pub cost_model: &'a CostModel,
    /// Of every node that had its name, up to the window's end.
    pub node_periods: &'a [NodePeriod],
    /// The last of them.
    pub node_period: &'a NodePeriod,
    /// One for each of `sites`.
    curves: &'a [CostCurve],
    /// It ends where the cluster was last observed.
    pub window: Span,
    pub trace: &'a Trace,
    /// The pods that were here in the window, by identity.
    pub residents: IndexMap<u128, NodePod<'a>, RandomState>,
    index: Index<'a>,
}

/// An audit of a month can have many thousands of pods.
#[derive(Default)]
struct Index<'a> {
    /// By namespace and name: their places among the residents, and what the kubelet gave them.
    names: HashMap<(&'a str, &'a str), Namesakes<'a>>,
    /// What Run:ai's and KAI's reservation pods held.
    reserved: Vec<&'a Spanned<ContainerAllocation>>,
    collected: Vec<Span>,
}

type Namesakes<'a> = (Vec<usize>, Vec<&'a Spanned<ContainerAllocation>>);

pub(super) struct NodePod<'a> {
    pub pod: &'a CompactPod,
    pub demand: &'a PodDemand,
    pub holder: u32,
    /// From when it was bound, up to the window's end at most.
    pub span: Span,
    pub share: Share,
    why: Option<&'a str>,
}

impl NodePod<'_> {
    pub fn asks_for_gpu(&self) -> bool {
        self.share > Share::ZERO || self.pod.has_claims()
    }
}

/// Each node's sites, with the place of the first in the ledger.
pub(super) fn by_node(cost_model: &CostModel) -> impl Iterator<Item = (usize, &[NodePeriod])> {
    let nodes = cost_model.node_periods().chunk_by(|a, b| {
        (&a.machine.node, &a.machine.cluster) == (&b.machine.node, &b.machine.cluster)
    });
    nodes.scan(0, |next, node_periods| {
        Some((std::mem::replace(next, *next + node_periods.len()), node_periods))
    })
}

/// When a cluster was last observed. A dump's own times say that better than the clock does.
pub(super) fn end_of(cost_model: &CostModel, cluster: &Text) -> Option<Timestamp> {
    let covered = cost_model.coverage().get(cluster)?.last()?;
    Some(match cost_model.snapshot_hour() {
        Some(hour) => {
            cost_model.facts().latest_activity().map_or(hour.start, |time| time.min(hour.start))
        }
        None => covered.end,
    })
}

impl<'a> NodeContext<'a> {
    /// `None` if it was not there in the window.
    pub fn new(
        cost_model: &'a CostModel,
        (first, node_periods): (usize, &'a [NodePeriod]),
        window: Span,
    ) -> Option<NodeContext<'a>> {
        let looked = cost_model.snapshot_hour().unwrap_or(window);
        let node_periods = &node_periods
            [..node_periods.partition_point(|node_period| node_period.span.start < looked.end)];
        let node_period =
            node_periods.last().filter(|node_period| node_period.span.end > looked.start)?;
        let trace = cost_model
            .traces()
            .get(&(node_period.machine.cluster.clone(), node_period.machine.node.clone()));
        let curves = &cost_model.cost_curves()[first..first + node_periods.len()];
        let trace = trace.map_or(&*NO_TRACE, |trace| trace);
        let mut host = NodeContext {
            cost_model,
            node_periods,
            node_period,
            curves,
            window,
            trace,
            residents: IndexMap::default(),
            index: Index::default(),
        };
        for node_period in &node_periods
            [node_periods.partition_point(|node_period| node_period.span.end <= looked.start)..]
        {
            for &(span, holder) in &node_period.pods_without_requests {
                if let Some(span) = span.overlap(looked) {
                    host.house(holder, span, Share::ZERO, None);
                }
            }
            for (row, span) in node_period.rows_in(looked) {
                let hold = cost_model.allocation(row);
                host.house(
                    row.pod_version,
                    span,
                    hold.charged[0],
                    cost_model.grant(hold).map(|grant| &*grant.explanation),
                );
            }
        }
        Some(NodeContext { index: host.indexed(), ..host })
    }

    /// A pod is as its last rows have it.
    fn house(&mut self, holder: u32, span: Span, share: Share, why: Option<&'a str>) {
        let facts = self.cost_model.facts();
        let pod = self.cost_model.pod(holder);
        let end = span.end.min(self.window.end);
        let span = Span::new(pod.bound().unwrap_or(span.start).min(end), end);
        let new = |share, why| NodePod {
            pod,
            demand: &facts.demands[pod.demand as usize],
            holder,
            span,
            share,
            why,
        };
        let known = self.residents.entry(pod.identity).or_insert_with(|| new(Share::ZERO, None));
        match span.end.cmp(&known.span.end) {
            std::cmp::Ordering::Greater => *known = new(share, why),
            std::cmp::Ordering::Equal => *known = new(known.share + share, known.why.or(why)),
            std::cmp::Ordering::Less => {}
        }
    }

    pub fn cluster(&self) -> &'a Text {
        &self.node_period.machine.cluster
    }

    pub fn name(&self) -> &'a Text {
        &self.node_period.machine.node
    }

    pub fn text(&self, symbol: Symbol) -> &'a str {
        self.cost_model.facts().text(symbol)
    }

    pub fn is_standing(&self) -> bool {
        self.node_period.span.end >= self.window.end
            && self.node_period.availability != NodeAvailability::Unobserved
    }

    /// The pods that are still here.
    pub fn present(&self) -> impl Iterator<Item = &NodePod<'a>> {
        self.residents.values().filter(|resident| resident.span.end == self.window.end)
    }

    pub fn with_uid(&self, uid: &str) -> Option<&NodePod<'a>> {
        let (_, any) = self.residents.first()?;
        self.residents.get(&self.cost_model.facts().identity_of_uid(any.pod.origin, uid))
    }

    pub fn is(&self, resident: &NodePod, namespace: &str, name: &str) -> bool {
        self.text(resident.pod.name) == name && self.text(resident.pod.namespace) == namespace
    }

    fn indexed(&self) -> Index<'a> {
        let mut names = HashMap::<_, Namesakes>::default();
        let holders = &self.trace.allocations;
        for (place, NodePod { pod, .. }) in self.residents.values().enumerate() {
            names.entry((self.text(pod.namespace), self.text(pod.name))).or_default().0.push(place);
        }
        for own in holders.iter() {
            names.entry((&own.value.namespace, &own.value.pod)).or_default().1.push(own);
        }
        let reserved = holders
            .iter()
            .filter(|own| RESERVATION_NAMESPACES.contains(&own.value.namespace.as_str()))
            .collect();
        Index {
            names,
            reserved,
            collected: self
                .observed()
                .iter()
                .flat_map(|span| span.within(&self.trace.covered))
                .collect(),
        }
    }

    /// The kubelet tells no UIDs.
    pub fn named<'s>(
        &'s self,
        holder: &'s ContainerAllocation,
    ) -> impl Iterator<Item = &'s NodePod<'a>> {
        let names: &'s HashMap<(&'s str, &'s str), _> = &self.index.names;
        names
            .get(&(&holder.namespace, &holder.pod))
            .into_iter()
            .flat_map(|own| &own.0)
            .map(|&place| &self.residents[place])
    }

    /// The pod that the kubelet meant at some time.
    pub fn holding<'s>(
        &'s self,
        holder: &'s ContainerAllocation,
        span: Span,
    ) -> Option<&'s NodePod<'a>> {
        self.named(holder)
            .filter(|each| each.span.overlap(span).is_some())
            .max_by_key(|each| each.span.end)
    }

    /// Run:ai and KAI give out fractions of the cards that their reservation pods hold, so those count for such a pod.
    pub fn grants(
        &self,
        resident: &NodePod,
    ) -> impl Iterator<Item = &'a Spanned<ContainerAllocation>> + Clone {
        let index = &self.index;
        let is_fraction = resident.demand.asks_for_fraction();
        let own =
            index.names.get(&(self.text(resident.pod.namespace), self.text(resident.pod.name)));
        own.into_iter()
            .flat_map(|own| &own.1)
            .chain(index.reserved.iter().take_while(move |_| is_fraction))
            .copied()
    }

    pub fn path(&self, resident: &NodePod) -> String {
        format!("{}/{}", self.text(resident.pod.namespace), self.text(resident.pod.name))
    }

    /// The times in the window for which its pods are known.
    pub fn observed(&self) -> Vec<Span> {
        let recent = self
            .node_periods
            .iter()
            .rev()
            .take_while(|node_period| node_period.span.end > self.window.start);
        Span::union(
            recent
                .filter(|node_period| node_period.availability != NodeAvailability::Unobserved)
                .filter_map(|node_period| node_period.span.overlap(self.window)),
        )
    }

    /// The times in which both its pods are known and its collector had these sights.
    pub fn seen(&self, sights: &[SourceCoverage]) -> Vec<Span> {
        let both = |spans: Vec<Span>, others: &[Span]| {
            spans.iter().flat_map(|span| span.within(others)).collect()
        };
        let collected = self.index.collected.clone();
        sights.iter().fold(collected, |spans, sight| {
            both(spans, &spans_where(&self.trace.coverage, |own| own == sight))
        })
    }

    /// The part of a card that a device is.
    pub fn size(&self, device: &DeviceId, time: Timestamp) -> Share {
        let profile =
            || self.trace.gpu(device, time)?.instance(device.instance?)?.profile.as_deref();
        let Some(profile) = profile() else { return self.node_period.supply.whole_gpu() };
        let offered = self
            .node_period
            .supply
            .devices
            .iter()
            .find(|devices| devices.profile.as_deref() == Some(profile));
        let by_slices = || {
            MigShape::of(self.node_period.supply.model, profile)
                .map(|shape| Share::ONE.scale(shape.compute.0, shape.compute.1))
        };
        offered.map(|devices| devices.size).or_else(by_slices).unwrap_or(Share::ONE)
    }

    pub fn device(&self, id: &DeviceId, time: Timestamp) -> FindingDevice {
        FindingDevice {
            id: id.clone(),
            name: self
                .trace
                .gpu(id, time)
                .map_or(id.card.clone(), |card| card.display_name(id.instance).into()),
        }
    }

    pub fn suspect(&self, resident: &NodePod) -> FindingPod {
        let facts = self.cost_model.facts();
        let pod = resident.pod;
        let namespace = self.cost_model.pod_version(resident.holder).namespace_index();
        let mut labels = namespace
            .map(|copy| facts.namespaces[copy as usize].object.labels.clone())
            .unwrap_or_default();
        labels.extend(
            facts
                .labels(pod)
                .iter()
                .map(|&(key, value)| (self.text(key).into(), self.text(value).into())),
        );
        FindingPod {
            namespace: self.text(pod.namespace).into(),
            name: self.text(pod.name).into(),
            uid: facts.uid(pod).into(),
            workload: self.text(pod.workload).into(),
            owner: owners(self.cost_model).owner_of(resident.holder).map(|(owner, _)| owner.into()),
            labels,
            bound: pod.bound(),
            allocated: resident.why.map(String::from),
        }
    }

    /// A sign on this node, with so many of its cards at stake.
    pub fn sign(&self, rule: Rule, span: Span, gpus: f64, summary: String) -> Detection {
        Detection {
            cluster: Some(self.cluster().clone()),
            node: Some(self.name().clone()),
            gpus,
            stakes: vec![AffectedGpus { node: self.name().clone(), span, gpus }],
            ..Detection::new(rule, span, summary)
        }
    }

    /// With all of a device at stake. `summary` gets its name.
    pub fn device_sign(
        &self,
        rule: Rule,
        span: Span,
        id: &DeviceId,
        summary: impl FnOnce(&str) -> String,
    ) -> Detection {
        let device = self.device(id, span.start);
        let sign = self.sign(rule, span, self.size(id, span.start).to_f64(), summary(&device.name));
        Detection { subject: device.name.clone(), device: Some(device), ..sign }
    }

    pub fn cards(&self) -> f64 {
        self.node_period.supply.gpus.to_f64()
    }

    /// The observed time up to now in which it has had no price, if it has none.
    pub fn unpriced(&self) -> Option<Span> {
        let end = self.window.end;
        if self.cost_model.is_snapshot() {
            return self.curves.last()?.step_at(end).quote.is_err().then_some(Span::new(end, end));
        }
        let steps = self
            .curves
            .iter()
            .flat_map(|curve| &curve.steps)
            .rev()
            .skip_while(|step| step.span.start >= end);
        let unpriced =
            Span::union(steps.take_while(|step| step.quote.is_err()).map(|step| step.span));
        let observed_since = self.cost_model.coverage()[self.cluster()].first()?.start;
        unpriced.last()?.overlap(Span::new(observed_since, end))
    }

    /// A sign of how the node stands, dated from the first of its last sites for which `judge` gives a summary and a stake.
    pub fn standing(
        &self,
        rule: Rule,
        judge: impl Fn(&NodePeriod) -> Option<(String, Share)>,
    ) -> Option<Detection> {
        let (summary, stake) = judge(self.node_period)?;
        let end = self.window.end;
        if self.cost_model.is_snapshot() {
            // A dump does not say since when, but a node that has just come is still being set up.
            let is_settled =
                self.node_period.node.meta.created.is_none_or(|created| {
                    end - created >= rule.spec().open_after || created == end
                });
            return Some(
                self.sign(rule, Span::new(end, end), stake.to_f64(), summary)
                    .with_past_threshold(is_settled),
            );
        }
        let mut start = self.node_period.span.start;
        for node_period in self.node_periods.iter().rev().skip(1) {
            if node_period.span.end != start
                || node_period.node.meta.uid != self.node_period.node.meta.uid
                || judge(node_period).is_none()
            {
                break;
            }
            start = node_period.span.start;
        }
        Some(self.sign(rule, Span::new(start, end), stake.to_f64(), summary))
    }
}
