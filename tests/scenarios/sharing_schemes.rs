//! Tests GPU shares under HAMi, Volcano, Koordinator and other third-party sharing schemes.

use serde_json::json;
use slicebook_test_kit::*;

use crate::scenario::*;

/// Checks the GPUs that a pod is allocated, those of its node, and that the rest is idle.
#[track_caller]
fn allocates(node: &Object, pod: Object, allocated: f64, gpus: f64) {
    let rows = [("a __none__", allocated), ("__idle__ free", gpus - allocated)];
    let rows: Vec<_> = rows.into_iter().filter(|row| row.1 > 0.0).collect();
    snapshot(&[node.clone(), pod]).hours("namespace,idle_reason", &rows).has_no_notes();
}

fn asking(resources: &str) -> Object {
    pod("a/one", resources)
}

fn without_plugin(gpus: u32) -> Object {
    a100_node("n1", gpus).offers("gpu=0")
}

#[test]
fn volcano_asks_for_memory_and_cores_on_each_gpu() {
    let amounts = "volcano.sh/vgpu-number=20 volcano.sh/vgpu-cores=200";
    let labelled = without_plugin(2).offers(amounts).offers("volcano.sh/vgpu-memory=163840");
    let ask = |resources: &str| asking(&resources.replace('~', "volcano.sh/vgpu-"));
    allocates(&labelled, ask("~number=1 ~memory=20480 ~cores=25"), 0.25, 2.0);
    allocates(&labelled, ask("~number=2 ~memory=8192 ~cores=30"), 0.6, 2.0);
    allocates(&labelled, ask("~number=1"), 1.0, 2.0);
    allocates(&labelled, ask("~memory=40960"), 0.5, 2.0);
    allocates(&labelled, ask("~number=1 ~memory=40960 ~memory-percentage=10"), 0.1, 2.0);

    // With a memory factor of 10, which the node annotation and the requests share.
    let register = "GPU-1,10,8192,NVIDIA-NVIDIA A100-SXM4-80GB,true,hami-core:GPU-2,10,8192,NVIDIA-NVIDIA A100-SXM4-80GB,true:";
    let registered =
        node("n1").annotation("volcano.sh/node-vgpu-register", register).offers(amounts);
    allocates(&registered, ask("~number=1 ~memory=2048"), 0.25, 2.0);
    snapshot(&[registered]).hours("gpu_model", &[("A100-80GB", 2.0)]);
    allocates(
        &without_plugin(2).offers(amounts).offers("volcano.sh/vgpu-memory=16384"),
        ask("~number=1 ~memory=2048"),
        0.25,
        2.0,
    );

    let older = node("n1").offers("volcano.sh/gpu-number=2 volcano.sh/gpu-memory=30000");
    allocates(&older, asking("volcano.sh/gpu-memory=3000"), 0.2, 2.0);
    allocates(&older, asking("volcano.sh/gpu-number=1"), 1.0, 2.0);
}

#[test]
fn koordinators_amounts_are_totals_over_all_of_a_pods_gpus() {
    let full = |resources: &str| resources.replace('~', "koordinator.sh/gpu");
    let amounts = full("~=800 ~-core=800 ~-memory=640Gi ~-memory-ratio=800 ~.shared=800");
    let node = a100_node("n1", 8).offers(&amounts);
    allocates(&node, asking(&full("~.shared=4 ~-memory=160Gi")), 2.0, 8.0);
    allocates(&node, asking(&full("~.shared=1 ~-core=60 ~-memory-ratio=50")), 0.6, 8.0);
    allocates(&node, asking(&full("~=200")), 2.0, 8.0);
    allocates(&node, asking("gpu=3"), 3.0, 8.0);

    // It leaves an unhealthy GPU out of its capacity.
    let unhealthy = without_plugin(8).offers(&full("~-memory=560Gi ~-memory-ratio=700"));
    snapshot(&[unhealthy, asking(&full("~-memory=40Gi"))])
        .hours("idle_reason", &[("__none__", 0.5), ("free", 6.5), ("unavailable", 1.0)]);
    let of_amd = slicebook_test_kit::node("n1").offers("amd.com/gpu=8").offers(&amounts);
    snapshot(&[of_amd, asking(&full("~=50"))])
        .hours("vendor,namespace", &[("amd a", 0.5), ("amd __idle__", 7.5)]);
}

