//! Tests that a plan respects scheduling constraints, and exports only what it changes.

use serde_json::json;
use slicebook_planner::{self as plan, GpuEdit, MigStrategy, PlanEdit, PlanExport, SheetKind};
use slicebook_test_kit::*;

use crate::plan_solver::planned;
use crate::plan_survey::{many, rented, survey};
use crate::scenario::*;

fn plan_of(objects: &[Object]) -> plan::Scenario {
    planned(&survey(&snapshot(objects), ""), MigStrategy::Mixed)
}

fn names(plan: &plan::Scenario) -> Vec<&str> {
    plan.plan.nodes.iter().map(|node| node.name.as_str()).collect()
}

fn box_of(name: &str) -> Object {
    rented(a100_node(name, 8), name)
}

#[test]
fn a_pod_goes_only_where_its_selector_affinity_and_tolerations_allow() {
    let [a, b] = [pod("a/one", "gpu=1").on("n1"), pod("b/one", "gpu=1").on("n2")];
    let in_zone = |zone: &str| json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]);
    let affinity = "spec affinity nodeAffinity requiredDuringSchedulingIgnoredDuringExecution nodeSelectorTerms";
    let n1 = box_of("n1").labels("zone=a");
    let n2 = box_of("n2").labels("zone=b");
    let selective = a.clone().set("spec nodeSelector", json!({"zone": "a"}));
    let tolerant =
        b.clone().set("spec tolerations", json!([{"key": "team", "operator": "Exists"}]));

    assert_eq!(names(&plan_of(&[n1.clone(), n2.clone(), selective.clone(), b.clone()])), ["n1"]);
    assert_eq!(
        names(&plan_of(&[n1.clone(), n2.clone(), selective, b.set(affinity, in_zone("b"))])),
        ["n1", "n2"]
    );
    let tainted = n2.tainted("team");
    let bound = tolerant.clone().set(affinity, in_zone("b"));
    assert_eq!(names(&plan_of(&[n1.clone(), tainted.clone(), a.clone(), tolerant])), ["n1"]);
    assert_eq!(names(&plan_of(&[n1, tainted, a, bound])), ["n1", "n2"]);
}

#[test]
fn a_pod_that_is_tied_to_its_node_or_to_other_pods_pins_it() {
    let apart = json!([{"topologyKey": "kubernetes.io/hostname"}]);
    for (path, value) in [
        ("spec nodeSelector", json!({"kubernetes.io/hostname": "n2"})),
        ("spec affinity podAntiAffinity requiredDuringSchedulingIgnoredDuringExecution", apart),
        ("spec topologySpreadConstraints", json!([{"whenUnsatisfiable": "DoNotSchedule"}])),
    ] {
        let plan = plan_of(&[
            box_of("n1"),
            box_of("n2"),
            pod("a/tied", "gpu=1").on("n2").set(path, value),
        ]);
        assert!(names(&plan) == ["n2"] && plan.plan.nodes[0].is_pinned, "{path}");
        assert_mentions(&plan.remarks[1], &["Pinned", "n2"]);
    }
}

#[test]
fn a_cordoned_node_takes_no_further_pod() {
    let closed = box_of("n2").set("spec unschedulable", true);
    let objects =
        [vec![box_of("n1"), closed], many(1, "a", "gpu=1", "n1"), many(6, "b", "gpu=1", "n2")]
            .concat();
    assert_eq!(names(&plan_of(&objects)), ["n1"]);
    assert_eq!(
        survey(&snapshot(&objects), "")
            .edited(PlanEdit::RemoveNode(0))
            .unwrap()
            .unplaced_workloads(None)
            .1,
        1
    );
}

#[test]
fn pods_without_gpus_take_their_cpu_and_restart_with_their_node() {
    let objects = [
        box_of("n1"),
        box_of("n2"),
        pod("web/app", "cpu=50").on("n1"),
        pod("a/one", "gpu=1 cpu=8").on("n1"),
    ];
    let scenario =
        survey(&snapshot(&[&objects[..], &[pod("b/one", "gpu=1 cpu=8").on("n2")]].concat()), "");
    assert_eq!(scenario.edited(PlanEdit::RemoveNode(1)).unwrap().unplaced_workloads(None).1, 1);
    let plan = planned(&scenario, MigStrategy::Mixed);
    assert_eq!((names(&plan), plan.restarts()), (vec!["n2"], 2));
    assert_mentions(&plan.comparison().remarks.concat(), &["1 pod without GPUs"]);
}

