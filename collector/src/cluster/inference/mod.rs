//! Scrapes the inference servers that the watch finds, beside it, so that a slow pod never delays a round.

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
const AT_ONCE: usize = 16;
const TARGETS_MAX: usize = 5000;
/// A pod that keeps failing sits out up to so many turns.
const RESTS_MAX: u32 = 8;
/// A server can be ready a little before its metrics are.
const FAILURES_TOLD_FROM: u32 = 2;

struct Followed {
    target: ScrapeTarget,
    follower: ScrapeTracker,
    /// The one that last answered.
    port: Option<u16>,
    failures: u32,
    rests: u32,
    cause: String,
}

#[derive(Default)]
struct State {
    /// By UID.
    pods: BTreeMap<String, Followed>,
    /// Of pods that have gone.
    unsent: Vec<Track<InferenceServer, ServingTraffic>>,
}

#[derive(Clone)]
pub struct InferenceScraper {
    state: Arc<Mutex<State>>,
    allows_loopback: bool,
}

fn scrape(agent: &Agent, address: SocketAddr) -> Result<Scrape> {
    let mut reply = agent.get(format!("http://{address}/metrics")).call()?;
    ensure!(reply.status() == 200, "it answers {}", reply.status());
    let scrape =
        Scrape::of_page(&reply.body_mut().with_config().limit(PAGE_BYTES_MAX).read_to_string()?);
    ensure!(!scrape.is_empty(), "its page has no series of vLLM, SGLang, TGI or Triton");
    Ok(scrape)
}

impl InferenceScraper {
    pub fn new(allows_loopback: bool) -> InferenceScraper {
        InferenceScraper { state: Arc::default(), allows_loopback }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `holds_gpus` is false once the pod has been deleted.
    pub fn see(&self, pod: &Value, holds_gpus: bool) {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
        let state = &mut *self.state();
        let has_room = state.pods.len() < TARGETS_MAX;
        match (
            holds_gpus.then(|| ScrapeTarget::of(pod, self.allows_loopback)).flatten(),
            state.pods.get_mut(uid),
        ) {
            (Some(target), Some(known)) if target != known.target => {
                (known.target, known.rests) = (target, 0)
            }
            (Some(target), None) if has_room => {
                let follower = ScrapeTracker::new(&target.namespace, &target.pod);
                state.pods.insert(
                    uid.into(),
                    Followed {
                        target,
                        follower,
                        port: None,
                        failures: 0,
                        rests: 0,
                        cause: String::new(),
                    },
                );
            }
            (None, Some(_)) => state.unsent.extend(
                state.pods.remove(uid).into_iter().flat_map(|mut gone| gone.follower.take()),
            ),
            _ => {}
        }
    }

    /// While the API is not watched, an address may have gone to another pod.
    pub fn forget(&self) {
        let state = &mut *self.state();
        state.unsent.extend(
            std::mem::take(&mut state.pods).into_values().flat_map(|mut gone| gone.follower.take()),
        );
    }

    /// What they did since the last call.
    pub fn take(&self) -> Vec<Track<InferenceServer, ServingTraffic>> {
        let state = &mut *self.state();
        state
            .unsent
            .drain(..)
            .chain(state.pods.values_mut().flat_map(|pod| pod.follower.take()))
            .collect()
    }

    pub fn trouble(&self) -> Option<CollectorError> {
        let state = self.state();
        let mut silent = state
            .pods
            .values()
            .filter(|pod| pod.target.should_answer && pod.failures >= FAILURES_TOLD_FROM);
        let first = silent.next()?;
        Some(CollectorError {
            part: format!("Metrics of {}", counted(silent.count() + 1, "inference server")),
            cause: format!("{}/{} cannot be scraped: {}.", first.target.namespace, first.target.pod, first.cause),
            remedy: "Let the cluster collector reach the pod, name its port in a prometheus.io/port annotation, and give SGLang --enable-metrics.".into(),
        })
    }

    /// For ever.
    pub async fn scrape_every(&self, interval: Duration, clock: &SyncedClock) {
        let config =
            Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent =
            config.timeout_global(Some(TIMEOUT)).max_idle_connections(0).build().new_agent();
        loop {
            let next = Instant::now() + interval;
            let is_due = |(uid, pod): (&String, &mut Followed)| {
                pod.rests = pod.rests.saturating_sub(1);
                (pod.rests == 0).then(|| uid.clone())
            };
            let due: Vec<String> = self.state().pods.iter_mut().filter_map(is_due).collect();
            stream::iter(due)
                .for_each_concurrent(AT_ONCE, |uid| self.visit(uid, agent.clone(), clock))
                .await;
            sleep_until(next).await;
        }
    }

    /// It tries one port a turn, and each in turn until one has answered.
    async fn visit(&self, uid: String, agent: Agent, clock: &SyncedClock) {
        let address = |pod: &Followed| {
            let ports = &pod.target.ports;
            let known = pod.port.filter(|port| ports.contains(port));
            SocketAddr::new(
                pod.target.address,
                known.unwrap_or(ports[pod.failures as usize % ports.len()]),
            )
        };
        let Some(address) = self.state().pods.get(&uid).map(address) else { return };
        let outcome = tokio::task::spawn_blocking(move || scrape(&agent, address))
            .await
            .map_err(Into::into)
            .flatten();
        let state = &mut *self.state();
        let Some(pod) = state.pods.get_mut(&uid) else { return };
        match outcome {
            Ok(scrape) => {
                pod.port = Some(address.port());
                pod.failures = 0;
                pod.follower.observe(clock.now(), scrape);
            }
            Err(error) => {
                pod.failures = pod.failures.saturating_add(1);
                pod.rests = (pod.failures / pod.target.ports.len() as u32).min(RESTS_MAX);
                pod.cause = format!("at port {}, {error}", address.port());
            }
        }
    }
}
