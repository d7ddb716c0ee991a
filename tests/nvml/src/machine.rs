//! The fake NVML's synthetic machine, and the device that each handle stands for.

use std::io::Write;
use std::sync::{Arc, Mutex};

use nvml_wrapper_sys::bindings::nvmlDevice_t;
use serde::Deserialize;

pub type Status = u32;
const UNINITIALIZED: Status = 1;
pub const INVALID_ARGUMENT: Status = 2;
pub const NOT_SUPPORTED: Status = 3;
const NO_PERMISSION: Status = 4;
pub const NOT_FOUND: Status = 6;
pub const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
pub const VERSION_MISMATCH: Status = 25;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub gpus: Vec<Gpu>,
    is_unprivileged: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub name: String,
    pub minor: u32,
    pub watts: Option<u32>,
    pub utilisation: u32,
    /// Each active process, with its SM activity in percent.
    pub active: Vec<(u32, u32)>,
    pub lacks_mig: bool,
    /// Set while MIG is on.
    pub instances: Option<Vec<Instance>>,
    is_lost: bool,
    hangs: bool,
    #[serde(flatten)]
    pub device: Device,
}

/// One entry for each compute instance, or one without an index for a GPU instance that has none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub index: Option<u32>,
    pub id: u32,
    pub profile: String,
    pub start: u32,
    pub size: u32,
    #[serde(flatten)]
    pub device: Device,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Device {
    /// GPM sees work only in the first half of each second.
    pub pulses: bool,
    pub uuid: String,
    pub total_mib: u64,
    pub used_mib: u64,
    /// Graphics, SM, tensor and memory bandwidth, in percent.
    pub gpm: Option<[Option<f64>; 4]>,
    pub processes: Vec<(u32, Option<u64>)>,
}

/// With the number of its clients.
static OPEN: Mutex<Option<(Arc<Machine>, u32)>> = Mutex::new(None);

pub fn check(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn file() -> String {
    std::env::var("SLICEBOOK_TEST_NVML").expect("SLICEBOOK_TEST_NVML names the machine's file")
}

fn log(symbol: &[u8]) {
    let file = std::fs::File::options().create(true).append(true).open(file() + ".log");
    file.and_then(|mut file| file.write_all(symbol))
        .expect("the log lies beside the machine's file");
}

/// Without the file, the driver is not loaded.
pub fn open() -> Result<(), Status> {
    let machine = serde_json::from_slice(&std::fs::read(file()).map_err(|_| DRIVER_NOT_LOADED)?)
        .expect("a machine");
    let mut open = OPEN.lock().expect("no call panics");
    *open = Some((Arc::new(machine), open.as_ref().map_or(0, |open| open.1) + 1));
    log(b"+");
    Ok(())
}

pub fn close() -> Result<(), Status> {
    let mut open = OPEN.lock().expect("no call panics");
    let (machine, clients) = open.take().ok_or(UNINITIALIZED)?;
    *open = (clients > 1).then_some((machine, clients - 1));
    log(b"-");
    Ok(())
}

pub fn machine() -> Result<Arc<Machine>, Status> {
    Ok(OPEN.lock().expect("no call panics").as_ref().ok_or(UNINITIALIZED)?.0.clone())
}

pub fn handle(gpu: usize, instance: Option<usize>) -> nvmlDevice_t {
    std::ptr::without_provenance_mut((gpu + 1) << 8 | instance.map_or(0, |index| index + 1))
}

pub struct Found {
    machine: Arc<Machine>,
    gpu: usize,
    instance: Option<usize>,
}

pub fn find(handle: nvmlDevice_t) -> Result<Found, Status> {
    let found = Found {
        machine: machine()?,
        gpu: (handle.addr() >> 8).wrapping_sub(1),
        instance: (handle.addr() & 255).checked_sub(1),
    };
    let gpu = found.machine.gpus.get(found.gpu).ok_or(INVALID_ARGUMENT)?;
    if gpu.hangs {
        std::thread::sleep(std::time::Duration::MAX);
    }
    check(!gpu.is_lost, GPU_IS_LOST)?;
    Ok(found)
}

impl Found {
    pub fn gpu(&self) -> &Gpu {
        &self.machine.gpus[self.gpu]
    }

    /// For calls that a MIG device's handle does not take.
    pub fn physical_gpu(&self) -> Result<&Gpu, Status> {
        check(self.instance.is_none(), NOT_SUPPORTED).map(|()| self.gpu())
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.gpu().instances.as_ref()?.get(self.instance?)
    }

    pub fn device(&self) -> &Device {
        self.instance().map_or(&self.gpu().device, |instance| &instance.device)
    }

    /// Under MIG, what spans a GPU's instances needs privilege.
    pub fn check_aggregate(&self) -> Result<(), Status> {
        check(
            !self.machine.is_unprivileged
                || self.instance.is_some()
                || self.gpu().instances.is_none(),
            NO_PERMISSION,
        )
    }

    pub fn instance_handle(
        &self,
        is_wanted: impl Fn(&Instance) -> bool,
    ) -> Result<nvmlDevice_t, Status> {
        let instances = self.physical_gpu()?.instances.as_ref().ok_or(NOT_SUPPORTED)?;
        Ok(handle(self.gpu, Some(instances.iter().position(is_wanted).ok_or(NOT_FOUND)?)))
    }
}
