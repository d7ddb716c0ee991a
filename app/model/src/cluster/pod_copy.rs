//! What facts keep of a pod.

use std::num::NonZeroU32;
use std::ops::Range;

use super::origin::Origin;
use super::pod::is_fraction;
use super::symbols::Symbol;
use super::{Labels, Pod, Reach, Requests, Stall};
use crate::time::{Second, Span};

/// How a copy says that its pod ended. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending<Time = Second> {
    Running,
    /// Asked to go at this time, but not seen to have gone.
    Terminating(Time),
    Deleted(Time),
    Finished(Time),
}

impl<Time> Ending<Time> {
    pub(super) fn map<Other>(self, convert: impl Fn(Time) -> Other) -> Ending<Other> {
        match self {
            Ending::Running => Ending::Running,
            Ending::Terminating(time) => Ending::Terminating(convert(time)),
            Ending::Deleted(time) => Ending::Deleted(convert(time)),
            Ending::Finished(time) => Ending::Finished(convert(time)),
        }
    }
}

impl Ending {
    /// When the pod stopped holding anything, if it has.
    pub fn time(self) -> Option<Second> {
        match self {
            Ending::Running | Ending::Terminating(_) => None,
            Ending::Deleted(time) | Ending::Finished(time) => Some(time),
        }
    }
}

/// How well a copy knows the time of its [`Ending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// It finished, and nothing since its binding has a date.
    Untimed,
    /// By its last condition, which a restart of the kubelet can date anew.
    ByCondition,
    Exact,
}

impl Precision {
    pub(super) fn of(pod: &Pod, bound: Option<Second>) -> Precision {
        match &pod.finish {
            Some(finish) if finish.is_timed() || finish.observed.is_some() => Precision::Exact,
            Some(finish) if finish.time() <= bound => Precision::Untimed,
            Some(_) => Precision::ByCondition,
            None => Precision::Exact,
        }
    }
}

/// What a pod asks for. Millions of pods share a few of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Demand {
    pub requests: Requests,
    /// Those that its scheduler honours.
    pub annotations: Labels,
    pub wants_accelerator: bool,
    /// It only keeps a card for pods that ask for fractions, and those are the ones to charge.
    pub reserves_for_others: bool,
    /// A DaemonSet's or a static pod, which any new node would run too.
    pub is_on_every_node: bool,
    /// Its controller keeps it running, so it has no usual length.
    pub is_service: bool,
    pub reach: Reach,
    pub wishes: Option<Box<super::Wishes>>,
}

impl Demand {
    /// Of Run:ai or KAI.
    pub fn asks_for_fraction(&self) -> bool {
        self.annotations.keys().any(|key| is_fraction(key))
    }
}

/// A pod in a form small enough to keep millions of.
#[derive(Clone)]
pub struct PodCopy {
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
    pub(super) ending: Ending<u32>,
    pub precision: Precision,
    pub stall: Option<Stall>,
    /// When the API server dropped it, which for a finished pod is after its end.
    pub(super) gone: Option<NonZeroU32>,
    pub demand: u32,
    pub(super) claims: Range<u32>,
    pub(super) labels: Range<u32>,
    pub(super) during: [u32; 2],
}

impl PodCopy {
    pub fn bound(&self) -> Option<Second> {
        self.bound.map(Second::from)
    }

    pub fn ending(&self) -> Ending {
        self.ending.map(Second::from)
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn gone(&self) -> Option<Second> {
        self.gone.map(|time| time.get().into())
    }

    pub fn during(&self) -> Span {
        Span::new(self.during[0].into(), self.during[1].into())
    }
}
