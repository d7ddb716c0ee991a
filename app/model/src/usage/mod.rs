//! What GPUs and inference servers were measured to do. It explains charges, and never changes one.
//!
//! A collector reads a [`NodeSnapshot`] every few seconds, and gathers those into a [`NodeUsage`].
//! Two smaller forms are derived from that: a [`rollup::Rollup`] has the sums for efficiency, and a
//! [`trace::Trace`] has the periods for findings.

pub mod activity;
pub mod dcgm;
pub mod device_id;
pub mod exposition;
mod false_zero;
mod node_usage;
mod reading;
pub mod rollup;
pub mod serving;
mod snapshot;
mod spanned;
pub mod trace;
pub mod track;

pub use node_usage::{NodeUsage, SampleSeries};
pub use reading::{GpuMetric, Reading};
pub use snapshot::{
    CollectorError, ContainerAllocation, DeviceId, GpuProcess, NodeSnapshot, ProcessOwner,
    SourceCoverage,
};
pub use spanned::Spanned;
