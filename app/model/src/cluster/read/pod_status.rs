//! Reads from a pod's status when it started, how large it is, and how it ended.

use smallvec::SmallVec;

use super::field::{HostQuantities, List, Map, Scalar, Time, api_structs};
use super::metadata::Condition;
use crate::cluster::{ContainerExit, FinalPhase, PodTermination, Resources, StallReason};
use crate::text::Text;
use crate::time::Timestamp;

/// Fewer restarts than this are an accident, and not a loop.
const CRASH_LOOP_RESTARTS: u64 = 5;
/// Any admission plugin can add a reason, but the kubelet begins each message with this.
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

api_structs! {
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
        resources: Option<ActuatedResources>,
    }
    struct ClaimReference { name: Text, resource_claim_name: Option<Text> }
    struct ContainerStatus {
        name: Scalar,
        state: Option<ContainerState>,
        last_state: Option<ContainerState>,
        restart_count: Option<u64>,
        allocated_resources: Map<HostQuantities>,
        resources: Option<ActuatedResources>,
    }
    struct ActuatedResources { requests: Map<HostQuantities> }
    struct ContainerState { terminated: Option<TerminatedState>, waiting: Option<WaitingState> }
    struct WaitingState { reason: Scalar }
    struct TerminatedState { finished_at: Time, exit_code: i64, reason: Scalar }
}

impl ContainerStatus {
    fn terminated(&self) -> Option<&TerminatedState> {
        self.state.as_ref()?.terminated.as_ref()
    }

    fn finished_at(&self) -> Option<Timestamp> {
        self.terminated()?.finished_at.0
    }

    /// Its latest exit, unless that was a success.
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
            && waiting.is_some_and(|waiting| waiting.reason.0 == "CrashLoopBackOff")
    }
}

impl PodStatus {
    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.conditions.iter().flatten()
    }

    fn true_condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().find(|condition| condition.r#type == kind && condition.is_true())
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.container_statuses.iter().flatten()
    }

    fn init_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().flatten()
    }

    fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.containers().chain(self.init_containers())
    }

    pub fn scheduled(&self) -> Option<Timestamp> {
        let condition = self.true_condition("PodScheduled");
        condition.and_then(|condition| condition.last_transition_time.0).or(self.start_time.0)
    }

    pub fn has_started(&self) -> bool {
        self.start_time.0.is_some() || self.phase.0 == "Running"
    }

    pub fn stall(&self) -> Option<StallReason> {
        match self.phase.0.as_str() {
            "Pending" => Some(StallReason::Starting),
            "Running" if self.containers().any(ContainerStatus::is_in_crash_loop) => {
                Some(StallReason::Crashing)
            }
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
        let counts = self.all_containers().filter_map(|container| container.restart_count);
        counts.fold(0, u64::saturating_add).try_into().unwrap_or(u32::MAX)
    }

    /// The name of the ResourceClaim behind an entry of the spec. One made from a template is named
    /// only in the status, which lists it without a name if none was needed.
    pub fn claim_name(&self, claim: ClaimReference) -> Option<Text> {
        if claim.resource_claim_name.is_some() {
            return claim.resource_claim_name;
        }
        match self.resource_claim_statuses.iter().flatten().find(|status| status.name == claim.name)
        {
            Some(status) => status.resource_claim_name.clone(),
            None => Some(claim.name),
        }
    }

    /// The claim that the scheduler has made for extended resources that a DRA driver serves.
    pub fn extended_resource_claim(&self) -> Option<Text> {
        self.extended_resource_claim_status.as_ref()?.resource_claim_name.clone()
    }

    /// `None` until the pod has finished.
    pub fn termination(&self, containers_in_spec: usize) -> Option<PodTermination> {
        let phase = match self.phase.0.as_str() {
            "Succeeded" => FinalPhase::Succeeded,
            "Failed" => FinalPhase::Failed,
            _ => return None,
        };
        let container_count = containers_in_spec.max(self.containers().count());
        let timed_count = self.containers().filter_map(ContainerStatus::finished_at).count();
        Some(PodTermination {
            phase: Some(phase),
            reason: self.reason.0.clone(),
            containers: self.containers().filter_map(ContainerStatus::finished_at).max(),
            has_untimed_container: phase == FinalPhase::Failed && timed_count < container_count,
            init_containers: self.init_containers().filter_map(ContainerStatus::finished_at).max(),
            init_failed: self
                .init_containers()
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

    pub fn resize_status(&self) -> ResizeStatus<'_> {
        let has_infeasible_condition = self.conditions().any(|condition| {
            condition.r#type == "PodResizePending" && condition.reason.0 == "Infeasible"
        });
        let mut containers: SmallVec<_> = self.all_containers().collect();
        containers.sort_by_key(|&status: &&ContainerStatus| &status.name.0);
        ResizeStatus {
            pod: self,
            containers,
            is_infeasible: self.resize.0 == "Infeasible" || has_infeasible_condition,
        }
    }
}

/// The CPU and memory that the kubelet has given a pod, which differ from its spec during a resize.
pub struct ResizeStatus<'a> {
    pod: &'a PodStatus,
    /// In order of name.
    containers: SmallVec<[&'a ContainerStatus; 4]>,
    is_infeasible: bool,
}

impl ResizeStatus<'_> {
    /// What the scheduler counts for a container whose spec asks for `wanted`.
    pub fn container_requests(&self, name: &str, wanted: Resources) -> Resources {
        let Ok(index) = self.containers.binary_search_by_key(&name, |status| &status.name.0) else {
            return wanted;
        };
        let status = self.containers[index];
        self.counted(wanted, &status.allocated_resources, &status.resources)
    }

    /// The same for pod-level requests. The status also sums up the containers, so only the
    /// resources that the spec names are taken from it.
    pub fn pod_requests(&self, wanted: Resources) -> Resources {
        if wanted.is_empty() {
            return wanted;
        }
        let mut counted =
            self.counted(wanted.clone(), &self.pod.allocated_resources, &self.pod.resources);
        counted.retain(|name, _| wanted.contains_key(name));
        counted
    }

    /// The larger of the old and the new size, unless the kubelet has refused the new one.
    fn counted(
        &self,
        mut wanted: Resources,
        allocated: &Map<HostQuantities>,
        actuated: &Option<ActuatedResources>,
    ) -> Resources {
        for name in ["cpu", "memory"] {
            let actuated = actuated.as_ref().and_then(|actuated| actuated.requests.0.get(name));
            let Some(&current) = allocated.0.get(name).max(actuated) else {
                continue;
            };
            let amount = wanted.entry(name.into()).or_default();
            if self.is_infeasible || current > *amount {
                *amount = current;
            }
        }
        wanted
    }
}
