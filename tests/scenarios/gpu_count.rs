//! Tests how many physical GPUs a node is billed for.

use slicebook_test_kit::*;

use crate::scenario::*;

#[test]
fn a_price_row_beats_the_labels() {
    snapshot(&[a100_node("n1", 2)]).with_gpus(4).hours("node", &[("n1", 4.0)]);
}

#[test]
fn the_instance_type_beats_the_labels_and_may_be_a_fraction() {
    let nodes = [
        a100_node("n1", 2).instance_type("p4de.24xlarge"),
        node("n2").instance_type("g6f.large").offers("gpu=1"),
    ];
    snapshot(&[&nodes[..], &[pod("a/one", "gpu=1").on("n2")]].concat())
        .hours("node,namespace", &[("n1 __idle__", 8.0), ("n2 a", 0.125)]);
}

#[test]
fn a_clouds_count_label_beats_capacity() {
    let node = node("n1").labels("karpenter.k8s.aws/instance-gpu-count=2").offers("gpu=8");
    snapshot(&[node, pod("a/one", "gpu=1")]).allocates(&[("a", 0.25), ("__idle__", 1.75)]);
}

#[test]
fn single_strategy_devices_are_divided_by_how_many_fit_a_gpu() {
    let labels = format!(
        "mig.strategy=single gpu.product={A100_80}-MIG-2g.20gb gpu.count=9 gpu.memory=19968"
    );
    snapshot(&[node("n1").nvidia(&labels).offers("gpu=9"), pod("a/one", "gpu=2")])
        .allocates(&[("a", 2.0 / 3.0), ("__idle__", 7.0 / 3.0)]);
}

#[test]
fn gke_capacity_is_divided_by_partitions_and_clients() {
    let gke = "cloud.google.com/gke-accelerator=nvidia-tesla-a100 cloud.google.com/gke-gpu-partition-size=1g.5gb";
    snapshot(&[node("n1").labels(gke).offers("gpu=21"), pod("a/one", "gpu=2")])
        .allocates(&[("a", 2.0 / 7.0), ("__idle__", 19.0 / 7.0)]);
    let shared = node("n1")
        .labels(gke)
        .labels("cloud.google.com/gke-max-shared-clients-per-gpu=3")
        .offers("gpu=21");
    snapshot(&[shared, pod("a/one", "gpu=1")])
        .allocates(&[("a", 1.0 / 21.0), ("__idle__", 20.0 / 21.0)]);
}

#[test]
fn a_node_whose_labels_come_late_is_billed_for_its_gpus_from_its_creation() {
    let booting = node("n1").created("02:00").version(1);
    let ready = a100_node("n1", 4).created("02:00").version(2);
    history(&[("00:00", "03:00", &[booting]), ("03:00", "06:00", &[ready])])
        .hours("idle_reason", &[("unavailable", 4.0), ("free", 12.0)]);
}

#[test]
fn allocated_devices_keep_their_share_while_the_plugin_is_down() {
    let healthy = a100_node("n1", 1).nvidia("gpu.replicas=4").offers("gpu=4").version(1);
    let down = node("n1").offers("gpu=0").version(2);
    history(&[
        ("00:00", "04:00", &[healthy, pod("a/one", "gpu=1")]),
        ("04:00", "08:00", &[down, pod("a/one", "gpu=1")]),
    ])
    .allocates(&[("a", 2.0), ("__idle__", 6.0)]);
}

#[test]
fn unreported_gpus_are_as_many_as_the_pods_are_allocated_with_a_note() {
    snapshot(&[node("n1").offers("gpu=0"), pod("a/one", "gpu=3")])
        .allocates(&[("a", 3.0)])
        .notes(&["n1", "`gpus`"]);
    snapshot(&[node("n1").nvidia("gpu.present=true"), pod("a/web", "cpu=1")])
        .allocates(&[("__idle__", 1.0)])
        .notes(&["`gpus`"]);
}

#[test]
fn a_node_without_gpus_is_in_no_report() {
    snapshot(&[a100_node("n1", 1), node("web"), pod("a/site", "cpu=4").on("web")])
        .costs("node", &[("n1", RATE)]);
    snapshot(&[node("n1"), pod("a/site", "cpu=4")])
        .costs("node", &[])
        .notes(&["No node shows an accelerator"]);
}
