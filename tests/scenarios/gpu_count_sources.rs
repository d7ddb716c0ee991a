//! Tests a node's GPU count and shares when its sources are partial, stale or in conflict.

use slicebook_model::cluster::{Batch, BatchSource};
use slicebook_test_kit::*;

use crate::scenario::*;
use crate::shares::mixed;
use crate::watch::{cost_model, inventory, whole};

fn gpus(count: u32) -> Vec<serde_json::Value> {
    let gpu = |number| {
        device(
            &format!("gpu-{number}"),
            &format!("uuid=GPU-{number} resource.kubernetes.io/pciBusID=0000:1{number}:00.0"),
        )
    };
    (0..count).map(gpu).collect()
}

#[test]
fn a_gpu_that_is_listed_for_passthrough_too_is_one_gpu() {
    let vfio = |number| {
        let attributes = format!(
            "type=vfio uuid=hash-{number} productName=GA100 resource.kubernetes.io/pciBusID=0000:1{number}:00.0"
        );
        device(&format!("gpu-vfio-{number}"), &attributes)
    };
    // The first is in use by a container, and the last by a virtual machine.
    let slice = slice_of("gpu.nvidia.com", gpus(3).into_iter().chain((1..4).map(vfio)).collect());
    let claims = [resource_claim("a/one", "gpu-0"), resource_claim("b/one", "gpu-vfio-3")];
    let pods = [pod("a/one", "").claims("one"), pod("b/one", "").claims("one")];
    snapshot(&[&[node("n1"), slice][..], &claims, &pods].concat())
        .allocates(&[("a", 1.0), ("b", 1.0), ("__idle__", 2.0)])
        .has_no_notes();
}

#[test]
fn a_gpu_that_a_slice_omits_is_still_billed() {
    let slice = |count| slice_of("gpu.nvidia.com", gpus(count)).version(10 - count);
    snapshot(&[a100_node("n1", 4).offers("gpu=0"), slice(3)])
        .hours("idle_reason", &[("free", 3.0), ("unavailable", 1.0)])
        .notes(&["n1", "4 by its nvidia.com/gpu.count label", "3 by its ResourceSlices"]);
    history(&[
        ("00:00", "01:00", &[node("n1"), slice(4)]),
        ("01:00", "02:00", &[node("n1"), slice(3)]),
    ])
    .hours("idle_reason", &[("free", 7.0), ("unavailable", 1.0)])
    .notes(&["disagree"]);
}

/// An hour in Prometheus of a node without labels, whose exporter shows some GPUs.
fn exported(offers: &str, gpus: usize, profiles: &[&str], requests: &str) -> Scenario {
    let node = node("n1").uid("").offers(offers);
    let shown = Batch { source: BatchSource::Prometheus, ..inventory(gpus, profiles) };
    cost_model(&[
        whole(BatchSource::Prometheus, ["00:00", "01:00"], &[node, pod("a/one", requests)]),
        shown,
    ])
}

#[test]
fn an_exporter_gives_a_lower_bound() {
    exported("gpu=8", 1, &[], "gpu=1")
        .allocates(&[("a", 1.0), ("__idle__", 7.0)])
        .notes(&["8 by its capacity", "1 by dcgm-exporter"]);
    exported("gpu=8", 1, &["3g.40gb"; 2], "gpu=1").allocates(&[("a", 0.5), ("__idle__", 3.5)]);
    exported("mig-1g.10gb=28", 1, &["1g.10gb"; 7], "mig-1g.10gb=7")
        .allocates(&[("a", 1.0), ("__idle__", 3.0)]);
    // No machine holds so many GPUs, and a renamed resource is always of replicas.
    exported("gpu=32", 8, &[], "gpu=1")
        .allocates(&[("a", 0.25), ("__idle__", 7.75)])
        .has_no_notes();
    exported("gpu.shared=4", 1, &[], "gpu.shared=1")
        .allocates(&[("a", 0.25), ("__idle__", 0.75)])
        .has_no_notes();
}

