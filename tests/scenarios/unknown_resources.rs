//! Tests that every advertised resource is counted, known to be no accelerator, or noted.

use serde_json::{Value, json};
use slicebook_accounting::price::{PriceEdit, read_price_file};
use slicebook_model::accelerator;
use slicebook_test_kit::*;

use crate::scenario::*;
use crate::watch::read;

fn with_npus() -> Scenario {
    let npus = node("n2").instance_type("other").offers("example.com/npu=4");
    snapshot(&[a100_node("n1", 1), npus, pod("a/one", "example.com/npu=3").on("n2")])
}

#[test]
fn an_unknown_resource_is_named_with_the_row_that_would_count_it() {
    with_npus()
        .allocates(&[("__idle__", 1.0)])
        .notes(&["example.com/npu on 1 node (n2)", "`example.com/npu,PRICE`"]);
    assert_eq!(
        with_npus().ask::<Value>("prices")["uncounted"],
        json!([{"resource": "example.com/npu", "nodes": 1}])
    );
    // Also where nothing else counts, and in a history's run rate and statements.
    let npus = node("n2").offers("example.com/npu=4");
    day(std::slice::from_ref(&npus)).notes(&["example.com/npu"]);
    let history = day(&[a100_node("n1", 1), npus]);
    assert_mentions(&history.body("report?range=now").unwrap(), &["example.com/npu"]);
    assert_mentions(
        &history.body("statements?month=2026-11").unwrap(),
        &["devices are not counted"],
    );
}

#[test]
fn one_price_row_makes_it_count() {
    let priced = |row: &str| {
        with_npus().priced(&format!(
            "instance_type,resource,gpu_hourly,gpus\nbox,,2,\n,example.com/npu,{row}"
        ))
    };
    priced("1,")
        .costs(
            "vendor,namespace",
            &[("nvidia __idle__", 2.0), ("example a", 3.0), ("example __idle__", 1.0)],
        )
        .has_no_notes();
    priced("1,2")
        .hours("namespace&filter=vendor = example", &[("a", 1.5), ("__idle__", 0.5)])
        .has_no_notes();
    priced(",")
        .hours("vendor", &[("nvidia", 1.0), ("example", 4.0)])
        .notes(&["no price for other"]);
    priced(",0").hours("vendor", &[("nvidia", 1.0)]).only_lacks_a_price_for("other");
}

#[test]
fn it_counts_from_the_rows_date() {
    day(&[node("n1").offers("example.com/npu=1")])
        .priced("resource,gpu_hourly,from\nexample.com/npu,1,2026-11-02T18:00:00Z")
        .costs("vendor", &[("example", 6.0)])
        .notes(&["example.com/npu"]);
}

#[test]
fn so_does_an_unknown_dra_driver() {
    let slice = slice_of("npu.example.com", vec![device("a", ""), device("b", "")]);
    let objects = [
        node("n1"),
        slice.clone(),
        claim_of("npu.example.com", "a/claim", "a"),
        pod("a/one", "").claims("claim"),
    ];
    snapshot(&objects).notes(&["npu.example.com on 1 node"]);
    snapshot(&objects)
        .priced("resource,gpu_hourly\nnpu.example.com,1")
        .costs("namespace", &[("a", 1.0), ("__idle__", 1.0)])
        .has_no_notes();
    snapshot(&[a100_node("n1", 1), slice.set("spec nodeName", Value::Null)])
        .notes(&["npu.example.com", "no one node"]);
}

#[test]
fn a_row_for_a_known_resource_only_prices_it() {
    let sliced = a100_node("n1", 1).nvidia("gpu.replicas=4").offers("gpu=4");
    snapshot(&[sliced, node("n2").offers("amd.com/gpu=1"), pod("a/one", "gpu=1")])
        .priced("resource,gpu_hourly\nnvidia.com/gpu,4\namd.com/gpu,2")
        .costs("namespace", &[("a", 1.0), ("__idle__", 5.0)])
        .has_no_notes();
}

