//! Numbers what was observed, and sees to it that every loss is declared.

use slicebook_model::delivery::{Delivery, DeliveryContent, DeliveryGap, GapCause};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use slicebook_model::usage::CollectorError;

const GAPS_MAX: usize = 100;
/// What a server refused once it may refuse again, so everything is retold at most this often.
const RETELL_EVERY: Timestamp = 60;

/// Where deliveries go: a spool, or a database.
pub trait Sink {
    /// Returns once the delivery would survive a crash.
    fn put(&mut self, delivery: Delivery) -> impl Future<Output = Result<(), GapCause>> + Send;

    /// What it had taken but has lost since it was last asked.
    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        Vec::new()
    }

    /// Whether the server has asked for a full listing since this was last called.
    fn take_listing_request(&mut self) -> bool {
        false
    }
}

pub struct DeliverySender<O> {
    outlet: O,
    node: Text,
    epoch: u32,
    sequence: u32,
    gaps: Vec<DeliveryGap>,
    troubles: Vec<CollectorError>,
    /// After a loss, the time from which everything must be told again.
    retell_from: Option<Timestamp>,
    last_told: Timestamp,
}

impl<O: Sink> DeliverySender<O> {
    /// `node` is empty for a cluster's watch.
    pub fn new(outlet: O, node: &str) -> DeliverySender<O> {
        let gaps = Vec::new();
        let troubles = Vec::new();
        DeliverySender {
            outlet,
            node: node.into(),
            epoch: fastrand::u32(..),
            sequence: 0,
            gaps,
            troubles,
            retell_from: Some(0),
            last_told: 0,
        }
    }

    pub fn into_sink(self) -> O {
        self.outlet
    }

    pub fn declare_gap(&mut self, gap: DeliveryGap) {
        let is_full = self.gaps.len() == GAPS_MAX;
        match self.gaps.last_mut() {
            Some(last)
                if is_full
                    || (last.cause == gap.cause
                        && (last.span.start..=last.span.end).contains(&gap.span.start)) =>
            {
                last.span = last.span.hull(gap.span);
            }
            _ => self.gaps.push(gap),
        }
    }

    /// Whether the next delivery must say how everything stands, since changes may have been lost.
    pub fn needs_full_state(&mut self, now: Timestamp) -> bool {
        for gap in self.outlet.take_losses() {
            let wait = if gap.cause == GapCause::Refused { RETELL_EVERY } else { 0 };
            self.retell_from.get_or_insert(self.last_told.min(now) + wait);
            self.declare_gap(gap);
        }
        if self.outlet.take_listing_request() {
            self.retell_from.get_or_insert(0);
        }
        self.retell_from.is_some_and(|from| from <= now)
    }

    pub async fn send(&mut self, content: DeliveryContent, tells_all: bool) {
        for CollectorError { part, cause, remedy } in
            content.errors.iter().filter(|trouble| !self.troubles.contains(trouble))
        {
            tracing::warn!(remedy, "{part}: {cause}");
        }
        self.troubles.clone_from(&content.errors);
        let span = content.covered;
        let sequence = self.sequence;
        self.sequence += 1;
        let delivery = Delivery {
            format: Delivery::FORMAT,
            node: self.node.clone(),
            epoch: self.epoch,
            sequence,
            version: env!("CARGO_PKG_VERSION").into(),
            gaps: self.gaps.clone(),
            content,
        };
        match self.outlet.put(delivery).await {
            Ok(()) => {
                self.gaps.clear();
                if tells_all {
                    self.retell_from = None;
                    self.last_told = span.end;
                }
            }
            Err(cause) => {
                self.retell_from = Some(0);
                self.declare_gap(DeliveryGap { span, cause });
            }
        }
    }
}
