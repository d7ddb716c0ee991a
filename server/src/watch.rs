//! The server's own watch of a cluster. It needs no spool, since it fails with the server.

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

/// Until it is asked to stop, or sees what can never be stored.
pub async fn run(
    api: KubernetesApi,
    cluster: Text,
    ingest: IngestQueue,
    stop: Shutdown,
) -> Result<()> {
    let (refusals, mut refused) = mpsc::channel(1);
    let outlet = OwnOutlet {
        ingest,
        cluster,
        refusals,
        waiting: VecDeque::new(),
        lost: Vec::new(),
        wants_listing: false,
    };
    let mut sender = DeliverySender::new(outlet, "");
    let watch = ClusterWatch { api, clock: SyncedClock::default(), round: DEFAULT_ROUND, stop };
    tokio::select! {
        () = watch.run(&mut sender) => Ok(()),
        Some(cause) = refused.recv() => bail!("what the watch saw cannot be stored: {cause}"),
    }
}

struct OwnOutlet {
    ingest: IngestQueue,
    cluster: Text,
    refusals: mpsc::Sender<String>,
    /// Deliveries have the API server's time. Where this host's clock is behind it, they wait until they are due.
    waiting: VecDeque<Delivery>,
    lost: Vec<DeliveryGap>,
    wants_listing: bool,
}

impl OwnOutlet {
    async fn store(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        let packed = wire::pack(&delivery);
        match self
            .ingest
            .submit(&self.cluster, CheckedDelivery::new(&self.cluster, delivery, &packed))
            .await
        {
            Ok(IngestOutcome::Accepted { follows_hole, .. }) => self.wants_listing |= follows_hole,
            Ok(IngestOutcome::Refused(cause)) => {
                _ = self.refusals.try_send(cause);
                return Err(GapCause::Refused);
            }
            Err(error) => {
                tracing::error!("{error:#}");
                return Err(GapCause::Disk);
            }
        }
        Ok(())
    }
}

impl Sink for OwnOutlet {
    async fn put(&mut self, delivery: Delivery) -> Result<(), GapCause> {
        let has_room = self.waiting.len() < WAITING_MAX;
        self.waiting.extend(has_room.then_some(delivery));
        let is_due =
            |delivery: &Delivery| delivery.content.covered.end <= crate::now() + CLOCK_SKEW_MAX;
        // Not only the first, since the API server's clock can step back too.
        while let Some(delivery) =
            self.waiting.iter().position(is_due).and_then(|place| self.waiting.remove(place))
        {
            let span = delivery.content.covered;
            let declared = delivery.gaps.clone();
            if let Err(cause) = self.store(delivery).await {
                self.lost.extend(declared.into_iter().chain([DeliveryGap { span, cause }]));
            }
        }
        if let Some(last) = self.waiting.back() {
            let minutes = (last.content.covered.end - crate::now()) / 60;
            let cause = format!(
                "the API server's time is {minutes} min ahead of this host's. Batches wait until they are due."
            );
            _ = self.ingest.record_refusal(&self.cluster, "", &cause).await;
        }
        if has_room { Ok(()) } else { Err(GapCause::WrongClock) }
    }

    fn take_losses(&mut self) -> Vec<DeliveryGap> {
        std::mem::take(&mut self.lost)
    }

    fn take_listing_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_listing)
    }
}