#[test]
fn the_plugin_knows_its_replicas_better_than_a_label_that_lags() {
    let allocates = |labelled: u32, offers: &str, requests: &str, allocated: f64| {
        let node = a100_node("n1", 2)
            .nvidia(&format!("gpu.replicas={labelled}"))
            .offers("gpu=0")
            .offers(offers);
        snapshot(&[node, pod("a/one", requests)])
            .allocates(&[("a", allocated), ("__idle__", 2.0 - allocated)])
            .notes(&["replicas label", "n1"]);
    };
    allocates(1, "gpu.shared=100", "gpu.shared=1", 0.02);
    allocates(1, "gpu=8", "gpu=1", 0.25);
    allocates(4, "gpu=2", "gpu=1", 1.0);
    allocates(4, "gpu=4", "gpu=1", 0.5);
    allocates(1, "gpu=5", "gpu=1", 0.4);
    let sliced = mixed(A100_80, 1, "mig-1g.10gb=7").offers("mig-1g.10gb=14");
    snapshot(&[sliced, pod("a/one", "mig-1g.10gb=1")])
        .allocates(&[("a", 1.0 / 14.0), ("__idle__", 13.0 / 14.0)]);
}

#[test]
fn a_lost_gpu_changes_no_replica() {
    let node = a100_node("n1", 8).nvidia("gpu.replicas=4").offers("gpu=28");
    snapshot(&[node, pod("a/one", "gpu=1")])
        .hours("idle_reason", &[("__none__", 0.25), ("free", 6.75), ("unavailable", 1.0)]);
}

#[test]
fn labels_count_only_one_of_several_models() {
    let node = a100_node("n1", 1)
        .nvidia("gpu.replicas=1 gpu.sharing-strategy=none mig.strategy=single")
        .offers("gpu=3");
    snapshot(&[node.clone(), pod("a/one", "gpu=1"), pod("b/one", "gpu=1")])
        .allocates(&[("a", 1.0), ("b", 1.0), ("__idle__", 1.0)])
        .notes(&["several GPU models", "n1"]);
    // With another count, the excess is replicas after all.
    snapshot(&[node.labels("karpenter.k8s.aws/instance-gpu-count=1"), pod("a/one", "gpu=1")])
        .allocates(&[("a", 1.0 / 3.0), ("__idle__", 2.0 / 3.0)]);
    let named = a100_node("n1", 2).offers("gpu=0 nvidia.com/a100=2 nvidia.com/t4=1");
    snapshot(&[named, pod("a/one", "nvidia.com/t4=1")])
        .allocates(&[("a", 1.0), ("__idle__", 2.0)])
        .notes(&["several GPU models"]);
}

#[test]
fn sources_that_disagree_are_noted_unless_a_rule_or_the_user_explains_it() {
    let node = a100_node("n1", 7).instance_type("p4de.24xlarge");
    snapshot(std::slice::from_ref(&node))
        .notes(&["8 by its instance type", "7 by its nvidia.com/gpu.count label"]);
    snapshot(&[node, pod("a/one", "gpu=1")])
        .priced("instance_type,gpus,gpu_hourly\np4de.24xlarge,8,1")
        .has_no_notes();
    let fraction = slicebook_test_kit::node("n1")
        .instance_type("g6f.large")
        .nvidia("gpu.count=1")
        .offers("gpu=1");
    snapshot(&[fraction, pod("a/one", "gpu=1")]).priced("gpu_hourly\n1").has_no_notes();
}

#[test]
fn a_label_may_round_a_profiles_memory_otherwise_than_its_resource() {
    for (label, resource) in [("1g.12gb", "1g.11gb"), ("1g.11gb", "1g.12gb")] {
        let labels = format!(
            "mig.strategy=mixed gpu.product=NVIDIA-H100-NVL gpu.count=2 mig-{label}.count=7"
        );
        let node = node("n1").nvidia(&labels).offers(&format!("gpu=1 mig-{resource}=7"));
        snapshot(&[node, pod("a/one", &format!("mig-{resource}=1"))])
            .hours(
                "mig_profile,idle_reason",
                &[("1g.12gb __none__", 1.0 / 7.0), ("__none__ free", 13.0 / 7.0)],
            )
            .has_no_notes();
    }
}

#[test]
fn a_profile_without_media_engines_is_not_the_one_with_all_of_them() {
    let product = "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition";
    let single = format!(
        "mig.strategy=single gpu.product={product}-MIG-1g.24gb-me gpu.count=4 gpu.memory=24192"
    );
    snapshot(&[node("n1").nvidia(&single).offers("gpu=4"), pod("a/one", "gpu=1")])
        .allocates(&[("a", 0.25), ("__idle__", 0.75)]);
    let pods = [pod("a/one", "mig-1g.24gb-me=1"), pod("a/two", "mig-1g.24gb.me=1")];
    snapshot(&[&[mixed(product, 1, "mig-1g.24gb-me=3 mig-1g.24gb.me=1")][..], &pods].concat())
        .hours("mig_profile&filter=namespace = a", &[("1g.24gb-me", 0.25), ("1g.24gb+me", 0.25)]);
}

