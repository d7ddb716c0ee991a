//! Tests other vendors' accelerators, through their device plugins and their DRA drivers.

use serde_json::{Value, json};
use slicebook_test_kit::*;

use crate::scenario::*;

fn mi300x() -> Object {
    node("n1").labels("amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM")
}

/// Checks the node's vendor, model and GPUs, and what a pod that asks for something is allocated.
#[track_caller]
fn counts(objects: &[Object], what: &str, allocated: f64, gpus: f64) {
    let cost_model = snapshot(objects).priced("gpu_hourly\n1");
    let rows = [(format!("{what} a"), allocated), (format!("{what} __idle__"), gpus - allocated)];
    let rows: Vec<_> = rows
        .iter()
        .map(|(name, hours)| (name.as_str(), *hours))
        .filter(|row| row.1 > 0.0)
        .collect();
    cost_model.hours("vendor,gpu_model,namespace", &rows).has_no_notes();
    assert_eq!(cost_model.report("filter=idle_reason = unavailable").total.gpu_hours, 0.0);
}

#[test]
fn each_vendors_gpus_count_beside_the_others() {
    snapshot(&[
        mi300x().offers("amd.com/gpu=8"),
        a100_node("n2", 8),
        pod("a/one", "amd.com/gpu=2"),
        pod("b/one", "gpu=3").on("n2"),
    ])
    .costs(
        "vendor,namespace",
        &[("amd a", 7.0), ("amd __idle__", 21.0), ("nvidia b", 10.5), ("nvidia __idle__", 17.5)],
    )
    .hours("namespace&filter=vendor = AMD and gpu_model = mi300x", &[("a", 2.0), ("__idle__", 6.0)])
    .has_no_notes();
}

#[test]
fn amd_partitions_are_parts_of_a_gpu_under_either_naming_strategy() {
    let asking = |node: Object, requests| [node, pod("a/one", requests)];
    counts(
        &asking(mi300x().offers("amd.com/cpx_nps4=64"), "amd.com/cpx_nps4=4"),
        "amd MI300X",
        0.5,
        8.0,
    );
    let mixed = mi300x().offers("amd.com/spx_nps1=5 amd.com/dpx_nps2=2 amd.com/cpx_nps1=16");
    counts(
        &asking(mixed, "amd.com/spx_nps1=1 amd.com/dpx_nps2=1 amd.com/cpx_nps1=1"),
        "amd MI300X",
        1.625,
        8.0,
    );
    for label in
        ["amd.com/gpu.compute-memory-partition=cpx_nps4", "beta.amd.com/gpu.device-id.74a1=8"]
    {
        counts(
            &asking(mi300x().labels(label).offers("amd.com/gpu=64"), "amd.com/gpu=4"),
            "amd MI300X",
            0.5,
            8.0,
        );
    }
    let apu = node("n1").labels("amd.com/gpu.device-id=74a0").offers("amd.com/cpx_nps1=24");
    counts(&asking(apu, "amd.com/cpx_nps1=3"), "amd MI300A", 0.5, 4.0);
}

#[test]
fn what_a_repartition_of_amd_gpus_leaves_behind_does_not_count() {
    let old_resource =
        mi300x().offers("amd.com/cpx_nps4=64 amd.com/spx_nps1=8").allocatable("amd.com/cpx_nps4=0");
    counts(&[old_resource, pod("a/one", "amd.com/spx_nps1=1")], "amd MI300X", 1.0, 8.0);
    let old_label = mi300x()
        .labels("amd.com/gpu.compute-memory-partition=cpx_nps4 beta.amd.com/gpu.device-id.74a1=8");
    counts(
        &[old_label.offers("amd.com/gpu=8"), pod("a/one", "amd.com/gpu=1")],
        "amd MI300X",
        1.0,
        8.0,
    );
}

#[test]
fn an_mi250_shows_itself_as_two_gpus() {
    let node = node("n1")
        .labels("amd.com/gpu.device-id=740c beta.amd.com/gpu.device-id.740c=8")
        .offers("amd.com/gpu=8");
    counts(&[node, pod("a/one", "amd.com/gpu=1")], "amd MI250", 0.5, 4.0);
}

#[test]
fn more_devices_than_a_machine_holds_are_noted() {
    snapshot(&[mi300x().offers("amd.com/gpu=64")]).notes(&["n1", "partitions or replicas"]);
}