#[test]
fn alibabas_and_tencents_schemes_need_no_label() {
    let alibaba = node("n1").offers("aliyun.com/gpu-count=4 aliyun.com/gpu-mem=64");
    allocates(&alibaba, asking("aliyun.com/gpu-mem=8"), 0.5, 4.0);
    let with_cores = alibaba.offers("aliyun.com/gpu-core.percentage=400");
    allocates(
        &with_cores,
        asking("aliyun.com/gpu-mem=2 aliyun.com/gpu-core.percentage=30"),
        0.3,
        4.0,
    );

    let manager = node("n1").offers("tencent.com/vcuda-core=200 tencent.com/vcuda-memory=120");
    allocates(&manager, asking("tencent.com/vcuda-core=20 tencent.com/vcuda-memory=30"), 0.5, 2.0);
    allocates(&manager, asking("tencent.com/vcuda-core=200"), 2.0, 2.0);
    let qgpu = node("n1")
        .offers("tke.cloud.tencent.com/qgpu-core=100 tke.cloud.tencent.com/qgpu-memory=48");
    allocates(&qgpu, asking("tke.cloud.tencent.com/qgpu-memory=12"), 0.25, 1.0);
}

#[test]
fn a_cloud_that_allows_a_part_of_a_device_is_taken_at_its_word() {
    allocates(&a100_node("n1", 1), asking("gpu=100m"), 0.1, 1.0);
}

fn hami(gpus: &[(&str, u32, &str)]) -> Object {
    let gpu = |(number, &(product, mib, mode))| json!({"id": format!("GPU-{number}"), "count": 10, "devmem": mib, "devcore": 100, "type": product, "mode": mode});
    let register = json!(gpus.iter().enumerate().map(gpu).collect::<Vec<_>>()).to_string();
    node("n1")
        .annotation("hami.io/node-nvidia-register", &register)
        .offers(&format!("gpu={}", gpus.len() * 10))
}

fn allocated(pod: Object, slots: &str) -> Object {
    pod.annotation("hami.io/vgpu-devices-allocated", slots)
}

#[test]
fn hami_shares_out_the_memory_that_it_registers_however_that_is_scaled() {
    let scaled = hami(&[("NVIDIA A10", 49152, "hami-core")]);
    allocates(&scaled, asking("gpu=1 gpumem=12288"), 0.25, 1.0);
    allocates(
        &scaled.nvidia("gpu.product=NVIDIA-A10 gpu.count=1 gpu.memory=24576"),
        asking("gpu=1 gpumem=12288"),
        0.25,
        1.0,
    );
}

#[test]
fn hamis_other_names_count_alike() {
    let old = node("n1")
        .annotation("4pd.io/node-nvidia-register", "GPU-0,10,16000,NVIDIA-Tesla T4,true:");
    allocates(
        &old.offers("nvidia.com/vgpu=10"),
        asking("nvidia.com/vgpu=1 gpumem=4k nvidia.com/priority=1"),
        0.25,
        1.0,
    );
}

#[test]
fn in_hamis_mig_mode_a_request_is_allocated_the_instance_that_it_gets() {
    let node = hami(&[("NVIDIA A100-SXM4-80GB", 81920, "mig")]);
    allocates(
        &node,
        allocated(asking("gpu=1 gpumem=2k"), "GPU-0[0-0],NVIDIA,10240,0:;"),
        1.0 / 7.0,
        1.0,
    );
    // The GPU was partitioned into larger ones already.
    allocates(
        &node,
        allocated(asking("gpu=1 gpumem=2k"), "GPU-0[1-2],NVIDIA,19968,28:;"),
        2.0 / 7.0,
        1.0,
    );
    allocates(&node, asking("gpu=1 gpumem=30k"), 0.5, 1.0);
    snapshot(&[node, asking("gpu=1 gpumem=2k")])
        .hours("mig_profile&filter=namespace = a", &[("1g.10gb", 1.0 / 7.0)]);
}

