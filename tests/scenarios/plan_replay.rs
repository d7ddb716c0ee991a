//! Tests replaying recorded pods against a plan, and fleets that scale with demand.

use slicebook_planner::{self as plan, AllowedMoves, MigStrategy, PlanEdit, ScalingSchedule};
use slicebook_test_kit::*;

use crate::plan_solver::{planned, verdict};
use crate::plan_survey::{many, rented, survey};
use crate::scenario::*;

fn demo(query: &str) -> plan::Scenario {
    survey(
        &Scenario {
            cost_model: slicebook_demo::cost_model(now()),
            findings: None,
            scope: Default::default(),
        },
        query,
    )
}

/// Three nodes at $10 an hour. One is needed all day, and all three from 09:00 to 17:00.
fn daytime_peak() -> Scenario {
    let nodes = ["n1", "n2", "n3"].map(|name| rented(a100_node(name, 8), name));
    let steady = many(8, "steady", "gpu=1", "n1").into_iter().map(|pod| pod.ran("00:00", "24:00"));
    let daytime = ["n2", "n3"].into_iter().flat_map(|node| many(8, "office", "gpu=1", node));
    let daytime = daytime.map(|pod| pod.ran("09:00", "17:00").created("08:30"));
    day(&nodes.into_iter().chain(steady).chain(daytime).collect::<Vec<_>>())
        .priced("instance_type,node_hourly\np4de.24xlarge,10")
}

#[test]
fn todays_replay_is_what_happened_whatever_the_plan_is_sized_for() {
    for percentile in [100, 50] {
        let recorded = survey(&daytime_peak(), &format!("percentile={percentile}"))
            .replay()
            .unwrap()
            .recorded
            .unwrap();
        assert_eq!((recorded.cost.as_str(), recorded.waits.pod_hours.as_str()), ("$720.00", "8.0"));
        assert_eq!(recorded.waits.worst, Some(("30 min".into(), "office/app".into())));
    }
    assert_close(
        daytime_peak().ask::<slicebook_accounting::report::CostReport>("report").total.cost,
        720.0,
    );
}

#[test]
fn leave_to_move_saves_nothing_by_itself() {
    let scenario = demo("range=30d&percentile=100");
    let allowed = scenario
        .edited(PlanEdit::SetAllowedMoves(AllowedMoves {
            model: true,
            capacity_type: true,
            cluster: true,
        }))
        .unwrap();
    assert_eq!(allowed.comparison().cost.change, "–");
    assert_eq!(allowed.replay(), scenario.replay());
}

#[test]
fn those_who_wait_are_listed_and_a_removed_workload_does_not() {
    let short = survey(&daytime_peak(), "percentile=100")
        .edited(PlanEdit::SetNodeCount { type_index: 0, count: 2 })
        .unwrap();
    let (waiters, count) = short.waits().unwrap().by_workload;
    assert_eq!(
        (waiters[0].workload.as_str(), waiters[0].pods, &*waiters[0].pod_hours, count),
        ("office/app", 8, "64.0", 1)
    );
    let without = short.edited(PlanEdit::RemoveWorkload(0)).unwrap();
    assert_eq!((without.waits().unwrap().pods, without.replay().unwrap().pods), (0, 8));
}

#[test]
fn a_pool_that_scales_pays_for_the_hours_that_it_runs_and_its_pods_wait_for_the_start() {
    let scenario = survey(&daytime_peak(), "percentile=100");
    let scenario = scenario
        .edited(PlanEdit::SetSchedule(ScalingSchedule {
            startup_minutes: 15,
            ..ScalingSchedule::default()
        }))
        .unwrap();
    let scaling = scenario.scaling_options().unwrap().remove(0);
    // 24 node-hours, and twice 8 h 10 min, each rounded up to 9, of 72.
    assert_eq!([scaling.cost.before, scaling.cost.after], ["$21,900.00", "$12,775.00"]);
    assert_eq!((scaling.waits.pods, scaling.waits.pod_hours.as_str()), (16, "4.0"));
    let capacity = |hour: usize| scaling.chart.columns[hour].total.as_str();
    assert_eq!([capacity(3), capacity(12), capacity(22)], ["8.0", "24.0", "8.0"]);
}

#[test]
fn day_and_night_each_get_the_fleet_for_their_own_peak() {
    let found = survey(&daytime_peak(), "percentile=100").scaling_options().unwrap().remove(1);
    assert_mentions(&found.method, &["3 nodes by day", "1 node by night"]);
    assert_eq!((found.cost.after.as_str(), found.waits.pods, found.restarts), ("$14,600.00", 0, 0));
    let never = ScalingSchedule { day_starts: 8, day_ends: 8, ..ScalingSchedule::default() };
    assert_mentions(
        &survey(&daytime_peak(), "").edited(PlanEdit::SetSchedule(never)).unwrap_err().0,
        &["different hours"],
    );
}

#[test]
fn mig_gets_no_credit_for_a_plan_that_has_none() {
    let visit = |name: &str, from, to| rented(a100_node(name, 8), name).created(from).deleted(to);
    let nodes = [
        visit("n1", "01:00", "04:00"),
        visit("n2", "02:00", "03:00"),
        visit("n3", "10:00", "12:00"),
    ];
    let job = pod("a/train", "gpu=8").on("n2").ran("02:00", "03:00");
    let scenario = survey(&day(&[&nodes[..], &[job]].concat()), "percentile=100");
    assert_eq!(planned(&scenario, MigStrategy::Mixed).plan.nodes[0].strategy, MigStrategy::None);
    assert_mentions(&verdict(&scenario), &["MIG does not help", "must have whole GPUs"]);
}
