//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod batch;
mod facts;
mod intake;
mod inventory;
mod object;
mod origin;
mod quantity;
mod read;
mod wishes;
mod workload;

pub use batch::{Batch, Link, Sighting, Source};
pub(crate) use facts::{Demand, Ending, PodCopy, Seen, Symbol};
pub use facts::{Facts, FactsError, RESERVATION_NAMESPACES, cluster_name};
pub use intake::{DEFAULT_CLUSTER, Intake, IntakeError};
pub use inventory::{Card, Instance, Inventory, Placement};
pub use object::*;
pub use origin::Origin;
pub use read::{ReadError, is_kept_annotation, is_kept_resource, read_dump, read_item};
pub use wishes::{Requirement, Taint, Term, Toleration, Wishes};
pub(crate) use workload::HASH_LABELS;
