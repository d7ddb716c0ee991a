//! Tests reading dcgm-exporter's series, the kubelet's device ids and cgroups, all synthetic.

use slicebook_model::cluster::{MigInstance, MigPlacement, PhysicalGpu};
use slicebook_model::time::Span;
use slicebook_model::usage::dcgm::read_page;
use slicebook_model::usage::device_id::{process_owner, resolve};
use slicebook_model::usage::{DeviceId, NodeSnapshot, NodeUsage, ProcessOwner};

/// Lines of a field's name, its labels beside the GPU's, and its value.
fn scrape(lines: &[(&str, &str, &str)]) -> NodeSnapshot {
    let line = |(field, labels, value): &(&str, &str, &str)| {
        format!(
            "# HELP DCGM_FI_{field} A figure.\nDCGM_FI_{field}{{gpu=\"0\",UUID=\"GPU-a\",modelName=\"NVIDIA A100-SXM4-40GB\",{labels}}} {value}\n"
        )
    };
    read_page(&lines.iter().map(line).collect::<String>())
}

/// Memory, kernel, SM, tensor, bandwidth and power, with `-` for what is unknown.
fn reading(moment: &NodeSnapshot, instance: Option<u32>) -> String {
    let values = moment.readings[&DeviceId { card: "GPU-a".into(), instance }].0;
    values.map(|value| value.map_or("-".into(), |value| value.to_string())).join(" ")
}

const SMALL: &str = r#"GPU_I_PROFILE="1g.5gb",GPU_I_ID="9""#;
const LARGE: &str = r#"GPU_I_PROFILE="3g.20gb",GPU_I_ID="2""#;

#[test]
fn percents_and_ratios_come_to_one_scale_under_either_name() {
    for names in [
        [
            "DEV_GPU_UTIL",
            "PROF_SM_ACTIVE",
            "PROF_PIPE_TENSOR_ACTIVE",
            "PROF_DRAM_ACTIVE",
            "DEV_POWER_USAGE",
        ],
        [
            "DEV_GPU_UTIL_RATIO",
            "PROF_SM_UTIL_RATIO",
            "PROF_TENSOR_UTIL_RATIO",
            "PROF_DRAM_UTIL_RATIO",
            "DEV_BOARD_POWER_WATTS",
        ],
    ] {
        let values = names
            .into_iter()
            .zip(["87", "0.5", "0.051", "1.002", "250.6 1700000000000"])
            .map(|(name, value)| (name, "", value));
        let memory = [
            ("DEV_FB_USED", "", "1000"),
            ("DEV_FB_FREE", "", "39000"),
            ("DEV_FB_RESERVED", "", "960"),
        ];
        let moment = scrape(&values.chain(memory).collect::<Vec<_>>());
        assert_eq!(
            (reading(&moment, None).as_str(), moment.gpus[0].memory_mib),
            ("1000 870 500 51 1000 251", Some(40960))
        );
    }
}

#[test]
fn under_mig_power_is_the_gpus_and_activity_the_instances() {
    let moment = scrape(&[
        ("DEV_POWER_USAGE", SMALL, "101"),
        ("DEV_POWER_USAGE", LARGE, "102"),
        ("PROF_GR_ENGINE_ACTIVE", "", "0.99"),
        ("DEV_FB_USED", "", "4000"),
        ("PROF_GR_ENGINE_ACTIVE", SMALL, "0.99"),
        ("DEV_FB_USED", SMALL, "4000"),
        ("DEV_FB_USED", LARGE, "0"),
    ]);
    assert_eq!(
        [None, Some(9), Some(2)].map(|id| reading(&moment, id)),
        ["- - - - - 102", "4000 990 - - - -", "0 - - - - -"]
    );
    assert_eq!(
        moment.gpus[0]
            .instances
            .iter()
            .map(|each| each.profile.as_deref().unwrap())
            .collect::<Vec<_>>(),
        ["3g.20gb", "1g.5gb"]
    );
}

#[test]
fn blank_markers_are_unknown() {
    for blank in [
        "2147483632",
        "2147483634",
        "9.223372036854776e+18",
        "140737488355328",
        "NaN",
        "-1",
        "+Inf",
    ] {
        let moment = scrape(
            &["DEV_FB_USED", "DEV_GPU_UTIL", "PROF_SM_ACTIVE", "DEV_POWER_USAGE"]
                .map(|field| (field, "", blank)),
        );
        assert_eq!(reading(&moment, None), "- - - - - -", "{blank}");
    }
}

