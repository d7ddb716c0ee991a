//! Solves a plan with HiGHS, for comparison.
//!
//! Its program has a count for each GPU layout, so it cannot say which node has the CPU for a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use slicebook_planner::{DeviceSize, MILLION, MigStrategy, Scenario};

/// Prints the seconds that solving alone took, and the cost.
const HIGHS: &str = "import highspy, sys, time
highs = highspy.Highs()
highs.setOptionValue('output_flag', False)
highs.setOptionValue('time_limit', 20.0)
highs.readModel(sys.argv[1])
start = time.perf_counter()
highs.run()
print(time.perf_counter() - start, highs.getInfo().objective_function_value)";

/// In the LP file format. Workloads without a rate that fit the same devices are one class.
fn textbook_program(scenario: &Scenario, strategy: MigStrategy) -> String {
    let types = &scenario.plan.types;
    let mut classes: BTreeMap<_, u64> = BTreeMap::new();
    for (number, workload) in scenario.workloads.iter().enumerate() {
        let devices = types
            .iter()
            .enumerate()
            .flat_map(|(position, kind)| kind.geometry.sizes().map(move |size| (position, size)));
        let fits = |&(kind, size): &(usize, DeviceSize)| {
            (strategy != MigStrategy::None || !size.is_mig())
                && types[kind].admits(workload, scenario.allowed_moves)
                && types[kind].demand_served(workload, size).is_some()
        };
        let class = (
            Vec::from_iter(devices.filter(fits)),
            workload.devices_per_replica(),
            workload.rate.map(|_| number),
        );
        *classes.entry(class).or_default() += workload.demand();
    }
    let mut rows = Vec::new();
    let mut integers = Vec::new();
    let mut used = BTreeMap::<_, String>::new();
    for (class, ((devices, gpus, with_rate), demand)) in classes.into_iter().enumerate() {
        let names: Vec<String> =
            devices.iter().map(|(kind, size)| format!("y{class}_{kind}_{}", size.0)).collect();
        for (&device, name) in devices.iter().zip(&names) {
            *used.entry(device).or_default() += &format!(" + {gpus} {name}");
        }
        let unit = if with_rate.is_some() { MILLION as f64 } else { 1.0 };
        let term = |(&(kind, size), name): (&(usize, DeviceSize), &String)| {
            let serves = with_rate
                .and_then(|number| types[kind].demand_served(&scenario.workloads[number], size));
            format!("{} {name}", serves.unwrap_or(1) as f64 / unit)
        };
        let terms: Vec<String> = devices.iter().zip(&names).map(term).collect();
        rows.push(format!("{} >= {}", terms.join(" + "), demand as f64 / unit));
        integers.extend(names);
    }
    for (position, kind) in types.iter().enumerate() {
        let count = |layout: Vec<(usize, u32)>| {
            kind.geometry
                .sizes()
                .map(|size| layout.iter().filter(|own| own.0 == size.0).count() as u32)
                .collect()
        };
        let profiles = Vec::from_iter(0..kind.geometry.profiles.len());
        let mut layouts: BTreeSet<Vec<u32>> = match strategy {
            MigStrategy::None => BTreeSet::new(),
            MigStrategy::Single => profiles
                .iter()
                .map(|&profile| count(kind.geometry.uniform_layout(profile)))
                .collect(),
            MigStrategy::Mixed => {
                kind.geometry.maximal_layouts(&profiles).into_iter().map(count).collect()
            }
        };
        let all = layouts.clone();
        layouts.retain(|own| {
            !all.iter().any(|other| other != own && own.iter().zip(other).all(|(a, b)| a <= b))
        });
        layouts.insert(count(vec![(DeviceSize::WHOLE.0, 0)]));
        // Under `single` a layout is counted in nodes, and otherwise in GPUs.
        let (gpus, per_node) =
            if strategy == MigStrategy::Single { (kind.gpus, 1) } else { (1, kind.gpus) };
        let names: Vec<String> =
            (0..layouts.len()).map(|layout| format!("x{position}_{layout}")).collect();
        rows.push(format!("{} - {per_node} n{position} <= 0", names.join(" + ")));
        rows.extend(kind.max_nodes.map(|most| format!("n{position} <= {most}")));
        for (index, size) in kind.geometry.sizes().enumerate() {
            let supply: String = layouts
                .iter()
                .zip(&names)
                .map(|(layout, name)| format!(" - {} {name}", layout[index] * gpus))
                .collect();
            rows.extend(used.get(&(position, size)).map(|demand| format!("{demand}{supply} <= 0")));
        }
        integers.extend(names.into_iter().chain([format!("n{position}")]));
    }
    let cost: Vec<String> = types
        .iter()
        .enumerate()
        .map(|(position, kind)| format!("{} n{position}", kind.hourly.unwrap_or_default()))
        .collect();
    format!(
        "Minimize\n{}\nSubject To\n{}\nGeneral\n{}\nEnd\n",
        cost.join(" + "),
        rows.join("\n"),
        integers.join("\n")
    )
}

/// The seconds that it took, and the cost of its plan.
pub fn solve(scenario: &Scenario, strategy: MigStrategy, folder: &Path) -> Result<(f64, f64)> {
    let program = folder.join("fleet.lp");
    std::fs::write(&program, textbook_program(scenario, strategy))?;
    let output = Command::new("python3").args(["-c", HIGHS]).arg(program).output()?;
    ensure!(output.status.success(), "HiGHS did not run. Try `pip install highspy`");
    let output = String::from_utf8(output.stdout)?;
    let (seconds, cost) = output.trim().split_once(' ').context("HiGHS's output")?;
    Ok((seconds.parse()?, cost.parse()?))
}
