//! The parts of Kubernetes objects that accounting needs, close to their source.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Inventory, Taint, Wishes};
use crate::text::{Text, named_enum};
use crate::time::Second;

pub type Labels = BTreeMap<Text, Text>;
/// Quantities by resource name, in thousandths.
pub type Resources = BTreeMap<Text, u64>;

pub const GPU: &str = "nvidia.com/gpu";
pub const GPU_DRIVER: &str = "gpu.nvidia.com";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
pub const NVIDIA_PREFIX: &str = "nvidia.com/";
pub const HAMI_REGISTER: &str = "hami.io/node-nvidia-register";
pub const GPU_FRACTION: &str = "gpu-fraction";
pub const GPU_FRACTION_MEMORY: &str = "gpu-memory";
pub const GPU_FRACTION_DEVICES: &str = "gpu-fraction-num-devices";

/// NVIDIA's network operator uses the same prefix.
pub fn is_gpu_resource(name: &str) -> bool {
    name.starts_with(GPU) || name.starts_with(MIG_PREFIX)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Node(Node),
    Pod(Pod),
    Namespace(Meta),
    Slice(Slice),
    Claim(Claim),
    /// A pod that asks for a GPU and has no node.
    Waiting(Pod),
    Inventory(Inventory),
}

impl Object {
    pub fn meta_mut(&mut self) -> Option<&mut Meta> {
        match self {
            Object::Pod(Pod { meta, .. }) | Object::Waiting(Pod { meta, .. }) | Object::Namespace(meta) => Some(meta),
            Object::Node(Node { meta, .. }) | Object::Slice(Slice { meta, .. }) | Object::Claim(Claim { meta, .. }) => {
                Some(meta)
            }
            Object::Inventory(_) => None,
        }
    }

    /// Every time that the ledger takes from it.
    pub(crate) fn times(&self) -> impl Iterator<Item = Second> + use<> {
        let (meta, own) = match self {
            Object::Node(node) => (Some(&node.meta), [node.unready_since, None]),
            Object::Pod(pod) | Object::Waiting(pod) => {
                (Some(&pod.meta), [pod.scheduled, pod.finish.as_ref().and_then(Finish::time)])
            }
            Object::Namespace(meta) | Object::Slice(Slice { meta, .. }) | Object::Claim(Claim { meta, .. }) => {
                (Some(meta), [None; 2])
            }
            Object::Inventory(_) => (None, [None; 2]),
        };
        meta.map_or([None; 2], |meta| [meta.created, meta.deleted]).into_iter().chain(own).flatten()
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Text,
    pub uid: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: u64,
    pub created: Option<Second>,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: Option<Second>,
    /// Finalizers or a grace period were left, so `deleted` is a wish and not yet a fact.
    #[serde(skip_serializing_if = "is_default")]
    pub lingering: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Only those that ask for or list GPUs: others can hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
}

impl Meta {
    /// When the object ceased to exist, if it has.
    pub fn gone(&self) -> Option<Second> {
        self.deleted.filter(|_| !self.lingering)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(Text::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Option<Text>,
    pub cordoned: bool,
    /// Set while the Ready condition is not true. Zero if it does not say since when.
    pub unready_since: Option<Second>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Those that keep pods away.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// It dates a dump, and is not stored.
    #[serde(skip)]
    pub heartbeat: Option<Second>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub meta: Meta,
    pub node: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: Option<Controller>,
    /// From the `PodScheduled` condition, else `startTime`.
    pub scheduled: Option<Second>,
    /// Set once it is `Succeeded` or `Failed`.
    #[serde(skip_serializing_if = "is_default")]
    pub finish: Option<Finish>,
    pub requests: Requests,
    /// The names of its ResourceClaims.
    #[serde(skip_serializing_if = "is_default")]
    pub claims: Vec<Text>,
    /// It reserves a card for pods whose fractions its source does not tell, and so is charged in their place.
    #[serde(skip_serializing_if = "is_default")]
    pub stands_for_unknown: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reach: Reach,
    /// Only of a pod that asks for a GPU and has a node.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    /// Only of a pod that has no node.
    #[serde(skip_serializing_if = "is_default")]
    pub wishes: Option<Box<Wishes>>,
}

/// Its ways to GPUs, or to their users' memory, that no request shows. Nothing else of the environment is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    pub host_ipc: bool,
    pub privileged: bool,
    /// `NVIDIA_VISIBLE_DEVICES=all`
    pub all_devices: bool,
}

named_enum! {
    /// Why a pod that has a node is not running.
    Stall { Starting = "starting", Crashing = "crashing" }
}

impl Pod {
    /// By a resource, by a fractional scheduler's annotation, or perhaps by a claim.
    pub fn asks_for_gpu(&self) -> bool {
        let is_asked = |name: &Text| name.starts_with(NVIDIA_PREFIX) && self.requests.effective(name) > 0;
        !self.meta.annotations.is_empty() || !self.claims.is_empty() || self.requests.resource_names().any(is_asked)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    pub kind: Text,
    pub name: Text,
}

/// The traces that a finished pod leaves of when it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finish {
    /// The latest `finishedAt` of its containers.
    pub containers: Option<Second>,
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Option<Second>,
    #[serde(skip_serializing_if = "is_default")]
    pub init_failed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub last_condition: Option<Second>,
}

impl Finish {
    pub fn time(&self) -> Option<Second> {
        let latest = self.containers.max(self.init_containers);
        // An init container that succeeded says when the pod began its work, not when it was evicted.
        if self.containers.is_some() || (self.init_failed && latest.is_some()) {
            latest
        } else {
            latest.max(self.last_condition)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// Each container's requests, or its limits where it has none.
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

impl Requests {
    /// Kubernetes' effective request of whatever `amount` measures in one container.
    pub fn peak(&self, amount: impl Fn(&Resources) -> u64) -> u64 {
        let (mut sidecars, mut init_peak) = (0_u64, 0);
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
        self.pod_level.get(resource).copied().unwrap_or_else(|| self.peak(of)).saturating_add(of(&self.overhead))
    }

    pub fn resource_names(&self) -> impl Iterator<Item = &Text> {
        self.containers.iter().chain(self.init_containers.iter().map(|init| &init.resources)).flat_map(Resources::keys)
    }
}

/// A ResourceSlice of NVIDIA's GPU driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub meta: Meta,
    pub node: Text,
    pub pool: Text,
    pub generation: u64,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: Text,
    /// The UUID of the card that it is, or is cut from.
    pub card: Option<Text>,
    pub product: Option<Text>,
    pub mig_profile: Option<Text>,
    pub capacity: Resources,
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub meta: Meta,
    /// Its GPUs, if it is allocated. Empty for a claim on other kinds of device.
    pub allocation: Option<Vec<Allocated>>,
    /// The UIDs of the pods that it is reserved for.
    pub pods: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocated {
    pub pool: Text,
    pub device: Text,
    /// Its part of a device that allows several allocations.
    pub consumed: Resources,
}
