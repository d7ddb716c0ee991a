//! Takes deliveries in, from collectors and from the server's own watch, and answers once they are committed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use slicebook_model::delivery::Delivery;
use slicebook_model::text::Text;
use tokio::sync::{mpsc, oneshot};

use crate::metrics::ServerMetrics;
use crate::store::{IngestOutcome, PreparedBatch, Retention, Store, with_database_timeout};

const PARCELS_PER_COMMIT: usize = 256;
const COMPACT_EVERY: Duration = Duration::from_secs(5);

type Waiting = (PreparedBatch, oneshot::Sender<Result<IngestOutcome, String>>);

#[derive(Clone)]
pub struct IngestQueue {
    store: Store,
    queue: mpsc::Sender<Waiting>,
    metrics: Arc<ServerMetrics>,
}

/// A delivery that is ready to be stored, or the reason why it never will be.
pub struct CheckedDelivery {
    node: Text,
    samples: usize,
    parcel: Result<PreparedBatch, String>,
}

impl CheckedDelivery {
    pub fn new(cluster: &Text, delivery: Delivery, packed: &[u8]) -> CheckedDelivery {
        let node = delivery.node.chars().take(253).collect();
        let samples = delivery.content.usage.as_ref().map_or(0, |usage| usage.sample_count());
        let checked = delivery.check(crate::now()).map_err(|error| error.to_string());
        CheckedDelivery {
            node,
            samples,
            parcel: checked.map(|()| PreparedBatch::new(cluster, delivery, packed)),
        }
    }

    pub fn node(&self) -> &str {
        &self.node
    }
}

impl IngestQueue {
    pub fn start(store: Store, retention: Retention, metrics: Arc<ServerMetrics>) -> IngestQueue {
        let (queue, waiting) = mpsc::channel(PARCELS_PER_COMMIT);
        tokio::spawn(write(store.clone(), waiting));
        tokio::spawn(compact(store.clone(), retention));
        IngestQueue { store, queue, metrics }
    }

    /// After an error nothing is known, and the delivery must be sent again.
    pub async fn submit(
        &self,
        cluster: &str,
        CheckedDelivery { node, samples, parcel }: CheckedDelivery,
    ) -> Result<IngestOutcome> {
        let verdict = match parcel {
            Ok(parcel) => {
                let (sender, done) = oneshot::channel();
                _ = self.queue.send((parcel, sender)).await;
                done.await
                    .context("the server is stopping")?
                    .map_err(|cause| anyhow!("the database cannot be written: {cause}"))?
            }
            Err(cause) => IngestOutcome::Refused(cause),
        };
        match &verdict {
            IngestOutcome::Accepted { is_new: true, .. } => {
                self.metrics.count_delivery("stored", samples)
            }
            IngestOutcome::Accepted { is_new: false, .. } => {
                self.metrics.count_delivery("repeated", 0)
            }
            IngestOutcome::Refused(cause) => self.record_refusal(cluster, &node, cause).await?,
        }
        Ok(verdict)
    }

    pub async fn record_refusal(&self, cluster: &str, node: &str, cause: &str) -> Result<()> {
        tracing::warn!(cluster, node, "a batch was refused: {cause}");
        self.metrics.count_delivery("refused", 0);
        self.store.record_refusal(cluster, node, cause, crate::now()).await
    }
}

/// All that waits while one commit runs goes into the next.
async fn write(store: Store, mut queue: mpsc::Receiver<Waiting>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, PARCELS_PER_COMMIT).await > 0 {
        let (parcels, senders): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        let verdicts = with_database_timeout(store.store_batches(&parcels, crate::now())).await;
        for (place, sender) in senders.into_iter().enumerate() {
            _ = sender
                .send(verdicts.as_ref().map(|all| all[place].clone()).map_err(ToString::to_string));
        }
    }
}

async fn compact(store: Store, retention: Retention) {
    loop {
        let outcome = with_database_timeout(async {
            store.expire(retention, crate::now()).await?;
            store.compact(crate::now()).await
        })
        .await;
        if !outcome
            .inspect_err(|error| tracing::error!("the database cannot be compacted: {error:#}"))
            .unwrap_or(false)
        {
            tokio::time::sleep(COMPACT_EVERY).await;
        }
    }
}
