//! What was observed in a Kubernetes cluster.
//!
//! [`read_dump`] reduces API objects to small [`ClusterObject`]s. A [`Batch`] of those is the
//! stored format, and [`Facts`] gathers all batches in memory for the ledger.

mod batch;
mod chunks;
mod compact_pod;
mod dra;
mod dump_loader;
mod extract;
mod facts;
mod inventory;
mod meta;
mod node;
mod object;
mod origin;
mod pod;
mod quantity;
mod read;
mod scheduling;
mod symbols;
mod termination;
mod unbilled;
mod workload;

pub use batch::{Batch, BatchSource, Observation, WatchPosition};
pub use compact_pod::{CompactPod, EndPrecision, PodDemand, PodEnding, RESERVATION_NAMESPACES};
pub use dra::{AllocatedDevice, DraDevice, ResourceClaim, ResourceSlice};
pub use dump_loader::{DEFAULT_CLUSTER, DumpLoadError, DumpLoader};
pub use extract::{ExtractError, FactSelection, FactsExtract};
pub use facts::{Facts, FactsError, Observed, cluster_name};
pub use inventory::{GpuInventory, MigInstance, MigPlacement, PhysicalGpu};
pub use meta::{Labels, ObjectMeta, Resources, is_default};
pub use node::{Node, NodeId, Taint};
pub use object::ClusterObject;
pub use origin::Origin;
pub use pod::{HostAccess, InitContainer, OwnerReference, Pod, ResourceRequests, StallReason};
pub use quantity::quantity_thousandths;
pub use read::{ReadError, is_kept_resource, read_dump, read_item};
pub use scheduling::{
    NodeSelectorRequirement, NodeSelectorTerm, SchedulingConstraints, Toleration,
};
pub use symbols::Symbol;
pub use termination::{ContainerExit, FinalPhase, PodTermination};
pub use unbilled::VIRTUAL_LABELS;
pub use workload::HASH_LABELS;
