//! Tests each finding rule with a case that fires it in time, and near misses that do not.

use serde_json::json;
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_analysis::findings::Rule;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::usage::{GpuMetric, ProcessOwner, SourceCoverage};
use slicebook_test_kit::node_sample::{GPU_MIB, NodeSample};
use slicebook_test_kit::*;

use crate::lab::*;
use crate::measured::{assert_near, vllm};
use crate::scenario::RATE;

fn sliced(replicas: u32) -> Object {
    a100_node("n1", 2)
        .nvidia(&format!("gpu.replicas={replicas} gpu.sharing-strategy=time-slicing"))
        .offers(&format!("gpu={}", 2 * replicas))
}

fn mixed(labels: &str) -> Object {
    a100_node("n1", 2)
        .nvidia(&format!("mig.strategy=mixed gpu.replicas=0 mig-3g.40gb.count=4 {labels}"))
        .offers("gpu=0 mig-3g.40gb=4")
}

/// `lab/train` has the first of four halves.
fn halves() -> NodeSample {
    NodeSample::of(2, &["3g.40gb"; 2]).works("MIG-0-0", "lab/train")
}

fn partitioned(labels: &str) -> Lab {
    Lab::new().has(mixed(labels)).has(pod("lab/train", "mig-3g.40gb=1")).seeing(|_| Some(halves()))
}

#[test]
fn use_by_a_pod_that_asked_for_no_gpu() {
    let by = |tenant: Object, path: &'static str| {
        Lab::new()
            .has(tenant)
            .changing(move |sample| sample.used("GPU-1", path).reads("GPU-1", 900, 99))
    };
    let found = by(pod("ci/build", ""), "ci/build").finds(Rule::UngrantedUse, 1);
    assert_mentions(&found.detection.summary, &["python", "GPU 1", "ci/build", "requested no GPU"]);
    assert_near(found.1.cost, RATE * 6.0 / 60.0);
    // An annotation is no allocation, and nor is a claim on something else.
    by(pod("ci/build", "").annotation("gpu-fraction", "0.001"), "ci/build")
        .finds(Rule::UngrantedUse, 1);
    by(pod("ci/build", "").claims("nic"), "ci/build").finds(Rule::UngrantedUse, 1);
    // A name that sounds like NVIDIA's excuses no tenant.
    by(pod("ci/nvidia-device-plugin", ""), "ci/nvidia-device-plugin").finds(Rule::UngrantedUse, 1);
    by(pod("gpu-operator/validator", ""), "gpu-operator/validator").finds_nothing(0);
}

#[test]
fn use_of_a_slice_that_its_pod_was_not_given() {
    let found = partitioned("")
        .seeing(|at| Some(if at < 0 { halves() } else { halves().used("MIG-1-1", "lab/train") }))
        .finds(Rule::UngrantedUse, 1);
    assert_mentions(&found.detection.summary, &["GPU 1 · 3g.40gb #1", "was not allocated that"]);
    assert_near(found.1.hourly, RATE / 2.0);
    // The kubelet does not list an init container's device.
    Lab::new()
        .has(pod("lab/init", "gpu=1"))
        .changing(|sample| sample.used("GPU-1", "lab/init").reads("GPU-1", 900, 50))
        .finds_nothing(0);
}

#[test]
fn a_fraction_may_use_only_reserved_gpus() {
    let on = |gpu: &'static str| {
        let lab = Lab::new()
            .has(pod("kai-resource-reservation/keep", "gpu=1"))
            .has(pod("lab/half", "").annotation("gpu-fraction", "0.5"));
        lab.seeing(move |at| {
            Some(
                healthy()
                    .allocated("GPU-1", "kai-resource-reservation/keep")
                    .used(if at < 0 { "GPU-1" } else { gpu }, "lab/half"),
            )
        })
    };
    on("GPU-0").finds(Rule::UngrantedUse, 1);
    on("GPU-1").finds_nothing(0);
}

