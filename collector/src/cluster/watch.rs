//! The cluster collector's main loop: lists everything once, then watches in short rounds.
//!
//! A round that the API server ends in good order proves that nothing in its time was missed. One
//! long watch could not, since it is just as silent on a dead connection.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{StreamExt, select_all};
use slicebook_model::cluster::{ClusterObject, WatchPosition};
use slicebook_model::delivery::{DeliveryContent, DeliveryGap, GapCause};
use slicebook_model::time::{Seconds, Span, Timestamp};
use slicebook_model::usage::CollectorError;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::api::{KINDS, KubernetesApi, REPLY_TIMEOUT, ResourceKind, WatchCursor, status_code};
use super::inference::InferenceScraper;
use super::tracker::ObjectTracker;
use crate::backoff::Backoff;
use crate::clock::SyncedClock;
use crate::sender::{DeliverySender, Sink};
use crate::service::{Shutdown, record_liveness};

pub const DEFAULT_ROUND: Duration = Duration::from_secs(5);
/// The first round is short, so that there are figures at once.
const FIRST_ROUND_MAX: Duration = Duration::from_secs(1);
/// Events that are replayed after an interruption are dated late. A longer one becomes a gap.
const INTERRUPTION_MAX: Seconds = 30;
const ROUNDS_PER_SCRAPE: u32 = 3;
const SCRAPE_INTERVAL_MIN: Duration = Duration::from_secs(1);
const RETRY_MISSING_KINDS_AFTER: Seconds = 600;

/// Watches one cluster, and reports after each round.
pub struct ClusterWatch {
    pub api: KubernetesApi,
    pub clock: SyncedClock,
    /// The length of a round.
    pub round: Duration,
    pub shutdown: Shutdown,
}

/// A watch from one full listing until it breaks.
#[derive(Default)]
struct WatchSession {
    id: u64,
    reports_sent: u32,
    tracker: ObjectTracker,
    cursors: Vec<WatchCursor>,
    missing_kinds: Vec<MissingKind>,
    missing_kinds_tried_at: Timestamp,
    /// Everything that happened before this has been sent.
    confirmed_until: Timestamp,
}

/// An optional kind that is not being watched.
#[derive(Clone)]
struct MissingKind {
    kind: &'static ResourceKind,
    /// `None` if the cluster does not have the kind, and an error if it may not be read.
    denial: Option<CollectorError>,
}

impl ClusterWatch {
    /// Runs until shutdown, through any outage of the API.
    pub async fn run(&self, sender: &mut DeliverySender<impl Sink>) {
        let Some(inference) = &self.api.inference else { return self.run_sessions(sender).await };
        let scrape_interval = (self.round * ROUNDS_PER_SCRAPE).max(SCRAPE_INTERVAL_MIN);
        tokio::select! {
            () = self.run_sessions(sender) => {}
            () = inference.run(scrape_interval, &self.clock) => {}
        }
    }

    /// Begins a new session whenever one breaks, and declares the time between them as a gap.
    async fn run_sessions(&self, sender: &mut DeliverySender<impl Sink>) {
        let mut backoff = Backoff::default();
        let mut unobserved_since = None;
        while let Some(begun) = self.shutdown.run_until_requested(self.begin_session()).await {
            let error = match begun {
                Ok(mut session) => {
                    let Err(error) = self.run_rounds(&mut session, sender).await else { return };
                    if session.reports_sent > 0 {
                        backoff = Backoff::default();
                        unobserved_since = Some(session.confirmed_until);
                    }
                    error
                }
                Err(error) => error,
            };
            record_liveness();
            self.forget_inference_targets();
            let now = self.clock.now();
            let span = Span::new(unobserved_since.unwrap_or(now).min(now), now + 1);
            unobserved_since = Some(now);
            sender.declare_gap(DeliveryGap { span, cause: GapCause::NoApi });
            let content = DeliveryContent {
                errors: vec![self.api.explain(&error)],
                ..DeliveryContent::empty(Span::new(now, now))
            };
            sender.send(content, false).await;
            self.shutdown.run_until_requested(sleep(backoff.next_wait())).await;
        }
    }

    fn forget_inference_targets(&self) {
        if let Some(inference) = &self.api.inference {
            inference.forget_targets();
        }
    }

    async fn begin_session(&self) -> Result<WatchSession> {
        self.api.sync_clock(&self.clock).await?;
        let mut session = WatchSession { id: fastrand::u64(..), ..WatchSession::default() };
        self.api.unreadable.clear();
        self.forget_inference_targets();
        let started = self.clock.now();
        for kind in &KINDS {
            self.list_kind(&mut session, kind, |tracker, object| {
                tracker.add_listed(object, started)
            })
            .await?;
        }
        // What changed while the lists were read is replayed by the first round.
        session.confirmed_until = self.clock.now();
        session.missing_kinds_tried_at = session.confirmed_until;
        tracing::info!("watching {}", self.api.url);
        Ok(session)
    }

