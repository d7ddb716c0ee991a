//! Run:ai and KAI, where a pod requests a part of a GPU in its annotations.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use slicebook_model::accelerator::nvidia::MIG_PREFIX;
use slicebook_model::cluster::{Labels, PodDemand, quantity_thousandths};
use slicebook_model::units::Share;

use super::grant::GpuGrant;
use super::supply::GpuSupply;
use crate::note::DataProblem;

const FRACTION: &str = "gpu-fraction";
const MEMORY_MIB: &str = "gpu-memory";
const DEVICES: &str = "gpu-fraction-num-devices";
/// Followed by a container's name, and by `.gpu-memory.request` or `.gpu-memory.limit`.
const CONTAINER_PREFIX: &str = "nvidia.com/container.";

/// Reads a pod's annotations, and reports those that are invalid.
struct AnnotationReader<'a> {
    annotations: &'a Labels,
    problems: &'a mut Vec<DataProblem>,
}

impl AnnotationReader<'_> {
    /// `None` if it is missing, zero or invalid.
    fn number(&mut self, key: &str, max: u64) -> Option<Decimal> {
        match self.annotations.get(key)?.trim().parse::<Decimal>() {
            Ok(number) if number.is_zero() => None,
            Ok(number) if number > Decimal::ZERO && number <= max.into() => Some(number),
            _ => {
                self.problems.push(DataProblem::BadAnnotation { annotation: key.into() });
                None
            }
        }
    }

    fn whole_number(&mut self, key: &str, max: u64) -> Option<u64> {
        self.number(key, max)?.ceil().try_into().ok()
    }

    /// What its containers request together. A limit stands in for a missing request.
    fn containers_mib(&mut self) -> Option<u64> {
        let mut mib_by_container = BTreeMap::new();
        // In order of key, so that a request comes after its limit and replaces it.
        for (key, value) in self.annotations {
            let Some(rest) = key.strip_prefix(CONTAINER_PREFIX) else { continue };
            let Some((container, _)) = rest.rsplit_once('.') else { continue };
            let Some(thousandths) = quantity_thousandths(value.trim()) else {
                self.problems.push(DataProblem::BadAnnotation { annotation: key.clone() });
                continue;
            };
            mib_by_container.insert(container, thousandths.div_ceil(1000 << 20));
        }
        mib_by_container.into_values().reduce(u64::saturating_add).filter(|&mib| mib > 0)
    }
}

pub(super) fn grants(
    supply: &GpuSupply,
    demand: &PodDemand,
    problems: &mut Vec<DataProblem>,
) -> Vec<GpuGrant> {
    let mut reader = AnnotationReader { annotations: &demand.annotations, problems };
    let mut mig_grants = Vec::new();
    for key in demand.annotations.keys().filter(|key| key.starts_with(MIG_PREFIX)) {
        if let Some(devices) = reader.whole_number(key, 1000)
            && let Some(offer) = supply.offer(key)
        {
            mig_grants.push(GpuGrant::of_devices(key, devices * 1000, offer));
        }
    }
    // All are read before any is chosen, so that every invalid one is reported.
    let devices = reader.whole_number(DEVICES, Share::GPUS_MAX).unwrap_or(1);
    let fraction = reader.number(FRACTION, 1);
    let pod_mib = reader.whole_number(MEMORY_MIB, u32::MAX.into());
    let containers_mib = reader.containers_mib();
    if !mig_grants.is_empty() {
        return mig_grants;
    }

    // KAI adds the containers' annotation to a pod that has one of the others, so they never add
    // up.
    let gpu = supply.whole_gpu();
    let can_use_containers = containers_mib.is_some() && supply.gpu_memory_mib.is_some();
    let (each, explanation) = match (fraction, containers_mib.or(pod_mib), supply.gpu_memory_mib) {
        (Some(fraction), _, _) if !can_use_containers => {
            (gpu.times(fraction), format!("{FRACTION} {fraction}"))
        }
        (_, Some(mib), Some(total)) => {
            (gpu.scale(mib.min(total), total), format!("{MEMORY_MIB} {mib} of {total} MiB"))
        }
        (_, Some(mib), None) => {
            problems.push(DataProblem::UnknownGpuMemory);
            (gpu, format!("{MEMORY_MIB} {mib} MiB of an unknown total"))
        }
        (_, None, _) => return Vec::new(),
    };
    let explanation = format!("{devices} × {explanation}");
    vec![GpuGrant { share: each.scale(devices, 1), profile: None, explanation }]
}
