//! Tests the share of a GPU that a pod is allocated, in each way of sharing one.

use serde_json::json;
use slicebook_test_kit::*;

use crate::scenario::*;

fn single(profile: &str, devices: u32) -> Object {
    let labels =
        format!("mig.strategy=single gpu.product={A100_80}-MIG-{profile} gpu.count={devices}");
    node("n1").nvidia(&labels).offers(&format!("gpu={devices}"))
}

/// `layout` is as the node offers it, such as `mig-3g.40gb=2`.
pub fn mixed(product: &str, gpus: u32, layout: &str) -> Object {
    let memory = if product == A100_40 { 40960 } else { 81920 };
    let labels =
        format!("mig.strategy=mixed gpu.product={product} gpu.count={gpus} gpu.memory={memory}");
    node("n1").nvidia(&labels).nvidia(&layout.replace('=', ".count=")).offers(layout)
}

#[test]
fn half_a_gpu_for_an_hour_is_half_a_gpu_hour() {
    snapshot(&[single("3g.40gb", 2).nvidia("gpu.memory=40192"), pod("a/one", "gpu=1")])
        .allocates(&[("a", 0.5), ("__idle__", 0.5)])
        .hours(
            "node_label:nvidia.com/mig.strategy,mig_profile&filter=Namespace = a",
            &[("single 3g.40gb", 0.5)],
        )
        .has_no_notes();
}

#[test]
fn the_single_strategy_alone_does_not_mean_that_mig_is_on() {
    snapshot(&[a100_node("n1", 8).nvidia("mig.strategy=single"), pod("a/one", "gpu=5")])
        .allocates(&[("a", 5.0), ("__idle__", 3.0)])
        .has_no_notes();
}

#[test]
fn an_unverified_mig_device_is_a_whole_gpu_and_a_note_names_the_label() {
    snapshot(&[single("1g.10gb", 21), pod("a/one", "gpu=1")])
        .with_gpus(3)
        .allocates(&[("a", 1.0), ("__idle__", 2.0)])
        .notes(&["nvidia.com/gpu.memory", "n1"]);
}

#[test]
fn pods_beyond_the_bill_are_scaled_down_to_it() {
    snapshot(&[single("1g.10gb", 7), pod("a/one", "gpu=4"), pod("b/one", "gpu=1")])
        .with_gpus(1)
        .allocates(&[("a", 0.8), ("b", 0.2)])
        .notes(&["scaled down"]);
}

#[test]
fn scaling_lasts_only_while_the_node_is_oversubscribed() {
    day(&[
        a100_node("n1", 1),
        pod("a/one", "gpu=1").ran("00:00", "10:00"),
        pod("b/one", "gpu=1").ran("08:00", "12:00"),
    ])
    .allocates(&[("a", 9.0), ("b", 3.0), ("__idle__", 12.0)]);
}

#[test]
fn compute_slices_decide_where_a_layout_fills_both() {
    let node = mixed(A100_80, 1, "mig-3g.40gb=1 mig-2g.20gb=1 mig-1g.10gb=2");
    snapshot(&[node, pod("a/one", "mig-3g.40gb=1"), pod("b/one", "mig-2g.20gb=1")])
        .allocates(&[("a", 3.0 / 7.0), ("b", 2.0 / 7.0), ("__idle__", 2.0 / 7.0)])
        .has_no_notes();
}

#[test]
fn memory_slices_decide_where_a_layout_uses_more_of_them() {
    snapshot(&[mixed(A100_80, 1, "mig-3g.40gb=2"), pod("a/one", "mig-3g.40gb=1")])
        .allocates(&[("a", 0.5), ("__idle__", 0.5)]);
}

#[test]
fn a_profiles_size_depends_on_the_model() {
    let allocates =
        |product, layout| snapshot(&[mixed(product, 1, layout), pod("a/one", "mig-1g.10gb=1")]);
    allocates(A100_40, "mig-1g.10gb=4").allocates(&[("a", 0.25), ("__idle__", 0.75)]);
    allocates(A100_80, "mig-1g.10gb=4").allocates(&[("a", 1.0 / 7.0), ("__idle__", 6.0 / 7.0)]);
}

