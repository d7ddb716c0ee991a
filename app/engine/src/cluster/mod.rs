//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod batch;
mod chunks;
mod facts;
mod intake;
mod inventory;
mod object;
mod origin;
mod pod_copy;
mod quantity;
mod read;
mod symbols;
mod wishes;
mod workload;

pub use batch::{Batch, Link, Sighting, Source};
pub(crate) use facts::Seen;
pub use facts::{Facts, FactsError, RESERVATION_NAMESPACES, cluster_name};
pub use intake::{DEFAULT_CLUSTER, Intake, IntakeError};
pub use inventory::{Card, Instance, Inventory, Placement};
pub use object::*;
pub use origin::Origin;
pub(crate) use pod_copy::{Demand, Ending, PodCopy};
pub use read::{ReadError, is_kept_annotation, is_kept_resource, read_dump, read_item};
pub(crate) use symbols::Symbol;
pub use wishes::{Requirement, Taint, Term, Toleration, Wishes};
pub(crate) use workload::HASH_LABELS;