#[test]
fn a_shared_gpus_figure_counts_once_and_the_exporter_is_allocated_nothing() {
    let moment = scrape(&[
        ("DEV_FB_USED", r#"namespace="lab",pod="a",container="main",vgpu="0""#, "3000"),
        (
            "DEV_FB_USED",
            r#"namespace="gpu",pod="metrics",exported_namespace="lab",exported_pod="b",note="x, \"y\"={z}""#,
            "2000",
        ),
        ("DEV_FB_USED", r#"namespace="gpu",pod="nvidia-dcgm-exporter-x",exported_pod="""#, "5000"),
        ("DEV_FB_USED", r#"namespace="",pod="""#, "5000"),
    ]);
    assert_eq!(reading(&moment, None), "5000 - - - - -");
    assert_eq!(
        moment.allocations.iter().map(|allocation| allocation.pod.as_str()).collect::<Vec<_>>(),
        ["a", "b"]
    );
}

#[test]
fn a_line_that_is_cut_short_spoils_no_other() {
    let moment = read_page(
        "DCGM_FI_DEV_FB_USED{uuid=\"GPU-a\"} 7\r\nDCGM_FI_DEV_GPU_UTIL{UUID=\"GPU-a\"}\nDCGM_FI_DEV_GPU_UTIL{UUID=\"GP",
    );
    assert_eq!((moment.gpus.len(), reading(&moment, None).as_str()), (1, "7 - - - - -"));
}

#[test]
fn every_plugins_ids_lead_to_their_devices() {
    let instance = MigInstance {
        id: 5,
        placement: Some(MigPlacement { start: 6, size: 1 }),
        uuids: vec!["MIG-m".into()],
        ..MigInstance::default()
    };
    let gpus = [
        PhysicalGpu { uuid: "GPU-a".into(), minor: Some(1), ..PhysicalGpu::default() },
        PhysicalGpu {
            uuid: "GPU-b".into(),
            minor: Some(0),
            instances: vec![instance],
            ..PhysicalGpu::default()
        },
    ];
    let device = |gpu: &str, instance| Some(DeviceId { card: gpu.into(), instance });
    for (ids, expected) in [
        (&["GPU-a", "GPU-a::3", "nvidia1", "nvidia1/vgpu2", "gpu-1"][..], device("GPU-a", None)),
        (
            &[
                "MIG-m",
                "MIG-m::1",
                "MIG-GPU-b/5/0",
                "nvidia0/gi5",
                "nvidia0/gi5/vgpu1",
                "gpu-0-mig-1g5gb-19-6",
                "gpu-0-mig-19-6-1",
            ],
            device("GPU-b", Some(5)),
        ),
        (
            &[
                "",
                "GPU-c",
                "MIG-gone",
                "nvidia7",
                "nvidia0/gi4",
                "gpu-0-mig-1g5gb-19-5",
                "gpu-0-mig-19-1-6",
                "GPU-a-3",
            ],
            None,
        ),
    ] {
        for id in ids.iter() {
            assert_eq!(resolve(id, &gpus), expected, "{id}");
        }
    }
}

#[test]
fn a_process_is_found_in_its_pod_under_every_cgroup_layout() {
    let uid = "0f3c1a52-7b6e-4d09-8c11-2e5a9b7d4f60";
    let id = "ab".repeat(32);
    let escaped = uid.replace('-', "_");
    for cgroups in [
        format!("0::/kubepods/burstable/pod{uid}/{id}\n"),
        format!("12:pids:/\n11:memory:/kubepods/pod{uid}/{id}\n"),
        format!(
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{escaped}.slice/cri-containerd-{id}.scope"
        ),
        format!("0::/../../kubelet-kubepods-pod{escaped}.slice/crio-{id}.scope/container"),
        format!(
            "0::/system.slice/containerd.service/kubepods-pod{escaped}.slice:cri-containerd:{id}"
        ),
    ] {
        assert_eq!(
            process_owner(&cgroups),
            ProcessOwner::Pod { uid: uid.into(), container_id: Some(id.as_str().into()) },
            "{cgroups}"
        );
    }
    assert_eq!(process_owner(&format!("0::/machine.slice/libpod-{id}.scope")), ProcessOwner::Host);
    assert_eq!(process_owner(""), ProcessOwner::Unknown);
}

#[test]
fn prometheus_fills_only_the_times_that_the_collector_did_not_read() {
    let sampled = |times: std::ops::Range<i64>, used| {
        let moments = times.clone().map(|time| {
            NodeUsage::from_snapshot(
                Span::new(time, time + 1),
                scrape(&[("DEV_FB_USED", "", used)]),
            )
        });
        (Span::new(times.start, times.end), NodeUsage::merged(moments))
    };
    let usage = NodeUsage::merged_preferring_collected(
        vec![sampled(2..4, "1"), sampled(3..4, "1")],
        vec![sampled(0..6, "9")],
    );
    assert_eq!(
        usage.series[0]
            .samples
            .iter()
            .map(|(_, reading)| reading.0[0].unwrap())
            .collect::<Vec<_>>(),
        [9, 9, 1, 1, 9, 9]
    );
    assert_eq!((usage.cards.len(), usage.cards[0].span), (1, Span::new(0, 6)));
}
