//! Grants without use.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::RuleContext;
use crate::findings::{BASELINE_PERIOD, Detection, FindingDevice, Rule};
use slicebook_model::cluster::{PodEnding, StallReason};
use slicebook_model::text::{abbreviated_list, counted};
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp, format_duration};
use slicebook_model::units::Share;
use slicebook_model::usage::activity::{AssignedPod, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::trace::IDLE_BELOW_PERMILLE;
use slicebook_model::usage::track::Track;
use slicebook_model::usage::{DeviceId, GpuMetric};

/// Sums are in single precision, and a steady 1% is work.
const ROUNDING: f32 = 0.01;
/// So much of an idle time must have been measured.
const IDLE_KNOWN_MIN: f64 = 0.9;
/// Five restarts take this long. Before them it may have run well for weeks.
const CRASH_LOOP_MIN: Timestamp = 5 * MINUTE;
const USUAL_RUNS_MIN: usize = 5;
const USUAL_RUNS_WITHIN: Timestamp = 30 * DAY;
const OVERRUN_MIN: Timestamp = HOUR;
const OVERRUN_TIMES_MEDIAN: Timestamp = 3;
/// A run that is at most this many quarters of the longest is no news.
const OVERRUN_QUARTERS_OF_LONGEST: Timestamp = 5;

/// One device of one pod, since it last worked.
struct Lull<'a> {
    seat: &'a DeviceAssignment,
    tenant: &'a AssignedPod,
    busy_until: Timestamp,
    idle: Vec<Span>,
}

impl Lull<'_> {
    fn add(&mut self, track: &Track<DeviceAssignment, DeviceActivity>) {
        for stretch in
            track.buckets.iter().rev().take_while(|stretch| stretch.span().end > self.busy_until)
        {
            let kernel = stretch.figures.gauge(GpuMetric::Utilization);
            if kernel.seconds > 0.0
                && kernel.sum * 1000.0 >= kernel.seconds * (IDLE_BELOW_PERMILLE as f32 - ROUNDING)
            {
                return self.busy_until = stretch.span().end;
            }
            self.idle.extend((kernel.seconds > 0.0).then(|| stretch.span()));
        }
    }

    fn device(&self) -> DeviceId {
        DeviceId { card: self.seat.gpu_uuid.clone(), instance: self.seat.instance }
    }

    /// `None` unless it goes on, and is well enough known.
    fn span(&self, host: &NodeContext, resident: &NodePod) -> Option<Span> {
        let mut known = Span::new(self.busy_until, Span::ALWAYS.end)
            .within(&Span::union(self.idle.iter().copied()));
        // A stretch can be an hour long. The trace knows to the sample when the work in it stopped.
        let device = self.device();
        known.extend(
            host.trace
                .idle
                .iter()
                .filter(|idle| idle.value == device && idle.span.end >= self.busy_until)
                .map(|idle| idle.span),
        );
        let known = resident.span.within(&Span::union(known));
        let end = known.last()?.end;
        let mut seconds = 0;
        let starts = known.iter().rev().filter(|span| {
            seconds += span.seconds();
            seconds as f64 >= (end - span.start) as f64 * IDLE_KNOWN_MIN
        });
        Some(Span::new(starts.last()?.start, end)).filter(|_| host.window.end - end < HOUR)
    }
}

pub fn idle_holds(scene: &RuleContext) -> Vec<Detection> {
    let of_host = |host: &NodeContext| {
        let held = host
            .present()
            .filter(|resident| resident.share > Share::ZERO && resident.pod.stall.is_none());
        let pods: HashMap<_, _> = held
            .map(|each| ((host.text(each.pod.namespace), host.text(each.pod.name)), each))
            .collect();
        let since = pods
            .values()
            .map(|resident| resident.span.start)
            .fold(host.window.end, Timestamp::min)
            .max(host.window.end - BASELINE_PERIOD);
        let mut lulls: BTreeMap<_, Lull> = BTreeMap::new();
        for track in scene
            .digests(host.cluster(), host.name(), Span::new(since, host.window.end))
            .flat_map(|digest| &digest.devices)
        {
            let seat = &track.subject;
            for tenant in &seat.pods {
                let path = (tenant.namespace.as_str(), tenant.pod.as_str());
                if let Some(resident) = pods.get(&path) {
                    let new =
                        Lull { seat, tenant, busy_until: resident.span.start, idle: Vec::new() };
                    lulls.entry((path, &seat.gpu_uuid, seat.instance)).or_insert(new).add(track);
                }
            }
        }
        let mut idle: BTreeMap<_, Vec<(Span, &Lull)>> = BTreeMap::new();
        for ((path, ..), lull) in &lulls {
            // After a gap little of it is known, but a finding must stay open while no work has been seen.
            let is_long = |span: &Span| {
                span.end - span.start.min(lull.busy_until) >= Rule::IdleHold.spec().open_after / 2
            };
            let span = lull.span(host, pods[path]).filter(is_long);
            if let Some(span) = span {
                idle.entry(path).or_default().push((span, lull));
            }
        }
        idle.into_iter()
            .filter_map(|(path, lulls)| idle_hold(host, pods[path], &lulls))
            .collect::<Vec<_>>()
    };
    scene.hosts.par_iter().filter(|host| host.is_standing()).flat_map_iter(of_host).collect()
}

