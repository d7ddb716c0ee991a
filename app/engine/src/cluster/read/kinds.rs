//! The API's shape of each kind, and what is kept of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::field::{AllLabels, GpuAnnotations, Map, MapRule, Quantities, Scalar, Time};
use crate::cluster::object::*;
use crate::cluster::{Requirement, Taint, Term, Toleration, Wishes};
use crate::text::Text;

/// Fewer restarts than this are an accident, and not a loop.
const CRASH_LOOP_RESTARTS: u64 = 5;

/// Declares API structs. Any of their fields may be missing.
macro_rules! api {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        pub struct $name { $($(#[$meta])* $field: $type),* }
    )*};
}

/// A list that may be null.
type List<T> = Option<Vec<T>>;

api! {
    struct Metadata {
        name: Scalar,
        namespace: Scalar,
        uid: Scalar,
        resource_version: Scalar,
        creation_timestamp: Time,
        deletion_timestamp: Time,
        deletion_grace_period_seconds: Option<i64>,
        finalizers: List<IgnoredAny>,
        labels: Map<AllLabels>,
        annotations: Map<GpuAnnotations>,
        owner_references: List<Owner>,
    }
    struct Owner { kind: Text, name: Text, controller: Option<bool> }
    struct Condition { r#type: Text, status: Scalar, last_transition_time: Time, last_heartbeat_time: Time }

    struct NodeSpec { #[serde(rename = "providerID")] provider_id: Option<Text>, unschedulable: Option<bool>, taints: List<Blemish> }
    // A taint, or a toleration of one.
    struct Blemish { key: Scalar, operator: Scalar, value: Scalar, effect: Scalar }
    struct NodeStatus { capacity: Map<Quantities>, allocatable: Option<Map<Quantities>>, conditions: List<Condition> }

    struct PodSpec {
        node_name: Scalar,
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
    }
    struct Affinity { node_affinity: Option<NodeAffinity> }
    struct NodeAffinity { required_during_scheduling_ignored_during_execution: Option<NodeSelector> }
    struct NodeSelector { node_selector_terms: List<SelectorTerm> }
    struct SelectorTerm { match_expressions: List<Expression>, match_fields: List<Expression> }
    struct Expression { key: Scalar, operator: Scalar, values: List<Scalar> }
    struct Container {
        resources: Option<Requirements>,
        restart_policy: Option<Text>,
        env: List<Variable>,
        security_context: Option<SecurityContext>,
    }
    struct Variable { name: Scalar, value: Scalar }
    struct SecurityContext { privileged: Option<bool> }
    struct Requirements { requests: Map<Quantities>, limits: Map<Quantities> }
    struct ClaimReference { name: Text, resource_claim_name: Option<Text> }
    struct PodStatus {
        phase: Scalar,
        start_time: Time,
        conditions: List<Condition>,
        container_statuses: List<ContainerStatus>,
        init_container_statuses: List<ContainerStatus>,
        resource_claim_statuses: List<ClaimReference>,
    }
    struct ContainerStatus { state: Option<ContainerState>, restart_count: Option<u64> }
    struct ContainerState { terminated: Option<Terminated>, waiting: Option<Waiting> }
    struct Waiting { reason: Scalar }
    struct Terminated { finished_at: Time, exit_code: i64 }

    struct SliceSpec { driver: Text, node_name: Scalar, pool: Pool, devices: List<ListedDevice> }
    struct Pool { name: Text, generation: u64 }
    struct ListedDevice {
        name: Text,
        attributes: Option<BTreeMap<Text, Attribute>>,
        capacity: Option<BTreeMap<Text, DeviceCapacity>>,
        // v1beta1 nests the two fields above in here.
        basic: Option<Box<ListedDevice>>,
    }
    struct Attribute { string: Option<Text> }
    struct DeviceCapacity { value: Scalar }

    struct ClaimStatus { allocation: Option<Allocation>, reserved_for: List<Consumer> }
    struct Allocation { devices: AllocatedDevices }
    struct AllocatedDevices { results: List<AllocationResult> }
    struct AllocationResult { driver: Text, pool: Text, device: Text, admin_access: Option<bool>, consumed_capacity: Map<Quantities> }
    struct Consumer { uid: Text }
}

impl Metadata {
    pub fn is_named(&self) -> bool {
        !self.name.0.is_empty()
    }

    pub fn keep(self) -> Meta {
        let waits =
            self.finalizers.is_some_and(|left| !left.is_empty()) || self.deletion_grace_period_seconds > Some(0);
        Meta {
            name: self.name.0,
            namespace: self.namespace.0,
            uid: self.uid.0,
            resource_version: self.resource_version.0.parse().unwrap_or(0),
            created: self.creation_timestamp.0,
            deleted: self.deletion_timestamp.0,
            lingering: waits && self.deletion_timestamp.0.is_some(),
            labels: self.labels.0,
            annotations: self.annotations.0,
        }
    }

    /// For kinds whose labels no report shows.
    fn keep_identity(self) -> Meta {
        Meta { labels: Labels::new(), annotations: Labels::new(), ..self.keep() }
    }
}

impl Condition {
    fn is_true(&self) -> bool {
        self.status.0.eq_ignore_ascii_case("true")
    }
}

/// A resource's request, or its limit where it has none.
fn requested(resources: Option<Requirements>) -> Resources {
    let Requirements { requests: Map(mut requests), limits } = resources.unwrap_or_default();
    for (name, limit) in limits.0 {
        requests.entry(name).or_insert(limit);
    }
    requests
}

pub fn node(metadata: Metadata, spec: NodeSpec, status: NodeStatus) -> Object {
    let unready =
        status.conditions.iter().flatten().find(|condition| condition.r#type == "Ready" && !condition.is_true());
    Object::Node(Node {
        meta: metadata.keep(),
        provider_id: spec.provider_id,
        cordoned: spec.unschedulable == Some(true),
        unready_since: unready.map(|condition| condition.last_transition_time.0.unwrap_or(0)),
        // The API server's default for allocatable is the capacity.
        allocatable: status.allocatable.map_or_else(|| status.capacity.0.clone(), |allocatable| allocatable.0),
        capacity: status.capacity.0,
        taints: spec
            .taints
            .into_iter()
            .flatten()
            .map(Blemish::taint)
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect(),
        heartbeat: status.conditions.iter().flatten().filter_map(|condition| condition.last_heartbeat_time.0).max(),
    })
}

impl Blemish {
    fn taint(self) -> Taint {
        Taint { key: self.key.0, value: self.value.0, effect: self.effect.0 }
    }
}

fn reach(spec: &PodSpec) -> Reach {
    let containers = || spec.containers.iter().chain(&spec.init_containers).flatten();
    let mut variables = containers().flat_map(|container| container.env.iter().flatten());
    Reach {
        host_ipc: spec.host_ipc == Some(true),
        privileged: containers()
            .any(|each| each.security_context.as_ref().is_some_and(|own| own.privileged == Some(true))),
        all_devices: variables.any(|Variable { name, value }| name.0 == "NVIDIA_VISIBLE_DEVICES" && value.0 == "all"),
    }
}

fn wishes(spec: &mut PodSpec) -> Wishes {
    let requirements = |expressions: List<Expression>| {
        let requirement = |Expression { key, operator, values }| Requirement {
            key: key.0,
            operator: operator.0,
            values: values.into_iter().flatten().map(|value| value.0).collect(),
        };
        expressions.into_iter().flatten().map(requirement).collect()
    };
    let term = |term: SelectorTerm| Term {
        labels: requirements(term.match_expressions),
        name: requirements(term.match_fields),
    };
    let toleration = |own: Blemish| Toleration { is_of_any_value: own.operator.0 == "Exists", taint: own.taint() };
    let required =
        spec.affinity.take().and_then(|own| own.node_affinity?.required_during_scheduling_ignored_during_execution);
    Wishes {
        selector: std::mem::take(&mut spec.node_selector.0),
        terms: required.and_then(|own| own.node_selector_terms).into_iter().flatten().map(term).collect(),
        tolerations: spec.tolerations.take().into_iter().flatten().map(toleration).collect(),
        is_gated: spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()),
    }
}

fn stall(status: &PodStatus) -> Option<Stall> {
    let is_in_loop = |container: &ContainerStatus| {
        let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
        container.restart_count >= Some(CRASH_LOOP_RESTARTS)
            && waiting.is_some_and(|own| own.reason.0 == "CrashLoopBackOff")
    };
    match status.phase.0.as_str() {
        "Pending" => Some(Stall::Starting),
        "Running" => status.container_statuses.iter().flatten().any(is_in_loop).then_some(Stall::Crashing),
        _ => None,
    }
}

/// `None` for a pod that has no node and asks for no GPU.
pub fn pod(mut metadata: Metadata, mut spec: PodSpec, status: PodStatus) -> Option<Object> {
    let controller =
        metadata.owner_references.take().into_iter().flatten().find(|owner| owner.controller == Some(true));
    let scheduled =
        status.conditions.iter().flatten().find(|condition| condition.r#type == "PodScheduled" && condition.is_true());
    let init = |container: Container| InitContainer {
        sidecar: container.restart_policy.is_some_and(|policy| policy == "Always"),
        resources: requested(container.resources),
    };
    // A claim made from a template is named in the status only, and there without a name if none was needed.
    let claim_name = |claim: ClaimReference| {
        let generated = status.resource_claim_statuses.iter().flatten().find(|made| made.name == claim.name);
        claim
            .resource_claim_name
            .or_else(|| generated.map_or(Some(claim.name), |made| made.resource_claim_name.clone()))
    };
    let mut meta = metadata.keep();
    if meta.namespace.is_empty() {
        meta.namespace = "default".into();
    }
    let pod = Pod {
        meta,
        reach: reach(&spec),
        stall: None,
        wishes: spec.node_name.0.is_empty().then(|| Box::new(wishes(&mut spec))),
        node: spec.node_name.0,
        controller: controller.map(|owner| Controller { kind: owner.kind, name: owner.name }),
        scheduled: scheduled.and_then(|condition| condition.last_transition_time.0).or(status.start_time.0),
        finish: matches!(status.phase.0.as_str(), "Succeeded" | "Failed").then(|| finish(&status)),
        requests: Requests {
            containers: spec.containers.into_iter().flatten().map(|container| requested(container.resources)).collect(),
            init_containers: spec.init_containers.into_iter().flatten().map(init).collect(),
            overhead: spec.overhead.0,
            // The API server fills in pod-level requests, so a pod-level limit alone is not one.
            pod_level: spec.resources.unwrap_or_default().requests.0,
        },
        claims: spec.resource_claims.into_iter().flatten().filter_map(claim_name).collect(),
        stands_for_unknown: false,
    };
    if pod.node.is_empty() {
        return pod.asks_for_gpu().then_some(Object::Waiting(pod));
    }
    Some(Object::Pod(Pod { stall: stall(&status).filter(|_| pod.asks_for_gpu()), ..pod }))
}

fn finish(status: &PodStatus) -> Finish {
    fn terminated(statuses: &List<ContainerStatus>) -> impl Iterator<Item = &Terminated> {
        statuses.iter().flatten().filter_map(|status| status.state.as_ref()?.terminated.as_ref())
    }
    let latest = |statuses| terminated(statuses).filter_map(|ended| ended.finished_at.0).max();
    Finish {
        containers: latest(&status.container_statuses),
        init_containers: latest(&status.init_container_statuses),
        init_failed: terminated(&status.init_container_statuses)
            .any(|ended| ended.exit_code != 0 && ended.finished_at.0.is_some()),
        last_condition: status
            .conditions
            .iter()
            .flatten()
            .filter_map(|condition| condition.last_transition_time.0)
            .max(),
    }
}

/// `None` for another driver's devices.
pub fn slice(metadata: Metadata, spec: SliceSpec) -> Option<Object> {
    let device = |listed: ListedDevice| {
        let described = listed.basic.as_deref().unwrap_or(&listed);
        let attribute = |key: &str| described.attributes.as_ref()?.get(key)?.string.clone();
        let capacities = described.capacity.iter().flatten().filter(|(name, _)| Quantities::keeps(name));
        Device {
            name: listed.name.clone(),
            card: attribute("parentUUID").or_else(|| attribute("uuid")),
            product: attribute("productName"),
            mig_profile: attribute("profile"),
            capacity: capacities
                .filter_map(|(name, amount)| Some((name.clone(), Quantities::convert(amount.value.0.clone()).ok()?)))
                .collect(),
        }
    };
    (spec.driver == GPU_DRIVER).then(|| {
        Object::Slice(Slice {
            meta: metadata.keep_identity(),
            node: spec.node_name.0,
            pool: spec.pool.name,
            generation: spec.pool.generation,
            devices: spec.devices.into_iter().flatten().map(device).collect(),
        })
    })
}

pub fn claim(metadata: Metadata, status: ClaimStatus) -> Object {
    let gpus = |allocation: Allocation| {
        let results = allocation.devices.results.into_iter().flatten();
        // Admin access watches a device without taking it from anyone.
        results
            .filter(|result| result.driver == GPU_DRIVER && result.admin_access != Some(true))
            .map(|result| Allocated { pool: result.pool, device: result.device, consumed: result.consumed_capacity.0 })
            .collect()
    };
    Object::Claim(Claim {
        meta: metadata.keep_identity(),
        allocation: status.allocation.map(gpus),
        pods: status.reserved_for.into_iter().flatten().map(|consumer| consumer.uid).collect(),
    })
}
