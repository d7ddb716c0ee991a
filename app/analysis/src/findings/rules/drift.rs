//! A device plugin whose word differs from the labels', the driver's or the API's.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::RuleContext;
use crate::findings::{Detection, Rule};
use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::share::{NodeEvidence, labelled_profile, whole_units};
use slicebook_model::accelerator::ResourceUnit;
use slicebook_model::accelerator::nvidia::{GPU, MIG_PREFIX, SHARED_SUFFIX, short_name};
use slicebook_model::cluster::{PhysicalGpu, Resources};
use slicebook_model::gpu;
use slicebook_model::text::counted;
use slicebook_model::time::{HOUR, MINUTE, Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::{ContainerAllocation, SourceCoverage, Spanned};

const FLAPS_MIN: usize = 3;
const FLAPS_WITHIN: Timestamp = HOUR;
/// Pods must be evicted first, and some clouds need a reboot.
const REPARTITION_MAX: Timestamp = 30 * MINUTE;
/// The states of the GPU operator's driver upgrade in which the plugin may be stopped.
const DRIVER_AWAY: [&str; 3] = ["drain-required", "pod-restart-required", "validation-required"];

fn evidence(node_period: &NodePeriod) -> NodeEvidence<'_> {
    NodeEvidence::of_labels(&node_period.node)
}

/// Otherwise its plugin is away for a known reason, and its labels are stale.
pub fn is_settled(node_period: &NodePeriod) -> bool {
    matches!(node_period.availability, NodeAvailability::Ready | NodeAvailability::Cordoned)
        && evidence(node_period)
            .nvidia_label("mig.config.state")
            .is_none_or(|state| state == "success")
        && !evidence(node_period)
            .nvidia_label("gpu-driver-upgrade-state")
            .is_some_and(|state| DRIVER_AWAY.contains(&state))
        && !node_period.supply.problems.contains(&DataProblem::InvalidMig)
}

/// One resource in replicas, under its plain and its shared name together.
struct Registered {
    resource: String,
    capacity: u64,
    allocatable: u64,
    /// What the labels say of the devices, and of each one's replicas.
    labelled: Option<u64>,
    replicas: u64,
}

impl Registered {
    fn name(&self) -> &str {
        short_name(&self.resource)
    }

    fn expected(&self) -> Option<u64> {
        Some(self.labelled?.saturating_mul(self.replicas))
    }
}

fn registered(node_period: &NodePeriod) -> Vec<Registered> {
    let node = &node_period.node;
    let evidence = evidence(node_period);
    let labelled = node.meta.labels.keys().filter_map(|key| key.strip_suffix(".count"));
    let offered = node.capacity.keys().map(|name| name.trim_end_matches(SHARED_SUFFIX));
    let unit = |name: &str| node_period.supply.selection.rule(name).map(|rule| rule.unit);
    let mut resources: BTreeSet<&str> =
        labelled.filter(|name| unit(name) == Some(ResourceUnit::Plugin)).collect();
    resources.extend(offered.filter(|name| {
        matches!(unit(name), Some(ResourceUnit::Plugin | ResourceUnit::Device | ResourceUnit::Slot))
    }));
    let label_of = |resource: &str| match resource.strip_prefix(MIG_PREFIX) {
        Some(profile) => format!("{MIG_PREFIX}{}", labelled_profile(node, profile)),
        None => resource.to_owned(),
    };
    // A label that spells a resource otherwise is no second resource.
    let respelt: Vec<String> = resources
        .iter()
        .filter_map(|&name| Some(label_of(name)).filter(|own| own != name))
        .collect();
    resources.retain(|name| respelt.iter().all(|label| label != name));
    let is_mixed = evidence.nvidia_label("mig.strategy") == Some("mixed");
    let is_cut = is_mixed
        && (evidence.nvidia_label("gpu.replicas") == Some("0")
            || node_period.supply.devices.iter().any(|devices| devices.profile.is_some()));
    // There `gpu.count` is of cards, and `gpu` of something else.
    let has_other_units = is_cut
        || node_period.supply.scheme.is_some()
        || evidence.gke_clients() > 1
        || evidence.partition().is_some()
        || evidence.has_other_resources();
    let of = |resource: &str| {
        let label = label_of(resource);
        let replicas = evidence.label_number(&format!("{label}.replicas")).unwrap_or(1);
        let units = |amounts: &Resources| match whole_units(
            &node.capacity,
            &format!("{resource}{SHARED_SUFFIX}"),
        ) {
            0 => whole_units(amounts, resource),
            _ => whole_units(amounts, &format!("{resource}{SHARED_SUFFIX}"))
                .saturating_add(whole_units(amounts, resource).saturating_mul(replicas)),
        };
        let stated = evidence.label_number(&format!("{label}.count"));
        let labelled = match resource {
            GPU => stated.filter(|_| !has_other_units),
            _ if resource.starts_with(MIG_PREFIX) => stated.or(is_mixed.then_some(0)),
            _ => None,
        };
        Registered {
            resource: resource.into(),
            capacity: units(&node.capacity),
            allocatable: units(&node.allocatable),
            labelled,
            replicas,
        }
    };
    resources.into_iter().map(of).collect()
}

