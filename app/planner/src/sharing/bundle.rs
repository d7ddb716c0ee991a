//! Models time-slicing and MPS for the solver: bundles replicas into workloads that each fill one
//! whole GPU.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rust_decimal::Decimal;

use crate::fit::DeviceSize;
use crate::scenario::{MILLION, PlanNodeType, PlanWorkload, Scenario};

/// A replica looks for room in this many of the newest bundles.
const OPEN_BUNDLES_MAX: usize = 200;
const GPU_SIZES_MAX: usize = 12;

/// A GPU's memory and compute, and its share of its node's CPU and RAM.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GpuSize {
    gpu_mib: u64,
    compute: u64,
    cpu_milli: u64,
    ram_mib: u64,
}

impl GpuSize {
    fn of(node_type: &PlanNodeType) -> GpuSize {
        let gpus = u64::from(node_type.gpus);
        GpuSize {
            gpu_mib: node_type.geometry.mib(DeviceSize::WHOLE),
            compute: node_type.speed,
            cpu_milli: node_type.cpu_milli.map_or(u64::MAX, |total| total / gpus),
            ram_mib: node_type.ram_mib.map_or(u64::MAX, |total| total / gpus),
        }
    }

    fn fits_both(&self, bundle: &PlanWorkload, replica: &PlanWorkload) -> bool {
        bundle.gpu_mib + replica.gpu_mib <= self.gpu_mib
            && bundle.compute + replica.compute <= self.compute
            && bundle.cpu_milli + replica.cpu_milli <= self.cpu_milli
            && bundle.ram_mib + replica.ram_mib <= self.ram_mib
    }
}

/// The sizes of GPU on offer. Empty if there is only one, and so no choice.
pub fn alternative_gpu_sizes(scenario: &Scenario) -> Vec<GpuSize> {
    let sizes: IndexSet<GpuSize, RandomState> =
        scenario.plan.types.iter().map(GpuSize::of).collect();
    if sizes.len() > 1 { sizes.into_iter().take(GPU_SIZES_MAX).collect() } else { Vec::new() }
}

/// These workloads with their replicas bundled into GPU-sized ones. Those that cannot share a GPU
/// stay as they are.
pub fn bundle_replicas(
    scenario: &Scenario,
    workloads: &[PlanWorkload],
    overhead_percent: u32,
    preferred_size: Option<GpuSize>,
) -> Vec<PlanWorkload> {
    let types = &scenario.plan.types;
    let mut bundled = Vec::new();
    let mut compatible_sets: BTreeMap<_, Vec<PlanWorkload>> = BTreeMap::new();
    for workload in workloads.iter().filter(|workload| workload.demand() > 0) {
        let slowed = with_overhead(workload, overhead_percent);
        match best_type_to_share(scenario, &slowed, preferred_size) {
            Some(type_index) if workload.rate.is_none() => {
                // A bundle can go only where all its pods may, so other constraints are kept apart.
                let is_ruled_out: Vec<bool> = types
                    .iter()
                    .map(|node_type| node_type.unmet_constraints.contains(&workload.constraints))
                    .collect();
                compatible_sets.entry((type_index, is_ruled_out)).or_default().push(slowed);
            }
            _ => bundled.push(workload.clone()),
        }
    }
    for ((type_index, _), workloads) in compatible_sets {
        bundled.extend(first_fit_decreasing(&types[type_index], workloads));
    }
    bundled
}

fn with_overhead(workload: &PlanWorkload, percent: u32) -> PlanWorkload {
    let mut slowed = workload.clone();
    // The fraction that it is allocated on a shared GPU already includes the overhead.
    if !(workload.is_unmeasured && workload.is_on_shared_gpu()) {
        let compute = workload.compute * 100 / u64::from(100 - percent.min(99));
        slowed.compute = compute.min(MILLION).max(workload.compute);
    }
    slowed
}

/// A type with GPUs of the preferred size, or else the one on which the replica's fraction costs
/// least. Limited types come last: the solver may still put a bundle on one.
fn best_type_to_share(
    scenario: &Scenario,
    workload: &PlanWorkload,
    preferred_size: Option<GpuSize>,
) -> Option<usize> {
    let usable = scenario.plan.types.iter().enumerate().filter(|(_, node_type)| {
        node_type.admits(workload, scenario.allowed_moves)
            && node_type.fits(workload, DeviceSize::SHARED)
    });
    let (type_index, _) = usable.min_by_key(|(_, node_type)| {
        let is_other_size = Some(GpuSize::of(node_type)) != preferred_size;
        let fraction = Decimal::from(node_type.fraction_needed(workload));
        let price =
            node_type.hourly.map(|hourly| hourly * fraction / Decimal::from(node_type.gpus));
        (is_other_size, node_type.max_nodes.is_some(), price.is_none(), price)
    })?;
    Some(type_index)
}

fn first_fit_decreasing(
    node_type: &PlanNodeType,
    mut workloads: Vec<PlanWorkload>,
) -> Vec<PlanWorkload> {
    workloads.sort_by_key(|workload| Reverse(node_type.fraction_needed(workload)));
    let gpu_size = GpuSize::of(node_type);
    let mut bundles: Vec<PlanWorkload> = Vec::new();
    for workload in &workloads {
        for _ in 0..workload.replicas {
            let first_open = bundles.len().saturating_sub(OPEN_BUNDLES_MAX);
            match bundles[first_open..]
                .iter_mut()
                .find(|bundle| gpu_size.fits_both(bundle, workload))
            {
                Some(bundle) => add_to_bundle(bundle, workload),
                None => bundles.push(PlanWorkload { replicas: 1, ..workload.clone() }),
            }
        }
    }
    bundles
}

fn add_to_bundle(bundle: &mut PlanWorkload, replica: &PlanWorkload) {
    bundle.gpu_mib += replica.gpu_mib;
    bundle.compute += replica.compute;
    bundle.cpu_milli += replica.cpu_milli;
    bundle.ram_mib += replica.ram_mib;
    bundle.model = bundle.model.or(replica.model);
    bundle.capacity_type = bundle.capacity_type.or(replica.capacity_type);
    bundle.cluster = bundle.cluster.take().or(replica.cluster.clone());
}
