//! Tenants who take more than their part, and those who get less.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::RuleContext;
use crate::findings::{BASELINE_PERIOD, Detection, Rule};
use slicebook_model::text::{Text, abbreviated_list, counted};
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp, format_duration};
use slicebook_model::units::Share;
use slicebook_model::usage::activity::WHOLE_GPU_SLICES;
use slicebook_model::usage::serving::{InferenceServer, ServingTraffic};
use slicebook_model::usage::trace::{DOMINANT_FROM_PERMILLE, spans_where};
use slicebook_model::usage::track::Track;
use slicebook_model::usage::{ContainerAllocation, GpuMetric, SourceCoverage};

/// Activity is sampled, so a sharer that dips for less than this still has the card.
const HOG_PAUSE_MAX: Timestamp = MINUTE;

const LEAP_OVER: Timestamp = 30 * MINUTE;
const LEAP_TIMES: f32 = 2.0;
const LEAP_GPUS_MIN: f32 = 2.0;
/// The last day is not in the baseline, so a leap is news for that long.
const LEAP_HOURS_LEFT_OUT: usize = 24;
const LEAP_BASELINE_HOURS_MIN: usize = 72;
const HOURS: usize = (BASELINE_PERIOD / HOUR) as usize;

const SLOW_OVER: Timestamp = 15 * MINUTE;
const SLOW_BELOW: f64 = 0.6;
const SLOW_BASELINE_MIN: Timestamp = HOUR;
/// Demands within this ratio are alike.
const DEMAND_BAND: f64 = 1.25;
/// A finding stays open until its measure is this far back on the good side, so that it does not flicker.
const SLACK: f64 = 1.2;

pub fn monopolies(host: &NodeContext) -> Vec<Detection> {
    let trace = host.trace;
    let mut signs = Vec::new();
    for (device, uid) in trace
        .dominant_pods
        .iter()
        .map(|hog| (&hog.value.device, &hog.value.uid))
        .collect::<BTreeSet<_>>()
    {
        let Some(resident) = host.with_uid(uid) else { continue };
        let of = |gauge: Option<GpuMetric>| {
            spans_where(&trace.dominant_pods, |hog| {
                (&hog.device, &hog.uid) == (device, uid) && gauge.is_none_or(|own| own == hog.gauge)
            })
        };
        let is_other = |holder: &ContainerAllocation| {
            holder.device.as_ref() == Some(device)
                && !host.is(resident, &holder.namespace, &holder.pod)
        };
        let shared = spans_where(&trace.allocations, is_other);
        let seen = host.seen(&[SourceCoverage::Allocations]);
        let bridged = Span::union(
            of(None).into_iter().map(|span| Span::new(span.start, span.end + HOG_PAUSE_MAX)),
        );
        for span in bridged
            .iter()
            .flat_map(|span| Span::new(span.start, span.end - HOG_PAUSE_MAX).within(&shared))
            .flat_map(|span| span.within(&seen))
        {
            let size = host.size(device, span.start);
            let taken = size.scale(DOMINANT_FROM_PERMILLE.into(), 1000);
            // It has asked for that much.
            if resident.share >= taken {
                continue;
            }
            let others: BTreeSet<_> = trace
                .allocations
                .iter()
                .filter(|holder| holder.span.overlap(span).is_some() && is_other(&holder.value))
                .map(|holder| &holder.value.pod)
                .collect();
            let what =
                if span.within(&of(Some(GpuMetric::Sm))).is_empty() { "memory" } else { "compute" };
            let named = host.device(device, span.start);
            let summary = format!(
                "{} pays for {} of a card, and took at least {}% of the {what} of {} beside {}.",
                host.path(resident),
                resident.share,
                DOMINANT_FROM_PERMILLE / 10,
                named.name,
                counted(others.len(), "other pod")
            );
            let sign = host
                .sign(Rule::Monopoly, span, (taken - resident.share).to_f64(), summary)
                .with_pod(host.suspect(resident));
            signs.push(Detection { subject: named.name.clone(), device: Some(named), ..sign });
        }
    }
    signs
}

/// One namespace's busy GPU-seconds in one cluster.
#[derive(Clone)]
struct Use<'a> {
    /// The latest hour is first. `None` where it held nothing that was measured.
    hourly: [Option<f32>; HOURS],
    recent: f32,
    /// Where most of the recent use was.
    busiest: Option<(f32, &'a NodeContext<'a>, &'a Text)>,
}

