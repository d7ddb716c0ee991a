//! The planner beside HiGHS, on random fleets. HiGHS gets the textbook program: a count for each card layout.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use slicebook_engine::plan::{Effort, Scenario, SheetKind, Size, Strategy, solve};

use crate::{PROGRAM, measure};

const FLEETS_PER_SIZE: usize = 6;
/// Prints the seconds that solving alone took, and the cost.
const HIGHS: &str = "import highspy, sys, time
highs = highspy.Highs()
highs.setOptionValue('output_flag', False)
highs.setOptionValue('time_limit', 20.0)
highs.readModel(sys.argv[1])
start = time.perf_counter()
highs.run()
print(time.perf_counter() - start, highs.getInfo().objective_function_value)";

/// Offers and workloads. The cheaper node types are scarce.
pub fn sheets(random: &mut Rng, workloads: usize) -> [String; 2] {
    let mut offers = "name,gpu_model,gpus,node_hourly,max_nodes\n".to_owned();
    for (name, model, gpus, price, scarcity) in [
        ("a", "A100-40GB", 8, 22.0, Some(80)),
        ("b", "A100-80GB", 8, 27.0, Some(80)),
        ("c", "H100-80GB-SXM", 8, 55.0, None),
        ("d", "A100-80GB", 1, 3.7, Some(25)),
        ("e", "A30", 4, 5.2, Some(80)),
    ] {
        let most = scarcity.map(|scarcity| (workloads / random.usize(scarcity / 2..scarcity * 2)).max(1).to_string());
        offers +=
            &format!("{name},{model},{gpus},{:.4},{}\n", price * (0.8 + 0.4 * random.f64()), most.unwrap_or_default());
    }
    let workload = |index| {
        let (memory, compute) = ((1.0 + 75.0 * random.f64().powi(4)), 0.02 + 0.98 * random.f64().powi(4));
        let cards = if random.u8(..25) == 0 { 1 << random.u8(..4) } else { 0 };
        format!("w{index},{},{memory:.1},{compute:.2},{cards}\n", random.u8(1..7))
    };
    [
        offers,
        "name,replicas,gpu_memory_gib,compute,whole_gpus\n".to_owned()
            + &(0..workloads).map(workload).collect::<String>(),
    ]
}

/// In the LP file format. Workloads that fit the same devices are one class.
fn textbook_program(scenario: &Scenario, strategy: Strategy) -> String {
    let types = &scenario.plan.types;
    let mut classes: BTreeMap<(Vec<(usize, Size)>, u32), u64> = BTreeMap::new();
    for workload in scenario.workloads.iter() {
        let devices =
            types.iter().enumerate().flat_map(|(place, kind)| kind.model.sizes().map(move |size| (place, size)));
        let fits = |&(kind, size): &(usize, Size)| {
            (strategy != Strategy::None || !size.is_mig())
                && types[kind].admits(workload, scenario.allow)
                && types[kind].serves(workload, size).is_some()
        };
        *classes.entry((devices.filter(fits).collect(), workload.devices_per_replica())).or_default() +=
            workload.replicas;
    }
    let (mut rows, mut integers, mut used) = (Vec::new(), Vec::new(), BTreeMap::<_, String>::new());
    for (class, ((devices, cards), replicas)) in classes.into_iter().enumerate() {
        let names: Vec<String> = devices.iter().map(|(kind, size)| format!("y{class}_{kind}_{}", size.0)).collect();
        devices
            .iter()
            .zip(&names)
            .for_each(|(&device, name)| *used.entry(device).or_default() += &format!(" + {cards} {name}"));
        rows.push(format!("{} >= {replicas}", names.join(" + ")));
        integers.extend(names);
    }
    for (place, kind) in types.iter().enumerate() {
        let count = |layout: Vec<(usize, u32)>| {
            kind.model.sizes().map(|size| layout.iter().filter(|own| own.0 == size.0).count() as u32).collect()
        };
        let cuts = Vec::from_iter(0..kind.model.cuts.len());
        let mut layouts: BTreeSet<Vec<u32>> = match strategy {
            Strategy::None => BTreeSet::new(),
            Strategy::Single => cuts.iter().map(|&cut| count(kind.model.uniform(cut))).collect(),
            Strategy::Mixed => kind.model.maximal_layouts(&cuts).into_iter().map(count).collect(),
        };
        let all = layouts.clone();
        layouts.retain(|own| !all.iter().any(|other| other != own && own.iter().zip(other).all(|(a, b)| a <= b)));
        layouts.insert(count(vec![(Size::WHOLE.0, 0)]));
        // Under `single` a layout is counted in nodes, and otherwise in cards.
        let (cards, per_node) = if strategy == Strategy::Single { (kind.gpus, 1) } else { (1, kind.gpus) };
        let names: Vec<String> = (0..layouts.len()).map(|layout| format!("x{place}_{layout}")).collect();
        rows.push(format!("{} - {per_node} n{place} <= 0", names.join(" + ")));
        rows.extend(kind.max_nodes.map(|most| format!("n{place} <= {most}")));
        for (index, size) in kind.model.sizes().enumerate() {
            let supply: String = layouts
                .iter()
                .zip(&names)
                .map(|(layout, name)| format!(" - {} {name}", layout[index] * cards))
                .collect();
            rows.extend(used.get(&(place, size)).map(|demand| format!("{demand}{supply} <= 0")));
        }
        integers.extend(names.into_iter().chain([format!("n{place}")]));
    }
    let cost: Vec<String> =
        types.iter().enumerate().map(|(place, kind)| format!("{} n{place}", kind.hourly.unwrap_or_default())).collect();
    format!("Minimize\n{}\nSubject To\n{}\nGeneral\n{}\nEnd\n", cost.join(" + "), rows.join("\n"), integers.join("\n"))
}

