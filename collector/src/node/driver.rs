//! Reads all of a node's GPUs through NVML, without letting one that hangs block the others.
//!
//! NVML is opened for each reading and closed again. An open client would block a change of the MIG
//! layout, and would keep dead handles after a restart of the driver.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::NvmlLib;
use slicebook_model::usage::{CollectorError, NodeSnapshot, SourceCoverage};

use super::gpu::{GpuReading, ReadFailure, ReadStep};
use super::processes::ProcessTable;
use super::raw;

/// Without persistence mode, opening NVML sets up every GPU, which takes seconds each.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
const GPU_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NvmlCall {
    Open,
    ReadGpu(u32),
    Close,
}

impl NvmlCall {
    fn timeout(self) -> Duration {
        match self {
            NvmlCall::Open | NvmlCall::Close => OPEN_TIMEOUT,
            NvmlCall::ReadGpu(_) => GPU_TIMEOUT,
        }
    }
}

/// The NVIDIA driver, as a source of snapshots.
pub struct NvmlDriver {
    library_path: PathBuf,
    /// NVML leaks a file descriptor each time that it is loaded, so this keeps it loaded.
    library: Option<NvmlLib>,
    processes: ProcessTable,
    /// Calls that have not returned. None is repeated meanwhile, so that threads do not pile up.
    running_calls: Arc<Mutex<BTreeSet<NvmlCall>>>,
    has_worked: bool,
    started_before_driver: bool,
    /// Only a new container gets the files of a driver that was replaced, or installed late.
    pub wants_restart: bool,
}

struct OpenNvml {
    nvml: Arc<Nvml>,
    gpu_count: u32,
}

/// One error, and the indexes of all GPUs that have it.
struct SharedFailure {
    error: NvmlError,
    gpus: BTreeSet<usize>,
}

impl NvmlDriver {
    pub fn new(library_path: Option<PathBuf>, processes: ProcessTable) -> NvmlDriver {
        NvmlDriver {
            started_before_driver: !processes.shows_driver(),
            library_path: library_path.unwrap_or("libnvidia-ml.so.1".into()),
            library: None,
            processes,
            running_calls: Arc::default(),
            has_worked: false,
            wants_restart: false,
        }
    }

    /// Fails only if not even the number of GPUs is known.
    pub async fn read(&mut self) -> Result<NodeSnapshot, CollectorError> {
        let opened = self.open().await;
        self.wants_restart = opened.as_ref().is_err_and(|error| self.restart_may_cure(error));
        let OpenNvml { nvml, gpu_count } =
            opened.map_err(|error| explain("NVML".into(), &error))?;
        self.has_worked = true;
        let readings =
            join_all((0..gpu_count).map(|index| self.read_gpu(nvml.clone(), index))).await;
        _ = self.call(NvmlCall::Close, move || drop(nvml)).await;
        Ok(self.combine(readings))
    }

    async fn open(&mut self) -> Result<OpenNvml, NvmlError> {
        let path = self.library_path.clone();
        if self.library.is_none() {
            self.library = raw::load(&path);
        }
        let opened = self
            .call(NvmlCall::Open, move || {
                let nvml = Nvml::builder().lib_path(path.as_os_str()).init()?;
                Ok(OpenNvml { gpu_count: nvml.device_count()?, nvml: Arc::new(nvml) })
            })
            .await?;
        if matches!(opened, Err(NvmlError::LibRmVersionMismatch)) {
            // A new driver has brought a new library.
            self.library = None;
        }
        opened
    }

    fn restart_may_cure(&self, error: &NvmlError) -> bool {
        let driver_came_late = self.started_before_driver && self.processes.shows_driver();
        self.has_worked
            || driver_came_late
            || matches!(error, NvmlError::LibRmVersionMismatch | NvmlError::Timeout)
    }

