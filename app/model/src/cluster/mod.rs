//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod batch;
mod chunks;
mod dra;
mod facts;
mod termination;
mod dump_loader;
mod inventory;
mod object;
mod origin;
mod pod;
mod compact_pod;
mod quantity;
mod read;
mod symbols;
mod unbilled;
mod scheduling;
mod workload;

pub use batch::{Batch, WatchPosition, Observation, BatchSource};
pub use dra::{AllocatedDevice, ResourceClaim, DraDevice, ResourceSlice};
pub use facts::Observed;
pub use facts::{Facts, FactsError, RESERVATION_NAMESPACES, cluster_name};
pub use termination::{ContainerExit, FinalPhase, PodTermination};
pub use dump_loader::{DEFAULT_CLUSTER, DumpLoader, DumpLoadError};
pub use inventory::{PhysicalGpu, MigInstance, GpuInventory, MigPlacement};
pub use object::*;
pub use origin::Origin;
pub use pod::{InitContainer, OwnerReference, Pod, HostAccess, ResourceRequests, StallReason};
pub use compact_pod::{PodDemand, PodEnding, CompactPod, EndPrecision};
pub use quantity::quantity_thousandths;
pub use read::{ReadError, is_kept_resource, read_dump, read_item};
pub use symbols::Symbol;
pub use unbilled::VIRTUAL_LABELS;
pub use scheduling::{NodeSelectorRequirement, Taint, NodeSelectorTerm, Toleration, SchedulingConstraints};
pub use workload::HASH_LABELS;
