//! Accelerator hardware: the known models, their spellings, MIG geometry and vGPU types.

mod mig_shape;
mod model;
mod profile_name;
mod recognise;
mod vgpu;

pub use mig_shape::MigShape;
pub use model::{AcceleratorModel, MigProfile, models, table_rows};
pub use profile_name::{is_same_profile, profile_parts};
pub use recognise::{
    AmbiguousModel, base_product_name, check_unambiguous, is_same_product, matching_models,
    mig_suffix, models_for_user_input,
};
pub use vgpu::VgpuType;