#[test]
fn neuron_chips_and_their_cores_are_the_same_hardware() {
    let trainium = node("n1")
        .instance_type("trn1.32xlarge")
        .offers("aws.amazon.com/neuron=16 aws.amazon.com/neuroncore=32");
    snapshot(&[
        trainium,
        pod("a/one", "aws.amazon.com/neuron=4"),
        pod("b/one", "aws.amazon.com/neuroncore=2"),
    ])
    .hours(
        "gpu_model,namespace",
        &[("Trainium a", 4.0), ("Trainium b", 1.0), ("Trainium __idle__", 11.0)],
    );
    let unlabelled = node("n1").offers(
        "aws.amazon.com/neuron=4 aws.amazon.com/neurondevice=4 aws.amazon.com/neuroncore=16",
    );
    counts(&[unlabelled, pod("a/one", "aws.amazon.com/neuroncore=1")], "aws __none__", 0.25, 4.0);
}

#[test]
fn a_tpu_node_has_its_own_chips_and_not_its_slices() {
    let labels = "cloud.google.com/gke-tpu-accelerator=tpu-v5-lite-podslice cloud.google.com/gke-tpu-topology=4x4";
    let node = node("n1")
        .labels(labels)
        .labels("cloud.google.com/gke-accelerator-count=4")
        .offers("google.com/tpu=4");
    counts(&[node, pod("a/one", "google.com/tpu=4")], "google TPU-v5e", 4.0, 4.0);
}

#[test]
fn intels_gpus_count_whole_shared_and_by_millicores() {
    let gaudi = node("n1")
        .labels("habana.ai/device.type=GAUDI2 habana.ai/product.name=Server")
        .offers("habana.ai/gaudi=8");
    counts(&[gaudi, pod("a/one", "habana.ai/gaudi=2")], "intel Gaudi2", 2.0, 8.0);
    let flex = node("n1").labels("gpu.intel.com/product=Flex_170 gpu.intel.com/device.count=2");
    let shared = flex.offers("gpu.intel.com/i915=20 gpu.intel.com/i915_monitoring=1");
    counts(&[shared.clone(), pod("a/one", "gpu.intel.com/i915=1")], "intel Flex-170", 0.1, 2.0);
    let by_millicores = pod("a/one", "gpu.intel.com/i915=1 gpu.intel.com/millicores=500");
    counts(
        &[shared.offers("gpu.intel.com/millicores=2000"), by_millicores],
        "intel Flex-170",
        0.5,
        2.0,
    );
}

#[test]
fn ascend_chips_count_whole_and_by_their_ai_cores() {
    let chips =
        node("n1").labels("node.kubernetes.io/npu.chip.name=910B3 servertype=Ascend910B-20");
    let whole = chips.clone().offers("huawei.com/Ascend910=8");
    counts(&[whole, pod("a/one", "huawei.com/Ascend910=2")], "huawei Ascend-910B", 2.0, 8.0);
    let on_demand = chips.offers("huawei.com/npu-core=160");
    counts(&[on_demand, pod("a/one", "huawei.com/npu-core=5")], "huawei Ascend-910B", 0.25, 8.0);
    let partitioned = node("n1").offers(
        "huawei.com/Ascend310P=1 huawei.com/Ascend310P-2c=2 huawei.com/Ascend310P-4c.3cpu=1",
    );
    counts(
        &[partitioned, pod("a/one", "huawei.com/Ascend310P-2c=1")],
        "huawei Ascend-310P",
        0.25,
        2.0,
    );

    let gpu = |id| json!({"id": id, "count": 4, "devmem": 65536, "type": "Ascend910B3"});
    let by_hami = node("n1")
        .annotation("hami.io/node-register-Ascend910B3", &json!([gpu("a"), gpu("b")]).to_string());
    let requests = pod("a/one", "huawei.com/Ascend910B3=1 huawei.com/Ascend910B3-memory=16384");
    counts(
        &[by_hami.offers("huawei.com/Ascend910B3=8"), requests],
        "huawei Ascend-910B",
        0.25,
        2.0,
    );
}

/// A node without labels, whose first device is claimed.
fn claiming(driver: &str, devices: Vec<Value>) -> [Object; 4] {
    let claim = claim_of(driver, "a/claim", devices[0]["name"].as_str().unwrap());
    [node("n1"), slice_of(driver, devices), claim, pod("a/one", "").claims("claim")]
}

