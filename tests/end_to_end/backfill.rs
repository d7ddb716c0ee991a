//! Tests that backfill from a real Prometheus gives the same history as dumps do.

use std::collections::BTreeMap;

use serde_json::Value;
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_test_kit::{A100_80, Object, a100_node, dump, namespace, node, pod};

use crate::collector::{field, now, varint};
use crate::kubernetes::tool;
use crate::program::*;

const SCRAPE: i64 = 60;
/// bcrypt of `synthetic-password`.
const PASSWORD_HASH: &str = "$2b$04$nTztFrPpQXKtSboT1q4YS.Bsl6q4Y.L3HAITKwDVPO2rS3jtmWbni";

/// An object, when it was listed, and when it ended if it is a pod that stayed listed after that.
struct Life {
    object: Object,
    listed: Span,
    ended: Option<i64>,
}

fn history(period: Span) -> Vec<Life> {
    let mut random = fastrand::Rng::with_seed(4);
    let mut lives = Vec::new();
    let always = Span::new(period.start - 2 * HOUR, period.end + HOUR);
    let labels = |rest: &str| format!("gpu.memory=81920 gpu.product={A100_80}{rest}");
    let nodes = [
        (a100_node("whole", 4), always, "gpu", 4),
        (
            node("single")
                .nvidia(&labels("-MIG-3g.40gb gpu.count=4 mig.strategy=single"))
                .offers("gpu=4"),
            always,
            "gpu",
            4,
        ),
        (
            node("mixed")
                .nvidia(&labels(" gpu.count=1 mig.strategy=mixed mig-1g.10gb.count=7"))
                .offers("mig-1g.10gb=7"),
            always,
            "mig-1g.10gb",
            3,
        ),
        (
            a100_node("brief", 1),
            Span::new(period.start + HOUR + 7, period.end - HOUR - 11),
            "gpu",
            1,
        ),
    ];
    for (node, life, resource, lanes) in nodes {
        let name = node.0["metadata"]["name"].as_str().unwrap().to_owned();
        let node = node.created(&rfc3339(life.start));
        lives.push(Life { object: node.deleted(&rfc3339(life.end)), listed: life, ended: None });
        for lane in 0..lanes {
            let mut start = life.start + random.i64(0..HOUR);
            while let end = start + random.i64(150..3 * HOUR)
                && end < life.end
            {
                let path = format!("lab/{name}-{lane}-{start}");
                let [from, to] = [start, end].map(rfc3339);
                let pod = pod(&path, &format!("{resource}=1 cpu=2"))
                    .uid(&path[4..])
                    .on(&name)
                    .created(&from)
                    .bound(&from);
                let pod = pod
                    .labels(&format!("example.com/team=t{} pod-template-hash=5d9c", random.u8(..3)))
                    .owner("ReplicaSet", &format!("{name}-5d9c"));
                let stays = Span::new(start, (end + HOUR).min(life.end));
                lives.push(match random.u8(..3) {
                    0 => Life {
                        object: pod.deleted(&to),
                        listed: Span::new(start, end),
                        ended: None,
                    },
                    1 => Life { object: pod.finished(&to), listed: stays, ended: Some(end) },
                    _ => Life {
                        object: pod
                            .set("status phase", "Failed")
                            .condition("DisruptionTarget", &to),
                        listed: stays,
                        ended: Some(end),
                    },
                });
                start = end + random.i64(0..900);
            }
        }
    }
    let daemon = pod("system/dcgm-exporter-x", "cpu=1")
        .uid("daemon")
        .on("single")
        .created(&rfc3339(always.start));
    lives.extend([daemon, namespace("lab").labels("costCentre=research")].map(|object| Life {
        object,
        listed: always,
        ended: None,
    }));
    lives
}

fn flat(key: &str) -> String {
    key.replace(['.', '/', '-'], "_").replace("tC", "t_c")
}

fn entries(map: &Value) -> impl Iterator<Item = (String, &str)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (flat(key), value.as_str().unwrap()))
}

