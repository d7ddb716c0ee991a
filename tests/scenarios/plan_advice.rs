//! Tests that the solver, its MIG advice and the sharing comparison agree with each other.

use fastrand::Rng;
use rust_decimal::Decimal;
use slicebook_api::planner_session::PlanCandidate;
use slicebook_planner::*;

use crate::plan_solver::{EIGHT_GPUS, ONE_GPU, planned, sheets, verdict};
use crate::scenario::assert_mentions;

const NEEDS: &str = "name,replicas,gpu_memory_gib,compute";

/// The first type's price is not known.
fn unpriced(mut scenario: Scenario) -> Scenario {
    scenario.plan.types[0].hourly = None;
    scenario
}

fn recommended(comparison: &[SharingComparisonRow; 5]) -> (usize, &str) {
    let mut all = comparison
        .iter()
        .enumerate()
        .filter_map(|(index, row)| Some((index, row.recommendation.as_deref()?)));
    let only = all.next().unwrap();
    assert_eq!(all.next(), None);
    only
}

#[test]
fn a_need_that_was_typed_in_has_no_overhead_so_the_verdict_and_the_comparison_agree() {
    let scenario = sheets(ONE_GPU, &format!("{NEEDS}\napi,8,30,0.4"));
    assert_mentions(&verdict(&scenario), &["MIG helps", "−$8,760.00", "−50.0%"]);
    let comparison = scenario.compare_sharing().unwrap();
    assert_eq!([&comparison[0].monthly, &comparison[1].monthly], ["$17,520.00", "$8,760.00"]);
    assert_eq!(recommended(&comparison).0, 1);
    assert_mentions(recommended(&comparison).1, &["saves $8,760.00", "isolated"]);
}

#[test]
fn one_setting_gives_a_measured_need_its_overhead_everywhere() {
    let mut scenario = sheets(ONE_GPU, &format!("{NEEDS}\napi,8,10,0.28"));
    let workload = &mut std::sync::Arc::make_mut(&mut scenario.workloads)[0];
    workload.allocation = Some(WHOLE_PROFILE.into());
    workload.evidence = Some("Synthetic.".into());
    for (mig_overhead, monthly) in [(0, "$6,570.00"), (9, "$8,760.00")] {
        let scenario = scenario
            .edited(PlanEdit::SetAssumptions(Assumptions {
                mig_overhead,
                ..Assumptions::default()
            }))
            .unwrap();
        assert_eq!(planned(&scenario, MigStrategy::Mixed).comparison().cost.after, monthly);
        assert_eq!(scenario.compare_sharing().unwrap()[1].monthly, monthly);
    }
}

#[test]
fn mig_helps_where_it_places_more_replicas_of_one_workload() {
    let scenario = sheets(&format!("{ONE_GPU}2"), &format!("{NEEDS}\nsmall,20,5,0.1"));
    assert_mentions(&verdict(&scenario), &["MIG helps", "12 replicas more"]);
}

#[test]
fn without_prices_the_fewest_gpus_are_found_and_nothing_is_called_free_or_optimal() {
    let scenario = unpriced(sheets(ONE_GPU, &format!("{NEEDS}\nsmall,20,5,0.1")));
    let solved = solve(&scenario, MigStrategy::Mixed, SearchEffort::FULL).unwrap();
    let found = PlanCandidate::new(&scenario.with_solution(&solved), &solved);
    assert_eq!(
        (found.cost.after.as_str(), found.fleet.as_str(), found.is_optimal),
        ("Unpriced", "3 nodes, 3 GPUs", false)
    );
    assert_mentions(&verdict(&scenario), &["17 GPUs fewer", "not known"]);

    let beside = unpriced(sheets(
        &format!("{ONE_GPU}\nl4,L4,1,8,32,1,"),
        &format!("{NEEDS}\nlarge,1,50,0.1"),
    ));
    assert_mentions(
        &planned(&beside, MigStrategy::Mixed).unplaced_workloads(Some(MigStrategy::Mixed)).0[0]
            .reason,
        &["no price"],
    );
}

#[test]
fn a_further_offer_does_not_make_time_slicing_more_expensive() {
    let small = "l4,L4,1,,,0.80,";
    let workloads = format!("{NEEDS}\napi,6,7,");
    for offers in [small.to_owned(), format!("{small}\nlarge,A100-80GB,8,,,16,")] {
        let comparison = sheets(&offers, &workloads).compare_sharing().unwrap();
        assert_eq!(comparison[2].monthly, "$1,168.00");
        assert_mentions(recommended(&comparison).1, &["trust each other"]);
    }
}