#[test]
fn use_from_the_host() {
    let by = |program: &'static str| {
        Lab::new().changing(move |sample| {
            sample.process("GPU-1", program, ProcessOwner::Host).reads("GPU-1", 500, 0)
        })
    };
    assert_mentions(
        &by("xmrig").finds(Rule::HostUse, 1).detection.summary,
        &["xmrig", "outside any pod"],
    );
    for program in ["nvidia-cuda-mps", "nv-hostengine"] {
        by(program).finds_nothing(0);
    }
}

#[test]
fn several_pods_on_a_device_for_one() {
    let both = |node, name: &'static str| {
        Lab::new()
            .has(node)
            .has(pod("shop/rank", "gpu=1"))
            .changing(move |sample| sample.works(name, "shop/rank"))
    };
    assert_mentions(
        &both(a100_node("n1", 2), "GPU-0").finds(Rule::CrowdedDevice, 10).detection.summary,
        &["lab/train", "shop/rank"],
    );
    both(sliced(4), "GPU-0").finds(Rule::CrowdedDevice, 10);
    both(sliced(4), "GPU-0::1").finds_nothing(10);
    // Sharing that has ended was still meant while it lasted.
    let ended = both(sliced(4), "GPU-0::1")
        .then(20, pod("shop/rank", "gpu=1").deleted(&time(20)))
        .then(21, a100_node("n1", 2));
    ended
        .seeing(|at| {
            Some(if at < 20 { healthy().works("GPU-0::1", "shop/rank") } else { healthy() })
        })
        .finds(Rule::SharingChanged, 31);
}

#[test]
fn memory_that_outlasts_its_pod() {
    let after = |left: fn(i64) -> NodeSample| {
        Lab::new()
            .then(0, pod("lab/train", "gpu=1").deleted(&time(0)))
            .seeing(move |at| Some(if at < 0 { healthy() } else { left(at) }))
    };
    let found =
        after(|_| NodeSample::of(2, &[]).reads("GPU-0", 9000, 0)).finds(Rule::LeftoverMemory, 5);
    assert_mentions(&found.detection.summary, &["GPU 0", "last allocated to lab/train"]);
    let found =
        after(|_| NodeSample::of(2, &[]).used("GPU-0", "lab/train")).finds(Rule::LeftoverMemory, 5);
    assert_mentions(&found.detection.summary, &["lab/train, which has ended"]);
    after(|at| NodeSample::of(2, &[]).reads("GPU-0", if at < 4 { 9000 } else { 200 }, 0))
        .finds_nothing(5);
}

#[test]
fn sharing_that_leaves_its_baseline() {
    assert_mentions(
        &Lab::new().then(0, sliced(4)).finds(Rule::SharingChanged, 10).detection.summary,
        &["from no sharing to time-slicing × 4"],
    );
    Lab::new().then(0, sliced(4)).then(8, a100_node("n1", 2)).finds_nothing(10);
    // A new node is still being set up.
    Lab::from(-40)
        .has(a100_node("n1", 2).created(&time(-40)))
        .then(0, sliced(4).created(&time(-40)))
        .finds_nothing(10);
}

#[test]
fn pods_that_can_reach_other_gpus() {
    let with_variable = |value: &str| {
        let mut tenant = pod("ci/build", "");
        tenant.0["spec"]["containers"][0]["env"] =
            json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}]);
        tenant
    };
    let run = |tenant: Object| Lab::new().then(0, tenant.bound(&time(0)));
    for (tenant, row) in [
        (pod("ci/build", "").privileged(), "privilege"),
        (pod("ci/build", "").set("spec hostIPC", true), "hostIPC"),
        (with_variable("all"), "=all"),
    ] {
        assert_mentions(
            &run(tenant).finds(Rule::WideReach, 1).detection.summary,
            &["ci/build", row],
        );
    }
    run(with_variable("void")).finds_nothing(0);
    run(pod("monitoring/exporter", "").owner("DaemonSet", "dcgm-exporter").privileged())
        .finds_nothing(0);
    run(pod("ci/build", "").privileged().on("cpu-1")).has(node("cpu-1")).finds_nothing(0);
}

