//! Whose accelerators a node has, how many cards those are, and what part of one each request is.

mod demand;
mod dra;
mod evidence;
mod fraction;
mod gpu_count;
mod labels;
mod mig;
mod plugin;
mod registry;
mod resources;
mod selection;
mod sharing_mode;
mod slots;
mod supply;
mod vendor;

pub use demand::{GpuGrant, grants};
pub use dra::{SliceDevice, claimed_grant};
pub use evidence::{NodeEvidence, whole_units};
pub use gpu_count::{CountConfidence, GpuCount, GpuCountEstimate};
pub use mig::{charged_slices, is_memory_bound, labelled_profile, partitioned_gpus};
pub use plugin::equal_share;
pub use selection::{AcceleratorSelection, DeclaredAccelerator, vendor_of_node, vendor_of_pod};
pub use sharing_mode::SharingMode;
pub use supply::GpuSupply;

/// The labels that are read here, beyond those of the table and of NVIDIA's feature discovery.
pub const LABEL_KEYS: [&str; 2] = [plugin::GKE_CLIENTS, vendor::SERVER_TYPE];
