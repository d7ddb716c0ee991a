//! Times efficiency queries beside Prometheus, on a week of 1,000 GPUs sampled every 15 s.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp, rfc3339};
use slicebook_model::usage::serving::{Scrape, ScrapeTracker};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, NodeUsage, Reading, SampleSeries, Spanned,
};
use slicebook_test_kit::{a100_node, dump, pod};

use crate::collecting::{deliver, pack};
use crate::collector::{KNOWS_TOKEN, count, now};
use crate::program::Home;
use crate::prometheus::{Prometheus, series};
use crate::{Server, measure, median};

const NODES: usize = 125;
const GPUS: usize = 8;
const EVERY: Timestamp = 15;
/// A server packs sixty deliveries at a time, and a week is three times so many of this length.
const DELIVERY: Timestamp = 56 * 60;

/// One GPU's pods, one after another. Every fifth node serves a model.
struct Lane {
    node: usize,
    gpu: usize,
    pods: Vec<(Span, String)>,
}

impl Lane {
    fn serves(&self) -> bool {
        self.node.is_multiple_of(5)
    }

    fn namespace(&self) -> String {
        format!("team-{}", (self.node + self.gpu) % 40)
    }

    fn uuid(&self) -> String {
        format!("GPU-{:08}-0000-0000-0000-{:012}", self.node, self.gpu)
    }

    fn readings(&self, span: Span) -> Vec<(Timestamp, Reading)> {
        let mut random = Rng::with_seed((span.start as usize + self.node * GPUS + self.gpu) as u64);
        let mut reading = || {
            let kernel = 10 * random.u32(..=10 + 12 * self.gpu as u32);
            Reading(
                [
                    random.u32(20_000..30_000),
                    kernel,
                    kernel / 2,
                    random.u32(..=kernel),
                    random.u32(..=kernel),
                    300,
                ]
                .map(Some),
            )
        };
        (span.start..span.end).step_by(EVERY as usize).map(|time| (time, reading())).collect()
    }
}

fn lanes(week: Span) -> Vec<Lane> {
    let mut random = Rng::with_seed(6);
    let lane = |index: usize| {
        let mut lane = Lane { node: index / GPUS, gpu: index % GPUS, pods: Vec::new() };
        let mut time = week.start;
        while time < week.end {
            let end = (time + EVERY * random.i64(20..if lane.serves() { 20_000 } else { 3000 }))
                .min(week.end);
            lane.pods
                .push((Span::new(time, end), format!("w{}-{:x}", random.u8(..5), random.u64(..))));
            time = end;
        }
        lane
    };
    (0..NODES * GPUS).map(lane).collect()
}

fn history(lanes: &[Lane]) -> String {
    let pods = lanes.iter().flat_map(|lane| {
        lane.pods.iter().map(|(span, name)| {
            let workload = if lane.serves() { "llm" } else { &name[..2] };
            let pod = pod(&format!("{}/{name}", lane.namespace()), "gpu=1")
                .on(&format!("node-{}", lane.node));
            pod.owner("Job", workload).ran(&rfc3339(span.start), &rfc3339(span.end))
        })
    });
    dump(
        &pods
            .chain((0..NODES).map(|node| a100_node(&format!("node-{node}"), GPUS as u32)))
            .collect::<Vec<_>>(),
    )
}

fn usage(lanes: &[Lane], span: Span) -> NodeUsage {
    let mut usage = NodeUsage::default();
    for lane in lanes {
        let device = DeviceId { card: lane.uuid().into(), instance: None };
        usage.cards.push(Spanned {
            span,
            value: PhysicalGpu {
                uuid: device.card.clone(),
                memory_mib: Some(81920),
                ..PhysicalGpu::default()
            },
        });
        for (span, name) in
            lane.pods.iter().filter_map(|(life, name)| Some((life.overlap(span)?, name)))
        {
            let namespace = lane.namespace().into();
            let device = Some(device.clone());
            usage.holders.push(Spanned {
                span,
                value: ContainerAllocation {
                    namespace,
                    pod: name.into(),
                    container: "main".into(),
                    device,
                    granted: None,
                },
            });
        }
        usage.series.push(SampleSeries { device, pid: None, samples: lane.readings(span) });
    }
    usage
}

fn traffic(lanes: &[Lane], span: Span) -> DeliveryContent {
    let mut content = DeliveryContent::empty(span);
    for (lane, (life, name)) in lanes
        .iter()
        .filter(|lane| lane.serves())
        .flat_map(|lane| lane.pods.iter().map(move |pod| (lane, pod)))
    {
        let mut follower = ScrapeTracker::new(&lane.namespace(), name);
        for time in
            life.overlap(span).into_iter().flat_map(|span| (span.start..=span.end).step_by(60))
        {
            let bucket = |bound: i64| {
                format!(
                    "vllm:e2e_request_latency_seconds_bucket{{le=\"{}\"}} {}\n",
                    if bound > 20 { "+Inf".into() } else { bound.to_string() },
                    (time - life.start) * bound
                )
            };
            let page = format!(
                "vllm:generation_tokens_total {}\nvllm:num_requests_running {}\nvllm:num_requests_waiting 0\n",
                (time - life.start) * 900,
                time % 37
            );
            follower.observe(
                time,
                Scrape::of_page(&(page + &(1..=21).map(bucket).collect::<String>())),
            );
        }
        content.servers.extend(follower.take());
    }
    content
}