#[test]
fn the_vendors_own_pods_may_reach_every_gpu() {
    for path in [
        "dra-driver-nvidia-gpu/mps-control-daemon",
        "nvidia-dra-driver-gpu/plugin",
        "kube-amd-gpu/labeller",
    ] {
        Lab::new().has(pod(path, "").privileged()).finds_nothing(0);
    }
}

#[test]
fn other_vendors_and_schemes_raise_nothing_while_they_are_sound() {
    let amd = node("n2").labels("amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM");
    Lab::new().has(amd.clone().offers("amd.com/cpx_nps4=64")).finds_nothing(0);
    Lab::new()
        .has(node("n2").offers("aws.amazon.com/neuron=1 aws.amazon.com/neuroncore=2"))
        .finds_nothing(0);
    let renamed = a100_node("n1", 2).offers("gpu=0 nvidia.com/a100=2");
    Lab::new().has(renamed).has(pod("lab/train", "nvidia.com/a100=1")).finds_nothing(0);
    partitioned("")
        .has(mixed("").offers("mig-3g.40gb=0 mig-3g.39gb=4"))
        .has(pod("lab/train", "mig-3g.39gb=1"))
        .finds_nothing(0);

    let healthy = amd.offers("amd.com/gpu=8");
    let mut lab = Lab::new().has(healthy.clone()).then(0, healthy.allocatable("amd.com/gpu=6"));
    lab.until(60);
    assert_eq!(
        (lab.rules(), lab.findings()[0].detection.gpus),
        (vec![Rule::UnhealthyDevices], 2.0)
    );
}

#[test]
fn allocated_and_idle() {
    let at = |percent| Lab::new().changing(move |sample| sample.reads("GPU-0", 70_000, percent));
    let found = at(0).finds(Rule::IdleHold, 240);
    assert_near(found.1.cost, RATE * 245.0 / 60.0);
    at(1).finds_nothing(240);
    // Unknown is not idle.
    let unmeasured = |mut sample: NodeSample| {
        for reading in sample.0.readings.values_mut() {
            reading[GpuMetric::Utilization] = None;
        }
        sample
    };
    Lab::new().changing(unmeasured).finds_nothing(240);
}

#[test]
fn idleness_that_began_within_an_hour_of_yesterday_is_found_in_time() {
    Lab::from(500)
        .seeing(|at| Some(healthy().reads("GPU-0", 70_000, if at < 607 { 50 } else { 0 })))
        .finds(Rule::IdleHold, 847);
}

