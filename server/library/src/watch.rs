//! `serve --watch`: the cluster watch inside the server. It needs no token and no spool.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use slicebook_collector::clock::SyncedClock;
use slicebook_collector::cluster::{ClusterWatch, DEFAULT_ROUND, KubernetesApi};
use slicebook_collector::sender::{DeliverySender, Sink};
use slicebook_collector::service::Shutdown;
use slicebook_collector::wire;
use slicebook_model::delivery::{CLOCK_SKEW_MAX, Delivery, DeliveryGap, GapCause};
use slicebook_model::text::Text;
use tokio::sync::mpsc;

use crate::ingest::{CheckedDelivery, IngestQueue};
use crate::store::IngestOutcome;

/// A day of rounds.
const WAITING_MAX: usize = 17_280;

/// Runs until shutdown, or until the watch sees something that can never be stored.
pub async fn run(
    api: KubernetesApi,
    cluster: Text,
    ingest: IngestQueue,
    shutdown: Shutdown,
) -> Result<()> {
    let (refusals, mut refused) = mpsc::channel(1);
    let sink = IngestSink {
        ingest,
        cluster,
        refusals,
        waiting: VecDeque::new(),
        losses: Vec::new(),
        wants_listing: false,
    };
    let mut sender = DeliverySender::new(sink, "");
    let watch = ClusterWatch { api, clock: SyncedClock::default(), round: DEFAULT_ROUND, shutdown };
    tokio::select! {
        () = watch.run(&mut sender) => Ok(()),
        Some(reason) = refused.recv() => bail!("what the watch saw cannot be stored: {reason}"),
    }
}

/// Hands the watch's deliveries straight to the ingest queue.
struct IngestSink {
    ingest: IngestQueue,
    cluster: Text,
    refusals: mpsc::Sender<String>,
    /// Deliveries are dated by the API server's clock. If this host's is behind that, they wait
    /// here until they are no longer in its future.
    waiting: VecDeque<Delivery>,
    losses: Vec<DeliveryGap>,
    wants_listing: bool,
}

impl IngestSink {
    /// Looks beyond the first, since the API server's clock can also step back.
    fn take_due_delivery(&mut self) -> Option<Delivery> {
        let latest_allowed = crate::now() + CLOCK_SKEW_MAX;
        let index = self
            .waiting
            .iter()
            .position(|delivery| delivery.content.covered.end <= latest_allowed)?;
        self.waiting.remove(index)
    }

    async fn store(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        let packed = wire::pack(&delivery);
        let checked = CheckedDelivery::new(&self.cluster, delivery, &packed);
        match self.ingest.submit(&self.cluster, checked).await {
            Ok(IngestOutcome::Accepted { follows_hole, .. }) => {
                self.wants_listing |= follows_hole;
                Ok(())
            }
            Ok(IngestOutcome::Refused(reason)) => {
                _ = self.refusals.try_send(reason);
                Err(GapCause::Refused)
            }
            Err(error) => {
                tracing::error!("{error:#}");
                Err(GapCause::Disk)
            }
        }
    }
}

impl Sink for IngestSink {
    async fn put(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        let has_room = self.waiting.len() < WAITING_MAX;
        if has_room {
            self.waiting.push_back(delivery);
        }
        while let Some(delivery) = self.take_due_delivery() {
            let span = delivery.content.covered;
            let declared_gaps = delivery.gaps.clone();
            if let Err(cause) = self.store(delivery).await {
                self.losses.extend(declared_gaps);
                self.losses.push(DeliveryGap { span, cause });
            }
        }
        if let Some(last) = self.waiting.back() {
            let minutes = (last.content.covered.end - crate::now()) / 60;
            let reason = format!(
                "the API server's time is {minutes} min ahead of this host's. \
                 Batches wait until they are due."
            );
            _ = self.ingest.record_refusal(&self.cluster, "", &reason).await;
        }
        if has_room { Ok(()) } else { Err(GapCause::WrongClock) }
    }

    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        std::mem::take(&mut self.losses)
    }

    fn take_listing_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_listing)
    }
}