/// The labels then count only one of them.
fn has_several_models<'a>(cards: impl IntoIterator<Item = &'a PhysicalGpu>) -> bool {
    cards.into_iter().filter_map(|card| card.product.as_ref()).collect::<BTreeSet<_>>().len() > 1
}

pub fn capacity_mismatch(host: &NodeContext) -> Option<Detection> {
    // Under DRA there is no such capacity, and a scheme's amounts are not devices.
    let supply = &host.node_period.supply;
    let is_otherwise = supply.mode == "DRA"
        || host.node_period.problems.iter().any(|flag| flag.problem == DataProblem::UnseenClaim)
        || host
            .node_period
            .node
            .advertised_resources()
            .any(|name| supply.divisible_resources.contains_key(name))
        || supply.problems.contains(&DataProblem::SeveralModels);
    if is_otherwise || has_several_models(host.trace.gpus.iter().map(|card| &card.value)) {
        return None;
    }
    host.standing(Rule::CapacityMismatch, |node_period| {
        let all = is_settled(node_period).then(|| registered(node_period))?;
        if all.iter().all(|each| each.capacity == 0) {
            return Some((
                format!("It has {}, but advertises none.", node_period.hardware_label()),
                node_period.supply.gpus,
            ));
        }
        // Capacity goes stale after a change and allocatable falls with health, so either may be the one that agrees.
        let differing = all.iter().filter_map(|each| {
            let expected = each
                .expected()
                .filter(|&expected| expected != each.capacity && expected != each.allocatable)?;
            Some(format!("{} × {}, where its labels say {expected}", each.capacity, each.name()))
        });
        let parts: Vec<String> = differing.collect();
        (!parts.is_empty())
            .then(|| (format!("It advertises {}.", parts.join("; ")), node_period.supply.gpus))
    })
}

pub fn unhealthy_devices(host: &NodeContext) -> Option<Detection> {
    host.standing(Rule::UnhealthyDevices, |node_period| {
        let mut parts = Vec::new();
        let mut lost = Share::ZERO;
        for each in is_settled(node_period).then(|| registered(node_period))? {
            let there =
                each.expected().map_or(each.capacity, |expected| expected.min(each.capacity));
            if each.allocatable < there {
                parts.push(format!("{} of its {there} × {}", each.allocatable, each.name()));
                let renamed = node_period
                    .supply
                    .offers
                    .get(format!("{}{SHARED_SUFFIX}", each.resource).as_str())
                    .cloned();
                let size = renamed
                    .or_else(|| node_period.supply.offer(&each.resource))
                    .map_or(Share::ZERO, |offer| offer.unit_share());
                lost = lost
                    + if node_period.supply.scheme.is_some() && node_period.supply.offers.is_empty()
                    {
                        node_period.supply.gpus.scale(there - each.allocatable, there)
                    } else {
                        size.scale(there - each.allocatable, 1)
                    };
            }
        }
        (!parts.is_empty()).then(|| {
            (
                format!("Only {} can be allocated.", parts.join(" and ")),
                lost.min(node_period.supply.gpus),
            )
        })
    })
}

