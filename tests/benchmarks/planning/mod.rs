//! Times the planner on random fleets, and compares its cost with its bound and with HiGHS.

mod highs;
mod shapes;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
pub use shapes::{sheets, with_hosts};
use slicebook_planner::{MigStrategy, Scenario, SearchEffort, SheetKind, solve};

use crate::{PROGRAM, measure};

/// What became of one fleet.
struct Outcome {
    seconds: f64,
    command_seconds: f64,
    /// Above its own bound, as a part of that.
    gap: f64,
    is_proven: bool,
    /// HiGHS's seconds, and by what part of its cost this plan is more expensive.
    highs: Option<(f64, f64)>,
}

fn plan(sheets: &[String], strategy: MigStrategy, folder: &Path) -> Result<Outcome> {
    let add = |scenario: Scenario, (kind, sheet): (_, &String)| {
        scenario.with_sheet(kind, sheet.as_bytes())
    };
    let scenario = SheetKind::ALL.into_iter().zip(sheets).try_fold(Scenario::default(), add)?;
    let start = Instant::now();
    let solved = solve(&scenario, strategy, SearchEffort::FULL)?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        scenario.with_solution(&solved).unplaced_workloads(None).1 == 0,
        "a workload was left out"
    );
    let cost = f64::try_from(solved.hourly)?;
    let bound = f64::try_from(solved.lower_bound)?;

    let has_hosts = scenario.workloads.iter().any(|workload| workload.cpu_milli > 0);
    let highs = (!has_hosts).then(|| highs::solve(&scenario, strategy, folder)).transpose()?;
    ensure!(
        highs.is_none_or(|(_, theirs)| bound <= theirs + 1e-4),
        "the lower bound is above HiGHS's plan"
    );

    let mut command = [PROGRAM, "plan", "--strategy", strategy.name(), "--format", "json"]
        .map(String::from)
        .to_vec();
    for (option, sheet) in ["offers", "workloads", "throughput"].into_iter().zip(sheets) {
        let path = folder.join(format!("{option}.csv"));
        std::fs::write(&path, sheet)?;
        command.extend([format!("--{option}"), path.display().to_string()]);
    }
    Ok(Outcome {
        seconds,
        command_seconds: measure(&Vec::from_iter(command.iter().map(String::as_str)))?
            .0
            .as_secs_f64(),
        gap: cost / bound - 1.0,
        is_proven: solved.is_optimal,
        highs: highs.map(|(seconds, theirs)| (seconds, cost / theirs - 1.0)),
    })
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

fn report(title: &str, all: &[Outcome]) {
    let most = |of: fn(&Outcome) -> f64| all.iter().map(of).fold(0.0, f64::max);
    print!(
        "  {title}: {:.1} ms, at most {:.0} ({:.0} as a command). {} of {} proven, at most {:.3}% above the bound.",
        mean(all.iter().map(|own| own.seconds * 1000.0)),
        most(|own| own.seconds * 1000.0),
        most(|own| own.command_seconds * 1000.0),
        all.iter().filter(|own| own.is_proven).count(),
        all.len(),
        most(|own| own.gap * 100.0),
    );
    let beside: Vec<(f64, f64)> = all
        .iter()
        .filter_map(|own| own.highs.map(|(seconds, excess)| (seconds / own.seconds, excess)))
        .collect();
    if !beside.is_empty() {
        let [cheaper, costlier] = [-1.0, 1.0]
            .map(|sign| beside.iter().filter(|(_, excess)| sign * excess > 1e-8).count());
        print!(
            " {:.1}× HiGHS, at least {:.2}×; {cheaper} cheaper, {costlier} dearer (by at most {:.4}%)",
            mean(beside.iter().map(|&(ratio, _)| ratio)),
            beside.iter().map(|&(ratio, _)| ratio).fold(f64::INFINITY, f64::min),
            beside.iter().map(|&(_, excess)| excess * 100.0).fold(0.0, f64::max),
        );
    }
    println!();
}

pub fn run() -> Result<()> {
    type Shape = fn(&mut Rng, usize, usize) -> Vec<String>;
    // Its name and shape, the numbers of workloads, the strategies, and how many fleets of each.
    type Trial<'a> = (&'a str, Shape, &'a [usize], &'a [MigStrategy], usize);
    let shapes: [Trial; 3] = [
        (
            "GPUs only",
            |random, size, _| sheets(random, size).into(),
            &[30, 300, 3000],
            &MigStrategy::ALL,
            6,
        ),
        ("with CPU and RAM", with_hosts, &[200, 1000, 4000], &[MigStrategy::Mixed], 6),
        ("with rates", shapes::with_rates, &[12], &[MigStrategy::Single, MigStrategy::Mixed], 36),
    ];
    let seed = crate::seed()?;
    let folder = tempfile::tempdir()?;
    let mut random = Rng::with_seed(seed);
    println!("Plans, in geometric means (SEED={seed}):");
    for (name, shape, sizes, strategies, count) in shapes {
        for &size in sizes {
            let fleets: Vec<Vec<String>> =
                (0..count).map(|turn| shape(&mut random, size, turn)).collect();
            for &strategy in strategies {
                let all = fleets
                    .iter()
                    .map(|sheets| plan(sheets, strategy, folder.path()))
                    .collect::<Result<Vec<_>>>()?;
                report(&format!("{size} workloads, {name}, {}", strategy.name()), &all);
            }
        }
    }
    Ok(())
}
