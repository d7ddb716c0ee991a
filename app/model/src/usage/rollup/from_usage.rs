//! Builds a rollup from a node's samples, with a track for each device and set of pods.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Rollup;
use crate::cluster::PhysicalGpu;
use crate::gpu::MigShape;
use crate::text::Text;
use crate::time::{HOUR, MINUTE, Seconds, Span, Timestamp, is_continuous, median_step};
use crate::usage::activity::{AssignedPod, DeviceActivity, DeviceAssignment, WHOLE_GPU_SLICES};
use crate::usage::false_zero::FalseZeros;
use crate::usage::spanned::{spans, values_at};
use crate::usage::track::Track;
use crate::usage::{ContainerAllocation, DeviceId, NodeUsage};

impl Rollup {
    /// Rolls a node's samples up into the finest buckets.
    pub fn from_usage(usage: &NodeUsage) -> Rollup {
        // Between two of these, no GPU and no allocation changes.
        let changes: BTreeSet<Timestamp> = spans(&usage.cards)
            .chain(spans(&usage.holders))
            .flat_map(|span| [span.start, span.end])
            .collect();
        let samples_by_device: BTreeMap<&DeviceId, _> =
            usage.device_series().map(|series| (&series.device, &series.samples)).collect();
        let times = samples_by_device.values().copied().flatten().map(|&(time, _)| time);
        let sample_times = SampleTimes::of(times.collect());
        let false_zeros = FalseZeros::of(usage);

        let mut tracks = IndexMap::<DeviceAssignment, Track<_, _>, RandomState>::default();
        for (&start, &end) in changes.iter().zip(changes.iter().skip(1)) {
            let mut devices = allocatable_devices(values_at(&usage.cards, start));
            assign_pods(&mut devices, values_at(&usage.holders, start));
            for (id, device) in devices {
                let Some(samples) = samples_by_device.get(&id) else {
                    continue;
                };
                let track = tracks
                    .entry(device.assignment)
                    .or_insert_with_key(|assignment| Track::new(assignment.clone()));
                let first = samples.partition_point(|&(time, _)| time < start);
                for &(time, reading) in samples[first..].iter().take_while(|&&(time, _)| time < end)
                {
                    let span = Span::new(time, sample_times.end_of(time).min(end));
                    let reading = false_zeros.corrected(&id, time, reading);
                    track
                        .push(span, DeviceActivity::of(reading, device.memory_mib, span.seconds()));
                }
            }
        }
        let devices = tracks.into_values().filter(|track| !track.buckets.is_empty()).collect();
        Rollup { devices, servers: Vec::new() }
    }
}

/// The times at which something was sampled, which say how long each sample stands for.
pub struct SampleTimes {
    times: Vec<Timestamp>,
    usual_step: Option<Seconds>,
}

impl SampleTimes {
    pub fn of(mut times: Vec<Timestamp>) -> SampleTimes {
        times.sort_unstable();
        times.dedup();
        SampleTimes { usual_step: median_step(times.iter().copied()), times }
    }

    /// A sample stands until the next, unless more than one was missed. It then stands for the
    /// usual step, and what follows is unknown.
    pub fn end_of(&self, time: Timestamp) -> Timestamp {
        let usual_step = self.usual_step.unwrap_or(MINUTE).min(HOUR);
        match self.times.get(self.times.partition_point(|&other| other <= time)) {
            Some(&next) if is_continuous(next - time, usual_step) => next,
            _ => time + usual_step,
        }
    }
}

/// A whole GPU or a MIG instance that pods can be given.
struct AllocatableDevice {
    memory_mib: Option<u32>,
    compute_slices: u32,
    assignment: DeviceAssignment,
}

/// A partitioned GPU is not among them, since its instances are.
fn allocatable_devices<'a>(
    gpus: impl Iterator<Item = &'a PhysicalGpu>,
) -> BTreeMap<DeviceId, AllocatableDevice> {
    let mut devices = BTreeMap::new();
    for gpu in gpus {
        let mut add = |instance, memory_mib, compute_slices| {
            let id = DeviceId { card: gpu.uuid.clone(), instance };
            let assignment = unassigned(gpu, instance);
            devices.insert(id, AllocatableDevice { memory_mib, compute_slices, assignment });
        };
        if !gpu.has_mig_on && gpu.instances.is_empty() {
            add(None, gpu.memory_mib, WHOLE_GPU_SLICES);
        }
        for instance in &gpu.instances {
            let shape = instance.profile.as_deref().and_then(|profile| MigShape::of(None, profile));
            let compute_slices = shape.map_or(1, |shape| shape.compute.0 as u32);
            add(Some(instance.id), instance.memory_mib, compute_slices);
        }
    }
    devices
}

fn unassigned(gpu: &PhysicalGpu, instance: Option<u32>) -> DeviceAssignment {
    DeviceAssignment {
        gpu_uuid: gpu.uuid.clone(),
        instance,
        name: gpu.display_name(instance).into(),
        ..DeviceAssignment::default()
    }
}

/// The devices that are allocated to one pod.
#[derive(Default)]
struct PodDevices<'a> {
    known: BTreeSet<&'a DeviceId>,
    /// The kubelet's names for those that the driver does not show.
    unknown: BTreeSet<&'a Option<Text>>,
}

fn assign_pods<'a>(
    devices: &mut BTreeMap<DeviceId, AllocatableDevice>,
    allocations: impl Iterator<Item = &'a ContainerAllocation>,
) {
    let mut pods: BTreeMap<(&Text, &Text), PodDevices> = BTreeMap::new();
    for allocation in allocations {
        let pod = pods.entry((&allocation.namespace, &allocation.pod)).or_default();
        match &allocation.device {
            Some(id) if devices.contains_key(id) => pod.known.insert(id),
            _ => pod.unknown.insert(&allocation.granted),
        };
    }
    for ((namespace, pod), PodDevices { known, unknown }) in pods {
        // An unknown device is still a part of the pod's allocation, and counts as the first known.
        let known_slices: Vec<u32> = known.iter().map(|&id| devices[id].compute_slices).collect();
        let unknown_slices = known_slices.first().unwrap_or(&0) * unknown.len() as u32;
        let pod_slices = known_slices.iter().sum::<u32>() + unknown_slices;
        for id in known {
            let Some(device) = devices.get_mut(id) else {
                continue;
            };
            device.assignment.pods.push(AssignedPod {
                namespace: namespace.clone(),
                pod: pod.clone(),
                compute_slices: (device.compute_slices, pod_slices),
            });
        }
    }
}