#[test]
fn hamis_allocation_tells_defaults_and_the_gpu_but_lowers_no_request() {
    let node = hami(&[
        ("NVIDIA A100-SXM4-80GB", 81920, "hami-core"),
        ("NVIDIA A100-SXM4-80GB", 40960, "hami-core"),
    ]);
    allocates(&node, allocated(asking("gpu=1"), "GPU-0,NVIDIA,8192,0:;"), 0.1, 2.0);
    allocates(&node, allocated(asking("gpu=1 gpumem=20480"), "GPU-1,NVIDIA,20480,0:;"), 0.5, 2.0);
    allocates(&node, allocated(asking("gpu=1 gpumem=20480"), "GPU-0,NVIDIA,1,0:;"), 0.25, 2.0);
    let init = json!([{"name": "warm", "resources": {"limits": resources("gpu=1 gpumem=8192")}}]);
    let with_init = asking("gpu=1 gpumem=20480").set("spec initContainers", init);
    allocates(
        &node,
        allocated(with_init, "GPU-0,NVIDIA,8192,0:;GPU-0,NVIDIA,20480,0:;"),
        0.25,
        2.0,
    );
}

#[test]
fn kai_asks_for_memory_in_an_annotation_for_each_container() {
    let annotated = |pairs: &[(&str, &str)]| {
        let pod = asking("").set("spec schedulerName", "kai-scheduler");
        pairs.iter().fold(pod, |pod, (key, value)| {
            pod.annotation(&key.replace('~', "nvidia.com/container."), value)
        })
    };
    let node = a100_node("n1", 2);
    let request = ("~main.gpu-memory.request", "20Gi");
    allocates(&node, annotated(&[request, ("~main.gpu-memory.limit", "40Gi")]), 0.25, 2.0);
    allocates(&node, annotated(&[("~main.gpu-memory.limit", "40Gi")]), 0.5, 2.0);
    allocates(&node, annotated(&[request, ("~side.gpu-memory.request", "8Gi")]), 0.35, 2.0);
    allocates(
        &node,
        annotated(&[request, ("gpu-fraction", "0.25"), ("gpu-fraction-num-devices", "2")]),
        0.5,
        2.0,
    );
    snapshot(&[node, annotated(&[("~main.gpu-memory.request", "lots")])])
        .notes(&["gpu-memory.request", "a/one"]);
}

#[test]
fn the_default_scheduler_gives_no_fraction() {
    let stray = pod("web/site", "")
        .annotation("gpu-fraction", "1")
        .annotation("gpu-fraction-num-devices", "72");
    let stray = stray.set("spec schedulerName", "default-scheduler");
    snapshot(&[a100_node("n1", 8), asking("gpu=8"), stray.clone()])
        .allocates(&[("a", 8.0)])
        .has_no_notes();
    snapshot(&[a100_node("n2", 1), node("n1"), stray])
        .hours("node", &[("n2", 1.0)])
        .only_lacks_a_price_for("box");
}

#[test]
fn gpus_that_are_passed_through_to_virtual_machines_count_and_their_other_functions_do_not() {
    let others = "gpu=0 devices.kubevirt.io/kvm=1k nvidia.com/GA100_A100_NVSWITCH=6 nvidia.com/GA102_HIGH_DEFINITION_AUDIO_CONTROLLER=4";
    for (resource, model) in [
        ("GA100_A100_SXM4_40GB", "A100-40GB"),
        ("TU104GL_Tesla_T4", "T4"),
        ("GH100_H100_SXM5_80GB", "H100-80GB-SXM"),
        ("GA102GL_RTX_A6000", "RTX_A6000"),
        ("pgpu", "__none__"),
    ] {
        let host = node("n1").offers(others).offers(&format!("nvidia.com/{resource}=4"));
        allocates(
            &host,
            asking(&format!("nvidia.com/{resource}=2 devices.kubevirt.io/kvm=1")),
            2.0,
            4.0,
        );
        snapshot(&[host]).hours("gpu_model", &[(model, 4.0)]);
    }
}

