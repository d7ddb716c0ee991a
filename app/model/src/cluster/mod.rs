//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod batch;
mod chunks;
mod compact_pod;
mod dra;
mod dump_loader;
mod facts;
mod inventory;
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
pub use compact_pod::{CompactPod, EndPrecision, PodDemand, PodEnding};
pub use dra::{AllocatedDevice, DraDevice, ResourceClaim, ResourceSlice};
pub use dump_loader::{DEFAULT_CLUSTER, DumpLoadError, DumpLoader};
pub use facts::Observed;
pub use facts::{Facts, FactsError, RESERVATION_NAMESPACES, cluster_name};
pub use inventory::{GpuInventory, MigInstance, MigPlacement, PhysicalGpu};
pub use object::*;
pub use origin::Origin;
pub use pod::{HostAccess, InitContainer, OwnerReference, Pod, ResourceRequests, StallReason};
pub use quantity::quantity_thousandths;
pub use read::{ReadError, is_kept_resource, read_dump, read_item};
pub use scheduling::{
    NodeSelectorRequirement, NodeSelectorTerm, SchedulingConstraints, Taint, Toleration,
};
pub use symbols::Symbol;
pub use termination::{ContainerExit, FinalPhase, PodTermination};
pub use unbilled::VIRTUAL_LABELS;
pub use workload::HASH_LABELS;
