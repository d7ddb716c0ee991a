//! HAMi and Volcano, where a container requests slots on some GPUs, with memory and cores on each.

use slicebook_model::accelerator::{ResourceRule, ResourceUnit};
use slicebook_model::cluster::{PodDemand, Resources};
use slicebook_model::gpu::{self, MigProfile};
use slicebook_model::units::Share;

use super::evidence::whole_units;
use super::grant::{GpuGrant, RequestedResources};
use super::registry::{self, AllocatedSlot, RegisteredGpu};
use super::supply::GpuSupply;
use crate::note::DataProblem;

/// The accelerator table's name for the scheme that prefers a percentage to an amount of memory,
/// and gives no GPU for cores alone. HAMi does the opposite.
const VOLCANO: &str = "Volcano";

pub(super) fn is_slot_resource(rule: &ResourceRule) -> bool {
    use ResourceUnit::{Cores, Memory, MemoryPercent, Slot};
    matches!(rule.unit, Slot | Memory | MemoryPercent | Cores)
}

/// What a scheduler may hand out of one GPU.
struct GpuCapacity<'a> {
    supply: &'a GpuSupply,
    memory: Option<u64>,
    cores: u64,
    is_in_mig_mode: bool,
}

impl<'a> GpuCapacity<'a> {
    fn new(supply: &'a GpuSupply, registered: Option<&RegisteredGpu>) -> Self {
        let memory = first_positive(&[
            registered.map(|gpu| gpu.memory),
            advertised_per_gpu(supply, ResourceUnit::Memory),
            supply.gpu_memory_mib,
        ]);
        let cores = first_positive(&[
            registered.map(|gpu| gpu.cores),
            advertised_per_gpu(supply, ResourceUnit::Cores),
        ]);
        let is_in_mig_mode = registered.is_some_and(RegisteredGpu::is_in_mig_mode);
        GpuCapacity { supply, memory, cores: cores.unwrap_or(100), is_in_mig_mode }
    }

    /// The share that an amount of memory is. The whole GPU where its memory is not known.
    fn memory_share(&self, amount: u64) -> Share {
        let whole = self.supply.whole_gpu();
        self.memory.map_or(whole, |memory| whole.scale(amount.min(memory), memory))
    }

    /// In MIG mode, the smallest profile that has this share of the memory. Of two such, the one
    /// that wastes less compute.
    fn mig_profile(&self, memory: Share) -> Option<&'static MigProfile> {
        if !self.is_in_mig_mode {
            return None;
        }
        let model = self.supply.model?;
        // Profiles' names round memory, and so do the schedulers' tables.
        let needed_mib = memory.to_f64() * f64::from(model.memory_mib()) * 0.98;
        let large_enough = model.profiles.iter().filter(|profile| {
            gpu::profile_parts(profile.name).is_some_and(|(_, gb, suffix)| {
                suffix.is_empty() && gb as f64 * 1024.0 >= needed_mib
            })
        });
        large_enough.min_by_key(|profile| {
            let usable_compute = profile.compute_slices * profile.max_per_gpu;
            (profile.memory_slices, std::cmp::Reverse(usable_compute))
        })
    }

    /// The share of one slot that has this share of the memory, and so many cores.
    fn slot_share(&self, memory: Share, cores: u64) -> Share {
        let whole = self.supply.whole_gpu();
        let (Some(model), Some(profile)) = (self.supply.model, self.mig_profile(memory)) else {
            return memory.max(whole.scale(cores.min(self.cores), self.cores));
        };
        let by_compute = whole.scale(profile.compute_slices.into(), model.compute_slices.into());
        let by_memory = whole.scale(profile.memory_slices.into(), model.memory_slices.into());
        by_compute.max(by_memory)
    }
}

fn first_positive(amounts: &[Option<u64>]) -> Option<u64> {
    amounts.iter().flatten().copied().find(|&amount| amount > 0)
}

/// How much of a unit the node advertises for each GPU.
fn advertised_per_gpu(supply: &GpuSupply, unit: ResourceUnit) -> Option<u64> {
    let mut resources = supply.divisible_resources.iter();
    let (_, resource) = resources
        .find(|(name, _)| supply.selection.rule(name).is_some_and(|rule| rule.unit == unit))?;
    Some(resource.units_per_gpu(supply.whole_gpu()))
}

/// What one container requests. Zero stands for what it does not name.
#[derive(Default)]
struct SlotRequest {
    slots: u64,
    memory: u64,
    memory_percent: u64,
    cores: u64,
}

impl SlotRequest {
    fn of(container: &Resources, requested: &RequestedResources, scheme: &str) -> SlotRequest {
        let mut request = SlotRequest::default();
        let mut names_slots = false;
        for (name, rule) in requested.iter().filter(|(name, _)| container.contains_key(**name)) {
            let amount = whole_units(container, name);
            match rule.unit {
                ResourceUnit::Memory => request.memory = amount,
                ResourceUnit::MemoryPercent => request.memory_percent = amount.min(100),
                ResourceUnit::Cores => request.cores = amount,
                ResourceUnit::Plugin
                | ResourceUnit::Device
                | ResourceUnit::Slot
                | ResourceUnit::Amount => {
                    request.slots = request.slots.saturating_add(amount);
                    names_slots = true;
                }
            }
        }
        let is_volcano = scheme == VOLCANO;
        let names_percent_or_cores = request.memory_percent > 0 || request.cores > 0;
        if !names_slots && (request.memory > 0 || (names_percent_or_cores && !is_volcano)) {
            request.slots = 1;
        }
        if is_volcano && request.memory_percent > 0 {
            request.memory = 0;
        }
        request
    }

