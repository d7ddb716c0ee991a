//! The small form in which facts keep millions of pods in memory.

use std::num::NonZeroU32;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::meta::Labels;
use super::origin::Origin;
use super::pod::{HostAccess, Pod, ResourceRequests, StallReason, is_fraction_annotation};
use super::scheduling::SchedulingConstraints;
use super::symbols::Symbol;
use crate::time::{Span, Timestamp};

/// Where KAI and Run:ai run the pods that reserve a whole GPU for pods with fractions.
pub const RESERVATION_NAMESPACES: [&str; 2] = ["kai-resource-reservation", "runai-reservation"];

/// How one version of a pod says that it ended. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PodEnding<Time = Timestamp> {
    Running,
    /// Asked to go at this time, but not seen to have gone.
    Terminating(Time),
    Deleted(Time),
    Finished(Time),
}

impl<Time> PodEnding<Time> {
    pub(super) fn map<Other>(self, convert: impl Fn(Time) -> Other) -> PodEnding<Other> {
        match self {
            PodEnding::Running => PodEnding::Running,
            PodEnding::Terminating(time) => PodEnding::Terminating(convert(time)),
            PodEnding::Deleted(time) => PodEnding::Deleted(convert(time)),
            PodEnding::Finished(time) => PodEnding::Finished(convert(time)),
        }
    }
}

impl PodEnding {
    pub(super) fn of(pod: &Pod, bound: Option<Timestamp>) -> PodEnding {
        if let Some(termination) = &pod.finish {
            // Its deletion is only an upper bound: a rejected pod can be cleaned up days later.
            let finished = termination.time().or(bound).unwrap_or(0);
            return PodEnding::Finished(finished.min(pod.meta.removed_at().unwrap_or(finished)));
        }
        match pod.meta.deleted {
            Some(deleted) if pod.meta.deletion_pending => PodEnding::Terminating(deleted),
            Some(deleted) => PodEnding::Deleted(deleted),
            None => PodEnding::Running,
        }
    }

    /// When the pod released its resources, if it has.
    #[inline]
    pub fn time(self) -> Option<Timestamp> {
        match self {
            PodEnding::Running | PodEnding::Terminating(_) => None,
            PodEnding::Deleted(time) | PodEnding::Finished(time) => Some(time),
        }
    }
}

/// How well the time of a [`PodEnding`] is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndPrecision {
    /// It finished, and nothing since it was bound has a timestamp.
    Untimed,
    /// From its last condition, which a restart of the kubelet can move.
    ByCondition,
    Exact,
}

impl EndPrecision {
    pub(super) fn of(pod: &Pod, bound: Option<Timestamp>) -> EndPrecision {
        let Some(termination) = &pod.finish else {
            return EndPrecision::Exact;
        };
        if termination.is_timed() || termination.observed.is_some() {
            EndPrecision::Exact
        } else if termination.time() <= bound {
            EndPrecision::Untimed
        } else {
            EndPrecision::ByCondition
        }
    }
}

/// What a pod asks of a node. Millions of pods share a few of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodDemand {
    pub requests: ResourceRequests,
    /// Only those that its scheduler acts on.
    pub annotations: Labels,
    pub wants_accelerator: bool,
    /// It only reserves a GPU for pods that ask for fractions, and those are the ones to charge.
    pub reserves_for_others: bool,
    /// A DaemonSet's pod or a static pod, which any new node would run too.
    pub is_on_every_node: bool,
    /// Its controller keeps it running, so it has no usual duration.
    pub is_service: bool,
    pub host_access: HostAccess,
    pub constraints: Option<Box<SchedulingConstraints>>,
}

impl PodDemand {
    /// Moves the requests and constraints out of `pod`, which saves copying them.
    pub(super) fn take_from(pod: &mut Pod) -> PodDemand {
        let controller = pod.controller.as_ref().map_or("", |owner| owner.kind.as_str());
        let is_on_every_node = matches!(controller, "DaemonSet" | "Node");
        let is_replicated = matches!(
            controller,
            "ReplicaSet" | "Deployment" | "StatefulSet" | "ReplicationController"
        );
        let is_reservation = RESERVATION_NAMESPACES.contains(&pod.meta.namespace.as_str());
        let wants_accelerator = pod.wants_accelerator();
        let annotations =
            pod.honoured_annotations().map(|(key, value)| (key.clone(), value.clone())).collect();
        PodDemand {
            requests: std::mem::take(&mut pod.requests),
            annotations,
            wants_accelerator,
            reserves_for_others: is_reservation && !pod.reserves_for_unknown_pods,
            is_on_every_node,
            is_service: is_on_every_node || is_replicated,
            host_access: pod.host_access,
            constraints: pod.constraints.take(),
        }
    }

    /// Whether it asks Run:ai or KAI for a fraction of a GPU.
    pub fn asks_for_fraction(&self) -> bool {
        self.annotations.keys().any(|key| is_fraction_annotation(key))
    }
}

/// One version of a pod, with interned strings and 32-bit times.
#[derive(Clone)]
pub struct CompactPod {
    /// The same for all versions of one pod.
    pub identity: u128,
    pub(super) has_uuid: bool,
    pub origin: Origin,
    pub resource_version: u64,
    pub name: Symbol,
    pub namespace: Symbol,
    pub node: Symbol,
    pub workload: Symbol,
    pub(super) bound: Option<u32>,
    /// The seconds from its creation until it was bound.
    pub waited: u32,
    pub(super) ending: PodEnding<u32>,
    pub precision: EndPrecision,
    pub stall: Option<StallReason>,
    pub(super) gone: Option<NonZeroU32>,
    /// The index of its [`PodDemand`] in the facts.
    pub demand: u32,
    pub(super) claims: Range<u32>,
    pub(super) labels: Range<u32>,
    pub(super) valid_from: u32,
    pub(super) valid_until: u32,
}

impl CompactPod {
    /// When it was bound to its node, or else created.
    #[inline]
    pub fn bound(&self) -> Option<Timestamp> {
        self.bound.map(Timestamp::from)
    }

    #[inline]
    pub fn ending(&self) -> PodEnding {
        self.ending.map(Timestamp::from)
    }

    #[inline]
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// When the API server removed it, which for a finished pod is after its end.
    #[inline]
    pub fn gone(&self) -> Option<Timestamp> {
        self.gone.map(|time| time.get().into())
    }

    /// When this version was valid, before that is limited to its origin's period.
    #[inline]
    pub fn during(&self) -> Span {
        Span::new(self.valid_from.into(), self.valid_until.into())
    }
}