#[test]
fn a_mixed_node_may_keep_some_gpus_whole() {
    let node = mixed(A100_80, 4, "mig-1g.10gb=7").offers("gpu=3");
    snapshot(&[node, pod("a/one", "gpu=2"), pod("b/one", "mig-1g.10gb=5")]).allocates(&[
        ("a", 2.0),
        ("b", 5.0 / 7.0),
        ("__idle__", 9.0 / 7.0),
    ]);
}

#[test]
fn stale_capacity_is_not_part_of_the_layout() {
    let node = mixed(A100_40, 1, "mig-2g.10gb=1 mig-1g.5gb=2")
        .offers("mig-4g.20gb=1")
        .allocatable("mig-4g.20gb=0");
    snapshot(&[node, pod("a/one", "cpu=1").annotation("nvidia.com/mig-1g.5gb", "1")]).hours(
        "idle_reason",
        &[("__none__", 1.0 / 7.0), ("free", 3.0 / 7.0), ("unpartitioned", 3.0 / 7.0)],
    );
}

#[test]
fn an_unknown_mig_model_is_read_from_its_profiles_names() {
    snapshot(&[mixed("NVIDIA-Z900", 1, "mig-2g.70gb=3"), pod("a/one", "mig-2g.70gb=1")])
        .allocates(&[("a", 2.0 / 7.0), ("__idle__", 5.0 / 7.0)])
        .notes(&["Z900"]);
}

#[test]
fn time_slicing_and_mps_divide_a_gpu_under_either_name() {
    for (strategy, resource) in
        [("time-slicing", "gpu"), ("time-slicing", "gpu.shared"), ("mps", "gpu")]
    {
        let labels = format!("gpu.replicas=5 gpu.sharing-strategy={strategy}");
        let node =
            a100_node("n1", 2).nvidia(&labels).offers("gpu=0").offers(&format!("{resource}=10"));
        snapshot(&[node, pod("a/one", &format!("{resource}=3"))])
            .allocates(&[("a", 0.6), ("__idle__", 1.4)])
            .has_no_notes();
    }
}

#[test]
fn replicas_divide_mig_devices_too() {
    let node = mixed(A100_80, 1, "mig-3g.40gb=1 mig-1g.10gb=4")
        .nvidia("mig-1g.10gb.replicas=3")
        .offers("mig-1g.10gb=12");
    snapshot(&[node, pod("a/one", "mig-1g.10gb=1"), pod("b/one", "mig-3g.40gb=1")]).allocates(&[
        ("a", 1.0 / 21.0),
        ("b", 3.0 / 7.0),
        ("__idle__", 11.0 / 21.0),
    ]);
    let node = single("1g.10gb", 7).nvidia("gpu.memory=9728 gpu.replicas=2").offers("gpu=14");
    snapshot(&[node, pod("a/one", "gpu=1")])
        .allocates(&[("a", 1.0 / 14.0), ("__idle__", 13.0 / 14.0)]);
}

#[test]
fn without_feature_discovery_the_devices_share_the_gpus_equally() {
    snapshot(&[node("n1").instance_type("g5.xlarge").offers("gpu=8"), pod("a/one", "gpu=1")])
        .hours("namespace", &[("a", 0.125), ("__idle__", 0.875)]);
}

#[test]
fn hami_charges_the_larger_of_memory_and_cores() {
    let register = "GPU-1,10,81920,100,NVIDIA A100-SXM4-80GB,0,true:GPU-2,10,81920,100,NVIDIA A100-SXM4-80GB,0,true:";
    snapshot(&[
        node("n1").annotation("hami.io/node-nvidia-register", register).offers("gpu=20"),
        pod("memory/one", "gpu=1 gpumem=20480 gpucores=10"),
        pod("cores/one", "gpu=1 gpumem-percentage=5 gpucores=40"),
        pod("unnamed/one", "gpu=1"),
    ])
    .allocates(&[("memory", 0.25), ("cores", 0.4), ("unnamed", 1.0), ("__idle__", 0.35)]);
}

