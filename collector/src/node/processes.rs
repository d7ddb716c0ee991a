//! Tells whose a process is, from the host's `/proc`.

use std::fs;
use std::path::PathBuf;

use slicebook_model::usage::device_id::process_owner;
use slicebook_model::usage::{CollectorError, DeviceId, GpuProcess};

/// Linux gives the first PID namespace this fixed number.
const HOST_NAMESPACE: &str = "pid:[4026531836]";

/// `None` where NVML's process numbers would name other processes than it means.
pub struct ProcessTable(Option<PathBuf>);

impl ProcessTable {
    pub fn new(named: Option<PathBuf>) -> ProcessTable {
        let is_hosts = || {
            fs::read_link("/proc/self/ns/pid")
                .is_ok_and(|namespace| namespace.as_os_str() == HOST_NAMESPACE)
        };
        ProcessTable(named.or_else(|| is_hosts().then(|| "/proc".into())))
    }

    pub fn identify(&self, device: DeviceId, pid: u32) -> GpuProcess {
        let read = |file| fs::read_to_string(self.0.as_ref()?.join(format!("{pid}/{file}"))).ok();
        GpuProcess {
            device,
            pid,
            name: read("comm").map(|name| name.trim().into()),
            owner: process_owner(&read("cgroup").unwrap_or_default()),
        }
    }

    pub fn shows_driver(&self) -> bool {
        self.0.as_ref().is_some_and(|proc| proc.join("driver/nvidia/version").exists())
    }

    pub fn trouble(&self) -> Option<CollectorError> {
        self.0.is_none().then(|| CollectorError {
            part: "The pods of processes".into(),
            cause: "the host's processes are not visible from here.".into(),
            remedy: "Set hostPID: true, or mount the host's /proc and name it with --proc.".into(),
        })
    }
}
