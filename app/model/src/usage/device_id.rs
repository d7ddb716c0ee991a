//! Resolves the node's own identifiers: the kubelet's names for devices, and processes' cgroups.

use super::snapshot::{DeviceId, ProcessOwner};
use crate::accelerator::nvidia::MigDeviceName;
use crate::cluster::{MigInstance, PhysicalGpu};

const UUID_LENGTH: usize = 36;
/// A static pod has a hash in place of a UUID.
const STATIC_POD_HASH_LENGTH: usize = 32;
const CONTAINER_ID_LENGTH: usize = 64;

/// Finds the device that a device plugin's id or a DRA device's name refers to.
pub fn resolve(kubelet_id: &str, gpus: &[PhysicalGpu]) -> Option<DeviceId> {
    // Time-slicing and MPS append the replica.
    let id = kubelet_id.split("::").next()?;
    if let Some(gke_id) = id.strip_prefix("nvidia") {
        // nvidia0, nvidia0/gi1, and either with /vgpu2
        let mut parts = gke_id.split('/');
        let gpu = gpu_by_minor(gpus, parts.next()?)?;
        match parts.next().and_then(|part| part.strip_prefix("gi")) {
            Some(number) => instance_by_number(gpu, number),
            None => Some(whole_gpu(gpu)),
        }
    } else if let Some(minor) = id.strip_prefix("gpu-") {
        // DRA: gpu-0, or one of its MIG devices
        let Some(name) = MigDeviceName::parse(id) else {
            return gpu_by_minor(gpus, minor).map(whole_gpu);
        };
        find_instance(gpu_by_minor(gpus, name.minor)?, |instance| {
            instance.placement.is_some_and(|placement| placement.start == name.start)
        })
    } else if let Some((uuid, instances)) =
        id.strip_prefix("MIG-").and_then(|rest| rest.split_once('/'))
    {
        // Before driver 470: MIG-GPU-<uuid>/<gi>/<ci>
        instance_by_number(gpu_by_uuid(gpus, uuid)?, instances.split('/').next()?)
    } else if id.starts_with("MIG-") {
        gpus.iter().find_map(|gpu| {
            find_instance(gpu, |instance| instance.uuids.iter().any(|uuid| uuid == id))
        })
    } else {
        // HAMi appends a slot, which need not be on the GPU that it really gives. So only a plain
        // UUID matches.
        gpu_by_uuid(gpus, id).map(whole_gpu)
    }
}

fn gpu_by_minor<'a>(gpus: &'a [PhysicalGpu], minor: &str) -> Option<&'a PhysicalGpu> {
    let minor = minor.parse().ok()?;
    gpus.iter().find(|gpu| gpu.minor == Some(minor))
}

fn gpu_by_uuid<'a>(gpus: &'a [PhysicalGpu], uuid: &str) -> Option<&'a PhysicalGpu> {
    gpus.iter().find(|gpu| !uuid.is_empty() && gpu.uuid == uuid)
}

fn whole_gpu(gpu: &PhysicalGpu) -> DeviceId {
    DeviceId { card: gpu.uuid.clone(), instance: None }
}

fn find_instance(gpu: &PhysicalGpu, matches: impl Fn(&MigInstance) -> bool) -> Option<DeviceId> {
    let instance = gpu.instances.iter().find(|instance| matches(instance))?;
    Some(DeviceId { card: gpu.uuid.clone(), instance: Some(instance.id) })
}

fn instance_by_number(gpu: &PhysicalGpu, number: &str) -> Option<DeviceId> {
    find_instance(gpu, |instance| number.parse() == Ok(instance.id))
}

/// Reads `/proc/PID/cgroup`, for either cgroup version and either cgroup driver.
pub fn process_owner(cgroups: &str) -> ProcessOwner {
    match cgroups.lines().find_map(pod_in_cgroup) {
        Some(pod) => pod,
        None if cgroups.trim().is_empty() => ProcessOwner::Unknown,
        None => ProcessOwner::Host,
    }
}

fn pod_in_cgroup(line: &str) -> Option<ProcessOwner> {
    for (index, marker) in line.match_indices("pod") {
        let rest = &line[index + marker.len()..];
        let uid = rest.split(['/', '.', ':']).next()?.replace('_', "-");
        if is_hex(&uid) && matches!(uid.len(), UUID_LENGTH | STATIC_POD_HASH_LENGTH) {
            let mut words = rest.split(['/', '.', ':', '-']);
            let container_id = words.find(|word| word.len() == CONTAINER_ID_LENGTH && is_hex(word));
            return Some(ProcessOwner::Pod {
                uid: uid.into(),
                container_id: container_id.map(Into::into),
            });
        }
    }
    None
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
