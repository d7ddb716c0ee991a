//! Measures the node collector's CPU and memory, and the server's ingest rate.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use fastrand::Rng;
use serde_json::{Value, json};
use slicebook_collector::wire;
use slicebook_model::cluster::{MigInstance, Observation, PhysicalGpu, WatchPosition, read_item};
use slicebook_model::delivery::{Delivery, DeliveryContent};
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, NodeSnapshot, NodeUsage, Reading,
};

use crate::collector::*;
use crate::program::{Home, Server};
use crate::synthetic;

const GPUS: u32 = 8;
const INSTANCES: u32 = 7;
const MEASURED_FOR: Duration = Duration::from_secs(180);
const CONNECTIONS: usize = 32;

fn devices() -> impl Iterator<Item = (u32, u32)> {
    (0..GPUS).flat_map(|gpu| (0..INSTANCES).map(move |id| (gpu, id)))
}

/// Every source at once, with a pod and a process on each of 56 instances.
pub fn node_collector() -> Result<()> {
    let build = [
        "build",
        "--release",
        "--locked",
        "--quiet",
        "--package",
        "slicebook-collector",
        "--package",
        "slicebook-test-nvml",
    ];
    ensure!(
        Command::new(env!("CARGO")).args(build).status()?.success(),
        "the collector did not build"
    );
    let home = Home::new();
    let gpm = json!([90.0, 50.0, 20.0, 30.0]);
    let mut instances_by_gpu = vec![Vec::new(); GPUS as usize];
    let mut pods = Vec::new();
    let mut page = String::new();
    for ((gpu, id), pid) in devices().zip(100..) {
        let uuid = format!("MIG-{gpu}-{id}");
        instances_by_gpu[gpu as usize].push(with(
            instance(id, id, "1g.10gb", id),
            json!({"uuid": uuid, "gpm": gpm, "processes": [[pid, 900]]}),
        ));
        pods.extend(pod_resources(
            "lab",
            &format!("server-{pid}"),
            &[granted("nvidia.com/mig-1g.10gb", &uuid)],
        ));
        std::fs::create_dir_all(home.path(&format!("proc/{pid}")))?;
        home.write(&format!("proc/{pid}/cgroup"), format!("0::/kubepods/pod{pid:036}/{pid:064}"));
        for field in slicebook_model::usage::dcgm::field_names() {
            page += &format!(
                r#"DCGM_FI_{field}{{gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA H100 80GB HBM3",GPU_I_PROFILE="1g.10gb",GPU_I_ID="{id}",Hostname="n1",namespace="lab",pod="server-{pid}"}} 0.5"#
            );
            page.push('\n');
        }
    }
    let gpus = (0..).zip(instances_by_gpu).map(|(minor, own)| {
        with(nvml_gpu("NVIDIA H100 80GB HBM3", minor), json!({"gpm": gpm, "instances": own}))
    });
    home.set_machine(&json!({"gpus": gpus.collect::<Value>()}));
    home.kubelet(pods);
    let exporter = listen(Router::new().fallback(async move || page));
    let server = home.serve(KNOWS_TOKEN);
    let collector = home.start(
        home.node_collector(&format!("node --dcgm {exporter} --listen 127.0.0.1:0"), &server.url),
    );
    std::thread::sleep(MEASURED_FOR);

    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", collector.child.id()));
    let ticks: f64 =
        read("stat")?.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    let node = server.ask("sources")["clusters"][0]["nodes"][0].clone();
    ensure!(node["presence"]["health"] == "Live", "{node}");
    // A tick is a hundredth of a second, so ticks a second are percent.
    println!(
        "The node collector, on {}: {:.1} MB at its peak, {:.2}% of a core",
        node["hardware"],
        crate::peak_megabytes(&collector)?,
        ticks / MEASURED_FOR.as_secs_f64()
    );
    Ok(())
}

pub fn pack(node: &str, sequence: u32, content: DeliveryContent) -> Vec<u8> {
    wire::pack(&Delivery {
        format: Delivery::FORMAT,
        node: node.into(),
        epoch: 1,
        sequence,
        version: "0".into(),
        gaps: Vec::new(),
        content,
    })
}

pub fn deliver(agent: &ureq::Agent, server: &Server, packed: &[u8]) -> Result<()> {
    let request = agent
        .post(format!("{}api/v1/ingest", server.url))
        .header("authorization", format!("Bearer {TOKEN}"));
    ensure!(
        request
            .header(wire::CLOCK_HEADER, now())
            .send(packed)?
            .body_mut()
            .read_to_string()?
            .contains("true")
    );
    Ok(())
}

