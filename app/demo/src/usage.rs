//! Turns the demo's loads into the rollups and traces that collectors would have delivered.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Span, Timestamp};
use slicebook_model::units::CostCategory;
use slicebook_model::usage::activity::{AssignedPod, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::{Measurements, Rollup, bucket_length_at_age};
use slicebook_model::usage::serving::{InferenceRuntime, InferenceServer, ServingTraffic};
use slicebook_model::usage::trace::Trace;
use slicebook_model::usage::track::{RollupBucket, Track};
use slicebook_model::usage::{DeviceId, GpuMetric, Reading, Spanned};

use crate::budgets::with_budgets;
use crate::devices::{DemoDevice, DeviceUse, assign_devices, healthy_trace};
use crate::incidents::{UNCOLLECTED, add_incidents};
use crate::load::{GpuLoad, STEP, ServingLoad, gpu_load, served_model, serving_load};

/// The collectors came later than the cost history.
const MEASURED_DAYS: i64 = 31;
/// So that any night of the last week can be audited.
const TRACED_DAYS: i64 = 8;
/// The upper bounds of the latency histogram's buckets, in milliseconds.
const LATENCY_BOUNDS: [u32; 9] = [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600];

/// Adds a month of usage, some days of traces, and budgets to the demo's costs.
pub fn with_usage(cost_model: CostModel) -> CostModel {
    let now = cost_model.observed_span().map_or(0, |observed| observed.end);
    let measured = Span::new((now / DAY - MEASURED_DAYS) * DAY, now);
    let traced = Span::new(now - TRACED_DAYS * DAY, now);
    let mut rollups = DailyRollups::default();
    let mut traces_by_node: BTreeMap<(Text, Text), Vec<Trace>> = BTreeMap::new();
    let gpu_periods = cost_model.gpu_node_periods().enumerate();
    for (index, node_period) in gpu_periods.filter(|(_, it)| it.span.overlap(measured).is_some()) {
        let machine = &node_period.machine;
        if !node_period.supply.selection.is_nvidia() || machine.node == UNCOLLECTED {
            continue;
        }
        let span = node_period.span.clamped(measured);
        let mut node = NodeSampler {
            cost_model: &cost_model,
            node_period,
            now,
            random: Rng::with_seed(index as u64),
        };
        let of_servers = node.server_rollup(measured);
        let devices = assign_devices(&cost_model, node_period, span);
        let of_devices = node.device_rollup(&devices, span);
        if let Some(span) = span.overlap(traced) {
            let mut trace = healthy_trace(&cost_model, node_period, &devices, span);
            trace.idle = idle_times(&of_devices);
            let key = (machine.cluster.clone(), machine.node.clone());
            traces_by_node.entry(key).or_default().push(trace);
        }
        rollups.add(&machine.cluster, &machine.node, of_devices, now);
        // Inference servers are scraped for the whole cluster, and so name no node.
        rollups.add(&machine.cluster, "", of_servers, now);
    }

    let traces = traces_by_node.into_iter().map(|((cluster, node), parts)| {
        let mut trace = Trace::merged(parts);
        add_incidents(&node, &mut trace, now);
        ((cluster, node), Arc::new(trace))
    });
    let measurements = Arc::new(rollups.into_measurements());
    let cost_model =
        cost_model.with_measurements(measurements).with_traces(Arc::new(traces.collect()));
    with_budgets(&cost_model, now)
}

/// Rollups by cluster, node and day, as coarse as a server keeps them at their age.
#[derive(Default)]
struct DailyRollups<'a>(BTreeMap<(&'a Text, &'a str, i64), Rollup>);

impl<'a> DailyRollups<'a> {
    fn add(&mut self, cluster: &'a Text, node: &'a str, rollup: Rollup, now: Timestamp) {
        for (day, of_day) in rollup.by_day() {
            let coarse = of_day.coarsened(bucket_length_at_age(now / DAY - day));
            let stored = self.0.entry((cluster, node, day)).or_default();
            stored.devices.extend(coarse.devices);
            stored.servers.extend(coarse.servers);
        }
    }

    fn into_measurements(self) -> Measurements {
        let mut measurements = Measurements::default();
        for ((cluster, node, day), rollup) in self.0 {
            measurements.node_mut(cluster, node).days.insert(day, Arc::new(rollup));
        }
        measurements
    }
}

/// Makes up the samples of one node period.
struct NodeSampler<'a> {
    cost_model: &'a CostModel,
    node_period: &'a NodePeriod,
    now: Timestamp,
    random: Rng,
}

