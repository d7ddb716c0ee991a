//! A year of a watched cluster, delivered through ingest: memory, start, freshness and each page.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use slicebook_model::time::{DAY, HOUR, Seconds, Zone, rfc3339};

use crate::churn::{Churn, ChurningCluster};
use crate::collecting::deliver;
use crate::collector::{KNOWS_TOKEN, now};
use crate::program::Home;
use crate::{PROGRAM, Server, measure, median, peak_megabytes};

pub const SMALL: [Churn; 3] = [
    Churn {
        name: "2,000 pods and 20 nodes a day",
        gpu_nodes: 100,
        other_nodes: 0,
        new_nodes: 20,
        new_gpu_pods: 1900,
        new_other_pods: 0,
    },
    Churn {
        name: "100 nodes a day, four in five without GPUs",
        gpu_nodes: 20,
        other_nodes: 80,
        new_nodes: 100,
        new_gpu_pods: 1,
        new_other_pods: 1,
    },
    Churn {
        name: "10,000 pods a day, 95% without GPUs",
        gpu_nodes: 20,
        other_nodes: 80,
        new_nodes: 0,
        new_gpu_pods: 500,
        new_other_pods: 9500,
    },
];
pub const LARGE: Churn = Churn {
    name: "10,000 GPUs, 27,400 pods a day",
    gpu_nodes: 1250,
    other_nodes: 0,
    new_nodes: 0,
    new_gpu_pods: 27_400,
    new_other_pods: 0,
};

/// Far longer than a real watch's five seconds, which the server would merge anyway.
const DELIVERY_SECONDS: Seconds = 6 * HOUR;
const PRICES: &str = "instance_type,node_hourly\nm6i.16xlarge,3.072";

/// `DAYS` shortens the year.
pub fn run(churn: &Churn) -> Result<()> {
    let days: i64 = std::env::var("DAYS").map_or(Ok(365), |days| days.parse())?;
    let seed = crate::seed()?;
    let home = Home::new();
    std::fs::create_dir_all(home.path(".local/share/slicebook"))?;
    let arguments = format!("--database {} {KNOWS_TOKEN}", home.database());
    let mut server = Server::start(&arguments);
    server.running.request("api/v1/prices.csv", &[], Some(PRICES));

    let end = now() - 120;
    let start = end - days * DAY;
    let mut cluster = ChurningCluster::new(churn, start, seed)?;
    let began = Instant::now();
    for until in (start + DELIVERY_SECONDS..=end).step_by(DELIVERY_SECONDS as usize) {
        deliver(&server.agent, &server.running, &cluster.deliver_until(until))?;
    }
    wait_until_shown(&server, end)?;
    println!(
        "{} (SEED={seed}): {days} days and {} pods, taken in {:.0?} and {:.0} MB",
        churn.name,
        cluster.pod_count,
        began.elapsed(),
        peak_megabytes(&server.running.process)?
    );
    server.running.process.terminate();

    let this_month = Zone::UTC.format(end, "%Y-%m-01");
    let last_month = Zone::UTC.format(Zone::UTC.parse(&this_month)? - DAY, "%Y-%m-01");
    let month = format!("from={last_month}&to={this_month}");
    let report = [
        PROGRAM,
        "report",
        "--database",
        &home.database(),
        "--from",
        &last_month,
        "--to",
        &this_month,
        "--group-by",
        "label:team",
    ];
    let (time, megabytes) = median(3, |_| measure(&report))?;
    println!("  `slicebook report` of a month: {time:.0?}, {megabytes} MB");

    let began = Instant::now();
    let server = Server::start(&arguments);
    server.time(&format!("report?{month}&group_by=label:team"))?;
    println!("  from the start to the first report: {:.0?}", began.elapsed());
    time_pages(&server, &month)?;

    let freshness = median(9, |step| {
        let until = end + 5 * (step as i64 + 1);
        let packed = cluster.deliver_until(until);
        std::thread::sleep(Duration::from_millis(500));
        let began = Instant::now();
        deliver(&server.agent, &server.running, &packed)?;
        wait_until_shown(&server, until)?;
        Ok(began.elapsed())
    })?;
    println!("  from a delivery until a report shows it: {freshness:.0?}");
    let database = home.path(".local/share/slicebook");
    let sizes = std::fs::read_dir(database)?.map(|file| Ok(file?.metadata()?.len()));
    println!("  the database: {} MB", sizes.sum::<Result<u64>>()? / 1_000_000);
    Ok(())
}

fn wait_until_shown(server: &Server, end: i64) -> Result<()> {
    let request = format!("report?from={}&filter=category%3Dgpu", rfc3339(end - HOUR));
    loop {
        let reply = server.running.request(&format!("api/v1/{request}"), &[], None);
        let report: serde_json::Value = serde_json::from_str(reply.body()).context("a report")?;
        if report["to"] == rfc3339(end) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn time_pages(server: &Server, month: &str) -> Result<()> {
    let gpus = format!("{month}&filter=category%3Dgpu");
    for (name, request) in [
        ("a year by team and month", "report?range=all&group_by=label:team&bin=month".into()),
        ("the page's overview", "overview".into()),
        ("the report page", format!("dashboard?{gpus}&group_by=label:team")),
        ("the report page, a year of all nodes", "dashboard?range=all&group_by=namespace".into()),
        ("the Fleet page", "fleet".into()),
        ("the Findings page", "findings-page".into()),
        ("the Sources page", "sources".into()),
        ("every team's statement", format!("statements?{month}")),
        ("suggestions of pods", format!("suggestions?{gpus}&group_by=pod&search=job-7")),
        ("the Prices page", "prices".into()),
        ("the Efficiency page", format!("efficiency-page?{gpus}&group_by=namespace")),
        ("a scenario for the peak of a month", format!("scenario?{gpus}&percentile=100")),
        ("the Bill page", format!("reconciliation?{month}")),
        ("a month by pod, as CSV", format!("report.csv?{gpus}&group_by=pod")),
    ] {
        let first = server.time(&request).context(name)?;
        let runs = if first > Duration::from_secs(1) { 1 } else { 7 };
        let later = median(runs, |_| server.time(&request))?;
        let peak = peak_megabytes(&server.running.process)?;
        println!("  {name}: {later:.1?} (the first time {first:.1?}), {peak:.0} MB at most so far");
    }
    Ok(())
}
