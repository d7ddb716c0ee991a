//! Pods that wait beside free capacity.

use std::collections::BTreeMap;

use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::RuleContext;
use crate::findings::{Detection, FindingPod, Rule};
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_accounting::share::{self, GpuSupply};
use slicebook_model::accelerator::{self, nvidia};
use slicebook_model::cluster::{BatchSource, Pod, PodDemand, Resources};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Span, Timestamp, format_duration};
use slicebook_model::units::Share;

/// What was free on a node for all of the time for which pods must have waited.
struct Room<'a> {
    host: &'a NodeContext<'a>,
    free: Resources,
    /// With what its layout leaves uncut.
    share: Share,
}

impl<'a> Room<'a> {
    fn of(host: &'a NodeContext<'a>) -> Option<Room<'a>> {
        let node_period = host.node_period;
        let since = host.window.end - Rule::NeedlessWait.spec().open_after;
        let mut recent =
            host.node_periods.iter().rev().take_while(|node_period| node_period.span.end > since);
        let is_steady = host.cost_model.is_snapshot()
            || recent.all(|each| {
                each.availability == NodeAvailability::Ready
                    && each.node.allocatable == node_period.node.allocatable
                    && each.node.taints == node_period.node.taints
            });
        // A scheme's totals say nothing of what is left on any one card.
        if node_period.availability != NodeAvailability::Ready
            || !is_steady
            || node_period.supply.scheme.is_some()
            || node_period.node.meta.created > Some(since)
        {
            return None;
        }
        let mut room = Room {
            host,
            free: node_period.node.allocatable.clone(),
            share: node_period.supply.allocatable + node_period.supply.unpartitioned,
        };
        for resident in host.residents.values().filter(|resident| resident.span.end > since) {
            for (name, free) in room.free.iter_mut() {
                *free = free.saturating_sub(resident.demand.requests.effective(name));
            }
            room.share = room.share - resident.share;
        }
        (room.share > Share::ROUNDING_SLACK).then_some(room)
    }

    /// How many pods fit by some of their requests.
    fn fits<'n>(&self, needs: impl Iterator<Item = &'n (&'n str, u64)>) -> u64 {
        needs
            .map(|&(name, need)| self.free.get(name).map_or(0, |free| free / need))
            .min()
            .unwrap_or(0)
    }
}

/// The part of a node's cards that a pod would take, if those can be cut so.
fn wanted(supply: &GpuSupply, pod: &Pod) -> Option<Share> {
    let demand = PodDemand { requests: pod.requests.clone(), ..PodDemand::default() };
    let (grants, _) = share::grants(supply, &demand);
    let can_cut =
        |profile: &Text| supply.model.is_some_and(|model| model.profile(profile).is_some());
    let share: Share = grants.iter().map(|grant| grant.share).sum();
    (grants.iter().flat_map(|grant| &grant.profile).all(can_cut)
        && share > Share::ZERO
        && share <= supply.gpus)
        .then_some(share)
}

pub fn waits(scene: &RuleContext) -> Vec<Detection> {
    let facts = scene.cost_model.facts();
    let mut alike = BTreeMap::<_, Vec<(Timestamp, &Pod)>>::new();
    for wait in scene.cost_model.scheduling_waits() {
        let seen = &facts.pending_pods[wait.waiting_index];
        let cluster = facts.cluster(seen.origin);
        let pod = &*seen.object;
        let Some(&end) = scene.ends.get(cluster) else { continue };
        // A pod that a queue has just let go has waited only since then.
        let since = if facts.source(seen.origin) == BatchSource::Watch {
            wait.span.start.max(seen.during.start)
        } else {
            wait.span.start
        };
        let is_plain = pod.claims.is_empty()
            && pod.honoured_annotations().next().is_none()
            && pod.finish.is_none()
            && pod.meta.deleted.is_none();
        if is_plain
            && wait.span.end >= end
            && pod.constraints.as_ref().is_some_and(|wishes| !wishes.is_gated)
        {
            alike
                .entry((
                    cluster,
                    &pod.meta.namespace,
                    pod.workload(),
                    &pod.requests,
                    &pod.constraints,
                ))
                .or_default()
                .push((since.min(end), pod));
        }
    }
    let rooms: Vec<Room> =
        scene.standing().filter(|_| !alike.is_empty()).filter_map(Room::of).collect();
    let sign = |((cluster, ..), mut pods): ((&Text, _, _, _, _), Vec<(Timestamp, &Pod)>)| {
        pods.sort_by_key(|&(since, pod)| (since, &pod.meta));
        let (since, pod) = pods[0];
        let allowed = |room: &&Room| {
            room.host.cluster() == cluster
                && pod
                    .constraints
                    .as_ref()
                    .is_some_and(|wishes| wishes.allows(&room.host.node_period.node))
        };
        wait(
            pod,
            pods.len(),
            Span::new(since, scene.ends[cluster]),
            &rooms.iter().filter(allowed).collect::<Vec<_>>(),
        )
    };
    alike.into_iter().filter_map(sign).collect()
}