/// The heatmap's numbers alone: each GPU's mean GPU utilization in each hour.
fn time_prometheus(home: &Home, lanes: &[Lane], week: Span, parts: &[Span]) -> Result<Duration> {
    let activity = |lane: &Lane, span| {
        let percent = |(time, reading): (_, Reading)| {
            (time, f64::from(reading[GpuMetric::Utilization].unwrap_or(0) / 10))
        };
        series(
            &[("UUID", &lane.uuid()), ("__name__", "DCGM_FI_DEV_GPU_UTIL")],
            lane.readings(span).into_iter().map(percent),
        )
    };
    let writes =
        parts.iter().map(|&span| lanes.iter().flat_map(|lane| activity(lane, span)).collect());
    let query = "query=avg_over_time(DCGM_FI_DEV_GPU_UTIL%5B1h%5D)&step=1h";
    let path = format!("query_range?{query}&start={}&end={}", week.start + HOUR, week.end);
    let (time, found) = Prometheus::filled(home, writes)?.time(&path, 5)?;
    ensure!(found.len() == lanes.len(), "Prometheus lacks series");
    Ok(time)
}

pub fn run() -> Result<()> {
    // It ends at midnight, when the most is still kept by five minutes.
    let week = Span::new((now() / DAY - 7) * DAY, now() / DAY * DAY);
    let home = Home::new();
    let lanes = lanes(week);
    let dates = format!("from={}&to={}", rfc3339(week.start), rfc3339(week.end));
    let parts: Vec<Span> = (week.start..week.end)
        .step_by(DELIVERY as usize)
        .map(|start| Span::new(start, start + DELIVERY))
        .collect();
    let file = home.path("costs.db");
    let database = format!("--database sqlite://{}", home.path("costs.db").display());
    home.write("history.json", history(&lanes));
    home.run(&format!(
        "import history.json --history --cluster lab --prices prices.csv {database} --{}",
        dates.replace('&', " --")
    ));
    let server = Server::start(&format!("{KNOWS_TOKEN} {database}"));
    for (&span, sequence) in parts.iter().zip(0..) {
        for own in lanes.chunks(GPUS) {
            let content =
                DeliveryContent { usage: Some(usage(own, span)), ..DeliveryContent::empty(span) };
            deliver(
                &server.agent,
                &server.running,
                &pack(&format!("node-{}", own[0].node), sequence, content),
            )?;
        }
        deliver(&server.agent, &server.running, &pack("", sequence, traffic(&lanes, span)))?;
    }
    let unsettled = "SELECT (SELECT COUNT(*) FROM inbox) + (SELECT COUNT(*) FROM rollups, rollup_states WHERE grain = 300 AND day < newest_day)";
    while count(&file, unsettled) > 0 {
        std::thread::sleep(Duration::from_secs(1));
    }
    let [samples, rollups] =
        ["SELECT SUM(LENGTH(body)) FROM usage", "SELECT SUM(LENGTH(body)) FROM rollups"]
            .map(|query| count(&file, query) / 1_000_000);
    println!(
        "A week of {} GPUs at {EVERY} s: {samples} MB of samples, {rollups} MB of rollups",
        lanes.len()
    );
    println!(
        "  the first answer, which reads the rollups: {:.0?}",
        server.time(&format!("efficiency-page?{dates}"))?
    );
    let total = server.running.ask(&format!("efficiency?{dates}"))["total"]["kernel"].clone();
    ensure!(total["coverage"] == 1.0, "not every sample counts: {total}");

    let views = [
        "efficiency-page?group_by=namespace",
        "efficiency-page?group_by=pod&gauge=memory",
        "efficiency-page?group_by=pod&filter=namespace%3Dteam-7",
        "efficiency?group_by=workload,namespace",
        "efficiency.html?group_by=node",
        "efficiency.csv?group_by=pod",
        "scenario?measured&percentile=100",
    ];
    let times = views
        .map(|view| median(9, |_| server.time(&format!("{view}&{dates}"))))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let command = format!("{} efficiency {database}", crate::PROGRAM);
    let (alone, megabytes) = median(3, |_| measure(&command.split(' ').collect::<Vec<_>>()))?;
    println!("  `efficiency` from the database, without a server: {alone:.0?}, {megabytes} MB");
    drop(server);
    let theirs = time_prometheus(&home, &lanes, week, &parts)?;
    println!("  Prometheus, for the heatmap's numbers alone: {theirs:.2?}");
    for (view, time) in views.iter().zip(times) {
        println!("  {view}: {time:.0?}, {:.0}× as fast", theirs.as_secs_f64() / time.as_secs_f64());
    }
    Ok(())
}