#[test]
fn runai_fractions_count_and_their_reservation_pod_does_not() {
    snapshot(&[
        a100_node("n1", 2),
        pod("fraction/one", "cpu=1")
            .annotation("gpu-fraction", "0.3")
            .annotation("gpu-fraction-num-devices", "2"),
        pod("memory/one", "cpu=1").annotation("gpu-memory", "20480"),
        pod("runai-reservation/runai-reservation-gpu-n1-x", "gpu=1")
            .labels("app=runai-reservation"),
    ])
    .allocates(&[("fraction", 0.6), ("memory", 0.25), ("__idle__", 1.15)]);
}

#[test]
fn a_fraction_that_is_no_number_allocates_nothing_and_is_noted() {
    snapshot(&[a100_node("n1", 1), pod("a/one", "cpu=1").annotation("gpu-fraction", "half")])
        .allocates(&[("__idle__", 1.0)])
        .notes(&["gpu-fraction", "a/one"]);
}

fn dra_node() -> [Object; 2] {
    let devices = [
        ("gpu-0", "GPU-a", None),
        ("gpu-1", "GPU-b", None),
        ("gpu-1-mig-2g20gb-14-0", "GPU-b", Some("2g.20gb")),
    ];
    [node("n1"), resource_slice(&devices)]
}

#[test]
fn a_claim_is_charged_once_and_equally_to_the_pods_that_have_it_at_that_second() {
    let others = [
        resource_claim("a/shared", "gpu-0"),
        pod("a/early", "cpu=1").claims("shared").ran("00:00", "06:00"),
        pod("a/late", "cpu=1").claims("shared").ran("04:00", "08:00"),
        resource_claim("b/slice", "gpu-1-mig-2g20gb-14-0"),
        pod("b/small", "cpu=1").claims("slice").ran("00:00", "07:00"),
    ];
    day(&[&dra_node()[..], &others].concat())
        .hours("pod", &[("early", 5.0), ("late", 3.0), ("small", 2.0), ("__idle__", 38.0)]);
}

#[test]
fn a_claim_whose_allocation_was_never_seen_makes_idle_unobserved() {
    day(&[&dra_node()[..], &[pod("a/one", "cpu=1").claims("gone").ran("00:00", "06:00")]].concat())
        .hours("idle_reason", &[("unobserved", 12.0), ("free", 36.0)])
        .notes(&["a/one", "resourceclaims"]);
}

#[test]
fn a_pod_is_allocated_its_effective_request() {
    let init = |name, policy: Option<&str>, requests| json!({"name": name, "restartPolicy": policy, "resources": {"limits": resources(requests)}});
    snapshot(&[
        a100_node("n1", 16),
        pod("limit/one", "").set("spec containers", json!([init("main", None, "gpu=1")])),
        pod("init/one", "gpu=1").set("spec initContainers", json!([init("warm", None, "gpu=3")])),
        pod("sidecar/one", "gpu=2")
            .set("spec initContainers", json!([init("side", Some("Always"), "gpu=1")])),
        pod("both/one", "gpu=1").set(
            "spec initContainers",
            json!([init("side", Some("Always"), "gpu=1"), init("warm", None, "gpu=3")]),
        ),
        pod("done/one", "gpu=1").finished("01:00"),
        pod("unscheduled/one", "gpu=1")
            .set("spec nodeName", json!(null))
            .set("status", json!({"phase": "Pending"})),
    ])
    .allocates(&[
        ("limit", 1.0),
        ("init", 3.0),
        ("sidecar", 3.0),
        ("both", 4.0),
        ("__idle__", 5.0),
    ]);
}
