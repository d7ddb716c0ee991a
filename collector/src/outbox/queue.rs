//! The state that the collector shares with the thread that uploads its deliveries.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slicebook_model::delivery::{DeliveryGap, GapCause};

use super::metrics::OutboxMetrics;
use super::spool::{Spool, SpoolEntry};

/// The spool, and what the uploader has to report back.
pub struct QueueState {
    pub spool: Spool,
    /// Spooled deliveries that were given up, and have not been declared as gaps yet.
    pub losses: Vec<DeliveryGap>,
    pub wants_listing: bool,
    pub is_closing: bool,
}

/// A [`QueueState`] behind a lock, whose changes can be waited for.
pub struct SharedQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
    pub metrics: OutboxMetrics,
}

impl SharedQueue {
    pub fn new(spool: Spool) -> SharedQueue {
        let state =
            QueueState { spool, losses: Vec::new(), wants_listing: false, is_closing: false };
        SharedQueue {
            state: Mutex::new(state),
            changed: Condvar::new(),
            metrics: OutboxMetrics::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, updates the metrics, and wakes whoever waits.
    pub fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        self.metrics.spool_bytes.set(state.spool.bytes() as i64);
        self.metrics.spool_batches.set(state.spool.waiting().len() as i64);
        self.changed.notify_all();
        result
    }

    /// Returns false if the time ran out first.
    pub fn wait_until(&self, timeout: Duration, condition: impl Fn(&QueueState) -> bool) -> bool {
        let (_state, waited) = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |state| !condition(state))
            .unwrap_or_else(PoisonError::into_inner);
        !waited.timed_out()
    }

    /// Sets a delivery aside, and records its period as lost.
    pub fn give_up(&self, entry: &SpoolEntry, cause: GapCause) {
        self.metrics.count_loss(cause);
        self.update(|state| {
            state.spool.set_aside(entry);
            state.losses.push(DeliveryGap { span: entry.covered, cause });
        });
    }
}
