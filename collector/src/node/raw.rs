//! The NVML calls that nvml-wrapper lacks.
//!
//! Its function table panics on a missing symbol, so each is looked up first.
#![expect(unsafe_code, reason = "these functions have no safe wrapper")]

use std::path::Path;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{NvmlLib, nvmlGpuInstanceInfo_t};
use slicebook_model::cluster::MigPlacement;

/// Loads the library without opening the driver.
pub fn load(path: &Path) -> Option<NvmlLib> {
    // SAFETY: it is the library that nvml-wrapper is about to load, and none of its functions is
    // called.
    unsafe { NvmlLib::new(path) }.ok()
}

/// The id of the GPU instance that a MIG device belongs to.
pub fn gpu_instance_id(mig_device: &Device) -> Result<u32, NvmlError> {
    let get_id = nvml_sym(mig_device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: the handle is of the live library, which writes one integer.
    nvml_try(unsafe { get_id(mig_device.handle(), &mut id) })?;
    Ok(id)
}

/// The memory slices that a GPU instance occupies. The call needs privilege.
pub fn placement(gpu: &Device, instance_id: u32) -> Result<MigPlacement, NvmlError> {
    let library = gpu.nvml().lib();
    let get_instance = nvml_sym(library.nvmlDeviceGetGpuInstanceById.as_ref())?;
    let get_info = nvml_sym(library.nvmlGpuInstanceGetInfo.as_ref())?;
    let mut instance = std::ptr::null_mut();
    // SAFETY: each handle is of the live library, the structure is plain data, and each call
    // writes one value.
    let info = unsafe {
        let mut info: nvmlGpuInstanceInfo_t = std::mem::zeroed();
        nvml_try(get_instance(gpu.handle(), instance_id, &mut instance))?;
        nvml_try(get_info(instance, &mut info))?;
        info
    };
    Ok(MigPlacement { start: info.placement.start, size: info.placement.size })
}
