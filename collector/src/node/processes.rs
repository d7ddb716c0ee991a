//! Finds a GPU process's name and pod in the host's `/proc`.

use std::fs;
use std::path::PathBuf;

use slicebook_model::usage::device_id::process_owner;
use slicebook_model::usage::{CollectorError, DeviceId, GpuProcess};

/// Linux gives the first PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// The host's processes, if they are visible from here.
pub struct ProcessTable {
    /// `None` in a PID namespace of its own, where NVML's PIDs would name the wrong processes.
    proc_folder: Option<PathBuf>,
}

impl ProcessTable {
    pub fn new(configured_folder: Option<PathBuf>) -> ProcessTable {
        let proc_folder = match configured_folder {
            None if is_in_host_pid_namespace() => Some("/proc".into()),
            folder => folder,
        };
        ProcessTable { proc_folder }
    }

    pub fn identify(&self, device: DeviceId, pid: u32) -> GpuProcess {
        GpuProcess {
            device,
            pid,
            name: self.read(pid, "comm").map(|name| name.trim().into()),
            owner: process_owner(&self.read(pid, "cgroup").unwrap_or_default()),
        }
    }

    fn read(&self, pid: u32, file: &str) -> Option<String> {
        fs::read_to_string(self.proc_folder.as_ref()?.join(format!("{pid}/{file}"))).ok()
    }

    /// Whether the host's kernel has loaded the NVIDIA driver.
    pub fn shows_driver(&self) -> bool {
        self.proc_folder
            .as_ref()
            .is_some_and(|folder| folder.join("driver/nvidia/version").exists())
    }

    /// An error if the host's processes are not visible.
    pub fn error(&self) -> Option<CollectorError> {
        if self.proc_folder.is_some() {
            return None;
        }
        Some(CollectorError {
            part: "The pods of processes".into(),
            cause: "the host's processes are not visible from here.".into(),
            remedy: "Set hostPID: true, or mount the host's /proc and name it with --proc.".into(),
        })
    }
}

fn is_in_host_pid_namespace() -> bool {
    fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link.as_os_str() == HOST_PID_NAMESPACE)
}
