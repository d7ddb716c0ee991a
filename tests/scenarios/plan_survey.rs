//! Tests plans that start from a cluster's nodes and pods.

use slicebook_model::cluster::{DumpLoader, Facts};
use slicebook_model::time::Span;
use slicebook_planner::{
    self as plan, AllowedMoves, Billing, MigStrategy, PlanEdit, SearchEffort, SheetKind,
    smaller_profiles,
};
use slicebook_test_kit::*;

use crate::plan_solver::planned;
use crate::scenario::*;
use crate::shares::mixed;

pub fn rented(node: Object, name: &str) -> Object {
    node.set("metadata name", name).uid(name).instance_type("p4de.24xlarge").region("us-east-1")
}

pub fn many(count: usize, name: &str, requests: &str, node: &str) -> Vec<Object> {
    (0..count)
        .map(|index| {
            pod(&format!("{name}/{node}-{index}"), requests).on(node).owner("StatefulSet", "app")
        })
        .collect()
}

pub fn survey(cost_model: &Scenario, query: &str) -> plan::Scenario {
    let scenario: plan::Scenario = cost_model.ask(&format!("scenario?{query}"));
    assert_eq!(scenario.validate(), Ok(()));
    scenario
}

fn half_empty_nodes() -> plan::Scenario {
    let nodes = ["n1", "n2", "n3"].map(|name| rented(a100_node(name, 8), name));
    let pods =
        [many(2, "a", "gpu=1", "n1"), many(7, "b", "gpu=1", "n2"), many(5, "c", "gpu=1", "n3")]
            .concat();
    survey(&snapshot(&[&nodes[..], &pods].concat()), "")
}

#[test]
fn a_workload_needs_what_it_is_allocated_and_a_node_has_what_its_daemonsets_leave() {
    let agent = pod("system/agent", "cpu=1500m memory=2Gi").owner("DaemonSet", "agent");
    let objects = [
        vec![mixed(A100_80, 2, "mig-3g.40gb=2 mig-2g.20gb=4"), agent],
        many(3, "a", "mig-2g.20gb=1 cpu=4 memory=8Gi", "n1"),
    ];
    let scenario = survey(&snapshot(&objects.concat()), "");
    let workload = &scenario.workloads[0];
    let kind = &scenario.plan.types[0];
    assert_eq!(
        (workload.name.as_str(), workload.replicas, workload.allocation.as_deref()),
        ("a/app", 3, Some("2g.20gb"))
    );
    assert_eq!(
        (workload.gpu_mib, workload.cpu_milli, workload.ram_mib, workload.is_unmeasured),
        (19968, 4000, 8192, true)
    );
    assert_eq!((kind.cpu_milli, kind.ram_mib), (Some(62_500), Some(254 * 1024)));
    assert_eq!(scenario.plan.nodes[0].gpus.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3]);
}

#[test]
fn each_teams_charge_is_what_the_report_says_in_every_way_of_sharing() {
    let single = format!(
        "mig.strategy=single gpu.product={A100_80}-MIG-2g.20gb gpu.count=24 gpu.memory=19968"
    );
    let nodes = [
        rented(mixed(A100_80, 8, "mig-3g.40gb=12").offers("gpu=2"), "n1"),
        rented(mixed(A100_80, 8, "mig-2g.20gb=16 mig-1g.10gb=8"), "n2"),
        rented(node("n").nvidia(&single).offers("gpu=24"), "n3"),
        rented(a100_node("n", 8).nvidia("gpu.replicas=4").offers("gpu=32"), "n4"),
    ];
    let pods = [
        many(5, "a", "mig-3g.40gb=1", "n1"),
        many(1, "b", "gpu=2", "n1"),
        many(3, "c", "mig-1g.10gb=2", "n2"),
        many(7, "d", "gpu=1", "n3"),
        many(9, "e", "gpu=1", "n4"),
    ];
    let cost_model = snapshot(&[nodes.to_vec(), pods.concat()].concat());
    let comparison = survey(&cost_model, "").comparison();
    let report = cost_model.report("filter=category=gpu&group_by=namespace");
    assert_eq!(comparison.charges.len(), report.rows.len() + 1);
    for row in report.rows {
        let charge = comparison
            .charges
            .iter()
            .find(|charge| charge.title == row.group[0].replace("__idle__", "Idle GPUs"))
            .unwrap();
        let monthly: f64 = charge.after.replace(['$', ','], "").parse().unwrap();
        assert!((monthly - row.totals.cost * 730.0).abs() < 0.011, "{charge:?} is not {row:?}");
    }
    assert_eq!(comparison.capacity[3].after, "2.29");
}

