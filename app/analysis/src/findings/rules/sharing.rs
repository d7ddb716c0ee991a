//! Sharing that nobody planned.

use std::collections::{BTreeMap, BTreeSet};

use super::drift::is_settled;
use super::infrastructure::{is_of_kubernetes, serves_gpus};
use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::RuleContext;
use crate::findings::{BASELINE_PERIOD, Detection, Rule};
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::share::NodeEvidence;
use slicebook_model::cluster::HostAccess;
use slicebook_model::text::{abbreviated_list, counted};
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::trace::spans_where;
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, ProcessOwner, SourceCoverage, Spanned,
};

/// A new node's first settings are often not its own yet.
const BASELINE_MIN: Timestamp = HOUR;
/// After this long a new way of sharing is taken as meant.
const NEW_FOR: Timestamp = DAY;
/// In the cgroup of a static pod stands a hash, by which the API does not know it.
pub const STATIC_POD_HASH_LENGTH: usize = 32;

/// How a node lets pods share a device, in words. `None` if it does not.
pub fn sharing(node_period: &NodePeriod) -> Option<String> {
    let evidence = NodeEvidence::of_labels(&node_period.node);
    let supply = &node_period.supply;
    let replicas = supply
        .offers
        .values()
        .map(|offer| offer.replicas)
        .chain([evidence.gke_clients()])
        .max()
        .unwrap_or(1);
    let is_mps = node_period
        .node
        .meta
        .labels
        .iter()
        .any(|(key, value)| key.ends_with("sharing-strategy") && value == "mps");
    match replicas {
        _ if supply.scheme.is_some() => supply.scheme.map(String::from),
        2.. => Some(format!("{} × {replicas}", if is_mps { "MPS" } else { "time-slicing" })),
        // Without labels, more devices than cards are replicas unless they are slices.
        _ => supply
            .devices
            .iter()
            .find(|devices| devices.profile.is_none() && devices.size < supply.whole_gpu())
            .map(|devices| counted(devices.count as usize, "device")),
    }
}

/// Whether pods with different names for a device were meant to have it together at a time.
fn is_for_several(host: &NodeContext, device: &DeviceId, time: Timestamp) -> bool {
    let node_period = host
        .node_periods
        .get(host.node_periods.partition_point(|node_period| node_period.span.end <= time));
    // Each compute instance of a slice is a device to the plugin.
    let instance = device.instance.and_then(|id| host.trace.gpu(device, time)?.instance(id));
    node_period.is_none_or(|node_period| !is_settled(node_period) || sharing(node_period).is_some())
        || instance.is_some_and(|own| own.uuids.len() > 1)
}

pub fn crowded_devices(host: &NodeContext) -> Vec<Detection> {
    let mut devices: BTreeMap<&DeviceId, Vec<&Spanned<ContainerAllocation>>> = BTreeMap::new();
    for holder in &host.trace.allocations {
        for device in holder.value.device.iter() {
            devices.entry(device).or_default().push(holder);
        }
    }
    let mut signs = Vec::new();
    for (device, mut holders) in devices {
        holders.sort_by_key(|holder| holder.span);
        let mut clashes = Vec::new();
        for (place, a) in holders.iter().enumerate() {
            for b in holders[place + 1..].iter().take_while(|b| b.span.start < a.span.end) {
                let Some(span) = a.span.overlap(b.span) else { continue };
                let Some(pods) = host
                    .holding(&a.value, span)
                    .zip(host.holding(&b.value, span))
                    .map(<[_; 2]>::from)
                else {
                    continue;
                };
                // Claims and fractions may be meant for several pods.
                let is_plain = pods
                    .iter()
                    .all(|each| !each.pod.has_claims() && !each.demand.asks_for_fraction());
                let both = pods[0]
                    .span
                    .overlap(pods[1].span)
                    .and_then(|both| both.overlap(span))
                    .filter(|_| is_plain && pods[0].pod.identity != pods[1].pod.identity);
                let is_clash = |both: &Span| {
                    a.value.granted == b.value.granted
                        || [both.start, both.end - 1]
                            .iter()
                            .all(|&time| !is_for_several(host, device, time))
                };
                clashes.extend(both.filter(is_clash).map(|both| (both, pods)));
            }
        }
        for span in Span::union(
            clashes
                .iter()
                .flat_map(|(span, _)| span.within(&host.seen(&[SourceCoverage::Allocations]))),
        ) {
            let pods = clashes
                .iter()
                .filter(|(own, _)| own.overlap(span).is_some())
                .flat_map(|&(_, pods)| pods);
            let paths = Vec::from_iter(pods.map(|pod| host.path(pod)).collect::<BTreeSet<_>>());
            let summary = |name: &str| {
                format!(
                    "{name} is meant for one pod, but was given to {}.",
                    abbreviated_list(&paths, paths.len())
                )
            };
            signs.push(host.device_sign(Rule::CrowdedDevice, span, device, summary));
        }
    }
    signs
}

