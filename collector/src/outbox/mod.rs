//! Delivers at least once: a batch is on disk before it is sent, and stays until it is committed.

mod client;
mod metrics;
mod queue;
mod spool;
mod uploader;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;
use slicebook_model::delivery::{Delivery, DeliveryGap, GapCause};

use crate::clock::SyncedClock;
use crate::sender::Sink;
use crate::wire;
pub use client::{IngestClient, IngestResponse, ServerOptions, ServerReply};
use queue::SharedQueue;
use spool::{PushError, Spool};
pub use uploader::ClockSource;
use uploader::Uploader;

/// Within Kubernetes' default grace period of 30 s.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);

/// A [`Sink`] that writes deliveries to a spool, from which a thread of its own posts them.
pub struct Outbox {
    queue: Arc<SharedQueue>,
    /// So that a lasting fault is logged once.
    last_loss: Option<GapCause>,
}

impl Outbox {
    /// Starts the uploader, which first sends whatever an earlier run left in the folder.
    pub fn open(
        folder: &Path,
        bytes_max: u64,
        client: IngestClient,
        clock: SyncedClock,
        clock_source: ClockSource,
    ) -> Result<Outbox> {
        let spool = Spool::open(folder, bytes_max)?;
        let first_order_of_this_run = spool.next_order();
        let queue = Arc::new(SharedQueue::new(spool));
        if clock_source == ClockSource::SlicebookServer {
            clock.sync_from_headers(&client.check_token().headers);
        }
        let uploader =
            Uploader { queue: queue.clone(), client, clock, clock_source, first_order_of_this_run };
        std::thread::spawn(move || uploader.run());
        Ok(Outbox { queue, last_loss: None })
    }

    /// The collector's Prometheus metrics.
    pub fn registry(&self) -> Registry {
        self.queue.metrics.registry()
    }

    /// Waits a while for the spool to empty. A spot node takes its disk with it, so what is not
    /// sent now may be lost.
    pub fn flush(self) {
        self.queue.update(|state| state.is_closing = true);
        if !self.queue.wait_until(FLUSH_TIMEOUT, |state| state.spool.waiting().is_empty()) {
            let count = self.queue.lock().spool.waiting().len();
            tracing::warn!("{count} batches could not be delivered, and stay in the spool");
        }
    }
}

impl Sink for Outbox {
    async fn put(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        self.queue.metrics.source_errors.set(delivery.content.errors.len() as i64);
        let packed = wire::pack(&delivery);
        let pushed = self.queue.update(|state| state.spool.push(delivery.content.covered, &packed));
        let Err(error) = pushed else {
            self.last_loss = None;
            return Ok(());
        };
        let cause = match error {
            PushError::Full => GapCause::SpoolFull,
            PushError::Disk(_) => GapCause::Disk,
        };
        self.queue.metrics.count_loss(cause);
        if self.last_loss != Some(cause) {
            tracing::error!("{error}. Until there is room, what is observed becomes a gap");
        }
        self.last_loss = Some(cause);
        Err(cause)
    }

    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        std::mem::take(&mut self.queue.lock().losses)
    }

    fn take_listing_request(&mut self) -> bool {
        std::mem::take(&mut self.queue.lock().wants_listing)
    }
}