#[test]
fn an_unknown_scheme_for_known_gpus_shares_them_out() {
    let objects = [
        a100_node("n1", 2).offers("example.com/gpu-slice=20"),
        pod("a/one", "example.com/gpu-slice=5"),
        pod("b/one", "gpu=1"),
    ];
    snapshot(&objects)
        .priced("resource,gpus,gpu_hourly\nexample.com/gpu-slice,2,1")
        .hours(
            "vendor,namespace",
            &[("nvidia a", 0.5), ("nvidia b", 1.0), ("nvidia __idle__", 0.5)],
        )
        .has_no_notes();
}

#[test]
fn of_two_vendors_in_one_node_the_second_is_named() {
    let both = || {
        snapshot(&[
            a100_node("n1", 2).offers("gpu.intel.com/i915=1"),
            pod("a/one", "gpu.intel.com/i915=1"),
        ])
    };
    both()
        .hours("vendor,namespace", &[("nvidia __idle__", 2.0)])
        .notes(&["gpu.intel.com/i915", "it is nvidia"]);
    both()
        .priced("resource,gpu_hourly\ngpu.intel.com/i915,1")
        .hours("vendor,namespace", &[("intel a", 1.0)])
        .notes(&["nvidia.com/gpu"]);
}

#[test]
fn a_row_dismisses_even_a_known_resource() {
    let laptop = node("n2").offers("gpu.intel.com/i915=1");
    let gaudi = node("n3").offers("habana.ai/gaudi=8 amd.com/gpu=1");
    snapshot(&[a100_node("n1", 1), laptop, gaudi, pod("a/one", "gpu.intel.com/i915=1").on("n2")])
        .priced("resource,gpu_hourly,gpus\n,1,\ngpu.intel.com/i915,,0\namd.com/gpu,,0")
        .hours("node,vendor", &[("n1 nvidia", 1.0), ("n3 intel", 8.0)])
        .only_lacks_a_price_for("box");
}

#[test]
fn what_only_a_pod_names_is_not_left_out_in_silence() {
    let beside = |other: Object| {
        snapshot(&[a100_node("n1", 1), other, pod("a/one", "cloud-tpus.google.com/v3=8").on("n2")])
    };
    beside(node("n2")).notes(&["cloud-tpus.google.com/v3 on 1 node (n2)"]);
    beside(node("n2"))
        .priced("resource,gpu_hourly\n,1\ncloud-tpus.google.com/v3,2")
        .costs("namespace", &[("a", 16.0), ("__idle__", 1.0)]);
    beside(node("n2").labels("type=virtual-kubelet")).notes(&["virtual node (n2)"]);

    let by_class = pod("a/one", "deviceclass.resource.kubernetes.io/gpu.nvidia.com=1")
        .set("status extendedResourceClaimStatus resourceClaimName", "made");
    snapshot(&[node("n1"), resource_slice(&[("gpu-0", "GPU-a", None)]), by_class])
        .hours("idle_reason", &[("unobserved", 1.0)]);
}

#[test]
fn network_devices_and_their_labels_are_no_gpus() {
    let nics = "nvidia.com/hostdev=8 nvidia.com/mlnxnics=2 rdma/hca=1k vpc.amazonaws.com/efa=4 amd.com/nic=8 hugepages-2Mi=1Gi \
                nvidia.com/gpu_rdma=2 nvidia.com/sriov-gpu0-vf=4";
    snapshot(&[
        a100_node("n1", 1).offers(nics),
        node("storage").offers(nics),
        node("n3").labels(
            "nvidia.com/ofed-driver-upgrade-state=upgrade-done nvidia.com/gpu.present=false",
        ),
        slice_of("dra.net", vec![device("eth1", "")]),
        claim_of("dra.net", "b/nic", "eth1"),
        pod("a/one", "gpu=1 nvidia.com/hostdev=2"),
        pod("b/one", "").claims("nic"),
        pod("c/one", "nvidia.com/hostdev=1").on("storage"),
    ])
    .allocates(&[("a", 1.0)])
    .only_lacks_a_price_for("box");
    // An admin chooses these names, so one that nothing knows is not taken for a GPU either.
    snapshot(&[a100_node("n1", 1), node("n2").offers("nvidia.com/rail0=8")])
        .allocates(&[("__idle__", 1.0)])
        .notes(&["nvidia.com/rail0"]);
}