    async fn read_gpu(&self, nvml: Arc<Nvml>, index: u32) -> GpuReading {
        let reading = self.call(NvmlCall::ReadGpu(index), move || GpuReading::read(&nvml, index));
        reading.await.unwrap_or_else(|error| GpuReading::unreadable(index, error))
    }

    /// Runs `work` on a thread of its own, since a call on a failing GPU can hang for ever.
    async fn call<T: Send + 'static>(
        &self,
        call: NvmlCall,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, NvmlError> {
        let running_calls = self.running_calls.clone();
        let is_new = running_calls.lock().unwrap_or_else(PoisonError::into_inner).insert(call);
        if !is_new {
            return Err(NvmlError::Timeout);
        }
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let result = work();
            running_calls.lock().unwrap_or_else(PoisonError::into_inner).remove(&call);
            _ = sender.send(result);
        });
        match tokio::time::timeout(call.timeout(), receiver).await {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(_)) | Err(_) => Err(NvmlError::Timeout),
        }
    }

    fn combine(&self, readings: Vec<GpuReading>) -> NodeSnapshot {
        let process_error = self.processes.error();
        let mut snapshot = NodeSnapshot::default();
        snapshot.coverage.push(SourceCoverage::Gpus);
        if process_error.is_none() {
            snapshot.coverage.push(SourceCoverage::Processes);
        }
        let mut failures: BTreeMap<(ReadStep, String), SharedFailure> = BTreeMap::new();
        for (index, reading) in readings.into_iter().enumerate() {
            snapshot.coverage.retain(|&coverage| !reading.leaves_incomplete(coverage));
            snapshot.gpus.push(reading.gpu);
            snapshot.readings.extend(reading.readings);
            let processes = reading
                .processes
                .into_iter()
                .map(|((device, pid), used)| (self.processes.identify(device, pid), used));
            snapshot.processes.extend(processes);
            for ReadFailure { step, error } in reading.failures {
                let failure = failures
                    .entry((step, error.to_string()))
                    .or_insert(SharedFailure { error, gpus: BTreeSet::new() });
                failure.gpus.insert(index);
            }
        }
        for ((step, _), SharedFailure { error, gpus }) in failures {
            let plural = if gpus.len() > 1 { "s" } else { "" };
            let indexes: Vec<String> = gpus.iter().map(usize::to_string).collect();
            let part = format!("{}{plural} {}", step.title(), indexes.join(", "));
            snapshot.errors.push(explain(part, &error));
        }
        snapshot.errors.extend(process_error);
        snapshot
    }
}

/// Puts an NVML error in plain words, with what to do about it.
fn explain(part: String, error: &NvmlError) -> CollectorError {
    const CHECK_NVIDIA_SMI: &str = "Check that `nvidia-smi` works on this node.";
    let (cause, remedy) = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => (
            "libnvidia-ml.so.1 cannot be loaded".into(),
            "Install the NVIDIA driver, or name the file with --nvml. In a container, use NVIDIA's \
             runtime with NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=utility.",
        ),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            ("this driver lacks the call".into(), "Use driver 510 or later.")
        }
        NvmlError::NoPermission => (
            "permission is denied".into(),
            "Run it as root. A container needs the capability SYS_ADMIN and \
             NVIDIA_MIG_MONITOR_DEVICES=all.",
        ),
        NvmlError::GpuLost | NvmlError::ResetRequired => (
            "the GPU has fallen off the bus, or needs a reset".into(),
            "Look for Xid errors in the kernel's log, and reset the GPU or the node.",
        ),
        NvmlError::DriverNotLoaded | NvmlError::LibRmVersionMismatch => {
            (error.to_string(), "If this outlasts a restart of the driver, restart the collector.")
        }
        NvmlError::Timeout => ("the driver does not answer".into(), CHECK_NVIDIA_SMI),
        _ => (error.to_string(), CHECK_NVIDIA_SMI),
    };
    CollectorError { part, cause: format!("{cause}."), remedy: remedy.into() }
}
