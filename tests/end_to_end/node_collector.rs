//! Tests the unmodified node collector against a fake NVML library, kubelet and exporter.

use axum::Router;
use axum::routing::get;
use serde_json::{Value, json};

use crate::collector::*;
use crate::program::*;

const H100: &str = "NVIDIA H100 80GB HBM3";
const A100: &str = "NVIDIA A100-SXM4-80GB";
const POD_UID: &str = "0f3c1a52-7b6e-4d09-8c11-2e5a9b7d4f60";

/// A whole H100; an H100 under MIG with sparse indexes, a split instance and an empty one; an A100
/// under MIG; a lost GPU.
fn machine() -> Value {
    let busy = json!({"gpm": [90.0, 50.0, 5.5, null], "processes": [[41, 800], [42, null]]});
    let instances = [
        with(instance(1, 9, "1g.10gb", 2), busy),
        with(instance(4, 2, "1c.3g.40gb", 4), json!({"gpm": [0.0, 0.0, 0.0, 0.0]})),
        instance(6, 2, "2c.3g.40gb", 4),
        json!({"id": 7, "start": 0, "size": 1}),
    ];
    json!({"gpus": [
        with(nvml_gpu(H100, 3), json!({"gpm": [99.0, 30.0, 20.0, 10.0], "processes": [[43, 1000]]})),
        with(nvml_gpu(H100, 1), json!({"gpm": [0.0, 0.0, 0.0, 0.0], "instances": instances})),
        with(nvml_gpu(A100, 0), json!({"watts": null, "instances": [instance(0, 5, "2g.20gb", 0)]})),
        with(nvml_gpu(A100, 2), json!({"is_lost": true})),
    ]})
}

fn node() -> Home {
    let home = Home::new();
    home.set_machine(&machine());
    for (pid, cgroup) in [
        (41, format!("0::/kubepods/pod{POD_UID}/{}", "ab".repeat(32))),
        (43, "0::/user.slice".into()),
    ] {
        std::fs::create_dir_all(home.path(&format!("proc/{pid}"))).unwrap();
        home.write(&format!("proc/{pid}/cgroup"), cgroup);
        home.write(&format!("proc/{pid}/comm"), "python\n");
    }
    home
}

fn exporter(page: &'static str) -> String {
    listen(Router::new().route("/metrics", get(async move || page))) + "/metrics"
}

fn probe(home: &Home, arguments: &str) -> String {
    String::from_utf8(
        home.node_collector(&format!("probe {arguments}"), "").output().unwrap().stdout,
    )
    .unwrap()
}

/// Each series's latest reading, by its GPU, instance and process.
fn readings(usage: &Value) -> Vec<String> {
    let line = |series: &Value| {
        let last = &series["samples"].as_array().unwrap().last().unwrap()[1];
        format!(
            "{} {} {} {last}",
            series["device"]["card"].as_str().unwrap(),
            series["device"]["instance"],
            series["pid"]
        )
        .replace("null", "-")
    };
    usage["series"].as_array().unwrap().iter().map(line).collect()
}

fn status(server: &Server) -> Value {
    server.ask("sources")["clusters"][0]["nodes"][0].clone()
}

