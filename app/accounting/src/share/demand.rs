//! The GPU share that a pod's requests and annotations come to on a node.

use std::collections::BTreeMap;

use super::resources::DivisibleResource;
use super::supply::DeviceOffer;
use super::{GpuSupply, fraction, slots};
use crate::note::DataProblem;
use slicebook_model::accelerator::{ResourceRule, ResourceUnit, nvidia};
use slicebook_model::cluster::{PodDemand, Resources};
use slicebook_model::text::Text;
use slicebook_model::units::{Share, steps_to_decimal};

/// A pod's hold on devices of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuGrant {
    pub share: Share,
    pub profile: Option<Text>,
    /// Why the share is that much, for people to check.
    pub explanation: String,
}

/// The resources that a pod names and that count on its node.
pub(super) type Asked<'a> = BTreeMap<&'a Text, ResourceRule>;

/// What a pod holds, and anything amiss in working that out.
pub fn grants(supply: &GpuSupply, demand: &PodDemand) -> (Vec<GpuGrant>, Vec<DataProblem>) {
    let mut problems = Vec::new();
    if demand.reserves_for_others {
        return (Vec::new(), problems);
    }
    let counted = demand
        .requests
        .resource_names()
        .filter_map(|name| Some((name, supply.selection.rule(name)?)));
    let (mig, others): (Asked, Asked) =
        counted.partition(|(name, _)| name.starts_with(nvidia::MIG_PREFIX));
    let of_each = |(name, _): (&Text, _)| {
        Some(of_devices(name, demand.requests.effective(name), supply.offer(name)?))
    };

    let has_amounts = others.values().any(|rule| rule.unit == ResourceUnit::Amount);
    let has_slots = supply.registry.is_some() || others.values().any(slots::is_of_slots);
    let mut grants: Vec<GpuGrant> = if has_amounts {
        vec![of_amounts(supply, demand, &others, &mut problems)]
    } else if has_slots {
        vec![slots::grant(supply, demand, &others, &mut problems)]
    } else {
        others.into_iter().filter_map(of_each).collect()
    };
    grants.extend(mig.into_iter().filter_map(of_each));
    grants.retain(|grant| grant.share > Share::ZERO);
    // What Kubernetes allocated stands over an annotation, which anyone can write.
    if grants.is_empty() && supply.selection.is_nvidia() {
        grants = fraction::grants(supply, demand, &mut problems);
        grants.retain(|grant| grant.share > Share::ZERO);
    }
    (grants, problems)
}

/// Some clouds let a pod ask for a part of a device.
pub(super) fn of_devices(resource: &str, thousandths: u64, offer: DeviceOffer) -> GpuGrant {
    let each = if thousandths == 1000 { "which is" } else { "each" };
    let devices = steps_to_decimal(thousandths, 1000);
    let why = format!("{devices} × {}, {each} {}", nvidia::short_name(resource), offer.explanation);
    GpuGrant {
        share: offer.unit_share().scale(thousandths, 1000),
        profile: offer.profile,
        explanation: why,
    }
}

/// What a resource is here, even if the node no longer offers it. `None` if that depends on the card.
fn amount(supply: &GpuSupply, resource: &str, rule: ResourceRule) -> Option<DivisibleResource> {
    if rule.unit != ResourceUnit::Amount {
        return Some(DivisibleResource {
            capacity: 1000,
            gpus: supply.offer(resource)?.unit_share(),
        });
    }
    let nominal = || {
        Some(DivisibleResource { capacity: rule.units_per_gpu? * 1000, gpus: supply.whole_gpu() })
    };
    supply.divisible_resources.get(resource).copied().or_else(nominal)
}

/// A container's amounts are of the same cards, so it holds the largest part that any of them is.
fn of_amounts(
    supply: &GpuSupply,
    demand: &PodDemand,
    asked: &Asked,
    problems: &mut Vec<DataProblem>,
) -> GpuGrant {
    let amounts: Vec<(&Text, DivisibleResource)> = asked
        .iter()
        .filter_map(|(&name, &rule)| Some((name, amount(supply, name, rule)?)))
        .collect();
    if amounts.is_empty() {
        problems.push(DataProblem::UnknownCardMemory);
        return GpuGrant {
            share: supply.whole_gpu(),
            profile: None,
            explanation: "A part of an unknown total".into(),
        };
    }
    let of_container = |container: &Resources| {
        let parts =
            amounts.iter().filter_map(|&(name, amount)| Some(amount.share(*container.get(name)?)));
        parts.max().unwrap_or_default().0
    };
    let words = |&(name, amount): &(&Text, DivisibleResource)| {
        let asked = steps_to_decimal(demand.requests.effective(name), 1000);
        format!("{asked} × {name}, where a card has {}", amount.units_per_gpu(supply.whole_gpu()))
    };
    let parts: Vec<String> = amounts.iter().map(words).collect();
    let why = match &parts[..] {
        [only] => only.clone(),
        _ => format!("The larger of {}", parts.join(", and ")),
    };
    GpuGrant { share: Share(demand.requests.peak(of_container)), profile: None, explanation: why }
}
