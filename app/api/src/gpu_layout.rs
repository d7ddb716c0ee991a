//! Lays out a node's devices on its physical GPUs, and its pods on those devices, for drawing.
//!
//! Kubernetes tells how many of each there are but not where, so amounts are exact and positions
//! are not.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::display::Paint;
use slicebook_accounting::share::{DeviceGroup, GpuSupply};
use slicebook_model::text::Text;
use slicebook_model::units::{IdleReason, Share};

/// With more devices than this on a GPU, only the GPUs are drawn.
const DEVICES_PER_GPU_MAX: u64 = 64;
/// Shares are rounded up, and what that leaves over is too small to draw.
const SLACK: Share = Share::ROUNDING_SLACK;
/// Idle is drawn from a node's end, in this order.
const IDLE_ORDER: [IdleReason; 4] =
    [IdleReason::Unpartitioned, IdleReason::Unobserved, IdleReason::Unavailable, IdleReason::Free];

/// One physical GPU, as it is drawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuLayout {
    pub devices: Vec<DeviceLayout>,
}

/// A MIG instance, a whole GPU, or the part of a GPU that is in no device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceLayout {
    pub profile: Option<Text>,
    pub parts: Vec<DeviceSegment>,
}

/// The part of a device that is allocated to one pod, or idle for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceSegment {
    /// As a fraction of one physical GPU.
    pub size: f64,
    pub paint: Paint,
    /// The index of its pod in the node's `tenants`.
    pub tenant: Option<usize>,
}

/// A pod that is allocated some of a node's GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetPod {
    pub namespace: Text,
    pub pod: Text,
    pub owner: Text,
    pub paint: Paint,
    pub share: String,
    pub profile: Option<Text>,
}

/// A device while it is being filled.
struct DeviceSlot {
    gpu: usize,
    room: Share,
    is_unpartitioned: bool,
    device: DeviceLayout,
}

impl DeviceSlot {
    fn new(gpu: usize, room: Share, profile: Option<Text>) -> DeviceSlot {
        let device = DeviceLayout { profile, parts: Vec::new() };
        DeviceSlot { gpu, room, is_unpartitioned: false, device }
    }

    /// Fills up to `wanted` of its room, and returns what is still wanted.
    fn fill(&mut self, wanted: Share, paint: Paint, tenant: Option<usize>) -> Share {
        let filled = wanted.min(self.room);
        if filled > SLACK {
            self.device.parts.push(DeviceSegment { size: filled.to_f64(), paint, tenant });
        }
        self.room = self.room - filled;
        wanted - filled
    }
}

/// A node's GPUs. `pods` come with their shares, and `idle` is by [`IdleReason`].
pub fn lay_out(supply: &GpuSupply, pods: &[(Share, FleetPod)], idle: [Share; 4]) -> Vec<GpuLayout> {
    let mut slots = empty_slots(supply);
    for (index, (share, pod)) in pods.iter().enumerate() {
        let mut wanted = *share;
        while wanted > SLACK {
            let best = slots.iter_mut().filter(|slot| slot.room > SLACK).min_by_key(|slot| {
                let is_other_profile = slot.device.profile != pod.profile;
                let is_too_small = slot.room + SLACK < wanted.min(supply.whole_gpu());
                (is_other_profile, slot.is_unpartitioned, is_too_small)
            });
            let Some(slot) = best else { break };
            wanted = slot.fill(wanted, pod.paint, Some(index));
        }
    }
    slots.sort_by_key(|slot| slot.is_unpartitioned);
    for reason in IDLE_ORDER {
        let mut left = idle[reason as usize];
        for slot in slots.iter_mut().rev() {
            left = slot.fill(left, Paint::Idle(reason), None);
        }
    }
    let mut gpus = vec![GpuLayout { devices: Vec::new() }; supply.gpus.whole_gpus() as usize];
    for slot in slots {
        if !slot.device.parts.is_empty() {
            gpus[slot.gpu].devices.push(slot.device);
        }
    }
    gpus
}

/// A slot for each device, and one for the rest of each GPU, in order of GPU.
fn empty_slots(supply: &GpuSupply) -> Vec<DeviceSlot> {
    let mut room_by_gpu: Vec<Share> = (0..supply.gpus.whole_gpus())
        .map(|gpu| (supply.gpus - Share::from_gpus(gpu)).min(Share::ONE))
        .collect();
    let groups = drawn_groups(supply);
    let spread = evenly_partitioned_gpus(supply, &groups);
    let mut slots = Vec::new();
    for group in &groups {
        let is_spread = group.size < supply.whole_gpu() && spread > 1;
        let per_gpu_max = if is_spread { group.count / spread } else { u64::MAX };
        let mut left = group.count;
        for (gpu, room) in room_by_gpu.iter_mut().enumerate() {
            let fitting = (*room + SLACK).0 / group.size.0.max(1);
            let count = left.min(per_gpu_max).min(fitting);
            for _ in 0..count {
                slots.push(DeviceSlot::new(gpu, group.size, group.profile.clone()));
            }
            *room = *room - group.size.scale(count, 1);
            left -= count;
        }
    }
    for (gpu, room) in room_by_gpu.into_iter().enumerate() {
        if room > SLACK {
            let is_unpartitioned = !groups.is_empty();
            slots.push(DeviceSlot { is_unpartitioned, ..DeviceSlot::new(gpu, room, None) });
        }
    }
    slots.sort_by_key(|slot| slot.gpu);
    slots
}

/// The node's devices, the largest first. None are drawn if they are too many or do not fit.
fn drawn_groups(supply: &GpuSupply) -> Vec<&DeviceGroup> {
    let mut groups: Vec<&DeviceGroup> = supply.devices.iter().collect();
    let count_max = supply.gpus.whole_gpus() * DEVICES_PER_GPU_MAX;
    if groups.iter().any(|group| group.count > count_max)
        || total_size(&groups) > supply.gpus + SLACK
    {
        return Vec::new();
    }
    groups.sort_by_key(|group| Reverse(group.size));
    groups
}

fn total_size(groups: &[&DeviceGroup]) -> Share {
    groups.iter().map(|group| group.size.scale(group.count, 1)).sum()
}

/// GPUs are usually partitioned alike. This is the number of GPUs among which every kind of
/// partition divides evenly, or 1 if there is no such number.
fn evenly_partitioned_gpus(supply: &GpuSupply, groups: &[&DeviceGroup]) -> u64 {
    let (partitions, whole): (Vec<&DeviceGroup>, Vec<&DeviceGroup>) =
        groups.iter().partition(|group| group.size < supply.whole_gpu());
    let fewest = (total_size(&partitions) - SLACK).whole_gpus().max(1);
    let most = supply.gpus.whole_gpus().saturating_sub(whole.iter().map(|group| group.count).sum());
    for gpus in [most, fewest] {
        if gpus >= fewest && partitions.iter().all(|group| group.count.is_multiple_of(gpus)) {
            return gpus;
        }
    }
    1
}
