//! One node as the rules and the audit see it: its periods, its pods and its collector's trace.

use std::cmp::Ordering;
use std::sync::LazyLock;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::price::CostCurve;
use slicebook_accounting::share::NodeEvidence;
use slicebook_model::cluster::{CompactPod, PodDemand, RESERVATION_NAMESPACES, Symbol};
use slicebook_model::gpu::MigShape;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, Share};
use slicebook_model::usage::trace::{Trace, spans_where};
use slicebook_model::usage::{ContainerAllocation, DeviceId, SourceCoverage, Spanned};

static EMPTY_TRACE: LazyLock<Trace> = LazyLock::new(Trace::default);

/// The states of the GPU operator's driver upgrade in which the device plugin may be stopped.
const DRIVER_UPGRADE_STATES: [&str; 3] =
    ["drain-required", "pod-restart-required", "validation-required"];

/// All the periods in which a node name has GPUs, in order of time.
pub(super) struct NodeHistory<'a> {
    periods: Vec<&'a NodePeriod>,
    /// One for each of `periods`.
    curves: Vec<&'a CostCurve>,
}

impl<'a> NodeHistory<'a> {
    /// In order of cluster and name.
    pub fn all(cost_model: &'a CostModel) -> Vec<NodeHistory<'a>> {
        let priced_periods: Vec<_> = cost_model.gpu_node_periods_in(Span::ALWAYS).collect();
        let nodes = priced_periods.chunk_by(|(_, a, _), (_, b, _)| {
            a.machine.node == b.machine.node && a.machine.cluster == b.machine.cluster
        });
        let mut histories = Vec::new();
        for node in nodes {
            let (periods, curves) = node.iter().map(|&(_, period, curve)| (period, curve)).unzip();
            histories.push(NodeHistory { periods, curves });
        }
        histories
    }

    pub fn cluster(&self) -> &'a Text {
        &self.periods[0].machine.cluster
    }

    pub fn name(&self) -> &'a Text {
        &self.periods[0].machine.node
    }

    pub fn trace(&self, cost_model: &'a CostModel) -> &'a Trace {
        match cost_model.traces().get(&(self.cluster().clone(), self.name().clone())) {
            Some(trace) => trace,
            None => &EMPTY_TRACE,
        }
    }
}

/// Whether a node is ready, and neither being repartitioned nor having its driver upgraded.
///
/// Otherwise its device plugin is down for a known reason, and its labels are stale.
pub(super) fn is_settled(period: &NodePeriod) -> bool {
    let evidence = NodeEvidence::of_labels(&period.node);
    let mig_state = evidence.nvidia_label("mig.config.state");
    let upgrade_state = evidence.nvidia_label("gpu-driver-upgrade-state");
    matches!(period.availability, NodeAvailability::Ready | NodeAvailability::Cordoned)
        && mig_state.is_none_or(|state| state == "success")
        && upgrade_state.is_none_or(|state| !DRIVER_UPGRADE_STATES.contains(&state))
        && !period.supply.problems.contains(&DataProblem::InvalidMig)
}

/// The parts of `spans` that lie within `others`.
pub(super) fn intersection(spans: &[Span], others: &[Span]) -> Vec<Span> {
    spans.iter().flat_map(|span| span.within(others)).collect()
}

/// The parts of `spans` that lie outside `others`.
pub(super) fn difference(spans: &[Span], others: &[Span]) -> Vec<Span> {
    spans.iter().flat_map(|span| span.minus(others)).collect()
}

/// A pod that was on the node.
pub(super) struct NodePod<'a> {
    pub pod: &'a CompactPod,
    pub demand: &'a PodDemand,
    pub pod_version: u32,
    /// From when it was bound, up to the window's end at most.
    pub span: Span,
    /// The GPUs that it is charged for.
    pub share: Share,
    /// A description of its GPU allocation.
    pub allocation: Option<&'a str>,
}

impl NodePod<'_> {
    pub fn has_gpus(&self) -> bool {
        self.share > Share::ZERO
    }

    pub fn requests_gpu(&self) -> bool {
        self.has_gpus() || self.pod.has_claims()
    }
}

/// A device that the kubelet gave to a container, and when.
pub(super) type KubeletAllocation = Spanned<ContainerAllocation>;

/// Everything under one namespace and pod name. The kubelet reports no UIDs.
#[derive(Default)]
struct NamedPods<'a> {
    /// Indexes into [`NodeContext::pods`].
    pod_indexes: Vec<usize>,
    allocations: Vec<&'a KubeletAllocation>,
}

