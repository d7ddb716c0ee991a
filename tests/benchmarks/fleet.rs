//! A new seeded fleet for each run: beside the alternatives, under load, and at ten times the size.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, rfc3339};

use crate::collector::KNOWS_TOKEN;
use crate::program::Home;
use crate::prometheus::{Prometheus, series};
use crate::synthetic::{self, DAYS, Run, START};
use crate::{MONTH, PROGRAM, Server, crowd, duckdb, in_browser, measure, median, peak_megabytes};

pub const GPU_HOURLY: f64 = 2.5;
const PODS_PER_GPU: usize = 200;
/// What running pods asked for, in GPU-hours.
const ALLOCATION: &str = r#"sum by (namespace) (sum_over_time((sum by (namespace) (
    (kube_pod_container_resource_requests{resource="nvidia_com_gpu"} or kube_pod_container_resource_requests{resource="nvidia_com_mig_2g_10gb"} * 2 / 7)
    * on (namespace, pod) kube_pod_status_phase{phase="Running"}))[1w:1m])) / 60"#;

pub fn share(run: &Run) -> f64 {
    if run.is_on_a_slice() { 2.0 / 7.0 } else { 1.0 }
}

fn prices(hourly: f64) -> String {
    format!("instance_type,gpu_hourly\np4d.24xlarge,{hourly}\n")
}

