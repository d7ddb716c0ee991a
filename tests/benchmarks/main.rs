//! Times the program through its own interfaces. `cargo bench -- NAME` runs only some parts.
//! It needs Chromium, Python 3 with duckdb, pandas and highspy, GNU time, the Prometheus that `tests/run` installs, and about 4 GB of disk.

#[expect(dead_code, reason = "it is the tests' driver")]
#[path = "../end_to_end/browser.rs"]
mod browser;
mod churn;
mod collecting;
#[expect(dead_code, reason = "it is the tests' driver")]
#[path = "../end_to_end/collector.rs"]
mod collector;
mod crowd;
mod dated_prices;
mod duckdb;
mod efficiency;
mod findings;
mod fleet;
mod in_browser;
#[expect(dead_code, reason = "it is the tests' driver")]
#[path = "../end_to_end/kubernetes.rs"]
mod kubernetes;
mod month_end;
mod planning;
#[expect(dead_code, reason = "it is the tests' driver")]
#[path = "../end_to_end/postgres.rs"]
mod postgres;
#[expect(dead_code, reason = "it is the tests' driver")]
#[path = "../end_to_end/program.rs"]
mod program;
mod prometheus;
mod synthetic;
mod tenfold;
mod years;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use slicebook_model::time::{DAY, rfc3339};
use synthetic::{DAYS, START};

const PROGRAM: &str = env!("CARGO_BIN_EXE_slicebook");
const MONTH: &str = "from=2026-10-01&to=2026-11-01&filter=category%3Dgpu";

fn main() -> Result<()> {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, &dyn Fn() -> Result<()>); _] = [
        ("fleet", &fleet::run),
        ("postgres", &fleet::on_postgres),
        ("tenfold", &tenfold::run),
        ("small-years", &|| years::SMALL.iter().try_for_each(years::run)),
        ("large-year", &|| years::run(&years::LARGE)),
        ("allocation", &fleet::beside_prometheus),
        ("node-collector", &collecting::node_collector),
        ("ingest", &|| collecting::ingest(100, 4).map(drop)),
        ("efficiency", &efficiency::run),
        ("findings-inspection", &|| [1000, 10_000].into_iter().try_for_each(findings::inspection)),
        ("findings-server", &|| [200, 10_000].into_iter().try_for_each(findings::server)),
        ("findings-month", &findings::month),
        ("chromium", &in_browser::run),
        ("plans", &planning::run),
        ("dated-prices", &dated_prices::run),
        ("page", &first_page),
        ("dump", &|| [2, 200].into_iter().try_for_each(dump)),
        ("small-history", &|| history(200, 20_000)),
        ("large-history", &|| history(10_000, 2_000_000)),
    ];
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    parts.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, part)| part())
}

/// A file that is made once, and kept for later runs.
fn input(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !path.exists() {
        make(&path.with_extension("partial"))?;
        std::fs::rename(path.with_extension("partial"), &path)?;
    }
    Ok(path)
}

/// A new one for each run, unless `SEED` repeats one.
fn seed() -> Result<u64> {
    Ok(std::env::var("SEED").map_or(Ok(fastrand::u64(..1_000_000)), |seed| seed.parse())?)
}

fn median<T: Ord>(runs: usize, run: impl FnMut(usize) -> Result<T>) -> Result<T> {
    let mut results = (0..runs).map(run).collect::<Result<Vec<T>>>()?;
    results.sort();
    Ok(results.swap_remove(runs / 2))
}

/// A command's time, and its peak memory in MB.
fn measure(command: &[&str]) -> Result<(Duration, u64)> {
    let start = Instant::now();
    let output = Command::new("time")
        .args(["-f", "%M"])
        .args(command)
        .stdout(Stdio::null())
        .output()
        .context("GNU time")?;
    let elapsed = start.elapsed();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok((elapsed, errors.lines().last().unwrap_or_default().parse::<u64>()? * 1024 / 1_000_000))
}

fn peak_megabytes(process: &program::Process) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.child.id()))?;
    let peak = status
        .split_once("VmHWM:")
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .context("VmHWM")?;
    Ok(peak.parse::<f64>()? * 1.024e-3)
}

struct Server {
    running: program::Server,
    agent: ureq::Agent,
}

impl Server {
    fn start(arguments: &str) -> Server {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        Server { running: program::Home::new().serve(arguments), agent }
    }

    /// Without compression, which gains nothing on loopback.
    fn time(&self, request: &str) -> Result<Duration> {
        let start = Instant::now();
        let request = self.agent.get(format!("{}api/v1/{request}", self.running.url));
        let response = request.header("accept-encoding", "identity").call()?;
        std::io::copy(&mut response.into_body().into_reader(), &mut std::io::sink())?;
        Ok(start.elapsed())
    }

    /// With its headers, as a browser would get it. The client library would unpack it.
    fn bytes_on_the_wire(&self, path: &str, encodings: &str) -> Result<usize> {
        let host = self.running.url.trim_start_matches("http://").trim_end_matches('/');
        let mut stream = std::net::TcpStream::connect(host)?;
        let request = format!(
            "GET /{path} HTTP/1.1\r\nHost: {host}\r\nAccept-Encoding: {encodings}\r\nConnection: close\r\n\r\n"
        );
        std::io::Write::write_all(&mut stream, request.as_bytes())?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        ensure!(reply.starts_with(b"HTTP/1.1 200"), "{path} was refused");
        Ok(reply.len())
    }
}

