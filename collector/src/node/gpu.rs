//! Reads one card through NVML: its instances, their readings and their processes.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, Nvml};
use slicebook_model::cluster::{MigInstance, PhysicalGpu};
use slicebook_model::usage::{DeviceId, GpuMetric, Reading, SourceCoverage};

use super::raw;

/// What failed, when nothing of a card could be read.
pub const WHOLE_CARD: &str = "";
const INSTANCES: &str = "MIG instances";
const PROCESSES: &str = "Processes";
const MIG_MODE: &str = "The MIG mode";

/// GPM wants over 100 ms between its two samples. NVML is open meanwhile, so this is kept short.
const GPM_WINDOW: Duration = Duration::from_millis(250);
const PROCESS_WINDOW: Duration = Duration::from_secs(5);
const GPM_GAUGES: [(GpmMetricId, GpuMetric); 4] = [
    (GpmMetricId::GraphicsUtil, GpuMetric::Utilization),
    (GpmMetricId::SmUtil, GpuMetric::Sm),
    (GpmMetricId::AnyTensorUtil, GpuMetric::Tensor),
    (GpmMetricId::DramBwUtil, GpuMetric::Bandwidth),
];
/// Every instance id that has been seen on hardware is below this.
const INSTANCE_IDS: u32 = 16;

#[derive(Default)]
pub struct GpuReading {
    pub card: PhysicalGpu,
    pub readings: BTreeMap<DeviceId, Reading>,
    pub processes: BTreeMap<(DeviceId, u32), Reading>,
    /// What could not be read, and why.
    pub failures: Vec<(&'static str, NvmlError)>,
}

fn mib(bytes: u64) -> Option<u32> {
    GpuMetric::MemoryUsed.checked(bytes as f64 / f64::from(1 << 20))
}

/// The hardware or the driver simply does not have it, which is no fault.
fn is_lacking(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported | NvmlError::FunctionNotFound | NvmlError::FailedToLoadSymbol(_)
    )
}

impl GpuReading {
    pub fn unreadable(index: u32) -> GpuReading {
        GpuReading { card: PhysicalGpu::unreadable(index), ..GpuReading::default() }
    }

    /// A card that cannot be read at all is listed as such, and so hides only its processes.
    pub fn hides(&self, sight: SourceCoverage) -> bool {
        let hiding: &[&str] = match sight {
            SourceCoverage::Gpus => &[MIG_MODE, INSTANCES],
            SourceCoverage::Processes => &[WHOLE_CARD, MIG_MODE, INSTANCES, PROCESSES],
            SourceCoverage::Allocations => &[],
        };
        self.failures.iter().any(|(what, _)| hiding.contains(what))
    }

    pub fn of(nvml: &Nvml, index: u32) -> GpuReading {
        let mut this = GpuReading::unreadable(index);
        match nvml.device_by_index(index).and_then(|device| Ok((device.uuid()?, device))) {
            Ok((uuid, device)) => {
                this.card.uuid = uuid.into();
                this.read(&device);
            }
            Err(error) => this.failures.push((WHOLE_CARD, error)),
        }
        this
    }

    /// `None` for what is lacking, as for what fails.
    fn attempt<T>(&mut self, what: &'static str, result: Result<T, NvmlError>) -> Option<T> {
        result
            .map_err(|error| self.failures.extend((!is_lacking(&error)).then_some((what, error))))
            .ok()
    }

    fn id(&self, instance: Option<u32>) -> DeviceId {
        DeviceId { card: self.card.uuid.clone(), instance }
    }

    fn set(&mut self, instance: Option<u32>, gauge: GpuMetric, value: Option<u32>) {
        let place = &mut self.readings.entry(self.id(instance)).or_default()[gauge];
        *place = place.or(value);
    }

    fn read(&mut self, device: &Device) {
        self.card.product = self.attempt("The name", device.name()).map(Into::into);
        self.card.minor = device.minor_number().ok();
        let power = self.attempt("Power", device.power_usage());
        self.set(
            None,
            GpuMetric::Power,
            power.and_then(|milliwatts| GpuMetric::Power.checked(f64::from(milliwatts) / 1000.0)),
        );
        let mode = self.attempt(MIG_MODE, device.mig_mode());
        self.card.has_mig_on = mode.as_ref().is_some_and(|mode| mode.current == 1);
        if self.card.has_mig_on {
            self.card.memory_mib = device.memory_info().ok().and_then(|memory| mib(memory.total));
            if let Err(error) = self.read_instances(device) {
                self.card.instances.clear();
                self.failures.push((INSTANCES, error));
            }
        } else {
            self.card.memory_mib = self.read_memory(device, None);
            self.read_processes(device, None);
            self.read_process_activity(device);
        }
        // A change of mode is waiting for the driver's clients to let go.
        if mode.is_none_or(|mode| mode.current == mode.pending) {
            self.read_activity(device);
        }
        // GPM's own figure comes first, since it is of the same window as tensor activity.
        if !self.card.has_mig_on {
            let rates = self.attempt("Utilisation", device.utilization_rates());
            self.set(
                None,
                GpuMetric::Utilization,
                rates.and_then(|rates| GpuMetric::Utilization.checked(f64::from(rates.gpu) * 10.0)),
            );
        }
    }

