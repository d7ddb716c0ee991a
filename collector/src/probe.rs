//! `slicebook-collector probe`: prints what this host can see, and what it lacks.

use std::fmt::{self, Write};

use anyhow::{Result, ensure};
use slicebook_collector::clock::SyncedClock;
use slicebook_collector::cluster::KubernetesApi;
use slicebook_collector::node::{NodeReader, NodeReading, NodeSourceOptions};
use slicebook_collector::outbox::{IngestResponse, ServerOptions};
use slicebook_model::text::{Text, counted, printable};
use slicebook_model::usage::{CollectorError, DeviceId, GpuMetric, NodeSnapshot, ProcessOwner};

const ACTIVITY_METRICS: [(GpuMetric, &str); 4] = [
    (GpuMetric::Utilization, "utilization"),
    (GpuMetric::Sm, "SM"),
    (GpuMetric::Tensor, "tensor"),
    (GpuMetric::Bandwidth, "bandwidth"),
];

/// The sources that work, and those that do not.
#[derive(Default)]
struct Checks {
    passed: Vec<String>,
    failed: Vec<CollectorError>,
}

pub async fn run(
    sources: &NodeSourceOptions,
    server: &ServerOptions,
    context: Option<String>,
) -> Result<()> {
    let reading = NodeReader::new(sources).read().await;
    let mut checks = Checks::default();
    checks.check_node(&reading, sources);
    let has_cluster = checks.check_cluster(context).await;
    checks.check_server(server);

    let mut text = String::new();
    write_gpus(&mut text, &reading.snapshot)?;
    checks.write(&mut text)?;
    // A process chooses its own name, which must not be able to control the terminal.
    print!("{}", printable(&text));
    ensure!(
        has_cluster || !reading.snapshot.gpus.is_empty(),
        "there is neither a GPU nor a cluster to collect from"
    );
    Ok(())
}

impl Checks {
    fn fail(&mut self, part: &str, cause: String, remedy: &str) {
        self.failed.push(CollectorError { part: part.into(), cause, remedy: remedy.into() });
    }

    fn check_node(&mut self, reading: &NodeReading, sources: &NodeSourceOptions) {
        let snapshot = &reading.snapshot;
        self.failed.extend(snapshot.errors.iter().cloned());
        if reading.has_nvml {
            self.passed.push(format!("NVML: {}", counted(snapshot.gpus.len(), "GPU")));
        }
        if reading.has_kubelet {
            let devices = counted(snapshot.allocations.len(), "allocated device");
            self.passed.push(format!("The kubelet: {devices}"));
        } else if !sources.kubelet_socket.parent().is_some_and(|folder| folder.exists()) {
            self.fail(
                "The kubelet",
                format!("there is no {}.", sources.kubelet_socket.display()),
                "On a Kubernetes node, mount that folder. \
                 Elsewhere GPUs are reported without pods.",
            );
        }
        if reading.has_exporter {
            self.passed.push("dcgm-exporter".into());
        }
    }

    /// Returns whether there is a cluster that can be watched.
    async fn check_cluster(&mut self, context: Option<String>) -> bool {
        let api = match KubernetesApi::connect(context).await {
            Ok(api) => api,
            Err(error) => {
                let remedy = "Only `slicebook-collector cluster` needs it.";
                self.fail("The Kubernetes API", format!("{error:#}."), remedy);
                return false;
            }
        };
        match api.check_permissions().await {
            Ok(optional_kinds_denied) => self.failed.extend(optional_kinds_denied),
            Err(error) => {
                self.failed.push(error);
                return false;
            }
        }
        let clock = SyncedClock::default();
        _ = api.sync_clock(&clock).await;
        self.passed.push(format!("The Kubernetes API at {}", api.url));
        self.failed.extend(clock.skew_error("the API server's"));
        true
    }

