//! Converts a pod and its spec from the API's shape.

use serde::de::IgnoredAny;

use super::field::{AllLabels, List, Map, Quantities, Scalar, api_structs};
use super::metadata::{ListedOwner, Metadata};
use super::node::TaintOrToleration;
use super::pod_status::{ClaimReference, PodStatus};
use crate::cluster::{
    ClusterObject, HostAccess, InitContainer, NodeSelectorRequirement, NodeSelectorTerm, Pod,
    ResourceRequests, Resources, SchedulingConstraints, Toleration,
};
use crate::text::Text;

api_structs! {
    struct PodSpec {
        node_name: Scalar,
        scheduler_name: Scalar,
        priority_class_name: Scalar,
        priority: Option<i32>,
        containers: List<Container>,
        init_containers: List<Container>,
        overhead: Map<Quantities>,
        resources: Option<ResourceRequirements>,
        resource_claims: List<ClaimReference>,
        #[serde(rename = "hostIPC")]
        host_ipc: Option<bool>,
        node_selector: Map<AllLabels>,
        affinity: Option<Affinity>,
        tolerations: List<TaintOrToleration>,
        scheduling_gates: List<IgnoredAny>,
        topology_spread_constraints: List<TopologySpread>,
    }
    struct TopologySpread { when_unsatisfiable: Scalar }
    struct Affinity {
        node_affinity: Option<NodeAffinity>,
        pod_affinity: Option<PodAffinity>,
        pod_anti_affinity: Option<PodAffinity>,
    }
    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: List<IgnoredAny>,
    }
    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }
    struct NodeSelector { node_selector_terms: List<SelectorTerm> }
    struct SelectorTerm { match_expressions: List<Expression>, match_fields: List<Expression> }
    struct Expression { key: Scalar, operator: Scalar, values: List<Scalar> }
    struct Container {
        name: Scalar,
        resources: Option<ResourceRequirements>,
        restart_policy: Option<Text>,
        env: List<EnvVar>,
        security_context: Option<SecurityContext>,
    }
    struct EnvVar { name: Scalar, value: Scalar }
    struct SecurityContext { privileged: Option<bool> }
    struct ResourceRequirements { requests: Map<Quantities>, limits: Map<Quantities> }
}

/// `None` for a pod that has no node and wants no accelerator.
pub fn pod(mut metadata: Metadata, mut spec: PodSpec, status: PodStatus) -> Option<ClusterObject> {
    let mut owners = metadata.owner_references.take().unwrap_or_default();
    let controller_index = owners.iter().position(|owner| owner.controller == Some(true));
    let controller = controller_index.map(|index| owners.remove(index));
    let mut meta = metadata.into_meta();
    if meta.namespace.is_empty() {
        meta.namespace = "default".into();
    }
    let host_access = host_access(&spec);
    let constraints = take_constraints(&mut spec);
    let requests = take_requests(&mut spec, &status);
    let claims =
        spec.resource_claims.into_iter().flatten().filter_map(|claim| status.claim_name(claim));
    let mut pod = Pod {
        meta,
        host_access,
        constraints: None,
        node: spec.node_name.0,
        controller: controller.map(ListedOwner::into_reference),
        other_owners: owners.into_iter().map(ListedOwner::into_reference).collect(),
        scheduler: spec.scheduler_name.0,
        priority_class: spec.priority_class_name.0,
        priority: spec.priority.unwrap_or(0),
        scheduled: status.scheduled(),
        finish: status.termination(requests.containers.len()),
        disruption: status.disruption().unwrap_or_default().into(),
        exits: status.exits(),
        restarts: status.restarts(),
        requests,
        claims: claims.chain(status.extended_resource_claim()).collect(),
        reserves_for_unknown_pods: false,
        stall: None,
        has_started: status.has_started(),
    };

    let has_node = !pod.node.is_empty();
    if !pod.wants_accelerator() {
        return has_node.then_some(ClusterObject::Pod(pod));
    }
    pod.constraints = Some(Box::new(constraints));
    if !has_node {
        return Some(ClusterObject::Waiting(pod));
    }
    pod.stall = status.stall();
    Some(ClusterObject::Pod(pod))
}

fn host_access(spec: &PodSpec) -> HostAccess {
    let mut access = HostAccess { host_ipc: spec.host_ipc == Some(true), ..HostAccess::default() };
    for container in spec.containers.iter().chain(&spec.init_containers).flatten() {
        if let Some(context) = &container.security_context {
            access.privileged |= context.privileged == Some(true);
        }
        for EnvVar { name, value } in container.env.iter().flatten() {
            access.all_devices |= name.0 == "NVIDIA_VISIBLE_DEVICES" && value.0 == "all";
        }
    }
    access
}

fn take_constraints(spec: &mut PodSpec) -> SchedulingConstraints {
    let affinity = spec.affinity.take().unwrap_or_default();
    let required = affinity.node_affinity.and_then(|affinity| affinity.required);
    let terms = required.and_then(|selector| selector.node_selector_terms);
    let has_pod_affinity = [affinity.pod_affinity, affinity.pod_anti_affinity]
        .into_iter()
        .filter_map(|affinity| affinity?.required)
        .any(|terms| !terms.is_empty());
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let must_spread = spreads.any(|spread| spread.when_unsatisfiable.0 == "DoNotSchedule");
    SchedulingConstraints {
        selector: std::mem::take(&mut spec.node_selector.0),
        terms: terms.into_iter().flatten().map(selector_term).collect(),
        tolerations: spec.tolerations.take().into_iter().flatten().map(toleration).collect(),
        is_gated: spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()),
        depends_on_pods: has_pod_affinity || must_spread,
    }
}

fn selector_term(term: SelectorTerm) -> NodeSelectorTerm {
    NodeSelectorTerm {
        labels: term.match_expressions.into_iter().flatten().map(requirement).collect(),
        name: term.match_fields.into_iter().flatten().map(requirement).collect(),
    }
}

fn requirement(expression: Expression) -> NodeSelectorRequirement {
    NodeSelectorRequirement {
        key: expression.key.0,
        operator: expression.operator.0,
        values: expression.values.into_iter().flatten().map(|value| value.0).collect(),
    }
}

fn toleration(listed: TaintOrToleration) -> Toleration {
    Toleration { is_of_any_value: listed.operator.0 == "Exists", taint: listed.into_taint() }
}

fn take_requests(spec: &mut PodSpec, status: &PodStatus) -> ResourceRequests {
    let resize = status.resize_status();
    let counted = |container: Container| {
        resize.container_requests(&container.name.0, requests_or_limits(container.resources))
    };
    let init_containers =
        spec.init_containers.take().into_iter().flatten().map(|container| InitContainer {
            sidecar: container.restart_policy.as_deref() == Some("Always"),
            resources: counted(container),
        });
    ResourceRequests {
        containers: spec.containers.take().into_iter().flatten().map(counted).collect(),
        init_containers: init_containers.collect(),
        overhead: std::mem::take(&mut spec.overhead.0),
        // The API server fills in pod-level requests, so a pod-level limit alone is not one.
        pod_level: resize.pod_requests(spec.resources.take().unwrap_or_default().requests.0),
    }
}

/// Each resource's request, or its limit where it has none.
fn requests_or_limits(resources: Option<ResourceRequirements>) -> Resources {
    let ResourceRequirements { requests: Map(mut requests), limits } =
        resources.unwrap_or_default();
    for (name, limit) in limits.0 {
        requests.entry(name).or_insert(limit);
    }
    requests
}