fn wait(pod: &Pod, count: usize, span: Span, rooms: &[&Room]) -> Option<Detection> {
    let mut needs: Vec<(&str, u64)> = pod
        .requests
        .resource_names()
        .map(|name| (name.as_str(), pod.requests.effective(name)))
        .filter(|&(_, need)| need > 0)
        .collect();
    needs.sort_unstable();
    needs.dedup();
    let devices =
        || needs.iter().filter(|(name, _)| !accelerator::resource(name).is_not_accelerator());
    let asks: Vec<String> = devices()
        .map(|(name, need)| format!("{} × {}", need.div_ceil(1000), nvidia::short_name(name)))
        .collect();
    let namespace = &pod.meta.namespace;
    let workload = pod.workload();
    let waiting = format!(
        "{} of {namespace}/{workload} {} waited {} for {}",
        counted(count, "pod"),
        if count == 1 { "has" } else { "have" },
        format_duration(span.seconds()),
        asks.join(" and ")
    );
    // Only so much is known of the room, and a dump knows only of the moment.
    let waited = span.seconds();
    let patience = Rule::NeedlessWait.spec().open_after;
    let known = if rooms.first()?.host.cost_model.is_snapshot() { 0 } else { patience };
    let span = Span::new(span.start.max(span.end - known), span.end);
    let sign = if let Some(room) = rooms.iter().find(|room| room.fits(needs.iter()) > 0) {
        let placeable = rooms
            .iter()
            .map(|room| room.fits(needs.iter()))
            .fold(0, u64::saturating_add)
            .min(count as u64);
        let gpus = wanted(&room.host.node_period.supply, pod)?.scale(placeable, 1).to_f64();
        room.host.sign(
            Rule::NeedlessWait,
            span,
            gpus,
            format!("{waiting}, while {} has room.", room.host.name()),
        )
    } else if rooms.iter().any(|room| room.fits(devices()) > 0) {
        // It lacks CPU or memory, which is no fault of the GPUs' shape.
        return None;
    } else {
        let mut models: BTreeMap<_, Vec<&Room>> = BTreeMap::new();
        for room in rooms.iter() {
            models.entry(room.host.node_period.machine.model_name()).or_default().push(room);
        }
        models.into_values().find_map(|rooms| {
            let free = rooms.iter().map(|room| room.share).sum::<Share>();
            let largest = rooms.iter().max_by_key(|room| room.share)?.host;
            let each = wanted(&largest.node_period.supply, pod)
                .filter(|&each| each <= free + Share::ROUNDING_SLACK)?;
            let summary = format!(
                "{waiting}, while {:.1} GPUs are free on {} in other shapes.",
                free.to_f64(),
                counted(rooms.len(), "node")
            );
            Some(largest.sign(
                Rule::WrongShape,
                span,
                each.scale(count as u64, 1).min(free).to_f64(),
                summary,
            ))
        })?
    };
    let name = pod.meta.name.clone();
    let uid = pod.meta.uid.clone();
    let labels = pod.meta.labels.clone();
    let suspect = FindingPod {
        namespace: namespace.clone(),
        name,
        uid,
        workload: workload.into(),
        owner: None,
        labels,
        bound: None,
        allocated: None,
    };
    Some(
        sign.with_past_threshold(waited >= patience)
            .with_pod(suspect)
            .with_subject(format!("{namespace}/{workload}")),
    )
}