#[test]
fn among_equally_cheap_plans_the_fewest_pods_restart() {
    let plan = planned(&half_empty_nodes(), MigStrategy::Mixed);
    assert_eq!(
        plan.plan.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(),
        ["n2", "n3"]
    );
    assert_eq!(
        (plan.restarts(), plan.comparison().cost.change.as_str()),
        (2, "−$20,036.35 (−33.3%)")
    );
    let steps = plan.export().steps;
    assert_mentions(&steps.last().unwrap().commands, &["drain", "'n1'"]);
    assert_eq!(steps.last().unwrap().restarts, [("a/app".into(), 2)]);
}

#[test]
fn a_sheet_changes_only_the_needs_that_it_names_and_a_pod_of_many_gpus_restarts_once() {
    let scenario =
        survey(&snapshot(&[rented(a100_node("n", 8), "n1"), pod("a/train", "gpu=4")]), "");
    let measured = |sheet: &str| {
        planned(
            &scenario
                .with_sheet(plan::SheetKind::Workloads, sheet.as_bytes())
                .unwrap()
                .with_replicas_placed(),
            MigStrategy::Mixed,
        )
    };
    let partly = measured("name,replicas,gpu_memory_gib\na/train,1,8");
    assert_eq!((partly.workloads[0].whole_gpus, partly.restarts()), (4, 0));
    let wholly = measured("name,replicas,gpu_memory_gib,compute,whole_gpus\na/train,1,8,0.1,0");
    assert_eq!((wholly.restarts(), wholly.plan.nodes[0].strategy), (1, MigStrategy::None));
}

#[test]
fn what_no_longer_fits_heads_the_steps_and_its_node_is_the_one_to_go() {
    let too_large = half_empty_nodes()
        .with_sheet(plan::SheetKind::Workloads, b"name,replicas,gpu_memory_gib\nb/app,7,90")
        .unwrap();
    let plan = planned(&too_large.with_replicas_placed(), MigStrategy::Mixed);
    assert_eq!(plan.plan.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(), ["n3"]);
    assert_mentions(&plan.export().steps[0].text, &["Stop", "b/app"]);
}

#[test]
fn losing_a_price_is_no_saving() {
    let mut cells = half_empty_nodes().plan.types[0].cells();
    cells.remove("node_hourly");
    assert_eq!(
        half_empty_nodes()
            .edited(PlanEdit::SetType(Some(0), cells))
            .unwrap()
            .comparison()
            .cost
            .change,
        "unknown"
    );
}

#[test]
fn a_pinned_node_stays_as_it_is() {
    let scenario = half_empty_nodes().edited(PlanEdit::Pin { node: 0, is_pinned: true }).unwrap();
    let plan = planned(&scenario, MigStrategy::Mixed);
    assert!(
        plan.plan.nodes.contains(&scenario.plan.nodes[0])
            && plan.plan.nodes.len() == 3
            && plan.restarts() == 0
    );
    assert_mentions(&scenario.edited(PlanEdit::RemoveNode(0)).unwrap_err().0, &["pinned"]);
}

#[test]
fn freeing_gpus_or_an_owned_node_saves_nothing_and_is_room_gained() {
    let scenario = survey(
        &snapshot(
            &[vec![a100_node("n1", 8), a100_node("n2", 8)], many(4, "a", "gpu=1", "n1")].concat(),
        ),
        "",
    );
    assert_eq!(scenario.plan.types[0].billing, Billing::Owned);
    let without_node = scenario.edited(PlanEdit::RemoveNode(1)).unwrap().comparison();
    assert_eq!(without_node.cost.after, without_node.cost.before);
    assert_mentions(&without_node.remarks[0], &["Room gained: 1 node"]);
    let mut fewer = scenario.workloads[0].cells();
    fewer.insert("replicas".into(), "1".into());
    assert_mentions(
        &scenario.edited(PlanEdit::SetWorkload(Some(0), fewer)).unwrap().comparison().remarks[0],
        &["Room gained: 3 GPUs"],
    );
}

