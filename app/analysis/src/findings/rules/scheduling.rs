//! The rules `needless_wait` and `wrong_shape`: pods are pending while GPUs are idle.

use std::collections::BTreeMap;

use slicebook_accounting::ledger::NodeAvailability;
use slicebook_accounting::share::{self, GpuSupply};
use slicebook_model::accelerator::{self, nvidia};
use slicebook_model::cluster::{BatchSource, Pod, PodDemand, Resources};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Seconds, Span, Timestamp, format_duration};
use slicebook_model::units::Share;

use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::RuleContext;
use crate::tracker::{Detection, FindingPod, Rule};

/// How long pods must have been pending, and capacity idle, before a finding opens.
fn wait_threshold() -> Seconds {
    Rule::NeedlessWait.spec().open_after
}

pub fn needless_waits(context: &RuleContext) -> Vec<Detection> {
    let groups = pending_groups(context);
    if groups.is_empty() {
        return Vec::new();
    }
    let capacities: Vec<IdleCapacity> = context.live_nodes().filter_map(IdleCapacity::of).collect();
    let mut detections = Vec::new();
    for group in &groups {
        let eligible: Vec<&IdleCapacity> =
            capacities.iter().filter(|capacity| group.may_run_on(capacity.node)).collect();
        detections.extend(group.detection(context, &eligible));
    }
    detections
}

/// One resource that a pod requests.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Request<'a> {
    resource: &'a str,
    thousandths: u64,
}

/// What has been unallocated on a node for the whole [`wait_threshold`].
struct IdleCapacity<'a> {
    node: &'a NodeContext<'a>,
    resources: Resources,
    /// Includes what its MIG layout leaves unpartitioned.
    gpus: Share,
}

impl<'a> IdleCapacity<'a> {
    fn of(node: &'a NodeContext<'a>) -> Option<IdleCapacity<'a>> {
        let since = node.window.end - wait_threshold();
        let supply = &node.current.supply;
        // A sharing scheme's totals say nothing about what is left on any one GPU.
        if supply.scheme.is_some() || !has_been_schedulable(node, since) {
            return None;
        }
        let mut resources = node.current.node.allocatable.clone();
        let mut gpus = supply.allocatable + supply.unpartitioned;
        for pod in node.pods.values().filter(|pod| pod.span.end > since) {
            for (name, amount) in resources.iter_mut() {
                *amount = amount.saturating_sub(pod.demand.requests.effective(name));
            }
            gpus = gpus - pod.share;
        }
        (gpus > Share::ROUNDING_SLACK).then_some(IdleCapacity { node, resources, gpus })
    }

    /// How many pods with these requests fit.
    fn pods_that_fit<'r>(&self, requests: impl IntoIterator<Item = &'r Request<'r>>) -> u64 {
        let counts = requests.into_iter().map(|request| {
            self.resources.get(request.resource).map_or(0, |idle| idle / request.thousandths)
        });
        counts.min().unwrap_or(0)
    }
}

/// Whether a node has been ready, with the same resources and taints, ever since a time.
fn has_been_schedulable(node: &NodeContext, since: Timestamp) -> bool {
    let current = node.current;
    if current.availability != NodeAvailability::Ready || current.node.meta.created > Some(since) {
        return false;
    }
    node.cost_model.is_snapshot()
        || node.periods_since(since).all(|period| {
            period.availability == NodeAvailability::Ready
                && period.node.allocatable == current.node.allocatable
                && period.node.taints == current.node.taints
        })
}

/// The pending pods of one workload that have the same requests and constraints.
struct PendingGroup<'a> {
    cluster: &'a Text,
    /// The one that has been pending for longest.
    pod: &'a Pod,
    waited: Span,
    count: usize,
    requests: Vec<Request<'a>>,
}

/// Whether a pod waits for nothing but a node, and requests its devices as plain resources.
fn is_plainly_pending(pod: &Pod) -> bool {
    pod.claims.is_empty()
        && pod.honoured_annotations().next().is_none()
        && pod.finish.is_none()
        && pod.meta.deleted.is_none()
        && pod.constraints.as_ref().is_some_and(|constraints| !constraints.is_gated)
}

fn pending_groups<'a>(context: &RuleContext<'a>) -> Vec<PendingGroup<'a>> {
    let facts = context.cost_model.facts();
    let mut alike: BTreeMap<_, Vec<(Span, &Pod)>> = BTreeMap::new();
    for pending in context.cost_model.scheduling_waits() {
        let observed = &facts.pending_pods[pending.waiting_index];
        let cluster = facts.cluster(observed.origin);
        let pod = &*observed.object;
        let Some(&end) = context.last_observed.get(cluster) else { continue };
        if pending.span.end < end || !is_plainly_pending(pod) {
            continue;
        }
        let mut since = pending.span.start;
        // A pod that a queue has just released has been pending only since then.
        if facts.source(observed.origin) == BatchSource::Watch {
            since = since.max(observed.during.start);
        }
        let key = (cluster, &pod.meta.namespace, pod.workload(), &pod.requests, &pod.constraints);
        alike.entry(key).or_default().push((Span::new(since.min(end), end), pod));
    }

    let mut groups = Vec::new();
    for ((cluster, ..), mut pods) in alike {
        pods.sort_by_key(|&(waited, pod)| (waited.start, &pod.meta));
        let (waited, pod) = pods[0];
        let requests = requests_of(pod);
        groups.push(PendingGroup { cluster, pod, waited, count: pods.len(), requests });
    }
    groups
}

