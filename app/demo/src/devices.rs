//! The demo's nodes as their collectors would see them: GPUs, and which pods used each device.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_model::cluster::{CompactPod, MigInstance, PhysicalGpu};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::Share;
use slicebook_model::usage::trace::Trace;
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuProcess, ProcessOwner, SourceCoverage, Spanned,
};

/// The name of every process that a pod runs on its own device.
pub const POD_PROCESS: &str = "python";

/// One pod's time on one device.
#[derive(Clone, Copy)]
pub struct DeviceUse<'a> {
    pub span: Span,
    pub pod: &'a CompactPod,
    /// Its share of this device, in physical GPUs.
    pub share: Share,
    /// How many devices the pod has in all.
    pub devices: u32,
}

/// A whole GPU or a MIG instance, with the pods that used it.
pub struct DemoDevice<'a> {
    pub id: DeviceId,
    pub name: Text,
    pub memory_mib: u32,
    pub size: Share,
    pub uses: Vec<DeviceUse<'a>>,
    profile: Option<&'a Text>,
}

impl DemoDevice<'_> {
    /// Uses must be added in order of their start.
    fn has_room_for(&self, new: &DeviceUse) -> bool {
        // Shares are rounded up, so those that fill a device can be a little more than it.
        const ROUNDING: Share = Share(1000);
        let running = self.uses.iter().filter(|earlier| earlier.span.end > new.span.start);
        running.map(|earlier| earlier.share).sum::<Share>() + new.share <= self.size + ROUNDING
    }
}

pub fn gpu_uuid(node: &str, minor: u32) -> Text {
    format!("GPU-synthetic-{node}-{minor}").into()
}

/// A node's GPUs and their devices. Each profile's instances are spread evenly over the GPUs.
fn layout(node_period: &NodePeriod) -> (Vec<PhysicalGpu>, Vec<DemoDevice<'_>>) {
    let model = node_period.machine.known_model();
    let gpu_memory_mib = model.map_or(0, |model| model.memory_mib());
    let mut gpus: Vec<PhysicalGpu> = (0..node_period.supply.gpus.whole_gpus() as u32)
        .map(|minor| PhysicalGpu {
            uuid: gpu_uuid(&node_period.machine.node, minor),
            minor: Some(minor),
            memory_mib: Some(gpu_memory_mib),
            ..PhysicalGpu::default()
        })
        .collect();
    let gpu_count = gpus.len();
    let mut devices = Vec::new();
    for group in &node_period.supply.devices {
        let profile = group.profile.as_ref();
        let memory_mib =
            profile.and_then(|name| model?.profile(name)?.usable_mib).unwrap_or(gpu_memory_mib);
        for _ in 0..group.count {
            let gpu = &mut gpus[devices.len() % gpu_count];
            let mut instance = None;
            if profile.is_some() {
                let id = gpu.instances.len() as u32 + 1;
                gpu.instances.push(MigInstance {
                    id,
                    profile: profile.cloned(),
                    memory_mib: Some(memory_mib),
                    ..MigInstance::default()
                });
                instance = Some(id);
            }
            gpu.has_mig_on = instance.is_some();
            devices.push(DemoDevice {
                id: DeviceId { card: gpu.uuid.clone(), instance },
                name: gpu.display_name(instance).into(),
                memory_mib,
                size: group.size,
                uses: Vec::new(),
                profile,
            });
        }
    }
    (gpus, devices)
}

/// Puts each of a node's pods in `window` on the first devices that have room for it.
pub fn assign_devices<'a>(
    cost_model: &'a CostModel,
    node_period: &'a NodePeriod,
    window: Span,
) -> Vec<DemoDevice<'a>> {
    let (_, mut devices) = layout(node_period);
    let mut rows: Vec<_> = node_period.rows_in(window).collect();
    rows.sort_by_key(|&(row, span)| (span, row.pod_version));
    for (row, span) in rows {
        let Some(grant) = cost_model.grant(cost_model.allocation(row)) else { continue };
        let mut suitable =
            devices.iter_mut().filter(|device| device.profile == grant.profile.as_ref()).peekable();
        let count =
            suitable.peek().map_or(1, |device| grant.share.0.div_ceil(device.size.0).max(1));
        let device_use = DeviceUse {
            span,
            pod: cost_model.pod(row.pod_version),
            share: Share(grant.share.0 / count),
            devices: count as u32,
        };
        for device in suitable.filter(|it| it.has_room_for(&device_use)).take(count as usize) {
            device.uses.push(device_use);
        }
    }
    devices
}

/// The trace of a node on which nothing is wrong.
pub fn healthy_trace(
    cost_model: &CostModel,
    node_period: &NodePeriod,
    devices: &[DemoDevice],
    window: Span,
) -> Trace {
    let facts = cost_model.facts();
    let (gpus, _) = layout(node_period);
    let mut trace = Trace {
        covered: vec![window],
        coverage: SourceCoverage::ALL.map(|value| Spanned { span: window, value }).into(),
        gpus: gpus.into_iter().map(|value| Spanned { span: window, value }).collect(),
        ..Trace::default()
    };
    // Of HAMi's devices the kubelet knows only a slot.
    let kubelet_knows_device = node_period.supply.registry.is_none();
    for device in devices {
        for DeviceUse { span, pod, .. } in &device.uses {
            let Some(span) = span.overlap(window) else { continue };
            let pid = 2000 + (pod.identity % 60_000) as u32;
            if pod.stall.is_none() {
                let process = GpuProcess {
                    device: device.id.clone(),
                    pid,
                    name: Some(POD_PROCESS.into()),
                    owner: ProcessOwner::Pod { uid: facts.uid(pod).into(), container_id: None },
                };
                trace.processes.push(Spanned { span, value: process });
            }
            let allocation = ContainerAllocation {
                namespace: facts.text(pod.namespace).into(),
                pod: facts.text(pod.name).into(),
                container: "main".into(),
                device: kubelet_knows_device.then(|| device.id.clone()),
                granted: Some(format!("{}::{pid}", device.id.card).into()),
            };
            trace.allocations.push(Spanned { span, value: allocation });
        }
    }
    trace
}