    /// The share of each GPU's memory. `None` if it names none.
    fn memory_share(&self, gpu: &GpuCapacity) -> Option<Share> {
        match (self.memory, self.memory_percent) {
            (0, 0) => None,
            (0, percent) => Some(gpu.supply.whole_gpu().scale(percent, 100)),
            (amount, _) => Some(gpu.memory_share(amount)),
        }
    }

    /// The share of all its slots. `default_memory` is for a request that names no memory.
    fn share(&self, gpu: &GpuCapacity, default_memory: Share) -> Share {
        let memory = self.memory_share(gpu).unwrap_or(default_memory);
        gpu.slot_share(memory, self.cores).scale(self.slots, 1)
    }

    fn describe(&self, gpu: &GpuCapacity) -> String {
        let memory = match (self.memory, self.memory_percent, gpu.memory) {
            (0, 0, _) => "all memory, since none is named".into(),
            (0, percent, _) => format!("{percent}% of memory"),
            (amount, _, Some(total)) => format!("{amount} of {total} MiB"),
            (amount, _, None) => format!("{amount} MiB of an unknown total"),
        };
        let cores = match gpu.cores {
            100 => format!("{}% of cores", self.cores),
            total => format!("{} of {total} cores", self.cores),
        };
        format!("the larger of {memory} and {cores}")
    }
}

/// The share that the scheduler noted on the pod, or zero. The note also shows which GPU the pod is
/// on, and any default or factor that was applied.
fn annotated_share(supply: &GpuSupply, demand: &PodDemand) -> Share {
    let containers: Vec<Share> = registry::allocated_slots(&demand.annotations)
        .iter()
        .map(|slots| slots.iter().filter_map(|slot| allocated_slot_share(supply, slot)).sum())
        .collect();
    // Since 2.9, HAMi lists init containers first.
    let init_count = containers.len().saturating_sub(demand.requests.containers.len());
    let (init, running) = containers.split_at(init_count);
    let running_total: Share = running.iter().copied().sum();
    init.iter().copied().fold(running_total, Share::max)
}

/// `None` for a slot on a GPU that the node does not list.
fn allocated_slot_share(supply: &GpuSupply, slot: &AllocatedSlot) -> Option<Share> {
    let registered = supply.registry.as_ref()?.gpu(slot.gpu_id)?;
    let gpu = GpuCapacity::new(supply, Some(registered));
    Some(gpu.slot_share(gpu.memory_share(slot.memory), slot.cores))
}

pub(super) fn grant(
    supply: &GpuSupply,
    demand: &PodDemand,
    requested: &RequestedResources,
    problems: &mut Vec<DataProblem>,
) -> GpuGrant {
    let named_scheme =
        requested.values().find(|rule| is_slot_resource(rule)).map(|rule| rule.scheme);
    let scheme = named_scheme.or(supply.scheme).unwrap_or_default();
    let request_of = |container: &Resources| SlotRequest::of(container, requested, scheme);
    let requested_share = |gpu: &GpuCapacity, default_memory: Share| {
        Share(demand.requests.peak(|container| request_of(container).share(gpu, default_memory).0))
    };

    // Of several models, assume the one that the node is priced as.
    let registered = supply.registry.iter().flat_map(|registry| &registry.gpus);
    let priced_mib = supply.gpu_memory_mib.unwrap_or(0);
    let gpu = GpuCapacity::new(
        supply,
        registered.clone().min_by_key(|gpu| gpu.memory.abs_diff(priced_mib)),
    );
    let slots = demand.requests.peak(|container| request_of(container).slots);
    let mut requests = demand.requests.all_containers().map(request_of);
    let first_request = requests.find(|request| request.slots > 0).unwrap_or_default();
    if first_request.memory > 0 && gpu.memory.is_none() {
        problems.push(DataProblem::UnknownGpuMemory);
    }

    let by_request = requested_share(&gpu, supply.whole_gpu());
    let annotated = annotated_share(supply, demand);
    let share = if annotated == Share::ZERO || slots == 0 {
        by_request
    } else {
        // Anyone who may edit the pod can edit the annotation, so it cannot lower the share below
        // what the requests come to on the largest GPU.
        let largest = GpuCapacity::new(supply, registered.max_by_key(|gpu| gpu.memory));
        annotated.max(requested_share(&largest, Share::ZERO))
    };

    let memory = first_request.memory_share(&gpu).unwrap_or(supply.whole_gpu());
    let are_slots_alike = share == gpu.slot_share(memory, 0).scale(slots, 1);
    let profile = if are_slots_alike { gpu.mig_profile(memory) } else { None };
    let each = match profile {
        Some(profile) => format!("a MIG instance {}", profile.name),
        None if share != by_request => "as its scheduler allocated it".into(),
        None => first_request.describe(&gpu),
    };
    GpuGrant {
        share,
        profile: profile.map(|profile| profile.name.into()),
        explanation: format!("{slots} × {scheme} device: {each}"),
    }
}
