//! Scrapes the node's dcgm-exporter, and fills in what NVML does not give.

use std::time::Duration;

use anyhow::Result;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::usage::{CollectorError, DeviceId, GpuMetric, NodeSnapshot, dcgm};
use ureq::Agent;

const TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_BYTES_MAX: u64 = 8 << 20;
/// Where it listens on a host outside Kubernetes.
const USUAL_URL: &str = "http://127.0.0.1:9400/metrics";

#[derive(Clone)]
pub struct DcgmExporter {
    agent: Agent,
    /// Unless it is named, its absence is no trouble.
    named: Option<String>,
}

impl DcgmExporter {
    pub fn new(named: Option<String>) -> DcgmExporter {
        let config =
            Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
        DcgmExporter { agent: config.build().new_agent(), named }
    }

    pub fn url(&self) -> &str {
        self.named.as_deref().unwrap_or(USUAL_URL)
    }

    pub async fn read(&self) -> Result<Option<NodeSnapshot>, CollectorError> {
        let this = self.clone();
        let scrape = move || {
            let page = this
                .agent
                .get(this.url())
                .call()?
                .body_mut()
                .with_config()
                .limit(PAGE_BYTES_MAX)
                .read_to_string()?;
            anyhow::Ok(dcgm::read_page(&page))
        };
        match tokio::task::spawn_blocking(scrape).await.map_err(Into::into).flatten() {
            Ok(moment) if !moment.gpus.is_empty() => Ok(Some(moment)),
            _ if self.named.is_none() => Ok(None),
            Ok(_) => Err(self.trouble("its page has no DCGM series.".into())),
            Err(error) => Err(self.trouble(format!("{error}."))),
        }
    }

    fn trouble(&self, cause: String) -> CollectorError {
        let remedy =
            "Check that it runs on this node, and that --dcgm is the URL of its /metrics.".into();
        CollectorError { part: format!("dcgm-exporter at {}", self.url()), cause, remedy }
    }

    /// NVML's values are the fresher, and its devices are this node's for certain.
    pub fn fill(&self, moment: &mut NodeSnapshot, scraped: NodeSnapshot, knows_holders: bool) {
        let is_own = |uuid| moment.gpus.iter().any(|card| card.uuid == uuid);
        if !scraped.gpus.iter().any(|card| is_own(&card.uuid)) {
            moment.errors.push(self.trouble("it shows none of this node's cards.".into()));
            return;
        }
        for (device, reading) in &mut moment.readings {
            let Some(&theirs) = scraped.readings.get(device) else { continue };
            // Ids are used again after a repartition, of which the exporter may not know yet.
            if size(&moment.gpus, device)
                .is_some_and(|own| Some(own) == size(&scraped.gpus, device))
            {
                let theirs = theirs.unless_stuck(*reading);
                // Tensor activity is set against kernel activity of the same window.
                if reading[GpuMetric::Tensor].is_none() && theirs[GpuMetric::Tensor].is_some() {
                    reading[GpuMetric::Utilization] =
                        theirs[GpuMetric::Utilization].or(reading[GpuMetric::Utilization]);
                }
                *reading = reading.or(theirs);
            }
            reading[GpuMetric::Power] = reading[GpuMetric::Power].or(theirs[GpuMetric::Power]);
        }
        if !knows_holders {
            moment.allocations = scraped.allocations;
        }
    }
}

/// An instance's compute slices, as "3g". Empty for an uncut card, and `None` for the board under MIG.
fn size<'a>(cards: &'a [PhysicalGpu], device: &DeviceId) -> Option<&'a str> {
    let card = cards.iter().find(|card| card.uuid == device.card)?;
    let Some(id) = device.instance else { return (!card.has_mig_on).then_some("") };
    card.instances.iter().find(|instance| instance.id == id)?.profile.as_ref()?.split('.').next()
}
