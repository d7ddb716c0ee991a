//! What is kept of a pod.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use super::meta::{ObjectMeta, Resources, is_default};
use super::scheduling::SchedulingConstraints;
use super::termination::{ContainerExit, PodTermination};
use crate::accelerator::{self, AnnotationMeaning};
use crate::text::{Text, named_enum};
use crate::time::Timestamp;

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// One version of a Kubernetes pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub meta: ObjectMeta,
    /// Empty until it is scheduled.
    pub node: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: Option<OwnerReference>,
    /// Its owners that are not its controller.
    #[serde(skip_serializing_if = "is_default")]
    pub other_owners: Vec<OwnerReference>,
    /// Empty if the source does not report it.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    /// From the `PodScheduled` condition, or else `startTime`.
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
    /// Summed over its containers.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    pub requests: ResourceRequests,
    /// The names of its ResourceClaims.
    #[serde(skip_serializing_if = "is_default")]
    pub claims: Vec<Text>,
    /// It reserves a GPU for pods whose fractions the source does not report, and so is charged
    /// in their place.
    #[serde(rename = "stands_for_unknown", skip_serializing_if = "is_default")]
    pub reserves_for_unknown_pods: bool,
    #[serde(rename = "reach", skip_serializing_if = "is_default")]
    pub host_access: HostAccess,
    /// Kept only for a pod that wants an accelerator and has a node.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<StallReason>,
    /// Kept only for a pod that wants an accelerator.
    #[serde(rename = "wishes", skip_serializing_if = "is_default")]
    pub constraints: Option<Box<SchedulingConstraints>>,
    /// The kubelet has accepted it. A watch tells by this whether a rejected pod had been running.
    /// It is not stored.
    #[serde(skip)]
    pub has_started: bool,
}

/// The ways in which a pod can reach GPUs, or their users' memory, without a request. Nothing else
/// of its environment is kept.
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
    /// Whether it has a claim, an accelerator's annotation, or an extended resource that is not
    /// known to be something else.
    pub fn wants_accelerator(&self) -> bool {
        !self.claims.is_empty()
            || self.honoured_annotations().next().is_some()
            || self.requests.accelerator_names().next().is_some()
    }

    /// The annotations that its scheduler acts on. Anyone can ask for a fraction of a GPU in one,
    /// but the default scheduler gives none.
    pub fn honoured_annotations(&self) -> impl Iterator<Item = (&Text, &Text)> {
        let may_get_fraction = self.scheduler != DEFAULT_SCHEDULER;
        self.meta
            .annotations
            .iter()
            .filter(move |(key, _)| may_get_fraction || !is_fraction_annotation(key))
    }
}

pub(super) fn is_fraction_annotation(key: &str) -> bool {
    accelerator::annotation(key).is_some_and(|rule| rule.meaning == AnnotationMeaning::Fraction)
}

/// An entry of `metadata.ownerReferences`.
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

/// All the resource requests in a pod's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceRequests {
    /// Each container's requests, or its limits where it has none. During a resize, what the
    /// scheduler counts.
    pub containers: Vec<Resources>,
    /// In the order in which they start.
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Vec<InitContainer>,
    #[serde(skip_serializing_if = "is_default")]
    pub overhead: Resources,
    /// `spec.resources`, which replaces the containers' CPU and memory.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_level: Resources,
}

/// An init container's requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InitContainer {
    /// It keeps running beside the containers that start after it.
    pub sidecar: bool,
    pub resources: Resources,
}

impl ResourceRequests {
    /// The most that the containers need at any one time, of whatever `amount` measures in one.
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
        let running = self.containers.iter().map(amount).fold(sidecars, u64::saturating_add);
        running.max(init_peak)
    }

    /// Kubernetes' effective request of one resource, in thousandths.
    pub fn effective(&self, resource: &str) -> u64 {
        let amount = |resources: &Resources| resources.get(resource).copied().unwrap_or(0);
        let requested = match self.pod_level.get(resource) {
            Some(&pod_level) => pod_level,
            None => self.peak(amount),
        };
        requested.saturating_add(amount(&self.overhead))
    }

    /// The requests of each container and init container.
    pub fn all_containers(&self) -> impl Iterator<Item = &Resources> {
        self.containers.iter().chain(self.init_containers.iter().map(|init| &init.resources))
    }

    /// The resources that any container names, with repeats.
    pub fn resource_names(&self) -> impl Iterator<Item = &Text> {
        self.all_containers().flat_map(Resources::keys)
    }

    /// The requested resources that may be accelerators, with repeats.
    pub fn accelerator_names(&self) -> impl Iterator<Item = &Text> {
        self.all_containers()
            .flatten()
            .filter(|&(name, &amount)| {
                amount > 0 && !accelerator::resource(name).is_not_accelerator()
            })
            .map(|(name, _)| name)
    }
}