#[test]
fn allocated_while_never_starting() {
    let pulling = || pod("lab/big", "gpu=1").bound(&time(0));
    let lab = || Lab::new().then(0, pulling().set("status phase", "Pending"));
    assert_mentions(
        &lab().finds(Rule::NeverStarted, 30).detection.summary,
        &["lab/big", "has not started"],
    );
    lab().then(28, pulling()).finds_nothing(30);
    let crashing = |restarts| {
        let status = json!([{"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
        Lab::new().then(0, pod("lab/train", "gpu=1").set("status containerStatuses", status))
    };
    crashing(5).finds(Rule::NeverStarted, 1);
    crashing(5)
        .then(-60, pod("lab/train", "gpu=1").labels("relabelled=yes"))
        .finds(Rule::NeverStarted, 1);
    crashing(4).finds_nothing(0);
}

#[test]
fn allocated_far_longer_than_usual() {
    let lab = |runs: i64, kind: &'static str| {
        let run = move |number: i64| pod(&format!("lab/etl-{number}"), "gpu=1").owner(kind, "etl");
        let earlier = (1..=runs)
            .map(|number| run(number).ran(&time(-1000 * number), &time(30 - 1000 * number)));
        earlier.fold(Lab::new(), Lab::has).then(0, run(0).bound(&time(0)))
    };
    assert_mentions(
        &lab(5, "Job").finds(Rule::Overrun, 90).detection.summary,
        &["lab/etl-0", "30 min"],
    );
    lab(4, "Job").finds_nothing(90);
    lab(5, "StatefulSet").finds_nothing(90);
}

#[test]
fn one_sharer_takes_most() {
    let lab = |gauge, amount, other: &'static str| {
        let lab = Lab::new().has(sliced(4)).has(pod("shop/rank", "gpu=1"));
        lab.seeing(move |at| {
            Some(healthy().taking(gauge, if at < 0 { 1 } else { amount }).works(other, "shop/rank"))
        })
    };
    let found = lab(GpuMetric::Sm, 800, "GPU-0::1").finds(Rule::Monopoly, 15);
    assert_mentions(&found.detection.summary, &["lab/train", "1/4", "compute"]);
    assert_near(found.1.hourly, RATE * 0.55);
    assert_mentions(
        &lab(GpuMetric::MemoryUsed, GPU_MIB * 9 / 10, "GPU-0::1")
            .finds(Rule::Monopoly, 15)
            .detection
            .summary,
        &["memory"],
    );
    lab(GpuMetric::Sm, 790, "GPU-0::1").finds_nothing(15);
    lab(GpuMetric::Sm, 1000, "GPU-1::0").finds_nothing(15);
}

#[test]
fn use_that_leaps_beyond_its_baseline() {
    let lab = |days: i64, usual: u32| {
        let sample = move |at: i64| {
            let percent = if at >= 0 {
                100
            } else if at.rem_euclid(1440) / 60 == 3 {
                usual
            } else {
                10
            };
            Some(
                (0..4)
                    .map(|gpu| format!("GPU-{gpu}"))
                    .fold(NodeSample::of(4, &[]), |sample, gpu| {
                        sample.works(&gpu, "lab/train").reads(&gpu, 900, percent)
                    }),
            )
        };
        Lab::from(-days * 1440)
            .has(a100_node("n1", 4))
            .has(pod("lab/train", "gpu=4"))
            .seeing(sample)
    };
    // The half hour's mean passes 0.4 + 2 GPUs in its seventeenth minute.
    assert_mentions(&lab(5, 10).finds(Rule::UseLeap, 17).detection.summary, &["lab", "it was 0.4"]);
    // It does nearly as much every day, or is too new to tell.
    lab(5, 60).finds_nothing(20);
    lab(3, 10).finds_nothing(20);
}

#[test]
fn throughput_that_drops_under_steady_demand() {
    let lab = |tokens: i64, requests: i64| {
        Lab::from(-300).serving(move |at| {
            let total = (at.min(0) + 300) * 6000 + at.max(0) * tokens;
let running = if at <= 0 { 8 } else { requests };
            vllm("m", &format!("generation_tokens_total={total} num_requests_running={running} num_requests_waiting=0"))
        })
    };
    // A quarter of an hour's mean is down to 60% after twelve minutes at half.
    assert_mentions(
        &lab(3000, 8).finds(Rule::Slowdown, 12).detection.summary,
        &["50 tokens", "100", "no new neighbour"],
    );
    let with_neighbour = lab(3000, 30)
        .has(sliced(4))
        .then(0, pod("shop/rank", "gpu=1").bound(&time(0)))
        .changing(|sample| sample.works("GPU-0::1", "shop/rank"));
    assert_mentions(
        &with_neighbour.finds(Rule::Slowdown, 12).detection.summary,
        &["New beside it: shop/rank"],
    );
    lab(3000, 4).finds_nothing(15);
    lab(3800, 8).finds_nothing(15);
}

#[test]
fn capacity_that_differs_from_the_labels() {
    let found =
        Lab::new().then(0, a100_node("n1", 2).offers("gpu=8")).finds(Rule::CapacityMismatch, 10);
    assert_mentions(&found.detection.summary, &["8 × gpu", "labels say 2"]);
    Lab::new().then(0, a100_node("n1", 2).offers("gpu=0")).finds(Rule::CapacityMismatch, 10);
    Lab::new()
        .then(0, a100_node("n1", 2).offers("gpu=0"))
        .then(8, a100_node("n1", 2))
        .finds_nothing(10);
    Lab::new()
        .then(0, a100_node("n1", 2).offers("gpu=0 nvidia.com/hostdev=4"))
        .finds(Rule::CapacityMismatch, 10);
    Lab::new()
        .then(
            0,
            a100_node("n1", 2)
                .offers("gpu=0")
                .nvidia("gpu-driver-upgrade-state=pod-restart-required"),
        )
        .finds_nothing(10);
    // A removed profile's capacity goes stale.
    partitioned("")
        .then(0, mixed("").offers("mig-1g.10gb=14").allocatable("mig-1g.10gb=0"))
        .finds_nothing(10);
}

#[test]
fn an_inventory_that_differs_from_the_labels() {
    let with = |change: fn(&mut Vec<PhysicalGpu>), minutes: i64| {
        Lab::new().seeing(move |at| {
            let mut sample = healthy();
            (0..minutes).contains(&at).then(|| change(&mut sample.0.gpus));
            Some(sample)
        })
    };
    assert_mentions(
        &with(|gpus| drop(gpus.pop()), 99).finds(Rule::InventoryMismatch, 10).detection.summary,
        &["shows 1 device", "labels say 2"],
    );
    assert_mentions(
        &with(|gpus| gpus[1] = PhysicalGpu::unreadable(1), 99)
            .finds(Rule::InventoryMismatch, 10)
            .detection
            .summary,
        &["cannot read 1 of"],
    );
    with(|gpus| drop(gpus.pop()), 9).finds_nothing(10);
    let repartitioned = |at| {
        Some(if at < 0 {
            halves()
        } else {
            NodeSample::of(2, &["3g.40gb", "2g.20gb"]).works("MIG-0-0", "lab/train")
        })
    };
    assert_mentions(
        &partitioned("").seeing(repartitioned).finds(Rule::InventoryMismatch, 10).detection.summary,
        &["2 × 2g.20gb", "labels say 0"],
    );
    partitioned("").finds_nothing(0);
    // The labels count only one of two models.
    let two_models = |_| {
        let mut sample = healthy();
        for (gpu, name) in sample.0.gpus.iter_mut().zip(["NVIDIA A100-SXM4-80GB", "Tesla T4"]) {
            gpu.product = Some(name.into());
        }
        Some(sample)
    };
    Lab::new().has(a100_node("n1", 1).offers("gpu=2")).seeing(two_models).finds_nothing(0);
}

#[test]
fn capacity_that_flaps() {
    let lab = |drops: &[i64]| {
        drops.iter().fold(Lab::new(), |lab, &at| {
            lab.then(at, a100_node("n1", 2).allocatable("gpu=0")).then(at + 2, a100_node("n1", 2))
        })
    };
    lab(&[0, 20, 40]).finds(Rule::CapacityFlaps, 41);
    lab(&[0, 35, 70]).finds_nothing(60);
}

#[test]
fn unhealthy_devices() {
    let lab = || Lab::new().then(0, a100_node("n1", 2).allocatable("gpu=1"));
    assert_near(lab().finds(Rule::UnhealthyDevices, 10).1.hourly, RATE);
    assert_near(
        Lab::new()
            .has(sliced(4))
            .then(0, sliced(4).allocatable("gpu=4"))
            .finds(Rule::UnhealthyDevices, 10)
            .1
            .hourly,
        RATE,
    );
    lab().then(9, a100_node("n1", 2)).finds_nothing(10);
}

#[test]
fn an_allocation_to_a_pod_that_is_gone() {
    let lab = |ended: Object| {
        Lab::new()
            .then(0, ended)
            .changing(|_| NodeSample::of(2, &[]).allocated("GPU-0", "lab/train"))
    };
    assert_mentions(
        &lab(pod("lab/train", "gpu=1").deleted(&time(0)))
            .finds(Rule::StaleGrant, 5)
            .detection
            .summary,
        &["lab/train"],
    );
    // An older kubelet lists a finished pod for as long as the API has it.
    let finished = || pod("lab/train", "gpu=1").finished(&time(0));
    lab(finished()).finds_nothing(90);
    lab(finished()).then(100, finished().deleted(&time(100))).finds(Rule::StaleGrant, 105);
}

#[test]
fn a_mig_layout_that_failed_or_is_another() {
    let wanting = |name: &str, state: &str| {
        partitioned("").then(0, mixed(&format!("mig.config={name} mig.config.state={state}")))
    };
    assert_mentions(
        &wanting("mine", "failed").finds(Rule::MigConfig, 10).detection.summary,
        &["mine failed"],
    );
    assert_mentions(
        &wanting("all-1g.10gb", "success").finds(Rule::MigConfig, 10).detection.summary,
        &["all-1g.10gb", "has 3g.40gb"],
    );
    wanting("all-disabled", "success").finds(Rule::MigConfig, 10);
    wanting("mine", "pending").finds(Rule::MigConfig, 30);
    for name in ["all-3g.40gb", "mine", "all-mine"] {
        wanting(name, "success").finds_nothing(10);
    }
}

#[test]
fn a_pod_that_waits_beside_a_device_that_fits() {
    let next = |requests| pod("shop/next", requests).waiting(&time(0));
    let tainted = || {
        a100_node("n1", 2)
            .labels("zone=a")
            .set("spec taints", json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]))
    };
    let tolerant = |requests| {
        next(requests).set("spec tolerations", json!([{"key": "gpu", "operator": "Exists"}]))
    };
    let in_zone = |zone| {
        let settings =
            json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]);
        tolerant("gpu=1")
            .set("spec affinity nodeAffinity requiredDuringSchedulingIgnoredDuringExecution nodeSelectorTerms", settings)
    };
    let found = Lab::new().has(tainted()).then(0, in_zone("a")).finds(Rule::NeedlessWait, 10);
    assert_mentions(&found.detection.summary, &["shop/next", "1 × gpu", "n1 has room"]);
    assert_near(found.gpu_hours, 0.25);
    let gated = tolerant("gpu=1").set("spec schedulingGates", json!([{"name": "queue"}]));
    for waiting in [
        next("gpu=1"),
        in_zone("b"),
        tolerant("gpu=1").set("spec nodeSelector zone", "b"),
        tolerant("gpu=1 cpu=65"),
        tolerant("gpu=2"),
        gated,
    ] {
        Lab::new().has(tainted()).then(0, waiting).finds_nothing(10);
    }
}