fn file<'a>(export: &'a PlanExport, name: &str) -> &'a str {
    export.files.iter().find(|file| file.name == name).map_or("", |file| &file.text)
}

#[test]
fn an_edit_of_one_gpu_touches_its_node_and_cluster_alone() {
    let demo = Scenario {
        cost_model: slicebook_demo::cost_model(now()),
        findings: None,
        scope: Default::default(),
    };
    let scenario = survey(&demo, "");
    assert_eq!(scenario.export(), PlanExport { steps: Vec::new(), files: Vec::new() });
    let is_suited = |node: &std::sync::Arc<plan::PlanNode>| {
        let kind = &scenario.plan.types[node.type_index];
        kind.karpenter_pool.is_some()
            && !node.is_pinned
            && node.strategy == MigStrategy::None
            && !kind.geometry.profiles.is_empty()
    };
    let node = scenario.plan.nodes.iter().position(is_suited).unwrap();
    let edited = scenario
        .edited(PlanEdit::Gpu { node, gpu: 0, edit: GpuEdit::Add { profile: 0, start: 0 } })
        .unwrap();
    let export = edited.export();
    let kind = &scenario.plan.types[scenario.plan.nodes[node].type_index];

    let pools = file(&export, "karpenter.yaml");
    assert_eq!(pools.matches("kind: NodePool").count(), 1);
    assert!(!pools.contains(&format!("name: \"{}\"", kind.karpenter_pool.as_ref().unwrap())));
    let script = file(&export, "steps.txt");
    let context = format!("kubectl --context='{}' ", kind.cluster.as_ref().unwrap());
    assert_eq!(script.matches("kubectl ").count(), script.matches(&context).count());
    assert_eq!(script.matches(" drain ").count(), 1);
    let restarts = export.steps.iter().flat_map(|step| &step.restarts).map(|(_, pods)| pods);
    assert_eq!(restarts.sum::<usize>(), edited.restarts());
}

#[test]
fn ending_time_slicing_waits_for_no_mig_change() {
    let sliced = a100_node("n1", 1).nvidia("gpu.replicas=4").offers("gpu=4");
    let mut scenario = survey(&snapshot(&[sliced, pod("a/one", "gpu=1")]), "");
    scenario.plan.nodes.clear();
    let export = planned(&scenario, MigStrategy::None).export();
    assert_mentions(
        file(&export, "steps.txt"),
        &["--delete-emptydir-data", "Turn off the sharing", "uncordon"],
    );
    assert!(!file(&export, "steps.txt").contains("mig.config"));
}

#[test]
fn work_that_does_not_fit_is_never_nothing_to_do() {
    let scenario = survey(&snapshot(&[box_of("n1"), pod("a/one", "gpu=1")]), "");
    let export = scenario
        .with_sheet(SheetKind::Workloads, b"name,replicas,gpu_memory_gib\nhuge,1,200")
        .unwrap()
        .export();
    assert_mentions(&export.steps[0].text, &["Stop", "huge"]);
    assert_eq!(export.steps[0].commands, "false");
}

#[test]
fn further_replicas_of_a_pod_that_names_its_node_go_nowhere_else() {
    let nodes = [box_of("n1").labels("kubernetes.io/hostname=n1"), box_of("n2")];
    let tied =
        pod("a/tied", "gpu=1").set("spec nodeSelector", json!({"kubernetes.io/hostname": "n1"}));
    let scenario = survey(&snapshot(&[&nodes[..], &[tied]].concat()), "");
    let plan = planned(
        &scenario.with_sheet(SheetKind::Workloads, b"name,replicas\na/tied,9").unwrap(),
        MigStrategy::Mixed,
    );
    assert_eq!(
        (names(&plan), plan.unplaced_workloads(None).0[0].missing.as_str()),
        (vec!["n1"], "1 of 9 replicas")
    );
}

#[test]
fn one_owned_nodes_other_pods_do_not_push_out_what_runs_on_another() {
    let pods = [pod("a/large", "gpu=1 cpu=60").on("n1"), pod("web/app", "cpu=6").on("n2")];
    assert_eq!(
        plan_of(&[[a100_node("n1", 8), a100_node("n2", 8)], pods].concat())
            .unplaced_workloads(None)
            .1,
        0
    );
}

#[test]
fn of_two_nodes_the_cordoned_one_goes() {
    let plan = plan_of(&[
        box_of("n1").set("spec unschedulable", true),
        box_of("n2"),
        pod("a/one", "gpu=1").on("n1"),
    ]);
    assert_eq!(names(&plan), ["n2"]);
}
