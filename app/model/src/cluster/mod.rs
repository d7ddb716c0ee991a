//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod batch;
mod chunks;
mod dra;
mod facts;
mod finish;
mod intake;
mod inventory;
mod object;
mod origin;
mod pod;
mod pod_copy;
mod quantity;
mod read;
mod symbols;
mod unbilled;
mod wishes;
mod workload;

pub use batch::{Batch, Link, Sighting, Source};
pub use dra::{Allocated, Claim, Device, Slice};
pub use facts::Seen;
pub use facts::{Facts, FactsError, RESERVATION_NAMESPACES, cluster_name};
pub use finish::{Exit, FinalPhase, Finish};
pub use intake::{DEFAULT_CLUSTER, Intake, IntakeError};
pub use inventory::{Card, Instance, Inventory, Placement};
pub use object::*;
pub use origin::Origin;
pub use pod::{InitContainer, OwnerReference, Pod, Reach, Requests, Stall};
pub use pod_copy::{Demand, Ending, PodCopy, Precision};
pub use quantity::thousandths;
pub use read::{ReadError, is_kept_resource, read_dump, read_item};
pub use symbols::Symbol;
pub use unbilled::VIRTUAL_LABELS;
pub use wishes::{Requirement, Taint, Term, Toleration, Wishes};
pub use workload::HASH_LABELS;
