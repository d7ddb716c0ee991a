//! Reads one GPU node once in each period. Each source fails alone.

mod driver;
mod exporter;
mod gpu;
mod kubelet;
mod processes;
mod raw;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use slicebook_model::cluster::{ClusterObject, GpuInventory, Observation, PhysicalGpu};
use slicebook_model::delivery::{CLOCK_SKEW_MAX, DeliveryContent};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::{
    CollectorError, DeviceId, GpuMetric, NodeSnapshot, NodeUsage, SourceCoverage,
};
use tokio::time::MissedTickBehavior;

use crate::clock::SyncedClock;
use crate::sender::{DeliverySender, Sink};
use crate::service::{Shutdown, record_liveness};
use driver::NvmlDriver;
use exporter::DcgmExporter;
use processes::ProcessTable;

/// Samples are sent together, unless cards or troubles change, which is sent at once.
const DELIVERY_SECONDS_MAX: Timestamp = 60;
const DELIVERY_SAMPLES_MAX: usize = 4;

#[derive(Args)]
pub struct NodeSourceOptions {
    /// NVML's library [default: libnvidia-ml.so.1, wherever the system keeps it]
    #[arg(long, env = "SLICEBOOK_NVML", value_name = "FILE")]
    nvml: Option<PathBuf>,
    /// The kubelet's pod-resources socket
    #[arg(
        long,
        env = "SLICEBOOK_KUBELET_SOCKET",
        value_name = "FILE",
        default_value = "/var/lib/kubelet/pod-resources/kubelet.sock"
    )]
    pub kubelet_socket: PathBuf,
    /// This node's dcgm-exporter [default: http://127.0.0.1:9400/metrics, if it is there]
    #[arg(long, env = "SLICEBOOK_DCGM", value_name = "URL")]
    dcgm: Option<String>,
    /// Where the host's /proc is mounted, in a container without hostPID
    #[arg(long, env = "SLICEBOOK_PROC", value_name = "FOLDER")]
    proc: Option<PathBuf>,
}

pub struct NodeReader {
    driver: NvmlDriver,
    exporter: DcgmExporter,
    kubelet_socket: PathBuf,
}

/// A moment, and which sources spoke.
pub struct NodeReading {
    pub moment: NodeSnapshot,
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

    pub async fn read(&mut self) -> NodeReading {
        let (cards, listing, scraped) = tokio::join!(
            self.driver.read(),
            kubelet::list(&self.kubelet_socket),
            self.exporter.read()
        );
        let mut troubles = Vec::new();
        let cards = cards.map_err(|trouble| troubles.push(trouble)).ok();
        let listing = listing.map_err(|trouble| troubles.push(trouble)).ok().flatten();
        let scraped = scraped.map_err(|trouble| troubles.push(trouble)).ok().flatten();
        let has_nvml = cards.is_some();
        let has_kubelet = listing.is_some();
        let has_exporter = scraped.is_some();
        let mut moment = match (cards, scraped) {
            (Some(mut moment), Some(scraped)) => {
                self.exporter.fill(&mut moment, scraped, has_kubelet);
                moment
            }
            (cards, scraped) => cards.or(scraped).unwrap_or_default(),
        };
        if let Some(listing) = listing {
            moment.allocations = listing.holders(&moment.gpus);
            moment.coverage.push(SourceCoverage::Allocations);
        }
        troubles.extend(unmeasured_instances(&moment));
        moment.errors.splice(0..0, troubles);
        NodeReading { moment, has_nvml, has_kubelet, has_exporter }
    }
}

fn unmeasured_instances(moment: &NodeSnapshot) -> Option<CollectorError> {
    let is_unmeasured = |card: &PhysicalGpu| {
        card.instances.iter().filter(|instance| instance.profile.is_some()).any(|instance| {
            let reading = moment
                .readings
                .get(&DeviceId { card: card.uuid.clone(), instance: Some(instance.id) });
            reading.is_none_or(|reading| reading[GpuMetric::Utilization].is_none())
        })
    };
    moment.gpus.iter().any(is_unmeasured).then(|| CollectorError {
        part: "Activity of MIG instances".into(),
        cause: "nothing here measures it. On cards before Hopper only DCGM can.".into(),
        remedy:
            "Run dcgm-exporter on this node with its profiling fields, and name it with --dcgm."
                .into(),
    })
}