pub fn capacity_flaps(host: &NodeContext) -> Option<Detection> {
    let end = host.window.end;
    let recent = &host.node_periods[host
        .node_periods
        .partition_point(|node_period| node_period.span.end < end - FLAPS_WITHIN)..];
    let recent = recent.iter().filter(|node_period| {
        node_period.node.meta.uid == host.node_period.node.meta.uid && recent.len() > FLAPS_MIN
    });
    let offered: Vec<(&NodePeriod, u64)> = recent
        .map(|node_period| {
            (node_period, registered(node_period).iter().map(|each| each.allocatable).sum())
        })
        .collect();
    // Devices that go one after another have dropped once.
    let mut may_drop = true;
    let drops = offered.windows(2).filter_map(|pair| {
        let [(before, more), (after, less)] = [pair[0], pair[1]];
        may_drop |= less > more;
        (less < more && is_settled(before) && is_settled(after) && std::mem::take(&mut may_drop))
            .then_some(after.span.start)
    });
    let drops: Vec<Timestamp> = drops.collect();
    let summary =
        format!("Its allocatable GPUs dropped {} in the last hour.", counted(drops.len(), "time"));
    Some(
        host.sign(Rule::CapacityFlaps, Span::new(*drops.first()?, end), host.cards(), summary)
            .with_past_threshold(drops.len() >= FLAPS_MIN),
    )
}

pub fn mig_config(host: &NodeContext) -> Option<Detection> {
    let is_under_way = |node_period: &NodePeriod| {
        matches!(
            evidence(node_period).nvidia_label("mig.config.state"),
            Some("pending" | "rebooting")
        )
    };
    let sign = host.standing(Rule::MigConfig, |node_period| {
        let evidence = evidence(node_period);
        let wanted = evidence.nvidia_label("mig.config").unwrap_or("its layout");
        let summary = match evidence.nvidia_label("mig.config.state") {
            // The labels follow a change a little later, and the time that it took must not count against them.
            _ if node_period.availability == NodeAvailability::Unobserved
                || is_under_way(node_period) != is_under_way(host.node_period) =>
            {
                return None;
            }
            Some("failed") => format!("Applying {wanted} failed."),
            Some(state @ ("pending" | "rebooting")) => {
                format!("Applying {wanted} is still {state}.")
            }
            _ if node_period.supply.problems.contains(&DataProblem::InvalidMig) => {
                "Its layout is invalid for the single strategy, so it offers nothing.".into()
            }
            _ => format!("It should be {wanted}, but has {}.", other_layout(node_period, wanted)?),
        };
        Some((summary, node_period.supply.gpus))
    })?;
    let is_ripe = if is_under_way(host.node_period) {
        sign.span.seconds() >= REPARTITION_MAX
    } else {
        sign.past_threshold
    };
    Some(sign.with_past_threshold(is_ripe))
}

/// Its layout, if that is not what one of the MIG manager's built-in names means. Other names can mean anything.
fn other_layout(node_period: &NodePeriod, wanted: &str) -> Option<String> {
    evidence(node_period).nvidia_label("mig.strategy").filter(|&strategy| strategy != "none")?;
    let profiles: Vec<String> = node_period
        .supply
        .devices
        .iter()
        .filter_map(|devices| Some(devices.profile.as_ref()?.replace('+', ".")))
        .collect();
    let fits = match wanted.strip_prefix("all-")? {
        "disabled" => profiles.is_empty(),
        "balanced" => profiles.len() > 1,
        profile => {
            node_period.supply.model?.profile(profile).is_none()
                || matches!(&profiles[..], [only] if plain(only) == plain(profile))
        }
    };
    (!fits).then(|| if profiles.is_empty() { "whole cards".into() } else { profiles.join(", ") })
}

