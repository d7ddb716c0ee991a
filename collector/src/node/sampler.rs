//! The node collector's main loop: takes a sample in each interval, and sends them in batches.

use std::time::Duration;

use slicebook_model::cluster::{ClusterObject, GpuInventory, Observation};
use slicebook_model::delivery::{CLOCK_SKEW_MAX, DeliveryContent};
use slicebook_model::time::{Seconds, Span, Timestamp};
use slicebook_model::usage::{CollectorError, NodeUsage};
use tokio::time::MissedTickBehavior;

use super::reader::{NodeReader, NodeReading};
use crate::clock::SyncedClock;
use crate::sender::{DeliverySender, Sink};
use crate::service::{Shutdown, record_liveness};

// Samples wait for each other up to these limits. A change of GPUs or errors is sent at once.
const DELIVERY_SECONDS_MAX: Seconds = 60;
const DELIVERY_SAMPLES_MAX: usize = 4;
/// A tick may be off by an interval, or by this if that is more, and still continue the last.
const JITTER_MIN: Seconds = 3;

/// Samples one node until shutdown.
pub struct NodeSampler {
    pub node: String,
    pub reader: NodeReader,
    pub clock: SyncedClock,
    pub interval: Seconds,
    pub shutdown: Shutdown,
}

/// Consecutive samples that have not been sent yet.
struct PendingDelivery {
    covered: Span,
    samples: Vec<NodeUsage>,
    inventories: Vec<Observation>,
    errors: Vec<CollectorError>,
    is_full_state: bool,
}

impl PendingDelivery {
    fn starting_at(time: Timestamp) -> PendingDelivery {
        PendingDelivery {
            covered: Span::new(time, time),
            samples: Vec::new(),
            inventories: Vec::new(),
            errors: Vec::new(),
            is_full_state: false,
        }
    }

    fn is_full(&self) -> bool {
        self.samples.len() == DELIVERY_SAMPLES_MAX || self.covered.seconds() >= DELIVERY_SECONDS_MAX
    }

    /// Sends what there is, and starts anew where that ended.
    async fn send(&mut self, sender: &mut DeliverySender<impl Sink>) {
        let pending = std::mem::replace(self, PendingDelivery::starting_at(self.covered.end));
        if pending.samples.is_empty() {
            return;
        }
        let content = DeliveryContent {
            observations: pending.inventories,
            usage: Some(NodeUsage::merged(pending.samples)),
            errors: pending.errors,
            ..DeliveryContent::empty(pending.covered)
        };
        sender.send(content, pending.is_full_state).await;
    }
}

impl NodeSampler {
    pub async fn run(mut self, sender: &mut DeliverySender<impl Sink>) {
        let mut ticks = tokio::time::interval(Duration::from_secs(self.interval as u64));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut pending = PendingDelivery::starting_at(self.clock.now());
        let mut reported_gpus = Vec::new();
        let mut reported_errors = Vec::new();
        let mut delay = Duration::ZERO;
        while let Some(tick) = self.shutdown.run_until_requested(ticks.tick()).await {
            let now = self.clock.now();
            let jump = (now - pending.covered.end).abs();
            if jump > self.interval.max(JITTER_MIN) {
                // After a very long jump, the times of the samples before it cannot be trusted.
                if jump <= CLOCK_SKEW_MAX {
                    pending.send(sender).await;
                }
                pending = PendingDelivery::starting_at(now);
            }

            let reading = async {
                tokio::time::sleep_until(tick + delay).await;
                self.reader.read().await
            };
            let Some(NodeReading { mut snapshot, has_nvml, .. }) =
                self.shutdown.run_until_requested(reading).await
            else {
                break;
            };
            // At a fixed point of each interval, periodic work would be seen always or never.
            delay = ticks.period().mul_f64(fastrand::f64());
            if !self.reader.wants_restart() {
                record_liveness();
            }
            snapshot.errors.extend(self.clock.skew_error("the Slicebook server's"));

            let start = pending.covered.end;
            let span = Span::new(start, start.max(now - 1) + self.interval);
            pending.is_full_state = sender.needs_full_state(now);
            if has_nvml && (pending.is_full_state || snapshot.gpus != reported_gpus) {
                reported_gpus.clone_from(&snapshot.gpus);
                let inventory =
                    GpuInventory { node: self.node.as_str().into(), gpus: snapshot.gpus.clone() };
                pending
                    .inventories
                    .push(Observation::since(start, ClusterObject::Inventory(inventory)));
            } else if pending.is_full_state {
                // The inventory is then sent as soon as NVML answers again.
                reported_gpus.clear();
            }
            let is_urgent = pending.is_full_state
                || !pending.inventories.is_empty()
                || snapshot.errors != reported_errors;
            reported_errors.clone_from(&snapshot.errors);
            pending.covered.end = span.end;
            pending.errors.clone_from(&snapshot.errors);
            pending.samples.push(NodeUsage::from_snapshot(span, snapshot));
            if is_urgent || pending.is_full() {
                pending.send(sender).await;
            }
        }
        pending.send(sender).await;
    }
}