#[test]
fn a_workload_keeps_its_model_and_capacity_type_unless_that_is_allowed() {
    let spot = rented(a100_node("n", 8), "n2").labels("karpenter.sh/capacity-type=spot");
    let h100 = a100_node("n3", 8)
        .instance_type("p5.48xlarge")
        .region("us-east-1")
        .nvidia(&format!("gpu.product={H100}"));
    let objects = [
        vec![rented(a100_node("n", 8), "n1"), spot, h100],
        many(1, "a", "gpu=1", "n1"),
        many(1, "b", "gpu=1", "n2"),
        many(1, "c", "gpu=1", "n3"),
    ];
    let scenario = survey(
        &snapshot(&objects.concat())
            .priced("instance_type,node_hourly\np4de.24xlarge,20\np5.48xlarge,50"),
        "",
    );
    let nodes = |model, capacity_type| {
        planned(
            &scenario
                .edited(PlanEdit::SetAllowedMoves(AllowedMoves {
                    model,
                    capacity_type,
                    cluster: false,
                }))
                .unwrap(),
            MigStrategy::Mixed,
        )
        .plan
        .nodes
        .len()
    };
    assert_eq!([nodes(false, false), nodes(false, true), nodes(true, true)], [3, 2, 1]);
}

#[test]
fn each_smaller_profile_says_what_it_would_save_in_whole_nodes() {
    let options = smaller_profiles(&half_empty_nodes(), 1).unwrap();
    let found: Vec<_> = options
        .iter()
        .map(|option| {
            (option.profile.as_str(), option.gpus_freed.as_str(), option.change.starts_with('−'))
        })
        .collect();
    assert_eq!(
        found,
        [
            ("1g.10gb", "6", true),
            ("1g.20gb", "5.3", false),
            ("2g.20gb", "5", false),
            ("3g.40gb", "3.5", false),
            ("4g.40gb", "3", false)
        ]
    );
}

fn shifts() -> Scenario {
    let shift = |name: &str, gpus: usize, from, to| {
        many(gpus, name, "gpu=1", "n1").into_iter().map(move |pod| pod.ran(from, to))
    };
    let pods = shift("day", 3, "00:00", "12:00")
        .chain(shift("night", 3, "12:00", "24:00"))
        .chain(shift("burst", 2, "06:00", "07:00"));
    day(&[a100_node("n1", 8)].into_iter().chain(pods).collect::<Vec<_>>())
}

#[test]
fn history_is_sized_for_what_was_concurrent_at_the_peak_or_a_percentile() {
    let replicas = |query| {
        survey(&shifts(), query).workloads.iter().map(|workload| workload.replicas).sum::<u64>()
    };
    assert_eq!([replicas("percentile=100"), replicas("percentile=95"), replicas("")], [5, 3, 3]);
}

#[test]
fn a_size_of_device_that_peaks_at_another_time_is_still_planned_for() {
    let pods = [
        pod("a/big", "gpu=1").ran("01:00", "02:00"),
        pod("a/small", "mig-1g.10gb=1").ran("10:00", "11:00"),
    ];
    let scenario = survey(
        &day(&[&[mixed(A100_80, 2, "mig-1g.10gb=7").offers("gpu=1")][..], &pods].concat()),
        "percentile=100",
    );
    assert_eq!(
        scenario.workloads.iter().map(|workload| workload.replicas).collect::<Vec<_>>(),
        [1, 1]
    );
}

#[test]
fn a_replay_gives_the_pod_hours_that_would_have_waited_and_the_worst_wait() {
    let scenario = survey(&shifts(), "percentile=100");
    let mut smaller = scenario.plan.types[0].cells();
    smaller.insert("gpus".into(), "4".into());
    let replay = scenario.edited(PlanEdit::SetType(Some(0), smaller)).unwrap().replay().unwrap();
    assert_eq!(replay.planned.waits.pod_hours, "1.0");
    assert_eq!(replay.planned.waits.worst, Some(("1 h 0 min".into(), "burst/app".into())));
    assert_eq!(
        replay.chart.series.iter().map(|series| series.points[6].0).collect::<Vec<_>>(),
        [4.0, 0.0, 1.0]
    );
}