pub fn use_leaps(scene: &RuleContext) -> Vec<Detection> {
    let of_cluster = |(&cluster, &end): (&&Text, &Timestamp)| {
        let week = Span::new((end / HOUR + 1) * HOUR - BASELINE_PERIOD, end);
        let lately = Span::new(end - LEAP_OVER, end);
        let mut uses: HashMap<&Text, Use> = HashMap::default();
        // Nodes that have gone are a part of the baseline too.
        for (_, node) in scene.cost_model.measurements().0.keys().filter(|(own, _)| own == cluster)
        {
            for track in scene.digests(cluster, node, week).flat_map(|digest| &digest.devices) {
                // A shared device's figure does not tell namespaces apart.
                let Some(tenant) = track.subject.pods.first().filter(|first| {
                    track.subject.pods.iter().all(|each| each.namespace == first.namespace)
                }) else {
                    continue;
                };
                let size = if track.subject.instance.is_some() {
                    tenant.compute_slices.0 as f32 / WHOLE_GPU_SLICES as f32
                } else {
                    1.0
                };
                let own = uses.entry(&tenant.namespace).or_insert_with(|| Use {
                    hourly: [None; HOURS],
                    recent: 0.0,
                    busiest: None,
                });
                let mut recent = 0.0;
                for (stretch, part) in track.during(week) {
                    let kernel = stretch.figures.gauge(GpuMetric::Utilization);
                    let busy = |part| kernel.sum * size * stretch.fraction(part) as f32;
                    for hour in
                        (part.start / HOUR..=(part.end - 1) / HOUR).filter(|_| kernel.seconds > 0.0)
                    {
                        *own.hourly[(end / HOUR - hour) as usize].get_or_insert(0.0) +=
                            busy(part.clamped(Span::new(hour * HOUR, (hour + 1) * HOUR)));
                    }
                    recent += part.overlap(lately).map_or(0.0, busy);
                }
                own.recent += recent;
                if recent > own.busiest.map_or(0.0, |(most, ..)| most) {
                    own.busiest = scene
                        .host(cluster, node)
                        .map(|host| (recent, host, &tenant.pod))
                        .or(own.busiest);
                }
            }
        }
        uses.into_iter()
            .filter_map(|(namespace, own)| leap(namespace, &own, lately))
            .collect::<Vec<_>>()
    };
    scene.ends.par_iter().flat_map_iter(of_cluster).collect()
}

fn leap(namespace: &Text, own: &Use, lately: Span) -> Option<Detection> {
    let baseline = || own.hourly[LEAP_HOURS_LEFT_OUT..].iter().flatten();
    let peak = baseline().fold(0.0, |a, &b| b.max(a)) / HOUR as f32;
    let busy = own.recent / LEAP_OVER as f32;
    let limit = (peak * LEAP_TIMES).max(peak + LEAP_GPUS_MIN);
    let (_, host, pod) = own.busiest.filter(|_| {
        baseline().count() >= LEAP_BASELINE_HOURS_MIN && busy * SLACK as f32 >= limit
    })?;
    let summary = format!(
        "{namespace} kept {busy:.1} GPUs busy in the last {}. In its busiest hour of the days before, it was {peak:.1}.",
        format_duration(LEAP_OVER)
    );
    let sign = host
        .sign(Rule::UseLeap, lately, f64::from(busy - peak), summary)
        .with_subject(namespace.clone())
        .with_past_threshold(busy >= limit);
    Some(Detection {
        pod: host
            .residents
            .values()
            .find(|each| host.is(each, namespace, pod))
            .map(|each| host.suspect(each)),
        ..sign
    })
}

/// A server's tokens, and its requests that ran or waited, over some seconds.
#[derive(Clone, Copy, Default)]
struct Load {
    seconds: f64,
    tokens: f64,
    requests: f64,
}

impl Load {
    fn sum(parts: impl Iterator<Item = Load>) -> Load {
        parts.fold(Load::default(), |a, b| Load {
            seconds: a.seconds + b.seconds,
            tokens: a.tokens + b.tokens,
            requests: a.requests + b.requests,
        })
    }

