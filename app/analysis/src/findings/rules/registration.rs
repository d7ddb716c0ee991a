//! Reads what a node's device plugin registered, beside what its labels say it should have.

use std::collections::BTreeSet;

use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::share::{NodeEvidence, labelled_profile, whole_units};
use slicebook_model::accelerator::ResourceUnit;
use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX, SHARED_SUFFIX, short_name};
use slicebook_model::cluster::{PhysicalGpu, Resources};

/// One resource, counted in replicas, under its plain and its `.shared` name together.
pub struct RegisteredResource {
    pub resource: String,
    pub capacity: u64,
    pub allocatable: u64,
    /// The number of devices that the labels state.
    pub labelled_devices: Option<u64>,
    /// The replicas of each device that the labels state.
    replicas: u64,
}

impl RegisteredResource {
    pub fn short_name(&self) -> &str {
        short_name(&self.resource)
    }

    /// The capacity that the labels imply.
    pub fn expected_capacity(&self) -> Option<u64> {
        Some(self.labelled_devices?.saturating_mul(self.replicas))
    }
}

/// The device plugin's MIG strategy, as the node's labels state it.
#[derive(Clone, Copy, PartialEq)]
pub enum MigStrategy {
    /// MIG devices are not advertised.
    Disabled,
    /// They are advertised as `nvidia.com/gpu`. An unknown value counts as this too.
    Single,
    /// Each profile is a resource of its own.
    Mixed,
}

impl MigStrategy {
    pub fn of(evidence: &NodeEvidence) -> Option<MigStrategy> {
        Some(match evidence.nvidia_label("mig.strategy")? {
            "none" => MigStrategy::Disabled,
            "mixed" => MigStrategy::Mixed,
            _ => MigStrategy::Single,
        })
    }
}

/// In order of name.
pub fn registered_resources(period: &NodePeriod) -> Vec<RegisteredResource> {
    let evidence = NodeEvidence::of_labels(&period.node);
    let resources = resource_names(period).into_iter();
    resources.map(|resource| registered_resource(period, &evidence, resource)).collect()
}

/// The device resources that a node advertises or that its labels count.
fn resource_names(period: &NodePeriod) -> BTreeSet<&str> {
    let unit_of = |name: &str| period.supply.selection.rule(name).map(|rule| rule.unit);
    let mut names = BTreeSet::new();
    for key in period.node.meta.labels.keys() {
        if let Some(name) = key.strip_suffix(".count")
            && unit_of(name) == Some(ResourceUnit::Plugin)
        {
            names.insert(name);
        }
    }
    for resource in period.node.capacity.keys() {
        let name = resource.trim_end_matches(SHARED_SUFFIX);
        if let Some(ResourceUnit::Plugin | ResourceUnit::Device | ResourceUnit::Slot) =
            unit_of(name)
        {
            names.insert(name);
        }
    }
    // A label that spells a resource differently is not a second resource.
    let mut other_spellings = Vec::new();
    for &name in &names {
        let label = label_prefix(period, name);
        if label != name {
            other_spellings.push(label);
        }
    }
    for label in other_spellings {
        names.remove(label.as_str());
    }
    names
}

/// How the labels about a resource begin.
fn label_prefix(period: &NodePeriod, resource: &str) -> String {
    match resource.strip_prefix(MIG_PREFIX) {
        Some(profile) => format!("{MIG_PREFIX}{}", labelled_profile(&period.node, profile)),
        None => resource.to_owned(),
    }
}

fn registered_resource(
    period: &NodePeriod,
    evidence: &NodeEvidence,
    resource: &str,
) -> RegisteredResource {
    let label = label_prefix(period, resource);
    let replicas = evidence.label_number(&format!("{label}.replicas")).unwrap_or(1);
    let stated_count = evidence.label_number(&format!("{label}.count"));
    let is_mig = resource.starts_with(MIG_PREFIX);
    let labelled_devices = if is_mig && MigStrategy::of(evidence) == Some(MigStrategy::Mixed) {
        Some(stated_count.unwrap_or(0))
    } else if is_mig || (resource == GPU && gpu_count_label_applies(period, evidence)) {
        stated_count
    } else {
        None
    };

    let shared_name = format!("{resource}{SHARED_SUFFIX}");
    let is_renamed = whole_units(&period.node.capacity, &shared_name) > 0;
    let count_replicas = |amounts: &Resources| {
        let plain = whole_units(amounts, resource);
        if is_renamed {
            whole_units(amounts, &shared_name).saturating_add(plain.saturating_mul(replicas))
        } else {
            plain
        }
    };
    RegisteredResource {
        resource: resource.into(),
        capacity: count_replicas(&period.node.capacity),
        allocatable: count_replicas(&period.node.allocatable),
        labelled_devices,
        replicas,
    }
}

/// False where the label `gpu.count` counts physical GPUs, and the resource `gpu` something else.
fn gpu_count_label_applies(period: &NodePeriod, evidence: &NodeEvidence) -> bool {
    let has_mig_devices = evidence.nvidia_label("gpu.replicas") == Some("0")
        || period.supply.devices.iter().any(|group| group.profile.is_some());
    let is_partitioned = has_mig_devices && MigStrategy::of(evidence) == Some(MigStrategy::Mixed);
    !is_partitioned
        && period.supply.scheme.is_none()
        && evidence.gke_clients() <= 1
        && evidence.partition().is_none()
        && !evidence.has_other_resources()
}

/// On such a node the labels count the GPUs of only one model.
pub fn has_several_models<'a>(gpus: impl IntoIterator<Item = &'a PhysicalGpu>) -> bool {
    let products: BTreeSet<_> = gpus.into_iter().filter_map(|gpu| gpu.product.as_ref()).collect();
    products.len() > 1
}

/// A MIG profile without a suffix such as `+me`, which device plugins before 0.20 leave out.
pub fn base_profile(profile: &str) -> &str {
    match profile.find("gb") {
        Some(index) => &profile[..index + "gb".len()],
        None => profile,
    }
}
