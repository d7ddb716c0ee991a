//! What Slicebook observes before any price applies: Kubernetes objects, accelerators and GPU
//! telemetry, with the units, times and text that all other crates share.
//!
//! This crate depends on no other part of Slicebook, and is all that the collector needs.

pub mod accelerator;
pub mod cluster;
pub mod delivery;
pub mod encoding;
pub mod gpu;
pub mod text;
pub mod time;
pub mod units;
pub mod usage;