#[test]
fn gpus_instances_processes_and_pods_arrive() {
    let home = node();
    let claimed = field(
        5,
        field(
            4,
            [field(2, "gpu.nvidia.com"), field(3, "n1"), field(4, "gpu-0-mig-2g20gb-14-0")]
                .concat(),
        ),
    );
    home.kubelet(
        [
            pod_resources(
                "lab",
                "small",
                &[
                    granted("nvidia.com/mig-1g.10gb", "MIG-9-1::2"),
                    granted("nvidia.com/mig-1g.10gb", "MIG-9-1::2"),
                ],
            ),
            pod_resources(
                "lab",
                "whole",
                &[granted("nvidia.com/gpu", "nvidia3"), granted("nvidia.com/hostdev", "eth1")],
            ),
            pod_resources("shop", "claimed", &[claimed]),
        ]
        .concat(),
    );
    let dcgm = exporter(
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID=\"GPU-0\",GPU_I_ID=\"5\",GPU_I_PROFILE=\"2g.20gb\"} 0.75\n\
         DCGM_FI_DEV_FB_USED{UUID=\"GPU-0\",GPU_I_ID=\"5\",GPU_I_PROFILE=\"2g.20gb\"} 1\n\
         DCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-0\",GPU_I_ID=\"5\",GPU_I_PROFILE=\"2g.20gb\"} 88\n\
         DCGM_FI_PROF_DRAM_ACTIVE{UUID=\"GPU-1\",GPU_I_ID=\"9\",GPU_I_PROFILE=\"7g.80gb\"} 0.5\n",
    );
    let server = home.serve(KNOWS_TOKEN);
    let _collector = home.start(home.node_collector(&format!("node --dcgm {dcgm}"), &server.url));

    let usage = eventually(|| {
        Some(server.usage("n1"))
            .filter(|usage| !readings(usage).is_empty())
            .ok_or("nothing has arrived".into())
    });
    assert_eq!(
        readings(&usage),
        [
            "GPU-0 - - [-,-,-,-,-,88]",
            "GPU-0 5 - [500,750,-,-,-,-]",
            "GPU-1 - - [-,-,-,-,-,200]",
            "GPU-1 2 - [200,0,0,0,0,-]",
            "GPU-1 9 - [900,900,500,55,-,-]",
            "GPU-1 9 41 [800,-,-,-,-,-]",
            "GPU-3 - - [1024,990,300,200,100,200]",
            "GPU-3 - 43 [1000,-,-,-,-,-]",
        ]
    );
    let values = |list: &str, pointer: &str| {
        usage[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["value"].pointer(pointer).cloned().unwrap_or_default())
            .collect::<Value>()
    };
    assert_eq!(
        values("cards", "/instances")[1],
        json!([
            {"id": 2, "profile": "3g.40gb", "memory_mib": 9984, "placement": {"start": 4, "size": 1}, "uuids": ["MIG-2-4", "MIG-2-6"]},
            {"id": 7, "profile": null, "memory_mib": null, "placement": {"start": 0, "size": 1}, "uuids": []},
            {"id": 9, "profile": "1g.10gb", "memory_mib": 9984, "placement": {"start": 2, "size": 1}, "uuids": ["MIG-9-1"]},
        ])
    );
    assert_eq!(
        values("holders", "/device"),
        json!([{"card": "GPU-1", "instance": 9}, {"card": "GPU-3"}, {"card": "GPU-0", "instance": 5}])
    );
    assert_eq!(
        values("processes", "/owner"),
        json!([{"pod": {"uid": POD_UID, "container_id": "ab".repeat(32)}}, "unknown", "host"])
    );
    assert_eq!(values("troubles", "/part"), json!(["GPU 3"]));
    sees(
        || status(&server),
        &[
            "Incomplete",
            "1 × unreadable GPU",
            "4 MIG instances",
            "Xid",
            "\"is_outside_cluster\":true",
        ],
    );
}

