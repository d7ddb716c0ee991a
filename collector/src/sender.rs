//! Numbers a collector's reports, and makes sure that every loss is declared as a gap.

use slicebook_model::delivery::{Delivery, DeliveryContent, DeliveryGap, GapCause};
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Timestamp};
use slicebook_model::usage::CollectorError;

/// Further gaps are merged into the last.
const GAPS_MAX: usize = 100;
/// What a server refused once it may refuse again, so the full state is resent at most this often.
const RESEND_AFTER_REFUSAL: Seconds = 60;

/// Where deliveries go: a spool, or a database.
pub trait Sink {
    /// Returns once the delivery would survive a crash.
    fn put(&mut self, delivery: Delivery) -> impl Future<Output = Result<(), GapCause>> + Send;

    /// The deliveries that it had accepted but has lost since the last call.
    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        Vec::new()
    }

    /// Whether the server has asked for a full listing since the last call.
    fn take_listing_request(&mut self) -> bool {
        false
    }
}

/// Turns reports into numbered deliveries, and knows when the full state must be sent again.
pub struct DeliverySender<S> {
    sink: S,
    node: Text,
    /// Random, so that each start of a collector has sequence numbers of its own.
    epoch: u32,
    next_sequence: u32,
    undelivered_gaps: Vec<DeliveryGap>,
    /// So that a lasting error is logged once.
    logged_errors: Vec<CollectorError>,
    /// From when the full state must be sent again. `None` if nothing has been lost.
    full_state_due: Option<Timestamp>,
    full_state_sent_at: Timestamp,
}

impl<S: Sink> DeliverySender<S> {
    /// `node` is empty for a cluster's watch.
    pub fn new(sink: S, node: &str) -> DeliverySender<S> {
        DeliverySender {
            sink,
            node: node.into(),
            epoch: fastrand::u32(..),
            next_sequence: 0,
            undelivered_gaps: Vec::new(),
            logged_errors: Vec::new(),
            full_state_due: Some(0),
            full_state_sent_at: 0,
        }
    }

    pub fn into_sink(self) -> S {
        self.sink
    }

    /// The next delivery will say that this period is lost.
    pub fn declare_gap(&mut self, gap: DeliveryGap) {
        let is_full = self.undelivered_gaps.len() == GAPS_MAX;
        match self.undelivered_gaps.last_mut() {
            Some(last) if is_full || continues(&gap, last) => last.span = last.span.hull(gap.span),
            _ => self.undelivered_gaps.push(gap),
        }
    }

    /// Whether the next delivery must have the full state, since changes may have been lost.
    pub fn needs_full_state(&mut self, now: Timestamp) -> bool {
        for gap in self.sink.take_losses() {
            let wait = if gap.cause == GapCause::Refused { RESEND_AFTER_REFUSAL } else { 0 };
            self.full_state_due.get_or_insert(self.full_state_sent_at.min(now) + wait);
            self.declare_gap(gap);
        }
        if self.sink.take_listing_request() {
            self.full_state_due.get_or_insert(0);
        }
        self.full_state_due.is_some_and(|due| due <= now)
    }

    /// If the sink does not accept it, its period becomes a gap.
    pub async fn send(&mut self, content: DeliveryContent, is_full_state: bool) {
        self.log_new_errors(&content.errors);
        let span = content.covered;
        let delivery = Delivery {
            format: Delivery::FORMAT,
            node: self.node.clone(),
            epoch: self.epoch,
            sequence: self.next_sequence,
            version: env!("CARGO_PKG_VERSION").into(),
            gaps: self.undelivered_gaps.clone(),
            content,
        };
        self.next_sequence += 1;
        if let Err(cause) = self.sink.put(delivery).await {
            self.full_state_due = Some(0);
            self.declare_gap(DeliveryGap { span, cause });
            return;
        }
        self.undelivered_gaps.clear();
        if is_full_state {
            self.full_state_due = None;
            self.full_state_sent_at = span.end;
        }
    }

    fn log_new_errors(&mut self, errors: &[CollectorError]) {
        for error in errors {
            if !self.logged_errors.contains(error) {
                let CollectorError { part, cause, remedy } = error;
                tracing::warn!(remedy, "{part}: {cause}");
            }
        }
        self.logged_errors = errors.to_vec();
    }
}

fn continues(gap: &DeliveryGap, earlier: &DeliveryGap) -> bool {
    gap.cause == earlier.cause && (earlier.span.start..=earlier.span.end).contains(&gap.span.start)
}
