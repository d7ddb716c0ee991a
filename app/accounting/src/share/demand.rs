//! Turns a pod's requests and annotations into shares of its node's GPUs.

use slicebook_model::accelerator::{ResourceRule, ResourceUnit, nvidia};
use slicebook_model::cluster::PodDemand;
use slicebook_model::text::Text;
use slicebook_model::units::{Share, steps_to_decimal};

use super::grant::{GpuGrant, RequestedResources};
use super::supply::{DivisibleResource, GpuSupply};
use super::{fraction, slots};
use crate::note::DataProblem;

/// What a pod is allocated on a node, and any problems in working that out.
pub fn grants(supply: &GpuSupply, demand: &PodDemand) -> (Vec<GpuGrant>, Vec<DataProblem>) {
    let mut problems = Vec::new();
    if demand.reserves_for_others {
        return (Vec::new(), problems);
    }
    let (mig, others): (RequestedResources, RequestedResources) = demand
        .requests
        .resource_names()
        .filter_map(|name| Some((name, supply.selection.rule(name)?)))
        .partition(|(name, _)| name.starts_with(nvidia::MIG_PREFIX));

    let mut grants = if others.values().any(|rule| rule.unit == ResourceUnit::Amount) {
        vec![amounts_grant(supply, demand, &others, &mut problems)]
    } else if supply.registry.is_some() || others.values().any(slots::is_slot_resource) {
        vec![slots::grant(supply, demand, &others, &mut problems)]
    } else {
        others.keys().filter_map(|name| devices_grant(supply, demand, name)).collect()
    };
    grants.extend(mig.keys().filter_map(|name| devices_grant(supply, demand, name)));
    grants.retain(|grant| grant.share > Share::ZERO);

    // What Kubernetes allocated takes precedence over an annotation, which anyone can write.
    if grants.is_empty() && supply.selection.is_nvidia() {
        grants = fraction::grants(supply, demand, &mut problems);
        grants.retain(|grant| grant.share > Share::ZERO);
    }
    (grants, problems)
}

fn devices_grant(supply: &GpuSupply, demand: &PodDemand, resource: &str) -> Option<GpuGrant> {
    let offer = supply.offer(resource)?;
    Some(GpuGrant::of_devices(resource, demand.requests.effective(resource), offer))
}

/// What an amount of a resource is here, even if the node no longer offers it.
/// `None` if that depends on the GPU.
fn as_divisible(supply: &GpuSupply, name: &str, rule: ResourceRule) -> Option<DivisibleResource> {
    if rule.unit != ResourceUnit::Amount {
        return Some(DivisibleResource { capacity: 1000, gpus: supply.offer(name)?.unit_share() });
    }
    if let Some(&advertised) = supply.divisible_resources.get(name) {
        return Some(advertised);
    }
    Some(DivisibleResource { capacity: rule.units_per_gpu? * 1000, gpus: supply.whole_gpu() })
}

/// A container's amounts, such as memory and cores, are of the same GPUs. It is therefore allocated
/// the largest share that any of them comes to.
fn amounts_grant(
    supply: &GpuSupply,
    demand: &PodDemand,
    requested: &RequestedResources,
    problems: &mut Vec<DataProblem>,
) -> GpuGrant {
    let resources: Vec<(&Text, DivisibleResource)> = requested
        .iter()
        .filter_map(|(&name, &rule)| Some((name, as_divisible(supply, name, rule)?)))
        .collect();
    if resources.is_empty() {
        problems.push(DataProblem::UnknownGpuMemory);
        let explanation = "A part of an unknown total".into();
        return GpuGrant { share: supply.whole_gpu(), profile: None, explanation };
    }
    let peak = demand.requests.peak(|container| {
        let shares = resources
            .iter()
            .filter_map(|&(name, resource)| Some(resource.share(*container.get(name)?)));
        shares.max().unwrap_or_default().0
    });

    let mut parts = Vec::new();
    for (name, resource) in resources {
        let amount = steps_to_decimal(demand.requests.effective(name), 1000);
        let per_gpu = resource.units_per_gpu(supply.whole_gpu());
        parts.push(format!("{amount} × {name}, where a GPU has {per_gpu}"));
    }
    let explanation = match &parts[..] {
        [only] => only.clone(),
        _ => format!("The larger of {}", parts.join(", and ")),
    };
    GpuGrant { share: Share(peak), profile: None, explanation }
}
