//! Tests that the solver finds the cheapest fleet, in scenarios and against brute force.

use std::collections::HashMap;

use fastrand::Rng;
use rust_decimal::Decimal;
use slicebook_planner::*;

use crate::scenario::assert_mentions;

pub const ONE_GPU: &str = "one,A100-80GB,1,64,512,3,";
pub const EIGHT_GPUS: &str = "eight,A100-80GB,8,96,1024,20,";

/// Offers are `name,gpu_model,gpus,vcpus,memory_gib,node_hourly,max_nodes`, and workloads have
/// their own header.
pub fn sheets(offers: &str, workloads: &str) -> Scenario {
    let offers = format!("name,gpu_model,gpus,vcpus,memory_gib,node_hourly,max_nodes\n{offers}");
    let scenario = Scenario { currency: "USD".into(), ..Scenario::default() }
        .with_sheet(SheetKind::Offers, offers.as_bytes());
    scenario.unwrap().with_sheet(SheetKind::Workloads, workloads.as_bytes()).unwrap()
}

pub fn planned(scenario: &Scenario, strategy: MigStrategy) -> Scenario {
    scenario.with_solution(&solve(scenario, strategy, SearchEffort::FULL).unwrap())
}

/// For none, single and mixed, each proven and with everything placed.
#[track_caller]
fn costs(scenario: &Scenario) -> [String; 3] {
    MigStrategy::ALL.map(|strategy| {
        let solved = solve(scenario, strategy, SearchEffort::FULL).unwrap();
        assert!(solved.is_optimal && solved.lower_bound == solved.hourly, "{strategy:?}");
        assert_eq!(scenario.with_solution(&solved).unplaced_workloads(None).1, 0, "{strategy:?}");
        solved.hourly.normalize().to_string()
    })
}

pub fn verdict(scenario: &Scenario) -> String {
    let [whole, mixed] = [MigStrategy::None, MigStrategy::Mixed]
        .map(|strategy| solve(scenario, strategy, SearchEffort::FULL).unwrap());
    verdict_on_mig(scenario, &whole, &mixed)
}

#[test]
fn a_3g_and_a_4g_share_a_gpu_only_with_the_4g_first() {
    let scenario =
        sheets(ONE_GPU, "name,replicas,gpu_memory_gib,compute\nthree,1,30,0.4\nfour,1,30,0.5");
    assert_eq!(costs(&scenario), ["6", "6", "3"]);
    let gpu = planned(&scenario, MigStrategy::Mixed).plan.nodes[0].gpus[0].clone();
    assert_eq!(
        gpu.iter().map(|device| (device.profile.as_str(), device.start)).collect::<Vec<_>>(),
        [("4g.40gb", 0), ("3g.40gb", 4)]
    );
    assert_mentions(&verdict(&scenario), &["MIG helps", "−$2,190.00"]);
}

#[test]
fn memory_slices_can_run_out_before_compute_does() {
    assert_eq!(
        costs(&sheets(ONE_GPU, "name,replicas,gpu_memory_gib\nwide,4,18\nthin,2,8")),
        ["18", "6", "6"]
    );
}

#[test]
fn a_profile_holds_its_usable_memory_and_not_its_name() {
    let nodes = |gib| {
        planned(
            &sheets(ONE_GPU, &format!("name,replicas,gpu_memory_gib\napi,7,{gib}")),
            MigStrategy::Mixed,
        )
        .plan
        .nodes
        .len()
    };
    assert_eq!([nodes("9.5"), nodes("10")], [1, 2]);
}

#[test]
fn mig_does_not_help_what_needs_over_half_a_gpu_and_the_verdict_says_why() {
    let scenario = sheets(
        ONE_GPU,
        "name,replicas,gpu_memory_gib,compute,mig\nllm,2,42,,\nhot,1,1,0.9,\nshy,1,1,,no",
    );
    assert_eq!(costs(&scenario), ["12", "12", "12"]);
    assert_mentions(
        &verdict(&scenario),
        &["does not help", "more memory than any slice has: 1", "more compute", "whole GPUs: 1"],
    );
}

#[test]
fn savings_are_whole_nodes() {
    let scenario = sheets(EIGHT_GPUS, "name,replicas,gpu_memory_gib\napi,7,8");
    assert_eq!(costs(&scenario), ["20", "20", "20"]);
    assert_mentions(&verdict(&scenario), &["less than a whole node"]);
}

#[test]
fn a_node_can_run_out_of_cpu_before_it_runs_out_of_slices() {
    let offers = format!("{EIGHT_GPUS}\nsmall,A100-80GB,1,24,200,3.5,2");
    assert_eq!(costs(&sheets(&offers, "name,replicas,gpu_memory_gib,cpu\napi,30,4,7"))[2], "47");
    assert_mentions(
        &verdict(&sheets(EIGHT_GPUS, "name,replicas,gpu_memory_gib,cpu\napi,16,4,12")),
        &["run out of CPU"],
    );
}

