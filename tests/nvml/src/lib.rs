//! A stand-in for `libnvidia-ml.so`, written from the contract in `nvml.h`. Its GPUs are synthetic.
//!
//! Each `nvmlInit_v2` reads the machine from the JSON file that `SLICEBOOK_TEST_NVML` names, and
//! appends `+` to that file's `.log`. Each `nvmlShutdown` appends `-`.
#![expect(clippy::missing_safety_doc, reason = "the contract of each function is that of nvml.h")]

mod machine;

use std::ffi::{c_char, c_uint};
use std::time::{Duration, Instant, UNIX_EPOCH};

use machine::*;
use nvml_wrapper_sys::bindings::*;

/// Exports functions whose bodies give `Result<(), Status>`.
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            #[allow(unused_unsafe)]
            let call = || -> Result<(), Status> { unsafe { $body } };
            call().err().unwrap_or(0)
        }
    )*};
}

unsafe fn write_out<T>(offset: *mut T, value: T) -> Result<(), Status> {
    check(!offset.is_null(), INVALID_ARGUMENT)?;
    unsafe { offset.write(value) };
    Ok(())
}

unsafe fn write_text(buffer: *mut c_char, length: c_uint, text: &str) -> Result<(), Status> {
    check(text.len() < length as usize, INSUFFICIENT_SIZE)?;
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), text.len());
        write_out(buffer.add(text.len()), 0)
    }
}

struct GpmSample {
    of: Option<(usize, [Option<f64>; 4])>,
    taken: Instant,
}

unsafe fn take_sample(
    sample: nvmlGpmSample_t,
    handle: usize,
    device: &Device,
) -> Result<(), Status> {
    let rests = device.pulses && UNIX_EPOCH.elapsed().is_ok_and(|time| time.subsec_millis() >= 500);
    let percents = if rests { [Some(0.0); 4] } else { device.gpm.ok_or(NOT_SUPPORTED)? };
    unsafe {
        write_out(sample.cast(), GpmSample { of: Some((handle, percents)), taken: Instant::now() })
    }
}

