//! The rules on GPU sharing that nobody planned: `crowded_device` and `sharing_changed`.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::share::NodeEvidence;
use slicebook_model::text::{abbreviated_list, counted};
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::{DeviceId, SourceCoverage};

use crate::findings::node_context::{KubeletAllocation, NodeContext, NodePod, is_settled};
use crate::findings::windows::BASELINE_PERIOD;
use crate::tracker::{Detection, Rule};

/// A shorter configuration is no baseline, since a new node's first one is often provisional.
const BASELINE_MIN: Seconds = HOUR;
/// After this long, a new configuration is taken to be intended.
const ACCEPTED_AFTER: Seconds = DAY;

/// How a node lets several pods use one device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SharingConfig {
    NotShared,
    /// It advertises more devices than it has GPUs, and no label says why.
    Unlabelled {
        devices: u64,
    },
    /// A scheduler such as HAMi hands out fractions.
    Scheme(&'static str),
    Mps {
        replicas: u64,
    },
    TimeSlicing {
        replicas: u64,
    },
}

impl SharingConfig {
    fn of(period: &NodePeriod) -> SharingConfig {
        let supply = &period.supply;
        if let Some(scheme) = supply.scheme {
            return SharingConfig::Scheme(scheme);
        }
        let gke_clients = NodeEvidence::of_labels(&period.node).gke_clients();
        let replicas =
            supply.offers.values().map(|offer| offer.replicas).fold(gke_clients, u64::max);
        if replicas > 1 {
            // Both NVIDIA's and GKE's label end like this.
            let is_mps = period
                .node
                .meta
                .labels
                .iter()
                .any(|(key, value)| key.ends_with("sharing-strategy") && value == "mps");
            return if is_mps {
                SharingConfig::Mps { replicas }
            } else {
                SharingConfig::TimeSlicing { replicas }
            };
        }
        let replicated = supply
            .devices
            .iter()
            .find(|group| group.profile.is_none() && group.size < supply.whole_gpu());
        match replicated {
            Some(group) => SharingConfig::Unlabelled { devices: group.count },
            None => SharingConfig::NotShared,
        }
    }

    fn describe(self) -> String {
        match self {
            SharingConfig::NotShared => "no sharing".into(),
            SharingConfig::Unlabelled { devices } => counted(devices as usize, "device"),
            SharingConfig::Scheme(scheme) => scheme.into(),
            SharingConfig::Mps { replicas } => format!("MPS × {replicas}"),
            SharingConfig::TimeSlicing { replicas } => format!("time-slicing × {replicas}"),
        }
    }
}

/// Two pods that had the same device at once, though they should not have.
struct Conflict<'a> {
    span: Span,
    pods: [&'a NodePod<'a>; 2],
}

pub fn crowded_devices(node: &NodeContext) -> Vec<Detection> {
    let mut by_device: BTreeMap<&DeviceId, Vec<&KubeletAllocation>> = BTreeMap::new();
    for allocation in &node.trace.allocations {
        if let Some(device) = &allocation.value.device {
            by_device.entry(device).or_default().push(allocation);
        }
    }
    let mut detections = Vec::new();
    for (device, allocations) in by_device {
        let conflicts = conflicts_on(node, device, allocations);
        if conflicts.is_empty() {
            continue;
        }
        let covered = node.covered_spans(&[SourceCoverage::Allocations]);
        let spans = conflicts.iter().flat_map(|conflict| conflict.span.within(&covered));
        for span in Span::union(spans) {
            let paths: BTreeSet<String> = conflicts
                .iter()
                .filter(|conflict| conflict.span.overlap(span).is_some())
                .flat_map(|conflict| conflict.pods)
                .map(|pod| node.path_of(pod))
                .collect();
            let paths = Vec::from_iter(paths);
            let device = node.describe_device(device, span.start);
            let summary = format!(
                "{} is meant for one pod, but was allocated to {}.",
                device.name,
                abbreviated_list(&paths, paths.len())
            );
            detections.push(node.device_detection(Rule::CrowdedDevice, span, device, summary));
        }
    }
    detections
}

