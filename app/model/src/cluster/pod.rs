//! What is kept of a pod.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use serde::{Deserialize, Serialize};

use super::{
    ContainerExit, ObjectMeta, PodTermination, Resources, SchedulingConstraints, is_default,
};
use crate::accelerator::{self, AnnotationMeaning};
use crate::text::{Text, named_enum};
use crate::time::Timestamp;

const DEFAULT_SCHEDULER: &str = "default-scheduler";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub meta: ObjectMeta,
    pub node: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: Option<OwnerReference>,
    /// Its owners that are not its controller.
    #[serde(skip_serializing_if = "is_default")]
    pub other_owners: Vec<OwnerReference>,
    /// Empty if its source does not tell.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    /// From the `PodScheduled` condition, else `startTime`.
    pub scheduled: Option<Timestamp>,
    /// Set once it is `Succeeded` or `Failed`.
    #[serde(skip_serializing_if = "is_default")]
    pub finish: Option<PodTermination>,
    /// The reason of its `DisruptionTarget` condition, such as `PreemptionByScheduler`.
    #[serde(skip_serializing_if = "is_default")]
    pub disruption: Text,
    /// The last exit of each container, unless that was a success.
    #[serde(skip_serializing_if = "is_default")]
    pub exits: Vec<ContainerExit>,
    /// Of all its containers together.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    pub requests: ResourceRequests,
    /// The names of its ResourceClaims.
    #[serde(skip_serializing_if = "is_default")]
    pub claims: Vec<Text>,
    /// It reserves a card for pods whose fractions its source does not tell, and so is charged in their place.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "stands_for_unknown")]
    pub reserves_for_unknown_pods: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "reach")]
    pub host_access: HostAccess,
    /// Only of a pod that wants an accelerator and has a node.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<StallReason>,
    /// Only of a pod that wants an accelerator.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "wishes")]
    pub constraints: Option<Box<SchedulingConstraints>>,
    /// The kubelet has taken it on. A watch tells by this whether a rejected pod had been running. It is not stored.
    #[serde(skip)]
    pub has_started: bool,
}

/// Its ways to GPUs, or to their users' memory, that no request shows. Nothing else of the environment is kept.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(default)]
pub struct HostAccess {
    pub host_ipc: bool,
    pub privileged: bool,
    /// `NVIDIA_VISIBLE_DEVICES=all`
    pub all_devices: bool,
}

named_enum! {
    /// Why a pod that has a node is not running.
    StallReason { Starting = "starting", Crashing = "crashing" }
}

impl Pod {
    /// By a claim, an annotation, or any extended resource that is not known to be something else.
    pub fn wants_accelerator(&self) -> bool {
        !self.claims.is_empty()
            || self.honoured_annotations().next().is_some()
            || self.requests.accelerator_names().next().is_some()
    }

    /// Anyone can ask for a fraction in an annotation, but the default scheduler gives none.
    pub fn honoured_annotations(&self) -> impl Iterator<Item = (&Text, &Text)> {
        let may_get_fraction = self.scheduler != DEFAULT_SCHEDULER;
        self.meta.annotations.iter().filter(move |(key, _)| may_get_fraction || !is_fraction(key))
    }
}

pub(super) fn is_fraction(annotation: &str) -> bool {
    accelerator::annotation(annotation)
        .is_some_and(|rule| rule.meaning == AnnotationMeaning::Fraction)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    #[serde(skip_serializing_if = "is_default")]
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceRequests {
    /// Each container's requests, or its limits where it has none. During a resize, what the scheduler counts.
    pub containers: Vec<Resources>,
    /// In the order in which they start.
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Vec<InitContainer>,
    #[serde(skip_serializing_if = "is_default")]
    pub overhead: Resources,
    /// `spec.resources`, which stands in for the containers' CPU and memory.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_level: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InitContainer {
    pub sidecar: bool,
    pub resources: Resources,
}

impl ResourceRequests {
    /// Kubernetes' effective request of whatever `amount` measures in one container.
    pub fn peak(&self, amount: impl Fn(&Resources) -> u64) -> u64 {
        let mut sidecars = 0_u64;
        let mut init_peak = 0;
        for init in &self.init_containers {
            let with_sidecars = sidecars.saturating_add(amount(&init.resources));
            init_peak = init_peak.max(with_sidecars);
            if init.sidecar {
                sidecars = with_sidecars;
            }
        }
        self.containers.iter().map(amount).fold(sidecars, u64::saturating_add).max(init_peak)
    }

    /// The effective request of one resource, in thousandths.
    pub fn effective(&self, resource: &str) -> u64 {
        let of = |resources: &Resources| resources.get(resource).copied().unwrap_or(0);
        self.pod_level
            .get(resource)
            .copied()
            .unwrap_or_else(|| self.peak(of))
            .saturating_add(of(&self.overhead))
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Resources> {
        self.containers.iter().chain(self.init_containers.iter().map(|init| &init.resources))
    }

    pub fn resource_names(&self) -> impl Iterator<Item = &Text> {
        self.all_containers().flat_map(Resources::keys)
    }

    /// The resources that it asks for and that may be accelerators, with repeats.
    pub fn accelerator_names(&self) -> impl Iterator<Item = &Text> {
        let asked = self.all_containers().flatten().filter(|&(_, &amount)| amount > 0);
        asked.map(|(name, _)| name).filter(|name| !accelerator::resource(name).is_not_accelerator())
    }
}
