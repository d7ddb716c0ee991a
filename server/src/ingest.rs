//! Takes deliveries in, from collectors and from the server's own watch, and answers once they are committed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use slicebook_model::delivery::Delivery;
use slicebook_model::text::Text;
use tokio::sync::{mpsc, oneshot};

use crate::metrics::Metrics;
use crate::store::{Parcel, Retention, Store, Verdict, in_time};

const PARCELS_PER_COMMIT: usize = 256;
const COMPACT_EVERY: Duration = Duration::from_secs(5);

type Waiting = (Parcel, oneshot::Sender<Result<Verdict, String>>);

#[derive(Clone)]
pub struct Ingest {
    store: Store,
    queue: mpsc::Sender<Waiting>,
    metrics: Arc<Metrics>,
}

/// A delivery that is ready to be stored, or the reason why it never will be.
pub struct Prepared {
    node: Text,
    samples: usize,
    parcel: Result<Parcel, String>,
}

impl Prepared {
    pub fn new(cluster: &Text, delivery: Delivery, packed: &[u8]) -> Prepared {
        let node = delivery.node.chars().take(253).collect();
        let samples = delivery.content.usage.as_ref().map_or(0, |usage| usage.sample_count());
        let checked = delivery.check(crate::now()).map_err(|error| error.to_string());
        Prepared { node, samples, parcel: checked.map(|()| Parcel::new(cluster, delivery, packed)) }
    }

    pub fn node(&self) -> &str {
        &self.node
    }
}

impl Ingest {
    pub fn start(store: Store, retention: Retention, metrics: Arc<Metrics>) -> Ingest {
        let (queue, waiting) = mpsc::channel(PARCELS_PER_COMMIT);
        tokio::spawn(write(store.clone(), waiting));
        tokio::spawn(compact(store.clone(), retention));
        Ingest { store, queue, metrics }
    }

    /// After an error nothing is known, and the delivery must be sent again.
    pub async fn take(&self, cluster: &str, Prepared { node, samples, parcel }: Prepared) -> Result<Verdict> {
        let verdict = match parcel {
            Ok(parcel) => {
                let (sender, done) = oneshot::channel();
                _ = self.queue.send((parcel, sender)).await;
                done.await
                    .context("the server is stopping")?
                    .map_err(|cause| anyhow!("the database cannot be written: {cause}"))?
            }
            Err(cause) => Verdict::Refused(cause),
        };
        match &verdict {
            Verdict::Taken { is_new: true, .. } => self.metrics.count_delivery("stored", samples),
            Verdict::Taken { is_new: false, .. } => self.metrics.count_delivery("repeated", 0),
            Verdict::Refused(cause) => self.note_refusal(cluster, &node, cause).await?,
        }
        Ok(verdict)
    }

    pub async fn note_refusal(&self, cluster: &str, node: &str, cause: &str) -> Result<()> {
        tracing::warn!(cluster, node, "a batch was refused: {cause}");
        self.metrics.count_delivery("refused", 0);
        self.store.note_refusal(cluster, node, cause, crate::now()).await
    }
}

/// All that waits while one commit runs goes into the next.
async fn write(store: Store, mut queue: mpsc::Receiver<Waiting>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, PARCELS_PER_COMMIT).await > 0 {
        let (parcels, senders): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        let verdicts = in_time(store.take(&parcels, crate::now())).await;
        for (place, sender) in senders.into_iter().enumerate() {
            _ = sender.send(verdicts.as_ref().map(|all| all[place].clone()).map_err(ToString::to_string));
        }
    }
}

async fn compact(store: Store, retention: Retention) {
    loop {
        let outcome = in_time(async {
            store.expire(retention, crate::now()).await?;
            store.compact(crate::now()).await
        })
        .await;
        if !outcome.inspect_err(|error| tracing::error!("the database cannot be compacted: {error:#}")).unwrap_or(false)
        {
            tokio::time::sleep(COMPACT_EVERY).await;
        }
    }
}