pub struct NodeSampler {
    pub node: String,
    pub reader: NodeReader,
    pub clock: SyncedClock,
    pub every: Timestamp,
    pub stop: Shutdown,
}

/// Samples that follow each other, and have not been sent.
struct Gathered {
    covered: Span,
    moments: Vec<NodeUsage>,
    sightings: Vec<Observation>,
    troubles: Vec<CollectorError>,
    tells_all: bool,
}

impl Gathered {
    fn from(time: Timestamp) -> Gathered {
        Gathered {
            covered: Span::new(time, time),
            moments: vec![],
            sightings: vec![],
            troubles: vec![],
            tells_all: false,
        }
    }

    async fn send(&mut self, sender: &mut DeliverySender<impl Sink>) {
        let Gathered { covered, moments, sightings, troubles, tells_all } =
            std::mem::replace(self, Gathered::from(self.covered.end));
        if !moments.is_empty() {
            sender
                .send(
                    DeliveryContent {
                        observations: sightings,
                        usage: Some(NodeUsage::merged(moments)),
                        errors: troubles,
                        ..DeliveryContent::empty(covered)
                    },
                    tells_all,
                )
                .await;
        }
    }
}

impl NodeSampler {
    /// Until it is asked to stop.
    pub async fn run(mut self, sender: &mut DeliverySender<impl Sink>) {
        let mut ticks = tokio::time::interval(Duration::from_secs(self.every as u64));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut gathered = Gathered::from(self.clock.now());
        let mut told_cards = Vec::new();
        let mut told_troubles = Vec::new();
        let mut delay = Duration::ZERO;
        while let Some(tick) = self.stop.run_until_requested(ticks.tick()).await {
            let now = self.clock.now();
            let late = now - gathered.covered.end;
            if late.abs() > self.every.max(3) {
                // After so long a jump, the samples before it cannot be trusted to be dated rightly.
                if late.abs() <= CLOCK_SKEW_MAX {
                    gathered.send(sender).await;
                }
                gathered = Gathered::from(now);
            }
            let look = async {
                tokio::time::sleep_until(tick + delay).await;
                self.reader.read().await
            };
            let Some(NodeReading { mut moment, has_nvml, .. }) =
                self.stop.run_until_requested(look).await
            else {
                break;
            };
            // At a fixed moment of each period, work that comes and goes in step with it would always or never be seen.
            delay = ticks.period().mul_f64(fastrand::f64());
            if !self.reader.driver.wants_restart {
                record_liveness();
            }
            let span =
                Span::new(gathered.covered.end, gathered.covered.end.max(now - 1) + self.every);
            moment.errors.extend(self.clock.skew_error("the Slicebook server's"));
            gathered.tells_all = sender.needs_full_state(now);
            if has_nvml && (gathered.tells_all || moment.gpus != told_cards) {
                told_cards.clone_from(&moment.gpus);
                let inventory =
                    GpuInventory { node: self.node.as_str().into(), gpus: moment.gpus.clone() };
                gathered
                    .sightings
                    .push(Observation::since(span.start, ClusterObject::Inventory(inventory)));
            } else if gathered.tells_all {
                told_cards.clear();
            }
            let is_news = gathered.tells_all
                || !gathered.sightings.is_empty()
                || moment.errors != told_troubles;
            told_troubles.clone_from(&moment.errors);
            gathered.covered.end = span.end;
            gathered.troubles = moment.errors.clone();
            gathered.moments.push(NodeUsage::from_snapshot(span, moment));
            if is_news
                || gathered.moments.len() == DELIVERY_SAMPLES_MAX
                || gathered.covered.seconds() >= DELIVERY_SECONDS_MAX
            {
                gathered.send(sender).await;
            }
        }
        gathered.send(sender).await;
    }
}
