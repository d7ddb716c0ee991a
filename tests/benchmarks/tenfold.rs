//! Times ingest, efficiency and plans at a usual size and at ten times that.
//!
//! `fleet` does the same for imports and reports.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use slicebook_model::time::{DAY, HOUR, Span, rfc3339};

use crate::program::Home;
use crate::synthetic::{self, START};
use crate::{PROGRAM, collecting, measure, median, planning};

/// Its time, and its peak memory in MB.
type Cost = (Duration, u64);
type Part<'a> = &'a dyn Fn(usize) -> Result<Cost>;

fn command(arguments: &str) -> Result<Cost> {
    median(3, |_| measure(&Vec::from_iter([PROGRAM].into_iter().chain(arguments.split(' ')))))
}

/// A week, with a sample for each pod and hour.
fn efficiency(gpus: usize, seed: u64) -> Result<Cost> {
    let home = Home::new();
    let week = Span::new(START, START + 7 * DAY);
    let mut random = Rng::with_seed(seed);
    let mut runs = synthetic::runs(gpus, gpus * 200, seed);
    runs.retain(|run| run.span.start < week.end);
    let mut sheet = "time,namespace,pod,gpu_util_percent,memory_used_mib\n".to_owned();
    for run in &runs {
        for time in (run.span.start..run.span.end.min(week.end)).step_by(HOUR as usize) {
            let namespace = run.job.namespace();
            let pod = run.job.pod_name();
            writeln!(
                sheet,
                "{time},{namespace},{pod},{},{}",
                random.u8(..=100),
                random.u32(..9000)
            )?;
        }
    }
    synthetic::write_history(&home.path("history.json"), &runs)?;
    let [history, usage] = [home.path("history.json"), home.write("usage.csv", sheet)]
        .map(|path| path.display().to_string());
    command(&format!(
        "efficiency {history} {usage} --history --from {} --to {}",
        rfc3339(week.start),
        rfc3339(week.end)
    ))
}

fn plan(workloads: usize, seed: u64) -> Result<Cost> {
    let home = Home::new();
    let [offers, workloads] = planning::sheets(&mut Rng::with_seed(seed), workloads);
    let [offers, workloads] =
        [home.write("offers.csv", offers), home.write("workloads.csv", workloads)];
    command(&format!(
        "plan --offers {} --workloads {} --format json",
        offers.display(),
        workloads.display()
    ))
}

pub fn run() -> Result<()> {
    let seed = crate::seed()?;
    let parts: [(&str, usize, Part); 3] = [
        ("Ingest of an hour, nodes", 100, &|nodes| collecting::ingest(nodes, 1)),
        ("Efficiency of a week from files, GPUs", 1000, &|gpus| efficiency(gpus, seed)),
        ("Plans in all strategies, workloads", 2000, &|workloads| plan(workloads, seed)),
    ];
    for (name, usual, part) in parts {
        let small = part(usual)?;
        let large = part(10 * usual)?;
        println!(
            "{name} × 10 = {} (SEED={seed}): {:.1?} and {} MB, which is {:.1}× and {:.1}×",
            10 * usual,
            large.0,
            large.1,
            large.0.div_duration_f64(small.0),
            large.1 as f64 / small.1 as f64
        );
    }
    Ok(())
}