    fn check_server(&mut self, server: &ServerOptions) {
        const PART: &str = "The Slicebook server";
        let reply = match server.client() {
            Ok(client) => client.check_token(),
            Err(error) => return self.fail(PART, format!("{error:#}."), ""),
        };
        match reply.response {
            IngestResponse::Accepted(receipt) => {
                let clock = SyncedClock::default();
                clock.sync_from_headers(&reply.headers);
                let cluster = receipt.cluster;
                self.passed.push(format!("{PART} takes this token for the cluster {cluster}"));
                self.failed.extend(clock.skew_error("the Slicebook server's"));
            }
            IngestResponse::Failed(cause) | IngestResponse::Refused(cause) => {
                self.fail(PART, cause, "")
            }
        }
    }

    fn write(&self, out: &mut String) -> fmt::Result {
        for line in &self.passed {
            writeln!(out, "ok       {line}")?;
        }
        for CollectorError { part, cause, remedy } in &self.failed {
            writeln!(out, "lacking  {part}: {cause}")?;
            if !remedy.is_empty() {
                writeln!(out, "         {remedy}")?;
            }
        }
        Ok(())
    }
}

fn write_gpus(out: &mut String, snapshot: &NodeSnapshot) -> fmt::Result {
    for (index, gpu) in snapshot.gpus.iter().enumerate() {
        let product = gpu.product.as_deref().unwrap_or("unknown model");
        writeln!(out, "GPU {index}: {product} ({})", gpu.uuid)?;
        let device = DeviceId { card: gpu.uuid.clone(), instance: None };
        for line in device_lines(snapshot, &device, gpu.memory_mib, gpu.has_mig_on) {
            writeln!(out, "  {line}")?;
        }
        for instance in &gpu.instances {
            let profile = instance.profile.as_deref().unwrap_or("no compute instance");
            write!(out, "  Instance {}: {profile}", instance.id)?;
            if let Some(placement) = instance.placement {
                write!(out, ", from memory slice {}", placement.start)?;
            }
            writeln!(out)?;
            let device = DeviceId { card: gpu.uuid.clone(), instance: Some(instance.id) };
            for line in device_lines(snapshot, &device, instance.memory_mib, false) {
                writeln!(out, "    {line}")?;
            }
        }
    }
    if !snapshot.gpus.is_empty() {
        writeln!(out)?;
    }
    Ok(())
}

/// A device's readings, pods and processes. A GPU that is partitioned has only its power to show.
fn device_lines(
    snapshot: &NodeSnapshot,
    device: &DeviceId,
    memory_mib: Option<u32>,
    is_partitioned: bool,
) -> Vec<String> {
    let reading = snapshot.readings.get(device).copied().unwrap_or_default();
    let mut figures = Vec::new();
    if !is_partitioned {
        let used = or_unknown(reading[GpuMetric::MemoryUsed]);
        figures.push(format!("memory {used} of {} MiB", or_unknown(memory_mib)));
        for (metric, name) in ACTIVITY_METRICS {
            figures.push(match reading[metric] {
                Some(permille) => format!("{name} {}%", f64::from(permille) / 10.0),
                None => format!("{name} unknown"),
            });
        }
    }
    if let Some(watts) = reading[GpuMetric::Power] {
        figures.push(format!("{watts} W"));
    }

    let mut lines = Vec::new();
    if !figures.is_empty() {
        lines.push(figures.join(", "));
    }
    for allocation in &snapshot.allocations {
        if allocation.device.as_ref() == Some(device) {
            lines.push(format!("allocated to {}/{}", allocation.namespace, allocation.pod));
        }
    }
    for (process, reading) in &snapshot.processes {
        if process.device != *device {
            continue;
        }
        let name = process.name.as_ref().map_or("no name", Text::as_str);
        let owner = match &process.owner {
            ProcessOwner::Pod { uid, .. } => format!("in pod {uid}"),
            ProcessOwner::Host => "on the host".into(),
            ProcessOwner::Unknown => "of unknown owner".into(),
        };
        let used = or_unknown(reading[GpuMetric::MemoryUsed]);
        lines.push(format!("process {} ({name}) {owner}, {used} MiB", process.pid));
    }
    lines
}

fn or_unknown(value: Option<u32>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}
