//! Reads one physical GPU through NVML: its MIG instances, their readings and their processes.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use slicebook_model::cluster::{MigInstance, PhysicalGpu};
use slicebook_model::usage::{DeviceId, GpuMetric, Reading, SourceCoverage};

use super::raw;

/// GPM needs over 100 ms between its two samples. NVML is open meanwhile, so this is kept short.
const GPM_WINDOW: Duration = Duration::from_millis(250);
const PROCESS_WINDOW: Duration = Duration::from_secs(5);
const GPM_METRICS: [(GpmMetricId, GpuMetric); 4] = [
    (GpmMetricId::GraphicsUtil, GpuMetric::Utilization),
    (GpmMetricId::SmUtil, GpuMetric::Sm),
    (GpmMetricId::AnyTensorUtil, GpuMetric::Tensor),
    (GpmMetricId::DramBwUtil, GpuMetric::Bandwidth),
];
/// Every instance id that has been seen on hardware is below this.
const INSTANCE_ID_LIMIT: u32 = 16;

/// A part of reading a GPU that can fail by itself. Errors are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadStep {
    WholeGpu,
    Activity,
    MigInstances,
    MigPlacements,
    Memory,
    Power,
    Processes,
    MigMode,
    Name,
    Utilization,
}

impl ReadStep {
    /// How an error's title begins, before the GPU's number.
    pub fn title(self) -> &'static str {
        match self {
            ReadStep::WholeGpu => "GPU",
            ReadStep::Activity => "Activity of GPU",
            ReadStep::MigInstances => "MIG instances of GPU",
            ReadStep::MigPlacements => "MIG placements of GPU",
            ReadStep::Memory => "Memory of GPU",
            ReadStep::Power => "Power of GPU",
            ReadStep::Processes => "Processes of GPU",
            ReadStep::MigMode => "The MIG mode of GPU",
            ReadStep::Name => "The name of GPU",
            ReadStep::Utilization => "Utilization of GPU",
        }
    }
}

/// What could not be read, and why.
pub struct ReadFailure {
    pub step: ReadStep,
    pub error: NvmlError,
}

/// Everything that NVML gave of one physical GPU.
#[derive(Default)]
pub struct GpuReading {
    pub gpu: PhysicalGpu,
    pub readings: BTreeMap<DeviceId, Reading>,
    /// By device and PID.
    pub processes: BTreeMap<(DeviceId, u32), Reading>,
    pub failures: Vec<ReadFailure>,
}

impl GpuReading {
    pub fn read(nvml: &Nvml, index: u32) -> GpuReading {
        let identified =
            nvml.device_by_index(index).and_then(|device| Ok((device.uuid()?, device)));
        let (uuid, device) = match identified {
            Ok(identified) => identified,
            Err(error) => return GpuReading::unreadable(index, error),
        };
        let gpu = PhysicalGpu { uuid: uuid.into(), ..PhysicalGpu::unreadable(index) };
        let mut reading = GpuReading { gpu, ..GpuReading::default() };
        reading.read_gpu(&device);
        reading
    }

    /// For a GPU of which nothing is known but that it is there.
    pub fn unreadable(index: u32, error: NvmlError) -> GpuReading {
        GpuReading {
            gpu: PhysicalGpu::unreadable(index),
            failures: vec![ReadFailure { step: ReadStep::WholeGpu, error }],
            ..GpuReading::default()
        }
    }

    /// Whether a failure has left the node's list of GPUs, or of processes, incomplete. A GPU that
    /// cannot be read at all is listed as such, and so only hides its processes.
    pub fn leaves_incomplete(&self, coverage: SourceCoverage) -> bool {
        use ReadStep::{MigInstances, MigMode, Processes, WholeGpu};
        let needed_steps: &[ReadStep] = match coverage {
            SourceCoverage::Gpus => &[MigMode, MigInstances],
            SourceCoverage::Processes => &[WholeGpu, MigMode, MigInstances, Processes],
            SourceCoverage::Allocations => &[],
        };
        self.failures.iter().any(|failure| needed_steps.contains(&failure.step))
    }