#[test]
fn more_nodes_than_a_types_limit_are_flagged() {
    let scenario = sheets(&format!("{ONE_GPU}2"), &format!("{NEEDS}\nsmall,1,5,0.1"));
    let remarks = |count| {
        scenario
            .edited(PlanEdit::SetNodeCount { type_index: 0, count })
            .unwrap()
            .comparison()
            .remarks
    };
    assert_eq!(remarks(2), [""; 0]);
    assert_mentions(&remarks(3)[0], &["Over its limit", "3 nodes", "at most 2"]);
}

fn random_workloads(random: &mut Rng, count: usize) -> Vec<String> {
    let line = |index| {
        let memory = 1.0 + 70.0 * random.f64().powi(4);
        let compute = 0.02 + 0.9 * random.f64().powi(4);
        let cpu = 0.5 + 15.0 * random.f64().powi(2);
        let ram = 2.0 + 70.0 * random.f64().powi(2);
        format!("w{index},{},{memory:.1},{compute:.2},{cpu:.1},{ram:.0}", random.u8(1..5))
    };
    (0..count).map(line).collect()
}

fn with_hosts(offers: &[&str], workloads: &[String]) -> Scenario {
    sheets(&offers.join("\n"), &format!("{NEEDS},cpu,memory_gib\n{}", workloads.join("\n")))
}

/// Whatever only widens the choice cannot put the bound above the cost that was had before.
#[test]
fn a_further_offer_or_strategy_or_less_demand_never_raises_the_cost_by_more_than_the_gap() {
    let offers =
        [EIGHT_GPUS, "one,A100-80GB,1,23,210,2.9,", "l4,L4,1,8,32,0.8,3", "a30,A30,4,32,256,5.2,"];
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let workloads = random_workloads(&mut random, 2 + seed as usize);
        let solved = |offers: &[&str], workloads: &[String], strategy| {
            solve(&with_hosts(offers, workloads), strategy, SearchEffort::BRIEF).unwrap()
        };
        let some = &offers[..1 + seed as usize % 3];
        let before = solved(some, &workloads, MigStrategy::Single);
        for after in [
            solved(&offers, &workloads, MigStrategy::Single),
            solved(some, &workloads, MigStrategy::Mixed),
            solved(some, &workloads[1..], MigStrategy::Single),
        ] {
            assert!(
                after.lower_bound <= before.hourly && after.lower_bound <= after.hourly,
                "seed {seed}"
            );
            assert!(!after.is_optimal || after.hourly <= before.hourly, "seed {seed}");
        }
    }
}

#[test]
fn hundreds_of_workloads_with_cpu_and_ram_are_planned_within_three_percent_of_a_bound() {
    let workloads = random_workloads(&mut Rng::with_seed(1), 300);
    let scenario =
        with_hosts(&["eight,A100-80GB,8,94,1100,27.4,", "one,A100-80GB,1,23,210,3.7,"], &workloads);
    let solved = solve(&scenario, MigStrategy::Mixed, SearchEffort::BRIEF).unwrap();
    assert!(
        solved.hourly <= solved.lower_bound * Decimal::new(103, 2),
        "{} {}",
        solved.hourly,
        solved.lower_bound
    );
    assert_eq!(scenario.with_solution(&solved).unplaced_workloads(None).1, 0);
}

#[test]
fn a_dozen_rates_are_served_at_a_proven_least_cost() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut rates = "name,rate".to_owned();
        let mut served = String::new();
        for index in 0..12 {
            let power = 0.4 + 0.6 * random.f64();
            rates += &format!("\nw{index},{}", random.u32(200..9000));
            for (profile, slices) in
                [("1g.10gb", 1.0), ("2g.20gb", 2.0), ("3g.40gb", 3.3), ("4g.40gb", 4.0_f64)]
            {
                served += &format!(
                    "\nw{index},{profile},{:.0}",
                    300.0 * slices.powf(power) * (0.9 + 0.2 * random.f64())
                );
            }
        }
        let throughput = format!("workload,profile,rate{served}");
        let scenario = sheets(ONE_GPU, &rates)
            .with_sheet(SheetKind::Throughput, throughput.as_bytes())
            .unwrap();
        let solved = solve(&scenario, MigStrategy::Mixed, SearchEffort::FULL).unwrap();
        assert!(
            solved.is_optimal && scenario.with_solution(&solved).unplaced_workloads(None).1 == 0,
            "seed {seed}"
        );
    }
}

#[test]
fn slow_devices_serve_a_rate_once_the_fast_ones_have_run_out() {
    let scenario =
        sheets("fast,A100-40GB,1,,,1,1\nslow,A100-80GB,1,,,10,100", "name,rate\napi,3000");
    let served = b"workload,profile,rate\napi,7g.40gb,1000\napi,7g.80gb,100";
    let plan =
        planned(&scenario.with_sheet(SheetKind::Throughput, served).unwrap(), MigStrategy::Mixed);
    assert_eq!((plan.unplaced_workloads(None).1, plan.hourly_cost_at_full_size()), (0, 201.into()));
}