#[test]
fn a_virtual_node_advertises_a_quota_and_is_not_billed() {
    let quota = node("n2").offers("gpu=100");
    for marked in [
        quota.clone().labels("type=virtual-kubelet"),
        quota.tainted("virtual-node.interlink/no-schedule"),
    ] {
        snapshot(&[a100_node("n1", 1), marked.clone(), pod("a/one", "gpu=1")])
            .allocates(&[("a", 1.0)])
            .has_no_notes();
        snapshot(&[a100_node("n1", 1), marked, pod("a/one", "gpu=1").on("n2")])
            .allocates(&[("__idle__", 1.0)])
            .notes(&["virtual node (n2)"]);
    }
}

#[test]
fn a_machine_that_the_cloud_has_shut_down_is_not_billed_meanwhile() {
    let unready =
        json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": at("06:00")}]);
    let unreachable = a100_node("n1", 1).set("status conditions", unready);
    let stopped = unreachable.clone().tainted("node.cloudprovider.kubernetes.io/shutdown");
    snapshot(&[stopped.clone(), a100_node("n2", 1)])
        .hours("node", &[("n2", 1.0)])
        .notes(&["n1", "shut down"]);
    history(&[
        ("00:00", "20:00", &[stopped]),
        ("20:00", "24:00", &[a100_node("n1", 1).version(2)]),
    ])
    .hours("idle_reason", &[("free", 10.0)]);
    day(&[unreachable]).hours("idle_reason", &[("free", 6.0), ("unavailable", 18.0)]);
}

#[test]
fn spot_is_told_by_each_installers_label_and_by_the_users() {
    let capacity_type = |labels: &str| {
        let own = PriceEdit::SpotLabels(vec![
            "example.com/pool=cheap".parse().unwrap(),
            "evictable".parse().unwrap(),
        ]);
        snapshot(&[a100_node("n1", 1).labels(labels)])
            .edited(own)
            .report("group_by=capacity_type")
            .rows[0]
            .group[0]
            .clone()
    };
    for labels in [
        "node-role.kubernetes.io/spot-worker=true",
        "lifecycle=EC2Spot",
        "cluster.x-k8s.io/interruptible=",
        "node.alibabacloud.com/spot-strategy=SpotAsPriceGo",
        "example.com/pool=cheap",
        "evictable=yes",
    ] {
        assert_eq!(capacity_type(labels), "spot", "{labels}");
    }
    for labels in [
        "node.alibabacloud.com/spot-strategy=NoSpot",
        "scheduling.cast.ai/spot=true scheduling.cast.ai/spot-fallback=true",
        "karpenter.sh/capacity-type=on-demand lifecycle=Ec2Spot",
        "example.com/pool=dear evictable=false",
    ] {
        assert_eq!(capacity_type(labels), "on-demand", "{labels}");
    }
}

#[test]
fn a_price_row_finds_a_model_by_its_usual_name_or_is_pointed_out() {
    let geforce =
        node("n1").nvidia("gpu.product=NVIDIA-GeForce-RTX-4090 gpu.count=1").offers("gpu=1");
    let objects = [geforce, pod("a/one", "gpu=1")];
    let priced = |rows: &str| snapshot(&objects).priced(&format!("gpu_model,gpu_hourly\n{rows}"));
    priced("rtx 4090,0.4").costs("node", &[("n1", 0.4)]).has_no_notes();
    priced("rtx4090,0.4\nrtx 4090 d,0.3")
        .costs("node", &[("n1", 0.4)])
        .notes(&["No node matches 1 price row (rtx 4090 d)"]);
}

#[test]
fn a_faulty_resource_row_names_its_fault() {
    for (row, cause) in
        [("npu,1,", "whole name"), ("example.com/npu,1,0", "no price"), (",,0", "0.01")]
    {
        let error =
            read_price_file(format!("resource,gpu_hourly,gpus\n{row}").as_bytes()).unwrap_err();
        assert_mentions(&error.to_string(), &["line 2", cause]);
    }
}

