//! Reads one GPU node once in each period. Each source fails alone.

mod card;
mod driver;
mod exporter;
mod kubelet;
mod processes;
mod raw;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use slicebook_model::cluster::{Card, Inventory, Object, Sighting};
use slicebook_model::delivery::{Content, SKEW_MAX};
use slicebook_model::time::{Second, Span};
use slicebook_model::usage::{DeviceId, Gauge, Moment, Sight, Trouble, Usage};
use tokio::time::MissedTickBehavior;

use crate::clock::Clock;
use crate::sender::{Outlet, Sender};
use crate::service::{Stop, feel_well};
use driver::Driver;
use exporter::Exporter;
use processes::ProcessTable;

/// Samples are sent together, unless cards or troubles change, which is sent at once.
const DELIVERY_SECONDS_MAX: Second = 60;
const DELIVERY_SAMPLES_MAX: usize = 4;

#[derive(Args)]
pub struct Sources {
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

pub struct Reader {
    driver: Driver,
    exporter: Exporter,
    kubelet_socket: PathBuf,
}

/// A moment, and which sources spoke.
pub struct Look {
    pub moment: Moment,
    pub has_nvml: bool,
    pub has_kubelet: bool,
    pub has_exporter: bool,
}

impl Reader {
    pub fn new(sources: &Sources) -> Reader {
        Reader {
            driver: Driver::new(sources.nvml.clone(), ProcessTable::new(sources.proc.clone())),
            exporter: Exporter::new(sources.dcgm.clone()),
            kubelet_socket: sources.kubelet_socket.clone(),
        }
    }

    pub async fn look(&mut self) -> Look {
        let (cards, listing, scraped) =
            tokio::join!(self.driver.read(), kubelet::list(&self.kubelet_socket), self.exporter.read());
        let mut troubles = Vec::new();
        let cards = cards.map_err(|trouble| troubles.push(trouble)).ok();
        let listing = listing.map_err(|trouble| troubles.push(trouble)).ok().flatten();
        let scraped = scraped.map_err(|trouble| troubles.push(trouble)).ok().flatten();
        let (has_nvml, has_kubelet, has_exporter) = (cards.is_some(), listing.is_some(), scraped.is_some());
        let mut moment = match (cards, scraped) {
            (Some(mut moment), Some(scraped)) => {
                self.exporter.fill(&mut moment, scraped, has_kubelet);
                moment
            }
            (cards, scraped) => cards.or(scraped).unwrap_or_default(),
        };
        if let Some(listing) = listing {
            moment.holders = listing.holders(&moment.cards);
            moment.sights.push(Sight::Grants);
        }
        troubles.extend(unmeasured_instances(&moment));
        moment.troubles.splice(0..0, troubles);
        Look { moment, has_nvml, has_kubelet, has_exporter }
    }
}

fn unmeasured_instances(moment: &Moment) -> Option<Trouble> {
    let is_unmeasured = |card: &Card| {
        card.instances.iter().filter(|instance| instance.profile.is_some()).any(|instance| {
            let reading = moment.readings.get(&DeviceId { card: card.uuid.clone(), instance: Some(instance.id) });
            reading.is_none_or(|reading| reading[Gauge::Kernel].is_none())
        })
    };
    moment.cards.iter().any(is_unmeasured).then(|| Trouble {
        part: "Activity of MIG instances".into(),
        cause: "nothing here measures it. On cards before Hopper only DCGM can.".into(),
        remedy: "Run dcgm-exporter on this node with its profiling fields, and name it with --dcgm.".into(),
    })
}

pub struct Sampler {
    pub node: String,
    pub reader: Reader,
    pub clock: Clock,
    pub every: Second,
    pub stop: Stop,
}

/// Samples that follow each other, and have not been sent.
struct Gathered {
    covered: Span,
    moments: Vec<Usage>,
    sightings: Vec<Sighting>,
    troubles: Vec<Trouble>,
    tells_all: bool,
}

impl Gathered {
    fn from(time: Second) -> Gathered {
        Gathered {
            covered: Span::new(time, time),
            moments: vec![],
            sightings: vec![],
            troubles: vec![],
            tells_all: false,
        }
    }

    async fn send(&mut self, sender: &mut Sender<impl Outlet>) {
        let Gathered { covered, moments, sightings, troubles, tells_all } =
            std::mem::replace(self, Gathered::from(self.covered.end));
        if !moments.is_empty() {
            sender
                .send(
                    Content { sightings, usage: Some(Usage::merged(moments)), troubles, ..Content::empty(covered) },
                    tells_all,
                )
                .await;
        }
    }
}

impl Sampler {
    /// Until it is asked to stop.
    pub async fn run(mut self, sender: &mut Sender<impl Outlet>) {
        let mut ticks = tokio::time::interval(Duration::from_secs(self.every as u64));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut gathered = Gathered::from(self.clock.now());
        let (mut told_cards, mut told_troubles) = (Vec::new(), Vec::new());
        let mut delay = Duration::ZERO;
        while let Some(tick) = self.stop.unless(ticks.tick()).await {
            let now = self.clock.now();
            let late = now - gathered.covered.end;
            if late.abs() > self.every.max(3) {
                // After so long a jump, the samples before it cannot be trusted to be dated rightly.
                if late.abs() <= SKEW_MAX {
                    gathered.send(sender).await;
                }
                gathered = Gathered::from(now);
            }
            let look = async {
                tokio::time::sleep_until(tick + delay).await;
                self.reader.look().await
            };
            let Some(Look { mut moment, has_nvml, .. }) = self.stop.unless(look).await else { break };
            // At a fixed moment of each period, work that comes and goes in step with it would always or never be seen.
            delay = ticks.period().mul_f64(fastrand::f64());
            if !self.reader.driver.wants_restart {
                feel_well();
            }
            let span = Span::new(gathered.covered.end, gathered.covered.end.max(now - 1) + self.every);
            moment.troubles.extend(self.clock.trouble("the Slicebook server's"));
            gathered.tells_all = sender.must_retell(now);
            if has_nvml && (gathered.tells_all || moment.cards != told_cards) {
                told_cards.clone_from(&moment.cards);
                let inventory = Inventory { node: self.node.as_str().into(), cards: moment.cards.clone() };
                gathered.sightings.push(Sighting::since(span.start, Object::Inventory(inventory)));
            } else if gathered.tells_all {
                told_cards.clear();
            }
            let is_news = gathered.tells_all || !gathered.sightings.is_empty() || moment.troubles != told_troubles;
            told_troubles.clone_from(&moment.troubles);
            (gathered.covered.end, gathered.troubles) = (span.end, moment.troubles.clone());
            gathered.moments.push(Usage::of(span, moment));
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
