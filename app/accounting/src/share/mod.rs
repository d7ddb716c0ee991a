//! Works out a node's accelerators, and the share of a physical GPU that each request comes to.
//!
//! 1. `selection` decides which vendor's resources count on the node.
//! 2. `evidence` reads what its labels, annotations, resources and ResourceSlices say.
//! 3. `gpu_count` weighs that evidence to count the physical GPUs.
//! 4. `describe` builds the [`GpuSupply`]: the devices that the node offers, and their sizes. It
//!    uses one module for each way of offering them: `plugin`, `mig`, `dra` and `resources`.
//! 5. `demand` turns a pod's requests into [`GpuGrant`]s, with `slots` for HAMi and Volcano, and
//!    `fraction` for Run:ai and KAI. Claims are in `dra`.

mod ascend_name;
mod demand;
mod describe;
mod dra;
mod evidence;
mod fraction;
mod gpu_count;
mod grant;
mod labels;
mod mig;
mod mig_slices;
mod plugin;
mod registry;
mod resources;
mod selection;
mod sharing_mode;
mod slice_device;
mod slots;
mod supply;
mod vendor;

pub use demand::grants;
pub(crate) use dra::claimed_grant;
pub use evidence::{NodeEvidence, whole_units};
pub(crate) use gpu_count::{CountConfidence, GpuCount, GpuCountEstimate};
pub use grant::GpuGrant;
pub use mig::labelled_profile;
pub(crate) use mig::partitioned_gpus;
pub use mig_slices::{charged_slices, is_memory_bound};
pub use selection::AcceleratorSelection;
pub(crate) use selection::{DeclaredAccelerator, vendor_of_node, vendor_of_pod};
pub use sharing_mode::SharingMode;
pub(crate) use slice_device::SliceDevice;
pub use supply::{DeviceGroup, DeviceOffer, DivisibleResource, GpuSupply, equal_share};

/// The labels that are read here, beyond those of the table and of NVIDIA's feature discovery.
pub(crate) const LABEL_KEYS: [&str; 2] = [evidence::GKE_CLIENTS, vendor::ASCEND_SERVER_TYPE];
