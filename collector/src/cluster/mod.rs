//! Watches a cluster in short rounds. A round that the API server ends in good order proves that
//! nothing in its time was missed, which one long watch, silent on a dead connection, never does.

mod api;
mod inference;
mod tracker;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{StreamExt, select_all};
use slicebook_model::cluster::{ClusterObject, WatchPosition};
use slicebook_model::delivery::{DeliveryContent, DeliveryGap, GapCause};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::CollectorError;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::clock::SyncedClock;
use crate::sender::{DeliverySender, Sink};
use crate::service::{Shutdown, record_liveness};
pub use api::KubernetesApi;
use api::{KINDS, REPLY_TIMEOUT, ResourceKind, WatchCursor, status_code};
use inference::InferenceScraper;
use tracker::ObjectTracker;

pub const DEFAULT_ROUND: Duration = Duration::from_secs(5);
/// Events that are replayed after a break are dated late. Past this much, the break becomes a gap instead.
const BREAK_MAX: Timestamp = 30;
const ROUNDS_PER_SCRAPE: u32 = 3;
/// Kinds that are missing are looked for again this often.
const LOOK_AGAIN_AFTER: Timestamp = 600;

pub struct ClusterWatch {
    pub api: KubernetesApi,
    pub clock: SyncedClock,
    pub round: Duration,
    pub stop: Shutdown,
}

/// A watch from one full listing until it breaks.
struct Run {
    id: u64,
    part: u32,
    tracker: ObjectTracker,
    cursors: Vec<WatchCursor>,
    /// Optional kinds that are not watched, each with the trouble if that is for want of permission.
    lacking: Vec<(&'static ResourceKind, Option<CollectorError>)>,
    looked: Timestamp,
    /// All that happened before this has been sent.
    confirmed: Timestamp,
}

impl KubernetesApi {
    /// Whether the kinds that a watch cannot do without may be read. Returns the others that may not.
    pub async fn check_permissions(&self) -> Result<Vec<CollectorError>, CollectorError> {
        let mut troubles = Vec::new();
        for kind in &KINDS {
            match self.list(kind, true, drop).await {
                Err(error) if kind.is_optional => troubles.push(self.trouble(&error)),
                outcome => drop(outcome.map_err(|error| self.trouble(&error))?),
            }
        }
        Ok(troubles)
    }
}

impl ClusterWatch {
    /// Until it is asked to stop. It outlasts any outage of the API.
    pub async fn run(&self, sender: &mut DeliverySender<impl Sink>) {
        let Some(servers) = &self.api.servers else { return self.watch(sender).await };
        tokio::select! {
            () = self.watch(sender) => {}
            () = servers.scrape_every((self.round * ROUNDS_PER_SCRAPE).max(Duration::from_secs(1)), &self.clock) => {}
        }
    }

    async fn watch(&self, sender: &mut DeliverySender<impl Sink>) {
        let mut backoff = Backoff::fresh();
        let mut unobserved_since = None;
        while let Some(begun) = self.stop.run_until_requested(self.begin()).await {
            let outcome = match begun {
                Ok(mut run) => {
                    let outcome = self.follow(&mut run, sender).await;
                    if run.part > 0 {
                        backoff = Backoff::fresh();
                        unobserved_since = Some(run.confirmed);
                    }
                    outcome
                }
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return };
            record_liveness();
            self.api.servers.iter().for_each(InferenceScraper::forget);
            let now = self.clock.now();
            let since = unobserved_since.replace(now).unwrap_or(now);
            sender.declare_gap(DeliveryGap {
                span: Span::new(since.min(now), now + 1),
                cause: GapCause::NoApi,
            });
            sender
                .send(
                    DeliveryContent {
                        errors: vec![self.api.trouble(&error)],
                        ..DeliveryContent::empty(Span::new(now, now))
                    },
                    false,
                )
                .await;
            self.stop.run_until_requested(sleep(backoff.wait())).await;
        }
    }

    async fn begin(&self) -> Result<Run> {
        self.api.sync_clock(&self.clock).await?;
        let tracker = ObjectTracker::default();
        let cursors = Vec::new();
        let lacking = Vec::new();
        let mut run = Run {
            id: fastrand::u64(..),
            part: 0,
            tracker,
            cursors,
            lacking,
            looked: 0,
            confirmed: 0,
        };
        self.api.unreadable.forget();
        self.api.servers.iter().for_each(InferenceScraper::forget);
        let started = self.clock.now();
        for kind in &KINDS {
            self.list(&mut run, kind, |tracker, object| tracker.know(object, started)).await?;
        }
        // What changed while the lists were read is replayed by the first round.
        run.looked = self.clock.now();
        run.confirmed = self.clock.now();
        tracing::info!("watching {}", self.api.url);
        Ok(run)
    }

