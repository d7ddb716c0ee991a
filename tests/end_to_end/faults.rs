//! Tests the server and the collector under seeded crashes, full disks and restores.
//!
//! Each second of the ledger must be the truth, or else lie in a gap that a fault explains and that
//! is charged to nobody.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use slicebook_model::time::{HOUR, MINUTE, Zone, rfc3339};
use slicebook_test_kit::{a100_node, dump};

use crate::collector::*;
use crate::kubernetes::kubeconfig;
use crate::program::*;
use crate::scripted_cluster::*;

const RUNS: u64 = 200;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillServer,
    FillServerDisk,
    LoseAcknowledgements,
    KillCollector,
    TearSpool,
    FillCollectorDisk,
    Restore,
    RemovePeriod,
    ImportTheFuture,
    StepClockBack,
}

/// Those that must cost nothing come first.
const FAULTS: [Fault; 6] = [
    Fault::KillServer,
    Fault::FillServerDisk,
    Fault::LoseAcknowledgements,
    Fault::KillCollector,
    Fault::TearSpool,
    Fault::FillCollectorDisk,
];

/// Stands between the two, so that the server keeps one address and its replies can be lost.
#[derive(Default)]
struct Relay {
    server: String,
    replies_to_lose: u32,
}

fn relay(relay: Arc<Mutex<Relay>>) -> String {
    let pass = move |headers: HeaderMap, body: Bytes| {
        let url = format!("{}api/v1/ingest", relay.lock().unwrap().server);
        let headers = ["authorization", "slicebook-clock"]
            .map(|name| (name, headers[name].to_str().unwrap()));
        let reply = try_request(&url, &headers, Some(&body)).ok();
        let lost = &mut relay.lock().unwrap().replies_to_lose;
        let is_lost = std::mem::replace(lost, lost.saturating_sub(1)) > 0;
        reply.filter(|_| !is_lost).map_or((StatusCode::BAD_GATEWAY, String::new()), |reply| {
            (reply.status(), reply.into_body())
        })
    };
    listen(Router::new().fallback(async move |headers, body| {
        tokio::task::spawn_blocking(move || pass(headers, body)).await.unwrap()
    }))
}