impl NodeSampler<'_> {
    /// A track for each device and each time in which the same pods were on it.
    fn device_rollup(&mut self, devices: &[DemoDevice], window: Span) -> Rollup {
        let mut rollup = Rollup::default();
        for device in devices {
            let changes = device.uses.iter().flat_map(|it| [it.span.start, it.span.end]);
            for span in window.cut(changes) {
                rollup.devices.push(self.device_track(device, span));
            }
        }
        rollup
    }

    fn device_track(
        &mut self,
        device: &DemoDevice,
        span: Span,
    ) -> Track<DeviceAssignment, DeviceActivity> {
        let facts = self.cost_model.facts();
        let uses: Vec<&DeviceUse> =
            device.uses.iter().filter(|it| it.span.contains(span.start)).collect();
        let mut track = Track::new(DeviceAssignment {
            gpu_uuid: device.id.card.clone(),
            instance: device.id.instance,
            name: device.name.clone(),
            pods: uses.iter().map(|device_use| assigned_pod(facts, device_use)).collect(),
            ..DeviceAssignment::default()
        });
        for step in steps(span) {
            let mut load = GpuLoad::default();
            for DeviceUse { pod, share, .. } in &uses {
                let age = step.start - pod.bound().unwrap_or(0);
                let workload = facts.text(pod.workload);
                let of_pod = gpu_load(workload, step.start, age, self.now, &mut self.random);
                load.add(&of_pod, *share, device.size);
            }
            let reading = self.reading(&load, device.memory_mib);
            let activity = DeviceActivity::of(reading, Some(device.memory_mib), step.seconds());
            track.push_whole(step, activity);
        }
        track
    }

    /// A100s under MIG report no utilization without dcgm-exporter, and T4s no profiling metrics.
    fn reading(&self, load: &GpuLoad, memory_mib: u32) -> Reading {
        let pool = self.node_period.machine.pool.as_deref();
        let has_utilization = pool != Some("a100-partitions");
        let has_profiling = has_utilization && pool != Some("t4-shared");
        Reading(GpuMetric::ALL.map(|metric| match metric {
            GpuMetric::MemoryUsed => Some((load.memory * f64::from(memory_mib)) as u32),
            GpuMetric::Utilization => has_utilization.then_some(permille(load.utilization)),
            GpuMetric::Sm => has_profiling.then_some(permille(load.sm)),
            GpuMetric::Tensor => has_profiling.then_some(permille(load.tensor)),
            GpuMetric::Bandwidth => has_profiling.then_some(permille(load.bandwidth)),
            GpuMetric::Power => None,
        }))
    }

    /// A track for each pod that is an inference server.
    fn server_rollup(&mut self, window: Span) -> Rollup {
        let cost_model = self.cost_model;
        let facts = cost_model.facts();
        let pool = self.node_period.machine.pool.as_deref();
        let mut rollup = Rollup::default();
        for (row, span) in self.node_period.rows_in(window) {
            let pod = cost_model.pod(row.pod_version);
            let workload = facts.text(pod.workload);
            let Some((runtime, model)) = served_model(workload) else { continue };
            let share = cost_model.allocation(row).charged[CostCategory::Gpu as usize];
            let mut track = Track::new(InferenceServer {
                namespace: facts.text(pod.namespace).into(),
                pod: facts.text(pod.name).into(),
                model: model.into(),
                runtime,
                bounds: LATENCY_BOUNDS.into(),
            });
            for step in steps(span) {
                let load = serving_load(workload, pool, share, step.start, window.end);
                let jitter = 0.75 + 0.5 * self.random.f64();
                track.push_whole(step, traffic(&load, runtime, step.seconds() as f64, jitter));
            }
            rollup.servers.push(track);
        }
        rollup
    }
}

/// Cuts a span at each time that has a sample.
fn steps(span: Span) -> Vec<Span> {
    span.cut((span.start / STEP..=span.end / STEP).map(|step| step * STEP))
}

fn permille(fraction: f64) -> u32 {
    (fraction * 1000.0) as u32
}

fn assigned_pod(facts: &Facts, device_use: &DeviceUse) -> AssignedPod {
    AssignedPod {
        namespace: facts.text(device_use.pod.namespace).into(),
        pod: facts.text(device_use.pod.name).into(),
        compute_slices: (1, device_use.devices),
    }
}

fn traffic(
    load: &ServingLoad,
    runtime: InferenceRuntime,
    seconds: f64,
    jitter: f64,
) -> ServingTraffic {
    // TGI does not report its KV cache.
    let kv_cache = (runtime != InferenceRuntime::Tgi).then_some(load.kv_cache);
    let batch = Some(load.batch * jitter);
    let queue = Some((load.queue * jitter).floor());
    let mut traffic = ServingTraffic::from_gauges(batch, queue, kv_cache, seconds);
    traffic.tokens = load.tokens_per_second * seconds * jitter;

    let mut edges = vec![0.0];
    edges.extend(LATENCY_BOUNDS.map(f64::from));
    edges.push(f64::INFINITY);
    let slower: Vec<f64> =
        edges.into_iter().map(|edge| requests_slower_than(edge, traffic.tokens, load)).collect();
    traffic.latencies = slower.windows(2).map(|pair| pair[0] - pair[1]).collect();
    traffic
}

/// Each request has 200 tokens, and latencies are distributed exponentially.
fn requests_slower_than(milliseconds: f64, tokens: f64, load: &ServingLoad) -> f64 {
    if load.tokens_per_second > 0.0 {
        tokens / 200.0 * (-milliseconds / 1000.0 / load.latency_seconds).exp()
    } else {
        0.0
    }
}

/// The times in which each device's utilization was known to be zero.
fn idle_times(rollup: &Rollup) -> Vec<Spanned<DeviceId>> {
    let mut times = Vec::new();
    for Track { subject, buckets } in &rollup.devices {
        let idle = buckets.iter().filter(|bucket| {
            let utilization = bucket.figures.gauge(GpuMetric::Utilization);
            utilization.seconds > 0.0 && utilization.sum == 0.0
        });
        for span in Span::union(idle.map(RollupBucket::span)) {
            let device = DeviceId { card: subject.gpu_uuid.clone(), instance: subject.instance };
            times.push(Spanned { span, value: device });
        }
    }
    times
}
