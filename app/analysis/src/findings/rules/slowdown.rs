//! The rule `slowdown`: an inference server's throughput dropped while its demand did not.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slicebook_model::text::{Text, abbreviated_list};
use slicebook_model::time::{DAY, HOUR, MINUTE, Seconds, Span};
use slicebook_model::usage::serving::InferenceServer;

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::{RuleContext, ServerTrack};
use crate::tracker::{Detection, Rule};

/// The recent time that is compared with the baseline.
const RECENT: Seconds = 15 * MINUTE;
/// A server is slow at this fraction of its usual throughput or less.
const SLOW_FRACTION: f64 = 0.6;
/// A finding stays open until throughput is this factor above that, so it does not flicker.
const HYSTERESIS: f64 = 1.2;
const BASELINE_MIN: Seconds = HOUR;
/// Demands within this ratio of each other are comparable.
const COMPARABLE_DEMAND_RATIO: f64 = 1.25;

/// A server's tokens and requests over some seconds.
#[derive(Clone, Copy, Default)]
struct Load {
    seconds: f64,
    tokens: f64,
    /// The requests that ran or waited, times the seconds for which they did.
    request_seconds: f64,
}

impl Load {
    /// One load for each rollup bucket in the window.
    fn by_bucket(tracks: &[&ServerTrack], window: Span) -> impl Iterator<Item = Load> {
        tracks.iter().flat_map(move |track| track.during(window)).map(|(bucket, piece)| {
            let traffic = &bucket.figures;
            let fraction = bucket.fraction(piece);
            Load {
                seconds: piece.seconds() as f64,
                tokens: traffic.tokens * fraction,
                request_seconds: (traffic.batch_sum + traffic.queue_sum) * fraction,
            }
        })
    }

    fn total(loads: impl Iterator<Item = Load>) -> Load {
        let mut total = Load::default();
        for load in loads {
            total.seconds += load.seconds;
            total.tokens += load.tokens;
            total.request_seconds += load.request_seconds;
        }
        total
    }

    fn tokens_per_second(self) -> f64 {
        self.tokens / self.seconds
    }

    /// The mean number of requests that ran or waited.
    fn demand(self) -> f64 {
        self.request_seconds / self.seconds
    }
}

type TracksByModel<'a> = BTreeMap<&'a Text, Vec<&'a ServerTrack>>;

pub fn slowdowns(context: &RuleContext) -> Vec<Detection> {
    // By cluster, namespace and pod.
    let mut servers: HashMap<(&Text, &str, &str), TracksByModel> = HashMap::default();
    for (&cluster, &end) in &context.last_observed {
        for track in context.server_tracks(cluster, Span::new(end - DAY, end)) {
            let InferenceServer { namespace, pod, model, .. } = &track.subject;
            let models = servers.entry((cluster, namespace, pod)).or_default();
            models.entry(model).or_default().push(track);
        }
    }
    if servers.is_empty() {
        return Vec::new();
    }

    let mut detections = Vec::new();
    for node in context.live_nodes() {
        for pod in node.current_gpu_pods() {
            let (namespace, name) = node.name_of(pod);
            let Some(models) = servers.get(&(node.cluster(), namespace, name)) else { continue };
            for tracks in models.values() {
                detections.extend(slowdown(node, pod, tracks));
            }
        }
    }
    detections
}

/// The load in the parts of `baseline` whose demand is comparable to the `current` one.
fn comparable_load(tracks: &[&ServerTrack], baseline: Span, current: Load) -> Load {
    // Requests pile up in a slow server, so the range reaches down to its usual demand.
    let usual_demand = Load::total(Load::by_bucket(tracks, baseline)).demand();
    let least = current.demand().min(usual_demand) / COMPARABLE_DEMAND_RATIO;
    let most = current.demand() * COMPARABLE_DEMAND_RATIO;
    let loads = Load::by_bucket(tracks, baseline);
    Load::total(loads.filter(|load| (least..=most).contains(&load.demand())))
}

/// Checks one model on one pod.
fn slowdown(node: &NodeContext, pod: &NodePod, tracks: &[&ServerTrack]) -> Option<Detection> {
    let end = node.window.end;
    let recent = Span::new(end - RECENT, end);
    let baseline = Span::new((end - DAY).max(pod.span.start), end - HOUR);
    let current = Load::total(Load::by_bucket(tracks, recent));
    if current.seconds < RECENT as f64 / 2.0 || current.demand() < 1.0 {
        return None;
    }
    let usual = comparable_load(tracks, baseline, current);
    let throughput_fraction = current.tokens_per_second() / usual.tokens_per_second();
    let is_slow = throughput_fraction <= SLOW_FRACTION * HYSTERESIS;
    if usual.seconds < BASELINE_MIN as f64 || !is_slow {
        return None;
    }

    let neighbours = new_neighbours(node, pod, Span::new(baseline.end, end));
    let neighbour_note = if neighbours.is_empty() {
        "It has no new neighbour.".into()
    } else {
        format!("New beside it: {}.", abbreviated_list(&neighbours, neighbours.len()))
    };
    let summary = format!(
        "{} generates {:.0} tokens a second for {:.0} requests, \
         down from {:.0} for {:.0}. {neighbour_note}",
        node.path_of(pod),
        current.tokens_per_second(),
        current.demand(),
        usual.tokens_per_second(),
        usual.demand()
    );
    let wasted_gpus = pod.share.to_f64() * (1.0 - throughput_fraction);
    let detection = node
        .detection(Rule::Slowdown, recent, wasted_gpus, summary)
        .with_pod(node.describe_pod(pod))
        .with_subject(tracks[0].subject.model.clone());
    Some(detection.with_past_threshold(throughput_fraction <= SLOW_FRACTION))
}

/// The UUIDs of the physical GPUs that the kubelet allocated to a pod.
fn physical_gpus<'a>(node: &NodeContext<'a>, pod: &NodePod) -> BTreeSet<&'a Text> {
    node.trace
        .allocations
        .iter()
        .map(|allocation| &allocation.value)
        .filter(|allocation| node.has_name(pod, &allocation.namespace, &allocation.pod))
        .filter_map(|allocation| Some(&allocation.device.as_ref()?.card))
        .collect()
}

/// The GPU pods that arrived during `span`: on the pod's GPUs if those are known, else on its node.
fn new_neighbours(node: &NodeContext, pod: &NodePod, span: Span) -> Vec<String> {
    let gpus = physical_gpus(node, pod);
    node.current_gpu_pods()
        .filter(|other| span.contains(other.span.start))
        .filter(|other| gpus.is_empty() || !gpus.is_disjoint(&physical_gpus(node, other)))
        .map(|other| node.path_of(other))
        .collect()
}