#[test]
fn a_pods_gpus_are_on_one_node() {
    assert_eq!(
        costs(&sheets(EIGHT_GPUS, "name,replicas,whole_gpus\ntrain,5,3")),
        ["60", "60", "60"]
    );
}

#[test]
fn a_faster_gpu_needs_fewer_slices() {
    let scenario = sheets(ONE_GPU, "name,replicas,compute\napi,7,0.25");
    let faster = scenario
        .with_sheet(
            SheetKind::Offers,
            b"name,gpu_model,gpus,node_hourly,speed\nfast,h100 80gb,1,5,2",
        )
        .unwrap();
    assert_eq!([&costs(&scenario)[2], &costs(&faster)[2]], ["9", "5"]);
}

#[test]
fn measured_throughput_picks_the_sizes_and_counts_that_meet_a_rate() {
    let rates = "workload,profile,rate\nflat,1g.10gb,100\nflat,3g.40gb,110\nsteep,1g.10gb,10\nsteep,4g.40gb,400\nunused,whole,1";
    let scenario = sheets(ONE_GPU, "name,rate\nflat,600\nsteep,790")
        .with_sheet(SheetKind::Throughput, rates.as_bytes())
        .unwrap();
    let plan = planned(&scenario, MigStrategy::Mixed);
    assert_eq!((plan.plan.nodes.len(), plan.verify_plan().unwrap()), (2, vec![0, 0]));
    assert_mentions(
        &planned(&scenario, MigStrategy::None).unplaced_workloads(Some(MigStrategy::None)).0[0]
            .reason,
        &["no measured throughput"],
    );
}

#[test]
fn what_fits_nowhere_is_listed_with_its_reason_and_the_rest_is_planned() {
    let workloads = "name,replicas,gpu_memory_gib,whole_gpus,cpu,gpu_model\nhuge,1,100,,,\nwide,1,,2,,\nhungry,1,,,65,\nfussy,1,,,,L4\nmany,9,30,,,";
    let plan = planned(&sheets("one,A100-80GB,1,64,512,3,4", workloads), MigStrategy::Mixed);
    let misfits = plan.unplaced_workloads(Some(MigStrategy::Mixed)).0;
    for (misfit, part) in
        misfits.iter().zip(["100 GiB", "2 GPUs", "65 CPUs", "GPU model", "max_nodes"])
    {
        assert_mentions(&misfit.reason, &[part]);
    }
    assert_eq!(
        (misfits.len(), misfits[4].missing.as_str(), plan.plan.nodes.len()),
        (5, "1 of 9 replicas", 4)
    );
}

#[test]
fn a_search_has_a_real_plan_at_every_step_and_thousands_of_workloads_are_proven() {
    let mut random = Rng::with_seed(1);
    let rows: String = (0..3000)
        .map(|index| {
            format!("\nw{index},{},{},0.{:02}", random.u8(1..5), random.u8(1..45), random.u8(1..50))
        })
        .collect();
    let offers =
        format!("{EIGHT_GPUS}40\nbig,H100-80GB-SXM,8,96,1024,41.7,\nold,A30,4,64,512,4.9,30");
    let scenario = sheets(&offers, &format!("name,replicas,gpu_memory_gib,compute{rows}"));
    assert!(solve(&scenario, MigStrategy::Mixed, SearchEffort::FULL).unwrap().is_optimal);
    let mut search = PlanSearch::new(&scenario, MigStrategy::Single, SearchEffort::FULL).unwrap();
    let mut cost = Decimal::MAX;
    loop {
        let has_more = search.advance();
        let best = search.best().unwrap();
        assert!(
            best.lower_bound <= best.hourly
                && best.hourly <= cost
                && scenario.with_solution(&best).unplaced_workloads(None).1 == 0
        );
        cost = best.hourly;
        if !has_more {
            break;
        }
    }
}