    async fn list(
        &self,
        run: &mut Run,
        kind: &'static ResourceKind,
        take: impl Fn(&mut ObjectTracker, ClusterObject),
    ) -> Result<()> {
        let listed = self.api.list(kind, false, |object| {
            record_liveness();
            take(&mut run.tracker, object);
        });
        match listed.await {
            Ok(Some(cursor)) => run.cursors.push(cursor),
            Ok(None) => run.lacking.push((kind, None)),
            Err(error) if kind.is_optional && status_code(&error) == Some(403) => {
                run.lacking.push((kind, Some(self.api.trouble(&error))))
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns without an error only when asked to stop.
    async fn follow(&self, run: &mut Run, sender: &mut DeliverySender<impl Sink>) -> Result<()> {
        let mut backoff = Backoff::fresh();
        while !self.stop.is_requested() {
            record_liveness();
            // The first round is short, so that there are figures at once.
            let length =
                if run.part == 0 { self.round.min(Duration::from_secs(1)) } else { self.round };
            let due = Instant::now() + length;
            let Some(mut outcome) =
                self.stop.run_until_requested(self.api.sync_clock(&self.clock)).await
            else {
                break;
            };
            if outcome.is_ok() {
                let away = self.clock.now() - run.confirmed;
                ensure!(away.abs() <= BREAK_MAX, "the watch was interrupted, or the clock jumped");
                outcome = self.round(run, length).await;
            }
            match outcome {
                Ok(()) => {
                    backoff = Backoff::fresh();
                    self.report(run, sender).await;
                    self.stop.run_until_requested(sleep_until(due)).await;
                }
                // The server no longer has the events since the cursor, or will not show them.
                Err(error) if matches!(status_code(&error), Some(401..=410)) => return Err(error),
                Err(error) if self.clock.now() - run.confirmed > BREAK_MAX => return Err(error),
                Err(_) => drop(self.stop.run_until_requested(sleep(backoff.wait())).await),
            }
        }
        Ok(())
    }

    async fn round(&self, run: &mut Run, length: Duration) -> Result<()> {
        let now = self.clock.now();
        if now - run.looked >= LOOK_AGAIN_AFTER {
            run.looked = now;
            for (kind, _) in run.lacking.clone() {
                self.list(run, kind, |tracker, object| tracker.see(object, false, now)).await?;
                run.lacking.remove(0);
            }
        }
        let seconds = length.as_secs().max(1) as u32;
        let watches = run.cursors.iter().enumerate().map(|(kind, cursor)| {
            self.api.watch(cursor, seconds).map(move |change| (kind, change))
        });
        let mut changes = select_all(watches);
        let follow = async {
            while let Some(Some((kind, change))) =
                self.stop.run_until_requested(changes.next()).await
            {
                let change = change?;
                let now = self.clock.now().max(run.confirmed);
                if let Some(object) = change.object {
                    run.tracker.see(object, change.is_deletion, now);
                }
                run.cursors[kind].version = change.version;
            }
            Ok(())
        };
        timeout(length + REPLY_TIMEOUT, follow).await.context("it does not answer")?
    }

    async fn report(&self, run: &mut Run, sender: &mut DeliverySender<impl Sink>) {
        let covered = Span::new(run.confirmed, self.clock.now().max(run.confirmed));
        let lists_everything = sender.needs_full_state(covered.end) || run.part == 0;
        let forbidden = run.lacking.iter().filter_map(|(_, trouble)| trouble.clone());
        let content = DeliveryContent {
            watch_position: Some(WatchPosition {
                run: run.id,
                first: run.part,
                last: run.part,
                lists_everything,
            }),
            observations: run.tracker.take(lists_everything),
            servers: self.api.servers.as_ref().map(InferenceScraper::take).unwrap_or_default(),
            errors: forbidden
                .chain(self.api.unreadable.troubles())
                .chain(self.api.servers.as_ref().and_then(InferenceScraper::trouble))
                .chain(self.clock.skew_error("the API server's"))
                .collect(),
            ..DeliveryContent::empty(covered)
        };
        run.part += 1;
        run.confirmed = covered.end;
        sender.send(content, lists_everything).await;
    }
}
