//! Queues deliveries for the tasks that write them, and runs compaction in the background.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use slicebook_model::delivery::Delivery;
use slicebook_model::text::Text;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::metrics::ServerMetrics;
use crate::store::{IngestOutcome, PreparedBatch, Retention, Store, with_database_timeout};

const BATCHES_PER_COMMIT: usize = 256;
/// Each delivery that is being received can have a body in memory. Beyond these, collectors are
/// told to come back.
const SHARED_UPLOADS_MAX: usize = 256;
/// A cluster that is locked can fill all of the shared uploads, so each has a few of its own.
const OWN_UPLOADS_MAX: usize = 8;
const COMPACT_EVERY: Duration = Duration::from_secs(5);
/// The longest name that Kubernetes allows.
const NODE_NAME_MAX: usize = 253;

/// Takes deliveries from collectors and from the server's own watch.
#[derive(Clone)]
pub struct IngestQueue {
    store: Store,
    /// On SQLite, one task writes for all clusters, so that they share its commits.
    shared_writer: Option<mpsc::Sender<QueuedBatch>>,
    shared_uploads: Arc<Semaphore>,
    /// By name. Only a cluster with a token, or one that the server watches, gets an entry.
    clusters: Arc<Mutex<HashMap<String, ClusterQueue>>>,
    metrics: Arc<ServerMetrics>,
    /// Notified whenever a cluster's watch has delivered something new.
    pub watch_deliveries: Arc<Notify>,
}

/// Where one cluster's deliveries wait.
#[derive(Clone)]
struct ClusterQueue {
    writer: mpsc::Sender<QueuedBatch>,
    own_uploads: Arc<Semaphore>,
}

struct QueuedBatch {
    batch: PreparedBatch,
    /// Gets the outcome once the batch is committed, or the database's error.
    reply: oneshot::Sender<Result<IngestOutcome, String>>,
}

/// A delivery that is ready to be stored, or the reason why it never will be.
pub struct CheckedDelivery {
    node: Text,
    sample_count: usize,
    batch: Result<PreparedBatch, String>,
}

impl CheckedDelivery {
    /// `packed` is `delivery` in its wire format.
    pub fn new(cluster: &Text, delivery: Delivery, packed: &[u8]) -> CheckedDelivery {
        let node = delivery.node.chars().take(NODE_NAME_MAX).collect();
        let sample_count = delivery.content.usage.as_ref().map_or(0, |usage| usage.sample_count());
        let batch = match delivery.check(crate::now()) {
            Ok(()) => Ok(PreparedBatch::new(cluster, delivery, packed)),
            Err(error) => Err(error.to_string()),
        };
        CheckedDelivery { node, sample_count, batch }
    }

    pub fn node(&self) -> &str {
        &self.node
    }
}

impl IngestQueue {
    /// Also spawns the compactor.
    pub fn start(store: Store, retention: Retention, metrics: Arc<ServerMetrics>) -> IngestQueue {
        tokio::spawn(run_compactor(store.clone(), retention));
        let shared_writer =
            if store.locks_each_cluster() { None } else { Some(spawn_writer(&store)) };
        IngestQueue {
            store,
            shared_writer,
            shared_uploads: Arc::new(Semaphore::new(SHARED_UPLOADS_MAX)),
            clusters: Arc::default(),
            metrics,
            watch_deliveries: Arc::default(),
        }
    }

    fn queue_of(&self, cluster: &str) -> ClusterQueue {
        let mut clusters = self.clusters.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = clusters.entry(cluster.into()).or_insert_with(|| ClusterQueue {
            writer: self.shared_writer.clone().unwrap_or_else(|| spawn_writer(&self.store)),
            own_uploads: Arc::new(Semaphore::new(OWN_UPLOADS_MAX)),
        });
        queue.clone()
    }

    /// Leave to receive one delivery, or `None` if too many are in memory already.
    pub fn admit_upload(&self, cluster: &str) -> Option<OwnedSemaphorePermit> {
        let own = self.queue_of(cluster).own_uploads.try_acquire_owned();
        own.or_else(|_| self.shared_uploads.clone().try_acquire_owned()).ok()
    }

    /// Returns once the delivery is committed or refused. After an error it is not known whether
    /// it was stored, and it must be sent again.
    pub async fn submit(&self, cluster: &str, delivery: CheckedDelivery) -> Result<IngestOutcome> {
        let outcome = match delivery.batch {
            Ok(batch) => self.write(cluster, batch).await?,
            Err(reason) => IngestOutcome::Refused(reason),
        };
        match &outcome {
            IngestOutcome::Accepted { is_new: true, .. } => {
                if delivery.node.is_empty() {
                    self.watch_deliveries.notify_one();
                }
                self.metrics.count_delivery("stored", delivery.sample_count)
            }
            IngestOutcome::Accepted { is_new: false, .. } => {
                self.metrics.count_delivery("repeated", 0)
            }
            IngestOutcome::Refused(reason) => {
                self.record_refusal(cluster, &delivery.node, reason).await?
            }
        }
        Ok(outcome)
    }

    async fn write(&self, cluster: &str, batch: PreparedBatch) -> Result<IngestOutcome> {
        let (reply, committed) = oneshot::channel();
        _ = self.queue_of(cluster).writer.send(QueuedBatch { batch, reply }).await;
        let result = committed.await.context("the server is stopping")?;
        result.map_err(|cause| anyhow!("the database cannot be written: {cause}"))
    }

    /// Logs, counts and stores the reason for a refusal.
    pub async fn record_refusal(&self, cluster: &str, node: &str, reason: &str) -> Result<()> {
        tracing::warn!(cluster, node, "a batch was refused: {reason}");
        self.metrics.count_delivery("refused", 0);
        self.store.record_refusal(cluster, node, reason, crate::now()).await
    }
}

fn spawn_writer(store: &Store) -> mpsc::Sender<QueuedBatch> {
    let (sender, receiver) = mpsc::channel(BATCHES_PER_COMMIT);
    tokio::spawn(run_writer(store.clone(), receiver));
    sender
}

/// Everything that arrives during one commit goes into the next.
async fn run_writer(store: Store, mut queue: mpsc::Receiver<QueuedBatch>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, BATCHES_PER_COMMIT).await > 0 {
        let (batches, replies): (Vec<_>, Vec<_>) =
            waiting.drain(..).map(|queued| (queued.batch, queued.reply)).unzip();
        match with_database_timeout(store.store_batches(&batches, crate::now())).await {
            Ok(outcomes) => {
                for (reply, outcome) in replies.into_iter().zip(outcomes) {
                    _ = reply.send(Ok(outcome));
                }
            }
            Err(error) => {
                for reply in replies {
                    _ = reply.send(Err(error.to_string()));
                }
            }
        }
    }
}

async fn run_compactor(store: Store, retention: Retention) {
    loop {
        let round = async {
            store.expire(retention, crate::now()).await?;
            store.compact(crate::now()).await
        };
        let may_have_more_work = with_database_timeout(round).await.unwrap_or_else(|error| {
            tracing::error!("the database cannot be compacted: {error:#}");
            false
        });
        if !may_have_more_work {
            tokio::time::sleep(COMPACT_EVERY).await;
        }
    }
}
