//! Takes one snapshot of a node from all of its sources. One that fails does not affect the others.

use std::path::PathBuf;

use clap::Args;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::usage::{CollectorError, DeviceId, GpuMetric, NodeSnapshot, SourceCoverage};

use super::driver::NvmlDriver;
use super::exporter::DcgmExporter;
use super::kubelet;
use super::processes::ProcessTable;

/// The options that say where a node's sources are.
#[derive(Args)]
pub struct NodeSourceOptions {
    /// NVML's library [default: libnvidia-ml.so.1, wherever the system keeps it]
    #[arg(long, env = "SLICEBOOK_NVML", value_name = "FILE")]
    nvml: Option<PathBuf>,
    /// The kubelet's pod-resources socket
    #[arg(long, env = "SLICEBOOK_KUBELET_SOCKET", value_name = "FILE")]
    #[arg(default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub kubelet_socket: PathBuf,
    /// This node's dcgm-exporter [default: http://127.0.0.1:9400/metrics, if it is there]
    #[arg(long, env = "SLICEBOOK_DCGM", value_name = "URL")]
    dcgm: Option<String>,
    /// Where the host's /proc is mounted, in a container without hostPID
    #[arg(long, env = "SLICEBOOK_PROC", value_name = "FOLDER")]
    proc: Option<PathBuf>,
}

/// Reads NVML, the kubelet and dcgm-exporter.
pub struct NodeReader {
    driver: NvmlDriver,
    exporter: DcgmExporter,
    kubelet_socket: PathBuf,
}

/// A snapshot, and which sources answered.
pub struct NodeReading {
    pub snapshot: NodeSnapshot,
    pub has_nvml: bool,
    pub has_kubelet: bool,
    pub has_exporter: bool,
}

impl NodeReader {
    pub fn new(sources: &NodeSourceOptions) -> NodeReader {
        NodeReader {
            driver: NvmlDriver::new(sources.nvml.clone(), ProcessTable::new(sources.proc.clone())),
            exporter: DcgmExporter::new(sources.dcgm.clone()),
            kubelet_socket: sources.kubelet_socket.clone(),
        }
    }

    /// Whether NVML fails in a way that restarting the collector's container could cure.
    pub(super) fn wants_restart(&self) -> bool {
        self.driver.wants_restart
    }

    pub async fn read(&mut self) -> NodeReading {
        let (from_nvml, pod_resources, from_exporter) = tokio::join!(
            self.driver.read(),
            kubelet::list(&self.kubelet_socket),
            self.exporter.read()
        );
        let mut errors = Vec::new();
        let from_nvml = ok_or_record(from_nvml, &mut errors);
        let pod_resources = ok_or_record(pod_resources, &mut errors).flatten();
        let from_exporter = ok_or_record(from_exporter, &mut errors).flatten();
        let has_nvml = from_nvml.is_some();
        let has_kubelet = pod_resources.is_some();
        let has_exporter = from_exporter.is_some();

        let mut snapshot = match (from_nvml, from_exporter) {
            (Some(mut snapshot), Some(scraped)) => {
                self.exporter.fill_in(&mut snapshot, scraped, has_kubelet);
                snapshot
            }
            (Some(snapshot), None) | (None, Some(snapshot)) => snapshot,
            (None, None) => NodeSnapshot::default(),
        };
        if let Some(pod_resources) = pod_resources {
            snapshot.allocations = pod_resources.allocations(&snapshot.gpus);
            snapshot.coverage.push(SourceCoverage::Allocations);
        }
        if snapshot.gpus.iter().any(|gpu| has_unmeasured_instance(gpu, &snapshot)) {
            errors.push(CollectorError {
                part: "Activity of MIG instances".into(),
                cause: "nothing here measures it. On GPUs before Hopper only DCGM can.".into(),
                remedy: "Run dcgm-exporter on this node with its profiling fields, \
                         and name it with --dcgm."
                    .into(),
            });
        }
        // The failure of a whole source comes first.
        errors.append(&mut snapshot.errors);
        snapshot.errors = errors;
        NodeReading { snapshot, has_nvml, has_kubelet, has_exporter }
    }
}

fn ok_or_record<T>(
    result: Result<T, CollectorError>,
    errors: &mut Vec<CollectorError>,
) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            errors.push(error);
            None
        }
    }
}

fn has_unmeasured_instance(gpu: &PhysicalGpu, snapshot: &NodeSnapshot) -> bool {
    gpu.instances.iter().filter(|instance| instance.profile.is_some()).any(|instance| {
        let device = DeviceId { card: gpu.uuid.clone(), instance: Some(instance.id) };
        let reading = snapshot.readings.get(&device);
        reading.is_none_or(|reading| reading[GpuMetric::Utilization].is_none())
    })
}