/// Whether these replicas fit one node, by trying every layout of every GPU.
fn fits_a_node(kind: &PlanNodeType, strategy: MigStrategy, replicas: &[&PlanWorkload]) -> bool {
    fn can_assign(kind: &PlanNodeType, free: &[DeviceSize], replicas: &[&PlanWorkload]) -> bool {
        let Some((first, rest)) = replicas.split_first() else { return true };
        kind.geometry.sizes().filter(|&size| kind.demand_served(first, size).is_some()).any(
            |size| {
                let mut left = free.to_vec();
                (0..first.devices_per_replica()).all(|_| {
                    left.iter()
                        .position(|&own| own == size)
                        .map(|index| left.remove(index))
                        .is_some()
                }) && can_assign(kind, &left, rest)
            },
        )
    }
    let profiles = Vec::from_iter(0..kind.geometry.profiles.len());
    let layouts = match strategy {
        MigStrategy::None => Vec::new(),
        MigStrategy::Single => {
            profiles.iter().map(|&profile| kind.geometry.uniform_layout(profile)).collect()
        }
        MigStrategy::Mixed => kind.geometry.maximal_layouts(&profiles),
    };
    let sizes = |layout: MigLayout| {
        layout.into_iter().map(|(profile, _)| DeviceSize(profile)).collect::<Vec<_>>()
    };
    let mut gpus: Vec<Vec<DeviceSize>> =
        layouts.into_iter().map(sizes).chain([vec![DeviceSize::WHOLE]]).collect();
    for gpu in gpus.iter_mut() {
        gpu.sort();
    }
    gpus.sort();
    gpus.dedup();
    let nodes: Vec<Vec<DeviceSize>> = match strategy {
        MigStrategy::Mixed if kind.gpus == 2 => (0..gpus.len())
            .flat_map(|a| {
                (a..gpus.len()).map(|b| [&gpus[a][..], &gpus[b]].concat()).collect::<Vec<_>>()
            })
            .collect(),
        _ => gpus.iter().map(|gpu| gpu.repeat(kind.gpus as usize)).collect(),
    };
    Some(replicas.iter().map(|own| own.cpu_milli).sum()) <= kind.cpu_milli
        && nodes.iter().any(|devices| can_assign(kind, devices, replicas))
}

/// The cheapest of all ways to part the replicas into nodes.
fn brute_force(scenario: &Scenario, strategy: MigStrategy) -> Option<Decimal> {
    let replicas: Vec<&PlanWorkload> =
        scenario.workloads.iter().flat_map(|own| vec![own; own.replicas as usize]).collect();
    let types = &scenario.plan.types;
    let all = (1_usize << replicas.len()) - 1;
    let members = |set: usize| {
        replicas
            .iter()
            .enumerate()
            .filter(|(index, _)| set >> index & 1 == 1)
            .map(|(_, own)| *own)
            .collect::<Vec<_>>()
    };
    let fitting: Vec<Vec<usize>> = types
        .iter()
        .map(|kind| (1..=all).filter(|&set| fits_a_node(kind, strategy, &members(set))).collect())
        .collect();
    let mut best = HashMap::from([(0, Decimal::ZERO)]);
    for (kind, sets) in types.iter().zip(&fitting) {
        for _ in 0..kind.max_nodes.unwrap_or(replicas.len() as u32) {
            for (placed, cost) in best.clone() {
                for set in sets.iter().filter(|&set| set & placed == 0) {
                    let known = best.entry(placed | set).or_insert(Decimal::MAX);
                    *known = (*known).min(cost + kind.hourly.unwrap());
                }
            }
        }
    }
    best.get(&all).copied()
}

#[test]
fn small_random_problems_cost_what_brute_force_finds() {
    let mut random = Rng::with_seed(1);
    let mut proven = 0;
    let mut solvable = 0;
    for round in 0..150 {
        let offer = |name: u8| {
            let model = random.choice(["A100-40GB", "A100-80GB", "A30", "L4"]).unwrap();
            let most = random.choice(["", "", "1", "2"]).unwrap();
            format!(
                "o{name},{model},{},{},64,{}.{},{most}\n",
                random.u8(1..3),
                random.u8(8..17),
                random.u8(1..9),
                random.u8(..10)
            )
        };
        let offers: String = (0..3).map(offer).collect();
        let workload = |name: u8| {
            let gpus = random.choice([0, 0, 0, 0, 0, 1, 2]).unwrap();
            let cpu = if round % 2 == 0 { 0 } else { random.u8(1..8) };
            format!(
                "\nw{name},{},{},0.{:02},{gpus},{cpu}",
                random.u8(1..3),
                random.u8(1..22),
                random.u8(1..60)
            )
        };
        let workloads = format!(
            "name,replicas,gpu_memory_gib,compute,whole_gpus,cpu{}",
            (0..3).map(workload).collect::<String>()
        );
        let scenario = sheets(&offers, &workloads);
        for strategy in MigStrategy::ALL {
            let solved = solve(&scenario, strategy, SearchEffort::FULL).unwrap();
            let is_whole = scenario.with_solution(&solved).unplaced_workloads(None).1 == 0;
            assert_eq!(
                is_whole.then_some(solved.hourly),
                brute_force(&scenario, strategy),
                "{strategy:?}\n{offers}{workloads}"
            );
            proven += usize::from(is_whole && solved.is_optimal);
            solvable += usize::from(is_whole);
        }
    }
    assert!(solvable > 300 && proven * 100 > solvable * 95, "{proven} of {solvable}");
}
