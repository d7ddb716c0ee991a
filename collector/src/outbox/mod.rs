//! Delivers at least once: a batch is on disk before it is sent, and stays until the server has committed it.

mod client;
mod spool;

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use slicebook_model::delivery::{CLOCK_SKEW_MAX, Delivery, DeliveryGap, GapCause};

use crate::backoff::Backoff;
use crate::clock::{SyncedClock, host_time};
use crate::sender::Sink;
use crate::wire;
pub use client::{IngestClient, IngestResponse, ServerOptions};
use spool::{PushError, Spool, SpoolEntry};

/// Within Kubernetes' usual 30 s of grace.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);
const FLUSH_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Metrics {
    delivered: Counter,
    failed: Counter,
    lost: Family<[(&'static str, &'static str); 1], Counter>,
    spool_bytes: Gauge,
    spool_batches: Gauge,
    last_delivery: Gauge,
    troubles: Gauge,
}

struct State {
    spool: Spool,
    losses: Vec<DeliveryGap>,
    wants_listing: bool,
    is_closing: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    metrics: Metrics,
}

pub struct Outbox {
    shared: Arc<Shared>,
    /// So that a lasting fault is logged once.
    last_loss: Option<GapCause>,
}

/// Whose time dates the deliveries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClockSource {
    ApiServer,
    SlicebookServer,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        self.metrics.spool_bytes.set(state.spool.bytes as i64);
        self.metrics.spool_batches.set(state.spool.waiting().len() as i64);
        self.changed.notify_all();
        result
    }

    /// `false` if the time ran out first.
    fn wait(&self, timeout: Duration, until: impl Fn(&State) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |state| !until(state));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn count_loss(&self, cause: GapCause) {
        self.metrics.lost.get_or_create(&[("cause", cause.name())]).inc();
    }

    fn lose(&self, entry: &SpoolEntry, cause: GapCause) {
        self.count_loss(cause);
        self.change(|state| {
            state.spool.set_aside(entry);
            state.losses.push(DeliveryGap { span: entry.covered, cause });
        });
    }
}

impl Outbox {
    /// Starts to deliver whatever an earlier run left in the folder.
    pub fn open(
        folder: &Path,
        bytes_max: u64,
        courier: IngestClient,
        clock: SyncedClock,
        reference: ClockSource,
    ) -> Result<Outbox> {
        let spool = Spool::open(folder, bytes_max)?;
        let own_from = spool.next_order;
        let state = Mutex::new(State {
            spool,
            losses: Vec::new(),
            wants_listing: false,
            is_closing: false,
        });
        let shared =
            Arc::new(Shared { state, changed: Condvar::new(), metrics: Metrics::default() });
        if reference == ClockSource::SlicebookServer {
            clock.sync_from_headers(&courier.check_token().1);
        }
        let carrier = Carrier { shared: shared.clone(), courier, clock, reference, own_from };
        std::thread::spawn(move || carrier.run());
        Ok(Outbox { shared, last_loss: None })
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("slicebook_collector");
        let metrics = &self.shared.metrics;
        registry.register(
            "batches_delivered",
            "Batches that the server has committed",
            metrics.delivered.clone(),
        );
        registry.register(
            "delivery_failures",
            "Attempts that failed, and will be repeated",
            metrics.failed.clone(),
        );
        registry.register("batches_lost", "Batches that became a gap", metrics.lost.clone());
        registry.register(
            "spool_bytes",
            "The disk that waiting batches take",
            metrics.spool_bytes.clone(),
        );
        registry.register("spool_batches", "Batches that wait", metrics.spool_batches.clone());
        registry.register(
            "last_delivery_timestamp_seconds",
            "When the server last took a batch",
            metrics.last_delivery.clone(),
        );
        registry.register("troubles", "Sources that cannot be read", metrics.troubles.clone());
        registry
    }

    /// A spot node takes its disk with it, so what waits is sent now if at all possible.
    pub fn flush(self) {
        self.shared.change(|state| state.is_closing = true);
        if !self.shared.wait(FLUSH_TIMEOUT, |state| state.spool.waiting().is_empty()) {
            tracing::warn!(
                "{} batches could not be delivered, and stay in the spool",
                self.shared.lock().spool.waiting().len()
            );
        }
    }
}