fn conflicts_on<'a>(
    node: &'a NodeContext,
    device: &DeviceId,
    mut allocations: Vec<&'a KubeletAllocation>,
) -> Vec<Conflict<'a>> {
    allocations.sort_by_key(|allocation| allocation.span);
    let mut conflicts = Vec::new();
    for (index, first) in allocations.iter().enumerate() {
        for second in &allocations[index + 1..] {
            if second.span.start >= first.span.end {
                break;
            }
            conflicts.extend(conflict_between(node, device, first, second));
        }
    }
    conflicts
}

fn conflict_between<'a>(
    node: &'a NodeContext,
    device: &DeviceId,
    first: &'a KubeletAllocation,
    second: &'a KubeletAllocation,
) -> Option<Conflict<'a>> {
    let overlap = first.span.overlap(second.span)?;
    let first_pod = node.pod_for(&first.value, overlap)?;
    let second_pod = node.pod_for(&second.value, overlap)?;
    let pods = [first_pod, second_pod];
    // Claims and fractions may be meant for several pods.
    let may_share = pods.iter().any(|pod| pod.pod.has_claims() || pod.demand.asks_for_fraction());
    if may_share || first_pod.pod.identity == second_pod.pod.identity {
        return None;
    }
    let span = first_pod.span.overlap(second_pod.span)?.overlap(overlap)?;
    // Even on a shared device, no two pods should get the same replica.
    let is_same_replica = first.value.granted == second.value.granted;
    let is_conflict = is_same_replica
        || !(may_be_shared(node, device, span.start) || may_be_shared(node, device, span.end - 1));
    is_conflict.then_some(Conflict { span, pods })
}

/// Whether the plugin may have advertised a device under several names at a time.
fn may_be_shared(node: &NodeContext, device: &DeviceId, time: Timestamp) -> bool {
    let index = node.periods.partition_point(|period| period.span.end <= time);
    let Some(period) = node.periods.get(index) else { return true };
    if !is_settled(period) || SharingConfig::of(period) != SharingConfig::NotShared {
        return true;
    }
    // Each compute instance of a MIG instance is a device to the plugin.
    let instance = device.instance.and_then(|id| node.trace.gpu(device, time)?.instance(id));
    instance.is_some_and(|instance| instance.uuids.len() > 1)
}

/// A plugin that offers nothing says nothing about its sharing, and one that disagrees with the
/// labels is another rule's finding.
fn shows_its_sharing(period: &NodePeriod) -> bool {
    is_settled(period)
        && period.supply.allocatable > Share::ZERO
        && !period.supply.problems.contains(&DataProblem::StaleReplicas)
}

pub fn sharing_changed(node: &NodeContext) -> Option<Detection> {
    let end = node.window.end;
    let baseline_start = end - BASELINE_PERIOD;
    let current = SharingConfig::of(node.current);
    let newest_first: Vec<&NodePeriod> = node
        .periods_since(baseline_start)
        .take_while(|period| node.is_same_node(period))
        .filter(|period| shows_its_sharing(period))
        .collect();
    let change = newest_first.iter().position(|period| SharingConfig::of(period) != current)?;
    let (since_change, before_change) = newest_first.split_at(change);
    let span = Span::new(since_change.last()?.span.start, since_change[0].span.end.min(end));

    let mut durations: BTreeMap<SharingConfig, Seconds> = BTreeMap::new();
    for period in before_change {
        let seconds = period.span.end - period.span.start.max(baseline_start);
        *durations.entry(SharingConfig::of(period)).or_default() += seconds;
    }
    let is_accepted = span.seconds() >= ACCEPTED_AFTER
        || durations.get(&current).is_some_and(|&seconds| seconds >= ACCEPTED_AFTER);
    let (baseline, baseline_seconds) = durations.into_iter().max_by_key(|&(_, seconds)| seconds)?;
    if baseline == current || is_accepted || baseline_seconds < BASELINE_MIN {
        return None;
    }
    let summary = format!("It went from {} to {}.", baseline.describe(), current.describe());
    Some(node.detection(Rule::SharingChanged, span, node.gpu_count(), summary))
}