/// A minute of one node. Every gauge is noise over its whole range, which is the hardest to
/// compress.
pub fn minute(node: usize, start: i64, random: &mut Rng) -> DeliveryContent {
    let uuid = |gpu| format!("GPU-{node:08}-0000-0000-0000-{gpu:012}");
    let device = |(gpu, id)| DeviceId { card: uuid(gpu).into(), instance: Some(id) };
    let instance = |id| MigInstance {
        id,
        profile: Some("1g.10gb".into()),
        uuids: vec![format!("MIG-{id:036}").into()],
        ..MigInstance::default()
    };
    let allocation = |(gpu, id)| ContainerAllocation {
        namespace: "lab".into(),
        pod: format!("server-{node}-{gpu}-{id}-{}", start / HOUR).into(),
        container: "main".into(),
        device: Some(device((gpu, id))),
        granted: Some(format!("MIG-{id:036}").into()),
    };
    let sample = |time| {
        let mut reading = || {
            Reading(GpuMetric::ALL.map(|gauge| {
                Some(random.u32(..=if gauge == GpuMetric::MemoryUsed { 9984 } else { 1000 }))
            }))
        };
        let moment = NodeSnapshot {
            gpus: (0..GPUS)
                .map(|gpu| PhysicalGpu {
                    uuid: uuid(gpu).into(),
                    instances: (0..INSTANCES).map(instance).collect(),
                    ..PhysicalGpu::default()
                })
                .collect(),
            readings: devices().map(|each| (device(each), reading())).collect(),
            allocations: devices().map(allocation).collect(),
            ..NodeSnapshot::default()
        };
        NodeUsage::from_snapshot(Span::new(time, time + 15), moment)
    };
    DeliveryContent {
        usage: Some(NodeUsage::merged((start..start + 60).step_by(15).map(sample))),
        ..DeliveryContent::empty(Span::new(start, start + 60))
    }
}

/// Gives the time until all is compacted, and the server's peak memory in MB.
pub fn ingest(nodes: usize, hours: i64) -> Result<(Duration, u64)> {
    let home = Home::new();
    let mut random = Rng::with_seed(3);
    let start = now() - hours * HOUR;
    let turns = (0..hours * 60).flat_map(|number| (0..nodes).map(move |node| (number, node)));
    let all: Vec<_> = turns
        .map(|(number, node)| {
            pack(
                &format!("node-{node}"),
                number as u32,
                minute(node, start + number * 60, &mut random),
            )
        })
        .collect();
    let samples = (all.len() * 4 * devices().count()) as f64;
    let mut server = home.serve(&format!("{KNOWS_TOKEN} --database sqlite://costs.db"));
    let next = AtomicUsize::new(0);
    let began = Instant::now();
    std::thread::scope(|scope| {
        let work = || {
            let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
            std::iter::from_fn(|| all.get(next.fetch_add(1, Ordering::Relaxed)))
                .try_for_each(|packed| deliver(&agent, &server, packed))
        };
        let senders: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(work)).collect();
        senders.into_iter().try_for_each(|sender| sender.join().expect("no sender panics"))
    })?;
    let committed = began.elapsed();
    while count(&home.path("costs.db"), "SELECT COUNT(*) FROM inbox") > 0 {
        std::thread::sleep(Duration::from_millis(100));
    }
    let compacted = began.elapsed();
    let megabytes = crate::peak_megabytes(&server.process)?;
    server.process.terminate();
    let [wire, stored] = [
        all.iter().map(|packed| packed.len() as i64).sum(),
        count(&home.path("costs.db"), "SELECT SUM(LENGTH(body)) FROM usage"),
    ];
    println!(
        "Ingest of {samples} samples: {:.0} a second committed, {:.0} with their compaction. Bytes a sample: {:.1} sent, {:.1} in blocks, {:.1} in the whole file",
        samples / committed.as_secs_f64(),
        samples / compacted.as_secs_f64(),
        wire as f64 / samples,
        stored as f64 / samples,
        home.path("costs.db").metadata()?.len() as f64 / samples
    );
    Ok((compacted, megabytes as u64))
}

/// Five seconds of a watch, in which a pod starts in the namespace `new-PART`.
pub fn watch_part(start: i64, part: u32) -> Result<Vec<u8>> {
    let covered = Span::new(start + 5 * i64::from(part), start + 5 * i64::from(part + 1));
    let pod = slicebook_test_kit::pod(&format!("new-{part}/pod"), "gpu=1")
        .on("node-1000001")
        .bound(&rfc3339(covered.start));
    let observations = [synthetic::gpu_node(1_000_001), pod].map(|object| {
        Ok(Observation::since(covered.start, read_item(&object.0, "List")?.context("kept")?))
    });
    let link = Some(WatchPosition { run: 1, first: part, last: part, lists_everything: part == 0 });
    let observations = observations.into_iter().collect::<Result<_>>()?;
    Ok(pack(
        "",
        part,
        DeliveryContent { watch_position: link, observations, ..DeliveryContent::empty(covered) },
    ))
}

/// From a watch's delivery to the first report with its new pod, on a server that already holds
/// some history.
pub fn freshness(server: &Server) -> Result<Duration> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let start = now() - 60;
    crate::median(5, |part| {
        let packed = watch_part(start, part as u32)?;
        let began = Instant::now();
        deliver(&agent, server, &packed)?;
        while !server
            .ask("report?range=now&group_by=namespace")
            .to_string()
            .contains(&format!("new-{part}"))
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(began.elapsed())
    })
}
