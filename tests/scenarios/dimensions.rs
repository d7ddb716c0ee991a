//! Tests the dimensions that reports group by.

use slicebook_model::cluster::{DumpLoader, Facts};
use slicebook_model::time::Span;
use slicebook_test_kit::*;

use crate::scenario::*;

#[test]
fn a_label_is_the_pods_else_its_namespaces_and_idle_stays_apart() {
    snapshot(&[
        a100_node("n1", 8),
        namespace("a").labels("example.com/Budget=lab"),
        pod("a/inherits", "gpu=1"),
        pod("a/overrides", "gpu=2").labels("example.com/Budget=sales"),
        pod("b/neither", "gpu=4"),
    ])
    .hours(
        "label:example.com/Budget",
        &[("lab", 1.0), ("sales", 2.0), ("__none__", 4.0), ("__idle__", 1.0)],
    )
    .hours("pod&filter=label:example.com/Budget = lab", &[("inherits", 1.0)]);
}

#[test]
fn a_workload_is_its_controllers_plain_name() {
    let rollout = |hash: &str| {
        pod(&format!("a/api-{hash}-x"), "gpu=1")
            .labels(&format!("pod-template-hash={hash}"))
            .owner("ReplicaSet", &format!("api-{hash}"))
    };
    snapshot(&[
        a100_node("n1", 7),
        rollout("6f7c8d9b4"),
        rollout("b8d9c7f65"),
        pod("a/db-0", "gpu=1").owner("StatefulSet", "db"),
        pod("a/nightly-x", "gpu=1").owner("Job", "nightly-29453760"),
        pod("a/export-x", "gpu=1").owner("Job", "export-20261102"),
        pod("a/bare-x", "gpu=1").owner("ReplicaSet", "bare-set"),
        pod("a/shell", "gpu=1"),
    ])
    .hours(
        "workload",
        &[
            ("api", 2.0),
            ("db", 1.0),
            ("nightly", 1.0),
            ("export-20261102", 1.0),
            ("bare-set", 1.0),
            ("shell", 1.0),
        ],
    );
}

#[test]
fn idle_takes_its_nodes_values() {
    snapshot(&[a100_node("n1", 1).region("north").labels("karpenter.sh/nodepool=batch rack=7")])
        .hours(
            "pod,cluster,node_pool,gpu_model,instance_type,region,node_label:rack,node_label:row",
            &[("__idle__ default batch A100-80GB box north 7 __none__", 1.0)],
        );
}

#[test]
fn clusters_may_share_names_but_not_a_node() {
    let read = |uid: &str| {
        let mut loader = DumpLoader::new(Facts::snapshot(now()), Span::ALWAYS);
        loader.read(
            "east",
            dump(&[a100_node("n1", 1).uid("1"), pod("a/one", "gpu=1")]).as_bytes(),
            u64::MAX,
            |_| {},
        )?;
        loader.read(
            "west",
            dump(&[a100_node("n1", 4).uid(uid), pod("a/one", "gpu=2")]).as_bytes(),
            u64::MAX,
            |_| {},
        )?;
        loader.finish()
    };
    Scenario::of(read("2").unwrap())
        .hours("cluster,namespace", &[("east a", 1.0), ("west a", 2.0), ("west __idle__", 2.0)]);
    assert_mentions(&read("1").err().unwrap().to_string(), &["n1", "east", "west"]);
}

#[test]
fn a_misspelt_label_is_noted_with_the_one_that_was_meant() {
    let report = snapshot(&[a100_node("n1", 1), pod("a/one", "gpu=1").labels("team=x")])
        .report("group_by=label:taem");
    assert_mentions(&report.notes[0].message, &["label:taem", "label:team"]);
}

#[test]
fn a_formula_in_a_label_stays_text_in_csv() {
    let cost_model = snapshot(&[
        a100_node("n1", 1),
        pod("a/one", "gpu=1").set("metadata labels team", "=cmd(\"x\"),1"),
    ]);
    assert_eq!(
        cost_model.body("report.csv?group_by=label:team").unwrap(),
        "label:team,gpu_hours,cost,unpriced_gpu_hours,currency\n\"'=cmd(\"\"x\"\"),1\",1,3.5,0,USD\n"
    );
}