pub fn leftover_memory(host: &NodeContext) -> Vec<Detection> {
    let trace = host.trace;
    let mut left = BTreeMap::<&DeviceId, Vec<(Span, String)>>::new();
    let seen = host.seen(&[SourceCoverage::Allocations, SourceCoverage::Processes]);
    for Spanned { span, value: process } in &trace.processes {
        let ProcessOwner::Pod { uid, .. } = &process.owner else { continue };
        let resident = host.with_uid(uid);
        let after = Span::new(
            resident.map_or(span.start, |resident| resident.span.end.max(span.start)),
            span.end,
        );
        for span in after.within(&seen).into_iter().filter(|_| uid.len() != STATIC_POD_HASH_LENGTH)
        {
            let pod = resident.map_or(format!("the pod {uid}"), |resident| host.path(resident));
            let name = process.name.as_deref().unwrap_or("a program");
            left.entry(&process.device).or_default().push((
                span,
                format!(" by {name} (process {}) of {pod}, which has ended", process.pid),
            ));
        }
    }
    for Spanned { span, value: device } in &trace.loaded {
        // A card's figure includes its instances', and a holder without a device may be on any.
        let is_part = |other: &DeviceId| {
            other.card == device.card
                && (device.instance.is_none() || other.instance == device.instance)
        };
        let unheld = span.minus(&spans_where(&trace.allocations, |holder| {
            holder.device.as_ref().is_none_or(is_part)
        }));
        let unused = unheld.iter().flat_map(|span| {
            span.minus(&spans_where(&trace.processes, |process| is_part(&process.device)))
        });
        for span in unused.flat_map(|span| span.within(&seen)) {
            let earlier = trace.allocations.iter().filter(|holder| {
                holder.value.device.as_ref() == Some(device) && holder.span.end <= span.start
            });
            let last =
                earlier.max_by_key(|holder| holder.span.end).map(|Spanned { value, .. }| {
                    format!(". Its last holder was {}/{}", value.namespace, value.pod)
                });
            let is_cut = device.instance.is_none()
                && trace.gpu(device, span.start).is_some_and(|card| card.has_mig_on);
            left.entry(device).or_default().extend((!is_cut).then(|| {
                (span, format!(", though the driver lists no process{}", last.unwrap_or_default()))
            }));
        }
    }
    let of_device = |(device, parts): (&DeviceId, Vec<(Span, String)>)| {
        let sign = |span: Span| {
            let (_, by) = parts.iter().filter(|(own, _)| own.overlap(span).is_some()).max()?;
            Some(host.device_sign(Rule::LeftoverMemory, span, device, |name| {
                format!("Memory on {name} is in use{by}.")
            }))
        };
        Span::union(parts.iter().map(|&(span, _)| span))
            .into_iter()
            .filter_map(sign)
            .collect::<Vec<_>>()
    };
    left.into_iter().flat_map(of_device).collect()
}

pub fn sharing_changed(host: &NodeContext) -> Option<Detection> {
    let end = host.window.end;
    let present = sharing(host.node_period);
    // A plugin that offers nothing says nothing of its sharing, and one at odds with the labels is another finding.
    let tells = |node_period: &&NodePeriod| {
        is_settled(node_period)
            && node_period.supply.allocatable > Share::ZERO
            && !node_period.supply.problems.contains(&DataProblem::StaleReplicas)
    };
    let recent = host.node_periods.iter().rev().take_while(|node_period| {
        node_period.span.end > end - BASELINE_PERIOD
            && node_period.node.meta.uid == host.node_period.node.meta.uid
    });
    let settings: Vec<(Span, Option<String>)> =
        recent.filter(tells).map(|node_period| (node_period.span, sharing(node_period))).collect();
    let (since, earlier) =
        settings.split_at(settings.iter().position(|(_, setting)| *setting != present)?);
    let span = Span::new(since.last()?.0.start, since[0].0.end.min(end));
    let mut times: BTreeMap<&Option<String>, Timestamp> = BTreeMap::new();
    for (span, setting) in earlier.iter() {
        *times.entry(setting).or_default() += span.end - span.start.max(end - BASELINE_PERIOD);
    }
    let is_own = times.get(&present).is_some_and(|&time| time >= NEW_FOR);
    let (baseline, time) = times.into_iter().max_by_key(|&(_, time)| time)?;
    let words = |setting: &Option<String>| setting.clone().unwrap_or("no sharing".into());
    (*baseline != present && !is_own && time >= BASELINE_MIN && span.seconds() < NEW_FOR).then(
        || {
            host.sign(
                Rule::SharingChanged,
                span,
                host.cards(),
                format!("It went from {} to {}.", words(baseline), words(&present)),
            )
        },
    )
}

pub fn wide_reach(scene: &RuleContext) -> Vec<Detection> {
    let mut signs = Vec::new();
    for host in scene.standing() {
        let mut workloads = BTreeSet::new();
        for resident in
            host.present().filter(|resident| resident.demand.host_access != HostAccess::default())
        {
            let pod = resident.pod;
            if serves_gpus(host, resident)
                || is_of_kubernetes(host, resident)
                || !workloads.insert((pod.namespace, pod.workload))
            {
                continue;
            }
            let HostAccess { host_ipc, privileged, all_devices } = resident.demand.host_access;
            let ways = [
                (privileged, "privilege"),
                (host_ipc, "hostIPC"),
                (all_devices, "NVIDIA_VISIBLE_DEVICES=all"),
            ];
            let ways: Vec<&str> =
                ways.into_iter().filter_map(|(has, way)| has.then_some(way)).collect();
            let gpus = (host.node_period.supply.gpus - resident.share).to_f64();
            let sign = host
                .sign(Rule::WideReach, resident.span, gpus, ways.join(" and "))
                .with_pod(host.suspect(resident));
            signs.push(sign.with_subject(format!(
                "{}/{}",
                host.text(pod.namespace),
                host.text(pod.workload)
            )));
        }
    }
    Detection::gathered(signs, |sign, nodes| {
        format!("{} runs with {} on {}.", sign.subject, sign.summary, counted(nodes, "GPU node"))
    })
}