/// Past its limit on file size a write then fails, as on a full disk, and does not end the program.
fn able_to_fill(home: &Home, command: &Command) -> Process {
    let mut shell = home.program("/bin/sh", "-c");
    shell
        .arg(r#"trap '' XFSZ; exec "$0" "$@""#)
        .arg(command.get_program())
        .args(command.get_args());
    shell
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("KUBECONFIG", "kubeconfig");
    home.start(shell)
}

fn limit_files(process: &Process, bytes: Option<u64>) {
    prlimit(
        Some(Pid::from_child(&process.child)),
        Resource::Fsize,
        Rlimit { current: bytes, maximum: None },
    )
    .unwrap();
}

struct Run {
    random: fastrand::Rng,
    story: Arc<Mutex<Story>>,
    relay: Arc<Mutex<Relay>>,
    relay_url: String,
    server: Option<Server>,
    collector: Option<Process>,
    /// The steps that may be missing.
    excused: BTreeSet<usize>,
    faults: Vec<(usize, Fault)>,
    home: Home,
}

impl Run {
    fn step(&self) -> usize {
        self.story.lock().unwrap().step
    }

    fn start_server(&mut self) {
        let server = Server::of(able_to_fill(
            &self.home,
            &self.home.command(&format!("serve --listen 127.0.0.1:0 {KNOWS_TOKEN}")),
        ));
        self.relay.lock().unwrap().server.clone_from(&server.url);
        self.server = Some(server);
    }

    /// Another run's server may get its port, and must not get this run's batches.
    fn kill_server(&mut self) {
        self.relay.lock().unwrap().server.clear();
        self.server = None;
    }

    /// It may miss the steps up to its first round.
    fn start_collector(&mut self) {
        self.collector = Some(able_to_fill(
            &self.home,
            &self.home.collector("cluster --interval 0.02 --spool spool", &self.relay_url),
        ));
        self.excused.insert(self.step());
    }

    /// Lets the story go on, and returns at a random moment of the collector's work on the last
    /// step.
    fn advance(&mut self, steps: usize) {
        let target = (self.step() + steps).min(STEPS);
        self.story.lock().unwrap().allowed = target;
        if self.collector.is_none() {
            self.story.lock().unwrap().step = target;
        }
        let start = std::time::Instant::now();
        while self.step() < target {
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "the collector has stopped: {}",
                self.collector.as_ref().unwrap().log()
            );
            std::thread::sleep(Duration::from_millis(2));
        }
        std::thread::sleep(Duration::from_micros(self.random.u64(..20_000)));
    }

    fn suffer(&mut self, fault: Fault) {
        let first = self.step();
        let length = self.random.usize(0..4);
        self.faults.push((first, fault));
        match fault {
            Fault::LoseAcknowledgements => {
                self.relay.lock().unwrap().replies_to_lose = 1 + length as u32
            }
            Fault::KillServer => {
                self.kill_server();
                self.advance(length);
                self.start_server();
            }
            Fault::FillServerDisk => {
                limit_files(&self.server.as_ref().unwrap().process, Some(self.random.u64(..8192)));
                self.advance(length);
                limit_files(&self.server.as_ref().unwrap().process, None);
            }
            Fault::FillCollectorDisk => {
                limit_files(self.collector.as_ref().unwrap(), Some(self.random.u64(..300)));
                self.advance(length);
                limit_files(self.collector.as_ref().unwrap(), None);
                self.excused.extend(first.saturating_sub(1)..self.step());
            }
            Fault::KillCollector => {
                self.collector = None;
                self.advance(length);
                self.excused.extend(first.saturating_sub(1)..self.step());
                self.start_collector();
            }
            Fault::Restore => {
                let backup = format!("{}.db", self.faults.len());
                self.home.run(&format!("backup {backup}"));
                self.advance(length);
                // The backup lacks whatever the collector had yet to deliver, or to list again.
                let kept = self.home.pipe(
                    &format!("report --range all --format json --database sqlite://{backup}"),
                    b"",
                );
                let kept: serde_json::Value =
                    serde_json::from_slice(&kept.stdout).unwrap_or_default();
                if let Some(until) =
                    kept["to"].as_str().filter(|_| kept["total"]["gpu_hours"].as_f64() > Some(0.0))
                {
                    self.home.run(&format!("restore {backup} --replace"));
                    self.excused.extend(self.step_at(until)..=self.step());
                }
            }
            Fault::RemovePeriod => {
                self.kill_server();
                if let Some([from, to]) = self.last_stored_period() {
                    self.home
                        .run(&format!("imports --remove --cluster lab --from {from} --to {to}"));
                    self.excused.extend(self.step_at(&from)..=self.step_at(&to));
                }
                self.start_server();
            }
            Fault::ImportTheFuture => {
                let [from, to] = [-60, 6 * HOUR].map(|offset| rfc3339(now() + offset));
                self.home.write("files.json", dump(&[a100_node("elsewhere", 4)]));
                self.home.run(&format!(
                    "import files.json --cluster files --history --from {from} --to {to}"
                ));
                let future = self.home.report(&format!("--from {} --to {to}", rfc3339(now() + 60)));
                assert_eq!(future["total"]["gpu_hours"], 0.0);
            }
            Fault::StepClockBack => {
                for behind in [6 * MINUTE, 0] {
                    let looks = {
                        let story = &mut *self.story.lock().unwrap();
                        story.clock_behind = behind;
                        story.looks
                    };
                    let has_looked = || self.story.lock().unwrap().looks > looks + 2 + length;
                    eventually(|| {
                        has_looked().then_some(()).ok_or("the collector has stopped".into())
                    });
                }
                self.excused.extend(first.saturating_sub(1)..=self.step());
            }
            Fault::TearSpool => {
                self.kill_server();
                self.advance(length + 1);
                self.collector = None;
                let torn = self.tear_spool().unwrap_or(self.step());
                self.excused.extend(torn.min(self.step().saturating_sub(1))..self.step());
                self.start_server();
                self.start_collector();
            }
        }
    }

    fn last_stored_period(&self) -> Option<[String; 2]> {
        let listing = self.home.run("imports");
        let mut words = listing.lines().last()?.split_whitespace();
        Some([words.next()?.into(), words.next()?.into()])
    }

    fn step_at(&self, time: &str) -> usize {
        self.story.lock().unwrap().step_at(Zone::UTC.parse(time).unwrap())
    }

    /// Cuts one waiting file at a random byte, or changes a byte of it. Returns the step at which
    /// it began.
    fn tear_spool(&mut self) -> Option<usize> {
        let files =
            std::fs::read_dir(self.home.path("spool")).ok()?.map(|file| file.unwrap().path());
        let file = self
            .random
            .choice(files.filter(|file| file.extension().is_some()).collect::<BTreeSet<_>>())?;
        let mut bytes = std::fs::read(&file).unwrap();
        let index = self.random.usize(..bytes.len().max(1));
        if self.random.bool() || bytes.is_empty() {
            bytes.truncate(index)
        } else {
            bytes[index] ^= 0x55
        }
        std::fs::write(&file, bytes).unwrap();
        Some(
            self.story
                .lock()
                .unwrap()
                .step_at(file.file_name()?.to_str()?.split('-').nth(1)?.parse().ok()?),
        )
    }

    /// Looks at the last second of each step. Returns the steps that are missing.
    fn compare(&self) -> Result<Vec<usize>, String> {
        let server = self.server.as_ref().unwrap();
        let story = self.story.lock().unwrap();
        let mut missing = Vec::new();
        for (step, truth) in story.truth[..STEPS].iter().enumerate() {
            let [from, to] = [story.time(step + 1) - 1, story.time(step + 1)].map(rfc3339);
            let report = server.ask(&format!("report?from={from}&to={to}&filter=cluster%3Dlab+and+category%3Dgpu+and+idle_reason!%3Dunobserved&group_by=node,label:team"));
            let row = |row: &serde_json::Value| {
                (
                    serde_json::from_value(row["group"].clone()).unwrap(),
                    (row["gpu_hours"].as_f64().unwrap() * 3600.0).round() as u32,
                )
            };
            let found: GpusByNodeAndTeam =
                report["rows"].as_array().unwrap().iter().map(row).collect();
            if found.is_empty() && self.excused.contains(&step) {
                missing.push(step);
            } else if found != *truth {
                return Err(format!(
                    "step {step} is {found:?} and not {truth:?}, after {:?}",
                    self.faults
                ));
            }
        }
        Ok(missing)
    }
}