/// Without the suffix, which plugins before 0.20 leave out.
fn plain(profile: &str) -> &str {
    profile.find("gb").map_or(profile, |place| &profile[..place + 2])
}

pub fn inventory_mismatch(host: &NodeContext) -> Option<Detection> {
    let seen = host.seen(&[SourceCoverage::Gpus]).pop()?;
    let node_periods =
        host.node_periods.iter().rev().take_while(|node_period| node_period.span.end > seen.start);
    let pieces = seen.cut(
        host.trace
            .gpus
            .iter()
            .map(|card| card.span)
            .chain(node_periods.map(|node_period| node_period.span))
            .flat_map(|span| [span.start, span.end]),
    );
    let differing = pieces.iter().rev().map_while(|piece| {
        let node_period =
            host.node_periods.iter().rfind(|node_period| node_period.span.contains(piece.start))?;
        let cards: Vec<&PhysicalGpu> = host
            .trace
            .gpus
            .iter()
            .filter(|card| card.span.contains(piece.start))
            .map(|card| &card.value)
            .collect();
        Some((
            piece.start,
            difference(Some(node_period).filter(|node_period| is_settled(node_period))?, &cards)?,
        ))
    });
    let (start, summary) = differing.reduce(|(_, latest), (start, _)| (start, latest))?;
    Some(host.sign(Rule::InventoryMismatch, Span::new(start, seen.end), host.cards(), summary))
}

fn difference(node_period: &NodePeriod, cards: &[&PhysicalGpu]) -> Option<String> {
    let shown = counted(cards.len(), "card");
    let billed = node_period.supply.whole_gpu_count();
    match cards.iter().filter(|card| card.is_unreadable()).count() {
        0 if cards.len() as u64 != billed => {
            return Some(format!(
                "The driver shows {shown}, but the node is billed for {billed}, by {}.",
                node_period.gpu_count_source
            ));
        }
        0 if has_several_models(cards.iter().copied()) => return None,
        0 => {}
        lost => return Some(format!("The driver cannot read {lost} of its {shown}.")),
    }
    // For each profile, the devices that the driver shows and those that the labels count.
    let mut profiles: BTreeMap<&str, [u64; 2]> = BTreeMap::new();
    for instance in cards.iter().flat_map(|card| &card.instances) {
        for profile in instance.profile.iter() {
            profiles.entry(plain(profile)).or_default()[0] += instance.uuids.len().max(1) as u64;
        }
    }
    let all = registered(node_period);
    let strategy = evidence(node_period).nvidia_label("mig.strategy");
    let instances = profiles.values().map(|counts| counts[0]).sum::<u64>();
    let whole = cards.iter().filter(|card| !card.has_mig_on).count() as u64;
    let devices = match strategy {
        Some("mixed") => whole,
        Some("none") | None if evidence(node_period).has_feature_discovery() => cards.len() as u64,
        _ => instances + whole,
    };
    if strategy == Some("mixed") {
        for each in &all {
            let Some(profile) = each.resource.strip_prefix(MIG_PREFIX).map(plain) else { continue };
            // The driver and the plugin may round a profile's memory differently.
            let shown = profiles.keys().copied().find(|shown| gpu::is_same_profile(shown, profile));
            profiles.entry(shown.unwrap_or(profile)).or_default()[1] += each.labelled.unwrap_or(0);
        }
        if let Some((profile, [shown, labelled])) =
            profiles.into_iter().find(|(_, [shown, labelled])| shown != labelled)
        {
            return Some(format!(
                "The driver shows {shown} × {profile}, where the labels say {labelled}."
            ));
        }
    }
    let gpu = all
        .iter()
        .find(|each| each.resource == GPU && !evidence(node_period).has_other_resources())?;
    match gpu.labelled {
        Some(labelled) => (labelled != devices).then(|| {
            format!(
                "The driver shows {}, where the labels say {labelled}.",
                counted(devices as usize, "device")
            )
        }),
        // Replicas may be unlabelled, but each device has as many. A stale capacity is the plugin's to clear.
        None => (gpu.allocatable > 0
            && !gpu.capacity.is_multiple_of(devices)
            && !all.iter().any(|each| each.resource != GPU && strategy.is_none()))
        .then(|| {
            format!(
                "The driver shows {}, but the node advertises {} × gpu.",
                counted(devices as usize, "device"),
                gpu.capacity
            )
        }),
    }
}

