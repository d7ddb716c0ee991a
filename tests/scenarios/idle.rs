//! Tests idle cost: its reasons, and how it is shared among pods.

use serde_json::json;
use slicebook_test_kit::*;

use crate::scenario::*;

#[test]
fn an_unhealthy_gpu_is_unavailable_and_raises_nobodys_rate() {
    snapshot(&[a100_node("n1", 8).allocatable("gpu=6"), pod("a/one", "gpu=5")])
        .hours("idle_reason", &[("__none__", 5.0), ("free", 1.0), ("unavailable", 2.0)])
        .allocates(&[("a", 5.0), ("__idle__", 3.0)]);
}

#[test]
fn an_invalid_mig_layout_is_billed_and_unavailable() {
    let labels =
        format!("mig.strategy=single gpu.product={A100_80}-MIG-INVALID gpu.count=0 gpu.memory=0");
    snapshot(&[node("n1").nvidia(&labels).offers("gpu=0")])
        .with_gpus(4)
        .hours("idle_reason", &[("unavailable", 4.0)])
        .notes(&["invalid"]);
}

#[test]
fn a_cordoned_nodes_spare_gpus_are_unavailable() {
    snapshot(&[a100_node("n1", 4).set("spec unschedulable", true), pod("a/one", "gpu=1")])
        .hours("idle_reason", &[("__none__", 1.0), ("unavailable", 3.0)]);
}

#[test]
fn a_node_is_unavailable_from_when_it_stopped_being_ready() {
    let unready =
        json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": at("18:00")}]);
    day(&[a100_node("n1", 1).set("status conditions", unready)])
        .hours("idle_reason", &[("free", 18.0), ("unavailable", 6.0)]);
}

#[test]
fn a_gap_between_dumps_is_unobserved_and_is_never_shared() {
    let objects = [a100_node("n1", 2), pod("a/one", "gpu=1")];
    history(&[("00:00", "06:00", &objects), ("10:00", "12:00", &objects)])
        .hours("idle_reason", &[("__none__", 8.0), ("free", 8.0), ("unobserved", 8.0)])
        .hours("namespace&share_idle", &[("a", 16.0), ("__idle__", 8.0)])
        .notes(&["unobserved"]);
}

#[test]
fn a_period_whose_files_hold_no_pods_is_noted() {
    let cost_model = history(&[
        ("00:00", "06:00", &[a100_node("n1", 2), pod("a/one", "gpu=1")]),
        ("06:00", "12:00", &[a100_node("n1", 2)]),
    ]);
    assert_eq!(
        cost_model.notes(&["no scheduled pods"]).report("to=2026-11-02T06:00:00Z").notes,
        []
    );
}

#[test]
fn shared_idle_goes_to_pods_of_the_same_model_before_filters_and_keeps_its_node() {
    snapshot(&[
        a100_node("n1", 4),
        a100_node("n2", 4),
        a100_node("n3", 2).nvidia(&format!("gpu.product={H100}")),
        pod("a/one", "gpu=3"),
        pod("b/one", "gpu=1"),
    ])
    .hours(
        "namespace,node&share_idle",
        &[("a n1", 3.0), ("a n2", 3.0), ("b n1", 1.0), ("b n2", 1.0), ("__idle__ n3", 2.0)],
    )
    .hours("namespace&share_idle&filter=namespace = b", &[("b", 2.0)]);
}

#[test]
fn a_ledger_that_is_scanned_on_several_threads_adds_up_alike() {
    let nodes = (0..5).map(|index| a100_node(&format!("n{index}"), 4000));
    let pods = (0..50_000).map(|index| {
        pod(&format!("ns{}/p{index}", index % 2), "gpu=1")
            .on(&format!("n{}", index % 5))
            .ran("00:00", "06:00")
    });
    let objects: Vec<Object> = nodes.chain(pods).collect();
    day(&objects)
        .hours("namespace", &[("ns0", 60_000.0), ("ns1", 60_000.0), ("__idle__", 360_000.0)])
        .hours("namespace&share_idle", &[("ns0", 240_000.0), ("ns1", 240_000.0)]);
}

#[test]
fn shared_idle_is_weighed_over_the_whole_window_and_keeps_its_time() {
    day(&[
        a100_node("n1", 1),
        pod("a/one", "gpu=1").ran("00:00", "01:00"),
        pod("b/one", "gpu=1").ran("01:00", "01:20"),
    ])
    .hours(
        "namespace&share_idle&bin=hour&from=2026-11-02&to=2026-11-02T02:00:00Z",
        &[
            ("a 2026-11-02T00:00:00Z", 1.0),
            ("a 2026-11-02T01:00:00Z", 0.5),
            ("b 2026-11-02T01:00:00Z", 0.5),
        ],
    );
}