impl Sink for Outbox {
    async fn put(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        self.shared.metrics.troubles.set(delivery.content.errors.len() as i64);
        let packed = wire::pack(&delivery);
        let Err(error) =
            self.shared.change(|state| state.spool.push(delivery.content.covered, &packed))
        else {
            self.last_loss = None;
            return Ok(());
        };
        let (loss, cause) = match error {
            PushError::Full => (GapCause::SpoolFull, "the spool is full".into()),
            PushError::Disk(error) => {
                (GapCause::Disk, format!("the spool cannot be written: {error}"))
            }
        };
        self.shared.count_loss(loss);
        if self.last_loss.replace(loss) != Some(loss) {
            tracing::error!("{cause}. Until there is room, what is observed becomes a gap");
        }
        Err(loss)
    }

    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        std::mem::take(&mut self.shared.lock().losses)
    }

    fn take_listing_request(&mut self) -> bool {
        std::mem::take(&mut self.shared.lock().wants_listing)
    }
}

/// Empties the spool, the oldest first, on a thread of its own.
struct Carrier {
    shared: Arc<Shared>,
    courier: IngestClient,
    clock: SyncedClock,
    reference: ClockSource,
    /// Entries from this one on were dated by `clock`.
    own_from: u64,
}

impl Carrier {
    fn run(&self) {
        let mut backoff = Backoff::fresh();
        let mut last_failure = None;
        loop {
            self.shared.wait(Duration::from_secs(3600), |state| !state.spool.waiting().is_empty());
            let Some(entry) = self.shared.lock().spool.waiting().front().copied() else { continue };
            match self.carry(&entry) {
                Ok(()) => {
                    backoff = Backoff::fresh();
                    last_failure
                        .take()
                        .inspect(|_| tracing::info!("the server takes batches again"));
                }
                Err(cause) => {
                    self.shared.metrics.failed.inc();
                    if last_failure.as_ref() != Some(&cause) {
                        tracing::error!(
                            "batches wait in the spool, since the server does not take them: {cause}"
                        );
                    }
                    last_failure = Some(cause);
                    if self.shared.wait(backoff.wait(), |state| state.is_closing) {
                        std::thread::sleep(FLUSH_RETRY);
                    }
                }
            }
        }
    }

    /// After an error the entry is still there.
    fn carry(&self, entry: &SpoolEntry) -> Result<(), String> {
        let path = self.shared.lock().spool.path(entry);
        let Some(packed) = std::fs::read(&path).ok().filter(|packed| wire::is_intact(packed))
        else {
            tracing::error!("{} is damaged, and is set aside", path.display());
            self.shared.lose(entry, GapCause::Damaged);
            return Ok(());
        };
        let (outcome, headers) = if packed.len() > wire::PACKED_BYTES_MAX {
            (IngestResponse::Refused("it is larger than 32 MiB.".into()), Default::default())
        } else {
            self.courier.deliver(&packed, self.clock.now())
        };
        if self.reference == ClockSource::SlicebookServer
            && self.clock.sync_from_headers(&headers).abs() > CLOCK_SKEW_MAX
        {
            let misdated: Vec<SpoolEntry> = self
                .shared
                .lock()
                .spool
                .waiting()
                .iter()
                .filter(|each| each.order >= self.own_from)
                .copied()
                .collect();
            tracing::error!("the clock was wrong, so {} batches are set aside", misdated.len());
            for entry in misdated.iter() {
                self.shared.lose(entry, GapCause::WrongClock);
            }
            return Ok(());
        }
        match outcome {
            IngestResponse::Accepted(receipt) => {
                self.shared.lock().wants_listing |= receipt.wants_listing;
                self.shared.metrics.delivered.inc();
                self.shared.metrics.last_delivery.set(host_time());
                self.shared.change(|state| state.spool.remove(entry));
            }
            IngestResponse::Refused(cause) => {
                tracing::error!(
                    "the server refused {}, which is set aside: {cause}",
                    path.display()
                );
                self.shared.lose(entry, GapCause::Refused);
            }
            IngestResponse::Failed(cause) => return Err(cause),
        }
        Ok(())
    }
}
