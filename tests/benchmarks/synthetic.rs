//! Generates seeded synthetic dumps of any size.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use slicebook_model::time::{DAY, Span, Timestamp, rfc3339};
use slicebook_test_kit::*;

/// 1 September 2026.
pub const START: Timestamp = 1_788_220_800;
pub const DAYS: i64 = 90;
pub const TEAMS: u32 = 40;

/// What a pod asks for on a node, and how many such pods fit.
fn lanes(node: usize) -> (&'static str, i64) {
    if node.is_multiple_of(5) {
        ("mig-2g.10gb=1 cpu=2 memory=8Gi", 24)
    } else {
        ("gpu=1 cpu=6 memory=24Gi", 8)
    }
}

pub fn gpu_node(index: usize) -> Object {
    let node = node(&format!("node-{index}")).instance_type("p4d.24xlarge").region("us-east-1");
    let node = node.nvidia(&format!("gpu.product={A100_40} gpu.count=8 gpu.memory=40960"));
    let node = node.set("spec providerID", format!("aws:///us-east-1a/i-{index:017x}"));
    match lanes(index).1 {
        8 => node.offers("gpu=8"),
        _ => node.nvidia("mig.strategy=mixed mig-2g.10gb.count=24").offers("mig-2g.10gb=24"),
    }
}

pub struct Job {
    pub team: u32,
    pub app: u32,
    id: u64,
}

impl Job {
    fn new(random: &mut Rng) -> Job {
        Job { team: random.u32(..TEAMS), app: random.u32(..50), id: random.u64(..) }
    }

    pub fn namespace(&self) -> String {
        format!("ns-{}-{}", self.team, self.app % 3)
    }

    pub fn pod_name(&self) -> String {
        format!("job-{}-{:x}", self.app, self.id)
    }

    /// Like most real pods, it has a label of its own.
    fn pod(&self, node: usize, requests: &str) -> Object {
        let Job { team, app, id } = self;
        pod(&format!("{}/{}", self.namespace(), self.pod_name()), requests)
            .on(&format!("node-{node}"))
            .labels(&format!("team=team-{team} app=job-{app} controller-uid={id:x}"))
            .owner("Job", &format!("job-{app}"))
    }
}

/// A pod of a history.
pub struct Run {
    pub node: usize,
    pub span: Span,
    pub job: Job,
}

impl Run {
    pub fn is_on_a_slice(&self) -> bool {
        lanes(self.node).1 > 8
    }
}

/// About `pods` pods that ran one after another on `gpus` GPUs, in order of node.
pub fn runs(gpus: usize, pods: usize, seed: u64) -> Vec<Run> {
    let mut runs = Vec::new();
    let mut random = Rng::with_seed(seed);
    let all_lanes: i64 = (0..gpus / 8).map(|node| lanes(node).1).sum();
    let usual_turn = DAYS * DAY * all_lanes / pods as i64;
    for node in 0..gpus / 8 {
        for _ in 0..lanes(node).1 {
            let mut time = START;
            while time < START + DAYS * DAY {
                // Most runs are short, and a few are very long.
                let turn = 60 + (random.f64().powi(3) * 4.0 * usual_turn as f64) as i64;
                runs.push(Run {
                    node,
                    span: Span::new(time, time + turn * 4 / 5),
                    job: Job::new(&mut random),
                });
                time += turn;
            }
        }
    }
    runs
}

/// An object a line.
pub fn write_history(path: &Path, runs: &[Run]) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for own in runs.chunk_by(|a, b| a.node == b.node) {
        writeln!(file, "{}", gpu_node(own[0].node).0)?;
        for Run { node, span, job } in own {
            writeln!(
                file,
                "{}",
                job.pod(*node, lanes(*node).0).ran(&rfc3339(span.start), &rfc3339(span.end)).0
            )?;
        }
    }
    Ok(file.flush()?)
}

/// A pod with the bulk that real ones have, and that Slicebook passes over.
fn full_pod(random: &mut Rng, node: usize, requests: &str) -> Object {
    let image = format!("registry.example/models/server@sha256:{:064x}", random.u128(..));
    let variables: Vec<_> =
        (0..8).map(|index| json!({"name": format!("SETTING_{index}"), "value": random.u64(..).to_string()})).collect();
    let mount = json!({"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": "kube-api-access", "readOnly": true});
    let toleration = |key| json!({"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300});
    let status = json!({"name": "main", "image": image, "imageID": image, "ready": true, "restartCount": 0, "state": {"running": {"startedAt": at("01:00")}}});
    let mut pod = Job::new(random).pod(node, requests)
        .annotation("checksum/config", &format!("{:064x}", random.u128(..)))
        .set("spec tolerations", json!(["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration)))
        .set("spec volumes", json!([{"name": "kube-api-access", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]))
        .set("status containerStatuses", json!([status]));
    pod.0["spec"]["containers"][0] = Object(pod.0["spec"]["containers"][0].take())
        .set("image", image)
        .set("env", variables)
        .set("volumeMounts", json!([mount]))
        .0;
    ["Initialized", "ContainersReady", "Ready"]
        .iter()
        .fold(pod, |pod, condition| pod.condition(condition, "01:00"))
}

/// A cluster as it stands, indented as kubectl does, of at least `bytes`.
pub fn write_snapshot(path: &Path, bytes: usize) -> Result<()> {
    let mut random = Rng::with_seed(2);
    let mut items = Vec::new();
    let mut length = 0;
    for node in 0.. {
        let (requests, count) = lanes(node);
        let pods = (0..count + 12).map(|index| {
            full_pod(&mut random, node, if index < count - 1 { requests } else { "cpu=100m" })
        });
        for object in [gpu_node(node)].into_iter().chain(pods) {
            let lines = serde_json::to_string_pretty(&object.0)?;
            let indent = |line: &str| {
                format!("        {}{line}", " ".repeat(line.len() - line.trim_start().len()))
            };
            items.push(lines.lines().map(indent).collect::<Vec<_>>().join("\n"));
            length += items[items.len() - 1].len();
        }
        if length >= bytes {
            break;
        }
    }
    let list = format!(
        "{{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n{}\n    ],\n    \"kind\": \"List\"\n}}\n",
        items.join(",\n")
    );
    Ok(std::fs::write(path, list)?)
}
