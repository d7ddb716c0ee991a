//! The audit: who was allocated a device and who used it, according to the device plugin, the
//! scheduler and the hardware.

mod entry;
mod target;
mod trail;

pub use entry::{AuditEntry, AuditEvent, AuditSource};
pub use target::{AuditTarget, targets};
pub use trail::entries;
