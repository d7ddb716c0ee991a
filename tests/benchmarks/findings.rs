//! Measures how long the finding rules take, and their false and missed findings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use rayon::prelude::*;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::settings::{Budget, IdleTreatment, Settings};
use slicebook_analysis::findings::{BASELINE_PERIOD, FindingTracker, Rule};
use slicebook_model::cluster::{Batch, BatchSource, Facts, Observation, WatchPosition, read_item};
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp, rfc3339};
use slicebook_model::usage::activity::{AssignedPod, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::{Measurements, Rollup, bucket_length_at_age};
use slicebook_model::usage::serving::{
    InferenceRuntime, InferenceServer as Served, ServingTraffic,
};
use slicebook_model::usage::trace::{Trace, Traces};
use slicebook_model::usage::track::Track;
use slicebook_model::usage::{NodeUsage, ProcessOwner, Reading};
use slicebook_test_kit::node_sample::NodeSample;
use slicebook_test_kit::{Object, a100_node, pod, simulation};

use crate::collecting::{deliver, pack};
use crate::collector::{KNOWS_TOKEN, now};
use crate::synthetic::{DAYS, START};
use crate::{PROGRAM, Server, measure, median};

const GPUS: usize = 8;
const PODS_PER_GPU: i64 = 200;
const TEAMS: u32 = 40;

/// One node's pods, each with its GPU and its life. One node in fifty has a fault, and one in five
/// serves a model.
struct Node {
    index: usize,
    runs: Vec<(usize, Span, String)>,
}

impl Node {
    fn new(index: usize, period: Span, usual: Timestamp, seed: u64) -> Node {
        let mut random = Rng::with_seed(seed + index as u64);
        let mut runs = Vec::new();
        for gpu in 0..GPUS {
            let mut time = period.start;
            while time < period.end {
                let end = time + MINUTE + (random.f64().powi(3) * 4.0 * usual as f64) as i64;
                runs.push((
                    gpu,
                    Span::new(time, end),
                    format!(
                        "team-{}/w{}-{:x}",
                        random.u32(..TEAMS),
                        random.u8(..50),
                        random.u64(..)
                    ),
                ));
                time = end + random.i64(0..10 * MINUTE);
            }
        }
        Node { index, runs }
    }

    fn name(&self) -> String {
        format!("node-{}", self.index)
    }

    fn objects(
        &self,
        end: Timestamp,
    ) -> impl Iterator<Item = slicebook_model::cluster::ClusterObject> {
        let run = move |(_, span, path): &(usize, Span, String)| {
            let (team, name) = path.split_once('/').unwrap_or_default();
            let pod = pod(path, "gpu=1 cpu=4")
                .on(&self.name())
                .labels(&format!("team={team} job={name}"))
                .bound(&rfc3339(span.start));
            let pod = pod.owner("Job", name.split('-').next().unwrap_or_default());
            if span.end < end { pod.finished(&rfc3339(span.end)) } else { pod }
        };
        let node =
            a100_node(&self.name(), GPUS as u32).instance_type("p4de.24xlarge").region("us-east-1");
        let waiting =
            pod(&format!("team-0/next-{}", self.index), "gpu=4").waiting(&rfc3339(end - HOUR));
        let all = self
            .runs
            .iter()
            .map(run)
            .chain([node])
            .chain(self.index.is_multiple_of(10).then_some(waiting));
        all.filter_map(|object: Object| read_item(&object.0, "List").ok().flatten())
    }

    fn usage(&self, span: Span) -> NodeUsage {
        let runs = Vec::from_iter(self.runs.iter().filter(|run| run.1.overlap(span).is_some()));
        let moment = |time| {
            let present = runs.iter().filter(|run| run.1.contains(time));
            let sample = present
                .fold(NodeSample::of(GPUS as u32, &[]), |sample, (gpu, _, path)| {
                    sample.works(&format!("GPU-{gpu}"), path)
                });
            let sample = if self.index.is_multiple_of(50) {
                sample.process("GPU-0", "miner", ProcessOwner::Host)
            } else {
                sample
            };
            NodeUsage::from_snapshot(Span::new(time, time + 15), sample.0)
        };
        NodeUsage::merged((span.start..span.end).step_by(15).map(moment))
    }

    /// Of its devices and of its servers, as coarse as a server has them.
    fn rollups(&self, week: Span) -> [BTreeMap<i64, Rollup>; 2] {
        let mut devices = Vec::new();
        let mut servers = Vec::new();
        for (gpu, span, path) in
            self.runs.iter().filter_map(|(gpu, span, path)| Some((gpu, span.overlap(week)?, path)))
        {
            let (namespace, pod) = path.split_once('/').unwrap_or_default();
            let tenants = vec![AssignedPod {
                namespace: namespace.into(),
                pod: pod.into(),
                compute_slices: (7, 7),
            }];
            let mut track = Track::new(DeviceAssignment {
                gpu_uuid: format!("GPU-{gpu}").into(),
                pods: tenants,
                ..DeviceAssignment::default()
            });
            let kernel = if path.ends_with('0') { 0 } else { 700 };
            track.push(
                span,
                DeviceActivity::of(
                    Reading([Some(9000), Some(kernel), None, None, None, None]),
                    None,
                    span.seconds(),
                ),
            );
            devices.push(track);
            if self.index.is_multiple_of(5) {
                let mut track = Track::new(Served {
                    namespace: namespace.into(),
                    pod: pod.into(),
                    model: "m".into(),
                    runtime: InferenceRuntime::Vllm,
                    bounds: vec![],
                });
                let seconds = span.seconds() as f64;
                track.push(
                    span,
                    ServingTraffic {
                        tokens: 900.0 * seconds,
                        ..ServingTraffic::from_gauges(Some(8.0), Some(0.0), None, seconds)
                    },
                );
                servers.push(track);
            }
        }
        let aged = |rollup: Rollup| {
            rollup
                .by_day()
                .into_iter()
                .map(|(day, own)| (day, own.coarsened(bucket_length_at_age(week.end / DAY - day))))
                .collect()
        };
        [Rollup { devices, servers: vec![] }, Rollup { servers, devices: vec![] }].map(aged)
    }
}

/// Every rule and ten budgets, on 90 days of pods, a week of rollups and an hour of traces.
pub fn inspection(gpus: usize) -> Result<()> {
    let period = Span::new(START, START + DAYS * DAY - HOUR);
    let seed = crate::seed()?;
    let nodes: Vec<Node> = (0..gpus / GPUS)
        .map(|index| Node::new(index, period, period.seconds() / PODS_PER_GPU, seed))
        .collect();
    let mut facts = Facts::history();
    let mut measurements = Measurements::default();
    let mut traces = Traces::new();
    let hour = Span::new(period.end - HOUR, period.end);
    let week = Span::new(period.end - BASELINE_PERIOD, period.end);
    for some in nodes.chunks(64) {
        let made = |node: &Node| {
            (
                Vec::from_iter(node.objects(period.end)),
                node.rollups(week),
                Trace::of(hour, &node.usage(hour)),
            )
        };
        for (node, (objects, rollups, trace)) in
            some.iter().zip(some.par_iter().map(made).collect::<Vec<_>>())
        {
            facts.add_batch(Batch { objects, ..Batch::new("lab", BatchSource::Files, period) })?;
            traces.insert(("lab".into(), node.name().into()), trace.into());
            for (name, days) in [node.name(), String::new()].iter().zip(rollups) {
                for (day, rollup) in days {
                    let all = Arc::make_mut(
                        measurements.node_mut("lab", name).days.entry(day).or_default(),
                    );
                    all.devices.extend(rollup.devices);
                    all.servers.extend(rollup.servers);
                }
            }
        }
    }
    let budget = |team| Budget {
        name: format!("Team {team}").into(),
        filter: format!("owner = team-{team}"),
        amount: 1e5,
        currency: "USD".into(),
        idle: IdleTreatment::Apart,
    };
    let settings = Settings { budgets: (0..10).map(budget).collect(), ..Settings::default() };
    let cost_model = CostModel::open(facts, settings, Provenance::Database)?
        .with_measurements(measurements.into())
        .with_traces(traces.into());
    let mut tracker = FindingTracker::default();
    let mut inspect = || {
        let start = Instant::now();
        tracker.inspect(&cost_model, period.end);
        start.elapsed()
    };
    let first = inspect();
    let usual = median(11, |_| Ok(inspect()))?;
    let mined =
        tracker.findings.iter().filter(|finding| finding.detection.rule == Rule::HostUse).count();
    ensure!(mined == nodes.len().div_ceil(50), "{mined} of the faults were found");
    let pods: usize = nodes.iter().map(|node| node.runs.len()).sum();
    println!(
        "One inspection of {gpus} GPUs and {pods} pods (SEED={seed}): {usual:.0?}, the first {first:.0?}, with {} findings",
        tracker.findings.len()
    );
    Ok(())
}

/// Half an hour of deliveries, and then each way to ask.
pub fn server(gpus: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let end = now() + 2 * MINUTE;
    let seed = crate::seed()?;
    let database = format!("sqlite://{}", folder.path().join("costs.db").display());
    let period = Span::new(end - 30 * MINUTE, end);
    let nodes: Vec<Node> =
        (0..gpus / GPUS).map(|index| Node::new(index, period, 4 * HOUR, seed)).collect();
    let server = Server::start(&format!("--database {database} {KNOWS_TOKEN}"));
    let observations = nodes
        .iter()
        .flat_map(|node| node.objects(end))
        .map(|object| Observation::since(period.start, object))
        .collect();
    let link = Some(WatchPosition { run: 1, first: 0, last: 0, lists_everything: true });
    deliver(
        &server.agent,
        &server.running,
        &pack(
            "",
            0,
            DeliveryContent {
                watch_position: link,
                observations,
                ..DeliveryContent::empty(period)
            },
        ),
    )?;
    let minutes = |node: &Node| {
        (0..30).try_for_each(|minute| {
            let span = Span::new(
                period.start + i64::from(minute) * MINUTE,
                period.start + i64::from(minute + 1) * MINUTE,
            );
            deliver(
                &server.agent,
                &server.running,
                &pack(
                    &node.name(),
                    minute,
                    DeliveryContent {
                        usage: Some(node.usage(span)),
                        ..DeliveryContent::empty(span)
                    },
                ),
            )
        })
    };
    rayon::ThreadPoolBuilder::new()
        .num_threads(16)
        .build()?
        .install(|| nodes.par_iter().try_for_each(minutes))?;
    drop(server);

    let server = Server::start(&format!("--database {database}"));
    println!(
        "Findings of {gpus} GPUs over HTTP (SEED={seed}). The first after a start: {:.0?}",
        server.time("findings")?
    );
    let id =
        server.running.ask("findings")["findings"][0]["id"].as_str().unwrap_or_default().to_owned();
    for request in [
        "findings",
        "findings-page",
        &format!("findings-page?finding={id}"),
        "findings-page?part=nodes",
        "audit.csv?device=node-7",
    ] {
        println!("  {request}: {:.1?}", median(21, |_| server.time(request))?);
    }
    for (name, source) in [
        ("a server", ["--server", &server.running.url]),
        ("the database", ["--database", &database]),
    ] {
        let (time, memory) =
            measure(&[PROGRAM, "findings", "--fail-on", "never", source[0], source[1]])?;
        println!("  slicebook findings, from {name}: {time:.0?}, {memory} MB");
    }
    Ok(())
}

pub fn month() -> Result<()> {
    let seed = crate::seed()?;
    let (healthy, faulty) =
        rayon::join(|| simulation::run(seed, 30, 0), || simulation::run(seed + 1, 30, 10));
    for (name, outcome) in [("A healthy month", &healthy), ("A month with faults", &faulty)] {
        let (integrity, others): (Vec<_>, Vec<_>) = outcome
            .others
            .iter()
            .partition(|finding| finding.detection.rule.spec().nist_control.is_some());
        let mut rules: BTreeMap<&str, usize> = BTreeMap::new();
        for finding in others.iter() {
            *rules.entry(finding.detection.rule.name()).or_default() += 1;
        }
        println!(
            "{name} (SEED={seed}): {:?}\n  {} unplanted integrity findings {integrity:?}; other findings: {rules:?}",
            outcome.events,
            integrity.len()
        );
    }
    let delays: Vec<Timestamp> =
        faulty.faults.iter().filter_map(|fault| Some(fault.found? - fault.due)).collect();
    let timely = delays.iter().filter(|delay| (0..=5 * MINUTE).contains(delay)).count();
    println!(
        "  {timely} of {} faults found within five minutes, the latest after {:?} s",
        faulty.faults.len(),
        delays.iter().max()
    );
    Ok(())
}