/// One node within a window of time.
pub(super) struct NodeContext<'a> {
    pub cost_model: &'a CostModel,
    /// The periods of every node that had this name, up to the window's end.
    pub periods: Vec<&'a NodePeriod>,
    /// The last of them.
    pub current: &'a NodePeriod,
    /// One for each of `periods`.
    pub curves: Vec<&'a CostCurve>,
    /// For the rules, it ends where the cluster was last observed.
    pub window: Span,
    pub trace: &'a Trace,
    /// The pods that were here in the window, by identity.
    pub pods: IndexMap<u128, NodePod<'a>, RandomState>,
    /// An index, since a month's audit can have many thousands of pods.
    by_name: HashMap<(&'a str, &'a str), NamedPods<'a>>,
    /// The allocations of Run:ai's and KAI's reservation pods.
    reservations: Vec<&'a KubeletAllocation>,
    /// The times in which its pods are known and its collector reported.
    pub collected_spans: Vec<Span>,
}

impl<'a> NodeContext<'a> {
    /// `None` if the node did not exist in the window.
    pub fn new(
        cost_model: &'a CostModel,
        history: NodeHistory<'a>,
        window: Span,
    ) -> Option<NodeContext<'a>> {
        // A dump's rows lie in its own hour, whatever the window.
        let ledger_window = cost_model.snapshot_hour().unwrap_or(window);
        let trace = history.trace(cost_model);
        let NodeHistory { mut periods, mut curves } = history;
        let count = periods.partition_point(|period| period.span.start < ledger_window.end);
        periods.truncate(count);
        curves.truncate(count);
        let first = periods.partition_point(|period| period.span.end <= ledger_window.start);
        let in_window = periods[first..].to_vec();
        let current = *periods.last().filter(|period| period.span.end > ledger_window.start)?;
        let mut node = NodeContext {
            cost_model,
            periods,
            current,
            curves,
            window,
            trace,
            pods: IndexMap::default(),
            by_name: HashMap::default(),
            reservations: Vec::new(),
            collected_spans: Vec::new(),
        };
        for period in in_window {
            node.add_pods(period, ledger_window);
        }
        node.index_by_name();
        node.collected_spans = intersection(&node.observed_spans(), &node.trace.covered);
        Some(node)
    }

    fn add_pods(&mut self, period: &'a NodePeriod, window: Span) {
        let cost_model = self.cost_model;
        for &(span, pod_version) in &period.pods_without_requests {
            if let Some(span) = span.overlap(window) {
                self.add_pod(pod_version, span, Share::ZERO, None);
            }
        }
        for (row, span) in period.rows_in(window) {
            let allocation = cost_model.allocation(row);
            let share = allocation.charged[CostCategory::Gpu as usize];
            let description = cost_model.grant(allocation).map(|grant| &*grant.explanation);
            self.add_pod(row.pod_version, span, share, description);
        }
    }

    /// A pod keeps what its latest rows say. Rows that end together add up.
    fn add_pod(&mut self, pod_version: u32, span: Span, share: Share, allocation: Option<&'a str>) {
        let pod = self.cost_model.pod(pod_version);
        let demand = self.cost_model.pod_demand(pod_version);
        let end = span.end.min(self.window.end);
        let span = Span::new(pod.bound().unwrap_or(span.start).min(end), end);
        let mut added = NodePod { pod, demand, pod_version, span, share, allocation };
        if let Some(known) = self.pods.get(&pod.identity) {
            match end.cmp(&known.span.end) {
                Ordering::Less => return,
                Ordering::Equal => {
                    added.share = known.share + share;
                    added.allocation = known.allocation.or(allocation);
                }
                Ordering::Greater => {}
            }
        }
        self.pods.insert(pod.identity, added);
    }

    fn index_by_name(&mut self) {
        for (index, pod) in self.pods.values().enumerate() {
            let name = self.name_of(pod);
            self.by_name.entry(name).or_default().pod_indexes.push(index);
        }
        for allocation in &self.trace.allocations {
            let ContainerAllocation { namespace, pod, .. } = &allocation.value;
            self.by_name.entry((namespace, pod)).or_default().allocations.push(allocation);
            if RESERVATION_NAMESPACES.contains(&namespace.as_str()) {
                self.reservations.push(allocation);
            }
        }
    }

    pub fn cluster(&self) -> &'a Text {
        &self.current.machine.cluster
    }

    pub fn name(&self) -> &'a Text {
        &self.current.machine.node
    }

    pub fn text(&self, symbol: Symbol) -> &'a str {
        self.cost_model.facts().text(symbol)
    }

    /// The number of its physical GPUs.
    pub fn gpu_count(&self) -> f64 {
        self.current.supply.gpus.to_f64()
    }

    /// Whether it still exists at the window's end.
    pub fn exists(&self) -> bool {
        self.current.span.end >= self.window.end
    }

    /// Whether it still exists, and its pods are known.
    pub fn is_live(&self) -> bool {
        self.exists() && self.current.availability != NodeAvailability::Unobserved
    }

    /// The periods that end after `time`, the newest first.
    pub fn periods_since(&self, time: Timestamp) -> impl Iterator<Item = &'a NodePeriod> {
        self.periods.iter().copied().rev().take_while(move |period| period.span.end > time)
    }

    /// Whether a period is of the current node object, and not of an earlier one with its name.
    pub fn is_same_node(&self, period: &NodePeriod) -> bool {
        period.node.meta.uid == self.current.node.meta.uid
    }

    /// The pods that are still here at the window's end.
    pub fn current_pods(&self) -> impl Iterator<Item = &NodePod<'a>> {
        self.pods.values().filter(|pod| pod.span.end == self.window.end)
    }

    pub fn current_gpu_pods(&self) -> impl Iterator<Item = &NodePod<'a>> {
        self.current_pods().filter(|pod| pod.has_gpus())
    }

    pub fn pod_with_uid(&self, uid: &str) -> Option<&NodePod<'a>> {
        // An identity includes the cluster, which any pod's origin gives.
        let (_, any_pod) = self.pods.first()?;
        self.pods.get(&self.cost_model.facts().identity_of_uid(any_pod.pod.origin, uid))
    }

    /// A pod's namespace and name.
    pub fn name_of(&self, pod: &NodePod) -> (&'a str, &'a str) {
        (self.text(pod.pod.namespace), self.text(pod.pod.name))
    }

    /// `namespace/name`.
    pub fn path_of(&self, pod: &NodePod) -> String {
        let (namespace, name) = self.name_of(pod);
        format!("{namespace}/{name}")
    }

    pub fn has_name(&self, pod: &NodePod, namespace: &str, name: &str) -> bool {
        self.text(pod.pod.name) == name && self.text(pod.pod.namespace) == namespace
    }

    /// Every pod that had the name in a kubelet allocation.
    pub fn pods_named_in<'s>(
        &'s self,
        allocation: &'s ContainerAllocation,
    ) -> impl Iterator<Item = &'s NodePod<'a>> {
        // Shortens the keys' lifetime to that of the name to look up.
        let by_name: &'s HashMap<(&'s str, &'s str), _> = &self.by_name;
        let named = by_name.get(&(&allocation.namespace, &allocation.pod));
        named.into_iter().flat_map(|named| &named.pod_indexes).map(|&index| &self.pods[index])
    }

    /// The pod that a kubelet allocation meant during `span`.
    pub fn pod_for<'s>(
        &'s self,
        allocation: &'s ContainerAllocation,
        span: Span,
    ) -> Option<&'s NodePod<'a>> {
        self.pods_named_in(allocation)
            .filter(|pod| pod.span.overlap(span).is_some())
            .max_by_key(|pod| pod.span.end)
    }

    /// The devices that the kubelet gave to a pod.
    ///
    /// Run:ai and KAI hand out fractions of their reservation pods' GPUs, so those count for a pod
    /// that requests a fraction.
    pub fn kubelet_allocations(&self, pod: &NodePod) -> Vec<&'a KubeletAllocation> {
        let mut allocations = Vec::new();
        if let Some(named) = self.by_name.get(&self.name_of(pod)) {
            allocations.extend(&named.allocations);
        }
        if pod.demand.asks_for_fraction() {
            allocations.extend(&self.reservations);
        }
        allocations
    }

    /// The times in the window in which its pods are known.
    pub fn observed_spans(&self) -> Vec<Span> {
        let observed = self
            .periods_since(self.window.start)
            .filter(|period| period.availability != NodeAvailability::Unobserved);
        Span::union(observed.filter_map(|period| period.span.overlap(self.window)))
    }

    /// The times in which its collector could read a source, whether or not its pods are known.
    pub fn source_spans(&self, source: SourceCoverage) -> Vec<Span> {
        spans_where(&self.trace.coverage, |&covered| covered == source)
    }

    /// The times in which its pods are known and its collector could read all these sources.
    pub fn covered_spans(&self, sources: &[SourceCoverage]) -> Vec<Span> {
        let mut spans = self.collected_spans.clone();
        for &source in sources {
            spans = intersection(&spans, &self.source_spans(source));
        }
        spans
    }

    fn mig_profile(&self, device: &DeviceId, time: Timestamp) -> Option<&'a str> {
        self.trace.gpu(device, time)?.instance(device.instance?)?.profile.as_deref()
    }

    /// The share of a physical GPU that a device is.
    pub fn device_share(&self, device: &DeviceId, time: Timestamp) -> Share {
        let supply = &self.current.supply;
        let Some(profile) = self.mig_profile(device, time) else { return supply.whole_gpu() };
        let offered = supply.devices.iter().find(|group| group.profile.as_deref() == Some(profile));
        if let Some(group) = offered {
            return group.size;
        }
        let Some(shape) = MigShape::of(supply.model, profile) else { return Share::ONE };
        let (slices, total_slices) = shape.compute;
        Share::ONE.scale(slices, total_slices)
    }

    /// The physical GPUs that some devices add up to.
    pub fn total_gpus<'d>(
        &self,
        devices: impl IntoIterator<Item = &'d DeviceId>,
        time: Timestamp,
    ) -> f64 {
        devices.into_iter().map(|device| self.device_share(device, time)).sum::<Share>().to_f64()
    }
}