/// Returns how many steps were lost.
fn run(seed: u64, faults: &[Fault]) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let home = Home::new();
    let shared = Arc::new(Mutex::new(Relay::default()));
    let story = Arc::new(Mutex::new(Story::new(&mut random)));
    home.write("kubeconfig", kubeconfig(&Story::serve(story.clone()), "any"));
    let relay_url = relay(shared.clone());
    let excused = BTreeSet::new();
    let mut run = Run {
        random,
        story,
        relay: shared,
        relay_url,
        server: None,
        collector: None,
        excused,
        faults: Vec::new(),
        home,
    };
    run.start_server();
    run.start_collector();
    while run.step() < STEPS {
        let steps = run.random.usize(1..8);
        run.advance(steps);
        // This makes the server follow the database piece by piece.
        run.server.as_ref().unwrap().request("api/v1/pulse", &[], None);
        if let Some(&fault) = run.random.choice(faults).filter(|_| run.step() + 5 < STEPS) {
            run.suffer(fault);
        }
    }
    // A further look at the time shows that the round of the last step is over.
    let looks = || run.story.lock().unwrap().looks;
    let before = looks();
    eventually(|| (looks() > before + 1).then_some(()).ok_or("the collector has stopped".into()));
    if run.faults.iter().any(|(_, fault)| matches!(fault, Fault::Restore | Fault::RemovePeriod)) {
        // It learns that it must list again only once the server has its next batch.
        eventually(|| run.compare().map_err(|cause| format!("seed {seed}: {cause}")));
    }
    run.collector.take().unwrap().terminate();
    // Together, since the server may take in the last batches between any two questions.
    let missing = eventually(|| {
        let missing = run.compare().map_err(|cause| format!("seed {seed}: {cause}"))?;
        let sources = run.server.as_ref().unwrap().ask("sources");
        let declared = sources["clusters"][0]["presence"]["gap_count"].as_u64().unwrap() as usize;
        let inner_gaps = missing.chunk_by(|a, b| a + 1 == *b).filter(|gap| gap[0] > 0).count();
        let cause =
            format!("seed {seed}: {missing:?} are missing, but only {declared} gaps are shown");
        (declared >= inner_gaps).then_some(missing).ok_or(cause)
    });
    missing.into_iter().filter(|&step| step > 0).count()
}

