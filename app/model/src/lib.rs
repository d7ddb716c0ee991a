//! What Slicebook knows before any price: units, time, Kubernetes objects, accelerators and telemetry.
//!
//! This crate depends on no other part of Slicebook, and is all that the collector needs.

pub mod accelerator;
pub mod cluster;
pub mod delivery;
pub mod gpu;
pub mod text;
pub mod time;
pub mod units;
pub mod usage;