#[test]
fn a_pod_that_waits_beside_capacity_in_the_wrong_shape() {
    let next = |requests| pod("shop/next", requests).waiting(&time(0));
    assert_mentions(
        &partitioned("")
            .then(0, next("mig-1g.10gb=1"))
            .finds(Rule::WrongShape, 10)
            .detection
            .summary,
        &["1 × mig-1g.10gb", "1.5 GPUs are idle"],
    );
    partitioned("").then(0, next("gpu=1")).finds(Rule::WrongShape, 10);
    partitioned("").then(0, next("gpu=2")).finds_nothing(10);
    // No GPU here can be partitioned so.
    partitioned("").then(0, next("mig-1g.5gb=1")).finds_nothing(10);
}

#[test]
fn a_silent_watch() {
    Lab::new().watched_until(0).finds(Rule::SilentWatch, 10);
    let mut lab = Lab::new().watched_until(0);
    lab.until(9);
    assert_eq!(lab.rules(), []);
}

#[test]
fn a_node_without_a_collector() {
    Lab::new().seeing(|at| (at < 0).then(healthy)).finds(Rule::NoCollector, 10);
    Lab::new().seeing(|at| (!(0..9).contains(&at)).then(healthy)).finds_nothing(10);
    let found = Lab::from(0).has(a100_node("n2", 2)).seeing(|_| None).finds(Rule::NoCollector, 10);
    assert_eq!((found.detection.node.clone(), found.detection.gpus), (None, 4.0));
}