    /// Records any error as a failure.
    fn required<T>(&mut self, step: ReadStep, result: Result<T, NvmlError>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.failures.push(ReadFailure { step, error });
                None
            }
        }
    }

    /// Records an error as a failure, unless the hardware or the driver simply lacks the feature.
    fn optional<T>(&mut self, step: ReadStep, result: Result<T, NvmlError>) -> Option<T> {
        match result {
            Err(
                NvmlError::NotSupported
                | NvmlError::FunctionNotFound
                | NvmlError::FailedToLoadSymbol(_),
            ) => None,
            result => self.required(step, result),
        }
    }

    fn device_id(&self, instance: Option<u32>) -> DeviceId {
        DeviceId { card: self.gpu.uuid.clone(), instance }
    }

    /// The first value of a metric is kept.
    fn record(&mut self, instance: Option<u32>, metric: GpuMetric, value: Option<u32>) {
        let reading = self.readings.entry(self.device_id(instance)).or_default();
        reading[metric] = reading[metric].or(value);
    }

    fn read_gpu(&mut self, device: &Device) {
        self.gpu.product = self.optional(ReadStep::Name, device.name()).map(Into::into);
        self.gpu.minor = device.minor_number().ok();
        let milliwatts = self.optional(ReadStep::Power, device.power_usage());
        let watts = milliwatts
            .and_then(|milliwatts| GpuMetric::Power.checked(f64::from(milliwatts) / 1000.0));
        self.record(None, GpuMetric::Power, watts);

        let mig_mode = self.optional(ReadStep::MigMode, device.mig_mode());
        self.gpu.has_mig_on = mig_mode.as_ref().is_some_and(|mode| mode.current == 1);
        if self.gpu.has_mig_on {
            self.gpu.memory_mib = device.memory_info().ok().and_then(|memory| to_mib(memory.total));
            let instances = self.read_instances(device);
            self.gpu.instances =
                self.required(ReadStep::MigInstances, instances).unwrap_or_default();
        } else {
            self.gpu.memory_mib = self.read_memory(device, None);
            self.read_processes(device, None);
            self.read_process_activity(device);
        }
        // A pending change of mode waits for the driver's clients to close, so this must be quick.
        let is_mode_changing = mig_mode.is_some_and(|mode| mode.current != mode.pending);
        if !is_mode_changing {
            self.read_activity(device);
        }
        // After GPM's utilization, which wins because it is of the same window as tensor activity.
        if !self.gpu.has_mig_on {
            let rates = self.optional(ReadStep::Utilization, device.utilization_rates());
            let utilization =
                rates.and_then(|rates| from_percent(GpuMetric::Utilization, rates.gpu.into()));
            self.record(None, GpuMetric::Utilization, utilization);
        }
    }

    /// Records the memory in use, and returns the device's total.
    fn read_memory(&mut self, device: &Device, instance: Option<u32>) -> Option<u32> {
        let memory = self.required(ReadStep::Memory, device.memory_info());
        let used = memory.as_ref().and_then(|memory| to_mib(memory.used));
        self.record(instance, GpuMetric::MemoryUsed, used);
        to_mib(memory?.total)
    }

    fn read_instances(&mut self, gpu: &Device) -> Result<Vec<MigInstance>, NvmlError> {
        let mut instances = BTreeMap::new();
        // The count is the most that there can be, and the indexes in use are sparse.
        for index in 0..gpu.mig_device_count()? {
            let device = match gpu.mig_device_by_index(index) {
                Err(NvmlError::NotFound) => continue,
                result => result?,
            };
            let id = raw::gpu_instance_id(&device)?;
            let instance = instance_mut(&mut instances, id);
            instance.uuids.push(device.uuid()?.into());
            instance.profile = profile_in_name(&device.name()?).map(Into::into);
            // Each compute instance repeats its GPU instance's memory.
            instance.memory_mib = self.read_memory(&device, Some(id));
            self.read_processes(&device, Some(id));
        }
        self.read_placements(gpu, &mut instances);
        Ok(instances.into_values().collect())
    }

    /// Also finds the instances that have no compute instance, and so no device.
    fn read_placements(&mut self, gpu: &Device, instances: &mut BTreeMap<u32, MigInstance>) {
        let unusual_ids = instances.keys().copied().filter(|&id| id >= INSTANCE_ID_LIMIT);
        let ids: Vec<u32> = (0..INSTANCE_ID_LIMIT).chain(unusual_ids).collect();
        for id in ids {
            let result = raw::placement(gpu, id);
            if matches!(result, Err(NvmlError::NotFound | NvmlError::InvalidArg)) {
                continue;
            }
            let Some(placement) = self.optional(ReadStep::MigPlacements, result) else { break };
            instance_mut(instances, id).placement = Some(placement);
        }
    }

    fn read_processes(&mut self, device: &Device, instance: Option<u32>) {
        let compute = self.required(ReadStep::Processes, device.running_compute_processes());
        let mut processes = compute.unwrap_or_default();
        processes.extend(device.running_graphics_processes().unwrap_or_default());
        processes.extend(device.mps_running_compute_processes().unwrap_or_default());
        for process in processes {
            let used = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => to_mib(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            let key = (self.device_id(instance), process.pid);
            let reading = self.processes.entry(key).or_default();
            reading[GpuMetric::MemoryUsed] = used.max(reading[GpuMetric::MemoryUsed]);
        }
    }

    /// Only needed to tell apart processes that share a GPU. The driver lists only those that were
    /// active, and fails if there are none.
    fn read_process_activity(&mut self, gpu: &Device) {
        if self.processes.len() < 2 {
            return;
        }
        let since =
            (SystemTime::now() - PROCESS_WINDOW).duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut samples =
            gpu.process_utilization_stats(since.as_micros() as u64).unwrap_or_default();
        samples.sort_by_key(|sample| sample.timestamp);
        for sample in samples {
            if let Some(reading) = self.processes.get_mut(&(self.device_id(None), sample.pid)) {
                reading[GpuMetric::Sm] = from_percent(GpuMetric::Sm, sample.sm_util.into());
            }
        }
    }

    /// Reads the profiling metrics through GPM, which Hopper and later GPUs have.
    fn read_activity(&mut self, gpu: &Device) {
        // Dropping a sample panics without this symbol.
        let can_free_samples = gpu.nvml().lib().nvmlGpmSampleFree.is_ok();
        if !can_free_samples || self.optional(ReadStep::Activity, gpu.gpm_support()) != Some(true) {
            return;
        }
        let mut first_samples = Vec::new();
        for instance in self.measurable_instances() {
            if let Some(sample) = self.optional(ReadStep::Activity, gpm_sample(gpu, instance)) {
                first_samples.push((instance, sample));
            }
        }
        if first_samples.is_empty() {
            return;
        }
        std::thread::sleep(GPM_WINDOW);
        let metric_ids = GPM_METRICS.map(|(id, _)| id);
        for (instance, first) in first_samples {
            let results = gpm_sample(gpu, instance)
                .and_then(|second| gpm_metrics_get(gpu.nvml(), &first, &second, &metric_ids));
            let Some(results) = self.optional(ReadStep::Activity, results) else { continue };
            for (result, (_, metric)) in results.into_iter().zip(GPM_METRICS) {
                let value = result.ok().and_then(|percent| from_percent(metric, percent.value));
                self.record(instance, metric, value);
            }
        }
    }

    /// The ids of the instances that can run work, or only `None` for a GPU without MIG.
    fn measurable_instances(&self) -> Vec<Option<u32>> {
        if !self.gpu.has_mig_on {
            return vec![None];
        }
        self.gpu
            .instances
            .iter()
            .filter(|instance| !instance.uuids.is_empty())
            .map(|instance| Some(instance.id))
            .collect()
    }
}

fn gpm_sample<'nvml>(
    gpu: &Device<'nvml>,
    instance: Option<u32>,
) -> Result<GpmSample<'nvml>, NvmlError> {
    match instance {
        Some(id) => gpu.gpm_mig_sample(id),
        None => gpu.gpm_sample(),
    }
}

fn instance_mut(instances: &mut BTreeMap<u32, MigInstance>, id: u32) -> &mut MigInstance {
    instances.entry(id).or_insert_with(|| MigInstance { id, ..MigInstance::default() })
}

fn to_mib(bytes: u64) -> Option<u32> {
    GpuMetric::MemoryUsed.checked(bytes as f64 / f64::from(1 << 20))
}

/// Readings are in thousandths.
fn from_percent(metric: GpuMetric, percent: f64) -> Option<u32> {
    metric.checked(percent * 10.0)
}

/// Gives `3g.71gb` for "NVIDIA H200 MIG 1c.3g.71gb", where `1c` is the compute instance's part.
fn profile_in_name(name: &str) -> Option<&str> {
    let (_, profile) = name.rsplit_once("MIG ")?;
    match profile.split_once('.') {
        Some((first, rest)) if first.ends_with('c') => Some(rest),
        _ => Some(profile),
    }
}