#[test]
fn it_outlasts_the_driver_the_kubelet_and_a_repartition_and_never_keeps_nvml_open() {
    let home = Home::new();
    home.set_machine(&json!({"gpus": [nvml_gpu(A100, 0)]}));
    let server = home.serve(KNOWS_TOKEN);
    let mut collector =
        home.start(home.node_collector("node --interval 1 --listen 127.0.0.1:0", &server.url));
    sees(|| status(&server), &["\"Live\"", "40% busy · 1 of 80 GiB"]);

    std::fs::remove_file(home.path("machine.json")).unwrap();
    home.kubelet(pod_resources("lab", "first", &[granted("nvidia.com/gpu", "GPU-0")]));
    sees(|| status(&server), &["NVML", "driver is not loaded"]);
    sees(|| server.usage("n1"), &["first"]);

    home.set_machine(&json!({"gpus": [with(nvml_gpu(A100, 0), json!({"instances": [instance(3, 5, "2g.20gb", 0)]}))]}));
    home.kubelet(pod_resources("lab", "second", &[granted("nvidia.com/mig-2g.20gb", "MIG-5-3")]));
    sees(|| status(&server), &["1 MIG instance", "Utilization unknown", "only DCGM can"]);
    sees(|| server.usage("n1"), &[r#""device":{"card":"GPU-0","instance":5},"granted":"MIG-5-3""#]);

    let page = |path| request(&format!("{}{path}", collector.url()), &[], None).into_body();
    assert!(
        page("healthz") == "ok\n" && page("metrics").contains("slicebook_collector_troubles 1")
    );
    collector.terminate();
    let log = std::fs::read_to_string(home.path("machine.json.log")).unwrap();
    assert!(log.len() >= 4 && log.replace("+-", "").trim_end_matches('+').is_empty(), "{log}");
}

#[test]
fn a_gpu_that_hangs_silences_no_other() {
    let home = Home::new();
    home.set_machine(
        &json!({"gpus": [with(nvml_gpu(A100, 0), json!({"hangs": true})), nvml_gpu(A100, 1)]}),
    );
    assert_mentions(
        &probe(&home, ""),
        &["GPU 0: the driver does not answer", "memory 1024 of 81920 MiB, utilization 40%"],
    );
}

#[test]
fn without_privilege_it_reads_what_it_may_and_says_what_it_needs() {
    let home = node();
    home.set_machine(&with(machine(), json!({"is_unprivileged": true})));
    assert_mentions(
        &probe(&home, ""),
        &[
            "Instance 9: 1g.10gb\n",
            "memory 900 of 9984 MiB",
            "process 41 (python) in pod",
            "MIG placements of GPUs 1, 2: permission is denied",
            "SYS_ADMIN",
        ],
    );
}

#[test]
fn no_missing_symbol_stops_it() {
    let home = node();
    let library = std::fs::read(built("libslicebook_test_nvml.so")).unwrap();
    for (symbol, still) in [
        ("nvmlGpmSampleFree", "utilization 40%, SM unknown"),
        ("nvmlGpmMetricsGet", "utilization 40%, SM unknown"),
        ("nvmlDeviceGetGpuInstanceId", "utilization 99%, SM 30%"),
        ("nvmlGpuInstanceGetInfo", "Instance 9: 1g.10gb\n"),
        ("nvmlDeviceGetMemoryInfo_v2", "Memory of GPUs 0, 1, 2: this driver lacks the call"),
        ("nvmlDeviceGetComputeRunningProcesses_v3", "memory 1024 of 81920 MiB"),
        ("nvmlInit_v2", "lacking  NVML: this driver lacks the call"),
    ] {
        // The first mention is in the table of exports.
        let mut lacking = library.clone();
        let name = format!("{symbol}\0");
        lacking[library.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap()] =
            b'x';
        home.write("libnvidia-ml.so.1", lacking);
        assert_mentions(&probe(&home, ""), &[still]);
    }
}

#[test]
fn the_exporter_alone_is_enough_and_another_nodes_is_not_believed() {
    let home = node();
    let dcgm = exporter(
        "DCGM_FI_DEV_GPU_UTIL{UUID=\"GPU-far\",modelName=\"Tesla T4\",namespace=\"lab\",pod=\"train\"} 12\n",
    );
    let alone = probe(&home, &format!("--nvml /nowhere --dcgm {dcgm}"));
    assert_mentions(
        &alone,
        &[
            "Tesla T4",
            "utilization 12%",
            "allocated to lab/train",
            "libnvidia-ml.so.1 cannot be loaded",
            "NVIDIA_VISIBLE_DEVICES",
        ],
    );
    let beside = probe(&home, &format!("--dcgm {dcgm}"));
    assert!(
        beside.contains("shows none of this node's GPUs") && !beside.contains("lab/train"),
        "{beside}"
    );
}

#[test]
fn a_stop_sends_what_was_sampled_and_a_spool_waits_for_its_server() {
    let home = Home::new();
    home.set_machine(&json!({"gpus": [nvml_gpu(A100, 0)]}));
    let polls = || {
        std::fs::read_to_string(home.path("machine.json.log"))
            .unwrap_or_default()
            .matches('-')
            .count()
    };
    let server = home.serve(KNOWS_TOKEN);
    let mut command = home.node_collector("node --interval 1 --spool spool", &server.url);
    command.env("SLICEBOOK_TOKEN", "a-token-that-nobody-knows");
    let first = home.start(command);
    sees(|| first.log().into(), &["the token is not known"]);
    assert_mentions(
        &home.start(home.node_collector("node --spool spool", &server.url)).log_after_failure(),
        &["another collector is using the spool"],
    );
    drop(first);

    let before = polls();
    let mut second = home.start(
        home.node_collector("node --interval 1 --spool spool --log-format json", &server.url),
    );
    eventually(|| if polls() >= before + 3 { Ok(()) } else { Err("too few samples".into()) });
    second.terminate();
    // One of the first collector's, and at least two of the second's, of which only the first was
    // due to be sent.
    assert!(server.usage("n1")["series"][0]["samples"].as_array().unwrap().len() >= 2);
    assert!(server.request("metrics", &[], None).body().contains("outcome=\"stored\"} 3"));
    assert_eq!(
        std::fs::read_dir(home.path("spool")).unwrap().count(),
        1,
        "only the folder for refused batches is left"
    );
    assert!(second.log().lines().all(|line| {
        serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string())
    }));
}

#[test]
fn a_server_that_lost_its_database_is_told_everything_again() {
    let home = Home::new();
    let address = format!("127.0.0.1:{}", free_port());
    home.set_machine(&json!({"gpus": [nvml_gpu("NVIDIA H100 80GB HBM3", 0)]}));
    let _collector =
        home.start(home.node_collector("node --interval 1", &format!("http://{address}")));
    for database in ["first.db", "second.db"] {
        let _server =
            home.serve(&format!("{KNOWS_TOKEN} --listen {address} --database sqlite://{database}"));
        sees(|| json!([count(&home.path(database), "SELECT COUNT(*) FROM blocks") > 0]), &["true"]);
    }
}

#[test]
fn work_in_step_with_the_samples_is_neither_always_nor_never_seen_and_nvml_stays_loaded() {
    let home = node();
    let pulsing =
        with(nvml_gpu("NVIDIA H200", 0), json!({"gpm": [90.0, 90.0, 90.0, 90.0], "pulses": true}));
    home.set_machine(&json!({"gpus": [pulsing]}));
    let server = home.serve(KNOWS_TOKEN);
    let collector = home.start(home.node_collector("node --interval 1 --spool spool", &server.url));
    let has_nvml = || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", collector.child.id())).unwrap();
        maps.contains("libnvidia-ml")
    };
    sees(|| server.usage("n1")["series"].take(), &[",900,900,900,900,", ",0,0,0,0,"]);
    eventually(|| {
        let is_closed =
            || std::fs::read_to_string(home.path("machine.json.log")).unwrap().ends_with('-');
        (is_closed() && has_nvml() && is_closed())
            .then_some(())
            .ok_or("it is unloaded between readings".into())
    });
}
