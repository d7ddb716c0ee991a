//! The GPU share that a pod's requests and annotations come to on a node.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::Supply;
use super::evidence::count;
use super::supply::Offer;
use crate::cluster::{
    Demand, GPU, GPU_FRACTION, GPU_FRACTION_DEVICES, GPU_FRACTION_MEMORY, MIG_PREFIX, NVIDIA_PREFIX, Resources,
    is_gpu_resource,
};
use crate::note::Problem;
use crate::text::Text;
use crate::units::Share;

const HAMI_MEMORY: &str = "nvidia.com/gpumem";
const HAMI_MEMORY_PERCENT: &str = "nvidia.com/gpumem-percentage";
const HAMI_CORES: &str = "nvidia.com/gpucores";

/// A pod's hold on devices of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub share: Share,
    pub profile: Option<Text>,
    /// Why the share is that much, for people to check.
    pub why: String,
}

pub fn wants_gpu(demand: &Demand) -> bool {
    !demand.annotations.is_empty()
        || demand.requests.resource_names().any(|name| is_gpu_resource(name) && demand.requests.effective(name) > 0)
}

/// What a pod holds, and anything amiss in working that out.
pub fn grants(supply: &Supply, demand: &Demand) -> (Vec<Grant>, Vec<Problem>) {
    let mut problems = Vec::new();
    if demand.reserves_for_others {
        return (Vec::new(), problems);
    }
    let resources: BTreeSet<&Text> = demand.requests.resource_names().filter(|name| is_gpu_resource(name)).collect();
    let by_hami = supply.is_hami
        || resources.iter().any(|name| [HAMI_MEMORY, HAMI_MEMORY_PERCENT, HAMI_CORES].contains(&name.as_str()));
    let mut grants: Vec<Grant> = by_hami.then(|| hami(supply, demand, &mut problems)).into_iter().collect();
    for resource in resources.into_iter().filter(|name| !by_hami || name.starts_with(MIG_PREFIX)) {
        let devices = demand.requests.effective(resource).div_ceil(1000);
        grants.extend(supply.offer(resource).map(|offer| of_devices(resource, devices, offer)));
    }
    grants.retain(|grant| grant.share > Share::ZERO);
    // What Kubernetes allocated stands over an annotation, which anyone can write.
    if grants.is_empty() {
        grants = annotated(supply, demand, &mut problems);
        grants.retain(|grant| grant.share > Share::ZERO);
    }
    (grants, problems)
}

fn of_devices(resource: &str, devices: u64, offer: Offer) -> Grant {
    let each = if devices == 1 { "which is" } else { "each" };
    let why = format!("{devices} × {}, {each} {}", resource.trim_start_matches(NVIDIA_PREFIX), offer.why);
    Grant { share: offer.unit().scale(devices, 1), profile: offer.profile, why }
}

/// The part of a card that `mib` is: all of it where the card's memory is not known.
fn of_memory(supply: &Supply, mib: u64) -> Share {
    supply.card_mib.map_or(supply.whole(), |card| supply.whole().scale(mib.min(card), card))
}

fn hami(supply: &Supply, demand: &Demand, problems: &mut Vec<Problem>) -> Grant {
    let percent = |percent: u64| supply.whole().scale(percent.min(100), 100);
    let per_device = |container: &Resources| {
        match (count(container, HAMI_MEMORY), count(container, HAMI_MEMORY_PERCENT)) {
            (0, 0) => supply.whole(),
            (0, part) => percent(part),
            (mib, _) => of_memory(supply, mib),
        }
        .max(percent(count(container, HAMI_CORES)))
    };
    // HAMi gives one device to a container that names only memory or cores.
    let devices = |container: &Resources| {
        let implied = [HAMI_MEMORY, HAMI_MEMORY_PERCENT, HAMI_CORES].iter().any(|name| count(container, name) > 0);
        if container.contains_key(GPU) { count(container, GPU) } else { implied.into() }
    };
    let asked = |name| demand.requests.effective(name).div_ceil(1000);
    if supply.card_mib.is_none() && asked(HAMI_MEMORY) > 0 {
        problems.push(Problem::UnknownCardMemory);
    }
    let memory = match (asked(HAMI_MEMORY), asked(HAMI_MEMORY_PERCENT), supply.card_mib) {
        (0, 0, _) => "all memory, since none is named".into(),
        (0, part, _) => format!("{part}% of memory"),
        (mib, _, Some(card)) => format!("{mib} of {card} MiB"),
        (mib, _, None) => format!("{mib} MiB of an unknown total"),
    };
    Grant {
        share: Share(demand.requests.peak(|container| per_device(container).scale(devices(container), 1).0)),
        profile: None,
        why: format!(
            "{} × HAMi device: the larger of {memory} and {}% of cores",
            demand.requests.peak(devices),
            asked(HAMI_CORES)
        ),
    }
}

/// Run:ai and KAI requests.
fn annotated(supply: &Supply, demand: &Demand, problems: &mut Vec<Problem>) -> Vec<Grant> {
    let mut amount = |key: &str, most: u64| {
        let amount = demand
            .annotations
            .get(key)?
            .trim()
            .parse::<Decimal>()
            .ok()
            .filter(|amount| (Decimal::ZERO..=most.into()).contains(amount));
        if amount.is_none() {
            problems.push(Problem::BadAnnotation { annotation: key.into() });
        }
        amount.filter(|amount| !amount.is_zero())
    };
    let whole_number = |amount: Decimal| u64::try_from(amount.ceil()).unwrap_or(0);
    let mig_keys = demand.annotations.keys().filter(|key| key.starts_with(MIG_PREFIX));
    let mut grants: Vec<Grant> = mig_keys
        .filter_map(|key| Some(of_devices(key, whole_number(amount(key, 1000)?), supply.offer(key)?)))
        .collect();
    let devices = amount(GPU_FRACTION_DEVICES, Share::CARDS_MAX).map_or(1, whole_number);
    let (each, why) = match (
        amount(GPU_FRACTION, 1),
        amount(GPU_FRACTION_MEMORY, u32::MAX.into()).map(whole_number),
        supply.card_mib,
    ) {
        _ if !grants.is_empty() => return grants,
        (Some(fraction), ..) => (supply.whole().times(fraction), format!("gpu-fraction {fraction}")),
        (None, Some(mib), Some(card)) => (of_memory(supply, mib), format!("gpu-memory {mib} of {card} MiB")),
        (None, Some(mib), None) => {
            problems.push(Problem::UnknownCardMemory);
            (supply.whole(), format!("gpu-memory {mib} MiB of an unknown total"))
        }
        (None, None, _) => return grants,
    };
    grants.push(Grant { share: each.scale(devices, 1), profile: None, why: format!("{devices} × {why}") });
    grants
}
