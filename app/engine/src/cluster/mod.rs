//! What was observed in a cluster: objects as they are read and stored, and all of them gathered.

mod facts;
mod intake;
mod object;
mod quantity;
mod read;
mod workload;

pub(crate) use facts::{Demand, Ending, PodCopy, Seen, Symbol};
pub use facts::{Facts, FactsError, Origin};
pub use intake::{DEFAULT_CLUSTER, Intake, IntakeError};
pub use object::*;
pub use read::{ReadError, read_dump};
