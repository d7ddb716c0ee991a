//! Run:ai and KAI, where a pod asks for a part of a card in its annotations.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::demand::of_devices;
use super::{GpuGrant, GpuSupply};
use crate::note::DataProblem;
use slicebook_model::accelerator::nvidia::MIG_PREFIX;
use slicebook_model::cluster::{Labels, PodDemand, quantity_thousandths};
use slicebook_model::units::Share;

const FRACTION: &str = "gpu-fraction";
const MEMORY_MIB: &str = "gpu-memory";
const DEVICES: &str = "gpu-fraction-num-devices";
/// Followed by a container's name, and by `.gpu-memory.request` or `.gpu-memory.limit`.
const CONTAINER_PREFIX: &str = "nvidia.com/container.";

/// A pod's annotations, and what is amiss with those that were read.
struct Annotations<'a> {
    all: &'a Labels,
    problems: &'a mut Vec<DataProblem>,
}

impl Annotations<'_> {
    /// `None` if it is missing, zero or invalid.
    fn number(&mut self, key: &str, most: u64) -> Option<Decimal> {
        let parsed = self.all.get(key)?.trim().parse::<Decimal>().ok();
        let valid = parsed.filter(|number| (Decimal::ZERO..=most.into()).contains(number));
        self.problems
            .extend(valid.is_none().then(|| DataProblem::BadAnnotation { annotation: key.into() }));
        valid.filter(|number| !number.is_zero())
    }

    fn whole_number(&mut self, key: &str, most: u64) -> Option<u64> {
        self.number(key, most)?.ceil().try_into().ok()
    }

    /// What its containers ask for together. A limit stands in for a missing request.
    fn container_mib(&mut self) -> Option<u64> {
        let mut containers = BTreeMap::new();
        // In order of key, so that a request comes after its limit and replaces it.
        for (key, value) in self.all {
            let Some((container, _)) =
                key.strip_prefix(CONTAINER_PREFIX).and_then(|rest| rest.rsplit_once('.'))
            else {
                continue;
            };
            match quantity_thousandths(value.trim()) {
                Some(amount) => _ = containers.insert(container, amount.div_ceil(1000 << 20)),
                None => self.problems.push(DataProblem::BadAnnotation { annotation: key.clone() }),
            }
        }
        containers.into_values().reduce(u64::saturating_add).filter(|&mib| mib > 0)
    }
}

pub fn grants(
    supply: &GpuSupply,
    demand: &PodDemand,
    problems: &mut Vec<DataProblem>,
) -> Vec<GpuGrant> {
    let mut annotations = Annotations { all: &demand.annotations, problems };
    let mut of_mig = Vec::new();
    for key in demand.annotations.keys().filter(|key| key.starts_with(MIG_PREFIX)) {
        let asked = annotations.whole_number(key, 1000).zip(supply.offer(key));
        of_mig.extend(asked.map(|(devices, offer)| of_devices(key, devices * 1000, offer)));
    }
    let devices = annotations.whole_number(DEVICES, Share::GPUS_MAX).unwrap_or(1);
    let fraction = annotations.number(FRACTION, 1);
    let pod_mib = annotations.whole_number(MEMORY_MIB, u32::MAX.into());
    // KAI adds the containers' annotation to a pod that has one of the others, so they are never added up.
    let container_mib = annotations.container_mib();
    if !of_mig.is_empty() {
        return of_mig;
    }
    let (each, why) = match (container_mib.filter(|_| supply.gpu_memory_mib.is_some()), fraction) {
        (None, Some(fraction)) => {
            (supply.whole_gpu().times(fraction), format!("{FRACTION} {fraction}"))
        }
        _ => match (container_mib.or(pod_mib), supply.gpu_memory_mib) {
            (Some(mib), Some(card)) => (
                supply.whole_gpu().scale(mib.min(card), card),
                format!("{MEMORY_MIB} {mib} of {card} MiB"),
            ),
            (Some(mib), None) => {
                problems.push(DataProblem::UnknownCardMemory);
                (supply.whole_gpu(), format!("{MEMORY_MIB} {mib} MiB of an unknown total"))
            }
            (None, _) => return Vec::new(),
        },
    };
    vec![GpuGrant {
        share: each.scale(devices, 1),
        profile: None,
        explanation: format!("{devices} × {why}"),
    }]
}