fn requests_of(pod: &Pod) -> Vec<Request<'_>> {
    let mut requests: Vec<Request> = pod
        .requests
        .resource_names()
        .map(|name| Request { resource: name.as_str(), thousandths: pod.requests.effective(name) })
        .filter(|request| request.thousandths > 0)
        .collect();
    requests.sort_unstable();
    requests.dedup();
    requests
}

/// The physical GPUs that a pod would take on a node, if they can be partitioned for it.
fn gpus_needed(supply: &GpuSupply, pod: &Pod) -> Option<Share> {
    let demand = PodDemand { requests: pod.requests.clone(), ..PodDemand::default() };
    let (grants, _) = share::grants(supply, &demand);
    for profile in grants.iter().flat_map(|grant| &grant.profile) {
        supply.model?.profile(profile)?;
    }
    let gpus: Share = grants.iter().map(|grant| grant.share).sum();
    (gpus > Share::ZERO && gpus <= supply.gpus).then_some(gpus)
}

impl<'a> PendingGroup<'a> {
    fn may_run_on(&self, node: &NodeContext) -> bool {
        let Some(constraints) = &self.pod.constraints else { return false };
        node.cluster() == self.cluster && constraints.allows(&node.current.node)
    }

    fn device_requests(&self) -> impl Iterator<Item = &Request<'a>> {
        self.requests
            .iter()
            .filter(|request| !accelerator::resource(request.resource).is_not_accelerator())
    }

    fn workload_path(&self) -> String {
        format!("{}/{}", self.pod.meta.namespace, self.pod.workload())
    }

    /// "2 pods of lab/train have waited 15 min for 1 × gpu".
    fn describe_wait(&self) -> String {
        let mut devices = Vec::new();
        for request in self.device_requests() {
            let name = nvidia::short_name(request.resource);
            devices.push(format!("{} × {name}", request.thousandths.div_ceil(1000)));
        }
        format!(
            "{} of {} {} waited {} for {}",
            counted(self.count, "pod"),
            self.workload_path(),
            if self.count == 1 { "has" } else { "have" },
            format_duration(self.waited.seconds()),
            devices.join(" and ")
        )
    }

    fn describe_pod(&self) -> FindingPod {
        let meta = &self.pod.meta;
        FindingPod {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            workload: self.pod.workload().into(),
            owner: None,
            labels: meta.labels.clone(),
            bound: None,
            allocated: None,
        }
    }

    /// `eligible` is the idle capacity of the nodes that the pods may run on.
    fn detection(&self, context: &RuleContext, eligible: &[&IdleCapacity]) -> Option<Detection> {
        // The capacity is known to have been idle only for so long, and in a dump only just now.
        let known_for = if context.cost_model.is_snapshot() { 0 } else { wait_threshold() };
        let span = Span::new(self.waited.start.max(self.waited.end - known_for), self.waited.end);

        let fitting = eligible.iter().find(|capacity| capacity.pods_that_fit(&self.requests) > 0);
        let detection = if let Some(fitting) = fitting {
            self.needless_wait(fitting.node, eligible, span)?
        } else if eligible.iter().any(|capacity| capacity.pods_that_fit(self.device_requests()) > 0)
        {
            // They lack CPU or memory, which is no fault of how the GPUs are laid out.
            return None;
        } else {
            self.fragmentation(eligible, span)?
        };
        Some(
            detection
                .with_past_threshold(self.waited.seconds() >= wait_threshold())
                .with_pod(self.describe_pod())
                .with_subject(self.workload_path()),
        )
    }

    /// `node` has room for a pod as it is.
    fn needless_wait(
        &self,
        node: &NodeContext,
        eligible: &[&IdleCapacity],
        span: Span,
    ) -> Option<Detection> {
        let room = eligible.iter().map(|capacity| capacity.pods_that_fit(&self.requests));
        let schedulable_pods = room.fold(0, u64::saturating_add).min(self.count as u64);
        let gpus = gpus_needed(&node.current.supply, self.pod)?.scale(schedulable_pods, 1);
        let summary = format!("{}, while {} has room.", self.describe_wait(), node.name());
        Some(node.detection(Rule::NeedlessWait, span, gpus.to_f64(), summary))
    }

    /// No node has room, but the idle GPUs of one model may add up to enough.
    fn fragmentation(&self, eligible: &[&IdleCapacity], span: Span) -> Option<Detection> {
        let mut by_model: BTreeMap<_, Vec<&IdleCapacity>> = BTreeMap::new();
        for capacity in eligible {
            by_model.entry(capacity.node.current.machine.model_name()).or_default().push(capacity);
        }
        for capacities in by_model.values() {
            let idle: Share = capacities.iter().map(|capacity| capacity.gpus).sum();
            let roomiest = capacities.iter().max_by_key(|capacity| capacity.gpus)?.node;
            let Some(per_pod) = gpus_needed(&roomiest.current.supply, self.pod) else { continue };
            if per_pod > idle + Share::ROUNDING_SLACK {
                continue;
            }
            let summary = format!(
                "{}, while {:.1} GPUs are idle on {} in pieces that do not fit.",
                self.describe_wait(),
                idle.to_f64(),
                counted(capacities.len(), "node")
            );
            let gpus = per_pod.scale(self.count as u64, 1).min(idle);
            return Some(roomiest.detection(Rule::WrongShape, span, gpus.to_f64(), summary));
        }
        None
    }
}
