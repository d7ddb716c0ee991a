//! Watches a cluster in short rounds. A round that the API server ends in good order proves that
//! nothing in its time was missed, which one long watch, silent on a dead connection, never does.

mod api;
mod inference;
mod tracker;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{StreamExt, select_all};
use slicebook_model::cluster::{Link, Object};
use slicebook_model::delivery::{Content, Gap, Loss};
use slicebook_model::time::{Second, Span};
use slicebook_model::usage::Trouble;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::clock::Clock;
use crate::sender::{Outlet, Sender};
use crate::service::{Stop, feel_well};
pub use api::Api;
use api::{Cursor, KINDS, Kind, REPLY_TIMEOUT, status_code};
use inference::Servers;
use tracker::Tracker;

pub const USUAL_ROUND: Duration = Duration::from_secs(5);
/// Events that are replayed after a break are dated late. Past this much, the break becomes a gap instead.
const BREAK_MAX: Second = 30;
const ROUNDS_PER_SCRAPE: u32 = 3;
/// Kinds that are missing are looked for again this often.
const LOOK_AGAIN_AFTER: Second = 600;

pub struct Watch {
    pub api: Api,
    pub clock: Clock,
    pub round: Duration,
    pub stop: Stop,
}

/// A watch from one full listing until it breaks.
struct Run {
    id: u64,
    part: u32,
    tracker: Tracker,
    cursors: Vec<Cursor>,
    /// Optional kinds that are not watched, each with the trouble if that is for want of permission.
    lacking: Vec<(&'static Kind, Option<Trouble>)>,
    looked: Second,
    /// All that happened before this has been sent.
    confirmed: Second,
}

impl Api {
    /// Whether the kinds that a watch cannot do without may be read. Returns the others that may not.
    pub async fn try_reading(&self) -> Result<Vec<Trouble>, Trouble> {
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

impl Watch {
    /// Until it is asked to stop. It outlasts any outage of the API.
    pub async fn run(&self, sender: &mut Sender<impl Outlet>) {
        let Some(servers) = &self.api.servers else { return self.watch(sender).await };
        tokio::select! {
            () = self.watch(sender) => {}
            () = servers.scrape_every((self.round * ROUNDS_PER_SCRAPE).max(Duration::from_secs(1)), &self.clock) => {}
        }
    }

    async fn watch(&self, sender: &mut Sender<impl Outlet>) {
        let (mut backoff, mut unobserved_since) = (Backoff::fresh(), None);
        while let Some(begun) = self.stop.unless(self.begin()).await {
            let outcome = match begun {
                Ok(mut run) => {
                    let outcome = self.follow(&mut run, sender).await;
                    if run.part > 0 {
                        (backoff, unobserved_since) = (Backoff::fresh(), Some(run.confirmed));
                    }
                    outcome
                }
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return };
            feel_well();
            self.api.servers.iter().for_each(Servers::forget);
            let now = self.clock.now();
            let since = unobserved_since.replace(now).unwrap_or(now);
            sender.declare(Gap { span: Span::new(since.min(now), now + 1), cause: Loss::NoApi });
            sender
                .send(
                    Content { troubles: vec![self.api.trouble(&error)], ..Content::empty(Span::new(now, now)) },
                    false,
                )
                .await;
            self.stop.unless(sleep(backoff.wait())).await;
        }
    }

    async fn begin(&self) -> Result<Run> {
        self.api.set(&self.clock).await?;
        let (tracker, cursors, lacking) = (Tracker::default(), Vec::new(), Vec::new());
        let mut run = Run { id: fastrand::u64(..), part: 0, tracker, cursors, lacking, looked: 0, confirmed: 0 };
        self.api.unreadable.forget();
        self.api.servers.iter().for_each(Servers::forget);
        let started = self.clock.now();
        for kind in &KINDS {
            self.list(&mut run, kind, |tracker, object| tracker.know(object, started)).await?;
        }
        // What changed while the lists were read is replayed by the first round.
        (run.looked, run.confirmed) = (self.clock.now(), self.clock.now());
        tracing::info!("watching {}", self.api.url);
        Ok(run)
    }

    async fn list(&self, run: &mut Run, kind: &'static Kind, take: impl Fn(&mut Tracker, Object)) -> Result<()> {
        let listed = self.api.list(kind, false, |object| {
            feel_well();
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
    async fn follow(&self, run: &mut Run, sender: &mut Sender<impl Outlet>) -> Result<()> {
        let mut backoff = Backoff::fresh();
        while !self.stop.is_asked() {
            feel_well();
            // The first round is short, so that there are figures at once.
            let length = if run.part == 0 { self.round.min(Duration::from_secs(1)) } else { self.round };
            let due = Instant::now() + length;
            let Some(mut outcome) = self.stop.unless(self.api.set(&self.clock)).await else { break };
            if outcome.is_ok() {
                let away = self.clock.now() - run.confirmed;
                ensure!(away.abs() <= BREAK_MAX, "the watch was interrupted, or the clock jumped");
                outcome = self.round(run, length).await;
            }
            match outcome {
                Ok(()) => {
                    backoff = Backoff::fresh();
                    self.report(run, sender).await;
                    self.stop.unless(sleep_until(due)).await;
                }
                // The server no longer has the events since the cursor, or will not show them.
                Err(error) if matches!(status_code(&error), Some(401..=410)) => return Err(error),
                Err(error) if self.clock.now() - run.confirmed > BREAK_MAX => return Err(error),
                Err(_) => drop(self.stop.unless(sleep(backoff.wait())).await),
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
        let watches = run
            .cursors
            .iter()
            .enumerate()
            .map(|(kind, cursor)| self.api.watch(cursor, seconds).map(move |change| (kind, change)));
        let mut changes = select_all(watches);
        let follow = async {
            while let Some(Some((kind, change))) = self.stop.unless(changes.next()).await {
                let change = change?;
                let now = self.clock.now().max(run.confirmed);
                change.object.into_iter().for_each(|object| run.tracker.see(object, change.is_deletion, now));
                run.cursors[kind].version = change.version;
            }
            Ok(())
        };
        timeout(length + REPLY_TIMEOUT, follow).await.context("it does not answer")?
    }

    async fn report(&self, run: &mut Run, sender: &mut Sender<impl Outlet>) {
        let covered = Span::new(run.confirmed, self.clock.now().max(run.confirmed));
        let lists_everything = sender.must_retell(covered.end) || run.part == 0;
        let forbidden = run.lacking.iter().filter_map(|(_, trouble)| trouble.clone());
        let content = Content {
            link: Some(Link { run: run.id, first: run.part, last: run.part, lists_everything }),
            sightings: run.tracker.take(lists_everything),
            servers: self.api.servers.as_ref().map(Servers::take).unwrap_or_default(),
            troubles: forbidden
                .chain(self.api.unreadable.troubles())
                .chain(self.api.servers.as_ref().and_then(Servers::trouble))
                .chain(self.clock.trouble("the API server's"))
                .collect(),
            ..Content::empty(covered)
        };
        (run.part, run.confirmed) = (run.part + 1, covered.end);
        sender.send(content, lists_everything).await;
    }
}