pub fn run() -> Result<()> {
    let seed = crate::seed()?;
    let (mut random, folder, mut all_ratios) = (Rng::with_seed(seed), tempfile::tempdir()?, Vec::new());
    let [program, offers, workloads] =
        ["fleet.lp", "offers.csv", "workloads.csv"].map(|name| folder.path().join(name).display().to_string());
    let mean = |values: &[f64]| (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp();
    println!("Plans beside HiGHS, geometric means of {FLEETS_PER_SIZE} fleets each (SEED={seed}):");
    for size in [30, 300, 3000] {
        let fleets: Vec<[String; 2]> = (0..FLEETS_PER_SIZE).map(|_| sheets(&mut random, size)).collect();
        for strategy in Strategy::ALL {
            let (mut times, mut proven, mut excesses) = ([const { Vec::new() }; 3], 0, Vec::new());
            for sheets in &fleets {
                let add = |scenario: Scenario, (kind, sheet): (_, &String)| scenario.with_sheet(kind, sheet.as_bytes());
                let scenario = SheetKind::ALL.into_iter().zip(sheets).try_fold(Scenario::default(), add)?;
                let start = Instant::now();
                let solved = solve(&scenario, strategy, Effort::FULL)?;
                times[0].push(start.elapsed().as_secs_f64());

                std::fs::write(&program, textbook_program(&scenario, strategy))?;
                let output = Command::new("python3").args(["-c", HIGHS, &program]).output()?;
                ensure!(output.status.success(), "HiGHS did not run. Try `pip install highspy`");
                let output = String::from_utf8(output.stdout)?;
                let (seconds, cost) = output.trim().split_once(' ').context("HiGHS's output")?;
                times[1].push(seconds.parse()?);
                let (ours, theirs) = (f64::try_from(solved.hourly)?, cost.parse::<f64>()?);
                ensure!(f64::try_from(solved.lower_bound)? <= theirs + 1e-4, "the lower bound is above HiGHS's plan");
                excesses.push((ours - theirs) / theirs);
                proven += usize::from(solved.is_optimal);

                [&offers, &workloads]
                    .into_iter()
                    .zip(sheets)
                    .try_for_each(|(path, sheet)| std::fs::write(path, sheet))?;
                let command = [
                    PROGRAM,
                    "plan",
                    "--offers",
                    &offers,
                    "--workloads",
                    &workloads,
                    "--strategy",
                    strategy.name(),
                    "--format",
                    "json",
                ];
                times[2].push(measure(&command)?.0.as_secs_f64());
            }
            let [ours, highs, command] = times.each_ref().map(|times| mean(times) * 1000.0);
            let [cheaper, dearer] =
                [-1.0, 1.0].map(|sign| excesses.iter().filter(|&&excess| sign * excess > 1e-8).count());
            println!(
                "  {size} workloads, {}: {ours:.2} ms ({command:.0} ms as a command), HiGHS {highs:.0} ms: {:.1}×. \
                 {proven} proven, {cheaper} cheaper, {dearer} dearer (by at most {:.4}%)",
                strategy.name(),
                highs / ours,
                excesses.iter().copied().fold(0.0, f64::max) * 100.0
            );
            all_ratios.extend(
                (0..FLEETS_PER_SIZE)
                    .filter(|&fleet| excesses[fleet] <= 1e-8)
                    .map(|fleet| times[1][fleet] / times[0][fleet]),
            );
        }
    }
    let least = all_ratios.iter().copied().fold(f64::INFINITY, f64::min);
    println!(
        "  Over the {} plans that cost no more than HiGHS's: {:.1}×, and at the least {least:.2}×",
        all_ratios.len(),
        mean(&all_ratios)
    );
    Ok(())
}