/// Before Kubernetes 1.34 the kubelet also lists finished pods, so only those count that the API no longer has.
pub fn stale_grants(scene: &RuleContext) -> Vec<Detection> {
    let facts = scene.cost_model.facts();
    let mut suspects = BTreeMap::<_, (&NodeContext, Vec<(Span, &ContainerAllocation)>)>::new();
    for host in &scene.hosts {
        let seen = host.seen(&[SourceCoverage::Allocations]);
        for Spanned { span, value: holder } in &host.trace.allocations {
            let lives = Span::union(host.named(holder).map(|each| each.span));
            // The kubelet follows the API by some seconds.
            for span in span
                .minus(&lives)
                .iter()
                .flat_map(|span| span.within(&seen))
                .filter(|span| span.seconds() >= MINUTE)
            {
                let key = (host.cluster(), host.name(), &holder.namespace, &holder.pod);
                suspects.entry(key).or_insert((host, Vec::new())).1.push((span, holder));
            }
        }
    }
    // For each name, the pods that had it: since when they were listed, until when, and when they went.
    let mut listed: HashMap<_, HashMap<u128, (Span, Option<Timestamp>)>> = suspects
        .keys()
        .filter_map(|key| Some((facts.symbols.get(key.3)?, HashMap::default())))
        .collect();
    for pod in facts.pods.iter().take_while(|_| !suspects.is_empty()) {
        let is_suspect = || {
            suspects.contains_key(&(
                facts.cluster(pod.origin),
                &facts.text(pod.node).into(),
                &facts.text(pod.namespace).into(),
                &facts.text(pod.name).into(),
            ))
        };
        if let Some(pods) = listed.get_mut(&pod.name).filter(|_| is_suspect()) {
            let seen = pod.during().clamped(facts.covered(pod.origin));
            let (span, gone) = pods
                .entry(pod.identity)
                .or_insert((Span::new(pod.bound().unwrap_or(seen.start), seen.end), None));
            *span = span.hull(seen);
            *gone = pod.gone().or(*gone);
        }
    }
    let mut signs = Vec::new();
    for (&(.., namespace, pod), (host, grants)) in &suspects {
        let namesakes = facts
            .symbols
            .get(pod)
            .and_then(|name| listed.get(&name))
            .into_iter()
            .flat_map(HashMap::values);
        let known = Span::union(
            namesakes.map(|&(span, gone)| Span::new(span.start, gone.unwrap_or(span.end))),
        );
        for span in Span::union(grants.iter().flat_map(|(span, _)| span.minus(&known))) {
            let devices: BTreeSet<_> =
                grants.iter().filter_map(|(_, holder)| holder.device.as_ref()).collect();
            let gpus =
                devices.iter().map(|device| host.size(device, span.start)).sum::<Share>().to_f64();
            let summary = format!(
                "The kubelet still gives {} to {namespace}/{pod}, which the API no longer has.",
                counted(devices.len().max(1), "device")
            );
            let sign = host
                .sign(Rule::StaleGrant, span, gpus, summary)
                .with_subject(format!("{namespace}/{pod}"));
            signs.push(Detection {
                device: devices.first().map(|device| host.device(device, span.start)),
                ..sign
            });
        }
    }
    signs
}
