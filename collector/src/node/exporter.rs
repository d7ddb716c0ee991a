//! Scrapes the node's dcgm-exporter, and fills in what NVML does not give.

use std::time::Duration;

use anyhow::Result;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::usage::{CollectorError, DeviceId, GpuMetric, NodeSnapshot, dcgm};
use ureq::Agent;

const TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_BYTES_MAX: u64 = 8 << 20;
/// Where it listens on a host outside Kubernetes.
const DEFAULT_URL: &str = "http://127.0.0.1:9400/metrics";

/// dcgm-exporter, as a source of snapshots.
#[derive(Clone)]
pub struct DcgmExporter {
    agent: Agent,
    /// Without it the exporter is optional, and its absence is no error.
    configured_url: Option<String>,
}

impl DcgmExporter {
    pub fn new(configured_url: Option<String>) -> DcgmExporter {
        let config =
            Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
        DcgmExporter { agent: config.build().new_agent(), configured_url }
    }

    fn url(&self) -> &str {
        self.configured_url.as_deref().unwrap_or(DEFAULT_URL)
    }

    /// `None` if there is no exporter, and none was configured.
    pub async fn read(&self) -> Result<Option<NodeSnapshot>, CollectorError> {
        let exporter = self.clone();
        let scraped = tokio::task::spawn_blocking(move || exporter.scrape()).await;
        match scraped.unwrap_or_else(|error| Err(error.into())) {
            Ok(snapshot) if !snapshot.gpus.is_empty() => Ok(Some(snapshot)),
            _ if self.configured_url.is_none() => Ok(None),
            Ok(_) => Err(self.error("its page has no DCGM series.".into())),
            Err(error) => Err(self.error(format!("{error}."))),
        }
    }

    fn scrape(&self) -> Result<NodeSnapshot> {
        let mut reply = self.agent.get(self.url()).call()?;
        let page = reply.body_mut().with_config().limit(PAGE_BYTES_MAX).read_to_string()?;
        Ok(dcgm::read_page(&page))
    }

    fn error(&self, cause: String) -> CollectorError {
        CollectorError {
            part: format!("dcgm-exporter at {}", self.url()),
            cause,
            remedy: "Check that it runs on this node, and that --dcgm is the URL of its /metrics."
                .into(),
        }
    }

    /// Adds what NVML's `snapshot` lacks. NVML's values win, since they are fresher and its devices
    /// are certain to be this node's.
    pub fn fill_in(&self, snapshot: &mut NodeSnapshot, scraped: NodeSnapshot, has_kubelet: bool) {
        let is_of_this_node = scraped
            .gpus
            .iter()
            .any(|scraped| snapshot.gpus.iter().any(|gpu| gpu.uuid == scraped.uuid));
        if !is_of_this_node {
            snapshot.errors.push(self.error("it shows none of this node's GPUs.".into()));
            return;
        }
        for (device, reading) in &mut snapshot.readings {
            let Some(&exported) = scraped.readings.get(device) else { continue };
            // Instance ids are reused after a repartition, which the exporter may not know of yet.
            let size = compute_size(&snapshot.gpus, device);
            if size.is_some() && size == compute_size(&scraped.gpus, device) {
                let exported = exported.unless_stuck(*reading);
                // Tensor activity is compared with utilization, so both must be of one window.
                if reading[GpuMetric::Tensor].is_none() && exported[GpuMetric::Tensor].is_some() {
                    reading[GpuMetric::Utilization] =
                        exported[GpuMetric::Utilization].or(reading[GpuMetric::Utilization]);
                }
                *reading = reading.or(exported);
            }
            reading[GpuMetric::Power] = reading[GpuMetric::Power].or(exported[GpuMetric::Power]);
        }
        if !has_kubelet {
            snapshot.allocations = scraped.allocations;
        }
    }
}

/// An instance's compute slices, as in "3g". Empty for a GPU without MIG, and `None` for the whole
/// of one with MIG.
fn compute_size<'a>(gpus: &'a [PhysicalGpu], device: &DeviceId) -> Option<&'a str> {
    let gpu = gpus.iter().find(|gpu| gpu.uuid == device.card)?;
    match device.instance {
        None if gpu.has_mig_on => None,
        None => Some(""),
        Some(id) => {
            let instance = gpu.instances.iter().find(|instance| instance.id == id)?;
            instance.profile.as_ref()?.split('.').next()
        }
    }
}