export! {
    fn nvmlInit_v2() { open() }
    fn nvmlShutdown() { close() }
    fn nvmlSystemGetDriverVersion(version: *mut c_char, length: c_uint) { write_text(version, length, "580.00.00") }
    fn nvmlDeviceGetCount_v2(count: *mut c_uint) { write_out(count, machine()?.gpus.len() as c_uint) }

    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: *mut nvmlDevice_t) {
        let handle = handle(index as usize, None);
        find(handle)?;
        write_out(device, handle)
    }

    fn nvmlDeviceGetUUID(device: nvmlDevice_t, uuid: *mut c_char, length: c_uint) { write_text(uuid, length, &find(device)?.device().uuid) }
    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, minor: *mut c_uint) { write_out(minor, find(device)?.physical_gpu()?.minor) }
    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, power: *mut c_uint) { write_out(power, find(device)?.physical_gpu()?.watts.ok_or(NOT_SUPPORTED)? * 1000) }

    fn nvmlDeviceGetName(device: nvmlDevice_t, name: *mut c_char, length: c_uint) {
        let found = find(device)?;
        let profile = found.instance().map(|instance| format!(" MIG {}", instance.profile)).unwrap_or_default();
        write_text(name, length, &(found.gpu().name.clone() + &profile))
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t) {
        let found = find(device)?;
        check((*memory).version == (size_of::<nvmlMemory_v2_t>() | 2 << 24) as u32, VERSION_MISMATCH)?;
        found.check_aggregate()?;
        let (total, used) = (found.device().total_mib << 20, found.device().used_mib << 20);
        write_out(memory, nvmlMemory_v2_t { total, used, free: total - used, reserved: 0, ..*memory })
    }

    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, rates: *mut nvmlUtilization_t) {
        let found = find(device)?;
        check(found.gpu().instances.is_none(), NOT_SUPPORTED)?;
        write_out(rates, nvmlUtilization_t { gpu: found.gpu().utilisation, memory: 0 })
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(device: nvmlDevice_t, count: *mut c_uint, infos: *mut nvmlProcessInfo_t) {
        let found = find(device)?;
        found.check_aggregate()?;
        let processes = &found.device().processes;
        check(count.replace(processes.len() as c_uint) as usize >= processes.len(), INSUFFICIENT_SIZE)?;
        let instance = found.instance().map_or(c_uint::MAX, |instance| instance.id);
        processes.iter().enumerate().try_for_each(|(offset, &(pid, mib))| {
            let used = mib.map_or(u64::MAX, |mib| mib << 20);
            write_out(infos.add(offset), nvmlProcessInfo_t { pid, usedGpuMemory: used, gpuInstanceId: instance, computeInstanceId: c_uint::MAX })
        })
    }

    fn nvmlDeviceGetProcessUtilization(device: nvmlDevice_t, samples: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint, since: u64) {
        let found = find(device)?;
        let active = &found.gpu().active;
        check(found.gpu().instances.is_none(), NOT_SUPPORTED)?;
        check(!active.is_empty(), NOT_FOUND)?;
        check(count.replace(active.len() as c_uint) as usize >= active.len(), INSUFFICIENT_SIZE)?;
        active.iter().enumerate().try_for_each(|(offset, &(pid, percent))| {
            write_out(samples.add(offset), nvmlProcessUtilizationSample_t { pid, timeStamp: since + 1, smUtil: percent, memUtil: 0, encUtil: 0, decUtil: 0 })
        })
    }

    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: *mut c_uint, pending: *mut c_uint) {
        let found = find(device)?;
        let gpu = found.physical_gpu()?;
        check(!gpu.lacks_mig, NOT_SUPPORTED)?;
        write_out(current, gpu.instances.is_some().into())?;
        write_out(pending, gpu.instances.is_some().into())
    }

    fn nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, count: *mut c_uint) { write_out(count, if find(device)?.physical_gpu()?.lacks_mig { 0 } else { 7 }) }

    fn nvmlDeviceGetMigDeviceHandleByIndex(device: nvmlDevice_t, index: c_uint, mig_device: *mut nvmlDevice_t) {
        write_out(mig_device, find(device)?.instance_handle(|instance| instance.index == Some(index))?)
    }

    fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, id: *mut c_uint) { write_out(id, find(device)?.instance().ok_or(NOT_SUPPORTED)?.id) }

    fn nvmlDeviceGetGpuInstanceById(device: nvmlDevice_t, id: c_uint, instance: *mut nvmlGpuInstance_t) {
        let found = find(device)?;
        found.check_aggregate()?;
        write_out(instance, found.instance_handle(|instance| instance.id == id)?.cast())
    }

    fn nvmlGpuInstanceGetInfo(instance: nvmlGpuInstance_t, info: *mut nvmlGpuInstanceInfo_t) {
        let found = find(instance.cast())?;
        let &Instance { id, start, size, .. } = found.instance().ok_or(INVALID_ARGUMENT)?;
        write_out(info, nvmlGpuInstanceInfo_t { id, placement: nvmlGpuInstancePlacement_t { start, size }, ..*info })
    }

    fn nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, support: *mut nvmlGpmSupport_t) {
        write_out(support, nvmlGpmSupport_t { isSupportedDevice: find(device)?.physical_gpu()?.device.gpm.is_some().into(), ..*support })
    }

    fn nvmlGpmSampleAlloc(sample: *mut nvmlGpmSample_t) { write_out(sample, Box::into_raw(Box::new(GpmSample { of: None, taken: Instant::now() })).cast()) }

    fn nvmlGpmSampleFree(sample: nvmlGpmSample_t) {
        drop(Box::from_raw(sample.cast::<GpmSample>()));
        Ok(())
    }

    fn nvmlGpmSampleGet(device: nvmlDevice_t, sample: nvmlGpmSample_t) { take_sample(sample, device.addr(), find(device)?.device()) }

    fn nvmlGpmMigSampleGet(device: nvmlDevice_t, id: c_uint, sample: nvmlGpmSample_t) {
        let instance = find(device)?.instance_handle(|instance| instance.id == id)?;
        take_sample(sample, instance.addr(), find(instance)?.device())
    }

    fn nvmlGpmMetricsGet(request: *mut nvmlGpmMetricsGet_t) {
        let request = &mut *request;
        let (first, second) = (&*request.sample1.cast::<GpmSample>(), &*request.sample2.cast::<GpmSample>());
        let ((handle, _), (same, values)) = first.of.zip(second.of).ok_or(INVALID_ARGUMENT)?;
        check(handle == same && second.taken - first.taken > Duration::from_millis(100), INVALID_ARGUMENT)?;
        for metric in &mut request.metrics[..request.numMetrics as usize] {
            let known = [1, 2, 5, 10].iter().position(|&id| id == metric.metricId);
            metric.nvmlReturn = if known.is_some() { 0 } else { NOT_SUPPORTED };
            metric.value = known.and_then(|offset| values[offset]).unwrap_or(f64::NAN);
        }
        Ok(())
    }
}