fn first_page() -> Result<()> {
    let server = Server::start("--demo");
    let report = "api/v1/dashboard?range=30d&filter=category%3Dgpu&group_by=label:team";
    let first = [
        "",
        "style.css",
        "theme.js",
        "icon.svg",
        "page.js",
        "page_bg.wasm",
        "api/v1/overview",
        report,
    ];
    for encodings in ["gzip, br", "gzip"] {
        let bytes = |paths: &[&str]| {
            paths
                .iter()
                .map(|path| server.bytes_on_the_wire(path, encodings))
                .sum::<Result<usize>>()
        };
        let [first, worker] =
            [bytes(&first)?, bytes(&["worker.js", "worker_bg.wasm"])?].map(|bytes| bytes / 1000);
        println!("The first page with {encodings}: {first} kB. The worker adds {worker} kB.");
    }
    Ok(())
}

fn dump(megabytes: usize) -> Result<()> {
    let path = input(&format!("snapshot-{megabytes}.json"), |path| {
        synthetic::write_snapshot(path, megabytes * 1_000_000)
    })?;
    let path = &path.to_string_lossy();
    let ours = median(5, |_| {
        measure(&[
            PROGRAM,
            "report",
            path,
            "--filter",
            "category = gpu",
            "--group-by",
            "label:team",
        ])
    })?;
    // It exits at once, so that freeing what it read is not held against it.
    let script = "import json, os, sys; dump = json.load(open(sys.argv[1])); os._exit(0)";
    // `python3` is often a wrapper script, whose start would count against it.
    let interpreter =
        Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output()?.stdout;
    let interpreter = String::from_utf8(interpreter)?;
    let python = median(5, |_| measure(&[interpreter.trim(), "-c", script, path]))?;
    println!(
        "A dump of {megabytes} MB: report {:.1?} and {} MB, json.load {:.1?} and {} MB: {:.1}× as fast, in 1/{:.0} of the memory",
        ours.0,
        ours.1,
        python.0,
        python.1,
        python.0.div_duration_f64(ours.0),
        python.1 as f64 / ours.1 as f64
    );
    Ok(())
}

fn history(gpus: usize, pods: usize) -> Result<()> {
    let path = input(&format!("history-{gpus}x{pods}.json"), |path| {
        synthetic::write_history(path, &synthetic::runs(gpus, pods, 1))
    })?;
    let folder = tempfile::tempdir()?;
    let database = &format!("sqlite://{}", folder.path().join("costs.db").display());
    let [from, to] = [START, START + DAYS * DAY].map(rfc3339);
    println!(
        "{gpus} GPUs, about {pods} pods, {DAYS} days ({} MB of JSON):",
        path.metadata()?.len() / 1_000_000
    );
    let (time, memory) = measure(&[
        PROGRAM,
        "import",
        &path.to_string_lossy(),
        "--history",
        "--from",
        &from,
        "--to",
        &to,
        "--database",
        database,
    ])?;
    println!(
        "  import: {time:.1?}, {memory} MB, into {} MB",
        folder.path().join("costs.db").metadata()?.len() / 1_000_000
    );
    let (time, memory) =
        measure(&[PROGRAM, "report", "--database", database, "--group-by", "label:team"])?;
    println!("  report from the database, without a server: {time:.1?}, {memory} MB");

    let server = Server::start(&format!("--database {database} {}", collector::KNOWS_TOKEN));
    for (name, request) in [
        ("a month by label and day", format!("report?{MONTH}&group_by=label:team&bin=day")),
        (
            "the same with shared idle",
            format!("report?{MONTH}&group_by=label:team&bin=day&share_idle"),
        ),
        (
            "90 days by workload and namespace, all categories",
            "report?group_by=workload,namespace".into(),
        ),
        ("a month by pod, as CSV", format!("report.csv?{MONTH}&group_by=pod")),
        ("the page's overview", "overview".into()),
        ("the report page", format!("dashboard?{MONTH}&group_by=label:team")),
        (
            "the report page, one team by pod",
            format!("dashboard?{MONTH}&filter=label:team%3Dteam-7&group_by=pod"),
        ),
        ("suggestions of pods", format!("suggestions?{MONTH}&group_by=pod&search=job-7")),
        ("the Fleet page", "fleet".into()),
        ("a scenario for the peak of a month", format!("scenario?{MONTH}&percentile=100")),
        ("the Prices page", "prices".into()),
    ] {
        let first = server.time(&request)?;
        let runs = if first > Duration::from_secs(1) { 3 } else { 21 };
        println!(
            "  {name}: {:.1?} (the first time {first:.1?})",
            median(runs, |_| server.time(&request))?
        );
    }
    println!(
        "  from a watch's delivery to a report with it: {:.1?}",
        collecting::freshness(&server.running)?
    );
    println!("  the server's peak memory: {} MB", peak_megabytes(&server.running.process)?.round());
    drop(server);
    month_end::run(database, gpus / 8)
}