#[test]
fn a_vgpu_is_its_part_of_the_physical_gpu_on_the_host() {
    let host = node("n1").offers("nvidia.com/NVIDIA_A10-12Q=2 nvidia.com/NVIDIA_A10-4Q=6");
    allocates(&host, asking("nvidia.com/NVIDIA_A10-12Q=1 nvidia.com/NVIDIA_A10-4Q=3"), 1.0, 2.0);
    allocates(
        &node("n1").offers("nvidia.com/GRID_A100-1-5C=7"),
        asking("nvidia.com/GRID_A100-1-5C=1"),
        1.0 / 7.0,
        1.0,
    );
}

#[test]
fn and_in_the_guest() {
    let guest = |product: &str, count: u32| {
        node("n1")
            .nvidia(&format!("gpu.product={product} gpu.count={count} mig.strategy=single"))
            .offers(&format!("gpu={count}"))
    };
    allocates(&guest("GRID-A100-10C", 1), asking("gpu=1"), 0.25, 0.25);
    allocates(&guest("GRID-A100D-20C", 3), asking("gpu=1"), 0.25, 0.75);
    allocates(&guest("NVIDIA-H100XM-80C", 2), asking("gpu=1"), 1.0, 2.0);
    allocates(&guest("NVIDIA-RTX-Pro-6000-Blackwell-DC-1-12Q", 1), asking("gpu=1"), 0.125, 0.125);
    allocates(
        &guest("GRID-T4-8Q-SHARED", 1).nvidia("gpu.replicas=2").offers("gpu=2"),
        asking("gpu=1"),
        0.25,
        0.5,
    );
    for name in ["a100 40gb", "GRID A100-10C"] {
        snapshot(&[guest("GRID-A100-10C", 1)])
            .priced(&format!("gpu_model,gpu_hourly\n{name},4"))
            .costs("gpu_model", &[("A100-40GB", 1.0)]);
    }
    snapshot(&[guest("GRID-Z9-10C", 1)])
        .allocates(&[("__idle__", 1.0)])
        .notes(&["vGPU type", "n1"]);
}

#[test]
fn a_resource_may_be_named_after_its_model_or_its_size() {
    allocates(
        &without_plugin(4).offers("nvidia.com/a100=4"),
        asking("nvidia.com/a100=3"),
        3.0,
        4.0,
    );
    allocates(
        &without_plugin(4).offers("nvidia.com/a100.shared=16"),
        asking("nvidia.com/a100.shared=1"),
        0.25,
        4.0,
    );
    allocates(&node("n1").offers("nvidia.com/rtx4090=2"), asking("nvidia.com/rtx4090=1"), 1.0, 2.0);
    snapshot(&[without_plugin(1).offers("gpu-10gb=4"), asking("gpu-10gb=1")])
        .hours("idle_reason", &[("__none__", 0.125), ("free", 0.375), ("unpartitioned", 0.5)]);
}

#[test]
fn compute_instances_divide_their_gpu_instance() {
    let labels = format!(
        "mig.strategy=single gpu.product={A100_80}-MIG-1c.3g.40gb gpu.count=6 gpu.memory=40192"
    );
    allocates(&node("n1").nvidia(&labels).offers("gpu=6"), asking("gpu=1"), 1.0 / 6.0, 1.0);
    for resource in ["mig-1c.3g.40gb", "mig-3g.40gb"] {
        let node = without_plugin(1)
            .nvidia("mig.strategy=mixed mig-1c.3g.40gb.count=6")
            .offers(&format!("{resource}=6"));
        allocates(&node, asking(&format!("{resource}=1")), 1.0 / 6.0, 1.0);
    }
}

#[test]
fn a_dra_device_that_no_slice_lists_is_sized_by_its_name_in_either_form() {
    for (name, allocated) in [
        ("gpu-0-mig-2g20gb-14-4", 2.0),
        ("gpu-0-mig-14-4-2", 2.0),
        ("gpu-0-mig-15-2-2", 1.0),
        ("gpu-0-mig-5-0-4", 4.0),
    ] {
        let slice = resource_slice(&[("gpu-0", "GPU-a", None)]);
        snapshot(&[node("n1"), slice, resource_claim("a/claim", name), asking("").claims("claim")])
            .allocates(&[("a", allocated / 7.0), ("__idle__", 1.0 - allocated / 7.0)]);
    }
}