#[test]
fn each_dra_driver_tells_its_gpus_in_its_own_way() {
    for parent in ["parentPciAddr", "pciAddr", "resource.kubernetes.io/pciBusID"] {
        let partition = |number: u32| {
            let attributes =
                "productName=AMD_Instinct_MI300X_OAM partitionProfile=cpx_nps4 deviceID=0x74a1";
            device(
                &format!("gpu-{number}-128"),
                &format!("{attributes} {parent}=0000:0{}:00.0", number / 8),
            )
        };
        counts(
            &claiming("gpu.amd.com", (0..16).map(partition).collect()),
            "amd MI300X",
            0.125,
            2.0,
        );
    }
    // Every chip of a TPU node has the same UUID.
    let chip = |number| device(&format!("accel{number}"), "uuid=tpu-1 tpuGen=v6e");
    counts(&claiming("tpu.google.com", (0..4).map(chip).collect()), "google TPU-v6e", 1.0, 4.0);
    let gpu = |number| device(&format!("0000-a{number}-00-0-0x1020"), "model=Gaudi2");
    counts(&claiming("gaudi.intel.com", (0..8).map(gpu).collect()), "intel Gaudi2", 1.0, 8.0);
    let function = |number| {
        device(
            &format!("vf-{number}"),
            &format!("model=Max_1100 type=vf pciAddress=0000:3a:00.{number}"),
        )
    };
    counts(
        &claiming("gpu.intel.com", (1..=4).map(function).collect()),
        "intel Max-1100",
        0.25,
        1.0,
    );

    let chip = |number| {
        device(
            &format!("neuron-device-{number}"),
            "instanceType=trn2.48xlarge resourceType=neuron_device",
        )
    };
    counts(&claiming("neuron.aws.com", (0..16).map(chip).collect()), "aws Trainium2", 1.0, 16.0);
    let whole_node =
        [device("all", "resourceType=neuron_node")].into_iter().chain((0..16).map(chip));
    counts(&claiming("neuron.aws.com", whole_node.collect()), "aws Trainium2", 16.0, 16.0);
}

#[test]
fn an_amd_gpu_that_is_listed_in_every_mode_is_one_gpu() {
    let mut cpx = device("gpu-0-cpx-nps4", "pciAddr=0000:05:00.0");
    cpx["capacity"] = json!({"memory": {"value": "192Gi"}, "partitions": {"value": "8"}});
    let mut objects =
        claiming("gpu.amd.com", vec![cpx, device("gpu-0-spx-nps1", "pciAddr=0000:05:00.0")]);
    objects[2].0["status"]["allocation"]["devices"]["results"][0]["consumedCapacity"] =
        json!({"memory": "192Gi", "partitions": "1"});
    counts(&objects, "amd __none__", 0.125, 1.0);
}

#[test]
fn their_instance_types_have_list_prices_and_gpus_while_the_plugin_is_away() {
    let of = |name: &str, kind, region| node(name).instance_type(kind).region(region);
    snapshot(&[
        of("n1", "trn1.32xlarge", "us-east-1"),
        of("n2", "ct5lp-hightpu-4t", "us-central1"),
        of("n3", "Standard_NV4as_v4", "australiaeast"),
        of("n4", "dl1.24xlarge", "us-east-1"),
    ])
    .costs("vendor", &[("aws", 21.5), ("google", 4.8), ("amd", 0.338), ("intel", 13.10904)])
    .hours("gpu_model", &[("Trainium", 16.0), ("TPU-v5e", 4.0), ("MI25", 0.125), ("Gaudi", 8.0)]);
}

#[test]
fn idle_is_not_shared_between_vendors_whose_models_are_unknown() {
    snapshot(&[
        node("n1").offers("gpu=2"),
        node("n2").offers("amd.com/gpu=4"),
        pod("a/one", "gpu=1"),
    ])
    .hours("namespace&share_idle=true", &[("a", 2.0), ("__idle__", 4.0)]);
}

#[test]
fn they_are_in_the_fleet_and_the_planner_says_that_it_leaves_them_out() {
    let cost_model = snapshot(&[
        mi300x().offers("amd.com/cpx_nps4=16"),
        a100_node("n2", 1),
        pod("a/one", "amd.com/cpx_nps4=3"),
    ]);
    let fleet: Value = cost_model.ask("fleet?search=amd");
    let gpus = fleet["nodes"][0]["cards"].as_array().unwrap();
    assert_eq!(
        json!([fleet["matching"], fleet["nodes"][0]["hardware"], gpus.len()]),
        json!([1, "2 × MI300X", 2])
    );
    assert!(gpus.iter().all(|gpu| gpu["devices"].as_array().unwrap().len() == 8));
    assert_mentions(&cost_model.body("scenario").unwrap(), &["another vendor", "n1"]);
}
