//! Scrapes the inference servers that the watch finds.
//!
//! It runs beside the watch, so that a slow pod never delays a round.

mod target;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use slicebook_model::text::counted;
use slicebook_model::usage::CollectorError;
use slicebook_model::usage::serving::{InferenceServer, Scrape, ScrapeTracker, ServingTraffic};
use slicebook_model::usage::track::Track;
use tokio::time::{Instant, sleep_until};
use ureq::Agent;

use crate::clock::SyncedClock;
use target::ScrapeTarget;

const TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_BYTES_MAX: u64 = 4 << 20;
const CONCURRENT_SCRAPES: usize = 16;
const TARGETS_MAX: usize = 5000;
/// A pod that keeps failing is scraped less often, down to once in this many turns.
const TURNS_TO_WAIT_MAX: u32 = 8;
/// A server can be ready a little before its metrics are, so the first failure is not reported.
const FAILURES_REPORTED_FROM: u32 = 2;

/// The pods that are scraped, and their traffic that has not been sent. Clones share their state.
#[derive(Clone)]
pub struct InferenceScraper {
    state: Arc<Mutex<ScraperState>>,
    allows_loopback: bool,
}

#[derive(Default)]
struct ScraperState {
    /// By UID.
    pods: BTreeMap<String, ScrapedPod>,
    traffic_of_removed_pods: Vec<Track<InferenceServer, ServingTraffic>>,
}

struct ScrapedPod {
    target: ScrapeTarget,
    tracker: ScrapeTracker,
    /// The port that last answered.
    working_port: Option<u16>,
    consecutive_failures: u32,
    turns_to_wait: u32,
    last_error: String,
}

impl ScrapedPod {
    fn new(target: ScrapeTarget) -> ScrapedPod {
        ScrapedPod {
            tracker: ScrapeTracker::new(&target.namespace, &target.pod),
            target,
            working_port: None,
            consecutive_failures: 0,
            turns_to_wait: 0,
            last_error: String::new(),
        }
    }

    /// Until a port has answered, each turn tries the next.
    fn next_address(&self) -> SocketAddr {
        let ports = &self.target.ports;
        let port = match self.working_port {
            Some(port) if ports.contains(&port) => port,
            _ => ports[self.consecutive_failures as usize % ports.len()],
        };
        SocketAddr::new(self.target.address, port)
    }

    fn record_failure(&mut self, port: u16, error: &anyhow::Error) {
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        let passes_over_all_ports = self.consecutive_failures / self.target.ports.len() as u32;
        self.turns_to_wait = passes_over_all_ports.min(TURNS_TO_WAIT_MAX);
        self.last_error = format!("at port {port}, {error}");
    }
}

impl InferenceScraper {
    /// `allows_loopback` is for a cluster that runs on this host.
    pub fn new(allows_loopback: bool) -> InferenceScraper {
        InferenceScraper { state: Arc::default(), allows_loopback }
    }

    fn lock(&self) -> MutexGuard<'_, ScraperState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds, updates or removes a pod's target. `has_gpus` is false once the pod is deleted.
    pub fn observe_pod(&self, pod: &Value, has_gpus: bool) {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
        let target = if has_gpus { ScrapeTarget::of(pod, self.allows_loopback) } else { None };
        let mut state = self.lock();
        let Some(target) = target else {
            if let Some(mut removed) = state.pods.remove(uid) {
                state.traffic_of_removed_pods.extend(removed.tracker.take());
            }
            return;
        };
        if let Some(known) = state.pods.get_mut(uid) {
            if known.target != target {
                known.target = target;
                known.turns_to_wait = 0;
            }
        } else if state.pods.len() < TARGETS_MAX {
            state.pods.insert(uid.into(), ScrapedPod::new(target));
        }
    }

    /// While the API is not watched, an address may pass to another pod.
    pub fn forget_targets(&self) {
        let mut state = self.lock();
        for mut pod in std::mem::take(&mut state.pods).into_values() {
            state.traffic_of_removed_pods.extend(pod.tracker.take());
        }
    }

    /// The servers' traffic since the last call.
    pub fn take_traffic(&self) -> Vec<Track<InferenceServer, ServingTraffic>> {
        let mut state = self.lock();
        let mut traffic = std::mem::take(&mut state.traffic_of_removed_pods);
        for pod in state.pods.values_mut() {
            traffic.extend(pod.tracker.take());
        }
        traffic
    }

    /// One error for all the servers that should answer and do not.
    pub fn error(&self) -> Option<CollectorError> {
        let state = self.lock();
        let failing: Vec<&ScrapedPod> = state
            .pods
            .values()
            .filter(|pod| {
                pod.target.should_answer && pod.consecutive_failures >= FAILURES_REPORTED_FROM
            })
            .collect();
        let ScrapedPod { target, last_error, .. } = failing.first()?;
        Some(CollectorError {
            part: format!("Metrics of {}", counted(failing.len(), "inference server")),
            cause: format!("{}/{} cannot be scraped: {last_error}.", target.namespace, target.pod),
            remedy: "Let the cluster collector reach the pod, name its port in a \
                     prometheus.io/port annotation, and give SGLang --enable-metrics."
                .into(),
        })
    }

    /// Scrapes the pods once in each interval. Never returns.
    pub async fn run(&self, interval: Duration, clock: &SyncedClock) {
        let agent = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .max_idle_connections(0)
            .build()
            .new_agent();
        loop {
            let next_turn = Instant::now() + interval;
            stream::iter(self.begin_turn())
                .for_each_concurrent(CONCURRENT_SCRAPES, |uid| {
                    self.scrape_pod(uid, agent.clone(), clock)
                })
                .await;
            sleep_until(next_turn).await;
        }
    }

    /// Returns the UIDs of the pods to scrape in this turn.
    fn begin_turn(&self) -> Vec<String> {
        let mut due = Vec::new();
        for (uid, pod) in &mut self.lock().pods {
            pod.turns_to_wait = pod.turns_to_wait.saturating_sub(1);
            if pod.turns_to_wait == 0 {
                due.push(uid.clone());
            }
        }
        due
    }

    async fn scrape_pod(&self, uid: String, agent: Agent, clock: &SyncedClock) {
        let Some(address) = self.lock().pods.get(&uid).map(ScrapedPod::next_address) else {
            return;
        };
        let scraped = tokio::task::spawn_blocking(move || scrape(&agent, address)).await;
        let mut state = self.lock();
        let Some(pod) = state.pods.get_mut(&uid) else { return };
        match scraped.unwrap_or_else(|error| Err(error.into())) {
            Ok(scrape) => {
                pod.working_port = Some(address.port());
                pod.consecutive_failures = 0;
                pod.tracker.observe(clock.now(), scrape);
            }
            Err(error) => pod.record_failure(address.port(), &error),
        }
    }
}

fn scrape(agent: &Agent, address: SocketAddr) -> Result<Scrape> {
    let mut reply = agent.get(format!("http://{address}/metrics")).call()?;
    ensure!(reply.status() == 200, "it answers {}", reply.status());
    let page = reply.body_mut().with_config().limit(PAGE_BYTES_MAX).read_to_string()?;
    let scrape = Scrape::of_page(&page);
    ensure!(!scrape.is_empty(), "its page has no series of vLLM, SGLang, TGI or Triton");
    Ok(scrape)
}