#[test]
fn why_a_pod_ended_is_stored_and_no_message_is() {
    let ended = json!({"exitCode": 137, "reason": "OOMKilled", "message": "secret", "finishedAt": at("10:00")});
    let disruption = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "secret"});
    let owners = json!([{"kind": "PodGroup", "name": "gang"}, {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "7", "controller": true}]);
    let pod = pod("a/one", "example.com/npu=1")
        .annotation("example.com/token", "secret")
        .set("metadata ownerReferences", owners)
        .set("spec schedulerName", "volcano")
        .set("spec priorityClassName", "urgent")
        .set("status", json!({"phase": "Failed", "reason": "Evicted", "message": "secret", "conditions": [disruption]}))
        .set("status containerStatuses", json!([{"name": "main", "restartCount": 3, "state": {"terminated": ended}}]));
    let stored = json!(read(&pod))["pod"].take();
    assert_eq!(
        json!([
            stored["scheduler"],
            stored["priority_class"],
            stored["restarts"],
            stored["disruption"],
            stored["finish"]["reason"]
        ]),
        json!(["volcano", "urgent", 3, "PreemptionByScheduler", "Evicted"])
    );
    assert_eq!(stored["exits"], json!([{"container": "main", "reason": "OOMKilled", "code": 137}]));
    assert_eq!(
        stored["controller"],
        json!({"api_version": "batch/v1", "kind": "Job", "name": "train", "uid": "7"})
    );
    assert_eq!(stored["other_owners"], json!([{"kind": "PodGroup", "name": "gang"}]));
    assert_eq!(stored["requests"]["containers"], json!([{"example.com/npu": 1000}]));
    assert!(!stored.to_string().contains("secret"));
}

/// Every name in the table, some that are made from products', and some that nothing knows.
fn names() -> Vec<String> {
    let others = [
        "nvidia.com/mig-1g.10gb",
        "nvidia.com/a100",
        "nvidia.com/GRID_T4-2Q",
        "nvidia.com/GA102GL_A10",
    ];
    let unknown = [
        "example.com/npu",
        "cambricon.com/mlu",
        "nvidia.com/rail0",
        "amd.com/xilinx_u55c",
        "nvidia.com/mig-odd",
    ];
    let listed = accelerator::resource_patterns()
        .filter(|name| name.contains('/'))
        .map(|name| name.replace('*', "x"));
    listed.chain(others.into_iter().chain(unknown).cycle().take(60).map(String::from)).collect()
}

#[test]
fn no_advertised_resource_is_ever_both_uncounted_and_unnamed() {
    let names = names();
    let labels = [
        "",
        "nvidia.com/gpu.count=2",
        "amd.com/gpu.device-id=74a1",
        "node.kubernetes.io/instance-type=trn1.2xlarge",
    ];
    let mut counted = 0;
    let mut named = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let advertised: Vec<&String> =
            (0..random.usize(1..=3)).map(|_| &names[random.usize(..names.len())]).collect();
        let offers: Vec<String> = advertised
            .iter()
            .map(|name| format!("{name}={}", [1, 2, 8, 800][random.usize(..4)]))
            .collect();
        let node =
            node("n1").labels(labels[random.usize(..labels.len())]).offers(&offers.join(" "));
        let mut prices = "resource,gpu_hourly\n,1".to_owned();
        if random.u8(..4) == 0 {
            prices += &format!("\n{},1", advertised[0]);
        }
        for name in
            advertised.iter().filter(|name| !accelerator::resource(name).is_not_accelerator())
        {
            // A request for cores or a percentage gets nothing from Volcano without a slot.
            let slot =
                if name.starts_with("volcano.sh/vgpu") { "volcano.sh/vgpu-number=1" } else { "" };
            let cost_model = snapshot(&[node.clone(), pod("a/one", &format!("{slot} {name}=1"))])
                .priced(&prices);
            let report = cost_model.report("filter=category = gpu&group_by=namespace");
            let is_counted =
                report.rows.iter().any(|row| row.group[0] == "a" && row.totals.gpu_hours > 0.0);
            let is_named =
                report.notes.iter().any(|note| note.message.starts_with(&format!("{name} on")));
            assert!(
                is_counted != is_named,
                "seed {seed}: {name} of {offers:?} at {prices:?}: {report:#?}"
            );
            counted += usize::from(is_counted);
            named += usize::from(is_named);
        }
    }
    assert!(counted > 500 && named > 500, "{counted} counted and {named} named");
}