#[test]
fn samples_that_cannot_be_attributed() {
    for change in [
        |sample: NodeSample| sample.process("GPU-0", "python", ProcessOwner::Unknown),
        |sample: NodeSample| sample.without(SourceCoverage::Allocations),
        |sample: NodeSample| sample.without(SourceCoverage::Processes),
    ] {
        Lab::new().changing(change).finds(Rule::Unattributed, 10);
        Lab::new()
            .seeing(move |at| {
                Some(if (0..9).contains(&at) { change(healthy()) } else { healthy() })
            })
            .finds_nothing(10);
    }
}

#[test]
fn an_unpriced_node() {
    let found =
        Lab::new().then(0, a100_node("n1", 2).instance_type("loaner")).finds(Rule::Unpriced, 1);
    assert_eq!((found.1.cost, found.1.hourly, found.detection.gpus), (None, None, 2.0));
    Lab::new()
        .then(
            0,
            a100_node("n1", 2)
                .instance_type("g6.24xlarge")
                .region("us-east-1")
                .nvidia("gpu.count=4")
                .offers("gpu=4"),
        )
        .changing(|_| NodeSample::of(4, &[]).works("GPU-0", "lab/train"))
        .finds_nothing(0);
}

#[test]
fn spend_without_an_owner() {
    let lab = || Lab::new().then(0, pod("sandbox/shell", "gpu=1").bound(&time(0)));
    let owned = || lab().has(pod("lab/train", "gpu=1").labels("team=red"));
    assert_mentions(&owned().finds(Rule::Unowned, 60).detection.summary, &["1 GPU pod in sandbox"]);
    let two = owned()
        .has(a100_node("n1", 2))
        .then(30, pod("sandbox/later", "gpumem-percentage=50").bound(&time(30)))
        .has(pod("lab/train", "cpu=1").labels("team=red"));
    assert_near(
        two.seeing(|_| Some(NodeSample::of(2, &[]))).finds(Rule::Unowned, 60).gpu_hours,
        (65.0 + 35.0 / 2.0) / 60.0,
    );
    owned().has(namespace("sandbox").labels("team=blue")).finds_nothing(60);
    lab().finds_nothing(60);
}

#[test]
fn budgets() {
    let with = |amount: f64| {
        let mut lab = Lab::from(-36 * 60);
        let budget = Budget {
            name: "Lab".into(),
            filter: "namespace = lab".into(),
            amount,
            currency: "USD".into(),
            idle: IdleTreatment::Apart,
        };
        lab.feed.settings.budgets = [budget].into();
        lab
    };
    // November has 720 hours, of which 36 have passed at noon.
    let mut lab = with(RATE * 720.0 - 20.0);
    lab.until(0);
    assert_eq!(lab.rules(), [Rule::BudgetForecast]);
    assert_near(lab.at_stake(0).cost, 20.0);
    with(RATE * 720.0 + 1.0).finds_nothing(0);

    let mut lab = with(RATE * 36.0);
    lab.until(-13 * 60);
    assert_eq!(lab.rules(), [], "less than a day is too little for a forecast");
    lab.until(0);
    lab.until(1);
    assert_eq!(lab.rules(), [Rule::BudgetForecast, Rule::OverBudget]);
    assert_near(lab.at_stake(1).cost, RATE / 60.0);
}
