//! What a pod's status says of its start, its size and its end.

use smallvec::SmallVec;

use super::field::{HostQuantities, List, Map, Scalar, Time, api};
use super::metadata::Condition;
use crate::cluster::{ContainerExit, FinalPhase, PodTermination, Resources, StallReason};
use crate::text::Text;
use crate::time::Timestamp;

/// Fewer restarts than this are an accident, and not a loop.
const CRASH_LOOP_RESTARTS: u64 = 5;
/// Any admission plugin can add a reason, but the kubelet begins each message so.
const REJECTION_MESSAGE: &str = "Pod was rejected";
/// How the usual reasons begin, for kubelets from before that message.
const REJECTION_REASONS: [&str; 6] = [
    "UnexpectedAdmissionError",
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "TopologyAffinityError",
    "SMTAlignmentError",
];

api! {
    struct PodStatus {
        phase: Scalar,
        reason: Scalar,
        message: Scalar,
        start_time: Time,
        conditions: List<Condition>,
        container_statuses: List<ContainerStatus>,
        init_container_statuses: List<ContainerStatus>,
        resource_claim_statuses: List<ClaimReference>,
        extended_resource_claim_status: Option<ClaimReference>,
        // Until Kubernetes 1.32, in place of the condition `PodResizePending`.
        resize: Scalar,
        allocated_resources: Map<HostQuantities>,
        resources: Option<Actuated>,
    }
    struct ClaimReference { name: Text, resource_claim_name: Option<Text> }
    struct ContainerStatus {
        name: Scalar,
        state: Option<ContainerState>,
        last_state: Option<ContainerState>,
        restart_count: Option<u64>,
        allocated_resources: Map<HostQuantities>,
        resources: Option<Actuated>,
    }
    struct Actuated { requests: Map<HostQuantities> }
    struct ContainerState { terminated: Option<Terminated>, waiting: Option<Waiting> }
    struct Waiting { reason: Scalar }
    struct Terminated { finished_at: Time, exit_code: i64, reason: Scalar }
}

impl ContainerStatus {
    fn terminated(&self) -> Option<&Terminated> {
        self.state.as_ref()?.terminated.as_ref()
    }

    fn finished_at(&self) -> Option<Timestamp> {
        self.terminated()?.finished_at.0
    }

    fn failure(&self) -> Option<ContainerExit> {
        let ended = self.terminated().or_else(|| self.last_state.as_ref()?.terminated.as_ref())?;
        if ended.exit_code == 0 {
            return None;
        }
        Some(ContainerExit {
            container: self.name.0.clone(),
            reason: ended.reason.0.clone(),
            code: Some(ended.exit_code),
        })
    }

    fn is_in_crash_loop(&self) -> bool {
        let waiting = self.state.as_ref().and_then(|state| state.waiting.as_ref());
        self.restart_count >= Some(CRASH_LOOP_RESTARTS)
            && waiting.is_some_and(|own| own.reason.0 == "CrashLoopBackOff")
    }
}

