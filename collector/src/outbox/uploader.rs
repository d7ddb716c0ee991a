//! The thread that posts spooled deliveries, oldest first, and retries until they are accepted.

use std::sync::Arc;
use std::time::Duration;

use slicebook_model::delivery::{CLOCK_SKEW_MAX, GapCause};

use super::client::{IngestClient, IngestResponse};
use super::queue::SharedQueue;
use super::spool::SpoolEntry;
use crate::backoff::Backoff;
use crate::clock::{SyncedClock, host_time};
use crate::wire;

const IDLE_WAIT: Duration = Duration::from_secs(3600);
/// Replaces the backoff during shutdown, when there is little time left.
const RETRY_WHILE_CLOSING: Duration = Duration::from_millis(200);

/// Whose time dates the deliveries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClockSource {
    ApiServer,
    SlicebookServer,
}

/// Empties the spool into the server.
pub struct Uploader {
    pub queue: Arc<SharedQueue>,
    pub client: IngestClient,
    pub clock: SyncedClock,
    pub clock_source: ClockSource,
    /// The entries from this one on were dated by `clock`.
    pub first_order_of_this_run: u64,
}

impl Uploader {
    /// Never returns.
    pub fn run(&self) {
        let mut backoff = Backoff::default();
        let mut last_failure = None;
        loop {
            self.queue.wait_until(IDLE_WAIT, |state| !state.spool.waiting().is_empty());
            let Some(entry) = self.queue.lock().spool.waiting().front().copied() else { continue };
            match self.upload(&entry) {
                Ok(()) => {
                    backoff = Backoff::default();
                    if last_failure.take().is_some() {
                        tracing::info!("the server takes batches again");
                    }
                }
                Err(cause) => {
                    self.queue.metrics.failed_attempts.inc();
                    if last_failure.as_ref() != Some(&cause) {
                        tracing::error!(
                            "batches wait in the spool, \
                             since the server does not take them: {cause}"
                        );
                    }
                    last_failure = Some(cause);
                    if self.queue.wait_until(backoff.next_wait(), |state| state.is_closing) {
                        std::thread::sleep(RETRY_WHILE_CLOSING);
                    }
                }
            }
        }
    }

    /// After an error the entry is still in the spool, and should be tried again later.
    fn upload(&self, entry: &SpoolEntry) -> Result<(), String> {
        let path = self.queue.lock().spool.path(entry);
        let Some(packed) = std::fs::read(&path).ok().filter(|packed| wire::is_intact(packed))
        else {
            tracing::error!("{} is damaged, and is set aside", path.display());
            self.queue.give_up(entry, GapCause::Damaged);
            return Ok(());
        };
        let reply = if packed.len() > wire::PACKED_BYTES_MAX {
            IngestResponse::Refused("it is larger than 32 MiB.".into()).into()
        } else {
            self.client.deliver(&packed, self.clock.now())
        };
        if self.clock_source == ClockSource::SlicebookServer {
            let step = self.clock.sync_from_headers(&reply.headers);
            if step.abs() > CLOCK_SKEW_MAX {
                self.give_up_misdated_entries();
                return Ok(());
            }
        }
        match reply.response {
            IngestResponse::Accepted(receipt) => {
                self.queue.lock().wants_listing |= receipt.wants_listing;
                self.queue.metrics.delivered.inc();
                self.queue.metrics.last_delivery.set(host_time());
                self.queue.update(|state| state.spool.remove(entry));
                Ok(())
            }
            IngestResponse::Refused(cause) => {
                let path = path.display();
                tracing::error!("the server refused {path}, which is set aside: {cause}");
                self.queue.give_up(entry, GapCause::Refused);
                Ok(())
            }
            IngestResponse::Failed(cause) => Err(cause),
        }
    }

    /// The clock has turned out to be wrong, and so is the time of everything that it dated.
    fn give_up_misdated_entries(&self) {
        let misdated: Vec<SpoolEntry> = self
            .queue
            .lock()
            .spool
            .waiting()
            .iter()
            .filter(|entry| entry.order >= self.first_order_of_this_run)
            .copied()
            .collect();
        tracing::error!("the clock was wrong, so {} batches are set aside", misdated.len());
        for entry in &misdated {
            self.queue.give_up(entry, GapCause::WrongClock);
        }
    }
}