    /// Returns the device's total.
    fn read_memory(&mut self, device: &Device, instance: Option<u32>) -> Option<u32> {
        let memory =
            device.memory_info().map_err(|error| self.failures.push(("Memory", error))).ok();
        self.set(
            instance,
            GpuMetric::MemoryUsed,
            memory.as_ref().and_then(|memory| mib(memory.used)),
        );
        mib(memory?.total)
    }

    fn read_instances(&mut self, card: &Device) -> Result<(), NvmlError> {
        let mut instances: BTreeMap<u32, MigInstance> = BTreeMap::new();
        // The count is the most that there can be, and the indexes in use are sparse.
        for index in 0..card.mig_device_count()? {
            let device = match card.mig_device_by_index(index) {
                Err(NvmlError::NotFound) => continue,
                device => device?,
            };
            let id = raw::gpu_instance_id(&device)?;
            let instance =
                instances.entry(id).or_insert_with(|| MigInstance { id, ..MigInstance::default() });
            instance.uuids.push(device.uuid()?.into());
            instance.profile = profile(&device.name()?).map(Into::into);
            // Each compute instance repeats its GPU instance's memory, of which the first reading is kept.
            instance.memory_mib = self.read_memory(&device, Some(id));
            self.read_processes(&device, Some(id));
        }
        // This also finds instances that have no compute instance, and so no device.
        for id in (0..INSTANCE_IDS)
            .chain(instances.keys().copied().filter(|&id| id >= INSTANCE_IDS).collect::<Vec<_>>())
        {
            match raw::placement(card, id) {
                Ok(placement) => {
                    instances
                        .entry(id)
                        .or_insert_with(|| MigInstance { id, ..MigInstance::default() })
                        .placement = Some(placement)
                }
                Err(NvmlError::NotFound | NvmlError::InvalidArg) => {}
                Err(error) => {
                    self.attempt::<()>("MIG placements", Err(error));
                    break;
                }
            }
        }
        self.card.instances = instances.into_values().collect();
        Ok(())
    }

    fn read_processes(&mut self, device: &Device, instance: Option<u32>) {
        let compute = device
            .running_compute_processes()
            .map_err(|error| self.failures.push((PROCESSES, error)));
        let others = [device.running_graphics_processes(), device.mps_running_compute_processes()];
        for process in compute.into_iter().chain(others.into_iter().flatten()).flatten() {
            let used = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => mib(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            let known = &mut self.processes.entry((self.id(instance), process.pid)).or_default()
                [GpuMetric::MemoryUsed];
            *known = used.max(*known);
        }
    }

    /// It tells sharers apart. The driver lists only processes that were active, and fails if there are none.
    fn read_process_activity(&mut self, card: &Device) {
        if self.processes.len() < 2 {
            return;
        }
        let since =
            (SystemTime::now() - PROCESS_WINDOW).duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut samples =
            card.process_utilization_stats(since.as_micros() as u64).unwrap_or_default();
        samples.sort_by_key(|sample| sample.timestamp);
        for sample in samples {
            if let Some(reading) = self.processes.get_mut(&(self.id(None), sample.pid)) {
                reading[GpuMetric::Sm] = GpuMetric::Sm.checked(f64::from(sample.sm_util) * 10.0);
            }
        }
    }

    /// Through GPM, which Hopper and later have.
    fn read_activity(&mut self, card: &Device) {
        // Dropping a sample panics without this symbol.
        let can_free = card.nvml().lib().nvmlGpmSampleFree.is_ok();
        if !can_free || self.attempt("Activity", card.gpm_support()) != Some(true) {
            return;
        }
        let usable = self.card.instances.iter().filter(|instance| !instance.uuids.is_empty());
        let targets: Vec<Option<u32>> = if self.card.has_mig_on {
            usable.map(|instance| Some(instance.id)).collect()
        } else {
            vec![None]
        };
        let sample = |target: Option<u32>| {
            target.map_or_else(|| card.gpm_sample(), |id| card.gpm_mig_sample(id))
        };
        let firsts: Vec<_> = targets
            .into_iter()
            .filter_map(|target| Some((target, self.attempt("Activity", sample(target))?)))
            .collect();
        if !firsts.is_empty() {
            std::thread::sleep(GPM_WINDOW);
        }
        for (target, first) in firsts {
            let metrics = sample(target).and_then(|second| {
                gpm_metrics_get(card.nvml(), &first, &second, &GPM_GAUGES.map(|pair| pair.0))
            });
            for (metric, (_, gauge)) in
                self.attempt("Activity", metrics).into_iter().flatten().zip(GPM_GAUGES)
            {
                self.set(
                    target,
                    gauge,
                    metric.ok().and_then(|percent| gauge.checked(percent.value * 10.0)),
                );
            }
        }
    }
}

/// From "NVIDIA H200 MIG 1c.3g.71gb", without the part that is the compute instance's.
fn profile(name: &str) -> Option<&str> {
    let (_, profile) = name.rsplit_once("MIG ")?;
    Some(
        profile
            .split_once('.')
            .filter(|(first, _)| first.ends_with('c'))
            .map_or(profile, |(_, rest)| rest),
    )
}
