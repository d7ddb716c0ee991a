//! What facts keep of a pod.

use std::num::NonZeroU32;
use std::ops::Range;

use super::origin::Origin;
use super::pod::is_fraction;
use super::symbols::Symbol;
use super::{HostAccess, Labels, Pod, ResourceRequests, StallReason};
use crate::time::{Span, Timestamp};

/// How a copy says that its pod ended. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    /// When the pod stopped holding anything, if it has.
    pub fn time(self) -> Option<Timestamp> {
        match self {
            PodEnding::Running | PodEnding::Terminating(_) => None,
            PodEnding::Deleted(time) | PodEnding::Finished(time) => Some(time),
        }
    }
}

/// How well a copy knows the time of its [`PodEnding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndPrecision {
    /// It finished, and nothing since its binding has a date.
    Untimed,
    /// By its last condition, which a restart of the kubelet can date anew.
    ByCondition,
    Exact,
}

impl EndPrecision {
    pub(super) fn of(pod: &Pod, bound: Option<Timestamp>) -> EndPrecision {
        match &pod.finish {
            Some(finish) if finish.is_timed() || finish.observed.is_some() => EndPrecision::Exact,
            Some(finish) if finish.time() <= bound => EndPrecision::Untimed,
            Some(_) => EndPrecision::ByCondition,
            None => EndPrecision::Exact,
        }
    }
}

/// What a pod asks for. Millions of pods share a few of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodDemand {
    pub requests: ResourceRequests,
    /// Those that its scheduler honours.
    pub annotations: Labels,
    pub wants_accelerator: bool,
    /// It only keeps a card for pods that ask for fractions, and those are the ones to charge.
    pub reserves_for_others: bool,
    /// A DaemonSet's or a static pod, which any new node would run too.
    pub is_on_every_node: bool,
    /// Its controller keeps it running, so it has no usual length.
    pub is_service: bool,
    pub host_access: HostAccess,
    pub constraints: Option<Box<super::SchedulingConstraints>>,
}

impl PodDemand {
    /// Of Run:ai or KAI.
    pub fn asks_for_fraction(&self) -> bool {
        self.annotations.keys().any(|key| is_fraction(key))
    }
}

/// A pod in a form small enough to keep millions of.
#[derive(Clone)]
pub struct CompactPod {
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
    /// When the API server dropped it, which for a finished pod is after its end.
    pub(super) gone: Option<NonZeroU32>,
    pub demand: u32,
    pub(super) claims: Range<u32>,
    pub(super) labels: Range<u32>,
    pub(super) during: [u32; 2],
}

impl CompactPod {
    pub fn bound(&self) -> Option<Timestamp> {
        self.bound.map(Timestamp::from)
    }

    pub fn ending(&self) -> PodEnding {
        self.ending.map(Timestamp::from)
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn gone(&self) -> Option<Timestamp> {
        self.gone.map(|time| time.get().into())
    }

    pub fn during(&self) -> Span {
        Span::new(self.during[0].into(), self.during[1].into())
    }
}