#[test]
fn stale_capacity_is_no_further_gpus() {
    let unshared = |gpus| a100_node("n1", gpus).nvidia("gpu.sharing-strategy=none");
    let allocates = |node: Object, requests: &str, allocated: f64, gpus: f64| {
        snapshot(&[node, pod("a/one", requests)])
            .allocates(&[("a", allocated), ("__idle__", gpus - allocated)])
            .has_no_notes();
    };
    // Time-slicing has just been turned off, or the GPUs have just been partitioned.
    allocates(unshared(2).offers("gpu=8").allocatable("gpu=2"), "gpu=1", 1.0, 2.0);
    let mig_labels = "mig.strategy=mixed gpu.replicas=0 mig-1g.10gb.count=14";
    allocates(
        unshared(2).nvidia(mig_labels).offers("mig-1g.10gb=14").allocatable("gpu=0"),
        "mig-1g.10gb=7",
        1.0,
        2.0,
    );
    // The GPUs have gone from containers to virtual machines, or back.
    let both = node("n1").offers("gpu=4 nvidia.com/GA100_A100_SXM4_80GB=4");
    allocates(both.clone().allocatable("gpu=0"), "nvidia.com/GA100_A100_SXM4_80GB=1", 1.0, 4.0);
    allocates(both.allocatable("nvidia.com/GA100_A100_SXM4_80GB=0"), "gpu=1", 1.0, 4.0);
    // HAMi's slots, where its node annotation was not exported.
    snapshot(&[unshared(1).offers("gpu=10"), pod("a/one", "gpu=1 gpumem=40960")])
        .allocates(&[("a", 0.5), ("__idle__", 0.5)]);
}

#[test]
fn a_lost_gpu_is_not_taken_for_fewer_replicas() {
    snapshot(&[
        a100_node("n1", 4).nvidia("gpu.replicas=4").offers("gpu=12"),
        pod("a/one", "gpu=4"),
    ])
    .hours("idle_reason", &[("__none__", 1.0), ("free", 2.0), ("unavailable", 1.0)])
    .has_no_notes();
}

#[test]
fn a_resource_of_which_nothing_is_allocatable_is_counted_or_named_unless_it_is_the_earlier_layout()
{
    let cost_model = |whole: u32, partitions: u32| {
        let node =
            node("n1").offers(&format!("amd.com/spx_nps1={whole} amd.com/cpx_nps1={partitions}"));
        snapshot(&[node.allocatable("amd.com/spx_nps1=0"), pod("a/one", "amd.com/cpx_nps1=8")])
    };
    cost_model(8, 64).allocates(&[("a", 1.0), ("__idle__", 7.0)]).has_no_notes();
    cost_model(5, 24)
        .hours("idle_reason", &[("__none__", 1.0), ("free", 2.0), ("unavailable", 5.0)]);
    cost_model(3, 40)
        .allocates(&[("a", 1.0), ("__idle__", 4.0)])
        .notes(&["5 by its capacity", "8 by its capacity with"]);
}

#[test]
fn labels_that_are_stale_or_old_yield_to_what_is_advertised() {
    let amd = node("n1")
        .labels("beta.amd.com/gpu.device-id.74a1=8 amd.com/gpu.compute-memory-partition=cpx_nps4");
    let intel = node("n1").labels("gpu.intel.com/gpu-numbers=0.1").offers("gpu.intel.com/i915=10");
    let leftover = node("n1").nvidia("gpu.deploy.operands=true").offers("amd.com/gpu=8");
    for (node, requests, allocated, gpus) in [
        (amd.offers("amd.com/gpu=16"), "amd.com/gpu=2", 1.0, 8.0),
        (intel, "gpu.intel.com/i915=1", 0.2, 2.0),
        (leftover, "amd.com/gpu=2", 2.0, 8.0),
    ] {
        snapshot(&[node, pod("a/one", requests)])
            .allocates(&[("a", allocated), ("__idle__", gpus - allocated)])
            .has_no_notes();
    }
}