#[test]
fn without_faults_the_ledger_is_the_story() {
    assert_eq!(run(0, &[]), 0);
}

#[test]
fn no_fault_changes_the_ledger_outside_its_gaps() {
    let next = AtomicU64::new(0);
    let lost = AtomicU64::new(0);
    let work = || {
        while let seed @ ..RUNS = next.fetch_add(1, Ordering::Relaxed) {
            let faults = if seed % 4 == 0 { &FAULTS[..3] } else { &FAULTS };
            lost.fetch_add(run(seed, faults) as u64, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    let lost = lost.into_inner();
    println!("{lost} of {} steps lay in gaps", RUNS * STEPS as u64);
    assert!(
        lost > RUNS && lost < RUNS * STEPS as u64 / 4,
        "{lost} steps were lost, so the faults are too mild or too costly"
    );
}

#[test]
fn no_restore_or_removal_costs_the_time_after_it() {
    let lost: usize = (0..12)
        .map(|seed| run(seed, &[Fault::Restore, Fault::RemovePeriod, Fault::KillServer]))
        .sum();
    assert!(lost > 0, "nothing was removed");
}

#[test]
fn no_import_of_the_future_or_step_of_the_clock_changes_the_ledger() {
    (0..12).for_each(|seed| {
        _ = run(seed, &[Fault::ImportTheFuture, Fault::StepClockBack, Fault::KillServer])
    });
}

#[test]
fn a_full_spool_becomes_a_gap_with_its_cause() {
    let home = Home::new();
    let story = Arc::new(Mutex::new(Story::new(&mut fastrand::Rng::with_seed(1))));
    home.write("kubeconfig", kubeconfig(&Story::serve(story.clone()), "any"));
    story.lock().unwrap().allowed = 3;
    let shared = Arc::new(Mutex::new(Relay::default()));
    let mut collector = able_to_fill(
        &home,
        &home.collector(
            "cluster --interval 0.002 --spool spool --spool-mib 1",
            &relay(shared.clone()),
        ),
    );
    sees(|| collector.log().into(), &["the spool is full"]);
    assert_eq!(std::fs::read_dir(home.path("spool")).unwrap().count(), 256 + 1);
    story.lock().unwrap().allowed = 10;
    sees(|| story.lock().unwrap().step.into(), &["10"]);

    let server = home.serve(KNOWS_TOKEN);
    shared.lock().unwrap().server.clone_from(&server.url);
    sees(|| collector.log().into(), &["takes batches again"]);
    story.lock().unwrap().allowed = 12;
    sees(
        || server.ask("sources"),
        &["The collector's spool was full", "this host's clock is ahead of the API server's"],
    );
    collector.terminate();
}