/// What kube-state-metrics and dcgm-exporter show of one object at one time: each series's name,
/// labels and value.
fn series(life: &Life, time: i64, has_labels: bool) -> Vec<(String, String, f64)> {
    let object = &life.object.0;
    let text =
        |pointer: &str| life.object.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let kind = text("/kind").to_lowercase();
    let name = text("/metadata/name");
    let seconds = |pointer| slicebook_model::time::Zone::UTC.parse(text(pointer)).unwrap() as f64;
    let amount = |text: &str| {
        text.strip_suffix("Gi").map_or_else(
            || text.parse().unwrap(),
            |gib| gib.parse::<f64>().unwrap() * f64::from(1 << 30),
        )
    };
    let own = if kind == "pod" {
        format!(
            r#"namespace="{}",pod="{name}",uid="{}""#,
            text("/metadata/namespace"),
            text("/metadata/uid")
        )
    } else {
        format!(r#"{kind}="{name}""#)
    };
    let mut all = Vec::new();
    let mut add = |metric: &str, labels: String, value| {
        all.push((format!("kube_{kind}_{metric}"), format!("{own}{labels}"), value))
    };
    add("created", String::new(), seconds("/metadata/creationTimestamp"));
    if has_labels {
        add(
            "labels",
            entries(&object["metadata"]["labels"])
                .map(|(key, value)| format!(r#",label_{key}="{value}""#))
                .collect(),
            1.0,
        );
    }
    if kind == "node" {
        add("info", format!(r#",provider_id="{}""#, text("/spec/providerID")), 1.0);
        for (resource, quantity) in entries(&object["status"]["capacity"]) {
            for metric in ["status_capacity", "status_allocatable"] {
                add(metric, format!(r#",resource="{resource}""#), amount(quantity));
            }
        }
        for taint in object["spec"]["taints"].as_array().into_iter().flatten() {
            add("spec_taint", format!(r#",key={},effect={}"#, taint["key"], taint["effect"]), 1.0);
        }
        let (gpus, instances, profile) = match name {
            "whole" => (4, 0, ""),
            "single" => (2, 2, "3g.40gb"),
            "mixed" => (1, 7, "1g.10gb"),
            "brief" | "partly-exported" => (1, 0, ""),
            _ => (0, 0, ""),
        };
        let host = if name == "single" { "dcgm-exporter-x" } else { name };
        for (gpu, id) in (0..gpus).flat_map(|gpu| (0..instances.max(1)).map(move |id| (gpu, id))) {
            let mig_labels = if instances > 0 {
                format!(r#",GPU_I_ID="{id}",GPU_I_PROFILE="{profile}""#)
            } else {
                String::new()
            };
            let labels = format!(
                r#"UUID="GPU-{name}-{gpu}",device="nvidia{gpu}",modelName="NVIDIA A100-SXM4-80GB",Hostname="{host}"{mig_labels}"#
            );
            all.push(("DCGM_FI_PROF_GR_ENGINE_ACTIVE".into(), labels, 0.25));
        }
    } else if kind == "pod" {
        let owner = text("/metadata/ownerReferences/0/name");
        let has_ended = life.ended.is_some_and(|ended| ended <= time);
        add(
            "info",
            format!(
                r#",node="{}",created_by_kind="{}",created_by_name="{owner}""#,
                text("/spec/nodeName"),
                text("/metadata/ownerReferences/0/kind")
            ),
            1.0,
        );
        add(
            "status_scheduled_time",
            String::new(),
            seconds("/status/conditions/0/lastTransitionTime"),
        );
        for phase in ["Succeeded", "Failed"] {
            add(
                "status_phase",
                format!(r#",phase="{phase}""#),
                f64::from(has_ended && text("/status/phase") == phase),
            );
        }
        if has_ended && text("/status/phase") == "Succeeded" {
            add("completion_time", String::new(), life.ended.unwrap() as f64);
        }
        for (resource, quantity) in
            entries(&object["spec"]["containers"][0]["resources"]["requests"])
        {
            add(
                "container_resource_requests",
                format!(r#",container="main",resource="{resource}""#),
                amount(quantity),
            );
        }
        let deployment = owner.trim_end_matches("-5d9c");
        let labels = format!(
            r#"namespace="lab",replicaset="{owner}",owner_kind="Deployment",owner_name="{deployment}",owner_is_controller="true""#
        );
        all.push(("kube_replicaset_owner".into(), labels, 1.0));
        // Ten tokens a second, scraped by two jobs.
        for job in
            ["pods", "services"].into_iter().filter(|_| name.starts_with("brief") && !has_ended)
        {
            let labels =
                format!(r#"namespace="lab",pod="{name}",job="{job}",model_name="synthetic""#);
            all.push((
                "vllm:generation_tokens_total".into(),
                labels,
                10.0 * (time - life.listed.start) as f64,
            ));
        }
    }
    all
}

/// The cluster `labelled` exports every label. `plain` exports none, and is not scraped during
/// `outage`.
fn prometheus(home: &Home, lives: &[Life], period: Span, outage: Span) -> (Process, String) {
    home.write("prometheus.yml", "");
    home.write("web.yml", format!("basic_auth_users: {{reader: '{PASSWORD_HASH}'}}"));
    let address = format!("127.0.0.1:{}", free_port());
    // So few samples that the first chunk must be halved.
    let options = format!(
        "--web.listen-address={address} --web.config.file=web.yml --web.enable-remote-write-receiver --query.max-samples=3000"
    );
    let process = home.start(home.program(tool("prometheus"), &options));
    sees(|| process.log().into(), &["ready to receive"]);
    let url = format!("http://reader:synthetic-password@{address}");
    for time in (period.start - 587..period.end + 600).step_by(SCRAPE as usize) {
        let mut scrape = BTreeMap::new();
        for cluster in ["labelled", "plain"]
            .into_iter()
            .filter(|&cluster| cluster == "labelled" || !outage.contains(time))
        {
            let listed = lives.iter().filter(|life| life.listed.contains(time));
            let own = listed.flat_map(|life| series(life, time, cluster == "labelled"));
            scrape.extend(own.map(|(name, labels, value)| {
                (format!("__name__={name},cluster={cluster},{labels}"), value)
            }));
        }
        let write: Vec<u8> =
            scrape.iter().flat_map(|(labels, &value)| time_series(labels, time, value)).collect();
        let reply = request(
            &format!("{url}/api/v1/write"),
            &[],
            Some(&snap::raw::Encoder::new().compress_vec(&write).unwrap()),
        );
        assert_eq!(reply.status(), 204, "{}", reply.body());
    }
    (process, url)
}

/// One sample in Prometheus's remote-write protocol.
fn time_series(labels: &str, time: i64, value: f64) -> Vec<u8> {
    let labels: BTreeMap<&str, &str> =
        labels.split(',').filter_map(|pair| pair.split_once('=')).collect();
    let labels = labels.iter().flat_map(|(name, value)| {
        field(1, [field(1, name), field(2, value.trim_matches('"'))].concat())
    });
    let sample =
        [&[1 << 3 | 1][..], &value.to_le_bytes(), &[2 << 3], &varint(time as u64 * 1000)].concat();
    field(1, labels.chain(field(2, sample)).collect::<Vec<u8>>())
}

/// In GPU-seconds.
fn gpu_hours(home: &Home, database: &str, options: &str) -> BTreeMap<String, f64> {
    let report =
        home.report(&format!("--database sqlite://{database} --filter category=gpu {options}"));
    report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row["group"].to_string(), row["gpu_hours"].as_f64().unwrap() * 3600.0))
        .collect()
}

#[track_caller]
fn assert_within_a_scrape(
    found: &BTreeMap<String, f64>,
    expected: &BTreeMap<String, f64>,
    share: impl Fn(&str) -> f64,
) {
    for key in found.keys().chain(expected.keys()) {
        let [found, expected] = [found, expected].map(|all| all.get(key).copied().unwrap_or(0.0));
        assert!(
            (found - expected).abs() <= SCRAPE as f64 * share(key) + 1e-3,
            "{key} has {found} GPU-seconds, not {expected}"
        );
    }
}

#[test]
fn prometheus_gives_the_history_that_files_do() {
    let home = Home::new();
    let end = now() - 2 * HOUR;
    let period = Span::new(end - 8 * HOUR, end);
    let outage = Span::new(end - HOUR + 600, end - HOUR + 2400);
    let lives = history(period);
    home.write(
        "history.json",
        dump(&lives.iter().map(|life| life.object.clone()).collect::<Vec<_>>()),
    );
    let (_prometheus, url) = prometheus(&home, &lives, period, outage);
    let dates = |from, to| format!("--from {} --to {}", rfc3339(from), rfc3339(to));
    let all = dates(period.start, period.end);
    let middle = period.start + 3 * HOUR;
    let import = |database: &str, cluster: &str, options: &str| {
        let output = home.pipe(
            &format!(
                r#"import --database sqlite://{database} --prometheus {url} --selector cluster="{cluster}" {options}"#
            ),
            b"",
        );
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{said}");
        said
    };
    home.run(&format!("import history.json --history {all} --database sqlite://files"));
    let share = |key: &str| {
        [("single", 0.5), ("mixed", 1.0 / 7.0)]
            .into_iter()
            .find(|(node, _)| key.contains(node))
            .map_or(1.0, |(_, share)| share)
    };

    home.refuses(
        &format!("import --prometheus {} {all}", url.replace("synthetic-password", "wrong")),
        &["refuses access"],
    );
    home.refuses(
        &format!("import --prometheus {url} {all}"),
        &["several clusters (labelled, plain)", "--selector"],
    );
    home.refuses(
        &format!("import --prometheus {url} --selector job=\"none\" {all}"),
        &["has no kube_node_info"],
    );

    // In two goes, as after an interruption.
    let keys = "--label example.com/team,costCentre";
    assert_mentions(
        &import("labelled", "labelled", &format!("{} {keys}", dates(period.start, middle))),
        &["Stored 3.0 hours"],
    );
    let second = import("labelled", "labelled", &all);
    assert!(second.contains("Stored 5.0 hours") && !second.contains("note:"), "{second}");
    assert_mentions(&import("labelled", "labelled", &all), &["Already stored"]);
    let by_pod = "--filter namespace=lab --group-by pod,workload,label:example.com/team,label:costCentre,mig_profile,gpu_model,instance_type";
    let expected = gpu_hours(&home, "files", by_pod);
    assert!(expected.len() > 40);
    assert_within_a_scrape(&gpu_hours(&home, "labelled", by_pod), &expected, share);
    assert_within_a_scrape(
        &gpu_hours(&home, "labelled", "--group-by node"),
        &gpu_hours(&home, "files", "--group-by node"),
        |_| 1.0,
    );
    assert_eq!(
        home.report("--database sqlite://labelled --prices prices.csv")["notes"],
        serde_json::json!([])
    );

    let efficiency =
        home.run("efficiency --database sqlite://labelled --prices prices.csv --format json");
    let efficiency: Value = serde_json::from_str(&efficiency).unwrap();
    let tokens = &efficiency["inference"]["models"][0];
    assert!(
        (tokens["cost_per_million_tokens"].as_f64().unwrap() - 2.5 / 0.036).abs() < 1e-4,
        "{tokens}"
    );
    assert!(
        tokens["coverage"].as_f64() > Some(0.9) && efficiency["heatmap"]["mean"] == 0.25,
        "{efficiency}"
    );

    // Without labels a slice is still no GPU, and what was not scraped is not free.
    assert_mentions(
        &import("plain", "plain", &all),
        &[
            "lacks pod labels",
            "come from dcgm-exporter",
            "--metric-labels-allowlist",
            "has no data from",
        ],
    );
    let before_outage = format!(
        "{} --filter namespace=lab --group-by pod,workload,mig_profile,gpu_model",
        dates(period.start, outage.start - 2 * SCRAPE)
    );
    assert_within_a_scrape(
        &gpu_hours(&home, "plain", &before_outage),
        &gpu_hours(&home, "files", &before_outage),
        share,
    );
    assert_eq!(
        gpu_hours(
            &home,
            "plain",
            &format!("{} --group-by idle_reason", dates(outage.start, outage.end))
        )
        .into_keys()
        .collect::<Vec<_>>(),
        [r#"["unobserved"]"#]
    );
    let usage = home.serve("--database sqlite://plain").ask(&format!(
        "usage?cluster=default&node=single&from={}&to={}",
        rfc3339(period.start),
        rfc3339(period.start + 5 * HOUR)
    ));
    assert_eq!(
        (
            usage["series"].as_array().unwrap().len(),
            usage["series"][0]["samples"].as_array().unwrap().len()
        ),
        (4, 300)
    );

    // Over files it adds nothing, and under another name it is refused.
    let of_files = gpu_hours(&home, "files", "--group-by pod,node");
    import("files", "plain", &all);
    assert_eq!(gpu_hours(&home, "files", "--group-by pod,node"), of_files);
    home.refuses(
        &format!(
            r#"import --database sqlite://files --prometheus {url} --selector cluster="plain" --cluster other {all}"#
        ),
        &["billed twice"],
    );
    home.run(&format!("imports --database sqlite://labelled --remove --cluster default {all}"));
    assert_eq!(home.run("imports --database sqlite://labelled"), "");
}

#[test]
fn prometheus_counts_every_accelerator_and_the_gpus_that_an_exporter_omits() {
    let home = Home::new();
    let end = now() - 2 * HOUR;
    let period = Span::new(end - HOUR, end);
    let always = Span::new(period.start - HOUR, period.end + HOUR);
    let since = rfc3339(always.start);
    let nodes = [
        (a100_node("partly-exported", 8), "gpu=2"),
        (node("amd").offers("amd.com/cpx_nps4=16"), "amd.com/cpx_nps4=4"),
        (
            node("neuron").offers("aws.amazon.com/neuron=2 aws.amazon.com/neuroncore=4"),
            "aws.amazon.com/neuroncore=1",
        ),
        (
            node("other").offers("example.com/big-npu=4 vpc.amazonaws.com/efa=1"),
            "example.com/big-npu=3",
        ),
        (node("virtual").offers("gpu=100").tainted("virtual-kubelet.io/provider"), "cpu=1"),
    ];
    let with_pod = |(node, requests): (Object, &str)| {
        let name = node.0["metadata"]["name"].as_str().unwrap().to_owned();
        [node, pod(&format!("lab/{name}"), requests).uid(&name).on(&name).bound(&since)]
    };
    let life =
        |object: Object| Life { object: object.created(&since), listed: always, ended: None };
    let lives: Vec<Life> = nodes.into_iter().flat_map(with_pod).map(life).collect();
    let (_prometheus, url) = prometheus(&home, &lives, period, Span::new(0, 0));
    home.write("npu.csv", "resource,gpu_hourly\nexample.com/big_npu,1");

    let dates = format!("--from {} --to {}", rfc3339(period.start), rfc3339(period.end));
    for cluster in ["labelled", "plain"] {
        let database = format!("--database sqlite://{cluster}");
        home.run(&format!(
            r#"import {database} --prometheus {url} --selector cluster="{cluster}" {dates}"#
        ));
        let notes = home.report(&database)["notes"].to_string();
        assert_mentions(&notes, &["example.com/big-npu on 1 node (other)", "1 by dcgm-exporter"]);
        assert!(!notes.contains("efa"), "{notes}");

        let hours =
            [("nvidia", 2.0, 6.0), ("amd", 0.5, 1.5), ("aws", 0.5, 1.5), ("example", 3.0, 1.0)];
        let rows = |(vendor, gpu_hours, idle): (&str, f64, f64)| {
            [("lab", gpu_hours), ("__idle__", idle)]
                .map(|(name, hours)| (format!(r#"["{vendor}","{name}"]"#), hours * 3600.0))
        };
        let expected: BTreeMap<String, f64> = hours.into_iter().flat_map(rows).collect();
        assert_eq!(
            gpu_hours(&home, cluster, "--prices npu.csv --group-by vendor,namespace"),
            expected,
            "{cluster}"
        );

        let audit = home.run(&format!("audit {database} --device GPU-partly-exported-0 {dates}"));
        assert_mentions(
            &audit,
            &["Advertised 8 × gpu", "Placed lab/partly-exported", "Showed 1 GPU"],
        );
    }
}

#[test]
fn prometheus_gives_nodes_without_gpus_and_the_label_that_prices_them() {
    let home = Home::new();
    let end = now() - 2 * HOUR;
    let period = Span::new(end - HOUR, end);
    let always = Span::new(period.start - HOUR, period.end + HOUR);
    let since = rfc3339(always.start);
    let objects = [
        node("n1").labels("example.com/rack=a1"),
        pod("ray/head", "cpu=16 memory=64Gi").uid("head").bound(&since),
    ];
    let lives =
        objects.map(|object| Life { object: object.created(&since), listed: always, ended: None });
    let (_prometheus, url) = prometheus(&home, &lives, period, Span::new(0, 0));
    home.write("racks.csv", "node_label,node_hourly\nexample.com/rack=a1,10");

    let dates = format!("--from {} --to {}", rfc3339(period.start), rfc3339(period.end));
    home.run(&format!(
        r#"import --prometheus {url} --selector cluster="labelled" {dates} --prices racks.csv"#
    ));
    assert_eq!(home.report("")["total"]["cost"], 10.0);
    assert_eq!(home.report("--filter namespace=ray")["total"]["cost"], 2.5);
}
