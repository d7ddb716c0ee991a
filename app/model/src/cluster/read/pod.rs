//! The API's shape of a pod, and what is kept of it.

use serde::de::IgnoredAny;

use super::field::{AllLabels, List, Map, Quantities, Scalar, api};
use super::metadata::{Metadata, Owner};
use super::node::Blemish;
use super::pod_status::{ClaimReference, PodStatus};
use crate::cluster::{
    ClusterObject, HostAccess, InitContainer, NodeSelectorRequirement, NodeSelectorTerm, Pod,
    ResourceRequests, Resources, SchedulingConstraints, Toleration,
};
use crate::text::Text;

api! {
    struct PodSpec {
        node_name: Scalar,
        scheduler_name: Scalar,
        priority_class_name: Scalar,
        priority: Option<i32>,
        containers: List<Container>,
        init_containers: List<Container>,
        overhead: Map<Quantities>,
        resources: Option<Requirements>,
        resource_claims: List<ClaimReference>,
        #[serde(rename = "hostIPC")] host_ipc: Option<bool>,
        node_selector: Map<AllLabels>,
        affinity: Option<Affinity>,
        tolerations: List<Blemish>,
        scheduling_gates: List<IgnoredAny>,
        topology_spread_constraints: List<Spread>,
    }
    struct Spread { when_unsatisfiable: Scalar }
    struct Affinity {
        node_affinity: Option<NodeAffinity>,
        pod_affinity: Option<PodAffinity>,
        pod_anti_affinity: Option<PodAffinity>,
    }
    struct PodAffinity { required_during_scheduling_ignored_during_execution: List<IgnoredAny> }
    struct NodeAffinity { required_during_scheduling_ignored_during_execution: Option<NodeSelector> }
    struct NodeSelector { node_selector_terms: List<SelectorTerm> }
    struct SelectorTerm { match_expressions: List<Expression>, match_fields: List<Expression> }
    struct Expression { key: Scalar, operator: Scalar, values: List<Scalar> }
    struct Container {
        name: Scalar,
        resources: Option<Requirements>,
        restart_policy: Option<Text>,
        env: List<Variable>,
        security_context: Option<SecurityContext>,
    }
    struct Variable { name: Scalar, value: Scalar }
    struct SecurityContext { privileged: Option<bool> }
    struct Requirements { requests: Map<Quantities>, limits: Map<Quantities> }
}

/// A resource's request, or its limit where it has none.
fn requested(resources: Option<Requirements>) -> Resources {
    let Requirements { requests: Map(mut requests), limits } = resources.unwrap_or_default();
    for (name, limit) in limits.0 {
        requests.entry(name).or_insert(limit);
    }
    requests
}

fn reach(spec: &PodSpec) -> HostAccess {
    let containers = || spec.containers.iter().chain(&spec.init_containers).flatten();
    let mut variables = containers().flat_map(|container| container.env.iter().flatten());
    HostAccess {
        host_ipc: spec.host_ipc == Some(true),
        privileged: containers().any(|each| {
            each.security_context.as_ref().is_some_and(|own| own.privileged == Some(true))
        }),
        all_devices: variables
            .any(|Variable { name, value }| name.0 == "NVIDIA_VISIBLE_DEVICES" && value.0 == "all"),
    }
}

fn wishes(spec: &mut PodSpec) -> SchedulingConstraints {
    let requirements = |expressions: List<Expression>| {
        let requirement = |Expression { key, operator, values }| NodeSelectorRequirement {
            key: key.0,
            operator: operator.0,
            values: values.into_iter().flatten().map(|value| value.0).collect(),
        };
        expressions.into_iter().flatten().map(requirement).collect()
    };
    let term = |term: SelectorTerm| NodeSelectorTerm {
        labels: requirements(term.match_expressions),
        name: requirements(term.match_fields),
    };
    let toleration = |own: Blemish| Toleration {
        is_of_any_value: own.operator.0 == "Exists",
        taint: own.taint(),
    };
    let affinity = spec.affinity.take().unwrap_or_default();
    let required = affinity
        .node_affinity
        .and_then(|own| own.required_during_scheduling_ignored_during_execution);
    let of_pods = [affinity.pod_affinity, affinity.pod_anti_affinity].into_iter().flatten();
    let mut of_pods =
        of_pods.filter_map(|own| own.required_during_scheduling_ignored_during_execution);
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let depends_on_pods = of_pods.any(|terms| !terms.is_empty())
        || spreads.any(|own| own.when_unsatisfiable.0 == "DoNotSchedule");
    SchedulingConstraints {
        selector: std::mem::take(&mut spec.node_selector.0),
        terms: required
            .and_then(|own| own.node_selector_terms)
            .into_iter()
            .flatten()
            .map(term)
            .collect(),
        tolerations: spec.tolerations.take().into_iter().flatten().map(toleration).collect(),
        is_gated: spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()),
        depends_on_pods,
    }
}

fn requests(spec: &mut PodSpec, status: &PodStatus) -> ResourceRequests {
    let sizes = status.sizes();
    let allocated = |container: Container| {
        sizes.of_container(&container.name.0, requested(container.resources))
    };
    let init = |container: Container| InitContainer {
        sidecar: container.restart_policy.as_deref() == Some("Always"),
        resources: allocated(container),
    };
    ResourceRequests {
        containers: spec.containers.take().into_iter().flatten().map(allocated).collect(),
        init_containers: spec.init_containers.take().into_iter().flatten().map(init).collect(),
        overhead: std::mem::take(&mut spec.overhead.0),
        // The API server fills in pod-level requests, so a pod-level limit alone is not one.
        pod_level: sizes.of_pod(spec.resources.take().unwrap_or_default().requests.0),
    }
}

/// `None` for a pod that has no node and wants no accelerator.
pub fn pod(mut metadata: Metadata, mut spec: PodSpec, status: PodStatus) -> Option<ClusterObject> {
    let mut owners = metadata.owner_references.take().unwrap_or_default();
    let controller = owners
        .iter()
        .position(|owner| owner.controller == Some(true))
        .map(|place| owners.remove(place));
    let mut meta = metadata.keep();
    if meta.namespace.is_empty() {
        meta.namespace = "default".into();
    }
    let reach = reach(&spec);
    let wishes = wishes(&mut spec);
    let requests = requests(&mut spec, &status);
    let named_claims = spec
        .resource_claims
        .take()
        .into_iter()
        .flatten()
        .filter_map(|claim| status.claim_name(claim));
    let mut pod = Pod {
        meta,
        host_access: reach,
        constraints: None,
        node: spec.node_name.0,
        controller: controller.map(Owner::keep),
        other_owners: owners.into_iter().map(Owner::keep).collect(),
        scheduler: spec.scheduler_name.0,
        priority_class: spec.priority_class_name.0,
        priority: spec.priority.unwrap_or(0),
        scheduled: status.scheduled(),
        finish: status.finish(requests.containers.len()),
        disruption: status.disruption().unwrap_or_default().into(),
        exits: status.exits(),
        restarts: status.restarts(),
        requests,
        claims: named_claims.chain(status.claim_of_requests()).collect(),
        reserves_for_unknown_pods: false,
        stall: None,
        has_started: status.has_started(),
    };
    pod.constraints = pod.wants_accelerator().then(|| Box::new(wishes));
    if pod.node.is_empty() {
        return pod.wants_accelerator().then_some(ClusterObject::Waiting(pod));
    }
    pod.stall = status.stall().filter(|_| pod.wants_accelerator());
    Some(ClusterObject::Pod(pod))
}