impl PodStatus {
    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.conditions.iter().flatten()
    }

    fn true_condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().find(|condition| condition.r#type == kind && condition.is_true())
    }

    fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.container_statuses.iter().chain(&self.init_container_statuses).flatten()
    }

    pub fn scheduled(&self) -> Option<Timestamp> {
        self.true_condition("PodScheduled")
            .and_then(|condition| condition.last_transition_time.0)
            .or(self.start_time.0)
    }

    pub fn has_started(&self) -> bool {
        self.start_time.0.is_some() || self.phase.0 == "Running"
    }

    pub fn stall(&self) -> Option<StallReason> {
        let is_crashing =
            || self.container_statuses.iter().flatten().any(ContainerStatus::is_in_crash_loop);
        match self.phase.0.as_str() {
            "Pending" => Some(StallReason::Starting),
            "Running" if is_crashing() => Some(StallReason::Crashing),
            _ => None,
        }
    }

    pub fn disruption(&self) -> Option<&str> {
        self.true_condition("DisruptionTarget").map(|condition| condition.reason.0.as_str())
    }

    pub fn exits(&self) -> Vec<ContainerExit> {
        self.all_containers().filter_map(ContainerStatus::failure).collect()
    }

    pub fn restarts(&self) -> u32 {
        let all = self
            .all_containers()
            .filter_map(|container| container.restart_count)
            .fold(0, u64::saturating_add);
        all.try_into().unwrap_or(u32::MAX)
    }

    /// A claim made from a template is named in the status only, and there without a name if none was needed.
    pub fn claim_name(&self, claim: ClaimReference) -> Option<Text> {
        match self.resource_claim_statuses.iter().flatten().find(|made| made.name == claim.name) {
            _ if claim.resource_claim_name.is_some() => claim.resource_claim_name,
            Some(made) => made.resource_claim_name.clone(),
            None => Some(claim.name),
        }
    }

    /// The claim that the scheduler has made for requests that a DRA driver serves.
    pub fn claim_of_requests(&self) -> Option<Text> {
        self.extended_resource_claim_status.as_ref()?.resource_claim_name.clone()
    }

    /// `None` until it has finished. `containers` is how many its spec has.
    pub fn finish(&self, containers: usize) -> Option<PodTermination> {
        let phase = match self.phase.0.as_str() {
            "Succeeded" => FinalPhase::Succeeded,
            "Failed" => FinalPhase::Failed,
            _ => return None,
        };
        let ends =
            || self.container_statuses.iter().flatten().filter_map(ContainerStatus::finished_at);
        let inits = || self.init_container_statuses.iter().flatten();
        let statuses = self.container_statuses.as_ref().map_or(0, Vec::len);
        Some(PodTermination {
            phase: Some(phase),
            reason: self.reason.0.clone(),
            containers: ends().max(),
            has_untimed_container: phase == FinalPhase::Failed
                && ends().count() < containers.max(statuses),
            init_containers: inits().filter_map(ContainerStatus::finished_at).max(),
            init_failed: inits()
                .filter_map(ContainerStatus::terminated)
                .any(|ended| ended.exit_code != 0 && ended.finished_at.0.is_some()),
            last_condition: self
                .conditions()
                .filter_map(|condition| condition.last_transition_time.0)
                .max(),
            was_disrupted: self.disruption().is_some(),
            was_rejected: self.message.0.starts_with(REJECTION_MESSAGE)
                || REJECTION_REASONS.iter().any(|reason| self.reason.0.starts_with(reason)),
            observed: None,
        })
    }

    /// The CPU and memory that the kubelet has given it, which differ from its spec during a resize.
    pub fn sizes(&self) -> Sizes<'_> {
        let is_refusal = |condition: &Condition| {
            condition.r#type == "PodResizePending" && condition.reason.0 == "Infeasible"
        };
        let mut containers: SmallVec<_> = self.all_containers().collect();
        containers.sort_by_key(|&status: &&ContainerStatus| &status.name.0);
        Sizes {
            status: self,
            containers,
            is_refused: self.resize.0 == "Infeasible" || self.conditions().any(is_refusal),
        }
    }
}

pub struct Sizes<'a> {
    status: &'a PodStatus,
    /// In order of name.
    containers: SmallVec<[&'a ContainerStatus; 4]>,
    is_refused: bool,
}

impl Sizes<'_> {
    /// What the scheduler counts for a container whose spec asks for `wanted`.
    pub fn of_container(&self, name: &str, wanted: Resources) -> Resources {
        let Ok(place) = self.containers.binary_search_by_key(&name, |status| &status.name.0) else {
            return wanted;
        };
        let status = self.containers[place];
        self.counted(wanted, &status.allocated_resources, &status.resources)
    }

    /// The same for pod-level requests. The status also sums up containers, which makes no such request.
    pub fn of_pod(&self, wanted: Resources) -> Resources {
        if wanted.is_empty() {
            return wanted;
        }
        let mut counted =
            self.counted(wanted.clone(), &self.status.allocated_resources, &self.status.resources);
        counted.retain(|name, _| wanted.contains_key(name));
        counted
    }

    /// The larger of the old and the new size, unless the kubelet has refused the new one.
    fn counted(
        &self,
        mut wanted: Resources,
        allocated: &Map<HostQuantities>,
        actuated: &Option<Actuated>,
    ) -> Resources {
        for name in ["cpu", "memory"] {
            let actuated = actuated.as_ref().and_then(|actuated| actuated.requests.0.get(name));
            let Some(&held) = allocated.0.get(name).max(actuated) else { continue };
            let amount = wanted.entry(name.into()).or_default();
            if self.is_refused || held > *amount {
                *amount = held;
            }
        }
        wanted
    }
}
