//! What a collector sends to a server, and what a server knows of its collectors.

mod format;
mod status;
mod validate;

pub use format::{Delivery, DeliveryContent, DeliveryGap, GapCause};
pub use status::{COLLECTOR_HISTORY, CollectorStatus, GpuStatus, KnownCollector, SILENT_AFTER};
pub use validate::{CLOCK_SKEW_MAX, DeliveryError};