    /// Lists a kind, and adds it to the session's cursors or to its missing kinds.
    async fn list_kind(
        &self,
        session: &mut WatchSession,
        kind: &'static ResourceKind,
        on_object: impl Fn(&mut ObjectTracker, ClusterObject),
    ) -> Result<()> {
        let listing = self.api.list(kind, |object| {
            record_liveness();
            on_object(&mut session.tracker, object);
        });
        match listing.await {
            Ok(Some(cursor)) => session.cursors.push(cursor),
            Ok(None) => session.missing_kinds.push(MissingKind { kind, denial: None }),
            Err(error) if kind.is_optional && status_code(&error) == Some(403) => {
                let denial = Some(self.api.explain(&error));
                session.missing_kinds.push(MissingKind { kind, denial });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Fails when the session cannot go on, and otherwise returns only at shutdown.
    async fn run_rounds(
        &self,
        session: &mut WatchSession,
        sender: &mut DeliverySender<impl Sink>,
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        while !self.shutdown.is_requested() {
            record_liveness();
            let length = if session.reports_sent == 0 {
                self.round.min(FIRST_ROUND_MAX)
            } else {
                self.round
            };
            let next_round = Instant::now() + length;
            let syncing = self.api.sync_clock(&self.clock);
            let Some(mut result) = self.shutdown.run_until_requested(syncing).await else { break };
            if result.is_ok() {
                ensure!(
                    self.unconfirmed_seconds(session).abs() <= INTERRUPTION_MAX,
                    "the watch was interrupted, or the clock jumped"
                );
                result = self.run_round(session, length).await;
            }
            match result {
                Ok(()) => {
                    backoff = Backoff::default();
                    self.report(session, sender).await;
                    self.shutdown.run_until_requested(sleep_until(next_round)).await;
                }
                // The server no longer has the events since the cursor, or will not show them.
                Err(error) if matches!(status_code(&error), Some(401..=410)) => return Err(error),
                Err(error) if self.unconfirmed_seconds(session) > INTERRUPTION_MAX => {
                    return Err(error);
                }
                Err(_) => {
                    self.shutdown.run_until_requested(sleep(backoff.next_wait())).await;
                }
            }
        }
        Ok(())
    }

    fn unconfirmed_seconds(&self, session: &WatchSession) -> Seconds {
        self.clock.now() - session.confirmed_until
    }

    /// Watches every kind for `length`, and gives the events to the tracker.
    async fn run_round(&self, session: &mut WatchSession, length: Duration) -> Result<()> {
        self.retry_missing_kinds(session).await?;
        let seconds = length.as_secs().max(1) as u32;
        let watches = session.cursors.iter().enumerate().map(|(index, cursor)| {
            self.api.watch(cursor, seconds).map(move |event| (index, event))
        });
        let mut events = select_all(watches);
        let reading = async {
            while let Some(Some((index, event))) =
                self.shutdown.run_until_requested(events.next()).await
            {
                let event = event?;
                if let Some(object) = event.object {
                    let now = self.clock.now().max(session.confirmed_until);
                    session.tracker.observe(object, event.is_deletion, now);
                }
                session.cursors[index].resource_version = event.resource_version;
            }
            Ok(())
        };
        timeout(length + REPLY_TIMEOUT, reading).await.context("it does not answer")?
    }

    /// A kind may have been installed or permitted since it was last tried.
    async fn retry_missing_kinds(&self, session: &mut WatchSession) -> Result<()> {
        let now = self.clock.now();
        if now - session.missing_kinds_tried_at < RETRY_MISSING_KINDS_AFTER {
            return Ok(());
        }
        session.missing_kinds_tried_at = now;
        for MissingKind { kind, .. } in session.missing_kinds.clone() {
            self.list_kind(session, kind, |tracker, object| tracker.observe(object, false, now))
                .await?;
            // The old entry goes only now, so that an error above does not lose the kind.
            session.missing_kinds.remove(0);
        }
        Ok(())
    }

    async fn report(&self, session: &mut WatchSession, sender: &mut DeliverySender<impl Sink>) {
        let start = session.confirmed_until;
        let covered = Span::new(start, self.clock.now().max(start));
        let number = session.reports_sent;
        let lists_everything = sender.needs_full_state(covered.end) || number == 0;
        let inference = self.api.inference.as_ref();
        let mut errors: Vec<CollectorError> =
            session.missing_kinds.iter().filter_map(|missing| missing.denial.clone()).collect();
        errors.extend(self.api.unreadable.errors());
        errors.extend(inference.and_then(InferenceScraper::error));
        errors.extend(self.clock.skew_error("the API server's"));
        let content = DeliveryContent {
            watch_position: Some(WatchPosition {
                run: session.id,
                first: number,
                last: number,
                lists_everything,
            }),
            observations: session.tracker.take_observations(lists_everything),
            servers: inference.map(InferenceScraper::take_traffic).unwrap_or_default(),
            errors,
            ..DeliveryContent::empty(covered)
        };
        session.reports_sent += 1;
        session.confirmed_until = covered.end;
        sender.send(content, lists_everything).await;
    }
}