/// A server that holds the runs, and what it took to get there.
fn served(home: &Home, runs: &[Run]) -> Result<(Server, [(&'static str, f64); 5])> {
    let history = home.path("history.json");
    let database = home.database();
    synthetic::write_history(&history, runs)?;
    let import = format!(
        "{PROGRAM} import {} --history --cluster lab --from {} --to {} --prices {} --database {database}",
        history.display(),
        rfc3339(START),
        rfc3339(START + DAYS * DAY),
        home.write("gpus.csv", prices(GPU_HOURLY)).display()
    );
    std::fs::create_dir_all(home.path(".local/share/slicebook"))?;
    let (imported, megabytes) = measure(&Vec::from_iter(import.split(' ')))?;
    let (start, server) =
        (Instant::now(), Server::start(&format!("--database {database} {KNOWS_TOKEN}")));
    let report = format!("report?{MONTH}&group_by=label:team&bin=day");
    let started = server.time(&report).map(|_| start.elapsed())?;
    let figures = [
        ("import, s", imported.as_secs_f64()),
        ("import, MB", megabytes as f64),
        ("from the start to the first report, s", started.as_secs_f64()),
        ("a month by team and day, ms", median(21, |_| server.time(&report))?.as_secs_f64() * 1e3),
        ("the server so far, MB", peak_megabytes(&server.running.process)?),
    ];
    Ok((server, figures))
}

pub fn run() -> Result<()> {
    let seed = crate::seed()?;
    let gpus = 10_000;
    let home = Home::new();
    let (_, of_a_tenth) =
        served(&Home::new(), &synthetic::runs(gpus / 10, gpus / 10 * PODS_PER_GPU, seed))?;
    let runs = synthetic::runs(gpus, gpus * PODS_PER_GPU, seed);
    let (server, figures) = served(&home, &runs)?;
    println!("{gpus} GPUs, {} pods and {DAYS} days (SEED={seed}):", runs.len());
    for ((name, large), (_, small)) in figures.into_iter().zip(of_a_tenth) {
        println!("  {name}: {large:.1}, {:.1}× that of a tenth", large / small);
    }
    duckdb::compare(&home, &server, &runs)?;
    in_browser::filter_changes(&server.running.url);
    let start = Instant::now();
    let reply = server.running.request("api/v1/prices.csv", &[], Some(&prices(3.0)));
    ensure!(reply.status() == 204, "{}", reply.body());
    let total = server.running.ask(&format!("report?{MONTH}"))["total"].take();
    ensure!(total["cost"] == 3.0 * (gpus * 31 * 24) as f64, "{total}");
    println!("  from new prices to a report at them: {:.0?}", start.elapsed());
    crowd::run(&server, gpus / 8, seed)?;
    println!("  the server's peak memory: {:.0} MB", peak_megabytes(&server.running.process)?);
    Ok(())
}

/// Reports are answered from memory, so only the rest depends on the database.
pub fn on_postgres() -> Result<()> {
    crate::postgres::IS_WANTED.set(true);
    let seed = crate::seed()?;
    let gpus = 10_000;
    let home = Home::new();
    crate::postgres::IS_WANTED.set(false);
    let (server, figures) = served(&home, &synthetic::runs(gpus, gpus * PODS_PER_GPU, seed))?;
    println!("{gpus} GPUs on PostgreSQL, without fsync (SEED={seed}):");
    for (name, figure) in figures.iter() {
        println!("  {name}: {figure:.1}");
    }
    crowd::run(&server, gpus / 8, seed)
}

/// Two of kube-state-metrics' series for each pod, scraped each minute of `hour`.
fn state_metrics(runs: &[Run], hour: Span) -> Vec<u8> {
    let own = |run: &Run| {
        // The scrape after its end tells that it no longer runs.
        let listed = Span::new(run.span.start, run.span.end + MINUTE).overlap(hour)?;
        let scrapes =
            (hour.start..hour.end).step_by(MINUTE as usize).filter(|&time| listed.contains(time));
        let namespace = run.job.namespace();
        let pod = run.job.pod_name();
        let resource =
            if run.is_on_a_slice() { "nvidia_com_mig_2g_10gb" } else { "nvidia_com_gpu" };
        let requests = [
            ("__name__", "kube_pod_container_resource_requests"),
            ("namespace", &namespace),
            ("pod", &pod),
            ("resource", resource),
        ];
        let phase = [
            ("__name__", "kube_pod_status_phase"),
            ("namespace", &namespace),
            ("phase", "Running"),
            ("pod", &pod),
        ];
        scrapes.clone().next()?;
        let is_running = scrapes.clone().map(|time| (time, f64::from(run.span.contains(time))));
        Some(
            [series(&requests, scrapes.map(|time| (time, 1.0))), series(&phase, is_running)]
                .concat(),
        )
    };
    runs.iter().filter_map(own).flatten().collect()
}

pub fn beside_prometheus() -> Result<()> {
    let seed = crate::seed()?;
    let gpus = 1600;
    let home = Home::new();
    let end = START + 7 * DAY;
    let mut runs = synthetic::runs(gpus, gpus * PODS_PER_GPU, seed);
    let (server, _) = served(&home, &runs)?;
    runs.retain(|run| run.span.start < end);
    let hours = (START..end)
        .step_by(HOUR as usize)
        .map(|start| state_metrics(&runs, Span::new(start, start + HOUR)));
    let query = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("query", ALLOCATION)
        .finish();
    let (theirs, found) =
        Prometheus::filled(&home, hours)?.time(&format!("query?{query}&time={}", end - 1), 1)?;
    let request = format!(
        "report?from={}&to={}&filter=category%3Dgpu&group_by=namespace",
        rfc3339(START),
        rfc3339(end)
    );
    let ours = median(21, |_| server.time(&request))?;
    let report = server.running.ask(&request);
    let rows = report["rows"].as_array().context("rows")?;
    let mut worst = 0.0_f64;
    ensure!(rows.len() == found.len() + 1, "Prometheus should lack only idle");
    for sample in found {
        let row = rows
            .iter()
            .find(|row| row["group"][0] == sample["metric"]["namespace"])
            .context("a namespace")?;
        let hours: f64 = sample["value"][1].as_str().context("a value")?.parse()?;
        worst = worst.max((hours / row["gpu_hours"].as_f64().context("hours")? - 1.0).abs());
    }
    ensure!(worst < 0.005, "the answers differ by more than scrapes explain: {worst}");
    println!(
        "A week of {} nodes by namespace (SEED={seed}): {ours:.1?}, Prometheus {theirs:.1?}: {:.0}× as fast, and within {:.2}%",
        gpus / 8,
        theirs.div_duration_f64(ours),
        worst * 100.0
    );
    Ok(())
}
