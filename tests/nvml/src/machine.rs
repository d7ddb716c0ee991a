//! The synthetic machine, and what each handle stands for.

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
    pub cards: Vec<Card>,
    is_unprivileged: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Card {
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

pub fn check(holds: bool, otherwise: Status) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn file() -> String {
    std::env::var("SLICEBOOK_TEST_NVML").expect("SLICEBOOK_TEST_NVML names the machine's file")
}

fn log(mark: &[u8]) {
    let file = std::fs::File::options().create(true).append(true).open(file() + ".log");
    file.and_then(|mut file| file.write_all(mark)).expect("the log lies beside the machine's file");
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

pub fn handle(card: usize, instance: Option<usize>) -> nvmlDevice_t {
    std::ptr::without_provenance_mut((card + 1) << 8 | instance.map_or(0, |place| place + 1))
}

pub struct Found {
    machine: Arc<Machine>,
    card: usize,
    instance: Option<usize>,
}

pub fn find(handle: nvmlDevice_t) -> Result<Found, Status> {
    let found = Found {
        machine: machine()?,
        card: (handle.addr() >> 8).wrapping_sub(1),
        instance: (handle.addr() & 255).checked_sub(1),
    };
    let card = found.machine.cards.get(found.card).ok_or(INVALID_ARGUMENT)?;
    if card.hangs {
        std::thread::sleep(std::time::Duration::MAX);
    }
    check(!card.is_lost, GPU_IS_LOST)?;
    Ok(found)
}

impl Found {
    pub fn card(&self) -> &Card {
        &self.machine.cards[self.card]
    }

    /// For calls that a MIG device's handle does not take.
    pub fn board(&self) -> Result<&Card, Status> {
        check(self.instance.is_none(), NOT_SUPPORTED).map(|()| self.card())
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.card().instances.as_ref()?.get(self.instance?)
    }

    pub fn device(&self) -> &Device {
        self.instance().map_or(&self.card().device, |instance| &instance.device)
    }

    /// Under MIG, what spans a GPU's instances needs privilege.
    pub fn check_aggregate(&self) -> Result<(), Status> {
        check(
            !self.machine.is_unprivileged
                || self.instance.is_some()
                || self.card().instances.is_none(),
            NO_PERMISSION,
        )
    }

    pub fn cut(&self, is_meant: impl Fn(&Instance) -> bool) -> Result<nvmlDevice_t, Status> {
        let instances = self.board()?.instances.as_ref().ok_or(NOT_SUPPORTED)?;
        Ok(handle(self.card, Some(instances.iter().position(is_meant).ok_or(NOT_FOUND)?)))
    }
}
