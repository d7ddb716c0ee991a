//! What the demo's GPUs and inference servers did, with a story for each part of the Efficiency page.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::Arc;

use fastrand::Rng;

use super::devices::{self, DemoDevice, DeviceUse};
use super::incidents;
use super::pods::is_weekend;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::activity::{AssignedPod, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::{Measurements, Rollup, bucket_length_at_age};
use slicebook_model::usage::serving::{InferenceRuntime, InferenceServer, ServingTraffic};
use slicebook_model::usage::trace::Trace;
use slicebook_model::usage::track::{RollupBucket, Track};
use slicebook_model::usage::{DeviceId, GpuMetric, Reading, Spanned};

/// Its collectors came later than its cost history.
const MEASURED_DAYS: i64 = 31;
/// So that any night of the last week can be audited.
const TRACED_DAYS: i64 = 8;
const STEP: Timestamp = 20 * 60;
const BOUNDS: [u32; 9] = [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600];

/// From 0 at night to 1 in the afternoon.
fn daylight(time: Timestamp) -> f64 {
    let of_day = 0.5 - 0.5 * (TAU * ((time - 2 * HOUR) % DAY) as f64 / DAY as f64).cos();
    of_day * if is_weekend(time) { 0.7 } else { 1.0 }
}

/// The part of its memory that is used, its kernel activity, and SM, tensor and bandwidth activity as parts of that.
fn habit(
    workload: &str,
    time: Timestamp,
    [age, ago]: [Timestamp; 2],
    random: &mut Rng,
) -> [f64; 5] {
    let day = daylight(time);
    let noise = random.f64();
    match workload {
        "debug-shell" => [0.0; 5],
        "llm-pretrain" | "finetune" | "acoustic-train" if age < STEP => [0.0; 5],
        "thumbnailer" => {
            [0.3, if ago < 3 * HOUR { 0.99 } else { 0.04 + 0.08 * day }, 0.9, 0.01, 0.2]
        }
        "llm-pretrain" => [0.94, 0.99, 0.9, 0.62, 0.5],
        "finetune" | "acoustic-train" | "retrain" => [0.8, 0.86 + 0.1 * noise, 0.8, 0.5, 0.45],
        // Busy all the time, in single precision on tiny batches.
        "ablations" => [0.55, 1.0, 0.3, 0.05, 0.09],
        // Bound by memory, as an LLM server is.
        "chat-70b" => [0.91, 0.85 + 0.15 * day, 0.75, 0.12, 0.78],
        "summariser" => [0.9, 0.76 + 0.08 * noise, 0.6, 0.15, 0.6],
        "autocomplete" => {
            [0.9, 0.78 + 0.2 * day, 0.25 + 0.3 * day, 0.04 + 0.1 * day, 0.3 + 0.3 * day]
        }
        "translate" | "captioner" => [0.9, 0.08 + 0.2 * day * noise, 0.5, 0.15, 0.55],
        // Its model fills the card, and nobody calls it.
        "legacy-recommender" => [0.88, if noise < 0.03 { 0.05 } else { 0.0 }, 0.4, 0.2, 0.3],
        "feed-scorer" => [0.11, 0.04 + 0.14 * day * noise, 0.5, 0.3, 0.3],
        "notebook" => [0.35, if noise < 0.2 { noise * 3.0 } else { 0.0 }, 0.4, 0.2, 0.25],
        "detector-train" => [0.7, 0.45 + 0.25 * noise, 0.8, 0.45, 0.4],
        _ => [0.6, (0.25 + 0.6 * day) * (0.8 + 0.2 * noise), 0.65, 0.3, 0.4],
    }
}

fn devices(
    cost_model: &CostModel,
    node_period: &NodePeriod,
    benches: &[DemoDevice],
    window: Span,
    random: &mut Rng,
) -> Rollup {
    let facts = cost_model.facts();
    let mut digest = Rollup::default();
    let now = cost_model.observed_span().map_or(0, |covered| covered.end);
    // A100s under MIG tell no activity without dcgm-exporter, and the oldest cards no tensor activity.
    let pool = node_period.machine.pool.as_deref().unwrap_or_default();
    let tells_kernel = pool != "a100-partitions";
    let tells_tensor = pool != "t4-shared";
    for &DemoDevice { ref id, ref name, memory_mib, size, uses: ref turns, .. } in benches {
        for span in window.cut(turns.iter().flat_map(|turn| [turn.span.start, turn.span.end])) {
            let present: Vec<&DeviceUse> =
                turns.iter().filter(|turn| turn.span.contains(span.start)).collect();
            let tenant = |turn: &&DeviceUse| AssignedPod {
                namespace: facts.text(turn.pod.namespace).into(),
                pod: facts.text(turn.pod.name).into(),
                compute_slices: (1, turn.devices),
            };
            let tenants = present.iter().map(tenant).collect();
            let mut track = Track::new(DeviceAssignment {
                gpu_uuid: id.card.clone(),
                instance: id.instance,
                name: name.clone(),
                pods: tenants,
                ..DeviceAssignment::default()
            });
            for step in span.cut((span.start / STEP..=span.end / STEP).map(|step| step * STEP)) {
                let mut sums = [0.0; 5];
                for turn in &present {
                    let age = step.start - turn.pod.bound().unwrap_or(0);
                    let [memory, kernel, sm, tensor, bandwidth] = habit(
                        facts.text(turn.pod.workload),
                        step.start,
                        [age, now - step.start],
                        random,
                    );
                    let own = [memory, kernel, kernel * sm, kernel * tensor, kernel * bandwidth];
                    for (sum, own) in sums.iter_mut().zip(own) {
                        *sum += own * turn.share.to_f64() / size.to_f64();
                    }
                }
                let reading = Reading(GpuMetric::ALL.map(|gauge| {
                    match gauge {
                        GpuMetric::MemoryUsed => Some((sums[0] * f64::from(memory_mib)) as u32),
                        GpuMetric::Power => None,
                        _ => (tells_kernel && (tells_tensor || gauge == GpuMetric::Utilization))
                            .then(|| (sums[gauge as usize] * 1000.0) as u32),
                    }
                }));
                track.push_whole(
                    step,
                    DeviceActivity::of(reading, Some(memory_mib), step.seconds()),
                );
            }
            digest.devices.push(track);
        }
    }
    digest
}

/// Its tokens a second, its batch, its queue, its KV cache and its usual latency in seconds.
fn load(
    workload: &str,
    (node_period, share): (&NodePeriod, Share),
    time: Timestamp,
    now: Timestamp,
) -> [f64; 5] {
    let day = daylight(time);
    let is_slice = share < Share::ONE;
    match workload {
        "chat-70b" => {
            // Its users have been growing since the launch.
            let queue = (day - 0.45).max(0.0)
                * 60.0
                * (1.0 - (now - time) as f64 / (12 * DAY) as f64).max(0.0);
            [
                share.to_f64() * (150.0 + 450.0 * day),
                10.0 + 70.0 * day,
                queue,
                0.3 + 0.68 * day,
                2.0 + queue / 8.0,
            ]
        }
        // Memory bandwidth bounds it, so an H100 is hardly quicker than an L40S.
        "summariser" if node_period.machine.pool.as_deref() == Some("h100-llm") => {
            [900.0, 9.0 + 12.0 * day, 0.0, 0.35, 1.1]
        }
        "summariser" => [1390.0, 12.0 + 20.0 * day, 0.0, 0.8, 1.4],
        "autocomplete" if day < 0.45 => [45.0, 1.0, 0.0, 0.02, 0.15],
        "autocomplete" => [700.0 * day, 14.0 * day, 0.0, 0.2 * day, 0.2],
        "translate" => [
            40.0 + 160.0 * day,
            3.0 + 6.0 * day,
            0.0,
            if is_slice { 0.5 } else { 0.1 },
            if is_slice { 0.9 } else { 0.4 },
        ],
        "captioner" => [30.0 + 120.0 * day, 3.0 + 5.0 * day, 0.0, 0.05 * day, 0.3],
        "kiosk-chat" if now - time < 50 * MINUTE => [95.0, 8.0, 2.0, 0.5, 3.0],
        "kiosk-chat" => [240.0, 8.0, 0.0, 0.4, 1.2],
        _ => [0.0; 5],
    }
}

fn servers(
    cost_model: &CostModel,
    node_period: &NodePeriod,
    window: Span,
    random: &mut Rng,
) -> Vec<Track<InferenceServer, ServingTraffic>> {
    let facts = cost_model.facts();
    let mut tracks = Vec::new();
    for (row, span) in node_period.rows_in(window) {
        let pod = cost_model.pod(row.pod_version);
        let workload = facts.text(pod.workload);
        let share = cost_model.allocation(row).charged[0];
        let (runtime, model) = match workload {
            "chat-70b" => (InferenceRuntime::Vllm, "demo/chat-70B"),
            "summariser" => (InferenceRuntime::Sglang, "demo/summary-14B"),
            "autocomplete" => (InferenceRuntime::Vllm, "demo/code-15B"),
            "translate" => (InferenceRuntime::Tgi, ""),
            "captioner" => (InferenceRuntime::Vllm, "demo/caption-3B"),
            "kiosk-chat" => (InferenceRuntime::Vllm, "demo/kiosk-3B"),
            "legacy-recommender" => (InferenceRuntime::Vllm, "demo/recommend-7B"),
            _ => continue,
        };
        let [namespace, name] = [pod.namespace, pod.name].map(|symbol| facts.text(symbol).into());
        let mut track = Track::new(InferenceServer {
            namespace,
            pod: name,
            model: model.into(),
            runtime,
            bounds: BOUNDS.into(),
        });
        for step in span.cut((span.start / STEP..=span.end / STEP).map(|step| step * STEP)) {
            let [rate, batch, queue, cache, latency] =
                load(workload, (node_period, share), step.start, window.end);
            let seconds = step.seconds() as f64;
            let jitter = 0.75 + 0.5 * random.f64();
            let cache = Some(cache).filter(|_| runtime != InferenceRuntime::Tgi);
            let mut traffic = ServingTraffic::from_gauges(
                Some(batch * jitter),
                Some((queue * jitter).floor()),
                cache,
                seconds,
            );
            traffic.tokens = rate * seconds * jitter;
            let slower = |bound: f64| {
                if rate > 0.0 {
                    traffic.tokens / 200.0 * (-bound / 1000.0 / latency).exp()
                } else {
                    0.0
                }
            };
            let edges: Vec<f64> =
                [0.0].into_iter().chain(BOUNDS.map(f64::from)).chain([f64::INFINITY]).collect();
            traffic.latencies =
                edges.windows(2).map(|pair| slower(pair[0]) - slower(pair[1])).collect();
            track.push_whole(step, traffic);
        }
        tracks.push(track);
    }
    tracks
}

fn idle_times(digest: &Rollup) -> impl Iterator<Item = Spanned<DeviceId>> {
    digest.devices.iter().flat_map(|Track { subject: seat, buckets: stretches }| {
        let kernel =
            |stretch: &&RollupBucket<DeviceActivity>| stretch.figures.gauge(GpuMetric::Utilization);
        let idle = stretches
            .iter()
            .filter(|stretch| kernel(stretch).seconds > 0.0 && kernel(stretch).sum == 0.0);
        let device = DeviceId { card: seat.gpu_uuid.clone(), instance: seat.instance };
        Span::union(idle.map(RollupBucket::span))
            .into_iter()
            .map(move |span| Spanned { span, value: device.clone() })
    })
}

/// The demo's books, with a month of usage, some days of traces, and budgets.
pub fn with_usage(cost_model: CostModel) -> CostModel {
    let end = cost_model.observed_span().map_or(0, |covered| covered.end);
    let window = Span::new((end / DAY - MEASURED_DAYS) * DAY, end);
    let mut days: BTreeMap<(&Text, &str, i64), Rollup> = BTreeMap::new();
    let mut traces: BTreeMap<(Text, Text), Vec<Trace>> = BTreeMap::new();
    let is_collected = |node_period: &NodePeriod| {
        node_period.supply.selection.is_nvidia()
            && node_period.machine.node != incidents::UNCOLLECTED
    };
    for (index, node_period, _) in
        cost_model.node_periods_in(window).filter(|(_, node_period, _)| is_collected(node_period))
    {
        let span = node_period.span.clamped(window);
        let random = &mut Rng::with_seed(index as u64);
        let of_servers = Rollup {
            servers: servers(&cost_model, node_period, window, random),
            devices: Vec::new(),
        };
        let benches = devices::assign_devices(&cost_model, node_period, span);
        let of_devices = devices(&cost_model, node_period, &benches, span, random);
        if let Some(span) = span.overlap(Span::new(end - TRACED_DAYS * DAY, end)) {
            let trace = Trace {
                idle: idle_times(&of_devices).collect(),
                ..devices::trace(&cost_model, node_period, &benches, span)
            };
            traces
                .entry((node_period.machine.cluster.clone(), node_period.machine.node.clone()))
                .or_default()
                .push(trace);
        }
        for (node, digest) in [(node_period.machine.node.as_str(), of_devices), ("", of_servers)] {
            for (day, digest) in digest.by_day() {
                let all = days.entry((&node_period.machine.cluster, node, day)).or_default();
                let digest = digest.coarsened(bucket_length_at_age(end / DAY - day));
                all.devices.extend(digest.devices);
                all.servers.extend(digest.servers);
            }
        }
    }
    let mut measurements = Measurements::default();
    for ((cluster, node, day), digest) in days {
        measurements.node_mut(cluster, node).days.insert(day, Arc::new(digest));
    }
    let planted = |(key, parts): ((Text, Text), Vec<Trace>)| {
        let trace = incidents::planted(&key.1, Trace::merged(parts), end);
        (key, Arc::new(trace))
    };
    let traces = traces.into_iter().map(planted).collect();
    incidents::budgeted(
        cost_model.with_measurements(Arc::new(measurements)).with_traces(Arc::new(traces)),
        end,
    )
}
