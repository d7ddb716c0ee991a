//! The demo's nodes as their collectors would see them: cards, and who took turns on each device.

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

#[derive(Clone, Copy)]
pub struct DeviceUse<'a> {
    pub span: Span,
    pub pod: &'a CompactPod,
    pub share: Share,
    pub devices: u32,
}

pub struct DemoDevice<'a> {
    pub id: DeviceId,
    pub name: Text,
    pub memory_mib: u32,
    pub size: Share,
    pub uses: Vec<DeviceUse<'a>>,
    profile: Option<&'a Text>,
}

pub fn gpu_uuid(node: &str, minor: u32) -> Text {
    format!("GPU-synthetic-{node}-{minor}").into()
}

/// Each profile's instances are spread evenly over the cards.
fn layout(node_period: &NodePeriod) -> (Vec<PhysicalGpu>, Vec<DemoDevice<'_>>) {
    let model = node_period.machine.known_model();
    let memory_mib = model.map_or(0, |model| model.memory_mib());
    let card = |minor| PhysicalGpu {
        uuid: gpu_uuid(&node_period.machine.node, minor),
        minor: Some(minor),
        memory_mib: Some(memory_mib),
        ..PhysicalGpu::default()
    };
    let (mut cards, mut benches): (Vec<PhysicalGpu>, Vec<DemoDevice>) =
        ((0..node_period.supply.gpus.whole_gpus() as u32).map(card).collect(), Vec::new());
    for devices in &node_period.supply.devices {
        for _ in 0..devices.count {
            let number = benches.len();
            let count = cards.len();
            let profile = devices.profile.as_ref();
            let card = &mut cards[number % count];
            let memory_mib =
                profile.and_then(|name| model?.profile(name)?.usable_mib).unwrap_or(memory_mib);
            let instance = profile.map(|_| card.instances.len() as u32 + 1);
            card.instances.extend(instance.map(|id| MigInstance {
                id,
                profile: profile.cloned(),
                memory_mib: Some(memory_mib),
                ..MigInstance::default()
            }));
            card.has_mig_on = instance.is_some();
            let id = DeviceId { card: card.uuid.clone(), instance };
            let name = card.display_name(instance).into();
            benches.push(DemoDevice {
                id,
                name,
                memory_mib,
                size: devices.size,
                uses: Vec::new(),
                profile,
            });
        }
    }
    (cards, benches)
}

/// Each device of a node, with the turns that were taken on it.
pub fn assign_devices<'a>(
    cost_model: &'a CostModel,
    node_period: &'a NodePeriod,
    window: Span,
) -> Vec<DemoDevice<'a>> {
    let (_, mut benches) = layout(node_period);
    let mut rows: Vec<_> = node_period.rows_in(window).collect();
    rows.sort_by_key(|&(row, span)| (span, row.pod_version));
    for (row, span) in rows {
        let hold = cost_model.allocation(row);
        let Some(grant) = cost_model.grant(hold) else { continue };
        let pod = cost_model.pod(row.pod_version);
        let mut alike =
            benches.iter_mut().filter(|bench| bench.profile == grant.profile.as_ref()).peekable();
        let count = alike.peek().map_or(1, |bench| grant.share.0.div_ceil(bench.size.0).max(1));
        let turn =
            DeviceUse { span, pod, share: Share(grant.share.0 / count), devices: count as u32 };
        let has_room = |bench: &&mut DemoDevice| {
            let taken: Share = bench
                .uses
                .iter()
                .filter(|other| other.span.end > span.start)
                .map(|other| other.share)
                .sum();
            (taken + turn.share).0 <= bench.size.0 + 1000
        };
        for bench in alike.filter(has_room).take(count as usize) {
            bench.uses.push(turn);
        }
    }
    benches
}

/// That of a sound node, in `window`.
pub fn trace(
    cost_model: &CostModel,
    node_period: &NodePeriod,
    benches: &[DemoDevice],
    window: Span,
) -> Trace {
    let facts = cost_model.facts();
    let mut trace = Trace {
        covered: vec![window],
        coverage: SourceCoverage::ALL.map(|value| Spanned { span: window, value }).into(),
        gpus: layout(node_period)
            .0
            .into_iter()
            .map(|value| Spanned { span: window, value })
            .collect(),
        ..Trace::default()
    };
    for (bench, DeviceUse { span, pod, .. }) in
        benches.iter().flat_map(|bench| bench.uses.iter().map(move |turn| (bench, turn)))
    {
        let Some(span) = span.overlap(window) else { continue };
        let pid = 2000 + (pod.identity % 60_000) as u32;
        let uid = facts.uid(pod).into();
        let process = GpuProcess {
            device: bench.id.clone(),
            pid,
            name: Some("python".into()),
            owner: ProcessOwner::Pod { uid, container_id: None },
        };
        trace.processes.extend(pod.stall.is_none().then_some(Spanned { span, value: process }));
        // Of HAMi's devices the kubelet knows only a slot.
        let holder = ContainerAllocation {
            namespace: facts.text(pod.namespace).into(),
            pod: facts.text(pod.name).into(),
            container: "main".into(),
            device: node_period.supply.registry.is_none().then(|| bench.id.clone()),
            granted: Some(format!("{}::{pid}", bench.id.card).into()),
        };
        trace.allocations.push(Spanned { span, value: holder });
    }
    trace
}