#[test]
fn an_autoscaled_pool_is_costed_hour_by_hour_on_both_sides() {
    let visit = |name: &str, from, to| {
        [
            a100_node(name, 1).created(from).deleted(to),
            pod(&format!("a/{name}"), "gpu=1").on(name).owner("Job", "job").ran(from, to),
        ]
    };
    let objects = [
        visit("n1", "01:00", "04:00"),
        visit("n2", "02:00", "03:00"),
        visit("n3", "10:00", "12:00"),
    ]
    .concat();
    let scenario = survey(&day(&objects), "percentile=100");
    assert_eq!(
        (scenario.plan.types[0].billing, scenario.plan.nodes.len()),
        (Billing::Autoscaled, 2)
    );
    let cost = scenario
        .with_solution(&plan::solve(&scenario, MigStrategy::Mixed, SearchEffort::FULL).unwrap())
        .comparison()
        .cost;
    assert_eq!([cost.before, cost.after], ["$638.75", "$638.75"]);
}

#[test]
fn the_demo_lacks_only_its_cordoned_node_and_its_cheapest_plan_keeps_its_pods_running() {
    let demo = Scenario {
        cost_model: slicebook_demo::cost_model(now()),
        findings: None,
        scope: Default::default(),
    };
    let scenario = survey(&demo, "range=30d&percentile=100");
    assert_eq!((scenario.unplaced_workloads(None).1, scenario.restarts()), (1, 0));
    assert_mentions(&scenario.unplaced_workloads(None).0[0].reason, &["cordoned"]);
    let plan = planned(&scenario, MigStrategy::Mixed);
    assert!(
        plan.hourly_cost_at_full_size() < scenario.hourly_cost_at_full_size()
            && plan.unplaced_workloads(None).1 == 0
    );
    assert!(
        scenario
            .plan
            .nodes
            .iter()
            .filter(|node| node.is_pinned)
            .all(|node| plan.plan.nodes.contains(node))
    );
    assert!(plan.waits().unwrap().pods * 100 < plan.history.unwrap().pods.len());
}

#[test]
fn ways_to_share_are_found_where_sharing_leaves_fewer_workloads_than_run_today() {
    let pods = (0..7).map(|index| pod(&format!("team-{index}/small"), "mig-1g.10gb=1").on("n1"));
    let wholes = (0..8).map(|index| pod(&format!("z-{index}/large"), "gpu=1").on("n2"));
    let nodes =
        [rented(mixed(A100_80, 8, "mig-1g.10gb=56"), "n1"), rented(a100_node("n2", 8), "n2")];
    let comparison = survey(&snapshot(&pods.chain(wholes).chain(nodes).collect::<Vec<_>>()), "")
        .compare_sharing()
        .unwrap();
    assert_eq!([&comparison[0].gpus, &comparison[1].gpus], ["15", "9"]);
    assert!(comparison.iter().all(|row| row.is_all_placed));
}

#[test]
fn whether_mig_helps_is_not_known_of_whole_gpus_that_were_not_measured() {
    let scenario = half_empty_nodes();
    let [whole, mixed] = [MigStrategy::None, MigStrategy::Mixed]
        .map(|each| plan::solve(&scenario, each, SearchEffort::FULL).unwrap());
    assert_mentions(
        &plan::verdict_on_mig(&scenario, &whole, &mixed),
        &["not known", "3 workloads", "If smaller"],
    );
}

#[test]
fn a_filter_that_passes_no_node_is_refused() {
    assert_mentions(
        &snapshot(&[a100_node("n1", 1)]).body("scenario?filter=cluster = east").unwrap_err(),
        &["no GPU node passes"],
    );
}

#[test]
fn a_corrected_offer_changes_its_price_in_every_cluster() {
    let mut loader = DumpLoader::new(Facts::snapshot(now()), Span::ALWAYS);
    for name in ["east", "west"] {
        loader
            .read(name, dump(&[rented(a100_node(name, 8), name)]).as_bytes(), u64::MAX, |_| {})
            .unwrap();
    }
    let offered = [10, 5].into_iter().fold(
        survey(&Scenario::of(loader.finish().unwrap()), ""),
        |scenario, price| {
            let sheet = format!("name,gpu_model,gpus,node_hourly\nnew,A100-80GB,8,{price}");
            scenario.with_sheet(SheetKind::Offers, sheet.as_bytes()).unwrap()
        },
    );
    let own = offered.plan.types.iter().filter(|kind| kind.name == "new");
    assert_eq!(own.map(|kind| kind.hourly).collect::<Vec<_>>(), [Some(5.into()); 2]);
}