    fn during<'a>(
        tracks: &'a [&Track<InferenceServer, ServingTraffic>],
        window: Span,
    ) -> impl Iterator<Item = Load> + 'a {
        tracks.iter().flat_map(move |track| track.during(window)).map(|(stretch, part)| {
            let traffic = &stretch.figures;
            let fraction = stretch.fraction(part);
            Load {
                seconds: part.seconds() as f64,
                tokens: traffic.tokens * fraction,
                requests: (traffic.batch_sum + traffic.queue_sum) * fraction,
            }
        })
    }

    fn rate(self) -> f64 {
        self.tokens / self.seconds
    }

    fn demand(self) -> f64 {
        self.requests / self.seconds
    }
}

pub fn slowdowns(scene: &RuleContext) -> Vec<Detection> {
    let mut servers: HashMap<_, BTreeMap<&Text, Vec<&Track<InferenceServer, ServingTraffic>>>> =
        HashMap::default();
    for (&cluster, &end) in &scene.ends {
        for track in
            scene.digests(cluster, "", Span::new(end - DAY, end)).flat_map(|digest| &digest.servers)
        {
            let InferenceServer { namespace, pod, model, .. } = &track.subject;
            servers
                .entry((cluster, namespace.as_str(), pod.as_str()))
                .or_default()
                .entry(model)
                .or_default()
                .push(track);
        }
    }
    let mut signs = Vec::new();
    for host in scene.standing().filter(|_| !servers.is_empty()) {
        for resident in host.present().filter(|resident| resident.share > Share::ZERO) {
            let models = servers.get(&(
                host.cluster(),
                host.text(resident.pod.namespace),
                host.text(resident.pod.name),
            ));
            signs.extend(
                models
                    .into_iter()
                    .flat_map(BTreeMap::values)
                    .filter_map(|tracks| slowdown(host, resident, tracks)),
            );
        }
    }
    signs
}

fn slowdown(
    host: &NodeContext,
    resident: &NodePod,
    tracks: &[&Track<InferenceServer, ServingTraffic>],
) -> Option<Detection> {
    let end = host.window.end;
    let lately = Span::new(end - SLOW_OVER, end);
    let before = Span::new((end - DAY).max(resident.span.start), end - HOUR);
    let now = Load::sum(Load::during(tracks, lately));
    if now.seconds < SLOW_OVER as f64 / 2.0 || now.demand() < 1.0 {
        return None;
    }
    // Requests pile up in a slow server, so it is held to times with as many, or else with its usual number.
    let least = now.demand().min(Load::sum(Load::during(tracks, before)).demand()) / DEMAND_BAND;
    let usual = Load::sum(
        Load::during(tracks, before)
            .filter(|load| (least..=now.demand() * DEMAND_BAND).contains(&load.demand())),
    );
    let kept = now.rate() / usual.rate();
    if !(usual.seconds >= SLOW_BASELINE_MIN as f64 && kept <= SLOW_BELOW * SLACK) {
        return None;
    }
    let neighbours = new_neighbours(host, resident, Span::new(before.end, end));
    let beside = match neighbours.len() {
        0 => "It has no new neighbour.".into(),
        count => format!("New beside it: {}.", abbreviated_list(&neighbours, count)),
    };
    let summary = format!(
        "{} makes {:.0} tokens a second for {:.0} requests, where it made {:.0} for {:.0}. {beside}",
        host.path(resident),
        now.rate(),
        now.demand(),
        usual.rate(),
        usual.demand()
    );
    let sign = host.sign(Rule::Slowdown, lately, resident.share.to_f64() * (1.0 - kept), summary);
    Some(
        sign.with_pod(host.suspect(resident))
            .with_subject(tracks[0].subject.model.clone())
            .with_past_threshold(kept <= SLOW_BELOW),
    )
}

/// The GPU pods that came lately: to its cards if those are known, else to its node.
fn new_neighbours(host: &NodeContext, resident: &NodePod, lately: Span) -> Vec<String> {
    let cards = |pod: &NodePod| {
        let own = host
            .trace
            .allocations
            .iter()
            .filter(|holder| host.is(pod, &holder.value.namespace, &holder.value.pod));
        own.filter_map(|holder| Some(&holder.value.device.as_ref()?.card)).collect::<BTreeSet<_>>()
    };
    let own = cards(resident);
    let new = host
        .present()
        .filter(|other| other.share > Share::ZERO && lately.contains(other.span.start));
    new.filter(|other| own.is_empty() || !own.is_disjoint(&cards(other)))
        .map(|other| host.path(other))
        .collect()
}
