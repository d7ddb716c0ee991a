//! The rule `use_leap`: a namespace keeps far more GPUs busy than in any hour of the last week.

use foldhash::HashMap;
use rayon::prelude::*;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, MINUTE, Seconds, Span, Timestamp, format_duration};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{AssignedPod, DeviceAssignment, WHOLE_GPU_SLICES};

use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::{DeviceTrack, RuleContext};
use crate::findings::windows::BASELINE_PERIOD;
use crate::tracker::{Detection, Rule};

/// The recent time that is compared with the baseline.
const RECENT: Seconds = 30 * MINUTE;
/// A spike is at least this many times the baseline's peak, and at least this many GPUs above it.
const SPIKE_FACTOR: f32 = 2.0;
const SPIKE_GPUS_MIN: f32 = 2.0;
/// A finding stays open until usage is this factor below the threshold, so it does not flicker.
const HYSTERESIS: f32 = 1.2;
const HISTORY_HOURS: usize = (BASELINE_PERIOD / HOUR) as usize;
/// The last day is not in the baseline, so a spike stays one for that long.
const EXCLUDED_HOURS: usize = 24;
const BASELINE_HOURS_MIN: usize = 72;

/// One namespace's busy GPU-seconds in one cluster.
struct NamespaceUsage<'a> {
    /// The latest hour is first. `None` where none of its devices was measured.
    hourly: [Option<f32>; HISTORY_HOURS],
    recent: f32,
    busiest: Option<BusiestPod<'a>>,
}

/// The pod whose device had most of a namespace's recent usage.
#[derive(Clone, Copy)]
struct BusiestPod<'a> {
    busy_seconds: f32,
    node: &'a NodeContext<'a>,
    name: &'a Text,
}

pub fn usage_spikes(context: &RuleContext) -> Vec<Detection> {
    let clusters = context.last_observed.par_iter();
    clusters.flat_map_iter(|(cluster, &end)| cluster_spikes(context, cluster, end)).collect()
}

fn cluster_spikes(context: &RuleContext, cluster: &Text, end: Timestamp) -> Vec<Detection> {
    let week = Span::new((end / HOUR + 1) * HOUR - BASELINE_PERIOD, end);
    let recent = Span::new(end - RECENT, end);
    let mut namespaces: HashMap<&Text, NamespaceUsage> = HashMap::default();
    // Nodes that have gone are part of the baseline too, so this is not `context.nodes`.
    for (node_cluster, node_name) in context.cost_model.measurements().0.keys() {
        if node_cluster != cluster {
            continue;
        }
        for track in context.device_tracks(cluster, node_name, week) {
            let Some(pod) = pod_of_sole_namespace(&track.subject) else { continue };
            let usage = namespaces.entry(&pod.namespace).or_insert_with(NamespaceUsage::new);
            let busy_seconds = usage.add(track, device_gpus(&track.subject, pod), week, recent);
            if busy_seconds > usage.busiest.map_or(0.0, |busiest| busiest.busy_seconds)
                && let Some(node) = context.node(cluster, node_name)
            {
                usage.busiest = Some(BusiestPod { busy_seconds, node, name: &pod.pod });
            }
        }
    }
    namespaces.iter().filter_map(|(namespace, usage)| usage.spike(namespace, recent)).collect()
}

/// A device's first pod. `None` if namespaces share it, since its figures do not tell them apart.
fn pod_of_sole_namespace(device: &DeviceAssignment) -> Option<&AssignedPod> {
    let first = device.pods.first()?;
    device.pods.iter().all(|pod| pod.namespace == first.namespace).then_some(first)
}

/// The fraction of a physical GPU that a device is.
fn device_gpus(device: &DeviceAssignment, pod: &AssignedPod) -> f32 {
    let (slices, _) = pod.compute_slices;
    if device.instance.is_some() { slices as f32 / WHOLE_GPU_SLICES as f32 } else { 1.0 }
}

impl NamespaceUsage<'_> {
    fn new() -> Self {
        NamespaceUsage { hourly: [None; HISTORY_HOURS], recent: 0.0, busiest: None }
    }

    /// Adds a device of `gpus` physical GPUs. Returns its busy GPU-seconds in `recent`.
    fn add(&mut self, track: &DeviceTrack, gpus: f32, week: Span, recent: Span) -> f32 {
        let latest_hour = week.end / HOUR;
        let mut recent_seconds = 0.0;
        for (bucket, piece) in track.during(week) {
            let utilization = bucket.figures.gauge(GpuMetric::Utilization);
            let busy_seconds_in = |span| utilization.sum * gpus * bucket.fraction(span) as f32;
            if utilization.seconds > 0.0 {
                for hour in piece.start / HOUR..=(piece.end - 1) / HOUR {
                    let within_hour = piece.clamped(Span::new(hour * HOUR, (hour + 1) * HOUR));
                    let total = self.hourly[(latest_hour - hour) as usize].get_or_insert(0.0);
                    *total += busy_seconds_in(within_hour);
                }
            }
            if let Some(overlap) = piece.overlap(recent) {
                recent_seconds += busy_seconds_in(overlap);
            }
        }
        self.recent += recent_seconds;
        recent_seconds
    }

    fn spike(&self, namespace: &Text, recent: Span) -> Option<Detection> {
        let BusiestPod { node, name, .. } = self.busiest?;
        let baseline = self.hourly[EXCLUDED_HOURS..].iter().flatten().copied();
        if baseline.clone().count() < BASELINE_HOURS_MIN {
            return None;
        }
        let peak_gpus = baseline.fold(0.0, f32::max) / HOUR as f32;
        let busy_gpus = self.recent / RECENT as f32;
        let threshold = (peak_gpus * SPIKE_FACTOR).max(peak_gpus + SPIKE_GPUS_MIN);
        if busy_gpus * HYSTERESIS < threshold {
            return None;
        }

        let summary = format!(
            "{namespace} kept {busy_gpus:.1} GPUs busy in the last {}. \
             In its busiest hour of the days before, it was {peak_gpus:.1}.",
            format_duration(RECENT)
        );
        let detection = node
            .detection(Rule::UseLeap, recent, f64::from(busy_gpus - peak_gpus), summary)
            .with_subject(namespace.clone())
            .with_past_threshold(busy_gpus >= threshold);
        let pod = node.pods.values().find(|pod| node.has_name(pod, namespace, name));
        Some(Detection { pod: pod.map(|pod| node.describe_pod(pod)), ..detection })
    }
}
