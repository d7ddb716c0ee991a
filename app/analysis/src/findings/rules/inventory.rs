//! The rule `inventory_mismatch`: the driver shows other devices than the node is labelled with.

use std::collections::BTreeMap;

use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::share::NodeEvidence;
use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX};
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::gpu::is_same_profile;
use slicebook_model::text::counted;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::SourceCoverage;

use super::registration::{
    MigStrategy, RegisteredResource, base_profile, has_several_models, registered_resources,
};
use crate::findings::node_context::{NodeContext, is_settled};
use crate::tracker::{Detection, Rule};

pub fn inventory_mismatch(node: &NodeContext) -> Option<Detection> {
    let covered = node.covered_spans(&[SourceCoverage::Gpus]).pop()?;
    let gpu_spans = node.trace.gpus.iter().map(|gpu| gpu.span);
    let period_spans = node.periods_since(covered.start).map(|period| period.span);
    let changes = gpu_spans.chain(period_spans).flat_map(|span| [span.start, span.end]);
    let pieces = covered.cut(changes);

    let (latest, earlier) = pieces.split_last()?;
    let summary = mismatch_at(node, latest.start)?;
    let mut start = latest.start;
    for piece in earlier.iter().rev() {
        if mismatch_at(node, piece.start).is_none() {
            break;
        }
        start = piece.start;
    }
    let span = Span::new(start, covered.end);
    Some(node.detection(Rule::InventoryMismatch, span, node.gpu_count(), summary))
}

/// Describes how the driver and the node object disagreed at a time, if they did.
fn mismatch_at(node: &NodeContext, time: Timestamp) -> Option<String> {
    let period = node.periods.iter().rfind(|period| period.span.contains(time))?;
    if !is_settled(period) {
        return None;
    }
    let present = node.trace.gpus.iter().filter(|gpu| gpu.span.contains(time));
    let gpus: Vec<&PhysicalGpu> = present.map(|gpu| &gpu.value).collect();
    if let Some(summary) = physical_gpu_mismatch(period, &gpus) {
        return Some(summary);
    }
    if has_several_models(gpus.iter().copied()) {
        return None;
    }

    let evidence = NodeEvidence::of_labels(&period.node);
    let resources = registered_resources(period);
    if MigStrategy::of(&evidence) == Some(MigStrategy::Mixed)
        && let Some(summary) = mig_profile_mismatch(&gpus, &resources)
    {
        return Some(summary);
    }
    gpu_resource_mismatch(&gpus, &resources, &evidence)
}

fn physical_gpu_mismatch(period: &NodePeriod, gpus: &[&PhysicalGpu]) -> Option<String> {
    let unreadable = gpus.iter().filter(|gpu| gpu.is_unreadable()).count();
    let charged = period.supply.whole_gpu_count();
    if unreadable > 0 {
        Some(format!("The driver cannot read {unreadable} of its {}.", counted(gpus.len(), "GPU")))
    } else if gpus.len() as u64 != charged {
        Some(format!(
            "The driver shows {}, but the node is charged for {charged}, by {}.",
            counted(gpus.len(), "GPU"),
            period.gpu_count_source
        ))
    } else {
        None
    }
}

/// The MIG devices that the driver shows, by profile.
fn mig_device_counts<'a>(gpus: &[&'a PhysicalGpu]) -> BTreeMap<&'a str, u64> {
    let mut counts = BTreeMap::new();
    for instance in gpus.iter().flat_map(|gpu| &gpu.instances) {
        if let Some(profile) = &instance.profile {
            // Each of its compute instances is a device to the plugin.
            *counts.entry(base_profile(profile)).or_default() += instance.uuids.len().max(1) as u64;
        }
    }
    counts
}

/// Under the mixed strategy, the first profile whose labelled count differs from the driver's.
fn mig_profile_mismatch(gpus: &[&PhysicalGpu], resources: &[RegisteredResource]) -> Option<String> {
    let shown_counts = mig_device_counts(gpus);
    let mut labelled_counts: BTreeMap<&str, u64> =
        shown_counts.keys().map(|&profile| (profile, 0)).collect();
    for resource in resources {
        let Some(profile) = resource.resource.strip_prefix(MIG_PREFIX) else { continue };
        let profile = base_profile(profile);
        // The driver and the plugin may round a profile's memory differently.
        let known = labelled_counts.keys().copied().find(|known| is_same_profile(known, profile));
        *labelled_counts.entry(known.unwrap_or(profile)).or_default() +=
            resource.labelled_devices.unwrap_or(0);
    }
    for (profile, labelled) in labelled_counts {
        let shown = shown_counts.get(profile).copied().unwrap_or(0);
        if shown != labelled {
            return Some(format!(
                "The driver shows {shown} × {profile}, where the labels say {labelled}."
            ));
        }
    }
    None
}

/// How many of the driver's devices the plugin should advertise as `nvidia.com/gpu`.
fn gpu_resource_devices(gpus: &[&PhysicalGpu], evidence: &NodeEvidence) -> u64 {
    let unpartitioned = gpus.iter().filter(|gpu| !gpu.has_mig_on).count() as u64;
    match MigStrategy::of(evidence) {
        Some(MigStrategy::Mixed) => unpartitioned,
        Some(MigStrategy::Disabled) | None if evidence.has_feature_discovery() => gpus.len() as u64,
        Some(MigStrategy::Disabled | MigStrategy::Single) | None => {
            mig_device_counts(gpus).values().sum::<u64>() + unpartitioned
        }
    }
}

fn gpu_resource_mismatch(
    gpus: &[&PhysicalGpu],
    resources: &[RegisteredResource],
    evidence: &NodeEvidence,
) -> Option<String> {
    if evidence.has_other_resources() {
        return None;
    }
    let registered = resources.iter().find(|resource| resource.resource == GPU)?;
    let devices = gpu_resource_devices(gpus, evidence);
    let shown = counted(devices as usize, "device");
    if let Some(labelled) = registered.labelled_devices {
        return (labelled != devices)
            .then(|| format!("The driver shows {shown}, where the labels say {labelled}."));
    }
    // With nothing allocatable, the capacity is stale, and the plugin's to clear.
    let is_stale = registered.allocatable == 0;
    // Without a strategy, it is not known which devices are advertised under another name.
    let is_ambiguous = resources.len() > 1 && MigStrategy::of(evidence).is_none();
    // Replicas may be unlabelled, but each device has the same number of them.
    if is_stale || is_ambiguous || registered.capacity.is_multiple_of(devices) {
        return None;
    }
    Some(format!(
        "The driver shows {shown}, but the node advertises {} × gpu.",
        registered.capacity
    ))
}