fn idle_hold(host: &NodeContext, resident: &NodePod, lulls: &[(Span, &Lull)]) -> Option<Detection> {
    let &(longest, first) = lulls.iter().min_by_key(|(span, _)| span.start)?;
    let alike = || {
        lulls
            .iter()
            .filter(|(span, _)| span.start <= longest.start + 10 * MINUTE)
            .map(|&(_, lull)| lull)
    };
    let part: f64 = alike()
        .map(|lull| {
            f64::from(lull.tenant.compute_slices.0) / f64::from(lull.tenant.compute_slices.1.max(1))
        })
        .sum();
    let names: Vec<_> =
        alike().map(|lull| lull.seat.name.as_str()).filter(|name| !name.is_empty()).collect();
    let devices =
        if names.is_empty() { "its GPUs".into() } else { abbreviated_list(&names, names.len()) };
    let summary = format!(
        "{} has run hardly a kernel on {devices} for {}.",
        host.path(resident),
        format_duration(longest.seconds())
    );
    let sign = host
        .sign(Rule::IdleHold, longest, resident.share.to_f64() * part.min(1.0), summary)
        .with_pod(host.suspect(resident));
    Some(Detection {
        device: (!names.is_empty())
            .then(|| FindingDevice { id: first.device(), name: first.seat.name.clone() }),
        ..sign
    })
}

pub fn never_started(scene: &RuleContext) -> Vec<Detection> {
    let sign = |host: &NodeContext, resident: &NodePod| {
        let path = host.path(resident);
        let end = host.window.end;
        let sign = |span, summary| {
            host.sign(Rule::NeverStarted, span, resident.share.to_f64(), summary)
                .with_pod(host.suspect(resident))
        };
        Some(match resident.pod.stall.filter(|_| resident.share > Share::ZERO)? {
            StallReason::Starting => sign(
                resident.span,
                format!(
                    "{path} got its node {} ago, and has not started.",
                    format_duration(resident.span.seconds())
                ),
            ),
            StallReason::Crashing => {
                sign(Span::new(end - CRASH_LOOP_MIN, end), format!("{path} is in a crash loop."))
                    .with_past_threshold(true)
            }
        })
    };
    scene
        .standing()
        .flat_map(|host| host.present().filter_map(move |resident| sign(host, resident)))
        .collect()
}

pub fn overruns(scene: &RuleContext) -> Vec<Detection> {
    let facts = scene.cost_model.facts();
    let is_long = |resident: &&NodePod| {
        resident.share > Share::ZERO
            && !resident.demand.is_service
            && resident.span.seconds() >= OVERRUN_MIN
    };
    let long: Vec<_> = scene
        .standing()
        .flat_map(|host| host.present().filter(is_long).map(move |resident| (host, resident)))
        .collect();
    let mut runs: HashMap<_, Vec<&_>> = long
        .iter()
        .map(|(_, each)| ((each.pod.namespace, each.pod.workload), Vec::new()))
        .collect();
    let since = scene.ends.values().min().map_or(0, |end| end - USUAL_RUNS_WITHIN);
    for pod in facts
        .pods
        .iter()
        .take_while(|_| !long.is_empty())
        .filter(|pod| matches!(pod.ending(), PodEnding::Finished(time) if time >= since))
    {
        if let Some(own) = runs.get_mut(&(pod.namespace, pod.workload)) {
            own.push(pod);
        }
    }
    let mut usual = HashMap::default();
    let sign = |(host, resident): (&NodeContext, &NodePod)| {
        let key = (resident.pod.namespace, resident.pod.workload);
        let (count, median, longest) =
            (*usual.entry((host.cluster().clone(), key)).or_insert_with(|| {
                let mut counted = HashSet::default();
                let own = runs[&key].iter().filter(|pod| {
                    facts.cluster(pod.origin) == host.cluster() && counted.insert(pod.identity)
                });
                let mut lengths: Vec<Timestamp> =
                    own.filter_map(|pod| Some(pod.ending().time()? - pod.bound()?)).collect();
                lengths.sort_unstable();
                // One run in twenty may itself have hung.
                (lengths.len() >= USUAL_RUNS_MIN).then(|| {
                    (
                        lengths.len(),
                        lengths[lengths.len() / 2],
                        lengths[(lengths.len() - 1) - lengths.len() / 20],
                    )
                })
            }))?;
        let limit = (median * OVERRUN_TIMES_MEDIAN).max(longest * OVERRUN_QUARTERS_OF_LONGEST / 4);
        (resident.span.seconds() >= limit).then(|| {
            let [path, held, usual] = [
                host.path(resident),
                format_duration(resident.span.seconds()),
                format_duration(median),
            ];
            let summary = format!(
                "{path} has run for {held}. Its workload's last {} usually took {usual}.",
                counted(count, "run")
            );
            let beyond = Span::new(resident.span.start + median, resident.span.end);
            host.sign(Rule::Overrun, beyond, resident.share.to_f64(), summary)
                .with_pod(host.suspect(resident))
        })
    };
    long.iter().copied().filter_map(sign).collect()
}
